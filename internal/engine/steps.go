package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine/bind"
	"github.com/tensord/tensord/internal/engine/trace"
	"github.com/tensord/tensord/internal/fault"
)

// Place chooses the device for work that keeps state there over many steps, and has settle prepare it, at the report's
// precision. It waits for memory and falls back by settle's errors, as a run does by its own.
func (e *Engine) Place(ctx context.Context, options Options, model *Model, settle func(context.Context, backend.Backend, *Report) error) (Report, error) {
	var report Report
	j := &job{options: options, owner: model, report: &report, stateful: true}
	binding := func(b *bind.Binder) error {
		b.Models = append(b.Models, model.Root())
		return nil
	}
	err := e.do(ctx, j, binding, func(ctx context.Context) error {
		return e.placer.place(ctx, j, func(d *device) error {
			report.Precision = backend.Exact
			if d.Target().Traits().ReducedPrecision {
				report.Precision = j.options.Precision
			}
			return causeOfRefusal(settle(ctx, d.Backend, &report))
		})
	})
	if err != nil && report.Executed != "" {
		report.Executed, report.Precision = None, ""
	}
	return report, err
}

// Step is Infer for a graph of few shapes that writes some of its held inputs in place. It names the
// device that they are on, strictly, and fails with what would otherwise be the reason for a fallback.
func (e *Engine) Step(ctx context.Context, r *Inference) (*Result, error) {
	result, err := e.serve(ctx, r.Options, r.Model, r.bind)
	return result, causeOfRefusal(err)
}

func causeOfRefusal(err error) error {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return reason{refusal.ReasonCode, refusal.Reason}.err()
	}
	return err
}

// checkInPlace refuses a plan that would write to a stored tensor, which never changes, or to a mere copy of a held one.
func (a *attempt) checkInPlace(st *trace.Stage, inputs []int) error {
	for _, input := range inputs {
		t := a.storedAt(st.Inputs[input].Register)
		if t == nil || t.Backend != a.device.Backend || !slices.Contains(a.script.HeldInputs, t) {
			return finalError{fault.Errorf(fault.Internal, "the plan writes an input in place that the caller does not hold on %s", a.device.id)}
		}
	}
	return nil
}
