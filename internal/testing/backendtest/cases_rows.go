package backendtest

import (
	"fmt"
	"math"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

func rowCases() []Case {
	var t table
	t.addReductions()
	t.addNorms()
	t.addScans()
	t.addSegments()
	t.addSorts()
	return t
}

// sized is a shape, and whether it makes a case large.
type sized struct {
	large bool
	shape tensor.Shape
}

// signs returns factors whose products neither overflow nor vanish.
func (m *maker) signs(d tensor.DType, shape ...int) *ir.Value {
	t := filled(d, shape, func(int) float64 { return float64(m.rng.IntN(2)*2 - 1) })
	return m.input(m.sprinkle(t, 6, 3))
}

// spoiled returns tied values; of floats, with a few that are not finite.
func (m *maker) spoiled(d tensor.DType, shape ...int) *ir.Value {
	t := m.steps(d, shape)
	if d.IsFloat() {
		m.sprinkle(t, 2*len(specials), specials...)
	}
	return m.input(t)
}

func (t *table) addReductions() {
	for combine := ir.Sum; combine <= ir.ArgMin; combine++ {
		dtypes := allTypes
		if !combine.IsPosition() {
			dtypes = typesFor(combine.Op())
		}
		t.each("reduce/"+combine.String(), small, dtypes, func(m *maker, d tensor.DType) []*ir.Value {
			x := m.spoiled(d, 21, 13)
			if !d.IsFloat() {
				x = m.normal(d, 21, 13)
			}
			if combine == ir.Product && d.IsInteger() { // even factors would leave only zeros
				x = m.Or(x, m.Int(d, 1))
			}
			return values(m.Reduce(combine, x, []int{1}, false), m.Reduce(combine, x, []int{0}, true))
		})
	}
	t.add("reduce/all at the identity", small, func(m *maker) []*ir.Value {
		lowest, highest := m.input(filled(f32, tensor.Shape{2, 70}, func(int) float64 { return -inf })), m.input(cycled(tensor.Of[uint8](nil, 255), 70, 1))
		return values(m.Reduce(ir.ArgMax, lowest, []int{1}, false), m.Reduce(ir.Largest, lowest, []int{1}, false),
			m.Reduce(ir.ArgMin, highest, []int{0}, false), m.Reduce(ir.Sum, m.normal(f32, 3, 0), []int{1}, false))
	})
	for _, c := range []struct {
		sized
		axes []int
	}{
		{sized{small, tensor.Shape{2}}, []int{0}}, {sized{small, tensor.Shape{5, 64}}, []int{1}}, {sized{small, tensor.Shape{3, 1025}}, []int{1}},
		{sized{small, tensor.Shape{4, 5, 6}}, []int{0, 2}}, {sized{small, tensor.Shape{3, 40, 16}}, []int{1}}, {sized{small, tensor.Shape{9, 4, 8}}, []int{0, 1, 2}},
		{sized{large, tensor.Shape{1 << 18}}, []int{0}}, {sized{large, tensor.Shape{100003}}, []int{0}}, {sized{large, tensor.Shape{3, 40001}}, []int{1}},
		{sized{large, tensor.Shape{70001, 3}}, []int{1}}, {sized{large, tensor.Shape{300, 384}}, []int{1}}, {sized{large, tensor.Shape{12, 8192}}, []int{1}},
		{sized{large, tensor.Shape{40001, 3}}, []int{0}}, {sized{large, tensor.Shape{500, 256}}, []int{0}}, {sized{large, tensor.Shape{5, 20001}}, []int{0}},
		{sized{large, tensor.Shape{200, 3, 201}}, []int{0, 2}}, {sized{large, tensor.Shape{9001, 2}}, []int{1}}, {sized{large, tensor.Shape{9001, 2}}, []int{0}},
	} {
		t.each(fmt.Sprint("reduce", c.shape, "along", c.axes), c.large, types(f16, f32), func(m *maker, d tensor.DType) []*ir.Value {
			x, y := m.stepped(d, c.shape...), m.normal(d, c.shape...)
			outputs := values(m.Reduce(ir.Sum, m.Widen(m.Relu(x)), c.axes, false), m.Reduce(ir.ArgMax, x, c.axes, false), m.Reduce(ir.ArgMin, y, c.axes, false))
			if d == f32 {
				outputs = append(outputs, m.Reduce(ir.Largest, y, c.axes, false), m.Reduce(ir.Sum, m.Cast(x, tensor.Int64), c.axes, false))
			}
			return outputs
		})
	}
	t.each("reduce/long with NaN", large, types(f32, tensor.Float64), func(m *maker, d tensor.DType) []*ir.Value {
		x := m.spoiled(d, 3, 33000)
		return values(m.Reduce(ir.ArgMax, x, []int{0, 1}, false), m.Reduce(ir.Smallest, x, []int{1}, false),
			m.Reduce(ir.Product, m.signs(d, 50000), []int{0}, false))
	})
	t.add("reduce/several wide ones of a narrow tensor", large, func(m *maker) []*ir.Value {
		x := m.Cast(m.transposed(tensor.Int8, 256, 70), tensor.Int64)
		total := m.Reduce(ir.Sum, x, []int{1}, false)
		for _, combine := range []ir.Combine{ir.Largest, ir.Smallest, ir.ArgMax, ir.ArgMin} {
			total = m.Add(total, m.Reduce(combine, x, []int{1}, false))
		}
		return values(total)
	})
	t.each("reduce/long of bytes", large, types(tensor.Bool, tensor.Int8), func(m *maker, d tensor.DType) []*ir.Value {
		x := m.input(m.sprinkle(tensor.New(d, tensor.Shape{4, 40000}), 3, 1))
		return values(m.Reduce(ir.Largest, x, []int{1}, false), m.Reduce(ir.ArgMax, x, []int{1}, false))
	})
}

func (t *table) addNorms() {
	for _, c := range []sized{
		{small, tensor.Shape{3, 5}}, {small, tensor.Shape{6, 128}}, {small, tensor.Shape{2, 1001}},
		{large, tensor.Shape{100, 768}}, {large, tensor.Shape{37, 1160}}, {large, tensor.Shape{51, 384}},
		{large, tensor.Shape{9001, 7}}, {large, tensor.Shape{5, 8200}}, {large, tensor.Shape{2, 40001}},
	} {
		dtypes := floatTypes
		if c.large {
			dtypes = types(f16, f32)
		}
		t.each(fmt.Sprint("softmax", c.shape), c.large, dtypes, func(m *maker, d tensor.DType) []*ir.Value {
			x := m.normal(d, c.shape...)
			return values(m.Softmax(x, 1), m.LogSoftmax(x, 1), m.Softmax(x, 0))
		})
		t.each(fmt.Sprint("layer norm", c.shape), c.large, dtypes, func(m *maker, d tensor.DType) []*ir.Value {
			sum := m.Add(m.stepped(d, c.shape...), m.stepped(d, c.shape...))
			scaled := m.Mul(m.Standardize(sum, []int{1}, 1e-5), m.Widen(m.weight(d, c.shape[1])))
			return values(m.Cast(m.Add(scaled, m.Widen(m.weight(d, c.shape[1]))), d), sum)
		})
	}
	t.each("softmax of extremes", small, floatTypes, func(m *maker, d tensor.DType) []*ir.Value {
		return values(m.Softmax(m.input(tensor.Of(tensor.Shape{5, 3},
			1000, 1001, 999, -inf, 0, 1, -inf, -inf, -inf, 1, nan, 2, 1, inf, 2).Cast(d)), 1))
	})
}

func (t *table) addScans() {
	t.each("scan", small, numberTypes, func(m *maker, d tensor.DType) []*ir.Value {
		return values(m.Scan(ir.Sum, m.spoiled(d, 12, 37), 1), m.Scan(ir.Sum, m.Flip(m.stepped(d, 9, 4), 0), 0), m.Scan(ir.Product, m.signs(d, 2, 300), 1))
	})
	for _, c := range []sized{
		{small, tensor.Shape{3, 1}}, {small, tensor.Shape{2, 1025}},
		{large, tensor.Shape{1, 300001}}, {large, tensor.Shape{3, 32768}}, {large, tensor.Shape{70001, 2}},
	} {
		t.each(fmt.Sprint("scan", c.shape), c.large, types(f32, tensor.Int64), func(m *maker, d tensor.DType) []*ir.Value {
			x := m.stepped(d, c.shape...)
			return values(m.Scan(ir.Sum, x, 1), m.Scan(ir.Sum, x, 0))
		})
	}
}

func (t *table) addSegments() {
	starts := func(m *maker, rows ...int32) *ir.Value { return m.input(tensor.Of(tensor.Shape{len(rows)}, rows...)) }
	t.each("segment_reduce", small, types(f32, tensor.Float64, tensor.Int32, tensor.Int64), func(m *maker, d tensor.DType) []*ir.Value {
		x, odd := m.stepped(d, 70, 37), starts(m, -3, 1, 1, 44, 45, 69, 99, 5)
		return values(m.SegmentReduce(ir.Sum, x, odd), m.SegmentReduce(ir.Largest, m.spoiled(d, 70, 3), odd),
			m.SegmentReduce(ir.Smallest, m.Transpose(x, 1, 0), m.Slice(odd, 0, 0, 4, 2)), m.SegmentReduce(ir.Product, m.signs(d, 300, 1), starts(m, 0, 7, 300)))
	})
	t.add("segment_reduce/bool", small, func(m *maker) []*ir.Value {
		x, bounds := m.normal(tensor.Bool, 9, 5), starts(m, 0, 1, 1, 3, 9)
		return values(m.SegmentReduce(ir.Largest, x, bounds), m.SegmentReduce(ir.Smallest, x, bounds))
	})
	t.add("segment_reduce/wide", large, func(m *maker) []*ir.Value {
		return values(m.SegmentReduce(ir.Sum, m.stepped(f32, 1100, 2500), starts(m, 0, 512, 520, 1033, 1033)))
	})
}

func (t *table) addSorts() {
	t.each("argsort", small, allTypes, func(m *maker, d tensor.DType) []*ir.Value {
		x := m.Concat(1, m.Broadcast(m.input(edges(d)), tensor.Shape{3, edges(d).Len()}), m.spoiled(d, 3, 20), m.normal(d, 3, 9))
		return values(m.ArgSort(x, 1, x.Shape[1], false), m.ArgSort(x, 1, x.Shape[1], true), m.ArgSort(x, 1, 5, true), m.ArgSort(x, 0, 2, false))
	})
	for _, c := range []struct {
		sized
		keep int
	}{
		{sized{small, tensor.Shape{4, 1}}, 1}, {sized{small, tensor.Shape{2, 256}}, 256}, {sized{small, tensor.Shape{2, 700}}, 1}, {sized{small, tensor.Shape{2, 1500}}, 10},
		{sized{large, tensor.Shape{1, 50001}}, 50001}, {sized{large, tensor.Shape{3, 4097}}, 4097}, {sized{large, tensor.Shape{9001, 5}}, 3},
		{sized{large, tensor.Shape{1, 100000}}, 10}, {sized{large, tensor.Shape{8, 9000}}, 100}, {sized{large, tensor.Shape{1, 40000}}, 3000},
	} {
		dtypes := types(f16, f32, tensor.Int64, tensor.Bool)
		if c.large {
			dtypes = types(f16, tensor.Int64)
			if c.keep <= 100 {
				dtypes = types(f16, f32)
			}
		}
		t.each(fmt.Sprint("top", c.keep, "of", c.shape), c.large, dtypes, func(m *maker, d tensor.DType) []*ir.Value {
			x := m.normal(d, c.shape...)
			best := m.ArgSort(x, 1, c.keep, true)
			return values(best, m.GatherElements(x, best, 1), m.ArgSort(m.spoiled(d, c.shape...), 1, c.keep, d == f16))
		})
	}
	// Rows of an odd length start inside a vector, and few distinct values tie across a long row's parts.
	t.each("top of ties", large, types(f16, tensor.Int8, tensor.Float64), func(m *maker, d tensor.DType) []*ir.Value {
		x := m.input(filled(d, tensor.Shape{3, 40001}, func(int) float64 { return math.Round(m.rng.NormFloat64()) }))
		same := m.input(filled(d, tensor.Shape{20003, 2}, func(int) float64 { return 127 }))
		return values(m.ArgSort(x, 1, 32, true), m.ArgSort(x, 1, 7, false), m.ArgSort(same, 0, 9, false))
	})
	t.add("top of rising values", large, func(m *maker) []*ir.Value {
		return values(m.ArgSort(m.input(filled(f32, tensor.Shape{70000}, func(i int) float64 { return float64(i / 3) })), 0, 16, true))
	})
}
