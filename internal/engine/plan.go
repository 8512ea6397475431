package engine

import (
	"context"
	"runtime/debug"
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/engine/bind"
	"github.com/tensord/tensord/internal/engine/trace"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/plan"
	"github.com/tensord/tensord/tensor"
)

// Plan returns the plan that a run would start with, and runs nothing. With an
// arch other than 0 it is the plan for a GPU of that architecture, here or not.
func (e *Engine) Plan(ctx context.Context, r *Request, arch int) (*Planned, error) {
	return e.plan(ctx, r.Options, arch, r.bind)
}

// PlanInference is Plan for a model.
func (e *Engine) PlanInference(ctx context.Context, r *Inference, arch int) (*Planned, error) {
	return e.plan(ctx, r.Options, arch, r.bind)
}

func (e *Engine) plan(ctx context.Context, options Options, arch int, binding func(*bind.Binder) error) (*Planned, error) {
	planned := &Planned{}
	j := &job{options: options, report: &planned.Report, dry: true, named: true}
	err := e.do(ctx, j, binding, func(ctx context.Context) error {
		if arch != 0 {
			return e.planForArch(ctx, j, arch, planned)
		}
		return e.placer.place(ctx, j, func(d *device) error { return e.planFor(ctx, j, d.Target(), d.gpu, planned) })
	})
	if err != nil {
		*planned = Planned{Report: planned.Report}
	}
	return planned, err
}

func (e *Engine) planForArch(ctx context.Context, j *job, arch int, planned *Planned) error {
	if e.config.TargetFor == nil {
		return fault.Errorf(fault.NotBuilt, "this build cannot plan for a GPU")
	}
	target, err := e.config.TargetFor(arch)
	if err != nil {
		if fault.CodeOf(err) == "" {
			return &fault.Error{Code: fault.Invalid, Err: err}
		}
		return err
	}
	j.report.Executed = target.Traits().Device
	err = e.planFor(ctx, j, target, true, planned)
	if code := fault.CodeOf(err); j.options.Strict && (code == fault.UnsupportedOp || code == fault.UnsupportedDType) {
		return j.report.refuse(reasonOf(err))
	}
	return err
}

func (e *Engine) planFor(ctx context.Context, j *job, target backend.Target, gpu bool, planned *Planned) error {
	st, err := firstGraph(ctx, j, e.devices.cpu)
	if err != nil {
		return err
	}
	id := target.Traits().Device
	planned.Partial = st.Break
	if st.Graph == nil {
		planned.Plan = &plan.Plan{Backend: id, Streams: 1}
		planned.Program, planned.Precision = &backend.Program{Plan: planned.Plan, Precision: backend.Exact}, backend.Exact
		return nil
	}
	options := e.planner.options(j, st, gpu)
	planned.After = func(ctx context.Context, pass string) (string, error) {
		return compile.After(ctx, pass, st.Graph.Unpack(), target, options)
	}
	defer j.report.startCompile(nil)()
	compiled, err := e.cache.Compile(ctx, st.Graph.Unpack(), target, options)
	if err != nil {
		return compilerError(ctx, err)
	}
	planned.Plan, planned.Program = compiled.Plan, compiled
	return e.planner.accept(j, compiled, id)
}

// Warm loads an inference's first plan, and with it the model's weights, on each
// device that may serve it. It runs nothing, so inputs need Data only where they decide a shape.
// It may be called in the background: a panic comes back as an error.
func (e *Engine) Warm(ctx context.Context, r *Inference) error { return e.WarmFor(ctx, r, &Report{}) }

