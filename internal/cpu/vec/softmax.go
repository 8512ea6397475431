package vec

import "math"

// Softmax holds the two passes of attention over rows of float32 scores, whose
// elements are neighbours. Their other tiles have one element for each row.
type Softmax struct {
	// Highest raises dst to the largest of x. It may pass over a NaN, which Powers does not.
	Highest Unary
	// Powers sets x to e^(x - highest), and adds that to totals. What would be subnormal may be zero.
	Powers func(totals, x, highest Tile, rows, cols int)
}

func powers(total, x, highest line[float32], n int) {
	var sum float32
	for j := range n {
		*x.at(j) = float32(math.Exp(float64(*x.at(j) - *highest.at(0))))
		sum += *x.at(j)
	}
	*total.at(0) += sum
}
