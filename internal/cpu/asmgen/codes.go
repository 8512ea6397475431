package main

import (
	"fmt"
	"math"

	"github.com/mmcloughlin/avo/reg"
)

// These are package vec's.
const codesWidth, codesHeight = 16, 4

// codes writes vec.CodesKernel for each width.
func (g *gen) codes() {
	for _, bits := range []int{4, 8} {
		k := codesKernel{g, bits}
		k.unpack()
		k.product()
	}
}

func (g *gen) roundedCodes() {
	g.roundBlocks()
	codesKernel{g, 4}.roundedProduct()
}

type codesKernel struct {
	*gen
	bits int
}

func (k codesKernel) field(name string) Mem { return inMemory(k.Param("c").Field(name)) }

func (k codesKernel) vectors() int { return codesWidth / k.lanes() }

// scales and zeros return those of the next block.
func (k codesKernel) scales() value {
	scales := k.clone(k.field("Scales"))
	k.ADDQ(k.clone(k.field("ScaleStep")), k.field("Scales"))
	return k.load(k.vectorsAt(scales, k.vectors()))
}

func (k codesKernel) zeros() value {
	from, zeros := k.clone(k.field("Zeros")), k.gen.zeros(1, k.vectors())[0]
	k.ADDQ(k.clone(k.field("ZeroStep")), k.field("Zeros"))
	floats, loaded := k.newLabel("floats"), k.newLabel("loaded")
	k.CMPB(k.field("FloatZeros"), U8(0))
	k.JNE(floats)
	for n, zero := range zeros {
		k.VCVTDQ2PS(k.read(octet, at(from, n*k.lanes())), zero)
	}
	k.JMP(loaded)
	k.mark(floats)
	update(k.VMOVUPS, zeros, k.vectorsAt(from, k.vectors()))
	k.mark(loaded)
	return zeros
}

// eachRow calls f with each row of words of a block.
func (k codesKernel) eachRow(words reg.Register, f func(row value)) {
	const ahead = 2048 // bytes; the processor's own prefetcher stops at each page
	k.while(k.clone(k.field("BlockWords")), 1, func() {
		k.PREFETCHT0(at(words, ahead))
		f(k.load(k.vectorsAt(words, k.vectors())))
		k.ADDQ(U8(4*codesWidth), words)
	})
}

func (k codesKernel) unpack() {
	k.function(fmt.Sprintf("unpack_%d_bits", k.bits), "(dst Tile, c Codes)")
	dst, dstRow := k.get(k.Param("dst").Field("P")), k.get(k.Param("dst").Field("Row"))
	words, mask := k.clone(k.field("Words")), k.load(k.gen.bits(1<<k.bits-1))
	k.while(k.field("Blocks"), 1, func() {
		scales, zeros := k.scales(), k.zeros()
		k.eachRow(words, func(row value) {
			for shift := 0; shift < 32; shift += k.bits {
				codes := k.apply(k.VCVTDQ2PS, k.and(k.apply(k.VPSRLD, row, immediate(uint8(shift))), mask))
				for n, weights := range k.mul(k.sub(codes, zeros), scales) {
					k.VMOVUPS(weights, at(dst, n*k.bytes))
				}
				k.ADDQ(dstRow, dst)
			}
		})
	})
	k.end()
}

func (k codesKernel) product() {
	k.function(fmt.Sprintf("multiply_%d_bits", k.bits), "(dst, x, sums Tile, rows int, c Codes)")
	for height := 1; height <= codesHeight; height++ {
		other := k.newLabel("other")
		k.CMPQ(inMemory(k.Param("rows")), U8(height))
		k.JNE(other)
		k.rows(height)
		k.mark(other)
	}
	k.end()
}

// rowsOf returns the start of a tile's first row, and of each of its rows as an operand.
func (k codesKernel) rowsOf(tile string, height int) (reg.Register, []Mem) {
	first, row, third := k.get(k.Param(tile).Field("P")), k.get(k.Param(tile).Field("Row")), k.GP64()
	k.LEAQ(stepped(row, row, 2), third)
	return first, []Mem{at(first, 0), stepped(first, row, 1), stepped(first, row, 2), stepped(first, third, 1)}[:height]
}

