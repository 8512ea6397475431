package onnx

import (
	"math"
	"slices"

	"github.com/tensord/tensord/internal/ir"
)

// Pools work channels-last, the layout of the convolutions around them.
var poolLowerings = map[string]lowering{
	"AveragePool":       lowerAveragePool,
	"GlobalAveragePool": lowerGlobalAveragePool,
	"GlobalLpPool":      lowerGlobalLpPool,
	"GlobalMaxPool":     lowerGlobalMaxPool,
	"LpPool":            lowerLpPool,
	"MaxPool":           lowerMaxPool,
	"MaxUnpool":         lowerMaxUnpool,
}

// poolWindow returns the window of a pool, and how much of its padding at the end is there only for ceil_mode.
func (n *call) poolWindow(x *ir.Value) (w window, overhang []int) {
	n.require("kernel_shape")
	n.image(0)
	w = n.window(n.ints("kernel_shape"), x.Shape[2:])
	overhang = make([]int, len(w.kernel))
	for i, size := range x.Shape[2:] {
		room := w.before[i] + size + w.after[i] - w.reach(i)
		// A last window that would start in the padding is left out.
		if lastStart := ceilDiv(room, w.strides[i]) * w.strides[i]; n.flag("ceil_mode") && lastStart < w.before[i]+size {
			overhang[i] = lastStart - room
			w.after[i] += overhang[i]
		}
	}
	return w, overhang
}

func lowerAveragePool(b *ir.Builder, n *call) *ir.Value { return averagePool(b, n, n.image(0)) }

func averagePool(b *ir.Builder, n *call, given *ir.Value) *ir.Value {
	w, overhang := n.poolWindow(given)
	x := channelsLast(b, b.Widen(given))
	totals := sum(b, w.slide(b, x, like(b, x, 0)), w.kernelAxes()...)
	counts := like(b, x, 1)
	for i, size := range given.Shape[2:] {
		first, end := w.before[i], w.before[i]+size
		if n.flag("count_include_pad") {
			first, end = 0, end+w.after[i]-overhang[i]
		}
		padded := w.before[i] + size + w.after[i]
		if first == 0 && end == padded {
			counts = times(b, counts, float64(w.kernel[i]))
			continue
		}
		places := b.Windows(b.Iota(padded), 0, w.kernel[i:i+1], w.strides[i:i+1], w.dilations[i:i+1])
		counted := sum(b, b.Cast(within(b, places, float64(first), float64(end-1)), x.DType), 1)
		counts = b.Mul(counts, along(b, counted, 1+i, x.Rank()))
	}
	return b.Cast(channelsFirst(b, b.Div(totals, b.Max(counts, like(b, x, 1)))), given.DType)
}

func lowerLpPool(b *ir.Builder, n *call) *ir.Value {
	w, _ := n.poolWindow(n.image(0))
	x := channelsLast(b, b.Widen(n.in(0)))
	return b.Cast(channelsFirst(b, pNorm(b, w.slide(b, x, like(b, x, 0)), n.int("p", 2), w.kernelAxes(), false)), n.in(0).DType)
}

func lowerMaxPool(b *ir.Builder, n *call) *ir.Value {
	x := n.image(0)
	w, _ := n.poolWindow(x)
	windows := w.slide(b, channelsLast(b, x), b.Const(ir.Largest.Identity(x.DType)))
	if n.wants(1) {
		n.set(1, largestPositions(b, n, w, windows))
	}
	return channelsFirst(b, b.Reduce(ir.Largest, windows, w.kernelAxes(), false))
}

// largestPositions returns where in the whole input each window's first largest element is.
func largestPositions(b *ir.Builder, n *call, w window, windows *ir.Value) *ir.Value {
	shape, nowhere := n.in(0).Shape, index(b, math.MaxInt)
	places := w.slide(b, channelsLast(b, b.Reshape(b.Iota(shape.Elements()), shape)), nowhere)
	isLargest := b.Or(b.Equal(windows, b.Reduce(ir.Largest, windows, w.kernelAxes(), true)), b.IsNaN(windows))
	found := channelsFirst(b, b.Reduce(ir.Smallest, b.Where(isLargest, places, nowhere), w.kernelAxes(), false))
	if !n.flag("storage_order") {
		return found
	}
	columnMajor, stride := b.Sub(found, b.Apply(ir.Rem, found, index(b, shape[2:].Elements()))), 1
	for axis := 2; axis < len(shape); axis++ {
		columnMajor = b.Add(columnMajor, b.Mul(coordinate(b, found, shape, axis), index(b, stride)))
		stride *= shape[axis]
	}
	return columnMajor
}

func lowerMaxUnpool(b *ir.Builder, n *call) *ir.Value {
	x := n.image(0)
	_, sizes := n.transposedWindow(n.ints("kernel_shape"), x.Shape[2:])
	shape := slices.Concat(x.Shape[:2], sizes)
	if n.has(2) { // the indices count in this shape
		shape = checkedSizes("output_shape", n.needShape(2), x.Rank(), 0)
	}
	return b.Reshape(b.Scatter(flat(b, b.Full(x.DType, shape, 0)), flat(b, n.in(1)), flat(b, x), 0, ir.Replace), shape)
}

func lowerGlobalAveragePool(b *ir.Builder, n *call) *ir.Value {
	return b.Mean(n.image(0), axesFrom(n.in(0), 2), true)
}

func lowerGlobalMaxPool(b *ir.Builder, n *call) *ir.Value {
	return b.Reduce(ir.Largest, n.image(0), axesFrom(n.in(0), 2), true)
}

func lowerGlobalLpPool(b *ir.Builder, n *call) *ir.Value {
	x := n.image(0)
	return b.Cast(pNorm(b, b.Widen(x), n.int("p", 2), axesFrom(x, 2), true), x.DType)
}
