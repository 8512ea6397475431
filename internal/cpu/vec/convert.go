package vec

import (
	"math"

	"github.com/x448/float16"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// castsFrom returns the conversions of S, by tensor.Convert's rules.
func castsFrom[S number]() map[tensor.DType]Unary {
	return map[tensor.DType]Unary{
		tensor.Bool: unaryOf(toBool[S]),
		tensor.Int8: toInteger[int8, S](), tensor.Int16: toInteger[int16, S](),
		tensor.Int32: toInteger[int32, S](), tensor.Int64: toInteger[int64, S](),
		tensor.Uint8: toInteger[uint8, S](), tensor.Uint16: toInteger[uint16, S](),
		tensor.Uint32: toInteger[uint32, S](), tensor.Uint64: toInteger[uint64, S](),
		tensor.Float16:  mapUnary(func(x S) uint16 { return toFloat16(float32(x)) }),
		tensor.BFloat16: mapUnary(func(x S) uint16 { return toBFloat16(float32(x)) }),
		tensor.Float32:  unaryOf(convert[float32, S]), tensor.Float64: unaryOf(convert[float64, S]),
	}
}

func convert[D, S number](dst line[D], x line[S], n int) {
	for j := range n {
		*dst.at(j) = D(*x.at(j))
	}
}

func toBool[S number](dst line[uint8], x line[S], n int) {
	for j := range n {
		*dst.at(j) = truth(*x.at(j) != 0)
	}
}

func toInteger[D integer, S number]() Unary {
	if !tensor.DTypeOf[S]().IsFloat() {
		return unaryOf(convert[D, S])
	}
	to := tensor.DTypeOf[D]()
	return unaryOf(func(dst line[D], x line[S], n int) {
		for j := range n {
			if v := float64(*x.at(j)); v >= 0 && v < 1<<63 {
				*dst.at(j) = D(int64(v))
			} else {
				*dst.at(j) = D(tensor.Convert(math.Float64bits(v), tensor.Float64, to))
			}
		}
	})
}

func fromFloat16(x uint16) float32  { return float16.Frombits(x).Float32() }
func toFloat16(x float32) uint16    { return float16.Fromfloat32(x).Bits() }
func fromBFloat16(x uint16) float32 { return math.Float32frombits(uint32(x) << 16) }

func toBFloat16(x float32) uint16 {
	return uint16(tensor.Convert(uint64(math.Float32bits(x)), tensor.Float32, tensor.BFloat16))
}

// halfRoutines has only what the compiler does not widen: casts, sorting, and the ways that Scatter combines.
func halfRoutines(dtype tensor.DType, widen func(uint16) float32, narrow func(float32) uint16) *routines {
	combined := func(f func(x, y float32) float32) Binary {
		return mapBinary(func(x, y uint16) uint16 { return narrow(f(widen(x), widen(y))) })
	}
	return &routines{
		binary: map[ir.Op]Binary{
			ir.Add: combined(func(x, y float32) float32 { return x + y }),
			ir.Mul: combined(func(x, y float32) float32 { return x * y }),
			ir.Max: combined(func(x, y float32) float32 { return max(x, y) }),
			ir.Min: combined(func(x, y float32) float32 { return min(x, y) }),
		},
		cast:     halfCasts(dtype, widen),
		sortKeys: mapUnary(func(x uint16) uint64 { return floatKey(float64(widen(x))) }),
	}
}

func halfCasts(from tensor.DType, widen func(uint16) float32) map[tensor.DType]Unary {
	casts := map[tensor.DType]Unary{}
	for _, to := range tensor.DTypes() {
		casts[to] = bySize(to.Size(), halfTo[uint8], halfTo[uint16], halfTo[uint32], halfTo[uint64])(from, to)
	}
	casts[tensor.Float32] = mapUnary(widen)
	return casts
}

func halfTo[D unsigned](from, to tensor.DType) Unary {
	return mapUnary(func(x uint16) D { return D(tensor.Convert(uint64(x), from, to)) })
}

// RoundToHalf returns the routine that rounds float32 values to what a half-precision dtype can hold.
func (s *Set) RoundToHalf(half tensor.DType) Unary {
	if half == tensor.Float16 {
		return s.Unary(RoundToFloat16, tensor.Float32)
	}
	return mapUnary(func(x float32) float32 { return fromBFloat16(toBFloat16(x)) })
}
