package codegen

import (
	"fmt"
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/plan"
)

// rowPlan says how threads share the rows of an Expr.
type rowPlan struct {
	rows, length int
	// columns says that memory is dense across rows and not along them. Neighbouring
	// threads, and a thread's own points, then belong to neighbouring rows.
	columns bool
	// resident says that a row's threads hold all of it in registers, and so read it once.
	resident    bool
	axis, width int
	// A block has lanes threads for each of its slots, and a slot has a row (width rows, with columns).
	lanes, slots int
	// splittable says that several blocks may share a row, whose partial results a second launch joins.
	splittable bool
	splits     int
}

// minVectorRow is the shortest row that fills a warp with vectors.
const minVectorRow = 256

// The phases of a splittable kernel.
const (
	wholeRows = iota
	partsOfRows
	joinParts
)

func (t *Target) planRows(e *backend.Expr) rowPlan {
	var p rowPlan
	p.rows, p.length = e.Rows()
	reduces := 0
	for _, in := range e.Instrs {
		if in.Kind == backend.Reduce {
			reduces++
		}
	}
	p.splittable = reduces == 1 && !slices.ContainsFunc(e.Stores, func(s backend.Store) bool { return !s.PerRow })
	p.columns, p.axis, p.width = isDenseAcrossRows(e), len(e.Space)-1, 1
	if p.columns {
		p.axis -= e.RowAxes
	}
	// Two kinds keep one kernel however few their rows are: a product, whose dense axis holds features
	// and does not grow, and rows that are reduced more than once, as in a norm.
	if e.Space.Elements() >= minVectorPoints || p.splittable && sumsProducts(e) || !p.splittable && p.length >= minVectorRow {
		p.width = vectorWidth(e, p.axis)
	}

	enough := t.multiprocessors * 2048 // threads to fill the GPU
	groups, steps := p.rows, p.length/p.width
	if p.columns {
		groups, steps = p.rows/p.width, p.length
	}
	// More lanes share a row when rows are few, and when long sums would lose digits.
	p.lanes = ceilPowerOfTwo(max(min(ceilDiv(enough, groups), steps), steps/256))
	switch {
	case p.columns:
		p.lanes = min(p.lanes, ceilPowerOfTwo(steps/8), 256/min(ceilPowerOfTwo(groups), 32))
	case !p.splittable && steps <= 1024:
		if p.resident, p.lanes = true, ceilPowerOfTwo(steps); steps > 32 {
			p.lanes = ceilDiv(steps, 32) * 32
		}
	case p.splittable: // with enough lanes for whole cache lines
		p.lanes = min(max(p.lanes, min(ceilPowerOfTwo(steps/4), 32)), 256)
	default:
		p.lanes = min(max(p.lanes, 256), 1024)
	}
	p.slots = max(min(256/p.lanes, max(ceilPowerOfTwo(groups), 32/p.lanes)), 1)
	if !p.columns && p.lanes >= 32 && p.rows < 2*t.multiprocessors {
		p.slots = 1
	}
	if p.splits = 1; p.splittable && steps >= 16*p.lanes {
		p.splits = max(min(enough/(ceilDiv(groups, p.slots)*p.slots*p.lanes), steps/(4*p.lanes)), 1)
	}
	return p
}

func sumsProducts(e *backend.Expr) bool {
	return slices.ContainsFunc(e.Instrs, func(in backend.Instr) bool {
		return in.Kind == backend.Reduce && e.Instrs[in.Args[0]].Kind == backend.Apply && e.Instrs[in.Args[0]].Op == ir.Mul
	})
}

// isDenseAcrossRows looks at the load that reads the most distinct elements.
func isDenseAcrossRows(e *backend.Expr) bool {
	across := len(e.Space) - e.RowAxes - 1
	most, dense := 0, false
	for _, in := range e.Instrs {
		if across < 0 || in.PerRow || in.Kind != backend.Load && in.Kind != backend.Gather {
			continue
		}
		distinct := 1
		for axis, stride := range in.At.Strides {
			if stride != 0 {
				distinct *= e.Space[axis]
			}
		}
		if distinct > most {
			most, dense = distinct, in.At.Strides[across] == 1 && in.At.Strides[len(e.Space)-1] != 1
		}
	}
	return dense
}

// rowWriter writes a kernel for an Expr with rows: a pass along the row for each reduction, and one for the stores.
type rowWriter struct {
	*exprWriter
	rowPlan rowPlan
	outer   []string // the row's coordinates
	// rowWidth and stepWidth are the thread's points across rows and along them. One of them is 1.
	rowWidth, stepWidth int
}

