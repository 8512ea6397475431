package ir

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/tensord/tensord/tensor"
)

// ErrVaries ends the tracing of a loop's body whose shapes or branches may differ
// between rounds. The caller can still unroll the loop.
var ErrVaries = errors.New("the rounds of a loop differ in their shapes or branches")

// MaxRounds bounds the count of a Loop, and the steps of a recurrent layer.
const MaxRounds = 100_000_000

// partAlignment is that of a Loop's results, which kernels read where they are.
const partAlignment = 256

// LoopAttr describes a Loop. Its arguments are States first states, then Series
// tensors with an item for each round on their first axis, then what the body
// reads from outside. Body's inputs have the same numbers, with an item for each series.
type LoopAttr struct {
	// Body's first outputs are the next states.
	Body                   *Graph
	Rounds, States, Series int
	// Stacked lists the outputs of Body that are kept from each round.
	Stacked []int

	key Key
}

func (a *LoopAttr) String() string {
	return fmt.Sprintf("%d rounds, %d states, %d series, stacking %v {\n%v\n}", a.Rounds, a.States, a.Series, a.Stacked, a.Body)
}

// Offsets returns where in the Loop's bytes each last state and each stack starts, and then their end.
func (a *LoopAttr) Offsets() []int {
	offsets := []int{0}
	add := func(bytes int) {
		offsets = append(offsets, offsets[len(offsets)-1]+(bytes+partAlignment-1)/partAlignment*partAlignment)
	}
	for _, state := range a.Body.Outputs[:a.States] {
		add(state.Bytes())
	}
	for _, out := range a.Stacked {
		add(a.Rounds * a.Body.Outputs[out].Bytes())
	}
	return offsets
}

// Step builds one round of a loop from its state and an item of each series.
type Step func(state, items []*Value) (next, yields []*Value)

// Loop runs step so many times, and returns the last state and each yield with
// the rounds along a new first axis. Each series has an item for each round.
//
// It calls step once, on stand-ins, so that the graph does not grow with the
// count, and what depends on none of them is computed before the loop. If step
// Needs what does, or changes the state's dtypes or shapes, it fails with ErrVaries.
func (b *Builder) Loop(rounds int, state, series []*Value, step Step) (last, stacks []*Value) {
	checkRounds(rounds)
	if slices.ContainsFunc(series, func(v *Value) bool { return v.Rank() == 0 || v.Shape[0] != rounds }) {
		Failf("a loop of %d rounds scans a tensor of another length", rounds)
	}
	if rounds == 1 {
		next, yields := step(state, Map(series, func(v *Value) *Value { return b.Squeeze(v, 0) }))
		return next, Map(yields, func(v *Value) *Value { return b.Unsqueeze(v, 0) })
	}
	body := b.traceBody(rounds, state, series, step)
	last = slices.Clone(state)
	stacks = Map(body.yields, func(v *Value) *Value { return b.Full(v.DType, append(tensor.Shape{rounds}, v.Shape...), 0) })
	if rounds == 0 {
		return last, stacks
	}

	// Empty tensors stay out of the primitive, and keep the values that they have now.
	attr := &LoopAttr{Rounds: rounds}
	var results []**Value
	var args, standIns, outputs []*Value
	for i, first := range state {
		if first.Elements() > 0 {
			args, standIns, outputs = append(args, first), append(standIns, body.state[i]), append(outputs, body.next[i])
			results = append(results, &last[i])
			attr.States++
		}
	}
	for i, yield := range body.yields {
		if yield.Elements() == 0 {
			continue
		}
		if !slices.Contains(outputs, yield) {
			outputs = append(outputs, yield)
		}
		attr.Stacked, results = append(attr.Stacked, slices.Index(outputs, yield)), append(results, &stacks[i])
	}
	if len(outputs) == 0 {
		return last, stacks
	}
	var edges []*Value
	attr.Body, edges = b.extractBody(outputs)
	for i, item := range body.items {
		if slices.Contains(edges, item) {
			args, standIns = append(args, series[i]), append(standIns, item)
			attr.Series++
		}
	}
	for _, v := range attr.Body.Values {
		if v.Op != Input {
			continue
		}
		edge := edges[v.Attr.(int)]
		if !slices.Contains(standIns, edge) {
			args, standIns = append(args, edge), append(standIns, edge)
		}
		v.Attr = slices.Index(standIns, edge)
	}
	loop, offsets := b.loop(attr, args), attr.Offsets()
	for i, result := range results {
		*result = b.add(&Value{Op: Part, DType: (*result).DType, Shape: (*result).Shape, Args: []*Value{loop}, Attr: offsets[i]})
	}
	return last, stacks
}

func (b *Builder) loop(attr *LoopAttr, args []*Value) *Value {
	body := attr.Body.Key()
	attr.key = sha256.Sum256(appendInts(body[:], append([]int{attr.Rounds, attr.States, attr.Series}, attr.Stacked...)))
	return b.add(&Value{Op: Loop, DType: tensor.Uint8, Shape: tensor.Shape{slices.Max(attr.Offsets())}, Args: args, Attr: attr})
}

