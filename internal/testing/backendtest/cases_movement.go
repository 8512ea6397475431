package backendtest

import (
	"math"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

func movementCases() []Case {
	var t table
	t.addViews()
	t.addJoins()
	t.addGathers()
	t.addScatters()
	return t
}

func (t *table) addViews() {
	t.each("transpose", small, sizeTypes, func(m *maker, d tensor.DType) []*ir.Value {
		return values(m.transposed(d, 33, 65), m.transposed(d, 2, 64, 32), m.Transpose(m.normal(d, 2, 3, 5, 8), 2, 0, 1, 3),
			m.Reshape(m.transposed(d, 6, 10), tensor.Shape{4, 15}))
	})
	t.each("slice", small, sizeTypes, func(m *maker, d tensor.DType) []*ir.Value {
		x := m.normal(d, 6, 80)
		return values(m.Slice(x, 1, 1, 64, 1), m.Slice(x, 1, 16, 32, 1), m.Slice(x, 0, 2, 3, 1), m.Slice(x, 1, 70, 16, -3),
			m.Flip(x, 0), m.Flip(x, 1), m.Max(m.Slice(x, 1, 3, 32, 1), m.Slice(x, 1, 0, 32, 2)))
	})
	t.each("windows", small, types(f16, f32, tensor.Int8), func(m *maker, d tensor.DType) []*ir.Value {
		padded := m.Pad(m.stepped(d, 2, 9, 11, 8), []int{0, 1, 1, 0}, []int{0, 1, 2, 0}, m.Const(ir.Largest.Identity(d)))
		plain := m.Windows(m.stepped(d, 3, 10, 12), 1, []int{2, 3}, []int{1, 2}, []int{2, 1})
		return values(m.Reduce(ir.Largest, m.Windows(padded, 1, []int{3, 3}, []int{2, 2}, []int{1, 1}), []int{4, 5}, false),
			plain, m.Reduce(ir.Sum, plain, []int{3, 4}, false))
	})
	t.add("view of computed values", small, func(m *maker) []*ir.Value {
		x := m.Add(m.transposed(f32, 12, 10), m.normal(f32, 10))
		y := m.Apply(ir.Tanh, m.Transpose(m.Reshape(x, tensor.Shape{5, 3, 8}), 2, 0, 1))
		return values(m.Mul(m.Flip(m.Reshape(y, tensor.Shape{10, 12}), 1), m.Transpose(x, 1, 0)), m.Copy(m.Slice(y, 0, 1, 3, 2)))
	})
	t.each("large transpose", large, sizeTypes, func(m *maker, d tensor.DType) []*ir.Value {
		return values(m.transposed(d, 384, 256), m.transposed(d, 2, 131, 301))
	})
}

func (t *table) addJoins() {
	t.each("pad", small, sizeTypes, func(m *maker, d tensor.DType) []*ir.Value {
		x := m.normal(d, 3, 16)
		return values(m.Pad(x, []int{1, 0}, []int{2, 0}, m.Scalar(d, 7)), m.Pad(x, []int{0, 3}, []int{0, 13}, m.normal(d)),
			m.Pad(m.Apply(ir.Neg, m.Flip(x, 1)), []int{-1, 2}, []int{1, -5}, m.Scalar(d, 1)),
			m.Transpose(m.Pad(m.Pad(x, []int{1, 1}, []int{0, 0}, m.Scalar(d, 2)), []int{0, 1}, []int{1, 1}, m.Scalar(d, 3)), 1, 0))
	})
	t.each("concat", small, sizeTypes, func(m *maker, d tensor.DType) []*ir.Value {
		x, y := m.normal(d, 4, 16), m.normal(d, 3, 16)
		var many []*ir.Value
		for i := range 20 {
			many = append(many, m.normal(d, 2, i%3))
		}
		return values(m.Concat(0, x, y, x), m.Concat(1, x, m.transposed(d, 4, 5), m.Full(d, tensor.Shape{4, 2}, 3)),
			m.Apply(ir.Neg, m.Concat(1, m.Apply(ir.Neg, m.Slice(x, 1, 8, 8, 1)), m.Slice(x, 1, 0, 8, 1))), m.Concat(1, many...))
	})
	t.each("large pairs", large, sizeTypes, func(m *maker, d tensor.DType) []*ir.Value {
		x := m.normal(d, 9001, 3)
		return values(m.Concat(1, m.Slice(x, 1, 2, 1, 1), m.normal(d, 9001, 1)), m.Flip(m.normal(d, 9001, 2), 1), m.Slice(x, 1, 1, 2, 1))
	})
	t.add("large concat", large, func(m *maker) []*ir.Value {
		return values(m.Concat(0, m.normal(f16, 2000, 64), m.normal(f16, 3, 64)), m.Concat(1, m.normal(f32, 900, 33), m.normal(f32, 900, 64)))
	})
}

func (t *table) addGathers() {
	t.each("gather", small, sizeTypes, func(m *maker, d tensor.DType) []*ir.Value {
		x := m.normal(d, 5, 7, 16)
		return values(m.Gather(x, m.indices(5, 2, 3), 0), m.Gather(x, m.indices(7), 1), m.Gather(x, m.indices(16, 9), 2),
			m.Gather(m.Flip(m.transposed(d, 6, 4), 0), m.Cast(m.indices(6, 8), tensor.Int8), 0),
			m.GatherElements(x, m.indices(7, 4, 9, 16), 1), m.Gather(x, m.Ints(4, 0, 0, -2), 0))
	})
	t.add("gather in a chain", small, func(m *maker) []*ir.Value {
		rows := m.Gather(m.weight(f32, 50, 32), m.Gather(m.indices(50, 20), m.indices(20, 2, 6), 0), 0)
		return values(m.Standardize(m.Add(rows, m.weight(f32, 6, 32)), []int{-1}, 1e-5),
			m.Gather(m.Apply(ir.Exp, m.normal(f32, 9, 4)), m.indices(9, 30), 0))
	})
	t.add("large gather", large, func(m *maker) []*ir.Value {
		return values(m.Gather(m.normal(f16, 1000, 96), m.indices(1000, 2000), 0), m.Gather(m.normal(f32, 70000), m.indices(70000, 70001), 0))
	})
	for _, bad := range []struct {
		name  string
		index int64
	}{{"at the size", 5}, {"below", -6}, {"beyond 32 bits", 1 << 32}, {"least", math.MinInt64}} {
		indices := func(m *maker) *ir.Value { return m.input(tensor.Of(tensor.Shape{3}, 1, bad.index, 2)) }
		t.add("gather out of range/"+bad.name, small, func(m *maker) []*ir.Value {
			return values(m.Gather(m.normal(f32, 5, 4), indices(m), 0))
		})
		t.add("scatter out of range/"+bad.name, small, func(m *maker) []*ir.Value {
			return values(m.Scatter(m.normal(f32, 5, 4), indices(m), m.normal(f32, 3, 4), 0, ir.Replace))
		})
	}
}

func (t *table) addScatters() {
	for _, combine := range []ir.Combine{ir.Replace, ir.Sum, ir.Product, ir.Largest, ir.Smallest} {
		dtypes := allTypes
		if combine != ir.Replace {
			dtypes = typesFor(combine.Op())
		}
		t.each("scatter/"+combine.String(), small, dtypes, func(m *maker, d tensor.DType) []*ir.Value {
			updates := m.steps(d, tensor.Shape{2, 9, 5})
			if d.IsFloat() {
				m.sprinkle(updates, 2, nan, inf)
			}
			return values(m.Scatter(m.stepped(d, 2, 6, 5), m.indices(6, 9), m.input(updates), 1, combine))
		})
	}
	t.each("scatter of views", small, sizeTypes, func(m *maker, d tensor.DType) []*ir.Value {
		return values(m.Scatter(m.transposed(d, 7, 16), m.indices(7, 2, 2), m.normal(d, 16), 0, ir.Replace),
			m.Scatter(m.Full(d, tensor.Shape{11}, 1), m.Flip(m.indices(11, 4), 0), m.Scalar(d, 0), 0, ir.Replace),
			m.ScatterElements(m.normal(d, 4, 6), m.indices(6, 4, 9), m.transposed(d, 4, 9), 1, ir.Replace))
	})
	for _, combine := range []ir.Combine{ir.Replace, ir.Sum, ir.Largest} {
		t.each("large scatter/"+combine.String(), large, types(f32, tensor.Int16), func(m *maker, d tensor.DType) []*ir.Value {
			return values(m.Scatter(m.stepped(d, 1000), m.indices(1000, 50000), m.stepped(d, 50000), 0, combine),
				m.Scatter(m.stepped(d, 300, 128), m.indices(300, 500), m.stepped(d, 500, 128), 0, combine))
		})
	}
}
