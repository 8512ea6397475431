package onnx

import (
	"math"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// The operators that ONNX Runtime's quantisers write.
var microsoftQuantizationLowerings = map[string]lowering{
	"DequantizeLinear":         lowerDequantizeLinear,
	"DynamicQuantizeLSTM":      lowerDynamicQuantizeLSTM,
	"DynamicQuantizeMatMul":    lowerDynamicQuantizeMatMul,
	"MatMulIntegerToFloat":     lowerMatMulIntegerToFloat,
	"MatMulNBits":              lowerMatMulNBits,
	"QAttention":               lowerQAttention,
	"QGemm":                    lowerQGemm,
	"QLinearAdd":               quantizedBinary(ir.Add),
	"QLinearAveragePool":       quantizedUnary(averagePool),
	"QLinearConcat":            lowerQLinearConcat,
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

// lowerMatMulNBits expands the weights with an expression of constants, which a device computes once.
func lowerMatMulNBits(b *ir.Builder, n *call) *ir.Value {
	n.refuseInputs(4)
	x, bits := n.in(0), n.int("bits", 4)
	if bits != 2 && bits != 4 && bits != 8 {
		unsupportedf("weights of %d bits are not supported", bits)
	}
	columns, depth, block := n.count("N"), n.count("K"), n.count("block_size")
	blocks := ceilDiv(depth, block)
	unpack := func(i int) *ir.Value {
		return unpackBits(b, b.Reshape(n.in(i), tensor.Shape{columns, -1}), bits, tensor.Uint8)
	}
	forBlocks := func(v *ir.Value) *ir.Value { return b.Reshape(v, tensor.Shape{columns, blocks, 1}) }
	zero := b.Scalar(tensor.Float32, math.Ldexp(1, bits-1))
	if n.has(3) && n.in(3).DType == tensor.Uint8 {
		zero = forBlocks(b.Slice(unpack(3), 1, 0, blocks, 1))
	} else if n.has(3) {
		zero = forBlocks(n.in(3))
	}
	levels := centred(b, b.Reshape(unpack(1), tensor.Shape{columns, blocks, block}), zero, tensor.Float32)
	weights := b.Cast(b.Mul(levels, forBlocks(b.Widen(n.in(2)))), x.DType)
	return addIf(b, b.MatMul(x, swapLast(b, b.Slice(joinFrom(b, weights, 1), 1, 0, depth, 1))), n.optional(5))
}
