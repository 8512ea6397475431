package main

import (
	"math"

	"github.com/mmcloughlin/avo/reg"
)

func (g *gen) folds() {
	infinity := float32(math.Inf(1))
	g.fold("sum", 0, false, g.add, nil)
	g.fold("dot", 0, true, g.add, nil)
	g.fold("smallest", infinity, false, g.minimum, nil)
	// The minimum takes fewer instructions to get NaN and the zeros right.
	g.fold("largest", -infinity, false, g.minimum, g.neg)
	if g.isa == neon {
		return
	}
	g.find()
	g.firstDown("argmax_down", false)
	g.firstDown("argmin_down", true)
}

// find writes the routine behind vec.Set's Find, for whole vectors. It returns the start of the vector in which the search ends.
func (g *gen) find() {
	g.function("find", "(x Tile, cols int, limit float32, sign uint32) (at int)")
	x, left := g.get(g.Param("x").Field("P")), g.get(g.Param("cols"))
	sign := value{g.spread(single, inMemory(g.Param("sign")))}
	limit := g.apply(g.VXORPS, value{g.spread(single, inMemory(g.Param("limit")))}, sign)
	found := g.newLabel("found")
	g.while(left, g.lanes(), func() {
		beyond := g.compare(notLessEqual, g.apply(g.VXORPS, sign, value{at(x, 0)}), limit)[0]
		if g.hasMasks() {
			g.KORTESTW(beyond, beyond)
		} else {
			g.VTESTPS(beyond, beyond)
		}
		g.JNE(found)
		g.ADDQ(U8(g.bytes), x)
	})
	g.mark(found)
	passed := g.get(g.Param("cols"))
	g.SUBQ(left, passed)
	g.Store(passed, g.Return("at"))
	g.end()
}

// firstDown writes a routine that sets each element of dst to the first row in which that column of x has its best
// value, as a float32. Where the column has a NaN it gives a NaN. cols is a multiple of the lanes.
func (g *gen) firstDown(name string, smallest bool) {
	g.function(name, "(dst, x Tile, rows, cols int)")
	dst, top, cols := g.get(g.Param("dst").Field("P")), g.get(g.Param("x").Field("P")), g.get(g.Param("cols"))
	for _, vectors := range []int{2, 1} {
		g.while(cols, vectors*g.lanes(), func() {
			x, row := g.clone(top), g.filled(0, 1)
			best, first, spoilt := g.load(g.vectorsAt(x, vectors)), g.filled(0, vectors), g.filled(0, vectors)
			g.while(g.get(g.Param("rows")), 1, func() {
				rival := g.load(g.vectorsAt(x, vectors))
				predicate, choose := uint8(greater), g.VMAXPS
				if smallest {
					predicate, choose = less, g.VMINPS
				}
				update(g.VMAXPS, first, first, g.and(g.lanesOf(g.compare(predicate, rival, best)), row))
				update(choose, best, best, rival)
				update(g.VORPS, spoilt, spoilt, g.lanesOf(g.compare(unordered, rival, rival)))
				update(g.VADDPS, row, row, g.number(1))
				g.ADDQ(inMemory(g.Param("x").Field("Row")), x)
			})
			for n, v := range g.or(first, spoilt) {
				g.VMOVUPS(v, at(dst, n*g.bytes))
			}
			g.ADDQ(U32(vectors*g.bytes), dst)
			g.ADDQ(U32(vectors*g.bytes), top)
		})
	}
	g.end()
}

// fold writes a routine that combines each row of x, whose elements are
// neighbours, into the first element of that row of dst. With products, it sums
// those with the first row of y. A mirror is applied to all that is read and written.
func (g *gen) fold(name string, identity float32, products bool, combine func(x, y value) value, mirror func(value) value) {
	const together = 4
	if products {
		g.function(name, "(dst, x, y Tile, rows, cols int)")
	} else {
		g.function(name, "(dst, x Tile, rows, cols int)")
	}
	if mirror == nil {
		mirror = func(x value) value { return x }
	}
	mask, start := g.tailMask(inMemory(g.Param("cols"))), g.load(g.number(identity))
	dst, row := g.get(g.Param("dst").Field("P")), g.get(g.Param("x").Field("P"))
	g.while(g.get(g.Param("rows")), 1, func() {
		x, y, left := g.clone(row), reg.Register(nil), g.get(g.Param("cols"))
		if products {
			y = g.get(g.Param("y").Field("P"))
		}
		var totals value
		for range together {
			totals = append(totals, g.load(mirror(start))...)
		}
		take := func(count int, read func(from reg.Register) value) {
			if products {
				g.addProduct(totals[:count], read(x), read(y))
			} else {
				update(g.VMOVUPS, totals[:count], combine(totals[:count], mirror(read(x))))
			}
		}
		for _, count := range []int{together, 1} {
			g.while(left, count*g.lanes(), func() {
				take(count, func(from reg.Register) (v value) {
					for n := range count {
						v = append(v, g.read(single, at(from, n*g.bytes)))
					}
					g.ADDQ(U32(count*g.bytes), from)
					return v
				})
			})
		}
		g.unlessZero(left, func() {
			take(1, func(from reg.Register) value { return g.where(value{mask}, g.loadMasked(at(from, 0), mask), start) })
		})
		total := combine(totals[:2], totals[2:])
		total = g.acrossLanes(combine(total[:1], total[1:]), combine)
		total = mirror(combine(total, mirror(value{g.spread(single, at(dst, 0))})))
		g.VMOVSS(total[0].(reg.VecVirtual).AsX(), at(dst, 0))
		g.ADDQ(inMemory(g.Param("dst").Field("Row")), dst)
		g.ADDQ(inMemory(g.Param("x").Field("Row")), row)
	})
	g.end()
}

// Orders of four lanes.
const swapHalves, swapNeighbours = 0b01_00_11_10, 0b10_11_00_01

// acrossLanes combines all lanes of a vector into the first.
func (g *gen) acrossLanes(v value, combine func(x, y value) value) value {
	if g.hasMasks() {
		v = combine(v, g.apply(g.VSHUFF32X4, v, v, immediate(swapHalves)))
		v = combine(v, g.apply(g.VSHUFF32X4, v, v, immediate(swapNeighbours)))
	} else if g.isa == avx2 {
		upper := g.YMM()
		g.VEXTRACTF128(U8(1), v[0], upper.AsX())
		v = combine(v, value{upper})
	}
	v = combine(v, g.apply(g.VPERMILPS, v, immediate(swapHalves)))
	return combine(v, g.apply(g.VPERMILPS, v, immediate(swapNeighbours)))
}
