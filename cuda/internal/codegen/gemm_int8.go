package codegen

import (
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// gemmInt8 runs products and convolutions of bytes on the integer tensor cores. Their operands have the
// layout of half precision if two neighbours along K count as one element, so the kernel is gemm_sm80.cu.
var gemmInt8 = family{name: "gemm_int8", ops: []ir.Op{ir.IntMatMul, ir.IntConv}, needs: mmaSync,
	prepare: prepareGemmInt8, fuses: fusesGemmInt8, lower: lowerGemmInt8}

// bytesInVector is what the K of a byte operand is padded to.
const bytesInVector = 16

// prepareGemmInt8 multiplies the bytes as they are, and leaves the zero points to the epilogue:
// the sum of (x - a)(y - b) is that of xy, less a times the sum of y - b, less b times the sum of x.
func prepareGemmInt8(_ *Target, b *ir.Builder, p problem) *ir.Value {
	x, y, xZero, yZero := p.args[0], p.args[1], p.args[2], p.args[3]
	attr, convolves := p.Attr.(ir.ConvAttr)
	last := p.Rank() - 1
	if !convolves {
		y = b.Transpose(y, 1, 0)
	} else if attr.Groups > 1 && y.Shape[last]%bytesInVector != 0 {
		return nil
	}
	if y.DType == tensor.Uint8 {
		y, yZero = flipSign(b, y), flipSign(b, yZero)
	}
	if slices.ContainsFunc(slices.Concat(attr.Before, attr.After), func(n int) bool { return n != 0 }) {
		x, xZero, attr = padWithZeroPoint(b, x, xZero, attr)
	}
	x = aligned(b, padAxis(b, x, last, bytesInVector))
	product := func(y *ir.Value) *ir.Value {
		shape := append(slices.Clone(p.Shape[:last]), y.Shape[0])
		return b.Native(ir.NativeAttr{Name: "gemm_int8", Params: attr, MatrixOps: 2 * float64(shape.Elements()) * float64(y.Shape[1:].Elements())},
			tensor.Int32, shape, x, b.Copy(padAxis(b, y, last, bytesInVector)))
	}
	wide := func(v *ir.Value) *ir.Value { return b.Cast(v, tensor.Int32) }

	sums := product(y)
	if !isAll(b, xZero, 0) {
		all := b.Mul(wide(yZero), b.Int(tensor.Int32, int64(y.Shape[1:].Elements())))
		sums = b.Sub(sums, b.Mul(wide(xZero), b.Sub(b.Reduce(ir.Sum, wide(y), ir.AllAxes(y.Rank())[1:], false), all)))
	}
	if isAll(b, yZero, 0) {
		return sums
	}
	if !convolves {
		return b.Sub(sums, b.Mul(wide(yZero), b.Reduce(ir.Sum, wide(x), []int{1}, true)))
	}
	// The sums of the windows are a convolution with one filter of ones for each group.
	ofGroups := product(b.Full(tensor.Int8, append(tensor.Shape{attr.Groups}, y.Shape[1:]...), 1))
	byGroup := b.Mul(b.Unsqueeze(ofGroups, -1), b.Reshape(wide(yZero), tensor.Shape{attr.Groups, -1}))
	return b.Sub(sums, b.Reshape(byGroup, p.Shape))
}

// flipSign turns uint8 into int8 that is 128 less, and the other way round.
func flipSign(b *ir.Builder, x *ir.Value) *ir.Value {
	other := tensor.Int8
	if x.DType == other {
		other = tensor.Uint8
	}
	return b.Bitcast(b.Apply(ir.Xor, x, b.Int(x.DType, -128)), other)
}

// isAll reports whether v is a constant of one number.
func isAll(b *ir.Builder, v *ir.Value, n int64) bool {
	if !v.IsConstant() {
		return false
	}
	known, ok := b.Known(v)
	for i := 0; ok && i < known.Len(); i++ {
		ok = known.Int(i) == n
	}
	return ok
}

// padWithZeroPoint sees to it that a convolution's padding stands for zero. The kernel pads with bytes of 0.
func padWithZeroPoint(b *ir.Builder, x, zero *ir.Value, attr ir.ConvAttr) (*ir.Value, *ir.Value, ir.ConvAttr) {
	if isAll(b, zero, -128) { // as after a ReLU
		return flipSign(b, x), flipSign(b, zero), attr
	}
	if !isAll(b, zero, 0) {
		edges := func(space []int) []int { return slices.Concat([]int{0}, space, []int{0}) }
		x = b.Pad(x, edges(attr.Before), edges(attr.After), zero)
		attr.Before, attr.After = make([]int, len(attr.Before)), make([]int, len(attr.After))
	}
	return x, zero, attr
}

// inPairs returns the kernel as a MatMul or Conv of 16-bit elements, whose dtype has the sign of x.
func inPairs(k *backend.Kernel) *backend.Kernel {
	paired, dtype := *k, tensor.Uint16
	if k.Operands[0].DType.IsSigned() {
		dtype = tensor.Int16
	}
	paired.Operands = nil
	for _, x := range k.Operands {
		last := len(x.Shape) - 1
		x.DType, x.Shape, x.Strides, x.Offset = dtype, slices.Clone(x.Shape), slices.Clone(x.Strides), x.Offset/2
		x.Shape[last] /= 2
		for axis := range last {
			x.Strides[axis] /= 2
		}
		paired.Operands = append(paired.Operands, x)
	}
	attr := paramsOf[ir.ConvAttr](k)
	paired.Anchor = &ir.Value{Op: ir.Conv, DType: k.Anchor.DType, Shape: k.Anchor.Shape, Attr: attr}
	if attr.Groups == 0 {
		y := paired.Operands[1]
		paired.Anchor.Op = ir.MatMul
		slices.Reverse(y.Shape)
		slices.Reverse(y.Strides)
	}
	return &paired
}

func fusesGemmInt8(t *Target, k *backend.Kernel) bool { return fusesGemmSM80(t, inPairs(k)) }

func lowerGemmInt8(t *Target, k *backend.Kernel) (lowered, error) {
	return lowerGemmSM80(t, inPairs(k))
}

// prepareIntInFloats spells out what gemmInt8 leaves, such as depthwise convolutions: in float32 where that holds the sums exactly.
func prepareIntInFloats(t *Target, b *ir.Builder, p problem) *ir.Value {
	const mostTerms = 1 << 24 / (255 * 255)
	x, weights := p.args[0], p.args[1]
	if p.Op != ir.IntConv || weights.Shape[1:].Elements() > mostTerms {
		return b.Decompose(p.Value, p.args...)
	}
	centred := func(v, zero *ir.Value) *ir.Value {
		return b.Sub(b.Cast(v, tensor.Float32), b.Cast(zero, tensor.Float32))
	}
	conv := b.ConvChannelsLast(centred(x, p.args[2]), centred(weights, b.Unsqueeze(p.args[3], ir.AllAxes(p.Rank())[1:]...)), p.Attr.(ir.ConvAttr))
	if conv.Op == ir.Conv {
		conv = t.prepare(b, problem{conv, conv.Args, backend.Exact})
	}
	return b.Cast(conv, tensor.Int32)
}
