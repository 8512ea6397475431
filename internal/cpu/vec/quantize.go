package vec

import (
	"math"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// These operations take one pass over a tile for a chain of primitives between
// integers and float32, and round as the chain does. Their numbers lie below the other compounds'.
const (
	// Quantize is round(x/y) + z, held to the range of int8 or uint8 and cast to it. Requantize ignores y.
	Quantize ir.Op = math.MaxUint8 - 32 - iota
	Requantize
	// Dequantize is (x - y) * z, for x of int8 or uint8.
	Dequantize
	// AddScale is (x + y) * z, for x and y of int32. ScaleAdd is x*y + z, for x of int32.
	AddScale
	ScaleAdd
)

// Quantizing returns one of those operations, for the integer dtype that it reads or writes.
func (s *Set) Quantizing(op ir.Op, dtype tensor.DType) Ternary {
	return s.byDType[dtype].quantizing[op]
}

func (s *Set) addPortableQuantized() {
	s.IntKernel = func() *IntKernel { return &portableIntKernel }
	s.copy8, s.codes = move[uint8], [...]CodesKernel{portableCodes(4), portableCodes(8)}
	s.byDType[tensor.Int8].quantizing = byteRoutines[int8](math.MinInt8, math.MaxInt8)
	s.byDType[tensor.Uint8].quantizing = byteRoutines[uint8](0, math.MaxUint8)
	s.byDType[tensor.Int32].quantizing = map[ir.Op]Ternary{
		AddScale: mapTernary(func(x, y int32, z float32) float32 { return float32(x+y) * z }),
		ScaleAdd: mapTernary(func(x int32, y, z float32) float32 { return float32(float32(x)*y) + z }), // the conversion keeps Go from fusing the two
	}
}

func byteRoutines[T int8 | uint8](low, high float32) map[ir.Op]Ternary {
	level := func(x, zero float32) T {
		x = float32(math.RoundToEven(float64(x))) + zero
		if math.IsNaN(float64(x)) {
			return 0
		}
		return T(min(max(x, low), high))
	}
	return map[ir.Op]Ternary{
		Quantize:   mapTernary(func(x, y, z float32) T { return level(x/y, z) }),
		Requantize: mapTernary(func(x, _, z float32) T { return level(x, z) }),
		Dequantize: mapTernary(func(x T, y, z float32) float32 { return (float32(x) - y) * z }),
	}
}

func mapTernary[D, X, Y, Z any](f func(X, Y, Z) D) Ternary {
	return func(dst, x, y, z Tile, rows, cols int) {
		for i := range rows {
			to, xs, ys, zs := lineOf[D](dst, i), lineOf[X](x, i), lineOf[Y](y, i), lineOf[Z](z, i)
			for j := range cols {
				*to.at(j) = f(*xs.at(j), *ys.at(j), *zs.at(j))
			}
		}
	}
}
