package engine

import (
	"context"
	"slices"
	"time"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/plan"
	"github.com/tensord/tensord/tensor"
)

// Plan returns the plan that a run would start with, and runs nothing. With an
// arch other than 0 it is the plan for a GPU of that architecture, here or not.
func (e *Engine) Plan(ctx context.Context, r *Request, arch int) (*Planned, error) {
	return e.plan(ctx, r.Options, arch, func(b *binder) error { return b.request(r) })
}

// PlanInference is Plan for a model.
func (e *Engine) PlanInference(ctx context.Context, r *Inference, arch int) (*Planned, error) {
	return e.plan(ctx, r.Options, arch, func(b *binder) error { return b.inference(r) })
}

func (e *Engine) plan(ctx context.Context, options Options, arch int, bind func(*binder) error) (*Planned, error) {
	planned := &Planned{}
	j := &job{Engine: e, options: options, report: &planned.Report, dry: true, named: true}
	err := j.do(ctx, bind, func(ctx context.Context) error {
		if arch != 0 {
			return j.planForArch(ctx, arch, planned)
		}
		return j.place(ctx, func(ctx context.Context, d *device) error { return j.planFor(ctx, d.Target(), d.gpu, planned) })
	})
	if err != nil {
		*planned = Planned{Report: planned.Report}
	}
	return planned, err
}

func (j *job) planForArch(ctx context.Context, arch int, planned *Planned) error {
	if j.config.TargetFor == nil {
		return fault.Errorf(fault.NotBuilt, "this build cannot plan for a GPU")
	}
	target, err := j.config.TargetFor(arch)
	if err != nil {
		if fault.CodeOf(err) == "" {
			return &fault.Error{Code: fault.Invalid, Err: err}
		}
		return err
	}
	j.report.Executed = target.Traits().Device
	err = j.planFor(ctx, target, true, planned)
	if code := fault.CodeOf(err); j.options.Strict && (code == fault.UnsupportedOp || code == fault.UnsupportedDType) {
		return j.report.explain(err, true)
	}
	return err
}

func (j *job) planFor(ctx context.Context, target backend.Target, gpu bool, planned *Planned) error {
	st, err := j.firstGraph(ctx)
	if err != nil {
		return err
	}
	id := target.Traits().Device
	planned.Partial = st.cut
	if st.graph == nil {
		planned.Plan = &plan.Plan{Backend: id, Streams: 1}
		planned.Program, planned.Precision = &backend.Program{Plan: planned.Plan, Precision: backend.Exact}, backend.Exact
		return nil
	}
	defer j.countCompile(time.Now())
	compiled, hostReason, err := j.compile(st, target, gpu)
	if err != nil {
		return err
	}
	planned.Plan, planned.Program = compiled.Plan, compiled
	return j.accept(compiled, hostReason, id)
}

// firstGraph returns the first stage that has work for a device. It answers the cuts before it from the inputs.
func (j *job) firstGraph(ctx context.Context) (*stage, error) {
	j.restart()
	a := &attempt{job: j, device: j.cpu}
	st, err := j.firstStage(ctx)
	var way path
	for err == nil && st.cut && st.graph == nil {
		var answer *tensor.Tensor
		if answer, err = a.readInput(ctx, st); err == nil {
			st, err = j.nextStage(ctx, &way, st, answer)
		}
	}
	return st, err
}

// Warm loads an inference's first plan, and with it the model's weights, on each
// device that may serve it. It runs nothing, so inputs need Data only where they decide a shape.
func (e *Engine) Warm(ctx context.Context, r *Inference) error {
	options := r.Options
	var err error
	if options.Placement, err = e.placement(options.Placement); err != nil {
		return err
	}
	if err := e.ready(ctx); err != nil {
		return err
	}
	devices := []string{options.Device}
	if gpus, _ := e.usableGPUs(options.Device); len(gpus) > 0 && options.Device != cpuID {
		devices = nil
		for _, d := range gpus {
			devices = append(devices, d.id)
		}
	}
	for _, options.Device = range devices {
		j := &job{Engine: e, options: options, owner: r.Model, report: &Report{}, dry: true}
		err := j.do(ctx, func(b *binder) error { return b.inference(r) }, func(ctx context.Context) error { return j.place(ctx, j.warm) })
		if err != nil {
			return err
		}
	}
	return nil
}

func (j *job) warm(ctx context.Context, d *device) error {
	st, err := j.firstGraph(ctx)
	if err != nil || st.graph == nil {
		return err
	}
	p, err := j.prepare(ctx, d, st, 0)
	if err == nil {
		p.release()
	}
	return err
}

// Trace returns an inference's graph, and compiles nothing. Inputs need no Data.
// Where a shape or a branch depends on their values it fails with ir.ErrNeedsData.
func (e *Engine) Trace(ctx context.Context, r *Inference) (*Traced, error) {
	traced := &Traced{}
	j := &job{Engine: e, options: r.Options, report: &Report{}, dry: true}
	err := j.do(ctx, func(b *binder) error { return b.inference(r) }, func(ctx context.Context) error {
		for _, t := range j.stored {
			traced.Read = append(traced.Read, t.Info)
		}
		t := newTracer(e, j.script, j.stored)
		return ir.Try(func() {
			t.run(ctx)
			outputs := t.fetched()
			for _, res := range j.script.stores {
				outputs = append(outputs, t.value(res.register))
			}
			traced.Graph = ir.Extract(outputs...)
			t.numberAs(traced.Graph, r)
		})
	})
	if err != nil {
		return nil, err
	}
	return traced, nil
}

// numberAs gives a graph's inputs the numbers of an inference's, and higher ones to the others.
func (t *tracer) numberAs(g *ir.Graph, r *Inference) {
	registers := t.script.instructions[0].in // by the model's ports
	others := len(r.Inputs)
	for _, v := range g.Values {
		if v.Op != ir.Input {
			continue
		}
		if port := slices.Index(registers, t.sources[v.Attr.(int)].register); port >= 0 {
			v.Attr = slices.IndexFunc(r.Inputs, func(in Input) bool { return in.Name == r.Model.Inputs[port].Name })
		} else {
			v.Attr = others
			others++
		}
	}
}
