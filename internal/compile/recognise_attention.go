package compile

import (
	"cmp"
	"math"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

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

// matchAttention finds a softmax of scores in weights, and returns the Attention that is its product with values.
func matchAttention(b *ir.Builder, weights, values *ir.Value) *ir.Value {
	softmax, zeroNaN := peel(weights), false
	if softmax.Op == ir.Where && isZeroForNaN(softmax) {
		softmax, zeroNaN = peel(softmax.Args[2]), true
	}
	if softmax.Op != ir.Softmax || !isNarrowFloat(values.DType) || weights.Rank() < 3 {
		return nil
	}
	s := matchScores(b, softmax.Args[0], maxScoreSteps)
	if s == nil || s.product.DType != values.DType {
		return nil
	}
	q, qScale := unscale(b, s.product.Args[0])
	k, kScale := unscale(b, s.product.Args[1])
	s.Scale *= qScale * kScale
	if !(s.Scale > 1e-20 && s.Scale < 1e20) {
		return nil
	}
	operands := splitHeads(b, softmax.Shape, q, b.MoveAxis(k, -1, -2), values)
	q, k, values = operands[0], operands[1], operands[2]
	if s.mask != nil {
		s.mask = b.Reshape(s.mask, tensor.Shape{q.Shape[0], q.Shape[1], q.Shape[2], k.Shape[2]})
	}
	k, values = dropRepeatedHeads(b, k, values)
	s.ZeroNaN = zeroNaN
	return b.Attention(q, k, values, s.mask, s.AttentionAttr)
}

// isZeroForNaN reports whether a Where is "0 if x is NaN, else x".
func isZeroForNaN(where *ir.Value) bool {
	condition, zero, x := where.Args[0], where.Args[1].Splat(), where.Args[2]
	return zero != nil && zero.Float(0) == 0 && condition.Op == ir.Not &&
		condition.Args[0].Op == ir.Equal && condition.Args[0].Args[0] == x && condition.Args[0].Args[1] == x
}

// withoutDroppedRows looks through a Where that sets whole rows of weights to zero, as ONNX's
// function for Attention does with those that are masked. It also returns its condition, or nil.
func withoutDroppedRows(b *ir.Builder, weights *ir.Value) (whole, dropped *ir.Value) {
	if weights.Op != ir.Where {
		return weights, nil
	}
	_, l := weights.Args[0].Source()
	if zero := weights.Args[1].Splat(); zero == nil || zero.Float(0) != 0 || l.Strides[weights.Rank()-1] != 0 || weights.Elements() == 0 {
		return weights, nil
	}
	return weights.Args[2], b.Slice(weights.Args[0], weights.Rank()-1, 0, 1, 1)
}

// dropRows gives those rows of a product what weights of zero make of the values, which is NaN unless all are finite.
func dropRows(b *ir.Builder, product, dropped, values *ir.Value) *ir.Value {
	if dropped == nil {
		return product
	}
	weighed := b.Mul(values, b.Scalar(values.DType, 0))
	return b.Where(dropped, b.Reduce(ir.Sum, weighed, []int{values.Rank() - 2}, true), product)
}

// maxScoreSteps bounds the search for the product behind a softmax.
const maxScoreSteps = 8

// scores is a product of queries and keys, and what has been done to it so far.
type scores struct {
	ir.AttentionAttr
	product *ir.Value
	mask    *ir.Value // float32, or nil
}

// matchScores follows v back to a product, through scales, a cap, sums and masks by Where. It returns nil if it cannot.
func matchScores(b *ir.Builder, v *ir.Value, steps int) *scores {
	v = peel(v)
	if v.Op == ir.MatMul {
		return &scores{AttentionAttr: ir.AttentionAttr{Scale: 1}, product: v}
	}
	if steps == 0 || !v.Op.IsElementwise() {
		return nil
	}
	for i, arg := range v.Args {
		if arg.DType != v.DType {
			continue
		}
		if s := matchScores(b, arg, steps-1); s != nil && s.apply(b, v, i) {
			return s
		}
	}
	return nil
}

// apply makes s the scores v, of which it was the given argument, and reports whether it could.
func (s *scores) apply(b *ir.Builder, v *ir.Value, arg int) bool {
	if s.mask != nil {
		s.mask = b.Reshape(s.mask, v.Shape)
	}
	switch v.Op {
	case ir.Tanh:
		ok := s.mask == nil && s.Softcap == 0
		s.Softcap = 1
		return ok
	case ir.Add:
		return s.add(b, b.Widen(v.Args[1-arg]), v.DType)
	case ir.Where:
		return s.hide(b, v, arg)
	}
	inner, factor := scaled(v)
	if inner != v.Args[arg] || !(factor > 0) || s.Selects && !math.IsInf(s.Fill, -1) {
		return false
	}
	s.Scale, s.Softcap = s.Scale*factor, s.Softcap*factor
	if s.mask != nil {
		s.mask = b.Apply(v.Op, s.mask, b.Widen(v.Args[1-arg]))
	}
	return true
}

// absorbs reports whether adding a score to fill leaves it as it is. Only then may it stand for the scores that it replaces in a sum.
func absorbs(fill float64, dtype tensor.DType) bool {
	return fill <= -1e9 || dtype == tensor.Float16 && fill <= ir.MaxFill
}

func (s *scores) add(b *ir.Builder, term *ir.Value, dtype tensor.DType) bool {
	if s.mask != nil {
		term = b.Add(s.mask, term)
	}
	s.mask = term
	return !s.Selects || absorbs(s.Fill, dtype)
}

// hide applies a Where that puts a negative number in the place of some scores.
func (s *scores) hide(b *ir.Builder, where *ir.Value, arg int) bool {
	number := where.Args[3-arg].Splat()
	if number == nil {
		return false
	}
	fill := number.Float(0)
	if !(fill < 0) || s.mask != nil && !absorbs(fill, where.DType) || s.Selects && s.Fill != fill {
		return false
	}
	args := []*ir.Value{where.Args[0], nil, nil}
	args[arg], args[3-arg] = cmp.Or(s.mask, b.Scalar(tensor.Float32, 0)), b.Scalar(tensor.Float32, fill)
	s.mask, s.Fill, s.Selects = b.Apply(ir.Where, args...), fill, true
	return true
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
