package main

import "github.com/mmcloughlin/avo/reg"

// fewRows writes the routines of vec.FewRows, for each type that weights are stored in.
func (g *gen) fewRows() {
	for weights, name := range []string{single: "float32", half: "float16", brainHalf: "bfloat16"} {
		g.function("few_"+name, "(dst, x, panels Tile, rows, count, depth, turn, ahead int)")
		for height := 1; height <= productHeight; height++ {
			other := g.newLabel("other")
			g.CMPQ(inMemory(g.Param("rows")), U8(height))
			g.JNE(other)
			fewRowsKernel{g, element(weights), height}.turns()
			g.end()
			g.mark(other)
		}
		g.end()
	}
}

type fewRowsKernel struct {
	*gen
	weights element
	height  int
}

func (k fewRowsKernel) field(tile, name string) Mem { return inMemory(k.Param(tile).Field(name)) }

func (k fewRowsKernel) rowBytes() int { return k.panelVectors * k.lanes() * k.weights.size() }

// turns takes a few rows of each panel in turn, until the depth is used up.
func (k fewRowsKernel) turns() {
	depth, turn := inMemory(k.Param("depth")), inMemory(k.Param("turn"))
	starts := []reg.Register{k.clone(k.field("x", "P"))}
	for len(starts) < k.height {
		starts = append(starts, k.clone(starts[len(starts)-1]))
		k.ADDQ(k.field("x", "Row"), starts[len(starts)-1])
	}
	ahead := k.get(k.Param("ahead"))
	next := k.newLabel("turn")
	k.mark(next)
	rows := k.clone(turn)
	k.CMPQ(rows, depth)
	k.CMOVQGT(depth, rows)
	k.MOVQ(rows, turn)
	dst, panel := k.clone(k.field("dst", "P")), k.clone(k.field("panels", "P"))
	k.while(k.get(k.Param("count")), 1, func() {
		k.panelTurn(dst, panel, ahead, starts)
		k.ADDQ(U32(k.panelVectors*k.bytes), dst)
		k.ADDQ(k.field("panels", "Row"), panel)
	})
	rows = k.clone(turn)
	for _, start := range starts {
		k.LEAQ(Mem{Base: start, Index: rows, Scale: 4}, start)
	}
	passed := k.GP64()
	k.IMUL3Q(U32(k.rowBytes()), rows, passed)
	k.ADDQ(passed, k.field("panels", "P"))
	k.SUBQ(rows, depth)
	k.JG(next)
}

func (k fewRowsKernel) panelTurn(dst, panel, ahead reg.Register, starts []reg.Register) {
	sums := make([]value, k.height)
	eachRow := func(f func(i int, memory value)) {
		cursor := k.clone(dst)
		for i := range sums {
			f(i, k.vectorsAt(cursor, k.panelVectors))
			k.ADDQ(k.field("dst", "Row"), cursor)
		}
	}
	eachRow(func(i int, memory value) { sums[i] = k.load(memory) })
	cursor, left, offset := k.clone(panel), k.get(k.Param("turn")), k.GP64()
	k.XORQ(offset, offset)
	for _, count := range []int{4, 1} {
		k.while(left, count, func() {
			for line := range count * k.rowBytes() / 64 {
				k.PREFETCHT0(stepped(cursor, ahead, 1).Offset(64 * line))
			}
			for n := range count {
				var row value
				for v := range k.panelVectors {
					row = append(row, k.read(k.weights, at(cursor, n*k.rowBytes()+v*k.lanes()*k.weights.size())))
				}
				for i, start := range starts {
					k.addProduct(sums[i], value{k.spread(single, stepped(start, offset, 1).Offset(4*n))}, row)
				}
			}
			k.ADDQ(U32(count*k.rowBytes()), cursor)
			k.ADDQ(U8(4*count), offset)
		})
	}
	eachRow(func(i int, memory value) {
		for v, sum := range sums[i] {
			k.VMOVUPS(sum, memory[v])
		}
	})
}
