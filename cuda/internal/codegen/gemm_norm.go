package codegen

import (
	"cmp"
	"math"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// normedProduct takes each MatMul that has a norm, and offers the other families the product alone.
var normedProduct = family{name: "normed_product", ops: []ir.Op{ir.MatMul}, prepare: prepareNormedProduct}

// rowNorm is the Params of a gemm_sm90 that norms the rows of its left operand.
type rowNorm struct {
	ir.NormAttr
	length int
}

func prepareNormedProduct(t *Target, b *ir.Builder, p problem) *ir.Value {
	attr, isNormed := p.Attr.(ir.NormAttr)
	if !isNormed {
		return nil
	}
	x, weights, plain := p.args[0], p.args[1], *p.Value
	plain.Attr = nil
	p.Value = &plain
	if t.offers(&gemmSM90, ir.MatMul) && t.normsInside(p.Shape[0], p.Shape[1], x.Shape[1]) {
		if packed := prepareGemmSM90(t, b, p); packed != nil {
			return p.native(b, gemmSM90.name, rowNorm{attr, x.Shape[1]}, packed.Args...)
		}
	}
	normed := b.NormalizeRMS(x, []int{-1}, attr.Epsilon)
	if attr.Centered {
		normed = b.Standardize(x, []int{-1}, attr.Epsilon)
	}
	p.args = []*ir.Value{b.Cast(normed, x.DType), weights}
	return cmp.Or(t.prepare(b, p), b.Like(&plain, p.args...))
}

// normsInside reports whether a product is faster if each of its tiles works out the norm again than with a kernel for it.
func (t *Target) normsInside(m, n, k int) bool {
	if t.pinned == "norm_inside" || t.pinned == "norm_apart" {
		return t.pinned == "norm_inside"
	}
	return n >= k && m <= 2048 // a narrow product may want to split K, and then no block sees a whole row
}

// writeRowNorm writes what row_norm.cuh reads. A zero norm leaves it out.
func writeRowNorm(s *writer, norm rowNorm, dtype tensor.DType) {
	s.scalar("epsilon", tensor.Float32, uint64(math.Float32bits(float32(norm.Epsilon))))
	s.scalar("inverse_length", tensor.Float32, uint64(math.Float32bits(1/float32(norm.length))))
	s.line("constexpr bool NORMED = %t, CENTERED = %t;\ntypedef %s Left;", norm.length > 0, norm.Centered, cTypes[dtype])
	s.include("row_norm.cuh")
}
