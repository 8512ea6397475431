package ops

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
)

var (
	firstAxis = optional("axis", Integer, "0")
	firstAxes = optional("axis", Integers, "0")
)

var movements = []*Operator{
	row("concat", "parts...", "The parts joined along an axis", twoVectors, lowerConcat, firstAxis),
	row("stack", "parts...", "The parts joined along a new axis", twoVectors, lowerStack, firstAxis),
	row("squeeze", "x", "x without the given axes of size 1", `"inputs": [[[1, 2, 3]]]`, lowerSqueeze, firstAxes),
	row("unsqueeze", "x", "x with new axes of size 1", positiveRow, lowerUnsqueeze, firstAxes),
	row("slice", "x", "x[start:stop:step] along an axis, as in Python", matrix+`, "attrs": {"start": 1, "axis": 1}`, lowerSlice,
		optional("start", Integer, ""), optional("stop", Integer, ""), optional("step", Integer, "1"), firstAxis),
	row("reshape", "x", "The values in another shape, of which one size may be -1", matrix+`, "attrs": {"shape": [3, -1]}`,
		lowerReshape, required("shape", Integers)),
	row("transpose", "x", "x with its axes in the given order, or else reversed", matrix, lowerTranspose, optional("axes", Integers, "")),
	row("cast", "x", "x in another dtype; fractions are cut off, and integers wrap", signedRow+`, "attrs": {"dtype": "int32"}`,
		lowerCast, required("dtype", DType)),
	row("copy", "x", "x as it is; stored from another device, it moves there", positiveRow, (*call).first),
}

func lowerConcat(c *call) *ir.Value { return c.Concat(c.integer("axis"), c.promoted()...) }

func lowerStack(c *call) *ir.Value {
	parts, axis := c.promoted(), c.integer("axis")
	return c.Concat(axis, ir.Map(parts, func(part *ir.Value) *ir.Value {
		if !part.Shape.Equal(parts[0].Shape) {
			ir.Failf("the parts must have one shape, but have %v and %v", parts[0].Shape, part.Shape)
		}
		return c.Unsqueeze(part, axis)
	})...)
}

func lowerSqueeze(c *call) *ir.Value { return c.Squeeze(c.first(), c.attrs["axis"].ints...) }

func lowerUnsqueeze(c *call) *ir.Value { return c.Unsqueeze(c.first(), c.attrs["axis"].ints...) }

func lowerSlice(c *call) *ir.Value {
	x, step := c.first(), c.integer("step")
	axis := c.axisOf(x)
	size := x.Shape[axis]
	if step == 0 {
		ir.Failf("the step must not be 0")
	}
	step = min(max(step, -size-1), size+1) // any longer one takes the same, and could overflow
	// Going backwards, both ends lie one place earlier.
	low, high, start, stop := 0, size, 0, size
	if step < 0 {
		low, high, start, stop = -1, size-1, size-1, -1
	}
	bound := func(name string, otherwise int) int {
		if !c.has(name) {
			return otherwise
		}
		at := c.integer(name)
		if at < 0 {
			at += size
		}
		return min(max(at, low), high)
	}
	start, stop = bound("start", start), bound("stop", stop)
	return c.Slice(x, axis, start, max((stop-start+step-step/max(step, -step))/step, 0), step)
}

func lowerReshape(c *call) *ir.Value { return c.Reshape(c.first(), c.attrs["shape"].ints) }

func lowerTranspose(c *call) *ir.Value {
	x, order := c.first(), c.attrs["axes"].ints
	if !c.has("axes") {
		order = ir.AllAxes(x.Rank())
		slices.Reverse(order)
	}
	return c.Transpose(x, order...)
}

func lowerCast(c *call) *ir.Value { return c.cast(c.in[0], c.attrs["dtype"].dtype) }
