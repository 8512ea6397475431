package vec

import (
	"math"

	"github.com/tensord/tensord/internal/ir"
)

// These operations on float32 take one pass over a tile for two primitives, and round as the two do.
const (
	// SiLU is x times its Sigmoid.
	SiLU ir.Op = math.MaxUint8 - iota
	// RoundToFloat16 is a Cast to float16 and back.
	RoundToFloat16
	// MulAdd is x*y + z.
	MulAdd
)

func singleRoutines() *routines {
	r, sigmoid := floatRoutines[float32](), floatFunctions[ir.Sigmoid]
	r.unary[SiLU] = mapUnary(func(x float32) float32 { return x * float32(sigmoid(float64(x))) })
	r.unary[RoundToFloat16] = mapUnary(func(x float32) float32 { return fromFloat16(toFloat16(x)) })
	r.binary[ir.Pow] = binaryOf(singlePower)
	return r
}

func mulAdd(dst, x, y, z Tile, rows, cols int) {
	for i := range rows {
		to, left, right, added := lineOf[float32](dst, i), lineOf[float32](x, i), lineOf[float32](y, i), lineOf[float32](z, i)
		for j := range cols {
			*to.at(j) = float32(*left.at(j)**right.at(j)) + *added.at(j) // the conversion keeps Go from fusing the two
		}
	}
}
