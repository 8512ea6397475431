package backendtest

import (
	"fmt"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var halfTypes = types(f16, tensor.BFloat16)

// LayerCases returns products and convolutions with weights, in half precision, at
// sizes that end inside a tile in each direction. Few kernels serve them all.
func LayerCases(dtype tensor.DType) []Case {
	var t table
	for _, size := range [][3]int{{2, 64, 32}, {7, 40, 24}, {127, 584, 200}, {513, 136, 520}, {33, 20, 16}, {70, 1100, 72}} {
		rows, depth, columns := size[0], size[1], size[2]
		t.each(fmt.Sprint("linear", size), large, types(dtype), func(m *maker, d tensor.DType) []*ir.Value {
			return values(m.Add(m.Add(m.MatMul(m.normal(d, rows, depth), m.weight(d, depth, columns)), m.weight(d, columns)), m.normal(d, rows, columns)))
		})
	}
	for _, c := range []convCase{
		{"3x3", large, tensor.Shape{3, 72, 13, 11}, tensor.Shape{40, 72, 3, 3}, 1, 1, 1, 1},
		{"strided", large, tensor.Shape{5, 24, 17, 20}, tensor.Shape{136, 24, 3, 2}, 2, 1, 2, 1},
		{"dilated", large, tensor.Shape{2, 21, 15, 19}, tensor.Shape{16, 21, 2, 3}, 1, 3, 0, 4},
		{"strided pointwise", large, tensor.Shape{2, 200, 14, 14}, tensor.Shape{64, 200, 1, 1}, 2, 1, 0, 0},
		{"wide", large, tensor.Shape{2, 40, 30, 27}, tensor.Shape{72, 40, 3, 3}, 1, 1, 1, 1},
		{"wide pointwise", large, tensor.Shape{2, 136, 45, 39}, tensor.Shape{168, 136, 1, 1}, 2, 1, 0, 0},
		{"stem", large, tensor.Shape{2, 3, 41, 38}, tensor.Shape{64, 3, 7, 7}, 2, 1, 3, 3},
		{"small stem", large, tensor.Shape{1, 3, 9, 16}, tensor.Shape{16, 3, 3, 3}, 1, 1, 1, 1},
		{"even stem", large, tensor.Shape{2, 3, 21, 40}, tensor.Shape{64, 3, 7, 7}, 2, 1, 3, 3},
		{"patches", large, tensor.Shape{3, 3, 32, 272}, tensor.Shape{24, 3, 16, 16}, 16, 1, 0, 0},
		{"small patches", large, tensor.Shape{2, 3, 60, 68}, tensor.Shape{16, 3, 4, 4}, 4, 1, 0, 0},
		{"narrow", large, tensor.Shape{3, 24, 40, 38}, tensor.Shape{32, 24, 3, 3}, 1, 1, 1, 1},
		{"narrow without padding", large, tensor.Shape{1, 32, 9, 12}, tensor.Shape{8, 32, 3, 3}, 1, 1, 0, 0},
		{"narrow pointwise", large, tensor.Shape{3, 16, 30, 26}, tensor.Shape{24, 16, 1, 1}, 1, 1, 0, 0},
		{"small 1d", large, tensor.Shape{2, 40, 75}, tensor.Shape{24, 40, 3}, 1, 2, 2, 1},
	} {
		t.each("conv/"+c.name, large, types(dtype), func(m *maker, d tensor.DType) []*ir.Value { return values(c.layer(m, d)) })
	}
	t.addFusedLayers(dtype)
	t.addGroupedLayers(dtype)
	t.addBatchedProducts(dtype)
	return t
}

func (t *table) addFusedLayers(dtype tensor.DType) {
	for i, size := range [][3]int{{37, 40, 64}, {300, 136, 352}} {
		t.each([]string{"linear/small gated", "linear/gated"}[i], large, types(dtype), func(m *maker, d tensor.DType) []*ir.Value {
			both := m.Add(m.Widen(m.MatMul(m.normal(d, size[0], size[1]), m.weight(d, size[1], 2*size[2]))), m.weight(f32, 2*size[2]))
			return values(m.Cast(m.Add(m.Relu(m.Slice(both, 1, size[2], size[2], 1)), m.Slice(both, 1, 0, size[2], 1)), d))
		})
	}
}

func (t *table) addGroupedLayers(dtype tensor.DType) {
	for _, c := range []convCase{
		{"grouped/small by 24", large, tensor.Shape{2, 72, 7, 6}, tensor.Shape{72, 24, 3, 3}, 1, 1, 1, 1},
		{"grouped/wide", large, tensor.Shape{2, 208, 9, 11}, tensor.Shape{144, 104, 3, 3}, 1, 1, 1, 1},
		{"grouped/many", large, tensor.Shape{3, 168, 20, 19}, tensor.Shape{168, 8, 3, 3}, 1, 1, 1, 1},
		{"grouped/small by 4", large, tensor.Shape{1, 32, 9, 8}, tensor.Shape{32, 4, 3, 3}, 2, 1, 1, 1},
		{"grouped/small by 3", large, tensor.Shape{1, 9, 9, 8}, tensor.Shape{15, 3, 2, 3}, 1, 2, 1, 0},
		{"grouped/small 3d", large, tensor.Shape{2, 16, 4, 5, 6}, tensor.Shape{24, 8, 3, 2, 3}, 1, 1, 1, 1},
		{"depthwise/small 3x3", large, tensor.Shape{2, 24, 13, 17}, tensor.Shape{24, 1, 3, 3}, 1, 1, 1, 1},
		{"depthwise/small strided", large, tensor.Shape{3, 12, 15, 18}, tensor.Shape{12, 1, 5, 3}, 2, 1, 2, 1},
		{"depthwise/small 5x5", large, tensor.Shape{2, 6, 16, 9}, tensor.Shape{6, 1, 5, 5}, 1, 1, 2, 2},
		{"depthwise/small dilated", large, tensor.Shape{1, 7, 12, 19}, tensor.Shape{7, 1, 3, 2}, 1, 3, 0, 4},
		{"depthwise/small 1d", large, tensor.Shape{2, 16, 45}, tensor.Shape{16, 1, 15}, 1, 1, 14, 0},
		{"depthwise/small 3d", large, tensor.Shape{2, 8, 5, 6, 9}, tensor.Shape{8, 1, 3, 2, 3}, 2, 1, 1, 1},
	} {
		t.each(c.name, large, types(dtype), func(m *maker, d tensor.DType) []*ir.Value { return values(c.layer(m, d)) })
	}
}

// addBatchedProducts has each operand along K and across it, in whole vectors and not.
func (t *table) addBatchedProducts(dtype tensor.DType) {
	for _, size := range [][3]int{{136, 72, 40}, {35, 49, 21}} {
		rows, depth, columns := size[0], size[1], size[2]
		t.each(fmt.Sprint("batched/small plain", size), large, types(dtype), func(m *maker, d tensor.DType) []*ir.Value {
			return values(m.Relu(m.MatMul(m.normal(d, 2, 1, rows, depth), m.normal(d, 2, depth, columns))))
		})
		t.each(fmt.Sprint("batched/small transposed", size), large, types(dtype), func(m *maker, d tensor.DType) []*ir.Value {
			y := m.MatMul(m.transposed(d, 2, 2, rows, depth), m.transposed(d, 2, 2, depth, columns))
			return values(m.Transpose(y, 0, 2, 1, 3))
		})
	}
}

// HalfCases returns more of what tensor cores run than Cases has, and is too slow for other backends.
func HalfCases() []Case {
	t := table(LayerCases(tensor.BFloat16))
	t.each("linear/odd", large, halfTypes, func(m *maker, d tensor.DType) []*ir.Value {
		return values(m.MatMul(m.normal(d, 1, 64), m.weight(d, 64, 40)), m.Relu(m.MatMul(m.transposed(d, 130, 72), m.weight(d, 72, 10))),
			m.Add(m.MatMul(m.Slice(m.normal(d, 9, 200), 1, 8, 64, 1), m.weight(d, 64, 33)), m.weight(d, 33)),
			m.MatMul(m.spoiled(d, 300, 24), m.weight(d, 24, 48)), m.MatMul(m.normal(d, 40000, 16), m.weight(d, 16, 8)))
	})
	for _, length := range []int{1, 7, 127, 513} {
		for _, size := range []int{32, 64, 80, 128} {
			c := attentionCase{batch: 1 + 7/length%2, heads: 2, groups: 1 + size/32%2, queries: length, keys: length, depth: size, width: size}
			t.each(fmt.Sprintf("attention/%d by %d", length, size), large, halfTypes, c.trace)
		}
	}
	t.each("attention/wide heads", large, types(f16), attentionCase{batch: 2, heads: 2, groups: 1, queries: 150, keys: 270, depth: 256, width: 200}.trace)
	t.each("attention/narrow values", large, halfTypes, attentionCase{batch: 2, heads: 6, groups: 2, queries: 70, keys: 90, depth: 72, width: 24}.trace)
	return t
}
