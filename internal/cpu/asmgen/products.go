package main

import (
	"math/bits"

	"github.com/mmcloughlin/avo/reg"
)

// productHeight is the rows whose sums the matrix kernel holds at once. More
// would not fit one set of the first-level cache, where rows 4 KiB apart all fall.
const productHeight = 6

// precision holds the instructions for one float type.
type precision struct {
	size                         int
	broadcast, fma, add, maximum instruction
}

func (g *gen) products() {
	g.product("multiply_float32", precision{4, g.VBROADCASTSS, g.VFMADD231PS, g.VADDPS, g.VMAXPS})
	spreadDouble := g.VBROADCASTSD
	if g.isa == neon { // that has no form for 16 bytes
		spreadDouble = g.VMOVDDUP
	}
	g.product("multiply_float64", precision{8, spreadDouble, g.VFMADD231PD, g.VADDPD, g.VMAXPD})
}

// productKernel writes the matrix kernel for rows of so many vectors.
type productKernel struct {
	*gen
	precision
	vectors int
	// ragged says that the last vector may reach beyond the columns.
	ragged   bool
	ahead    reg.Register
	runsLeft Mem
}

// product writes the matrix kernel, which vec.Panel describes.
func (g *gen) product(name string, p precision) {
	g.function(name, "(p Panel)")
	k := productKernel{gen: g, precision: p, ragged: true, runsLeft: g.AllocLocal(8)}
	k.ahead = g.clone(k.field("Ahead"))
	upTo := func(cols int) {
		wider := g.newLabel("wider")
		g.CMPQ(k.field("Cols"), U8(cols))
		g.JG(wider)
		k.panel()
		g.mark(wider)
	}
	perVector := g.bytes / p.size
	for k.vectors = 1; k.vectors < g.panelVectors; k.vectors++ {
		upTo(k.vectors * perVector)
	}
	if !g.hasMasks() { // some processors are slow to store through a mask that is a vector
		upTo(k.vectors*perVector - 1)
		k.ragged = false
	}
	k.panel()
}

func (k productKernel) field(name string) Mem { return inMemory(k.Param("p").Field(name)) }

// panel goes down the rows in blocks. A block of one or two rows would wait
// for B, so the last seven or eight go as four and the rest.
func (k productKernel) panel() {
	const nextToLast = 4
	next, rows := k.newLabel("next"), k.field("Rows")
	blocks := [productHeight + 1]LabelRef{}
	for height := range blocks {
		blocks[height] = k.newLabel("rows")
	}
	k.mark(next)
	k.CMPQ(rows, U8(productHeight+2))
	k.JG(blocks[productHeight])
	k.CMPQ(rows, U8(productHeight))
	k.JG(blocks[nextToLast])
	for height := 1; height <= productHeight; height++ {
		k.CMPQ(rows, U8(height))
		k.JE(blocks[height])
	}
	k.end()
	for height := 1; height <= productHeight; height++ {
		k.mark(blocks[height])
		k.block(height)
		k.SUBQ(U8(height), rows)
		k.JMP(next)
	}
}

// block computes so many rows, and moves the panel's pointers past them.
func (k productKernel) block(height int) {
	sums := k.zeros(height, k.vectors)
	k.prefetchRows("C", "CRow", height)
	k.unlessZero(k.field("Residual"), func() { k.prefetchRows("Residual", "ResidualRow", height) })
	starts := k.rowStarts(height)
	runs := k.Param("p").Field("Runs")
	b, depth, run, offset := k.clone(k.field("B")), k.clone(k.field("Depth")), k.get(runs.Base()), k.GP64()
	k.MOVQ(k.get(runs.Len()), k.runsLeft)
	k.XORQ(offset, offset)
	unrolled := []int{1}
	if height == productHeight {
		unrolled = []int{4, 1}
	}
	nextRun, done := k.newLabel("run"), k.newLabel("summed")
	k.mark(nextRun)
	for _, count := range unrolled {
		k.while(depth, count, func() {
			for n := range count {
				row := k.load(k.vectorsAt(b, k.vectors))
				k.ADDQ(k.field("BRow"), b)
				if k.hasMasks() || n == 0 { // AVX2's short rows leave no time for more
					k.PREFETCHT1(at(k.ahead, 0))
					k.ADDQ(k.field("AheadStep"), k.ahead)
				}
				for i, start := range starts {
					a := k.vector()
					k.broadcast(stepped(start, offset, 1).Offset(n*k.size), a)
					update(k.fma, sums[i], value{a}, row)
				}
			}
			k.ADDQ(U8(count*k.size), offset)
		})
	}
	k.DECQ(k.runsLeft)
	k.JL(done)
	k.MOVQ(at(run, 0), offset)
	k.MOVQ(at(run, 8), depth)
	k.ADDQ(U8(16), run)
	k.JMP(nextRun)
	k.mark(done)
	k.finish(sums)
}

