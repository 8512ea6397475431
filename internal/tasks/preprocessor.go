package tasks

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// PreprocessorFile says how images are resized and normalised.
const PreprocessorFile = "preprocessor_config.json"

// Pillow's numbers for its filters.
const (
	bilinear = 2
	bicubic  = 3
)

// maxModelSide bounds the size that images are resized to.
const maxModelSide = 4096

// preprocessor resizes an image, crops its centre, and normalises it.
type preprocessor struct {
	DoResize    bool     `json:"do_resize"`
	Size        size     `json:"size"`
	Resample    int      `json:"resample"`
	DoCrop      bool     `json:"do_center_crop"`
	CropSize    size     `json:"crop_size"`
	CropShare   float64  `json:"crop_pct"`
	DoRescale   bool     `json:"do_rescale"`
	Rescale     float64  `json:"rescale_factor"`
	DoNormalize bool     `json:"do_normalize"`
	Mean        channels `json:"image_mean"`
	Deviation   channels `json:"image_std"`

	// keepsAspect says that a bare number as the size is the shorter side's.
	keepsAspect bool
	// height and width are what the network gets.
	height, width int
}

// size is either the length of the shorter side, or both lengths. Old files have a bare number.
type size struct {
	Shortest int `json:"shortest_edge"`
	Longest  int `json:"longest_edge"`
	Height   int `json:"height"`
	Width    int `json:"width"`
	bare     int
}

func (s *size) UnmarshalJSON(text []byte) error {
	type fields size
	if string(text) == "null" {
		return nil
	}
	*s = size{}
	if text[0] == '{' {
		return json.Unmarshal(text, (*fields)(s))
	}
	return json.Unmarshal(text, &s.bare)
}

// channels is a number for each of red, green and blue, or one for all.
type channels [3]float64

func (c *channels) UnmarshalJSON(text []byte) error {
	var numbers []float64
	if string(text) == "null" {
		return nil
	} else if text[0] != '[' {
		text = fmt.Appendf(nil, "[%s]", text)
	}
	if err := json.Unmarshal(text, &numbers); err != nil || len(numbers) != 1 && len(numbers) != 3 {
		return errors.New("image_mean and image_std take one number, or three")
	}
	for i := range c {
		c[i] = numbers[i%len(numbers)]
	}
	return nil
}

var (
	halves        = channels{0.5, 0.5, 0.5}
	clipMean      = channels{0.48145466, 0.4578275, 0.40821073}
	clipDeviation = channels{0.26862954, 0.26130258, 0.27577711}
	clipProcessor = preprocessor{Size: size{bare: 224}, keepsAspect: true, Resample: bicubic, DoCrop: true, CropSize: size{bare: 224}, Mean: clipMean, Deviation: clipDeviation}
	vitProcessor  = preprocessor{Size: size{bare: 224}, Resample: bilinear, Mean: halves, Deviation: halves}
)

// processors has the defaults of each class of transformers that does no more than a preprocessor can.
var processors = map[string]preprocessor{
	"vit":         vitProcessor,
	"clip":        clipProcessor,
	"bit":         clipProcessor,
	"siglip":      {Size: size{bare: 224}, Resample: bicubic, Mean: halves, Deviation: halves},
	"deit":        {Size: size{bare: 256}, Resample: bicubic, DoCrop: true, CropSize: size{bare: 224}, Mean: halves, Deviation: halves},
	"mobilenetv2": {Size: size{bare: 256}, keepsAspect: true, Resample: bilinear, DoCrop: true, CropSize: size{bare: 224}, Mean: halves, Deviation: halves},
	"convnext":    {Size: size{bare: 384}, keepsAspect: true, Resample: bicubic, CropShare: 224.0 / 256, Mean: halves, Deviation: halves},
}

var classEnding = regexp.MustCompile(`(ImageProcessor|FeatureExtractor).*`)

