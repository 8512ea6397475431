package ir

import (
	"slices"

	"github.com/tensord/tensord/tensor"
)

// exactSums is the dtype in which integer products are spelled out. It holds any int32
// exactly, has the libraries' matrix kernels, and is never lowered by a precision setting.
const exactSums = tensor.Float64

// centred returns x less its zero point, which may be nil, in the dtype of exact sums.
func (b *Builder) centred(x, zero *Value) *Value {
	if zero == nil {
		return b.Cast(x, exactSums)
	}
	return b.Sub(b.Cast(x, exactSums), b.Cast(zero, exactSums))
}

// wrapped returns whole floats as int32, by way of int64 so that they wrap as integer sums do.
func (b *Builder) wrapped(sums *Value) *Value {
	return b.Cast(b.Cast(sums, tensor.Int64), tensor.Int32)
}

// zeroPoints returns those of x in the shape that an integer product takes. Nil stands for 0.
func (b *Builder) zeroPoints(zero, x *Value, shape ...int) *Value {
	switch {
	case zero == nil:
		zero = b.Scalar(x.DType, 0)
	case zero.Elements() == 1:
		zero = b.Reshape(zero, nil)
	default:
		zero = b.Reshape(zero, tensor.Shape{-1})
	}
	return b.Broadcast(zero, shape)
}

// IntMatMul returns the int32 product of x - xZero and y - yZero, by MatMul's rules. The zero points may be
// nil, and are broadcast. It stays whole for one matrix y, one zero point of x, and one or a row of them for y.
func (b *Builder) IntMatMul(x, y, xZero, yZero *Value) *Value {
	isWhole := IsByte(x.DType) && IsByte(y.DType) && y.Rank() == 2 && x.Rank() > 0 && x.Elements() > 0 && y.Elements() > 0 &&
		(xZero == nil || xZero.Rank() == 0) && (yZero == nil || yZero.Rank() <= 1)
	if !isWhole {
		return b.wrapped(b.MatMul(b.centred(x, xZero), b.centred(y, yZero)))
	}
	last := x.Rank() - 1
	tall := b.Reshape(x, tensor.Shape{-1, x.Shape[last]})
	sums := b.derive(IntMatMul, nil, tall, y, b.zeroPoints(xZero, x), b.zeroPoints(yZero, y, y.Shape[1]))
	return b.Reshape(sums, append(slices.Clone(x.Shape[:last]), y.Shape[1]))
}

// IntConv returns the IntConv primitive, which is channels-last. The zero points may be nil, and that of the weights a single one.
func (b *Builder) IntConv(x, weights, xZero, weightsZero *Value, attr ConvAttr) *Value {
	return b.derive(IntConv, attr, x, weights, b.zeroPoints(xZero, x), b.zeroPoints(weightsZero, weights, weights.Shape[0]))
}

func inferIntProduct(v *Value) tensor.Shape {
	x, y, xZero, yZero := v.Args[0], v.Args[1], v.Args[2], v.Args[3]
	if !IsByte(sameDType(x, xZero)) || !IsByte(sameDType(y, yZero)) || v.Op == IntMatMul && x.Rank() != 2 {
		Failf("%v does not take %v%v and %v%v", v.Op, x.DType, x.Shape, y.DType, y.Shape)
	}
	var shape tensor.Shape
	if v.Op == IntMatMul {
		shape = inferMatMul(x.Shape, y.Shape)
	} else {
		shape = inferConv(x.Shape, y.Shape, v.Attr.(ConvAttr))
	}
	if xZero.Rank() != 0 || !yZero.Shape.Equal(shape[len(shape)-1:]) {
		Failf("zero points of the shapes %v and %v do not fit a result of shape %v", xZero.Shape, yZero.Shape, shape)
	}
	return shape
}

func (b *Builder) decomposeIntProduct(old *Value, args []*Value) *Value {
	x := b.centred(args[0], args[2])
	if old.Op == IntMatMul {
		return b.wrapped(b.MatMul(x, b.centred(args[1], args[3])))
	}
	weights := b.centred(args[1], b.Unsqueeze(args[3], AllAxes(old.Rank())[1:]...))
	return b.wrapped(b.ConvChannelsLast(x, weights, old.Attr.(ConvAttr)))
}

func evalIntProduct(v *Value, args []*tensor.Tensor) *tensor.Tensor {
	// less takes from each element the zero point that counts up once in so many elements.
	less := func(t, zero *tensor.Tensor, every int) *tensor.Tensor {
		values, zeros := slices.Clone(widened[float64](t)), widened[float64](zero)
		for i := range values {
			values[i] -= zeros[i/every%len(zeros)]
		}
		return tensor.Of(t.Shape, values...)
	}
	x, exact := less(args[0], args[2], 1), &Value{DType: tensor.Int64, Shape: v.Shape, Attr: v.Attr}
	if v.Op == IntMatMul {
		return evalMatMul[float64](exact, x, less(args[1], args[3], 1)).Cast(v.DType)
	}
	return evalConv(exact, x, less(args[1], args[3], args[1].Shape[1:].Elements())).Cast(v.DType)
}
