package compile

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// part is a stretch of a Concat along its axis: a view of a source, and where it starts.
type part struct {
	source *ir.Value
	shape  tensor.Shape
	from   ir.Layout
	start  int
}

// joinInPlace has the producers of a Concat's parts write into their slices of it, where it
// must be in memory. Each part goes through a Place, which its other readers see through a view.
func joinInPlace(u *unit) ir.Rule {
	if u.Unfused || !u.traits.StridedStores || !u.has(ir.Concat) {
		return nil
	}
	type slice struct {
		whole *ir.Value
		part
	}
	joined, moved := map[*ir.Value][]part{}, map[*ir.Value]slice{}
	for _, whole := range storedConcats(u.graph) {
		parts := partsOf(whole)
		copies := 0
		for _, p := range parts {
			if _, isTaken := moved[p.source]; isTaken || !p.isComputed() {
				copies++
			}
		}
		// One kernel does better than several that copy. A cache that grows keeps that one kernel at every length.
		if copies > 1 || len(parts) == 1 || slices.ContainsFunc(parts, part.isInput) {
			continue
		}
		joined[whole] = parts
		for _, p := range parts {
			if _, isTaken := moved[p.source]; !isTaken && p.isComputed() && p.from.IsDense(p.shape) {
				moved[p.source] = slice{whole, p}
			}
		}
	}
	return func(b *ir.Builder, old *ir.Value, now func(*ir.Value) *ir.Value) *ir.Value {
		if s, ok := moved[old]; ok {
			computed := b.Reshape(b.Like(old, ir.Map(old.Args, now)...), s.shape)
			return b.Reshape(s.placeIn(b, s.whole, computed), old.Shape)
		}
		if joined[old] == nil {
			return nil
		}
		var args []*ir.Value
		for _, p := range joined[old] {
			view := b.View(now(p.source), p.shape, p.from)
			if s := moved[p.source]; s.whole != old || s.start != p.start {
				view = p.placeIn(b, old, view)
			}
			args = append(args, view)
		}
		return b.Concat(old.Attr.(int), args...)
	}
}

// storedConcats lists those that must be in memory, for a product or as an output.
func storedConcats(g *ir.Graph) []*ir.Value {
	isStored := map[*ir.Value]bool{}
	for _, out := range g.Outputs {
		isStored[storage(out)] = true
	}
	for _, v := range g.Values {
		for _, arg := range v.Args {
			source, _ := arg.Source()
			isStored[source] = isStored[source] || takesEpilogue(v)
		}
	}
	return slices.DeleteFunc(slices.Clone(g.Values), func(v *ir.Value) bool { return v.Op != ir.Concat || v.IsConstant() || !isStored[v] })
}

// partsOf lists a Concat's parts, with neighbouring slices of one source as one.
func partsOf(whole *ir.Value) (parts []part) {
	axis, start := whole.Attr.(int), 0
	for _, arg := range whole.Args {
		source, l := arg.Source()
		if last := len(parts) - 1; last >= 0 && parts[last].continuesWith(source, l, axis) {
			parts[last].shape[axis] += arg.Shape[axis]
		} else {
			parts = append(parts, part{source, slices.Clone(arg.Shape), l, start})
		}
		start += arg.Shape[axis]
	}
	return parts
}

func (p part) continuesWith(source *ir.Value, l ir.Layout, axis int) bool {
	return p.source == source && slices.Equal(p.from.Strides, l.Strides) && l.Offset == p.from.Offset+p.shape[axis]*l.Strides[axis]
}

func (p part) isInput() bool {
	source := sourceOf(p.source)
	return source.Op == ir.Input || source.Op == ir.Cast && source.Args[0].Op == ir.Input
}

// isComputed reports whether a kernel makes each element of the part, and so can put it anywhere at no cost.
func (p part) isComputed() bool {
	source := sourceOf(p.source)
	isStoredElsewhere := readsWhole(source) || source.Op == ir.Concat || source.IsConstant()
	return !isStoredElsewhere && source.Elements() == p.shape.Elements()
}

// placeIn returns x as it lies in its slice of a Concat.
func (p part) placeIn(b *ir.Builder, whole, x *ir.Value) *ir.Value {
	to := ir.Dense(whole.Shape)
	to.Offset = p.start * to.Strides[whole.Attr.(int)]
	return b.View(b.Place(x, whole.Shape, ir.PlaceAttr{At: to, Whole: whole.ID}), p.shape, to)
}

// isJoinedInPlace reports whether v is a Concat whose parts are written straight into it.
func isJoinedInPlace(v *ir.Value) bool {
	if v.Op != ir.Concat {
		return false
	}
	var first *ir.Value
	start := 0
	for _, arg := range v.Args {
		place, l := arg.Source()
		if first == nil {
			first = place
		}
		if place.Op != ir.Place || !place.Shape.Equal(v.Shape) || !isSlice(arg, l, v, start) ||
			place.Attr.(ir.PlaceAttr).Whole != first.Attr.(ir.PlaceAttr).Whole {
			return false
		}
		start += arg.Shape[v.Attr.(int)]
	}
	return true
}

// isSlice reports whether l puts arg where a Concat has the part that begins at start.
func isSlice(arg *ir.Value, l ir.Layout, whole *ir.Value, start int) bool {
	strides := whole.Shape.Strides()
	for axis, size := range arg.Shape {
		if size > 1 && l.Strides[axis] != strides[axis] {
			return false
		}
	}
	return l.Offset == start*strides[whole.Attr.(int)]
}
