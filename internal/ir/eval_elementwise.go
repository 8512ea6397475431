package ir

import (
	"fmt"
	"math"

	"github.com/tensord/tensord/tensor"
)

func mapUnary[T wide](v *Value, x *tensor.Tensor, f func(T) T) *tensor.Tensor {
	out := make([]T, v.Elements())
	for i, element := range widened[T](x) {
		out[i] = f(element)
	}
	return narrowed(v.DType, v.Shape, out)
}

func mapBinary[T wide](v *Value, x, y *tensor.Tensor, f func(T, T) T) *tensor.Tensor {
	out, left, right := make([]T, v.Elements()), widened[T](x), widened[T](y)
	for i := range out {
		out[i] = f(left[i], right[i])
	}
	return narrowed(v.DType, v.Shape, out)
}

var floatFunctions = [opCount]func(float64) float64{
	Abs: math.Abs, Exp: math.Exp, Expm1: math.Expm1, Log: math.Log, Log1p: math.Log1p, Sqrt: math.Sqrt,
	Sin: math.Sin, Cos: math.Cos, Tan: math.Tan, Asin: math.Asin, Acos: math.Acos, Atan: math.Atan,
	Sinh: math.Sinh, Cosh: math.Cosh, Tanh: math.Tanh, Asinh: math.Asinh, Acosh: math.Acosh, Atanh: math.Atanh,
	Erf: math.Erf, Floor: math.Floor, Ceil: math.Ceil, Round: math.RoundToEven,

	Neg:     func(x float64) float64 { return -x },
	Sign:    signOf[float64],
	Sigmoid: func(x float64) float64 { return 1 / (1 + math.Exp(-x)) },
	// erfc(-z) is 1 + erf(z), without the cancellation for negative z.
	Gelu: func(x float64) float64 { return x / 2 * math.Erfc(-x/math.Sqrt2) },
}

func floatUnary(op Op) func(float64) float64 { return floatFunctions[op] }

func floatBinary(op Op) func(x, y float64) float64 {
	switch op {
	case Div:
		return func(x, y float64) float64 { return x / y }
	case Rem:
		return math.Mod
	case Pow:
		return math.Pow
	default:
		return commonBinary[float64](op)
	}
}

func integerUnary[T int64 | uint64](op Op) func(T) T {
	switch op {
	case Neg:
		return func(x T) T { return -x }
	case Abs:
		return func(x T) T { return x * signOf(x) }
	case Sign:
		return signOf[T]
	default:
		return func(x T) T { return ^x }
	}
}

func integerBinary[T int64 | uint64](op Op) func(x, y T) T {
	switch op {
	case Div:
		return func(x, y T) T {
			if y == 0 {
				return 0
			}
			return x / y
		}
	case Rem:
		return func(x, y T) T {
			if y == 0 {
				return 0
			}
			return x % y
		}
	case Pow:
		return integerPower[T]
	case And:
		return func(x, y T) T { return x & y }
	case Or:
		return func(x, y T) T { return x | y }
	case Xor:
		return func(x, y T) T { return x ^ y }
	case Shl:
		return func(x, y T) T { return x << uint64(y) }
	case Shr:
		return func(x, y T) T { return x >> uint64(y) }
	default:
		return commonBinary[T](op)
	}
}

// commonBinary returns the functions that read the same for floats and integers.
func commonBinary[T wide](op Op) func(x, y T) T {
	switch op {
	case Add:
		return func(x, y T) T { return x + y }
	case Sub:
		return func(x, y T) T { return x - y }
	case Mul:
		return func(x, y T) T { return x * y }
	case Max:
		return func(x, y T) T { return max(x, y) }
	case Min:
		return func(x, y T) T { return min(x, y) }
	case Equal:
		return func(x, y T) T { return oneIf[T](x == y) }
	case Less:
		return func(x, y T) T { return oneIf[T](x < y) }
	default:
		return func(x, y T) T { return oneIf[T](x <= y) }
	}
}

func oneIf[T wide](condition bool) T {
	if condition {
		return 1
	}
	return 0
}

func isNaN[T wide](x T) bool { return math.IsNaN(float64(x)) }

func signOf[T wide](x T) T {
	if isNaN(x) {
		return x
	}
	return oneIf[T](x > 0) - oneIf[T](x < 0)
}

func integerPower[T int64 | uint64](base, exponent T) T {
	if exponent < 0 && base != 1 && base+1 != 0 {
		return 0
	}
	// Of a negative exponent only the lowest bit counts, since the base squares to 1.
	power := T(1)
	for bits := uint64(exponent); bits != 0; bits >>= 1 {
		if bits&1 != 0 {
			power *= base
		}
		base *= base
	}
	return power
}

func evalWhere(condition, x, y *tensor.Tensor) *tensor.Tensor {
	out := tensor.New(x.DType, x.Shape)
	for i, holds := range condition.Data {
		if holds != 0 {
			out.SetBits(i, x.Bits(i))
		} else {
			out.SetBits(i, y.Bits(i))
		}
	}
	return out
}

func evalCheckIndex(indices *tensor.Tensor, size int) (*tensor.Tensor, error) {
	checked := make([]int64, indices.Len())
	for i, index := range widened[int64](indices) {
		if index < -int64(size) || index >= int64(size) {
			return nil, fmt.Errorf("%w: %d, where the size is %d", ErrIndex, index, size)
		}
		checked[i] = (index + int64(size)) % int64(size)
	}
	return tensor.Of(indices.Shape, checked...), nil
}
