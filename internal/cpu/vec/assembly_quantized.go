//go:build amd64 || arm64

package vec

import (
	"fmt"
	"math"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

func (s *Set) addQuantized(a *assembly) {
	for i, bits := range []int{4, 8} {
		s.codes[i].Unpack = base.routines[fmt.Sprintf("unpack_%d_bits", bits)].(func(Tile, Codes))
		s.codes[i].Multiply = base.routines[fmt.Sprintf("multiply_%d_bits", bits)].(func(Tile, Tile, Tile, int, Codes))
	}
	s.addBytes(tensor.Int8)
	s.addBytes(tensor.Uint8)
	s.copy8 = copyBytes()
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

// addBytes wraps the routines for int8 or uint8.
func (s *Set) addBytes(dtype tensor.DType) {
	routine := func(name string) any { return base.routines[name+"_"+dtype.String()] }
	r, dequantize, largest := s.byDType[dtype], routine("dequantize").(dequantizeFunc), routine("max").(binaryFunc)
	// byTensor gives fast the whole vectors of a tile that has one y and one z. It may refuse those.
	byTensor := func(op ir.Op, dstSize, size int, fast func(dst, x Tile, rows, cols int, y, z float32) bool) {
		plain := r.quantizing[op]
		r.quantizing[op] = func(dst, x, y, z Tile, rows, cols int) {
			whole, isOne := base.whole(cols), y.Col == 0 && z.Col == 0 && (rows == 1 || y.Row == 0 && z.Row == 0)
			if dst.Col != dstSize || x.Col != size || !isOne || !fast(dst, x, rows, whole, *(*float32)(y.P), *(*float32)(z.P)) {
				whole = 0
			}
			if whole < cols {
				plain(dst.From(0, whole), x.From(0, whole), y.From(0, whole), z.From(0, whole), rows, cols-whole)
			}
		}
	}
	for op, fast := range map[ir.Op]quantizeFunc{Quantize: routine("quantize").(quantizeFunc), Requantize: routine("requantize").(quantizeFunc)} {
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
			whole = cols &^ (4*base.lanes - 1)
			largest(dst, x, y, rows, whole)
		}
		if whole < cols {
			plain(dst.From(0, whole), x.From(0, whole), y.From(0, whole), rows, cols-whole)
		}
	}
}

// copyBytes spares short rows the call to memmove.
func copyBytes() Unary {
	const shortest, longest = 16, 1024
	fast := base.routines["copy_bytes"].(unaryFunc)
	return func(dst, x Tile, rows, cols int) {
		if dst.Col == 1 && x.Col == 1 && cols >= shortest && cols <= longest {
			fast(dst, x, rows, cols)
		} else {
			move[uint8](dst, x, rows, cols)
		}
	}
}
