package onnx

import (
	"math"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var recurrentLowerings = map[string]lowering{
	"GRU":  recurrent(ir.GRU),
	"LSTM": recurrent(ir.LSTM),
	"RNN":  recurrent(ir.TanhRNN),
}

// The inputs that the recurrent operators share.
const (
	recurrentBias      = 3
	recurrentLengths   = 4
	recurrentStates    = 5
	recurrentPeepholes = 7
)

var usualActivations = map[ir.Cell][]string{
	ir.TanhRNN: {"Tanh"}, ir.ReluRNN: {"Relu"},
	ir.GRU: {"Sigmoid", "Tanh"}, ir.ResetFirstGRU: {"Sigmoid", "Tanh"},
	ir.LSTM: {"Sigmoid", "Tanh", "Tanh"},
}

// layer is a recurrent node, with its inputs as ir.Recurrent takes them.
type layer struct {
	ir.RecurrentAttr
	b                 *ir.Builder
	n                 *call
	batchFirst        bool
	directions, units int
	// activations names those of all directions, one after the other.
	activations      []string
	x, bias, lengths *ir.Value
	states           []*ir.Value
}

func recurrent(cell ir.Cell) lowering {
	return func(b *ir.Builder, n *call) *ir.Value {
		l := newLayer(b, n, cell)
		weights := func(i int) *ir.Value { return swapLast(b, b.Widen(n.in(i))) }
		if l.isUsual() {
			return l.setOutputs(b.Recurrent(l.RecurrentAttr, l.x, weights(1), weights(2), l.bias, l.lengths, l.states...))
		}
		return l.spelled(func(i, way int) linearMap {
			return func(x *ir.Value) *ir.Value { return b.MatMul(x, pick(b, weights(i), 0, way)) }
		})
	}
}

func newLayer(b *ir.Builder, n *call, cell ir.Cell) *layer {
	mode := n.choice("direction", "forward", "reverse", "bidirectional")
	l := &layer{b: b, n: n, batchFirst: n.flag("layout"), directions: 1 + bit(mode == "bidirectional"), activations: n.texts("activations")}
	if cell == ir.GRU && !n.flag("linear_before_reset") {
		cell = ir.ResetFirstGRU
	} else if cell == ir.TanhRNN && slices.Contains(l.activations, "Relu") {
		cell = ir.ReluRNN
	}
	l.RecurrentAttr = ir.RecurrentAttr{Cell: cell, Reverse: mode != "forward", History: n.wants(0), Finals: n.wants(1) || n.wants(2)}
	usual := slices.Repeat(usualActivations[cell], l.directions)
	if len(l.activations) == 0 {
		l.activations = usual
	}
	if len(l.activations) < len(usual) {
		ir.Failf("it names %d activations, but needs %d", len(l.activations), len(usual))
	}
	l.activations = l.activations[:len(usual)]

	w, r := n.ranked(1, 3), n.ranked(2, 3)
	if w.Shape[0] != l.directions || r.Shape[0] != l.directions {
		ir.Failf("weights of the shapes %v and %v do not fit the direction %s", w.Shape, r.Shape, mode)
	}
	l.units = n.int("hidden_size", min(r.Shape[1], r.Shape[2]))
	if l.units < 1 || r.Elements() != l.directions*l.units*l.units*cell.Gates() {
		ir.Failf("weights of the shapes %v and %v do not fit a hidden_size of %d", w.Shape, r.Shape, l.units)
	}
	l.takeInputs()
	return l
}

func (l *layer) takeInputs() {
	b, n := l.b, l.n
	l.x = b.MoveAxis(b.Widen(n.ranked(0, 3)), bit(l.batchFirst), 0)
	rows, biasShape := l.x.Shape[1], tensor.Shape{l.directions, 2, l.Cell.Gates() * l.units}
	l.bias = b.Full(l.x.DType, biasShape, 0)
	if n.has(recurrentBias) {
		l.bias = b.Reshape(b.Widen(n.in(recurrentBias)), biasShape)
	}
	if n.has(recurrentLengths) {
		l.lengths = b.Reshape(b.Cast(n.in(recurrentLengths), tensor.Int64), tensor.Shape{rows})
	}
	l.states = generate(l.Cell.States(), func(i int) *ir.Value {
		first := like(b, l.x, 0)
		if n.has(recurrentStates + i) {
			first = b.MoveAxis(b.Widen(n.ranked(recurrentStates+i, 3)), 1-bit(l.batchFirst), 0)
		}
		return b.Broadcast(first, tensor.Shape{rows, l.directions, l.units})
	})
}

// isUsual reports whether the primitive can say what the layer does.
func (l *layer) isUsual() bool {
	return slices.Equal(l.activations, slices.Repeat(usualActivations[l.Cell], l.directions)) &&
		!l.n.hasAttribute("clip") && !l.n.has(recurrentPeepholes) && !l.n.flag("input_forget")
}

// setOutputs takes a result in the primitive's form.
func (l *layer) setOutputs(result *ir.Value) *ir.Value {
	set := func(i int, output *ir.Value) {
		rows := output.Rank() - 3
		if l.batchFirst {
			output = l.b.MoveAxis(output, rows, 0)
		} else {
			output = l.b.MoveAxis(output, rows, rows+1)
		}
		l.n.set(i, l.b.Cast(output, l.n.in(0).DType))
	}
	if l.History {
		set(0, l.b.Slice(result, 0, 0, l.x.Shape[0], 1))
	}
	for i := 0; l.Finals && i < len(l.states); i++ {
		set(1+i, pick(l.b, result, 0, result.Shape[0]-len(l.states)+i))
	}
	return nil
}

// linearMap multiplies rows by a matrix of weights.
type linearMap func(*ir.Value) *ir.Value

// spelled builds the layer as a loop. It takes the way to multiply by one direction of the weights that are input i.
func (l *layer) spelled(weights func(i, way int) linearMap) *ir.Value {
	b, n := l.b, l.n
	activations := slices.Collect(slices.Chunk(l.bindActivations(), len(l.activations)/l.directions))
	return l.setOutputs(stack(b, 2, generate(l.directions, func(way int) *ir.Value {
		bias := pick(b, l.bias, 0, way)
		r := ir.Recurrence{Cell: l.Cell, Backward: l.IsBackward(way, l.directions), Activations: activations[way], Coupled: n.flag("input_forget")}
		r.Recall = func(rows *ir.Value, first, count int) *ir.Value {
			return b.GateColumns(l.Cell, b.Add(weights(2, way)(rows), pick(b, bias, 0, 1)), first, count)
		}
		if n.has(recurrentPeepholes) {
			r.Peepholes = b.Reshape(b.Widen(pick(b, n.in(recurrentPeepholes), 0, way)), tensor.Shape{3, l.units})
		}
		states := ir.Map(l.states, func(state *ir.Value) *ir.Value { return pick(b, state, 1, way) })
		return b.Recur(r, l.RecurrentAttr, b.Add(weights(1, way)(l.x), pick(b, bias, 0, 0)), l.lengths, states)
	})...))
}

// bindActivations returns the functions that l.activations names. The attribute clip bounds what goes into those of the gates.
func (l *layer) bindActivations() []func(*ir.Value) *ir.Value {
	const ofMemory = 2
	// The lists hold values only for the activations that take them.
	unused := [][]float64{l.n.floats("activation_alpha"), l.n.floats("activation_beta")}
	limit := l.n.float("clip", math.Inf(1))
	return generate(len(l.activations), func(i int) func(*ir.Value) *ir.Value {
		activate := activationNamed(l.activations[i]).bind(l.b, func(k int, s setting) float64 {
			if len(unused[k]) > 0 {
				s.otherwise, unused[k] = unused[k][0], unused[k][1:]
			}
			return s.otherwise
		})
		if math.IsInf(limit, 1) || i%len(usualActivations[l.Cell]) == ofMemory {
			return activate
		}
		return func(x *ir.Value) *ir.Value { return activate(clamp(l.b, x, -limit, limit)) }
	})
}
