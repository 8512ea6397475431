package engine_test

import (
	"context"
	"io"
	"testing"

	"github.com/tensord/tensord/cuda/gpu"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/ir"
)

// idleGPU takes a real GPU's plans and does nothing with them, so that only the engine's own cost is left.
type idleGPU struct {
	*fakeGPU
	target backend.Target
}

func newIdleGPU(t testing.TB) *idleGPU {
	target, err := gpu.TargetFor(90)
	if err != nil {
		t.Fatal(err)
	}
	return &idleGPU{newFakeGPU(t, 0, 64*plenty), target}
}

func (g *idleGPU) Target() backend.Target { return g.target }

func (g *idleGPU) Alloc(size int) (*backend.Buffer, error) {
	return backend.NewBuffer(g.account, size, func(*backend.Buffer) (func(), error) { return func() {}, nil })
}

func (g *idleGPU) Upload(context.Context, *backend.Buffer, int, int, io.Reader) error { return nil }

func (g *idleGPU) Load(context.Context, *backend.Program) (backend.Executable, error) {
	return idleExecutable{}, nil
}

type idleExecutable struct{}

func (idleExecutable) Run(context.Context, *backend.Run) error { return nil }
func (idleExecutable) Close()                                  {}

// warmInference returns a call like those that time an encoder: three stored inputs, and two outputs that stay on the device.
func warmInference(t testing.TB) func() {
	r := start(t, engine.Config{}, newIdleGPU(t))
	inference := &engine.Inference{Resident: true, Model: &engine.Model{
		Name: "encoder", Outputs: []engine.Port{{Name: "hidden"}, {Name: "pooled"}},
		Trace: func(_ context.Context, b *ir.Builder, in []*ir.Value) []*ir.Value {
			return []*ir.Value{b.Add(in[0], in[1]), b.Mul(in[0], in[2])}
		},
	}}
	for _, name := range []string{"input_ids", "attention_mask", "token_type_ids"} {
		r.put("cuda", name, filled(1, 1, 128))
		inference.Model.Inputs = append(inference.Model.Inputs, engine.Port{Name: name, AnyRank: true})
		inference.Inputs = append(inference.Inputs, engine.Input{Name: name, Operand: engine.Operand{Name: name}})
	}
	ctx := t.Context()
	return func() {
		if result, err := r.Infer(ctx, inference); err != nil || result.Executed != "cuda:0" {
			t.Fatalf("got %+v: %v", result, err)
		}
	}
}

func BenchmarkWarmInference(b *testing.B) {
	infer := warmInference(b)
	b.ReportAllocs()
	for b.Loop() {
		infer()
	}
}

// Allocations are most of what a warm run costs the engine, and unlike time they can be counted on a busy machine.
func TestAWarmInferenceAllocatesLittle(t *testing.T) {
	if count := testing.AllocsPerRun(1000, warmInference(t)); count > 18 { // 11, and some more where the race detector empties pools
		t.Errorf("a warm inference takes %v allocations", count)
	}
}
