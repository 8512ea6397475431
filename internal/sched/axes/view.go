package axes

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// An index is an int64 value with the axes [row, token, key], each of which may have size 1.

// access is how a reader's dims reach into a source at the new sizes.
type access struct {
	source demand
	// dims are the source's, and strides their new ones.
	dims    []dim
	strides []int
	// layout is over the reader's dims. The offsets, if any, are added to what it yields.
	layout  ir.Layout
	offsets []offset
}

// offset is an index times a stride.
type offset struct {
	index  *ir.Value
	stride int
}

// view rebuilds a view of a source, which need not be a value of the graph.
func (r *rebuilder) view(user *ir.Value, shape tensor.Shape, l ir.Layout, source *ir.Value, d demand) *ir.Value {
	dims := r.dims(user, shape, d.at)
	return r.walk(user, dims, overDims(shape, l, dims), source, d)
}

// overDims returns a layout over a shape as one over its dims.
func overDims(shape tensor.Shape, l ir.Layout, dims []dim) ir.Layout {
	strides := shape.Strides()
	over := ir.Layout{Strides: make([]int, len(dims)), Offset: l.Offset}
	for i, d := range dims {
		if d.size > 1 {
			over.Strides[i] = d.unit / strides[d.axis] * l.Strides[d.axis]
		}
	}
	return over
}

// walk is view for a layout over dims.
func (r *rebuilder) walk(user *ir.Value, dims []dim, l ir.Layout, source *ir.Value, d demand) *ir.Value {
	if first, step, ok := progression(source); ok && (r.texts != nil || source.Op == ir.Iota) {
		r.b.Origin = user.Origin
		a := r.byPosition(user, dims, ir.Layout{Strides: scaled(l.Strides, step), Offset: first + step*l.Offset})
		return r.b.Cast(r.numbers(dims, a, d), source.DType)
	}
	var a access
	if r.isTable(dims, l, source) {
		a = r.byPosition(user, dims, l)
	} else {
		a = r.follow(user, dims, l, source.Elements(), r.tokens[source.ID], d)
	}
	built := r.value(user, source, a.source)
	r.b.Origin = user.Origin
	return r.read(user, built, dims, a, d)
}

func scaled(strides []int, factor int) []int {
	strides = slices.Clone(strides)
	for i := range strides {
		strides[i] *= factor
	}
	return strides
}

// progression returns the first element and the step of evenly spaced integers, as positions are.
func progression(v *ir.Value) (first, step int, ok bool) {
	const longest, largest = 1 << 16, 1 << 31
	if v.Op == ir.Iota {
		return 0, 1, true
	}
	if v.Op != ir.Const || v.DType != tensor.Int64 && v.DType != tensor.Int32 || v.Elements() < 2 || v.Elements() > longest {
		return 0, 0, false
	}
	t := v.Attr.(*ir.Constant).Tensor
	first, step = int(t.Int(0)), int(t.Int(1)-t.Int(0))
	for i := range t.Len() {
		if n := int(t.Int(i)); n != first+i*step || n < 0 || n >= largest {
			return 0, 0, false
		}
	}
	return first, step, true
}

// isTable reports whether a source is a constant that is the same for any length, and of which a text reads the start.
func (r *rebuilder) isTable(dims []dim, l ir.Layout, source *ir.Value) bool {
	if source.Op == ir.Const {
		return true
	}
	if !source.IsConstant() {
		return false
	}
	length, strides := r.traced[token], source.Shape.Strides()
	for i, d := range dims {
		if d.role != token && d.role != key || l.Strides[i] == 0 {
			continue
		}
		whole := false
		for axis, size := range source.Shape {
			whole = whole || strides[axis] == l.Strides[i] && size == length || size == length*r.traced[row]
		}
		if !whole {
			return true
		}
	}
	return false
}

// byPosition returns the access to a table, which each token reads at its position in its own text.
func (r *rebuilder) byPosition(user *ir.Value, dims []dim, l ir.Layout) access {
	a := access{layout: ir.Layout{Strides: slices.Clone(l.Strides), Offset: l.Offset}}
	for i, d := range dims {
		switch {
		case d.role == plain || l.Strides[i] == 0:
		case d.role == row:
			refuse(user, "differs from row to row")
		default:
			a.offsets = append(a.offsets, offset{r.texts.position(d.role), l.Strides[i]})
			a.layout.Strides[i] = 0
		}
	}
	return a
}

