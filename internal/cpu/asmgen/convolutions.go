package main

import (
	"math"
	"slices"

	"github.com/mmcloughlin/avo/reg"
)

// windowKernel writes a routine that vec.Windows describes.
type windowKernel struct {
	*gen
	// pixels is the most in a block of two vectors of channels.
	pixels   int
	identity float32
	// take returns what brings one tap's x into a pixel's results. It is called once for each tap.
	take func(tap reg.Register, vectors int) func(results, x value)
}

func (g *gen) windows() {
	k := windowKernel{gen: g, pixels: 7} // with the weights they fill AVX2's registers
	k.take = func(tap reg.Register, vectors int) func(results, x value) {
		start := g.clone(at(tap, 8))
		g.ADDQ(k.field("Weights"), start)
		weights := g.load(g.vectorsAt(start, vectors))
		return func(sums, x value) { g.addProduct(sums, weights, x) }
	}
	k.write("depthwise")

	k.pixels, k.identity = 4, float32(math.Inf(-1))
	k.take = func(reg.Register, int) func(results, x value) {
		return func(largest, x value) {
			for n := range x {
				update(g.VMOVAPS, largest[n:n+1], g.maximum(largest[n:n+1], g.load(x[n:n+1])))
			}
		}
	}
	k.write("max_pool")
}

func (k windowKernel) field(name string) Mem { return inMemory(k.Param("w").Field(name)) }

func (k windowKernel) write(name string) {
	k.function(name, "(w Windows)")
	for _, vectors := range []int{2, 1} {
		k.while(k.field("Channels"), vectors*k.lanes(), func() {
			dst, x, pixels := k.clone(k.field("Dst")), k.clone(k.field("X")), k.clone(k.field("Pixels"))
			for _, count := range slices.Compact([]int{k.pixels, 4, 2, 1}) {
				k.while(pixels, count, func() { k.block(dst, x, count, vectors) })
			}
			advance := func(pointer string) { k.ADDQ(U32(vectors*k.bytes), k.field(pointer)) }
			advance("Dst")
			advance("X")
			advance("Weights")
			k.unlessZero(k.field("Bias"), func() { advance("Bias") })
		})
	}
	k.end()
}

// block moves dst and x past its pixels.
func (k windowKernel) block(dst, x reg.Register, pixels, vectors int) {
	results := make([]value, pixels)
	for i := range results {
		results[i] = k.filled(k.identity, vectors)
	}
	taps := k.Param("w").Field("Taps")
	tap, step := k.get(taps.Base()), k.clone(k.field("XStep"))
	k.while(k.get(taps.Len()), 1, func() {
		from, take := k.clone(at(tap, 0)), k.take(tap, vectors)
		k.ADDQ(x, from)
		for _, pixel := range results {
			take(pixel, k.vectorsAt(from, vectors))
			k.ADDQ(step, from)
		}
		k.ADDQ(U8(16), tap)
	})
	k.unlessZero(k.field("Bias"), func() {
		bias := k.load(k.vectorsAt(k.clone(k.field("Bias")), vectors))
		for _, pixel := range results {
			update(k.VADDPS, pixel, pixel, bias)
		}
	})
	k.reluIf(k.field("Relu"), k.VMAXPS, results)
	for _, pixel := range results {
		for n, to := range k.vectorsAt(dst, vectors) {
			k.VMOVUPS(pixel[n], to)
		}
		k.ADDQ(k.field("DstStep"), dst)
		k.ADDQ(step, x)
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
