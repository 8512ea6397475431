package onnx

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var normLowerings = map[string]lowering{
	"BatchNormalization":           lowerBatchNormalization,
	"GroupNormalization":           lowerGroupNormalization,
	"InstanceNormalization":        lowerInstanceNormalization,
	"LayerNormalization":           lowerLayerNormalization,
	"LpNormalization":              lowerLpNormalization,
	"LRN":                          lowerLRN,
	"MeanVarianceNormalization":    lowerMeanVarianceNormalization,
	"RMSNormalization":             lowerRMSNormalization,
	"SimplifiedLayerNormalization": lowerRMSNormalization,
}

func (n *call) epsilon() float64 { return n.float("epsilon", 1e-5) }

// scaled returns x*scale + bias in a dtype. The bias may be nil.
func scaled(b *ir.Builder, x, scale, bias *ir.Value, dtype tensor.DType) *ir.Value {
	y := addIf(b, b.Mul(x, b.Cast(scale, x.DType)), bias)
	if y.Elements() != x.Elements() {
		ir.Failf("its scale or bias does not fit shape %v", x.Shape)
	}
	return b.Cast(b.Reshape(y, x.Shape), dtype)
}

// perChannel lines a parameter up with axis 1 of x.
func perChannel(b *ir.Builder, parameter, x *ir.Value) *ir.Value {
	return b.Reshape(parameter, slices.Concat(parameter.Shape, ones(max(x.Rank()-1-parameter.Rank(), 0))))
}

func lowerBatchNormalization(b *ir.Builder, n *call) *ir.Value {
	x := b.Widen(n.in(0))
	parameter := func(i int) *ir.Value { return b.Cast(n.in(i), x.DType) }
	mean, variance := parameter(3), parameter(4)
	// Networks that standardise their weights use the batch's own statistics, in inference too.
	if n.flag("training_mode") || n.opset() < 14 && len(n.node.outputs) > 1 {
		axes, momentum := slices.Delete(ir.AllAxes(x.Rank()), ir.Axis(1, x.Rank()), 2), n.float("momentum", 0.9)
		mean = b.Mean(x, axes, false)
		deviations := b.Sub(x, perChannel(b, mean, x))
		variance = b.Mean(b.Mul(deviations, deviations), axes, false)
		for i, current := range []*ir.Value{mean, variance} {
			n.set(1+i, b.Cast(b.Add(times(b, parameter(3+i), momentum), times(b, current, 1-momentum)), n.in(3+i).DType))
		}
	}
	scale := b.Div(parameter(1), b.Apply(ir.Sqrt, plus(b, variance, n.epsilon())))
	shift := b.Sub(parameter(2), b.Mul(mean, scale))
	return scaled(b, x, perChannel(b, scale, x), perChannel(b, shift, x), n.in(0).DType)
}

func lowerInstanceNormalization(b *ir.Builder, n *call) *ir.Value {
	x := n.image(0)
	return scaled(b, b.Standardize(x, axesFrom(x, 2), n.epsilon()), perChannel(b, n.in(1), x), perChannel(b, n.in(2), x), x.DType)
}

func lowerGroupNormalization(b *ir.Builder, n *call) *ir.Value {
	x, groups := n.in(0), n.count("num_groups")
	if x.Rank() < 2 || x.Shape[1]%groups != 0 {
		ir.Failf("the channels of shape %v do not divide into %d groups", x.Shape, groups)
	}
	grouped := b.Reshape(x, tensor.Shape{x.Shape[0], groups, x.Shape[1:].Elements() / groups})
	parameter := func(i int) *ir.Value {
		p := n.ranked(i, 1)
		if p.Elements() == groups { // as opset 18 has it
			p = repeatAxis(b, p, 0, 1, x.Shape[1]/groups)
		}
		return perChannel(b, p, x)
	}
	return scaled(b, b.Reshape(b.Standardize(grouped, []int{2}, n.epsilon()), x.Shape), parameter(1), parameter(2), x.DType)
}

