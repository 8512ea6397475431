package main

import (
	"math"

	"github.com/mmcloughlin/avo/reg"
)

// attention writes the routines of vec.Softmax.
func (g *gen) attention() {
	g.fold("highest", float32(math.Inf(-1)), false, func(x, y value) value { return g.apply(g.VMAXPS, x, y) }, nil)
	g.powers()
}

func (g *gen) powers() {
	g.function("powers", "(totals, x, highest Tile, rows, cols int)")
	field := func(tile, name string) Mem { return inMemory(g.Param(tile).Field(name)) }
	mask := g.tailMask(inMemory(g.Param("cols")))
	totals, row, highest := g.clone(field("totals", "P")), g.clone(field("x", "P")), g.clone(field("highest", "P"))
	g.while(g.get(g.Param("rows")), 1, func() {
		x, left := g.clone(row), g.get(g.Param("cols"))
		total, top := value{g.zero()}, value{g.spread(single, at(highest, 0))}
		for _, count := range []int{g.together(), 1} {
			g.while(left, count*g.lanes(), func() {
				var scores value
				for n := range count {
					scores = append(scores, g.read(single, at(x, n*g.bytes)))
				}
				for n, power := range g.weight(g.sub(scores, top)) {
					g.VMOVUPS(power, at(x, n*g.bytes))
					update(g.VADDPS, total, total, value{power})
				}
				g.ADDQ(U32(count*g.bytes), x)
			})
		}
		g.unlessZero(left, func() {
			power := g.and(g.weight(g.sub(g.loadMasked(at(x, 0), mask), top)), g.lanesOf(value{mask}))
			g.storeMasked(power[0], mask, at(x, 0))
			update(g.VADDPS, total, total, power)
		})
		sum := g.add(g.acrossLanes(total, g.add), value{g.spread(single, at(totals, 0))})
		g.VMOVSS(sum[0].(reg.VecVirtual).AsX(), at(totals, 0))
		g.ADDQ(field("totals", "Row"), totals)
		g.ADDQ(field("x", "Row"), row)
		g.ADDQ(field("highest", "Row"), highest)
	})
	g.end()
}

// weight returns e^x where x is not above zero, and zero for what would be subnormal.
func (g *gen) weight(x value) value {
	x = g.atLeast(x, -88)
	n, power := g.split(x, math.Log2E, 0)
	return g.mul(g.expNearZero(g.lessLogs(x, n)), power)
}
