package sched

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// maxScalarVariants bounds a model's variants, since clients choose the scalars.
const maxScalarVariants = 16

// scalarVariants are a model with its scalars as constants. Where they decide a branch or
// a shape, as a sampling rate may, only such a variant is one graph, which can be proved.
type scalarVariants struct {
	mu sync.RWMutex
	// needed is nil until a trace has shown whether the model's graph depends on any values.
	needed *bool
	byName map[string]*engine.Model
	names  map[*engine.Model]string
}

func (v *scalarVariants) nameOf(m *engine.Model) string {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.names[m]
}

// isScalar reports whether an input is small, and of a shape that has no room for rows.
func isScalar(m *engine.Model, in engine.Input) bool {
	if in.Tensor == nil || len(in.Tensor.Data) > maxScalarBytes || in.Tensor.DType == tensor.String {
		return false
	}
	at := ir.PortIndex(m.Inputs, in.Name)
	if at < 0 {
		return false
	}
	port := &m.Inputs[at]
	return !port.AnyRank && port.DType == in.Tensor.DType && port.Shape.Equal(in.Tensor.Shape) && (!port.DType.IsFloat() || port.Shape.Elements() == 1)
}

// specialise has an inference run the variant for its scalars, if that is needed and to be had.
func (v *scalarVariants) specialise(ctx context.Context, config *Config, r *engine.Inference) {
	var (
		room [64]byte
		name = room[:0]
		rest []engine.Input
	)
	for i, in := range r.Inputs {
		if i > 0 && in.Name == r.Inputs[i-1].Name {
			return // the engine refuses it
		}
		if isScalar(r.Model, in) {
			name = append(appendText(name, in.Name), in.Tensor.Data...)
		} else {
			rest = append(rest, in)
		}
	}
	if len(name) == 0 || !v.areNeeded(ctx, config, r) {
		return
	}
	v.mu.RLock()
	variant, full := v.byName[string(name)], len(v.byName) >= maxScalarVariants
	v.mu.RUnlock()
	if variant == nil && !full {
		variant = v.add(ctx, config, string(name), r, rest)
	}
	if variant != nil {
		r.Model, r.Inputs = variant, rest
	}
}

func (v *scalarVariants) areNeeded(ctx context.Context, config *Config, r *engine.Inference) bool {
	v.mu.RLock()
	known := v.needed
	v.mu.RUnlock()
	if known != nil {
		return *known
	}
	_, err := config.Engine.Trace(ctx, r.Unheld())
	needed := errors.Is(err, ir.ErrNeedsData)
	if err == nil || needed {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.needed = &needed
	}
	return needed
}

// add returns a new variant, or nil if the inference cannot be traced with it: bad requests must not use up the room.
func (v *scalarVariants) add(ctx context.Context, config *Config, name string, r *engine.Inference, rest []engine.Input) *engine.Model {
	trial := *r
	trial.Model, trial.Inputs = withConstants(r), rest
	_, err := config.Engine.Trace(ctx, trial.Unheld())
	v.mu.Lock()
	defer v.mu.Unlock()
	switch {
	case errors.Is(err, ir.ErrNeedsData) && len(v.byName) == 0: // it depends on more than its scalars
		v.needed = new(false)
	case (err == nil || errors.Is(err, ir.ErrNeedsData)) && v.byName[name] == nil && len(v.byName) < maxScalarVariants:
		remember(&v.byName, name, trial.Model)
		remember(&v.names, trial.Model, name)
	}
	return v.byName[name]
}

// withConstants returns an inference's model with its scalars as constants.
func withConstants(r *engine.Inference) *engine.Model {
	m := r.Model
	constants := make([]*tensor.Tensor, len(m.Inputs))
	for _, in := range r.Inputs {
		if isScalar(m, in) {
			constant := tensor.New(in.Tensor.DType, slices.Clone(in.Tensor.Shape))
			copy(constant.Data, in.Tensor.Data)
			constants[ir.PortIndex(m.Inputs, in.Name)] = constant
		}
	}
	variant := &engine.Model{Name: m.Name, Version: m.Version, Outputs: m.Outputs, Defaults: m.Defaults, Vocabulary: m.Vocabulary, GPUs: m.GPUs, Owner: m}
	for i, port := range m.Inputs {
		if constants[i] == nil {
			variant.Inputs = append(variant.Inputs, port)
		}
	}
	variant.Trace = func(ctx context.Context, b *ir.Builder, given []*ir.Value) []*ir.Value {
		inputs := make([]*ir.Value, len(constants))
		for i, constant := range constants {
			if constant != nil {
				inputs[i] = b.Const(constant)
			} else {
				inputs[i], given = given[0], given[1:]
			}
		}
		return m.Trace(ctx, b, inputs)
	}
	return variant
}
