package matrix

import (
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// depthwise convolves each channel with a filter of its own, or pools it. An item is a box of the result.
type depthwise struct {
	x               image
	weights         *Operand // nil for a pool
	routine         func(vec.Windows)
	window          window
	shape           [4]int // of the result
	lines, pixels   int    // of a box
	channels, boxes int
	lanes           int
	out             output
	// inImage and inRoom are the taps of a window where it is, and in a copy of a box's pixels.
	inImage, inRoom []vec.Tap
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
	// bandElements of the result stay in the first-level cache until the epilogue has them.
	bandElements = 2 << 10
)

func depthwiseTakes(conv *ir.Value, p convParams) bool {
	return len(p.Kernel) <= 2 && conv.DType != tensor.Float64 && conv.Shape[conv.Rank()-1] == p.Groups && windowOf(p).fitsBox()
}

func (w window) fitsBox() bool {
	const maxWindow, maxStride = 2048, 8
	return w.reach(0, 1) <= maxWindow/w.reach(1, 1) && max(w.strides[0], w.strides[1]) <= maxStride
}

// taps lists a window's elements in a region, for weights that are so many bytes apart.
func (w window) taps(in region, weightRow int) []vec.Tap {
	taps := make([]vec.Tap, w.kernel[0]*w.kernel[1])
	for i := range taps {
		taps[i] = vec.Tap{X: i/w.kernel[1]*w.dilations[0]*in.line + i%w.kernel[1]*w.dilations[1]*in.Row, Weight: i * weightRow}
	}
	return taps
}

func newDepthwise(k *backend.Kernel, set *vec.Set) (*depthwise, error) {
	const maxPixels, enoughLines = 128, 16
	shape, last, native := k.Anchor.Shape, k.Anchor.Rank()-1, k.Anchor.Attr.(ir.NativeAttr)
	space := planar(shape[1:last], 1)
	d := &depthwise{
		x: newImage(k.Operands[0], set), window: windowOf(native.Params.(convParams)),
		shape: [4]int{shape[0], space[0], space[1], shape[last]},
		lines: 1, pixels: team.Blocks(space[1], team.Blocks(space[1], maxPixels)), lanes: set.Kernel(tensor.Float32).Lanes,
	}
	weightRow := 0
	if native.Name == maxPool {
		d.routine, d.x.outside = set.MaxPool, minusInfinity
	} else {
		d.routine, d.weights, weightRow = set.Depthwise, &Operand{k.Operands[1]}, k.Operands[1].Strides[0]*floatBytes
	}
	d.channels = min(team.RoundUp(team.Blocks(shape[last], team.Blocks(shape[last], boxChannels)), 2*d.lanes), team.RoundUp(shape[last], d.lanes))
	line := d.window.reach(1, d.pixels) * d.channels
	overlap := d.window.kernel[0] - d.window.strides[0] // the lines that two boxes both read
	for d.lines < space[0] && (d.lines < min(2*overlap, enoughLines) || d.window.reach(0, d.lines+1)*line <= boxInput) {
		d.lines++
	}
	d.lines = team.Blocks(space[0], team.Blocks(space[0], d.lines))
	d.boxes = shape[0] * team.Blocks(space[0], d.lines) * team.Blocks(space[1], d.pixels) * team.Blocks(shape[last], d.channels)
	d.inImage = d.window.taps(region{vec.Tile{Row: d.x.Strides[2] * floatBytes}, d.x.Strides[1] * floatBytes}, weightRow)
	d.inRoom = d.window.taps(region{vec.Tile{Row: d.channels * floatBytes}, line * floatBytes}, weightRow)
	prepare, ragged := newBiasedOutput, shape[last]%d.lanes != 0
	if ragged { // the routine reads and writes whole vectors
		prepare = newOutput
	}
	var err error
	d.out, err = prepare(k, d.channels, set)
	if e := d.out.direct; e != nil && (ragged || e.residual != nil) {
		d.out.direct = nil
	}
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
	src, taps := d.source(w, area{
		n: item, top: top*d.window.strides[0] - d.window.before[0], left: left*d.window.strides[1] - d.window.before[1], channel: channel,
		height: d.window.reach(0, lines), width: d.window.reach(1, pixels), channels: channels,
	})
	out := d.out.open(w)
	call := vec.Windows{
		Bias: out.term(out.bias, channel), XStep: d.window.strides[1] * src.Row, Pixels: pixels, Channels: team.RoundUp(channels, d.lanes), Taps: taps,
	}
	if d.weights != nil {
		call.Weights = d.weights.Matrix(w.Run, 0).From(0, channel).P
	}
	if out.direct != nil {
		call.Bias, call.Relu = out.term(out.direct.bias, channel), out.direct.relu
	}
	band := 1 // the lines that go through the epilogue at once
	if pixels == d.shape[2] {
		band = max(bandElements/(pixels*call.Channels), 1)
	}
	sums := newRegion(w, band, pixels, call.Channels).Tile
	for y := 0; y < lines; y += band {
		row, count := (item*d.shape[1]+top+y)*d.shape[2]+left, min(band, lines-y)
		dst := sums
		if out.direct != nil {
			dst = out.at(row, channel)
		}
		for i := range count {
			call.Dst, call.DstStep, call.X = dst.From(i*pixels, 0).P, dst.Row, src.at((y+i)*d.window.strides[0], 0).P
			d.routine(call)
		}
		if out.direct == nil {
			out.put(sums, row, channel, count*pixels, channels)
		}
	}
}

// source returns an area where it is, or a copy if it reaches beyond the image or is not whole vectors of float32.
func (d *depthwise) source(w *team.Worker, a area) (region, []vec.Tap) {
	ragged := a.channels%d.lanes != 0
	if !ragged && d.x.holds(a) {
		return d.x.region(w.Run, a), d.inImage
	}
	width := d.window.reach(1, d.pixels)
	room := newRegion(w, a.height, width, d.channels)
	if ragged { // what is left there might be subnormal, and so slow
		zero(room.Tile, a.height*width)
	}
	d.x.copy(w.Run, room, a)
	return room, d.inRoom
}
