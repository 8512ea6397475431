package engine

import (
	"context"
	"time"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/plan"
)

func (j *job) compile(st *stage, target backend.Target, gpu bool) (compiled *backend.Program, hostReason string, err error) {
	options := compile.Options{Precision: j.options.Precision, HostInputs: st.hostInputs, HostOutputs: st.hostOutputs}
	if gpu {
		options.OnHost = j.onHost
	}
	if compiled, err = compile.Compile(st.graph, target, options); err != nil {
		return nil, "", err
	}
	for i, step := range compiled.Plan.Steps {
		if _, onHost := step.(plan.HostCallback); onHost && gpu {
			return compiled, whyOnHost(compiled.Tasks[i].Graph, j.onHost), nil
		}
	}
	return compiled, "", nil
}

// whyOnHost names the operator for whose sake a graph runs on the host.
func whyOnHost(g *ir.Graph, onHost func(string) bool) string {
	for _, v := range g.Values {
		if v.Op != ir.Input && onHost != nil && onHost(v.Origin.Op) {
			return "operator " + v.Origin.Op + " is kept off the GPU by --cpu-ops"
		}
	}
	return "operator " + g.Outputs[0].Origin.Op + " has no GPU kernel"
}

// accept refuses a program that must not run or cannot finish, and reports what it means for the answer.
func (j *job) accept(compiled *backend.Program, hostReason, deviceID string) error {
	if hostReason != "" {
		why := fault.Errorf(fault.UnsupportedOp, "%s", hostReason)
		if j.options.Strict {
			return why
		}
		_ = j.report.explain(why, false) // only strict makes it an error
		j.report.Executed = deviceID + "+" + cpuID
	}
	j.report.Precision = compiled.Precision
	if compiled.MinDuration > j.limits.RunTime && !j.dry {
		return fault.Errorf(fault.TooMuchWork, "by its counted work the run takes at least %v on %s, and the time limit is %v (--max-run-time); "+
			"check the operands' shapes, or split the work", compiled.MinDuration.Round(time.Millisecond), deviceID, j.limits.RunTime)
	}
	return nil
}

// prepare returns a stage's program, ready to run on a device, which the caller
// must release. bytes is the memory that the run needs there besides the program's own.
func (j *job) prepare(ctx context.Context, d *device, st *stage, bytes int) (*program, error) {
	p := j.cache.program(j.owner, programKey{st.key, d, j.options.Precision}, len(st.graph.Values), j.script.models)
	admit := func() error {
		if err := j.accept(p.compiled, p.hostReason, d.id); err != nil {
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
		if err := j.build(ctx, d, st, p, admit); err != nil {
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
func (j *job) build(ctx context.Context, d *device, st *stage, p *program, admit func() error) error {
	defer j.countCompile(time.Now())
	j.compiled = true
	if err := p.building.take(ctx); err != nil {
		return err
	}
	defer p.building.end()
	if p.prepared.Load() != nil {
		return nil
	}
	if p.compiled == nil && p.err == nil {
		p.compiled, p.hostReason, p.err = j.compile(st, d.Target(), d.gpu)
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
