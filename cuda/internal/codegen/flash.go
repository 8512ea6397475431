package codegen

import (
	"cmp"
	"math"
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/plan"
	"github.com/tensord/tensord/tensor"
)

// flash is a kernel of any family of flash attention.
type flash struct {
	*backend.Kernel
	ir.AttentionAttr
	q, k, v                            backend.Operand
	batch, heads, queries, keys, texts int
	// maskRows is MASK_ROWS of scores.cuh.
	maskRows int
}

// flashTakes reports whether the scale can wait until the largest score is known.
func flashTakes(p problem) bool { return isTame(p.Attr.(ir.AttentionAttr).Scale) }

func isTame(scale float64) bool { return scale > 1e-20 && scale < 1e20 }

// prepareFlashInHalf lays out the operands for a family of tensor cores, whose heads have a largest size.
func prepareFlashInHalf(b *ir.Builder, p problem, family string, maxSize int) *ir.Value {
	fits := func(x *ir.Value) bool { return x.Shape[3]%8 == 0 && x.Shape[3] <= maxSize }
	// Tensor cores round the weights of the values to half precision, which heads that fill half of their depth do not repay.
	worthRounding := p.args[0].Shape[3] >= 16 || p.precision != backend.Exact
	if !flashTakes(p) || !p.DType.IsHalf() || !fits(p.args[0]) || !fits(p.args[2]) || !worthRounding {
		return nil
	}
	args := slices.Clone(p.args)
	for i := range 3 {
		args[i] = aligned(b, args[i])
	}
	if p.AttentionMask() != nil {
		args[3] = keysLast(b, args[3])
	}
	return p.native(b, family, p.Attr, args...)
}

// keysLast returns a mask in which neighbouring keys are neighbours in memory. What it repeats stays repeated.
func keysLast(b *ir.Builder, mask *ir.Value) *ir.Value {
	if _, l := mask.Source(); l.Strides[3] == 0 || l.Strides[3] == 1 {
		return mask
	}
	return b.Broadcast(b.Copy(b.Unrepeated(mask)), mask.Shape)
}

func newFlash(k *backend.Kernel) *flash {
	f := &flash{Kernel: k, AttentionAttr: paramsOf[ir.AttentionAttr](k), q: k.Operands[0], k: k.Operands[1], v: k.Operands[2]}
	f.batch, f.heads, f.queries, f.keys = f.q.Shape[0], f.q.Shape[1], f.q.Shape[2], f.k.Shape[2]
	if f.Packed {
		f.texts = k.Operands[len(k.Operands)-1].Shape[0] - 1
	}
	if f.HasMask(len(k.Operands)) {
		f.maskRows = 1
		if mask := k.Operands[3]; mask.Shape[2] > 1 && mask.Strides[2] != 0 {
			f.maskRows = 2
		}
	}
	return f
}

// depth and width return the sizes of the heads, in whole steps of a tensor core.
func (f *flash) depth() int { return roundUp(f.q.Shape[3], 16) }
func (f *flash) width() int { return roundUp(f.v.Shape[3], 16) }

// slots returns the blocks that each head gets for tiles of so many queries. Most packed
// texts are empty, and a block that finds no tile costs a launch, so some blocks may take several.
func (f *flash) slots(tile int) int {
	const fewTexts = 8
	return min(f.allSlots(tile), ceilDiv(f.queries, tile)+max(f.queries/tile, fewTexts))
}

// allSlots returns the slots of a head. Each packed text after the first may start one more.
func (f *flash) allSlots(tile int) int { return ceilDiv(f.queries, tile) + max(f.texts-1, 0) }

func (f *flash) grid(tile, threads int) plan.LaunchConfig {
	return grid(f.batch*f.heads*f.slots(tile), threads)
}

// writer returns a writer with the parameter and the constants that attention.cuh reads.
func (f *flash) writer(tile int) *writer {
	s := newWriter(f.Kernel)
	operand := func(name string, x backend.Operand) {
		s.pointer(name, cTypes[x.DType], Ref{x.Buffer, x.Offset * x.DType.Size()})
		for axis, suffix := range []string{"_batch", "_head", "_row", "_column"} {
			s.index(name+suffix, x.Strides[axis])
		}
	}
	absent := func(dtype tensor.DType) backend.Operand {
		return backend.Operand{DType: dtype, Shape: make(tensor.Shape, 4), Layout: ir.Layout{Strides: make([]int, 4)}}
	}
	mask, starts := absent(tensor.Float32), absent(tensor.Int32)
	if f.maskRows > 0 {
		mask = f.Operands[3]
	}
	if f.Packed {
		starts = f.Operands[len(f.Operands)-1]
	}
	operand("q", f.q)
	operand("k", f.k)
	operand("v", f.v)
	operand("mask", mask)
	// A text's start moves a mask by key along its columns, and any other along its rows.
	if mask.Shape[2] < f.queries {
		s.index("mask_text", mask.Strides[3])
	} else {
		s.index("mask_text", mask.Strides[2])
	}
	s.index("mask_keys", mask.Shape[3])
	s.pointer("starts", "i32", Ref{starts.Buffer, 4 * starts.Offset})
	s.index("starts_step", starts.Strides[0])
	s.flag("starts_are_ready", f.Buffers[starts.Buffer].Given || f.Buffers[starts.Buffer].Constant)
	s.index("texts", f.texts)
	s.index("items", f.batch*f.heads*f.allSlots(tile))
	s.buffer("out", f.Result, 0)
	s.index("queries", f.queries)
	s.index("keys", f.keys)
	s.index("depth", f.q.Shape[3])
	s.index("width", f.v.Shape[3])
	before, after := f.Reach(f.keys)
	s.index("before", before)
	s.index("after", after)
	s.divisor("slots", f.slots(tile))
	s.divisor("heads", f.heads)
	s.divisor("heads_per_group", f.heads/f.k.Shape[1])
	writeScores(s, f.AttentionAttr, f.maskRows)
	s.include("attention.cuh")
	return s
}

// writeScores includes scores.cuh and softmax.cuh, with what they read of a variant of attention.
func writeScores(s *writer, attr ir.AttentionAttr, maskRows int) {
	number := func(name string, x float64) { s.scalar(name, tensor.Float32, uint64(math.Float32bits(float32(x)))) }
	number("scale", cmp.Or(attr.Softcap, attr.Scale))
	number("softcap_scale", attr.Scale/cmp.Or(attr.Softcap, 1))
	number("fill", attr.Hidden())
	s.flag("zero_masked", attr.ZeroMasked || attr.ZeroNaN)
	s.flag("zero_nan", attr.ZeroNaN)
	s.line("typedef %s T;\nconstexpr int MASK_ROWS = %d;", cTypes[s.kernel.Anchor.DType], maskRows)
	s.line("constexpr bool PACKED = %t, BANDED = %t, FILL_ADDS = %t, SELECTS = %t, SOFTCAP = %t;",
		attr.Packed, attr.IsBanded(), attr.FillAdds, attr.Selects, attr.Softcap != 0)
	s.include("warp.cuh")
	s.include("scores.cuh")
	s.include("softmax.cuh")
}
