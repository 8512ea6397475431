package sched

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/sched/axes"
	"github.com/tensord/tensord/tensor"
)

// streamProofs is rowProofs for rows on any axis. It also finds the axes of the outputs.
type streamProofs struct {
	config *Config

	mu         sync.RWMutex
	outputAxes map[rowCount][]int
	refused    map[string]bool // by signature
	reason     string
}

func (p *streamProofs) isRefused(signature string) bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.refused[signature]
}

// outcome reports whether any proof has held, and why the last that failed did.
func (p *streamProofs) outcome() (proved bool, reason string) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return len(p.outputAxes) > 0, p.reason
}

// prove shows that at each of the sizes, requests like j give each row the answer that it gets alone.
func (p *streamProofs) prove(ctx context.Context, j *job, sizes []int) (outputAxes []int, err error) {
	for _, rows := range sizes {
		if rows == 1 {
			continue
		}
		found, err := p.proveFor(ctx, j, rows)
		if err == nil && outputAxes != nil && !slices.Equal(found, outputAxes) {
			err = errors.New("the axis of an output's rows changes with their number")
		}
		if err != nil {
			if code := fault.CodeOf(err); ctx.Err() == nil && (code == "" || code == fault.Invalid) {
				p.mu.Lock()
				remember(&p.refused, j.signature, true)
				p.reason = fmt.Sprintf("%.500s", err)
				p.mu.Unlock()
			}
			return nil, errUnproved
		}
		outputAxes = found
	}
	return outputAxes, nil
}

func (p *streamProofs) proveFor(ctx context.Context, j *job, rows int) ([]int, error) {
	key := rowCount{signature: j.signature, rows: rows}
	p.mu.RLock()
	outputAxes, known := p.outputAxes[key]
	p.mu.RUnlock()
	if known {
		return outputAxes, nil
	}
	many, err := p.trace(ctx, j.stream, rows)
	if err != nil {
		return nil, err
	}
	one, err := p.trace(ctx, j.stream, 1)
	if err != nil {
		return nil, err
	}
	for i, out := range many.Outputs {
		axis := 0
		for axis < min(out.Rank(), one.Outputs[i].Rank()) && out.Shape[axis] == one.Outputs[i].Shape[axis] {
			axis++
		}
		outputAxes = append(outputAxes, axis)
	}
	inputAxes := map[int]int{}
	for i, axis := range j.stream.axes {
		if axis != whole {
			inputAxes[i] = axis
		}
	}
	if err := axes.CompareRows(many, one, rows, inputAxes, outputAxes); err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	remember(&p.outputAxes, key, outputAxes)
	return outputAxes, nil
}

func (p *streamProofs) trace(ctx context.Context, sj *streamJob, rows int) (*ir.Graph, error) {
	inference := sj.Unheld()
	for i, in := range inference.Inputs {
		inference.Inputs[i].Tensor = &tensor.Tensor{DType: in.Tensor.DType, Shape: withSize(in.Tensor.Shape, sj.axes[i], rows)}
	}
	traced, err := p.config.Engine.Trace(ctx, inference)
	if err != nil {
		return nil, err
	}
	return traced.Graph, nil
}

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
	variant := v.byName[string(name)]
	v.mu.RUnlock()
	if variant == nil {
		variant = v.add(string(name), r)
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

func (v *scalarVariants) add(name string, r *engine.Inference) *engine.Model {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.byName[name] != nil || len(v.byName) == maxScalarVariants {
		return v.byName[name]
	}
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
	remember(&v.byName, name, variant)
	remember(&v.names, variant, name)
	return variant
}
