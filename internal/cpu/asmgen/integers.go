package main

import (
	"slices"

	"github.com/mmcloughlin/avo/reg"
)

// These are package vec's, which explains them.
const intHeight, quad, chunkQuads = 4, 4, 32

func (g *gen) integers() {
	g.integerProduct()
	if g.isa == avx2 {
		g.inspectBytes()
		g.sumBytes()
	}
}

// integerKernel writes some rows of the kernel that vec.IntPanel describes. With AVX-512 it needs VNNI, and with NEON the dot product.
type integerKernel struct {
	*gen
	sums []value
	// a is the first row's next quad, and row and third the bytes to the second row and the fourth.
	a, row, third, b, ahead reg.Register
	// start is the row that all sums start from, on the stack.
	start value
}

func (k *integerKernel) field(name string) Mem { return inMemory(k.Param("p").Field(name)) }

func (g *gen) integerProduct() {
	g.function("multiply_bytes", "(p IntPanel)")
	k := &integerKernel{gen: g, third: g.GP64()}
	k.row, k.ahead = g.clone(k.field("ARow")), g.clone(k.field("Ahead"))
	g.LEAQ(stepped(k.row, k.row, 2), k.third)
	shift := value{g.spread(single, k.field("Shift"))}
	for _, v := range g.apply(g.VPSUBD, value{g.zero()}, g.apply(g.VPMULLD, shift, g.vectorsAt(g.clone(k.field("Sums")), g.panelVectors))) {
		k.start = append(k.start, g.AllocLocal(g.bytes))
		g.VMOVUPS(v, k.start[len(k.start)-1])
	}
	for height := intHeight; height > 0; height-- {
		g.while(k.field("Rows"), height, func() { k.block(height) })
	}
	g.end()
}

func (k *integerKernel) block(height int) {
	k.a, k.b, k.sums = k.clone(k.field("A")), k.clone(k.field("B")), nil
	for range height {
		k.sums = append(k.sums, k.load(k.start))
	}
	if k.isa != avx2 {
		k.steps(k.clone(k.field("Quads")), 1, func(sums value, a, b []value) { update(k.VPDPBUSD, sums, k.spreadQuad(a[0]), b[0]) })
	} else {
		k.guardedSteps()
	}
	k.unlessZero(k.field("Zeros"), func() {
		zeros, rowSums := k.load(k.vectorsAt(k.clone(k.field("Zeros")), k.panelVectors)), k.clone(k.field("RowSums"))
		for i, sums := range k.sums {
			update(k.VPSUBD, sums, sums, k.apply(k.VPMULLD, value{k.spread(single, at(rowSums, 4*i))}, zeros))
		}
		k.ADDQ(U8(4*height), k.field("RowSums"))
	})
	c := k.clone(k.field("C"))
	for _, sums := range k.sums {
		for n, sum := range sums {
			k.VMOVUPS(sum, at(c, n*k.bytes))
		}
		k.ADDQ(k.field("CRow"), c)
		k.ADDQ(k.row, k.field("A"))
	}
	k.MOVQ(c, k.field("C"))
}

// stepper adds to a row's sums. For each quad of the step it gets that of the row, in memory, and the weights' vectors.
type stepper func(sums value, a, b []value)

// step takes so many quads, from the nth after a and b on.
func (k *integerKernel) step(a, b reg.Register, n, quads int, f stepper) {
	weights := make([]value, quads)
	for q := range weights {
		for v := range k.panelVectors {
			weights[q] = append(weights[q], k.read(single, at(b, ((n+q)*k.panelVectors+v)*k.bytes)))
		}
	}
	rows := []Mem{at(a, 0), stepped(a, k.row, 1), stepped(a, k.row, 2), stepped(a, k.third, 1)}
	for i, sums := range k.sums {
		f(sums, []value{{rows[i].Offset(n * quad)}, {rows[i].Offset((n + 1) * quad)}}[:quads], weights)
	}
}

func (k *integerKernel) spreadQuad(a value) value { return value{k.spread(single, a[0].(Mem))} }