func (f *Folder) readPreprocessor() (*preprocessor, error) {
	var nested struct { // where a processor of both texts and images is saved
		Images json.RawMessage `json:"image_processor"`
	}
	err := cmp.Or(readJSON(f.Network, "processor_config.json", &nested), readJSON(f.Network, PreprocessorFile, &nested.Images))
	if err != nil {
		return nil, err
	} else if nested.Images == nil {
		return nil, fmt.Errorf("%w: there is no %s", ErrNoTask, PreprocessorFile)
	}
	p, err := parsePreprocessor(nested.Images, f.Config.ModelType)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", PreprocessorFile, err)
	}
	return p, nil
}

func parsePreprocessor(text []byte, modelType string) (*preprocessor, error) {
	var class struct {
		New string `json:"image_processor_type"`
		Old string `json:"feature_extractor_type"`
	}
	if err := json.Unmarshal(text, &class); err != nil {
		return nil, err
	}
	named := cmp.Or(class.New, class.Old)
	p, known := processors[strings.ToLower(classEnding.ReplaceAllString(cmp.Or(named, modelType), ""))]
	if !known && named != "" {
		return nil, fmt.Errorf("%w: the processor %.60q is not built in", ErrNoTask, named)
	} else if !known {
		p = vitProcessor
	}
	p.DoResize, p.DoRescale, p.DoNormalize, p.Rescale = true, true, true, 1.0/255
	if err := json.Unmarshal(text, &p); err != nil {
		return nil, err
	}
	return &p, p.settleSizes()
}

func (p *preprocessor) settleSizes() error {
	square := func(side int) size { return size{Height: side, Width: side} }
	if p.Size.bare != 0 && p.keepsAspect {
		p.Size.Shortest = p.Size.bare
	} else if p.Size.bare != 0 {
		p.Size = square(p.Size.bare)
	}
	if p.CropSize.bare != 0 {
		p.CropSize = square(p.CropSize.bare)
	}
	if side := p.Size.Shortest; p.CropShare > 0 && side >= 384 { // ConvNeXt's rule
		p.Size = square(side)
	} else if p.CropShare > 0 && side > 0 {
		p.Size.Shortest, p.DoCrop, p.CropSize = int(min(float64(side)/p.CropShare, 2*maxModelSide)), true, square(side)
	}
	p.height, p.width = p.Size.Height, p.Size.Width
	if p.DoCrop {
		p.height, p.width = p.CropSize.Height, p.CropSize.Width
	}
	leastHeight, leastWidth := cmp.Or(p.Size.Shortest, p.Size.Height), cmp.Or(p.Size.Shortest, p.Size.Width)
	switch {
	case !p.DoResize || p.Size.Longest != 0 || min(p.height, p.width) < 1:
		return fmt.Errorf("%w: it does not resize all images to one size", ErrNoTask)
	case p.height > leastHeight || p.width > leastWidth || max(leastHeight, leastWidth) > maxModelSide:
		return fmt.Errorf("%w: crop_size is above size, or size above %d", ErrNoTask, maxModelSide)
	case p.Resample != bilinear && p.Resample != bicubic:
		return fmt.Errorf("%w: resample is %d, and only 2 (bilinear) and 3 (bicubic) are built in", ErrNoTask, p.Resample)
	}
	return nil
}

