package codegen

import (
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// narrowConv restates a convolution over few channels, which would leave most of each K tile
// empty, as one over wider pixels, and offers that to the other families. The taps that this
// adds have zero weights, so a value that is not finite spreads a little further.
var narrowConv = family{name: "narrow_conv", ops: []ir.Op{ir.Conv}, needs: mmaSync, prepare: prepareNarrowConv}

// image is a convolution over two axes, in the making.
type image struct {
	x, weights *ir.Value
	window
}

func prepareNarrowConv(t *Target, b *ir.Builder, p problem) *ir.Value {
	w, ok := windowOf(p.Value)
	c := image{p.args[0], p.args[1], w}
	if !ok || p.Rank() > 4 || p.Attr.(ir.ConvAttr).Groups > 1 || !p.DType.IsHalf() || !c.weights.IsConstant() || c.x.IsConstant() {
		return nil
	}
	if p.Rank() == 3 {
		c.x, c.weights = b.Unsqueeze(c.x, 1), b.Unsqueeze(c.weights, 1)
	}
	width := p.Shape[p.Rank()-2]
	switch channels := c.x.Shape[3]; {
	case w.Dilations != pointwise.Dilations:
		return nil
	case t.arch.has(wgmma) && c.foldsInPlace(width, 2):
		c = c.foldPixels(b, 2)
	case channels <= 16 && w.Taps[2] > 1:
		c = c.computeSeveral(b, t.pixelsAtOnce(c, width)).widenPixels(b)
	default:
		return nil
	}
	conv := b.ConvChannelsLast(c.x, c.weights, c.planar())
	return b.Reshape(t.WithoutFamily("narrow_conv").prepare(b, problem{conv, conv.Args, p.precision}), p.Shape)
}

// foldsInPlace reports whether so many neighbouring pixels are one wider pixel as they lie, and would fit a K tile or few columns.
func (c image) foldsInPlace(width, fold int) bool {
	_, l := c.x.Source()
	channels, filters := c.x.Shape[3], c.weights.Shape[0]
	return c.Strides[2] == 1 && width%fold == 0 && c.x.Shape[2]%fold == 0 && l.Strides[3] == 1 && l.Strides[2] == channels &&
		channels%8 == 0 && filters%8 == 0 && channels*fold <= tileK && filters*fold <= 192 && c.Taps[2] <= 3 && (channels > 16 || c.Taps[2] == 1)
}

// foldPixels makes one pixel of each fold neighbours, in the image and in the result.
func (c image) foldPixels(b *ir.Builder, fold int) image {
	width := c.x.Shape[2] + c.Before[2] + c.After[2] - c.reach(2)
	c = c.computeSeveral(b, fold)
	before := ceilDiv(c.Before[2], fold)
	shift := before*fold - c.Before[2]
	taps := ceilDiv(shift+c.Taps[2], fold)
	shape := c.weights.Shape
	padded := padTo(b, c.weights, []int{0, 0, shift, 0}, tensor.Shape{shape[0], shape[1], taps * fold, shape[3]})
	c.weights = b.Reshape(padded, tensor.Shape{shape[0], shape[1], taps, -1})
	c.x = b.Reshape(c.x, tensor.Shape{c.x.Shape[0], c.x.Shape[1], -1, fold * shape[3]})
	c.Taps[2], c.Strides[2], c.Before[2], c.After[2] = taps, 1, before, width/fold+taps-1-before-c.x.Shape[2]
	return c
}

// pixelsAtOnce returns how many neighbouring results a widened pixel should serve.
func (t *Target) pixelsAtOnce(c image, width int) int {
	filters, best := c.weights.Shape[0], 1
	for count := 2; t.arch.has(wgmma) && width%count == 0 && filters%8 == 0 && count*filters <= 128; count *= 2 {
		stride := count * c.Strides[2]
		if (c.Taps[2]+stride-c.Strides[2])*c.Strides[1]*c.paddedChannels(stride) <= tileK {
			best = count
		}
	}
	return best
}

// computeSeveral has each window yield count neighbouring pixels of the result, as channels.
func (c image) computeSeveral(b *ir.Builder, count int) image {
	shape, stride := c.weights.Shape, c.Strides[2]
	spread := (count - 1) * stride
	padded := padTo(b, c.weights, []int{0, 0, spread, 0}, tensor.Shape{shape[0], shape[1], shape[2] + 2*spread, shape[3]})
	shifted := b.View(padded, tensor.Shape{count, shape[0], shape[1], shape[2] + spread, shape[3]},
		ir.Layout{Strides: append([]int{-stride * shape[3]}, padded.Shape.Strides()...), Offset: spread * shape[3]})
	c.weights = b.Reshape(shifted, tensor.Shape{-1, shape[1], shape[2] + spread, shape[3]})
	c.Taps[2], c.Strides[2] = shape[2]+spread, count*stride
	return c
}

// paddedChannels returns the channels with which each window of a widened image starts at a multiple of 16 bytes.
func (c image) paddedChannels(stride int) int {
	channels := c.x.Shape[3]
	for channels*c.Strides[1]*stride%8 != 0 {
		channels++
	}
	return channels
}

// widenPixels copies the image so that the rows of one stride become channels, and sees a window's whole width as one pixel.
func (c image) widenPixels(b *ir.Builder) image {
	images, filters, band, stride := c.x.Shape[0], c.weights.Shape[0], c.Strides[1], c.Strides[2]
	channels := c.paddedChannels(stride)
	windows := func(axis int) int {
		return (c.x.Shape[axis]+c.Before[axis]+c.After[axis]-c.Taps[axis])/c.Strides[axis] + 1
	}
	tapsY, tapsX := ceilDiv(c.Taps[1], band), c.Taps[2]
	for tapsX*band*channels%8 != 0 {
		tapsX++
	}
	bands, width := windows(1)+tapsY-1, roundUp((windows(2)-1)*stride+tapsX, stride)

	// The copy's vectors run along the last axis, which three channels do not fill.
	order := []int{0, 1, 3, 2, 4}
	if channels%4 != 0 {
		order = []int{0, 1, 3, 4, 2}
	}
	inBands := func(v *ir.Value) *ir.Value {
		return b.Transpose(b.Reshape(v, tensor.Shape{v.Shape[0], -1, band, v.Shape[2], channels}), order...)
	}
	banded := b.Copy(inBands(padTo(b, c.x, []int{0, c.Before[1], c.Before[2], 0}, tensor.Shape{images, bands * band, width, channels})))
	pixel := band * channels
	weights := inBands(padTo(b, c.weights, make([]int, 4), tensor.Shape{filters, tapsY * band, tapsX, channels}))
	wide := image{window: pointwise, weights: b.Reshape(weights, tensor.Shape{filters, tapsY, 1, -1})}
	wide.x = b.View(banded, tensor.Shape{images, bands, windows(2), tapsX * pixel},
		ir.Layout{Strides: []int{bands * width * pixel, width * pixel, stride * pixel, 1}})
	wide.Taps[1] = tapsY
	return wide
}
