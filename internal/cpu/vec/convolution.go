package vec

import "unsafe"

// Tap is one element of a window: the bytes from the window's start, and from the start of the weights.
type Tap struct{ X, Weight int }

// Depthwise sets each row of dst, which is a pixel's channels, to the sum over
// the taps of that row of x times the first of weights. Channels are neighbours,
// and their number is a multiple of the matrix kernel's Lanes.
type Depthwise func(dst, x, weights Tile, taps []Tap, rows, cols int)

func depthwise(dst, x, weights Tile, taps []Tap, rows, cols int) {
	for i := range rows {
		sums := unsafe.Slice((*float32)(dst.From(i, 0).P), cols)
		clear(sums)
		for _, tap := range taps {
			factors := unsafe.Slice((*float32)(unsafe.Add(weights.P, tap.Weight)), cols)
			for j, value := range unsafe.Slice((*float32)(unsafe.Add(x.P, i*x.Row+tap.X)), cols) {
				sums[j] += value * factors[j]
			}
		}
	}
}

// Transform is one of Winograd's F(4, 3) along one axis. It combines the six
// rows of x, of float32, into six rows of dst on the way in and four on the way
// out. Columns are neighbours, and their number is a multiple of WinogradUnit.
type Transform func(dst, x Tile, cols int)

// WinogradUnit is the lanes of the widest vector.
const WinogradUnit = 16

// WinogradPoints are where the transforms evaluate, apart from infinity. The
// usual 1 and 2 in place of these would give several times the rounding error.
var WinogradPoints = [5]float64{0, 0.625, -0.625, 1.5, -1.5}
