package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/ops"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

// source says where a graph's input comes from.
type source struct {
	// register is absent for a value that a cut carried over, which index then numbers.
	register, index int
	as              ops.Conversion // of a literal
}

// tracer lowers a script onto a builder.
type tracer struct {
	engine *Engine
	script *script
	stored []*store.Tensor

	b       ir.Builder
	sources []source    // by the builder's input number
	values  []*ir.Value // by register; nil for a literal, which gets a value for each dtype that it is used in
	entered map[source]*ir.Value
	// cast marks the registers whose dtype a cast has asked for.
	cast []bool
	// extra holds the outputs that fetchFrom stands for.
	extra []*ir.Value
}

func newTracer(e *Engine, s *script, stored []*store.Tensor) *tracer {
	return &tracer{
		engine: e, script: s, stored: stored,
		values: make([]*ir.Value, len(s.registers)), cast: make([]bool, len(s.registers)), entered: map[source]*ir.Value{},
	}
}

func (e *Engine) checkRank(shape tensor.Shape) error {
	if len(shape) > e.limits.Rank {
		return invalidf("a tensor has rank %d, above the limit of %d (--max-rank)", len(shape), e.limits.Rank)
	}
	return nil
}

func (t *tracer) input(from source, dtype tensor.DType, shape tensor.Shape) *ir.Value {
	t.sources = append(t.sources, from)
	return t.b.Input(dtype, slices.Clone(shape))
}

func (t *tracer) enter(r int, as ops.Conversion) *ir.Value {
	from := source{register: r, as: as}
	if t.entered[from] == nil {
		t.entered[from] = t.input(from, as.DType, t.script.registers[r].literal.Shape)
	}
	return t.entered[from]
}

// value returns what a register holds, and for a literal its value in a dtype of its own.
func (t *tracer) value(r int) *ir.Value {
	if l := t.script.registers[r].literal; l != nil {
		return t.enter(r, ops.Conversion{DType: l.DefaultDType(), Exact: true})
	}
	if t.values[r] == nil {
		ir.Failf(`an optional output of an operator is used, which its step must then name under "outputs"`)
	}
	return t.values[r]
}

// run traces all instructions. It fails as the builder does.
func (t *tracer) run(ctx context.Context) {
	s := t.script
	for r, reg := range s.registers {
		t.b.Origin = ir.Origin{Op: "input"}
		switch {
		case reg.read > 0:
			t.values[r] = t.input(source{register: r}, t.stored[reg.read-1].DType, t.stored[reg.read-1].Shape)
		case reg.tensor != nil:
			t.values[r] = t.input(source{register: r}, reg.tensor.DType, reg.tensor.Shape)
		}
	}
	lastUse, current := s.lastUses(), 0
	defer t.b.Hold(func() (live []*ir.Value) {
		for r, v := range t.values {
			if v != nil && lastUse[r] > current {
				live = append(live, v)
			}
		}
		return live
	})()
	for ; current < len(s.instructions); current++ {
		if err := ctx.Err(); err != nil {
			ir.Fail(err)
		}
		in := &s.instructions[current]
		if err := ir.Try(func() { t.instruction(ctx, in, current == len(s.instructions)-1) }); err != nil {
			ir.Fail(in.site.wrap(err))
		}
	}
}

// lastUses returns, by register, the last instruction that reads it; for a result, one past the end.
func (s *script) lastUses() []int {
	lastUse := make([]int, len(s.registers))
	for i := range s.instructions {
		for _, r := range s.instructions[i].in {
			if r != absent {
				lastUse[r] = i
			}
		}
	}
	for _, res := range slices.Concat(s.fetches, s.stores) {
		lastUse[res.register] = len(s.instructions)
	}
	return lastUse
}

