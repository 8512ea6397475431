package onnx

import (
	"math"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var recurrentLowerings = map[string]lowering{
	"GRU":  recurrent(cell{gates: 3, states: 1, activations: []string{"Sigmoid", "Tanh"}, step: gruStep}),
	"LSTM": recurrent(lstmCell),
	"RNN":  recurrent(cell{gates: 1, states: 1, activations: []string{"Tanh"}, step: rnnStep}),
}

var lstmCell = cell{gates: 4, states: 2, activations: []string{"Sigmoid", "Tanh", "Tanh"}, step: lstmStep}

// The inputs that the recurrent operators share.
const (
	recurrentBias      = 3
	recurrentLengths   = 4
	recurrentStates    = 5
	recurrentPeepholes = 7
)

// stepsPerTimeStep is what one unrolled time step counts against maxSteps.
const stepsPerTimeStep = 8

type cell struct {
	gates, states int
	activations   []string
	// step takes the projected input of one time step, and returns the next state, the hidden one first.
	step func(d *direction, x *ir.Value, state []*ir.Value) []*ir.Value
}

// linearMap multiplies rows by a matrix of weights.
type linearMap func(*ir.Value) *ir.Value

// direction holds the parameters of one pass through time.
type direction struct {
	b           *ir.Builder
	n           *call
	way         int
	recurrence  linearMap
	hiddenBias  *ir.Value // nil if it was added to the projected input
	activations []func(*ir.Value) *ir.Value
}

// gate applies activation i to x, which the attribute clip bounds first.
func (d *direction) gate(i int, x *ir.Value) *ir.Value {
	if limit := d.n.float("clip", math.Inf(1)); !math.IsInf(limit, 1) {
		x = clamp(d.b, x, -limit, limit)
	}
	return d.activations[i](x)
}

func rnnStep(d *direction, x *ir.Value, state []*ir.Value) []*ir.Value {
	return []*ir.Value{d.gate(0, d.b.Add(d.recurrence(state[0]), x))}
}

func gruStep(d *direction, x *ir.Value, state []*ir.Value) []*ir.Value {
	b, hidden := d.b, state[0]
	part := func(all *ir.Value, i int) *ir.Value { return chunk(b, all, 1, i, 3) }
	fed := addIf(b, d.recurrence(hidden), d.hiddenBias)
	update, reset := d.gate(0, b.Add(part(fed, 0), part(x, 0))), d.gate(0, b.Add(part(fed, 1), part(x, 1)))
	recalled := b.Mul(reset, part(fed, 2))
	if !d.n.flag("linear_before_reset") {
		recalled = b.MatMul(b.Mul(reset, hidden), part(swapLast(b, d.parameter(2)), 2))
	}
	candidate := d.gate(1, b.Add(recalled, part(x, 2)))
	return []*ir.Value{b.Add(b.Mul(oneMinus(b, update), candidate), b.Mul(update, hidden))}
}

func lstmStep(d *direction, x *ir.Value, state []*ir.Value) []*ir.Value {
	const inputGate, outputGate, forgetGate, cellGate = 0, 1, 2, 3
	b, memory := d.b, state[1]
	all := b.Add(d.recurrence(state[0]), x)
	gate := func(i int) *ir.Value {
		if !d.n.has(recurrentPeepholes) {
			return d.gate(0, chunk(b, all, 1, i, 4))
		}
		return d.gate(0, b.Add(chunk(b, all, 1, i, 4), b.Mul(chunk(b, d.parameter(recurrentPeepholes), 0, i, 3), memory)))
	}
	input, forget := gate(inputGate), gate(forgetGate)
	if d.n.flag("input_forget") {
		forget = oneMinus(b, input)
	}
	memory = b.Add(b.Mul(forget, memory), b.Mul(input, d.gate(1, chunk(b, all, 1, cellGate, 4))))
	return []*ir.Value{b.Mul(gate(outputGate), d.activations[2](memory)), memory}
}

// bindActivations returns the activations of all directions, one after the other.
func (c cell) bindActivations(b *ir.Builder, n *call, directions int) []func(*ir.Value) *ir.Value {
	named := n.texts("activations")
	if len(named) == 0 {
		named = slices.Repeat(c.activations, directions)
	}
	if len(named) < directions*len(c.activations) {
		ir.Failf("it names %d activations, but needs %d", len(named), directions*len(c.activations))
	}
	// The lists hold values only for the activations that take them.
	unused := [][]float64{n.floats("activation_alpha"), n.floats("activation_beta")}
	return generate(directions*len(c.activations), func(i int) func(*ir.Value) *ir.Value {
		return activationNamed(named[i]).bind(b, func(k int, s setting) float64 {
			if len(unused[k]) > 0 {
				s.otherwise, unused[k] = unused[k][0], unused[k][1:]
			}
			return s.otherwise
		})
	})
}

func recurrent(c cell) lowering {
	return func(b *ir.Builder, n *call) *ir.Value {
		return c.lower(b, n, func(i, way int) linearMap {
			weights := swapLast(b, b.Widen(pick(b, n.ranked(i, 3), 0, way)))
			return func(x *ir.Value) *ir.Value { return b.MatMul(x, weights) }
		})
	}
}

// lower takes the way to multiply by one direction of the weights that are input i.
func (c cell) lower(b *ir.Builder, n *call, weights func(i, way int) linearMap) *ir.Value {
	batchFirst := bit(n.flag("layout"))
	timeMajor := func(i int) *ir.Value { return b.MoveAxis(b.Widen(n.ranked(i, 3)), batchFirst, 0) }
	x, mode := timeMajor(0), n.choice("direction", "forward", "reverse", "bidirectional")
	directions := 1 + bit(mode == "bidirectional")
	if n.ranked(1, 3).Shape[0] != directions || n.ranked(2, 3).Shape[0] != directions {
		ir.Failf("weights of the shapes %v and %v do not fit the direction %s", n.in(1).Shape, n.in(2).Shape, mode)
	}
	n.scope.spend(directions * x.Shape[0] * stepsPerTimeStep)
	bound := c.bindActivations(b, n, directions)
	outputs := make([][]*ir.Value, 1+c.states)
	for way := range directions {
		projected := weights(1, way)(x) // for all time steps at once
		size := n.int("hidden_size", projected.Shape[2]/c.gates)
		if size*c.gates != projected.Shape[2] || n.in(2).Elements() != directions*size*size*c.gates {
			ir.Failf("weights of the shapes %v and %v do not fit a hidden_size of %d", n.in(1).Shape, n.in(2).Shape, size)
		}
		state := generate(c.states, func(i int) *ir.Value {
			if !n.has(recurrentStates + i) {
				return b.Full(x.DType, tensor.Shape{x.Shape[1], size}, 0)
			}
			return b.Broadcast(pick(b, timeMajor(recurrentStates+i), 0, way), tensor.Shape{x.Shape[1], size})
		})
		d := &direction{b: b, n: n, way: way, recurrence: weights(2, way), activations: bound[way*len(c.activations):]}
		for i, output := range c.unroll(d, d.withBias(projected), state, way == 1 || mode == "reverse") {
			outputs[i] = append(outputs[i], output)
		}
	}
	for i, parts := range outputs {
		output := stack(b, -3, parts...)
		if batchFirst == 1 {
			output = b.MoveAxis(output, -2, 0)
		}
		n.set(i, b.Cast(output, n.in(0).DType))
	}
	return nil
}

// parameter returns the direction's part of input i.
func (d *direction) parameter(i int) *ir.Value { return d.b.Widen(pick(d.b, d.n.in(i), 0, d.way)) }

// withBias adds to the projected input as much of the two biases as can be added before the first step.
func (d *direction) withBias(projected *ir.Value) *ir.Value {
	if !d.n.has(recurrentBias) {
		return projected
	}
	b := d.b
	both := b.Reshape(d.parameter(recurrentBias), tensor.Shape{2, projected.Shape[2]})
	if d.n.flag("linear_before_reset") {
		d.hiddenBias = pick(b, both, 0, 1)
		return b.Add(projected, pick(b, both, 0, 0))
	}
	return b.Add(projected, b.Add(pick(b, both, 0, 0), pick(b, both, 0, 1)))
}

// unroll returns the hidden state of every time step, and then the last states.
func (c cell) unroll(d *direction, projected *ir.Value, state []*ir.Value, backward bool) []*ir.Value {
	b, steps := d.b, projected.Shape[0]
	if steps == 0 {
		return append([]*ir.Value{b.Full(projected.DType, append(tensor.Shape{0}, state[0].Shape...), 0)}, state...)
	}
	var lengths *ir.Value
	if d.n.has(recurrentLengths) {
		lengths = b.Reshape(d.n.in(recurrentLengths), tensor.Shape{projected.Shape[1], 1})
	}
	history := make([]*ir.Value, steps)
	for i := range steps {
		time := i
		if backward {
			time = steps - 1 - i
		}
		next := c.step(d, pick(b, projected, 0, time), state)
		history[time] = next[0]
		if lengths != nil { // past its end a row keeps its state, and shows zeros
			active := b.Less(like(b, lengths, float64(time)), lengths)
			history[time] = orZero(b, active, next[0])
			next = generate(len(next), func(k int) *ir.Value { return b.Where(active, next[k], state[k]) })
		}
		state = next
	}
	return append([]*ir.Value{stack(b, 0, history...)}, state...)
}
