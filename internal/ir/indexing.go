package ir

import (
	"fmt"
	"math"
	"slices"

	"github.com/tensord/tensord/tensor"
)

// CheckIndex returns integer indices as int64 in [0, size), where negative ones
// count from the end. One out of range fails the run with ErrIndex.
func (b *Builder) CheckIndex(indices *Value, size int) *Value {
	if !indices.DType.IsInteger() {
		Failf("indices must be integers, not %v", indices.DType)
	}
	if size == 0 && indices.Elements() > 0 && !b.unreached {
		Fail(fmt.Errorf("%w: the axis is empty", ErrIndex))
	}
	if indices.DType == tensor.Uint64 { // a huge one must not turn negative
		indices = b.Min(indices, b.Int(tensor.Uint64, math.MaxInt64))
	}
	return b.derive(CheckIndex, size, b.Cast(indices, tensor.Int64))
}

// Gather is NumPy's take: the axes of the indices replace the given axis of x.
func (b *Builder) Gather(x, indices *Value, axis int) *Value {
	axis = Axis(axis, x.Rank())
	return b.derive(Gather, axis, x, b.CheckIndex(indices, x.Shape[axis]))
}

// GatherElements is NumPy's take_along_axis. The result has the indices' shape.
func (b *Builder) GatherElements(x, indices *Value, axis int) *Value {
	return b.derive(Gather, 0, b.Reshape(x, tensor.Shape{x.Elements()}), b.positions(x.Shape, indices, axis))
}

// positions returns the row-major position in shape of each index along an axis.
func (b *Builder) positions(shape tensor.Shape, indices *Value, axis int) *Value {
	axis = Axis(axis, len(shape))
	fits := indices.Rank() == len(shape)
	for i := 0; fits && i < len(shape); i++ {
		fits = i == axis || indices.Shape[i] <= shape[i]
	}
	if !fits {
		Failf("indices of shape %v do not fit a tensor of shape %v", indices.Shape, shape)
	}
	checked := b.CheckIndex(indices, shape[axis])
	others := Dense(shape)
	unit := others.Strides[axis]
	others.Strides[axis] = 0
	return b.Add(b.Mul(checked, b.Int(tensor.Int64, int64(unit))), b.View(b.Iota(shape.Elements()), indices.Shape, others))
}

// Scatter is the reverse of Gather: it returns x with the updates, broadcast to
// the shape that Gather would give, combined into it in order.
func (b *Builder) Scatter(x, indices, updates *Value, axis int, combine Combine) *Value {
	axis = Axis(axis, x.Rank())
	updates = b.Broadcast(updates, slices.Concat(x.Shape[:axis], indices.Shape, x.Shape[axis+1:]))
	return b.scatter(x, axis, axis+1, b.CheckIndex(indices, x.Shape[axis]), updates, combine)
}

// ScatterElements is the reverse of GatherElements.
func (b *Builder) ScatterElements(x, indices, updates *Value, axis int, combine Combine) *Value {
	return b.scatter(x, 0, x.Rank(), b.positions(x.Shape, indices, axis), b.Broadcast(updates, indices.Shape), combine)
}

// scatter takes checked indices into the axes [from, to) of x, flattened.
func (b *Builder) scatter(x *Value, from, to int, indices, updates *Value, combine Combine) *Value {
	outer, inner, count := x.Shape[:from].Elements(), x.Shape[to:].Elements(), indices.Elements()
	return b.Reshape(b.derive(Scatter, combine,
		b.Reshape(x, tensor.Shape{outer, x.Shape[from:to].Elements(), inner}),
		b.Reshape(indices, tensor.Shape{count}),
		b.Reshape(updates, tensor.Shape{outer, count, inner})), x.Shape)
}

// Nonzero returns the int64 row-major positions where a bool mask holds. It Needs their count.
func (b *Builder) Nonzero(mask *Value) *Value {
	mask = b.Reshape(mask, tensor.Shape{mask.Elements()})
	defer b.Hold(func() []*Value { return []*Value{mask} })()
	count := b.NeedInts(b.Reduce(Sum, b.Cast(mask, tensor.Int64), []int{0}, false))[0]
	return b.ArgSort(mask, 0, count, true)
}
