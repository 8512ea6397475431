package onnx

import (
	"math"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var reductionLowerings = map[string]lowering{
	"ArgMax":          position(ir.ArgMax),
	"ArgMin":          position(ir.ArgMin),
	"CumProd":         running(ir.Product),
	"CumSum":          running(ir.Sum),
	"LogCumSumExp":    lowerLogCumSumExp,
	"ReduceL1":        reduction(l1Norm),
	"ReduceL2":        reduction(l2Norm),
	"ReduceLogSum":    reduction(logSum),
	"ReduceLogSumExp": reduction(logSumExp),
	"ReduceMax":       reduction(combining(ir.Largest)),
	"ReduceMean":      reduction((*ir.Builder).Mean),
	"ReduceMin":       reduction(combining(ir.Smallest)),
	"ReduceProd":      reduction(combining(ir.Product)),
	"ReduceSum":       reduction(combining(ir.Sum)),
	"ReduceSumSquare": reduction(sumOfSquares),

	"NegativeLogLikelihoodLoss": lowerNegativeLogLikelihoodLoss,
	"SoftmaxCrossEntropyLoss":   lowerSoftmaxCrossEntropyLoss,
}

// reducer may answer in a wider dtype than x's.
type reducer func(b *ir.Builder, x *ir.Value, axes []int, keepDims bool) *ir.Value

func reduction(reduce reducer) lowering {
	return func(b *ir.Builder, n *call) *ir.Value {
		x, axes := n.in(0), n.list(1, "axes")
		if len(axes) == 0 && !n.flag("noop_with_empty_axes") {
			axes = ir.AllAxes(x.Rank())
		}
		return b.Cast(reduce(b, x, axes, n.int("keepdims", 1) != 0), x.DType)
	}
}

func combining(combine ir.Combine) reducer {
	return func(b *ir.Builder, x *ir.Value, axes []int, keepDims bool) *ir.Value {
		return b.Reduce(combine, x, axes, keepDims)
	}
}

func l1Norm(b *ir.Builder, x *ir.Value, axes []int, keepDims bool) *ir.Value {
	return b.Reduce(ir.Sum, b.Apply(ir.Abs, b.Widen(x)), axes, keepDims)
}

func sumOfSquares(b *ir.Builder, x *ir.Value, axes []int, keepDims bool) *ir.Value {
	return b.Reduce(ir.Sum, b.Mul(b.Widen(x), b.Widen(x)), axes, keepDims)
}

func l2Norm(b *ir.Builder, x *ir.Value, axes []int, keepDims bool) *ir.Value {
	return b.Apply(ir.Sqrt, sumOfSquares(b, asFloat(b, x), axes, keepDims))
}

func logSum(b *ir.Builder, x *ir.Value, axes []int, keepDims bool) *ir.Value {
	return b.Apply(ir.Log, b.Reduce(ir.Sum, asFloat(b, x), axes, keepDims))
}

func logSumExp(b *ir.Builder, x *ir.Value, axes []int, keepDims bool) *ir.Value {
	x = asFloat(b, x)
	largest := b.Reduce(ir.Largest, x, axes, true)
	shift := orZero(b, b.Less(b.Apply(ir.Abs, largest), like(b, x, math.Inf(1))), largest)
	logarithm := logSum(b, b.Apply(ir.Exp, b.Sub(x, shift)), axes, keepDims)
	return b.Add(logarithm, b.Reshape(shift, logarithm.Shape))
}

func position(combine ir.Combine) lowering {
	return func(b *ir.Builder, n *call) *ir.Value {
		x := n.in(0)
		axis, keepDims := n.axis(0, x.Rank()), n.int("keepdims", 1) != 0
		if !n.flag("select_last_index") {
			return b.Reduce(combine, x, []int{axis}, keepDims)
		}
		return b.Sub(index(b, x.Shape[axis]-1), b.Reduce(combine, b.Flip(x, axis), []int{axis}, keepDims))
	}
}

func running(combine ir.Combine) lowering {
	return func(b *ir.Builder, n *call) *ir.Value {
		x := n.in(0)
		axis := ir.Axis(n.needInt(1), x.Rank())
		if n.flag("reverse") {
			x = b.Flip(x, axis)
		}
		if n.flag("exclusive") {
			x = padAxis(b, x, axis, 1, -1, combine.Identity(x.DType).Float(0))
		}
		x = b.Scan(combine, x, axis)
		if n.flag("reverse") {
			return b.Flip(x, axis)
		}
		return x
	}
}

// lowerLogCumSumExp doubles the reach of each prefix in turn. One shift for a whole row would underflow its early prefixes.
func lowerLogCumSumExp(b *ir.Builder, n *call) *ir.Value {
	x := b.Widen(n.in(0))
	axis := n.axis(0, x.Rank())
	for reach := 1; reach < x.Shape[axis] && x.Elements() > 0; reach *= 2 {
		earlier := padAxis(b, x, axis, reach, -reach, math.Inf(-1))
		gap := orZero(b, b.Not(b.Equal(x, earlier)), b.Apply(ir.Abs, b.Sub(x, earlier))) // equal infinities have no difference
		x = b.Add(b.Max(x, earlier), b.Apply(ir.Log1p, b.Apply(ir.Exp, b.Apply(ir.Neg, gap))))
	}
	return b.Cast(x, n.in(0).DType)
}

func lowerNegativeLogLikelihoodLoss(b *ir.Builder, n *call) *ir.Value {
	return likelihoodLoss(b, n, b.Widen(n.in(0)))
}

func lowerSoftmaxCrossEntropyLoss(b *ir.Builder, n *call) *ir.Value {
	logarithms := b.LogSoftmax(b.Widen(n.in(0)), 1)
	n.set(1, b.Cast(logarithms, n.in(0).DType))
	return likelihoodLoss(b, n, logarithms)
}

func likelihoodLoss(b *ir.Builder, n *call, logarithms *ir.Value) *ir.Value {
	labels := b.Cast(n.in(1), tensor.Int64)
	counted := b.Full(tensor.Bool, labels.Shape, 1)
	if n.hasAttribute("ignore_index") {
		counted = b.Not(b.Equal(labels, index(b, n.int("ignore_index", 0))))
	}
	labels = orZero(b, counted, labels)
	weights := b.Cast(counted, logarithms.DType)
	if n.has(2) {
		weights = orZero(b, counted, b.Gather(b.Widen(n.ranked(2, 1)), labels, 0))
	}
	chosen := b.Squeeze(b.GatherElements(logarithms, b.Unsqueeze(labels, 1), 1), 1)
	loss := orZero(b, counted, b.Mul(b.Apply(ir.Neg, chosen), weights))
	switch n.choice("reduction", "mean", "sum", "none") {
	case "mean":
		loss = b.Div(sum(b, flat(b, loss), 0), sum(b, flat(b, weights), 0))
	case "sum":
		loss = sum(b, flat(b, loss), 0)
	}
	return b.Cast(loss, n.in(0).DType)
}
