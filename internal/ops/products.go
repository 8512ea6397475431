package ops

import (
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

const twoMatrices = `"inputs": [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]`

var products = []*Operator{
	row("matmul", "x, y", "The matrix product; vectors count as matrices, and batches broadcast", twoMatrices, lowerMatMul),
	row("einsum", "operands...", "Sums of products in Einstein's notation", twoMatrices+`, "attrs": {"equation": "ij,kj->ik"}`,
		lowerEinsum, required("equation", String)),
}

func lowerMatMul(c *call) *ir.Value {
	return c.sumOfProducts(func(args []*ir.Value) *ir.Value { return c.MatMul(args[0], args[1]) })
}

func lowerEinsum(c *call) *ir.Value {
	return c.sumOfProducts(func(args []*ir.Value) *ir.Value { return c.Einsum(c.attrs["equation"].text, args...) })
}

// sumOfProducts applies f to the promoted operands. For bools it tells whether any product is true.
func (c *call) sumOfProducts(f func([]*ir.Value) *ir.Value) *ir.Value {
	args := c.promoted()
	if args[0].DType != tensor.Bool {
		return f(args)
	}
	return c.Cast(f(ir.Map(args, func(arg *ir.Value) *ir.Value { return c.Cast(arg, tensor.Int64) })), tensor.Bool)
}
