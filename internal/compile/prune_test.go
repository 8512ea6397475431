package compile_test

import (
	"slices"
	"testing"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

func TestRowsThatNothingReadsAreNotComputed(t *testing.T) {
	const texts, length, width = 3, 16, 24
	layer := func(b tracer, x *ir.Value) *ir.Value {
		normed := b.Norm(x, b.weight(width), ir.NormAttr{Centered: true, Epsilon: 1e-5})
		return b.Add(x, b.Relu(b.Add(b.MatMul(normed, b.weight(width, width)), b.weight(width))))
	}
	encoded := func(b tracer) *ir.Value { return layer(b, b.input(texts, length, width)) }
	token := func(b tracer, x *ir.Value, at int) *ir.Value { return b.Slice(x, 1, at, 1, 1) }
	checkSpellings(t, []spelling{
		{"the first token", true, func(b tracer) *ir.Value { return token(b, encoded(b), 0) }},
		{"the last, through two layers and a head", true, func(b tracer) *ir.Value {
			return layer(b, token(b, layer(b, encoded(b)), length-1))
		}},
		{"with the tokens first in memory", true, func(b tracer) *ir.Value {
			return token(b, b.Add(b.Transpose(layer(b, b.input(length, texts, width)), 1, 0, 2), b.input(length, width)), 5)
		}},
		{"two tokens of each text", false, func(b tracer) *ir.Value { return b.Slice(encoded(b), 1, 0, 2, 1) }},
		{"two readers of different tokens", false, func(b tracer) *ir.Value {
			x := encoded(b)
			return b.Add(token(b, x, 0), token(b, x, 1))
		}},
		{"another reader of all", false, func(b tracer) *ir.Value {
			x := encoded(b)
			return b.Add(token(b, x, 0), b.Mean(x, []int{1}, true))
		}},
		{"the texts backwards", false, func(b tracer) *ir.Value { return b.Flip(token(b, encoded(b), 0), 0) }},
		{"rows that start in the middle of others", false, func(b tracer) *ir.Value {
			return b.Slice(b.Reshape(encoded(b), tensor.Shape{texts, -1}), 1, 5, width, 1)
		}},
	}, func(t *testing.T, g *ir.Graph, target backend.Target) bool {
		return !slices.ContainsFunc(compiled(t, g, target).Tasks, func(task *backend.Task) bool {
			return task != nil && task.Kernel.Anchor != nil && task.Kernel.Anchor.Elements() > texts*width
		})
	})
}
