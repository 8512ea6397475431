package ir

import (
	"slices"

	"github.com/tensord/tensord/tensor"
)

// Bounds on the search for even spacing, which keep its arithmetic far from overflow.
const (
	maxSpacingDepth = 8
	maxSpacedValues = 1 << 16
	maxSpacedIndex  = 1 << 30
)

// Spacing returns the layout whose numbers are the elements of v, if v is
// a constant of integers that are an affine function of their position.
func Spacing(v *Value) (Layout, bool) { return spacing(v, maxSpacingDepth) }

func spacing(v *Value, depth int) (Layout, bool) {
	if depth == 0 || !v.IsConstant() || v.Elements() == 0 || v.Op != View && v.Elements() > maxSpacedIndex || v.DType != tensor.Int64 && v.DType != tensor.Int32 {
		return Layout{}, false
	}
	l, ok := spacingOfOp(v, depth-1)
	small := func(n int) bool { return n > -maxSpacedIndex && n < maxSpacedIndex }
	if !ok || !small(l.Offset) || slices.ContainsFunc(l.Strides, func(stride int) bool { return !small(stride) }) {
		return Layout{}, false
	}
	low, high := l.Span(v.Shape)
	return l, small(low) && small(high)
}

func spacingOfOp(v *Value, depth int) (Layout, bool) {
	switch v.Op {
	case Iota:
		return Dense(v.Shape), true
	case Const:
		return spacingOfValues(v.Attr.(*Constant).Tensor)
	case Cast:
		return spacing(v.Args[0], depth)
	case CheckIndex:
		if l, ok := spacing(v.Args[0], depth); ok {
			low, high := l.Span(v.Shape)
			return l, low >= 0 && high < v.Attr.(int)
		}
	case View:
		if inner, ok := spacing(v.Args[0], depth); ok {
			return Compose(v.Shape, v.Attr.(Layout), v.Args[0].Shape, inner)
		}
	case Neg:
		if x, ok := spacing(v.Args[0], depth); ok {
			return combineSpacings(Sub, Layout{Strides: make([]int, v.Rank())}, x)
		}
	case Add, Sub, Mul:
		if x, ok := spacing(v.Args[0], depth); ok {
			if y, ok := spacing(v.Args[1], depth); ok {
				return combineSpacings(v.Op, x, y)
			}
		}
	}
	return Layout{}, false
}

func combineSpacings(op Op, x, y Layout) (Layout, bool) {
	mix := func(ofX, ofY, offset int) Layout {
		mixed := Layout{Offset: offset}
		for i := range x.Strides {
			mixed.Strides = append(mixed.Strides, ofX*x.Strides[i]+ofY*y.Strides[i])
		}
		return mixed
	}
	varies := func(l Layout) bool {
		return slices.ContainsFunc(l.Strides, func(stride int) bool { return stride != 0 })
	}
	switch op {
	case Add:
		return mix(1, 1, x.Offset+y.Offset), true
	case Sub:
		return mix(1, -1, x.Offset-y.Offset), true
	default:
		return mix(y.Offset, x.Offset, x.Offset*y.Offset), !varies(x) || !varies(y)
	}
}

// spacingOfValues finds the constants that count up in equal steps, such as a buffer of position ids.
func spacingOfValues(t *tensor.Tensor) (Layout, bool) {
	first, step := t.Int(0), t.Int(min(1, t.Len()-1))-t.Int(0)
	if t.Len() > maxSpacedValues || step <= -maxSpacedIndex || step >= maxSpacedIndex {
		return Layout{}, false
	}
	for i := range t.Len() {
		if t.Int(i) != first+int64(i)*step {
			return Layout{}, false
		}
	}
	strides := t.Shape.Strides()
	for i := range strides {
		strides[i] *= int(step)
	}
	return Layout{Offset: int(first), Strides: strides}, true
}
