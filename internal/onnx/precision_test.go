package onnx_test

import (
	"math"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tensord/tensord/cuda/gpu"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/onnx"
	"github.com/tensord/tensord/internal/testing/onnxtest"
	"github.com/tensord/tensord/tensor"
)

// openCase returns a case's model and its first data set.
func openCase(t *testing.T, folder string) (m *onnx.Model, inputs, outputs []*tensor.Tensor) {
	t.Helper()
	m, err := onnx.Open(filepath.Join(folder, "model.onnx"), onnx.Options{})
	if err == nil {
		inputs, err = onnxtest.ReadTensors(filepath.Join(folder, "test_data_set_0"), "input", len(m.Inputs))
	}
	if err == nil {
		outputs, err = onnxtest.ReadTensors(filepath.Join(folder, "test_data_set_0"), "output", len(m.Outputs))
	}
	if err != nil {
		t.Fatal(err)
	}
	return m, inputs, outputs
}

func TestTransformersOfBothExportersAreFused(t *testing.T) {
	target, err := gpu.TargetFor(90)
	if err != nil {
		t.Fatal(err)
	}
	// Each has two layers. A layer takes seven kernels, or with rotary positions and a cache about sixteen.
	for name, mostKernels := range map[string]int{"bert": 16, "bert-legacy": 16, "gpt2": 17, "vit": 18, "whisper-encoder": 20, "llama-step": 37} {
		m, inputs, _ := openCase(t, filepath.Join(sharedFolder(t), "models", name))
		g, err := ir.Build(func(b *ir.Builder) []*ir.Value {
			values := make([]*ir.Value, len(inputs))
			for i, input := range inputs {
				values[i] = b.Input(input.DType, input.Shape)
			}
			return onnxtest.Trace(m)(b, values)
		})
		if err != nil {
			t.Fatal(err)
		}
		program, err := compile.Compile(t.Context(), g, target, compile.Options{Precision: backend.FP16})
		if err != nil {
			t.Fatal(err)
		}
		text := program.Plan.String()
		if strings.Count(text, "kernel_launch flash_") != 2 || strings.Count(text, "kernel_launch gemm_sm90") < 8 ||
			strings.Count(text, "kernel_launch") > mostKernels {
			t.Errorf("%s:\n%s", name, text)
		}
	}
}

func TestModelsInReducedPrecision(t *testing.T) {
	// Twenty roundings of the format, relative to an output's norm.
	bounds := map[backend.Precision]float64{backend.TF32: 20 * 0x1p-11, backend.FP16: 20 * 0x1p-11, backend.BF16: 20 * 0x1p-8}
	e := startEngine(t, "cuda")
	for _, folder := range onnxtest.Cases(filepath.Join(sharedFolder(t), "models")) {
		t.Run(filepath.Base(folder), func(t *testing.T) {
			t.Parallel()
			m, inputs, outputs := openCase(t, folder)
			request := &engine.Inference{Model: served(m)}
			for i, port := range m.Inputs {
				request.Inputs = append(request.Inputs, engine.Input{Name: port.Name, Operand: engine.Operand{Tensor: inputs[i]}})
			}
			for precision, bound := range bounds {
				request.Precision = precision
				result, err := e.Infer(t.Context(), request)
				if err != nil || result.Precision != precision {
					t.Fatalf("%s ran as %q: %v", precision, result.Precision, err)
				}
				for i, want := range outputs {
					difference, norm := 0.0, 0.0
					for j := range want.Len() {
						difference, norm = math.Hypot(difference, result.Outputs[i].Float(j)-want.Float(j)), math.Hypot(norm, want.Float(j))
					}
					if !(difference <= bound*norm) {
						t.Errorf("%s: %s has a relative error of %.2g", precision, m.Outputs[i].Name, difference/norm)
					}
				}
			}
		})
	}
}
