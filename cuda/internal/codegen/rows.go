package codegen

import (
	"fmt"
	"math"
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/plan"
)

// The phases of a splittable kernel.
const (
	wholeRows = iota
	partsOfRows
	joinParts
)

// rowWriter writes a kernel for an Expr with rows: a pass along the row for each reduction, and one for the stores.
type rowWriter struct {
	*exprWriter
	rowPlan rowPlan
	outer   []string   // the row's coordinates
	held    [][]string // the coordinates of each step that the thread holds
	// rowWidth and stepWidth are the thread's points across rows and along them. One of them is 1.
	rowWidth, stepWidth int
	// fixedLanes, if not 0, is the count of lanes as a constant of the source.
	fixedLanes int
}

func (t *Target) lowerRows(k *backend.Kernel) lowered {
	p := t.planRows(k.Expr, t.arch.Multiprocessors*2048)
	launches, scratch := writeRows(k, p)
	if p.held > 0 && isNorm(k) {
		withVariants(launches[0], func() []backend.Launch {
			few, _ := writeRows(k, t.planRows(k.Expr, math.MaxInt32))
			many, _ := writeRows(k, t.planRows(k.Expr, 0))
			return slices.Concat(few, many)
		})
	}
	return lowered{launches, scratch}
}

func writeRows(k *backend.Kernel, p rowPlan) ([]backend.Launch, int) {
	e, s := k.Expr, newWriter(k)
	w := &rowWriter{exprWriter: newExprWriter(s, e, p.axis, p.width), rowPlan: p, rowWidth: 1, stepWidth: p.width}
	config := plan.LaunchConfig{Block: [3]int{p.lanes, p.slots}}
	lane, slot := "x", "y"
	if p.columns {
		w.rowWidth, w.stepWidth = p.width, 1
		lane, slot, config.Block = "y", "x", [3]int{p.slots, p.lanes}
	}
	config.Grid = [3]int{ceilDiv(p.rows/w.rowWidth, p.slots), p.splits}

	if p.held > 0 && isNorm(k) {
		w.fixedLanes = p.lanes
	}

	s.include("reduce.cuh")
	switch {
	case p.splittable || p.columns:
		s.line("KERNEL(256, 1) {")
	case p.held > 1:
		s.line("KERNEL(256, %d) {", 12/p.held)
	default:
		s.line("KERNEL(1024, 1) {")
	}
	s.line("  idx lane = threadIdx.%s, lanes = blockDim.%[1]s;", lane)
	s.line("  idx row = ((idx)blockIdx.x * blockDim.%s + threadIdx.%[1]s) * %d;", slot, w.rowWidth)
	s.line("  bool has_row = row < %s;\n  if (!has_row) row = 0;", s.index("rows", p.rows))
	s.index("length", p.length)
	w.outer = s.coordinates("r", "row", e.Space[:len(e.Space)-e.RowAxes])
	for step := range p.held {
		s.line("  idx i%d = (lane + %[1]d * lanes) * %d;\n  bool has_step%[1]d = i%[1]d < p.length;\n  if (!has_step%[1]d) i%[1]d = 0;", step, w.stepWidth)
		w.held = append(w.held, w.enterRow(fmt.Sprint("i", step)))
	}
	if p.held == 1 {
		w.loadAhead(true)
	} else if w.fixedLanes > 0 {
		w.prefetchWeights()
	}
	s.line("  pdl_wait();")
	w.loadAhead(false)
	for i, in := range e.Instrs {
		if in.Kind == backend.Reduce {
			w.reduce(i)
		}
	}
	w.stores()
	s.line("}")

	kernelName := name("rows", e)
	if p.splits == 1 {
		launch := s.launch(kernelName, config)
		launch.Impl.(*Code).PrefersShared = w.fixedLanes > 0
		return []backend.Launch{launch}, 0
	}
	s.set("phase", partsOfRows)
	parts := s.launch(kernelName, config)
	s.set("phase", joinParts)
	config.Grid[1] = 1
	const largestPartial = 16
	return []backend.Launch{parts, s.launch(kernelName, config)}, p.rows * p.splits * largestPartial
}

// loadAhead writes the loads of weights, or the others, so that they do not wait behind a reduction.
func (w *rowWriter) loadAhead(ofWeights bool) {
	const mostLoads = 4 // they wait in registers
	w.eachHeldStep(func(_, _ string) {
		loads := 0
		for i := range w.expr.Instrs {
			if in := &w.expr.Instrs[i]; isPlainLoad(in) && w.kernel.Buffers[in.Buffer].Constant == ofWeights && loads < mostLoads {
				w.need(i)
				loads++
			}
		}
	})
}

// prefetchWeights asks for the weights that are as long as a row, which registers have no room for yet.
func (w *rowWriter) prefetchWeights() {
	for i, slot := range w.kernel.Buffers {
		if slot.Constant && slot.Elements == w.rowPlan.length {
			w.line("  for (idx i = (threadIdx.y * lanes + lane) * %d; i < p.length; i += blockDim.y * lanes * %[1]d) prefetch_line(%s + i);",
				64/slot.DType.Size(), w.buffer("", i, 0))
		}
	}
}

// enterRow returns the coordinates of a position along the row.
func (w *rowWriter) enterRow(position string) []string {
	return slices.Concat(w.outer, w.writer.coordinates(position+"_", position, w.expr.Space[len(w.outer):]))
}

