// Package trace lowers a bound script to graphs: one stage, or with graph breaks several.
package trace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tensord/tensord/internal/engine/bind"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/ops"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

// Feed says where a graph's input comes from.
type Feed struct {
	// Register is bind.Absent for a value that a graph break carried over, which Index then numbers.
	Register, Index int
	As              ops.Conversion // of a literal
	// OnHost marks a numbered value that a host step has made.
	OnHost bool
}

// tracer lowers a script onto a builder.
type tracer struct {
	script *bind.Script
	stored []*store.Tensor

	current int // the instruction
	b       ir.Builder
	feeds   []Feed      // by the builder's input number
	values  []*ir.Value // by register; nil for a literal, which gets a value for each dtype that it is used in
	entered map[Feed]*ir.Value
	// cast marks the registers whose dtype a cast has asked for.
	cast []bool
	// extra holds the outputs that fetchFrom stands for.
	extra []*ir.Value
	// owners has the models that have been traced so far.
	owners bind.Owners

	// text marks the registers that hold strings, and whole maps handles to the register of which they are all strings in order.
	text  []bool
	whole map[*ir.Value]int
	// resolveHost has a host step's stage run. It is nil where the script must be one graph.
	resolveHost func(step *HostStep, cut ir.GraphBreak) (*tensor.Tensor, error)
}

func newTracer(s *bind.Script, stored []*store.Tensor) *tracer {
	return &tracer{
		script: s, stored: stored,
		values: make([]*ir.Value, len(s.Registers)), cast: make([]bool, len(s.Registers)), entered: map[Feed]*ir.Value{},
		text: make([]bool, len(s.Registers)), whole: map[*ir.Value]int{},
	}
}

func (t *tracer) input(from Feed, dtype tensor.DType, shape tensor.Shape) *ir.Value {
	if dtype == tensor.String {
		return t.handles(from.Register, shape)
	}
	t.feeds = append(t.feeds, from)
	return t.b.Input(dtype, slices.Clone(shape))
}

func (t *tracer) enter(r int, as ops.Conversion) *ir.Value {
	from := Feed{Register: r, As: as}
	if t.entered[from] == nil {
		t.entered[from] = t.input(from, as.DType, t.script.Registers[r].Literal.Shape)
	}
	return t.entered[from]
}

