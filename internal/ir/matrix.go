package ir

import (
	"slices"

	"github.com/tensord/tensord/tensor"
)

// MatMul multiplies by NumPy's rules: vectors count as matrices, and batches broadcast.
func (b *Builder) MatMul(x, y *Value) *Value {
	switch {
	case x.Rank() == 0 || y.Rank() == 0 || x.Shape[x.Rank()-1] != y.Shape[max(y.Rank()-2, 0)]:
		Failf("cannot multiply matrices of the shapes %v and %v", x.Shape, y.Shape)
	case y.Rank() == 1:
		return b.Squeeze(b.MatMul(x, b.Unsqueeze(y, -1)), -1)
	case x.Rank() == 1:
		return b.Squeeze(b.MatMul(b.Unsqueeze(x, 0), y), -2)
	}
	xBatch, xMatrix := x.Shape[:x.Rank()-2], x.Shape[x.Rank()-2:]
	yBatch, yMatrix := y.Shape[:y.Rank()-2], y.Shape[y.Rank()-2:]
	batch := BroadcastShapes(xBatch, yBatch)
	if yBatch.Elements() == 1 { // one matrix for the whole batch: one tall product is faster
		tall := b.Reshape(x, tensor.Shape{xBatch.Elements() * xMatrix[0], xMatrix[1]})
		return b.Reshape(b.derive(MatMul, nil, tall, b.Reshape(y, yMatrix)), append(batch, xMatrix[0], yMatrix[1]))
	}
	return b.derive(MatMul, nil, b.Broadcast(x, slices.Concat(batch, xMatrix)), b.Broadcast(y, slices.Concat(batch, yMatrix)))
}

// Conv convolves as ONNX does: x [n, c, space...] and weights [m, c/groups, kernel...] give [n, m, space...].
func (b *Builder) Conv(x, weights *Value, attr ConvAttr) *Value {
	return b.MoveAxis(b.ConvChannelsLast(b.MoveAxis(x, 1, -1), b.MoveAxis(weights, 1, -1), attr), -1, 1)
}

// ConvChannelsLast returns the Conv primitive itself.
func (b *Builder) ConvChannelsLast(x, weights *Value, attr ConvAttr) *Value {
	return b.derive(Conv, attr, x, weights)
}

// MatrixOps counts the multiplications and additions of a value's matrix products, or the steps of its trees.
func (v *Value) MatrixOps() float64 {
	outputs := 2 * float64(v.Elements())
	switch v.Op {
	case MatMul, IntMatMul:
		return outputs * float64(v.Args[0].Shape[v.Rank()-1])
	case Conv, IntConv:
		return outputs * float64(v.Args[1].Shape[1:].Elements())
	case Attention:
		return (outputs + 2*float64(v.Args[0].Elements())) * float64(keysVisited(v))
	case PagedAttention: // lengths are data, so only a query's own key is sure
		return 2 * outputs
	case Recurrent:
		x := v.Args[RecurrentX]
		return 2 * float64(x.Shape[:2].Elements()) * float64(v.Args[RecurrentW].Elements()+v.Args[RecurrentR].Elements())
	case Forest:
		return forestOps(v)
	case Loop:
		return v.overRounds((*Value).MatrixOps)
	case Native:
		return v.Attr.(NativeAttr).MatrixOps
	default:
		return 0
	}
}

// Decompose spells old, a primitive that stays whole, with simpler
// primitives over args. It is how a backend is complete before it is fast.
func (b *Builder) Decompose(old *Value, args ...*Value) *Value {
	switch old.Op {
	case Softmax:
		powers := b.Apply(Exp, b.belowLargest(args[0], -1))
		return b.Div(powers, b.Reduce(Sum, powers, []int{-1}, true))
	case Norm:
		return b.decomposeNorm(args[0], args[1], old.Attr.(NormAttr))
	case Rotary:
		return b.decomposeRotary(args[0], args[1], args[2], old.Attr.(RotaryAttr))
	case Recurrent:
		return b.decomposeRecurrent(args, old.Attr.(RecurrentAttr))
	case PagedAttention:
		return b.decomposePaged(args, old.Attr.(PagedAttr))
	case Sample:
		return b.decomposeSample(args[0], args[1])
	case IntMatMul, IntConv:
		return b.decomposeIntProduct(old, args)
	case Dequantize:
		attr := old.Attr.(DequantizeAttr)
		return b.scaled(b.unpacked(args[0], old.Shape, attr.Bits), args[1], args[2], attr.Block)
	case Conv:
		return b.decomposeConv(args[0], args[1], old.Attr.(ConvAttr), old.Shape)
	default:
		return b.decomposeAttention(args, old.Attr.(AttentionAttr))
	}
}

func (b *Builder) decomposeConv(x, weights *Value, attr ConvAttr, shape tensor.Shape) *Value {
	last := x.Rank() - 1
	kernel, channels, filters := weights.Shape[1:last], weights.Shape[last], shape[last]/attr.Groups
	edges := func(space []int) []int { return slices.Concat([]int{0}, space, []int{0}) }
	x = b.Pad(x, edges(attr.Before), edges(attr.After), b.Scalar(x.DType, 0))
	x = b.Reshape(x, slices.Concat(x.Shape[:last], tensor.Shape{attr.Groups, channels}))
	// [n, space..., groups, kernel..., channels]
	patches := b.MoveAxis(b.Windows(x, 1, kernel, attr.Strides, attr.Dilations), last+1, -1)
	if channels == 1 && attr.Groups > 1 { // depthwise: too thin for a matrix product
		weights = b.Reshape(weights, slices.Concat(tensor.Shape{attr.Groups, filters}, weights.Shape[1:]))
		products := b.Mul(b.Widen(b.Unsqueeze(patches, last+1)), b.Widen(weights))
		return b.Cast(b.Reshape(b.Reduce(Sum, products, AllAxes(products.Rank())[last+2:], false), shape), x.DType)
	}
	depth := kernel.Elements() * channels
	rows := b.Reshape(b.MoveAxis(patches, last, 0), tensor.Shape{attr.Groups, shape[:last].Elements(), depth})
	columns := b.Transpose(b.Reshape(weights, tensor.Shape{attr.Groups, filters, depth}), 0, 2, 1)
	return b.Reshape(b.Transpose(b.MatMul(rows, columns), 1, 0, 2), shape)
}
