package transformer

import (
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// The ways to pool, by sentence-transformers' names.
const (
	PoolFirst        = "cls"
	PoolMax          = "max"
	PoolMean         = "mean"
	PoolMeanSqrt     = "mean_sqrt_len_tokens"
	PoolWeightedMean = "weightedmean"
	PoolLast         = "lasttoken"
)

// Pool turns hidden states [rows, length, width] into [rows, width], over the tokens where
// the mask [rows, length] is 1. PoolFirst needs no mask. It fails as the builder does.
func Pool(b *ir.Builder, mode string, hidden, mask *ir.Value) *ir.Value {
	b.Origin = ir.Origin{Name: "pooling"}
	if mode == PoolFirst && mask == nil {
		return b.Squeeze(b.Slice(hidden, 1, 0, 1, 1), 1)
	}
	number := func(v float64) *ir.Value { return b.Scalar(tensor.Float32, v) }
	overTokens := func(combine ir.Combine, x *ir.Value) *ir.Value { return b.Reduce(combine, x, []int{1}, false) }
	counted := b.Unsqueeze(b.Cast(mask, tensor.Float32), 2)
	ordinals := b.Add(b.Unsqueeze(b.Cast(b.Iota(hidden.Shape[1]), tensor.Float32), 1), number(1))
	sum := func(weights *ir.Value) *ir.Value { return overTokens(ir.Sum, b.Mul(hidden, weights)) }
	total := func(weights *ir.Value) *ir.Value { return b.Max(overTokens(ir.Sum, weights), number(1e-9)) }
	// highest picks the counted token with the highest of ranks, which are positive.
	highest := func(ranks *ir.Value) *ir.Value {
		top := b.Reduce(ir.Largest, b.Mul(counted, ranks), []int{1}, true)
		return sum(b.Mul(counted, b.Cast(b.Equal(ranks, top), tensor.Float32)))
	}
	switch mode {
	case PoolFirst:
		return highest(b.Sub(number(1<<24), ordinals))
	case PoolLast:
		return highest(ordinals)
	case PoolMax:
		return overTokens(ir.Largest, b.Where(b.Equal(counted, number(0)), number(-1e9), hidden))
	case PoolMean:
		return b.Div(sum(counted), total(counted))
	case PoolMeanSqrt:
		return b.Div(sum(counted), b.Apply(ir.Sqrt, total(counted)))
	case PoolWeightedMean:
		weights := b.Mul(counted, ordinals)
		return b.Div(sum(weights), total(weights))
	}
	ir.Failf("the pooling %.40q is not built in", mode)
	return nil
}
