package codegen

import (
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// product is a MatMul or a Conv seen as a batch of [m, k] by [k, n]. A convolution's batch is its groups.
type product struct {
	*backend.Kernel
	a, b           backend.Operand
	batch, m, n, k int
}

func newProduct(k *backend.Kernel) product {
	p := product{Kernel: k, a: k.Operands[0], b: k.Operands[1]}
	shape := k.Anchor.Shape
	last := len(shape) - 1
	if p.isConv() {
		p.batch = p.conv().Groups
		p.m, p.n, p.k = shape[:last].Elements(), shape[last]/p.batch, p.b.Shape[1:].Elements()
	} else {
		p.batch, p.m, p.n, p.k = shape[:last-1].Elements(), shape[last-1], shape[last], p.a.Shape[last]
	}
	return p
}

func (p product) isConv() bool      { return p.Anchor.Op == ir.Conv }
func (p product) conv() ir.ConvAttr { return p.Anchor.Attr.(ir.ConvAttr) }

// columns returns the length of the result's last axis.
func (p product) columns() int { return p.Anchor.Shape[p.Anchor.Rank()-1] }

// epilogue returns what becomes of the sums, with the number of trailing axes that count columns.
func (p product) epilogue() (*backend.Expr, int, bool) {
	if p.Expr != nil {
		return p.Expr.Split(p.columns())
	}
	dtype := p.Anchor.DType
	return &backend.Expr{
		Space: tensor.Shape{p.Anchor.Elements() / p.columns(), p.columns()},
		Instrs: []backend.Instr{
			{Kind: backend.Anchored, DType: widened(dtype)},
			{Kind: backend.Apply, Op: ir.Cast, DType: dtype, Args: []int{0}},
		},
		Stores: []backend.Store{{Instr: 1, Buffer: p.Result}},
	}, 1, true
}

// writeFinish writes V, which is width if the columns divide so and else 1, and
// the function finish, which takes the sums of V neighbouring columns of a row.
func (p product) writeFinish(s *source, width int) int {
	e, columnAxes, _ := p.epilogue()
	last := len(e.Space) - 1
	if columnAxes == 0 || e.Space[last]%width != 0 || p.n%width != 0 {
		width = 1
	}
	w := newExprWriter(s, e, last, width)
	s.line("constexpr int V = %d;\nDEVICE void finish(const Params &p, idx row, idx column, const Sum *sums) {", width)
	rowAxes := len(e.Space) - columnAxes
	w.coordinates = slices.Concat(s.coordinates("r", "row", e.Space[:rowAxes]), s.coordinates("c", "column", e.Space[rowAxes:]))
	for i, in := range e.Instrs {
		if in.Kind == backend.Anchored && width > 1 {
			w.define(i, true, "sums[j]")
		} else if in.Kind == backend.Anchored {
			w.define(i, false, "sums[0]")
		}
	}
	w.writeAll("(row * " + s.index("columns", p.columns()) + " + column)")
	s.line("}")
	return width
}
