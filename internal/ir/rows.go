package ir

import "slices"

// Reduce combines x along the given axes; with none it combines nothing. Half
// precision is combined in float32. ArgMax and ArgMin count through the axes in row-major order.
func (b *Builder) Reduce(combine Combine, x *Value, axes []int, keepDims bool) *Value {
	axes = slices.Sorted(slices.Values(Axes(axes, x.Rank())))
	kept := slices.DeleteFunc(AllAxes(x.Rank()), func(axis int) bool { return slices.Contains(axes, axis) })
	result := b.derive(Reduce, ReduceAttr{combine, len(axes)}, b.Transpose(b.Widen(x), append(kept, axes...)...))
	if !combine.IsPosition() {
		result = b.Cast(result, x.DType)
	}
	if keepDims {
		return b.Unsqueeze(result, axes...)
	}
	return result
}

// SegmentReduce returns the primitive of that name.
func (b *Builder) SegmentReduce(combine Combine, x, starts *Value) *Value {
	return b.derive(SegmentReduce, combine, x, starts)
}

// Mean returns the sum along the axes over their number of elements, in x's dtype.
func (b *Builder) Mean(x *Value, axes []int, keepDims bool) *Value {
	count := 1
	for _, axis := range Axes(axes, x.Rank()) {
		count *= x.Shape[axis]
	}
	sum := b.Reduce(Sum, b.Widen(x), axes, keepDims)
	return b.Cast(b.Div(sum, b.Int(sum.DType, int64(count))), x.DType)
}

// alongLast applies a primitive of the last axis to any axis.
func (b *Builder) alongLast(op Op, attr any, x *Value, axis int) *Value {
	return b.MoveAxis(b.derive(op, attr, b.MoveAxis(x, axis, -1)), -1, axis)
}

// Scan returns the running Sum or Product along an axis, each element included.
func (b *Builder) Scan(combine Combine, x *Value, axis int) *Value {
	if combine != Sum && combine != Product {
		Failf("cannot scan by %v", combine)
	}
	return b.Cast(b.alongLast(Scan, combine, b.Widen(x), axis), x.DType)
}

// ArgSort returns the first keep positions of a stable sort along an axis.
// GatherElements gives the values there.
func (b *Builder) ArgSort(x *Value, axis, keep int, descending bool) *Value {
	return b.alongLast(ArgSort, SortAttr{keep, descending}, x, axis)
}

// Softmax returns the softmax along an axis.
func (b *Builder) Softmax(x *Value, axis int) *Value {
	return b.Cast(b.alongLast(Softmax, nil, b.Widen(x), axis), x.DType)
}

// LogSoftmax returns the logarithm of the softmax along an axis.
func (b *Builder) LogSoftmax(x *Value, axis int) *Value {
	shifted := b.belowLargest(b.Widen(x), axis)
	// The largest element adds exactly 1 to the sum, beside which the others could round away.
	zero := b.Scalar(shifted.DType, 0)
	isLargest := b.Equal(shifted, zero)
	others := b.Reduce(Sum, b.Where(isLargest, zero, b.Apply(Exp, shifted)), []int{axis}, true)
	ties := b.Sub(b.Reduce(Sum, b.Cast(isLargest, shifted.DType), []int{axis}, true), b.Scalar(shifted.DType, 1))
	return b.Cast(b.Sub(shifted, b.Apply(Log1p, b.Add(others, ties))), x.DType)
}

func (b *Builder) belowLargest(x *Value, axis int) *Value {
	return b.Sub(x, b.Reduce(Largest, x, []int{axis}, true))
}
