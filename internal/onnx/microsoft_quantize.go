package onnx

import (
	"math"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// The operators that ONNX Runtime's quantisers write.
var microsoftQuantizationLowerings = map[string]lowering{
	"DequantizeLinear":         lowerDequantizeLinear,
	"DynamicQuantizeLSTM":      lowerDynamicQuantizeLSTM,
	"DynamicQuantizeMatMul":    lowerDynamicQuantizeMatMul,
	"GatherBlockQuantized":     lowerGatherBlockQuantized,
	"MatMulIntegerToFloat":     lowerMatMulIntegerToFloat,
	"MatMulNBits":              lowerMatMulNBits,
	"QAttention":               lowerQAttention,
	"QGemm":                    lowerQGemm,
	"QLinearAdd":               quantizedBinary(ir.Add),
	"QLinearAveragePool":       quantizedUnary(averagePool),
	"QLinearConcat":            lowerQLinearConcat,
	"QLinearConv":              lowerQLinearConv,
	"QLinearGlobalAveragePool": quantizedUnary(quantizedGlobalAveragePool),
	"QLinearLeakyRelu":         quantizedUnary(quantizedLeakyRelu),
	"QLinearMul":               quantizedBinary(ir.Mul),
	"QLinearSigmoid":           quantizedUnary(quantizedSigmoid),
	"QLinearSoftmax":           quantizedUnary(quantizedSoftmax),
	"QLinearWhere":             lowerQLinearWhere,
	"QuantizeLinear":           lowerQuantizeLinear,
}

// dequantizedInput reads input i, which its scale and zero point follow.
func dequantizedInput(b *ir.Builder, n *call, i int) *ir.Value {
	return b.Mul(centred(b, n.in(i), perColumn(b, n.optional(i+2)), tensor.Float32), n.scalar(i+1))
}

// quantizedOutput takes its scale and zero point from the inputs i and i+1.
func quantizedOutput(b *ir.Builder, n *call, y *ir.Value, i int, dtype tensor.DType) *ir.Value {
	return saturate(b, shifted(b, b.Div(y, n.scalar(i)), perColumn(b, n.optional(i+1))), dtype, 0)
}

func quantizedBinary(op ir.Op) lowering {
	return func(b *ir.Builder, n *call) *ir.Value {
		return quantizedOutput(b, n, b.Apply(op, dequantizedInput(b, n, 0), dequantizedInput(b, n, 3)), 6, n.in(0).DType)
	}
}

func quantizedUnary(apply func(b *ir.Builder, n *call, x *ir.Value) *ir.Value) lowering {
	return func(b *ir.Builder, n *call) *ir.Value {
		x := dequantizedInput(b, n, 0)
		if n.flag("channels_last") {
			x = channelsLast(b, apply(b, n, channelsFirst(b, x)))
		} else {
			x = apply(b, n, x)
		}
		return quantizedOutput(b, n, x, 3, n.in(0).DType)
	}
}

func quantizedGlobalAveragePool(b *ir.Builder, n *call, x *ir.Value) *ir.Value {
	return b.Mean(x, axesFrom(n.image(0), 2), true)
}

func quantizedLeakyRelu(b *ir.Builder, n *call, x *ir.Value) *ir.Value {
	return leakyRelu(b, x, n.float("alpha", 0.01), 0)
}

func quantizedSigmoid(b *ir.Builder, _ *call, x *ir.Value) *ir.Value { return b.Apply(ir.Sigmoid, x) }

func quantizedSoftmax(b *ir.Builder, n *call, x *ir.Value) *ir.Value {
	axis := n.axis(-1, x.Rank())
	if n.int("opset", newestOpset) >= 13 {
		return b.Softmax(x, axis)
	}
	return b.Reshape(b.Softmax(joinFrom(b, x, axis), -1), x.Shape)
}

func lowerQLinearConcat(b *ir.Builder, n *call) *ir.Value {
	n.require("axis")
	parts := generate(len(n.args)/3, func(i int) *ir.Value { return dequantizedInput(b, n, 2+3*i) })
	return quantizedOutput(b, n, b.Concat(n.int("axis", 0), parts...), 0, n.in(1).DType)
}

func lowerQLinearWhere(b *ir.Builder, n *call) *ir.Value {
	return quantizedOutput(b, n, b.Where(n.in(0), dequantizedInput(b, n, 1), dequantizedInput(b, n, 4)), 7, n.in(1).DType)
}

func lowerQGemm(b *ir.Builder, n *call) *ir.Value {
	x, y := transposedIf(b, n, "transA", n.ranked(0, 2)), transposedIf(b, n, "transB", n.ranked(3, 2))
	sums := addIf(b, integerProduct(b, x, n.in(2), y, n.in(5)), n.optional(6))
	unit := times(b, productScale(b, n.in(1), n.in(4)), n.float("alpha", 1))
	if n.has(7) {
		return requantize(b, n, sums, unit, 7)
	}
	return b.Mul(b.Cast(sums, unit.DType), unit)
}

// quantizedMatrix is an operand of a product. Its zero point may be nil.
type quantizedMatrix struct{ values, scale, zero *ir.Value }

func floatProduct(b *ir.Builder, x, y quantizedMatrix) *ir.Value {
	unit := productScale(b, x.scale, y.scale)
	return b.Mul(b.Cast(integerProduct(b, x.values, x.zero, y.values, y.zero), unit.DType), unit)
}

// dynamicProduct quantises x by its own range first.
func dynamicProduct(b *ir.Builder, x *ir.Value, y quantizedMatrix) *ir.Value {
	values, scale, zero := quantizeDynamically(b, x)
	return floatProduct(b, quantizedMatrix{values, scale, zero}, y)
}

func lowerMatMulIntegerToFloat(b *ir.Builder, n *call) *ir.Value {
	y := floatProduct(b, quantizedMatrix{n.in(0), n.in(2), n.optional(4)}, quantizedMatrix{n.in(1), n.in(3), n.optional(5)})
	return b.Cast(addIf(b, y, n.optional(6)), n.in(2).DType)
}

func lowerDynamicQuantizeMatMul(b *ir.Builder, n *call) *ir.Value {
	return addIf(b, dynamicProduct(b, n.in(0), quantizedMatrix{n.in(1), n.in(2), n.optional(3)}), n.optional(4))
}

func lowerQAttention(b *ir.Builder, n *call) *ir.Value {
	y := floatProduct(b, quantizedMatrix{n.ranked(0, 3), n.in(3), n.optional(6)}, quantizedMatrix{n.ranked(1, 2), n.in(4), n.optional(7)})
	return attendPacked(b, n, b.Cast(addIf(b, y, n.in(2)), n.in(2).DType), n.optional(5), n.optional(8), nil)
}

func lowerDynamicQuantizeLSTM(b *ir.Builder, n *call) *ir.Value {
	return newLayer(b, n, ir.LSTM).spelled(func(i, way int) linearMap {
		parameter := func(i int) *ir.Value { return pick(b, n.in(i), 0, way) }
		weights := quantizedMatrix{pick(b, n.ranked(i, 3), 0, way), parameter(6 + 2*i), parameter(7 + 2*i)}
		return func(x *ir.Value) *ir.Value { return dynamicProduct(b, x, weights) }
	})
}

// codeBits returns the width of the codes that an operator packs into uint8.
func (n *call) codeBits() int {
	bits := n.int("bits", 4)
	if bits != 2 && bits != 4 && bits != 8 {
		unsupportedf("weights of %d bits are not supported", bits)
	}
	return bits
}

// blockZeroPoints returns input 3 in the shape of the scales, or the middle code if there is none.
// As uint8 it is packed like the codes, and each row starts a byte.
func blockZeroPoints(b *ir.Builder, n *call, blocks tensor.Shape, bits int) *ir.Value {
	if !n.has(3) {
		return b.Scalar(tensor.Uint8, math.Ldexp(1, bits-1))
	}
	zero, last := n.in(3), len(blocks)-1
	if zero.DType != tensor.Uint8 {
		return b.Reshape(zero, blocks)
	}
	return b.Slice(b.UnpackBits(b.Reshape(zero, resized(blocks, last, -1)), bits), last, 0, blocks[last], 1)
}

func lowerMatMulNBits(b *ir.Builder, n *call) *ir.Value {
	x, bits := n.in(0), n.codeBits()
	columns, depth, block := n.count("N"), n.count("K"), n.count("block_size")
	blocks := tensor.Shape{columns, ceilDiv(depth, block)}
	weights := b.Dequantize(n.in(1), b.Reshape(n.in(2), blocks), blockZeroPoints(b, n, blocks, bits),
		tensor.Shape{columns, blocks[1] * block}, ir.DequantizeAttr{Bits: bits, Block: []int{1, block}, RoundsInputs: n.int("accuracy_level", 0) > 1})
	return addIf(b, b.MatMul(x, swapLast(b, b.Slice(weights, 1, 0, depth, 1))), n.optional(5))
}

func lowerGatherBlockQuantized(b *ir.Builder, n *call) *ir.Value {
	shape, scale := slices.Clone(n.quantized(0).Shape), n.in(2)
	block := resized(ones(len(shape)), ir.Axis(n.int("quantize_axis", 1), len(shape)), n.int("block_size", 128))
	codes, bits := n.codes(0)
	var zero *ir.Value
	if n.arg(0).packed == 0 {
		bits = n.codeBits()
		shape[len(shape)-1] *= 8 / bits
		if scale.Rank() != len(shape) {
			ir.Failf("scales of shape %v do not fit data of shape %v", scale.Shape, shape)
		}
		zero = blockZeroPoints(b, n, scale.Shape, bits)
	} else if n.has(3) {
		zero = n.quantized(3)
	}
	table := b.Dequantize(codes, scale, zero, shape, ir.DequantizeAttr{Bits: bits, Block: block})
	return b.Gather(table, n.in(1), n.int("gather_axis", 0))
}
