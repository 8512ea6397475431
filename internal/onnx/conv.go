package onnx

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var convolutionLowerings = map[string]lowering{
	"CausalConvWithState": lowerCausalConvWithState,
	"Col2Im":              lowerCol2Im,
	"Conv":                lowerConv,
	"ConvTranspose":       lowerConvTranspose,
	"DeformConv":          lowerDeformConv,
}

// kernelOf returns the spatial sizes of the weights, which kernel_shape may only repeat.
func (n *call) kernelOf(weights *ir.Value) []int {
	if stated := n.ints("kernel_shape"); len(stated) > 0 && !weights.Shape[2:].Equal(stated) {
		ir.Failf("its kernel_shape does not fit weights of shape %v", weights.Shape)
	}
	return weights.Shape[2:]
}

func (n *call) convAttr(x, weights *ir.Value) ir.ConvAttr {
	w := n.window(n.kernelOf(weights), x.Shape[2:])
	return ir.ConvAttr{Strides: w.strides, Dilations: w.dilations, Before: w.before, After: w.after, Groups: n.countOrOne("group")}
}

func convolve(b *ir.Builder, n *call, x, weights *ir.Value) *ir.Value {
	return b.Conv(x, weights, n.convAttr(x, weights))
}

// withBias adds input i, if there is one, to each channel of y.
func withBias(b *ir.Builder, n *call, i int, y *ir.Value) *ir.Value {
	// PyTorch 2.10's exporter spells "no bias" as zeros, and at times gets their number wrong.
	if !n.has(i) || n.in(i).Elements() != y.Shape[1] && isAllZeros(b, n.in(i)) {
		return y
	}
	if count := n.in(i).Elements(); count != y.Shape[1] && count != 1 {
		ir.Failf("its bias has %d values for %d channels, so the export is faulty; try another exporter or a newer one", count, y.Shape[1])
	}
	bias := b.Broadcast(flat(b, b.Cast(n.in(i), y.DType)), y.Shape[1:2])
	return channelsFirst(b, b.Add(channelsLast(b, y), bias))
}

func isAllZeros(b *ir.Builder, x *ir.Value) bool {
	t, known := b.Known(x)
	return known && !slices.ContainsFunc(t.Data, func(part byte) bool { return part != 0 })
}

func lowerConv(b *ir.Builder, n *call) *ir.Value {
	return withBias(b, n, 2, convolve(b, n, n.image(0), n.image(1)))
}

func lowerCausalConvWithState(b *ir.Builder, n *call) *ir.Value {
	x, weights := n.ranked(0, 3), n.ranked(1, 3)
	dilation := n.countOrOne("dilation")
	remembered := (weights.Shape[2] - 1) * dilation
	all := b.Concat(2, b.Broadcast(n.inOr(3, x.DType, 0), resized(x.Shape, 2, remembered)), x)
	n.set(1, b.Slice(all, 2, x.Shape[2], remembered, 1))
	if x.Shape[2] == 0 {
		return x
	}
	y := withBias(b, n, 2, b.Conv(all, weights, ir.ConvAttr{Strides: ones(1), Dilations: []int{dilation}, Before: []int{0}, After: []int{0}, Groups: x.Shape[1]}))
	if n.choice("activation", "none", "silu", "swish") == "none" {
		return y
	}
	return b.Cast(swish(b, b.Widen(y), 1, 0), y.DType)
}

func lowerCol2Im(b *ir.Builder, n *call) *ir.Value {
	columns, space := n.ranked(0, 3), n.needShape(1)
	w := n.explicitWindow(n.needShape(2), len(checkedSizes("image_shape", space, len(space), 0)))
	padded := tensor.Shape(generate(len(space), func(i int) int { return w.before[i] + space[i] + w.after[i] }))
	windows := b.Windows(b.Reshape(b.Iota(padded.Elements()), padded), 0, w.kernel, w.strides, w.dilations)
	taps := tensor.Shape(w.kernel).Elements()
	places := swapLast(b, b.Reshape(windows, tensor.Shape{-1, taps}))
	batch, channels := columns.Shape[0], columns.Shape[1]/taps
	updates := b.Reshape(b.Widen(columns), slices.Concat(tensor.Shape{batch, channels}, places.Shape))
	image := b.Scatter(b.Full(updates.DType, tensor.Shape{batch, channels, padded.Elements()}, 0), places, updates, 2, ir.Sum)
	image = b.Reshape(image, slices.Concat(tensor.Shape{batch, channels}, padded))
	for i, size := range space {
		image = b.Slice(image, 2+i, w.before[i], size, 1)
	}
	return b.Cast(image, columns.DType)
}

func lowerDeformConv(b *ir.Builder, n *call) *ir.Value {
	x, weights, offsets := b.Widen(n.ranked(0, 3, 4, 5)), b.Widen(n.image(1)), b.Widen(n.image(2))
	space, out := x.Shape[2:], offsets.Shape[2:]
	w := n.explicitWindow(n.kernelOf(weights), len(space))
	batch, channels, shifts, groups := x.Shape[0], x.Shape[1], n.countOrOne("offset_group"), n.countOrOne("group")
	taps, pixels := tensor.Shape(w.kernel).Elements(), out.Elements()

	// Each group of offsets samples its own channels, so it counts as an image of its own.
	images := b.Reshape(x, slices.Concat(tensor.Shape{batch * shifts, channels / shifts}, space))
	offsets = b.Reshape(offsets, tensor.Shape{batch * shifts, taps, len(space), pixels})
	stencil := generate(len(space), func(i int) []tap {
		if len(out) != len(space) || out[i] != (w.before[i]+space[i]+w.after[i]-w.reach(i))/w.strides[i]+1 {
			ir.Failf("its offsets of shape %v do not fit its result", n.in(2).Shape)
		}
		inKernel := b.Mul(along(b, coordinate(b, b.Iota(taps), w.kernel, i), 0, 2), index(b, w.dilations[i]))
		corner := b.Sub(b.Mul(coordinate(b, b.Iota(pixels), out, i), index(b, w.strides[i])), index(b, w.before[i]))
		return zeroPadded(b, linearTaps(b, b.Add(pick(b, offsets, 2, i), b.Cast(b.Add(inKernel, corner), x.DType))), space[i])
	})
	samples := combineAll(b, ir.Add, sampleTerms(b, images, along(b, b.Iota(batch*shifts), 0, 3), stencil))
	if n.has(4) {
		samples = b.Mul(samples, b.Reshape(b.Widen(n.in(4)), tensor.Shape{batch * shifts, taps, pixels, 1}))
	}
	depth := channels / groups * taps
	columns := b.Reshape(channelsFirst(b, samples), tensor.Shape{batch, groups, depth, pixels})
	y := b.MatMul(b.Reshape(weights, tensor.Shape{groups, -1, depth}), columns)
	return b.Cast(withBias(b, n, 3, b.Reshape(y, slices.Concat(tensor.Shape{batch, weights.Shape[0]}, out))), n.in(0).DType)
}
