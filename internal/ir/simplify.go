package ir

import (
	"math"
	"slices"

	"github.com/tensord/tensord/tensor"
)

// foldLimit bounds, in elements, the constants that fold while a graph is
// built. It covers shape arithmetic; work on weights is left to the device.
const foldLimit = 64

// simplify returns a simpler value that equals v bit for bit, or nil.
func (b *Builder) simplify(v *Value) *Value {
	switch {
	case v.Op == Const:
		return nil
	case v.Elements() == 0:
		return b.Const(tensor.New(v.DType, v.Shape))
	case v.Op == Iota && v.Elements() == 1:
		return b.Full(v.DType, v.Shape, 0)
	case len(v.Args) == 0 || v.Op == Native || v.Op == Place || v.Op == HostCall || v.Op == Loop:
		return nil
	}
	if simpler := b.simplifyOp(v); simpler != nil {
		return simpler
	}
	return b.fold(v)
}

func (b *Builder) simplifyOp(v *Value) *Value {
	x := v.Args[0]
	switch v.Op {
	case View:
		return b.simplifyView(v)
	case Pad:
		if x.Elements() == 0 {
			return b.Broadcast(v.Args[1], v.Shape)
		} else if x.Shape.Equal(v.Shape) {
			return x
		}
	case Concat:
		parts := slices.DeleteFunc(slices.Clone(v.Args), func(part *Value) bool { return part.Elements() == 0 })
		if len(parts) == 1 {
			return parts[0]
		} else if len(parts) < len(v.Args) {
			return b.Like(v, parts...)
		}
	case Gather:
		return b.simplifyGather(v)
	case Scatter:
		if v.Args[1].Elements() == 0 {
			return x
		}
	case Reduce:
		return b.simplifyReduce(v)
	case MatMul, Conv, IntMatMul, IntConv, Attention:
		if slices.ContainsFunc(v.Args, func(arg *Value) bool { return arg.Elements() == 0 }) {
			return b.Full(v.DType, v.Shape, 0)
		}
	case Recurrent:
		if x.Elements() == 0 {
			return b.Decompose(v, v.Args...)
		}
	default:
		if v.Op.IsElementwise() && v.Op != Copy {
			return b.simplifyElementwise(v)
		}
	}
	return nil
}

// fold evaluates work on small constants. It leaves what grows them, so that a
// graph keeps its form, and its kernels, whether a sequence is short or long.
func (b *Builder) fold(v *Value) *Value {
	given := 0
	for _, arg := range v.Args {
		source := arg
		if arg.Op == View {
			source = arg.Args[0]
		}
		if source.Op != Const || source.Elements() > foldLimit || arg.Elements() > foldLimit {
			return nil
		}
		given += source.Elements()
	}
	if v.Elements() > min(given, foldLimit) {
		return nil
	}
	args := make([]*tensor.Tensor, len(v.Args))
	for i, arg := range v.Args {
		args[i], _ = b.Known(arg)
	}
	result, err := EvalValue(v, args)
	if err != nil {
		Fail(err)
	}
	return b.Const(result)
}

func (b *Builder) simplifyView(v *Value) *Value {
	x, l := v.Args[0], v.Attr.(Layout)
	for axis, size := range v.Shape {
		if size == 1 && l.Strides[axis] != 0 { // one spelling, so that equal views are shared
			l.Strides = withoutUnitAxes(v.Shape, slices.Clone(l.Strides))
			v.Attr = l
		}
	}
	if v.IsReshape() && v.Shape.Equal(x.Shape) {
		return x
	}
	if x.Op == View {
		if composed, ok := Compose(v.Shape, l, x.Shape, x.Attr.(Layout)); ok {
			return b.View(x.Args[0], v.Shape, composed)
		}
	}
	return nil
}

// withoutUnitAxes clears the strides of the axes of size 1.
func withoutUnitAxes(shape tensor.Shape, strides []int) []int {
	for axis, size := range shape {
		if size == 1 {
			strides[axis] = 0
		}
	}
	return strides
}

func (b *Builder) simplifyReduce(v *Value) *Value {
	x, combine := v.Args[0], v.Attr.(ReduceAttr).Combine
	switch {
	case x.Elements() == 0:
		return b.Broadcast(b.Const(combine.Identity(v.DType)), v.Shape)
	case x.Elements() > v.Elements():
		return nil
	case combine.IsPosition():
		return b.Full(v.DType, v.Shape, 0)
	default:
		return b.Reshape(x, v.Shape)
	}
}

