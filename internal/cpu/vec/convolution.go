package vec

import (
	"math"
	"unsafe"
)

// Tap is one element of a window: the bytes from the window's start, and from the start of the weights.
type Tap struct{ X, Weight int }

// Windows describes one call of a depthwise convolution or a pool, over pixels of float32
// channels that are neighbours. Each pixel of Dst becomes the sum, over the taps,
// of X times Weights, or the largest of X. Steps are the bytes from pixel to pixel.
type Windows struct {
	// Bias, unless nil, is added to each pixel. Relu comes last.
	Dst, X, Weights, Bias unsafe.Pointer
	DstStep, XStep        int
	// Channels is a multiple of the matrix kernel's Lanes.
	Pixels, Channels int
	Taps             []Tap
	Relu             bool
}

func (w *Windows) channels(p unsafe.Pointer, offset int) []float32 {
	return unsafe.Slice((*float32)(unsafe.Add(p, offset)), w.Channels)
}

// each has take bring each tap of each pixel into results that start as identity.
func (w *Windows) each(identity float32, take func(results, x []float32, tap Tap)) {
	for i := range w.Pixels {
		results := w.channels(w.Dst, i*w.DstStep)
		for j := range results {
			results[j] = identity
		}
		for _, tap := range w.Taps {
			take(results, w.channels(w.X, i*w.XStep+tap.X), tap)
		}
		finishRow(&Panel{C: w.Dst, CRow: w.DstStep, Bias: w.Bias, Relu: w.Relu}, i, results)
	}
}

func depthwise(w Windows) {
	w.each(0, func(sums, x []float32, tap Tap) {
		for j, factor := range w.channels(w.Weights, tap.Weight) {
			sums[j] += x[j] * factor
		}
	})
}

func maxPool(w Windows) {
	w.each(float32(math.Inf(-1)), func(largest, x []float32, _ Tap) {
		for j, value := range x {
			largest[j] = max(largest[j], value)
		}
	})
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
