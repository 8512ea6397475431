package ir

import (
	"slices"

	"github.com/tensord/tensord/tensor"
)

// View returns the elements of x at the row-major positions that a layout gives.
func (b *Builder) View(x *Value, shape tensor.Shape, l Layout) *Value {
	return b.add(b.fresh(View, x.DType, shape, l, x))
}

// walk is View for a layout that is known to stay within x, and whose strides it may change.
// Most views are made so, and most compose with the one before, which here costs no value in between.
// It keeps neither shape nor l, so a view that cancels out allocates nothing.
func (b *Builder) walk(x *Value, shape tensor.Shape, l Layout) *Value {
	l.Strides = withoutUnitAxes(shape, l.Strides)
	mustCount(shape)
	if x.Op == View && shape.Elements() > 0 {
		if composed, ok := compose(make([]int, len(shape)), shape, l, x.Shape, x.Attr.(Layout)); ok {
			x, l = x.Args[0], composed
		}
	}
	if shape.Equal(x.Shape) && l.IsDense(shape) {
		return x
	}
	kept := append(append(make([]int, 0, 2*len(shape)), shape...), l.Strides...)
	keptShape := take(&kept, len(shape))
	return b.addChecked(b.fresh(View, x.DType, keptShape, Layout{kept, l.Offset}, x))
}

// Reshape returns x's elements in another shape, of which one size may be -1.
func (b *Builder) Reshape(x *Value, shape tensor.Shape) *Value {
	full := shape
	if open := slices.Index(shape, -1); open >= 0 {
		full = slices.Clone(shape)
		full[open] = 1
		if full.Check() != nil || full.Elements() == 0 {
			Failf("cannot reshape %v to %v", x.Shape, slices.Clone(shape))
		}
		full[open] = x.Elements() / full.Elements()
	}
	if full.Check() != nil || full.Elements() != x.Elements() {
		Failf("cannot reshape %v to %v", x.Shape, slices.Clone(shape))
	}
	if full.Equal(x.Shape) {
		return x
	}
	return b.walk(x, full, Dense(full))
}

// Transpose returns x with its axes in the given order.
func (b *Builder) Transpose(x *Value, order ...int) *Value {
	if len(order) != x.Rank() {
		Failf("the order %v does not name each axis of shape %v", slices.Clone(order), x.Shape)
	}
	shape, strides := make(tensor.Shape, len(order)), make([]int, len(order))
	for i, axis := range order {
		axis = Axis(axis, len(order))
		if slices.Contains(order[:i], axis) || slices.Contains(order[:i], axis-len(order)) {
			Failf("axis %d is named twice", axis)
		}
		shape[i], strides[i] = x.Shape[axis], x.Shape[axis+1:].Elements()
	}
	return b.walk(x, shape, Layout{Strides: strides})
}

// Permute returns the list's entries in the given order.
func Permute(list, order []int) []int {
	permuted := make([]int, len(order))
	for i, from := range order {
		permuted[i] = list[from]
	}
	return permuted
}

// MoveAxis returns x with one axis moved, and the others in their order.
func (b *Builder) MoveAxis(x *Value, from, to int) *Value {
	from, to = Axis(from, x.Rank()), Axis(to, x.Rank())
	if from == to {
		return x
	}
	return b.Transpose(x, slices.Insert(slices.Delete(AllAxes(x.Rank()), from, from+1), to, from)...)
}

// Broadcast repeats x to a shape, by NumPy's rules.
func (b *Builder) Broadcast(x *Value, shape tensor.Shape) *Value {
	if x.Shape.Equal(shape) {
		return x
	}
	added := len(shape) - x.Rank()
	strides := make([]int, len(shape))
	for axis := range x.Shape {
		if added < 0 || x.Shape[axis] != 1 && x.Shape[axis] != shape[added+axis] {
			Failf("cannot broadcast shape %v to %v", x.Shape, slices.Clone(shape))
		}
		if x.Shape[axis] != 1 {
			strides[added+axis] = x.Shape[axis+1:].Elements()
		}
	}
	return b.walk(x, shape, Layout{Strides: strides})
}

// Slice returns count elements along an axis, from start on, step apart. A step may be negative.
func (b *Builder) Slice(x *Value, axis, start, count, step int) *Value {
	axis = Axis(axis, x.Rank())
	size := x.Shape[axis]
	if count <= 1 {
		step = 1
	}
	if count < 0 || count > 0 && (start < 0 || start >= size ||
		step > 0 && count-1 > (size-1-start)/step || step < 0 && count-1 > -(start/step)) {
		Failf("cannot take %d values from %d on, %d apart, along an axis of size %d", count, start, step, size)
	}
	shape, l := slices.Clone(x.Shape), Dense(x.Shape)
	shape[axis], l.Offset = count, start*l.Strides[axis]
	l.Strides[axis] *= step
	return b.walk(x, shape, l)
}

