package compile

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// joinQuantized joins a Dequantize to the gather that reads it. Where the target has integer kernels, a product
// of two dequantised operands becomes one of integers; where it has none, those are spelled out.
func joinQuantized(u *unit) ir.Rule {
	if !u.has(ir.Dequantize, ir.IntMatMul, ir.IntConv) {
		return nil
	}
	return func(b *ir.Builder, old *ir.Value, now func(*ir.Value) *ir.Value) *ir.Value {
		args := ir.Map(old.Args, now)
		switch {
		case old.Op == ir.Gather && args[0].Op == ir.Dequantize:
			return b.GatherDequantized(args[0], args[1], old.Attr.(int))
		case (old.Op == ir.IntMatMul || old.Op == ir.IntConv) && !u.traits.IntegerProducts:
			return b.Decompose(old, args...)
		case (old.Op == ir.MatMul && old.Rank() == 2 || old.Op == ir.Conv) && old.DType == tensor.Float32 && u.traits.IntegerProducts:
			return inIntegers(b, old, args[0], args[1])
		default:
			return nil
		}
	}
}

// spellDequantize expands the weights that no kernel of the target has taken as they are. That happens once per device.
func spellDequantize(u *unit) ir.Rule {
	if !u.has(ir.Dequantize) {
		return nil
	}
	return func(b *ir.Builder, old *ir.Value, now func(*ir.Value) *ir.Value) *ir.Value {
		if old.Op != ir.Dequantize {
			return nil
		}
		return b.Decompose(old, ir.Map(old.Args, now)...)
	}
}

// quantized is an operand that stands for (codes - zero) * scale.
type quantized struct{ codes, scale, zero *ir.Value }

// inIntegers returns a product in the QDQ form as a scaled product of integers, or nil if it has another form.
func inIntegers(b *ir.Builder, old, x, y *ir.Value) *ir.Value {
	left, ok := byTensor(b, x)
	if !ok || old.Op == ir.Conv && y.Shape[y.Rank()-1] == 1 { // with one channel to a group, integers are no faster
		return nil
	}
	channels := 0
	if old.Op == ir.MatMul {
		channels = 1
	}
	right, ok := byChannel(b, y, channels)
	// Sums that could wrap stay in floats.
	if !ok || y.Elements()/y.Shape[channels] > (1<<31-1)/(255*255) {
		return nil
	}
	var sums *ir.Value
	if old.Op == ir.MatMul {
		sums = b.IntMatMul(left.codes, right.codes, left.zero, right.zero)
	} else {
		sums = b.IntConv(left.codes, right.codes, left.zero, right.zero, old.Attr.(ir.ConvAttr))
	}
	return b.Mul(b.Cast(sums, old.DType), b.Mul(left.scale, right.scale))
}

// byTensor finds bytes that are dequantised by one scale and zero point, behind any views.
func byTensor(b *ir.Builder, x *ir.Value) (quantized, bool) {
	if x.Op == ir.View {
		q, ok := byTensor(b, x.Args[0])
		if ok {
			q.codes = b.View(q.codes, x.Shape, x.Attr.(ir.Layout))
		}
		return q, ok
	}
	q := quantized{scale: b.Scalar(x.DType, 1)}
	if x.Op == ir.Mul && x.Args[1].Splat() != nil {
		x, q.scale = x.Args[0], b.View(x.Args[1], nil, ir.Layout{})
	}
	zero := b.Scalar(x.DType, 0)
	if x.Op == ir.Sub && x.Args[1].Splat() != nil {
		x, zero = x.Args[0], b.View(x.Args[1], nil, ir.Layout{})
	}
	if x.Op != ir.Cast || !ir.IsByte(x.Args[0].DType) {
		return q, false
	}
	q.codes, q.zero = x.Args[0], b.Cast(zero, x.Args[0].DType)
	return q, q.zero.Splat().Float(0) == zero.Splat().Float(0)
}

// byChannel finds 8-bit weights whose scale and zero point change along no axis but the given one, behind a view.
func byChannel(b *ir.Builder, y *ir.Value, channels int) (quantized, bool) {
	source, l := y.Source()
	if source.Op != ir.Dequantize || source.Attr.(ir.DequantizeAttr).Bits != 8 || source.Args[2].DType != source.Args[0].DType {
		return quantized{}, false
	}
	blocks := source.Args[1].Shape
	if slices.ContainsFunc(ir.AllAxes(len(blocks)), func(axis int) bool { return blocks[axis] > 1 && blocks[axis] != source.Shape[axis] }) {
		return quantized{}, false
	}
	vector := func(parameter *ir.Value) *ir.Value {
		each := b.View(b.Broadcast(parameter, source.Shape), y.Shape, l)
		if each.Op == ir.View && each.Args[0].Op == ir.View {
			return nil
		}
		return perChannel(b, b.MoveAxis(each, channels, -1))
	}
	q := quantized{b.View(source.Args[0], y.Shape, l), vector(source.Args[1]), vector(source.Args[2])}
	return q, q.scale != nil && q.zero != nil
}

func isQuantizedWeight(v *ir.Value) bool {
	for v.Op == ir.View || v.Op == ir.Cast {
		v = v.Args[0]
	}
	return v.Op == ir.Dequantize
}

// constantAgain returns a constant that the new graph may not have yet.
func constantAgain(b *ir.Builder, v *ir.Value) *ir.Value {
	return b.Like(v, ir.Map(v.Args, func(arg *ir.Value) *ir.Value { return constantAgain(b, arg) })...)
}

// joinQuantizedWeights puts matrices side by side as one Dequantize. It returns nil unless all are quantised alike.
func joinQuantizedWeights(b *ir.Builder, old []*ir.Value, dtype tensor.DType) *ir.Value {
	var first ir.QuantizedMatrix
	var codes, scales, zeros []*ir.Value
	for i, w := range old {
		q, ok := b.QuantizedMatrix(constantAgain(b, w))
		if i == 0 {
			first = q
		}
		if !ok || q.Bits != first.Bits || q.Block != first.Block || q.RoundsInputs != first.RoundsInputs ||
			q.Scale.DType != first.Scale.DType || q.Zero.DType != first.Zero.DType ||
			q.Codes.Shape[1]%(8/q.Bits) != 0 {
			return nil
		}
		codes, scales, zeros = append(codes, b.PackedCodes(q)), append(scales, q.Scale), append(zeros, q.Zero)
	}
	// One number for all stays one, since kernels have quicker ways for it.
	join := func(parts []*ir.Value) *ir.Value {
		if slices.ContainsFunc(parts, func(v *ir.Value) bool { return v.Splat() == nil || sourceOf(v) != sourceOf(parts[0]) }) {
			return b.Concat(0, parts...)
		}
		return b.View(parts[0], nil, ir.Layout{})
	}
	all := b.Concat(0, codes...)
	attr := ir.DequantizeAttr{Bits: first.Bits, Block: []int{1, first.Block}, RoundsInputs: first.RoundsInputs}
	rows := b.Dequantize(all, join(scales), join(zeros), tensor.Shape{all.Shape[0], first.Codes.Shape[1]}, attr)
	return b.Transpose(b.Cast(rows, dtype), 1, 0)
}
