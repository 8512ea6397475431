package compile

import (
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// kernelBuilder spells a group as a kernel.
type kernelBuilder struct {
	*unit
	group   *group
	kernel  *backend.Kernel
	buffers []*ir.Value // the value behind each of the kernel's buffers
}

// buildKernel sets a group's kernel, and the value behind each of its buffers.
func (u *unit) buildKernel(g *group) {
	draft := &u.kernels.draft
	*draft = backend.Kernel{Operands: draft.Operands[:0], Buffers: draft.Buffers[:0], Precision: u.Precision}
	k := &kernelBuilder{unit: u, group: g, kernel: draft, buffers: make([]*ir.Value, 0, 6)}
	if g.anchor != nil {
		for i, arg := range g.anchor.Args {
			source, l := operand(g.anchor, i)
			if g.anchor.Op == ir.CacheWrite && i == 0 {
				source = g.anchor
				k.buffer(source, true)
			}
			draft.Operands = append(draft.Operands, backend.Operand{Buffer: k.buffer(source, false), DType: source.DType, Shape: arg.Shape, Layout: l})
		}
	}
	if g.anchor == g.root {
		draft.Result = k.buffer(g.root, true)
	} else {
		k.buildExpr()
	}
	g.kernel, g.buffers = u.kernels.share(u.target, g.anchor), k.buffers
}

func (k *kernelBuilder) buffer(v *ir.Value, written bool) int {
	if i := slices.Index(k.buffers, v); i >= 0 {
		return i
	}
	k.buffers = append(k.buffers, v)
	k.kernel.Buffers = append(k.kernel.Buffers,
		backend.Slot{DType: v.DType, Elements: v.Elements(), Written: written, Constant: k.weights[v.ID], Given: v.Op == ir.Input && !k.isBody})
	return len(k.buffers) - 1
}

func (k *kernelBuilder) buildExpr() {
	g, e := k.group, &k.kernels.expr
	*e = backend.Expr{Space: g.space, Instrs: e.Instrs[:0]}
	k.kernel.Expr = e
	for _, u := range g.uses {
		u.plain, u.wide = noInstr, noInstr
	}
	if g.reduces > 0 {
		e.RowAxes = len(g.space) - g.rowStart(g.rowLength)
	}
	for _, s := range g.stores {
		stored := backend.Store{Instr: k.value(s.use), PerRow: s.value.Elements() < g.space.Elements() && g.reduces > 0}
		stored.Buffer, stored.Moments = k.buffer(s.to, true), s.to.Op == ir.Moments
		walked := g.space
		if stored.PerRow {
			walked = walked[:len(walked)-e.RowAxes]
		}
		if !s.toAt.IsDense(walked) {
			stored.At = *s.toAt
		}
		e.Stores = append(e.Stores, stored)
	}
	coalesce(e)
}

// coalesce gives an Expr the fewest axes, without joining rows.
func coalesce(e *backend.Expr) {
	layouts := e.Layouts()
	if isCoalesced(e, layouts) {
		return
	}
	part := func(from, to int) (tensor.Shape, []ir.Layout) {
		cut := make([]ir.Layout, len(layouts))
		for i, l := range layouts {
			cut[i].Strides = l.Strides[from:to]
		}
		return ir.Coalesce(e.Space[from:to], cut...)
	}
	start := len(e.Space) - e.RowAxes
	outer, outerLayouts := part(0, start)
	row, rowLayouts := part(start, len(e.Space))
	e.Space, e.RowAxes = slices.Concat(outer, row), len(row)
	for i, l := range layouts {
		l.Strides = slices.Concat(outerLayouts[i].Strides, rowLayouts[i].Strides)
		if len(e.Space) == 0 {
			l.Strides = []int{0}
		}
	}
	if len(e.Space) == 0 {
		e.Space = tensor.Shape{1}
	}
}

// isCoalesced reports whether an Expr has no axis that could be dropped, or joined to the one before.
func isCoalesced(e *backend.Expr, layouts []*ir.Layout) bool {
	for axis, size := range e.Space {
		isUneven := func(l *ir.Layout) bool { return l.Strides[axis-1] != l.Strides[axis]*size }
		if size == 1 || axis > 0 && axis != len(e.Space)-e.RowAxes && !slices.ContainsFunc(layouts, isUneven) {
			return false
		}
	}
	return true
}

// emit appends an instruction, which reads through the given layouts.
func (k *kernelBuilder) emit(in backend.Instr, layouts ...*ir.Layout) int {
	e := k.kernel.Expr
	in.PerRow = e.RowAxes > 0 && in.Kind != backend.Anchored
	for _, l := range layouts {
		in.PerRow = in.PerRow && k.group.isPerRow(l)
	}
	for _, arg := range in.Args {
		in.PerRow = in.PerRow && (e.Instrs[arg].PerRow || in.Kind == backend.Reduce)
	}
	e.Instrs = append(e.Instrs, in)
	return len(e.Instrs) - 1
}

func (k *kernelBuilder) scalar(t *tensor.Tensor) int {
	return k.emit(backend.Instr{Kind: backend.Scalar, DType: t.DType, Bits: t.Bits(0)})
}

func (k *kernelBuilder) cast(instr int, to tensor.DType) int {
	if k.kernel.Expr.Instrs[instr].DType == to {
		return instr
	}
	return k.emit(backend.Instr{Kind: backend.Apply, Op: ir.Cast, DType: to, Args: []int{instr}})
}

// value returns the instruction that yields a use.
func (k *kernelBuilder) value(u *use) int {
	if u.plain == noInstr {
		u.plain = k.compute(u)
	}
	return u.plain
}

func (k *kernelBuilder) compute(u *use) int {
	v := u.value
	switch {
	case v == k.group.anchor:
		return k.cast(k.widened(u), v.DType)
	case v.Splat() != nil:
		return k.scalar(v.Splat())
	case !u.inline:
		return k.emit(backend.Instr{Kind: backend.Load, DType: v.DType, Buffer: k.buffer(storage(v), false), At: *u.at}, u.at)
	}
	switch v.Op {
	case ir.Iota:
		return k.emit(backend.Instr{Kind: backend.Position, DType: v.DType, At: *u.at}, u.at)
	case ir.View, ir.Copy:
		return k.value(u.args[0])
	case ir.Pad, ir.Concat:
		return k.parts(u)
	case ir.Gather:
		r, index := u.reads[0], k.value(u.args[0])
		return k.emit(backend.Instr{Kind: backend.Gather, DType: v.DType, Args: []int{index},
			Buffer: k.buffer(r.source, false), At: *r.at, Step: r.step}, r.at)
	case ir.RowStat:
		return k.rowStat(u)
	case ir.Reduce:
		return k.emit(backend.Instr{Kind: backend.Reduce, DType: v.DType, Args: []int{k.value(u.args[0])},
			Combine: v.Attr.(ir.ReduceAttr).Combine})
	case ir.Cast:
		return k.cast(k.widened(u.args[0]), v.DType)
	case ir.Where, ir.Bitcast:
		return k.apply(u, v.DType, k.value)
	}
	if !v.DType.IsHalf() {
		return k.apply(u, v.DType, k.widened)
	}
	if isExact(v.Op) {
		return k.cast(k.widened(u), v.DType)
	}
	return k.cast(k.apply(u, tensor.Float32, k.widened), v.DType)
}

func (k *kernelBuilder) apply(u *use, dtype tensor.DType, arg func(*use) int) int {
	in := backend.Instr{Kind: backend.Apply, Op: u.value.Op, DType: dtype}
	in.Args = make([]int, len(u.args))
	for i, a := range u.args {
		in.Args[i] = arg(a)
	}
	in.Size, _ = u.value.Attr.(int)
	return k.emit(in)
}

// isExact reports whether op's float32 result on half precision needs no rounding.
func isExact(op ir.Op) bool {
	return op == ir.Neg || op == ir.Abs || op == ir.Max || op == ir.Min
}

// widened is value, but in float32 for half precision.
func (k *kernelBuilder) widened(u *use) int {
	v := u.value
	if !v.DType.IsHalf() && v != k.group.anchor {
		return k.value(u)
	}
	instr := u.wide
	switch {
	case instr != noInstr:
	case v == k.group.anchor:
		anchored := backend.Instr{Kind: backend.Anchored, DType: v.DType, RightHalf: u.at.Offset > 0}
		if v.DType.IsHalf() {
			anchored.DType = tensor.Float32
		}
		instr = k.emit(anchored)
	case v.Splat() != nil:
		instr = k.scalar(v.Splat().Cast(tensor.Float32))
	case u.inline && v.Op == ir.View:
		instr = k.widened(u.args[0])
	case u.inline && isExact(v.Op):
		instr = k.apply(u, tensor.Float32, k.widened)
	default:
		instr = k.cast(k.value(u), tensor.Float32)
	}
	u.wide = instr
	return instr
}

// parts chains the bounded loads of a Pad or Concat, each falling back on the one before.
func (k *kernelBuilder) parts(u *use) int {
	var instr int
	if u.value.Op == ir.Pad {
		instr = k.value(u.args[0])
	} else {
		instr = k.scalar(tensor.New(u.value.DType, nil))
	}
	for _, r := range u.reads {
		in := backend.Instr{Kind: backend.Load, DType: u.value.DType, Args: []int{instr}, Buffer: k.buffer(r.source, false), At: *r.at}
		layouts := []*ir.Layout{r.at}
		for _, b := range r.bounds {
			in.Bounds = append(in.Bounds, backend.Bound{At: *b.at, Size: b.size})
			layouts = append(layouts, b.at)
		}
		instr = k.emit(in, layouts...)
	}
	return instr
}
