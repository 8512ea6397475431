package ops

import (
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

func (o Operand) absent() bool { return o.Value == nil && o.Literal == nil }

func isNumber(l *tensor.Literal) bool { return l.Bare && len(l.Shape) == 0 }

func kindOf(dtype tensor.DType) tensor.Kind {
	switch {
	case dtype == tensor.Bool:
		return tensor.KindBool
	case dtype.IsInteger():
		return tensor.KindInteger
	default:
		return tensor.KindFraction
	}
}

// promote returns the dtype in which two meet, of which either may be zero for none.
// It is PyTorch's, and NumPy's for the wide unsigned types that PyTorch does not mix.
func promote(x, y tensor.DType) tensor.DType {
	if x > y {
		x, y = y, x
	}
	switch {
	case x == 0 || x == y || kindOf(x) != kindOf(y):
		return y
	case y == tensor.BFloat16:
		return tensor.Float32
	case !x.IsSigned() || y.IsSigned():
		return y
	case y == tensor.Uint64:
		return tensor.Float64
	default: // a signed type that holds the unsigned one
		return max(x, tensor.Int16+y-tensor.Uint8)
	}
}

// common returns the dtype in which operands meet. As in PyTorch, tensors of
// rank 0 count only if they are of a wider kind than those with axes, and
// literals only if they are of a wider kind than all tensors.
func common(operands ...Operand) Conversion {
	var dtype, ofScalars tensor.DType
	var kind tensor.Kind
	for _, o := range operands {
		switch {
		case o.Literal != nil && o.Literal.Shape.Elements() > 0:
			kind = max(kind, o.Literal.Kind)
		case o.Value == nil:
		case o.Value.Rank() == 0:
			ofScalars = promote(ofScalars, o.Value.DType)
		default:
			dtype = promote(dtype, o.Value.DType)
		}
	}
	if dtype == 0 || ofScalars != 0 && kindOf(ofScalars) > kindOf(dtype) {
		dtype = ofScalars
	}
	switch {
	case dtype == 0 && kind == tensor.KindBool:
		return Conversion{tensor.Bool, true}
	case dtype == 0:
		return Conversion{tensor.Float32, true}
	case kind <= kindOf(dtype):
		return Conversion{DType: dtype}
	case kind == tensor.KindInteger:
		return Conversion{DType: tensor.Int64}
	default:
		return Conversion{DType: tensor.Float32}
	}
}

// floating returns the conversion for an operator that yields fractions.
func (c Conversion) floating() Conversion {
	if !c.DType.IsFloat() {
		c.DType = tensor.Float32
	}
	return c
}

// numeric refuses bool, for operators that have no meaning there.
func (c Conversion) numeric() Conversion {
	if c.DType == tensor.Bool {
		ir.Failf("it does not take bool; cast to an integer dtype first")
	}
	return c
}

func (c *call) literal(l *tensor.Literal, as Conversion) *ir.Value {
	if c.enter != nil && !isNumber(l) {
		return c.enter(l, as)
	}
	t, err := as.Apply(l)
	if err != nil {
		ir.Failf("%v", err)
	}
	return c.Const(t)
}

// convert returns an operand in a dtype, or nil if it is absent.
func (c *call) convert(o Operand, as Conversion) *ir.Value {
	switch {
	case o.Literal != nil:
		return c.literal(o.Literal, as)
	case o.Value != nil:
		return c.Cast(o.Value, as.DType)
	default:
		return nil
	}
}

func (c *call) convertAll(operands []Operand, as Conversion) []*ir.Value {
	values := make([]*ir.Value, len(operands))
	for i, o := range operands {
		values[i] = c.convert(o, as)
	}
	return values
}

// promoted returns all the operands in their common dtype.
func (c *call) promoted() []*ir.Value { return c.convertAll(c.in, common(c.in...)) }

// first returns the first operand in a dtype of its own.
func (c *call) first() *ir.Value { return c.convert(c.in[0], common(c.in[0])) }

// firstAsFloat is first for operators that yield fractions.
func (c *call) firstAsFloat() *ir.Value { return c.convert(c.in[0], common(c.in[0]).floating()) }

// cast converts an operand as the cast operator does: with loss, where it must.
func (c *call) cast(o Operand, dtype tensor.DType) *ir.Value {
	if o.Value != nil {
		return c.Cast(o.Value, dtype)
	}
	through := dtype
	switch kind := o.Literal.Kind; {
	case dtype.IsFloat(), kind == tensor.KindBool:
	case dtype == tensor.Bool, kind == tensor.KindFraction:
		through = tensor.Float64
	case dtype != tensor.Uint64:
		through = tensor.Int64
	}
	return c.Cast(c.literal(o.Literal, Conversion{DType: through}), dtype)
}

// indices returns an operand that picks along an axis.
func (c *call) indices(o Operand) *ir.Value {
	if o.Literal != nil {
		if o.Literal.Kind != tensor.KindInteger {
			ir.Failf("indices must be whole numbers")
		}
		return c.literal(o.Literal, Conversion{DType: tensor.Int64})
	}
	if !o.Value.DType.IsInteger() {
		ir.Failf("indices must be integers, not %v; give them the dtype int64, or cast them", o.Value.DType)
	}
	return o.Value
}
