package onnx

import (
	"math"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// maskKeys applies the padding mask, in any of its forms, and the attribute unidirectional.
func maskKeys(b *ir.Builder, n *call, h *heads, mask *ir.Value, past int) {
	batch, queries, keys := h.q.Shape[0], h.q.Shape[2], h.k.Shape[2]
	if n.flag("unidirectional") {
		h.addBias(b, causalMask(b, queries, keys, past))
	}
	if mask == nil {
		return
	}
	mask = b.Cast(mask, tensor.Int64)
	bound := func(i int) *ir.Value { return along(b, b.Slice(mask, 0, i*batch, batch, 1), 0, 4) }
	var allowed *ir.Value
	switch {
	case mask.Shape.Equal(tensor.Shape{batch}): // the lengths
		allowed = b.Less(b.Iota(keys), bound(0))
	case mask.Shape.Equal(tensor.Shape{2 * batch}): // the ends, then the starts
		allowed = b.And(b.Less(b.Iota(keys), bound(0)), b.LessEqual(bound(1), b.Iota(keys)))
	case mask.Shape.Equal(tensor.Shape{3*batch + 2}): // the lengths, then starts that only packed rows need
		allowed = b.Less(b.Iota(keys), bound(0))
	case mask.Rank() == 2:
		allowed = b.Less(index(b, 0), b.Unsqueeze(mask, 1, 2))
	case mask.Rank() == 3:
		allowed = b.Less(index(b, 0), b.Unsqueeze(mask, 1))
	default:
		ir.Failf("a mask of shape %v does not fit %d rows and %d keys", mask.Shape, batch, keys)
	}
	h.addBias(b, maskOut(b, allowed, n.float("mask_filter_value", -10000)))
}

func lowerPackedAttention(b *ir.Builder, n *call) *ir.Value {
	return attendPacked(b, n, addIf(b, b.MatMul(n.ranked(0, 3), n.ranked(1, 2)), n.optional(2)), n.optional(3), n.optional(4), n.optional(5))
}

// attendPacked takes queries, keys and values side by side in one tensor. The other operands may be nil.
func attendPacked(b *ir.Builder, n *call, packed, mask, past, bias *ir.Value) *ir.Value {
	sizes := n.ints("qkv_hidden_sizes")
	if len(sizes) == 0 {
		sizes = slices.Repeat([]int{packed.Shape[2] / 3}, 3)
	}
	parts := ir.Map(split(b, packed, 2, checkedSizes("qkv_hidden_sizes", sizes, 3, 1)), func(part *ir.Value) *ir.Value {
		return splitHeads(b, part, n.count("num_heads"))
	})
	h := newHeads(n, parts[0], parts[1], parts[2])
	if past != nil {
		h.k, h.v = afterPast(b, pick(b, past, 0, 0), h.k), afterPast(b, pick(b, past, 0, 1), h.v)
	}
	if n.wants(1) {
		n.set(1, stack(b, 0, h.k, h.v))
	}
	maskKeys(b, n, h, mask, h.k.Shape[2]-h.q.Shape[2])
	h.addBias(b, bias)
	return joinHeads(b, h.attend(b))
}

func lowerMultiHeadAttention(b *ir.Builder, n *call) *ir.Value {
	q, k, v := multiHeadOperands(b, n)
	h := newHeads(n, q, afterPast(b, n.optional(6), k), afterPast(b, n.optional(7), v))
	n.set(1, h.k)
	n.set(2, h.v)
	maskKeys(b, n, h, n.optional(4), h.k.Shape[2]-k.Shape[2])
	h.addBias(b, n.optional(5))
	return joinHeads(b, h.attend(b))
}

// multiHeadOperands returns the queries, keys and values by head, with their bias, from any of the ways to pack them.
func multiHeadOperands(b *ir.Builder, n *call) (q, k, v *ir.Value) {
	unpack := func(i, part int) *ir.Value { return joinFrom(b, pick(b, n.in(i), 3, part), 2) }
	var parts []*ir.Value
	switch {
	case n.ranked(0, 3, 5).Rank() == 5:
		parts = []*ir.Value{unpack(0, 0), unpack(0, 1), unpack(0, 2)}
	case n.ranked(1, 3, 4, 5).Rank() == 5:
		parts = []*ir.Value{n.in(0), unpack(1, 0), unpack(1, 1)}
	default:
		parts = []*ir.Value{n.in(0), n.in(1), n.ranked(2, n.in(1).Rank())}
	}
	start := 0
	for i, part := range parts {
		if part.Rank() == 4 { // a cache, which has its bias already
			continue
		}
		if n.has(3) {
			part = b.Add(part, b.Slice(n.in(3), 0, start, part.Shape[2], 1))
		}
		parts[i], start = splitHeads(b, part, n.count("num_heads")), start+part.Shape[2]
	}
	return parts[0], parts[1], parts[2]
}

// lowerGroupQueryAttention keeps caches in which each row of the batch is filled to its own length.
func lowerGroupQueryAttention(b *ir.Builder, n *call) *ir.Value {
	q, k, v := groupQueryOperands(b, n)
	if n.has(14) {
		normalized := func(x *ir.Value, i int, key string) *ir.Value {
			return scaled(b, b.NormalizeRMS(x, []int{-1}, n.float(key, n.float("qk_norm_epsilon", 1e-6))), n.in(i), nil, x.DType)
		}
		q, k = normalized(q, 14, "q_norm_epsilon"), normalized(k, 15, "k_norm_epsilon")
	}
	queries, total := q.Shape[2], n.needInt(6)
	filled := b.Full(tensor.Int64, tensor.Shape{q.Shape[0], 1}, 0)
	lengths := plus(b, b.Reshape(b.Cast(n.in(5), tensor.Int64), filled.Shape), 1)
	known, unpadded := b.Known(lengths)
	unpadded = unpadded && !slices.ContainsFunc(tensor.As[int64](known.Data), func(length int64) bool { return length != int64(total) })
	if unpadded {
		lengths = b.Broadcast(index(b, total), lengths.Shape)
	}
	if total != queries { // else it is the first prompt, which may be padded
		filled = b.Sub(lengths, index(b, queries))
	}
	places := b.Add(filled, b.Iota(queries)) // [batch, queries]
	if n.flag("do_rotary") {
		positions := places
		if n.has(9) {
			positions = n.ranked(9, 2)
		}
		if n.has(9) && total == queries { // ONNX Runtime counts a first prompt on from the first of them
			positions = b.Add(places, pick(b, flat(b, positions), 0, 0))
		}
		cos, sin := b.Gather(n.ranked(7, 2), positions, 0), b.Gather(n.ranked(8, 2), positions, 0)
		q, k = rotate(b, q, cos, sin, n.flag("rotary_interleaved")), rotate(b, k, cos, sin, n.flag("rotary_interleaved"))
	}
	if joined := afterPast(b, n.optional(3), k); unpadded && joined.Shape[2] == total {
		k, v = joined, afterPast(b, n.optional(4), v)
	} else {
		k, v = writeCache(b, n.optional(3), k, filled, total), writeCache(b, n.optional(4), v, filled, total)
	}
	n.set(1, k)
	n.set(2, v)

	h := newHeads(n, q, b.Slice(k, 2, 0, total, 1), b.Slice(v, 2, 0, total, 1))
	age := b.Sub(b.Unsqueeze(places, 1, 3), b.Iota(total))
	allowed := b.And(b.LessEqual(index(b, 0), age), b.Less(b.Iota(total), along(b, lengths, 0, 4)))
	if window := n.int("local_window_size", -1); window > 0 {
		allowed = b.And(allowed, b.Less(age, index(b, window)))
		h.attr.ZeroMasked = true
	}
	h.addBias(b, maskOut(b, allowed, math.Inf(-1)))
	h.addBias(b, n.optional(10))
	if n.has(11) || n.int("smooth_softmax", 0) == 1 {
		h.addSink(b, n.inOr(11, tensor.Float32, 0))
	}
	return joinHeads(b, h.attend(b))
}

// addSink adds a key that takes weight and yields nothing. Each head has its score.
func (h *heads) addSink(b *ir.Builder, scores *ir.Value) {
	shape := resized(h.q.Shape, 3, h.k.Shape[2])
	h.bias = b.Concat(3, b.Broadcast(h.bias, shape), b.Broadcast(along(b, b.Cast(scores, h.bias.DType), 1, 4), resized(shape, 3, 1)))
	h.k, h.v = padAxis(b, h.k, 2, 0, 1, 0), padAxis(b, h.v, 2, 0, 1, 0)
}

func groupQueryOperands(b *ir.Builder, n *call) (q, k, v *ir.Value) {
	count, shared := n.count("num_heads"), n.count("kv_num_heads")
	if n.has(1) {
		return splitHeads(b, n.in(0), count), splitHeads(b, n.in(1), shared), splitHeads(b, n.in(2), shared)
	}
	parts := split(b, splitHeads(b, n.in(0), count+2*shared), 1, []int{count, shared, shared})
	return parts[0], parts[1], parts[2]
}

// writeCache returns, for each row of the batch, what the past has filled, then x, then zeros. The past may be nil.
func writeCache(b *ir.Builder, past, x, filled *ir.Value, total int) *ir.Value {
	both := afterPast(b, past, x)
	fresh, capacity := x.Shape[2], both.Shape[2]-x.Shape[2]
	shape := resized(both.Shape, 2, max(total, capacity))
	places, first := positionsAlong(b, shape, 2), along(b, filled, 0, 4)
	sources := b.Where(b.Less(places, first), places, b.Add(b.Sub(places, first), index(b, capacity)))
	written := b.Less(places, b.Add(first, index(b, fresh)))
	return orZero(b, written, b.GatherElements(both, b.Broadcast(orZero(b, written, sources), shape), 2))
}