// steps goes through an even count of quads.
func (k *integerKernel) steps(count reg.Register, quads int, f stepper) {
	for _, unrolled := range []int{4, 2} {
		k.while(count, unrolled, func() {
			for n := 0; n < unrolled; n += quads {
				k.step(k.a, k.b, n, quads, f)
			}
			k.PREFETCHT1(at(k.ahead, 0))
			k.ADDQ(U8(k.bytes), k.ahead)
			k.ADDQ(U8(unrolled*quad), k.a)
			k.ADDQ(U32(unrolled*k.panelVectors*k.bytes), k.b)
		})
	}
}

// addPairs adds neighbouring 16-bit lanes to the sums.
func (k *integerKernel) addPairs(sums, pairs value) {
	update(k.VPADDD, sums, sums, update(k.VPMADDWD, pairs, pairs, k.bits(0x00010001)))
}

// products returns the sums of neighbouring products, which may saturate.
func (k *integerKernel) products(a, b value) value { return k.apply(k.VPMADDUBSW, a, b) }

// apart returns the products of the even bytes, or with a shift of 8 of the odd ones. They cannot saturate.
func (k *integerKernel) apart(a, b value, shift int) value {
	return k.products(k.and(k.spreadQuad(a), k.bits(0x00ff00ff<<shift)), b)
}

// guardedSteps takes each chunk of quads in the fastest way that its norms prove exact.
func (k *integerKernel) guardedSteps() {
	left, norms, limits := k.clone(k.field("Quads")), k.clone(k.field("Norms")), k.clone(k.field("Limits"))
	nextChunk, byPairs, nextRisk, byQuads := k.newLabel("chunk"), k.newLabel("pairs"), k.newLabel("risk"), k.newLabel("quads")
	byBytes, summed := k.newLabel("bytes"), k.newLabel("summed")
	k.mark(nextChunk)
	count := k.GP64()
	k.MOVQ(U32(chunkQuads), count)
	k.CMPQ(left, count)
	k.CMOVQLT(left, count)
	excess := k.apply(k.VPSUBUSW, k.load(k.vectorsAt(norms, chunkQuads/k.lanes())), k.vectorsAt(limits, chunkQuads/k.lanes()))
	either := k.or(excess[:2], excess[2:])
	k.VPTEST(k.bits(0xffff0000)[0], k.or(either[:1], either[1:])[0])
	k.JNE(byPairs)
	k.steps(count, 2, func(sums value, a, b []value) {
		fours, second := k.products(k.spreadQuad(a[0]), b[0]), k.spreadQuad(a[1])
		for n := range fours {
			update(k.VPADDW, fours[n:n+1], fours[n:n+1], k.products(second, b[1][n:n+1]))
		}
		k.addPairs(sums, fours)
	})
	k.JMP(summed)

	// Where few quads may saturate, what they will lose is added first.
	k.mark(byPairs)
	risks, part := k.GP64(), k.GP64()
	k.XORQ(risks, risks)
	for _, x := range slices.Backward(excess) {
		k.VMOVMSKPS(k.apply(k.VPCMPGTD, k.and(value{x}, k.bits(0xffff)), k.bits(0))[0], part.As32())
		k.SHLQ(U8(k.lanes()), risks)
		k.ORQ(part, risks)
	}
	k.JE(byQuads)
	k.POPCNTQ(risks, part)
	k.LEAQ(stepped(part, part, 2), part)
	k.CMPQ(part, count)
	k.JG(byBytes)
	k.mark(nextRisk)
	a, b := k.GP64(), k.GP64()
	k.BSFQ(risks, b)
	k.LEAQ(Mem{Base: k.a, Index: b, Scale: quad}, a)
	k.IMUL3Q(U8(k.panelVectors*k.bytes), b, b)
	k.ADDQ(k.b, b)
	k.step(a, b, 0, 1, func(sums value, a, b []value) {
		for n := range sums { // the loss fits 16 bits, so it may wrap on the way
			even, odd := k.apart(a[0], b[0][n:n+1], 0), k.apart(a[0], b[0][n:n+1], 8)
			k.addPairs(sums[n:n+1], k.apply(k.VPSUBW, k.apply(k.VPADDW, even, odd), k.apply(k.VPADDSW, even, odd)))
		}
	})
	k.LEAQ(at(risks, -1), a)
	k.ANDQ(a, risks)
	k.JNE(nextRisk)
	k.mark(byQuads)
	k.steps(count, 1, func(sums value, a, b []value) { k.addPairs(sums, k.products(k.spreadQuad(a[0]), b[0])) })
	k.JMP(summed)

	k.mark(byBytes)
	k.steps(count, 1, func(sums value, a, b []value) {
		k.addPairs(sums, k.apart(a[0], b[0], 0))
		k.addPairs(sums, k.apart(a[0], b[0], 8))
	})

	k.mark(summed)
	k.ADDQ(U32(4*chunkQuads), norms)
	k.ADDQ(U32(4*chunkQuads), limits)
	k.SUBQ(U8(chunkQuads), left)
	k.JG(nextChunk)
	k.MOVQ(norms, k.field("Norms"))
}

