package compile_test

import (
	"testing"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

func (b tracer) conv(x *ir.Value, filters, groups int) *ir.Value {
	same := ir.ConvAttr{Strides: []int{1, 1}, Dilations: []int{1, 1}, Before: []int{1, 1}, After: []int{1, 1}, Groups: groups}
	return b.Relu(b.ConvChannelsLast(x, b.weight(filters, 3, 3, x.Shape[3]/groups), same))
}

func TestNoKernelOnlyCopies(t *testing.T) {
	dense := func(b tracer, x *ir.Value, columns int) *ir.Value { return b.MatMul(x, b.weight(x.Shape[1], columns)) }
	for name, c := range map[string]struct {
		products int
		trace    func(b tracer) *ir.Value
	}{
		"a concat of parts that others read too": {3, func(b tracer) *ir.Value {
			both := b.conv(b.input(2, 9, 9, 64), 128, 1)
			left, right := b.Slice(both, 3, 0, 64, 1), b.Slice(both, 3, 64, 64, 1)
			return b.conv(b.Concat(3, left, right, b.Add(right, b.conv(right, 64, 1))), 64, 1)
		}},
		"a pixel shuffle": {2, func(b tracer) *ir.Value {
			phases := b.Reshape(b.conv(b.input(2, 9, 9, 64), 256, 1), tensor.Shape{2, 9, 9, 2, 2, 64})
			return b.conv(b.Reshape(b.Transpose(phases, 0, 1, 3, 2, 4, 5), tensor.Shape{2, 18, 18, 64}), 64, 1)
		}},
		"depthwise and grouped layers": {2, func(b tracer) *ir.Value { return b.conv(b.conv(b.input(2, 9, 9, 96), 96, 96), 96, 4) }},
		"SwiGLU of two products": {1, func(b tracer) *ir.Value {
			x := b.input(40, 64)
			gate := dense(b, x, 96)
			return b.Mul(b.Mul(gate, b.Apply(ir.Sigmoid, gate)), dense(b, x, 96))
		}},
		"GeGLU of one": {1, func(b tracer) *ir.Value {
			both := dense(b, b.input(40, 64), 192)
			return b.Mul(b.Apply(ir.Gelu, b.Slice(both, 1, 0, 96, 1)), b.Slice(both, 1, 96, 96, 1))
		}},
		"a batch that joins two axes": {1, func(b tracer) *ir.Value {
			heads := b.Reshape(b.Transpose(b.input(3, 40, 4, 32), 0, 2, 1, 3), tensor.Shape{12, 40, 32})
			return b.MatMul(heads, b.MoveAxis(heads, 1, 2))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			p, err := compile.Compile(t.Context(), build(t, c.trace), hopper(t), compile.Options{Precision: backend.FP16})
			if err != nil {
				t.Fatal(err)
			}
			// One more kernel casts the input.
			if kernels := kernelsOf(p); len(kernels) != c.products+1 {
				t.Errorf("%d kernels for %d products:\n%v", len(kernels), c.products, p.Plan)
			}
		})
	}
}
