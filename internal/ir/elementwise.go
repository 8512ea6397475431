package ir

import (
	"slices"

	"github.com/tensord/tensord/tensor"
)

// BroadcastShapes returns the shape that NumPy's rules give to operands of these shapes.
func BroadcastShapes(shapes ...tensor.Shape) tensor.Shape {
	var common tensor.Shape
	for _, shape := range shapes {
		if missing := len(shape) - len(common); missing > 0 {
			common = append(slices.Repeat(tensor.Shape{1}, missing), common...)
		}
		tail := common[len(common)-len(shape):]
		for axis, size := range shape {
			if tail[axis] == 1 {
				tail[axis] = size
			} else if size != 1 && size != tail[axis] {
				Failf("the shapes %v do not broadcast", shapes)
			}
		}
	}
	return common
}

// Apply returns a unary or binary primitive, Where or Copy, of broadcast operands.
func (b *Builder) Apply(op Op, args ...*Value) *Value {
	if !slices.ContainsFunc(args, func(arg *Value) bool { return !arg.Shape.Equal(args[0].Shape) }) {
		return b.derive(op, nil, args...)
	}
	shapes := make([]tensor.Shape, len(args))
	for i, arg := range args {
		shapes[i] = arg.Shape
	}
	shape := BroadcastShapes(shapes...)
	return b.derive(op, nil, Map(args, func(arg *Value) *Value { return b.Broadcast(arg, shape) })...)
}

// Add returns x + y.
func (b *Builder) Add(x, y *Value) *Value { return b.Apply(Add, x, y) }

// Sub returns x - y.
func (b *Builder) Sub(x, y *Value) *Value { return b.Apply(Sub, x, y) }

// Mul returns x * y.
func (b *Builder) Mul(x, y *Value) *Value { return b.Apply(Mul, x, y) }

// Div returns x / y.
func (b *Builder) Div(x, y *Value) *Value { return b.Apply(Div, x, y) }

// Max returns the greater of x and y.
func (b *Builder) Max(x, y *Value) *Value { return b.Apply(Max, x, y) }

// Min returns the lesser of x and y.
func (b *Builder) Min(x, y *Value) *Value { return b.Apply(Min, x, y) }

// Equal returns x == y.
func (b *Builder) Equal(x, y *Value) *Value { return b.Apply(Equal, x, y) }

// Less returns x < y.
func (b *Builder) Less(x, y *Value) *Value { return b.Apply(Less, x, y) }

// LessEqual returns x <= y.
func (b *Builder) LessEqual(x, y *Value) *Value { return b.Apply(LessEqual, x, y) }

// And returns x & y.
func (b *Builder) And(x, y *Value) *Value { return b.Apply(And, x, y) }

// Or returns x | y.
func (b *Builder) Or(x, y *Value) *Value { return b.Apply(Or, x, y) }

// Not returns the complement of x.
func (b *Builder) Not(x *Value) *Value { return b.Apply(Not, x) }

// Where returns x where the condition holds, and y elsewhere.
func (b *Builder) Where(condition, x, y *Value) *Value { return b.Apply(Where, condition, x, y) }

// IsNaN returns x != x.
func (b *Builder) IsNaN(x *Value) *Value { return b.Not(b.Equal(x, x)) }

// Relu returns max(x, 0).
func (b *Builder) Relu(x *Value) *Value { return b.Max(x, b.Scalar(x.DType, 0)) }

// Mod returns the remainder with the divisor's sign, as Python has it.
func (b *Builder) Mod(x, y *Value) *Value {
	rest, zero := b.Apply(Rem, x, y), b.Scalar(x.DType, 0)
	if x.DType.IsUnsigned() {
		return rest
	}
	even, negative := b.Equal(rest, zero), b.Less(y, zero)
	rest = b.Where(b.Apply(Xor, b.Less(rest, zero), negative), b.Add(rest, y), rest)
	return b.Where(even, b.Where(negative, b.Apply(Neg, zero), zero), rest) // a float's zero has the divisor's sign too
}

// Cast returns x converted to a dtype.
func (b *Builder) Cast(x *Value, dtype tensor.DType) *Value {
	if x.DType == dtype {
		return x
	}
	return b.add(b.fresh(Cast, dtype, x.Shape, nil, x))
}

// Bitcast returns the bits of x read as another dtype of the same size.
func (b *Builder) Bitcast(x *Value, dtype tensor.DType) *Value {
	return b.add(&Value{Op: Bitcast, DType: dtype, Shape: x.Shape, Args: []*Value{x}})
}

// Widen returns x in float32 if it has half precision, and else as it is.
func (b *Builder) Widen(x *Value) *Value {
	if x.DType.IsHalf() {
		return b.Cast(x, tensor.Float32)
	}
	return x
}

// Copy returns x, written to memory in row-major order.
func (b *Builder) Copy(x *Value) *Value { return b.derive(Copy, nil, x) }