// rows keeps a block's sums in registers, and the totals in dst.
func (k codesKernel) rows(height int) {
	x, xRows := k.rowsOf("x", height)
	sum, sumRows := k.rowsOf("sums", height)
	_, dstRows := k.rowsOf("dst", height)
	for _, row := range dstRows {
		for n := range k.vectors() {
			k.VMOVUPS(k.zero(), row.Offset(n*k.bytes))
		}
	}
	// A lone row has several sets of sums, so that no addition waits for the one before.
	words, sets := k.clone(k.field("Words")), max(codesHeight/height, 1)
	k.while(k.field("Blocks"), 1, func() {
		sums := k.gen.zeros(sets*height, k.vectors())
		k.eachRow(words, func(row value) {
			for i := range 32 / k.bits {
				if i*k.bits == 16 {
					row = k.apply(k.VPSRLD, row, immediate(16))
				}
				codes := k.apply(k.VCVTDQ2PS, k.and(row, k.gen.bits((1<<k.bits-1)<<(i*k.bits%16))))
				for r, start := range xRows {
					k.addProduct(sums[i%sets*height+r], value{k.spread(single, start.Offset(4*i))}, codes)
				}
			}
			k.ADDQ(U8(4*32/k.bits), x)
		})
		for n := len(sums) - 1; n >= height; n-- {
			update(k.VADDPS, sums[n-height], sums[n-height], sums[n])
		}
		zeros := k.zeros()
		for r, start := range sumRows {
			update(k.VFNMADD231PS, sums[r], zeros, value{k.spread(single, start)})
		}
		scales := k.scales()
		for r, start := range dstRows {
			for n, total := range sums[r] {
				k.VFMADD213PS(start.Offset(n*k.bytes), scales[n], total)
				k.VMOVUPS(total, start.Offset(n*k.bytes))
			}
		}
		k.ADDQ(U8(4), sum)
	})
}

// roundBlocks pairs each of a word's first four elements with the one four further on, as the halves of a word pair its codes.
func (g *gen) roundBlocks() {
	const highHalves = 0b10101010
	g.function("round_blocks", "(dst, x, units Tile, rows, cols int)")
	start := func(tile string) reg.Register { return g.get(g.Param(tile).Field("P")) }
	dst, x, units, most := start("dst"), start("x"), start("units"), g.load(g.number(math.MaxInt16))
	larger := func(x, y value) value { return g.apply(g.VMAXPS, x, y) }
	g.while(g.get(g.Param("rows")), 1, func() {
		largest, cursor := value{g.zero()}, g.clone(x)
		g.while(g.get(g.Param("cols")), g.lanes(), func() {
			update(g.VMAXPS, largest, largest, g.abs(g.load(value{at(cursor, 0)})))
			g.ADDQ(U8(g.bytes), cursor)
		})
		unit := g.vector()
		g.VBROADCASTSS(g.acrossLanes(largest, larger)[0].(reg.VecVirtual).AsX(), unit)
		factor := g.div(most, value{unit})
		g.VMOVSS(g.mul(value{unit}, g.number(1.0/math.MaxInt16))[0].(reg.VecVirtual).AsX(), at(units, 0))
		g.while(g.get(g.Param("cols")), g.lanes(), func() {
			levels, upper := g.apply(g.VCVTPS2DQ, g.mul(factor, value{at(x, 0)}))[0].(reg.VecVirtual), g.XMM()
			g.VEXTRACTI128(U8(1), levels, upper)
			g.VPSLLD(U8(16), upper, upper)
			g.VPBLENDW(U8(highHalves), upper, levels.AsX(), upper)
			g.VMOVUPS(upper, at(dst, 0))
			g.ADDQ(U8(g.bytes), x)
			g.ADDQ(U8(g.bytes/2), dst)
		})
		g.ADDQ(U8(4), units)
	})
	g.end()
}

// roundedProduct masks every second code where it is, and so sums those apart, 16 times too large.
func (k codesKernel) roundedProduct() {
	k.function("multiply_rounded", "(dst, x, sums, units Tile, c Codes)")
	start := func(tile string) reg.Register { return k.get(k.Param(tile).Field("P")) }
	x, sum, unit, words := start("x"), start("sums"), start("units"), k.clone(k.field("Words"))
	totals, masks := k.gen.zeros(1, k.vectors())[0], k.load(value{k.gen.bits(0x000f000f)[0], k.gen.bits(0x00f000f0)[0]})
	k.while(k.field("Blocks"), 1, func() {
		sums := k.gen.zeros(2, k.vectors())
		k.eachRow(words, func(row value) {
			for i := range 4 {
				if i == 2 {
					row = k.apply(k.VPSRLD, row, immediate(8))
				}
				products := k.apply(k.VPMADDWD, k.and(row, value{masks[i%2]}), value{k.spread(single, at(x, 4*i))})
				update(k.VPADDD, sums[i%2], sums[i%2], products)
			}
			k.ADDQ(U8(16), x)
		})
		whole := k.apply(k.VCVTDQ2PS, k.apply(k.VPADDD, sums[0], k.apply(k.VPSRAD, sums[1], immediate(4))))
		block := k.mul(whole, value{k.spread(single, at(unit, 0))})
		update(k.VFNMADD231PS, block, k.zeros(), value{k.spread(single, at(sum, 0))})
		k.addProduct(totals, block, k.scales())
		k.ADDQ(U8(4), sum)
		k.ADDQ(U8(4), unit)
	})
	for n, to := range k.vectorsAt(start("dst"), k.vectors()) {
		k.VMOVUPS(totals[n], to)
	}
	k.end()
}
