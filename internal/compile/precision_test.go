package compile_test

import (
	"testing"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/plan"
)

func TestAResidualStreamIsStoredInHalfPrecision(t *testing.T) {
	const rows, width, layers = 64, 256, 4
	g := build(t, func(b tracer) *ir.Value {
		x := b.input(rows, width)
		for range layers {
			x = b.Add(x, b.MatMul(b.Standardize(x, []int{1}, 1e-5), b.weight(width, width)))
		}
		return x
	})
	p, err := compile.Compile(t.Context(), g, hopper(t), compile.Options{Precision: backend.FP16})
	if err != nil {
		t.Fatal(err)
	}
	wide := 0
	for _, task := range kernelsOf(p) {
		for _, region := range task.Buffers {
			if region.Space == plan.Arena && region.Size == 4*rows*width {
				wide++
			}
		}
	}
	if wide > 0 {
		t.Errorf("kernels touch %d intermediates of float32:\n%v", wide, p.Plan)
	}
}
