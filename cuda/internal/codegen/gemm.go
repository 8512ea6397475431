package codegen

import (
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
)

// gemm is a MatMul or a Conv seen as a batch of [m, k] by [k, n]. A convolution's batch is its groups.
type gemm struct {
	*backend.Kernel
	a, b           backend.Operand
	batch, m, n, k int
}

func newGemm(k *backend.Kernel) gemm {
	p := gemm{Kernel: k, a: k.Operands[0], b: k.Operands[1]}
	shape := k.Anchor.Shape
	last := len(shape) - 1
	switch k.Anchor.Op {
	case ir.Native:
		p.batch, p.m, p.n, p.k = 1, shape[:last].Elements(), shape[last], p.a.Shape[len(p.a.Shape)-1]
	case ir.Conv:
		p.batch = p.conv().Groups
		p.m, p.n, p.k = shape[:last].Elements(), shape[last]/p.batch, p.b.Shape[1:].Elements()
	default:
		p.batch, p.m, p.n, p.k = shape[:last-1].Elements(), shape[last-1], shape[last], p.a.Shape[last]
	}
	return p
}

func (p gemm) isConv() bool      { return p.Anchor.Op == ir.Conv }
func (p gemm) conv() ir.ConvAttr { return p.Anchor.Attr.(ir.ConvAttr) }

// columns returns the length of the result's last axis.
func (p gemm) columns() int { return p.Anchor.Shape[p.Anchor.Rank()-1] }
