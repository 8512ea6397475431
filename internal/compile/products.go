package compile

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// perChannel returns the constant vector that v repeats along all but its last axis, or nil.
func perChannel(b *ir.Builder, v *ir.Value) *ir.Value {
	if !isPerChannel(v) {
		return nil
	}
	source, l := v.Source()
	last := v.Rank() - 1
	return b.View(source, v.Shape[last:], ir.Layout{Strides: l.Strides[last:], Offset: l.Offset})
}

func isPerChannel(v *ir.Value) bool {
	_, l := v.Source()
	for axis := range v.Rank() - 1 {
		if v.Shape[axis] > 1 && l.Strides[axis] != 0 {
			return false
		}
	}
	return v.IsConstant() && v.Rank() > 0
}

// withChannels splits v, if it is op of a value and a constant per channel, into those two.
func withChannels(v *ir.Value, op ir.Op) (x, channels *ir.Value) {
	for i := 0; v.Op == op && i < 2; i++ {
		if isPerChannel(v.Args[i]) && !v.Args[1-i].IsConstant() {
			return v.Args[1-i], v.Args[i]
		}
	}
	return nil, nil
}

// hasScaledConv reports whether more than a bias follows some convolution.
func hasScaledConv(g *ir.Graph) bool {
	return slices.ContainsFunc(g.Values, func(v *ir.Value) bool {
		if v.Op != ir.Add && v.Op != ir.Mul {
			return false
		}
		x, _ := withChannels(v, v.Op)
		if x == nil || x.Op == ir.Conv {
			return x != nil && v.Op == ir.Mul
		}
		biased, _ := withChannels(x, ir.Add)
		return biased != nil && biased.Op == ir.Conv
	})
}

// foldScales moves the scale and shift of a batch norm into the weights and bias of the convolution before it.
func foldScales(u *unit) ir.Rule {
	if u.Unfused || !hasScaledConv(u.graph) {
		return nil
	}
	type biasedConv struct{ x, weights, bias *ir.Value }
	readers := u.readers()
	found := map[*ir.Value]biasedConv{}
	attrs := map[*ir.Value]ir.ConvAttr{}
	return func(b *ir.Builder, old *ir.Value, now func(*ir.Value) *ir.Value) *ir.Value {
		if old.Op == ir.Conv && old.DType == tensor.Float32 && old.Args[1].IsConstant() {
			found[old], attrs[old] = biasedConv{x: now(old.Args[0]), weights: now(old.Args[1])}, old.Attr.(ir.ConvAttr)
		}
		if old.Op != ir.Add && old.Op != ir.Mul {
			return nil
		}
		before, channels := withChannels(old, old.Op)
		c, ok := found[before]
		if !ok || readers[before.ID] > 1 {
			return nil
		}
		vector := perChannel(b, now(channels))
		if old.Op == ir.Mul {
			c.weights = b.Mul(c.weights, b.Unsqueeze(vector, ir.AllAxes(old.Rank())[1:]...))
		}
		if c.bias != nil {
			c.bias = b.Apply(old.Op, c.bias, vector)
		} else if old.Op == ir.Add {
			c.bias = vector
		}
		found[old], attrs[old] = c, attrs[before]
		result := b.ConvChannelsLast(c.x, c.weights, attrs[old])
		if c.bias != nil {
			result = b.Add(result, c.bias)
		}
		return result
	}
}

// projection is a product with constant weights, perhaps with a bias.
type projection struct {
	result, weights, bias *ir.Value
}

// mergeProducts turns the projections of one input, such as attention's Q, K
// and V, into a single wider product. It leaves those that are worked on
// further, which keep their own epilogues.
func mergeProducts(u *unit) ir.Rule {
	if u.Unfused || !u.has(ir.Attention, ir.PagedAttention) {
		return nil
	}
	users, readers := u.graph.Users(), u.readers()
	projections := map[*ir.Value][]projection{}
	inputOf := map[*ir.Value]*ir.Value{}
	for _, v := range u.graph.Values {
		if !isProjection(v) {
			continue
		}
		p := projection{result: v, weights: v.Args[1]}
		if readers[v.ID] == 1 && len(users[v.ID]) == 1 {
			if _, bias := withChannels(users[v.ID][0], ir.Add); bias != nil && isStoredWeight(bias) {
				p.result, p.bias = users[v.ID][0], bias
			}
		}
		if !slices.ContainsFunc(users[p.result.ID], func(user *ir.Value) bool { return user.Op != ir.View && !narrowsToHalf(user) }) {
			input := v.Args[0]
			projections[input], inputOf[p.result] = append(projections[input], p), input
		}
	}
	return func(b *ir.Builder, old *ir.Value, now func(*ir.Value) *ir.Value) *ir.Value {
		input := inputOf[old]
		if members := projections[input]; len(members) > 1 && len(members) <= 4 {
			return sliceOfMerged(b, now(input), members, old)
		}
		return nil
	}
}

func isProjection(v *ir.Value) bool {
	return v.Op == ir.MatMul && v.Rank() == 2 && !v.Args[0].IsConstant() && (isStoredWeight(v.Args[1]) || isQuantizedWeight(v.Args[1]))
}

func isStoredWeight(v *ir.Value) bool {
	source, _ := v.Source()
	return source.Op == ir.Const || widensHalf(source) && source.Args[0].Op == ir.Const
}

// weightAgain returns a stored weight that the new graph may not have yet.
func weightAgain(b *ir.Builder, v *ir.Value) *ir.Value {
	return castSource(b, storedAgain(b, v), v.DType)
}

// storedAgain is weightAgain in the dtype that the weight is stored in.
func storedAgain(b *ir.Builder, v *ir.Value) *ir.Value {
	source, l := v.Source()
	if source.Op == ir.Cast {
		source = source.Args[0]
	}
	return b.View(b.Like(source), v.Shape, l)
}

// joinWeights joins before it widens, so that a target can keep the stored width.
func joinWeights(b *ir.Builder, old []*ir.Value, dtype tensor.DType) *ir.Value {
	if slices.ContainsFunc(old, isQuantizedWeight) {
		return joinQuantizedWeights(b, old, dtype)
	}
	stored := ir.Map(old, func(w *ir.Value) *ir.Value { return storedAgain(b, w) })
	if slices.ContainsFunc(stored, func(w *ir.Value) bool { return w.DType != stored[0].DType }) {
		stored = ir.Map(stored, func(w *ir.Value) *ir.Value { return b.Cast(w, dtype) })
	}
	return b.Cast(b.Concat(1, stored...), dtype)
}

// sliceOfMerged returns nil if the members' weights cannot be joined.
func sliceOfMerged(b *ir.Builder, input *ir.Value, members []projection, wanted *ir.Value) *ir.Value {
	var weights, biases []*ir.Value
	start, width := 0, 0
	for _, p := range members {
		if p.result == wanted {
			start = width
		}
		width += p.result.Shape[1]
		weights = append(weights, p.weights)
		if p.bias != nil {
			biases = append(biases, perChannel(b, weightAgain(b, p.bias)))
		} else {
			biases = append(biases, b.Const(tensor.New(wanted.DType, p.result.Shape[1:])))
		}
	}
	joined := joinWeights(b, weights, wanted.DType)
	if joined == nil {
		return nil
	}
	merged := b.MatMul(input, joined)
	if slices.ContainsFunc(members, func(p projection) bool { return p.bias != nil }) {
		merged = b.Add(merged, b.Concat(0, biases...))
	}
	return b.Slice(merged, 1, start, wanted.Shape[1], 1)
}
