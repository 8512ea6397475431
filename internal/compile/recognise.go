package compile

import (
	"cmp"
	"context"
	"math"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// Recognise returns g with the primitives that it spells out made whole, as Compile would find them.
func Recognise(ctx context.Context, g *ir.Graph) (*ir.Graph, error) {
	u := &unit{ctx: ctx, graph: g}
	err := rewrite(recognise)(u)
	return u.graph, err
}

// recognise finds GELU, norms, rotary and attention as exporters spell them.
func recognise(u *unit) ir.Rule {
	if u.Unfused || !u.has(ir.Erf, ir.Softmax, ir.Attention, ir.Sqrt, ir.Pow, ir.Concat) {
		return nil
	}
	bands := bandFinder{}
	return func(b *ir.Builder, old *ir.Value, now func(*ir.Value) *ir.Value) *ir.Value {
		switch old.Op {
		case ir.Mul:
			left, right := now(old.Args[0]), now(old.Args[1])
			return cmp.Or(matchGelu(b, left, right), matchNorm(b, left, right))
		case ir.Add:
			return matchRotary(b, now(old.Args[0]), now(old.Args[1]))
		case ir.MatMul:
			weights, dropped := withoutDroppedRows(b, now(old.Args[0]))
			values := now(old.Args[1])
			if attention := matchAttention(b, weights, values); attention != nil {
				return dropRows(b, b.Reshape(b.Transpose(bands.takeBand(b, attention), 0, 2, 1, 3), old.Shape), dropped, values)
			}
		case ir.Attention:
			return bands.takeBand(b, b.Like(old, ir.Map(old.Args, now)...))
		}
		return nil
	}
}

// withNumber splits v, if it is op of a value and a constant number, into those two.
func withNumber(v *ir.Value, op ir.Op) (*ir.Value, float64, bool) {
	if v.Op != op {
		return nil, 0, false
	}
	if n := v.Args[1].Splat(); n != nil {
		return v.Args[0], n.Float(0), true
	}
	if n := v.Args[0].Splat(); n != nil && op != ir.Div {
		return v.Args[1], n.Float(0), true
	}
	return nil, 0, false
}

// scaled splits v into a value and the number, perhaps 1, that it is multiplied by.
func scaled(v *ir.Value) (*ir.Value, float64) {
	if x, n, ok := withNumber(v, ir.Mul); ok {
		return x, n
	}
	if x, n, ok := withNumber(v, ir.Div); ok {
		return x, 1 / n
	}
	return v, 1
}

// matchGelu finds x * (1 + erf(x/sqrt 2)) / 2 in the product of two values, however it is bracketed.
func matchGelu(b *ir.Builder, left, right *ir.Value) *ir.Value {
	if left.DType != tensor.Float32 {
		return nil
	}
	for _, pair := range bothWays(left, right) {
		product, other := pair[0], pair[1]
		if product.Op != ir.Mul {
			continue
		}
		var x, gate *ir.Value
		halved := false
		for _, factor := range []*ir.Value{product.Args[0], product.Args[1], other} {
			if n := factor.Splat(); n != nil {
				halved = n.Float(0) == 0.5
			} else if erf, one, ok := withNumber(factor, ir.Add); ok && one == 1 && erf.Op == ir.Erf {
				gate = erf.Args[0]
			} else {
				x = factor
			}
		}
		if !halved || x == nil || gate == nil {
			continue
		}
		if inner, n := scaled(gate); inner == x && math.Abs(n*math.Sqrt2-1) < 2e-7 {
			return b.Apply(ir.Gelu, x)
		}
	}
	return nil
}
