package ir

import (
	"math"
	"slices"

	"github.com/tensord/tensord/tensor"
)

// MaxFill is the highest Fill of a banded attention. Scores are taken to be
// far smaller in size, so a key outside the band weighs nothing beside one that is not masked.
const MaxFill = -6e4

// AttentionAttr holds the variants of Attention. No field depends on a size.
type AttentionAttr struct {
	// Scale multiplies the scores.
	Scale float64
	// Softcap, if not 0, turns a scaled score x into Softcap * tanh(x / Softcap), before the mask.
	Softcap float64
	// ZeroMasked gives weights of zero to a row whose scores are all minus infinity, and
	// ZeroNaN to any row whose softmax is NaN, for that reason or another.
	ZeroMasked, ZeroNaN bool

	// Causal and Window bound the band of keys that a query sees: none after its own
	// position, and only those less than Window away, unless that is 0. The queries
	// have the positions of the last keys. A backend may skip the keys outside the
	// band, so a NaN or an infinity there need not reach the result.
	Causal bool
	Window int
	// Fill is the mask outside the band, and 0 stands for minus infinity. A finite
	// one shows only in rows whose band is wholly masked, which then weigh the other keys too.
	Fill float64
	// FillAdds adds Fill to the mask outside the band, where it would otherwise replace it.
	FillAdds bool
	// Selects has a mask of Fill or less take the score's place, where it would otherwise be added.
	Selects bool

	// Packed says that the one row of the batch holds texts end to end, each of which attends
	// only to itself. The last argument is then int32 [n+1]: where each text starts, and where
	// the last one ends. The rows from there on are zero. The first start counts as 0, and
	// starts that do not rise give undefined rows, but never a fault. The mask is [1, h, 1, t], by key,
	// or [1, h, t, w], by query and by the key's position in its text, with the last column for any beyond.
	Packed bool
}

// IsBanded reports whether a query's position hides keys from it.
func (a AttentionAttr) IsBanded() bool { return a.Causal || a.Window > 0 }

// Reach returns how many keys before and after its own position a query sees, of so many at most.
func (a AttentionAttr) Reach(keys int) (before, after int) {
	before = keys
	if a.Window > 0 {
		before = min(a.Window-1, keys)
	}
	if a.Causal {
		return before, 0
	}
	return before, before
}

// Hidden returns the number that Fill stands for.
func (a AttentionAttr) Hidden() float64 {
	if a.Fill == 0 {
		return math.Inf(-1)
	}
	return a.Fill
}

// HasMask reports whether the fourth of so many arguments is the mask.
func (a AttentionAttr) HasMask(args int) bool { return args == 5 || args == 4 && !a.Packed }

// AttentionMask returns the mask of an Attention, or nil.
func (v *Value) AttentionMask() *Value {
	if !v.Attr.(AttentionAttr).HasMask(len(v.Args)) {
		return nil
	}
	return v.Args[3]
}

// Attention returns the Attention primitive. The mask may be nil, and is broadcast.
func (b *Builder) Attention(q, k, v, mask *Value, attr AttentionAttr) *Value {
	checkHeads(q, k, v)
	if mask == nil {
		return b.derive(Attention, attr, q, k, v)
	}
	mask = b.Broadcast(b.Cast(mask, tensor.Float32), tensor.Shape{q.Shape[0], q.Shape[1], q.Shape[2], k.Shape[2]})
	return b.derive(Attention, attr, q, k, v, mask)
}

// PackedAttention returns an Attention that is Packed. The mask may be nil, and is broadcast along the heads.
func (b *Builder) PackedAttention(q, k, v, mask, starts *Value, attr AttentionAttr) *Value {
	checkHeads(q, k, v)
	attr.Packed = true
	if mask == nil {
		return b.derive(Attention, attr, q, k, v, starts)
	}
	mask = b.Broadcast(b.Cast(mask, tensor.Float32), BroadcastShapes(mask.Shape, tensor.Shape{1, q.Shape[1], 1, 1}))
	return b.derive(Attention, attr, q, k, v, mask, starts)
}