// follow returns the access to a source that is rebuilt too. tokens are the units of its sequence axes.
func (r *rebuilder) follow(user *ir.Value, dims []dim, l ir.Layout, elements int, tokens []int, d demand) access {
	a := access{}
	shape := make(tensor.Shape, len(dims))
	readers := map[int]int{} // by a unit of the source, the dim that steps along it
	for i, dim := range dims {
		shape[i] = dim.size
		if dim.role == plain || l.Strides[i] == 0 {
			continue
		}
		if l.Strides[i] < 0 || slices.Contains(a.source.at[:], l.Strides[i]) {
			refuse(user, mixes(dim.role))
		}
		a.source.at[dim.role], readers[l.Strides[i]] = l.Strides[i], i
	}
	at := &a.source.at
	if at[token] == 0 {
		at[token], at[key] = at[key], 0
	}
	for _, unit := range tokens {
		if _, read := readers[unit]; read {
			continue
		}
		if at[token] != 0 {
			refuse(user, mixesTokens)
		}
		at[token] = unit
	}
	a.source.perRow = at[token] == 0 && (d.perRow || d.at[token] != 0)
	a.dims = r.dims(user, tensor.Shape{elements}, *at)
	sizes, _ := r.sizes(a.dims, a.source.perRow)
	a.strides = sizes.Strides()

	traced, plainStrides := make(tensor.Shape, len(a.dims)), make([]int, len(a.dims))
	for i, dim := range a.dims {
		traced[i] = dim.size
		if dim.role == plain {
			plainStrides[i] = a.strides[i]
		}
	}
	var affine bool
	a.layout, affine = ir.Compose(shape, l, traced, ir.Layout{Strides: plainStrides})
	for i, dim := range a.dims {
		if dim.role == plain {
			continue
		}
		index, ok := indexAlong(shape, l, traced, i)
		reader, read := readers[dim.unit]
		expected := make([]int, len(dims))
		if read {
			expected[reader] = 1
		}
		if !affine || !ok || !slices.Equal(index.Strides, expected) || read && index.Offset != 0 {
			refuse(user, mixes(dim.role))
		}
		if read {
			r.step(&a, user, i, reader, dims[reader].role, d)
		} else {
			r.pick(&a, user, i, index.Offset, d)
		}
	}
	return a
}

// indexAlong returns the layout that yields a walk's index along one axis of its source.
func indexAlong(shape tensor.Shape, l ir.Layout, source tensor.Shape, axis int) (ir.Layout, bool) {
	unit := ir.Layout{Strides: make([]int, len(source))}
	unit.Strides[axis] = 1
	return ir.Compose(shape, l, source, unit)
}

// step has one of the reader's dims step along one of the source's.
func (r *rebuilder) step(a *access, user *ir.Value, sourceDim, readerDim int, reader role, d demand) {
	switch source, stride := a.dims[sourceDim].role, a.strides[sourceDim]; {
	case !r.isPacked():
		a.layout.Strides[readerDim] = stride
	case source == row && a.source.perRow && !d.perRow:
		a.offsets = append(a.offsets, offset{r.ofText(user, r.texts.count(row), d), stride})
	case source == row && !a.source.perRow: // packed tokens have one row
	case source == token && reader == key:
		a.offsets = append(a.offsets, offset{r.texts.keys(), stride})
	default:
		a.layout.Strides[readerDim] = stride
	}
}

// pick has the reader stay on the first or the last token of each text.
func (r *rebuilder) pick(a *access, user *ir.Value, sourceDim, position int, d demand) {
	if position != 0 && position != r.traced[token]-1 || d.at[row] == 0 {
		refuse(user, "picks a token that is neither the first nor the last")
	}
	if position == 0 && r.texts.step != nil {
		refuse(user, "picks the first token, which an earlier step had")
	}
	if index := r.texts.end(position != 0); index != nil {
		a.offsets = append(a.offsets, offset{r.ofText(user, index, d), a.strides[sourceDim]})
	}
}

