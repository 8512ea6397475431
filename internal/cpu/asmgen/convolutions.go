package main

import (
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// depthwise writes vec.Depthwise, for columns that are a multiple of the lanes.
func (g *gen) depthwise() {
	g.function("depthwise", "(dst, x, weights Tile, taps []Tap, rows, cols int)")
	dstRow, xRow := g.get(g.Param("dst").Field("Row")), g.get(g.Param("x").Field("Row"))
	pointer := func(tile string) Mem { return inMemory(g.Param(tile).Field("P")) }
	g.while(inMemory(g.Param("cols")), g.lanes(), func() {
		dst, x, rows := g.clone(pointer("dst")), g.clone(pointer("x")), g.get(g.Param("rows"))
		for _, count := range []int{8, 4, 1} {
			g.while(rows, count, func() {
				var sums value
				for range count {
					sums = append(sums, g.zero())
				}
				tap := g.get(g.Param("taps").Base())
				g.while(g.get(g.Param("taps").Len()), 1, func() {
					from, weightAt := g.clone(at(tap, 0)), g.clone(at(tap, 8))
					g.ADDQ(x, from)
					g.ADDQ(pointer("weights"), weightAt)
					weight := g.load(value{at(weightAt, 0)})
					for i := range sums {
						g.addProduct(sums[i:i+1], weight, value{stepped(from, xRow, i%2)})
						if i%2 == 1 && i+1 < count {
							g.LEAQ(stepped(from, xRow, 2), from)
						}
					}
					g.ADDQ(U8(16), tap)
				})
				for _, sum := range sums {
					g.VMOVUPS(sum, at(dst, 0))
					g.ADDQ(dstRow, dst)
					g.ADDQ(xRow, x)
				}
			})
		}
		for _, tile := range []string{"dst", "x", "weights"} {
			g.ADDQ(U8(g.bytes), pointer(tile))
		}
	})
	g.end()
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
