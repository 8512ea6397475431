package ir

import (
	"fmt"
	"slices"

	"github.com/tensord/tensord/tensor"
)

// Check reports the first value of g that is out of order or does not follow from its arguments.
func Check(g *Graph) error {
	belongs := func(v *Value, before int) bool { return v.ID >= 0 && v.ID < before && g.Values[v.ID] == v }
	for id, v := range g.Values {
		if v.ID != id || slices.ContainsFunc(v.Args, func(arg *Value) bool { return !belongs(arg, id) }) {
			return fmt.Errorf("%w: %v is out of order", ErrInvalid, v)
		}
		if err := Try(func() { verify(v) }); err != nil {
			return fmt.Errorf("%v: %w", v, err)
		}
	}
	for _, out := range g.Outputs {
		if !belongs(out, len(g.Values)) {
			return fmt.Errorf("%w: output %v is not in the graph", ErrInvalid, out)
		}
	}
	_, err := g.InPlace()
	return err
}

func verify(v *Value) {
	mustCount(v.Shape)
	if dtype, shape := infer(v); !dtype.Valid() || dtype != v.DType || !shape.Equal(v.Shape) {
		Failf("%v yields %v%v, not %v%v", v.Op, dtype, shape, v.DType, v.Shape)
	}
}

func mustCount(shape tensor.Shape) {
	if err := shape.Check(); err != nil {
		Failf("%v", err)
	}
}

// infer returns v's dtype and shape. Where a primitive's own say is needed, as for a cast, v has it already.
func infer(v *Value) (tensor.DType, tensor.Shape) {
	if arity := ops[v.Op].arity; arity >= 0 && len(v.Args) != arity {
		Failf("%v takes %d operands, not %d", v.Op, arity, len(v.Args))
	}
	if len(v.Args) == 0 || v.Op == Native || v.Op == HostCall {
		return v.DType, v.Shape
	}
	x := v.Args[0]
	if !v.Op.Takes(x.DType) {
		Failf("%v does not take %v", v.Op, x.DType)
	}
	if v.Op.IsElementwise() {
		return inferElementwise(v), x.Shape
	}
	switch v.Op {
	case View:
		checkView(v.Shape, v.Attr.(Layout), x)
		return x.DType, v.Shape
	case Moments:
		return tensor.Float32, inferMoments(x)
	case RowStat:
		return x.DType, x.Shape[:1]
	case Place:
		checkView(x.Shape, v.Attr.(PlaceAttr).At, v)
		return x.DType, v.Shape
	case Pad:
		return sameDType(v.Args...), inferPad(x, v.Args[1], v.Attr.(PadAttr))
	case Concat:
		return sameDType(v.Args...), inferConcat(v.Args, v.Attr.(int))
	case Gather:
		axis, indices := v.Attr.(int), v.Args[1]
		checkIndices(indices)
		return x.DType, slices.Concat(x.Shape[:axis], indices.Shape, x.Shape[axis+1:])
	case Scatter:
		checkScatter(x, v.Args[1], v.Args[2], v.Attr.(Combine))
		return sameDType(x, v.Args[2]), x.Shape
	case Reduce:
		return inferReduce(x, v.Attr.(ReduceAttr))
	case SegmentReduce:
		return x.DType, inferSegments(x, v.Args[1], v.Attr.(Combine))
	case Norm, Rotary:
		return inferRowWise(v)
	case Scan, Softmax:
		if x.Rank() == 0 || x.DType.IsHalf() {
			Failf("%v does not take %v%v", v.Op, x.DType, x.Shape)
		}
		return x.DType, x.Shape
	case ArgSort:
		last, keep := Axis(-1, x.Rank()), v.Attr.(SortAttr).Keep
		if keep < 0 || keep > x.Shape[last] {
			Failf("cannot take %d of the %d values along the axis", keep, x.Shape[last])
		}
		return tensor.Int64, append(slices.Clone(x.Shape[:last]), keep)
	case CacheWrite:
		return inferCacheWrite(x, v.Args[1], v.Args[2], v.Args[3])
	case PagedAttention:
		return inferPagedAttention(v.Args, v.Attr.(PagedAttr))
	case Sample:
		return tensor.Int64, inferSample(x, v.Args[1])
	case Recurrent:
		return inferRecurrent(v.Args, v.Attr.(RecurrentAttr))
	case Forest:
		return inferForest(v.Args, v.Attr.(Combine))
	case Loop:
		checkLoop(v, v.Attr.(*LoopAttr))
		return v.DType, v.Shape
	case Part:
		checkPart(v, v.Attr.(int))
		return v.DType, v.Shape
	case IntMatMul, IntConv:
		return tensor.Int32, inferIntProduct(v)
	case Dequantize:
		return inferDequantize(v, v.Attr.(DequantizeAttr))
	case MatMul:
		return sameDType(v.Args...), inferMatMul(x.Shape, v.Args[1].Shape)
	case Conv:
		return sameDType(v.Args...), inferConv(x.Shape, v.Args[1].Shape, v.Attr.(ConvAttr))
	default:
		return inferAttention(v.Args, v.Attr.(AttentionAttr))
	}
}

