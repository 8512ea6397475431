package vec

import (
	"math"

	"github.com/tensord/tensord/internal/ir"
)

// Scan sets each row of dst to the running Sum or Product of the row of x.
type Scan func(combine ir.Combine, dst, x Tile, rows, cols int)

func foldSum[T, Wide number](dst, x line[T], n int) {
	var even, odd Wide
	for j := 1; j < n; j += 2 {
		even, odd = even+Wide(*x.at(j - 1)), odd+Wide(*x.at(j))
	}
	if n%2 != 0 {
		even += Wide(*x.at(n - 1))
	}
	*dst.at(0) += T(even + odd)
}

func foldProduct[T number](dst, x line[T], n int) {
	product := *dst.at(0)
	for j := range n {
		product *= *x.at(j)
	}
	*dst.at(0) = product
}

func foldLargest[T number](dst, x line[T], n int) {
	largest := *dst.at(0)
	for j := range n {
		largest = max(largest, *x.at(j))
	}
	*dst.at(0) = largest
}

func foldSmallest[T number](dst, x line[T], n int) {
	smallest := *dst.at(0)
	for j := range n {
		smallest = min(smallest, *x.at(j))
	}
	*dst.at(0) = smallest
}

func isNaN[T number](x T) bool { return math.IsNaN(float64(x)) }

func scan[T, Wide number](combine ir.Combine, dst, x Tile, rows, cols int) {
	for i := range rows {
		to, from := lineOf[T](dst, i), lineOf[T](x, i)
		running := Wide(truth(combine == ir.Product))
		for j := range cols {
			if combine == ir.Product {
				running *= Wide(*from.at(j))
			} else {
				running += Wide(*from.at(j))
			}
			*to.at(j) = T(running)
		}
	}
}

const signBit = 1 << 63

func integerKeys[T number](dst line[uint64], x line[T], n int) {
	var zero T
	var bias uint64
	if zero-1 < 0 {
		bias = signBit
	}
	for j := range n {
		*dst.at(j) = uint64(*x.at(j)) ^ bias
	}
}

func floatKeys[T float](dst line[uint64], x line[T], n int) {
	for j := range n {
		*dst.at(j) = floatKey(float64(*x.at(j)))
	}
}

// floatKey orders NaN above all, and both zeros alike. The low bits that a
// narrower float leaves empty stay empty, so a radix sort can skip them.
func floatKey(x float64) uint64 {
	bits := math.Float64bits(x)
	if math.IsNaN(x) {
		bits = 0x7ff8 << 48
	}
	negative := uint64(int64(bits) >> 63)
	return signBit + (bits&^signBit ^ negative) - negative
}
