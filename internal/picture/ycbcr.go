package picture

import (
	"image"
	"math"
	"sync"
)

// A word holds red, green and blue side by side, each in fixed point and raised by overshoot, so that none is negative.
const (
	levelBits, fractionBits = 10, 11
	colourBits              = levelBits + fractionBits
	overshoot               = 384
)

// matrix turns YCbCr into RGB: a pixel's word is the sum of three entries, and clamped brings its levels into a byte.
type matrix struct {
	y, cb, cr [256]int64
	clamped   [1 << levelBits]byte
}

// JPEG uses all 256 levels. WebP uses 16 to 235 as video does, which image.YCbCr's own methods overlook.
var (
	fullRange   = sync.OnceValue(func() *matrix { return newMatrix(0, 255, 255) })
	studioRange = sync.OnceValue(func() *matrix { return newMatrix(16, 219, 224) })
)

// newMatrix returns that of BT.601.
func newMatrix(black, lumaLevels, chromaLevels float64) *matrix {
	word := func(r, g, b float64) int64 {
		fixed := func(level float64) int64 { return int64(math.Round(level * (1 << fractionBits))) }
		return fixed(r) + fixed(g)<<colourBits + fixed(b)<<(2*colourBits)
	}
	m := new(matrix)
	for i := range m.y {
		grey, chroma := (float64(i)-black)*255/lumaLevels+overshoot+0.5, float64(i-128)*255/chromaLevels
		m.y[i], m.cb[i], m.cr[i] = word(grey, grey, grey), word(0, -0.344136*chroma, 1.772*chroma), word(1.402*chroma, -0.714136*chroma, 0)
	}
	for i := range m.clamped {
		m.clamped[i] = byte(min(max(i-overshoot, 0), 255))
	}
	return m
}

// chroma holds Cb in its lower half and Cr in its upper, so that one sum serves both.
type chroma = uint32

const both chroma = 1<<16 + 1

// yCbCrRows interpolates halved chroma linearly, as libjpeg and libwebp do. Go's own
// conversion repeats it, which puts sharp edges tens of levels off what a model was trained on.
type yCbCrRows struct {
	*image.YCbCr
	colours *matrix
	// across and down count the pixels that share a chroma sample.
	across, down int
	// byPixel holds a row's chroma in sixteenths, and bySample in quarters, with the last sample once more.
	byPixel, bySample []chroma
}

func newYCbCrRows(m *image.YCbCr, colours *matrix) *yCbCrRows {
	shares := map[image.YCbCrSubsampleRatio][2]int{
		image.YCbCrSubsampleRatio444: {1, 1}, image.YCbCrSubsampleRatio422: {2, 1}, image.YCbCrSubsampleRatio420: {2, 2},
		image.YCbCrSubsampleRatio440: {1, 2}, image.YCbCrSubsampleRatio411: {4, 1}, image.YCbCrSubsampleRatio410: {4, 2},
	}[m.SubsampleRatio]
	across := shares[0]
	samples := (m.Rect.Dx() + across - 1) / across
	return &yCbCrRows{m, colours, across, shares[1], make([]chroma, samples*across), make([]chroma, samples+1)}
}

func (r *yCbCrRows) read(rgb []byte, y int) {
	const levels = 1 << levelBits
	r.upsample(y)
	m, luma := r.colours, r.Y[y*r.YStride:][:len(rgb)/3]
	for x, c := range r.byPixel[:len(luma)] {
		word, pixel := uint64(m.y[luma[x]]+m.cb[byte(c>>4)]+m.cr[byte(c>>20)])>>fractionBits, (*[3]byte)(rgb[3*x:3*x+3])
		pixel[0] = m.clamped[word%levels]
		pixel[1] = m.clamped[word>>colourBits%levels]
		pixel[2] = m.clamped[word>>(2*colourBits)%levels]
	}
}

// upsample fills byPixel with row y, plus what rounds it. A pixel takes three
// quarters of the nearest sample, and one of the next, along each halved axis.
func (r *yCbCrRows) upsample(y int) {
	near, far := y/r.down, y/r.down
	if r.down == 2 && r.across <= 2 {
		far = min(max(near+2*(y%2)-1, 0), (r.Rect.Dy()-1)/2)
	}
	samples, out := r.bySample[:len(r.bySample)-1], r.byPixel
	row := func(plane []byte, at int) []byte { return plane[at*r.CStride:][:len(samples)] }
	nearCb, nearCr, farCb, farCr := row(r.Cb, near), row(r.Cr, near), row(r.Cb, far), row(r.Cr, far)
	for i := range samples {
		samples[i] = 3*(chroma(nearCb[i])|chroma(nearCr[i])<<16) + (chroma(farCb[i]) | chroma(farCr[i])<<16)
	}
	if r.across != 2 {
		for x := range out {
			out[x] = 4*samples[x>>(r.across/2)] + 8*both
		}
		return
	}
	r.bySample[len(samples)] = samples[len(samples)-1]
	before, own := samples[0], samples[0]
	for i, next := range r.bySample[1:] {
		pair := (*[2]chroma)(out[2*i : 2*i+2])
		pair[0], pair[1] = 3*own+before+8*both, 3*own+next+7*both
		before, own = own, next
	}
}