func (t *Target) lowerRows(k *backend.Kernel) ([]backend.Launch, int) {
	e, s, p := k.Expr, newSource(k), t.planRows(k.Expr)
	w := &rowWriter{exprWriter: newExprWriter(s, e, p.axis, p.width), rowPlan: p, rowWidth: 1, stepWidth: p.width}
	config := plan.LaunchConfig{Block: [3]int{p.lanes, p.slots}}
	lane, slot := "x", "y"
	if p.columns {
		w.rowWidth, w.stepWidth = p.width, 1
		lane, slot, config.Block = "y", "x", [3]int{p.slots, p.lanes}
	}
	config.Grid = [3]int{ceilDiv(p.rows/w.rowWidth, p.slots), p.splits}

	s.include("reduce.cuh")
	if p.splittable || p.columns {
		s.line("KERNEL(256, 1) {")
	} else {
		s.line("KERNEL(1024, 1) {")
	}
	s.line("  release_next();\n  idx lane = threadIdx.%s, lanes = blockDim.%[1]s;", lane)
	s.line("  idx row = ((idx)blockIdx.x * blockDim.%s + threadIdx.%[1]s) * %d;", slot, w.rowWidth)
	s.line("  bool has_row = row < %s;\n  if (!has_row) row = 0;", s.index("rows", p.rows))
	s.index("length", p.length)
	w.outer = s.coordinates("r", "row", e.Space[:len(e.Space)-e.RowAxes])
	if p.resident {
		s.line("  bool has_step = lane * %d < p.length;\n  idx i = has_step ? lane * %[1]d : 0;", w.stepWidth)
		w.enterRow()
		w.loadAhead(true)
	}
	s.line("  await_previous();")
	if p.resident {
		w.loadAhead(false)
	}
	for i, in := range e.Instrs {
		if in.Kind == backend.Reduce {
			w.reduce(i)
		}
	}
	w.stores()
	s.line("}")

	kernelName := name("rows", e)
	if p.splits == 1 {
		return []backend.Launch{s.launch(kernelName, config)}, 0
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
	loads := 0
	for i := range w.expr.Instrs {
		if in := &w.expr.Instrs[i]; isPlainLoad(in) && w.kernel.Buffers[in.Buffer].Constant == ofWeights && loads < mostLoads {
			w.need(i)
			loads++
		}
	}
}

func (w *rowWriter) enterRow() {
	w.coordinates = slices.Concat(w.outer, w.source.coordinates("c", "i", w.expr.Space[len(w.outer):]))
}

// pass writes body, which needs the given instructions, for each of the thread's steps along its row.
func (w *rowWriter) pass(needed []int, body func(valid string)) {
	if w.rowPlan.resident {
		for _, i := range needed {
			w.need(i)
		}
		body("has_step")
		return
	}
	outside := slices.Clone(w.declared)
	w.line("  _Pragma(\"unroll 4\") for (idx i = (blockIdx.y * lanes + lane) * %d; i < p.length; i += gridDim.y * lanes * %[1]d) {", w.stepWidth)
	w.enterRow()
	for _, i := range needed {
		w.need(i)
	}
	body("true")
	w.line("  }")
	w.declared = outside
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
	if !w.rowPlan.resident {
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
	w.pass([]int{arg}, func(valid string) {
		w.line("  if (%s) EACH(%d) %s[j] = %s::join(%[3]s[j], %[4]s::lift(%s, i + j * %d));",
			valid, w.width, partial, c, w.ref(arg), min(w.stepWidth-1, 1))
	})
	if w.rowPlan.columns {
		w.line("  EACH(%d) %s[j] = along_y<%s>(%[2]s[j]);", w.width, partial, c)
	} else {
		w.line("  EACH(%d) %s[0] = %s::join(%[2]s[0], %[2]s[j + 1]);", w.width-1, partial, c)
		w.line("  %s[0] = along_x<%s>(%[1]s[0]);", partial, c)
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
		if w.prepare(store.Instr); !store.PerRow {
			perPoint, needed = append(perPoint, store), append(needed, store.Instr)
			continue
		}
		w.need(store.Instr)
		w.write(store, "has_row && lane == 0", "row", "1", w.rowWidth)
	}
	if perPoint == nil {
		return
	}
	step := "1"
	if w.rowPlan.columns {
		step = "p.length"
	}
	w.pass(needed, func(valid string) {
		for _, store := range perPoint {
			w.write(store, "has_row && "+valid, "(row * p.length + i)", step, w.width)
		}
	})
}
