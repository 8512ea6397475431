package onnx

import (
	"math"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var quantizationLowerings = map[string]lowering{
	"ConvInteger":           lowerConvInteger,
	"DequantizeLinear":      lowerDequantizeLinear,
	"DynamicQuantizeLinear": lowerDynamicQuantizeLinear,
	"MatMulInteger":         lowerMatMulInteger,
	"QLinearConv":           lowerQLinearConv,
	"QLinearMatMul":         lowerQLinearMatMul,
	"QuantizeLinear":        lowerQuantizeLinear,
}

// saturate converts whole floats to the nearest value of an integer dtype, or of its low bits if bits is not 0.
func saturate(b *ir.Builder, x *ir.Value, dtype tensor.DType, bits int) *ir.Value {
	if !dtype.IsInteger() {
		ir.Failf("it quantises to integers, not to %v", dtype)
	}
	if bits == 0 {
		bits = 8 * dtype.Size()
	}
	if bits > 16 {
		x = b.Cast(x, tensor.Float64)
	}
	count, low := math.Ldexp(1, bits), 0.0
	if dtype.IsSigned() {
		low = -count / 2
	}
	return b.Cast(clamp(b, x, low, low+count-1), dtype)
}

// shifted rounds x, which is in units of the scale, and adds the zero point, which may be nil.
func shifted(b *ir.Builder, x, zero *ir.Value) *ir.Value {
	return addIf(b, b.Widen(b.Apply(ir.Round, x)), zero)
}

// centred returns x less its zero point, which may be nil, in a float dtype.
func centred(b *ir.Builder, x, zero *ir.Value, dtype tensor.DType) *ir.Value {
	if zero == nil {
		return b.Cast(x, dtype)
	}
	return b.Sub(b.Cast(x, dtype), b.Cast(zero, dtype))
}

// spreadOver lines input i, a scale or a zero point, up with x: it holds one value, one for each
// place along an axis, or one for each block along it. It returns nil if there is no such input.
func spreadOver(b *ir.Builder, n *call, i int, x *ir.Value) *ir.Value {
	if !n.has(i) {
		return nil
	}
	parameter := n.quantized(i)
	if parameter.Elements() == 1 {
		return b.Reshape(parameter, nil)
	}
	axis := n.axis(1, x.Rank())
	if block := n.int("block_size", 0); block > 0 {
		return perBlock(b, parameter, x.Shape, axis, block)
	}
	return b.Broadcast(along(b, parameter, axis, x.Rank()), x.Shape)
}

func perBlock(b *ir.Builder, parameter *ir.Value, shape tensor.Shape, axis, block int) *ir.Value {
	if !parameter.Shape.Equal(resized(shape, axis, ceilDiv(shape[axis], block))) {
		ir.Failf("scales or zero points of shape %v do not fit shape %v in blocks of %d", parameter.Shape, shape, block)
	}
	return b.Slice(repeatAxis(b, parameter, axis, axis+1, block), axis, 0, shape[axis], 1)
}

func lowerQuantizeLinear(b *ir.Builder, n *call) *ir.Value {
	x := n.in(0)
	scale, zero := spreadOver(b, n, 1, x), spreadOver(b, n, 2, x)
	element := elementType(n.int("output_dtype", 0))
	switch {
	case n.arg(2).packed != 0:
		element = n.arg(2).packed
	case zero != nil:
		element = elementOf(zero.DType)
	case element == 0:
		element = elementOf(tensor.Uint8)
	case element.held() == 0:
		unsupportedf("tensors of %v are not supported", element)
	}
	work := n.dtype("precision", b.Widen(n.in(1)).DType)
	if minifloats[element] != nil {
		return n.setMinifloat(addIf(b, b.Div(b.Cast(x, work), b.Cast(scale, work)), zero), element)
	}
	y := saturate(b, shifted(b, b.Div(b.Cast(x, work), b.Cast(scale, work)), zero), element.held(), element.packedBits())
	if element.packedBits() == 0 {
		return y
	}
	n.results[0] = value{tensor: y, packed: element}
	return nil
}

func lowerDequantizeLinear(b *ir.Builder, n *call) *ir.Value {
	x, dtype := n.quantized(0), n.dtype("output_dtype", n.in(1).DType)
	if ir.IsByte(x.DType) && x.IsConstant() && x.Elements() > smallConstant {
		return b.Cast(dequantizeWeights(b, n, x, dtype), dtype)
	}
	scale := b.Widen(spreadOver(b, n, 1, x))
	return b.Cast(b.Mul(centred(b, x, spreadOver(b, n, 2, x), scale.DType), scale), dtype)
}

// codes returns input i, which holds quantised integers, as its bytes, and the bits of each integer.
func (n *call) codes(i int) (*ir.Value, int) {
	if v := n.arg(i); v.codes != nil {
		return v.codes, v.packed.packedBits()
	}
	return n.quantized(i), 8
}

// dequantizeWeights is DequantizeLinear of a constant x, which stays whole.
func dequantizeWeights(b *ir.Builder, n *call, x *ir.Value, dtype tensor.DType) *ir.Value {
	scale, block, blocks := n.quantized(1), slices.Clone(x.Shape), tensor.Shape(ones(x.Rank()))
	if size := n.int("block_size", 0); scale.Elements() > 1 && size > 0 {
		block, blocks = resized(ones(x.Rank()), n.axis(1, x.Rank()), size), scale.Shape
	} else if scale.Elements() > 1 {
		axis := n.axis(1, x.Rank())
		block[axis], blocks[axis] = 1, x.Shape[axis]
	}
	if scale.DType != dtype {
		scale = b.Widen(scale)
	}
	var zero *ir.Value
	if n.has(2) {
		zero = perColumn(b, n.quantized(2))
	}
	if zero != nil && zero.Rank() > 0 {
		zero = b.Reshape(zero, blocks)
	}
	codes, bits := n.codes(0)
	return b.Dequantize(codes, b.Reshape(scale, blocks), zero, x.Shape, ir.DequantizeAttr{Bits: bits, Block: block})
}

// quantizeDynamically maps the range of x, widened to take in 0, onto uint8.
func quantizeDynamically(b *ir.Builder, x *ir.Value) (y, scale, zero *ir.Value) {
	all := ir.AllAxes(x.Rank())
	low := b.Min(b.Reduce(ir.Smallest, x, all, false), like(b, x, 0))
	extent := b.Sub(b.Relu(b.Reduce(ir.Largest, x, all, false)), low)
	scale = b.Where(b.Equal(extent, like(b, x, 0)), like(b, x, 1), over(b, extent, math.MaxUint8))
	zero = saturate(b, b.Apply(ir.Round, b.Div(b.Apply(ir.Neg, low), scale)), tensor.Uint8, 0)
	return saturate(b, shifted(b, b.Div(x, scale), zero), tensor.Uint8, 0), scale, zero
}

func lowerDynamicQuantizeLinear(b *ir.Builder, n *call) *ir.Value {
	y, scale, zero := quantizeDynamically(b, n.in(0))
	n.set(1, scale)
	n.set(2, zero)
	return y
}

// perRow lines up a parameter of a product's left operand. A vector has a value for each row.
func perRow(b *ir.Builder, parameter *ir.Value) *ir.Value {
	if parameter = perColumn(b, parameter); parameter != nil && parameter.Rank() == 1 {
		return b.Unsqueeze(parameter, 1)
	}
	return parameter
}

func perColumn(b *ir.Builder, parameter *ir.Value) *ir.Value {
	if parameter != nil && parameter.Elements() == 1 {
		return b.Reshape(parameter, nil)
	}
	return parameter
}

// integerProduct multiplies quantised matrices into int32. Zero points may be nil.
func integerProduct(b *ir.Builder, x, xZero, y, yZero *ir.Value) *ir.Value {
	return b.IntMatMul(x, y, perRow(b, xZero), perColumn(b, yZero))
}

// productScale returns what one unit of an integerProduct stands for.
func productScale(b *ir.Builder, xScale, yScale *ir.Value) *ir.Value {
	return b.Mul(b.Widen(perRow(b, xScale)), b.Widen(perColumn(b, yScale)))
}

// requantize turns sums in units of one scale into integers of the output's scale and zero point, the inputs i and i+1.
func requantize(b *ir.Builder, n *call, sums, unit *ir.Value, i int) *ir.Value {
	factor := b.Div(unit, b.Widen(n.scalar(i)))
	return saturate(b, shifted(b, b.Mul(b.Cast(sums, factor.DType), factor), n.scalar(i+1)), n.in(i+1).DType, 0)
}

func lowerMatMulInteger(b *ir.Builder, n *call) *ir.Value {
	return integerProduct(b, n.in(0), n.optional(2), n.in(1), n.optional(3))
}

func lowerQLinearMatMul(b *ir.Builder, n *call) *ir.Value {
	return requantize(b, n, integerProduct(b, n.in(0), n.in(2), n.in(3), n.in(5)), productScale(b, n.in(1), n.in(4)), 6)
}

func integerConv(b *ir.Builder, n *call, x, xZero, weights, weightsZero *ir.Value) *ir.Value {
	return channelsFirst(b, b.IntConv(channelsLast(b, x), channelsLast(b, weights), xZero, weightsZero, n.convAttr(x, weights)))
}

func lowerConvInteger(b *ir.Builder, n *call) *ir.Value {
	return integerConv(b, n, n.image(0), n.optional(2), n.image(1), n.optional(3))
}

func lowerQLinearConv(b *ir.Builder, n *call) *ir.Value {
	x, isLast := n.image(0), n.flag("channels_last")
	if isLast {
		x = channelsFirst(b, x)
	}
	sums := channelsLast(b, withBias(b, n, 8, integerConv(b, n, x, n.in(2), n.image(3), n.in(5))))
	y := requantize(b, n, sums, b.Mul(n.scalar(1), perColumn(b, flat(b, n.in(4)))), 6)
	if isLast {
		return y
	}
	return channelsFirst(b, y)
}
