package axes

import (
	"bytes"
	"reflect"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// Equivalent proves that two graphs compute the same outputs by the same arithmetic. They
// may differ in how they shape what lies between, and in how they spell constants and indices.
func Equivalent(g, h *ir.Graph) bool {
	g, h = ir.Extract(g.Outputs...), ir.Extract(h.Outputs...) // evaluating constants leaves notes on the values
	c := &comparison{done: map[[2]*ir.Value]bool{}, sameInput: func(i, j int) bool { return i == j }}
	return slices.EqualFunc(g.Outputs, h.Outputs, func(x, y *ir.Value) bool { return x.Shape.Equal(y.Shape) && c.same(x, y) })
}

// comparison is that of two graphs.
type comparison struct {
	done      map[[2]*ir.Value]bool
	sameInput func(i, j int) bool
}

// same reports whether two values have the same elements in row-major order.
func (c *comparison) same(x, y *ir.Value) bool {
	x, y = unshaped(x), unshaped(y)
	if x.DType != y.DType || x.Elements() != y.Elements() {
		return false
	}
	same, done := c.done[[2]*ir.Value{x, y}]
	if !done {
		same = x.Elements() == 0 || x.Op == y.Op && c.samePrimitive(x, y) || sameConstant(x, y)
		c.done[[2]*ir.Value{x, y}] = same
	}
	return same
}

func unshaped(v *ir.Value) *ir.Value {
	for v.IsReshape() || v.Op == ir.Copy {
		v = v.Args[0]
	}
	return v
}

func sameConstant(x, y *ir.Value) bool {
	if !x.IsConstant() || !y.IsConstant() {
		return false
	}
	first, known := elements(x)
	if !known {
		return false
	}
	second, known := elements(y)
	return known && bytes.Equal(first.Data, second.Data)
}

func (c *comparison) samePrimitive(x, y *ir.Value) bool {
	switch x.Op {
	case ir.Input:
		return c.sameInput(x.Attr.(int), y.Attr.(int))
	case ir.Part:
		return c.samePart(x, y)
	case ir.Const:
		return x.Attr == y.Attr
	case ir.View:
		return sameWalk(x.Shape, x.Attr.(ir.Layout), y.Shape, y.Attr.(ir.Layout)) && c.same(x.Args[0], y.Args[0])
	case ir.Gather:
		return c.sameGather(x, y)
	case ir.MatMul:
		return c.sameProduct(x, y)
	}
	return sameSettings(x, y) && slices.EqualFunc(x.Args, y.Args, c.same)
}

// sameSettings reports whether two primitives of one kind do the same with the same arguments.
func sameSettings(x, y *ir.Value) bool {
	lastSize := func(v *ir.Value) int { return v.Shape[v.Rank()-1] }
	switch {
	case x.Op == ir.Reduce: // the counts of elements settle the length of a row
		return x.Attr.(ir.ReduceAttr).Combine == y.Attr.(ir.ReduceAttr).Combine
	case x.Op == ir.Concat:
		return x.Shape[:x.Attr.(int)].Elements() == y.Shape[:y.Attr.(int)].Elements()
	case !reflect.DeepEqual(x.Attr, y.Attr):
		return false
	case x.Op.IsElementwise(), x.Op == ir.Iota:
		return true
	case x.Op == ir.Scan, x.Op == ir.Softmax, x.Op == ir.ArgSort, x.Op == ir.Norm, x.Op == ir.Rotary:
		return lastSize(x) == lastSize(y)
	}
	return x.Shape.Equal(y.Shape) && slices.EqualFunc(x.Args, y.Args, func(x, y *ir.Value) bool { return x.Shape.Equal(y.Shape) })
}

func sameWalk(xShape tensor.Shape, x ir.Layout, yShape tensor.Shape, y ir.Layout) bool {
	xShape, xs := ir.Coalesce(xShape, x)
	yShape, ys := ir.Coalesce(yShape, y)
	return xShape.Equal(yShape) && xs[0].Equal(ys[0])
}

// sameProduct sees a stack of products with one right-hand matrix as the one tall product that the builder may make of it.
func (c *comparison) sameProduct(x, y *ir.Value) bool {
	right := func(product *ir.Value) (*ir.Value, tensor.Shape, ir.Layout) {
		source, l := product.Args[1].Source()
		shape, batch := product.Args[1].Shape, product.Rank()-2
		if slices.ContainsFunc(l.Strides[:batch], func(stride int) bool { return stride != 0 }) {
			return source, shape, l
		}
		return source, shape[batch:], ir.Layout{Strides: l.Strides[batch:], Offset: l.Offset}
	}
	xSource, xShape, xLayout := right(x)
	ySource, yShape, yLayout := right(y)
	if !xShape[len(xShape)-2:].Equal(yShape[len(yShape)-2:]) || !c.same(x.Args[0], y.Args[0]) {
		return false
	}
	return c.same(x.Args[1], y.Args[1]) || sameWalk(xShape, xLayout, yShape, yLayout) && c.same(xSource, ySource)
}

// sameGather compares the positions that two gathers read, whichever axes they name.
func (c *comparison) sameGather(x, y *ir.Value) bool {
	if !c.same(x.Args[0], y.Args[0]) {
		return false
	}
	around := func(v *ir.Value) [2]int {
		shape, axis := v.Args[0].Shape, v.Attr.(int)
		return [2]int{shape[:axis].Elements(), shape[axis+1:].Elements()}
	}
	if around(x) == around(y) && c.same(x.Args[1], y.Args[1]) {
		return true
	}
	first, ok := positions(x)
	if !ok {
		return false
	}
	second, ok := positions(y)
	return ok && sameWalk(first.shape, first.base, second.shape, second.base) && slices.EqualFunc(first.terms, second.terms, func(s, t term) bool {
		return s.stride == t.stride && sameWalk(first.shape, s.layout, second.shape, t.layout) && c.same(s.source, t.source)
	})
}

// positions returns where in its table each of a gather's elements lies.
func positions(gather *ir.Value) (indexSum, bool) {
	s, ok := splitIndex(gather.Args[1])
	shape, axis := gather.Args[0].Shape, gather.Attr.(int)
	outer, inner := shape[:axis].Elements(), shape[axis+1:].Elements()
	s.shape = slices.Concat(tensor.Shape{outer}, s.shape, tensor.Shape{inner})
	s.base = ir.Layout{Strides: slices.Concat([]int{shape[axis] * inner}, scaled(s.base.Strides, inner), []int{1}), Offset: s.base.Offset * inner}
	for i := range s.terms {
		t := &s.terms[i]
		t.layout.Strides = slices.Concat([]int{0}, t.layout.Strides, []int{0})
		t.stride *= inner
	}
	return s, ok
}
