package backendtest

import (
	"math"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// programCases are about the plan around the kernels: copies, weights, streams and reused buffers.
func programCases() []Case {
	var t table
	t.add("outputs that need no kernel", small, func(m *maker) []*ir.Value {
		m.normal(f32, 3) // never read
		x := m.normal(tensor.Int16, 5, 3)
		return values(x, x, m.Reshape(x, tensor.Shape{15}), m.weight(f32, 70), m.Scalar(f16, 2), m.Full(tensor.Bool, tensor.Shape{9, 2}, 1), m.normal(f32, 0, 4))
	})
	t.add("outputs that are used again", small, func(m *maker) []*ir.Value {
		x := m.Apply(ir.Tanh, m.normal(f32, 8, 8))
		y := m.MatMul(x, x)
		return values(x, y, y, m.Reshape(y, tensor.Shape{64}), m.Add(m.Transpose(y, 1, 0), x))
	})
	t.each("derived weights", small, types(f16, f32), func(m *maker, d tensor.DType) []*ir.Value {
		w := m.Cast(m.Apply(ir.Tanh, m.Transpose(m.weight(f32, 12, 16), 1, 0)), d)
		return values(m.MatMul(m.normal(d, 7, 16), w), m.Add(m.normal(d, 3, 12), m.Slice(w, 0, 2, 3, 1)), m.Reduce(ir.Largest, w, []int{0}, false))
	})
	t.add("spelled gelu", small, func(m *maker) []*ir.Value {
		x := m.normal(f32, 4, 50)
		return values(m.Mul(m.Mul(x, m.Add(m.Apply(ir.Erf, m.Div(x, m.Scalar(f32, math.Sqrt2))), m.Scalar(f32, 1))), m.Scalar(f32, 0.5)))
	})
	t.add("many inputs", small, func(m *maker) []*ir.Value {
		sum := m.stepped(f32, 33)
		for range 150 {
			sum = m.Add(sum, m.stepped(f32, 33))
		}
		return values(sum)
	})
	for _, c := range []struct {
		name  string
		large bool
		size  int
	}{{"branches", small, 12}, {"large branches", large, 96}} {
		t.add(c.name, c.large, func(m *maker) []*ir.Value {
			x := m.normal(f32, c.size, c.size)
			for range 3 {
				var branches []*ir.Value
				for range 4 {
					branch := m.Div(m.MatMul(x, m.normal(f32, c.size, c.size)), m.Scalar(f32, math.Sqrt(float64(c.size))))
					branches = append(branches, m.Standardize(branch, []int{0}, 1))
				}
				x = m.Sub(m.Max(branches[0], branches[1]), m.Transpose(m.Max(branches[2], branches[3]), 1, 0))
			}
			return values(x)
		})
	}
	return t
}
