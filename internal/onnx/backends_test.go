package onnx_test

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"testing"

	"github.com/tensord/tensord/cuda"
	"github.com/tensord/tensord/cuda/gpu"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/onnx"
	"github.com/tensord/tensord/internal/testing/onnxtest"
	"github.com/tensord/tensord/tensor"
)

// startEngine returns an engine that runs everything on the device, or fails.
func startEngine(t testing.TB, device string) *engine.Engine {
	t.Helper()
	host, err := cpu.New(cpu.Options{})
	if err != nil {
		t.Fatal(err)
	}
	config := engine.Config{CPU: host, Placement: engine.Placement{Device: device}, TargetFor: gpu.TargetFor, Log: slog.New(slog.DiscardHandler)}
	if device == "cuda" {
		if !cuda.Available() && os.Getenv("TENSORD_REQUIRE_GPU") != "1" {
			t.Skip("needs a GPU:", cuda.UnavailableReason())
		}
		config.Strict = true
		// Kernels unload with their case, and most serve many cases.
		options := gpu.Options{CacheDir: cmp.Or(os.Getenv("TENSORD_CACHE"), t.TempDir())}
		config.OpenGPUs = func() ([]backend.Backend, error) { return gpu.Open(options) }
	}
	e, err := engine.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = e.Close() })
	if err := e.Wait(t.Context()); err != nil {
		t.Fatal(err)
	}
	return e
}

// served returns a model as the engine takes it.
func served(m *onnx.Model) *engine.Model {
	model := &engine.Model{Name: "case", Trace: func(_ context.Context, b *ir.Builder, inputs []*ir.Value) []*ir.Value {
		return onnxtest.Trace(m)(b, inputs)
	}}
	for _, port := range m.Inputs {
		model.Inputs = append(model.Inputs, engine.Port{Name: port.Name, DType: port.DType, AnyRank: true})
	}
	for _, port := range m.Outputs {
		model.Outputs = append(model.Outputs, engine.Port{Name: port.Name, DType: port.DType})
	}
	model.Vocabulary = engine.VocabularyFor(model, m.Strings)
	return model
}

func inferenceOf(m *onnx.Model, inputs []*tensor.Tensor) *engine.Inference {
	request := &engine.Inference{Model: served(m)}
	for i, port := range m.Inputs {
		request.Inputs = append(request.Inputs, engine.Input{Name: port.Name, Operand: engine.Operand{Tensor: inputs[i]}})
	}
	return request
}

func runOn(e *engine.Engine) onnxtest.Run {
	return func(m *onnx.Model, inputs []*tensor.Tensor) (outputs []*tensor.Tensor, err error) {
		request := inferenceOf(m, inputs)
		defer e.Forget(request.Model)
		result, err := e.Infer(context.Background(), request)
		for _, output := range result.Outputs {
			outputs = append(outputs, output.Tensor)
		}
		return outputs, err
	}
}

// onEachBackend runs a test on the reference evaluator, and through the engine on the CPU and wholly on a GPU.
func onEachBackend(t *testing.T, test func(t *testing.T, run onnxtest.Run)) {
	t.Run("reference", func(t *testing.T) { test(t, onnxtest.Reference) })
	for _, device := range []string{"cpu", "cuda"} {
		t.Run(device, func(t *testing.T) { test(t, runOn(startEngine(t, device))) })
	}
}