// simplifyGather turns a gather at one place, or at evenly spaced places, into a view.
func (b *Builder) simplifyGather(v *Value) *Value {
	x, indices, axis := v.Args[0], v.Args[1], v.Attr.(int)
	picked, ok := affine(indices)
	if !ok {
		return nil
	}
	strides := x.Shape.Strides()
	unit := strides[axis]
	steps := make([]int, len(picked.Strides))
	for i, step := range picked.Strides {
		steps[i] = step * unit
	}
	return b.View(x, v.Shape, Layout{slices.Concat(strides[:axis], steps, strides[axis+1:]), picked.Offset * unit})
}

// affine returns the layout whose numbers are v's elements, where that is plain to see.
func affine(v *Value) (Layout, bool) {
	if one := v.Splat(); one != nil && v.DType == tensor.Int64 {
		return Layout{make([]int, v.Rank()), int(one.Int(0))}, true
	}
	if v.Op != Iota && (v.Op != View || v.Args[0].Op != Iota) {
		return Layout{}, false
	}
	_, l := v.Source()
	return l, true
}

func (b *Builder) simplifyElementwise(v *Value) *Value {
	if same := neutral(v); same != nil {
		return same
	}
	if v.Op == Pow && isSplat(v.Args[1], 2) {
		return b.Mul(v.Args[0], v.Args[0])
	}
	// A general power takes a hundred instructions, and GELU's tanh form has a cube.
	if v.Op == Pow && isSplat(v.Args[1], 3) {
		x := b.Widen(v.Args[0])
		return b.Cast(b.Mul(b.Mul(x, x), x), v.DType)
	}
	if v.Op == Pow && isSplat(v.Args[1], 4) {
		x := b.Widen(v.Args[0])
		square := b.Mul(x, x)
		return b.Cast(b.Mul(square, square), v.DType)
	}
	if v.Op == LessEqual && v.Args[0].Splat() != nil { // exporters spell a full mask as "position >= 0"
		least, isWhole := affine(v.Args[0])
		if l, ok := affine(v.Args[1]); ok && isWhole {
			if low, _ := l.Span(v.Shape); least.Offset <= low {
				return b.Full(v.DType, v.Shape, 1)
			}
		}
	}
	return b.narrow(v)
}

// neutral returns the argument that an elementwise value leaves as it is, or nil.
func neutral(v *Value) *Value {
	x := v.Args[0]
	switch v.Op {
	case Cast, Bitcast:
		if x.DType == v.DType {
			return x
		}
		if v.Op == Cast && x.Op == Cast && v.DType.IsHalf() && x.DType == tensor.Float32 && x.Args[0].DType == v.DType {
			return x.Args[0]
		}
	case Where:
		if isSplat(x, 1) {
			return v.Args[1]
		} else if isSplat(x, 0) {
			return v.Args[2]
		}
	case CheckIndex:
		if l, ok := affine(x); ok {
			if low, high := l.Span(x.Shape); low >= 0 && high < v.Attr.(int) {
				return x
			}
		}
	case Mul:
		return besides(v, 1)
	case And:
		if v.DType == tensor.Bool {
			return besides(v, 1)
		}
	case Add:
		if v.DType.IsInteger() { // for floats, adding 0 changes -0
			return besides(v, 0)
		}
	case Div:
		if isSplat(v.Args[1], 1) {
			return x
		}
	}
	return nil
}

// besides returns the argument of a binary value whose other argument is all n, or nil.
func besides(v *Value, n float64) *Value {
	for i, arg := range v.Args {
		if isSplat(arg, n) {
			return v.Args[1-i]
		}
	}
	return nil
}

func isSplat(v *Value, n float64) bool {
	one := v.Splat()
	return one != nil && math.Float64bits(one.Float(0)) == math.Float64bits(n)
}

// narrow computes an elementwise value once along the axes where all its arguments repeat.
func (b *Builder) narrow(v *Value) *Value {
	if slices.ContainsFunc(v.Args, func(arg *Value) bool { return arg.Op != View }) {
		return nil
	}
	shape := slices.Clone(v.Shape)
	for axis := range shape {
		if !slices.ContainsFunc(v.Args, func(arg *Value) bool { return arg.Attr.(Layout).Strides[axis] != 0 }) {
			shape[axis] = 1
		}
	}
	if shape.Equal(v.Shape) {
		return nil
	}
	args := Map(v.Args, func(arg *Value) *Value { return b.View(arg.Args[0], shape, arg.Attr.(Layout)) })
	return b.Broadcast(b.add(&Value{Op: v.Op, DType: v.DType, Shape: shape, Args: args, Attr: v.Attr}), v.Shape)
}
