package onnx

import (
	"math"
	"slices"

	"github.com/tensord/tensord/internal/ir"
)

// window is how a convolution or a pool moves over the spatial axes.
type window struct {
	kernel, strides, dilations []int
	before, after              []int
}

// perAxis returns an attribute with count entries, none below least, which is also the default.
func (n *call) perAxis(key string, count, least int) []int {
	list := n.ints(key)
	if len(list) == 0 {
		return slices.Repeat([]int{least}, count)
	}
	return checkedSizes(key, list, count, least)
}

func checkedSizes(what string, list []int, count, least int) []int {
	if len(list) != count || count > 0 && (slices.Min(list) < least || slices.Max(list) > math.MaxInt32) {
		ir.Failf("its %s must be %d sizes of at least %d", what, count, least)
	}
	return list
}

// explicitWindow reads the attributes for a kernel over the given number of axes, all but auto_pad.
func (n *call) explicitWindow(kernel []int, axes int) window {
	pads := n.perAxis("pads", 2*axes, 0)
	return window{checkedSizes("kernel", kernel, axes, 1), n.perAxis("strides", axes, 1), n.perAxis("dilations", axes, 1), pads[:axes], pads[axes:]}
}

func (n *call) autoPad() string {
	if n.text("auto_pad", "") == "" {
		return "NOTSET"
	}
	return n.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
}

// window reads the attributes for a kernel over spatial axes of the given sizes.
func (n *call) window(kernel, space []int) window {
	w, mode := n.explicitWindow(kernel, len(space)), n.autoPad()
	for i, size := range space {
		switch mode {
		case "VALID":
			w.before[i], w.after[i] = 0, 0
		case "SAME_UPPER", "SAME_LOWER":
			w.splitPadding(i, (ceilDiv(size, w.strides[i])-1)*w.strides[i]+w.reach(i)-size, mode)
		}
	}
	return w
}

// reach returns the extent of the dilated kernel along a spatial axis.
func (w window) reach(i int) int { return (w.kernel[i]-1)*w.dilations[i] + 1 }

func (w window) splitPadding(i, total int, mode string) {
	total = max(total, 0)
	w.before[i], w.after[i] = total-total/2, total/2
	if mode == "SAME_UPPER" {
		w.before[i], w.after[i] = w.after[i], w.before[i]
	}
}

// padSpace pads the spatial axes of x [batch, space..., channels].
func padSpace(b *ir.Builder, x *ir.Value, before, after []int, filling *ir.Value) *ir.Value {
	return b.Pad(x, slices.Concat([]int{0}, before, []int{0}), slices.Concat([]int{0}, after, []int{0}), filling)
}

// slide turns x [batch, space..., channels] into [batch, windows..., channels, kernel...].
func (w window) slide(b *ir.Builder, x, filling *ir.Value) *ir.Value {
	return b.Windows(padSpace(b, x, w.before, w.after, filling), 1, w.kernel, w.strides, w.dilations)
}

// kernelAxes returns the axes that slide adds.
func (w window) kernelAxes() []int { return generate(len(w.kernel), func(i int) int { return -1 - i }) }

func channelsLast(b *ir.Builder, x *ir.Value) *ir.Value { return b.MoveAxis(x, 1, -1) }

func channelsFirst(b *ir.Builder, x *ir.Value) *ir.Value { return b.MoveAxis(x, -1, 1) }
