package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/gotypes"
	"github.com/mmcloughlin/avo/reg"
)

func (g *gen) newLabel(name string) LabelRef {
	g.labels++
	return LabelRef(fmt.Sprintf("%s%d", name, g.labels))
}

func (g *gen) mark(label LabelRef) { g.Label(string(label)) }

// get loads a word-sized parameter or field into a new register.
func (g *gen) get(c gotypes.Component) reg.Register { return g.Load(c, g.GP64()) }

// inMemory returns a word-sized parameter or field where it is.
func inMemory(c gotypes.Component) Mem {
	resolved, err := c.Resolve()
	check(err)
	return resolved.Addr
}

func (g *gen) clone(from Op) reg.Register {
	to := g.GP64()
	g.MOVQ(from, to)
	return to
}

func at(base reg.Register, offset int) Mem { return Mem{Base: base, Disp: offset} }

// stepped addresses base + n*step, for n up to 2.
func stepped(base, step reg.Register, n int) Mem {
	if n == 0 {
		return Mem{Base: base}
	}
	return Mem{Base: base, Index: step, Scale: uint8(n)}
}

// while runs body for as long as count holds step more, and takes that off.
func (g *gen) while(count Op, step int, body func()) {
	loop, done := g.newLabel("loop"), g.newLabel("done")
	g.CMPQ(count, U8(step))
	g.JL(done)
	g.mark(loop)
	body()
	g.SUBQ(U8(step), count)
	g.CMPQ(count, U8(step))
	g.JGE(loop)
	g.mark(done)
}

// unlessZero runs body if a word is not zero.
func (g *gen) unlessZero(word Op, body func()) {
	skip := g.newLabel("skip")
	g.CMPQ(word, U8(0))
	g.JE(skip)
	body()
	g.mark(skip)
}

// processor writes the instructions that Go has no other way to.
func (g *gen) processor() {
	g.function("pause", "()")
	g.PAUSE()
	g.RET()

	g.function("prefetch", "(start uintptr, step, rows, bytes int)")
	row := g.get(g.Param("start"))
	g.while(g.get(g.Param("rows")), 1, func() {
		line := g.clone(row)
		g.while(g.get(g.Param("bytes")), 64, func() {
			g.PREFETCHT1(at(line, 0))
			g.ADDQ(U8(64), line)
		})
		g.ADDQ(inMemory(g.Param("step")), row)
	})
	g.RET()

	g.function("features", "() (ecx uint32)")
	g.MOVL(U32(1), reg.EAX)
	g.XORL(reg.ECX, reg.ECX)
	g.CPUID()
	g.Store(reg.ECX, g.ReturnIndex(0))
	g.RET()
}