// ofText returns an index along the rows as the reader has them.
func (r *rebuilder) ofText(user, index *ir.Value, d demand) *ir.Value {
	if !r.isPacked() || d.perRow {
		return index
	}
	if d.at[token] == 0 {
		refuse(user, mixesTokens)
	}
	return r.texts.perToken(index)
}

// read returns what an access yields from the source's replacement.
func (r *rebuilder) read(user, source *ir.Value, dims []dim, a access, d demand) *ir.Value {
	b := r.b
	sizes, shape := r.sizes(dims, d.perRow)
	if len(a.offsets) == 0 {
		return b.Reshape(b.View(source, sizes, a.layout), shape)
	}
	// The source is seen as a table whose rows overlap, so that one index picks a whole row.
	var rowShape tensor.Shape
	rowLayout := ir.Layout{Offset: a.layout.Offset}
	for i, dim := range dims {
		switch stride := a.layout.Strides[i]; {
		case stride == 0 || sizes[i] == 1:
		case dim.role == plain:
			rowShape, rowLayout.Strides = append(rowShape, sizes[i]), append(rowLayout.Strides, stride)
		default:
			a.offsets = append(a.offsets, offset{r.texts.count(dim.role), stride})
		}
	}
	unit := 0
	for _, o := range a.offsets {
		if o.stride < 0 {
			refuse(user, "counts from the end of a text")
		}
		unit = gcd(unit, o.stride)
	}
	_, reach := rowLayout.Span(rowShape)
	table := b.View(source, slices.Concat(tensor.Shape{(source.Elements()-1-reach)/unit + 1}, rowShape),
		ir.Layout{Strides: slices.Concat([]int{unit}, rowLayout.Strides), Offset: rowLayout.Offset})
	picked := b.Gather(table, r.sum(a.offsets, unit), 0)

	strides, l, next := picked.Shape.Strides(), ir.Layout{Strides: make([]int, len(dims))}, int(roleCount)
	for i, dim := range dims {
		switch {
		case dim.role != plain && picked.Shape[dim.role] > 1:
			l.Strides[i] = strides[dim.role]
		case dim.role == plain && a.layout.Strides[i] != 0 && sizes[i] > 1:
			l.Strides[i] = strides[next]
			next++
		}
	}
	return b.Reshape(b.View(picked, sizes, l), shape)
}

func gcd(x, y int) int {
	for y != 0 {
		x, y = y, x%y
	}
	return x
}

// sum adds offsets up, in multiples of a unit.
func (r *rebuilder) sum(offsets []offset, unit int) *ir.Value {
	total := r.b.Int(tensor.Int64, 0)
	for _, o := range offsets {
		total = r.b.Add(total, r.b.Mul(o.index, r.b.Int(tensor.Int64, int64(o.stride/unit))))
	}
	return total
}

// numbers returns the positions that an access yields.
func (r *rebuilder) numbers(dims []dim, a access, d demand) *ir.Value {
	b := r.b
	sizes, shape := r.sizes(dims, d.perRow)
	low, high := a.layout.Span(sizes)
	start := min(low, 0) // the offsets make up for it
	a.layout.Offset -= start
	numbers := b.Add(b.Reshape(b.View(b.Iota(high-start+1), sizes, a.layout), shape), b.Int(tensor.Int64, int64(start)))
	if len(a.offsets) > 0 {
		numbers = b.Add(numbers, r.spread(r.sum(a.offsets, 1), dims, d))
	}
	return numbers
}

// spread repeats a value with an index's axes over a reader's dims.
func (r *rebuilder) spread(v *ir.Value, dims []dim, d demand) *ir.Value {
	sizes, shape := r.sizes(dims, d.perRow)
	strides, l := v.Shape.Strides(), ir.Layout{Strides: make([]int, len(dims))}
	for i, dim := range dims {
		if dim.role != plain && v.Shape[dim.role] > 1 {
			l.Strides[i] = strides[dim.role]
		}
	}
	return r.b.Reshape(r.b.View(v, sizes, l), shape)
}
