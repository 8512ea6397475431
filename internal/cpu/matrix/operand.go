// Package matrix holds the CPU backend's matrix products, convolutions and attention.
package matrix

import (
	"unsafe"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/tensor"
)

// Operand is a stack of matrices: the last two axes of a kernel's operand.
type Operand struct {
	backend.Operand
}

// Matrix returns the nth matrix, counted in row-major order.
func (o *Operand) Matrix(r *team.Run, n int) vec.Tile {
	rowAxis, size := len(o.Shape)-2, o.DType.Size()
	start := o.Offset
	for axis := rowAxis - 1; axis >= 0 && n > 0; axis-- {
		start, n = start+n%o.Shape[axis]*o.Strides[axis], n/o.Shape[axis]
	}
	return vec.Tile{P: unsafe.Add(r.Buffers[o.Buffer], start*size), Row: o.Strides[rowAxis] * size, Col: o.Strides[rowAxis+1] * size}
}

// computedIn returns the dtype in which products of a dtype are summed.
func computedIn(dtype tensor.DType) tensor.DType {
	if dtype.IsHalf() {
		return tensor.Float32
	}
	return dtype
}

// reader brings an operand's elements into the dtype that the kernel computes in.
type reader struct {
	// native says that they have it already.
	native           bool
	fromSize, size   int
	cast, round, put vec.Unary
}

// newReader reads elements of one dtype for a product of another.
func newReader(set *vec.Set, from, product tensor.DType) reader {
	to := computedIn(product)
	r := reader{fromSize: from.Size(), size: to.Size(), cast: set.Cast(from, to), put: set.Copy(to.Size())}
	if product.IsHalf() && from != product {
		r.round = set.RoundToHalf(product)
	}
	r.native = from == to && r.round == nil
	return r
}

// inPlace reports whether the kernel can read rows of so many elements where they are.
func (r *reader) inPlace(src vec.Tile, cols int) bool {
	return r.native && (src.Col == r.size || cols == 1)
}

func (r *reader) read(dst, src vec.Tile, rows, cols int) {
	r.cast(dst, src, rows, cols)
	if r.round != nil {
		r.round(dst, dst, rows, cols)
	}
}

// rows returns src with neighbouring elements of the kernel's dtype: as it is, or copied to room.
func (r *reader) rows(room, src vec.Tile, rows, cols int) vec.Tile {
	if r.inPlace(src, cols) {
		return src
	}
	r.read(room, src, rows, cols)
	return room
}

// panelRoom is memory for a panel, and as much again for a source that is both converted and transposed.
type panelRoom struct{ panel, spare unsafe.Pointer }

// panel copies up to width columns of src, and fills the rest with zeros.
func (r *reader) panel(room panelRoom, src vec.Tile, depth, cols, width int) vec.Tile {
	dst := vec.Tile{P: room.panel, Row: width * r.size, Col: r.size}
	if cols < width {
		zero(dst, depth)
	}
	if !r.native && src.Row == r.fromSize {
		converted := vec.Tile{P: room.spare, Row: depth * r.size, Col: r.size}
		r.read(converted, src.Transposed(), cols, depth)
		r.put(dst, converted.Transposed(), depth, cols)
	} else {
		r.read(dst, src, depth, cols)
	}
	return dst
}

// tempTile returns a worker's memory as a tile. Its rows are an odd number of
// cache lines apart, so that they do not crowd into the same sets of the cache.
func tempTile(w *team.Worker, rows, cols, size int) vec.Tile {
	row := (team.Blocks(cols*size, team.CacheLine) | 1) * team.CacheLine
	return vec.Tile{P: w.Temp(rows * row), Row: row, Col: size}
}

// zero clears whole rows of a tile that has its memory to itself.
func zero(t vec.Tile, rows int) { clear(unsafe.Slice((*byte)(t.P), rows*t.Row)) }
