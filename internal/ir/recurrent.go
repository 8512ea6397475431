package ir

import (
	"math"
	"slices"

	"github.com/tensord/tensord/tensor"
)

// Cell is the arithmetic of one step of a recurrent layer. Its gates are in ONNX's order.
type Cell uint8

// The cells.
const (
	TanhRNN Cell = iota
	ReluRNN
	// GRU has the gates update, reset and candidate. It resets the state's product with the candidate's weights, as PyTorch does.
	GRU
	// ResetFirstGRU resets the state before that product.
	ResetFirstGRU
	// LSTM has the gates input, output, forget and candidate, and its memory as a second state.
	LSTM
)

var cells = [...]struct {
	name          string
	gates, states int
}{TanhRNN: {"rnn_tanh", 1, 1}, ReluRNN: {"rnn_relu", 1, 1}, GRU: {"gru", 3, 1}, ResetFirstGRU: {"gru_reset_first", 3, 1}, LSTM: {"lstm", 4, 2}}

func (c Cell) String() string { return cells[c].name }

// Gates returns the number of gates.
func (c Cell) Gates() int { return cells[c].gates }

// States returns the number of states. The first is the hidden one, which the layer shows.
func (c Cell) States() int { return cells[c].states }

// RecurrentAttr describes a Recurrent value.
type RecurrentAttr struct {
	Cell Cell
	// Reverse has the last direction run backwards in time.
	Reverse bool
	// History and Finals say what the result holds: the hidden state of each step, and after that each last state.
	History, Finals bool
}

// The arguments of Recurrent, for t steps of n rows in d directions, with g gates of h units.
const (
	RecurrentX       = iota // [t, n, i]
	RecurrentW              // [d, i, g*h], which multiplies x
	RecurrentR              // [d, h, g*h], which multiplies the hidden state
	RecurrentBias           // [d, 2, g*h], for each of those products
	RecurrentLengths        // int64 [n]. From its length on, a row keeps its state and shows zeros
	RecurrentStates         // [n, d, h] each
)

// Recurrent returns the Recurrent primitive. The lengths may be nil.
func (b *Builder) Recurrent(attr RecurrentAttr, x, w, r, bias, lengths *Value, states ...*Value) *Value {
	if lengths == nil {
		lengths = b.Broadcast(b.Int(tensor.Int64, math.MaxInt64), x.Shape[1:2])
	}
	return b.derive(Recurrent, attr, append([]*Value{x, w, r, bias, lengths}, states...)...)
}

func inferRecurrent(args []*Value, attr RecurrentAttr) (tensor.DType, tensor.Shape) {
	if len(args) != RecurrentStates+attr.Cell.States() || args[RecurrentX].Rank() != 3 || args[RecurrentR].Rank() != 3 {
		Failf("%v takes %d states, and operands of rank 3", attr.Cell, attr.Cell.States())
	}
	x, r := args[RecurrentX], args[RecurrentR]
	steps, rows, directions, units := x.Shape[0], x.Shape[1], r.Shape[0], r.Shape[1]
	checkRounds(steps)
	gates, state := attr.Cell.Gates()*units, tensor.Shape{rows, directions, units}
	wanted := []tensor.Shape{x.Shape, {directions, x.Shape[2], gates}, {directions, units, gates}, {directions, 2, gates}, {rows}, state, state}
	for i, arg := range args {
		dtype := x.DType
		if i == RecurrentLengths {
			dtype = tensor.Int64
		}
		if arg.DType != dtype || dtype.IsHalf() || !arg.Shape.Equal(wanted[i]) {
			Failf("%v of %d units on %v%v cannot take %v%v where it needs %v", attr.Cell, units, x.DType, x.Shape, arg.DType, arg.Shape, wanted[i])
		}
	}
	return x.DType, append(tensor.Shape{attr.Slots(steps)}, state...)
}

// Slots returns the size of the result's first axis, for so many steps.
func (a RecurrentAttr) Slots(steps int) (slots int) {
	if a.History {
		slots = steps
	}
	if a.Finals {
		slots += a.Cell.States()
	}
	return slots
}

// IsBackward reports whether one of so many directions runs backwards.
func (a RecurrentAttr) IsBackward(direction, directions int) bool {
	return a.Reverse && direction == directions-1
}

// Recurrence is one direction of a recurrent layer, to be spelled out as a Loop.
// It can say more than the primitive does, which suits the layers that models rarely have.
type Recurrence struct {
	Cell     Cell
	Backward bool
	// Recall multiplies rows by the recurrent weights of count gates, from the first on, and adds their bias.
	Recall func(rows *Value, first, count int) *Value
	// Activations are those of the gates, the candidate, and an LSTM's memory. An RNN has only the first.
	Activations []func(*Value) *Value
	// Peepholes, unless nil, is [3, h]: what an LSTM's input, output and forget gates take from its memory.
	Peepholes *Value
	// Coupled has an LSTM forget as much as it takes in.
	Coupled bool
}

// Activations returns the functions that the primitive applies, as Recurrence lists them.
func (c Cell) Activations(b *Builder) []func(*Value) *Value {
	sigmoid := func(x *Value) *Value { return b.Apply(Sigmoid, x) }
	tanh := func(x *Value) *Value { return b.Apply(Tanh, x) }
	switch c {
	case TanhRNN:
		return []func(*Value) *Value{tanh}
	case ReluRNN:
		return []func(*Value) *Value{b.Relu}
	default:
		return []func(*Value) *Value{sigmoid, tanh, tanh}
	}
}

