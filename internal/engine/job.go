package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine/bind"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ops"
	"github.com/tensord/tensord/internal/store"
)

// Run runs steps as one graph. With an error nothing is stored.
func (e *Engine) Run(ctx context.Context, r *Request) (*Result, error) {
	return e.serve(ctx, r.Options, nil, r.bind)
}

// RunOp runs one operator. store names its first outputs, and the others are fetched.
func (e *Engine) RunOp(ctx context.Context, options Options, op string, inputs []Operand, attrs ops.Attrs, store []string) (*Result, error) {
	return e.serve(ctx, options, nil, func(b *bind.Binder) error { return b.Call(&Step{Op: op, Inputs: inputs, Attrs: attrs, Outputs: store}) })
}

// Infer runs a model, whose plans no other run can push out of the cache.
func (e *Engine) Infer(ctx context.Context, r *Inference) (*Result, error) {
	result, err := e.serve(ctx, r.Options, r.Model, r.bind)
	if err == nil && !result.CacheHit && e.config.Precompile && r.Instead == nil {
		e.precompile(r.Unheld(), result.Executed)
	}
	return result, err
}

func (e *Engine) serve(ctx context.Context, options Options, owner *Model, binding func(*bind.Binder) error) (*Result, error) {
	e.running.Add(1)
	defer e.running.Add(-1)
	result := &Result{}
	j := &job{options: options, owner: owner, report: &result.Report, named: options.Profile}
	err := e.do(ctx, j, binding, func(ctx context.Context) error {
		return e.placer.place(ctx, j, func(d *device) error { return e.executor.execute(ctx, j, d, result) })
	})
	if err != nil {
		*result = Result{Report: result.Report}
		if !j.launched && result.Executed != "" {
			result.Executed = None
		}
	}
	switch {
	case j.compiled:
		e.misses.Add(1)
	case result.Precision != "":
		result.CacheHit = true
		e.hits.Add(1)
	}
	if e.config.Observe != nil {
		e.config.Observe(ctx, owner, &result.Report, err)
	}
	return result, err
}

// job is the state of one request on its way through the engine.
type job struct {
	options Options
	owner   *Model // of the pool that caches its plans
	report  *Report
	// dry jobs run nothing, and named ones show the request's names in their plans.
	dry, named bool
	// stateful jobs only choose a device, for steps that are yet to come.
	stateful bool

	script *bind.Script
	writer *store.Writer // nil unless the job stores
	stored []*store.Tensor

	stages stageWalker
	host   hostMemory
	memory memoryWait

	compiled bool
	launched bool
}

// do binds a request, locks the names that it writes, reads its stored tensors, and calls body.
func (e *Engine) do(ctx context.Context, j *job, binding func(*bind.Binder) error, body func(context.Context) error) (err error) {
	r := j.report
	r.Started = time.Now()
	j.options.Placement, err = e.placer.withDefaults(j.options.Placement)
	if err != nil {
		return err
	}
	r.Requested = j.options.Device
	if _, err := backend.ParsePrecision(string(cmp.Or(j.options.Precision, e.config.Precision))); err != nil {
		return &fault.Error{Code: fault.Invalid, Err: err}
	}
	if err := e.ready(ctx); err != nil {
		return err
	}
	r.Queue = time.Since(r.Started)

	limited := &deadline{Context: ctx, at: r.Started.Add(r.Queue + e.limits.RunTime)}
	defer limited.stop()
	ctx = limited
	b := bind.New(e.limits.ofScripts())
	defer b.Release()
	j.script, j.host = &b.Script, hostMemory{cpu: e.devices.cpu, caller: j.options.Reserve}
	defer j.release()
	err = binding(b)
	j.options.Precision = cmp.Or(j.options.Precision, backend.Precision(b.Precision), e.config.Precision)
	if err == nil {
		err = j.advise(j.begin(ctx, e.store, &e.devices))
	}
	if err == nil {
		j.stages = j.newWalker(e.cache)
		err = body(ctx)
	}
	r.Run = max(time.Since(r.Started)-r.Queue-r.Compile-r.Load, 0)
	return coded(ctx, err, e.limits.RunTime)
}

func (j *job) release() {
	j.stages.stop()
	if j.writer != nil {
		j.writer.End()
	}
	for _, t := range j.stored {
		t.Release()
	}
	j.host.release()
}

// advise helps a run that takes "store" or "fetch" for the naming of its last step's output. err is that of reading its stored tensors.
func (j *job) advise(err error) error {
	for _, name := range j.script.Unnamed {
		advice := fmt.Sprintf(`give that step "outputs": [%.100q]`, name)
		switch {
		case err == nil && slices.ContainsFunc(j.script.Stores, func(res bind.Result) bool { return res.Name == name }):
			j.report.Warning = fmt.Sprintf("the last step's output is unused, and %.100q is unchanged; to store the one under the other, %s", name, advice)
			return nil
		case fault.CodeOf(err) == fault.TensorNotFound && strings.Contains(err.Error(), strconv.Quote(name)):
			return fmt.Errorf("%w; if the last step's output is meant, %s", err, advice)
		}
	}
	return err
}

// restart readies the job for another attempt.
func (j *job) restart() {
	j.host.used, j.report.Truncated = 0, 0
	j.stages.rewind()
}

func (j *job) begin(ctx context.Context, tensors *store.Store, devices *deviceSet) (err error) {
	intent := store.Intent{Session: j.options.Session, Keep: j.options.Keep}
	for _, res := range j.script.Stores {
		intent.Names = append(intent.Names, res.Name)
	}
	if len(j.options.IfVersion) > 0 {
		intent.Conditions = map[string]store.Condition{}
		for name, version := range j.options.IfVersion {
			intent.Conditions[name] = store.IfVersion(version)
		}
	}
	switch {
	case j.dry:
	case len(intent.Names) > 0:
		start := time.Now()
		j.writer, err = tensors.Begin(ctx, intent)
		j.report.Queue += time.Since(start)
	case intent.Conditions != nil || intent.Keep != store.Keep{}:
		err = tensors.Check(intent)
	}
	if err != nil {
		return err
	}
	j.stored, err = tensors.Snapshot(intent.Session, j.script.Reads)
	if err != nil {
		return err
	}
	for _, t := range j.script.HeldInputs {
		t.Buffer.Retain()
		j.stored = append(j.stored, t)
	}
	for _, t := range j.stored {
		// A run that only reads holds no lock, so what it checked may have been replaced since.
		if err := cmp.Or(intent.Conditions[t.Name].Check(t.Name, t), devices.checkReadable(t)); err != nil {
			return err
		}
	}
	return nil
}