func (t *tracer) instruction(ctx context.Context, in *instruction, last bool) {
	t.b.Origin = ir.Origin{Name: in.name}
	var outputs []*ir.Value
	if in.model != nil {
		outputs = t.model(ctx, in)
	} else {
		outputs = t.operator(in)
	}
	for i, v := range outputs {
		if v == nil {
			continue
		}
		if err := t.engine.checkRank(v.Shape); err != nil {
			ir.Fail(err)
		}
		if i < in.outs {
			t.values[in.out+i], t.cast[in.out+i] = v, t.isCast(in, v.DType)
		}
	}
	if from := t.script.fetchFrom; last && from >= 0 && from < len(outputs) {
		t.extra = outputs[from:]
	}
}

// isCast reports whether an output has its dtype from a cast, at once or through its operands.
func (t *tracer) isCast(in *instruction, dtype tensor.DType) bool {
	if in.op != nil && (in.op.Name == "cast" || in.op.Name == "onnx.Cast" || in.op.Name == "onnx.CastLike") {
		return true
	}
	return slices.ContainsFunc(in.in, func(r int) bool { return r != absent && t.cast[r] && t.values[r].DType == dtype })
}

func (t *tracer) operator(in *instruction) []*ir.Value {
	operands := make([]ops.Operand, len(in.in))
	// Each operand gets a literal of its own, so that Enter can tell their registers apart even if the request shares one.
	registers := map[*tensor.Literal]int{}
	for i, r := range in.in {
		switch {
		case r == absent:
		case t.script.registers[r].literal != nil:
			l := *t.script.registers[r].literal
			operands[i].Literal, registers[&l] = &l, r
		default:
			operands[i].Value = t.value(r)
		}
	}
	outputs, err := ops.Lower(&t.b, ops.Call{
		Op: in.op.Name, Operands: operands, Attrs: in.attrs, Outputs: in.wanted,
		Enter: func(l *tensor.Literal, as ops.Conversion) *ir.Value { return t.enter(registers[l], as) },
	})
	if err != nil {
		ir.Fail(err)
	}
	if len(outputs) < in.wanted {
		ir.Failf("%s has %d output(s), but %d are named", in.op.Name, len(outputs), in.wanted)
	}
	return outputs
}

func (t *tracer) model(ctx context.Context, in *instruction) []*ir.Value {
	m := in.model
	inputs := make([]*ir.Value, len(in.in))
	for i, r := range in.in {
		if r != absent {
			inputs[i] = t.admit(m, &m.Inputs[i], r)
		}
	}
	if m.Trace == nil {
		return inputs
	}
	var outputs []*ir.Value
	if err := ir.Try(func() { outputs = m.Trace(ctx, &t.b, inputs) }); err != nil {
		ir.Fail(fmt.Errorf("model %q: %w", m.Name, err))
	}
	if len(outputs) != len(m.Outputs) || slices.Contains(outputs, nil) {
		ir.Fail(errors.New("a model's trace did not give each of its outputs"))
	}
	return outputs
}

// admit returns a register's value as a model's input.
func (t *tracer) admit(m *Model, port *Port, r int) (v *ir.Value) {
	if l := t.script.registers[r].literal; l != nil && l.DType == 0 && port.DType != 0 {
		v = t.enter(r, ops.Conversion{DType: port.DType})
	} else {
		v = t.value(r)
	}
	switch {
	case port.DType != 0 && v.DType != port.DType:
		ir.Failf("input %.100q of model %q takes %v, not %v", port.Name, m.Name, port.DType, v.DType)
	case !port.Accepts(v.Shape):
		ir.Failf("input %.100q of model %q takes the shape %s, not %v", port.Name, m.Name, port.shapeText(), v.Shape)
	}
	return v
}

// extraName names an output that fetchFrom stands for.
func (s *script) extraName(i int) string {
	names := s.instructions[len(s.instructions)-1].op.Outputs
	i += s.fetchFrom
	if i < len(names) {
		return names[i]
	}
	return names[len(names)-1] + "_" + strconv.Itoa(i)
}