// trace turns canvases [rows, height, width, 3] of bytes into a network's [rows, 3, height, width].
// Each axis is resized by a product with a matrix that is computed from the image's size. As in
// Pillow, the width goes first, and each pass rounds to bytes.
func (p *preprocessor) trace(b *ir.Builder, pixels, sizes *ir.Value) *ir.Value {
	b.Origin = ir.Origin{Name: "resize"}
	rows, canvasHeight, canvasWidth := pixels.Shape[0], pixels.Shape[1], pixels.Shape[2]
	if sizes == nil {
		sizes = b.Ints(canvasHeight, canvasWidth)
	}
	sizes = b.Max(b.Min(b.Broadcast(sizes, tensor.Shape{rows, 2}), b.Ints(canvasHeight, canvasWidth)), b.Ints(1))
	resized := b.Broadcast(b.Ints(p.Size.Height, p.Size.Width), sizes.Shape)
	if p.Size.Shortest > 0 {
		resized = b.Div(b.Mul(sizes, b.Ints(p.Size.Shortest)), b.Reduce(ir.Smallest, sizes, []int{1}, true))
	}
	matrix := func(axis, kept, canvas int) *ir.Value {
		pick := func(v *ir.Value) *ir.Value { return b.Unsqueeze(b.Cast(b.Slice(v, 1, axis, 1, 1), tensor.Float32), 2) }
		return p.resampling(b, pick(sizes), pick(resized), kept, canvas)
	}
	toBytes := func(x *ir.Value) *ir.Value {
		return b.Min(b.Relu(b.Apply(ir.Floor, b.Add(x, number(b, 0.5)))), number(b, 255))
	}
	x := b.Reshape(b.Transpose(b.Cast(pixels, tensor.Float32), 0, 1, 3, 2), tensor.Shape{rows, canvasHeight * 3, canvasWidth})
	x = toBytes(b.MatMul(x, b.Transpose(matrix(1, p.width, canvasWidth), 0, 2, 1)))
	x = toBytes(b.MatMul(matrix(0, p.height, canvasHeight), b.Reshape(x, tensor.Shape{rows, canvasHeight, 3 * p.width})))
	x = b.Transpose(b.Reshape(x, tensor.Shape{rows, p.height, 3, p.width}), 0, 2, 1, 3)

	b.Origin = ir.Origin{Name: "normalize"}
	perChannel := func(c channels) *ir.Value {
		return b.Const(tensor.Of(tensor.Shape{3, 1, 1}, float32(c[0]), float32(c[1]), float32(c[2])))
	}
	if p.DoRescale {
		x = b.Mul(x, number(b, p.Rescale))
	}
	if p.DoNormalize {
		x = b.Div(b.Sub(x, perChannel(p.Mean)), perChannel(p.Deviation))
	}
	return x
}

// resampling returns the weights [rows, kept, canvas] that resize an axis from one length
// to another, each [rows, 1, 1], and keep the middle. Shrinking widens the filter.
func (p *preprocessor) resampling(b *ir.Builder, from, to *ir.Value, kept, canvas int) *ir.Value {
	centres := func(n int) *ir.Value { return b.Add(b.Cast(b.Iota(n), tensor.Float32), number(b, 0.5)) }
	scale, sources := b.Div(from, to), centres(canvas)
	cropped := b.Apply(ir.Floor, b.Mul(b.Sub(to, number(b, float64(kept))), number(b, 0.5)))
	targets := b.Mul(b.Add(b.Unsqueeze(centres(kept), 1), cropped), scale)
	d := b.Div(b.Apply(ir.Abs, b.Sub(sources, targets)), b.Max(scale, number(b, 1)))
	weights := b.Relu(b.Sub(number(b, 1), d))
	if p.Resample == bicubic { // Keys' kernel with a = -0.5
		near := b.Add(b.Mul(b.Mul(d, d), b.Sub(b.Mul(d, number(b, 1.5)), number(b, 2.5))), number(b, 1))
		toEdge := b.Relu(b.Sub(number(b, 2), d))
		far := b.Mul(b.Mul(toEdge, toEdge), b.Mul(b.Sub(number(b, 1), d), number(b, 0.5)))
		weights = b.Where(b.Less(d, number(b, 1)), near, far)
	}
	weights = b.Where(b.Less(sources, from), weights, number(b, 0))
	return b.Div(weights, b.Reduce(ir.Sum, weights, []int{2}, true))
}

func number(b *ir.Builder, v float64) *ir.Value { return b.Scalar(tensor.Float32, v) }
