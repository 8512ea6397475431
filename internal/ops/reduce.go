package ops

import (
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

const (
	matrix     = `"inputs": [[[1, 5, 3], [4, 2, 6]]]`
	alongRows  = matrix + `, "attrs": {"axis": 1}`
	maskedRows = `"inputs": [[[true, false], [true, true]]], "attrs": {"axis": 1}`
)

var (
	anyAxes  = optional("axis", Integers, "")
	keepDims = optional("keepdims", Boolean, "false")
	anyDType = optional("dtype", DType, "")
)

var reductions = []*Operator{
	row("sum", "x", "The sum; integers give int64, or uint64 if unsigned", alongRows, lowerSum, anyAxes, keepDims, anyDType),
	row("prod", "x", "The product; integers give int64, or uint64 if unsigned", alongRows, lowerProd, anyAxes, keepDims),
	row("mean", "x", "The mean; integers give float32", alongRows, statistic(mean), anyAxes, keepDims, anyDType),
	row("var", "x", "The variance, over N", alongRows, statistic(variance), anyAxes, keepDims),
	row("std", "x", "The standard deviation, over N", alongRows, statistic(deviation), anyAxes, keepDims),
	row("norm", "x", "The root of the sum of squares", alongRows, statistic(length), anyAxes, keepDims),
	row("max", "x", "The largest value; NaN if there is one", alongRows, extreme(ir.Largest), anyAxes, keepDims),
	row("min", "x", "The smallest value; NaN if there is one", alongRows, extreme(ir.Smallest), anyAxes, keepDims),
	row("argmax", "x", "The int64 position of the first largest value", alongRows, extreme(ir.ArgMax), anyAxes, keepDims),
	row("argmin", "x", "The int64 position of the first smallest value", alongRows, extreme(ir.ArgMin), anyAxes, keepDims),
	row("any", "x", "Whether any value is other than zero", maskedRows, quantifier(ir.Largest), anyAxes, keepDims),
	row("all", "x", "Whether all values are other than zero", maskedRows, quantifier(ir.Smallest), anyAxes, keepDims),
}

// axesOf returns the axes that a reduction of x combines.
func (c *call) axesOf(x *ir.Value) []int {
	if !c.has("axis") {
		return ir.AllAxes(x.Rank())
	}
	return ir.Axes(c.attrs["axis"].ints, x.Rank())
}

func (c *call) reduce(combine ir.Combine, x *ir.Value) *ir.Value {
	return c.Reduce(combine, x, c.axesOf(x), c.attrs["keepdims"].flag)
}

// summands returns the first operand in the dtype that NumPy sums and multiplies it in.
func (c *call) summands() *ir.Value {
	if c.has("dtype") {
		return c.cast(c.in[0], c.attrs["dtype"].dtype)
	}
	switch x := c.first(); {
	case x.DType.IsFloat():
		return x
	case x.DType.IsUnsigned():
		return c.Cast(x, tensor.Uint64)
	default:
		return c.Cast(x, tensor.Int64)
	}
}

func lowerSum(c *call) *ir.Value {
	x := c.summands()
	if x.DType == tensor.Bool {
		return c.reduce(ir.Largest, x)
	}
	return c.reduce(ir.Sum, x)
}

func lowerProd(c *call) *ir.Value { return c.reduce(ir.Product, c.summands()) }

func extreme(combine ir.Combine) func(*call) *ir.Value {
	return func(c *call) *ir.Value {
		x := c.first()
		for _, axis := range c.axesOf(x) {
			if x.Shape[axis] == 0 {
				ir.Failf("axis %d of shape %v is empty, so it has no such value", axis, x.Shape)
			}
		}
		return c.reduce(combine, x)
	}
}

func quantifier(combine ir.Combine) func(*call) *ir.Value {
	return func(c *call) *ir.Value { return c.reduce(combine, c.cast(c.in[0], tensor.Bool)) }
}

// statistic lowers a reduction that yields fractions, and rounds only its result.
func statistic(of func(c *call, x *ir.Value) *ir.Value) func(*call) *ir.Value {
	return func(c *call) *ir.Value {
		as := common(c.in[0])
		result := c.dtypeOr(as.floating().DType)
		if !result.IsFloat() {
			ir.Failf("the dtype must be a float, not %v; cast the result instead", result)
		}
		if c.has("dtype") && c.in[0].Literal != nil {
			as = Conversion{DType: result}
		}
		work := promote(promote(as.DType, result), tensor.Float32)
		if as.DType.IsInteger() { // float32 would lose their low digits
			work = tensor.Float64
		}
		return c.Cast(of(c, c.Cast(c.convert(c.in[0], as), work)), result)
	}
}

func mean(c *call, x *ir.Value) *ir.Value { return c.Mean(x, c.axesOf(x), c.attrs["keepdims"].flag) }

func variance(c *call, x *ir.Value) *ir.Value {
	centred := c.Sub(x, c.Mean(x, c.axesOf(x), true))
	return mean(c, c.Mul(centred, centred))
}

func deviation(c *call, x *ir.Value) *ir.Value { return c.Apply(ir.Sqrt, variance(c, x)) }

func length(c *call, x *ir.Value) *ir.Value { return c.Apply(ir.Sqrt, c.reduce(ir.Sum, c.Mul(x, x))) }
