package compile

import (
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// placeNorms folds a Norm into the products that read it, where the target
// can, and spells the others and Rotary out, in the form that fuses best.
func placeNorms(u *unit) ir.Rule {
	if !u.has(ir.Norm, ir.Rotary) {
		return nil
	}
	runs, folder := findRotaryRuns(u), newNormFolder(u)
	return func(b *ir.Builder, old *ir.Value, now func(*ir.Value) *ir.Value) *ir.Value {
		switch old.Op {
		case ir.Norm:
			return b.Decompose(old, ir.Map(old.Args, now)...)
		case ir.Rotary:
			return spellRotary(b, runs[old], old, now)
		case ir.MatMul:
			return folder.fold(b, old, now)
		case ir.Add:
			return folder.joinBias(b, old, now)
		default:
			return nil
		}
	}
}

// normFolder moves a norm's scale, shift and centring into the weights and the
// bias of a product. What is left is a factor for each row, which the product works out itself.
type normFolder struct {
	readers []int
	// hasOtherReader says, by ID, that a value reaches something besides such products.
	hasOtherReader []bool
	// shifted holds, by old product, the new one and its bias.
	shifted map[*ir.Value][2]*ir.Value
}

func newNormFolder(u *unit) *normFolder {
	f := &normFolder{}
	if u.Unfused || !u.traits.NormedProducts {
		return f
	}
	f.readers, f.hasOtherReader, f.shifted = u.readers(), make([]bool, len(u.graph.Values)), map[*ir.Value][2]*ir.Value{}
	for _, out := range u.graph.Outputs {
		f.hasOtherReader[out.ID] = true
	}
	narrows := u.Precision == backend.FP16 || u.Precision == backend.BF16
	for _, v := range slices.Backward(u.graph.Values) {
		isProduct := v.Op == ir.MatMul && v.Rank() == 2 && (v.DType.IsHalf() || narrows && runsInHalf(v)) && areStoredWeights(v.Args[1])
		passes := stepBack(v) != nil && !f.hasOtherReader[v.ID]
		for _, arg := range v.Args {
			f.hasOtherReader[arg.ID] = f.hasOtherReader[arg.ID] || !isProduct && !passes
		}
	}
	return f
}

func areStoredWeights(v *ir.Value) bool {
	return isStoredWeight(v) || v.Op == ir.Concat && !slices.ContainsFunc(v.Args, func(part *ir.Value) bool { return !isStoredWeight(part) })
}

// stepBack returns what v is a cast of, the same rows of, or a shift of. Else it returns nil.
func stepBack(v *ir.Value) *ir.Value {
	if v.Op == ir.Cast && isNarrowFloat(v.DType) {
		return v.Args[0]
	}
	if v.IsReshape() && min(v.Rank(), v.Args[0].Rank()) > 0 && v.Shape[v.Rank()-1] == v.Args[0].Shape[v.Args[0].Rank()-1] {
		return v.Args[0]
	}
	x, _ := withChannels(v, ir.Add)
	return x
}

// isStream reports whether v is a product's result, or a sum with one. Those are kept in half precision in any case.
func isStream(v *ir.Value, steps int) bool {
	if v.Op == ir.MatMul || v.Op == ir.Conv {
		return true
	}
	follows := steps > 0 && (v.Op == ir.Add || v.Op == ir.Cast || v.Op == ir.View)
	return follows && slices.ContainsFunc(v.Args, func(arg *ir.Value) bool { return isStream(arg, steps-1) })
}

func (f *normFolder) fold(b *ir.Builder, product *ir.Value, now func(*ir.Value) *ir.Value) *ir.Value {
	const maxStreamSteps = 6
	if f.hasOtherReader == nil {
		return nil
	}
	var shift *ir.Value
	norm := product.Args[0]
	for ; stepBack(norm) != nil; norm = stepBack(norm) {
		if _, channels := withChannels(norm, ir.Add); channels != nil {
			shift = plus(b, shift, b.Widen(perChannel(b, now(channels))))
		}
	}
	if norm.Op != ir.Norm || norm.DType != tensor.Float32 || f.hasOtherReader[norm.ID] || !isPerChannel(norm.Args[1]) || !isStream(norm.Args[0], maxStreamSteps) {
		return nil
	}
	x := b.Reshape(castSource(b, now(norm.Args[0]), product.DType), product.Args[0].Shape)
	if !isPlainView(x) { // its rows would be copied, and the norm does that as well
		return nil
	}
	weights, attr := b.Widen(now(product.Args[1])), norm.Attr.(ir.NormAttr)
	scaled := b.Mul(weights, b.Unsqueeze(perChannel(b, now(norm.Args[1])), 1))
	if attr.Centered {
		scaled = b.Sub(scaled, b.Mean(scaled, []int{0}, true))
	}
	folded := b.Like(&ir.Value{Op: ir.MatMul, DType: product.DType, Shape: product.Shape, Attr: attr}, x, b.Cast(scaled, product.DType))
	if shift == nil {
		return folded
	}
	f.shifted[product] = [2]*ir.Value{folded, b.Reduce(ir.Sum, b.Mul(weights, b.Unsqueeze(shift, 1)), []int{0}, false)}
	return b.Cast(b.Add(b.Widen(folded), f.shifted[product][1]), product.DType)
}

// joinBias adds a product's own bias to the one that folding gave it.
func (f *normFolder) joinBias(b *ir.Builder, sum *ir.Value, now func(*ir.Value) *ir.Value) *ir.Value {
	product, bias := withChannels(sum, ir.Add)
	parts, isShifted := f.shifted[product]
	if !isShifted || f.readers[product.ID] > 1 {
		return nil
	}
	return b.Cast(b.Add(b.Widen(parts[0]), b.Add(parts[1], b.Widen(perChannel(b, now(bias))))), sum.DType)
}

// plus adds y to x, which may be nil.
func plus(b *ir.Builder, x, y *ir.Value) *ir.Value {
	if x == nil {
		return y
	}
	return b.Add(x, y)
}
