package codegen

import (
	"math"
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var flashSM80 = family{name: "flash_sm80", ops: []ir.Op{ir.Attention}, needs: mmaSync, prepare: prepareFlashSM80, lower: lowerFlashSM80}

func prepareFlashSM80(_ *Target, b *ir.Builder, p problem) *ir.Value {
	args := slices.Clone(p.args)
	fits := func(size int) bool { return size%8 == 0 && size <= 128 }
	scale := p.Attr.(ir.AttentionAttr).Scale
	if !p.DType.IsHalf() || !fits(args[0].Shape[3]) || !fits(args[2].Shape[3]) || !(scale > 1e-20 && scale < 1e20) {
		return nil
	}
	for i := range 3 {
		args[i] = aligned(b, args[i])
	}
	return p.native(b, "flash_sm80", p.Attr, args...)
}

func lowerFlashSM80(t *Target, k *backend.Kernel) (lowered, error) {
	const warps = 4
	q, parts := k.Operands[0].Shape, 1
	if q[0]*q[1]*ceilDiv(q[2], 64) <= t.arch.Multiprocessors/2 || q[2] <= 16 {
		parts = warps
	}
	variants := func() []backend.Launch { return []backend.Launch{writeAttention(k, 1), writeAttention(k, warps)} }
	return single(withVariants(writeAttention(k, parts), variants))
}

// writeAttention has so many warps share the keys of each 16 queries.
func writeAttention(k *backend.Kernel, parts int) backend.Launch {
	const threads = 128 // as in flash_sm80.cu
	tile := 64 / parts
	s, attr := newWriter(k), paramsOf[ir.AttentionAttr](k)
	q, keys, values := k.Operands[0], k.Operands[1], k.Operands[2]
	mask, maskRows := backend.Operand{Layout: ir.Layout{Strides: make([]int, 4)}}, 0
	if len(k.Operands) == 4 {
		mask, maskRows = k.Operands[3], 1
		if mask.Strides[2] != 0 {
			maskRows = 2
		}
	}
	for i, x := range []backend.Operand{q, keys, values, mask} {
		name, dtype := []string{"q", "k", "v", "mask"}[i], k.Anchor.DType
		if name == "mask" {
			dtype = tensor.Float32
		}
		s.pointer(name, cTypes[dtype], Ref{x.Buffer, x.Offset * dtype.Size()})
		for axis, suffix := range []string{"_batch", "_head", "_row"} {
			s.index(name+suffix, x.Strides[axis])
		}
	}
	s.index("mask_key", mask.Strides[3])
	s.buffer("out", k.Result, 0)
	s.index("queries", q.Shape[2])
	s.index("keys", keys.Shape[2])
	s.index("depth", q.Shape[3])
	s.index("width", values.Shape[3])
	s.divisor("query_tiles", ceilDiv(q.Shape[2], tile))
	s.divisor("heads", q.Shape[1])
	s.divisor("heads_per_group", q.Shape[1]/keys.Shape[1])
	s.scalar("scale", tensor.Float32, uint64(math.Float32bits(float32(attr.Scale))))
	s.flag("zero_masked", attr.ZeroMasked)

	depth, width := roundUp(q.Shape[3], 16), roundUp(values.Shape[3], 16)
	stageKeys := 64
	if parts > 1 && depth+width <= 128 { // more would not fit in every GPU's shared memory
		stageKeys = 128
	}
	s.line("typedef %s T;\nconstexpr int DEPTH = %d, WIDTH = %d, MASK_ROWS = %d, PARTS = %d, KEYS = %d;",
		cTypes[k.Anchor.DType], depth, width, maskRows, parts, stageKeys)
	s.include("warp.cuh")
	s.include("flash_sm80.cu")
	config := grid(q.Shape[0]*q.Shape[1]*ceilDiv(q.Shape[2], tile), threads)
	config.SharedBytes = 2*tile*(max(depth, width)+8) + 2*stageKeys*(2*(depth+8+width+8)+4)
	return s.launch("flash_sm80", config)
}