// Recur runs a recurrence over projected inputs [t, n, g*h] from states [n, h], and returns
// [slots, n, h]: one direction of what the primitive gives. The lengths may be nil.
func (b *Builder) Recur(r Recurrence, keep RecurrentAttr, projected, lengths *Value, states []*Value) *Value {
	steps := projected.Shape[0]
	inOrder := func(v *Value) *Value {
		if r.Backward {
			return b.Flip(v, 0)
		}
		return v
	}
	last, history := b.Loop(steps, states, Map([]*Value{projected, b.Iota(steps)}, inOrder), func(state, items []*Value) (next, shown []*Value) {
		next = r.step(b, items[0], state)
		hidden := next[0]
		if lengths != nil {
			active := b.Less(items[1], b.Unsqueeze(lengths, 1))
			hidden = b.Where(active, hidden, b.Scalar(hidden.DType, 0))
			for i := range next {
				next[i] = b.Where(active, next[i], state[i])
			}
		}
		if keep.History {
			shown = []*Value{hidden}
		}
		return next, shown
	})
	parts := Map(history, inOrder)
	if keep.Finals {
		parts = append(parts, Map(last, func(v *Value) *Value { return b.Unsqueeze(v, 0) })...)
	}
	return b.Concat(0, parts...)
}

func (r Recurrence) step(b *Builder, x *Value, state []*Value) []*Value {
	hidden, one := state[0], b.Scalar(x.DType, 1)
	gate := func(all *Value, i int) *Value { return b.Slice(all, 1, i*hidden.Shape[1], hidden.Shape[1], 1) }
	switch r.Cell {
	case TanhRNN, ReluRNN:
		return []*Value{r.Activations[0](b.Add(r.Recall(hidden, 0, 1), x))}
	case GRU, ResetFirstGRU:
		early := 3
		if r.Cell == ResetFirstGRU {
			early = 2
		}
		fed := r.Recall(hidden, 0, early)
		update, reset := r.Activations[0](b.Add(gate(fed, 0), gate(x, 0))), r.Activations[0](b.Add(gate(fed, 1), gate(x, 1)))
		var recalled *Value
		if r.Cell == ResetFirstGRU {
			recalled = r.Recall(b.Mul(reset, hidden), 2, 1)
		} else {
			recalled = b.Mul(reset, gate(fed, 2))
		}
		candidate := r.Activations[1](b.Add(recalled, gate(x, 2)))
		return []*Value{b.Add(b.Mul(b.Sub(one, update), candidate), b.Mul(update, hidden))}
	}
	const inputGate, outputGate, forgetGate, candidate = 0, 1, 2, 3
	all, memory := b.Add(r.Recall(hidden, 0, 4), x), state[1]
	open := func(i int) *Value {
		if r.Peepholes == nil {
			return r.Activations[0](gate(all, i))
		}
		return r.Activations[0](b.Add(gate(all, i), b.Mul(b.Slice(r.Peepholes, 0, i, 1, 1), memory)))
	}
	input, forget := open(inputGate), open(forgetGate)
	if r.Coupled {
		forget = b.Sub(one, input)
	}
	memory = b.Add(b.Mul(forget, memory), b.Mul(input, r.Activations[1](gate(all, candidate))))
	return []*Value{b.Mul(open(outputGate), r.Activations[2](memory)), memory}
}

// GateColumns returns the columns of count gates, from the first on, of a tensor that has the cell's gates side by side on its last axis.
func (b *Builder) GateColumns(c Cell, all *Value, first, count int) *Value {
	units := all.Shape[all.Rank()-1] / c.Gates()
	return b.Slice(all, -1, first*units, count*units, 1)
}

func (b *Builder) decomposeRecurrent(args []*Value, attr RecurrentAttr) *Value {
	lengths, directions := args[RecurrentLengths], args[RecurrentR].Shape[0]
	if one := lengths.Splat(); one != nil && one.Int(0) >= int64(args[RecurrentX].Shape[0]) {
		lengths = nil
	}
	var results []*Value
	for d := range directions {
		pick := func(v *Value, axis, place int) *Value { return b.Squeeze(b.Slice(v, axis, place, 1, 1), axis) }
		bias := pick(args[RecurrentBias], 0, d)
		r := Recurrence{Cell: attr.Cell, Backward: attr.IsBackward(d, directions), Activations: attr.Cell.Activations(b)}
		r.Recall = func(rows *Value, first, count int) *Value {
			columns := func(all *Value) *Value { return b.GateColumns(attr.Cell, all, first, count) }
			return b.Add(b.MatMul(rows, columns(pick(args[RecurrentR], 0, d))), columns(pick(bias, 0, 1)))
		}
		projected := b.Add(b.MatMul(args[RecurrentX], pick(args[RecurrentW], 0, d)), pick(bias, 0, 0))
		states := Map(slices.Clone(args[RecurrentStates:]), func(v *Value) *Value { return pick(v, 1, d) })
		results = append(results, b.Unsqueeze(b.Recur(r, attr, projected, lengths, states), 2))
	}
	return b.Concat(2, results...)
}
