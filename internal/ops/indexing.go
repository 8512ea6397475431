package ops

import (
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

const withIndices = `"inputs": [[10, 20, 30], [2, 0]]`

var indexers = []*Operator{
	row("gather", "x, indices", "The entries of x at the indices along an axis, as NumPy's take", withIndices, lowerGather, firstAxis),
	row("scatter", "x, indices, values", "x with the values put at the indices along an axis; the last of equal indices wins",
		`"inputs": [[10, 20, 30], [2, 0], [1, 2]]`, lowerScatter, firstAxis),
	row("delete", "x, indices", "x without the entries at the indices, or where a bool mask holds, along an axis",
		withIndices, lowerDelete, firstAxis),
}

func lowerGather(c *call) *ir.Value {
	return c.Gather(c.first(), c.indices(c.in[1]), c.integer("axis"))
}

func lowerScatter(c *call) *ir.Value {
	as := common(c.in[0], c.in[2])
	return c.Scatter(c.convert(c.in[0], as), c.indices(c.in[1]), c.convert(c.in[2], as), c.integer("axis"), ir.Replace)
}

func lowerDelete(c *call) *ir.Value {
	x := c.first()
	axis := c.axisOf(x)
	size := x.Shape[axis]
	var kept *ir.Value
	if common(c.in[1]).DType == tensor.Bool {
		kept = c.Not(c.cast(c.in[1], tensor.Bool))
		if !kept.Shape.Equal(tensor.Shape{size}) {
			ir.Failf("a mask for axis %d of shape %v must have the shape [%d], not %v", axis, x.Shape, size, kept.Shape)
		}
	} else {
		indices := c.indices(c.in[1])
		if only := c.CheckIndex(indices, size).Splat(); only != nil { // one known place needs no count from the device
			at := int(only.Int(0))
			return c.Concat(axis, c.Slice(x, axis, 0, at, 1), c.Slice(x, axis, at+1, size-at-1, 1))
		}
		kept = c.Scatter(c.Full(tensor.Bool, tensor.Shape{size}, 1), indices, c.Scalar(tensor.Bool, 0), 0, ir.Replace)
	}
	if all := kept.Splat(); all != nil && all.Int(0) != 0 { // spares the count
		return x
	}
	defer c.Hold(func() []*ir.Value { return []*ir.Value{x} })()
	positions := c.Nonzero(kept)
	if positions.Elements() == size {
		return x
	}
	return c.Gather(x, positions, axis)
}
