package onnx

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// Bounds on the search for even spacing, which keep its arithmetic far from overflow.
const (
	maxSpacingDepth = 6
	maxSpacedIndex  = 1 << 30
)

// evenlySpaced returns indices as a view of an Iota if they are an affine function of
// their position, and otherwise as they are. A gather at such a view is a view itself.
// Exporters index masks and position tables with ranges like that.
func evenlySpaced(b *ir.Builder, indices *ir.Value) *ir.Value {
	l, ok := spacing(indices, maxSpacingDepth)
	if !ok {
		return indices
	}
	low, high := l.Span(indices.Shape)
	if low < 0 {
		return indices
	}
	return b.View(b.Iota(high+1), indices.Shape, l)
}

// spacing returns the layout whose numbers are v's elements.
func spacing(v *ir.Value, depth int) (ir.Layout, bool) {
	if depth == 0 || !v.IsConstant() || v.Elements() == 0 || v.Elements() > maxSpacedIndex || v.DType != tensor.Int64 && v.DType != tensor.Int32 {
		return ir.Layout{}, false
	}
	l, ok := spacingOfOp(v, depth-1)
	small := func(n int) bool { return n > -maxSpacedIndex && n < maxSpacedIndex }
	if !ok || !small(l.Offset) || slices.ContainsFunc(l.Strides, func(stride int) bool { return !small(stride) }) {
		return ir.Layout{}, false
	}
	low, high := l.Span(v.Shape)
	return l, small(low) && small(high)
}

func spacingOfOp(v *ir.Value, depth int) (ir.Layout, bool) {
	switch v.Op {
	case ir.Iota:
		return ir.Dense(v.Shape), true
	case ir.Const:
		return spacingOfValues(v.Attr.(*ir.Constant).Tensor)
	case ir.Cast:
		return spacing(v.Args[0], depth)
	case ir.CheckIndex:
		if l, ok := spacing(v.Args[0], depth); ok {
			low, high := l.Span(v.Shape)
			return l, low >= 0 && high < v.Attr.(int)
		}
	case ir.View:
		if inner, ok := spacing(v.Args[0], depth); ok {
			return ir.Compose(v.Shape, v.Attr.(ir.Layout), v.Args[0].Shape, inner)
		}
	case ir.Add, ir.Sub, ir.Mul:
		if x, ok := spacing(v.Args[0], depth); ok {
			if y, ok := spacing(v.Args[1], depth); ok {
				return combineSpacings(v.Op, x, y)
			}
		}
	}
	return ir.Layout{}, false
}

func combineSpacings(op ir.Op, x, y ir.Layout) (ir.Layout, bool) {
	mix := func(ofX, ofY, offset int) ir.Layout {
		return ir.Layout{Offset: offset, Strides: generate(len(x.Strides), func(i int) int { return ofX*x.Strides[i] + ofY*y.Strides[i] })}
	}
	varies := func(l ir.Layout) bool {
		return slices.ContainsFunc(l.Strides, func(stride int) bool { return stride != 0 })
	}
	switch op {
	case ir.Add:
		return mix(1, 1, x.Offset+y.Offset), true
	case ir.Sub:
		return mix(1, -1, x.Offset-y.Offset), true
	default:
		return mix(y.Offset, x.Offset, x.Offset*y.Offset), !varies(x) || !varies(y)
	}
}

// spacingOfValues finds the constants that count up in equal steps, such as a buffer of position ids.
func spacingOfValues(t *tensor.Tensor) (ir.Layout, bool) {
	first, step := t.Int(0), t.Int(min(1, t.Len()-1))-t.Int(0)
	if t.Len() > maxListLength || step <= -maxSpacedIndex || step >= maxSpacedIndex {
		return ir.Layout{}, false
	}
	for i := range t.Len() {
		if t.Int(i) != first+int64(i)*step {
			return ir.Layout{}, false
		}
	}
	strides := t.Shape.Strides()
	return ir.Layout{Offset: int(first), Strides: generate(len(strides), func(i int) int { return strides[i] * int(step) })}, true
}
