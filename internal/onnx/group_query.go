package onnx

import (
	"context"
	"math"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// lowerGroupQueryAttention keeps caches in which each row of the batch is filled to its own length.
func lowerGroupQueryAttention(b *ir.Builder, n *call) *ir.Value {
	q, k, v := groupQueryOperands(b, n)
	s := newSpan(b, n, q)
	places := b.Add(s.filled, b.Iota(s.fresh)) // [batch, queries]
	if n.flag("do_rotary") {
		positions := places
		if n.has(9) {
			positions = n.ranked(9, 2)
		}
		if n.has(9) && s.total == s.fresh { // ONNX Runtime counts a first prompt on from the first of them
			positions = b.Add(places, pick(b, flat(b, positions), 0, 0))
		}
		cos, sin := b.Gather(n.ranked(7, 2), positions, 0), b.Gather(n.ranked(8, 2), positions, 0)
		q, k = rotate(b, q, cos, sin, n.flag("rotary_interleaved")), rotate(b, k, cos, sin, n.flag("rotary_interleaved"))
	}
	remember := s.remember
	if n.flag("sliding_window_cache") && n.scope.ctx.Value(wholeCaches{}) == nil {
		remember = s.rememberWindow
	}
	k, keyPlaces := remember(b, n, 0, k)
	v, _ = remember(b, n, 1, v)

	h := newHeads(n, q, k, v)
	age := b.Sub(b.Unsqueeze(places, 1, 3), keyPlaces)
	allowed := b.And(b.LessEqual(index(b, 0), age), b.Less(keyPlaces, along(b, s.lengths, 0, 4)))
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

type wholeCaches struct{}

// WithWholeCaches has a Trace keep all keys and values where the model's caches hold only a window. Its other outputs stay the same.
func WithWholeCaches(ctx context.Context) context.Context {
	return context.WithValue(ctx, wholeCaches{}, true)
}

// span says how many tokens each row has.
type span struct {
	// filled and lengths are [batch, 1]: those of the past, and those with the new ones.
	filled, lengths *ir.Value
	// total is the greatest length, and unpadded says that each row is known to have it.
	fresh, total int
	unpadded     bool
}

func newSpan(b *ir.Builder, n *call, q *ir.Value) span {
	s := span{filled: b.Full(tensor.Int64, tensor.Shape{q.Shape[0], 1}, 0), fresh: q.Shape[2], total: n.needInt(6)}
	s.lengths = plus(b, b.Reshape(b.Cast(n.in(5), tensor.Int64), s.filled.Shape), 1)
	known, isKnown := b.Known(s.lengths)
	s.unpadded = isKnown && !slices.ContainsFunc(tensor.As[int64](known.Data), func(length int64) bool { return length != int64(s.total) })
	if s.unpadded {
		s.lengths = b.Broadcast(index(b, s.total), s.filled.Shape)
	}
	if s.total != s.fresh { // else it is the first prompt, which may be padded
		s.filled = b.Sub(s.lengths, index(b, s.fresh))
	}
	return s
}

// remember sets the present keys, which are part 0, or the values. It returns those to attend to, and their places in the text.
func (s span) remember(b *ir.Builder, n *call, part int, x *ir.Value) (all, places *ir.Value) {
	past := n.optional(3 + part)
	present := afterPast(b, past, x)
	if !s.unpadded || present.Shape[2] != s.total {
		present = writeCache(b, past, x, s.filled, s.total)
	}
	n.set(1+part, present)
	return b.Slice(present, 2, 0, s.total, 1), b.Iota(s.total)
}

// rememberWindow is remember for a cache of a fixed size. When that is full, all goes that lies before the window.
func (s span) rememberWindow(b *ir.Builder, n *call, part int, x *ir.Value) (all, places *ir.Value) {
	past, window := n.ranked(3+part, 4), n.count("local_window_size")
	capacity := past.Shape[2]
	if capacity < window {
		ir.Failf("its cache has room for %d tokens, and must hold the window of %d", capacity, window)
	}
	dropped := func(length *ir.Value) *ir.Value {
		atOnce := index(b, capacity-window+1)
		return b.Mul(b.Div(b.Relu(plus(b, length, float64(-window))), atOnce), atOnce)
	}
	first := dropped(s.filled)
	all = writeCache(b, past, x, b.Sub(s.filled, first), capacity+s.fresh)
	kept := b.Add(along(b, b.Sub(dropped(s.lengths), first), 0, 4), positionsAlong(b, past.Shape, 2))
	n.set(1+part, b.GatherElements(all, b.Broadcast(clamp(b, kept, 0, float64(all.Shape[2]-1)), past.Shape), 2))
	return all, b.Add(along(b, first, 0, 4), b.Iota(all.Shape[2]))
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
		q, k, v = splitHeads(b, n.in(0), count), splitHeads(b, n.in(1), shared), splitHeads(b, n.in(2), shared)
	} else {
		parts := split(b, splitHeads(b, n.in(0), count+2*shared), 1, []int{count, shared, shared})
		q, k, v = parts[0], parts[1], parts[2]
	}
	if !n.has(14) {
		return q, k, v
	}
	normalized := func(x *ir.Value, i int, key string) *ir.Value {
		return scaled(b, b.NormalizeRMS(x, []int{-1}, n.float(key, n.float("qk_norm_epsilon", 1e-6))), n.in(i), nil, x.DType)
	}
	return normalized(q, 14, "q_norm_epsilon"), normalized(k, 15, "k_norm_epsilon"), v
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
