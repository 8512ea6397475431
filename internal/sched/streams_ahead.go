package sched

import (
	"context"
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/tensor"
)

// planAhead proves and plans all sizes of a batch of steps in the background, so that a stream in real time never waits for that.
func (b *streamBatcher) planAhead(j *job) {
	const mostKeys = 8
	b.mu.Lock()
	wanted := len(j.Hold) > 0 && !b.plannedAhead[j.key] && len(b.plannedAhead) < mostKeys
	if wanted {
		remember(&b.plannedAhead, j.key, true)
	}
	b.mu.Unlock()
	if !wanted || !b.config.Engine.Precompiles() || !b.config.Engine.LeadsToGPU(j.Placement) {
		return
	}
	// The job's memory is gone by then, and planning needs none.
	model := &streamJob{Inference: j.stream.Inference, axes: j.stream.axes}
	model.Inputs = model.Unheld().Inputs
	devices := make([]backend.Backend, len(model.Inputs))
	for i, in := range j.stream.Inputs {
		model.Inputs[i].Tensor = &tensor.Tensor{DType: dtypeOf(in), Shape: shapeOf(in)}
		if in.Held != nil {
			devices[i] = in.Held.Backend
		}
	}
	sample := &job{signature: j.signature, stream: model}
	b.ahead(func(ctx context.Context) {
		for rows := 1; rows < b.limit; {
			rows = min(roundUp(rows+1, 2), b.limit)
			if _, err := b.proofs.prove(ctx, sample, []int{rows}); err != nil || b.warm(ctx, model, devices, rows) != nil {
				return // a batch that needs the plan meets the same error
			}
		}
	})
}

// warm plans a batch. devices has that of each input which is held.
func (b *streamBatcher) warm(ctx context.Context, model *streamJob, devices []backend.Backend, rows int) error {
	inference := model.Inference
	inference.Inputs = slices.Clone(model.Inputs)
	for i, in := range model.Inputs {
		shape := withSize(in.Tensor.Shape, model.axes[i], rows)
		inference.Inputs[i].Tensor = &tensor.Tensor{DType: in.Tensor.DType, Shape: shape}
		if devices[i] == nil {
			continue
		}
		standIn, err := devices[i].Alloc(0)
		if err != nil {
			return err
		}
		defer standIn.Release()
		inference.Inputs[i].Operand = engine.Operand{Held: engine.Held(in.Name, in.Tensor.DType, shape, devices[i], standIn)}
	}
	return b.config.Engine.Warm(ctx, &inference)
}
