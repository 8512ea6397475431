package codegen

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// exprWriter writes an Expr's instructions for a thread that handles width
// neighbouring points along one axis. A value that is the same at all of them
// is a variable, any other an array.
type exprWriter struct {
	*writer
	expr        *backend.Expr
	axis, width int
	coordinates []string // of the thread's first point

	// contracts allows fused multiply-adds.
	contracts bool
	// These have conditional loads and stores go without a branch.
	predicatesLoads, predicatesStores bool

	// step numbers the run of points that is being written, where a thread holds several along a row.
	step int

	// By variable.
	declared []bool
	isArray  []bool
	flag     string
}

func newExprWriter(s *writer, e *backend.Expr, axis, width int) *exprWriter {
	return &exprWriter{writer: s, expr: e, axis: axis, width: width,
		declared: make([]bool, maxHeldSteps*len(e.Instrs)), isArray: make([]bool, maxHeldSteps*len(e.Instrs))}
}

// variable numbers an instruction's value at the current step.
func (w *exprWriter) variable(i int) int {
	if w.expr.Instrs[i].PerRow {
		return i
	}
	return w.step*len(w.expr.Instrs) + i
}

// vectorWidth returns how many points along an axis fill 16 bytes of the
// narrowest tensor that is dense there, or 1 if the axis does not divide so.
func vectorWidth(e *backend.Expr, axis int) int {
	narrowest := 8
	for _, in := range e.Instrs {
		if (in.Kind == backend.Load || in.Kind == backend.Gather) && in.At.Strides[axis] == 1 {
			narrowest = min(narrowest, in.DType.Size())
		}
	}
	for _, store := range e.Stores {
		if !store.PerRow {
			narrowest = min(narrowest, e.Instrs[store.Instr].DType.Size())
		}
	}
	if width := min(16/narrowest, 8); e.Space[axis]%width == 0 {
		return width
	}
	if size := e.Space[axis]; size == 2 || size == 4 { // such as the channels of a pixel
		return size
	}
	return 1
}

// isPlainLoad reports whether an instruction reads memory without needing another.
func isPlainLoad(in *backend.Instr) bool { return in.Kind == backend.Load && len(in.Args) == 0 }

// name returns a kernel's name: a prefix and its first few primitives.
func name(prefix string, e *backend.Expr) string {
	parts := []string{prefix}
	for i := 0; e != nil && i < len(e.Instrs) && len(parts) < 6; i++ {
		var part string
		switch in := e.Instrs[i]; {
		case in.Kind == backend.Apply && in.Op != ir.Cast:
			part = in.Op.String()
		case in.Kind == backend.Reduce:
			part = in.Combine.String()
		case in.Kind == backend.RowStat:
			part = "norm"
		case in.Kind == backend.Gather:
			part = "gather"
		}
		if part != "" && !slices.Contains(parts, part) {
			parts = append(parts, part)
		}
	}
	return strings.Join(parts, "_")
}

// ref returns an instruction's value at the thread's point j.
func (w *exprWriter) ref(i int) string {
	if i = w.variable(i); w.isArray[i] {
		return "v" + strconv.Itoa(i) + "[j]"
	}
	return "v" + strconv.Itoa(i)
}

func (w *exprWriter) define(i int, isArray bool, value string) {
	ctype := cTypes[w.expr.Instrs[i].DType]
	i = w.variable(i)
	w.declared[i], w.isArray[i] = true, isArray && w.width > 1
	number, width := strconv.Itoa(i), strconv.Itoa(w.width)
	if w.isArray[i] {
		w.words("  ", ctype, " v", number, "[", width, "]; EACH(", width, ") v", number, "[j] = ", value, ";")
	} else {
		w.words("  ", ctype, " v", number, " = ", value, ";")
	}
}

// need writes an instruction, and those that it takes, unless they are in scope already.
func (w *exprWriter) need(i int) {
	if w.declared[w.variable(i)] {
		return
	}
	in := &w.expr.Instrs[i]
	varies := false
	for _, arg := range in.Args {
		w.need(arg)
		varies = varies || w.isArray[w.variable(arg)]
	}
	switch in.Kind {
	case backend.Scalar:
		w.define(i, false, w.scalar("", in.DType, in.Bits))
	case backend.Position:
		w.define(i, w.moves(in.At), w.index("", in.At.Offset)+" + "+w.at(in.At))
	case backend.RowStat:
		w.define(i, w.moves(in.At), "("+w.rowStat(in, w.rowStats(in, 1))+")")
	case backend.Load, backend.Gather:
		w.read(i, in, varies)
	default:
		w.define(i, varies, w.apply(in))
	}
}

func (w *exprWriter) apply(in *backend.Instr) string {
	args := make([]string, len(in.Args))
	for i, arg := range in.Args {
		args[i] = w.ref(arg)
	}
	function := "op_" + in.Op.String()
	switch in.Op {
	case ir.Cast, ir.Bitcast:
		function += "<" + cTypes[in.DType] + ">"
	case ir.Gelu, ir.Sigmoid, ir.Tanh:
		if w.mayApproximate() {
			function = in.Op.String() + "_approx"
		}
	case ir.Add:
		if at := slices.IndexFunc(in.Args, w.isProduct); w.contracts && at >= 0 {
			factors := w.expr.Instrs[in.Args[at]].Args
			function, args = "fmaf", []string{w.ref(factors[0]), w.ref(factors[1]), args[1-at]}
		}
	case ir.CheckIndex:
		if w.flag == "" {
			w.flag = w.pointer("", "u32", Ref{Buffer: Flag})
		}
		args = append(args, w.scalar("", tensor.Int64, uint64(in.Size)), w.flag)
	}
	return function + "(" + strings.Join(args, ", ") + ")"
}

