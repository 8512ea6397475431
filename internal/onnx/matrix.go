package onnx

import (
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var matrixLowerings = map[string]lowering{
	"Det":           lowerDet,
	"Einsum":        lowerEinsum,
	"Gemm":          lowerGemm,
	"GroupedMatMul": lowerGroupedMatMul,
	"MatMul":        lowerMatMul,
}

func lowerMatMul(b *ir.Builder, n *call) *ir.Value { return b.MatMul(n.in(0), n.in(1)) }

// transposedIf swaps the last two axes if the attribute says so.
func transposedIf(b *ir.Builder, n *call, key string, x *ir.Value) *ir.Value {
	if n.flag(key) && x.Rank() > 1 {
		return swapLast(b, x)
	}
	return x
}

func lowerGemm(b *ir.Builder, n *call) *ir.Value {
	x := n.in(0)
	if n.opset() < 29 {
		x = n.ranked(0, 2)
	}
	product := b.MatMul(transposedIf(b, n, "transA", x), transposedIf(b, n, "transB", n.ranked(1, 2)))
	alpha, beta := n.float("alpha", 1), n.float("beta", 1)
	y := product
	if alpha != 1 || beta != 1 {
		y = times(b, asFloat(b, y), alpha)
	}
	if n.has(2) && beta != 0 {
		y = b.Add(y, b.Broadcast(times(b, b.Cast(n.in(2), y.DType), beta), y.Shape))
	}
	return b.Cast(y, product.DType)
}

// lowerGroupedMatMul multiplies each row by the matrices that it picks. With few rows it
// gathers those, and with many it multiplies by all and gathers the products.
func lowerGroupedMatMul(b *ir.Builder, n *call) *ir.Value {
	x, weights, picks := n.ranked(0, 2), transposedIf(b, n, "transB", n.ranked(1, 3)), n.ranked(2, 2)
	rows, groups := x.Shape[0], weights.Shape[0]
	if picks.Shape[0] != rows {
		ir.Failf("indices of shape %v do not fit %d rows", picks.Shape, rows)
	}
	var y *ir.Value
	if picks.Elements() < groups {
		y = b.Squeeze(b.MatMul(b.Unsqueeze(x, 1, 2), b.Gather(weights, picks, 0)), 2)
	} else {
		all := b.MoveAxis(b.MatMul(x, weights), 0, 1)
		y = b.GatherElements(all, b.Broadcast(b.Unsqueeze(picks, 2), resized(all.Shape, 1, picks.Shape[1])), 1)
	}
	if n.has(3) {
		y = b.Add(y, b.Gather(n.ranked(3, 2), picks, 0))
	}
	return y
}

// squareMatrices returns input 0 as [count, size, size], for a lowering that takes a round for each column.
func (n *call) squareMatrices() *ir.Value {
	x := n.in(0)
	rank := x.Rank()
	if rank < 2 || x.Shape[rank-1] != x.Shape[rank-2] {
		ir.Failf("it takes square matrices, not shape %v", x.Shape)
	}
	batch, size := x.Shape[:rank-2], x.Shape[rank-1]
	n.scope.spend(16 * size)
	return n.scope.b.Reshape(n.scope.b.Widen(x), tensor.Shape{batch.Elements(), size, size})
}

// lowerDet eliminates one column at a time, with partial pivoting.
func lowerDet(b *ir.Builder, n *call) *ir.Value {
	x, rest := n.in(0), n.squareMatrices()
	batch, size := x.Shape[:x.Rank()-2], rest.Shape[1]
	det := b.Full(rest.DType, tensor.Shape{batch.Elements(), 1, 1}, 1)
	head := func(m *ir.Value, axis int) *ir.Value { return b.Slice(m, axis, 0, 1, 1) }
	tail := func(m *ir.Value, axis int) *ir.Value { return b.Slice(m, axis, 1, m.Shape[axis]-1, 1) }
	for range size {
		place := b.Reduce(ir.ArgMax, b.Apply(ir.Abs, head(rest, 2)), []int{1}, true)
		row := b.GatherElements(rest, b.Broadcast(place, resized(rest.Shape, 1, 1)), 1)
		pivot := head(row, 2)
		det = b.Mul(det, b.Where(b.Equal(place, index(b, 0)), pivot, b.Apply(ir.Neg, pivot)))
		others := tail(b.Where(b.Equal(positionsAlong(b, rest.Shape, 1), place), head(rest, 1), rest), 1)
		rest = b.Sub(tail(others, 2), b.Mul(divideUnlessZero(b, head(others, 2), pivot), tail(row, 2)))
	}
	return b.Cast(b.Reshape(det, batch), x.DType)
}

func lowerEinsum(b *ir.Builder, n *call) *ir.Value {
	n.require("equation")
	return b.Einsum(n.text("equation", ""), n.all()...)
}
