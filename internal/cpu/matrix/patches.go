package matrix

import (
	"unsafe"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/fused"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/tensor"
)

// patches is the left operand of a convolution: a row for each pixel of the
// result, holding its window's channels tap by tap. It exists a block at a time.
type patches struct {
	x backend.Operand
	convParams
	space    tensor.Shape // of the result
	channels int          // of a group
	reader   reader
	// joined says that a window's taps along the last axis follow each other in memory.
	joined bool
}

func newPatches(x backend.Operand, params convParams, result tensor.Shape, r reader) *patches {
	last := len(result) - 1
	p := &patches{x: x, convParams: params, space: result[1:last], channels: x.Shape[last] / params.Groups, reader: r}
	if x.Shape[last] == 1 { // any stride will do for a single channel
		p.x.Strides = append(x.Strides[:last:last], x.Strides[last-1]*params.Dilations[last-2])
	}
	p.joined = x.Strides[last-1]*params.Dilations[last-2] == p.channels*p.x.Strides[last]
	return p
}

// gather fills dst with the elements [k, k+depth) of a block's rows.
func (p *patches) gather(r *team.Run, dst vec.Tile, at block, k, depth int) {
	axis := len(p.space) - 1
	lineLength, stripLength := p.space[axis], p.Kernel[axis]*p.channels
	for i := 0; i < at.rows; {
		line, first := (at.row+i)/lineLength, (at.row+i)%lineLength
		pixels := min(at.rows-i, lineLength-first)
		for strip := k / stripLength; strip*stripLength < k+depth; strip++ {
			from, to := max(k-strip*stripLength, 0), min(k+depth-strip*stripLength, stripLength)
			part := dst.From(i, strip*stripLength+from-k)
			if start, inside := p.stripStart(line, strip); inside {
				start += at.batch * p.channels * p.x.Strides[axis+2]
				p.gatherStrips(r, part, start, first, pixels, from, to)
			} else {
				p.blank(part, pixels, to-from)
			}
		}
		i += pixels
	}
}

// stripStart returns the position of the image's line that a line of the result
// reads with one strip of its window, which is the taps along the last axis.
func (p *patches) stripStart(line, strip int) (start int, inside bool) {
	for axis := len(p.space) - 2; axis >= 0; axis-- {
		index := line%p.space[axis]*p.Strides[axis] + strip%p.Kernel[axis]*p.Dilations[axis] - p.Before[axis]
		if index < 0 || index >= p.x.Shape[axis+1] {
			return 0, false
		}
		start += index * p.x.Strides[axis+1]
		line, strip = line/p.space[axis], strip/p.Kernel[axis]
	}
	return p.x.Offset + start + line*p.x.Strides[0], true
}

// gatherStrips fills dst with the elements [from, to) of one strip, for some pixels of a line.
func (p *patches) gatherStrips(r *team.Run, dst vec.Tile, start, first, pixels, from, to int) {
	axis := len(p.space) - 1
	stride, dilation, size := p.Strides[axis], p.Dilations[axis], p.reader.fromSize
	pixelStep, channelStep := p.x.Strides[axis+1], p.x.Strides[axis+2]
	// column is where in the image's line the first pixel has the tap of an element.
	column := func(element int) int { return first*stride + element/p.channels*dilation - p.Before[axis] }
	inside := func(element, top, bottom int) (int, int) {
		return fused.Within(column(element), stride, p.x.Shape[axis+1], top, bottom)
	}
	take := func(top, bottom, from, to, col int) {
		position := start + (column(from)+top*stride)*pixelStep + from%p.channels*channelStep
		src := vec.Tile{P: unsafe.Add(r.Buffers[p.x.Buffer], position*size), Row: stride * pixelStep * size, Col: channelStep * size}
		p.reader.read(dst.From(top, col), src, bottom-top, to-from)
	}
	tapByTap := func(top, bottom int) {
		for element := from; element < to && top < bottom; {
			end := min((element/p.channels+1)*p.channels, to)
			upper, lower := inside(element, top, bottom)
			if upper > top || lower < bottom {
				p.blank(dst.From(top, element-from), bottom-top, end-element)
			}
			if upper < lower {
				take(upper, lower, element, end, element-from)
			}
			element = end
		}
	}
	top, bottom := inside(from, 0, pixels)
	if top, bottom = inside(to-1, top, bottom); !p.joined || top >= bottom {
		tapByTap(0, pixels)
		return
	}
	tapByTap(0, top)
	take(top, bottom, from, to, 0)
	tapByTap(bottom, pixels)
}

func (p *patches) blank(dst vec.Tile, rows, cols int) {
	for i := range rows {
		clear(unsafe.Slice((*byte)(dst.From(i, 0).P), cols*dst.Col))
	}
}