func checkHeads(operands ...*Value) {
	if slices.ContainsFunc(operands, func(x *Value) bool { return x.Rank() != 4 }) {
		Failf("attention takes operands of rank 4")
	}
	q, k, v := operands[0].Shape, operands[1].Shape, operands[2].Shape
	if k[0] != q[0] || k[3] != q[3] || !k[:3].Equal(v[:3]) || k[1] == 0 || q[1]%k[1] != 0 {
		Failf("attention cannot take queries %v, keys %v and values %v", q, k, v)
	}
}

func inferAttention(args []*Value, attr AttentionAttr) (tensor.DType, tensor.Shape) {
	operands := args
	if attr.Packed {
		operands = args[:len(args)-1]
	}
	if len(operands) < 3 || len(operands) > 4 {
		Failf("attention cannot take %d operands", len(args))
	}
	checkHeads(operands...)
	q, keys := args[0].Shape, args[1].Shape[2]
	if attr.Window < 0 || attr.Softcap < 0 || attr.IsBanded() && (q[2] > keys || attr.Hidden() > MaxFill) {
		Failf("attention of %d queries to %d keys cannot be %+v", q[2], keys, attr)
	}
	if attr.Packed {
		starts := args[len(args)-1]
		if q[0] != 1 || q[2] != keys || keys > math.MaxInt32 || starts.DType != tensor.Int32 || starts.Rank() != 1 || starts.Shape[0] < 2 {
			Failf("packed attention cannot take queries %v, %d keys and starts of %v%v", q, keys, starts.DType, starts.Shape)
		}
	}
	if len(operands) == 4 {
		mask := args[3].Shape
		fits := mask[2] == q[2] && mask[3] == keys
		if attr.Packed {
			fits = mask[2] == 1 && mask[3] == keys || mask[2] == q[2] && mask[3] > 0
		}
		if !fits || args[3].DType != tensor.Float32 || !mask[:2].Equal(q[:2]) {
			Failf("attention cannot take a mask of %v%v", args[3].DType, mask)
		}
	}
	return sameDType(args[:3]...), tensor.Shape{q[0], q[2], q[1], args[2].Shape[3]}
}

// keysVisited estimates the keys that each query of an Attention meets. Packed texts are taken to be of one length.
func keysVisited(v *Value) int {
	attr, keys := v.Attr.(AttentionAttr), v.Args[1].Shape[2]
	queries := v.Args[0].Shape[2]
	if attr.Packed {
		keys = max(keys/(v.Args[len(v.Args)-1].Shape[0]-1), 1)
		queries = keys
	}
	if attr.Causal {
		keys -= queries / 2
	}
	before, after := attr.Reach(keys)
	return min(keys, before+1+after)
}

// maxPackedScores bounds the scores that a packed attention's decomposition holds at once.
const maxPackedScores = 1 << 25

func (b *Builder) decomposeAttention(args []*Value, attr AttentionAttr) *Value {
	q, k, v := b.Widen(args[0]), b.Widen(args[1]), b.Widen(args[2])
	var mask *Value
	if attr.HasMask(len(args)) {
		mask = args[3]
	}
	if attr.Packed {
		return b.Cast(b.decomposePacked(q, k, v, mask, args[len(args)-1], attr), args[0].DType)
	}
	scores := b.maskedScores(q, k, mask, k.Shape[2]-q.Shape[2], attr)
	return b.Cast(b.weighValues(scores, v, attr), args[0].DType)
}

// byGroup multiplies x [b, h, s, k] by y [b, g, k, n]. The heads that share y are stacked as rows, so it is never repeated.
func (b *Builder) byGroup(x, y *Value) *Value {
	stacked := b.Reshape(x, tensor.Shape{x.Shape[0], y.Shape[1], -1, x.Shape[3]})
	return b.Reshape(b.MatMul(stacked, y), append(slices.Clone(x.Shape[:3]), y.Shape[3]))
}