func (w *rowWriter) eachHeldStep(body func(position, valid string)) {
	for w.step, w.coordinates = range w.held {
		body(fmt.Sprint("i", w.step), fmt.Sprint("has_step", w.step))
	}
}

// pass writes body, which needs the given instructions, for each of the thread's steps along its row.
// If the body stores nothing, the loads of several steps overlap.
func (w *rowWriter) pass(needed []int, onlyReads bool, body func(position, valid string)) {
	step := func(position, valid string) {
		for _, i := range needed {
			w.need(i)
		}
		body(position, valid)
	}
	if w.held != nil {
		w.eachHeldStep(step)
		return
	}
	outside := slices.Clone(w.declared)
	first, stride := fmt.Sprint("(blockIdx.y * lanes + lane) * ", w.stepWidth), fmt.Sprint("gridDim.y * lanes * ", w.stepWidth)
	valid, end := "exists", "  });"
	if onlyReads {
		w.line("  each_step<%d>(%s, %s, p.length, [&](idx i, bool exists) {", w.rowPlan.overlap, first, stride)
	} else {
		w.line("  _Pragma(\"unroll 4\") for (idx i = %s; i < p.length; i += %s) {", first, stride)
		valid, end = "true", "  }"
	}
	w.coordinates, w.predicatesLoads = w.enterRow("i"), onlyReads
	step("i", valid)
	w.words(end)
	w.declared, w.predicatesLoads = outside, false
}

// hoist writes, outside any pass, the values per row that an instruction takes.
func (w *rowWriter) hoist(i int, seen map[int]bool) {
	if seen[i] || w.declared[i] {
		return
	}
	seen[i] = true
	if w.expr.Instrs[i].PerRow {
		w.coordinates = slices.Concat(w.outer, make([]string, w.expr.RowAxes))
		w.need(i)
		return
	}
	for _, arg := range w.expr.Instrs[i].Args {
		w.hoist(arg, seen)
	}
}

func (w *rowWriter) prepare(i int) {
	if w.held == nil {
		w.hoist(i, map[int]bool{})
	}
}

func (w *rowWriter) reduce(i int) {
	in := w.expr.Instrs[i]
	arg, dtype := in.Args[0], w.expr.Instrs[in.Args[0]].DType
	c, partial := fmt.Sprintf("%v<%s>", in.Combine, cTypes[dtype]), fmt.Sprint("partial", i)
	identity := in.Combine.Identity(dtype)
	w.prepare(arg)
	w.line("  %s::Partial %s[%d]; EACH(%[3]d) %[2]s[j] = %[1]s::start(%[4]s);", c, partial, w.width, w.scalar("", dtype, identity.Bits(0)))
	if w.rowPlan.splittable {
		w.line("  auto *parts = (%s::Partial *)%s + row * %s;", c, w.pointer("", "char", Ref{Buffer: Scratch}), w.index("splits", w.rowPlan.splits))
		w.line("  if (%s == %d) for (idx i = lane; i < p.splits; i += lanes) {", w.index("phase", wholeRows), joinParts)
		w.line("  EACH(%d) %s[j] = %s::join(%[2]s[j], parts[j * p.splits + i]);\n  } else", w.rowWidth, partial, c)
	}
	w.pass([]int{arg}, true, func(position, valid string) {
		w.line("  EACH(%d) join_if<%s>(%s, %s[j], %[2]s::lift(%[5]s, %s + j * %d));",
			w.width, c, valid, partial, w.ref(arg), position, min(w.stepWidth-1, 1))
	})
	if w.rowPlan.columns {
		w.line("  along_y<%s>(%s);", c, partial)
	} else {
		w.line("  EACH(%d) %s[0] = %s::join(%[2]s[0], %[2]s[j + 1]);", w.width-1, partial, c)
		w.line("  %s[0] = along_x<%s, %d, %d>(%[1]s[0]);", partial, c, w.fixedLanes, i)
	}
	if w.rowPlan.splittable {
		w.line("  if (p.phase == %d) {\n  if (has_row && lane == 0) EACH(%d) parts[j * p.splits + blockIdx.y] = %s[j];\n  return;\n  }",
			partsOfRows, w.rowWidth, partial)
	}
	if w.rowWidth > 1 {
		w.define(i, true, fmt.Sprintf("%s::finish(%s[j])", c, partial))
	} else {
		w.define(i, false, fmt.Sprintf("%s::finish(%s[0])", c, partial))
	}
}

func (w *rowWriter) stores() {
	var perPoint []backend.Store
	var needed []int
	for _, store := range w.expr.Stores {
		w.prepare(store.Instr)
		if !store.PerRow {
			perPoint, needed = append(perPoint, store), append(needed, store.Instr)
			continue
		}
		w.need(store.Instr)
		w.coordinates = slices.Concat(w.outer, make([]string, w.expr.RowAxes))
		w.write(store, "has_row && lane == 0", "row", "1", w.rowWidth)
	}
	if perPoint == nil {
		return
	}
	step := "1"
	if w.rowPlan.columns {
		step = "p.length"
	}
	if w.held != nil {
		w.pass(needed, false, func(_, _ string) {}) // so that no step's loads wait for another's stores
	}
	w.pass(needed, false, func(position, valid string) {
		for _, store := range perPoint {
			w.write(store, "has_row && "+valid, "(row * p.length + "+position+")", step, w.width)
		}
	})
}