// rowStarts returns the start of each row of A.
func (k productKernel) rowStarts(height int) []reg.Register {
	starts := make([]reg.Register, height)
	a := k.clone(k.field("A"))
	for i := range starts {
		starts[i] = k.clone(a)
		k.ADDQ(k.field("ARow"), a)
	}
	k.MOVQ(a, k.field("A"))
	k.unlessZero(k.field("Shifts"), func() {
		shifts := k.clone(k.field("Shifts"))
		for i, start := range starts {
			k.ADDQ(at(shifts, 8*i), start)
		}
		k.ADDQ(U8(8*height), k.field("Shifts"))
	})
	return starts
}

func (k productKernel) prefetchRows(pointer, stride string, height int) {
	cursor := k.clone(k.field(pointer))
	for range height {
		for offset := 0; offset < k.vectors*k.bytes; offset += 64 {
			k.PREFETCHT0(at(cursor, offset))
		}
		k.ADDQ(k.field(stride), cursor)
	}
}

// eachVector calls f with each of the sums, its memory, and whether that needs the mask. It moves the pointer past the rows.
func (k productKernel) eachVector(pointer, stride string, sums []value, f func(sum value, memory Mem, masked bool)) {
	cursor := k.clone(k.field(pointer))
	for _, row := range sums {
		for n := range row {
			f(row[n:n+1], at(cursor, n*k.bytes), k.ragged && n == len(row)-1)
		}
		if stride != "" {
			k.ADDQ(k.field(stride), cursor)
		}
	}
	k.MOVQ(cursor, k.field(pointer))
}

func (k productKernel) finish(sums []value) {
	var mask Op
	if k.ragged {
		lanes := k.clone(k.field("Cols"))
		k.SHLQ(U8(bits.TrailingZeros(uint(k.size/4))), lanes)
		k.SUBQ(U8((k.vectors-1)*k.lanes()), lanes)
		mask = k.firstLanes(lanes)
	}
	for _, term := range [][2]string{{"Start", "StartRow"}, {"Bias", ""}, {"Residual", "ResidualRow"}} {
		k.unlessZero(k.field(term[0]), func() {
			k.eachVector(term[0], term[1], sums, func(sum value, memory Mem, masked bool) {
				x := value{memory}
				if masked {
					x = k.loadMasked(memory, mask)
				}
				update(k.precision.add, sum, sum, x)
			})
		})
	}
	k.reluIf(k.field("Relu"), k.precision.maximum, sums)
	k.eachVector("C", "CRow", sums, func(sum value, memory Mem, masked bool) {
		if masked {
			k.storeMasked(sum[0], mask, memory)
		} else {
			k.VMOVUPS(sum[0], memory)
		}
	})
}

// reluIf raises the sums to zero if a flag is set.
func (g *gen) reluIf(flag Mem, maximum instruction, sums []value) {
	linear := g.newLabel("linear")
	g.CMPB(flag, U8(0))
	g.JE(linear)
	zero := value{g.zero()}
	for _, row := range sums {
		update(maximum, row, zero, row) // in this order a NaN stays
	}
	g.mark(linear)
}
