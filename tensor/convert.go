package tensor

import (
	"math"

	"github.com/x448/float16"
)

// Convert turns one element's bit pattern into another type's, zero-extended.
//
// To bool, everything but zero is true. Between integers the low bits are kept.
// To a float, the nearest value is taken, ties to even; half precision is
// reached through float32, as PyTorch does it. From a float to an integer, NaN
// gives 0 and the rest is truncated and clamped to int64 (uint64 for that type),
// whose low bits are kept.
func Convert(bits uint64, from, to DType) uint64 {
	switch {
	case from == to:
		return bits
	case from.IsFloat():
		return fromFloat(toFloat(bits, from), to)
	case to == Bool:
		return boolBits(bits != 0)
	case from.IsSigned():
		unused := 64 - 8*from.Size()
		return fromInteger(int64(bits)<<unused>>unused, to)
	default:
		return fromInteger(bits, to)
	}
}

func toFloat(bits uint64, from DType) float64 {
	switch from {
	case Float16:
		return float64(float16.Frombits(uint16(bits)).Float32())
	case BFloat16:
		return float64(math.Float32frombits(uint32(bits) << 16))
	case Float32:
		return float64(math.Float32frombits(uint32(bits)))
	default:
		return math.Float64frombits(bits)
	}
}

func fromInteger[T int64 | uint64](v T, to DType) uint64 {
	switch {
	case to == Float64:
		return math.Float64bits(float64(v))
	case to.IsFloat():
		return fromFloat(float64(float32(v)), to)
	default:
		return uint64(v) & (math.MaxUint64 >> (64 - 8*to.Size()))
	}
}

func fromFloat(v float64, to DType) uint64 {
	switch {
	case to == Bool:
		return boolBits(v != 0)
	case to == Float16:
		return uint64(float16.Fromfloat32(float32(v)).Bits())
	case to == BFloat16:
		return bfloat16Bits(float32(v))
	case to == Float32:
		return uint64(math.Float32bits(float32(v)))
	case to == Float64:
		return math.Float64bits(v)
	case math.IsNaN(v), to == Uint64 && v <= 0:
		return 0
	case to == Uint64 && v >= 1<<64:
		return math.MaxUint64
	case to == Uint64:
		return uint64(v)
	case v >= 1<<63:
		return fromInteger(int64(math.MaxInt64), to)
	default:
		return fromInteger(int64(max(v, -1<<63)), to)
	}
}

func bfloat16Bits(v float32) uint64 {
	bits := math.Float32bits(v)
	if math.IsNaN(float64(v)) {
		return uint64(bits>>16 | 0x40) // rounding could carry a NaN into infinity
	}
	return uint64((bits + 0x7fff + bits>>16&1) >> 16)
}

func boolBits(v bool) uint64 {
	if v {
		return 1
	}
	return 0
}