// tracedBody is one round of a loop, built on stand-ins.
type tracedBody struct{ state, items, next, yields []*Value }

func (b *Builder) traceBody(rounds int, state, series []*Value, step Step) (body tracedBody) {
	wasUnreached := b.unreached
	b.nesting, b.unreached = b.nesting+1, wasUnreached || rounds == 0
	defer func() { b.nesting, b.unreached = b.nesting-1, wasUnreached }()
	standIn := func(dtype tensor.DType, shape tensor.Shape) *Value {
		// A negative number is no input's, and this one no other stand-in's.
		return b.add(&Value{Op: Input, DType: dtype, Shape: shape, Attr: -1 - b.count(), nesting: b.nesting})
	}
	body.state = Map(state, func(v *Value) *Value { return standIn(v.DType, v.Shape) })
	body.items = Map(series, func(v *Value) *Value { return standIn(v.DType, v.Shape[1:]) })
	body.next, body.yields = step(body.state, body.items)
	alike := func(x, y *Value) bool { return x.DType == y.DType && x.Shape.Equal(y.Shape) }
	if rounds > 0 && !slices.EqualFunc(state, body.next, alike) {
		Fail(ErrVaries)
	}
	return body
}

// extractBody returns the graph of a body that was just traced, and the value behind each of its inputs.
// Constants go into it, so that they are its weights, and so do views, which cost nothing there.
func (b *Builder) extractBody(outputs []*Value) (*Graph, []*Value) {
	isEdge := func(v *Value) bool { return v.Op == Input || v.variable && v.nesting <= b.nesting && v.Op != View }
	id := b.count()
	roots := Map(outputs, func(v *Value) *Value {
		if isEdge(v) {
			id++
			return &Value{ID: id, Op: Copy, DType: v.DType, Shape: v.Shape, Args: []*Value{v}, Origin: b.Origin}
		}
		return v
	})
	return ExtractUpTo(isEdge, roots...)
}

func checkRounds(rounds int) {
	if rounds < 0 || rounds > MaxRounds {
		Failf("%d steps of a loop or a recurrent layer are over the limit of %d", rounds, MaxRounds)
	}
}

func checkLoop(v *Value, attr *LoopAttr) {
	for _, in := range attr.Body.Values {
		if in.Op != Input {
			continue
		}
		n := in.Attr.(int)
		shape := in.Shape
		if n >= attr.States && n < attr.States+attr.Series {
			shape = append(tensor.Shape{attr.Rounds}, shape...)
		}
		if arg := v.Args[n]; arg.DType != in.DType || !arg.Shape.Equal(shape) {
			Failf("a loop's body takes %v%v, not %v%v", in.DType, shape, arg.DType, arg.Shape)
		}
	}
}

func checkPart(v *Value, offset int) {
	if whole := v.Args[0]; offset < 0 || offset%partAlignment != 0 || offset+v.Bytes() > whole.Bytes() {
		Failf("%v%v at byte %d is no part of %v", v.DType, v.Shape, offset, whole)
	}
}

// Inner returns the graph that a Loop runs and how often, or nil.
func (v *Value) Inner() (body *Graph, rounds int) {
	if attr, ok := v.Attr.(*LoopAttr); ok {
		return attr.Body, attr.Rounds
	}
	return nil, 0
}

// Contains reports whether holds is true of v, or of a value in its body at any depth.
func (v *Value) Contains(holds func(*Value) bool) bool {
	body, _ := v.Inner()
	return holds(v) || body != nil && slices.ContainsFunc(body.Values, func(inner *Value) bool { return inner.Contains(holds) })
}

// overRounds sums a count over a Loop's body and its rounds. It is zero for other values.
func (v *Value) overRounds(count func(*Value) float64) (total float64) {
	body, rounds := v.Inner()
	if body == nil {
		return 0
	}
	for _, inner := range body.Values {
		total += count(inner)
	}
	return total * float64(rounds)
}

func evalLoop(v *Value, args []*tensor.Tensor) (*tensor.Tensor, error) {
	attr := v.Attr.(*LoopAttr)
	result, offsets, inputs := tensor.New(v.DType, v.Shape), attr.Offsets(), slices.Clone(args)
	for round := range attr.Rounds {
		for i := attr.States; i < attr.States+attr.Series; i++ {
			size := len(args[i].Data) / attr.Rounds
			inputs[i] = &tensor.Tensor{DType: args[i].DType, Shape: args[i].Shape[1:], Data: args[i].Data[round*size:][:size]}
		}
		outputs, err := Eval(attr.Body, inputs)
		if err != nil {
			return nil, err
		}
		copy(inputs, outputs[:attr.States])
		for i, out := range attr.Stacked {
			copy(result.Data[offsets[attr.States+i]+round*len(outputs[out].Data):], outputs[out].Data)
		}
	}
	for i, state := range inputs[:attr.States] {
		copy(result.Data[offsets[i]:], state.Data)
	}
	return result, nil
}
