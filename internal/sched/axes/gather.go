package axes

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// indexSum is a gather's indices taken apart: evenly spaced numbers, plus terms with known bounds.
type indexSum struct {
	shape tensor.Shape
	base  ir.Layout
	terms []term
}

// term is a view of a value whose elements lie in [0, size), times a stride.
type term struct {
	source       *ir.Value
	layout       ir.Layout
	size, stride int
}

// splitIndex reports whether indices are such a sum.
func splitIndex(indices *ir.Value) (indexSum, bool) {
	s := indexSum{shape: indices.Shape, base: ir.Layout{Strides: make([]int, indices.Rank())}}
	return s, s.add(indices, ir.Dense(indices.Shape), 1) && s.reach() <= tensor.MaxElements
}

// add adds a multiple of a view of v.
func (s *indexSum) add(v *ir.Value, l ir.Layout, factor int) bool {
	if factor < 0 || factor > tensor.MaxElements {
		return false
	}
	if one := v.Splat(); one != nil {
		s.base.Offset += factor * int(one.Int(0))
		return one.Int(0) >= 0 && one.Int(0) <= int64(tensor.MaxElements/max(factor, 1))
	}
	switch v.Op {
	case ir.Iota:
		s.base.Offset += factor * l.Offset
		for axis, stride := range l.Strides {
			s.base.Strides[axis] += factor * stride
		}
		return v.Elements() <= tensor.MaxElements/max(factor, 1)
	case ir.View:
		if composed, affine := ir.Compose(s.shape, l, v.Shape, v.Attr.(ir.Layout)); affine {
			return s.add(v.Args[0], composed, factor)
		}
	case ir.Add:
		return s.add(v.Args[0], l, factor) && s.add(v.Args[1], l, factor)
	case ir.Mul:
		for i, arg := range v.Args {
			if one := arg.Splat(); one != nil && one.Int(0) <= int64(tensor.MaxElements/max(factor, 1)) {
				return s.add(v.Args[1-i], l, factor*int(one.Int(0)))
			}
		}
	case ir.CheckIndex: // one that cannot fail does not count
		if inner, ok := splitIndex(v.Args[0]); ok && inner.reach() < v.Attr.(int) {
			return s.add(v.Args[0], l, factor)
		}
	}
	size, bounded := bound(v)
	s.terms = append(s.terms, term{v, l, size, factor})
	return bounded && size <= tensor.MaxElements/max(factor, 1)
}

// reach returns the greatest index.
func (s *indexSum) reach() int {
	_, high := s.base.Span(s.shape)
	for _, t := range s.terms {
		high += (t.size - 1) * t.stride
	}
	return high
}

// bound returns a size that v's elements are indices into.
func bound(v *ir.Value) (size int, ok bool) {
	for v.Op == ir.View {
		v = v.Args[0]
	}
	if v.Op == ir.CheckIndex {
		return v.Attr.(int), true
	}
	t, known := elements(v)
	if !known {
		return 0, false
	}
	numbers := tensor.As[int64](t.Data)
	return int(min(slices.Max(numbers), tensor.MaxElements)) + 1, slices.Min(numbers) >= 0
}

// picksFromOwnPart reports whether a gather's rows run along its indices and through its table at once.
func (r *rebuilder) picksFromOwnPart(v *ir.Value, d demand) bool {
	first := v.Attr.(int)
	for _, dim := range r.dims(v, v.Shape, d.at) {
		if dim.role != plain && (dim.axis < first || dim.axis >= first+v.Args[1].Rank()) {
			return false
		}
	}
	if r.batched[v.Args[0].ID] {
		return true
	}
	sum, ok := splitIndex(v.Args[1])
	if !ok {
		return false
	}
	dims := r.dims(v, sum.shape, indexDemand(v, d).at)
	strides := overDims(sum.shape, sum.base, dims).Strides
	for i, dim := range dims {
		if dim.role == row && strides[i] != 0 {
			return true
		}
	}
	return false
}

