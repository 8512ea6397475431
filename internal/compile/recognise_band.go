package compile

import (
	"math"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// A mask's causal or windowed part depends only on how far a key is ahead of its query, and
// changes at a few such distances. So the mask is simplified for each range between those:
// if one range has some mask and all others a fill, that range is the band. No step looks at
// the mask's own elements, so what is found is the same at every length.

// bandFinder remembers the bands of masks, which layers share.
type bandFinder map[*ir.Value]band

// band has the keys from before behind a query to after ahead of it.
type band struct {
	before, after int
	// inside is the mask there. It is nil if no band was found.
	inside   *ir.Value
	fill     float64
	fillAdds bool
}

const (
	unbounded = math.MaxInt
	maxCuts   = 8
	// maxMaskSteps bounds the depth of the elementwise work that is searched.
	maxMaskSteps = 24
)

// takeBand returns an Attention with the band of its mask in its attributes.
func (f bandFinder) takeBand(b *ir.Builder, v *ir.Value) *ir.Value {
	attr, isAttention := v.Attr.(ir.AttentionAttr)
	if !isAttention || attr.Packed || attr.IsBanded() || v.AttentionMask() == nil {
		return v
	}
	q, k, values, mask := v.Args[0], v.Args[1], v.Args[2], v.Args[3]
	found, known := f[mask]
	if !known {
		found = findBand(b, mask)
		f[mask] = found
	}
	if found.inside == nil {
		return v
	}
	if keys := k.Shape[2] + min(found.after, 0); keys < k.Shape[2] && keys >= q.Shape[2] && math.IsInf(found.fill, -1) {
		// The queries have the positions of the first keys, and none sees the last.
		k, values, found.inside = b.Slice(k, 2, 0, keys, 1), b.Slice(values, 2, 0, keys, 1), b.Slice(found.inside, 3, 0, keys, 1)
		if found.before != unbounded {
			found.before += found.after
		}
		found.after = 0
	}
	if !found.setIn(&attr) || attr.IsBanded() && q.Shape[2] > k.Shape[2] {
		return v
	}
	if isNumber(found.inside, 0) {
		found.inside, attr.Selects, attr.FillAdds = nil, false, false
	}
	return b.Attention(q, k, values, found.inside, attr)
}

// setIn reports whether the attributes can say what the band does.
func (d band) setIn(attr *ir.AttentionAttr) bool {
	if d.before == unbounded && d.after == unbounded {
		return true
	}
	if d.before < 0 || d.after != 0 && d.after != d.before || attr.Selects && attr.Fill != d.fill {
		return false
	}
	attr.Causal, attr.Fill, attr.FillAdds = d.after == 0, d.fill, d.fillAdds
	if d.before != unbounded {
		attr.Window = d.before + 1
	}
	return true
}

func findBand(b *ir.Builder, mask *ir.Value) band {
	m := maskStudy{b: b, queries: mask.Shape[2], keys: mask.Shape[3], steps: map[*ir.Value]*stepFunction{}}
	found := band{before: unbounded, after: unbounded}
	m.at(mask, 0)
	cuts := slices.Compact(slices.Sorted(slices.Values(m.cuts)))
	if len(cuts) == 0 {
		found.inside = m.at(mask, 0)
		return found
	}
	if len(cuts) > maxCuts {
		return band{}
	}
	// Range i ends before cuts[i].
	masks := []*ir.Value{m.at(mask, cuts[0]-1)}
	for _, cut := range cuts {
		masks = append(masks, m.at(mask, cut))
	}
	first := slices.IndexFunc(masks, func(v *ir.Value) bool { return fillOf(v) > ir.MaxFill })
	if first < 0 {
		return band{}
	}
	found.inside = masks[first]
	end := first
	for end < len(masks) && masks[end] == found.inside {
		end++
	}
	if first > 0 {
		found.before = -cuts[first-1]
	}
	if end < len(masks) {
		found.after = cuts[end-1] - 1
	}
	outside := slices.Compact(slices.Concat(masks[:first], masks[end:]))
	if len(outside) > 1 || len(outside) == 1 && !found.takeFill(b, outside[0]) {
		return band{}
	}
	return found
}

// fillOf returns the number that v is or adds to something, or 0.
func fillOf(v *ir.Value) float64 {
	if number := v.Splat(); number != nil {
		return number.Float(0)
	}
	if source := sourceOf(v); source.Op == ir.Add {
		_, number, _ := withNumber(source, ir.Add)
		return number
	}
	return 0
}

// takeFill reports whether the mask outside the band is a fill, alone or added to the mask inside.
func (d *band) takeFill(b *ir.Builder, outside *ir.Value) bool {
	const absorbsBiases = -1e30
	d.fill = fillOf(outside)
	fill := b.Scalar(tensor.Float32, d.fill)
	switch {
	case !(d.fill <= ir.MaxFill):
		return false
	case outside.Splat() != nil, math.IsInf(d.fill, -1):
		return true
	case outside == b.Add(fill, d.inside), outside == b.Add(d.inside, fill):
		d.fillAdds = true
		return true
	default:
		added, _, _ := withNumber(sourceOf(outside), ir.Add)
		return d.fill < absorbsBiases && isBias(added, maxMaskSteps/3)
	}
}

// isBias reports whether v is made of weights, integers and small numbers, and so holds no fill of its own.
func isBias(v *ir.Value, steps int) bool {
	switch number := v.Splat(); {
	case number != nil:
		return math.Abs(number.Float(0)) < -ir.MaxFill
	case !v.DType.IsFloat(), v.Op == ir.MatMul:
		return true
	case v.Op == ir.Const:
		return !slices.ContainsFunc(tensor.As[float32](v.Attr.(*ir.Constant).Tensor.Cast(tensor.Float32).Data), func(x float32) bool { return x <= ir.MaxFill })
	case v.Op == ir.Input, steps == 0:
		return false
	default:
		return !slices.ContainsFunc(v.Args, func(arg *ir.Value) bool { return !isBias(arg, steps-1) })
	}
}

func isNumber(v *ir.Value, n float64) bool { return v.Splat() != nil && v.Splat().Float(0) == n }
