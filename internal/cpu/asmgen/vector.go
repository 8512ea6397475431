package main

import (
	"fmt"
	"math"
	"slices"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/reg"
)

// value is a few vectors that go through the same instructions side by side, so
// that one's latency hides behind the others. A value of one entry serves all.
type value []Op

func (v value) at(i int) Op { return v[i%len(v)] }

func (g *gen) vector() reg.VecVirtual {
	switch g.isa {
	case avx512:
		return g.ZMM()
	case avx2:
		return g.YMM()
	default:
		return g.XMM()
	}
}

func (g *gen) zero() reg.VecVirtual {
	v := g.vector()
	g.VXORPS(v, v, v)
	return v
}

// zeros returns rows of so many vectors.
func (g *gen) zeros(rows, vectors int) []value {
	block := make([]value, rows)
	for i := range block {
		for range vectors {
			block[i] = append(block[i], g.zero())
		}
	}
	return block
}

// filled returns so many vectors of one number.
func (g *gen) filled(x float32, vectors int) value {
	if x == 0 {
		return g.zeros(1, vectors)[0]
	}
	return g.load(slices.Repeat(g.number(x), vectors))
}

// vectorsAt returns neighbouring vectors in memory.
func (g *gen) vectorsAt(start reg.Register, count int) (row value) {
	for n := range count {
		row = append(row, at(start, n*g.bytes))
	}
	return row
}

// bits returns a constant vector. It may be in memory, which an instruction takes only as its last argument.
func (g *gen) bits(pattern uint32) value {
	// The linker aligns to no more than this, so a longer vector would straddle two cache lines.
	const stored = 32
	if _, ok := g.constants[pattern]; !ok {
		name := fmt.Sprintf("all%08x", pattern)
		g.StaticGlobal(name)
		g.DataAttributes(attr.RODATA | attr.NOPTR)
		for range stored / 8 {
			g.AppendDatum(U64(uint64(pattern)<<32 | uint64(pattern)))
		}
		g.constants[pattern] = static(name)
	}
	if g.bytes > stored {
		return value{g.spread(single, g.constants[pattern])}
	}
	return value{g.constants[pattern]}
}

func (g *gen) number(x float32) value { return g.bits(math.Float32bits(x)) }

// instruction is one of avo's, whose operands are in Go's order: the reverse of Intel's.
type instruction func(...Op)

// apply returns an instruction's result for arguments in Intel's order.
func (g *gen) apply(emit instruction, args ...value) value {
	return g.applyInto(func() Op { return g.vector() }, emit, args...)
}

func (g *gen) applyInto(fresh func() Op, emit instruction, args ...value) value {
	count := 0
	for _, arg := range args {
		count = max(count, len(arg))
	}
	result := make(value, count)
	for i := range result {
		result[i] = fresh()
	}
	update(emit, result, args...)
	return result
}

// update is apply for an instruction that changes its first argument.
func update(emit instruction, result value, args ...value) value {
	for i := range result {
		operands := []Op{result[i]}
		for _, arg := range args {
			operands = append([]Op{arg.at(i)}, operands...)
		}
		emit(operands...)
	}
	return result
}

func immediate(n uint8) value { return value{U8(n)} }

func (g *gen) load(x value) value   { return g.apply(g.VMOVUPS, x) }
func (g *gen) add(x, y value) value { return g.apply(g.VADDPS, x, y) }
func (g *gen) sub(x, y value) value { return g.apply(g.VSUBPS, x, y) }
func (g *gen) mul(x, y value) value { return g.apply(g.VMULPS, x, y) }
func (g *gen) div(x, y value) value { return g.apply(g.VDIVPS, x, y) }
func (g *gen) and(x, y value) value { return g.apply(g.VANDPS, x, y) }
func (g *gen) or(x, y value) value  { return g.apply(g.VORPS, x, y) }
func (g *gen) abs(x value) value    { return g.and(x, g.bits(1<<31-1)) }
func (g *gen) sign(x value) value   { return g.and(x, g.bits(1<<31)) }
func (g *gen) neg(x value) value    { return g.apply(g.VXORPS, x, g.bits(1<<31)) }

