package compile_test

import (
	"testing"

	"github.com/tensord/tensord/cuda/gpu"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

func TestPlansOfOneTargetShareEqualKernels(t *testing.T) {
	kernelOf := func(arch, length int) *backend.Kernel {
		g := buildAll(t, func(b tracer) []*ir.Value {
			return []*ir.Value{b.Apply(ir.Exp, b.Input(tensor.Float32, tensor.Shape{length}))}
		})
		target, err := gpu.TargetFor(arch)
		if err != nil {
			t.Fatal(err)
		}
		program, err := compile.Compile(t.Context(), g, target, compile.Options{})
		if err != nil {
			t.Fatal(err)
		}
		return program.Tasks[0].Kernel
	}
	first := kernelOf(90, 77)
	if kernelOf(90, 77) != first {
		t.Error("an equal kernel was lowered again")
	}
	if kernelOf(90, 78) == first || kernelOf(80, 77) == first {
		t.Error("a kernel serves another size or target")
	}
}
