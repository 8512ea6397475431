package matrix

import (
	"slices"
	"unsafe"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/tensor"
)

const floatBytes = 4

// image is a convolution's input [n, height, width, channels], read as float32 with one value all around.
type image struct {
	backend.Operand
	reader  reader
	outside float32
}

// planar returns a list that has an entry for each of one or two spatial axes, as one for two.
func planar(list []int, missing int) []int {
	return append(slices.Repeat([]int{missing}, 2-len(list)), list...)
}

func newImage(x backend.Operand, set *vec.Set) image {
	if len(x.Shape) == 3 {
		x.Shape, x.Strides = slices.Insert(slices.Clone(x.Shape), 1, 1), slices.Insert(slices.Clone(x.Strides), 1, 0)
	}
	return image{Operand: x, reader: newReader(set, x.DType, tensor.Float32)}
}

// area is a box in one image, which may reach beyond its edges.
type area struct {
	n, top, left, channel   int
	height, width, channels int
}

// region is an area in memory. Its Tile holds the pixels of the first line.
type region struct {
	vec.Tile
	line int // bytes
}

func newRegion(w *team.Worker, height, width, channels int) region {
	pixel := channels * floatBytes
	return region{vec.Tile{P: w.Temp(height * width * pixel), Row: pixel, Col: floatBytes}, width * pixel}
}

// at returns the pixels of line y from x on.
func (r region) at(y, x int) vec.Tile {
	return vec.Tile{P: unsafe.Add(r.P, y*r.line+x*r.Row), Row: r.Row, Col: r.Col}
}

func (m *image) region(r *team.Run, a area) region {
	size := m.reader.fromSize
	start := m.Offset + a.n*m.Strides[0] + a.top*m.Strides[1] + a.left*m.Strides[2] + a.channel*m.Strides[3]
	first := vec.Tile{P: unsafe.Add(r.Buffers[m.Buffer], start*size), Row: m.Strides[2] * size, Col: m.Strides[3] * size}
	return region{first, m.Strides[1] * size}
}

// holds reports whether kernels can read an area where it is.
func (m *image) holds(a area) bool {
	return m.reader.native && m.Strides[3] == 1 && a.top >= 0 && a.left >= 0 && a.top+a.height <= m.Shape[1] && a.left+a.width <= m.Shape[2]
}

// view returns an area where it is if that can be, and else copies it to room.
func (m *image) view(r *team.Run, room region, a area) region {
	if m.holds(a) {
		return m.region(r, a)
	}
	m.copy(r, room, a)
	return room
}

func (m *image) copy(r *team.Run, dst region, a area) {
	from, to := max(-a.left, 0), min(a.width, m.Shape[2]-a.left)
	fill := func(y, x, pixels int) {
		switch {
		case pixels == 0:
		case m.outside == 0:
			zero(dst.at(y, x), pixels)
		default:
			m.reader.put(dst.at(y, x), scalar(&m.outside), pixels, a.channels)
		}
	}
	for y := range a.height {
		if a.top+y < 0 || a.top+y >= m.Shape[1] || from >= to {
			fill(y, 0, a.width)
			continue
		}
		fill(y, 0, from)
		src := m.region(r, area{n: a.n, top: a.top + y, left: a.left + from, channel: a.channel})
		m.reader.read(dst.at(y, from), src.Tile, to-from, a.channels)
		if to < a.width {
			fill(y, to, a.width-to)
		}
	}
}
