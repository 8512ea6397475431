package trace

import (
	"slices"

	"github.com/tensord/tensord/internal/engine/bind"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/store"
)

// storedInput returns a stored tensor's value, which reads through its pages if it has any.
func (t *tracer) storedInput(r int, stored *store.Tensor) *ir.Value {
	b, l := &t.b, stored.Layout
	v := t.input(Feed{Register: r}, stored.DType, stored.Raw().Shape)
	if !l.IsPaged() {
		return v
	}
	v = b.MoveAxis(b.Squeeze(b.Slice(v, 2, l.Part, 1, 1), 2), 0, l.Axis)
	whole := slices.Clone(stored.Shape)
	whole[l.Axis] = v.Shape[l.Axis] * l.Page
	return b.Slice(b.Reshape(v, whole), l.Axis, 0, stored.Shape[l.Axis], 1)
}

// storing says how a register's value is stored in place of the tensor in the register replaced, which may
// be bind.Absent. It returns what must be computed, perhaps nil, and whether that only follows what is there.
func (t *tracer) storing(r, replaced int) (computed *ir.Value, l store.Layout, extends bool) {
	v := t.value(r)
	if replaced == bind.Absent || t.isText(replaced) != t.isText(r) { // numbers may happen to equal the handles of strings
		return v, l, false
	}
	base, had := t.values[replaced], t.stored[t.script.Registers[replaced].Read-1].Layout
	rest, axis, found := t.after(base, v)
	_, isStrings := t.whole[base]
	paged := store.Layout{Axis: axis, Page: 1, Parts: 1}
	switch {
	case !found:
		l.Axis = grownFromNothing(base, v)
		return v, l, false
	case axis == 0 && !had.IsPaged() && (base.Op == ir.Input || isStrings):
		return rest, l, true
	case axis == 0 || t.isText(r):
		return v, l, false
	case had == paged:
		return t.b.MoveAxis(rest, axis, 0), paged, true
	case had.Axis == axis:
		return t.b.MoveAxis(v, axis, 0), paged, false
	}
	return v, store.Layout{Axis: axis}, false // one join leaves it row-major, which is faster to read
}

// grownFromNothing returns the axis along which v may be a join to an empty base, of which the graph keeps no trace, or 0.
func grownFromNothing(base, v *ir.Value) int {
	if base == nil || base.Rank() != v.Rank() {
		return 0
	}
	return max(slices.Index(base.Shape, 0), 0)
}

// after returns what v has after base along one axis, nil for nothing, if v plainly starts with base.
func (t *tracer) after(base, v *ir.Value) (rest *ir.Value, axis int, found bool) {
	var parts []*ir.Value
	for last := v; v != base; v = v.Args[0] {
		if v.Op != ir.Concat || v.Attr != last.Attr {
			return nil, 0, false
		}
		t.b.Origin, axis, parts = v.Origin, v.Attr.(int), slices.Concat(v.Args[1:], parts)
	}
	if len(parts) == 0 {
		return nil, 0, true
	}
	return t.b.Concat(axis, parts...), axis, true
}
