package compile

import (
	"math"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// Recognise returns g with the primitives that it spells out made whole, as Compile would find them.
func Recognise(g *ir.Graph) (*ir.Graph, error) {
	u := &unit{graph: g}
	err := rewrite(recognise)(u)
	return u.graph, err
}

// recognise finds GELU and attention as exporters spell them.
func recognise(u *unit) ir.Rule {
	if u.Unfused || !u.has(ir.Erf, ir.Softmax) {
		return nil
	}
	return func(b *ir.Builder, old *ir.Value, now func(*ir.Value) *ir.Value) *ir.Value {
		switch old.Op {
		case ir.Mul:
			return matchGelu(b, now(old.Args[0]), now(old.Args[1]))
		case ir.MatMul:
			if attention := matchAttention(b, now(old.Args[0]), now(old.Args[1])); attention != nil {
				return b.Reshape(attention, old.Shape)
			}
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
	for _, pair := range [][2]*ir.Value{{left, right}, {right, left}} {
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

// peel looks through what keeps a stack of matrices as it is: reshapes of the
// leading axes, and casts between float32 and half precision.
func peel(v *ir.Value) *ir.Value {
	for v.Op == ir.Cast || v.IsReshape() {
		arg := v.Args[0]
		if !isNarrowFloat(arg.DType) || min(v.Rank(), arg.Rank()) < 2 || !v.Shape[v.Rank()-2:].Equal(arg.Shape[arg.Rank()-2:]) {
			break
		}
		v = arg
	}
	return v
}

func isNarrowFloat(d tensor.DType) bool { return d == tensor.Float32 || d.IsHalf() }

// matchAttention finds softmax(scale * q k' + mask) in weights, and returns its product with values.
func matchAttention(b *ir.Builder, weights, values *ir.Value) *ir.Value {
	attr := ir.AttentionAttr{}
	softmax := peel(weights)
	if softmax.Op == ir.Where && isZeroForNaN(softmax) {
		softmax, attr.ZeroMasked = peel(softmax.Args[2]), true
	}
	if softmax.Op != ir.Softmax || !isNarrowFloat(values.DType) || weights.Rank() < 3 {
		return nil
	}
	product, scale, mask := matchScores(peel(softmax.Args[0]))
	if product == nil || product.DType != values.DType {
		return nil
	}
	q, qScale := unscale(b, product.Args[0])
	k, kScale := unscale(b, product.Args[1])
	if attr.Scale = scale * qScale * kScale; !(attr.Scale > 1e-20 && attr.Scale < 1e20) {
		return nil
	}
	operands := splitHeads(b, softmax.Shape, q, b.MoveAxis(k, -1, -2), values)
	q, k, values = operands[0], operands[1], operands[2]
	if mask != nil {
		mask = b.Reshape(mask, tensor.Shape{q.Shape[0], q.Shape[1], q.Shape[2], k.Shape[2]})
	}
	k, values = dropRepeatedHeads(b, k, values)
	return b.Transpose(b.Attention(q, k, values, mask, attr), 0, 2, 1, 3)
}

// isZeroForNaN reports whether a Where is "0 if x is NaN, else x".
func isZeroForNaN(where *ir.Value) bool {
	condition, zero, x := where.Args[0], where.Args[1].Splat(), where.Args[2]
	return zero != nil && zero.Float(0) == 0 && condition.Op == ir.Not &&
		condition.Args[0].Op == ir.Equal && condition.Args[0].Args[0] == x && condition.Args[0].Args[1] == x
}

func matchScores(scores *ir.Value) (product *ir.Value, scale float64, mask *ir.Value) {
	spellings := [][2]*ir.Value{{scores, nil}}
	if scores.Op == ir.Add {
		spellings = [][2]*ir.Value{{scores.Args[0], scores.Args[1]}, {scores.Args[1], scores.Args[0]}}
	}
	for _, terms := range spellings {
		product, scale = scaled(peel(terms[0]))
		if product = peel(product); product.Op == ir.MatMul {
			return product, scale, terms[1]
		}
	}
	return nil, 0, nil
}

// unscale is scaled, through views.
func unscale(b *ir.Builder, v *ir.Value) (*ir.Value, float64) {
	if v.Op != ir.View {
		return scaled(v)
	}
	source, scale := unscale(b, v.Args[0])
	return b.Like(v, source), scale
}

// isPlainView reports whether a kernel can read v in place, by strides alone.
func isPlainView(v *ir.Value) bool { return v.Op != ir.View || v.Args[0].Op != ir.View }

// splitHeads gives stacks of matrices the axes [batch, heads, rows, columns].
// Where the model has joined the first two, it parts them so that nothing is copied.
func splitHeads(b *ir.Builder, scores tensor.Shape, operands ...*ir.Value) []*ir.Value {
	count := scores[:len(scores)-2].Elements()
	split := func(heads int) []*ir.Value {
		return ir.Map(operands, func(v *ir.Value) *ir.Value {
			return b.Reshape(v, tensor.Shape{count / heads, heads, v.Shape[v.Rank()-2], v.Shape[v.Rank()-1]})
		})
	}
	if len(scores) == 4 {
		return split(scores[1])
	}
	for heads := min(count, 1024); heads > 1; heads-- {
		if count%heads != 0 {
			continue
		}
		if parts := split(heads); isPlainView(parts[0]) && isPlainView(parts[1]) && isPlainView(parts[2]) {
			return parts
		}
	}
	return split(count)
}

// dropRepeatedHeads undoes the copying of keys and values in grouped attention.
func dropRepeatedHeads(b *ir.Builder, k, v *ir.Value) (*ir.Value, *ir.Value) {
	heads := k.Shape[1]
	for repeats := min(heads, 1024); repeats > 1; repeats-- {
		if heads%repeats != 0 {
			continue
		}
		once := ir.Map([]*ir.Value{k, v}, func(x *ir.Value) *ir.Value {
			grouped := b.Reshape(x, tensor.Shape{x.Shape[0], heads / repeats, repeats, x.Shape[2], x.Shape[3]})
			if _, l := grouped.Source(); l.Strides[2] != 0 {
				return nil
			}
			return b.Squeeze(b.Slice(grouped, 2, 0, 1, 1), 2)
		})
		if once[0] != nil && once[1] != nil {
			return once[0], once[1]
		}
	}
	return k, v
}