// WarmFor is Warm for a request that waits for it, whose report gains the time of each phase.
func (e *Engine) WarmFor(ctx context.Context, r *Inference, report *Report) (err error) {
	defer e.recoverAs(&err, r.Model)
	options := r.Options
	options.Placement, err = e.placer.withDefaults(options.Placement)
	if err != nil {
		return err
	}
	if err := e.ready(ctx); err != nil {
		return err
	}
	devices := []string{options.Device}
	if gpus, _ := e.devices.usable(options.Device); len(gpus) > 0 && options.Device != cpuID {
		devices = nil
		gpus, _ = confine([]*Model{r.Model.Root()}, gpus, options.Device)
		for _, d := range gpus {
			devices = append(devices, d.id)
		}
	}
	for _, options.Device = range devices {
		j := &job{options: options, owner: r.Model, report: &Report{}, dry: true}
		err := e.do(ctx, j, r.bind, func(ctx context.Context) error {
			return e.placer.place(ctx, j, func(d *device) error { return e.warm(ctx, j, d) })
		})
		report.Queue += j.report.Queue
		report.Compile += j.report.Compile
		report.Load += j.report.Load
		if err != nil {
			return err
		}
	}
	return nil
}

func (e *Engine) warm(ctx context.Context, j *job, d *device) error {
	st, err := firstGraph(ctx, j, e.devices.cpu)
	if err != nil || st.Graph == nil {
		return err
	}
	p, err := e.planner.prepare(ctx, j, d, st, 0)
	if err == nil {
		finished(p)
	}
	return err
}

// Trace returns an inference's graph, and compiles nothing. Inputs need no Data.
// Where a shape or a branch depends on their values it fails with ir.ErrNeedsData.
func (e *Engine) Trace(ctx context.Context, r *Inference) (*Traced, error) {
	return e.trace(ctx, r, nil)
}

// Sketch is Trace that takes guess for every value that a shape or a branch depends on. Its graph is not
// fit to run. It shows the outputs' dtypes, and two guesses show which of their sizes depend on values.
func (e *Engine) Sketch(ctx context.Context, r *Inference, guess int64) (*Traced, error) {
	const maxBreaks = 64
	breaks := 0
	return e.trace(ctx, r, func(at ir.GraphBreak) (*tensor.Tensor, error) {
		breaks++
		if breaks > maxBreaks {
			return nil, ir.ErrNeedsData
		}
		answer := tensor.New(at.Graph.Outputs[0].DType, at.Graph.Outputs[0].Shape)
		if answer.DType != tensor.Bool { // false ends most loops
			for i := range answer.Len() {
				answer.SetInt(i, guess)
			}
		}
		return answer, nil
	})
}

func (e *Engine) trace(ctx context.Context, r *Inference, resolver ir.Resolver) (*Traced, error) {
	traced := &Traced{}
	j := &job{options: r.Options, report: &Report{}, dry: true}
	err := e.do(ctx, j, r.bind, func(ctx context.Context) error {
		for _, t := range j.stored {
			traced.Read = append(traced.Read, t.Info)
		}
		g, feeds, err := trace.Whole(ctx, j.script, j.stored, resolver)
		if err == nil && resolver == nil {
			r.numberInputs(g, feeds, j.script)
		}
		traced.Graph = g
		return err
	})
	if err != nil {
		return nil, err
	}
	return traced, nil
}

// numberInputs gives a graph's inputs the numbers of an inference's, and higher ones to the others.
func (r *Inference) numberInputs(g *ir.Graph, feeds []trace.Feed, script *bind.Script) {
	registers := script.Instructions[0].In // by the model's ports
	others := len(r.Inputs)
	for _, v := range g.Values {
		if v.Op != ir.Input {
			continue
		}
		if port := slices.Index(registers, feeds[v.Attr.(int)].Register); port >= 0 {
			v.Attr = slices.IndexFunc(r.Inputs, func(in Input) bool { return in.Name == r.Model.Inputs[port].Name })
		} else {
			v.Attr = others
			others++
		}
	}
}

// recoverAs is deferred by work that no handler stands above.
func (e *Engine) recoverAs(err *error, m *Model) {
	if cause := recover(); cause != nil {
		e.config.Log.Error("planning ahead failed", "model", m.Name, "panic", cause, "stack", string(debug.Stack()))
		*err = fault.Errorf(fault.Internal, "planning model %q failed: %v", m.Name, cause)
	}
}
