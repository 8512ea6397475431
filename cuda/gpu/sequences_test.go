package gpu_test

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/tensord/tensord/cuda/gpu"
	"github.com/tensord/tensord/cuda/internal/fakecuda"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/models/config"
	"github.com/tensord/tensord/internal/sched"
	"github.com/tensord/tensord/tensor"
)

func TestStateStaysOnTheGPU(t *testing.T) {
	fake := fakecuda.New(t)
	processor, err := cpu.New(cpu.Options{})
	if err != nil {
		t.Fatal(err)
	}
	e, err := engine.New(engine.Config{CPU: processor, Precompile: true, Placement: engine.Placement{Strict: true}, OpenGPUs: func() ([]backend.Backend, error) {
		return gpu.Open(gpu.Options{LibraryFolders: []string{fake.Folder}, WithoutLibrary: true})
	}})
	if err != nil {
		t.Fatal(err)
	}
	input := func(name string, t *tensor.Tensor) []engine.Input {
		return []engine.Input{{Name: name, Operand: engine.Operand{Tensor: t}}}
	}
	model := &engine.Model{
		Name: "sum", Outputs: []ir.Port{{Name: "y"}, {Name: "next"}},
		Inputs: []ir.Port{{Name: "state", Shape: tensor.Shape{2, -1, 8}}, {Name: "x", Shape: tensor.Shape{-1, 8}}},
		Trace: func(_ context.Context, b *ir.Builder, in []*ir.Value) []*ir.Value {
			next := b.Add(in[0], in[1])
			return []*ir.Value{next, next}
		},
	}
	s := sched.New(sched.Config{
		Engine: e, Model: model, Settings: &config.Model{MaxBatchSize: new(int32(6))}, Devices: 1, Log: slog.Default(), Ran: func(int, sched.Phases) {},
		State: &sched.State{
			Inputs: []string{"state"}, Outputs: []string{"next"}, Idle: time.Hour, Limit: 10,
			Initial: func([]engine.Input, func(int) error) ([]engine.Input, error) {
				return input("state", tensor.New(tensor.Float32, tensor.Shape{2, 1, 8})), nil
			},
		},
	})
	var streams sync.WaitGroup
	for id := range 7 {
		streams.Go(func() {
			x := tensor.New(tensor.Float32, tensor.Shape{1, 8})
			x.SetFloat(7, float64(id))
			for step := range 8 {
				got, err := s.Infer(t.Context(), &sched.Request{
					Inference: engine.Inference{Inputs: input("x", x), Fetch: []string{"y"}}, Sequence: sched.Sequence{ID: fmt.Sprint(id), Start: step == 0},
				})
				// With its share of the padding, a step moves less than its state alone would add.
				if err != nil || got.Result.Outputs[0].Float(15) != float64(id*(step+1)) || step > 0 && got.Result.HostToDevice >= 64 {
					t.Errorf("step %d of stream %d: %+v, %v", step, id, got.Result, err)
					return
				}
			}
		})
	}
	streams.Wait()
	s.Close()
	if err := e.Close(); err != nil {
		t.Error(err)
	}
	if misuse, live := fake.Ask("misuse"), fake.Ask("live"); misuse != "" || live != "" {
		t.Errorf("misused: %q; not freed: %q", misuse, live)
	}
}
