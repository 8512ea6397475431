package onnx

import (
	"math"
	"math/rand/v2"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

const randomFamily = "Random numbers"

var randomLowerings = map[string]lowering{
	"Bernoulli":         lowerBernoulli,
	"Multinomial":       lowerMultinomial,
	"RandomNormal":      drawing(normal),
	"RandomNormalLike":  drawing(normal),
	"RandomUniform":     drawing(uniform),
	"RandomUniformLike": drawing(uniform),
}

// freshSeed runs on the host for each request, so no plan holds its numbers, and no batch shares them.
func freshSeed([]*tensor.Tensor, func(int) error) ([]*tensor.Tensor, error) {
	return []*tensor.Tensor{tensor.Of(nil, rand.Uint64())}, nil
}

// draw returns float64 numbers between 0 and 1, and neither of those. Each is SplitMix64 of the seed and its position, so all backends agree.
func (n *call) draw(shape tensor.Shape) *ir.Value {
	b := n.scope.b
	if n.scope.repeating > 0 { // each round needs numbers of its own
		ir.Fail(ir.ErrVaries)
	}
	word := func(bits uint64) *ir.Value { return b.Const(tensor.Of(nil, bits)) }
	mix := func(x *ir.Value) *ir.Value {
		spread := func(x *ir.Value, by uint64) *ir.Value { return b.Apply(ir.Xor, x, b.Apply(ir.Shr, x, word(by))) }
		return spread(b.Mul(spread(b.Mul(spread(x, 30), word(0xbf58476d1ce4e5b9)), 27), word(0x94d049bb133111eb)), 31)
	}
	n.scope.draws++
	seed := mix(word(math.Float64bits(n.float("seed", 0)) + uint64(n.scope.draws)))
	if !n.hasAttribute("seed") {
		seed = b.OnHost(freshSeed)[0].Value
	}
	bits := mix(b.Add(b.Mul(ramp(b, tensor.Uint64, shape.Elements()), word(0x9e3779b97f4a7c15)), seed))
	return b.Reshape(affine(b, b.Cast(b.Apply(ir.Shr, bits, word(12)), tensor.Float64), 0x1p-52, 0x1p-53), shape)
}

func uniform(b *ir.Builder, n *call, shape tensor.Shape) *ir.Value {
	low := n.float("low", 0)
	return affine(b, n.draw(shape), n.float("high", 1)-low, low)
}

// normal is the Box-Muller transform.
func normal(b *ir.Builder, n *call, shape tensor.Shape) *ir.Value {
	pairs := n.draw(append(tensor.Shape{2}, shape...))
	radius := b.Apply(ir.Sqrt, times(b, b.Apply(ir.Log, pick(b, pairs, 0, 0)), -2))
	return affine(b, b.Mul(radius, b.Apply(ir.Cos, times(b, pick(b, pairs, 0, 1), 2*math.Pi))), n.float("scale", 1), n.float("mean", 0))
}

// drawing lowers an operator whose shape is an attribute, or that of its input.
func drawing(distribution func(*ir.Builder, *call, tensor.Shape) *ir.Value) lowering {
	return func(b *ir.Builder, n *call) *ir.Value {
		like := n.optional(0)
		if like == nil {
			like = b.Full(tensor.Float32, n.ints("shape"), 0)
		}
		return b.Cast(distribution(b, n, like.Shape), n.dtype("dtype", like.DType))
	}
}

func lowerBernoulli(b *ir.Builder, n *call) *ir.Value {
	p := n.in(0)
	return b.Cast(b.Less(n.draw(p.Shape), b.Cast(p, tensor.Float64)), n.dtype("dtype", p.DType))
}

// lowerMultinomial adds Gumbel noise to the logarithms of the weights, and takes the largest.
func lowerMultinomial(b *ir.Builder, n *call) *ir.Value {
	logits := b.Cast(n.ranked(0, 2), tensor.Float64)
	noise := n.draw(b.Full(logits.DType, tensor.Shape{logits.Shape[0], n.countOrOne("sample_size"), logits.Shape[1]}, 0).Shape)
	scores := b.Sub(b.Unsqueeze(logits, 1), b.Apply(ir.Log, b.Apply(ir.Neg, b.Apply(ir.Log, noise))))
	return b.Cast(b.Reduce(ir.ArgMax, scores, []int{2}, false), n.dtype("dtype", tensor.Int32))
}
