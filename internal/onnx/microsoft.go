package onnx

import (
	"cmp"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// The fused operators that ONNX Runtime's optimisers write. They are taken apart again, and the compiler fuses its own way.
var microsoftLowerings = map[string]lowering{
	"Attention":                        lowerPackedAttention,
	"BiasGelu":                         lowerBiasGelu,
	"CausalConvWithState":              lowerCausalConvWithState,
	"EmbedLayerNormalization":          lowerEmbedLayerNormalization,
	"FastGelu":                         lowerFastGelu,
	"FusedConv":                        lowerFusedConv,
	"FusedGemm":                        lowerFusedGemm,
	"FusedMatMul":                      lowerFusedMatMul,
	"GatedAdd":                         lowerGatedAdd,
	"GatedRMSNorm":                     lowerGatedRMSNorm,
	"Gelu":                             lowerBiasGelu,
	"GroupQueryAttention":              lowerGroupQueryAttention,
	"LinearAttention":                  lowerLinearAttention,
	"LinearAttentionGate":              lowerLinearAttentionGate,
	"MRotaryEmbedding":                 lowerMRotaryEmbedding,
	"MultiHeadAttention":               lowerMultiHeadAttention,
	"QEmbedLayerNormalization":         lowerQEmbedLayerNormalization,
	"QuickGelu":                        lowerQuickGelu,
	"RotaryEmbedding":                  lowerMicrosoftRotaryEmbedding,
	"SkipLayerNormalization":           lowerSkipLayerNormalization,
	"SkipSimplifiedLayerNormalization": lowerSkipSimplifiedLayerNormalization,
	"TransposeMatMul":                  lowerFusedMatMul,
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
	positions := b.Iota(n.ranked(0, 2).Shape[1])
	if n.has(8) {
		positions = evenlySpaced(b, n.in(8))
	}
	return embed(b, n, positions, func(_ int, rows *ir.Value) *ir.Value { return rows })
}

func lowerQEmbedLayerNormalization(b *ir.Builder, n *call) *ir.Value {
	const toScale, toZero = 6, 11 // from a table's input to those of its parameters
	return embed(b, n, b.Iota(n.ranked(0, 2).Shape[1]), func(i int, rows *ir.Value) *ir.Value {
		return b.Mul(b.Sub(b.Cast(rows, tensor.Float32), b.Cast(n.scalar(i+toZero), tensor.Float32)), n.scalar(i+toScale))
	})
}

// embed sums and normalises embeddings. read gives the numbers of some rows of input i.
func embed(b *ir.Builder, n *call, positions *ir.Value, read func(i int, rows *ir.Value) *ir.Value) *ir.Value {
	tokens := n.in(0)
	total := b.Add(read(2, b.Gather(n.in(2), tokens, 0)), read(3, b.Gather(n.in(3), positions, 0)))
	if n.has(1) {
		total = b.Add(total, read(4, b.Gather(n.in(4), n.in(1), 0)))
	}
	n.set(1, b.Full(tensor.Int32, tokens.Shape[:1], 0))
	if mask := n.optional(7); mask != nil {
		n.set(1, sum(b, b.Cast(b.Equal(mask, like(b, mask, 1)), tensor.Int32), 1))
	}
	n.set(2, total)
	return scaled(b, b.Standardize(total, []int{-1}, n.float("epsilon", microsoftEpsilon)), read(5, n.in(5)), read(6, n.in(6)), total.DType)
}

func lowerMicrosoftRotaryEmbedding(b *ir.Builder, n *call) *ir.Value {
	x, positions := n.ranked(0, 3, 4), n.in(1)
	if positions.Rank() < 2 { // where the sequence starts
		positions = b.Unsqueeze(b.Add(b.Iota(x.Shape[x.Rank()-2]), n.scalar(1)), 0)
	}
	positions = evenlySpaced(b, positions)
	return rotateInput(b, n, n.rotaryHeads(), b.Gather(n.in(2), positions, 0), b.Gather(n.in(3), positions, 0))
}

// rotaryHeads returns the number of heads in input 0. Unless it is stated, the tables are as wide as a head.
func (n *call) rotaryHeads() int {
	x := n.ranked(0, 3, 4)
	return cmp.Or(n.int("num_heads", 0), x.Shape[x.Rank()-1]/max(2*n.ranked(2, 2).Shape[1], 1))
}

// lowerMRotaryEmbedding has three positions for each token: its time, row and column. Each turns its own pairs.
func lowerMRotaryEmbedding(b *ir.Builder, n *call) *ir.Value {
	sections := checkedSizes("mrope_section", n.ints("mrope_section"), 3, 0)
	pair := b.Iota(n.ranked(2, 2).Shape[1])
	angles := func(table *ir.Value) *ir.Value {
		all := b.Gather(table, n.ranked(1, 3), 0)
		chosen, first := pick(b, all, 0, 0), sections[0]
		for i := 1; i < 3; i++ {
			owns := within(b, pair, float64(first), float64(first+sections[i]-1))
			if n.flag("mrope_layout") {
				owns = b.And(b.Equal(b.Mod(pair, index(b, 3)), index(b, i)), b.Less(pair, index(b, 3*sections[i])))
			}
			chosen, first = b.Where(owns, pick(b, all, 0, i), chosen), first+sections[i]
		}
		return times(b, chosen, n.float("scale", 1))
	}
	return rotateInput(b, n, n.rotaryHeads(), angles(n.in(2)), angles(n.in(3)))
}

func lowerGatedAdd(b *ir.Builder, n *call) *ir.Value { return b.Add(n.in(0), b.Mul(n.in(1), n.in(2))) }

// lowerGatedRMSNorm normalises each run of as many elements as the scale has.
func lowerGatedRMSNorm(b *ir.Builder, n *call) *ir.Value {
	x, scale, gate := n.in(0), n.ranked(1, 1), b.Widen(n.in(2))
	last := ir.Axis(-1, x.Rank())
	runs := b.Reshape(x, slices.Concat(x.Shape[:last], tensor.Shape{x.Shape[last] / max(scale.Elements(), 1)}, scale.Shape))
	y := b.Reshape(scaled(b, b.NormalizeRMS(runs, []int{-1}, n.float("epsilon", 1e-5)), scale, nil, gate.DType), x.Shape)
	if n.choice("activation", "silu", "swish", "sigmoid") == "sigmoid" {
		return b.Cast(b.Mul(y, b.Apply(ir.Sigmoid, gate)), x.DType)
	}
	return b.Cast(b.Mul(y, swish(b, gate, 1, 0)), x.DType)
}

func lowerLinearAttentionGate(b *ir.Builder, n *call) *ir.Value {
	if n.has(3) {
		n.set(1, b.Apply(ir.Sigmoid, n.in(3)))
	}
	return b.Cast(b.Mul(n.in(2), softplus(b, b.Add(b.Cast(n.in(0), tensor.Float32), n.in(1)))), n.in(0).DType)
}