// indexDemand returns the demand on a gather's indices, which have all of its roles.
func indexDemand(v *ir.Value, d demand) demand {
	inner := v.Args[0].Shape[v.Attr.(int)+1:].Elements()
	for role := range d.at {
		d.at[role] /= inner
	}
	return d
}

// gatherOwn rebuilds a gather in which each row picks from its own part of the table,
// as x[arange(rows), i] and take_along_axis do. No term of the indices may leave that part.
func (r *rebuilder) gatherOwn(v *ir.Value, d demand) *ir.Value {
	table, axis := v.Args[0], v.Attr.(int)
	sum, ok := splitIndex(v.Args[1])
	if !ok {
		refuse(v, mixesRows)
	}
	inner, ofIndices := table.Shape[axis+1:].Elements(), indexDemand(v, d)
	var tokens []int
	for _, unit := range r.tokens[table.ID] {
		if unit%inner != 0 {
			refuse(v, mixesTokens)
		}
		tokens = append(tokens, unit/inner)
	}
	dims := r.dims(v, sum.shape, ofIndices.at)
	base := overDims(sum.shape, sum.base, dims)
	a := r.follow(v, dims, base, table.Shape[axis], tokens, ofIndices)

	ofTable := a.source
	for role := range ofTable.at {
		ofTable.at[role] *= inner
	}
	built, room := r.value(v, table, ofTable), r.room(v, dims, base, a)
	r.b.Origin = v.Origin
	indices := r.numbers(dims, a, ofIndices)
	for _, t := range sum.terms {
		along := slices.IndexFunc(a.dims, func(dim dim) bool { return t.stride >= dim.unit })
		if along < 0 { // its stride is 0
			continue
		}
		dim := a.dims[along]
		room[along] -= (t.size - 1) * (t.stride / dim.unit)
		if t.stride%dim.unit != 0 || room[along] < 0 || dim.role == row {
			refuse(v, mixesRows)
		}
		var term *ir.Value
		if dim.role == plain {
			term = r.view(v, sum.shape, t.layout, t.source, ofIndices)
		} else {
			term = r.tokenIndex(v, dims, sum.shape, t, ofIndices)
		}
		indices = r.b.Add(indices, r.b.Mul(term, r.b.Int(tensor.Int64, int64(t.stride/dim.unit*a.strides[along]))))
	}
	return r.like(v, d, built, indices)
}

// room returns how far terms may add to the base along each of the table's dims.
func (r *rebuilder) room(v *ir.Value, dims []dim, base ir.Layout, a access) []int {
	sizesOf := func(dims []dim) (shape tensor.Shape) {
		for _, dim := range dims {
			shape = append(shape, dim.size)
		}
		return shape
	}
	room := make([]int, len(a.dims))
	for i, dim := range a.dims {
		index, affine := indexAlong(sizesOf(dims), base, sizesOf(a.dims), i)
		if !affine {
			refuse(v, mixesRows)
		}
		_, high := index.Span(sizesOf(dims))
		room[i] = dim.size - 1 - high
	}
	return room
}

// tokenIndex rebuilds a term that picks one of its text's tokens, and checks it against that text's length.
func (r *rebuilder) tokenIndex(v *ir.Value, dims []dim, shape tensor.Shape, t term, d demand) *ir.Value {
	if t.source.Op != ir.CheckIndex || t.size != r.traced[token] {
		refuse(v, mixesTokens)
	}
	b, index := r.b, r.view(v, shape, t.layout, t.source.Args[0], d)
	zero, length := b.Int(tensor.Int64, 0), r.spread(r.ofText(v, r.texts.lengths(), d), dims, d)
	index = b.Where(b.Less(index, zero), b.Add(index, length), index)
	inside := b.And(b.LessEqual(zero, index), b.Less(index, length))
	longest := r.texts.Length
	if r.isPacked() {
		longest = r.texts.Tokens
	}
	index = b.Where(inside, index, b.Int(tensor.Int64, int64(longest)))
	return b.CheckIndex(b.Where(r.isReal(dims, d), index, zero), longest)
}