// atMost and atLeast keep a NaN, since the instructions then yield their last argument.
func (g *gen) atMost(x value, limit float32) value {
	return g.apply(g.VMINPS, g.load(g.number(limit)), x)
}

func (g *gen) atLeast(x value, limit float32) value {
	return g.apply(g.VMAXPS, g.load(g.number(limit)), x)
}

// addProduct changes sum to sum + x*y.
func (g *gen) addProduct(sum, x, y value) value { return update(g.VFMADD231PS, sum, x, y) }

// polynomial evaluates coefficients, of which the constant one comes first.
func (g *gen) polynomial(x value, coefficients ...float32) value {
	last := len(coefficients) - 1
	sum := make(value, len(x))
	for i := range sum {
		sum[i] = g.load(g.number(coefficients[last]))[0]
	}
	for i := last - 1; i >= 0; i-- {
		update(g.VFMADD213PS, sum, x, g.number(coefficients[i]))
	}
	return sum
}

// The predicates of VCMPPS. Those without "un" or "not" are false for NaN.
const (
	equal        = 0x00
	unordered    = 0x03
	less         = 0x11
	lessEqual    = 0x12
	greater      = 0x1e
	unequal      = 0x04
	notLessEqual = 0x16
)

// compare returns a mask: a mask register, or a vector whose lanes are all ones or all zeros.
func (g *gen) compare(predicate uint8, x, y value) value {
	if g.hasMasks() {
		return g.applyInto(func() Op { return g.K() }, g.VCMPPS, x, y, immediate(predicate))
	}
	return g.apply(g.VCMPPS, x, y, immediate(predicate))
}

// lanesOf returns a mask as a vector.
func (g *gen) lanesOf(mask value) value {
	if g.hasMasks() {
		return g.apply(func(o ...Op) { g.VPMOVM2D(o[0], o[1]) }, mask)
	}
	return mask
}

func (g *gen) where(mask, then, otherwise value) value {
	if g.hasMasks() {
		return g.apply(g.VBLENDMPS, mask, otherwise, then)
	}
	return g.apply(func(o ...Op) { g.VBLENDVPS(o[0], o[1], o[2], o[3]) }, otherwise, then, mask)
}

// tailMask returns the mask of the first count%lanes lanes.
func (g *gen) tailMask(count Op) Op {
	n := g.clone(count)
	g.ANDQ(U8(g.lanes()-1), n)
	return g.firstLanes(n)
}

// firstLanes returns the mask of n lanes, which may be none or all. It overwrites n.
func (g *gen) firstLanes(n reg.Register) Op {
	if g.hasMasks() {
		bits, mask := g.GP64(), g.K()
		g.XORQ(bits, bits)
		g.BTSQ(n, bits)
		g.DECQ(bits)
		g.KMOVW(bits.As32(), mask)
		return mask
	}
	if g.tailMasks == nil {
		g.StaticGlobal("tailMasks")
		g.DataAttributes(attr.RODATA | attr.NOPTR)
		for _, word := range []uint64{math.MaxUint64, 0} {
			for range g.bytes / 8 {
				g.AppendDatum(U64(word))
			}
		}
		g.tailMasks = new(static("tailMasks"))
	}
	table := g.GP64()
	g.LEAQ(*g.tailMasks, table)
	g.NEGQ(n)
	return g.load(value{Mem{Base: table, Index: n, Scale: 4, Disp: g.bytes}})[0]
}

// loadMasked gives zeros in the other lanes, and does not touch their memory.
func (g *gen) loadMasked(from Mem, mask Op) value {
	v := g.vector()
	if g.hasMasks() {
		g.VMOVUPS_Z(from, mask, v)
	} else {
		g.VMASKMOVPS(from, mask, v)
	}
	return value{v}
}

func (g *gen) storeMasked(v, mask Op, to Mem) {
	if g.hasMasks() {
		g.VMOVUPS(v, mask, to)
	} else {
		g.VMASKMOVPS(v, mask, to)
	}
}
