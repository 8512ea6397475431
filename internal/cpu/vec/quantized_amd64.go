package vec

import (
	"log/slog"
	"math"
	"sync"

	"golang.org/x/sys/cpu"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var (
	intKernelAVX2 = IntKernel{Width: 16, Multiply: multiply_bytesAVX2, Inspect: inspect_bytesAVX2, SumRows: sum_bytesAVX2}
	// intKernelVNNI has not run on a processor of its kind, so it must pass a check before its first use.
	intKernelVNNI = sync.OnceValue(func() *IntKernel {
		k := intKernelAVX2
		k.Width, k.Multiply = 64, multiply_bytesAVX512
		if !k.passesCheck() {
			slog.Warn("the VNNI kernel failed its check, so integer products use AVX2")
			return &intKernelAVX2
		}
		return &k
	})
)

func (s *Set) addQuantized(a *assembly) {
	s.IntKernel = func() *IntKernel { return &intKernelAVX2 }
	if a == &avx512 && cpu.X86.HasAVX512VNNI {
		s.IntKernel = intKernelVNNI
	}
	s.codes[0].Unpack, s.codes[0].Multiply = unpack_4_bitsAVX2, multiply_4_bitsAVX2
	s.codes[0].Round, s.codes[0].MultiplyRounded = round_blocksAVX2, multiply_roundedAVX2
	s.codes[1].Unpack, s.codes[1].Multiply = unpack_8_bitsAVX2, multiply_8_bitsAVX2
	s.byDType[tensor.Int8].addBytes(quantize_int8AVX2, requantize_int8AVX2, dequantize_int8AVX2, max_int8AVX2)
	s.byDType[tensor.Uint8].addBytes(quantize_uint8AVX2, requantize_uint8AVX2, dequantize_uint8AVX2, max_uint8AVX2)
	s.copy8 = copyBytes
	sums := s.byDType[tensor.Int32]
	sums.quantizing[AddScale] = a.ternary("add_scale", sums.quantizing[AddScale])
	sums.quantizing[ScaleAdd] = a.ternary("scale_add", sums.quantizing[ScaleAdd])
	sums.binary[ir.Add], sums.binary[ir.Sub] = a.binary("add_int32", ir.Add, sums.binary[ir.Add]), a.binary("sub_int32", ir.Sub, sums.binary[ir.Sub])
	sums.cast[tensor.Float32] = a.unary("from_int32", sums.cast[tensor.Float32], 4, 4)
}

// ternary wraps a routine whose elements all have four bytes.
func (a *assembly) ternary(name string, plain Ternary) Ternary {
	fast := a.routines[name].(func(dst, x, y, z Tile, rows, cols int))
	return func(dst, x, y, z Tile, rows, cols int) {
		if cols >= fewLanes && dst.Col == 4 && x.fits(4) && y.fits(4) && z.fits(4) {
			fast(dst, x, y, z, rows, cols)
		} else {
			plain(dst, x, y, z, rows, cols)
		}
	}
}

type (
	quantizeFunc   = func(dst, x Tile, rows, cols int, scale float32, zero int32)
	dequantizeFunc = func(dst, x Tile, rows, cols int, zero, scale float32)
)

// addBytes wraps AVX2's routines for int8 or uint8, which serve AVX-512 too.
func (r *routines) addBytes(quantize, requantize quantizeFunc, dequantize dequantizeFunc, largest binaryFunc) {
	const lanes, bytes = 8, 32
	// byTensor gives fast the whole vectors of a tile that has one y and one z. It may refuse those.
	byTensor := func(op ir.Op, dstSize, size int, fast func(dst, x Tile, rows, cols int, y, z float32) bool) {
		plain := r.quantizing[op]
		r.quantizing[op] = func(dst, x, y, z Tile, rows, cols int) {
			whole, isOne := cols&^(lanes-1), y.Col == 0 && z.Col == 0 && (rows == 1 || y.Row == 0 && z.Row == 0)
			if dst.Col != dstSize || x.Col != size || !isOne || !fast(dst, x, rows, whole, *(*float32)(y.P), *(*float32)(z.P)) {
				whole = 0
			}
			if whole < cols {
				plain(dst.From(0, whole), x.From(0, whole), y.From(0, whole), z.From(0, whole), rows, cols-whole)
			}
		}
	}
	for op, fast := range map[ir.Op]quantizeFunc{Quantize: quantize, Requantize: requantize} {
		byTensor(op, 1, 4, func(dst, x Tile, rows, cols int, scale, zero float32) bool {
			isLevel := zero >= math.MinInt8 && zero <= math.MaxUint8 && float32(int32(zero)) == zero
			if isLevel {
				fast(dst, x, rows, cols, scale, int32(zero))
			}
			return isLevel
		})
	}
	byTensor(Dequantize, 4, 1, func(dst, x Tile, rows, cols int, zero, scale float32) bool {
		dequantize(dst, x, rows, cols, zero, scale)
		return true
	})
	plain := r.binary[ir.Max]
	r.binary[ir.Max] = func(dst, x, y Tile, rows, cols int) {
		whole := 0
		if dst.Col == 1 && x.Col == 1 && y.Col == 1 {
			whole = cols &^ (bytes - 1)
			largest(dst, x, y, rows, whole)
		}
		if whole < cols {
			plain(dst.From(0, whole), x.From(0, whole), y.From(0, whole), rows, cols-whole)
		}
	}
}

// copyBytes spares short rows the call to memmove.
func copyBytes(dst, x Tile, rows, cols int) {
	const shortest, longest = 16, 1024
	if dst.Col == 1 && x.Col == 1 && cols >= shortest && cols <= longest {
		copy_bytesAVX2(dst, x, rows, cols)
	} else {
		move[uint8](dst, x, rows, cols)
	}
}
