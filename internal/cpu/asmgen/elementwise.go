package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mmcloughlin/avo/reg"
)

// element is a way that values lie in memory. In registers each takes a lane of 32 bits.
type element int

const (
	single element = iota
	half
	brainHalf
	octet
)

func (e element) size() int { return [...]int{4, 2, 2, 1}[e] }

func (g *gen) elementwise() {
	unary := func(name string, f func(value) value) {
		g.mapping(name, single, []element{single}, func(x []value) value { return f(x[0]) })
	}
	binary := func(name string, result element, f func(x, y value) value) {
		g.mapping(name, result, []element{single, single}, func(x []value) value { return f(x[0], x[1]) })
	}
	same := func(x []value) value { return x[0] }
	// The names are those of the primitives.
	unary("neg", g.neg)
	unary("abs", g.abs)
	unary("sqrt", func(x value) value { return g.apply(g.VSQRTPS, x) })
	unary("round", g.rounded(0))
	unary("floor", g.rounded(1))
	unary("ceil", g.rounded(2))
	unary("exp", g.exp)
	unary("log", inPairs(g.log))
	unary("sigmoid", g.sigmoid)
	unary("tanh", g.tanh)
	unary("sin", g.sin)
	unary("cos", g.cos)
	unary("erf", g.erf)
	unary("gelu", g.gelu)
	unary("silu", func(x value) value { return g.mul(x, g.sigmoid(x)) })
	unary("round_to_float16", g.roundToHalf)
	g.mapping("mul_add", single, []element{single, single, single}, func(x []value) value { return g.add(g.mul(x[0], x[1]), x[2]) })
	binary("add", single, g.add)
	binary("sub", single, g.sub)
	binary("mul", single, g.mul)
	binary("div", single, g.div)
	binary("max", single, g.maximum)
	binary("min", single, g.minimum)
	comparison := func(name string, predicate uint8) {
		binary(name, octet, func(x, y value) value { return g.and(g.lanesOf(g.compare(predicate, x, y)), g.bits(1)) })
	}
	comparison("equal", equal)
	comparison("less", less)
	comparison("less_equal", lessEqual)
	binary("equal_int32", octet, func(x, y value) value {
		return g.and(g.lanesOf(g.compare(equal, g.apply(g.VCVTDQ2PS, g.apply(g.VXORPS, x, y)), g.number(0))), g.bits(1))
	})
	g.mapping("where", single, []element{octet, single, single}, func(x []value) value {
		return g.where(g.compare(unequal, g.apply(g.VCVTDQ2PS, x[0]), g.number(0)), x[1], x[2])
	})
	g.mapping("copy", single, []element{single}, same)
	g.mapping("from_float16", single, []element{half}, same)
	g.mapping("from_bfloat16", single, []element{brainHalf}, same)
	g.mapping("from_uint8", single, []element{octet}, func(x []value) value { return g.apply(g.VCVTDQ2PS, x[0]) })
	g.mapping("to_float16", half, []element{single}, same)
}

// inPairs takes two vectors at a time through a function that would run out of mask registers with more.
func inPairs(f func(value) value) func(value) value {
	return func(x value) (y value) {
		for pair := range slices.Chunk(x, 2) {
			y = append(y, f(pair)...)
		}
		return y
	}
}

// source is an argument of a routine, as it is read along one row.
type source struct {
	element
	name         string
	cursor, step reg.Register
}

// mapping writes a routine over tiles. An argument's elements are neighbours or
// repeat; those of dst are neighbours. Unless all are float32, cols is a multiple of the lanes.
func (g *gen) mapping(name string, result element, args []element, f func([]value) value) {
	names := []string{"x", "y", "z"}[:len(args)]
	g.function(name, fmt.Sprintf("(dst, %s Tile, rows, cols int)", strings.Join(names, ", ")))
	field := func(tile, name string) Mem { return inMemory(g.Param(tile).Field(name)) }
	ragged := result == single
	sources := make([]source, len(args))
	for i, e := range args {
		sources[i] = source{e, names[i], g.GP64(), g.GP64()}
		g.IMUL3Q(U8(g.lanes()), g.clone(field(names[i], "Col")), sources[i].step)
		ragged = ragged && e == single
	}
	// A repeated element is spread over a vector on the stack, which is then read with a step of zero.
	repeated := g.GP64()
	g.LEAQ(g.AllocLocal((len(args)+1)*g.bytes).Offset(g.bytes), repeated)
	g.ANDQ(I8(-g.bytes), repeated)
	var mask Op
	if ragged {
		mask = g.tailMask(inMemory(g.Param("cols")))
	}
	g.while(g.get(g.Param("rows")), 1, func() {
		nextRow := func(tile string, cursor reg.Register) {
			g.MOVQ(field(tile, "P"), cursor)
			g.ADDQ(g.clone(field(tile, "Row")), field(tile, "P"))
		}
		dst, left := g.GP64(), g.get(g.Param("cols"))
		nextRow("dst", dst)
		for i, s := range sources {
			nextRow(s.name, s.cursor)
			walks := g.newLabel("walks")
			g.TESTQ(s.step, s.step)
			g.JNE(walks)
			g.VMOVUPS(g.spread(s.element, at(s.cursor, 0)), at(repeated, i*g.bytes))
			g.LEAQ(at(repeated, i*g.bytes), s.cursor)
			g.mark(walks)
		}
		for _, count := range []int{g.together(), 1} {
			g.while(left, count*g.lanes(), func() {
				values := make([]value, len(sources))
				for i, s := range sources {
					for n := range count {
						values[i] = append(values[i], g.read(s.element, stepped(s.cursor, s.step, n%2)))
						if n%2 == 1 || count == 1 {
							g.LEAQ(stepped(s.cursor, s.step, n%2+1), s.cursor)
						}
					}
				}
				for n, v := range f(values) {
					g.write(result, v, at(dst, n*g.lanes()*result.size()))
				}
				g.ADDQ(U32(count*g.lanes()*result.size()), dst)
			})
		}
		if ragged {
			g.unlessZero(left, func() {
				values := make([]value, len(sources))
				for i, s := range sources {
					values[i] = g.loadMasked(at(s.cursor, 0), mask)
				}
				g.storeMasked(f(values)[0], mask, at(dst, 0))
			})
		}
	})
	g.end()
}

