package engine

import (
	"context"
	"time"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/engine/trace"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/residency"
)

// planner turns stages into programs that are ready to run.
type planner struct {
	cache   *residency.Cache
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

// whyOnHost names the operator, if any, for whose sake a step of a GPU's program runs on the host.
func (pl *planner) whyOnHost(compiled *backend.Program) reason {
	for _, task := range compiled.Tasks {
		if task == nil || task.Graph == nil {
			continue
		}
		var op string
		isNamed := func(v *ir.Value) bool {
			op = v.Origin.Op
			return v.Op != ir.Input && pl.cpuOps != nil && pl.cpuOps(op)
		}
		for _, v := range task.Graph.Values {
			if v.Contains(isNamed) {
				return reasonf(fault.UnsupportedOp, "operator %s is kept off the GPU by --cpu-ops", op)
			}
		}
		return reasonf(fault.UnsupportedOp, "operator %s has no GPU kernel", task.Graph.Outputs[0].Origin.Op)
	}
	return reason{}
}

// accept refuses a program that must not run or cannot finish, and reports what it means for the answer.
func (pl *planner) accept(j *job, compiled *backend.Program, deviceID string) error {
	if onHost := pl.whyOnHost(compiled); onHost.given() && deviceID != cpuID {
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

// prepare returns a stage's plan with its weights on a device, and the caller gives it back with
// finished. bytes is the memory that the run needs there besides the plan's own.
func (pl *planner) prepare(ctx context.Context, j *job, d *device, st *trace.Stage, bytes int) (*residency.Plan, error) {
	p := pl.cache.Plan(residency.Key{Graph: st.Key, Device: d.resident, Precision: j.options.Precision},
		residency.Source{Owner: j.owner, Models: j.script.Models, Primitives: st.Graph.Len(), Weights: st.Owners})
	leased := false
	defer func() {
		if !leased {
			p.Release()
		}
	}()
	if p.Program() == nil {
		if err := pl.compile(ctx, j, d, st, p); err != nil {
			return nil, err
		}
	}
	// This comes before the weights, since computing constants may be the very work that is too much.
	if err := pl.accept(j, p.Program(), d.id); err != nil {
		return nil, err
	}
	bytes += p.Program().ArenaBytes
	if err := j.memory.admit(d, bytes, p); err != nil {
		return nil, err
	}
	if !p.TryLease() {
		if err := pl.load(ctx, j, p, bytes); err != nil {
			return nil, err
		}
	}
	leased = true
	return p, nil
}

func finished(p *residency.Plan) {
	p.EndLease()
	p.Release()
}

func (pl *planner) compile(ctx context.Context, j *job, d *device, st *trace.Stage, p *residency.Plan) error {
	defer j.report.startCompile(j.options.Planning)()
	j.compiled = true
	return compilerError(ctx, p.Compile(ctx, st.Graph.Unpack(), pl.options(j, st, d.gpu)))
}

func (pl *planner) load(ctx context.Context, j *job, p *residency.Plan, bytes int) error {
	j.memory.done() // the load waits for the run's memory too
	end, start := j.report.startCompile(j.options.Planning), time.Now()
	defer end()
	spent, err := p.Load(ctx, bytes)
	var placing time.Duration
	if spent.Weights {
		placing = time.Since(start) - spent.Kernels - spent.Queue
	}
	j.report.Queue += spent.Queue
	j.report.Load += placing
	j.report.Compile -= spent.Queue + placing
	if fault.CodeOf(err) == fault.Busy { // it has waited already
		return finalError{err}
	}
	return compilerError(ctx, err)
}
