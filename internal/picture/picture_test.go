package picture

import (
	"bytes"
	"encoding/binary"
	"image"
	"image/color"
	"image/jpeg"
	"image/png"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/tensord/tensord/internal/testing/mutate"
)

// The pixels of each format and orientation are compared with Pillow's in e2e/test_images.py.

// sample returns a JPEG with EXIF data, and a PNG.
func sample(t testing.TB, height, width int) (jpegFile, pngFile []byte) {
	m := image.NewNRGBA(image.Rect(0, 0, width, height))
	for y := range height {
		for x := range width {
			m.SetNRGBA(x, y, color.NRGBA{uint8(x), uint8(y), uint8(x * y / 64), 255})
		}
	}
	var asJPEG, asPNG bytes.Buffer
	if jpeg.Encode(&asJPEG, m, nil) != nil || png.Encode(&asPNG, m) != nil {
		t.Fatal("cannot encode")
	}
	const turnedRight = "\xff\xe1\x00\x22Exif\x00\x00MM\x00\x2a\x00\x00\x00\x08\x00\x01\x01\x12\x00\x03\x00\x00\x00\x01\x00\x06\x00\x00\x00\x00\x00\x00"
	return slices.Insert(asJPEG.Bytes(), 2, []byte(turnedRight)...), asPNG.Bytes()
}

func decode(file []byte) error {
	p, err := Open(file, 1<<20)
	if err != nil {
		return err
	}
	return p.Decode(make([]byte, 3*p.Width*p.Height), 3*p.Width)
}

func TestRefusals(t *testing.T) {
	jpegFile, pngFile := sample(t, 40, 60)
	if p, err := Open(jpegFile, 2400); err != nil || p.Width != 40 || p.Height != 60 {
		t.Errorf("a turned JPEG: %+v, %v", p, err)
	}
	huge := slices.Clone(jpegFile)
	binary.BigEndian.PutUint32(huge[bytes.Index(huge, []byte("\xff\xc0"))+5:], 50000<<16|50000)
	for want, file := range map[string][]byte{
		"no JPEG, PNG or WebP":           []byte("GIF89a"),
		"JPEG image is damaged, cut off": jpegFile[:len(jpegFile)-50],
		"JPEG image is cut off":          jpegFile[:60],
		"PNG image is":                   pngFile[:len(pngFile)/2],
		"WebP image is":                  []byte("RIFF\x20\x00\x00\x00WEBPVP8 "),
		"50000 x 50000 pixels":           huge,
	} {
		if err := decode(file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestEachColourIsRoundedRightly(t *testing.T) {
	m, rgb := image.NewYCbCr(image.Rect(0, 0, 256, 1), image.YCbCrSubsampleRatio444), make([]byte, 3*256)
	for _, c := range []struct {
		colours             *matrix
		black, luma, chroma float64
	}{{fullRange(), 0, 1, 1}, {studioRange(), 16, 255. / 219, 255. / 224}} {
		rows := newYCbCrRows(m, c.colours)
		for pair := range 1 << 16 {
			for x := range m.Y {
				m.Y[x], m.Cb[x], m.Cr[x] = byte(x), byte(pair), byte(pair>>8)
			}
			rows.read(rgb, 0)
			for x := range m.Y {
				y := (float64(x) - c.black) * c.luma
				r, b := y+1.402*c.chroma*float64(pair>>8-128), y+1.772*c.chroma*float64(pair%256-128)
				for i, want := range [3]float64{r, (y - 0.299*r - 0.114*b) / 0.587, b} {
					if math.Abs(float64(rgb[3*x+i])-min(max(want, 0), 255)) > 0.501 {
						t.Fatalf("%v gives %v, where level %d is %v", m.At(x, 0), rgb[3*x:][:3], i, want)
					}
				}
			}
		}
	}
}

func FuzzDecode(f *testing.F) {
	jpegFile, pngFile := sample(f, 5, 9)
	const webpFile = "RIFF\x1a\x00\x00\x00WEBPVP8L\x0d\x00\x00\x00\x2f\x00\x00\x00\x10\x07\x10\x11\x11\x88\x88\xfe\x07\x00"
	for _, file := range mutate.Of(1000, string(jpegFile), string(jpegFile[:60]), string(pngFile), webpFile) {
		f.Add([]byte(file))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		if f := formatOf(file); f != nil { // also behind a header that Open refuses
			readOrientation(f.exif(file))
		}
		if decode(file) == nil && !Starts(file) {
			t.Error("it decodes, and does not start as an image")
		}
	})
}

func BenchmarkDecode(b *testing.B) {
	file, _ := sample(b, 375, 500)
	for b.Loop() {
		if err := decode(file); err != nil {
			b.Fatal(err)
		}
	}
}
