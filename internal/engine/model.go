package engine

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// Models finds the models that steps name.
type Models interface {
	// Acquire returns a model, for an empty version its newest, and keeps it
	// usable until release is called. Its errors carry a fault.Code.
	Acquire(name, version string) (model *Model, release func(), err error)
}

// Model is one loaded version of a model. Plans are cached under its identity,
// so it must not change after its first use, nor be copied.
type Model struct {
	Name, Version string
	// Inputs are checked before Trace sees them. Of Outputs only the names are used.
	Inputs, Outputs []Port

	// Trace lowers the model. It gets a value for each input, nil for an optional
	// one that is left out, and returns one for each output. It fails as the
	// builder does, and watches ctx in loops that make no cut. Equal inputs and
	// equal answers to its cuts must give equal graphs.
	Trace func(ctx context.Context, b *ir.Builder, inputs []*ir.Value) []*ir.Value
	// Steps stand in for Trace in a saved graph or an ensemble. They see the
	// inputs by name, and any other name is a stored tensor, read at each run.
	// Outputs name what is fetched from them.
	Steps []Step
	// GPUs, if not nil, are the only ones that auto and cuda choose for an inference.
	GPUs []string

	id atomic.Uint64
}

var modelCount atomic.Uint64

func (m *Model) identity() uint64 {
	if m.id.Load() == 0 {
		m.id.CompareAndSwap(0, modelCount.Add(1))
	}
	return m.id.Load()
}

// confine keeps those of the usable GPUs that the model, which may be nil, is to be placed on.
func (m *Model) confine(gpus []*device, requested string) ([]*device, error) {
	if m == nil || m.GPUs == nil || requested != auto && requested != anyGPU {
		return gpus, nil
	}
	if gpus = slices.DeleteFunc(slices.Clone(gpus), func(d *device) bool { return !slices.Contains(m.GPUs, d.id) }); len(gpus) == 0 {
		return nil, fault.Errorf(fault.NoDevice, "model %q is confined to %.200s, and none of them is usable", m.Name, strings.Join(m.GPUs, ", "))
	}
	return gpus, nil
}

// Port is an input or an output of a model.
type Port struct {
	Name  string
	DType tensor.DType
	// Shape has a negative size where any is taken.
	Shape []int
	// Symbols, if set, names each axis or has "" for it.
	Symbols []string
	// AnyRank takes every shape.
	AnyRank  bool
	Optional bool
}

// Accepts reports whether a tensor's shape fits the port.
func (p *Port) Accepts(shape tensor.Shape) bool {
	if p.AnyRank {
		return true
	}
	if len(shape) != len(p.Shape) {
		return false
	}
	for axis, size := range p.Shape {
		if size >= 0 && size != shape[axis] {
			return false
		}
	}
	return true
}

func (p *Port) shapeText() string {
	sizes := make([]string, len(p.Shape))
	for axis, size := range p.Shape {
		sizes[axis] = strconv.Itoa(max(size, -1))
		if size < 0 && axis < len(p.Symbols) && p.Symbols[axis] != "" {
			sizes[axis] = fmt.Sprintf("%.40s", p.Symbols[axis])
		}
	}
	return "[" + strings.Join(sizes, ",") + "]"
}

func portIndex(ports []Port, name string) int {
	for i := range ports {
		if ports[i].Name == name {
			return i
		}
	}
	return -1
}

// unknownPort says that a model lacks an input or an output, and which it has.
func unknownPort(m *Model, kind, name string, ports []Port) error {
	const shown = 12
	var names []string
	for _, p := range ports[:min(len(ports), shown)] {
		names = append(names, fmt.Sprintf("%.60q", p.Name))
	}
	if len(ports) > shown {
		names = append(names, fmt.Sprintf("and %d more", len(ports)-shown))
	}
	return invalidf("model %q has no %s %.100q; it has %s", m.Name, kind, name, strings.Join(names, ", "))
}
