package onnx

import (
	"math"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var generatorLowerings = map[string]lowering{
	"Constant":        lowerConstant,
	"ConstantOfShape": lowerConstantOfShape,
	"EyeLike":         lowerEyeLike,
	"OneHot":          lowerOneHot,
	"Range":           lowerRange,
}

func lowerConstant(b *ir.Builder, n *call) *ir.Value {
	switch {
	case n.hasAttribute("value_int"):
		return index(b, n.int("value_int", 0))
	case n.hasAttribute("value_ints"):
		return b.Ints(n.ints("value_ints")...)
	case n.hasAttribute("value_float"):
		return b.Scalar(tensor.Float32, n.float("value_float", 0))
	case n.hasAttribute("value_floats"):
		return floatVector(b, n.floats("value_floats"))
	case n.hasAttribute("value_string"):
		n.results[0] = n.stringVector(n.texts("value_string"))
		n.results[0].tensor = b.Reshape(n.results[0].tensor, nil)
	case n.hasAttribute("value_strings"):
		n.results[0] = n.stringVector(n.texts("value_strings"))
	case n.hasAttribute("sparse_value"):
		n.results[0] = n.constant("sparse_value")
	default:
		n.results[0] = n.constant("value")
	}
	return nil
}

func (n *call) constant(key string) value {
	a := n.attributes[key]
	if a == nil || a.constant == nil {
		ir.Failf("it needs a tensor as the attribute %s", key)
	}
	return a.constant.value(n.scope.b)
}

func floatVector(b *ir.Builder, values []float64) *ir.Value {
	return b.Const(tensor.Of(tensor.Shape{len(values)}, values...).Cast(tensor.Float32))
}

func lowerConstantOfShape(b *ir.Builder, n *call) *ir.Value {
	filling := b.Scalar(tensor.Float32, 0)
	if n.hasAttribute("value") {
		filling = b.Reshape(n.constant("value").plain("its value"), nil)
	}
	return b.Broadcast(filling, n.needShape(0))
}

// diagonals returns, for a shape of matrices, how far right of the main diagonal each element is.
func diagonals(b *ir.Builder, shape tensor.Shape) *ir.Value {
	matrix := shape[ir.Axis(-2, len(shape)):]
	return b.Sub(positionsAlong(b, matrix, 1), positionsAlong(b, matrix, 0))
}

func lowerEyeLike(b *ir.Builder, n *call) *ir.Value {
	x := n.ranked(0, 2)
	return b.Cast(b.Equal(diagonals(b, x.Shape), index(b, n.int("k", 0))), n.dtype("dtype", x.DType))
}

func lowerOneHot(b *ir.Builder, n *call) *ir.Value {
	depth, values := n.needInt(1), flat(b, n.in(2))
	axis := n.axis(-1, n.in(0).Rank()+1)
	places := b.Unsqueeze(b.Cast(n.in(0), tensor.Int64), axis)
	places = belowZero(b, places, b.Add(places, index(b, depth)))
	hot := b.Equal(places, along(b, b.Iota(depth), axis, places.Rank()))
	return b.Where(hot, pick(b, values, 0, 1), pick(b, values, 0, 0))
}

func lowerRange(b *ir.Builder, n *call) *ir.Value {
	dtype := n.in(0).DType
	wide := func(i int) *ir.Value {
		if dtype.IsInteger() {
			return b.Cast(n.scalar(i), tensor.Int64)
		}
		return b.Widen(n.scalar(i))
	}
	start, limit := wide(0), wide(1)
	delta := like(b, start, 1)
	if n.has(2) {
		delta = wide(2)
	}
	steps := b.Div(b.Cast(b.Sub(limit, start), tensor.Float64), b.Cast(delta, tensor.Float64))
	count := b.Need(b.Apply(ir.Ceil, steps)).Float(0)
	if math.IsNaN(count) || math.Abs(count) > tensor.MaxElements {
		ir.Failf("the range has no end: its delta is 0, or it is too long")
	}
	offsets := b.Mul(ramp(b, start.DType, int(max(count, 0))), delta)
	return b.Cast(b.Add(offsets, start), dtype)
}
