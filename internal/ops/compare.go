package ops

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var comparisons = []*Operator{
	row("equal", "x, y", "x == y", twoVectors, func(c *call) *ir.Value { return c.Equal(c.compared(0, 1)) }),
	row("not_equal", "x, y", "x != y", twoVectors, func(c *call) *ir.Value { return c.Not(c.Equal(c.compared(0, 1))) }),
	row("less", "x, y", "x < y", twoVectors, func(c *call) *ir.Value { return c.Less(c.compared(0, 1)) }),
	row("less_equal", "x, y", "x <= y", twoVectors, func(c *call) *ir.Value { return c.LessEqual(c.compared(0, 1)) }),
	row("greater", "x, y", "x > y", twoVectors, func(c *call) *ir.Value { return c.Less(c.compared(1, 0)) }),
	row("greater_equal", "x, y", "x >= y", twoVectors, func(c *call) *ir.Value { return c.LessEqual(c.compared(1, 0)) }),
}

// compared returns two operands in one dtype. As in NumPy, integers compare by
// their values, whatever their dtypes.
func (c *call) compared(left, right int) (x, y *ir.Value) {
	as := common(c.in...)
	if !as.DType.IsInteger() && slices.ContainsFunc(c.in, func(o Operand) bool { return o.Value == nil || !o.Value.DType.IsInteger() }) {
		return c.convert(c.in[left], as), c.convert(c.in[right], as)
	}
	x, y = c.wholly(c.in[left], as.DType), c.wholly(c.in[right], as.DType)
	switch dtype := promote(x.DType, y.DType); {
	case dtype.IsInteger():
		return c.Cast(x, dtype), c.Cast(y, dtype)
	case x.DType.IsSigned():
		return c.inUint64(x, y)
	default:
		y, x = c.inUint64(y, x)
		return x, y
	}
}

// wholly returns an operand of integers. A number that the preferred dtype cannot hold gets a wider one.
func (c *call) wholly(o Operand, preferred tensor.DType) *ir.Value {
	if o.Value != nil {
		return o.Value
	}
	if isNumber(o.Literal) {
		for _, dtype := range []tensor.DType{preferred, tensor.Int64, tensor.Uint64} {
			if t, err := o.Literal.As(dtype); err == nil {
				return c.Const(t)
			}
		}
	}
	return c.literal(o.Literal, Conversion{DType: preferred})
}

// inUint64 returns two uint64 values that are ordered as the given ones are.
func (c *call) inUint64(signed, unsigned *ir.Value) (x, y *ir.Value) {
	negative := c.Less(signed, c.Int(signed.DType, 0))
	return c.Where(negative, c.Int(tensor.Uint64, 0), c.Cast(signed, tensor.Uint64)), c.Where(negative, c.Int(tensor.Uint64, 1), unsigned)
}
