package backendtest

import (
	"fmt"
	"math"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

func quantizedCases() []Case {
	var t table
	t.addDequantize()
	t.addWeightOnlyProducts()
	t.addIntProducts()
	t.addIntConvs()
	t.addQDQ()
	return t
}

const (
	u8 = tensor.Uint8
	i8 = tensor.Int8
)

// coding describes quantised weights. Without a dtype of zero points, they are symmetric.
type coding struct {
	bits         int
	codes, zeros tensor.DType
}

func (c coding) String() string {
	if c.zeros == 0 {
		return fmt.Sprintf("%d bits of %v, symmetric", c.bits, c.codes)
	}
	return fmt.Sprintf("%d bits of %v less %v", c.bits, c.codes, c.zeros)
}

var codings = []coding{{4, u8, 0}, {4, u8, u8}, {4, i8, i8}, {4, u8, f32}, {8, i8, 0}, {8, u8, u8}, {2, u8, u8}}

func (m *maker) dequantized(d tensor.DType, c coding, shape tensor.Shape, block ...int) *ir.Value {
	blocks := make(tensor.Shape, len(shape))
	for axis, size := range shape {
		blocks[axis] = (size + block[axis] - 1) / block[axis]
	}
	levels, middle := 1<<c.bits, 0.0
	if c.codes == u8 {
		middle = float64(levels / 2)
	}
	scale := m.Weight(ir.NewWeight(filled(d, blocks, func(int) float64 { return (1 + m.rng.Float64()) / float64(levels) })))
	zero := m.Scalar(c.codes, middle)
	if c.zeros != 0 {
		zero = m.Weight(ir.NewWeight(filled(c.zeros, blocks, func(int) float64 { return middle + float64(m.rng.IntN(3*levels)-levels)/8 })))
	}
	codes := m.weight(c.codes, (shape.Elements()*c.bits+7)/8)
	return m.Dequantize(codes, scale, zero, shape, ir.DequantizeAttr{Bits: c.bits, Block: block})
}

func (t *table) addDequantize() {
	for _, c := range codings {
		t.add(fmt.Sprint("dequantize/", c), small, func(m *maker) []*ir.Value {
			shape := tensor.Shape{5, 7, 9}
			return values(m.dequantized(f32, c, shape, 5, 7, 9), m.dequantized(f16, c, shape, 5, 1, 9),
				m.Add(m.dequantized(f32, c, shape, 1, 1, 4), m.stepped(f32, 9)), m.dequantized(f32, c, tensor.Shape{8, 12}, 2, 4))
		})
		t.add(fmt.Sprint("dequantize/gather/", c), small, func(m *maker) []*ir.Value {
			return values(m.Gather(m.dequantized(f32, c, tensor.Shape{11, 64}, 1, 16), m.indices(11, 2, 3), 0),
				m.Gather(m.dequantized(f16, c, tensor.Shape{11, 21}, 4, 1), m.indices(11, 5), 0),
				m.Gather(m.dequantized(f32, c, tensor.Shape{6, 40}, 1, 16), m.indices(40, 7), 1))
		})
	}
}

func (t *table) addWeightOnlyProducts() {
	// byRows has the weights as MatMulNBits does: a row for each column of the result, filled to whole blocks.
	byRows := func(m *maker, d tensor.DType, c coding, k, n, block int) *ir.Value {
		rows := m.dequantized(d, c, tensor.Shape{n, (k + block - 1) / block * block}, 1, block)
		return m.Transpose(m.Slice(rows, 1, 0, k, 1), 1, 0)
	}
	for _, c := range codings {
		t.add(fmt.Sprint("dequantize/matmul/", c), small, func(m *maker) (outputs []*ir.Value) {
			for _, y := range values(byRows(m, f32, c, 64, 40, 32), byRows(m, f32, c, 41, 19, 16), m.dequantized(f32, c, tensor.Shape{37, 21}, 37, 1)) {
				outputs = append(outputs, m.MatMul(m.normal(f32, 1, y.Shape[0]), y), m.MatMul(m.normal(f32, 9, y.Shape[0]), y))
			}
			return outputs
		})
	}
	t.add("dequantize/matmul/not finite", small, func(m *maker) []*ir.Value {
		y := byRows(m, f32, codings[1], 64, 20, 32)
		return values(m.MatMul(m.input(m.sprinkle(m.noise(f32, tensor.Shape{1, 64}), 1, inf)), y),
			m.MatMul(m.input(m.sprinkle(m.noise(f32, tensor.Shape{3, 64}), 2, nan, -inf)), y))
	})
	// Each block of x is of 16-bit integers and reaches their limit, so rounding it loses nothing.
	t.add("dequantize/matmul/rounded inputs", small, func(m *maker) (outputs []*ir.Value) {
		for _, block := range []int{16, 32, 512} {
			rows := m.dequantized(f32, codings[1], tensor.Shape{37, 1024}, 1, block)
			rows = m.Dequantize(rows.Args[0], rows.Args[1], rows.Args[2], rows.Shape, ir.DequantizeAttr{Bits: 4, Block: []int{1, block}, RoundsInputs: true})
			x := filled(f32, tensor.Shape{1, 1000}, func(i int) float64 {
				if i%16 == 0 {
					return float64(i/block%3) * math.MaxInt16
				}
				return float64(i / block % 3 * (m.rng.IntN(2*math.MaxInt16) - math.MaxInt16))
			})
			outputs = append(outputs, m.MatMul(m.input(x), m.Transpose(m.Slice(rows, 1, 0, 1000, 1), 1, 0)))
		}
		return outputs
	})
	t.each("dequantize/matmul/forms", small, types(f16, f32), func(m *maker, d tensor.DType) []*ir.Value {
		c, x := codings[1], m.normal(d, 3, 48)
		return values(m.Relu(m.Add(m.MatMul(x, byRows(m, d, c, 48, 35, 16)), m.weight(d, 35))),
			m.MatMul(m.transposed(d, 2, 48), m.dequantized(d, c, tensor.Shape{48, 20}, 48, 20)),
			m.MatMul(x, m.dequantized(d, c, tensor.Shape{48, 20}, 1, 8)), m.MatMul(x, m.dequantized(d, c, tensor.Shape{48, 20}, 12, 8)),
			m.MatMul(x, m.Slice(byRows(m, d, c, 48, 40, 16), 1, 7, 20, 1)), m.MatMul(x, m.Slice(byRows(m, d, c, 64, 20, 16), 0, 8, 48, 1)),
			m.MatMul(x, m.Cast(byRows(m, f32, c, 48, 20, 16), d)), m.MatMul(m.Transpose(byRows(m, d, c, 48, 20, 16), 1, 0), m.normal(d, 48, 3)))
	})
	// The projections of one input are merged where their codings are alike.
	for _, pair := range [][2]coding{{codings[0], codings[0]}, {codings[1], codings[2]}, {codings[0], codings[4]}} {
		t.each(fmt.Sprint("dequantize/merged/", pair), large, types(f16, f32), func(m *maker, d tensor.DType) []*ir.Value {
			x := m.Mul(m.normal(d, 3, 64), m.Scalar(d, 0.25))
			project := func(c coding, columns int) *ir.Value { return m.MatMul(x, byRows(m, d, c, 64, columns, 32)) }
			heads := func(c coding, count int) *ir.Value {
				return m.Transpose(m.Reshape(project(c, 8*count), tensor.Shape{1, 3, count, 8}), 0, 2, 1, 3)
			}
			attended := m.Attention(heads(pair[0], 2), heads(pair[1], 1), heads(pair[0], 1), nil, ir.AttentionAttr{Scale: 0.25})
			return values(attended, m.Mul(m.Apply(ir.Sigmoid, project(pair[0], 32)), project(pair[1], 32)))
		})
	}
	for _, c := range []coding{codings[0], codings[1], codings[4]} {
		for _, s := range [][4]int{{1, 1024, 520, 32}, {4, 640, 136, 128}, {150, 832, 72, 64}} {
			t.each(fmt.Sprint("dequantize/matmul", s, "/", c), large, types(f16, f32), func(m *maker, d tensor.DType) []*ir.Value {
				return values(m.Add(m.MatMul(m.normal(d, s[0], s[1]), byRows(m, d, c, s[1], s[2], s[3])), m.normal(d, s[0], s[2])))
			})
		}
	}
}

var bytePairs = [][2]tensor.DType{{u8, i8}, {i8, i8}, {u8, u8}, {i8, u8}}

func (t *table) addIntProducts() {
	product := func(m *maker, d [2]tensor.DType, rows, k, n int) *ir.Value {
		return m.IntMatMul(m.normal(d[0], rows, k), m.weight(d[1], k, n), m.normal(d[0]), m.weight(d[1], n))
	}
	for _, d := range bytePairs {
		t.add(fmt.Sprint("int matmul", d), small, func(m *maker) []*ir.Value {
			return values(product(m, d, 13, 21, 7), product(m, d, 1, 66, 35), product(m, d, 7, 1, 17),
				m.IntMatMul(m.transposed(d[0], 9, 24), m.weight(d[1], 24, 16), nil, nil),
				m.IntMatMul(m.normal(d[0], 2, 5, 24), m.normal(d[1], 24, 18), m.Int(d[0], 3), m.normal(d[1])))
		})
		// Sums of pairs of these saturate 16 bits.
		t.add(fmt.Sprint("int matmul/extremes", d), small, func(m *maker) []*ir.Value {
			extremes := func(d tensor.DType, shape ...int) *tensor.Tensor {
				return filled(d, shape, func(int) float64 { return float64(m.rng.IntN(2))*1000 - 500 })
			}
			x, y := m.input(extremes(d[0], 8, 64)), m.Weight(ir.NewWeight(extremes(d[1], 64, 24)))
			return values(m.IntMatMul(x, y, nil, nil), m.IntMatMul(x, y, m.input(extremes(d[0])), m.Const(extremes(d[1], 24))))
		})
	}
	t.add("int matmul/large", large, func(m *maker) []*ir.Value {
		return values(product(m, bytePairs[0], 170, 1601, 75), product(m, bytePairs[1], 3, 2100, 530))
	})
}

// intConvs holds the shapes of an image and of weights, and a stride, a dilation, a padding and the number of groups.
var intConvs = []struct {
	large                          bool
	x, weights                     tensor.Shape
	stride, dilation, edge, groups int
}{
	{small, tensor.Shape{2, 6, 7, 8}, tensor.Shape{19, 3, 3, 8}, 1, 1, 1, 1},
	{small, tensor.Shape{1, 11, 12, 3}, tensor.Shape{8, 5, 5, 3}, 2, 1, 2, 1},
	{small, tensor.Shape{1, 5, 5, 12}, tensor.Shape{20, 1, 1, 12}, 1, 1, 0, 1},
	{small, tensor.Shape{1, 5, 6, 12}, tensor.Shape{20, 1, 1, 12}, 2, 1, 0, 1},
	{small, tensor.Shape{1, 7, 7, 15}, tensor.Shape{6, 2, 3, 5}, 1, 2, 1, 3},
	{small, tensor.Shape{2, 7, 9, 21}, tensor.Shape{21, 3, 3, 1}, 1, 1, 1, 21},
	{small, tensor.Shape{1, 9, 9, 32}, tensor.Shape{32, 5, 5, 1}, 2, 1, 2, 32},
	{small, tensor.Shape{1, 6, 6, 4}, tensor.Shape{8, 3, 3, 1}, 1, 1, 1, 4},
	{small, tensor.Shape{2, 17, 6}, tensor.Shape{9, 3, 6}, 1, 1, 1, 1},
	{small, tensor.Shape{1, 4, 4, 5, 2}, tensor.Shape{5, 2, 2, 2, 2}, 1, 1, 1, 1},
	{large, tensor.Shape{2, 13, 15, 64}, tensor.Shape{72, 3, 3, 64}, 1, 1, 1, 1},
	{large, tensor.Shape{1, 14, 14, 200}, tensor.Shape{40, 3, 3, 200}, 2, 1, 1, 1},
	{large, tensor.Shape{1, 30, 31, 144}, tensor.Shape{144, 3, 3, 1}, 1, 1, 1, 144},
}

func (t *table) addIntConvs() {
	for i, c := range intConvs {
		d := bytePairs[i%len(bytePairs)]
		t.add(fmt.Sprint("int conv", c.x, c.weights, c.stride), c.large, func(m *maker) []*ir.Value {
			each := func(n int) []int { return slices.Repeat([]int{n}, len(c.x)-2) }
			attr := ir.ConvAttr{Strides: each(c.stride), Dilations: each(c.dilation), Before: each(c.edge), After: each(c.edge), Groups: c.groups}
			x := m.normal(d[0], c.x...)
			return values(m.IntConv(x, m.weight(d[1], c.weights...), m.normal(d[0]), m.weight(d[1], c.weights[0]), attr),
				m.IntConv(x, m.weight(i8, c.weights...), m.Int(d[0], 77), nil, attr))
		})
	}
}

// addQDQ has scales that are powers of two, so that floats and integers round nowhere, and agree on each tie.
func (t *table) addQDQ() {
	t.each("qdq", small, types(u8, i8), func(m *maker, d tensor.DType) []*ir.Value {
		number := func(n float64) *ir.Value { return m.Scalar(f32, n) }
		low := ir.Largest.Identity(d).Float(0)
		dequantize := func(x *ir.Value, scale, zero float64) *ir.Value {
			return m.Mul(m.Sub(m.Cast(x, f32), number(low+zero)), number(scale))
		}
		quantize := func(x *ir.Value, scale, zero float64) *ir.Value {
			levels := m.Add(m.Apply(ir.Round, m.Div(x, number(scale))), number(low+zero))
			return m.Cast(m.Min(m.Max(levels, number(low)), number(low+255)), d)
		}
		weights := func(shape ...int) *ir.Value {
			block, blocks := slices.Clone(shape), slices.Repeat([]int{1}, len(shape))
			block[0], blocks[0] = 1, shape[0]
			scale := m.Const(filled(f32, blocks, func(i int) float64 { return 1 / float64(int(64)<<(i%2)) }))
			return m.Dequantize(m.weight(i8, shape...), scale, nil, shape, ir.DequantizeAttr{Bits: 8, Block: block})
		}
		attr := ir.ConvAttr{Strides: []int{1, 1}, Dilations: []int{1, 1}, Before: []int{1, 1}, After: []int{1, 1}, Groups: 1}
		x := dequantize(m.normal(d, 1, 20, 5, 6), 0.25, 131)
		bias := m.Weight(ir.NewWeight(m.steps(f32, tensor.Shape{20, 1, 1})))
		y := dequantize(quantize(m.Add(m.Conv(x, weights(20, 20, 3, 3), attr), bias), 2, 120), 2, 120)
		z := quantize(m.Relu(m.Add(y, x)), 0.5, 0)
		rows := m.Reshape(dequantize(z, 0.5, 0), tensor.Shape{-1, 30})
		return values(z, quantize(m.MatMul(rows, m.Transpose(weights(11, 30), 1, 0)), 8, 128))
	})
}

func stepWeightOnly(g *generator) *ir.Value {
	x, _ := g.withAxis(ir.Softmax)
	k, n := x.Shape[x.Rank()-1], g.between(17, 40)
	return g.MatMul(x, g.dequantized(x.DType, pick(g, codings), tensor.Shape{max(k, 1), n}, pick(g, []int{2, 16, 1 << 20}), 1))
}

func stepIntProduct(g *generator) *ir.Value {
	d := pick(g, bytePairs)
	x := g.Cast(g.ofRank(ir.Cast, 3), d[0])
	channels, filters := x.Shape[2], g.between(1, 20)
	if g.chance(0.5) {
		return g.IntMatMul(x, g.fresh(d[1], tensor.Shape{channels, filters}), g.normal(d[0]), g.weight(d[1], filters))
	}
	attr := ir.ConvAttr{Strides: []int{g.between(1, 2)}, Dilations: []int{1}, Before: []int{1}, After: []int{g.between(1, 2)}, Groups: 1}
	return g.IntConv(x, g.fresh(d[1], tensor.Shape{filters, g.between(1, 3), channels}), g.normal(d[0]), g.weight(d[1], filters), attr)
}
