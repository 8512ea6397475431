package compile

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
)

// The builder shares equal values. So these patterns spell what they expect, and compare it with what is there.

var lastAxis = []int{-1}

func bothWays(x, y *ir.Value) [2][2]*ir.Value { return [2][2]*ir.Value{{x, y}, {y, x}} }

// matchNorm finds a norm along the last axis, with a scale for each channel, in the product of two values.
func matchNorm(b *ir.Builder, left, right *ir.Value) *ir.Value {
	for _, pair := range bothWays(left, right) {
		normed, scale := pair[0], pair[1]
		if normed.Op == ir.Cast && normed.DType.IsHalf() {
			normed = normed.Args[0]
		}
		x, root := overRoot(b, normed)
		if x == nil || !isPerChannel(scale) || scale.Splat() != nil || !isNarrowFloat(x.DType) {
			continue
		}
		square, epsilon, ok := withNumber(root, ir.Add)
		if !ok || square != b.Mean(b.Mul(x, x), lastAxis, true) {
			continue
		}
		attr := ir.NormAttr{Epsilon: epsilon}
		if x.Op == ir.Sub && x.Args[1] == b.Broadcast(b.Mean(x.Args[0], lastAxis, true), x.Shape) {
			x, attr.Centered = x.Args[0], true
		}
		return b.Cast(b.Norm(x, scale, attr), left.DType)
	}
	return nil
}

// overRoot splits v, if it is x / sqrt(y) with one y for each row, into x and y.
func overRoot(b *ir.Builder, v *ir.Value) (x, y *ir.Value) {
	if v.Op != ir.Mul && v.Op != ir.Div || v.Rank() == 0 {
		return nil, nil
	}
	for i, pair := range bothWays(v.Args[0], v.Args[1]) {
		factor := sourceOf(pair[1])
		if factor.Rank() != v.Rank() || !slices.Equal(factor.Shape[:v.Rank()-1], v.Shape[:v.Rank()-1]) || factor.Shape[v.Rank()-1] != 1 {
			continue
		}
		switch {
		case pair[1] != b.Broadcast(factor, v.Shape):
		case v.Op == ir.Div && i == 0 && factor.Op == ir.Sqrt:
			return pair[0], factor.Args[0]
		case v.Op == ir.Mul && factor.Op == ir.Div && isNumber(factor.Args[0], 1) && factor.Args[1].Op == ir.Sqrt:
			return pair[0], factor.Args[1].Args[0]
		case v.Op == ir.Mul && factor.Op == ir.Pow && isNumber(factor.Args[1], -0.5):
			return pair[0], factor.Args[0]
		}
	}
	return nil, nil
}

// matchRotary finds x * cos + turned(x) * sin in the sum of two values.
func matchRotary(b *ir.Builder, left, right *ir.Value) *ir.Value {
	if left.Op != ir.Mul || right.Op != ir.Mul || !isNarrowFloat(left.DType) || left.Rank() == 0 || left.Shape[left.Rank()-1]%2 != 0 {
		return nil
	}
	for _, terms := range bothWays(left, right) {
		for _, turned := range bothWays(terms[1].Args[0], terms[1].Args[1]) {
			if storage(turned[0]).Op != ir.Concat {
				continue
			}
			for _, kept := range bothWays(terms[0].Args[0], terms[0].Args[1]) {
				for _, attr := range []ir.RotaryAttr{{}, {Interleaved: true}} {
					if turned[0] == quarterTurn(b, kept[0], attr) {
						return b.Rotary(kept[0], kept[1], turned[1], attr)
					}
				}
			}
		}
	}
	return nil
}

// quarterTurn makes (-b, a) of each pair (a, b).
func quarterTurn(b *ir.Builder, x *ir.Value, attr ir.RotaryAttr) *ir.Value {
	pairs := x.Shape[x.Rank()-1] / 2
	if !attr.Interleaved {
		return b.Concat(-1, b.Apply(ir.Neg, b.Slice(x, -1, pairs, pairs, 1)), b.Slice(x, -1, 0, pairs, 1))
	}
	even, odd := b.Slice(x, -1, 0, pairs, 2), b.Slice(x, -1, 1, pairs, 2)
	return b.Reshape(b.Concat(-1, b.Unsqueeze(b.Apply(ir.Neg, odd), -1), b.Unsqueeze(even, -1)), x.Shape)
}
