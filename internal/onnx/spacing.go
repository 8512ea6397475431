package onnx

import (
	"github.com/tensord/tensord/internal/ir"
)

// evenlySpaced returns indices as a view of an Iota if they are an affine function of
// their position, and otherwise as they are. A gather at such a view is a view itself.
// Exporters index masks and position tables with ranges like that.
func evenlySpaced(b *ir.Builder, indices *ir.Value) *ir.Value {
	l, ok := ir.Spacing(indices)
	if !ok {
		return indices
	}
	low, high := l.Span(indices.Shape)
	if low < 0 {
		return indices
	}
	return b.View(b.Iota(high+1), indices.Shape, l)
}
