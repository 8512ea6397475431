package ir

import (
	"slices"

	"github.com/tensord/tensord/tensor"
)

// DequantizeAttr describes the codes of a Dequantize, and which of them share a scale and a zero point.
type DequantizeAttr struct {
	// Bits is 8, 4 or 2. The codes fill their bytes in row-major order, lowest bits first.
	Bits int
	// Block holds, for each axis, how many neighbours share a scale. The last block of an axis may be shorter.
	Block []int
	// RoundsInputs lets a product with these weights round its other operand to 16 bits, by the largest of each block.
	RoundsInputs bool
}

// blocks returns the shape of the scales of a tensor.
func (a DequantizeAttr) blocks(shape tensor.Shape) tensor.Shape {
	if a.Bits != 2 && a.Bits != 4 && a.Bits != 8 || len(a.Block) != len(shape) || slices.ContainsFunc(a.Block, func(n int) bool { return n < 1 || !isSize(n) }) {
		Failf("codes of %d bits in blocks of %v do not fit shape %v", a.Bits, a.Block, shape)
	}
	counts := make(tensor.Shape, len(shape))
	for axis, size := range shape {
		counts[axis] = ceilDiv(size, a.Block[axis])
	}
	return counts
}

func ceilDiv(n, unit int) int { return (n + unit - 1) / unit }

// IsByte reports whether a dtype is int8 or uint8, which hold quantised values.
func IsByte(d tensor.DType) bool { return d == tensor.Int8 || d == tensor.Uint8 }

// Dequantize returns (codes - zero) * scale in the given shape and the scale's dtype. The scale and the
// zero point, which may be nil, are broadcast to one for each block. Only constants stay whole.
func (b *Builder) Dequantize(codes, scale, zero *Value, shape tensor.Shape, attr DequantizeAttr) *Value {
	if zero == nil {
		zero = b.Scalar(codes.DType, 0)
	}
	blocks := attr.blocks(shape)
	args := []*Value{b.Reshape(codes, tensor.Shape{codes.Elements()}), b.Broadcast(scale, blocks), b.Broadcast(zero, blocks)}
	v := &Value{Op: Dequantize, DType: scale.DType, Shape: shape, Args: args, Attr: attr}
	if codes.IsConstant() && scale.IsConstant() && zero.IsConstant() {
		return b.add(v)
	}
	verify(v)
	return b.Decompose(v, args...)
}

func inferDequantize(v *Value, attr DequantizeAttr) (tensor.DType, tensor.Shape) {
	codes, scale, zero, blocks := v.Args[0], v.Args[1], v.Args[2], attr.blocks(v.Shape)
	if !IsByte(codes.DType) || !codes.Shape.Equal(tensor.Shape{ceilDiv(v.Elements(), 8/attr.Bits)}) {
		Failf("%v%v does not hold codes of %d bits for shape %v", codes.DType, codes.Shape, attr.Bits, v.Shape)
	}
	if !scale.DType.IsFloat() || !scale.Shape.Equal(blocks) || !zero.Shape.Equal(blocks) {
		Failf("scales %v%v and zero points %v do not fit shape %v in blocks of %v", scale.DType, scale.Shape, zero.Shape, v.Shape, attr.Block)
	}
	return scale.DType, v.Shape
}

func evalDequantize(v *Value, args []*tensor.Tensor) *tensor.Tensor {
	attr, codes := v.Attr.(DequantizeAttr), args[0]
	scales, zeros, perByte := widened[float64](args[1]), widened[float64](args[2]), 8/attr.Bits
	strides, values := args[1].Shape.Strides(), make([]float64, v.Elements())
	for i := range values {
		code := int(codes.Data[i/perByte]) >> (i % perByte * attr.Bits) & (1<<attr.Bits - 1)
		if codes.DType.IsSigned() && code >= 1<<(attr.Bits-1) {
			code -= 1 << attr.Bits
		}
		block, rest := 0, i
		for axis, size := range slices.Backward(v.Shape) {
			block, rest = block+rest%size/attr.Block[axis]*strides[axis], rest/size
		}
		values[i] = (float64(code) - zeros[block]) * scales[block]
	}
	return narrowed(v.DType, v.Shape, values)
}

// bitPlaces returns a constant vector of the first bit of each code in a byte. An Iota would keep weights from being computed once.
func (b *Builder) bitPlaces(bits int, dtype tensor.DType) *Value {
	t := tensor.New(dtype, tensor.Shape{8 / bits})
	for i := range t.Len() {
		t.SetInt(i, int64(i*bits))
	}
	return b.Const(t)
}

