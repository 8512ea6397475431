package picture

import (
	"image"
	"image/color"
)

// rowReader returns a function that writes one row of an image as RGB.
func rowReader(decoded image.Image, colours func() *matrix) func(rgb []byte, y int) {
	dropFourth := func(pixels []byte, stride int) func([]byte, int) {
		return func(rgb []byte, y int) {
			for x, row := 0, pixels[y*stride:]; 3*x < len(rgb); x++ {
				*(*[3]byte)(rgb[3*x:]) = [3]byte(row[4*x:])
			}
		}
	}
	switch m := decoded.(type) {
	case *image.YCbCr:
		return newYCbCrRows(m, colours()).read
	case *image.NYCbCrA:
		return newYCbCrRows(&m.YCbCr, colours()).read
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
