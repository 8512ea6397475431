package sched

import (
	"context"
	"io"
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

// streamRun moves the tensors of a batch of streams: into the joined inputs, and out of the joined outputs.
type streamRun struct {
	ctx   context.Context
	batch []*job
	// rows includes the padding.
	rows int
	// outputAxes has those of Fetch and then of Hold. It is nil for a batch of one.
	outputAxes []int
	// joined holds the inputs and outputs of the run that are on the device, and parts each job's held outputs.
	joined []*store.Tensor
	parts  [][]*store.Tensor
}

func withSize(shape tensor.Shape, axis, size int) tensor.Shape {
	if axis == whole {
		return shape
	}
	shape = slices.Clone(shape)
	shape[axis] = size
	return shape
}

// rowBlock returns the copy of some rows between tensors that differ only in their number of rows.
func rowBlock(dtype tensor.DType, axis, rows int, dst backend.Arg, dstShape tensor.Shape, dstRow int, src backend.Arg, srcShape tensor.Shape, srcRow int) backend.Block {
	if axis == whole {
		return backend.Block{Dst: backend.Place{Arg: dst}, Src: backend.Place{Arg: src}, Size: srcShape.Bytes(dtype), Count: 1}
	}
	row := srcShape[axis+1:].Bytes(dtype)
	return backend.Block{
		Dst:  backend.Place{Arg: dst, Offset: dstRow * row, Stride: dstShape[axis] * row},
		Src:  backend.Place{Arg: src, Offset: srcRow * row, Stride: srcShape[axis] * row},
		Size: rows * row, Count: srcShape[:axis].Elements(),
	}
}

func argOf(in engine.Input) backend.Arg {
	if in.Held != nil {
		return backend.Arg{Buffer: in.Held.Buffer}
	}
	return backend.Arg{Host: in.Tensor.Data}
}

func (r *streamRun) inputAxis(input int) int {
	if len(r.batch) == 1 {
		return whole
	}
	return r.batch[0].stream.axes[input]
}

// appendJoin adds the blocks that fill one joined input. The padding repeats a real row, since zeros might be no valid input.
func (r *streamRun) appendJoin(blocks []backend.Block, joined engine.Input, input int) []backend.Block {
	axis, filled := r.inputAxis(input), 0
	add := func(j *job, rows int) {
		in := j.stream.Inputs[input]
		blocks = append(blocks, rowBlock(dtypeOf(in), axis, rows, argOf(joined), shapeOf(joined), filled, argOf(in), shapeOf(in), 0))
		filled += rows
	}
	for _, j := range r.batch {
		add(j, j.Rows)
	}
	for filled < r.rows {
		add(r.batch[0], 1)
	}
	return blocks
}

// gather returns the run's inputs. Those on a device are complete, and those on the host wait for fill.
func (r *streamRun) gather() ([]engine.Input, error) {
	first := r.batch[0].stream
	inputs := slices.Clone(first.Inputs)
	var copies deviceCopies
	for i, in := range inputs {
		axis := r.inputAxis(i)
		shape := withSize(shapeOf(in), axis, r.rows)
		switch t := in.Held; {
		case t == nil && axis != whole:
			inputs[i].Tensor = &tensor.Tensor{DType: in.Tensor.DType, Shape: shape}
		case t != nil && first.copies(i):
			buffer, err := t.Backend.Alloc(shape.Bytes(t.DType))
			if err != nil {
				return nil, err
			}
			inputs[i].Held = engine.Held(t.Name, t.DType, shape, t.Backend, buffer)
			r.joined = append(r.joined, inputs[i].Held)
			if err := copies.moveTo(r.ctx, t.Backend); err != nil {
				return nil, err
			}
			copies.blocks = r.appendJoin(copies.blocks, inputs[i], i)
		}
	}
	return inputs, copies.moveTo(r.ctx, nil)
}

// deviceCopies gathers the blocks of one device at a time.
type deviceCopies struct {
	device backend.Backend
	blocks []backend.Block
}

// moveTo copies the blocks so far, unless the next ones are on the same device.
func (c *deviceCopies) moveTo(ctx context.Context, device backend.Backend) (err error) {
	if device != c.device && len(c.blocks) > 0 {
		err = backend.CopyBlocks(ctx, c.device, c.blocks)
		c.blocks = c.blocks[:0]
	}
	c.device = device
	return err
}

func (r *streamRun) fill(inputs []engine.Input) {
	var blocks []backend.Block
	for i, in := range inputs {
		if in.Held == nil && r.inputAxis(i) != whole {
			*in.Tensor = *tensor.New(in.Tensor.DType, in.Tensor.Shape)
			blocks = r.appendJoin(blocks, in, i)
		}
	}
	for i := range blocks {
		blocks[i].CopyOnHost()
	}
}

func (r *streamRun) outputAxis(output int) int {
	if r.outputAxes == nil {
		return whole
	}
	return r.outputAxes[output]
}

// split returns each job's fetched outputs.
func (r *streamRun) split(outputs []engine.Output) ([][]engine.Output, error) {
	parts, from := make([][]engine.Output, len(r.batch)), 0
	for i, j := range r.batch {
		parts[i] = slices.Clone(outputs)
		for k, out := range outputs {
			switch axis := r.outputAxis(k); axis {
			case whole:
			case 0:
				parts[i][k].Tensor = sliceRows(out.Tensor, from, j.Rows)
			default:
				part := tensor.New(out.DType, withSize(out.Shape, axis, j.Rows))
				block := rowBlock(out.DType, axis, j.Rows, backend.Arg{Host: part.Data}, part.Shape, 0, backend.Arg{Host: out.Data}, out.Shape, from)
				block.CopyOnHost()
				parts[i][k].Tensor = part
			}
		}
		from += j.Rows
	}
	return parts, nil
}

// scatter takes over the run's held outputs, and copies each job's rows of them to a buffer of its own.
func (r *streamRun) scatter(result *engine.Result) error {
	r.joined = append(r.joined, result.Held...)
	if len(result.Held) == 0 {
		return nil
	}
	device := result.Held[0].Backend
	r.parts = make([][]*store.Tensor, len(r.batch))
	blocks, from := make([]backend.Block, 0, len(r.batch)*len(result.Held)), 0
	for i, j := range r.batch {
		for k, out := range result.Held {
			axis := r.outputAxis(len(result.Outputs) + k)
			shape := withSize(out.Shape, axis, j.Rows)
			buffer, err := j.bufferFor(k, device, shape.Bytes(out.DType))
			if err != nil {
				return errUnproved
			}
			r.parts[i] = append(r.parts[i], engine.Held(out.Name, out.DType, shape, device, buffer))
			blocks = append(blocks, rowBlock(out.DType, axis, j.Rows, backend.Arg{Buffer: buffer}, shape, 0, backend.Arg{Buffer: out.Buffer}, out.Shape, from))
		}
		from += j.Rows
	}
	if backend.CopyBlocks(r.ctx, device, blocks) != nil {
		return errUnproved
	}
	return nil
}

// bufferFor returns a buffer for one of the job's held outputs: the spare one if that fits.
func (j *job) bufferFor(output int, device backend.Backend, size int) (*backend.Buffer, error) {
	if output < len(j.spare) && j.spare[output].Backend == device && j.spare[output].Bytes == size {
		return j.spare[output].Buffer.Retain(), nil
	}
	return device.Alloc(size)
}

// take hands a job its held outputs.
func (r *streamRun) take(job int) (held []*store.Tensor) {
	if r != nil && r.parts != nil {
		held, r.parts[job] = r.parts[job], nil
	}
	return held
}

func (r *streamRun) release() {
	release(r.joined)
	for _, held := range r.parts {
		release(held)
	}
}

// release goes backwards, so that a GPU hands the next run the same addresses.
func release(tensors []*store.Tensor) {
	for _, t := range slices.Backward(tensors) {
		t.Release()
	}
}

// withHeld returns each job's outputs with a copy of its held ones after them, for the check against a lone run.
func (r *streamRun) withHeld(fetched [][]engine.Output) ([][]engine.Output, error) {
	all := slices.Clone(fetched)
	for i, held := range r.parts {
		all[i] = slices.Clip(all[i])
		for _, t := range held {
			copied := tensor.New(t.DType, t.Shape)
			if _, err := io.ReadFull(t.Reader(r.ctx, 0, t.Bytes), copied.Data); err != nil {
				return nil, err
			}
			all[i] = append(all[i], engine.Output{Name: t.Name, Tensor: copied})
		}
	}
	return all, nil
}
