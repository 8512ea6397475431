package main

import (
	"math"

	"github.com/mmcloughlin/avo/reg"
)

// quantizing writes the routines between int32 and float32.
func (g *gen) quantizing() {
	three := []element{single, single, single}
	toFloat := func(x value) value { return g.apply(g.VCVTDQ2PS, x) }
	g.mapping("add_scale", single, three, func(x []value) value { return g.mul(toFloat(g.apply(g.VPADDD, x[0], x[1])), x[2]) })
	g.mapping("scale_add", single, three, func(x []value) value { return g.add(g.mul(toFloat(x[0]), x[1]), x[2]) })
	g.mapping("add_int32", single, three[:2], func(x []value) value { return g.apply(g.VPADDD, x[0], x[1]) })
	g.mapping("sub_int32", single, three[:2], func(x []value) value { return g.apply(g.VPSUBD, x[0], x[1]) })
	g.mapping("from_int32", single, three[:1], func(x []value) value { return toFloat(x[0]) })
}

// byteRoutines writes the routines that read or write int8 and uint8, with one scale and zero point for a whole tile.
func (g *gen) byteRoutines() {
	for _, t := range []struct {
		name               string
		signed             bool
		widen, narrow, max instruction
	}{{"uint8", false, g.VPMOVZXBD, g.VPACKUSWB, g.VPMAXUB}, {"int8", true, g.VPMOVSXBD, g.VPACKSSWB, g.VPMAXSB}} {
		g.quantize("quantize_"+t.name, t.signed, t.narrow, g.div)
		g.quantize("requantize_"+t.name, t.signed, t.narrow, func(x, _ value) value { return x })

		g.function("dequantize_"+t.name, "(dst, x Tile, rows, cols int, zero, scale float32)")
		zero, scale := g.parameter("zero"), g.parameter("scale")
		g.alongRows([]string{"dst", "x"}, []int{4, 1}, []int{4 * g.lanes(), g.lanes()}, func(rows []reg.Register, count int) {
			for i := 0; i < count; i += g.lanes() {
				g.VMOVUPS(g.mul(g.sub(g.apply(g.VCVTDQ2PS, g.apply(t.widen, value{at(rows[1], i)})), zero), scale)[0], at(rows[0], 4*i))
			}
		})

		g.function("max_"+t.name, "(dst, x, y Tile, rows, cols int)")
		g.alongRows([]string{"dst", "x", "y"}, []int{1, 1, 1}, []int{g.bytes}, func(rows []reg.Register, _ int) {
			g.VMOVUPS(g.apply(t.max, g.load(value{at(rows[1], 0)}), value{at(rows[2], 0)})[0], at(rows[0], 0))
		})
	}
	g.copyBytes()
}

func (g *gen) parameter(name string) value { return value{g.spread(single, inMemory(g.Param(name)))} }

// alongRows ends a routine over tiles of neighbouring elements of the given sizes. It
// calls f for each count of columns in turn, for as long as so many are left in the row.
func (g *gen) alongRows(tiles []string, sizes, counts []int, f func(rows []reg.Register, count int)) {
	g.while(g.get(g.Param("rows")), 1, func() {
		var rows []reg.Register
		for _, tile := range tiles {
			start := inMemory(g.Param(tile).Field("P"))
			rows = append(rows, g.clone(start))
			g.ADDQ(g.get(g.Param(tile).Field("Row")), start)
		}
		left := g.get(g.Param("cols"))
		for _, count := range counts {
			g.while(left, count, func() {
				f(rows, count)
				for i, row := range rows {
					g.ADDQ(U32(count*sizes[i]), row)
				}
			})
		}
	})
	g.end()
}

// quantize leaves rounding to the conversion, and clamping to the instructions that pack with saturation.
func (g *gen) quantize(name string, signed bool, narrow instruction, scaled func(x, scale value) value) {
	g.function(name, "(dst, x Tile, rows, cols int, scale float32, zero int32)")
	scale, limit, zero := g.parameter("scale"), g.load(g.number(math.MaxInt16)), g.parameter("zero")
	inOrder := func(packed value) value { return packed }
	if g.isa == avx2 { // packing works within the halves of a vector
		order, indices := g.YMM(), g.GP64()
		g.MOVQ(U64(0x0703060205010400), indices)
		g.VMOVQ(indices, order.AsX())
		g.VPMOVZXBD(order.AsX(), order)
		inOrder = func(packed value) value { return g.apply(g.VPERMD, value{order}, packed) }
	}
	forNaN := g.neg(g.apply(g.VCVTDQ2PS, zero))
	zero = g.apply(g.VPACKSSDW, zero, zero)
	g.alongRows([]string{"dst", "x"}, []int{1, 4}, []int{4 * g.lanes(), g.lanes()}, func(rows []reg.Register, count int) {
		var words value
		for _, from := range g.vectorsAt(rows[1], count/g.lanes()) {
			x := scaled(g.load(value{from}), scale)
			if signed || g.isa == neon { // a NaN is to become 0, and AVX2 makes the least integer of it
				x = g.where(g.compare(unordered, x, x), forNaN, x)
			}
			words = append(words, g.apply(g.VCVTPS2DQ, g.apply(g.VMINPS, limit, x))...)
		}
		halves := g.apply(g.VPADDSW, g.apply(g.VPACKSSDW, value{words.at(0), words.at(2)}, value{words.at(1), words.at(3)}), zero)
		packed := inOrder(g.apply(narrow, halves[:1], halves[1:]))[0]
		switch count {
		case 4:
			g.VMOVSS(packed, at(rows[0], 0))
		case 8:
			g.VMOVQ(packed.(reg.VecVirtual).AsX(), at(rows[0], 0))
		default:
			g.VMOVUPS(packed, at(rows[0], 0))
		}
	})
}

// copyBytes writes a routine for rows of 16 bytes or more, each of which it ends with its last 16.
func (g *gen) copyBytes() {
	const half = 16
	g.function("copy_bytes", "(dst, x Tile, rows, cols int)")
	dst, src, cols := g.get(g.Param("dst").Field("P")), g.get(g.Param("x").Field("P")), g.get(g.Param("cols"))
	move := func(v Op, offset reg.Register, disp int) {
		g.VMOVUPS(stepped(src, offset, 1).Offset(disp), v)
		g.VMOVUPS(v, stepped(dst, offset, 1).Offset(disp))
	}
	g.while(g.get(g.Param("rows")), 1, func() {
		left, offset := g.clone(cols), g.GP64()
		g.XORQ(offset, offset)
		g.while(left, 2*g.bytes, func() {
			move(g.vector(), offset, 0)
			move(g.vector(), offset, g.bytes)
			g.ADDQ(U8(2*g.bytes), offset)
		})
		g.while(left, half, func() {
			move(g.XMM(), offset, 0)
			g.ADDQ(U8(half), offset)
		})
		move(g.XMM(), cols, -half)
		g.ADDQ(inMemory(g.Param("dst").Field("Row")), dst)
		g.ADDQ(inMemory(g.Param("x").Field("Row")), src)
	})
	g.end()
}
