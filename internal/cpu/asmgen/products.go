package main

import (
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// precision holds the instructions for one float type.
type precision struct {
	size                         int
	broadcast, fma, add, maximum instruction
}

func (g *gen) products() {
	g.product("multiply_float32", precision{4, g.VBROADCASTSS, g.VFMADD231PS, g.VADDPS, g.VMAXPS})
	g.product("multiply_float64", precision{8, g.VBROADCASTSD, g.VFMADD231PD, g.VADDPD, g.VMAXPD})
}

// product writes the matrix kernel, which vec.Panel describes. It goes down the
// panel in blocks whose sums fill the registers: full ones, and then one for the rows left.
func (g *gen) product(name string, p precision) {
	g.function(name, "(p Panel)")
	field := func(name string) Mem { return inMemory(g.Param("p").Field(name)) }
	rows := g.clone(field("Rows"))
	k := productKernel{g, p, field, g.clone(field("ARow")), g.clone(field("BRow")), g.clone(field("Ahead"))}
	g.while(rows, g.height, func() { k.block(g.height) })
	for height := g.height - 1; height > 0; height-- {
		other := g.newLabel("other")
		g.CMPQ(rows, U8(height))
		g.JNE(other)
		k.block(height)
		g.mark(other)
	}
	g.end()
}

type productKernel struct {
	*gen
	precision
	field             func(name string) Mem
	aRow, bRow, ahead reg.Register
}

// block computes so many rows, and moves the panel's pointers past them.
func (k productKernel) block(height int) {
	const rowsPerBase = 3 // what one register reaches with a stride
	sums := make([]value, height)
	for i := range sums {
		sums[i] = value{k.zero(), k.zero()}
	}
	k.prefetchRows("C", "CRow", height)
	k.unlessZero(k.field("Residual"), func() { k.prefetchRows("Residual", "ResidualRow", height) })
	bases := []reg.Register{k.clone(k.field("A"))}
	for len(bases)*rowsPerBase < height {
		next := k.GP64()
		k.LEAQ(stepped(bases[len(bases)-1], k.aRow, 2), next)
		k.ADDQ(k.aRow, next)
		bases = append(bases, next)
	}
	b, depth := k.clone(k.field("B")), k.clone(k.field("Depth"))
	unrolled := []int{4, 1}
	if height < k.height {
		unrolled = []int{1}
	}
	for _, count := range unrolled {
		k.while(depth, count, func() {
			for n := range count {
				row := k.load(value{at(b, 0), at(b, k.bytes)})
				k.ADDQ(k.bRow, b)
				if n%2 == 0 {
					k.PREFETCHT1(at(k.ahead, 0))
					k.ADDQ(k.field("AheadStep"), k.ahead)
				}
				for i := range sums {
					a := k.vector()
					k.broadcast(stepped(bases[i/rowsPerBase], k.aRow, i%rowsPerBase).Offset(n*k.size), a)
					update(k.fma, sums[i], value{a}, row)
				}
			}
			for _, base := range bases {
				k.ADDQ(U8(count*k.size), base)
			}
		})
	}
	k.finish(sums)
	skipped := k.GP64()
	k.IMUL3Q(U8(height), k.aRow, skipped)
	k.ADDQ(skipped, k.field("A"))
}

func (k productKernel) prefetchRows(pointer, stride string, height int) {
	cursor := k.clone(k.field(pointer))
	for range height {
		for offset := 0; offset < 2*k.bytes; offset += 64 {
			k.PREFETCHT0(at(cursor, offset))
		}
		k.ADDQ(k.field(stride), cursor)
	}
}

// eachRow calls f with the memory of each row of sums, and moves the pointer past them.
func (k productKernel) eachRow(pointer, stride string, sums []value, f func(sums, memory value)) {
	cursor := k.clone(k.field(pointer))
	for _, row := range sums {
		f(row, value{at(cursor, 0), at(cursor, k.bytes)})
		if stride != "" {
			k.ADDQ(k.field(stride), cursor)
		}
	}
	k.MOVQ(cursor, k.field(pointer))
}

func (k productKernel) finish(sums []value) {
	for _, term := range [][2]string{{"Start", "StartRow"}, {"Bias", ""}, {"Residual", "ResidualRow"}} {
		k.unlessZero(k.field(term[0]), func() {
			k.eachRow(term[0], term[1], sums, func(row, memory value) { update(k.precision.add, row, row, memory) })
		})
	}
	linear := k.newLabel("linear")
	k.CMPB(k.field("Relu"), U8(0))
	k.JE(linear)
	zero := value{k.zero()}
	for _, row := range sums {
		update(k.precision.maximum, row, zero, row) // in this order a NaN stays
	}
	k.mark(linear)
	k.eachRow("C", "CRow", sums, func(row, memory value) { update(k.VMOVUPS, memory, row) })
}
