package matrix

import (
	"math"
	"slices"

	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// rewritePool gives the depthwise kernel a sum or a maximum over the windows of a channels-last image, and returns nil for other reductions.
func rewritePool(b *ir.Builder, old, windows *ir.Value) *ir.Value {
	const minChannels, maxChannels, maxTaps = 8, 4096, 128 // longer sums need float64
	attr, last := old.Attr.(ir.ReduceAttr), old.Rank()-1
	if old.DType != tensor.Float32 || attr.Combine != ir.Sum && attr.Combine != ir.Largest || attr.Axes > 2 || last != attr.Axes+1 {
		return nil
	}
	source, l := unwidened(windows).Source()
	if old.Shape[last] < minChannels || old.Shape[last] > maxChannels {
		return nil
	}
	if windows.IsConstant() || l.Strides[last] != 1 || slices.Min(l.Strides) < 0 || windows.Shape[last+1:].Elements() > maxTaps {
		return nil
	}
	params := convParams{ir.ConvAttr{Before: make([]int, attr.Axes), Groups: old.Shape[last]}, windows.Shape[last+1:]}
	shape, at := slices.Clone(old.Shape), ir.Layout{Strides: slices.Clone(l.Strides[:last+1]), Offset: l.Offset}
	for i, taps := range params.Kernel {
		step, gap := l.Strides[1+i], l.Strides[last+1+i]
		pixel := gcd(step, gap)
		stride, dilation := max(step/max(pixel, 1), 1), max(gap/max(pixel, 1), 1)
		if step == 0 && old.Shape[1+i] > 1 || gap == 0 && taps > 1 || dilation > 1 { // the copy of a box would be mostly gaps
			return nil
		}
		params.Strides, params.Dilations = append(params.Strides, stride), append(params.Dilations, 1)
		shape[1+i], at.Strides[1+i] = (old.Shape[1+i]-1)*stride+taps, pixel
	}
	if !windowOf(params).fitsBox() {
		return nil
	}
	x := b.View(unwidened(source), shape, at)
	if padded := unwidened(source); isPadding(padded, attr.Combine, shape, at) {
		x, params.Before = padded.Args[0], padded.Attr.(ir.PadAttr).Before[1:last]
	}
	if attr.Combine == ir.Largest {
		return b.Native(ir.NativeAttr{Name: maxPool, Params: params}, old.DType, old.Shape, x)
	}
	channels := team.RoundUp(old.Shape[last], boxChannels)
	ones := tensor.Of(tensor.Shape{channels}, slices.Repeat([]float32{1}, channels)...)
	return b.Native(ir.NativeAttr{Name: sumPool, Params: params}, old.DType, old.Shape, x, b.Broadcast(b.Const(ones), tensor.Shape{params.Kernel.Elements(), channels}))
}

// unwidened returns the half-precision value that v is a cast of, or else v.
func unwidened(v *ir.Value) *ir.Value {
	if v.Op == ir.Cast && v.DType == tensor.Float32 && v.Args[0].DType.IsHalf() {
		return v.Args[0]
	}
	return v
}

// isPadding reports whether v only surrounds images with a pool's identity, and a view of it keeps its axes and its corner.
func isPadding(v *ir.Value, combine ir.Combine, shape tensor.Shape, at ir.Layout) bool {
	if v.Op != ir.Pad || v.Rank() != len(shape) || at.Offset != 0 || v.Args[1].Splat() == nil {
		return false
	}
	filling, last := v.Args[1].Splat().Float(0), len(shape)-1
	for axis, stride := range v.Shape.Strides() {
		isSpace := axis > 0 && axis < last
		if shape[axis] > v.Shape[axis] || shape[axis] > 1 && at.Strides[axis] != stride || !isSpace && v.Shape[axis] != v.Args[0].Shape[axis] {
			return false
		}
	}
	return combine == ir.Sum && filling == 0 || combine == ir.Largest && math.IsInf(filling, -1)
}

func gcd(x, y int) int {
	for y != 0 {
		x, y = y, x%y
	}
	return x
}
