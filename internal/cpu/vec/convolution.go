package vec

import "unsafe"

// Tap is one element of a window: the bytes from the window's start, and from the start of the weights.
type Tap struct{ X, Weight int }

// Windows describes one call of a depthwise convolution, over pixels of float32
// channels that are neighbours. Each pixel of Dst becomes the sum, over the taps,
// of X times Weights. Steps are the bytes from pixel to pixel.
type Windows struct {
	// Bias, unless nil, is added to each pixel. Relu comes last.
	Dst, X, Weights, Bias unsafe.Pointer
	DstStep, XStep        int
	// Channels is a multiple of the matrix kernel's Lanes.
	Pixels, Channels int
	Taps             []Tap
	Relu             bool
}

func depthwise(w Windows) {
	channels := func(p unsafe.Pointer, offset int) []float32 {
		return unsafe.Slice((*float32)(unsafe.Add(p, offset)), w.Channels)
	}
	for i := range w.Pixels {
		sums := channels(w.Dst, i*w.DstStep)
		clear(sums)
		for _, tap := range w.Taps {
			factors := channels(w.Weights, tap.Weight)
			for j, value := range channels(w.X, i*w.XStep+tap.X) {
				sums[j] += value * factors[j]
			}
		}
		finishRow(&Panel{C: w.Dst, CRow: w.DstStep, Bias: w.Bias, Relu: w.Relu}, i, sums)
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
