package picture

import (
	"image"
	"image/color"
)

// matrix turns YCbCr into RGB, in units of 1/65536.
type matrix struct{ black, y, crToR, cbToG, crToG, cbToB int32 }

// JPEG uses all 256 levels. WebP uses 16 to 235 as video does, which image.YCbCr's own methods overlook.
var (
	fullRange   = matrix{0, 65536, 91881, 22554, 46802, 116130}
	studioRange = matrix{16, 76309, 104597, 25675, 53279, 132201}
)

// rowReader returns a function that writes one row of an image as RGB.
func rowReader(decoded image.Image, colours *matrix) func(rgb []byte, y int) {
	dropFourth := func(pixels []byte, stride int) func([]byte, int) {
		return func(rgb []byte, y int) {
			for x, row := 0, pixels[y*stride:]; 3*x < len(rgb); x++ {
				*(*[3]byte)(rgb[3*x:]) = [3]byte(row[4*x:])
			}
		}
	}
	switch m := decoded.(type) {
	case *image.YCbCr:
		return newYCbCrRows(m, colours).read
	case *image.NYCbCrA:
		return newYCbCrRows(&m.YCbCr, colours).read
	case *image.NRGBA:
		return dropFourth(m.Pix, m.Stride)
	case *image.RGBA: // decoders give it only for opaque images
		return dropFourth(m.Pix, m.Stride)
	}
	return func(rgb []byte, y int) {
		for x := range len(rgb) / 3 {
			*(*[3]byte)(rgb[3*x:]) = withoutAlpha(decoded.At(x, y))
		}
	}
}

// withoutAlpha keeps the colour beneath a transparent pixel, which RGBA would multiply away.
func withoutAlpha(c color.Color) [3]byte {
	switch c := c.(type) {
	case color.NRGBA:
		return [3]byte{c.R, c.G, c.B}
	case color.NRGBA64:
		return [3]byte{byte(c.R >> 8), byte(c.G >> 8), byte(c.B >> 8)}
	}
	r, g, b, _ := c.RGBA()
	return [3]byte{byte(r >> 8), byte(g >> 8), byte(b >> 8)}
}

// yCbCrRows interpolates halved chroma linearly, as libjpeg and libwebp do. Go's own
// conversion repeats it, which puts sharp edges tens of levels off what a model was trained on.
type yCbCrRows struct {
	*image.YCbCr
	colours *matrix
	// across and down count the pixels that share a chroma sample.
	across, down int
	// cb and cr hold a row's chroma for each pixel, and blended one for each sample.
	cb, cr, blended []int32
}

func newYCbCrRows(m *image.YCbCr, colours *matrix) *yCbCrRows {
	shares := map[image.YCbCrSubsampleRatio][2]int{
		image.YCbCrSubsampleRatio444: {1, 1}, image.YCbCrSubsampleRatio422: {2, 1}, image.YCbCrSubsampleRatio420: {2, 2},
		image.YCbCrSubsampleRatio440: {1, 2}, image.YCbCrSubsampleRatio411: {4, 1}, image.YCbCrSubsampleRatio410: {4, 2},
	}[m.SubsampleRatio]
	across := shares[0]
	samples := (m.Rect.Dx() + across - 1) / across
	return &yCbCrRows{m, colours, across, shares[1], make([]int32, samples*across), make([]int32, samples*across), make([]int32, samples)}
}

func (r *yCbCrRows) read(rgb []byte, y int) {
	r.upsample(r.cb, r.Cb, y)
	r.upsample(r.cr, r.Cr, y)
	m, luma := *r.colours, r.Y[y*r.YStride:][:len(rgb)/3]
	cb, cr := r.cb[:len(luma)], r.cr[:len(luma)]
	level := func(v int32) byte { return byte(min(max(v>>16, 0), 255)) }
	for x, brightness := range luma {
		grey, pixel := (int32(brightness)-m.black)*m.y+1<<15, (*[3]byte)(rgb[3*x:])
		pixel[0] = level(grey + m.crToR*cr[x])
		pixel[1] = level(grey - m.cbToG*cb[x] - m.crToG*cr[x])
		pixel[2] = level(grey + m.cbToB*cb[x])
	}
}

// upsample fills out with row y of a chroma plane, centred on zero. A pixel
// takes three quarters of the nearest sample, and one of the next, along each halved axis.
func (r *yCbCrRows) upsample(out []int32, plane []byte, y int) {
	near, far := y/r.down, y/r.down
	if r.down == 2 && r.across <= 2 {
		far = min(max(near+2*(y%2)-1, 0), (r.Rect.Dy()-1)/2)
	}
	blended := r.blended
	nearRow, farRow := plane[near*r.CStride:][:len(blended)], plane[far*r.CStride:][:len(blended)]
	for i := range blended {
		blended[i] = 3*int32(nearRow[i]) + int32(farRow[i]) - 4*128
	}
	if r.across != 2 {
		for x := range out {
			out[x] = (blended[x>>(r.across/2)] + 2) >> 2
		}
		return
	}
	before := blended[0]
	for i, sample := range blended {
		pair := (*[2]int32)(out[2*i:])
		pair[0] = (3*sample + before + 8) >> 4
		pair[1] = (3*sample + blended[min(i+1, len(blended)-1)] + 7) >> 4
		before = sample
	}
}
