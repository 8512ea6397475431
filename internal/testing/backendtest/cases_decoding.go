package backendtest

import (
	"fmt"
	"math"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// pagedCase is a step of some streams. Each has new tokens behind those that the cache holds.
type pagedCase struct {
	name                       string
	large                      bool
	heads, groups, depth       int
	size, width, padding       int
	cached, fresh              []int
	attr                       ir.PagedAttr
	float32Only, oneProjection bool
}

var pagedCases = []pagedCase{
	{name: "one token", heads: 6, groups: 2, depth: 64, size: 16, width: 4, cached: []int{37}, fresh: []int{1}, oneProjection: true},
	{name: "decoding", heads: 4, groups: 4, depth: 32, size: 16, width: 3, padding: 2, cached: []int{0, 15, 16, 47, 0}, fresh: []int{1, 1, 1, 1, 0}},
	{name: "prompts beside tokens", heads: 4, groups: 2, depth: 16, size: 16, width: 4, padding: 3, cached: []int{20, 0, 0, 30}, fresh: []int{1, 19, 0, 21}, oneProjection: true},
	{name: "window", heads: 2, groups: 1, depth: 8, size: 16, width: 4, cached: []int{50, 9}, fresh: []int{1, 30}, attr: ir.PagedAttr{Window: 19}},
	{name: "odd sizes", heads: 3, groups: 3, depth: 5, size: 3, width: 5, cached: []int{4, 8}, fresh: []int{7, 1}, attr: ir.PagedAttr{Softcap: 2}, float32Only: true},
	{name: "long", large: true, heads: 8, groups: 2, depth: 128, size: 16, width: 64, cached: []int{1000, 255, 600}, fresh: []int{1, 2, 1}},
	{name: "many streams", large: true, heads: 7, groups: 1, depth: 24, size: 32, width: 2, padding: 1, cached: slices.Repeat([]int{33, 0, 7}, 12),
		fresh: slices.Repeat([]int{1, 3, 0, 11}, 9), attr: ir.PagedAttr{Window: 21, Softcap: 3}},
	{name: "long and narrow", large: true, heads: 2, groups: 2, depth: 16, size: 16, width: 300, cached: []int{4700}, fresh: []int{1}},
	{name: "long prompt", large: true, heads: 6, groups: 2, depth: 64, size: 16, width: 24, padding: 8, cached: []int{230}, fresh: []int{70}, attr: ir.PagedAttr{Window: 280}},
}

func (m *maker) int32s(shape tensor.Shape, list ...int32) *ir.Value {
	return m.input(tensor.Of(shape, list...))
}

// build scatters the streams' pages, and leaves NaN in every slot that holds no token.
func (c pagedCase) build(m *maker, d tensor.DType) []*ir.Value {
	streams := len(c.fresh)
	cache := filled(d, tensor.Shape{streams*c.width + 1, 2, c.groups, c.size, c.depth}, func(int) float64 { return nan })
	var table, slots, lengths []int32
	for _, page := range m.rng.Perm(cache.Shape[0])[1:] {
		table = append(table, int32(page))
	}
	starts := []int32{0}
	for s, cached := range c.cached {
		for position := range cached + c.fresh[s] {
			page := int(table[s*c.width+position/c.size])
			if position >= cached {
				slots = append(slots, int32(page*c.size+position%c.size))
				continue
			}
			for i := range 2 * c.groups * c.depth {
				cache.SetFloat(((page*2*c.groups+i/c.depth)*c.size+position%c.size)*c.depth+i%c.depth, m.rng.NormFloat64())
			}
		}
		starts, lengths = append(starts, int32(len(slots))), append(lengths, int32(cached+c.fresh[s]))
	}
	for range c.padding {
		slots = append(slots, -1)
	}
	tokens := len(slots)
	q, k, v := m.normal(d, tokens, c.heads, c.depth), m.normal(d, tokens, c.groups, c.depth), m.transposed(d, tokens, c.groups, c.depth)
	if c.oneProjection {
		all := m.normal(d, tokens, c.heads+2*c.groups, c.depth)
		q, k, v = m.Slice(all, 1, 0, c.heads, 1), m.Slice(all, 1, c.heads, c.groups, 1), m.Slice(all, 1, c.heads+c.groups, c.groups, 1)
	}
	c.attr.Scale = 1 / math.Sqrt(float64(c.depth))
	written := m.CacheWrite(m.input(cache), k, v, m.int32s(tensor.Shape{tokens}, slots...))
	return values(m.PagedAttention(q, written, m.int32s(tensor.Shape{streams, c.width}, table...),
		m.int32s(tensor.Shape{streams + 1}, starts...), m.int32s(tensor.Shape{streams}, lengths...), c.attr))
}

func randomStep(m *maker) []*ir.Value {
	c := pagedCase{groups: 1 + m.rng.IntN(3), depth: 8 << m.rng.IntN(3), size: 16, width: 5, padding: m.rng.IntN(3) + 1, oneProjection: m.rng.IntN(2) == 0}
	c.heads, c.attr.Window = c.groups*(1+m.rng.IntN(4)), m.rng.IntN(2)*m.rng.IntN(60)
	for range 1 + m.rng.IntN(5) {
		c.cached, c.fresh = append(c.cached, m.rng.IntN(50)), append(c.fresh, max(m.rng.IntN(50)-20, 1))
	}
	return c.build(m, f32)
}

func decodingCases() []Case {
	var t table
	for _, c := range pagedCases {
		dtypes := types(f32, f16, tensor.BFloat16)
		if c.float32Only {
			dtypes = dtypes[:1]
		}
		t.each("paged attention/"+c.name, c.large, dtypes, c.build)
	}
	for i := range 12 {
		t.add(fmt.Sprint("paged attention/random ", i), i > 1, randomStep)
	}
	t.add("paged attention/indices out of range", small, func(m *maker) []*ir.Value {
		slots := m.int32s(tensor.Shape{6}, 3, 48, math.MinInt32, 47, math.MaxInt32, 16)
		cache := m.CacheWrite(m.normal(f32, 3, 2, 1, 16, 8), m.normal(f32, 6, 1, 8), m.normal(f32, 6, 1, 8), slots)
		table := m.int32s(tensor.Shape{4, 2}, -5, 3, math.MaxInt32, 1, 0, 0, 2, math.MinInt32)
		starts, lengths := m.int32s(tensor.Shape{5}, 7, 1, 2, 5, 99), m.int32s(tensor.Shape{4}, math.MaxInt32, -1, 2, 20)
		return values(m.PagedAttention(m.normal(f32, 6, 2, 8), cache, table, starts, lengths, ir.PagedAttr{Scale: 0.3}))
	})
	t.add("cache written twice", small, func(m *maker) []*ir.Value {
		cache := m.normal(f16, 2, 2, 2, 4, 3)
		for _, slots := range [][]int32{{7, 0}, {0, 5}} {
			cache = m.CacheWrite(cache, m.stepped(f32, 2, 2, 3), m.stepped(f32, 2, 2, 3), m.int32s(tensor.Shape{2}, slots...))
		}
		return values(cache, m.Apply(ir.Neg, cache))
	})
	t.each("few rows by stored weights", large, types(f32, f16, tensor.BFloat16), func(m *maker, d tensor.DType) (results []*ir.Value) {
		weights := m.Transpose(m.Cast(m.weight(d, 1021, 203), f32), 1, 0)
		for _, rows := range []int{1, 2, 3, 4, 5, 6, 7, 17, 40} {
			results = append(results, m.Add(m.MatMul(m.normal(f32, rows, 203), weights), m.normal(f32, rows, 1021)))
		}
		return append(results, m.MatMul(m.transposed(f32, 3, 203), weights))
	})
	addSampling(&t)
	return t
}

func addSampling(t *table) {
	var rows []float32
	for _, kept := range [][3]float32{{0, 0, 1}, {1, 0, 1}, {0.7, 5, 1}, {1.5, 0, 0.6}, {0.8, 40, 0.9}, {1, 1, 1}, {2, 0, 0}, {1e-30, 0, 1}, {1, 1e9, 0.3}} {
		for _, uniform := range []float32{0.03, 0.41, 0.87} {
			rows = append(rows, kept[0], kept[1], kept[2], uniform)
		}
	}
	count := len(rows) / ir.SampleSettings
	for _, c := range []struct {
		name   string
		large  bool
		logits func(m *maker) *ir.Value
	}{
		{"one token", small, func(m *maker) *ir.Value { return m.normal(f32, count, 1) }},
		{"ties", small, func(m *maker) *ir.Value { return m.stepped(f32, count, 61) }},
		{"strided", small, func(m *maker) *ir.Value { return m.transposed(f32, count, 300) }},
		{"not finite", small, func(m *maker) *ir.Value {
			return m.input(m.sprinkle(m.noise(f32, tensor.Shape{count, 20}), 60, -inf, -inf, nan, -inf, -inf, inf, -inf))
		}},
		{"vocabulary", large, func(m *maker) *ir.Value { return m.Mul(m.normal(f32, count, 50257), m.Scalar(f32, 4)) }},
	} {
		t.add("sample/"+c.name, c.large, func(m *maker) []*ir.Value {
			return values(m.Sample(c.logits(m), m.input(tensor.Of(tensor.Shape{count, ir.SampleSettings}, rows...))))
		})
	}
}
