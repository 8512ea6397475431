package backendtest

import (
	"fmt"
	"math"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

func loopCases() []Case {
	var t table
	t.addRecurrentLayers()
	t.addLoops()
	return t
}

// layerSize is the sizes of a recurrent layer.
type layerSize struct{ steps, rows, directions, inputs, units int }

// layerWeights returns weights [directions, depth, columns] as ONNX stores them, small enough for a layer to forget its rounding.
func (m *maker) layerWeights(d tensor.DType, directions, depth, columns int) *ir.Value {
	t := filled(d, tensor.Shape{directions, columns, depth}, func(int) float64 { return m.rng.NormFloat64() / 2 / math.Sqrt(float64(depth)) })
	return m.Transpose(m.Weight(ir.NewWeight(t)), 0, 2, 1)
}

// layer returns a recurrent layer over x with drawn weights and first states.
func (m *maker) layer(attr ir.RecurrentAttr, x, lengths *ir.Value, directions, units int) *ir.Value {
	d, gates := x.DType, attr.Cell.Gates()*units
	var states []*ir.Value
	for range attr.Cell.States() {
		states = append(states, m.Transpose(m.normal(d, directions, x.Shape[1], units), 1, 0, 2))
	}
	w, r := m.layerWeights(d, directions, x.Shape[2], gates), m.layerWeights(d, directions, units, gates)
	return m.Recurrent(attr, x, w, r, m.weight(d, directions, 2, gates), lengths, states...)
}

// lengthsUpTo returns a length for each row, of which some lie outside 0 to steps.
func (m *maker) lengthsUpTo(steps, rows int) *ir.Value {
	return m.input(filled(tensor.Int64, tensor.Shape{rows}, func(int) float64 { return float64(m.rng.IntN(steps+3) - 1) }))
}

func (t *table) addRecurrentLayers() {
	for cell := ir.TanhRNN; cell <= ir.LSTM; cell++ {
		all := ir.RecurrentAttr{Cell: cell, Reverse: true, History: true, Finals: true}
		t.each(fmt.Sprint("recurrent/", cell), small, types(f32, tensor.Float64), func(m *maker, d tensor.DType) []*ir.Value {
			whole := m.layer(all, m.Transpose(m.normal(d, 5, 11, 3), 1, 0, 2), m.lengthsUpTo(11, 5), 2, 7)
			return values(whole, m.Decompose(whole, whole.Args...))
		})
		for _, c := range []struct {
			large bool
			layerSize
		}{
			{small, layerSize{1, 1, 1, 1, 1}}, {small, layerSize{3, 141, 1, 2, 7}},
			{large, layerSize{130, 1, 2, 20, 64}}, {large, layerSize{1, 301, 1, 128, 128}},
			{large, layerSize{9, 3, 2, 33, 250}}, {large, layerSize{6, 2, 1, 16, 530}},
		} {
			t.add(fmt.Sprintf("recurrent/%v/%v", cell, c.layerSize), c.large, func(m *maker) []*ir.Value {
				attr := ir.RecurrentAttr{Cell: cell, Reverse: c.steps > 3, History: c.rows != 3, Finals: c.rows > 1}
				return values(m.layer(attr, m.transposed(f32, c.steps, c.rows, c.inputs), nil, c.directions, c.units))
			})
		}
	}
	t.add("recurrent/input that a later pass transposes", small, func(m *maker) []*ir.Value {
		gain := m.Apply(ir.Tanh, m.Transpose(m.MatMul(m.normal(f32, 4, 16, 3), m.normal(f32, 4, 3, 5)), 0, 2, 1))
		return values(m.layer(ir.RecurrentAttr{Cell: ir.LSTM, History: true}, m.Mul(m.normal(f32, 4, 5, 16), gain), nil, 1, 3))
	})
	t.add("recurrent/weights from the request, and a NaN in one row", small, func(m *maker) []*ir.Value {
		x := m.noise(f32, tensor.Shape{4, 3, 2})
		x.SetFloat(8, nan)
		zeros := m.Full(f32, tensor.Shape{3, 1, 7}, 0)
		attr := ir.RecurrentAttr{Cell: ir.LSTM, History: true}
		return values(m.Recurrent(attr, m.input(x), m.normal(f32, 1, 2, 28), m.normal(f32, 1, 7, 28), m.Full(f32, tensor.Shape{1, 2, 28}, 0), nil, zeros, zeros))
	})
}

func (t *table) addLoops() {
	loop := func(name string, trace func(m *maker) (last, stacks []*ir.Value)) {
		t.add("loop/"+name, small, func(m *maker) []*ir.Value {
			last, stacks := trace(m)
			return append(last, stacks...)
		})
	}
	loop("weights, and values from outside", func(m *maker) (last, stacks []*ir.Value) {
		w, gain := m.Squeeze(m.layerWeights(f32, 1, 20, 20), 0), m.normal(f32, 20)
		return m.Loop(9, values(m.normal(f32, 3, 20)), values(m.transposed(f32, 9, 3, 20)), func(state, items []*ir.Value) (next, yields []*ir.Value) {
			h := m.Apply(ir.Tanh, m.Add(m.MatMul(state[0], w), m.Mul(items[0], m.Apply(ir.Sigmoid, gain))))
			return values(h), values(h, m.Reduce(ir.Largest, h, []int{1}, false), gain, items[0])
		})
	})
	loop("states that change places", func(m *maker) (last, stacks []*ir.Value) {
		first := values(m.normal(tensor.Int64, 3), m.Full(tensor.Int64, tensor.Shape{3}, 1), m.normal(tensor.Bool, 5), m.normal(f32, 0, 2))
		return m.Loop(30, first, nil, func(state, _ []*ir.Value) (next, yields []*ir.Value) {
			return values(state[1], m.Add(state[0], state[1]), m.Not(state[2]), state[3]), values(state[2], state[3], m.Scalar(f16, 0))
		})
	})
	for beyond, name := range []string{"gathers by its round", "gathers out of range"} {
		rounds := 6 + beyond
		loop(name, func(m *maker) (last, stacks []*ir.Value) {
			table := m.normal(tensor.Int16, 6, 5)
			return m.Loop(rounds, nil, values(m.Iota(rounds)), func(_, items []*ir.Value) (next, yields []*ir.Value) {
				return nil, values(m.Gather(table, items[0], 0))
			})
		})
	}
	loop("within a loop", func(m *maker) (last, stacks []*ir.Value) {
		factor := m.normal(tensor.Int32, 4)
		return m.Loop(3, values(m.normal(tensor.Int32, 4)), values(m.normal(tensor.Int32, 3, 5, 4)), func(outer, rows []*ir.Value) (next, yields []*ir.Value) {
			return m.Loop(5, outer, rows, func(inner, items []*ir.Value) (next, yields []*ir.Value) {
				sum := m.Add(m.Mul(inner[0], m.Add(factor, outer[0])), items[0])
				return values(sum), values(m.Scan(ir.Sum, sum, 0))
			})
		})
	})
	t.add("loop/side by side, and one after the other", small, func(m *maker) []*ir.Value {
		running := func(x *ir.Value) *ir.Value {
			_, stacks := m.Loop(x.Shape[0], values(m.Full(f32, x.Shape[1:], 0)), values(x), func(state, items []*ir.Value) (next, yields []*ir.Value) {
				largest := values(m.Max(state[0], items[0]))
				return largest, largest
			})
			return stacks[0]
		}
		x := m.normal(f32, 12, 70)
		return values(running(m.Min(running(x), running(m.Flip(m.Apply(ir.Neg, x), 0)))))
	})
}
