package gpu_test

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/tensord/tensord/cuda/gpu"
	"github.com/tensord/tensord/cuda/internal/fakecuda"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/testing/toydecoder"
	"github.com/tensord/tensord/tensor"
)

func TestAnEngineOnTwoGPUs(t *testing.T) {
	fake := fakecuda.New(t)
	fake.Ask("devices", 2)
	processor, err := cpu.New(cpu.Options{})
	if err != nil {
		t.Fatal(err)
	}
	e, err := engine.New(engine.Config{CPU: processor, Placement: engine.Placement{Strict: true}, OpenGPUs: func() ([]backend.Backend, error) {
		return gpu.Open(gpu.Options{LibraryFolders: []string{fake.Folder}, WithoutLibrary: true})
	}})
	if err != nil {
		t.Fatal(err)
	}
	defer func() {
		if err := e.Close(); err != nil {
			t.Error(err)
		}
		if misuse, live := fake.Ask("misuse"), fake.Ask("live"); misuse != "" || live != "" {
			t.Errorf("misused: %q; not freed: %q", misuse, live)
		}
	}()
	ctx, x := t.Context(), tensor.Of(tensor.Shape{4}, float32(1), 2, 3, 4)
	on := func(device string) engine.Options { return engine.Options{Placement: engine.Placement{Device: device}} }

	if _, err := e.Put(ctx, engine.Upload{Placement: engine.Placement{Device: "cuda:1"}, Name: "x", Stream: x.Stream()}); err != nil {
		t.Fatal(err)
	}
	for _, device := range []string{"cuda:0", "cuda:1"} {
		moved, err := e.RunOp(ctx, on(device), "copy", []engine.Operand{{Name: "x"}}, nil, []string{"x"})
		if err != nil || moved.Stored[0].Device != device || moved.HostToDevice != 16 || moved.DeviceToHost != 16 {
			t.Fatalf("a move to %s gave %+v: %v", device, moved, err)
		}
	}

	weight := ir.NewWeight(tensor.Of(tensor.Shape{4}, float32(10), 20, 30, 40))
	model := &engine.Model{
		Name: "scale", Inputs: []engine.Port{{Name: "x", AnyRank: true}}, Outputs: []engine.Port{{Name: "y"}},
		Trace: func(_ context.Context, b *ir.Builder, in []*ir.Value) []*ir.Value {
			return []*ir.Value{b.Mul(in[0], b.Weight(weight))}
		},
	}
	infer := func(in engine.Operand) string {
		result, err := e.Infer(ctx, &engine.Inference{Model: model, Inputs: []engine.Input{{Name: "x", Operand: in}}})
		if err != nil || fmt.Sprint(tensor.As[float32](result.Outputs[0].Data)) != "[10 40 90 160]" {
			t.Errorf("got %+v: %v", result, err)
		}
		return result.Executed
	}
	if ran := infer(engine.Operand{Name: "x"}); ran != "cuda:1" {
		t.Errorf("a stored input on cuda:1 ran on %s", ran)
	}

	// Rounds go on until two requests overlap, which the scheduler decides.
	var served sync.Map
	both := func() bool {
		_, first := served.Load("cuda:0")
		_, second := served.Load("cuda:1")
		return first && second
	}
	for round := 0; !both() && !t.Failed(); round++ {
		if round == 1000 {
			t.Fatal("one GPU served every request")
		}
		var clients sync.WaitGroup
		for range 16 {
			clients.Go(func() { served.Store(infer(engine.Operand{Tensor: x}), true) })
		}
		clients.Wait()
	}
}

func TestAClientStepsADecoderWithStoredCaches(t *testing.T) {
	onBoth(t, func(t *testing.T, device backend.Backend) {
		processor, err := cpu.New(cpu.Options{})
		if err != nil {
			t.Fatal(err)
		}
		e, err := engine.New(engine.Config{CPU: processor, Placement: engine.Placement{Strict: true}, OpenGPUs: func() ([]backend.Backend, error) {
			return []backend.Backend{unclosed{device, device.(backend.BlockCopier)}}, nil
		}})
		if err != nil {
			t.Fatal(err)
		}
		defer e.Close()
		c := toydecoder.NewClient(t, e, toydecoder.New(toydecoder.Quirks{}), 2)
		c.Device = "cpu"
		c.Step(15)
		c.Device = "cuda"
		c.Step(1)
		if result := c.Step(1); !result.CacheHit || result.Executed != "cuda:0" || result.HostToDevice > 512 {
			t.Errorf("got %+v", result.Report)
		}
		c.CheckCaches()
	})
}

// unclosed is a device that its test closes, and not an engine.
type unclosed struct {
	backend.Backend
	backend.BlockCopier
}

func (unclosed) Close() error { return nil }
