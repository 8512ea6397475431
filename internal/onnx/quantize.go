package onnx

import (
	"math"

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

// accumulator is the dtype in which quantised products are summed. It holds any int32
// exactly, has the libraries' matrix kernels, and is never lowered by a precision setting.
const accumulator = tensor.Float64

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
	y := saturate(b, shifted(b, b.Div(b.Cast(x, work), b.Cast(scale, work)), zero), element.held(), element.packedBits())
	if element.packedBits() == 0 {
		return y
	}
	n.results[0] = value{tensor: y, packed: element}
	return nil
}

func lowerDequantizeLinear(b *ir.Builder, n *call) *ir.Value {
	x, dtype := n.quantized(0), n.dtype("output_dtype", n.in(1).DType)
	scale := b.Widen(spreadOver(b, n, 1, x))
	return b.Cast(b.Mul(centred(b, x, spreadOver(b, n, 2, x), scale.DType), scale), dtype)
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

// integerProduct multiplies quantised matrices, in the accumulator's dtype. Zero points may be nil.
func integerProduct(b *ir.Builder, x, xZero, y, yZero *ir.Value) *ir.Value {
	return b.MatMul(centred(b, x, perRow(b, xZero), accumulator), centred(b, y, perColumn(b, yZero), accumulator))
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
	return b.Cast(integerProduct(b, n.in(0), n.optional(2), n.in(1), n.optional(3)), tensor.Int32)
}

func lowerQLinearMatMul(b *ir.Builder, n *call) *ir.Value {
	return requantize(b, n, integerProduct(b, n.in(0), n.in(2), n.in(3), n.in(5)), productScale(b, n.in(1), n.in(4)), 6)
}

// integerConv takes the numbers of the inputs that hold x, the weights and their zero points.
func integerConv(b *ir.Builder, n *call, x, xZero, weights, weightsZero int) *ir.Value {
	var zero *ir.Value
	if n.has(weightsZero) {
		zero = along(b, n.in(weightsZero), 0, n.image(weights).Rank())
	}
	return convolve(b, n, centred(b, n.image(x), perColumn(b, n.optional(xZero)), accumulator), centred(b, n.image(weights), zero, accumulator))
}

func lowerConvInteger(b *ir.Builder, n *call) *ir.Value {
	return b.Cast(integerConv(b, n, 0, 2, 1, 3), tensor.Int32)
}

func lowerQLinearConv(b *ir.Builder, n *call) *ir.Value {
	sums := withBias(b, n, 8, integerConv(b, n, 0, 2, 3, 5))
	return requantize(b, n, sums, b.Mul(n.scalar(1), along(b, n.in(4), 1, sums.Rank())), 6)
}
