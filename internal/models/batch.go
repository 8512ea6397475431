package models

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/tensor"
)

// runTogether runs several jobs as one, and gives each its rows of the result. After an error it has given nothing.
func (v *Version) runTogether(batch []*job) error {
	start, first := time.Now(), batch[0]
	rows, sizes := 0, make([]int, 0, len(batch)+1)
	for _, j := range batch {
		rows, sizes = rows+j.rows, append(sizes, j.rows)
	}
	padded := v.queue.padded(rows)
	ctx, stop := untilAllAreGone(batch)
	defer stop()
	held, err := v.prove(ctx, first, append(sizes, padded))
	if err != nil {
		return err
	}

	memory, size := v.engine().CPU().Memory(), first.bytes/first.rows*padded
	if err := memory.Reserve(size); err != nil {
		return err
	}
	defer memory.Release(size)
	inference := &engine.Inference{
		Options: engine.Options{Placement: first.Placement, Precision: first.Precision, Session: first.storeSession(), IfVersion: held.versions},
		Model:   v.Model, Inputs: withRows(first.Inputs, padded), Fetch: first.Fetch,
	}
	for i, in := range inference.Inputs {
		if in.Tensor != nil {
			join(in.Tensor, batch, i)
		}
	}
	joined := time.Now()
	result, err := v.engine().Infer(ctx, inference)
	if err != nil {
		return err
	} else if held.generation != v.membersGeneration() {
		return errUnproved
	}

	ran, from := time.Now(), 0
	for _, j := range batch {
		j.result, j.shared = share(result, from, j.rows, rows, padded), true
		j.result.Started = j.arrived
		j.result.Queue += start.Sub(j.arrived)
		from += j.rows
	}
	took := phases{joined.Sub(start) + result.Compile, result.Run, time.Since(ran)}
	for _, j := range batch {
		j.phases = took
	}
	v.stats.ran(rows, took)
	return nil
}

// untilAllAreGone returns a context that ends when the last client of a batch has hung up.
func untilAllAreGone(batch []*job) (context.Context, func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(batch[0].ctx))
	var gone atomic.Int64
	stops := make([]func() bool, len(batch))
	for i, j := range batch {
		stops[i] = context.AfterFunc(j.ctx, func() {
			if int(gone.Add(1)) == len(stops) {
				cancel()
			}
		})
	}
	return ctx, func() {
		for _, stop := range stops {
			stop()
		}
		cancel()
	}
}

// withRows returns the inputs with another number of rows, and without their data.
func withRows(inputs []engine.Input, rows int) []engine.Input {
	inputs = slices.Clone(inputs)
	for i, in := range inputs {
		if t := in.Tensor; t != nil {
			inputs[i].Tensor = &tensor.Tensor{DType: t.DType, Shape: slices.Concat(tensor.Shape{rows}, t.Shape[1:])}
		}
	}
	return inputs
}

// join fills t with one input of each job. The padding repeats real rows, since zeros might be no valid input.
func join(t *tensor.Tensor, batch []*job, input int) {
	*t = *tensor.New(t.DType, t.Shape)
	filled := 0
	for _, j := range batch {
		filled += copy(t.Data[filled:], j.Inputs[input].Tensor.Data)
	}
	for filled < len(t.Data) {
		filled += copy(t.Data[filled:], t.Data[:filled])
	}
}

// share returns count rows of a batch's result, with their part of its transfers.
func share(whole *engine.Result, from, count, rows, padded int) *engine.Result {
	part := &engine.Result{Report: whole.Report, Outputs: make([]engine.Output, len(whole.Outputs))}
	part.HostToDevice, part.DeviceToHost = whole.HostToDevice*count/rows, whole.DeviceToHost*count/rows
	for i, out := range whole.Outputs {
		size := len(out.Data) / padded
		part.Outputs[i] = engine.Output{Name: out.Name, Tensor: &tensor.Tensor{
			DType: out.DType, Shape: slices.Concat(tensor.Shape{count}, out.Shape[1:]), Data: out.Data[from*size : (from+count)*size],
		}}
	}
	return part
}