// UnpackBits splits the int8 or uint8 bytes along the last axis into integers, lowest bits first.
func (b *Builder) UnpackBits(packed *Value, bits int) *Value {
	if bits == 8 {
		return packed
	}
	shape := slices.Clone(packed.Shape)
	shape[len(shape)-1] *= 8 / bits
	// Shifting up and then down drops the neighbours, and extends the sign where there is one.
	highest := b.Apply(Shl, b.Unsqueeze(packed, -1), b.Flip(b.bitPlaces(bits, packed.DType), 0))
	return b.Reshape(b.Apply(Shr, highest, b.Int(packed.DType, int64(8-bits))), shape)
}

// PackBits is the reverse of UnpackBits, for uint8 codes whose last axis fills whole bytes.
func (b *Builder) PackBits(codes *Value, bits int) *Value {
	perByte := 8 / bits
	every := func(first int) *Value { return b.Slice(codes, -1, first, codes.Shape[codes.Rank()-1]/perByte, perByte) }
	packed := every(0)
	for i := 1; i < perByte; i++ {
		packed = b.Or(packed, b.Apply(Shl, every(i), b.Int(codes.DType, int64(i*bits))))
	}
	return packed
}

// unpacked returns a vector of packed codes in their shape, one to a byte.
func (b *Builder) unpacked(codes *Value, shape tensor.Shape, bits int) *Value {
	return b.Reshape(b.Slice(b.UnpackBits(codes, bits), 0, 0, shape.Elements(), 1), shape)
}

// spread repeats each block's parameter along an axis, to the given size.
func (b *Builder) spread(parameter *Value, axis, block, size int) *Value {
	apart := b.Unsqueeze(parameter, axis+1)
	repeated, joined := slices.Clone(apart.Shape), slices.Clone(parameter.Shape)
	repeated[axis+1] = min(block, size)
	joined[axis] *= repeated[axis+1]
	return b.Slice(b.Reshape(b.Broadcast(apart, repeated), joined), axis, 0, size, 1)
}

// scaled returns (codes - zero) * scale, for codes that are one to a byte.
func (b *Builder) scaled(codes, scale, zero *Value, block []int) *Value {
	dtype := scale.DType
	scale = b.Widen(scale)
	zero = b.Cast(zero, scale.DType)
	// Each axis of several whole blocks becomes two, so that the parameters are read through one view.
	var apart, blocks tensor.Shape
	for axis, size := range codes.Shape {
		count := scale.Shape[axis]
		if count > 1 && count*block[axis] != size {
			scale, zero, count = b.spread(scale, axis, block[axis], size), b.spread(zero, axis, block[axis], size), size
		}
		if count > 1 && count < size {
			apart, blocks = append(apart, count, size/count), append(blocks, count, 1)
		} else {
			apart, blocks = append(apart, size), append(blocks, count)
		}
	}
	levels := b.Sub(b.Cast(b.Reshape(codes, apart), scale.DType), b.Reshape(zero, blocks))
	return b.Reshape(b.Cast(b.Mul(levels, b.Reshape(scale, blocks)), dtype), codes.Shape)
}

// GatherDequantized is Gather of a Dequantize, at checked indices. It picks codes and scales, so the table is never expanded.
func (b *Builder) GatherDequantized(table, indices *Value, axis int) *Value {
	attr, last := table.Attr.(DequantizeAttr), table.Rank()-1
	var codes *Value
	if axis < last && table.Shape[last]%(8/attr.Bits) == 0 {
		rows := b.Reshape(table.Args[0], append(slices.Clone(table.Shape[:last]), -1))
		codes = b.UnpackBits(b.derive(Gather, axis, rows, indices), attr.Bits)
	} else {
		codes = b.derive(Gather, axis, b.unpacked(table.Args[0], table.Shape, attr.Bits), indices)
	}
	ones := slices.Repeat([]int{1}, indices.Rank())
	pick := func(parameter *Value) *Value {
		shape := slices.Concat(parameter.Shape[:axis], indices.Shape, parameter.Shape[axis+1:])
		if parameter.Splat() != nil {
			return b.Broadcast(b.View(parameter, nil, Layout{}), shape)
		}
		return b.derive(Gather, axis, parameter, b.Div(indices, b.Int(tensor.Int64, int64(attr.Block[axis]))))
	}
	return b.scaled(codes, pick(table.Args[1]), pick(table.Args[2]), slices.Concat(attr.Block[:axis], ones, attr.Block[axis+1:]))
}

