package main

import "github.com/mmcloughlin/avo/reg"

// depthwise writes the routine that vec.Windows describes. It takes blocks of
// pixels by vectors of channels, as wide as the channels allow.
func (g *gen) depthwise() {
	g.function("depthwise", "(w Windows)")
	field := func(name string) Mem { return inMemory(g.Param("w").Field(name)) }
	accumulators := g.bytes / 4
	for _, vectors := range []int{4, 2, 1} {
		g.while(field("Channels"), vectors*g.lanes(), func() {
			dst, x, pixels := g.clone(field("Dst")), g.clone(field("X")), g.clone(field("Pixels"))
			for count := min(accumulators/vectors, 8); count > 0; count /= 2 {
				g.while(pixels, count, func() { g.depthwiseBlock(dst, x, count, vectors) })
			}
			advance := func(pointer string) { g.ADDQ(U32(vectors*g.bytes), field(pointer)) }
			advance("Dst")
			advance("X")
			advance("Weights")
			g.unlessZero(field("Bias"), func() { advance("Bias") })
		})
	}
	g.end()
}

// depthwiseBlock moves dst and x past its pixels.
func (g *gen) depthwiseBlock(dst, x reg.Register, pixels, vectors int) {
	w := g.Param("w")
	field := func(name string) Mem { return inMemory(w.Field(name)) }
	sums := g.zeros(pixels, vectors)
	tap, step := g.get(w.Field("Taps").Base()), g.clone(field("XStep"))
	g.while(g.get(w.Field("Taps").Len()), 1, func() {
		from, weightsAt := g.clone(at(tap, 0)), g.clone(at(tap, 8))
		g.ADDQ(x, from)
		g.ADDQ(field("Weights"), weightsAt)
		weights := g.load(g.vectorsAt(weightsAt, vectors))
		for _, pixel := range sums {
			g.addProduct(pixel, weights, g.vectorsAt(from, vectors))
			g.ADDQ(step, from)
		}
		g.ADDQ(U8(16), tap)
	})
	g.unlessZero(field("Bias"), func() {
		bias := g.load(g.vectorsAt(g.clone(field("Bias")), vectors))
		for _, pixel := range sums {
			update(g.VADDPS, pixel, pixel, bias)
		}
	})
	g.reluIf(field("Relu"), g.VMAXPS, sums)
	for _, pixel := range sums {
		for n, to := range g.vectorsAt(dst, vectors) {
			g.VMOVUPS(pixel[n], to)
		}
		g.ADDQ(field("DstStep"), dst)
		g.ADDQ(step, x)
	}
}

// Winograd's F(4, 3) with the points 0, ±near, ±far and infinity, as vec.WinogradPoints has them.
const (
	near = 0.625
	far  = 1.5
)

// winograd writes both transforms along one axis. Each row of dst is a
// combination of the six rows of x, and cols is a multiple of the lanes.
func (g *gen) winograd() {
	// plus returns x + factor*y, and leaves both as they are.
	plus := func(x value, factor float32, y value) value { return g.addProduct(g.load(x), y, g.number(factor)) }
	g.transform("winograd_in", func(d []value, put func(value)) {
		const product, sum = near * near * far * far, near*near + far*far
		put(g.addProduct(plus(d[4], -sum, d[2]), d[0], g.number(product)))
		for _, points := range [][2]float32{{near, far}, {far, near}} {
			even, odd := plus(d[4], -points[1]*points[1], d[2]), plus(d[3], -points[1]*points[1], d[1])
			put(plus(even, points[0], odd))
			put(g.addProduct(even, odd, g.number(-points[0])))
		}
		put(g.addProduct(g.addProduct(d[5], d[3], g.number(-sum)), d[1], g.number(product)))
	})
	g.transform("winograd_out", func(m []value, put func(value)) {
		nearEven, nearOdd, farEven, farOdd := g.add(m[1], m[2]), g.sub(m[1], m[2]), g.add(m[3], m[4]), g.sub(m[3], m[4])
		put(g.add(g.add(nearEven, farEven), m[0]))
		put(g.addProduct(g.mul(nearOdd, g.number(near)), farOdd, g.number(far)))
		put(g.addProduct(g.mul(nearEven, g.number(near*near)), farEven, g.number(far*far)))
		put(g.addProduct(g.addProduct(m[5], nearOdd, g.number(near*near*near)), farOdd, g.number(far*far*far)))
	})
}

func (g *gen) transform(name string, combine func(rows []value, put func(value))) {
	g.function(name, "(dst, x Tile, cols int)")
	tile := func(name string) (start, row reg.Register) {
		return g.get(g.Param(name).Field("P")), g.get(g.Param(name).Field("Row"))
	}
	dst, dstRow := tile("dst")
	x, xRow := tile("x")
	g.while(g.get(g.Param("cols")), g.lanes(), func() {
		from, to := g.clone(x), g.clone(dst)
		rows := make([]value, 6)
		for i := range rows {
			rows[i] = g.load(value{at(from, 0)})
			g.ADDQ(xRow, from)
		}
		combine(rows, func(v value) {
			g.VMOVUPS(v[0], at(to, 0))
			g.ADDQ(dstRow, to)
		})
		g.ADDQ(U8(g.bytes), x)
		g.ADDQ(U8(g.bytes), dst)
	})
	g.end()
}
