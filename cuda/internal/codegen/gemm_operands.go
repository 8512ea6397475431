package codegen

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// tileK is the K of one stage of gemm_sm90.cu: a row of 128 bytes.
const tileK = 64

// packedConv is the Params of a convolution for gemm_sm90.cu. With groups, a slab is as many as fill a K tile.
type packedConv struct {
	window
	SlabChannels, SlabColumns int
}

func (c packedConv) isGrouped() bool { return c.SlabColumns > 0 }

// slabPitch returns the columns that a slab has among the packed weights.
func (c packedConv) slabPitch() int { return roundUp(c.SlabColumns, 32) }

// prepareGemmSM90 packs the weights of a product, or of a convolution over one or two axes.
// A convolution that is a product of its pixels as they lie has no Params.
func prepareGemmSM90(_ *Target, b *ir.Builder, p problem) *ir.Value {
	const mostElements = 1 << 31 // TMA's coordinates have 32 bits
	x, weights := p.args[0], p.args[1]
	if !p.DType.IsHalf() || !weights.IsConstant() || x.IsConstant() || max(x.Elements(), weights.Elements()) >= mostElements {
		return nil
	}
	if isSmallAndRagged(x) {
		return nil
	}
	if p.Op == ir.MatMul {
		if p.Rank() != 2 || p.Shape[1] == 1 || p.Shape[0] == 1 && p.Shape[1] < 8 {
			return nil
		}
		return p.packedProduct(b, "gemm_sm90", nil)
	}

	w, ok := windowOf(p.Value)
	if !ok || p.Rank() > 4 || !w.fitsTMA() {
		return nil
	}
	if p.Rank() == 3 {
		x, weights = b.Unsqueeze(x, 1), b.Unsqueeze(weights, 1)
	}
	if groups := p.Attr.(ir.ConvAttr).Groups; groups > 1 {
		return prepareSlabs(b, p, w, x, weights, groups)
	}
	if w == pointwise {
		if rows := b.Reshape(x, tensor.Shape{-1, x.Shape[3]}); rows.Op != ir.View || rows.Args[0].Op != ir.View {
			return p.native(b, "gemm_sm90", nil, alignedAndPadded(b, rows), packWeights(b, weights))
		}
	}
	return p.native(b, "gemm_sm90", packedConv{window: w}, alignedAndPadded(b, x), packWeights(b, weights))
}

// packedProduct gives a MatMul to a family. All pack its weights alike, so that plans of few rows and of many share them.
func (p problem) packedProduct(b *ir.Builder, family string, params any) *ir.Value {
	return p.native(b, family, params, alignedAndPadded(b, p.args[0]), packWeights(b, b.Transpose(p.args[1], 1, 0)))
}

func prepareSlabs(b *ir.Builder, p problem, w window, x, weights *ir.Value, groups int) *ir.Value {
	channels, filters := weights.Shape[3], weights.Shape[0]/groups
	count := max(min(tileK/channels, tileK/filters, groups, mostMergedGroups), 1)
	for count > 1 && (count*channels%8 != 0 || count*filters%8 != 0) {
		count--
	}
	conv := packedConv{w, count * channels, count * filters}
	if conv.SlabChannels%8 != 0 || conv.SlabColumns%8 != 0 || x.Shape[3]%8 != 0 {
		return nil
	}
	merged := mergeGroups(b, padAxis(b, weights, 0, conv.SlabColumns), roundUp(groups, count), count)
	slabs := padAxis(b, b.Reshape(merged, tensor.Shape{ceilDiv(groups, count), conv.SlabColumns, -1}), 1, conv.slabPitch())
	return p.native(b, "gemm_sm90", conv, aligned(b, x), packWeights(b, b.Reshape(slabs, append(tensor.Shape{-1}, merged.Shape[1:]...))))
}

// isSmallAndRagged reports whether x has rows that are no whole vectors, and so few that a kernel to pad them costs more than it saves.
func isSmallAndRagged(x *ir.Value) bool { return x.Shape[x.Rank()-1]%8 != 0 && x.Elements() < 1<<12 }

// fitsTMA checks the few bits that a tensor map has for strides and corners.
func (w window) fitsTMA() bool {
	for axis := range w.Taps {
		if w.Strides[axis] > 8 || max(w.Before[axis], w.After[axis], w.reach(axis)) > 127 {
			return false
		}
	}
	return true
}

// padTo surrounds x with zeros, or cuts its end off. It pads beneath a cast, which then needs no kernel of its own.
func padTo(b *ir.Builder, x *ir.Value, before []int, shape tensor.Shape) *ir.Value {
	if source, l := x.Source(); source.Op == ir.Cast && source.Args[0].Op == ir.Input {
		return b.Cast(padTo(b, b.View(source.Args[0], x.Shape, l), before, shape), x.DType)
	}
	if shape.Equal(x.Shape) && !slices.ContainsFunc(before, func(n int) bool { return n != 0 }) {
		return x
	}
	after := make([]int, x.Rank())
	for axis := range after {
		after[axis] = shape[axis] - x.Shape[axis] - before[axis]
	}
	return b.Pad(x, before, after, b.Scalar(x.DType, 0))
}

// padAxis appends zeros to an axis, up to a multiple of unit.
func padAxis(b *ir.Builder, x *ir.Value, axis, unit int) *ir.Value {
	if x.Shape[axis]%unit == 0 && x.IsConstant() {
		return x
	}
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
	columns, kTiles := padded.Shape[0], padded.Shape[1:].Elements()/tileK
	if padded.Rank() == 4 && padded.Shape[2] > 1 { // the taps of a line come together, for a halo to serve them
		padded = b.Copy(b.Transpose(b.Reshape(padded, append(slices.Clone(padded.Shape[:3]), -1, tileK)), 0, 1, 3, 2, 4))
	}
	byTiles := b.Transpose(b.Reshape(padded, tensor.Shape{columns, kTiles, tileK}), 1, 0, 2)
	vectors := b.Reshape(b.Copy(byTiles), tensor.Shape{kTiles * columns / 32, 32 * 8, 8})
	return b.Reshape(b.Gather(vectors, b.Weight(vectorOrder), 1), tensor.Shape{kTiles, columns, tileK})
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

// aligned returns x laid out so that its rows start at multiples of 16 bytes and are dense.
func aligned(b *ir.Builder, x *ir.Value) *ir.Value {
	_, l := x.Source()
	last, vector := x.Rank()-1, 16/x.DType.Size()
	aligned := l.Strides[last] == 1 && l.Offset%vector == 0
	for axis, stride := range l.Strides[:last] {
		aligned = aligned && (x.Shape[axis] == 1 || stride > 0 && stride%vector == 0)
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
