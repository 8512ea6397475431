// Package picture decodes JPEG, PNG and WebP files to upright RGB, as Pillow gives them to a model.
package picture

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/jpeg"
	"image/png"
	"io"

	"golang.org/x/image/webp"
)

// MaxSide bounds an image's width and height.
const MaxSide = 16384

type format struct {
	name string
	// magic is how a file starts, with ? for any byte.
	magic  string
	config func(io.Reader) (image.Config, error)
	decode func(io.Reader) (image.Image, error)
	// exif returns the file's EXIF data, or nil.
	exif func(file []byte) []byte
	// colours is what the file's YCbCr means.
	colours func() *matrix
}

var formats = []format{
	{"JPEG", "\xff\xd8\xff", jpeg.DecodeConfig, jpeg.Decode, jpegEXIF, fullRange},
	{"PNG", "\x89PNG\r\n\x1a\n", png.DecodeConfig, png.Decode, pngEXIF, nil},
	{"WebP", "RIFF????WEBP", webp.DecodeConfig, webp.Decode, webpEXIF, studioRange},
}

func formatOf(file []byte) *format {
	for i, f := range formats {
		matches := len(file) >= len(f.magic)
		for at := 0; matches && at < len(f.magic); at++ {
			matches = f.magic[at] == '?' || f.magic[at] == file[at]
		}
		if matches {
			return &formats[i]
		}
	}
	return nil
}

// Starts reports whether data starts as an image does. Twelve bytes tell.
func Starts(data []byte) bool { return formatOf(data) != nil }

// Picture is a file whose header has been read.
type Picture struct {
	// Width and Height are those of the upright image.
	Width, Height int

	file        []byte
	format      *format
	orientation orientation
}

// Open reads a file's header, and refuses an image of more than maxPixels.
func Open(file []byte, maxPixels int) (*Picture, error) {
	f := formatOf(file)
	if f == nil {
		return nil, errors.New("it is no JPEG, PNG or WebP image")
	}
	config, err := f.config(bytes.NewReader(file))
	switch {
	case err != nil:
		return nil, f.explain(err)
	case config.Width < 1 || config.Height < 1:
		return nil, fmt.Errorf("the %s image has no pixels", f.name)
	case max(config.Width, config.Height) > MaxSide || config.Width*config.Height > maxPixels:
		return nil, fmt.Errorf("the image has %d x %d pixels, above the limit of %d in all (--max-image-pixels) or %d a side; scale it down",
			config.Width, config.Height, maxPixels, MaxSide)
	}
	p := &Picture{Width: config.Width, Height: config.Height, file: file, format: f, orientation: readOrientation(f.exif(file))}
	if p.orientation.transposed {
		p.Width, p.Height = p.Height, p.Width
	}
	return p, nil
}

func (f *format) explain(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		return fmt.Errorf("the %s image is cut off", f.name)
	}
	return fmt.Errorf("the %s image is damaged, cut off, or of a kind that cannot be read (%v)", f.name, err) //nolint:errorlint // it must not pass for an error of the connection
}

// WorkingBytes bounds the memory that Decode takes: a progressive JPEG keeps all its coefficients.
func (p *Picture) WorkingBytes() int { return 16 * p.Width * p.Height }

// Decode writes the image into the top left of a canvas of RGB bytes, whose rows are stride bytes apart. Transparency is dropped.
func (p *Picture) Decode(canvas []byte, stride int) error {
	decoded, err := p.format.decode(bytes.NewReader(p.file))
	if err != nil {
		return p.format.explain(err)
	}
	width, height := p.Width, p.Height
	// Going right and going down in the file take these steps on the canvas.
	right, down := 3, stride
	if p.orientation.transposed {
		width, height, right, down = height, width, down, right
	}
	if decoded.Bounds() != image.Rect(0, 0, width, height) {
		return fmt.Errorf("the %s image has another size than its header says", p.format.name)
	}
	start := 0
	if p.orientation.mirrorX {
		start, right = start+(width-1)*right, -right
	}
	if p.orientation.mirrorY {
		start, down = start+(height-1)*down, -down
	}
	readRow, row := rowReader(decoded, p.format.colours), make([]byte, 3*width)
	for y := range height {
		at := start + y*down
		if right == 3 {
			readRow(canvas[at:at+3*width], y)
			continue
		}
		readRow(row, y)
		for x := range width {
			*(*[3]byte)(canvas[at+x*right:]) = [3]byte(row[3*x:])
		}
	}
	return nil
}
