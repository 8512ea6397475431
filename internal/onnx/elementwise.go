package onnx

import (
	"math"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var elementwiseLowerings = map[string]lowering{
	"Abs": unary(ir.Abs), "Neg": unary(ir.Neg), "Sign": unary(ir.Sign),
	"Exp": unary(ir.Exp), "Log": unary(ir.Log), "Sqrt": unary(ir.Sqrt), "Erf": unary(ir.Erf),
	"Expm1": unary(ir.Expm1), "Log1p": unary(ir.Log1p),
	"Sin": unary(ir.Sin), "Cos": unary(ir.Cos), "Tan": unary(ir.Tan),
	"Asin": unary(ir.Asin), "Acos": unary(ir.Acos), "Atan": unary(ir.Atan),
	"Sinh": unary(ir.Sinh), "Cosh": unary(ir.Cosh), "Tanh": unary(ir.Tanh),
	"Asinh": unary(ir.Asinh), "Acosh": unary(ir.Acosh), "Atanh": unary(ir.Atanh),
	"Floor": rounding(ir.Floor), "Ceil": rounding(ir.Ceil), "Round": rounding(ir.Round),
	"Not": unary(ir.Not), "BitwiseNot": unary(ir.Not),

	"Add": binary(ir.Add), "Sub": binary(ir.Sub), "Mul": binary(ir.Mul), "Div": binary(ir.Div),
	"And": binary(ir.And), "Or": binary(ir.Or), "Xor": binary(ir.Xor),
	"BitwiseAnd": binary(ir.And), "BitwiseOr": binary(ir.Or), "BitwiseXor": binary(ir.Xor),
	"Equal": binary(ir.Equal), "Less": binary(ir.Less), "LessOrEqual": binary(ir.LessEqual),
	"Greater": swapped(ir.Less), "GreaterOrEqual": swapped(ir.LessEqual),
	"Max": variadic(ir.Max), "Min": variadic(ir.Min), "Sum": variadic(ir.Add),

	"BitCast":    lowerBitCast,
	"BitShift":   lowerBitShift,
	"Cast":       lowerCast,
	"CastLike":   lowerCastLike,
	"Clip":       lowerClip,
	"IsInf":      lowerIsInf,
	"IsNaN":      lowerIsNaN,
	"Mean":       lowerMean,
	"Mod":        lowerMod,
	"Pow":        lowerPow,
	"Reciprocal": lowerReciprocal,
	"Where":      lowerWhere,
}

func unary(op ir.Op) lowering {
	return func(b *ir.Builder, n *call) *ir.Value { return b.Apply(op, n.in(0)) }
}

func rounding(op ir.Op) lowering {
	return func(b *ir.Builder, n *call) *ir.Value {
		if n.in(0).DType.IsInteger() {
			return n.in(0)
		}
		return b.Apply(op, n.in(0))
	}
}

func binary(op ir.Op) lowering {
	return func(b *ir.Builder, n *call) *ir.Value { return b.Apply(op, n.in(0), secondOperand(b, n)) }
}

func swapped(op ir.Op) lowering {
	return func(b *ir.Builder, n *call) *ir.Value { return b.Apply(op, secondOperand(b, n), n.in(0)) }
}

// secondOperand lines input 1 up for NumPy's broadcasting. Before opset 7 it could start at any axis of input 0.
func secondOperand(b *ir.Builder, n *call) *ir.Value {
	x, y := n.in(0), n.in(1)
	if !n.flag("broadcast") || !n.hasAttribute("axis") {
		return y
	}
	return b.Reshape(y, slices.Concat(y.Shape, ones(max(x.Rank()-n.axis(0, x.Rank())-y.Rank(), 0))))
}

func variadic(op ir.Op) lowering {
	return func(b *ir.Builder, n *call) *ir.Value { return combineAll(b, op, n.all()) }
}

func combineAll(b *ir.Builder, op ir.Op, operands []*ir.Value) *ir.Value {
	result := operands[0]
	for _, x := range operands[1:] {
		result = b.Apply(op, result, x)
	}
	return result
}

func lowerMean(b *ir.Builder, n *call) *ir.Value {
	return b.Cast(over(b, combineAll(b, ir.Add, ir.Map(n.all(), b.Widen)), float64(len(n.args))), n.in(0).DType)
}

func lowerBitCast(b *ir.Builder, n *call) *ir.Value {
	x, to := n.in(0), n.dtype("to", 0)
	if to == tensor.Bool {
		return b.Cast(b.Bitcast(x, tensor.Uint8), to)
	}
	return b.Bitcast(x, to)
}

func lowerBitShift(b *ir.Builder, n *call) *ir.Value {
	n.require("direction")
	if n.choice("direction", "LEFT", "RIGHT") == "LEFT" {
		return b.Apply(ir.Shl, n.in(0), n.in(1))
	}
	return b.Apply(ir.Shr, n.in(0), n.in(1))
}

func lowerCast(b *ir.Builder, n *call) *ir.Value {
	if n.arg(0).isText || len(n.texts("to")) == 0 && elementType(n.int("to", 0)) == stringElement {
		return lowerCastOfStrings(n)
	}
	if len(n.texts("to")) == 0 && minifloats[elementType(n.int("to", 0))] != nil {
		return n.setMinifloat(n.quantized(0), elementType(n.int("to", 0)))
	}
	return b.Cast(n.quantized(0), n.dtype("to", 0))
}

func lowerCastLike(b *ir.Builder, n *call) *ir.Value {
	if element := n.arg(1).packed; minifloats[element] != nil {
		return n.setMinifloat(n.quantized(0), element)
	}
	return b.Cast(n.quantized(0), n.in(1).DType)
}

// quantized is in, for an input that may be a constant of packed integers.
func (n *call) quantized(i int) *ir.Value {
	if v := n.arg(i); v.packed != 0 {
		return v.tensor
	}
	return n.in(i)
}

func lowerClip(b *ir.Builder, n *call) *ir.Value {
	x := n.in(0)
	limit := func(op ir.Op, input int, attribute string) {
		if n.has(input) {
			x = b.Apply(op, x, n.scalar(input))
		} else if n.hasAttribute(attribute) {
			x = b.Apply(op, x, like(b, x, n.float(attribute, 0)))
		}
	}
	limit(ir.Max, 1, "min")
	limit(ir.Min, 2, "max")
	return x
}

func lowerIsInf(b *ir.Builder, n *call) *ir.Value {
	x := n.in(0)
	found := b.Full(tensor.Bool, x.Shape, 0)
	if !x.DType.IsFloat() {
		return found
	}
	if n.int("detect_positive", 1) != 0 {
		found = b.Equal(x, like(b, x, math.Inf(1)))
	}
	if n.int("detect_negative", 1) != 0 {
		found = b.Or(found, b.Equal(x, like(b, x, math.Inf(-1))))
	}
	return found
}

func lowerIsNaN(b *ir.Builder, n *call) *ir.Value { return b.IsNaN(n.in(0)) }

func lowerMod(b *ir.Builder, n *call) *ir.Value {
	if n.flag("fmod") {
		return b.Apply(ir.Rem, n.in(0), n.in(1))
	}
	return b.Mod(n.in(0), n.in(1))
}

func lowerPow(b *ir.Builder, n *call) *ir.Value {
	x, y := n.in(0), secondOperand(b, n)
	work := x.DType
	switch {
	case x.DType == y.DType:
	case x.DType.IsInteger() && y.DType.IsInteger():
		work = tensor.Int64
	case x.DType.IsInteger():
		work = tensor.Float64
	case x.DType.IsHalf():
		work = tensor.Float32
	}
	return b.Cast(b.Apply(ir.Pow, b.Cast(x, work), b.Cast(y, work)), x.DType)
}

func lowerReciprocal(b *ir.Builder, n *call) *ir.Value { return b.Div(like(b, n.in(0), 1), n.in(0)) }

func lowerWhere(b *ir.Builder, n *call) *ir.Value { return b.Where(n.in(0), n.in(1), n.in(2)) }
