package codegen

import (
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// weightFormat is the Params of a product for skinny.cu. Weights of 16 bits are packed by packWeights, and
// fewer as strip_quantized.cuh describes. Their Group is 0 if a column has one scale.
type weightFormat struct {
	Bits, Group int
	WholeZeros  bool
}

func (f weightFormat) isQuantized() bool { return f.Bits < 16 }

// weightBytes returns those of a column for so much of K.
func (f weightFormat) weightBytes(k int) int {
	if f.Group > 0 {
		return k*f.Bits/8 + 4*ceilDiv(k, f.Group)
	}
	return k * f.Bits / 8
}

// magic returns what plus_magic adds to a code.
func (f weightFormat) magic(dtype tensor.DType) int {
	switch {
	case dtype == tensor.Float16:
		return 1024
	case f.Bits == 4:
		return 128
	default:
		return -128
	}
}

// prepareQuantized takes any number of rows, so that the weights are never expanded. Codes of 2 bits get 4.
func prepareQuantized(b *ir.Builder, p problem) *ir.Value {
	x := p.args[0]
	if p.Rank() != 2 || !p.DType.IsHalf() || x.IsConstant() {
		return nil
	}
	q, ok := b.QuantizedMatrix(p.args[1])
	if !ok {
		return nil
	}
	f := weightFormat{Bits: max(q.Bits, 4), WholeZeros: q.Zero.DType == tensor.Uint8}
	scales, levels := b.Cast(q.Scale, tensor.Float32), b.Cast(q.Zero, tensor.Float32)
	if q.Block < x.Shape[1] {
		f.Group = q.Block
		if f.Group < 16 || f.Group != ceilPowerOfTwo(f.Group) {
			return nil
		}
		scales, levels = f.packLevels(b, scales, levels, p.DType)
	}
	return p.native(b, "skinny", f, aligned(b, padAxis(b, x, 1, 8)), f.packCodes(b, q.Codes), scales, levels)
}

// packCodes lays codes [columns, K] out as [strips, K tiles, bytes]. A column counts 8q + 2j + e
// in its strip, and K counts 8i + 2t + h in a step. Lane 8q + 4e + t has them, and a pair is one h of each.
func (f weightFormat) packCodes(b *ir.Builder, codes *ir.Value) *ir.Value {
	padded := padAxis(b, padAxis(b, codes, 1, tileK), 0, 32)
	strips, steps, pairsInWord := padded.Shape[0]/32, padded.Shape[1]/32, 16/f.Bits
	// [strips, q, j, e, steps, i, t, h] becomes [strips, steps, q e t, j i, h].
	apart := b.Reshape(padded, tensor.Shape{strips, 4, 4, 2, steps, 4, 4, 2})
	byLane := b.Copy(b.Transpose(apart, 0, 4, 1, 3, 6, 2, 5, 7))
	// A vector has four words, each with its low halves first.
	inWords := b.Transpose(b.Reshape(byLane, tensor.Shape{strips * steps, 32, f.Bits / 4, 4, pairsInWord, 2}), 0, 2, 1, 3, 5, 4)
	return b.Reshape(b.PackBits(b.Copy(inWords), f.Bits), tensor.Shape{strips, steps / 2, -1})
}

// packLevels returns each column's scale, and the Levels of its blocks as [strips, blocks, q, e, j, 2]. Shares of
// the largest scale keep their digits in half precision, however small the scales are.
func (f weightFormat) packLevels(b *ir.Builder, scales, zeros *ir.Value, dtype tensor.DType) (largest, levels *ir.Value) {
	number := func(n int) *ir.Value { return b.Scalar(tensor.Float32, float64(n)) }
	largest = b.Reduce(ir.Largest, b.Apply(ir.Abs, scales), []int{1}, true)
	largest = b.Where(b.Equal(largest, number(0)), number(1), largest)
	shares := b.Div(scales, largest)
	second := b.Mul(b.Sub(number(1<<(f.Bits-1)), zeros), shares)
	if f.WholeZeros {
		second = b.Add(zeros, number(f.magic(dtype)))
	}
	words := padAxis(b, b.Cast(b.Concat(2, b.Unsqueeze(shares, 2), b.Unsqueeze(second, 2)), dtype), 0, 32)
	return largest, b.Copy(b.Transpose(b.Reshape(words, tensor.Shape{-1, 4, 4, 2, scales.Shape[1], 2}), 0, 4, 1, 3, 2, 5))
}

// writeLevels writes what strip_quantized.cuh reads.
func (p skinnyGemm) writeLevels(s *writer) {
	scales, levels := p.Operands[2], p.Operands[3]
	s.buffer("scales", scales.Buffer, scales.Offset)
	s.index("scales_step", scales.Strides[0])
	s.pointer("levels", "char", Ref{levels.Buffer, levels.Offset * levels.DType.Size()})
	s.index("levels_step", levels.Strides[0])
	s.index("groups", levels.Shape[1])
	s.index("all_columns", p.n)
	s.line("constexpr int GROUP = %d, MAGIC = %d;\nconstexpr bool WHOLE_ZEROS = %t;", p.Group, p.magic(p.Anchor.DType), p.WholeZeros)
	s.include("strip_quantized.cuh")
}
