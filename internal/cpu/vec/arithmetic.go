package vec

import (
	"math"

	"github.com/tensord/tensord/internal/ir"
)

func numberUnary[T number]() map[ir.Op]Unary {
	return map[ir.Op]Unary{
		ir.Neg: mapUnary(func(x T) T { return -x }),
		ir.Abs: mapUnary(func(x T) T {
			if x <= 0 {
				return 0 - x // unlike -x, this takes both zeros to +0
			}
			return x
		}),
		ir.Sign: mapUnary(func(x T) T {
			if x > 0 || x < 0 || x == 0 {
				return T(truth(x > 0)) - T(truth(x < 0))
			}
			return x
		}),
	}
}

func numberBinary[T number]() map[ir.Op]Binary {
	return map[ir.Op]Binary{
		ir.Add: binaryOf(add[T]), ir.Sub: binaryOf(sub[T]), ir.Mul: binaryOf(mul[T]),
		ir.Max: binaryOf(greater[T]), ir.Min: binaryOf(lesser[T]),
		ir.Equal: binaryOf(equal[T]), ir.Less: binaryOf(less[T]), ir.LessEqual: binaryOf(lessEqual[T]),
	}
}

func add[T number](dst, x, y line[T], n int) {
	for j := range n {
		*dst.at(j) = *x.at(j) + *y.at(j)
	}
}

func sub[T number](dst, x, y line[T], n int) {
	for j := range n {
		*dst.at(j) = *x.at(j) - *y.at(j)
	}
}

func mul[T number](dst, x, y line[T], n int) {
	for j := range n {
		*dst.at(j) = *x.at(j) * *y.at(j)
	}
}

func divide[T float](dst, x, y line[T], n int) {
	for j := range n {
		*dst.at(j) = *x.at(j) / *y.at(j)
	}
}

func greater[T number](dst, x, y line[T], n int) {
	for j := range n {
		*dst.at(j) = max(*x.at(j), *y.at(j))
	}
}

func lesser[T number](dst, x, y line[T], n int) {
	for j := range n {
		*dst.at(j) = min(*x.at(j), *y.at(j))
	}
}

func equal[T number](dst line[uint8], x, y line[T], n int) {
	for j := range n {
		*dst.at(j) = truth(*x.at(j) == *y.at(j))
	}
}

func less[T number](dst line[uint8], x, y line[T], n int) {
	for j := range n {
		*dst.at(j) = truth(*x.at(j) < *y.at(j))
	}
}

func lessEqual[T number](dst line[uint8], x, y line[T], n int) {
	for j := range n {
		*dst.at(j) = truth(*x.at(j) <= *y.at(j))
	}
}

func integerRoutines[T integer]() *routines {
	r := numberRoutines[T]()
	r.unary[ir.Not] = mapUnary(func(x T) T { return ^x })
	r.binary[ir.And] = mapBinary(func(x, y T) T { return x & y })
	r.binary[ir.Or] = mapBinary(func(x, y T) T { return x | y })
	r.binary[ir.Xor] = mapBinary(func(x, y T) T { return x ^ y })
	// A negative count turns into one beyond every width.
	r.binary[ir.Shl] = mapBinary(func(x, y T) T { return x << uint64(y) })
	r.binary[ir.Shr] = mapBinary(func(x, y T) T { return x >> uint64(y) })
	r.binary[ir.Pow] = mapBinary(integerPower[T])
	r.binary[ir.Div] = mapBinary(func(x, y T) T {
		if y == 0 {
			return 0
		}
		return x / y
	})
	r.binary[ir.Rem] = mapBinary(func(x, y T) T {
		if y == 0 {
			return 0
		}
		return x % y
	})
	return r
}

func integerPower[T integer](base, exponent T) T {
	if exponent < 0 {
		if base != 1 && base+1 != 0 {
			return 0
		}
		exponent &= 1
	}
	power := T(1)
	for ; exponent > 0; exponent >>= 1 {
		if exponent&1 != 0 {
			power *= base
		}
		base *= base
	}
	return power
}

var floatFunctions = map[ir.Op]func(float64) float64{
	ir.Exp: math.Exp, ir.Expm1: math.Expm1, ir.Log: math.Log, ir.Log1p: math.Log1p, ir.Sqrt: math.Sqrt,
	ir.Sin: math.Sin, ir.Cos: math.Cos, ir.Tan: math.Tan, ir.Asin: math.Asin, ir.Acos: math.Acos, ir.Atan: math.Atan,
	ir.Sinh: math.Sinh, ir.Cosh: math.Cosh, ir.Tanh: math.Tanh,
	ir.Asinh: math.Asinh, ir.Acosh: math.Acosh, ir.Atanh: math.Atanh, ir.Erf: math.Erf,
	ir.Floor: math.Floor, ir.Ceil: math.Ceil, ir.Round: math.RoundToEven,
	ir.Sigmoid: func(x float64) float64 { return 1 / (1 + math.Exp(-x)) },
	ir.Gelu:    func(x float64) float64 { return x / 2 * math.Erfc(-x/math.Sqrt2) },
}

func floatRoutines[T float]() *routines {
	r := numberRoutines[T]()
	for op, f := range floatFunctions {
		r.unary[op] = unaryOf(func(dst, x line[T], n int) {
			for j := range n {
				*dst.at(j) = T(f(float64(*x.at(j))))
			}
		})
	}
	r.binary[ir.Div] = binaryOf(divide[T])
	r.binary[ir.Rem] = mapBinary(func(x, y T) T { return T(math.Mod(float64(x), float64(y))) })
	r.binary[ir.Pow] = mapBinary(func(x, y T) T { return T(math.Pow(float64(x), float64(y))) })
	r.fold[ir.Sum] = unaryOf(foldSum[T, float64])
	r.scan = scan[T, float64]
	r.sortKeys = unaryOf(floatKeys[T])
	return r
}
