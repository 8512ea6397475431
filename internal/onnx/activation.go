package onnx

import (
	"math"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var activationLowerings = map[string]lowering{
	"Celu": lowerActivation, "Elu": lowerActivation, "HardSigmoid": lowerActivation, "HardSwish": lowerActivation,
	"LeakyRelu": lowerActivation, "Mish": lowerActivation, "Relu": lowerActivation, "Selu": lowerActivation,
	"Shrink": lowerActivation, "Sigmoid": lowerActivation, "Softplus": lowerActivation, "Softsign": lowerActivation,
	"Swish": lowerActivation, "ThresholdedRelu": lowerActivation,

	"Dropout":    lowerDropout,
	"GeGLU":      gated(gelu),
	"Gelu":       lowerGelu,
	"SwiGLU":     gated(func(b *ir.Builder, n *call, x *ir.Value) *ir.Value { return swish(b, x, n.float("alpha", 1), 0) }),
	"Hardmax":    acrossRows(hardmax),
	"LogSoftmax": acrossRows((*ir.Builder).LogSoftmax),
	"PRelu":      lowerPRelu,
	"Softmax":    acrossRows((*ir.Builder).Softmax),
}

// activation is an elementwise function with up to two settings. Recurrent and fused operators name them too.
type activation struct {
	formula  func(b *ir.Builder, x *ir.Value, first, second float64) *ir.Value
	settings []setting
}

type setting struct {
	name      string
	otherwise float64
}

var activations = map[string]activation{
	"Affine":          {affine, []setting{{"alpha", 1}, {"beta", 0}}},
	"Celu":            {celu, []setting{{"alpha", 1}}},
	"Clip":            {clamp, []setting{{"min", math.Inf(-1)}, {"max", math.Inf(1)}}},
	"Elu":             {elu, []setting{{"alpha", 1}}},
	"HardSigmoid":     {hardSigmoid, []setting{{"alpha", 0.2}, {"beta", 0.5}}},
	"HardSwish":       fixed(func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Mul(x, hardSigmoid(b, x, 1.0/6, 0.5)) }),
	"LeakyRelu":       {leakyRelu, []setting{{"alpha", 0.01}}},
	"Mish":            fixed(func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Mul(x, b.Apply(ir.Tanh, softplus(b, x))) }),
	"Relu":            fixed((*ir.Builder).Relu),
	"ScaledTanh":      {scaledTanh, []setting{{"alpha", 1}, {"beta", 1}}},
	"Selu":            {selu, []setting{{"alpha", 1.67326319217681884765625}, {"gamma", 1.05070102214813232421875}}},
	"Shrink":          {shrink, []setting{{"lambd", 0.5}, {"bias", 0}}},
	"Sigmoid":         fixed(func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Apply(ir.Sigmoid, x) }),
	"Softplus":        fixed(softplus),
	"Softsign":        fixed(func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Div(x, plus(b, b.Apply(ir.Abs, x), 1)) }),
	"Swish":           {swish, []setting{{"alpha", 1}}},
	"Tanh":            fixed(func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Apply(ir.Tanh, x) }),
	"ThresholdedRelu": {thresholdedRelu, []setting{{"alpha", 1}}},
}

func fixed(formula func(*ir.Builder, *ir.Value) *ir.Value) activation {
	return activation{formula: func(b *ir.Builder, x *ir.Value, _, _ float64) *ir.Value { return formula(b, x) }}
}

// bind returns the function for the settings that choose gives, which it asks for in order.
func (a activation) bind(b *ir.Builder, choose func(i int, s setting) float64) func(*ir.Value) *ir.Value {
	var chosen [2]float64
	for i, s := range a.settings {
		chosen[i] = choose(i, s)
	}
	return func(x *ir.Value) *ir.Value { return b.Cast(a.formula(b, b.Widen(x), chosen[0], chosen[1]), x.DType) }
}

func activationNamed(name string) activation {
	a, ok := activations[name]
	if !ok {
		unsupportedf("the activation %s is not supported", quote(name))
	}
	return a
}

func lowerActivation(b *ir.Builder, n *call) *ir.Value {
	x, name := n.in(0), n.node.operator.Name
	if name == "Relu" { // exact in any dtype
		return b.Relu(x)
	}
	if name == "Shrink" && x.DType.IsInteger() {
		return b.Cast(shrink(b, asFloat(b, x), n.float("lambd", 0.5), n.float("bias", 0)), x.DType)
	}
	if !x.DType.IsFloat() {
		ir.Failf("it takes floats, not %v", x.DType)
	}
	return activations[name].bind(b, func(_ int, s setting) float64 { return n.float(s.name, s.otherwise) })(x)
}

func affine(b *ir.Builder, x *ir.Value, alpha, beta float64) *ir.Value {
	return plus(b, times(b, x, alpha), beta)
}

// belowZero returns x, with the replacement where x is negative.
func belowZero(b *ir.Builder, x, replacement *ir.Value) *ir.Value {
	return b.Where(b.Less(x, like(b, x, 0)), replacement, x)
}

func celu(b *ir.Builder, x *ir.Value, alpha, _ float64) *ir.Value {
	return belowZero(b, x, times(b, b.Apply(ir.Expm1, over(b, x, alpha)), alpha))
}

