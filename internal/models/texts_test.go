package models_test

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/sched"
	"github.com/tensord/tensord/internal/testing/onnxtest"
	"github.com/tensord/tensord/tensor"
)

func sharedModel(t *testing.T, name string, adjust ...func(*engine.Config, *models.Config)) (*rig, *models.Version) {
	t.Helper()
	if os.Getenv("TENSORD_SHARED") == "" {
		t.Skip("needs TENSORD_SHARED, the folder with models/")
	}
	file, err := os.ReadFile(filepath.Join(os.Getenv("TENSORD_SHARED"), "models", name, "model.onnx"))
	if err != nil {
		t.Fatal(err)
	}
	r := start(t, files{"m.onnx": string(file)}, adjust...)
	v, err := r.Open("m", "")
	r.must(err)
	t.Cleanup(v.Release)
	return r, v
}

// texts returns random tokens for each of a model's inputs. A row's mask is whole, or has padding on one side, or holes.
func texts(random *rand.Rand, v *models.Version, rows, length int) (inputs []engine.Input) {
	for _, port := range v.Inputs() {
		x := tensor.New(port.DType, tensor.Shape{rows, length})
		for row := range rows {
			kind, cut := random.IntN(4), random.IntN(length)
			for i := range length {
				value := random.IntN(2)
				if strings.Contains(port.Name, "mask") {
					value = []int{1, min(max(i-cut+1, 0), 1), min(max(cut-i+1, 0), 1), max(value, min(max(1-i, 0), 1))}[kind]
				} else if port.Name == "input_ids" {
					value = random.IntN(90)
				}
				x.SetInt(row*length+i, int64(value))
			}
		}
		inputs = append(inputs, engine.Input{Name: port.Name, Operand: engine.Operand{Tensor: x}})
	}
	return inputs
}

var rounding = onnxtest.Tolerance{Relative: 1e-4, Absolute: 1e-5}

// expectLoneAnswer compares a result with the engine's for the model as it is.
func expectLoneAnswer(t *testing.T, r *rig, v *models.Version, inputs []engine.Input, got []engine.Output) {
	t.Helper()
	alone, err := r.Engine.Infer(t.Context(), &engine.Inference{Model: v.Model, Inputs: inputs})
	for i := 0; err == nil && i < len(alone.Outputs); i++ {
		err = rounding.Compare(got[i].Tensor, alone.Outputs[i].Tensor)
	}
	if err != nil {
		t.Errorf("a request of shape %v: %v", inputs[0].Tensor.Shape, err)
	}
}

// crowd sends requests while two others are held up, so that they meet in the queue however few the cores.
func crowd(r *rig, requests []*models.Request) []*reply {
	r.gate.Lock()
	for _, precision := range []backend.Precision{backend.TF32, backend.FP16} {
		before, first := r.runs(), engine.Inference{Options: engine.Options{Precision: precision}, Inputs: slices.Clone(requests[0].Inputs)}
		held := r.send("m", "", &models.Request{Inference: first})
		defer func() { <-held.done }()
		r.await("the run has begun", func() bool { return r.runs() > before })
	}
	var replies []*reply
	for _, request := range requests {
		replies = append(replies, r.send("m", "", request))
	}
	r.await("most wait", func() bool { return r.totals("m").Pending > len(requests)/2 })
	r.gate.Unlock()
	for _, p := range replies {
		<-p.done
	}
	return replies
}

func TestTextsOfMixedLengthsGetTheirLoneAnswers(t *testing.T) {
	count := 500
	if testing.Short() {
		count = 60
	}
	for _, name := range []string{"bert", "bert-legacy", "gpt2"} {
		t.Run(name, func(t *testing.T) {
			r, v := sharedModel(t, name, func(_ *engine.Config, c *models.Config) { c.MaxBatchTokens = 600 })
			if b := v.Batching(t.Context()); b.Mode != sched.Packed || b.MaxTokens != 600 {
				t.Fatalf("it is batched as %+v", b)
			}
			random, requests := rand.New(rand.NewPCG(7, 8)), make([]*models.Request, count)
			for i := range requests {
				requests[i] = &models.Request{Inference: engine.Inference{Inputs: texts(random, v, 1+random.IntN(3), 1+random.IntN(30))}}
			}
			var checking sync.WaitGroup
			for i, p := range crowd(r, requests) {
				r.must(p.err)
				checking.Go(func() { expectLoneAnswer(t, r, v, requests[i].Inputs, p.result.Outputs) })
			}
			checking.Wait()
			if totals, b := v.Totals(), v.Batching(t.Context()); int(totals.Runs) > count/3 || b.Mode != sched.Packed {
				t.Errorf("%d requests took %d runs, and it is now batched as %+v", count, totals.Runs, b)
			}
		})
	}
}

func TestABadTextFailsAlone(t *testing.T) {
	r, v := sharedModel(t, "bert")
	random, requests := rand.New(rand.NewPCG(1, 2)), make([]*models.Request, 20)
	for i := range requests {
		requests[i] = &models.Request{Inference: engine.Inference{Inputs: texts(random, v, 1, 5+i)}}
	}
	const unknownToken, tooLong = 15, 18
	ids := slices.IndexFunc(v.Inputs(), func(p engine.Port) bool { return p.Name == "input_ids" })
	requests[unknownToken].Inputs[ids].Tensor.SetInt(3, 1e9)
	requests[tooLong].Inputs = texts(random, v, 1, 5000)
	for i, p := range crowd(r, requests) {
		if bad := i == unknownToken || i == tooLong; bad != (p.err != nil) {
			t.Errorf("request %d got the error %v", i, p.err)
		} else if !bad {
			expectLoneAnswer(t, r, v, requests[i].Inputs, p.result.Outputs)
		}
	}
}

func TestLengthsDropARequestsOwnPadding(t *testing.T) {
	r, v := sharedModel(t, "bert")
	lengths := []int{9, 3, 12}
	inputs := texts(rand.New(rand.NewPCG(3, 4)), v, 3, 12)
	mask := inputs[slices.IndexFunc(inputs, func(in engine.Input) bool { return in.Name == "attention_mask" })].Tensor
	for i := range mask.Len() {
		mask.SetInt(i, int64(min(max(lengths[i/12]-i%12, 0), 1)))
	}
	got, err := v.Infer(t.Context(), &models.Request{Inference: engine.Inference{Inputs: inputs}, Lengths: lengths})
	r.must(err)
	alone, err := r.Engine.Infer(t.Context(), &engine.Inference{Model: v.Model, Inputs: inputs})
	r.must(err)
	want := alone.Outputs[0].Tensor
	for i := range want.Len() {
		if mask.Int(i/want.Shape[2]) == 0 {
			want.SetFloat(i, 0)
		}
	}
	r.must(rounding.Compare(got.Outputs[0].Tensor, want))
}