func sameDType(values ...*Value) tensor.DType {
	for _, v := range values[1:] {
		if v.DType != values[0].DType {
			Failf("operands have the dtypes %v and %v; cast one of them", values[0].DType, v.DType)
		}
	}
	return values[0].DType
}

func inferElementwise(v *Value) tensor.DType {
	x := v.Args[0]
	for _, arg := range v.Args {
		if !arg.Shape.Equal(x.Shape) {
			Failf("%v has operands of the shapes %v and %v", v.Op, x.Shape, arg.Shape)
		}
	}
	switch {
	case v.Op == Where:
		return sameDType(v.Args[1:]...)
	case v.Op == Bitcast && (v.DType == tensor.Bool || v.DType.Size() != x.DType.Size()):
		Failf("cannot read the bits of %v as %v", x.DType, v.DType)
	case v.Op == Cast, v.Op == Bitcast:
		return v.DType
	case v.Op == CheckIndex:
		checkIndices(x)
	case v.Op.IsComparison():
		sameDType(v.Args...)
		return tensor.Bool
	}
	return sameDType(v.Args...)
}

func checkIndices(indices *Value) {
	if indices.DType != tensor.Int64 {
		Failf("indices are %v, not int64", indices.DType)
	}
}

func checkView(shape tensor.Shape, l Layout, x *Value) {
	if len(l.Strides) != len(shape) {
		Failf("a view of shape %v has %d strides", shape, len(l.Strides))
	}
	if shape.Elements() == 0 {
		return
	}
	inside := l.Offset >= 0 && l.Offset < x.Elements()
	for axis, size := range shape { // each reach alone first, so that their sum cannot overflow
		limit := x.Elements() / max(size-1, 1)
		inside = inside && (size == 1 || l.Strides[axis] <= limit && l.Strides[axis] >= -limit)
	}
	if low, high := l.Span(shape); !inside || low < 0 || high >= x.Elements() {
		Failf("a view of shape %v reaches outside a tensor of shape %v", shape, x.Shape)
	}
}

func isSize(n int) bool { return n >= 0 && n <= tensor.MaxElements }

func inferPad(x, filling *Value, attr PadAttr) tensor.Shape {
	if len(attr.Before) != x.Rank() || len(attr.After) != x.Rank() || filling.Rank() != 0 {
		Failf("padding %v and %v does not fit shape %v", attr.Before, attr.After, x.Shape)
	}
	shape := slices.Clone(x.Shape)
	for axis := range shape {
		if !isSize(attr.Before[axis]) || !isSize(attr.After[axis]) {
			Failf("padding %v and %v is out of range", attr.Before, attr.After)
		}
		shape[axis] += attr.Before[axis] + attr.After[axis]
	}
	return shape
}

func inferConcat(parts []*Value, axis int) tensor.Shape {
	shape := slices.Clone(parts[0].Shape)
	for _, part := range parts[1:] {
		if part.Rank() != len(shape) || !part.Shape[:axis].Equal(shape[:axis]) || !part.Shape[axis+1:].Equal(shape[axis+1:]) {
			Failf("cannot join the shapes %v and %v along axis %d", parts[0].Shape, part.Shape, axis)
		}
		shape[axis] += part.Shape[axis]
		mustCount(shape)
	}
	return shape
}

