package engine

import (
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine/bind"
	"github.com/tensord/tensord/internal/engine/trace"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

// Held returns a tensor for an Operand. It takes over the reference to its buffer.
func Held(name string, dtype tensor.DType, shape tensor.Shape, device backend.Backend, buffer *backend.Buffer) *store.Tensor {
	info := store.Info{Name: name, DType: dtype, Shape: shape, Bytes: shape.Bytes(dtype), Device: device.Device().ID}
	return &store.Tensor{Info: info, Backend: device, Buffer: buffer}
}

// heldOutputs returns the outputs that stay on the device. Their buffers are still the attempt's.
func (a *attempt) heldOutputs(named []Output, results []trace.Result, outputs []backend.Arg) (held []*store.Tensor, err error) {
	for i, out := range results {
		var buffer *backend.Buffer
		if out.Output != bind.Absent {
			buffer = outputs[out.Output].Buffer
		}
		if buffer == nil && out.Shape.Elements() > 0 {
			return nil, invalidf("the output %.100q holds strings, which cannot stay on a device", named[i].Name)
		}
		if buffer == nil {
			buffer, err = a.alloc(0, false)
		}
		if err != nil {
			return nil, err
		}
		held = append(held, Held(named[i].Name, out.DType, out.Shape, a.device.Backend, buffer))
	}
	return held, nil
}

// Unheld returns an inference of the same graph that holds nothing. It can be planned and traced, but not run.
func (r *Inference) Unheld() *Inference {
	plain := *r
	plain.Inputs, plain.Fetch, plain.Hold = slices.Clone(r.Inputs), append(slices.Clip(r.Fetch), r.Hold...), nil
	for i, in := range plain.Inputs {
		if t := in.Held; t != nil {
			plain.Inputs[i].Operand = Operand{Tensor: &tensor.Tensor{DType: t.DType, Shape: t.Shape}}
		}
	}
	return &plain
}
