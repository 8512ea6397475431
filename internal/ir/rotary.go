package ir

import (
	"slices"

	"github.com/tensord/tensord/tensor"
)

// RotaryAttr says which elements of a row are a pair: neighbours if Interleaved, and else those half a row apart.
type RotaryAttr struct{ Interleaved bool }

// Rotary returns the Rotary primitive, in x's dtype. The tables are broadcast.
func (b *Builder) Rotary(x, cos, sin *Value, attr RotaryAttr) *Value {
	wide := b.Widen(x)
	table := func(t *Value) *Value { return b.Broadcast(b.Cast(t, wide.DType), x.Shape) }
	return b.Cast(b.derive(Rotary, attr, wide, table(cos), table(sin)), x.DType)
}

// RotaryByPairs is Rotary for tables that have one column for each pair.
func (b *Builder) RotaryByPairs(x, cos, sin *Value, attr RotaryAttr) *Value {
	twice := func(t *Value) *Value {
		t = b.Unrepeated(t)
		if attr.Interleaved {
			t = b.Unsqueeze(t, -1)
		}
		return b.Reshape(b.Concat(-1, t, t), append(slices.Clone(t.Shape[:cos.Rank()-1]), -1))
	}
	return b.Rotary(x, twice(cos), twice(sin), attr)
}

// Unrepeated returns x with a size of 1 for each axis but the last along which it only repeats.
func (b *Builder) Unrepeated(x *Value) *Value {
	source, l := x.Source()
	once := slices.Clone(x.Shape)
	for axis := range x.Rank() - 1 {
		if l.Strides[axis] == 0 {
			once[axis] = min(once[axis], 1)
		}
	}
	return b.View(source, once, l)
}

// decomposeRotary reads each element's partner through a view, so that nothing is copied.
func (b *Builder) decomposeRotary(x, cos, sin *Value, attr RotaryAttr) *Value {
	rows, pairs := x.Shape[:x.Rank()-1], x.Shape[x.Rank()-1]/2
	apart, axis, signs := slices.Concat(rows, tensor.Shape{2, pairs}), -2, tensor.Shape{2, 1}
	if attr.Interleaved {
		apart, axis, signs = slices.Concat(rows, tensor.Shape{pairs, 2}), -1, tensor.Shape{2}
	}
	partner := b.Mul(b.Flip(b.Reshape(x, apart), axis), b.Const(tensor.Of(signs, -1.0, 1.0).Cast(x.DType)))
	return b.Add(b.Mul(x, cos), b.Mul(b.Reshape(partner, x.Shape), sin))
}

func evalRotary(args []*tensor.Tensor, attr RotaryAttr) *tensor.Tensor {
	x, cos, sin := widened[float64](args[0]), widened[float64](args[1]), widened[float64](args[2])
	distance := lastSize(args[0]) / 2
	if attr.Interleaved {
		distance = 1
	}
	turned := make([]float64, len(x))
	for i := range turned {
		if i/distance%2 == 0 {
			turned[i] = x[i]*cos[i] - x[i+distance]*sin[i]
		} else {
			turned[i] = x[i]*cos[i] + x[i-distance]*sin[i]
		}
	}
	return narrowed(args[0].DType, args[0].Shape, turned)
}
