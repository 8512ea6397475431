package codegen

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// tileK is the K of one stage of gemm_sm90.cu: a row of 128 bytes.
const tileK = 64

// window is the Params of a Native product whose left operand is an image
// [n, height, width, channels]. Each array holds the height's figure, then the width's.
type window struct{ Taps, Strides, Dilations, Before, After [2]int }

var pointwise = window{Taps: [2]int{1, 1}, Strides: [2]int{1, 1}, Dilations: [2]int{1, 1}}

func prepareGemmSM90(_ *Target, b *ir.Builder, p problem) *ir.Value {
	old, x, weights := p.Value, p.args[0], p.args[1]
	const mostElements = 1 << 31 // TMA's coordinates have 32 bits
	columns := old.Shape[old.Rank()-1]
	if !old.DType.IsHalf() || !weights.IsConstant() || x.IsConstant() ||
		columns < 8 || weights.Elements()/columns < 16 || max(x.Elements(), weights.Elements()) >= mostElements {
		return nil
	}
	attr := ir.NativeAttr{Name: "gemm_sm90", MatrixOps: old.MatrixOps()}
	if old.Op == ir.MatMul {
		if old.Rank() != 2 {
			return nil
		}
		return b.Native(attr, old.DType, old.Shape, alignedAndPadded(b, x), packWeights(b, b.Transpose(weights, 1, 0)))
	}

	w, ok := windowOf(old)
	if !ok {
		return nil
	}
	if old.Rank() == 3 {
		x, weights = b.Unsqueeze(x, 1), b.Unsqueeze(weights, 1)
	}
	if x.Shape[3] <= 16 && w.Taps[1] > 1 && w.Dilations == pointwise.Dilations {
		x, weights, w = widenPixels(b, x, weights, w)
	}
	if w == pointwise {
		if rows := b.Reshape(x, tensor.Shape{-1, x.Shape[3]}); rows.Op != ir.View || rows.Args[0].Op != ir.View {
			return b.Native(attr, old.DType, old.Shape, alignedAndPadded(b, rows), packWeights(b, weights))
		}
	}
	attr.Params = w
	if !w.fitsTMA() {
		return nil
	}
	return b.Native(attr, old.DType, old.Shape, alignedAndPadded(b, x), packWeights(b, weights))
}

// windowOf describes a convolution over one or two axes, without groups.
func windowOf(conv *ir.Value) (window, bool) {
	attr, w := conv.Attr.(ir.ConvAttr), pointwise
	if attr.Groups > 1 || conv.Rank() != 3 && conv.Rank() != 4 {
		return w, false
	}
	first := 4 - conv.Rank()
	copy(w.Taps[first:], conv.Args[1].Shape[1:])
	copy(w.Strides[first:], attr.Strides)
	copy(w.Dilations[first:], attr.Dilations)
	copy(w.Before[first:], attr.Before)
	copy(w.After[first:], attr.After)
	return w, true
}

// reach returns how far a window's last tap lies from its first.
func (w window) reach(axis int) int { return (w.Taps[axis] - 1) * w.Dilations[axis] }

// fitsTMA checks the few bits that a tensor map has for strides and corners.
func (w window) fitsTMA() bool {
	for axis := range 2 {
		if w.Strides[axis] > 8 || max(w.Before[axis], w.After[axis], w.reach(axis)) > 127 {
			return false
		}
	}
	return true
}

// widenPixels restates a convolution over few channels, which would leave most of each K tile
// empty. The rows of one stride become channels, and a window's whole width one pixel.
// Taps that this adds have zero weights, so a value that is not finite spreads a little further.
func widenPixels(b *ir.Builder, x, weights *ir.Value, w window) (_, _ *ir.Value, _ window) {
	images, channels, filters := x.Shape[0], x.Shape[3], weights.Shape[0]
	band, stride := w.Strides[0], w.Strides[1]
	for channels*band*stride%8 != 0 {
		channels++
	}
	windows := func(axis int) int {
		return (x.Shape[1+axis]+w.Before[axis]+w.After[axis]-w.Taps[axis])/w.Strides[axis] + 1
	}
	taps := ceilDiv(w.Taps[0], band)
	bands, width := windows(0)+taps-1, roundUp((windows(1)-1)*stride+w.Taps[1], stride)

	inBands := func(v *ir.Value) *ir.Value {
		return b.Transpose(b.Reshape(v, tensor.Shape{v.Shape[0], -1, band, v.Shape[2], channels}), 0, 1, 3, 2, 4)
	}
	banded := b.Copy(inBands(padTo(b, x, []int{0, w.Before[0], w.Before[1], 0}, tensor.Shape{images, bands * band, width, channels})))
	pixel := band * channels
	overlapping := b.View(banded, tensor.Shape{images, bands, windows(1), w.Taps[1] * pixel},
		ir.Layout{Strides: []int{bands * width * pixel, width * pixel, stride * pixel, 1}})
	weights = inBands(padTo(b, weights, make([]int, 4), tensor.Shape{filters, taps * band, w.Taps[1], channels}))
	w = pointwise
	w.Taps[0] = taps
	return overlapping, b.Reshape(weights, tensor.Shape{filters, taps, 1, -1}), w
}

