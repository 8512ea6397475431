package engine_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

type precompilingGPU struct {
	*fakeGPU
	precompiled atomic.Int64
}

func (g *precompilingGPU) Precompile(*backend.Program) { g.precompiled.Add(1) }

func startPrecompiling(t *testing.T) (*rig, *precompilingGPU) {
	gpu := &precompilingGPU{fakeGPU: newFakeGPU(t, 0, plenty)}
	return start(t, engine.Config{Placement: engine.Placement{Strict: true}, Precompile: true}, gpu), gpu
}

// rectifier calls traced with its input's shape.
func rectifier(traced func(context.Context, tensor.Shape)) *engine.Model {
	return &engine.Model{
		Name: "m", Inputs: []engine.Port{{Name: "x", Shape: []int{-1, -1, 3}}}, Outputs: []engine.Port{{Name: "y"}},
		Trace: func(ctx context.Context, b *ir.Builder, in []*ir.Value) []*ir.Value {
			traced(ctx, in[0].Shape)
			return []*ir.Value{b.Relu(in[0])}
		},
	}
}

func withShape(m *engine.Model, shape ...int) *engine.Inference {
	return &engine.Inference{Model: m, Inputs: []engine.Input{{Name: "x", Operand: engine.Operand{Tensor: filled(1, shape...)}}}}
}

func TestAModelIsPlannedAheadOnceAndNothingIsLoadedOrRun(t *testing.T) {
	r, gpu := startPrecompiling(t)
	var mu sync.Mutex
	var shapes []string
	m := rectifier(func(_ context.Context, shape tensor.Shape) {
		mu.Lock()
		defer mu.Unlock()
		switch shapes = append(shapes, fmt.Sprint([]int(shape))); {
		case shape[0] == 2 && shape[1] == 1:
			ir.Failf("the model does not take this shape")
		case shape[0] == 1 && shape[1] == 1:
			panic("a fault of the lowering")
		}
	})
	r.infer(withShape(m, 1, 10, 3))
	r.infer(withShape(m, 4, 20, 3))
	if !eventually(func() bool { return gpu.precompiled.Load() == 3 }) {
		t.Errorf("%d programs were precompiled", gpu.precompiled.Load())
	}
	r.Forget(m)
	slices.Sort(shapes)
	if want := []string{"[1 1 3]", "[1 10 3]", "[2 1 3]", "[2 10 3]", "[32 512 3]", "[4 20 3]"}; !slices.Equal(shapes, want) {
		t.Errorf("traced %v, want %v", shapes, want)
	}
	if loads, runs := gpu.loads.Load(), gpu.runs.Load(); loads != 2 || runs != 2 {
		t.Errorf("%d loads and %d runs for two requests", loads, runs)
	}
}

func TestForgettingAModelEndsItsPlanningFirst(t *testing.T) {
	r, gpu := startPrecompiling(t)
	begun, ended := make(chan struct{}), false
	m := rectifier(func(ctx context.Context, shape tensor.Shape) {
		if shape[0] == 2 {
			close(begun)
			<-ctx.Done()
			ended = true
			ir.Fail(ctx.Err())
		}
	})
	r.infer(withShape(m, 1, 10, 3))
	<-begun
	r.Forget(m)
	if !ended || gpu.precompiled.Load() != 0 {
		t.Errorf("the trace has ended: %v; %d programs were precompiled", ended, gpu.precompiled.Load())
	}
}
