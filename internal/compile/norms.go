package compile

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
)

// spellNorms spells Norm and Rotary out, in the form that fuses best. The norm of
// heads joins the rotary after it, and neighbouring heads, as of Q and K, share a kernel.
func spellNorms(u *unit) ir.Rule {
	if !u.has(ir.Norm, ir.Rotary) {
		return nil
	}
	runs := map[*ir.Value][]rotaryHeads{}
	var last []rotaryHeads
	for _, v := range u.graph.Values {
		if v.Op != ir.Rotary {
			continue
		}
		heads := headsOf(v)
		if u.Unfused || last == nil || !heads.follows(last[len(last)-1]) {
			last = nil
		}
		last = append(last, heads)
		for _, member := range last {
			runs[member.Value] = last
		}
	}
	return func(b *ir.Builder, old *ir.Value, now func(*ir.Value) *ir.Value) *ir.Value {
		switch old.Op {
		case ir.Norm:
			return b.Decompose(old, ir.Map(old.Args, now)...)
		case ir.Rotary:
			return spellRotary(b, runs[old], old, now)
		default:
			return nil
		}
	}
}

// rotaryHeads is a Rotary of x, or of an RMS norm of x. Its last axis but one counts heads.
type rotaryHeads struct {
	*ir.Value
	x, norm *ir.Value
}

func headsOf(rotary *ir.Value) rotaryHeads {
	x := rotary.Args[0]
	if x.Op == ir.Norm && !x.Attr.(ir.NormAttr).Centered {
		return rotaryHeads{rotary, x.Args[0], x}
	}
	return rotaryHeads{Value: rotary, x: x}
}

// follows reports whether the heads come right behind some others in memory, and are treated alike.
func (h rotaryHeads) follows(before rotaryHeads) bool {
	axis := h.Rank() - 2
	if axis < 0 || h.Attr != before.Attr || before.Rank() != h.Rank() || !slices.Equal(h.Shape[:axis], before.Shape[:axis]) {
		return false
	}
	// continues compares two views, whose heads lie so far apart.
	continues := func(x, y *ir.Value, step int) bool {
		xSource, xl := x.Source()
		ySource, yl := y.Source()
		steps := func(v *ir.Value, l ir.Layout) bool { return v.Shape[axis] == 1 || l.Strides[axis] == step }
		return xSource == ySource && steps(x, xl) && steps(y, yl) && yl.Offset == xl.Offset+x.Shape[axis]*step &&
			slices.Equal(xl.Strides[:axis], yl.Strides[:axis]) && xl.Strides[axis+1] == yl.Strides[axis+1]
	}
	size := h.Shape[axis+1]
	isPlainNorm := func(norm *ir.Value) bool {
		return norm != nil && isPerChannel(norm.Args[1]) && isStoredWeight(norm.Args[1])
	}
	alike := h.norm == nil && before.norm == nil || isPlainNorm(h.norm) && isPlainNorm(before.norm) && h.norm.Attr == before.norm.Attr
	return alike && size == before.Shape[axis+1] && continues(before.x, h.x, size) &&
		continues(before.Args[1], h.Args[1], 0) && continues(before.Args[2], h.Args[2], 0)
}

// spellRotary returns the part that is wanted of a run of heads.
func spellRotary(b *ir.Builder, run []rotaryHeads, wanted *ir.Value, now func(*ir.Value) *ir.Value) *ir.Value {
	first := run[0]
	x, cos, sin := now(first.x), now(first.Args[1]), now(first.Args[2])
	if len(run) == 1 && first.norm == nil {
		return b.Decompose(wanted, x, cos, sin)
	} else if len(run) == 1 {
		return normAndTurn(b, first, x, now(first.norm.Args[1]), cos, sin)
	}

	axis, shape, start := first.Rank()-2, slices.Clone(first.Shape), 0
	var scales []*ir.Value
	shape[axis] = 0
	for _, heads := range run {
		if heads.Value == wanted {
			start = shape[axis]
		}
		shape[axis] += heads.Shape[axis]
		if heads.norm != nil {
			scales = append(scales, b.Broadcast(perChannel(b, weightAgain(b, heads.norm.Args[1])), heads.Shape[axis:]))
		}
	}
	overAll := func(old *ir.Value, step int) *ir.Value {
		source, l := old.Source()
		l.Strides = slices.Clone(l.Strides)
		l.Strides[axis] = step
		return b.View(now(source), shape, l)
	}
	x, cos, sin = overAll(first.x, shape[axis+1]), overAll(first.Args[1], 0), overAll(first.Args[2], 0)
	if first.norm == nil {
		return b.Slice(b.Decompose(wanted, x, cos, sin), axis, start, wanted.Shape[axis], 1)
	}
	scale := b.Concat(0, scales...)
	if known, ok := b.Known(scale); ok { // it has grown, and so would be made again in each run
		scale = b.Const(known)
	}
	return b.Slice(normAndTurn(b, first, x, scale, cos, sin), axis, start, wanted.Shape[axis], 1)
}

// normAndTurn divides by the norm last. Each element's partner is then cheap to compute again, and need not be stored.
func normAndTurn(b *ir.Builder, heads rotaryHeads, x, scale, cos, sin *ir.Value) *ir.Value {
	return b.Mul(b.Decompose(heads.Value, b.Mul(x, scale), cos, sin), b.InverseRMS(x, lastAxis, heads.norm.Attr.(ir.NormAttr).Epsilon))
}