// padTo surrounds x with zeros, or cuts its end off. It pads beneath a cast, which then needs no kernel of its own.
func padTo(b *ir.Builder, x *ir.Value, before []int, shape tensor.Shape) *ir.Value {
	if source, l := x.Source(); source.Op == ir.Cast && source.Args[0].Op == ir.Input {
		return b.Cast(padTo(b, b.View(source.Args[0], x.Shape, l), before, shape), x.DType)
	}
	after := make([]int, x.Rank())
	for axis := range after {
		after[axis] = shape[axis] - x.Shape[axis] - before[axis]
	}
	return b.Pad(x, before, after, b.Scalar(x.DType, 0))
}

// padAxis appends zeros to an axis, up to a multiple of unit.
func padAxis(b *ir.Builder, x *ir.Value, axis, unit int) *ir.Value {
	shape := slices.Clone(x.Shape)
	shape[axis] = roundUp(shape[axis], unit)
	return padTo(b, x, make([]int, x.Rank()), shape)
}

// alignedAndPadded is aligned for rows of any length.
func alignedAndPadded(b *ir.Builder, x *ir.Value) *ir.Value {
	if laid := aligned(b, x); laid == x || x.Shape[x.Rank()-1]%8 == 0 {
		return laid
	}
	return aligned(b, padAxis(b, x, x.Rank()-1, 8))
}

// packWeights lays weights [columns, taps..., channels] out as [K tiles, columns, 64], and so as
// shared memory wants them: a stage's share is one block of bytes, swizzled already.
func packWeights(b *ir.Builder, weights *ir.Value) *ir.Value {
	padded := padAxis(b, padAxis(b, weights, weights.Rank()-1, tileK), 0, 32)
	columns := padded.Shape[0]
	byTiles := b.Transpose(b.Reshape(padded, tensor.Shape{columns, -1, tileK}), 1, 0, 2)
	vectors := b.Reshape(b.Copy(byTiles), tensor.Shape{-1, 32 * 8, 8})
	return b.Reshape(b.Gather(vectors, b.Weight(vectorOrder), 1), tensor.Shape{-1, columns, tileK})
}

// vectorOrder holds, for each 16 bytes of 32 packed columns, where they come from. The tensor
// cores give lane q of a quad the columns 8j+2q and 8j+2q+1, which here become 8q to 8q+7.
var vectorOrder = func() *ir.Constant {
	order := tensor.New(tensor.Int64, tensor.Shape{32 * 8})
	for i := range order.Len() {
		row, vector := i/8, i%8
		column := row%8/2*8 + row/8*2 + row%2
		order.SetInt(i, int64(column*8+(vector^row%8)))
	}
	return ir.NewWeight(order)
}()

// aligned returns x, of half precision, laid out so that its rows start at multiples of 16 bytes and are dense.
func aligned(b *ir.Builder, x *ir.Value) *ir.Value {
	_, l := x.Source()
	last := x.Rank() - 1
	aligned := l.Strides[last] == 1 && l.Offset%8 == 0
	for axis, stride := range l.Strides[:last] {
		aligned = aligned && (x.Shape[axis] == 1 || stride > 0 && stride%8 == 0)
	}
	if aligned {
		return x
	}
	return b.Copy(x)
}

// denseWeights has a constant laid out in row-major order.
func denseWeights(b *ir.Builder, w *ir.Value) *ir.Value {
	if w.IsConstant() && w.Op == ir.View && !w.IsReshape() {
		return b.Copy(w)
	}
	return w
}
