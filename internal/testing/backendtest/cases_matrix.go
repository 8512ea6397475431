package backendtest

import (
	"fmt"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

func matrixCases() []Case {
	var t table
	t.addMatMuls()
	t.addFusedMatMuls()
	t.addConvs()
	t.addJoinedLayers()
	t.addAttention()
	return t
}

func (t *table) addMatMuls() {
	layouts := func(rows, depth, columns int) func(*maker, tensor.DType) []*ir.Value {
		return func(m *maker, d tensor.DType) (outputs []*ir.Value) {
			for _, x := range values(m.normal(d, rows, depth), m.transposed(d, rows, depth)) {
				outputs = append(outputs, m.MatMul(x, m.normal(d, depth, columns)), m.MatMul(x, m.transposed(d, depth, columns)))
			}
			return outputs
		}
	}
	t.each("matmul/odd", small, numberTypes, layouts(13, 21, 7))
	for _, c := range []sized{
		{small, tensor.Shape{16, 32, 24}}, {small, tensor.Shape{1, 65, 33}}, {small, tensor.Shape{33, 64, 1}}, {small, tensor.Shape{9, 1, 17}},
		{large, tensor.Shape{256, 128, 128}}, {large, tensor.Shape{129, 67, 257}}, {large, tensor.Shape{40, 1100, 72}},
		{large, tensor.Shape{1, 96, 1000}}, {large, tensor.Shape{5, 64, 1501}}, {large, tensor.Shape{301, 768, 1}},
	} {
		t.each(fmt.Sprint("matmul", c.shape), c.large, floatTypes, layouts(c.shape[0], c.shape[1], c.shape[2]))
	}
	t.each("matmul/large integers", large, types(tensor.Int8, tensor.Int32), layouts(70, 130, 66))
	t.each("matmul/tall", large, types(f16, f32), func(m *maker, d tensor.DType) []*ir.Value {
		return values(m.MatMul(m.normal(d, 70001, 3), m.normal(d, 3, 2)), m.MatMul(m.normal(d, 66000, 1, 2), m.normal(d, 66000, 2, 1)))
	})
	t.each("matmul/deep", large, types(f16, f32), func(m *maker, d tensor.DType) []*ir.Value {
		return values(m.MatMul(m.stepped(d, 40001), m.stepped(d, 40001)), m.MatMul(m.stepped(d, 3, 16384), m.stepped(d, 16384, 4)))
	})
	t.each("matmul/batched", small, append(types(tensor.Int32), floatTypes...), func(m *maker, d tensor.DType) []*ir.Value {
		return values(m.MatMul(m.normal(d, 3, 5, 7), m.normal(d, 3, 7, 9)), m.MatMul(m.normal(d, 2, 1, 8, 16), m.transposed(d, 3, 16, 8)),
			m.MatMul(m.normal(d, 6, 8), m.normal(d, 4, 8, 5)),
			m.MatMul(m.Transpose(m.normal(d, 2, 8, 3, 16), 0, 2, 1, 3), m.Transpose(m.normal(d, 2, 8, 3, 16), 0, 2, 3, 1)))
	})
	t.each("matmul/large batched", large, floatTypes, func(m *maker, d tensor.DType) []*ir.Value {
		return values(m.MatMul(m.normal(d, 2, 3, 128, 32), m.transposed(d, 2, 3, 32, 72)))
	})
	t.each("matmul/views", small, floatTypes, func(m *maker, d tensor.DType) []*ir.Value {
		x, y := m.normal(d, 18, 40), m.normal(d, 16, 24)
		return values(m.MatMul(m.Slice(x, 1, 1, 16, 1), y), m.MatMul(m.Slice(x, 1, 8, 16, 1), m.Slice(y, 1, 8, 16, 1)),
			m.MatMul(m.Slice(x, 1, 39, 16, -2), m.Flip(y, 0)), m.MatMul(m.Broadcast(m.normal(d, 16), tensor.Shape{5, 16}), y),
			m.MatMul(x, m.Broadcast(m.normal(d, 9), tensor.Shape{40, 9})), m.MatMul(y, m.Transpose(y, 1, 0)),
			m.MatMul(m.Windows(m.normal(d, 40), 0, []int{16}, []int{1}, []int{1}), y))
	})
	t.each("matmul/not finite", small, floatTypes, func(m *maker, d tensor.DType) []*ir.Value {
		return values(m.MatMul(m.spoiled(d, 19, 11), m.spoiled(d, 11, 21)), m.MatMul(m.normal(d, 3, 0), m.normal(d, 0, 2)))
	})
	mixed := func(rows, depth, columns int) func(*maker, tensor.DType) []*ir.Value {
		return func(m *maker, d tensor.DType) []*ir.Value {
			return values(m.MatMul(m.normal(f32, rows, depth), m.Cast(m.transposed(d, depth, columns), f32)),
				m.MatMul(m.Cast(m.stepped(d, rows, depth), f16), m.normal(f16, depth, columns)))
		}
	}
	t.each("matmul/mixed", small, allTypes, mixed(5, 24, 19))
	t.each("matmul/large mixed", large, types(f16, tensor.BFloat16, tensor.Int8), mixed(2, 96, 1000))
	t.each("matmul/tiled mixed", large, types(f16, tensor.Uint8), mixed(130, 64, 136))
}

// addFusedMatMuls has the patterns that the compiler folds, merges and fuses around a product.
func (t *table) addFusedMatMuls() {
	for _, c := range []sized{{small, tensor.Shape{6, 16, 24}}, {small, tensor.Shape{5, 9, 6}}, {large, tensor.Shape{130, 64, 192}}} {
		rows, depth, columns := c.shape[0], c.shape[1], c.shape[2]
		t.each(fmt.Sprint("matmul with epilogues", c.shape), c.large, floatTypes, func(m *maker, d tensor.DType) []*ir.Value {
			linear := func() *ir.Value {
				return m.Add(m.MatMul(m.normal(d, 2, rows, depth), m.weight(d, depth, columns)), m.weight(d, columns))
			}
			// The activations lose half their values, so a residual restores the typical size.
			return values(linear(), m.Relu(linear()), m.Add(m.Apply(ir.Gelu, linear()), m.normal(d, 2, rows, columns)),
				m.Mul(linear(), m.normal(d, 2, rows, 1)), m.Mul(linear(), m.weight(d, columns)),
				m.Transpose(m.Reshape(linear(), tensor.Shape{2, rows, 3, columns / 3}), 0, 2, 1, 3))
		})
		t.each(fmt.Sprint("matmuls of one input", c.shape), c.large, types(f16, f32), func(m *maker, d tensor.DType) (outputs []*ir.Value) {
			x := m.normal(d, rows, depth)
			for _, width := range []int{columns, columns, 8} {
				outputs = append(outputs, m.Add(m.MatMul(x, m.Transpose(m.weight(d, width, depth), 1, 0)), m.weight(d, width)))
			}
			return outputs
		})
	}
	t.each("nearest rows", large, types(f16, f32), func(m *maker, d tensor.DType) []*ir.Value {
		scores := m.MatMul(m.stepped(d, 2, 16), m.Transpose(m.stepped(d, 20000, 16), 1, 0))
		best := m.ArgSort(scores, 1, 10, true)
		return values(best, m.GatherElements(scores, best, 1))
	})
}

type convCase struct {
	name                            string
	large                           bool
	x, weights                      tensor.Shape
	stride, dilation, before, after int
}

func (c convCase) all(n int) []int { return slices.Repeat([]int{n}, len(c.x)-2) }

func (c convCase) attr() ir.ConvAttr {
	return ir.ConvAttr{Strides: c.all(c.stride), Dilations: c.all(c.dilation), Before: c.all(c.before), After: c.all(c.after), Groups: c.x[1] / c.weights[1]}
}

// layer convolves a channels-last image with weights, and adds a bias and a residual.
func (c convCase) layer(m *maker, d tensor.DType) *ir.Value {
	x := m.MoveAxis(m.normal(d, slices.Concat(c.x[:1], c.x[2:], c.x[1:2])...), -1, 1)
	biased := m.Add(m.Conv(x, m.weight(d, c.weights...), c.attr()), m.weight(d, append([]int{c.weights[0]}, c.all(1)...)...))
	return m.Add(biased, m.normal(d, biased.Shape...))
}

func (t *table) addConvs() {
	for _, c := range []convCase{
		{"1d", small, tensor.Shape{2, 3, 17}, tensor.Shape{5, 3, 4}, 2, 1, 1, 2},
		{"3x3", small, tensor.Shape{2, 8, 7, 6}, tensor.Shape{16, 8, 3, 3}, 1, 1, 1, 1},
		{"pointwise", small, tensor.Shape{2, 16, 5, 3}, tensor.Shape{8, 16, 1, 1}, 1, 1, 0, 0},
		{"strided pointwise", small, tensor.Shape{1, 8, 7, 7}, tensor.Shape{9, 8, 1, 1}, 2, 1, 0, 0},
		{"dilated", small, tensor.Shape{1, 5, 11, 9}, tensor.Shape{7, 5, 3, 2}, 1, 2, 0, 3},
		{"padded beyond the kernel", small, tensor.Shape{1, 2, 3, 3}, tensor.Shape{3, 2, 2, 2}, 1, 1, 3, 2},
		{"patches", small, tensor.Shape{2, 3, 8, 12}, tensor.Shape{8, 3, 4, 4}, 4, 1, 0, 0},
		{"grouped", small, tensor.Shape{2, 6, 6, 5}, tensor.Shape{9, 2, 3, 3}, 1, 1, 1, 1},
		{"depthwise", small, tensor.Shape{2, 16, 7, 7}, tensor.Shape{16, 1, 3, 3}, 2, 1, 1, 1},
		{"depthwise with a multiplier", small, tensor.Shape{1, 3, 6, 6}, tensor.Shape{6, 1, 3, 3}, 1, 1, 1, 0},
		{"3d", small, tensor.Shape{1, 2, 4, 5, 6}, tensor.Shape{3, 2, 2, 3, 2}, 1, 1, 1, 0},
		{"stem", large, tensor.Shape{1, 3, 40, 40}, tensor.Shape{64, 3, 7, 7}, 2, 1, 3, 3},
		{"wide 3x3", large, tensor.Shape{2, 64, 10, 9}, tensor.Shape{72, 64, 3, 3}, 1, 1, 1, 1},
		{"wide depthwise", large, tensor.Shape{1, 72, 15, 15}, tensor.Shape{72, 1, 5, 5}, 1, 1, 2, 2},
	} {
		t.each("conv/"+c.name, c.large, floatTypes, func(m *maker, d tensor.DType) []*ir.Value {
			return values(m.Conv(m.normal(d, c.x...), m.normal(d, c.weights...), c.attr()), m.Relu(c.layer(m, d)))
		})
	}
}

// addJoinedLayers has convolutions read what others wrote side by side, as detectors and U-Nets do.
func (t *table) addJoinedLayers() {
	same := ir.ConvAttr{Strides: []int{1, 1}, Dilations: []int{1, 1}, Before: []int{0, 0}, After: []int{0, 0}, Groups: 1}
	// Steps are few enough for every sum to be exact in float32, and halves then round alike.
	conv := func(m *maker, x *ir.Value, filters int) *ir.Value {
		return m.Conv(x, m.Weight(ir.NewWeight(m.steps(x.DType, tensor.Shape{filters, x.Shape[1], 1, 1}))), same)
	}
	for _, width := range []int{8, 3} {
		t.each(fmt.Sprint("conv/joined stages of ", width), small, types(f16, f32), func(m *maker, d tensor.DType) []*ir.Value {
			both := m.Relu(conv(m, m.stepped(d, 2, 8, 5, 6), 2*width))
			left, right := m.Slice(both, 1, 0, width, 1), m.Slice(both, 1, width, width, 1)
			next := m.Max(right, conv(m, right, width))
			return values(conv(m, m.Concat(1, left, right, next), 8), next)
		})
		t.each(fmt.Sprint("conv/joined levels of ", width), small, types(f16, f32), func(m *maker, d tensor.DType) []*ir.Value {
			skip := m.Relu(conv(m, m.stepped(d, 2, 8, 4, 6), width))
			pooled := m.Reduce(ir.Largest, m.Windows(skip, 2, []int{2, 2}, []int{2, 2}, []int{1, 1}), []int{4, 5}, false)
			phases := m.Reshape(conv(m, pooled, 4*width), tensor.Shape{2, 2, 2, width, 2, 3})
			shuffled := m.Relu(m.Reshape(m.Transpose(phases, 0, 3, 4, 1, 5, 2), skip.Shape))
			return values(conv(m, m.Concat(1, skip, shuffled, m.Reshape(m.Broadcast(m.Unsqueeze(pooled, 3, 5), tensor.Shape{2, width, 2, 2, 3, 2}), skip.Shape)), 8), conv(m, m.Concat(1, pooled, conv(m, pooled, width)), 8))
		})
	}
}
