package compile

import (
	"math"
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// minHalfK keeps products with a short K in float32. They gain nothing from tensor
// cores, and are often positions times frequencies, which half precision ruins.
const minHalfK = 16

var halfTypes = map[backend.Precision]tensor.DType{backend.FP16: tensor.Float16, backend.BF16: tensor.BFloat16}

// lowerPrecision gives float32 matrix work operands and results of half
// precision. Only memory between kernels narrows: masks, softmax, norms and
// sums are still computed in float32.
func lowerPrecision(u *unit) ir.Rule {
	half, ok := halfTypes[u.Precision]
	if !ok {
		return nil
	}
	narrowed, afterHalf := narrowedValues(u.graph)
	return func(b *ir.Builder, old *ir.Value, now func(*ir.Value) *ir.Value) *ir.Value {
		args := ir.Map(old.Args, now)
		if afterHalf[old.ID] && old.Op == ir.Div && old.DType == tensor.Float32 && hasReciprocal(old.Args[1]) {
			// A division takes ten instructions, for a last digit that half precision has lost already.
			product := b.Mul(args[0], b.Scalar(old.DType, 1/old.Args[1].Splat().Float(0)))
			if narrowed[old.ID] {
				return roundTo(b, product, half)
			}
			return product
		}
		switch {
		case runsInHalf(old), old.Op == ir.Pad && narrowed[sourceOf(old.Args[0]).ID]:
			for i := range min(len(args), 3) { // attention's fourth is its mask
				args[i] = castSource(b, args[i], half)
			}
			like := ir.Value{Op: old.Op, DType: half, Shape: old.Shape, Attr: old.Attr}
			return b.Cast(b.Like(&like, args...), tensor.Float32)
		case old.Op == ir.Concat && narrowed[old.ID]:
			parts := ir.Map(args, func(arg *ir.Value) *ir.Value { return castSource(b, arg, half) })
			return b.Cast(b.Concat(old.Attr.(int), parts...), tensor.Float32)
		case old.Op == ir.Gather && widensHalf(sourceOf(args[0])) && sourceOf(args[0]).Args[0].DType == half:
			like := ir.Value{Op: old.Op, DType: half, Shape: old.Shape, Attr: old.Attr}
			return b.Cast(b.Like(&like, castSource(b, args[0], half), args[1]), tensor.Float32)
		case old.Op == ir.Cast && old.DType == half && widensHalf(sourceOf(args[0])):
			return castSource(b, args[0], half)
		case narrowed[old.ID]: // its other readers share the narrow copy, so no wide one is written
			return roundTo(b, b.Like(old, args...), half)
		default:
			return nil
		}
	}
}

func roundTo(b *ir.Builder, v *ir.Value, half tensor.DType) *ir.Value {
	return b.Cast(b.Cast(v, half), tensor.Float32)
}

func hasReciprocal(v *ir.Value) bool {
	n := v.Splat()
	return n != nil && math.Abs(n.Float(0)) > 1e-30 && math.Abs(n.Float(0)) < 1e30
}

func runsInHalf(v *ir.Value) bool {
	if v.DType != tensor.Float32 || v.IsConstant() {
		return false
	}
	return v.Op == ir.Conv || v.Op == ir.Attention || v.Op == ir.MatMul && v.Args[0].Shape[v.Rank()-1] >= minHalfK
}

// narrowedValues finds the activations that are kept in half precision: those
// that matrix work reads, its results on their way into a pool's padding, stored feature
// maps, and a residual stream, which is a sum that one result of it after another is added to.
// It also returns the elementwise functions of results in half precision. Both are by ID.
func narrowedValues(g *ir.Graph) (narrowed, afterHalf []bool) {
	narrowed, afterHalf = make([]bool, len(g.Values)), make([]bool, len(g.Values))
	isRead := make([]bool, len(g.Values))
	for _, v := range g.Values {
		for i, arg := range v.Args {
			source := sourceOf(arg)
			isPaged := (v.Op == ir.CacheWrite || v.Op == ir.PagedAttention) && narrowsToHalf(source)
			if isPaged {
				source = sourceOf(source.Args[0])
			}
			afterHalf[v.ID] = afterHalf[v.ID] || v.Op.IsElementwise() && afterHalf[source.ID]
			isResidual := v.Op == ir.Add && source.Op == ir.Add && afterHalf[source.ID] && isRead[source.ID] && afterHalf[sourceOf(v.Args[1-i]).ID]
			isRead[source.ID] = isRead[source.ID] || v.Op != ir.View
			if runsInHalf(v) && i < 3 || isPaged || v.Op == ir.Pad && i == 0 && afterHalf[source.ID] || isResidual {
				narrowed[source.ID] = canNarrow(source) && source.Op != ir.Reduce
			}
		}
		afterHalf[v.ID] = afterHalf[v.ID] || runsInHalf(v)
	}
	for _, v := range storedFeatureMaps(g) {
		narrowed[v.ID] = canNarrow(v)
	}
	isOutput := make([]bool, len(g.Values))
	for _, out := range g.Outputs {
		isOutput[sourceOf(out).ID] = true
	}
	for _, v := range slices.Backward(g.Values) {
		if isOutput[v.ID] {
			narrowed[v.ID] = false
		} else if v.Op == ir.Concat && narrowed[v.ID] {
			for _, part := range ir.Map(v.Args, sourceOf) {
				narrowed[part.ID] = canNarrow(part)
			}
		}
	}
	return narrowed, afterHalf
}

func narrowsToHalf(v *ir.Value) bool {
	return v.Op == ir.Cast && v.DType.IsHalf() && v.Args[0].DType == tensor.Float32
}

func canNarrow(v *ir.Value) bool {
	return (v.Op.IsElementwise() || v.Op == ir.Concat || v.Op == ir.Reduce) && !v.IsConstant() && v.DType == tensor.Float32
}

// storedFeatureMaps lists the values between two convolutions that must pass through memory,
// since something moves their elements, or a pool and another reader share them.
func storedFeatureMaps(g *ir.Graph) (found []*ir.Value) {
	afterConv, beforeConv := make([]bool, len(g.Values)), make([]bool, len(g.Values))
	readers := make([]int, len(g.Values)) // through views
	for _, v := range g.Values {
		follows := slices.ContainsFunc(v.Args, func(arg *ir.Value) bool { return afterConv[arg.ID] })
		afterConv[v.ID] = v.Op == ir.Conv && runsInHalf(v) || follows && keepsMagnitude(v)
	}
	for _, v := range slices.Backward(g.Values) {
		for _, arg := range v.Args {
			beforeConv[arg.ID] = beforeConv[arg.ID] || v.Op == ir.Conv && runsInHalf(v) || beforeConv[v.ID]
			if v.Op != ir.View {
				readers[sourceOf(arg).ID]++
			}
		}
	}
	for _, v := range g.Values {
		moves := v.Op == ir.Concat || v.Op == ir.Pad || v.Op == ir.Gather
		for _, arg := range v.Args {
			if id := sourceOf(arg).ID; afterConv[id] && beforeConv[v.ID] && (moves || v.Op == ir.Reduce && readers[id] > 1) {
				found = append(found, g.Values[id])
			}
		}
	}
	return found
}

// keepsMagnitude reports whether v is a step of an activation, a pool or a resizing, whose
// result fits half precision if a model trained in it works. Powers and plain sums need not.
func keepsMagnitude(v *ir.Value) bool {
	switch v.Op {
	case ir.View, ir.Pad, ir.Concat, ir.Gather, ir.Add, ir.Sub, ir.Max, ir.Min, ir.Where, ir.Sigmoid, ir.Tanh, ir.Gelu:
		return true
	case ir.Mul:
		return v.Args[0] != v.Args[1]
	case ir.Div:
		return v.Args[1].IsConstant()
	case ir.Reduce:
		return v.Attr.(ir.ReduceAttr).Combine == ir.Largest
	default:
		return false
	}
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