// QuantizedMatrix is the right operand [k, n] of a product, in the one form that kernels lay their weights out from.
// All its values are constants, so what a target derives from them is computed once per device.
type QuantizedMatrix struct {
	// Codes is uint8 [n, k], one to a byte and below 1<<Bits. Signed ones are moved up, with their zero points.
	Codes *Value
	// Scale and Zero are [n, blocks]. Scale is a float, and Zero is uint8 or a float; either may be a Splat.
	Scale, Zero *Value
	// Block is the number of neighbours along k that share a scale: k itself by tensor or by channel.
	Bits, Block  int
	RoundsInputs bool

	// stored is the packed rows, where the model has them so already.
	stored *Value
}

// PackedCodes returns PackBits of q's Codes, whose rows fill whole bytes. It spares a model's own rows the way there and back.
func (b *Builder) PackedCodes(q QuantizedMatrix) *Value {
	if q.stored != nil {
		return q.stored
	}
	return b.PackBits(q.Codes, q.Bits)
}

// QuantizedMatrix reports whether y is a Dequantize of a matrix, perhaps cast, transposed or cut, and returns it.
func (b *Builder) QuantizedMatrix(y *Value) (QuantizedMatrix, bool) {
	source, l := y.Source()
	for source.Op == Cast && source.DType.IsFloat() {
		inner, at := source.Args[0].Source()
		composed, ok := Compose(y.Shape, l, source.Shape, at)
		if !ok {
			return QuantizedMatrix{}, false
		}
		source, l = inner, composed
	}
	if source.Op != Dequantize || y.Rank() != 2 {
		return QuantizedMatrix{}, false
	}
	attr, strides := source.Attr.(DequantizeAttr), source.Shape.Strides()
	axes := slices.DeleteFunc(AllAxes(source.Rank()), func(axis int) bool { return source.Shape[axis] == 1 })
	if len(axes) != 2 {
		return QuantizedMatrix{}, false
	}
	down, across, order := axes[0], axes[1], []int{1, 0}
	if l.Strides[0] == 1 {
		down, across, order = across, down, []int{0, 1}
	}
	k, n, first := y.Shape[0], y.Shape[1], l.Offset/strides[across]
	if l.Strides[0] != strides[down] || l.Strides[1] != strides[across] || l.Offset%strides[across] != 0 ||
		k > source.Shape[down] || first+n > source.Shape[across] {
		return QuantizedMatrix{}, false
	}
	q := QuantizedMatrix{Bits: attr.Bits, Block: min(attr.Block[down], k), RoundsInputs: attr.RoundsInputs}
	part := func(v *Value, block, columns int) *Value {
		v = b.Transpose(b.Reshape(v, tensor.Shape{v.Shape[axes[0]], v.Shape[axes[1]]}), order...)
		return b.Slice(b.Slice(b.spread(v, 0, block, source.Shape[across]), 0, first, n, 1), 1, 0, columns, 1)
	}
	codes, zero := b.unpacked(source.Args[0], source.Shape, attr.Bits), source.Args[2]
	if zero.DType != codes.DType {
		zero = b.Cast(zero, tensor.Float32)
	}
	if codes.DType.IsSigned() {
		up := func(v *Value) *Value {
			if v.DType.IsInteger() {
				v = b.Bitcast(v, tensor.Uint8)
			}
			return b.Add(v, b.Int(v.DType, 1<<(attr.Bits-1)))
		}
		codes, zero = up(codes), up(zero)
	}
	blocks := ceilDiv(k, q.Block)
	q.Codes, q.Scale, q.Zero = part(codes, 1, k), part(source.Args[1], attr.Block[across], blocks), part(zero, attr.Block[across], blocks)
	if perByte := 8 / attr.Bits; strides[down] == 1 && strides[across]%perByte == 0 && k%perByte == 0 {
		rows := b.Bitcast(b.Reshape(source.Args[0], tensor.Shape{source.Shape[across], -1}), tensor.Uint8)
		if source.Args[0].DType.IsSigned() { // the top bit of each code
			rows = b.Apply(Xor, rows, b.Int(tensor.Uint8, 255/(1<<attr.Bits-1)<<(attr.Bits-1)))
		}
		q.stored = b.Slice(b.Slice(rows, 0, first, n, 1), 1, 0, k/perByte, 1)
	}
	return q, true
}
