package compile

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
)

// mergeGates makes one product of the two that a gated unit, such as SwiGLU, multiplies. The gating is then its epilogue.
func mergeGates(u *unit) ir.Rule {
	if u.Unfused || !u.traits.GatedEpilogues || !halfTypes[u.Precision].IsHalf() && !u.hasHalfProduct() {
		return nil
	}
	from := make([]*ir.Value, len(u.graph.Values)) // the one projection of which a value is an elementwise function
	pairs := map[*ir.Value][]projection{}
	for _, v := range u.graph.Values {
		if isProjection(v) {
			from[v.ID] = v
		}
		if !v.Op.IsElementwise() && !v.IsReshape() {
			continue
		}
		var sources []*ir.Value
		for _, arg := range v.Args {
			if !arg.IsConstant() && !slices.Contains(sources, from[arg.ID]) {
				sources = append(sources, from[arg.ID])
			}
		}
		if len(sources) == 1 {
			from[v.ID] = sources[0]
		} else if v.Op == ir.Mul && len(sources) == 2 && canPair(sources[0], sources[1]) && pairs[sources[0]] == nil && pairs[sources[1]] == nil {
			pair := []projection{{result: sources[0], weights: sources[0].Args[1]}, {result: sources[1], weights: sources[1].Args[1]}}
			pairs[sources[0]], pairs[sources[1]] = pair, pair
		}
	}
	if len(pairs) == 0 {
		return nil
	}
	return func(b *ir.Builder, old *ir.Value, now func(*ir.Value) *ir.Value) *ir.Value {
		if pairs[old] == nil {
			return nil
		}
		return sliceOfMerged(b, now(old.Args[0]), pairs[old], old)
	}
}

func (u *unit) hasHalfProduct() bool {
	return slices.ContainsFunc(u.graph.Values, func(v *ir.Value) bool { return v.Op == ir.MatMul && v.DType.IsHalf() })
}

func canPair(x, y *ir.Value) bool {
	const tileColumns = 32
	return x != nil && y != nil && x.Args[0] == y.Args[0] && x.Shape.Equal(y.Shape) && x.Shape[1]%tileColumns == 0
}