// value returns what a register holds, and for a literal its value in a dtype of its own.
func (t *tracer) value(r int) *ir.Value {
	if l := t.script.Registers[r].Literal; l != nil {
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
	for r, reg := range s.Registers {
		t.b.Origin = ir.Origin{Op: "input"}
		switch {
		case reg.Read > 0:
			t.values[r] = t.storedInput(r, t.stored[reg.Read-1])
			t.text[r] = t.stored[reg.Read-1].DType == tensor.String
		case reg.Tensor != nil:
			t.values[r] = t.input(Feed{Register: r}, reg.Tensor.DType, reg.Tensor.Shape)
			t.text[r] = reg.Tensor.DType == tensor.String
		case reg.Literal != nil:
			t.text[r] = reg.Literal.DefaultDType() == tensor.String
		}
	}
	lastUse := s.LastUses()
	defer t.b.Hold(func() (live []*ir.Value) {
		for r, v := range t.values {
			if v != nil && lastUse[r] > t.current {
				live = append(live, v)
			}
		}
		return live
	})()
	for ; t.current < len(s.Instructions); t.current++ {
		if err := ctx.Err(); err != nil {
			ir.Fail(err)
		}
		in := &s.Instructions[t.current]
		if err := ir.Try(func() { t.instruction(ctx, in, t.current == len(s.Instructions)-1) }); err != nil {
			ir.Fail(in.Site.Wrap(err))
		}
	}
}

func (t *tracer) instruction(ctx context.Context, in *bind.Instruction, last bool) {
	t.b.Origin = ir.Origin{Name: in.Name}
	var outputs []*ir.Value
	switch {
	case in.Task != nil:
		outputs = []*ir.Value{t.task(ctx, in)}
	case in.Model != nil:
		outputs = t.model(ctx, in)
	case slices.ContainsFunc(in.In, t.isText):
		outputs = t.stringOperator(in)
	default:
		outputs = t.operator(in, nil)
	}
	for i, v := range outputs {
		if v == nil {
			continue
		}
		if err := t.script.Limits.CheckRank(v.Shape); err != nil {
			ir.Fail(err)
		}
		if i < in.Outs {
			t.values[in.Out+i], t.cast[in.Out+i] = v, t.isCast(in, v.DType)
		}
	}
	if from := t.script.FetchFrom; last && from >= 0 && from < len(outputs) {
		t.extra = outputs[from:]
	}
}

// isCast reports whether an output has its dtype from a cast, at once or through its operands.
func (t *tracer) isCast(in *bind.Instruction, dtype tensor.DType) bool {
	if in.Op != nil && (in.Op.Name == "cast" || in.Op.Name == "onnx.Cast" || in.Op.Name == "onnx.CastLike") {
		return true
	}
	return slices.ContainsFunc(in.In, func(r int) bool { return r != bind.Absent && t.cast[r] && t.values[r].DType == dtype })
}

// operator lowers a call. given has values, by position, that stand in for some of its registers.
func (t *tracer) operator(in *bind.Instruction, given map[int]*ir.Value) []*ir.Value {
	operands := make([]ops.Operand, len(in.In))
	// Each operand gets a literal of its own, so that Enter can tell their registers apart even if the request shares one.
	registers := map[*tensor.Literal]int{}
	for i, r := range in.In {
		switch {
		case r == bind.Absent:
		case given[i] != nil:
			operands[i].Value = given[i]
		case t.script.Registers[r].Literal != nil:
			l := *t.script.Registers[r].Literal
			operands[i].Literal, registers[&l] = &l, r
		default:
			operands[i].Value = t.value(r)
		}
	}
	outputs, err := ops.Lower(&t.b, ops.Call{
		Op: in.Op.Name, Operands: operands, Attrs: in.Attrs, Outputs: in.Wanted,
		Enter: func(l *tensor.Literal, as ops.Conversion) *ir.Value { return t.enter(registers[l], as) },
	})
	if err != nil {
		ir.Fail(err)
	}
	if len(outputs) < in.Wanted {
		ir.Failf("%s has %d output(s), but %d are named", in.Op.Name, len(outputs), in.Wanted)
	}
	return outputs
}

func (t *tracer) model(ctx context.Context, in *bind.Instruction) []*ir.Value {
	m := in.Model
	inputs := make([]*ir.Value, len(in.In))
	for i, r := range in.In {
		if r != bind.Absent {
			inputs[i] = t.admit(m, &m.Inputs[i], r)
		}
	}
	if m.Trace == nil {
		for i, r := range in.In {
			t.text[in.Out+i] = m.Inputs[i].DType == tensor.String || t.isText(r)
		}
		return inputs
	}
	t.lookUpInputs(in, inputs)
	outputs := t.traceModel(ctx, m, inputs)
	t.spellOutputs(in, outputs)
	return outputs
}

func (t *tracer) traceModel(ctx context.Context, m *bind.Model, inputs []*ir.Value) []*ir.Value {
	defer t.noteConstants(m.Root())()
	var outputs []*ir.Value
	if err := ir.Try(func() { outputs = m.Trace(ctx, &t.b, inputs) }); err != nil {
		ir.Fail(fmt.Errorf("model %q: %w", m.Name, err))
	}
	if len(outputs) != len(m.Outputs) || slices.Contains(outputs, nil) {
		ir.Fail(errors.New("a model's trace did not give each of its outputs"))
	}
	return outputs
}

// noteConstants has the weights that are added until stop count as a model's.
func (t *tracer) noteConstants(m *bind.Model) (stop func()) {
	t.owners.Default = cmp.Or(t.owners.Default, m)
	if t.owners.Default != m {
		if t.owners.ByConstant == nil {
			t.owners.ByConstant = map[*ir.Constant]*bind.Model{}
		}
		t.b.SawWeight = func(c *ir.Constant) {
			if c.IsWeight() {
				t.owners.ByConstant[c] = m
			}
		}
	}
	return func() { t.b.SawWeight = nil }
}

// admit returns a register's value as a model's input.
func (t *tracer) admit(m *bind.Model, port *ir.Port, r int) (v *ir.Value) {
	dtype := port.DType
	if l := t.script.Registers[r].Literal; l != nil && l.DType == 0 && dtype != 0 && (dtype == tensor.String && l.HoldsText() || dtype != tensor.String && !t.text[r]) {
		v = t.enter(r, ops.Conversion{DType: dtype})
	} else {
		v = t.value(r)
		dtype = t.dtypeOf(r, v)
	}
	switch {
	case port.DType != 0 && dtype != port.DType, dtype == tensor.String && port.DType == 0 && m.Trace != nil:
		ir.Failf("input %.100q of model %q takes %v, not %v", port.Name, m.Name, port.DType, dtype)
	case !port.Accepts(v.Shape):
		ir.Failf("input %.100q of model %q takes the shape %s, not %v", port.Name, m.Name, port.ShapeText(), v.Shape)
	}
	return v
}

// Whole traces a script as one graph, whose outputs are those fetched, then those stored.
// feeds has an entry for each input number. Without a resolver, a graph break or a string fails with ir.ErrNeedsData.
func Whole(ctx context.Context, s *bind.Script, stored []*store.Tensor, resolver ir.Resolver) (g *ir.Graph, feeds []Feed, err error) {
	t := newTracer(s, stored)
	t.b.Resolver = resolver
	err = ir.Try(func() {
		t.run(ctx)
		if resolver == nil && slices.Contains(t.text, true) {
			ir.Fail(ir.ErrNeedsData)
		}
		outputs := t.fetched()
		for _, res := range s.Stores {
			outputs = append(outputs, t.value(res.Register))
		}
		g = ir.Extract(outputs...)
		for i, fetch := range s.Fetches {
			if t.isText(fetch.Register) { // such a graph is only looked at
				g.Outputs[i] = &ir.Value{DType: tensor.String, Shape: g.Outputs[i].Shape}
			}
		}
	})
	return g, t.feeds, err
}
