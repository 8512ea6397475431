package compile

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
)

// inline has a use computed in its group, and requests its arguments there. It
// fails where the group's space cannot express the value's indexing.
func (f *fuser) inline(u *use) bool {
	g, v := u.group, u.value
	switch v.Op {
	case ir.View:
		at := g.compose(u.at, v.Shape, v.Attr.(ir.Layout))
		if at == nil {
			return false
		}
		u.args = []*use{f.request(g, v.Args[0], at)}
		if order, ok := u.args[0].transposedOrder(); ok && f.traits.StridedStores && g.onlyMoves(u.args[0]) {
			g.permute(order) // the work that makes the value can then join the group
		}
	case ir.Reduce:
		if !f.inlineReduce(u) {
			return false
		}
	case ir.Pad, ir.Concat:
		if !f.inlineParts(u) {
			return false
		}
	case ir.RowStat:
		if !f.inlineRowStat(u) {
			return false
		}
	case ir.Gather:
		if !f.inlineGather(u) {
			return false
		}
	default:
		u.args = slices.Grow(u.args, len(v.Args))
		for _, arg := range v.Args {
			u.args = append(u.args, f.request(g, arg, u.at))
		}
	}
	for _, r := range u.reads {
		f.store(r.source, g.root.ID)
	}
	u.inline = true
	return true
}

func (f *fuser) inlineReduce(u *use) bool {
	g, x := u.group, u.value.Args[0]
	length := x.Elements() / u.value.Elements()
	if g.rowLength == 0 && u.walksAll() {
		g.extend(length)
	} else if g.rowLength != length || length > f.traits.MaxRow || !u.walksRows(length) {
		return false
	}
	g.reduces++
	u.args = []*use{f.request(g, x, g.track(ir.Dense(g.space)))}
	return true
}

// inlineParts reads each part of a Pad or Concat within its bounds.
func (f *fuser) inlineParts(u *use) bool {
	g, v := u.group, u.value
	parts, corner := v.Args, make([]int, v.Rank())
	if v.Op == ir.Pad {
		parts, corner = v.Args[:1], v.Attr.(ir.PadAttr).Before
	}
	var reads []read
	for _, part := range parts {
		r, ok := readPart(u, part, corner)
		if !ok {
			return false
		}
		reads = append(reads, r)
		if v.Op == ir.Concat {
			corner[v.Attr.(int)] += part.Shape[v.Attr.(int)]
		}
	}
	u.reads = reads
	if v.Op == ir.Pad {
		u.args = []*use{f.request(g, v.Args[1], g.track(ir.Layout{Strides: make([]int, len(g.space))}))}
	}
	return true
}

// readPart reads a part whose first element lies at corner in the use's value.
func readPart(u *use, part *ir.Value, corner []int) (read, bool) {
	g, whole := u.group, u.value.Shape
	source, l := part.Source()
	r := read{source: storage(source)}
	for axis, size := range part.Shape {
		l.Offset -= corner[axis] * l.Strides[axis]
		if size == whole[axis] {
			continue
		}
		index := ir.Layout{Strides: make([]int, len(whole)), Offset: -corner[axis]}
		index.Strides[axis] = 1
		at := g.compose(u.at, whole, index)
		if at == nil {
			return read{}, false
		}
		r.bounds = append(r.bounds, bound{at, size})
	}
	r.at = g.compose(u.at, whole, l)
	return r, r.at != nil
}

func (f *fuser) inlineGather(u *use) bool {
	g, v := u.group, u.value
	axis, indices := v.Attr.(int), v.Args[1]
	source, l := v.Args[0].Source()
	before, after := l.Strides[:axis], l.Strides[axis+1:]
	zeros := func(n int) []int { return make([]int, n) }
	at := g.compose(u.at, v.Shape, ir.Layout{Strides: slices.Concat(before, zeros(indices.Rank()), after), Offset: l.Offset})
	indexAt := g.compose(u.at, v.Shape, ir.Layout{Strides: slices.Concat(zeros(len(before)), indices.Shape.Strides(), zeros(len(after)))})
	if at == nil || indexAt == nil {
		return false
	}
	u.reads = []read{{source: storage(source), at: at, step: l.Strides[axis]}}
	u.args = []*use{f.request(g, indices, indexAt)}
	return true
}
