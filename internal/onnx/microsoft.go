package onnx

import (
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// The fused operators that ONNX Runtime's optimisers write. They are taken apart again, and the compiler fuses its own way.
var microsoftLowerings = map[string]lowering{
	"Attention":                        lowerPackedAttention,
	"BiasGelu":                         lowerBiasGelu,
	"EmbedLayerNormalization":          lowerEmbedLayerNormalization,
	"FastGelu":                         lowerFastGelu,
	"FusedConv":                        lowerFusedConv,
	"FusedGemm":                        lowerFusedGemm,
	"FusedMatMul":                      lowerFusedMatMul,
	"Gelu":                             lowerBiasGelu,
	"GroupQueryAttention":              lowerGroupQueryAttention,
	"MultiHeadAttention":               lowerMultiHeadAttention,
	"QuickGelu":                        lowerQuickGelu,
	"RotaryEmbedding":                  lowerMicrosoftRotaryEmbedding,
	"SkipLayerNormalization":           lowerSkipLayerNormalization,
	"SkipSimplifiedLayerNormalization": lowerSkipSimplifiedLayerNormalization,
}

// microsoftEpsilon is the default of this domain's norms.
const microsoftEpsilon = 1e-12

func lowerBiasGelu(b *ir.Builder, n *call) *ir.Value {
	return b.Apply(ir.Gelu, addIf(b, n.in(0), n.optional(1)))
}

func lowerFastGelu(b *ir.Builder, n *call) *ir.Value {
	return tanhGelu(b, addIf(b, n.in(0), n.optional(1)))
}

func lowerQuickGelu(b *ir.Builder, n *call) *ir.Value {
	return b.Cast(swish(b, b.Widen(n.in(0)), n.float("alpha", 1.702), 0), n.in(0).DType)
}

func fusedActivation(b *ir.Builder, n *call, x *ir.Value, choose func(int, setting) float64) *ir.Value {
	if name := n.text("activation", ""); name != "" {
		return activationNamed(name).bind(b, choose)(x)
	}
	return x
}

func lowerFusedConv(b *ir.Builder, n *call) *ir.Value {
	return fusedActivation(b, n, addIf(b, lowerConv(b, n), n.optional(3)), func(i int, s setting) float64 {
		if given := n.floats("activation_params"); i < len(given) {
			return given[i]
		}
		return s.otherwise
	})
}

func lowerFusedGemm(b *ir.Builder, n *call) *ir.Value {
	return fusedActivation(b, n, lowerGemm(b, n), func(_ int, s setting) float64 { return n.float("activation_"+s.name, s.otherwise) })
}

func lowerFusedMatMul(b *ir.Builder, n *call) *ir.Value {
	operand := func(i int, letter string) *ir.Value {
		x := n.in(i)
		if n.flag("transBatch" + letter) {
			x = b.MoveAxis(x, 0, -2)
		}
		return transposedIf(b, n, "trans"+letter, x)
	}
	return times(b, b.MatMul(operand(0, "A"), operand(1, "B")), n.float("alpha", 1))
}

// skipSum adds the skip connection and the bias, which is input i.
func skipSum(b *ir.Builder, n *call, i int) *ir.Value {
	total := b.Add(addIf(b, n.in(0), n.optional(i)), n.in(1))
	n.set(3, total)
	return total
}

func lowerSkipLayerNormalization(b *ir.Builder, n *call) *ir.Value {
	return scaled(b, b.Standardize(skipSum(b, n, 4), []int{-1}, n.float("epsilon", microsoftEpsilon)), n.in(2), n.optional(3), n.in(0).DType)
}

func lowerSkipSimplifiedLayerNormalization(b *ir.Builder, n *call) *ir.Value {
	return scaled(b, b.NormalizeRMS(skipSum(b, n, 3), []int{-1}, n.float("epsilon", microsoftEpsilon)), n.in(2), nil, n.in(0).DType)
}

func lowerEmbedLayerNormalization(b *ir.Builder, n *call) *ir.Value {
	tokens := n.ranked(0, 2)
	positions := b.Iota(tokens.Shape[1])
	if n.has(8) {
		positions = evenlySpaced(b, n.in(8))
	}
	total := b.Add(b.Gather(n.in(2), tokens, 0), b.Gather(n.in(3), positions, 0))
	if n.has(1) {
		total = b.Add(total, b.Gather(n.in(4), n.in(1), 0))
	}
	n.set(1, b.Full(tensor.Int32, tokens.Shape[:1], 0))
	if mask := n.optional(7); mask != nil {
		n.set(1, sum(b, b.Cast(b.Equal(mask, like(b, mask, 1)), tensor.Int32), 1))
	}
	n.set(2, total)
	return scaled(b, b.Standardize(total, []int{-1}, n.float("epsilon", microsoftEpsilon)), n.in(5), n.in(6), total.DType)
}

func lowerMicrosoftRotaryEmbedding(b *ir.Builder, n *call) *ir.Value {
	n.refuse("is_packed_batching")
	x, positions := n.ranked(0, 3, 4), n.in(1)
	if positions.Rank() < 2 { // where the sequence starts
		positions = b.Unsqueeze(b.Add(b.Iota(x.Shape[x.Rank()-2]), n.scalar(1)), 0)
	}
	positions = evenlySpaced(b, positions)
	count := n.int("num_heads", 0)
	if count == 0 {
		count = x.Shape[x.Rank()-1] / max(2*n.ranked(2, 2).Shape[1], 1)
	}
	return rotateInput(b, n, count, b.Gather(n.in(2), positions, 0), b.Gather(n.in(3), positions, 0))
}
