package engine

import (
	"context"
	"time"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/engine/trace"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/plan"
)

// planner turns stages into programs that are ready to run.
type planner struct {
	cache   *planCache
	cpuOps  func(op string) bool // nil without Config.CPUOps
	runTime time.Duration
}

func (pl *planner) options(j *job, st *trace.Stage, gpu bool) compile.Options {
	options := compile.Options{Precision: j.options.Precision, HostInputs: st.HostInputs, HostOutputs: st.HostOutputs}
	if gpu {
		options.OnHost = pl.cpuOps
	}
	return options
}

// compile also returns why some step runs on the host, if one does.
func (pl *planner) compile(ctx context.Context, j *job, st *trace.Stage, target backend.Target, gpu bool) (*backend.Program, reason, error) {
	compiled, err := compile.Compile(ctx, st.Graph, target, pl.options(j, st, gpu))
	if err != nil {
		return nil, reason{}, compilerError(ctx, err)
	}
	for i, step := range compiled.Plan.Steps {
		if _, callback := step.(plan.HostCallback); callback && gpu {
			return compiled, whyOnHost(compiled.Tasks[i].Graph, pl.cpuOps), nil
		}
	}
	return compiled, reason{}, nil
}

// whyOnHost names the operator for whose sake a graph runs on the host.
func whyOnHost(g *ir.Graph, onHost func(string) bool) reason {
	for _, v := range g.Values {
		if v.Op != ir.Input && onHost != nil && onHost(v.Origin.Op) {
			return reasonf(fault.UnsupportedOp, "operator %s is kept off the GPU by --cpu-ops", v.Origin.Op)
		}
	}
	return reasonf(fault.UnsupportedOp, "operator %s has no GPU kernel", g.Outputs[0].Origin.Op)
}

// accept refuses a program that must not run or cannot finish, and reports what it means for the answer.
func (pl *planner) accept(j *job, compiled *backend.Program, onHost reason, deviceID string) error {
	if onHost.given() {
		if j.options.Strict {
			return onHost.err()
		}
		j.report.fallBack(onHost)
		j.report.Executed = deviceID + "+" + cpuID
	}
	j.report.Precision = compiled.Precision
	if compiled.MinDuration > pl.runTime && !j.dry {
		return fault.Errorf(fault.TooMuchWork, "by its counted work the run takes at least %v on %s, and the time limit is %v (--max-run-time); "+
			"check the operands' shapes, or split the work", compiled.MinDuration.Round(time.Millisecond), deviceID, pl.runTime)
	}
	return nil
}

// prepare returns a stage's program, ready to run on a device, which the caller
// must release. bytes is the memory that the run needs there besides the program's own.
func (pl *planner) prepare(ctx context.Context, j *job, d *device, st *trace.Stage, bytes int) (*program, error) {
	p := pl.cache.program(j.owner, programKey{st.Key, d, j.options.Precision}, len(st.Graph.Values), j.script.Models)
	admit := func() error {
		if err := pl.accept(j, p.compiled, p.onHost, d.id); err != nil {
			return err
		}
		return checkFits(d, bytes+p.compiled.ArenaBytes)
	}
	built := false
	defer func() {
		if !built {
			p.release()
		}
	}()
	if p.prepared.Load() == nil {
		if err := pl.build(ctx, j, d, st, p, admit); err != nil {
			return nil, err
		}
	}
	if err := admit(); err != nil {
		return nil, err
	}
	built = true
	return p, nil
}

// build compiles and loads a program, unless another request does so first.
func (pl *planner) build(ctx context.Context, j *job, d *device, st *trace.Stage, p *program, admit func() error) error {
	defer j.report.startCompile(j.options.Planning)()
	j.compiled = true
	if err := p.building.Acquire(ctx, 1); err != nil {
		return err
	}
	defer p.building.Release(1)
	if p.prepared.Load() != nil {
		return nil
	}
	if p.compiled == nil && p.err == nil {
		compiled, onHost, err := pl.compile(ctx, j, st, d.Target(), d.gpu)
		if err != nil && ctx.Err() != nil { // says nothing of the graph, so the next request tries again
			return err
		}
		p.compiled, p.onHost, p.err = compiled, onHost, err
	}
	if p.err != nil {
		return p.err
	}
	if err := admit(); err != nil { // before constants are computed, which may be the very work that is too much
		return err
	}
	prepared, err := d.runner.Prepare(ctx, p.compiled)
	if err != nil {
		return err
	}
	p.prepared.Store(prepared)
	return nil
}
