package onnx

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// generate returns f(0), f(1)... f(count-1).
func generate[T any](count int, f func(int) T) []T {
	list := make([]T, count)
	for i := range list {
		list[i] = f(i)
	}
	return list
}

func bit(holds bool) int {
	if holds {
		return 1
	}
	return 0
}

// ceilDiv rounds a quotient up. The divisor is positive.
func ceilDiv(x, y int) int { return x/y + bit(x%y > 0) }

// resized returns the shape with another size on one axis.
func resized(shape tensor.Shape, axis, size int) tensor.Shape {
	shape = slices.Clone(shape)
	shape[axis] = size
	return shape
}

func ones(count int) []int { return slices.Repeat([]int{1}, count) }

// axesFrom returns the axes of x from the given one on.
func axesFrom(x *ir.Value, first int) []int { return ir.AllAxes(x.Rank())[first:] }

// like returns a number in x's dtype.
func like(b *ir.Builder, x *ir.Value, number float64) *ir.Value { return b.Scalar(x.DType, number) }

func plus(b *ir.Builder, x *ir.Value, number float64) *ir.Value { return b.Add(x, like(b, x, number)) }

func times(b *ir.Builder, x *ir.Value, number float64) *ir.Value { return b.Mul(x, like(b, x, number)) }

func over(b *ir.Builder, x *ir.Value, number float64) *ir.Value { return b.Div(x, like(b, x, number)) }

func oneMinus(b *ir.Builder, x *ir.Value) *ir.Value { return b.Sub(like(b, x, 1), x) }

func clamp(b *ir.Builder, x *ir.Value, low, high float64) *ir.Value {
	return b.Min(b.Max(x, like(b, x, low)), like(b, x, high))
}

// within reports where low <= x <= high.
func within(b *ir.Builder, x *ir.Value, low, high float64) *ir.Value {
	return b.And(b.LessEqual(like(b, x, low), x), b.LessEqual(x, like(b, x, high)))
}

// orZero returns x where the condition holds, and 0 elsewhere.
func orZero(b *ir.Builder, condition, x *ir.Value) *ir.Value {
	return b.Where(condition, x, like(b, x, 0))
}

// addIf adds a term that may be nil, in x's dtype.
func addIf(b *ir.Builder, x, term *ir.Value) *ir.Value {
	switch {
	case term == nil:
		return x
	case x == nil:
		return term
	default:
		return b.Add(x, b.Cast(term, x.DType))
	}
}

func index(b *ir.Builder, n int) *ir.Value { return b.Int(tensor.Int64, int64(n)) }

// ramp returns 0, 1... count-1 in a dtype.
func ramp(b *ir.Builder, dtype tensor.DType, count int) *ir.Value {
	return b.Cast(b.Iota(count), dtype)
}

// along turns a vector so that it lies along one axis of a tensor of the given rank.
func along(b *ir.Builder, vector *ir.Value, axis, rank int) *ir.Value {
	return b.Reshape(vector, resized(ones(rank), axis, vector.Elements()))
}

// positionsAlong returns each element's place along one axis of a shape, ready to broadcast.
func positionsAlong(b *ir.Builder, shape tensor.Shape, axis int) *ir.Value {
	return along(b, b.Iota(shape[axis]), axis, len(shape))
}

func flat(b *ir.Builder, x *ir.Value) *ir.Value { return b.Reshape(x, tensor.Shape{x.Elements()}) }

// pick returns x at one place of an axis, without that axis.
func pick(b *ir.Builder, x *ir.Value, axis, place int) *ir.Value {
	return b.Squeeze(b.Slice(x, axis, place, 1, 1), axis)
}

// stack joins tensors along a new axis.
func stack(b *ir.Builder, axis int, parts ...*ir.Value) *ir.Value {
	return b.Concat(axis, ir.Map(parts, func(part *ir.Value) *ir.Value { return b.Unsqueeze(part, axis) })...)
}

func sum(b *ir.Builder, x *ir.Value, axes ...int) *ir.Value { return b.Reduce(ir.Sum, x, axes, false) }

// padAxis pads one axis with a number. A negative amount cuts off.
func padAxis(b *ir.Builder, x *ir.Value, axis, before, after int, filling float64) *ir.Value {
	none := make([]int, x.Rank())
	return b.Pad(x, resized(none, axis, before), resized(none, axis, after), like(b, x, filling))
}

// flatIndices turns coordinates [..., len(sizes)] into checked row-major positions in sizes.
func flatIndices(b *ir.Builder, coordinates *ir.Value, sizes tensor.Shape) *ir.Value {
	last := ir.Axis(-1, coordinates.Rank())
	if coordinates.Shape[last] != len(sizes) {
		ir.Failf("indices of shape %v do not fit the shape %v", coordinates.Shape, sizes)
	}
	positions := b.Full(tensor.Int64, coordinates.Shape[:last], 0)
	for axis, stride := range sizes.Strides() {
		checked := b.CheckIndex(evenlySpaced(b, component(b, coordinates, axis)), sizes[axis])
		positions = evenlySpaced(b, b.Add(positions, b.Mul(checked, index(b, stride))))
	}
	return positions
}

// component is pick along the last axis. It sees through the Concat that put coordinates together.
func component(b *ir.Builder, coordinates *ir.Value, place int) *ir.Value {
	if last := coordinates.Rank() - 1; coordinates.Op == ir.Concat && coordinates.Attr == last && len(coordinates.Args) == coordinates.Shape[last] {
		return b.Squeeze(coordinates.Args[place], last)
	}
	return pick(b, coordinates, -1, place)
}

// coordinate returns the place along one axis of row-major positions in sizes.
func coordinate(b *ir.Builder, positions *ir.Value, sizes tensor.Shape, axis int) *ir.Value {
	return b.Apply(ir.Rem, b.Div(positions, index(b, sizes.Strides()[axis])), index(b, sizes[axis]))
}

// joinFrom makes one axis of all those from the given one on.
func joinFrom(b *ir.Builder, x *ir.Value, axis int) *ir.Value {
	return b.Reshape(x, append(slices.Clone(x.Shape[:axis]), x.Shape[axis:].Elements()))
}

// asFloat returns x in a dtype that is fit for computing: float32 for half precision, float64 for integers.
func asFloat(b *ir.Builder, x *ir.Value) *ir.Value {
	if !x.DType.IsFloat() {
		return b.Cast(x, tensor.Float64)
	}
	return b.Widen(x)
}

// swapLast transposes the matrices that the last two axes hold.
func swapLast(b *ir.Builder, x *ir.Value) *ir.Value { return b.MoveAxis(x, -1, -2) }

// chunk returns one of count equal parts of an axis.
func chunk(b *ir.Builder, x *ir.Value, axis, part, count int) *ir.Value {
	size := x.Shape[ir.Axis(axis, x.Rank())]
	if size%count != 0 {
		ir.Failf("axis %d of shape %v does not divide into %d parts", axis, x.Shape, count)
	}
	return b.Slice(x, axis, part*(size/count), size/count, 1)
}

// hold has cuts carry over whatever the variables hold at the time, until the result is called.
func hold(b *ir.Builder, variables ...**ir.Value) (release func()) {
	return b.Hold(func() []*ir.Value { return generate(len(variables), func(i int) *ir.Value { return *variables[i] }) })
}