// inverseRMS returns 1/sqrt(mean(x*x) + epsilon) as a norm's extra output holds it.
func inverseRMS(b *ir.Builder, n *call, x *ir.Value, axes []int) *ir.Value {
	return b.Cast(b.InverseRMS(x, axes, n.epsilon()), n.dtype("stash_type", tensor.Float32))
}

func lowerLayerNormalization(b *ir.Builder, n *call) *ir.Value {
	x := b.Widen(n.in(0))
	axes := axesFrom(x, n.axis(-1, x.Rank()))
	if n.wants(1) || n.wants(2) {
		mean := b.Mean(x, axes, true)
		n.set(1, b.Cast(mean, n.dtype("stash_type", tensor.Float32)))
		n.set(2, inverseRMS(b, n, b.Sub(x, mean), axes))
	}
	return scaled(b, b.Standardize(x, axes, n.epsilon()), n.in(1), n.optional(2), n.in(0).DType)
}

func lowerRMSNormalization(b *ir.Builder, n *call) *ir.Value {
	x := b.Widen(n.in(0))
	axes := axesFrom(x, n.axis(-1, x.Rank()))
	if n.wants(1) {
		n.set(1, inverseRMS(b, n, x, axes))
	}
	return scaled(b, b.NormalizeRMS(x, axes, n.epsilon()), n.in(1), nil, n.in(1).DType)
}

func lowerMeanVarianceNormalization(b *ir.Builder, n *call) *ir.Value {
	x, axes := b.Widen(n.in(0)), n.ints("axes")
	if !n.hasAttribute("axes") {
		axes = []int{0, 2, 3}
	} else if len(axes) == 0 {
		axes = ir.AllAxes(x.Rank())
	}
	centred := b.Sub(x, b.Mean(x, axes, true))
	deviation := b.Apply(ir.Sqrt, b.Mean(b.Mul(centred, centred), axes, true))
	return b.Cast(b.Div(centred, plus(b, deviation, n.float("epsilon", 1e-9))), n.in(0).DType)
}

// divideUnlessZero returns x/divisor, and x where that is 0.
func divideUnlessZero(b *ir.Builder, x, divisor *ir.Value) *ir.Value {
	return b.Div(x, b.Where(b.Equal(divisor, like(b, x, 0)), like(b, x, 1), divisor))
}

func lowerLpNormalization(b *ir.Builder, n *call) *ir.Value {
	x := b.Widen(n.in(0))
	return b.Cast(divideUnlessZero(b, x, pNorm(b, x, n.int("p", 2), []int{n.axis(-1, x.Rank())}, true)), n.in(0).DType)
}

func pNorm(b *ir.Builder, x *ir.Value, p int, axes []int, keepDims bool) *ir.Value {
	switch {
	case p < 1:
		ir.Failf("its attribute p is %d, but must be positive", p)
	case p == 1:
		return l1Norm(b, x, axes, keepDims)
	case p == 2:
		return l2Norm(b, x, axes, keepDims)
	}
	total := b.Reduce(ir.Sum, b.Apply(ir.Pow, b.Apply(ir.Abs, x), like(b, x, float64(p))), axes, keepDims)
	return b.Apply(ir.Pow, total, like(b, x, 1/float64(p)))
}

func lowerLRN(b *ir.Builder, n *call) *ir.Value {
	x, size := b.Widen(n.image(0)), n.count("size")
	squares := padAxis(b, b.Mul(x, x), 1, (size-1)/2, size/2, 0)
	nearby := sum(b, b.Windows(squares, 1, []int{size}, ones(1), ones(1)), -1)
	base := affine(b, nearby, n.float("alpha", 1e-4)/float64(size), n.float("bias", 1))
	return b.Cast(b.Div(x, b.Apply(ir.Pow, base, like(b, x, n.float("beta", 0.75)))), n.in(0).DType)
}