func checkScatter(x, indices, updates *Value, combine Combine) {
	checkIndices(indices)
	if x.Rank() != 3 || indices.Rank() != 1 || !updates.Shape.Equal(tensor.Shape{x.Shape[0], indices.Shape[0], x.Shape[2]}) {
		Failf("cannot scatter %v at %v into %v", updates.Shape, indices.Shape, x.Shape)
	}
	if combine.IsPosition() || combine != Replace && !combine.Op().Takes(x.DType) {
		Failf("cannot scatter %v by %v", x.DType, combine)
	}
}

func inferReduce(x *Value, attr ReduceAttr) (tensor.DType, tensor.Shape) {
	if attr.Axes < 0 || attr.Axes > x.Rank() || attr.Combine == Replace || x.DType.IsHalf() ||
		!attr.Combine.IsPosition() && !attr.Combine.Op().Takes(x.DType) {
		Failf("cannot take the %v of %v%v", attr.Combine, x.DType, x.Shape)
	}
	kept := x.Rank() - attr.Axes
	if !attr.Combine.IsPosition() {
		return x.DType, x.Shape[:kept:kept]
	}
	if x.Shape[kept:].Elements() == 0 {
		Failf("cannot take the %v of an empty axis", attr.Combine)
	}
	return tensor.Int64, x.Shape[:kept:kept]
}

func inferSegments(x, starts *Value, combine Combine) tensor.Shape {
	if x.Rank() != 2 || x.DType.IsHalf() || combine > Smallest || !combine.Op().Takes(x.DType) {
		Failf("cannot take the %v of segments of %v%v", combine, x.DType, x.Shape)
	}
	if starts.DType != tensor.Int32 || starts.Rank() != 1 || starts.Shape[0] == 0 || x.Shape[0] == 0 {
		Failf("%v%v does not divide %d rows into segments", starts.DType, starts.Shape, x.Shape[0])
	}
	return tensor.Shape{starts.Shape[0] - 1, x.Shape[1]}
}

func inferMatMul(x, y tensor.Shape) tensor.Shape {
	row := len(x) - 2
	if row < 0 || len(y) != len(x) || !x[:row].Equal(y[:row]) || x[row+1] != y[row] {
		Failf("cannot multiply matrices of the shapes %v and %v", x, y)
	}
	return append(slices.Clone(x[:row+1]), y[row+1])
}

func inferConv(x, w tensor.Shape, attr ConvAttr) tensor.Shape {
	last := len(x) - 1
	for _, list := range [][]int{attr.Strides, attr.Dilations, attr.Before, attr.After} {
		if last < 2 || len(w) != len(x) || len(list) != last-1 {
			Failf("a convolution of rank %d has weights of rank %d and settings for %d axes", len(x), len(w), len(list))
		}
	}
	if attr.Groups < 1 || w[0]%attr.Groups != 0 || x[last]%attr.Groups != 0 || x[last]/attr.Groups != w[last] {
		Failf("%d channels in %d groups do not fit %d filters of %d channels", x[last], attr.Groups, w[0], w[last])
	}
	shape := slices.Clone(x)
	shape[last] = w[0]
	for i := range last - 1 {
		if !isSize(attr.Before[i]) || !isSize(attr.After[i]) {
			Failf("padding %v and %v is out of range", attr.Before, attr.After)
		}
		shape[i+1] = windowCount(x[i+1]+attr.Before[i]+attr.After[i], w[i+1], attr.Strides[i], attr.Dilations[i])
	}
	return shape
}

// windowCount returns how many windows fit along an axis.
func windowCount(size, window, stride, dilation int) int {
	if window < 1 || stride < 1 || dilation < 1 || size < 1 || window-1 > (size-1)/dilation {
		Failf("a window of %d with stride %d and dilation %d does not fit a size of %d", window, stride, dilation, size)
	}
	return (size-1-(window-1)*dilation)/stride + 1
}
