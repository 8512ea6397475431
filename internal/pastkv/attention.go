package pastkv

import (
	"cmp"
	"context"

	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// withBands returns g with each attention whole, causal and without a mask, and fails if one is not
// that. For a comparison it drops windows that hide nothing, since not every trace shows those.
func withBands(ctx context.Context, g *ir.Graph, forComparison bool) (*ir.Graph, error) {
	g, err := compile.Recognise(ctx, g)
	if err != nil {
		return nil, err
	}
	masks := map[*ir.Value]*tensor.Tensor{} // layers share them
	return ir.Rewrite(g, func(b *ir.Builder, old *ir.Value, now func(*ir.Value) *ir.Value) *ir.Value {
		if old.Op != ir.Attention {
			return nil
		}
		mask, attr := old.AttentionMask(), old.Attr.(ir.AttentionAttr)
		if mask != nil && masks[mask] == nil {
			masks[mask] = evaluate(b.Unrepeated(now(mask)), old)
		}
		band := ir.PagedAttr{Scale: attr.Scale, Softcap: attr.Softcap, Window: windowOf(old, masks[mask])}
		if forComparison && band.Window >= old.Args[1].Shape[lengthAxis] {
			band.Window = 0
		}
		return b.Attention(now(old.Args[0]), now(old.Args[1]), now(old.Args[2]), nil, band.Band())
	})
}

func evaluate(mask, attention *ir.Value) *tensor.Tensor {
	if !mask.IsConstant() {
		refuse(attention, "has a mask that depends on the tokens")
	}
	results, err := ir.Eval(ir.Extract(mask), nil)
	if err != nil {
		ir.Fail(err)
	}
	return results[0]
}

// windowOf returns how many keys a query of an attention sees, or 0 for all up to its own. The mask may be nil.
func windowOf(attention *ir.Value, mask *tensor.Tensor) int {
	attr := attention.Attr.(ir.AttentionAttr)
	queries, keys := attention.Args[0].Shape[lengthAxis], attention.Args[1].Shape[lengthAxis]
	if mask == nil && (attr.Causal || queries == 1) {
		return attr.Window
	} else if mask == nil {
		refuse(attention, "is not causal")
	}
	before, after := attr.Reach(keys)
	sees := func(matrix, query, key int) bool {
		bias, ahead := mask.Float((matrix*mask.Shape[2]+min(query, mask.Shape[2]-1))*keys+key), key-(keys-queries+query)
		if ahead < -before || ahead > after || bias <= ir.MaxFill {
			return false
		} else if bias != 0 {
			refuse(attention, "adds a bias to its scores, as ALiBi does")
		}
		return true
	}
	window := 0
	for window < keys && sees(0, queries-1, keys-1-window) {
		window++
	}
	for row := range mask.Shape[0] * mask.Shape[1] * queries {
		own := keys - queries + row%queries
		for key := range keys {
			if sees(row/queries, row%queries, key) != (key <= own && own-key < window) || window == 0 {
				refuse(attention, "has a mask that is neither causal nor a sliding window")
			}
		}
	}
	return cmp.Or(window%keys, attr.Window)
}

func refuse(attention *ir.Value, why string) {
	ir.Failf("the attention at %.60q %s", attention.Origin.Name, why)
}
