package codegen

import "github.com/tensord/tensord/internal/ir"

func isDepthwise(conv *ir.Value) bool {
	return conv.Args[1].Shape[conv.Rank()-1] == 1 && conv.Attr.(ir.ConvAttr).Groups > 1
}

func decomposeDepthwise(_ *Target, b *ir.Builder, p problem) *ir.Value {
	if !isDepthwise(p.Value) {
		return nil
	}
	return b.Decompose(p.Value, p.args[0], filtersLast(b, p.args[1]))
}

// filtersLast lays depthwise weights out as the channels that they multiply are.
func filtersLast(b *ir.Builder, w *ir.Value) *ir.Value {
	return b.MoveAxis(denseWeights(b, b.MoveAxis(w, 0, -1)), -1, 0)
}
