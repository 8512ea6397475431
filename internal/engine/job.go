package engine

import (
	"cmp"
	"context"
	"crypto/sha256"
	"time"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ops"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

// Run runs steps as one graph. With an error nothing is stored.
func (e *Engine) Run(ctx context.Context, r *Request) (*Result, error) {
	return e.serve(ctx, r.Options, nil, func(b *binder) error { return b.request(r) })
}

// RunOp runs one operator. store names its first outputs, and the others are fetched.
func (e *Engine) RunOp(ctx context.Context, options Options, op string, inputs []Operand, attrs ops.Attrs, store []string) (*Result, error) {
	return e.serve(ctx, options, nil, func(b *binder) error { return b.call(&Step{Op: op, Inputs: inputs, Attrs: attrs, Outputs: store}) })
}

// Infer runs a model, whose plans no other run can push out of the cache.
func (e *Engine) Infer(ctx context.Context, r *Inference) (*Result, error) {
	result, err := e.serve(ctx, r.Options, r.Model, func(b *binder) error { return b.inference(r) })
	if err == nil && !result.CacheHit && e.config.Foresee {
		e.foresee(r, result.Executed)
	}
	return result, err
}

func (e *Engine) serve(ctx context.Context, options Options, owner *Model, bind func(*binder) error) (*Result, error) {
	e.running.Add(1)
	defer e.running.Add(-1)
	result := &Result{}
	j := &job{Engine: e, options: options, owner: owner, report: &result.Report, named: options.Profile}
	err := j.do(ctx, bind, func(ctx context.Context) error {
		return j.place(ctx, func(ctx context.Context, d *device) error { return j.execute(ctx, d, result) })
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

// job is one request on its way through the engine.
type job struct {
	*Engine
	options Options
	owner   *Model // of the pool that caches its plans
	report  *Report
	// dry jobs run nothing, and named ones show the request's names in their plans.
	dry, named bool

	script *script
	writer *store.Writer // nil unless the job stores
	stored []*store.Tensor

	tree     *tree
	tracing  *stages // nil until a stage is missing from the tree
	compiled bool
	launched bool

	hostUsed, hostReserved int
}

// do binds a request, takes its turn at the names that it writes, reads its stored tensors, and calls body.
func (j *job) do(ctx context.Context, bind func(*binder) error, body func(context.Context) error) (err error) {
	r := j.report
	r.Started = time.Now()
	if j.options.Placement, err = j.placement(j.options.Placement); err != nil {
		return err
	}
	r.Requested = j.options.Device
	j.options.Precision = cmp.Or(j.options.Precision, j.config.Precision)
	if _, err := backend.ParsePrecision(string(j.options.Precision)); err != nil {
		return &fault.Error{Code: fault.Invalid, Err: err}
	}
	if err := j.ready(ctx); err != nil {
		return err
	}
	r.Queue = time.Since(r.Started)

	limited := &deadline{Context: ctx, at: r.Started.Add(r.Queue + j.limits.RunTime)}
	defer limited.stop()
	ctx = limited
	b := newBinder(j.Engine)
	j.script = &b.script
	defer b.release()
	defer j.release()
	if err = bind(b); err == nil {
		if err = j.begin(ctx); err == nil {
			err = body(ctx)
		}
	}
	r.Run = max(time.Since(r.Started)-r.Queue-r.Compile, 0)
	return j.coded(ctx, err)
}

func (j *job) release() {
	j.stopTracing()
	if j.writer != nil {
		j.writer.End()
	}
	for _, t := range j.stored {
		t.Release()
	}
	if j.options.Reserve == nil && j.hostReserved > 0 {
		j.cpu.Memory().Release(j.hostReserved)
	}
}

func (j *job) begin(ctx context.Context) (err error) {
	intent := store.Intent{Session: j.options.Session, Keep: j.options.Keep}
	for _, res := range j.script.stores {
		intent.Names = append(intent.Names, res.name)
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
		j.writer, err = j.store.Begin(ctx, intent)
		j.report.Queue += time.Since(start)
	case intent.Conditions != nil || intent.Keep != store.Keep{}:
		err = j.store.Check(intent)
	}
	if err != nil {
		return err
	}
	if j.stored, err = j.store.Snapshot(intent.Session, j.script.reads); err != nil {
		return err
	}
	for _, t := range j.stored {
		// A run that only reads has no turn, so what it checked may have been replaced since.
		if err := cmp.Or(intent.Conditions[t.Name].Check(t.Name, t), j.checkReadable(t)); err != nil {
			return err
		}
	}
	return nil
}

// firstStage traces the job's first graph, unless the cache has it or another request is tracing it.
func (j *job) firstStage(ctx context.Context) (*stage, error) {
	if j.tree == nil {
		var room [shortSignature]byte
		j.tree = j.cache.tree(j.owner, j.script.appendSignature(room[:0], j.stored, j.named), j.script.models)
	}
	if root := j.tree.root.Load(); root != nil {
		return root, nil
	}
	defer j.countCompile(time.Now())
	if err := j.tree.tracing.take(ctx); err != nil {
		return nil, err
	}
	defer j.tree.tracing.end()
	if root := j.tree.root.Load(); root != nil {
		return root, nil
	}
	root, err := j.trace(ctx, nil)
	if err == nil {
		j.cache.setRoot(j.owner, j.tree, root)
	}
	return root, err
}

// path is one attempt's way through the job's tree.
type path struct {
	answers []*tensor.Tensor
	// astray says that the tree had no room for it.
	astray bool
}

// nextStage returns what follows a cut, given its answer.
func (j *job) nextStage(ctx context.Context, p *path, cut *stage, answer *tensor.Tensor) (*stage, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	p.answers = append(p.answers, answer)
	key := sha256.Sum256(answer.Data)
	if next := j.cache.child(cut, key); next != nil {
		return next, nil
	}
	defer j.countCompile(time.Now())
	next, err := j.trace(ctx, p.answers)
	if err == nil && !p.astray {
		p.astray = !j.cache.attach(j.owner, j.tree, cut, key, next)
	}
	return next, err
}

func (j *job) trace(ctx context.Context, answers []*tensor.Tensor) (*stage, error) {
	if j.tracing == nil {
		j.tracing = newStages(ctx, newTracer(j.Engine, j.script, j.stored), j.named)
	}
	st, err := j.tracing.after(answers)
	if err != nil {
		return nil, finalError{err}
	}
	return st, nil
}

// restart readies the job for another attempt, which may get other answers than the trace has had.
func (j *job) restart() {
	j.hostUsed = 0
	if j.tracing != nil && j.tracing.given > 0 {
		j.stopTracing()
	}
}

func (j *job) stopTracing() {
	if j.tracing != nil {
		j.tracing.stop()
		j.tracing = nil
	}
}

func (j *job) countCompile(start time.Time) { j.report.Compile += time.Since(start) }
