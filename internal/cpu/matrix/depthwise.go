package matrix

import (
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// depthwise convolves each channel with a filter of its own. An item copies the
// input of a box of the result, with its padding, so that no window is a special case.
type depthwise struct {
	x               image
	weights         Operand
	routine         vec.Depthwise
	taps            []vec.Tap
	window          window
	shape           [4]int // of the result
	lines, pixels   int    // of a box
	channels, boxes int
	lanes           int
	out             output
}

// window is a convolution's geometry in two dimensions.
type window struct{ kernel, strides, dilations, before []int }

func windowOf(p convParams) window {
	return window{planar(p.Kernel, 1), planar(p.Strides, 1), planar(p.Dilations, 1), planar(p.Before, 0)}
}

// reach returns the length of input that so many results along an axis read.
func (w window) reach(axis, results int) int {
	return (results-1)*w.strides[axis] + (w.kernel[axis]-1)*w.dilations[axis] + 1
}

const (
	boxChannels = 64
	// boxInput is the elements that an item copies, unless one window is more.
	boxInput = 16 << 10
)

func depthwiseTakes(conv *ir.Value, p convParams) bool {
	const maxWindow, maxStride = 2048, 8
	if len(p.Kernel) > 2 || conv.DType == tensor.Float64 || conv.Shape[conv.Rank()-1] != p.Groups {
		return false
	}
	w := windowOf(p)
	return w.reach(0, 1) <= maxWindow/w.reach(1, 1) && max(w.strides[0], w.strides[1]) <= maxStride
}

func newDepthwise(k *backend.Kernel, set *vec.Set) (*depthwise, error) {
	const maxPixels = 64
	shape, last := k.Anchor.Shape, k.Anchor.Rank()-1
	space := planar(shape[1:last], 1)
	d := &depthwise{
		x: newImage(k.Operands[0], set), weights: Operand{k.Operands[1]}, routine: set.Depthwise,
		window: windowOf(k.Anchor.Attr.(ir.NativeAttr).Params.(convParams)),
		shape:  [4]int{shape[0], space[0], space[1], shape[last]},
		lines:  1, pixels: team.Blocks(space[1], team.Blocks(space[1], maxPixels)), lanes: set.Kernel(tensor.Float32).Lanes,
	}
	d.channels = min(team.RoundUp(shape[last], d.lanes), boxChannels)
	line := d.window.reach(1, d.pixels) * d.channels
	for d.lines < space[0] && (d.lines < d.window.kernel[0] || d.window.reach(0, d.lines+1)*line <= boxInput) {
		d.lines++
	}
	for y := range d.window.kernel[0] {
		for x := range d.window.kernel[1] {
			position := y*d.window.dilations[0]*line + x*d.window.dilations[1]*d.channels
			d.taps = append(d.taps, vec.Tap{X: position * floatBytes, Weight: len(d.taps) * d.weights.Strides[0] * floatBytes})
		}
	}
	d.boxes = shape[0] * team.Blocks(space[0], d.lines) * team.Blocks(space[1], d.pixels) * team.Blocks(shape[last], d.channels)
	var err error
	d.out, err = newOutput(k, d.channels, set)
	return d, err
}

func (d *depthwise) Scratch() int       { return 0 }
func (d *depthwise) Launch(r *team.Run) { r.Each(d, d.boxes) }

func (d *depthwise) Do(w *team.Worker, item int) {
	next := func(axis, extent int) (first, count int) {
		boxes := team.Blocks(d.shape[axis], extent)
		first, item = item%boxes*extent, item/boxes
		return first, min(extent, d.shape[axis]-first)
	}
	channel, channels := next(3, d.channels)
	left, pixels := next(2, d.pixels)
	top, lines := next(1, d.lines)
	input := newRegion(w, d.window.reach(0, d.lines), d.window.reach(1, d.pixels), d.channels)
	whole := team.RoundUp(channels, d.lanes)
	if whole > channels { // what is left there might be subnormal, and so slow
		zero(input.Tile, d.window.reach(0, d.lines)*d.window.reach(1, d.pixels))
	}
	d.x.copy(w.Run, input, area{
		n: item, top: top*d.window.strides[0] - d.window.before[0], left: left*d.window.strides[1] - d.window.before[1], channel: channel,
		height: d.window.reach(0, lines), width: d.window.reach(1, pixels), channels: channels,
	})
	sums, weights, out := newRegion(w, 1, pixels, whole).Tile, d.weights.Matrix(w.Run, 0).From(0, channel), d.out.open(w)
	for y := range lines {
		windows := input.at(y*d.window.strides[0], 0)
		windows.Row *= d.window.strides[1]
		d.routine(sums, windows, weights, d.taps, pixels, whole)
		out.put(sums, (item*d.shape[1]+top+y)*d.shape[2]+left, channel, pixels, channels)
	}
}
