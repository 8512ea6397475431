package backendtest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/runner"
	"github.com/tensord/tensord/tensor"
)

const (
	sentinelBytes = 512
	// What lies behind an input reads as NaN, so that a read past its end spoils the answer.
	inputSentinel = 0xff
	// An output starts as these bytes too, so that an element that is never written shows.
	outputSentinel = 0xa5
)

// trial is a graph with its right answer, on one device.
type trial struct {
	ctx      context.Context
	runner   *runner.Runner
	graph    *ir.Graph
	inputs   []*tensor.Tensor
	want     []*tensor.Tensor
	badIndex bool
	// written holds, by number, the inputs that the graph changes, as it leaves them.
	written map[int]*tensor.Tensor
}

func (t *trial) evalWrites() error {
	t.written = map[int]*tensor.Tensor{}
	for _, v := range t.graph.Values {
		if v.Op != ir.CacheWrite {
			continue
		}
		after, err := ir.Eval(ir.Extract(v), t.inputs)
		if err != nil {
			return err
		}
		t.written[v.State().Attr.(int)] = after[0]
	}
	return nil
}

func (t *trial) try(w way) error {
	options := w.options
	for i := range t.inputs {
		options.HostInputs = append(options.HostInputs, w.inHost(i) && t.written[i] == nil)
	}
	for i := range t.graph.Outputs {
		options.HostOutputs = append(options.HostOutputs, w.inHost(i))
	}
	program, err := compile.Compile(t.ctx, t.graph, t.runner.Backend.Target(), options)
	if err != nil {
		return err
	}
	prepared, err := t.runner.Prepare(t.ctx, program)
	if err != nil {
		return err
	}
	defer prepared.Release()
	// Buffers stay until the last run has ended, so that each run has addresses of its own.
	memory := guardedMemory{ctx: t.ctx, device: t.runner.Backend}
	defer memory.release()
	for run := range w.runs {
		if err := t.runOnce(prepared, &memory, w); err != nil {
			return fmt.Errorf("run %d: %w", run, err)
		}
	}
	return nil
}

func (t *trial) runOnce(prepared *runner.Prepared, memory *guardedMemory, w way) error {
	var run backend.Run
	for i, in := range t.inputs {
		run.Inputs = append(run.Inputs, memory.place(in.Data, len(in.Data), inputSentinel, w.inHost(i) && t.written[i] == nil))
	}
	for i, out := range t.graph.Outputs {
		run.Outputs = append(run.Outputs, memory.place(nil, out.Bytes(), outputSentinel, w.inHost(i)))
	}
	if memory.err != nil {
		return memory.err
	}
	switch err := prepared.Run(t.ctx, &run); {
	case t.badIndex && err == nil:
		return errors.New("an index is out of range, but the run succeeded")
	case err != nil && (!t.badIndex || fault.CodeOf(err) != fault.IndexOutOfRange):
		return err
	}
	for i, in := range t.inputs {
		data, err := memory.read(run.Inputs[i], inputSentinel)
		if err != nil {
			return fmt.Errorf("input %d: %w", i, err)
		}
		if !bytes.Equal(data, cmp.Or(t.written[i], in).Data) {
			return fmt.Errorf("input %d was changed, and not as the graph says", i)
		}
	}
	exact := exactValues(t.graph)
	for i, out := range t.graph.Outputs {
		data, err := memory.read(run.Outputs[i], outputSentinel)
		if err == nil && !t.badIndex {
			err = agree(&tensor.Tensor{DType: out.DType, Shape: out.Shape, Data: data}, t.want[i], exact[out.ID])
		}
		if err != nil {
			return fmt.Errorf("output %d (%v): %w", i, out, err)
		}
	}
	return nil
}

// guardedMemory hands out arguments that are followed by sentinel bytes.
type guardedMemory struct {
	ctx     context.Context
	device  backend.Backend
	buffers []*backend.Buffer
	err     error // the first of place
}

func alignedBytes(size int) []byte {
	return tensor.New(tensor.Uint8, tensor.Shape{size}).Data[:size:size]
}

func (m *guardedMemory) place(content []byte, size int, sentinel byte, inHost bool) backend.Arg {
	whole := alignedBytes(size + sentinelBytes)
	for i := copy(whole, content); i < len(whole); i++ {
		whole[i] = sentinel
	}
	if inHost || m.err != nil {
		return backend.Arg{Host: whole[:size]}
	}
	var buffer *backend.Buffer
	buffer, m.err = m.device.Alloc(len(whole))
	if m.err == nil {
		m.buffers = append(m.buffers, buffer)
		m.err = m.device.Upload(m.ctx, buffer, 0, len(whole), bytes.NewReader(whole))
	}
	return backend.Arg{Buffer: buffer}
}

// read returns an argument's bytes, if its sentinel is whole.
func (m *guardedMemory) read(arg backend.Arg, sentinel byte) ([]byte, error) {
	whole := arg.Host[:cap(arg.Host)]
	if arg.Buffer != nil {
		whole = alignedBytes(arg.Buffer.Size())
		if err := m.device.Download(m.ctx, bytes.NewBuffer(whole[:0]), arg.Buffer, 0, len(whole)); err != nil {
			return nil, err
		}
	}
	size := len(whole) - sentinelBytes
	for i, b := range whole[size:] {
		if b != sentinel {
			return nil, fmt.Errorf("byte %d past its end was overwritten", i)
		}
	}
	return whole[:size], nil
}

func (m *guardedMemory) release() {
	for _, buffer := range m.buffers {
		buffer.Release()
	}
}
