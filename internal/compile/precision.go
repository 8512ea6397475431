package compile

import (
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// minHalfK keeps products with a short K in float32. They gain nothing from tensor
// cores, and are often positions times frequencies, which half precision ruins.
const minHalfK = 16

// lowerPrecision gives float32 matrix work operands and results of half
// precision. Only memory between kernels narrows: masks, softmax, norms and
// sums are still computed in float32.
func lowerPrecision(u *unit) ir.Rule {
	half, ok := map[backend.Precision]tensor.DType{backend.FP16: tensor.Float16, backend.BF16: tensor.BFloat16}[u.Precision]
	if !ok {
		return nil
	}
	narrowed := narrowedValues(u.graph)
	return func(b *ir.Builder, old *ir.Value, now func(*ir.Value) *ir.Value) *ir.Value {
		args := ir.Map(old.Args, now)
		switch {
		case runsInHalf(old), old.Op == ir.Pad && narrowed[sourceOf(old.Args[0])]:
			for i := range min(len(args), 3) { // attention's fourth is its mask
				args[i] = castSource(b, args[i], half)
			}
			like := ir.Value{Op: old.Op, DType: half, Shape: old.Shape, Attr: old.Attr}
			return b.Cast(b.Like(&like, args...), tensor.Float32)
		case narrowed[old]: // its other readers share the narrow copy, so no wide one is written
			return b.Cast(b.Cast(b.Like(old, args...), half), tensor.Float32)
		default:
			return nil
		}
	}
}

func runsInHalf(v *ir.Value) bool {
	if v.DType != tensor.Float32 || v.IsConstant() {
		return false
	}
	return v.Op == ir.Conv || v.Op == ir.Attention || v.Op == ir.MatMul && v.Args[0].Shape[v.Rank()-1] >= minHalfK
}

// narrowedValues finds the activations that are kept in half precision: those
// that matrix work reads, its results on their way into a pool's padding, and
// a residual stream, which is a sum that one result of it after another is added to.
func narrowedValues(g *ir.Graph) map[*ir.Value]bool {
	narrowed, afterHalf, isRead := map[*ir.Value]bool{}, map[*ir.Value]bool{}, map[*ir.Value]bool{}
	for _, v := range g.Values {
		for i, arg := range v.Args {
			source := sourceOf(arg)
			afterHalf[v] = afterHalf[v] || v.Op.IsElementwise() && afterHalf[source]
			isResidual := v.Op == ir.Add && source.Op == ir.Add && afterHalf[source] && isRead[source] && afterHalf[sourceOf(v.Args[1-i])]
			isRead[source] = isRead[source] || v.Op != ir.View
			if runsInHalf(v) && i < 3 || v.Op == ir.Pad && i == 0 && afterHalf[source] || isResidual {
				narrowed[source] = source.Op.IsElementwise() && !source.IsConstant() && source.DType == tensor.Float32
			}
		}
		afterHalf[v] = afterHalf[v] || runsInHalf(v)
	}
	for _, out := range g.Outputs {
		delete(narrowed, sourceOf(out))
	}
	return narrowed
}

// sourceOf returns the value behind any number of views.
func sourceOf(v *ir.Value) *ir.Value {
	for v.Op == ir.View {
		v = v.Args[0]
	}
	return v
}

// castSource casts beneath v's views, so that they stay views.
func castSource(b *ir.Builder, v *ir.Value, dtype tensor.DType) *ir.Value {
	if v.Op != ir.View {
		return b.Cast(v, dtype)
	}
	return b.View(castSource(b, v.Args[0], dtype), v.Shape, v.Attr.(ir.Layout))
}