// Flip returns x reversed along an axis.
func (b *Builder) Flip(x *Value, axis int) *Value {
	size := x.Shape[Axis(axis, x.Rank())]
	return b.Slice(x, axis, size-1, size, -1)
}

// Unsqueeze adds axes of size 1, at places counted in the result.
func (b *Builder) Unsqueeze(x *Value, axes ...int) *Value {
	shape := slices.Clone(x.Shape)
	for _, axis := range slices.Sorted(slices.Values(Axes(axes, x.Rank()+len(axes)))) {
		shape = slices.Insert(shape, axis, 1)
	}
	return b.Reshape(x, shape)
}

// Squeeze drops the given axes, which have size 1.
func (b *Builder) Squeeze(x *Value, axes ...int) *Value {
	axes = Axes(axes, x.Rank())
	var shape tensor.Shape
	for axis, size := range x.Shape {
		if !slices.Contains(axes, axis) {
			shape = append(shape, size)
		} else if size != 1 {
			Failf("cannot squeeze axis %d of shape %v", axis, x.Shape)
		}
	}
	return b.Reshape(x, shape)
}

// Windows slides a window over len(window) axes of x, from the axis first on.
// Those axes then count the windows, and the window's own are added at the end.
func (b *Builder) Windows(x *Value, first int, window, strides, dilations []int) *Value {
	if first < 0 || first+len(window) > x.Rank() || len(strides) != len(window) || len(dilations) != len(window) {
		Failf("a window of %v with strides %v and dilations %v does not fit shape %v", window, strides, dilations, x.Shape)
	}
	shape, l := slices.Concat(x.Shape, window), Dense(x.Shape)
	for i, size := range window {
		shape[first+i] = windowCount(x.Shape[first+i], size, strides[i], dilations[i])
		l.Strides = append(l.Strides, l.Strides[first+i]*dilations[i])
		l.Strides[first+i] *= strides[i]
	}
	return b.View(x, shape, l)
}

// Pad surrounds x with a filling of one element. A negative amount cuts off.
func (b *Builder) Pad(x *Value, before, after []int, filling *Value) *Value {
	if len(before) != x.Rank() || len(after) != x.Rank() {
		Failf("padding %v and %v does not fit shape %v", before, after, x.Shape)
	}
	isZero := func(list []int) bool { return !slices.ContainsFunc(list, func(n int) bool { return n != 0 }) }
	if isZero(before) && isZero(after) && filling.DType == x.DType && filling.Elements() == 1 {
		return x
	}
	attr := PadAttr{make([]int, x.Rank()), make([]int, x.Rank())}
	for axis := range before {
		attr.Before[axis], attr.After[axis] = max(before[axis], 0), max(after[axis], 0)
	}
	x = b.derive(Pad, attr, x, b.Reshape(filling, nil))
	for axis := range before {
		if head, tail := min(before[axis], 0), min(after[axis], 0); head < 0 || tail < 0 {
			x = b.Slice(x, axis, -head, x.Shape[axis]+head+tail, 1)
		}
	}
	return x
}

// maxParts bounds one Concat, whose kernel tests each part for each element.
const maxParts = 16

// Concat joins tensors along an axis.
func (b *Builder) Concat(axis int, parts ...*Value) *Value {
	if len(parts) == 0 {
		Failf("there is nothing to join")
	}
	axis = Axis(axis, parts[0].Rank())
	if len(parts) > maxParts {
		if whole := b.rejoin(axis, parts); whole != nil {
			return whole
		}
	}
	for len(parts) > maxParts {
		var joined []*Value
		for group := range slices.Chunk(parts, maxParts) {
			joined = append(joined, b.Concat(axis, group...))
		}
		parts = joined
	}
	return b.derive(Concat, axis, parts...)
}

// rejoin returns the parts as one view if they are evenly spaced views of one value, as the rounds of a loop's stack are. Else it returns nil.
func (b *Builder) rejoin(axis int, parts []*Value) *Value {
	source, first := parts[0].Source()
	_, second := parts[1].Source()
	step := second.Offset - first.Offset
	for i, part := range parts {
		own, l := part.Source()
		if own != source || !part.Shape.Equal(parts[0].Shape) || !l.Equal(Layout{first.Strides, first.Offset + i*step}) {
			return nil
		}
	}
	apart := slices.Insert(slices.Clone(parts[0].Shape), axis, len(parts))
	stacked := b.View(source, apart, Layout{slices.Insert(slices.Clone(first.Strides), axis, step), first.Offset})
	return b.Reshape(stacked, inferConcat(parts, axis))
}
