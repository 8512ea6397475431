package ir

import (
	"math"
	"slices"

	"github.com/tensord/tensord/tensor"
)

func evalAttention(v *Value, args []*tensor.Tensor) *tensor.Tensor {
	attr := v.Attr.(AttentionAttr)
	heads, queries, depth := args[0].Shape[1], args[0].Shape[2], args[0].Shape[3]
	groups, keys, width := args[2].Shape[1], args[2].Shape[2], args[2].Shape[3]
	q, k, values := widened[float64](args[0]), widened[float64](args[1]), widened[float64](args[2])
	maskAt := maskReader(attr, args)
	before, after := attr.Reach(keys)
	sums := make([]float64, v.Elements())
	for row := range len(sums) / width {
		batch, head, query := row/queries/heads, row/queries%heads, row%queries
		start, end := 0, keys
		if attr.Packed {
			start, end = textAround(query, tensor.As[int32](args[len(args)-1].Data), keys)
		}
		if start == end {
			continue
		}
		firstKey := (batch*groups+head/(heads/groups))*keys + start
		weights := make([]float64, end-start)
		for key := range weights {
			ahead := start + key - (query + keys - queries)
			seen := !attr.IsBanded() || -before <= ahead && ahead <= after
			weights[key] = attr.score(dot(q[row*depth:][:depth], k[(firstKey+key)*depth:]), maskAt(row, start, key), seen)
		}
		masked := math.IsInf(slices.Max(weights), -1)
		softmaxInPlace(weights)
		if attr.ZeroMasked && masked || attr.ZeroNaN && math.IsNaN(weights[0]) {
			clear(weights)
		}
		addRowTimesMatrix(sums[((batch*queries+query)*heads+head)*width:][:width], weights, values[firstKey*width:])
	}
	return narrowed(v.DType, v.Shape, sums)
}

// score returns what the softmax takes for one query and key.
func (a AttentionAttr) score(product, mask float64, seen bool) float64 {
	score := a.Scale * product
	if a.Softcap != 0 {
		score = a.Softcap * math.Tanh(score/a.Softcap)
	}
	fill := float32(a.Hidden())
	if !seen && a.FillAdds {
		mask = float64(fill + float32(mask))
	} else if !seen {
		mask = float64(fill)
	}
	if a.Selects && mask <= float64(fill) {
		return mask
	}
	return score + mask
}

// maskReader returns the mask by the row of the queries, the start of its text, and the key's position in that.
func maskReader(attr AttentionAttr, args []*tensor.Tensor) func(row, start, key int) float64 {
	if !attr.HasMask(len(args)) {
		return func(_, _, _ int) float64 { return 0 }
	}
	mask, queries, columns := widened[float64](args[3]), args[0].Shape[2], args[3].Shape[3]
	if args[3].Shape[2] < queries {
		return func(row, start, key int) float64 { return mask[row/queries*columns+start+key] }
	}
	return func(row, _, key int) float64 { return mask[row*columns+min(key, columns-1)] }
}

// textAround returns the bounds of the packed text that holds a position, or an empty range.
func textAround(position int, starts []int32, tokens int) (start, end int) {
	for _, next := range starts[1:] {
		if position < int(next) {
			return start, min(int(next), tokens)
		}
		start = max(int(next), 0)
	}
	return 0, 0
}