func (g *gen) spread(e element, from Mem) Op {
	v := g.vector()
	[]instruction{g.VBROADCASTSS, g.VPBROADCASTW, g.VPBROADCASTW, g.VPBROADCASTB}[e](from, v)
	return v
}

func (g *gen) read(e element, from Mem) Op {
	v := g.vector()
	[]instruction{g.VMOVUPS, g.VCVTPH2PS, g.VPMOVZXWD, g.VPMOVZXBD}[e](from, v)
	if e == brainHalf {
		g.VPSLLD(U8(16), v, v)
	}
	return v
}

func (g *gen) write(e element, v Op, to Mem) {
	switch {
	case e == single:
		g.VMOVUPS(v, to)
	case e == half && g.isa == neon:
		g.VMOVQ(g.toHalf(v), to)
	case g.isa == neon:
		g.VPACKSSDW(v, v, v)
		g.VPACKUSWB(v, v, v)
		g.VMOVSS(v, to)
	case e == half:
		g.VMOVUPS(g.toHalf(v), to) // converting into memory is slow on AMD's processors
	case g.hasMasks():
		g.VPMOVDB(v, to)
	default:
		packed := g.XMM()
		g.VEXTRACTI128(U8(1), v, packed)
		g.VPACKSSDW(packed, v.(reg.VecVirtual).AsX(), packed)
		g.VPACKUSWB(packed, packed, packed)
		g.VMOVQ(packed, to)
	}
}

// toHalf overwrites v, and returns the part of it that holds the result.
func (g *gen) toHalf(v Op) Op {
	narrow := v.(reg.VecVirtual).AsX()
	if g.hasMasks() {
		narrow = v.(reg.VecVirtual).AsY()
	}
	g.VCVTPS2PH(U8(0), v, narrow)
	return narrow
}

func (g *gen) roundToHalf(x value) (narrow value) {
	for _, v := range x {
		narrow = append(narrow, g.toHalf(v))
	}
	return g.apply(g.VCVTPH2PS, narrow)
}

// transpose writes the routine that copies a tile whose rows are neighbours to
// one whose columns are. Both sizes are multiples of 8.
func (g *gen) transpose() {
	const side = 8
	g.function("transpose", "(dst, x Tile, rows, cols int)")
	dstRow, srcCol := g.get(g.Param("dst").Field("Row")), g.get(g.Param("x").Field("Col"))
	dstStart, srcStart := g.get(g.Param("dst").Field("P")), g.get(g.Param("x").Field("P"))
	g.while(g.get(g.Param("cols")), side, func() {
		dst, src := g.clone(dstStart), g.clone(srcStart)
		g.while(g.get(g.Param("rows")), side/2, func() {
			// Each vector takes four rows of two columns that are four apart; shuffles within its halves do the rest.
			v, cursor := make(value, side/2), g.clone(src)
			for i := range side {
				if i < len(v) {
					v[i] = g.YMM()
					g.VMOVUPS(at(cursor, 0), v[i].(reg.VecVirtual).AsX())
				} else {
					g.VINSERTF128(U8(1), at(cursor, 0), v[i-len(v)], v[i-len(v)])
				}
				g.ADDQ(srcCol, cursor)
			}
			even, odd := value{v[0], v[2]}, value{v[1], v[3]}
			for _, pairs := range []value{g.apply(g.VUNPCKLPS, even, odd), g.apply(g.VUNPCKHPS, even, odd)} {
				for _, interleave := range []instruction{g.VUNPCKLPD, g.VUNPCKHPD} {
					g.VMOVUPS(g.apply(interleave, pairs[:1], pairs[1:])[0], at(dst, 0))
					g.ADDQ(dstRow, dst)
				}
			}
			g.ADDQ(U8(side/2*4), src)
		})
		g.ADDQ(U8(side*4), dstStart)
		g.LEAQ(Mem{Base: srcStart, Index: srcCol, Scale: side}, srcStart)
	})
	g.end()
}