// mayApproximate reports whether results will be rounded to half precision, which hides the last digits of float32.
func (s *writer) mayApproximate() bool {
	return s.kernel.Precision == backend.FP16 || s.kernel.Precision == backend.BF16
}

func (w *exprWriter) isProduct(i int) bool {
	in := &w.expr.Instrs[i]
	return in.Kind == backend.Apply && in.Op == ir.Mul && in.DType == tensor.Float32
}

// moves reports whether a layout differs among the thread's points.
func (w *exprWriter) moves(l ir.Layout) bool { return w.width > 1 && l.Strides[w.axis] != 0 }

// at returns a layout, without its offset, at the thread's point j.
func (w *exprWriter) at(l ir.Layout) string {
	coordinates := slices.Clone(w.coordinates)
	if w.moves(l) {
		coordinates[w.axis] = "(" + coordinates[w.axis] + " + j)"
	}
	return w.dot(coordinates, l.Strides)
}

// isAligned reports whether the thread's points are an aligned run by a layout, which also takes steps of the given sizes.
func (w *exprWriter) isAligned(l ir.Layout, steps ...int) bool {
	others := slices.Concat(l.Strides[:w.axis], l.Strides[w.axis+1:], steps, []int{l.Offset})
	return w.width > 1 && l.Strides[w.axis] == 1 && !slices.ContainsFunc(others, func(n int) bool { return n%w.width != 0 })
}

func (w *exprWriter) read(i int, in *backend.Instr, argVaries bool) {
	address := w.buffer("", in.Buffer, in.At.Offset) + " + ("
	whole := w.isAligned(in.At, in.Step)
	if in.Kind == backend.Gather {
		address += fmt.Sprintf("(idx)%s * %s + ", w.ref(in.Args[0]), w.index("", in.Step))
		whole = whole && !argVaries
	}
	varies := argVaries || w.moves(in.At)
	for _, b := range in.Bounds {
		whole = whole && (!w.moves(b.At) || w.isAligned(b.At, b.Size))
		varies = varies || w.moves(b.At)
	}
	place := w.at
	if whole {
		place = func(l ir.Layout) string { return w.dot(w.coordinates, l.Strides) }
	}
	address += place(in.At) + ")"
	var tests []string
	for _, b := range in.Bounds {
		tests = append(tests, fmt.Sprintf("within(%s + %s, %s)", w.index("", b.At.Offset), place(b.At), w.index("", b.Size)))
	}
	inside, v := strings.Join(tests, " && "), w.variable(i)
	switch {
	case whole && tests == nil:
		w.declared[v], w.isArray[v] = true, true
		w.line("  %s v%d[%d]; load(v%[2]d, %[4]s);", cTypes[in.DType], v, w.width, address)
	case whole:
		w.define(i, true, w.ref(in.Args[0]))
		if w.predicatesLoads {
			w.line("  load_if(%s, v%d, %s);", inside, v, address)
		} else {
			w.line("  if (%s) load(v%d, %s);", inside, v, address)
		}
	case tests == nil:
		w.define(i, varies, "*("+address+")")
	default:
		w.define(i, varies, fmt.Sprintf("%s ? *(%s) : %s", inside, address, w.ref(in.Args[0])))
	}
}

// write stores an instruction for count points, if a condition holds. Unless the
// store has a layout, they go from a position on, step apart.
func (w *exprWriter) write(store backend.Store, condition, position, step string, count int) {
	if store.At.Strides != nil {
		position, step = "("+w.dot(w.coordinates, store.At.Strides)+")", "1"
		if count > 1 && !w.isAligned(store.At) {
			step = w.index("", store.At.Strides[w.axis])
		}
	}
	to := w.buffer("", store.Buffer, store.At.Offset) + " + " + position
	if step != "1" {
		w.line("  if (%s) EACH(%d) (%s)[j * %s] = %s;", condition, count, to, step, w.ref(store.Instr))
		return
	}
	call := "store("
	if w.predicatesStores {
		call, condition = "store_if("+condition+", ", "true"
	}
	w.line("  if (%s) { %s out[%d]; EACH(%[3]d) out[j] = %s; %s%s, out); }",
		condition, cTypes[w.expr.Instrs[store.Instr].DType], count, w.ref(store.Instr), call, to)
}

// writeAll computes all stores of an Expr without rows, and only then writes them, so that no load waits for a store.
func (w *exprWriter) writeAll(condition, position string) {
	for _, store := range w.expr.Stores {
		w.need(store.Instr)
	}
	for _, store := range w.expr.Stores {
		if store.Moments {
			w.line("  EACH(%d) add_moments(moments, op_cast<f32>(%s));", w.width, w.ref(store.Instr))
		} else {
			w.write(store, condition, position, "1", w.width)
		}
	}
}
