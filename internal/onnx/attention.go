package onnx

import (
	"math"
	"strings"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var attentionLowerings = map[string]lowering{
	"Attention":       lowerAttention,
	"LinearAttention": lowerLinearAttention,
	"RotaryEmbedding": lowerRotaryEmbedding,
}

// splitHeads turns [batch, sequence, heads*size] into [batch, heads, sequence, size].
func splitHeads(b *ir.Builder, x *ir.Value, heads int) *ir.Value {
	if x.Rank() != 3 || heads < 1 || x.Shape[2]%heads != 0 {
		ir.Failf("shape %v does not divide into %d heads", x.Shape, heads)
	}
	return b.Transpose(b.Reshape(x, tensor.Shape{x.Shape[0], x.Shape[1], heads, x.Shape[2] / heads}), 0, 2, 1, 3)
}

// joinHeads is the reverse of splitHeads.
func joinHeads(b *ir.Builder, x *ir.Value) *ir.Value {
	return joinFrom(b, b.Transpose(x, 0, 2, 1, 3), 2)
}

// afterPast puts the past, which may be nil, before the keys or values x.
func afterPast(b *ir.Builder, past, x *ir.Value) *ir.Value {
	if past == nil {
		return x
	}
	return b.Concat(2, past, x)
}

// maskOut returns a bias for the scores: 0 where allowed, and the penalty elsewhere.
func maskOut(b *ir.Builder, allowed *ir.Value, penalty float64) *ir.Value {
	return b.Where(allowed, b.Scalar(tensor.Float32, 0), b.Scalar(tensor.Float32, penalty))
}

// causalMask lets query i see the keys up to past+i.
func causalMask(b *ir.Builder, queries, keys, past int) *ir.Value {
	return maskOut(b, b.LessEqual(diagonals(b, tensor.Shape{queries, keys}), index(b, past)), math.Inf(-1))
}

// heads is one attention. Its operands are [batch, heads, sequence, size], and the bias may be nil.
type heads struct {
	q, k, v, bias *ir.Value
	attr          ir.AttentionAttr
}

func newHeads(n *call, q, k, v *ir.Value) *heads {
	scale := n.float("scale", 0)
	if scale == 0 {
		scale = 1 / math.Sqrt(float64(q.Shape[3]))
	}
	return &heads{q: q, k: k, v: v, attr: ir.AttentionAttr{Scale: scale, Softcap: max(n.float("softcap", 0), 0)}}
}

func (h *heads) addBias(b *ir.Builder, bias *ir.Value) {
	if bias != nil {
		h.bias = addIf(b, h.bias, b.Cast(bias, tensor.Float32))
	}
}

// attend returns [batch, heads, sequence, size].
func (h *heads) attend(b *ir.Builder) *ir.Value {
	return b.Transpose(b.Attention(h.q, h.k, b.Cast(h.v, h.q.DType), h.bias, h.attr), 0, 2, 1, 3)
}

// forEachQueryHead repeats shared keys or values.
func (h *heads) forEachQueryHead(b *ir.Builder, x *ir.Value) *ir.Value {
	return repeatAxis(b, b.Widen(x), 1, 2, h.q.Shape[1]/x.Shape[1])
}

// scores and weigh spell attend out, for operators that change or show what lies between.
func (h *heads) scores(b *ir.Builder) *ir.Value {
	return times(b, b.MatMul(b.Widen(h.q), swapLast(b, h.forEachQueryHead(b, h.k))), h.attr.Scale)
}

func (h *heads) weigh(b *ir.Builder, scores *ir.Value) (y, weights *ir.Value) {
	weights = b.Softmax(scores, -1)
	if h.attr.ZeroMasked {
		masked := b.Equal(b.Reduce(ir.Largest, scores, []int{-1}, true), like(b, scores, math.Inf(-1)))
		weights = orZero(b, b.Not(masked), weights)
	}
	return b.Cast(b.MatMul(weights, b.Cast(h.forEachQueryHead(b, h.v), weights.DType)), h.q.DType), weights
}

func softCap(b *ir.Builder, scores *ir.Value, limit float64) *ir.Value {
	if limit <= 0 {
		return scores
	}
	return times(b, b.Apply(ir.Tanh, over(b, scores, limit)), limit)
}

func lowerAttention(b *ir.Builder, n *call) *ir.Value {
	operand := func(i int, countKey string) *ir.Value {
		if n.ranked(i, 3, 4).Rank() == 4 {
			return n.in(i)
		}
		return splitHeads(b, n.in(i), n.count(countKey))
	}
	fresh := operand(1, "kv_num_heads")
	h := newHeads(n, operand(0, "q_num_heads"), afterPast(b, n.optional(4), fresh), afterPast(b, n.optional(5), operand(2, "kv_num_heads")))
	n.set(1, h.k)
	n.set(2, h.v)
	maskAttention(b, n, h, h.k.Shape[2]-fresh.Shape[2])
	var y *ir.Value
	if n.wants(3) {
		y = attendInStages(b, n, h)
	} else {
		y = h.attend(b)
	}
	if n.in(0).Rank() == 3 {
		return joinHeads(b, y)
	}
	return y
}

func maskAttention(b *ir.Builder, n *call, h *heads, past int) {
	keys := h.k.Shape[2]
	if mask := n.optional(3); mask != nil {
		if mask.DType == tensor.Bool {
			mask = maskOut(b, mask, math.Inf(-1))
		}
		if last := ir.Axis(-1, mask.Rank()); mask.Shape[last] < keys && (mask.Shape[last] > 1 || n.has(6)) {
			mask = padAxis(b, mask, last, 0, keys-mask.Shape[last], math.Inf(-1))
		}
		h.addBias(b, mask)
		h.attr.ZeroMasked = true
	}
	first := index(b, past) // the position of the first query
	if n.has(6) && !n.has(4) {
		first = b.Sub(along(b, n.in(6), 0, 4), index(b, h.q.Shape[2]))
	}
	ahead := b.Sub(diagonals(b, tensor.Shape{h.q.Shape[2], keys}), first)
	if n.flag("is_causal") {
		h.addBias(b, maskOut(b, b.LessEqual(ahead, index(b, 0)), math.Inf(-1)))
	}
	for side, distance := range []*ir.Value{b.Apply(ir.Neg, ahead), ahead} {
		if size := n.int([]string{"left_window_size", "right_window_size"}[side], -1); size >= 0 {
			h.addBias(b, maskOut(b, b.LessEqual(distance, index(b, size)), math.Inf(-1)))
			h.attr.ZeroMasked = true
		}
	}
	if n.has(6) {
		h.addBias(b, maskOut(b, b.Less(b.Iota(keys), along(b, n.in(6), 0, 4)), math.Inf(-1)))
		h.attr.ZeroMasked = true
	}
}

// attendInStages caps the scores before it adds the bias. ONNX described the two the other way round until
// its release 1.22, with opset 27. A node of an older opset that has only one of them gets the stages as they were then.
func attendInStages(b *ir.Builder, n *call, h *heads) *ir.Value {
	scores, limit := h.scores(b), h.attr.Softcap
	between := softCap(b, scores, limit)
	final := addIf(b, between, h.bias)
	if n.opset() < 27 && (limit == 0 || h.bias == nil) {
		between = addIf(b, scores, h.bias)
	}
	y, weights := h.weigh(b, final)
	stages := []*ir.Value{scores, between, final, weights}
	n.set(3, b.Cast(stages[ir.Axis(n.int("qk_matmul_output_mode", 0), len(stages))], h.q.DType))
	return y
}

// lowerLinearAttention is a loop over a state [batch, heads, key size, value size].
func lowerLinearAttention(b *ir.Builder, n *call) *ir.Value {
	rule, shared := n.choice("update_rule", "gated_delta", "gated", "delta", "linear"), n.count("kv_num_heads")
	byHead := func(i, count int) *ir.Value { return splitHeads(b, b.Widen(n.in(i)), count) }
	q, k := byHead(0, n.count("q_num_heads")), byHead(1, shared)
	if n.int("v_num_heads", 0) != 0 { // then heads of values share those of queries and keys
		each := n.count("v_num_heads") / shared
		q, k, shared = repeatAxis(b, q, 1, 2, each), repeatAxis(b, k, 1, 2, each), n.count("v_num_heads")
	}
	h := newHeads(n, q, k, byHead(2, shared))
	batch, length, keySize, valueSize := h.k.Shape[0], h.k.Shape[2], h.k.Shape[3], h.v.Shape[3]
	initial := n.inOr(3, n.in(0).DType, 0)
	first := b.Broadcast(b.Cast(initial, h.k.DType), tensor.Shape{batch, shared, keySize, valueSize})
	decay, rate := h.k, h.k // a rule that lacks one does not read it
	if strings.HasPrefix(rule, "gated") {
		decay = b.Apply(ir.Exp, byHead(4, shared))
	}
	if strings.HasSuffix(rule, "delta") {
		rate = byHead(5, n.ranked(5, 3).Shape[2])
	}
	series := ir.Map([]*ir.Value{h.q, h.k, h.v, decay, rate}, func(x *ir.Value) *ir.Value { return b.Unsqueeze(b.MoveAxis(x, 2, 0), 3) })
	last, outputs := b.Loop(length, []*ir.Value{first}, series, func(states, now []*ir.Value) (next, yields []*ir.Value) {
		state, q, k, written := states[0], now[0], now[1], now[2]
		if strings.HasPrefix(rule, "gated") {
			state = b.Mul(state, swapLast(b, now[3]))
		}
		if strings.HasSuffix(rule, "delta") {
			written = b.Mul(now[4], b.Sub(written, b.MatMul(k, state)))
		}
		state = b.Add(state, b.Mul(swapLast(b, k), written))
		read := b.MatMul(b.Reshape(q, tensor.Shape{batch, shared, h.q.Shape[1] / shared, keySize}), state)
		return []*ir.Value{state}, []*ir.Value{joinFrom(b, read, 1), state}[:1+bit(n.wants(2))]
	})
	if n.wants(2) {
		n.set(2, b.Cast(b.MoveAxis(outputs[1], 0, 1), initial.DType))
	}
	n.set(1, b.Cast(last[0], initial.DType))
	return b.Cast(times(b, b.MoveAxis(outputs[0], 0, 1), h.attr.Scale), n.in(0).DType)
}

// rotate turns pairs of the first elements of x [batch, heads, sequence, size] by angles [batch, sequence, pairs].
func rotate(b *ir.Builder, x, cos, sin *ir.Value, interleaved bool) *ir.Value {
	rotated := 2 * cos.Shape[cos.Rank()-1]
	turned := b.RotaryByPairs(b.Slice(x, 3, 0, rotated, 1), b.Unsqueeze(cos, 1), b.Unsqueeze(sin, 1), ir.RotaryAttr{Interleaved: interleaved})
	return b.Concat(3, turned, b.Slice(x, 3, rotated, x.Shape[3]-rotated, 1))
}

// rotateInput is rotate for input 0, whose heads may still be joined.
func rotateInput(b *ir.Builder, n *call, count int, cos, sin *ir.Value) *ir.Value {
	x := n.ranked(0, 3, 4)
	if x.Rank() == 3 {
		x = splitHeads(b, x, count)
	}
	rotated := n.int("rotary_embedding_dim", 0)
	if rotated == 0 {
		rotated = x.Shape[3]
	}
	if cos.Rank() != 3 || !sin.Shape.Equal(cos.Shape) || cos.Shape[2] < rotated/2 {
		ir.Failf("angles of shape %v do not fit %d rotated elements", cos.Shape, rotated)
	}
	y := rotate(b, x, b.Slice(cos, 2, 0, rotated/2, 1), b.Slice(sin, 2, 0, rotated/2, 1), n.flag("interleaved"))
	if n.in(0).Rank() == 3 {
		return joinHeads(b, y)
	}
	return y
}

func lowerRotaryEmbedding(b *ir.Builder, n *call) *ir.Value {
	cos, sin, count := n.in(1), n.in(2), 0
	if n.has(3) {
		positions := evenlySpaced(b, n.in(3))
		cos, sin = b.Gather(cos, positions, 0), b.Gather(sin, positions, 0)
	}
	if n.in(0).Rank() == 3 {
		count = n.count("num_heads")
	}
	return rotateInput(b, n, count, cos, sin)
}
