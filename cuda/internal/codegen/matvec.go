package codegen

import "github.com/tensord/tensord/internal/ir"

var matVec = family{name: "matvec", ops: []ir.Op{ir.MatMul}, prepare: prepareMatVec}

// prepareMatVec spells a product with a single row or column as a reduction.
// Memory bounds it, a tile would be mostly empty, and as rows it fuses with its neighbours.
func prepareMatVec(_ *Target, b *ir.Builder, p problem) *ir.Value {
	x, y := p.args[0], p.args[1]
	last := p.Rank() - 1
	if p.Shape[last-1] > 1 && p.Shape[last] > 1 {
		return nil
	}
	products := b.Mul(b.Widen(b.Unsqueeze(x, last)), b.Widen(b.Unsqueeze(b.MoveAxis(y, last, last-1), last-1)))
	return b.Cast(b.Reduce(ir.Sum, products, []int{-1}, false), p.DType)
}