// maskedScores returns the scores of queries whose positions start at first.
func (b *Builder) maskedScores(q, k, mask *Value, first int, attr AttentionAttr) *Value {
	scores := b.Mul(b.byGroup(q, b.Transpose(k, 0, 1, 3, 2)), b.Scalar(q.DType, attr.Scale))
	if attr.Softcap != 0 {
		limit := b.Scalar(q.DType, attr.Softcap)
		scores = b.Mul(b.Apply(Tanh, b.Div(scores, limit)), limit)
	}
	fill := b.Scalar(tensor.Float32, attr.Hidden())
	if attr.IsBanded() {
		before, after := attr.Reach(k.Shape[2])
		ahead := b.Sub(b.Iota(k.Shape[2]), b.Unsqueeze(b.Iota(q.Shape[2]), 1))
		seen := b.And(b.LessEqual(b.Ints(first-before), ahead), b.LessEqual(ahead, b.Ints(first+after)))
		outside := fill
		if mask == nil {
			mask = b.Scalar(tensor.Float32, 0)
		} else if attr.FillAdds {
			outside = b.Add(fill, mask)
		}
		mask = b.Where(seen, mask, outside)
	}
	if mask == nil {
		return scores
	}
	scores = b.Add(scores, b.Cast(mask, q.DType))
	if attr.Selects {
		return b.Where(b.LessEqual(mask, fill), b.Cast(mask, q.DType), scores)
	}
	return scores
}

func (b *Builder) weighValues(scores, v *Value, attr AttentionAttr) *Value {
	largest, zero := b.Reduce(Largest, scores, []int{-1}, true), b.Scalar(scores.DType, 0)
	powers := b.Apply(Exp, b.Sub(scores, largest))
	weights := b.Div(powers, b.Reduce(Sum, powers, []int{-1}, true))
	if attr.ZeroNaN {
		weights = b.Where(b.IsNaN(weights), zero, weights)
	} else if attr.ZeroMasked {
		weights = b.Where(b.Equal(largest, b.Scalar(scores.DType, math.Inf(-1))), zero, weights)
	}
	return b.Transpose(b.byGroup(weights, v), 0, 2, 1, 3)
}

// decomposePacked scores a block of queries at a time against all keys, and hides those of other texts.
func (b *Builder) decomposePacked(q, k, v, mask, starts *Value, attr AttentionAttr) *Value {
	heads, tokens, texts := q.Shape[1], q.Shape[2], starts.Shape[0]-1
	ends, positions, zero := b.Cast(b.Slice(starts, 0, 1, texts, 1), tensor.Int64), b.Iota(tokens), b.Scalar(v.DType, 0)
	ended := b.LessEqual(ends, b.Unsqueeze(positions, 1))
	text := b.Reduce(Sum, b.Cast(ended, tensor.Int64), []int{1}, false) // the rows behind the last make up one more
	inText := b.Sub(positions, b.Max(b.Reduce(Largest, b.Where(ended, ends, b.Ints(0)), []int{1}, false), b.Ints(0)))

	// A weight of zero would spread a value that is not finite to other texts, so those are summed apart.
	finite := b.Equal(b.Sub(v, v), zero)
	byText := b.Full(v.DType, tensor.Shape{1, v.Shape[1], texts + 1, v.Shape[3]}, 0)
	spoiled := b.Gather(b.Scatter(byText, text, b.Where(finite, zero, v), 2, Sum), text, 2)
	spoiled = b.Broadcast(b.Unsqueeze(spoiled, 2), tensor.Shape{1, v.Shape[1], heads / v.Shape[1], tokens, v.Shape[3]})
	v = b.Where(finite, v, zero)

	var blocks []*Value
	for first, height := 0, max(maxPackedScores/heads/tokens, 16); first < tokens; first += height {
		rows := func(x *Value, axis int) *Value { return b.Slice(x, axis, first, min(height, tokens-first), 1) }
		own := mask
		if mask != nil && mask.Shape[2] > 1 {
			own = b.Gather(rows(mask, 2), b.Min(inText, b.Ints(mask.Shape[3]-1)), 3)
		} else if mask != nil {
			own = b.Slice(mask, 3, 0, tokens, 1)
		}
		scores := b.maskedScores(rows(q, 2), k, own, first, attr)
		scores = b.Where(b.Equal(b.Unsqueeze(rows(text, 0), 1), text), scores, b.Scalar(v.DType, math.Inf(-1)))
		blocks = append(blocks, b.weighValues(scores, v, attr))
	}
	sums := b.Add(b.Concat(1, blocks...), b.Transpose(b.Reshape(spoiled, tensor.Shape{1, heads, tokens, -1}), 0, 2, 1, 3))
	return b.Where(b.Unsqueeze(b.Less(text, b.Ints(texts)), 1, 2), sums, zero)
}
