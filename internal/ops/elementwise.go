package ops

import (
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

const (
	twoVectors  = `"inputs": [[1, 5, 3], [4, 2, 3]]`
	twoMasks    = `"inputs": [[true, true, false], [true, false, false]]`
	signedRow   = `"inputs": [[-1.5, 0, 2.5]]`
	positiveRow = `"inputs": [[1, 4, 9]]`
)

var arithmetic = []*Operator{
	row("add", "x, y", "x + y", twoVectors, binary(ir.Add, ir.Or)),
	row("sub", "x, y", "x - y", twoVectors, lowerSub),
	row("mul", "x, y", "x * y", twoVectors, binary(ir.Mul, ir.And)),
	row("div", "x, y", "x / y; integers give float32", twoVectors, lowerDiv),
	row("pow", "x, y", "x to the power y", twoVectors, lowerPow),
	row("mod", "x, y", "The remainder of x / y, with the sign of y", twoVectors, lowerMod),
	row("minimum", "x, y", "The lesser of x and y; NaN if either is", twoVectors, binary(ir.Min, ir.And)),
	row("maximum", "x, y", "The greater of x and y; NaN if either is", twoVectors, binary(ir.Max, ir.Or)),
}

var selections = []*Operator{
	row("and", "x, y", "Whether both are other than zero", twoMasks, logical(ir.And)),
	row("or", "x, y", "Whether either is other than zero", twoMasks, logical(ir.Or)),
	row("not", "x", "Whether x is zero", `"inputs": [[true, false]]`, logical(ir.Not)),
	row("where", "condition, x, y", "x where the condition holds, and y elsewhere", `"inputs": [[true, false], [1, 2], 0]`, lowerWhere),
	row("clip", "x, min?, max?", "x, kept between min and max", `"inputs": [[-2, 0.5, 7], 0, 1]`, lowerClip),
}

var functions = []*Operator{
	row("neg", "x", "-x", signedRow, lowerNeg),
	row("abs", "x", "The absolute value", signedRow, keepsKinds(ir.Abs)),
	row("sign", "x", "-1, 0 or 1; NaN for NaN", signedRow, keepsKinds(ir.Sign)),
	row("floor", "x", "x rounded down", signedRow, keepsKinds(ir.Floor)),
	row("ceil", "x", "x rounded up", signedRow, keepsKinds(ir.Ceil)),
	row("round", "x", "x rounded to the nearest whole number, ties to even", signedRow, keepsKinds(ir.Round)),
	row("exp", "x", "e to the power x", signedRow, ofFloats(ir.Exp)),
	row("log", "x", "The natural logarithm", positiveRow, ofFloats(ir.Log)),
	row("sqrt", "x", "The square root", positiveRow, ofFloats(ir.Sqrt)),
	row("rsqrt", "x", "1 / sqrt(x)", positiveRow, lowerRsqrt),
	row("sin", "x", "The sine, of radians", signedRow, ofFloats(ir.Sin)),
	row("cos", "x", "The cosine, of radians", signedRow, ofFloats(ir.Cos)),
	row("tanh", "x", "The hyperbolic tangent", signedRow, ofFloats(ir.Tanh)),
	row("erf", "x", "The error function", signedRow, ofFloats(ir.Erf)),
	row("sigmoid", "x", "1 / (1 + exp(-x))", signedRow, ofFloats(ir.Sigmoid)),
	row("gelu", "x", "x/2 * (1 + erf(x / sqrt(2)))", signedRow, ofFloats(ir.Gelu)),
	row("silu", "x", "x * sigmoid(x)", signedRow, lowerSilu),
	row("relu", "x", "maximum(x, 0)", signedRow, func(c *call) *ir.Value { return c.Relu(c.first()) }),
	row("isnan", "x", "Whether x is NaN", `"inputs": [[1, "NaN"]]`, func(c *call) *ir.Value { return c.IsNaN(c.first()) }),
}

func binary(onNumbers, onBools ir.Op) func(*call) *ir.Value {
	return func(c *call) *ir.Value {
		args := c.promoted()
		if args[0].DType == tensor.Bool {
			return c.Apply(onBools, args...)
		}
		return c.Apply(onNumbers, args...)
	}
}

func (c *call) numbers() []*ir.Value { return c.convertAll(c.in, common(c.in...).numeric()) }

// counts is numbers for the operators that NumPy gives bools to as int8.
func (c *call) counts() []*ir.Value {
	args := c.promoted()
	if args[0].DType != tensor.Bool {
		return args
	}
	return ir.Map(args, func(arg *ir.Value) *ir.Value { return c.Cast(arg, tensor.Int8) })
}

func lowerSub(c *call) *ir.Value { return c.Apply(ir.Sub, c.numbers()...) }

func lowerNeg(c *call) *ir.Value { return c.Apply(ir.Neg, c.numbers()...) }

func lowerDiv(c *call) *ir.Value {
	return c.Apply(ir.Div, c.convertAll(c.in, common(c.in...).floating())...)
}

func lowerPow(c *call) *ir.Value {
	args := c.counts()
	if exponent := args[1].Splat(); exponent != nil && exponent.DType.IsSigned() && exponent.Int(0) < 0 {
		ir.Failf("integers cannot be raised to a negative power; cast them to a float dtype first")
	}
	return c.Apply(ir.Pow, args...)
}

func lowerMod(c *call) *ir.Value {
	args := c.counts()
	return c.Mod(args[0], args[1])
}

func logical(op ir.Op) func(*call) *ir.Value {
	return func(c *call) *ir.Value {
		args := make([]*ir.Value, len(c.in))
		for i, o := range c.in {
			args[i] = c.cast(o, tensor.Bool)
		}
		return c.Apply(op, args...)
	}
}

func lowerWhere(c *call) *ir.Value {
	condition := c.cast(c.in[0], tensor.Bool)
	choices := c.convertAll(c.in[1:], common(c.in[1:]...))
	return c.Where(condition, choices[0], choices[1])
}

func lowerClip(c *call) *ir.Value {
	args := c.promoted()
	x, low, high := args[0], args[1], args[2]
	if low != nil {
		x = c.Max(x, low)
	}
	if high != nil {
		x = c.Min(x, high)
	}
	return x
}

// keepsKinds is for a function that leaves alone the dtypes that its primitive does not take.
func keepsKinds(op ir.Op) func(*call) *ir.Value {
	return func(c *call) *ir.Value {
		x := c.first()
		if !op.Takes(x.DType) {
			return x
		}
		return c.Apply(op, x)
	}
}

func ofFloats(op ir.Op) func(*call) *ir.Value {
	return func(c *call) *ir.Value { return c.Apply(op, c.firstAsFloat()) }
}

func lowerRsqrt(c *call) *ir.Value {
	x := c.firstAsFloat()
	root := c.Apply(ir.Sqrt, c.Widen(x))
	return c.Cast(c.Div(c.Scalar(root.DType, 1), root), x.DType)
}

func lowerSilu(c *call) *ir.Value {
	x := c.firstAsFloat()
	wide := c.Widen(x)
	return c.Cast(c.Mul(wide, c.Apply(ir.Sigmoid, wide)), x.DType)
}
