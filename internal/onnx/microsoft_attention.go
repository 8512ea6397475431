package onnx

import (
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
