package matrix

import (
	"unsafe"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/fused"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// depthwise convolves each channel with a filter of its own. An item is a box of the result.
type depthwise struct {
	x               image
	weights         Operand
	routine         func(vec.Windows)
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
	// boxInput is the elements that an item reads, unless one window is more.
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
	whole := team.RoundUp(channels, d.lanes)
	src := d.source(w, area{
		n: item, top: top*d.window.strides[0] - d.window.before[0], left: left*d.window.strides[1] - d.window.before[1], channel: channel,
		height: d.window.reach(0, lines), width: d.window.reach(1, pixels), channels: channels,
	})
	call := vec.Windows{Weights: d.weights.Matrix(w.Run, 0).From(0, channel).P, Channels: whole}
	sums, out := newRegion(w, 1, pixels, whole).Tile, d.out.open(w)
	direct := out.direct != nil && out.direct.residual == nil && whole == channels
	if direct {
		call.Bias, call.Relu = out.term(out.direct.bias, channel), out.direct.relu
	}
	taps := d.window.kernel[0] * d.window.kernel[1]
	call.Taps = unsafe.Slice((*vec.Tap)(w.Temp(taps*int(unsafe.Sizeof(vec.Tap{})))), taps)
	for y := range lines {
		row := (item*d.shape[1]+top+y)*d.shape[2] + left
		if direct {
			d.line(call, out.at(row, channel), &src, y, pixels)
		} else {
			d.line(call, sums, &src, y, pixels)
			out.put(sums, row, channel, pixels, channels)
		}
	}
}

// source is pixels that the routine can read, with zeros thought to lie all around.
type source struct {
	region
	height, width int
	// top and left are where a box's first window starts.
	top, left int
}

// source returns the image where it is, or a copy of the area if it is not whole vectors of float32.
func (d *depthwise) source(w *team.Worker, a area) source {
	whole := team.RoundUp(a.channels, d.lanes)
	if d.x.reader.native && d.x.Strides[3] == 1 && whole == a.channels {
		return source{d.x.region(w.Run, area{n: a.n, channel: a.channel}), d.x.Shape[1], d.x.Shape[2], a.top, a.left}
	}
	room := newRegion(w, a.height, a.width, whole)
	if whole > a.channels { // what is left there might be subnormal, and so slow
		zero(room.Tile, a.height*a.width)
	}
	d.x.copy(w.Run, room, a)
	return source{region: room, height: a.height, width: a.width}
}

// line computes a line of a box. Windows that reach beyond its ends go one by one, each with the taps that are inside.
func (d *depthwise) line(call vec.Windows, dst vec.Tile, src *source, y, pixels int) {
	kernel, strides, dilations := d.window.kernel, d.window.strides, d.window.dilations
	top, weightRow := src.top+y*strides[0], d.weights.Strides[0]*floatBytes
	firstY, endY := fused.Within(top, dilations[0], src.height, 0, kernel[0])
	firstInside, endInside := fused.Within(src.left, strides[1], src.width-d.window.reach(1, 1)+1, 0, pixels)
	call.X, call.DstStep, call.XStep = src.P, dst.Row, strides[1]*src.Row
	for x := 0; x < pixels; x += call.Pixels {
		left := src.left + x*strides[1]
		firstX, endX := fused.Within(left, dilations[1], src.width, 0, kernel[1])
		call.Dst, call.Pixels, call.Taps = dst.From(x, 0).P, 1, call.Taps[:0]
		if x == firstInside && x < endInside {
			call.Pixels = endInside - x
		}
		for i := firstY; i < endY; i++ {
			for j := firstX; j < endX; j++ {
				offset := (top+i*dilations[0])*src.line + (left+j*dilations[1])*src.Row
				call.Taps = append(call.Taps, vec.Tap{X: offset, Weight: (i*kernel[1] + j) * weightRow})
			}
		}
		d.routine(call)
	}
}
