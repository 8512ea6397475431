package compile

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// rowRange is count rows, from the first on and step apart. A value's rows run along its last axis.
type rowRange struct{ first, step, count int }

// allRows is what a value's readers want if they differ, or want so many that it does not matter.
var allRows = rowRange{count: -1}

// pruneRows computes only the rows that are read. A classifier reads one token
// of each text or image, so what follows its last attention need see no other.
func pruneRows(u *unit) ir.Rule {
	if u.Unfused || !u.has(ir.MatMul) {
		return nil
	}
	wanted := u.wantedRows()
	isPruned := func(v *ir.Value) bool { return wanted[v.ID].count > 0 && rowArgs(v) > 0 }
	if !slices.ContainsFunc(u.graph.Values, func(v *ir.Value) bool { return v.Op == ir.MatMul && isPruned(v) }) {
		return nil
	}
	pruned := map[*ir.Value]*ir.Value{} // as matrices of the wanted rows
	return func(b *ir.Builder, old *ir.Value, now func(*ir.Value) *ir.Value) *ir.Value {
		rowsOf := func(v *ir.Value, r rowRange) *ir.Value {
			if pruned[v] != nil {
				return pruned[v]
			}
			return b.Slice(b.Reshape(now(v), tensor.Shape{-1, v.Shape[v.Rank()-1]}), 0, r.first, r.count, r.step)
		}
		switch r := wanted[old.ID]; {
		case old.Op == ir.View && pruned[old.Args[0]] != nil && r.count > 0:
			pruned[old] = pruned[old.Args[0]]
		case old.Op == ir.View && pruned[old.Args[0]] != nil:
			return b.Reshape(pruned[old.Args[0]], old.Shape)
		case isPruned(old):
			args := ir.Map(old.Args, now)
			for i := range rowArgs(old) {
				args[i] = rowsOf(old.Args[i], r)
			}
			pruned[old] = b.Like(&ir.Value{Op: old.Op, DType: old.DType, Shape: tensor.Shape{r.count, old.Shape[old.Rank()-1]}, Attr: old.Attr}, args...)
		}
		return nil // the whole value, which nothing will read
	}
}

// rowArgs returns how many of a value's first arguments have its rows, if each row comes from those alone.
func rowArgs(v *ir.Value) int {
	switch {
	case v.IsConstant() || v.Rank() < 2:
		return 0
	case v.Op.IsElementwise() && v.Op != ir.CheckIndex, v.Op == ir.Norm: // a bad index is an error in any row
		return len(v.Args)
	case v.Op == ir.MatMul && v.Rank() == 2:
		return 1
	default:
		return 0
	}
}

// wantedRows returns, by value, the rows that its readers want.
func (u *unit) wantedRows() []rowRange {
	wanted := make([]rowRange, len(u.graph.Values))
	want := func(v *ir.Value, r rowRange) {
		if wanted[v.ID] != r && wanted[v.ID].count != 0 {
			r = allRows
		}
		wanted[v.ID] = r
	}
	for _, out := range u.graph.Outputs {
		want(out, allRows)
	}
	for _, v := range slices.Backward(u.graph.Values) {
		for i, arg := range v.Args {
			switch {
			case v.Op == ir.View:
				want(arg, rowsBehind(v, wanted[v.ID]))
			case i < rowArgs(v):
				want(arg, wanted[v.ID])
			default:
				want(arg, allRows)
			}
		}
	}
	return wanted
}

// rowsBehind returns the rows of a view's source that some of its own are.
func rowsBehind(view *ir.Value, r rowRange) rowRange {
	const leastSaving, mostRows = 4, 1 << 12
	source, l := view.Args[0], view.Attr.(ir.Layout)
	last := view.Rank() - 1
	if last < 0 || source.Rank() < 2 || view.IsConstant() || view.Elements() == 0 || l.Strides[last] != 1 || view.Shape[last] != source.Shape[source.Rank()-1] {
		return allRows
	}
	width := view.Shape[last]
	if r.count <= 0 {
		r = rowRange{0, 1, view.Elements() / width}
	}
	if r.count > mostRows || r.count*width*leastSaving > source.Elements() {
		return allRows
	}
	place := func(i int) int {
		at, rest := l.Offset, r.first+i*r.step
		for axis := last - 1; axis >= 0; axis-- {
			at, rest = at+rest%view.Shape[axis]*l.Strides[axis], rest/view.Shape[axis]
		}
		return at
	}
	behind := rowRange{place(0) / width, max((place(min(1, r.count-1))-place(0))/width, 1), r.count}
	for i := range r.count {
		if place(i) != (behind.first+i*behind.step)*width {
			return allRows
		}
	}
	return behind
}
