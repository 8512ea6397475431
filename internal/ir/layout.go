package ir

import (
	"slices"

	"github.com/tensord/tensord/tensor"
)

// Layout is an affine map from the indices of some shape to one number, most
// often the position of an element. Strides may be zero or negative.
type Layout struct {
	Strides []int
	Offset  int
}

// Dense returns the row-major layout of a shape.
func Dense(shape tensor.Shape) Layout { return Layout{Strides: shape.Strides()} }

// IsDense reports whether l walks the positions 0, 1, 2... of shape in order.
func (l Layout) IsDense(shape tensor.Shape) bool {
	step := 1
	for axis := len(shape) - 1; axis >= 0; axis-- {
		if shape[axis] != 1 && l.Strides[axis] != step {
			return false
		}
		step *= shape[axis]
	}
	return l.Offset == 0
}

// Equal reports whether both layouts have the same strides and offset.
func (l Layout) Equal(other Layout) bool {
	return l.Offset == other.Offset && slices.Equal(l.Strides, other.Strides)
}

// Span returns the least and the greatest number that l yields over a shape that is not empty.
func (l Layout) Span(shape tensor.Shape) (low, high int) {
	low, high = l.Offset, l.Offset
	for axis, size := range shape {
		reach := (size - 1) * l.Strides[axis]
		low, high = low+min(reach, 0), high+max(reach, 0)
	}
	return low, high
}

// Coalesce describes the same walk with the fewest axes: it drops those of
// size 1 and joins neighbours that every layout steps through evenly.
func Coalesce(shape tensor.Shape, layouts ...Layout) (tensor.Shape, []Layout) {
	var joined tensor.Shape
	out := make([]Layout, len(layouts))
	for i, l := range layouts {
		out[i].Offset = l.Offset
	}
	for axis, size := range shape {
		if size == 1 {
			continue
		}
		last := len(joined) - 1
		even := last >= 0
		for i, l := range layouts {
			even = even && out[i].Strides[last] == l.Strides[axis]*size
		}
		if even {
			size *= joined[last]
		} else {
			last++
		}
		joined = append(joined[:last], size)
		for i, l := range layouts {
			out[i].Strides = append(out[i].Strides[:last], l.Strides[axis])
		}
	}
	return joined, out
}

// Compose chains two maps: outer, over shape, yields row-major positions in
// innerShape, and inner maps those on. It fails where the chain is not affine,
// as when a transposed matrix is flattened.
func Compose(shape tensor.Shape, outer Layout, innerShape tensor.Shape, inner Layout) (Layout, bool) {
	return compose(make([]int, len(shape)), shape, outer, innerShape, inner)
}

// compose is Compose, with the result's strides in zeros.
func compose(zeros []int, shape tensor.Shape, outer Layout, innerShape tensor.Shape, inner Layout) (Layout, bool) {
	composed := Layout{Strides: zeros, Offset: inner.Offset}
	// Each turn takes the innermost of the axes that Coalesce would leave of the inner map.
	for end, unit := len(innerShape), 1; end > 0; {
		extent, stride := 1, 0
		for ; end > 0 && (extent == 1 || innerShape[end-1] == 1 || inner.Strides[end-1] == stride*extent); end-- {
			if extent == 1 {
				stride = inner.Strides[end-1]
			}
			extent *= innerShape[end-1]
		}
		index := func(position int) int { return position / unit % extent }
		first := index(outer.Offset)
		composed.Offset += first * stride
		low, high := first, first
		for axis, size := range shape {
			if size == 1 || outer.Strides[axis] == 0 {
				continue
			}
			step := index(outer.Offset+outer.Strides[axis]) - first
			composed.Strides[axis] += step * stride
			low, high = low+min(step*(size-1), 0), high+max(step*(size-1), 0)
		}
		if low < 0 || high >= extent {
			return Layout{}, false // the index would carry into its neighbour
		}
		unit *= extent
	}
	return composed, true
}
