package engine_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var anyVector = []engine.Port{{Name: "x", DType: tensor.Float32, Shape: []int{-1}, Symbols: []string{"batch"}}}

// affine gives y = x*scale + bias, where the scale is the mean of a weight of 4000 bytes, and total = sum(x).
func affine(scale float32) *engine.Model {
	weight := ir.NewWeight(filled(scale, 1000))
	return &engine.Model{
		Name:    "m",
		Inputs:  append(slices.Clone(anyVector), engine.Port{Name: "bias", DType: tensor.Float32, Optional: true}),
		Outputs: []engine.Port{{Name: "y"}, {Name: "total"}},
		Trace: func(_ context.Context, b *ir.Builder, in []*ir.Value) []*ir.Value {
			y := b.Mean(b.Mul(b.Unsqueeze(in[0], 1), b.Weight(weight)), []int{1}, false)
			if in[1] != nil {
				y = b.Add(y, in[1])
			}
			return []*ir.Value{y, b.Reduce(ir.Sum, in[0], []int{0}, false)}
		},
	}
}

// counted counts a model's traces.
func counted(m *engine.Model) *atomic.Int64 {
	var traces atomic.Int64
	trace := m.Trace
	m.Trace = func(ctx context.Context, b *ir.Builder, in []*ir.Value) []*ir.Value {
		traces.Add(1)
		return trace(ctx, b, in)
	}
	return &traces
}

func inference(options engine.Options, m *engine.Model, x string) *engine.Inference {
	return &engine.Inference{Options: options, Model: m, Inputs: []engine.Input{{Name: "x", Operand: operand(x)}}}
}

func (r *rig) infer(inference *engine.Inference) *engine.Result {
	r.t.Helper()
	result, err := r.Infer(r.t.Context(), inference)
	if err != nil {
		r.t.Fatal(err)
	}
	return result
}

type shelf struct {
	models []*engine.Model
	held   atomic.Int64
}

func (s *shelf) Acquire(name, version string) (*engine.Model, func(), error) {
	for _, m := range slices.Backward(s.models) {
		if m.Name == name && (version == "" || version == m.Version) {
			s.held.Add(1)
			return m, func() { s.held.Add(-1) }, nil
		}
	}
	return nil, nil, fault.Errorf(fault.ModelNotFound, "no model %s", name)
}

func (r *rig) shelve(models ...*engine.Model) *shelf {
	s := &shelf{models: models}
	for _, m := range models {
		m.Members = s
	}
	r.t.Cleanup(func() {
		if held := s.held.Load(); held != 0 {
			r.t.Errorf("%d models are still held", held)
		}
	})
	return s
}

func TestInference(t *testing.T) {
	eachBackend(t, engine.Config{}, func(t *testing.T, r *rig) {
		m := affine(2)
		result := r.infer(inference(defaults, m, "[1,2]"))
		wantValues(t, result.Outputs[0].Tensor, 2, 4)
		wantValues(t, result.Outputs[1].Tensor, 3)

		r.put("", "kept", vector(5))
		call := inference(defaults, m, "kept")
		call.Inputs = append(call.Inputs, engine.Input{Name: "bias", Operand: engine.Operand{Tensor: filled(1)}})
		call.Store = map[string]string{"y": "kept"}
		if outputs := r.infer(call).Outputs; len(outputs) != 1 || outputs[0].Name != "total" {
			t.Errorf("fetched %v", outputs)
		}
		r.holds("kept", 11)

		call = inference(defaults, m, "kept")
		call.Resident = true
		if result := r.infer(call); result.DeviceToHost != 0 || result.Outputs[0].Data != nil {
			t.Errorf("a resident run gave %+v", result)
		}

		for says, bad := range map[string]*engine.Inference{
			"[batch], not [1,1]":    inference(defaults, m, "[[1]]"),
			"float32, not int32":    inference(defaults, m, `{"dtype":"int32","data":[1]}`),
			`needs the input "x"`:   {Model: m},
			`no input "z"`:          {Model: m, Inputs: []engine.Input{{Name: "z", Operand: operand("1")}}},
			`no output "z"; it has`: {Model: m, Inputs: call.Inputs, Fetch: []string{"z"}},
			"not given":             {Model: m, Inputs: []engine.Input{{Name: "x", Operand: engine.Operand{Tensor: &tensor.Tensor{DType: tensor.Float32, Shape: tensor.Shape{3}}}}}},
		} {
			_, err := r.Infer(t.Context(), bad)
			wantError(t, err, fault.Invalid, says)
		}
	})
}

