package backendtest

import (
	"math"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

type attentionCase struct {
	name                                              string
	large                                             bool
	batch, heads, groups, queries, keys, depth, width int
}

func (t *table) addAttention() {
	for _, c := range []attentionCase{
		{"odd", small, 2, 3, 3, 5, 7, 6, 3},
		{"shared keys", small, 1, 4, 2, 9, 17, 16, 16},
		{"one query", small, 2, 2, 1, 1, 33, 32, 32},
		{"tiles", large, 2, 2, 2, 128, 128, 64, 64},
		{"ragged tiles", large, 1, 3, 3, 197, 197, 32, 32},
		{"long keys", large, 1, 2, 1, 3, 700, 128, 128},
	} {
		t.each("attention/"+c.name, c.large, floatTypes, c.trace)
	}
	t.addBands()
	t.addPacked()
	// The weights of zero that stand for NaN still meet the values.
	t.each("attention/zero for NaN", small, floatTypes, func(m *maker, d tensor.DType) []*ir.Value {
		k := m.noise(d, tensor.Shape{1, 2, 3, 8})
		k.SetFloat(0, nan)
		q, keys := m.normal(d, 1, 2, 2, 8), m.input(k)
		return values(m.Attention(q, keys, keys, nil, ir.AttentionAttr{Scale: 1, ZeroNaN: true}),
			m.Attention(q, keys, keys, nil, ir.AttentionAttr{Scale: 1, ZeroMasked: true}))
	})
	t.each("attention/selects", small, floatTypes, func(m *maker, d tensor.DType) []*ir.Value {
		const keys = 19
		k := m.noise(d, tensor.Shape{2, 1, keys, 8})
		k.SetFloat(0, nan)
		selecting := func(fill float64) *ir.Value {
			mask := filled(f32, tensor.Shape{2, 1, 1, keys}, func(i int) float64 { return fill * float64(min(i/keys+1-min(i%3, 1), 1)) })
			return m.Attention(m.normal(d, 2, 2, 2, 8), m.input(k), m.normal(d, 2, 1, keys, 8), m.input(mask), ir.AttentionAttr{Scale: 0.4, Fill: fill, Selects: true})
		}
		return values(selecting(lowest), selecting(-3))
	})
	t.each("attention/spelled out", small, types(f32, tensor.Float64), func(m *maker, d tensor.DType) []*ir.Value {
		scores := m.Div(m.MatMul(m.normal(d, 2, 3, 9, 16), m.Transpose(m.normal(d, 2, 3, 11, 16), 0, 1, 3, 2)), m.Scalar(d, 4))
		return values(m.MatMul(m.Softmax(m.Add(scores, m.normal(d, 2, 1, 1, 11)), -1), m.normal(d, 2, 3, 11, 16)))
	})
}

// trace attends without a mask and with several.
func (c attentionCase) trace(m *maker, d tensor.DType) []*ir.Value {
	q, k, v := c.operands(m, d)
	attr := ir.AttentionAttr{Scale: 1 / math.Sqrt(float64(c.depth))}
	padding := m.input(m.sprinkle(tensor.New(f32, tensor.Shape{c.batch, 1, 1, c.keys}), c.keys/2, -math.MaxFloat32))
	// The first query sees no key, and the others only the last few.
	recent := m.input(filled(f32, tensor.Shape{c.queries, c.keys}, func(i int) float64 {
		if i%c.keys < c.keys-i/c.keys {
			return -inf
		}
		return m.rng.NormFloat64()
	}))
	return values(m.Attention(q, k, v, nil, attr), m.Attention(q, k, v, padding, attr), m.Attention(q, k, v, recent, attr),
		m.Attention(q, k, v, recent, ir.AttentionAttr{Scale: attr.Scale, ZeroMasked: true}))
}

const lowest = -math.MaxFloat32

// operands returns queries, keys and values. The heads are interleaved, as a projection leaves them.
func (c attentionCase) operands(m *maker, d tensor.DType) (q, k, v *ir.Value) {
	heads := func(count, length, depth int) *ir.Value {
		return m.Transpose(m.normal(d, c.batch, length, count, depth), 0, 2, 1, 3)
	}
	return heads(c.heads, c.queries, c.depth), m.normal(d, c.batch, c.groups, c.keys, c.depth), heads(c.groups, c.keys, c.width)
}

// dtypes has one dtype for each kernel. The third takes the decomposition.
func (c attentionCase) dtypes() []tensor.DType {
	if c.large {
		return types(f16, f32)
	}
	return types(tensor.BFloat16, f32, tensor.Float64)
}

func (t *table) addBands() {
	for _, c := range []attentionCase{
		{"odd", small, 2, 2, 1, 19, 23, 8, 8},
		{"one query", large, 2, 2, 2, 1, 150, 64, 64},
		{"tiles", large, 2, 2, 1, 333, 333, 64, 64},
		{"after a past", large, 2, 2, 2, 140, 401, 128, 128},
	} {
		t.each("attention/banded/"+c.name, c.large, c.dtypes(), c.traceBands)
	}
}

// traceBands has rows that are padded on the left and on the right, so that some bands are wholly masked.
func (c attentionCase) traceBands(m *maker, d tensor.DType) []*ir.Value {
	q, k, v := c.operands(m, d)
	scale, window := 1/math.Sqrt(float64(c.depth)), c.keys/5
	padding := m.input(filled(f32, tensor.Shape{c.batch, 1, 1, c.keys}, func(i int) float64 {
		if i < c.keys*2/3 || i > c.keys*3/2 {
			return lowest
		}
		return 0
	}))
	bias := m.Add(padding, m.normal(f32, c.heads, c.queries, c.keys))
	return values(
		m.Attention(q, k, v, nil, ir.AttentionAttr{Scale: scale, Causal: true}),
		m.Attention(q, k, v, nil, ir.AttentionAttr{Scale: scale, Window: window, Softcap: 2}),
		m.Attention(q, k, v, padding, ir.AttentionAttr{Scale: scale, Causal: true, Fill: lowest}),
		m.Attention(q, k, v, padding, ir.AttentionAttr{Scale: scale, Window: window, Fill: lowest}),
		m.Attention(q, k, v, bias, ir.AttentionAttr{Scale: scale, Causal: true, Window: window, Fill: lowest, FillAdds: true, Selects: true}))
}

// packedCase has texts of the given lengths, and then rows that belong to none.
type packedCase struct {
	attentionCase
	lengths []int
	spare   int
}

func (t *table) addPacked() {
	for _, c := range []packedCase{
		{attentionCase{name: "odd", heads: 2, groups: 1, depth: 8, width: 8}, []int{5, 0, 18, 1, 0, 0}, 3},
		{attentionCase{name: "one text", large: true, heads: 3, groups: 3, depth: 64, width: 64}, []int{128, 0, 0, 0}, 0},
		{attentionCase{name: "no text", large: true, heads: 1, groups: 1, depth: 64, width: 64}, []int{0, 0}, 70},
		{attentionCase{name: "mixed", large: true, heads: 4, groups: 2, depth: 64, width: 64}, []int{64, 300, 7, 0, 129, 63, 16, 0, 0}, 150},
		{attentionCase{name: "many", large: true, heads: 2, groups: 2, depth: 56, width: 56}, slices.Repeat([]int{1, 0, 2, 0, 0, 0, 3, 0}, 140), 1},
	} {
		t.each("attention/packed/"+c.name, c.large, c.dtypes(), c.trace)
	}
	t.each("attention/packed/starts out of order", small, types(f16, f32), func(m *maker, d tensor.DType) []*ir.Value {
		q, k, v := attentionCase{batch: 1, heads: 1, groups: 1, queries: 40, keys: 40, depth: 8, width: 8}.operands(m, d)
		starts := m.input(tensor.Of[int32](tensor.Shape{7}, 9, math.MaxInt32, -5, 30, math.MinInt32, 2, 41))
		undefined := m.PackedAttention(q, k, v, m.normal(f32, 40, 3), starts, ir.AttentionAttr{Scale: 1, Causal: true})
		return values(m.Less(undefined, undefined))
	})
}

// trace spoils one text and the spare rows, which no other text may notice.
func (c packedCase) trace(m *maker, d tensor.DType) []*ir.Value {
	starts := []int32{0}
	for _, length := range c.lengths {
		starts = append(starts, starts[len(starts)-1]+int32(length))
	}
	used, longest := int(starts[len(c.lengths)]), max(slices.Max(c.lengths), 1)
	c.batch, c.queries, c.keys = 1, used+c.spare, used+c.spare
	q, k, v := c.operands(m, d)
	spoil := func(x *ir.Value) *ir.Value {
		return m.Add(x, m.input(filled(d, tensor.Shape{c.keys, 1}, func(i int) float64 {
			if i >= used || i >= int(starts[len(starts)/3]) && i < int(starts[len(starts)/3+1]) {
				return nan
			}
			return 0
		})))
	}
	k, v = spoil(k), spoil(v)
	at, scale := m.input(tensor.Of(tensor.Shape{len(starts)}, starts...)), 1/math.Sqrt(float64(c.depth))
	padding := m.input(m.sprinkle(tensor.New(f32, tensor.Shape{1, 1, 1, c.keys}), c.keys/3, lowest))
	return values(
		m.PackedAttention(q, k, v, nil, at, ir.AttentionAttr{Scale: scale}),
		m.PackedAttention(q, k, v, padding, at, ir.AttentionAttr{Scale: scale}),
		m.PackedAttention(q, k, v, padding, at, ir.AttentionAttr{Scale: scale, Causal: true, Window: 40, Fill: lowest}),
		m.PackedAttention(q, k, v, m.normal(f32, 1, c.heads, c.keys, longest), at, ir.AttentionAttr{Scale: scale}),
		m.PackedAttention(q, k, v, m.normal(f32, 1, 1, c.keys, 4), at, ir.AttentionAttr{Scale: scale}))
}