func elu(b *ir.Builder, x *ir.Value, alpha, _ float64) *ir.Value {
	return belowZero(b, x, times(b, b.Apply(ir.Expm1, x), alpha))
}

func selu(b *ir.Builder, x *ir.Value, alpha, gamma float64) *ir.Value {
	return times(b, elu(b, x, alpha, 0), gamma)
}

func hardSigmoid(b *ir.Builder, x *ir.Value, alpha, beta float64) *ir.Value {
	return clamp(b, affine(b, x, alpha, beta), 0, 1)
}

func leakyRelu(b *ir.Builder, x *ir.Value, alpha, _ float64) *ir.Value {
	return belowZero(b, x, times(b, x, alpha))
}

func scaledTanh(b *ir.Builder, x *ir.Value, alpha, beta float64) *ir.Value {
	return times(b, b.Apply(ir.Tanh, times(b, x, beta)), alpha)
}

func shrink(b *ir.Builder, x *ir.Value, lambda, bias float64) *ir.Value {
	above := orZero(b, b.Less(like(b, x, lambda), x), plus(b, x, -bias))
	return b.Where(b.Less(x, like(b, x, -lambda)), plus(b, x, bias), above)
}

// softplus never takes the exponential of a positive number, which could overflow.
func softplus(b *ir.Builder, x *ir.Value) *ir.Value {
	return b.Add(b.Relu(x), b.Apply(ir.Log1p, b.Apply(ir.Exp, b.Apply(ir.Neg, b.Apply(ir.Abs, x)))))
}

func swish(b *ir.Builder, x *ir.Value, alpha, _ float64) *ir.Value {
	return b.Mul(x, b.Apply(ir.Sigmoid, times(b, x, alpha)))
}

func thresholdedRelu(b *ir.Builder, x *ir.Value, alpha, _ float64) *ir.Value {
	return orZero(b, b.Less(like(b, x, alpha), x), x)
}

func lowerGelu(b *ir.Builder, n *call) *ir.Value { return gelu(b, n, n.in(0)) }

func gelu(b *ir.Builder, n *call, x *ir.Value) *ir.Value {
	if n.choice("approximate", "none", "tanh") == "tanh" {
		return tanhGelu(b, x)
	}
	return b.Apply(ir.Gelu, x)
}

// gated lowers the product of an activation of input 0 with input 1.
func gated(activate func(b *ir.Builder, n *call, x *ir.Value) *ir.Value) lowering {
	return func(b *ir.Builder, n *call) *ir.Value {
		gate, x := n.in(0), n.in(1)
		if !gate.Shape.Equal(x.Shape) {
			ir.Failf("its inputs have the shapes %v and %v, which must be equal", gate.Shape, x.Shape)
		}
		return b.Cast(b.Mul(activate(b, n, b.Widen(gate)), b.Widen(x)), gate.DType)
	}
}

// tanhGelu uses (1 + tanh u)/2 = sigmoid 2u, which keeps its digits where the result is tiny.
func tanhGelu(b *ir.Builder, given *ir.Value) *ir.Value {
	x := b.Widen(given)
	twice := 2 * math.Sqrt(2/math.Pi)
	inner := b.Mul(x, affine(b, b.Mul(x, x), twice*0.044715, twice))
	return b.Cast(b.Mul(x, b.Apply(ir.Sigmoid, inner)), given.DType)
}

func lowerPRelu(b *ir.Builder, n *call) *ir.Value {
	x, slope := n.in(0), n.in(1)
	if n.opset() < 7 && slope.Rank() == 1 && x.Rank() > 1 {
		slope = along(b, slope, 1, x.Rank())
	}
	return belowZero(b, x, b.Mul(x, slope))
}

// acrossRows lowers Softmax and its kin. Before opset 13 a row was all the axes from the given one on.
func acrossRows(apply func(b *ir.Builder, x *ir.Value, axis int) *ir.Value) lowering {
	return func(b *ir.Builder, n *call) *ir.Value {
		x := n.in(0)
		if n.opset() >= 13 {
			return apply(b, x, n.axis(-1, x.Rank()))
		}
		return b.Reshape(apply(b, joinFrom(b, x, n.axis(1, x.Rank())), -1), x.Shape)
	}
}

func hardmax(b *ir.Builder, x *ir.Value, axis int) *ir.Value {
	axis = ir.Axis(axis, x.Rank())
	return b.Cast(b.Equal(b.Reduce(ir.ArgMax, x, []int{axis}, true), positionsAlong(b, x.Shape, axis)), x.DType)
}

func lowerDropout(b *ir.Builder, n *call) *ir.Value {
	x := n.in(0)
	if n.needIntOr(2, 0) != 0 && (!n.has(1) || !slices.Equal(n.needFloats(1), []float64{0})) {
		unsupportedf("it is in training mode, which draws random numbers; export the model for inference")
	}
	mask := b.Full(x.DType, x.Shape, 1)
	if n.opset() >= 10 {
		mask = b.Cast(mask, tensor.Bool)
	}
	n.set(1, mask)
	return x
}
