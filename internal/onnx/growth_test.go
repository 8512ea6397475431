package onnx_test

import (
	"path/filepath"
	"testing"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/onnx"
	"github.com/tensord/tensord/internal/ops"
	"github.com/tensord/tensord/tensor"
)

// kernelsSeen holds the sources of the kernels that a GPU would have compiled so far.
type kernelsSeen map[string]bool

// add plans a run for an H100, and returns the names of the kernels that are new.
func (seen kernelsSeen) add(t *testing.T, e *engine.Engine, r *engine.Request) (fresh []string) {
	t.Helper()
	r.Placement = engine.Placement{Device: "cuda", Strict: true}
	planned, err := e.Plan(t.Context(), r, 90)
	if err != nil {
		t.Fatal(err)
	} else if planned.Partial {
		t.Fatal("the run takes several plans")
	}
	for _, task := range planned.Program.Tasks {
		if task == nil {
			continue
		}
		if kernel, ok := task.Launch.Impl.(interface{ Source() string }); ok && !seen[kernel.Source()] {
			seen[kernel.Source()], fresh = true, append(fresh, task.Launch.Name)
		}
	}
	if len(seen) == 0 {
		t.Fatal("the plan has no generated kernel")
	}
	return fresh
}

func sharedModel(t *testing.T, name string) *engine.Model {
	m, err := onnx.Open(filepath.Join(sharedFolder(t), "models", name, "model.onnx"), onnx.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return served(m)
}

func shaped(name string, dtype tensor.DType, shape ...int) engine.Input {
	return engine.Input{Name: name, Operand: engine.Operand{Tensor: &tensor.Tensor{DType: dtype, Shape: shape}}}
}

func TestDecodingNeedsNoNewKernel(t *testing.T) {
	const warm = 3 // an empty cache and one of a single token have plans of their own
	e, llama, seen := startEngine(t, "cpu"), sharedModel(t, "llama-step"), kernelsSeen{}
	for past := 0; past < 50_000; past += 1 + past/24*7 {
		r := &engine.Request{Steps: []engine.Step{{Pinned: llama}}, Inputs: []engine.Input{
			shaped("input_ids", tensor.Int64, 1, 1), shaped("position_ids", tensor.Int64, 1, 1), shaped("attention_mask", tensor.Int64, 1, past+1),
		}}
		for _, port := range llama.Inputs[3:] {
			r.Inputs = append(r.Inputs, shaped(port.Name, tensor.Float32, 1, 2, past, 16))
		}
		if fresh := seen.add(t, e, r); past >= warm && len(fresh) > 0 {
			t.Errorf("a cache of %d tokens needs %v", past, fresh)
		}
	}
}

func TestSearchNeedsNoNewKernel(t *testing.T) {
	e, bert, seen := startEngine(t, "cpu"), sharedModel(t, "bert"), kernelsSeen{}
	step := func(op string, attrs ops.Attrs, output string, inputs ...string) engine.Step {
		s := engine.Step{Op: op, Attrs: attrs, Outputs: []string{output}}
		for _, name := range inputs {
			s.Inputs = append(s.Inputs, engine.Operand{Name: name})
		}
		return s
	}
	const first = 10
	for rows := first; rows < 5_000_000; rows += 1 + rows/3 {
		r := &engine.Request{
			Inputs: []engine.Input{shaped("input_ids", tensor.Int64, 1, 7), shaped("attention_mask", tensor.Int64, 1, 7), shaped("docs", tensor.Float32, rows, 64)},
			Steps: []engine.Step{
				{Pinned: bert}, step("mean", ops.Attrs{"axis": []byte("1")}, "q", "y"), step("transpose", nil, "t", "docs"),
				step("matmul", nil, "s", "q", "t"), step("topk", ops.Attrs{"k": []byte("5")}, "score", "s"),
			},
		}
		if fresh := seen.add(t, e, r); rows > first && len(fresh) > 0 {
			t.Errorf("%d rows need %v", rows, fresh)
		}
	}
}