func TestModelStepsJoinTheRunsOnePlan(t *testing.T) {
	gpu := newFakeGPU(t, 0, plenty)
	r := start(t, engine.Config{}, gpu)
	old, newer := affine(2), affine(3)
	old.Version, newer.Version = "1", "2"
	models := r.shelve(old, newer)
	r.put("cuda", "x", vector(1, 2))
	r.put("cuda", "bias", filled(100)) // an optional input is fed only on purpose

	run := &engine.Request{Models: models, Steps: slices.Concat(
		[]engine.Step{{Model: "m", Take: map[string]string{"y": "tripled"}}},
		steps("less = sub tripled total"),
		[]engine.Step{{Model: "m", Version: "1", Feed: map[string]engine.Operand{"x": {Name: "less"}, "bias": operand("1")}, Take: map[string]string{"y": "out"}}},
	)}
	r.must(run)
	before := gpu.runs.Load()
	result := r.must(run)
	if len(result.Outputs) != 1 || result.Outputs[0].Name != "out" || gpu.runs.Load() != before+1 {
		t.Fatalf("got %v in %d runs", result.Outputs, gpu.runs.Load()-before)
	}
	wantValues(t, result.Outputs[0].Tensor, 1, 7)

	r.refuses(&engine.Request{Models: models, Steps: []engine.Step{{Model: "other"}}}, fault.ModelNotFound)
	r.refuses(&engine.Request{Models: models, Steps: []engine.Step{{Model: "m", Take: map[string]string{"z": "a"}}}}, fault.Invalid, `"z"`)
	r.refuses(&engine.Request{Models: models, Steps: []engine.Step{{Model: "m", Op: "relu"}}}, fault.Invalid, "exactly one")
}

func TestSavedGraphsReadStoredTensorsAtEachRun(t *testing.T) {
	r := start(t, engine.Config{})
	inner := &engine.Model{Name: "inner", Inputs: anyVector, Outputs: []engine.Port{{Name: "y"}}, Steps: steps("y = add x offset")}
	outer := &engine.Model{Name: "outer", Inputs: anyVector, Outputs: inner.Outputs, Steps: slices.Concat(
		steps("offset = mul x 1000"), // not what the inner graph means by that name
		[]engine.Step{{Model: "inner"}}, steps("y = neg y"))}
	endless := &engine.Model{Name: "endless", Inputs: anyVector, Outputs: inner.Outputs, Steps: []engine.Step{{Model: "endless"}}}
	r.shelve(inner, outer, endless)
	if reads, err := r.CheckModel(outer); err != nil || !slices.Equal(reads, []string{"offset"}) {
		t.Errorf("it reads %v: %v", reads, err)
	}
	_, err := r.CheckModel(endless)
	wantError(t, err, fault.Invalid, "runs itself")
	_, err = r.Infer(t.Context(), inference(defaults, outer, "[1]"))
	wantError(t, err, fault.TensorNotFound, "offset")

	mine := upload("", "offset", vector(50))
	mine.Session = "s"
	if _, err := r.Put(t.Context(), mine); err != nil {
		t.Fatal(err)
	}
	for _, offset := range []float32{10, 20} {
		r.put("", "offset", vector(offset))
		wantValues(t, r.infer(inference(defaults, outer, "[1]")).Outputs[0].Tensor, -1-float64(offset))
	}
	wantValues(t, r.infer(inference(engine.Options{Session: "s"}, outer, "[1]")).Outputs[0].Tensor, -51)
}

func TestForgettingAModelFreesItsWeights(t *testing.T) {
	gpu := newFakeGPU(t, 0, plenty)
	r := start(t, engine.Config{Placement: engine.Placement{Device: "cuda"}}, gpu)
	m := affine(2)
	saved := &engine.Model{Name: "saved", Inputs: anyVector, Outputs: m.Outputs, Steps: []engine.Step{{Model: "m"}}}
	models := r.shelve(m, saved)
	r.infer(inference(defaults, m, "[1]"))
	r.infer(inference(defaults, saved, "[1,2]"))
	r.must(&engine.Request{Models: models, Steps: []engine.Step{{Model: "m", Feed: map[string]engine.Operand{"x": operand("[1,2,3]")}}}})
	if used, _, _ := gpu.Memory().Usage(); used != 4000 {
		t.Errorf("three plans keep %d bytes for one weight of 4000", used)
	}
	r.Forget(m)
	if used, _, _ := gpu.Memory().Usage(); used != 0 || r.Stats().Plans != 0 {
		t.Errorf("%d bytes and %d plans are left", used, r.Stats().Plans)
	}
}

func TestTraceNumbersInputsAsTheInferenceDoes(t *testing.T) {
	r := start(t, engine.Config{})
	table := r.put("", "table", filled(1, 5))
	m := &engine.Model{
		Name: "m", Inputs: []engine.Port{{Name: "a", AnyRank: true}, {Name: "b", AnyRank: true}}, Outputs: []engine.Port{{Name: "y"}},
		Steps: steps("y = concat table a b"),
	}
	shaped := func(name string, size int) engine.Input {
		return engine.Input{Name: name, Operand: engine.Operand{Tensor: &tensor.Tensor{DType: tensor.Float32, Shape: tensor.Shape{size}}}}
	}
	traced, err := r.Trace(t.Context(), &engine.Inference{Model: m, Inputs: []engine.Input{shaped("b", 3), shaped("a", 4)}})
	if err != nil {
		t.Fatal(err)
	}
	for _, v := range traced.Graph.Outputs[0].Args {
		if v.Attr != v.Elements()-3 {
			t.Errorf("the input of %d elements has the number %v", v.Elements(), v.Attr)
		}
	}
	if len(traced.Read) != 1 || traced.Read[0].Version != table.Version {
		t.Errorf("it read %v", traced.Read)
	}
	if _, err = r.Trace(t.Context(), inference(defaults, halving(), "[9]")); !errors.Is(err, ir.ErrNeedsData) {
		t.Errorf("a graph with graph breaks gives %v", err)
	}
}