// inspectBytes writes vec.IntKernel's Inspect.
func (g *gen) inspectBytes() {
	g.function("inspect_bytes", "(dst, x Tile, blocks, cols int, flip byte, norms Tile)")
	field := func(tile, name string) Mem { return inMemory(g.Param(tile).Field(name)) }
	flip, zero := value{g.spread(octet, inMemory(g.Param("flip")))}, value{g.zero()}
	// rows returns the first of a tile's next rows and all of them, and moves the tile on.
	rows := func(tile string) (reg.Register, value) {
		first, row, third := g.clone(field(tile, "P")), g.clone(field(tile, "Row")), g.GP64()
		g.LEAQ(Mem{Base: first, Index: row, Scale: intHeight}, third)
		g.MOVQ(third, field(tile, "P"))
		g.LEAQ(stepped(row, row, 2), third)
		return first, value{at(first, 0), stepped(first, row, 1), stepped(first, row, 2), stepped(first, third, 1)}
	}
	// largest returns, in both halves of each quad's lane, the largest 16-bit number of that quad in any row.
	largest := func(x value) value {
		x = g.apply(g.VPMAXUW, x[:2], x[2:])
		x = g.apply(g.VPMAXUW, x[:1], x[1:])
		return g.apply(g.VPMAXUW, x, g.or(g.apply(g.VPSRLD, x, immediate(16)), g.apply(g.VPSLLD, x, immediate(16))))
	}
	g.while(inMemory(g.Param("blocks")), 1, func() {
		const highHalves = 0b10101010
		dst, to := rows("dst")
		src, from := rows("x")
		norms := g.clone(field("norms", "P"))
		g.ADDQ(g.clone(field("norms", "Row")), field("norms", "P"))
		g.while(g.get(g.Param("cols")), g.bytes, func() {
			x := g.apply(g.VXORPS, flip, from)
			for i := range x {
				g.VMOVUPS(x[i], to[i])
			}
			pairs := g.apply(g.VPMADDUBSW, x, g.apply(g.VPAVGB, g.apply(g.VPAVGB, x, zero), zero)) // each byte times a quarter of it, rounded up
			fours := g.apply(g.VPADDW, pairs, g.apply(g.VPSHUFD, pairs, immediate(swapNeighbours)))
			both := g.vector()
			g.VPBLENDW(U8(highHalves), largest(fours)[0], largest(pairs)[0], both)
			g.VMOVUPS(both, at(norms, 0))
			for _, cursor := range []reg.Register{norms, dst, src} {
				g.ADDQ(U8(g.bytes), cursor)
			}
		})
	})
	g.end()
}

// sumBytes writes vec.IntKernel's SumRows.
func (g *gen) sumBytes() {
	g.function("sum_bytes", "(dst, x Tile, rows, cols int)")
	dst, row, zero := g.get(g.Param("dst").Field("P")), g.get(g.Param("x").Field("P")), value{g.zero()}
	g.while(g.get(g.Param("rows")), 1, func() {
		x, sums, total := g.clone(row), value{g.zero()}, g.GP32()
		g.while(g.get(g.Param("cols")), g.bytes, func() {
			update(g.VPADDD, sums, sums, g.apply(func(o ...Op) { g.VPSADBW(o[0], o[1], o[2]) }, zero, value{at(x, 0)}))
			g.ADDQ(U8(g.bytes), x)
		})
		sums = g.acrossLanes(sums, func(x, y value) value { return g.apply(g.VPADDD, x, y) })
		g.VMOVD(sums[0].(reg.VecVirtual).AsX(), total)
		g.ADDL(total, at(dst, 0))
		g.ADDQ(inMemory(g.Param("dst").Field("Row")), dst)
		g.ADDQ(inMemory(g.Param("x").Field("Row")), row)
	})
	g.end()
}
