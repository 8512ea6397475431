package ops

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var (
	lastAxis   = optional("axis", Integer, "-1")
	descending = optional("descending", Boolean, "false")
)

var rowOperators = []*Operator{
	row("softmax", "x", "exp(x), scaled to sum to 1 along an axis", matrix, lowerSoftmax, lastAxis),
	row("log_softmax", "x", "The logarithm of the softmax", matrix, lowerLogSoftmax, lastAxis),
	row("normalize", "x", "x / maximum(norm(x), epsilon) along an axis", matrix, lowerNormalize, lastAxis, optional("epsilon", Number, "1e-12")),
	row("layer_norm", "x, scale?, bias?", "(x - mean) / sqrt(var + epsilon) * scale + bias along an axis",
		`"inputs": [[[1, 5, 3], [4, 2, 6]], [1, 1, 2], [0, 0, 1]]`, lowerLayerNorm, lastAxis, optional("epsilon", Number, "1e-5")),
	row("cumsum", "x", "The running sum along an axis; integers give int64, or uint64 if unsigned", matrix, lowerCumsum, lastAxis),
	row("sort", "x", "The values in order along an axis; NaN counts as the largest", matrix, lowerSort, lastAxis, descending),
	row("argsort", "x", "The int64 positions of a stable sort along an axis", matrix, lowerArgsort, lastAxis, descending),
	{
		Name: "topk", Summary: "The k best values along an axis and their int64 positions, best first, ties by lower position",
		Inputs: parseInputs("x"), Attrs: []Attr{
			required("k", Integer), lastAxis, optional("largest", Boolean, "true"), optional("at_most", Boolean, "false"), optional("threshold", Number, ""),
		},
		Outputs: []string{"values", "indices"}, Example: "{" + matrix + `, "attrs": {"k": 2}}`, lower: withAttrs(lowerTopK),
	},
}

func lowerSoftmax(c *call) *ir.Value { return c.Softmax(c.firstAsFloat(), c.integer("axis")) }

func lowerLogSoftmax(c *call) *ir.Value { return c.LogSoftmax(c.firstAsFloat(), c.integer("axis")) }

func lowerNormalize(c *call) *ir.Value {
	x := c.firstAsFloat()
	wide := c.Widen(x)
	norm := c.Apply(ir.Sqrt, c.Reduce(ir.Sum, c.Mul(wide, wide), []int{c.axisOf(x)}, true))
	return c.Cast(c.Div(wide, c.Max(norm, c.Scalar(norm.DType, c.float("epsilon")))), x.DType)
}

func lowerLayerNorm(c *call) *ir.Value {
	args := c.convertAll(c.in, common(c.in...).floating())
	x, axis := args[0], c.axisOf(args[0])
	// A vector lies along the normalised axis, wherever that is.
	aligned := func(v *ir.Value) *ir.Value {
		if v.Rank() == 1 {
			v = c.Reshape(v, slices.Concat(v.Shape, slices.Repeat(tensor.Shape{1}, x.Rank()-1-axis)))
		}
		return c.Broadcast(c.Widen(v), x.Shape)
	}
	y := c.Standardize(x, []int{axis}, c.float("epsilon"))
	if scale := args[1]; scale != nil {
		y = c.Mul(y, aligned(scale))
	}
	if bias := args[2]; bias != nil {
		y = c.Add(y, aligned(bias))
	}
	return c.Cast(y, x.DType)
}

func lowerCumsum(c *call) *ir.Value { return c.Scan(ir.Sum, c.summands(), c.integer("axis")) }

func (c *call) order(x *ir.Value) *ir.Value {
	axis := c.axisOf(x)
	return c.ArgSort(x, axis, x.Shape[axis], c.attrs["descending"].flag)
}

func lowerArgsort(c *call) *ir.Value { return c.order(c.first()) }

func lowerSort(c *call) *ir.Value {
	x := c.first()
	return c.GatherElements(x, c.order(x), c.axisOf(x))
}

func lowerTopK(c *call) []*ir.Value {
	x, k := c.first(), c.integer("k")
	axis, largest := c.axisOf(x), c.attrs["largest"].flag
	if c.attrs["at_most"].flag || c.has("threshold") {
		k = min(k, x.Shape[axis])
	}
	if k < 0 || k > x.Shape[axis] {
		ir.Failf("k is %d, but must be from 0 to %d, the size of axis %d of shape %v; with at_most it may be more", k, x.Shape[axis], axis, x.Shape)
	}
	indices := c.ArgSort(x, axis, k, largest)
	best := []*ir.Value{c.GatherElements(x, indices, axis), indices}
	if !c.has("threshold") || indices.Elements() == 0 {
		return best
	}
	if indices.Elements() != k {
		ir.Failf("a threshold takes one row, since each would keep another number of values, but the shape is %v", x.Shape)
	}
	defer c.Hold(func() []*ir.Value { return best })()
	count := c.countBetter(best[0], largest)
	return ir.Map(best, func(v *ir.Value) *ir.Value { return c.Slice(v, axis, 0, count, 1) })
}

// countBetter counts the values that beat the threshold. NaN is the largest here too.
func (c *call) countBetter(values *ir.Value, largest bool) int {
	c.in = []Operand{{Value: c.Reshape(values, tensor.Shape{-1})}, {Literal: c.attrs["threshold"].number}}
	better := c.Less(c.compared(0, 1))
	if largest {
		better = c.Not(c.LessEqual(c.compared(0, 1)))
	}
	return c.NeedInts(c.Reduce(ir.Sum, c.Cast(better, tensor.Int64), []int{0}, false))[0]
}
