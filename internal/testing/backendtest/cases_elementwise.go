package backendtest

import (
	"fmt"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

func typesFor(op ir.Op) []tensor.DType {
	return slices.DeleteFunc(tensor.DTypes(), func(d tensor.DType) bool { return !op.Takes(d) })
}

func elementwiseCases() []Case {
	var t table
	for op := ir.Neg; op <= ir.LessEqual; op++ {
		t.each(op.String(), small, typesFor(op), func(m *maker, d tensor.DType) []*ir.Value {
			list := edges(d)
			if op.IsUnary() {
				return values(m.Apply(op, m.input(list)), m.Apply(op, m.normal(d, 256)))
			}
			pairs := list.Len() * list.Len()
			return values(m.Apply(op, m.input(cycled(list, pairs, 1)), m.input(cycled(list, pairs, list.Len()))),
				m.Apply(op, m.normal(d, 256), m.stepped(d, 256)))
		})
	}
	t.each("cast", small, allTypes, func(m *maker, from tensor.DType) (outputs []*ir.Value) {
		x := m.Concat(0, m.input(edges(from)), m.normal(from, 100))
		for _, to := range allTypes {
			outputs = append(outputs, m.Cast(x, to))
		}
		return outputs
	})
	t.each("cast there and back", small, floatTypes[:3], func(m *maker, d tensor.DType) []*ir.Value {
		return values(m.Cast(m.Cast(m.normal(tensor.Float64, 64), d), tensor.Float64), m.Cast(m.Cast(m.normal(f32, 67), d), f32))
	})
	t.each("bitcast", small, allTypes, func(m *maker, from tensor.DType) (outputs []*ir.Value) {
		x := m.normal(from, 48)
		for _, to := range numberTypes {
			if to.Size() == from.Size() {
				outputs = append(outputs, m.Bitcast(x, to))
			}
		}
		return outputs
	})
	t.each("bitcast/low byte of a rounded half", small, types(f16, tensor.BFloat16), func(m *maker, d tensor.DType) []*ir.Value {
		low := func(bits, narrow tensor.DType) *ir.Value {
			return m.Cast(m.Bitcast(m.Cast(m.normal(tensor.Int8, 37), d), bits), narrow)
		}
		return values(low(tensor.Uint16, tensor.Uint8), low(tensor.Int16, tensor.Int8))
	})
	t.each("where", small, allTypes, func(m *maker, d tensor.DType) []*ir.Value {
		return values(m.Where(m.normal(tensor.Bool, 3, 64), m.input(cycled(edges(d), 64, 1)), m.normal(d, 3, 1)),
			m.Where(m.normal(tensor.Bool), m.normal(d, 5), m.Scalar(d, 1)))
	})
	t.each("numbers as operands", small, numberTypes, func(m *maker, d tensor.DType) []*ir.Value {
		x := m.stepped(d, 40)
		return values(m.Sub(m.Int(d, -3), x), m.Div(x, m.Int(d, 3)), m.Mod(x, m.Int(d, 5)), m.Apply(ir.Pow, x, m.Int(d, 3)), m.Relu(x))
	})
	t.add("iota", small, func(m *maker) []*ir.Value {
		return values(m.Iota(37), m.Add(m.Cast(m.Flip(m.Iota(64), 0), f32), m.normal(f32, 3, 64)),
			m.LessEqual(m.Iota(9), m.Unsqueeze(m.Iota(7), 1)))
	})
	chain := func(shapes ...tensor.Shape) func(*maker, tensor.DType) []*ir.Value {
		return func(m *maker, d tensor.DType) []*ir.Value {
			return values(m.Relu(m.Add(m.Mul(m.stepped(d, shapes[0]...), m.stepped(d, shapes[1]...)), m.stepped(d, shapes[2]...))))
		}
	}
	for _, shapes := range [][]tensor.Shape{
		{{}, {}, {}}, {{1}, {}, {1, 1}}, {{0, 3}, {3}, {}}, {{1021}, {1021}, {1}}, {{7, 1}, {1, 13}, {7, 13}},
		{{5, 32}, {32}, {5, 1}}, {{2, 1, 3, 1, 2, 1, 3}, {2, 1, 3, 1, 2, 1}, {3}},
	} {
		t.each(fmt.Sprint("chain", shapes), small, sizeTypes, chain(shapes...))
	}
	t.each("long chain", large, types(f16, f32), chain(tensor.Shape{1 << 19}, tensor.Shape{1 << 19}, tensor.Shape{}))
	t.each("long odd chain", large, types(tensor.Int8, f32), chain(tensor.Shape{70001, 3}, tensor.Shape{3}, tensor.Shape{70001, 1}))
	return t
}
