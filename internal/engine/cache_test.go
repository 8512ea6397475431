package engine_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

func TestPlansAreSharedOnlyWhereTheyGiveTheRightAnswer(t *testing.T) {
	eachBackend(t, engine.Config{}, func(t *testing.T, r *rig) {
		r.put("", "a", vector(1, 2))
		r.put("", "b", vector(10, 20))
		r.put("", "long", vector(1, 2, 3))
		r.put("", "whole", tensor.Of(tensor.Shape{2}, int32(7), 9))
		for _, c := range []struct {
			line string
			hit  bool
			want []float64
		}{
			{"sub a b", false, []float64{-9, -18}},
			{"other = sub b a", true, []float64{9, 18}},
			{"sub a a", false, []float64{0, 0}},
			{"sub a [5,6]", false, []float64{-4, -4}},
			{"sub a [7,7]", true, []float64{-6, -5}},
			{"sub [7,7] a", false, []float64{6, 5}},
			{"sub a 3", false, []float64{-2, -1}},
			{"sub a 4", false, []float64{-3, -2}},
			{"sub long 4", false, []float64{-3, -2, -1}},
			{"sub whole [1,1]", false, []float64{6, 8}},
			{"sub whole [0.5,1]", false, []float64{6.5, 8}},
			{`slice long @{"start":1}`, false, []float64{2, 3}},
			{`slice long @{"stop":1}`, false, []float64{1}},
			{"sub b a", true, []float64{9, 18}},
		} {
			result := r.must(request(defaults, c.line))
			wantValues(t, result.Outputs[0].Tensor, c.want...)
			if result.CacheHit != c.hit {
				t.Errorf("%s: hit is %v", c.line, result.CacheHit)
			}
		}
	})
}

func TestAPlanIsTracedAndCompiledOnce(t *testing.T) {
	gpu := newFakeGPU(t, 0, plenty)
	r := start(t, engine.Config{}, gpu)
	m := affine(2)
	traces := counted(m)
	var clients sync.WaitGroup
	for i := range 32 {
		clients.Go(func() {
			result, err := r.Infer(t.Context(), inference(on("cuda"), m, fmt.Sprintf("[%d]", i)))
			if err != nil || result.Outputs[0].Float(0) != float64(2*i) {
				t.Errorf("client %d got %v: %v", i, result.Outputs, err)
			}
		})
	}
	clients.Wait()
	r.infer(inference(on("cpu"), m, "[1]"))
	if traces.Load() != 1 || gpu.loads.Load() != 1 {
		t.Errorf("%d traces and %d loads", traces.Load(), gpu.loads.Load())
	}
}

func TestRunsNeverPushOutAModelsPlan(t *testing.T) {
	r := start(t, engine.Config{Limits: engine.Limits{Plans: 4}})
	m := affine(2)
	traces := counted(m)
	r.infer(inference(defaults, m, "[1]"))
	for i := range 100 {
		r.must(request(defaults, fmt.Sprintf("add [1] %d", i)))
	}
	if !r.infer(inference(defaults, m, "[1]")).CacheHit || traces.Load() != 1 || r.Stats().Plans != 5 {
		t.Errorf("%d traces, and %+v", traces.Load(), r.Stats())
	}
}

func TestAFullDeviceDropsThePlansOfRuns(t *testing.T) {
	r := start(t, engine.Config{Placement: engine.Placement{Device: "cuda"}}, newFakeGPU(t, 0, 8000))
	r.must(&engine.Request{Steps: []engine.Step{{Pinned: affine(2), Feed: map[string]engine.Operand{"x": operand("[1]")}}}})
	r.put("", "large", filled(1, 1500))
}

// halving halves x until its largest value is below 1, and gives y and the number of rounds.
func halving() *engine.Model {
	return &engine.Model{
		Name: "halving", Inputs: anyVector, Outputs: []engine.Port{{Name: "y"}, {Name: "rounds"}},
		Trace: func(_ context.Context, b *ir.Builder, in []*ir.Value) []*ir.Value {
			x, rounds := in[0], 0
			defer b.Hold(func() []*ir.Value { return []*ir.Value{x} })()
			for b.NeedInts(b.Less(b.Reduce(ir.Largest, x, []int{0}, false), b.Scalar(x.DType, 1)))[0] == 0 {
				x, rounds = b.Mul(x, b.Scalar(x.DType, 0.5)), rounds+1
			}
			return []*ir.Value{x, b.Ints(rounds)}
		},
	}
}

func TestGraphBreaksFormATreeOfCachedStages(t *testing.T) {
	gpu := newFakeGPU(t, 0, plenty)
	r := start(t, engine.Config{}, gpu)
	m := halving()
	traces := counted(m)
	for _, c := range []struct {
		x                 string
		first, rounds     float64
		traces, mostLoads int64
	}{
		{"[40,8]", 0.625, 6, 1, 4}, // the first test, the round that reads the input, all later ones, and the end
		{"[48,1]", 0.75, 6, 1, 4},
		{"[3,1]", 0.75, 2, 2, 5},
		{"[1000,1]", 1000.0 / 1024, 10, 3, 6},
		{"[0.5,0]", 0.5, 0, 4, 7},
		{"[2,1]", 0.5, 2, 4, 7},
	} {
		result := r.infer(inference(on("cuda"), m, c.x))
		if result.Outputs[0].Float(0) != c.first || result.Outputs[1].Float(0) != c.rounds {
			t.Errorf("%s gave %v after %v rounds", c.x, valuesOf(result.Outputs[0].Tensor), result.Outputs[1].Float(0))
		}
		if traces.Load() != c.traces || gpu.loads.Load() > c.mostLoads {
			t.Errorf("after %s: %d traces and %d loads", c.x, traces.Load(), gpu.loads.Load())
		}
		// Only the conditions and the outputs come back.
		if want := int(c.rounds) + 1 + 8 + 8; result.DeviceToHost > want {
			t.Errorf("%s moved %d bytes to the host, not %d", c.x, result.DeviceToHost, want)
		}
	}
}

func TestAShapeFromAnInputNeedsNoDeviceWork(t *testing.T) {
	gpu := newFakeGPU(t, 0, plenty)
	r := start(t, engine.Config{Placement: engine.Placement{Device: "cuda"}}, gpu)
	m := &engine.Model{
		Name: "repeat", Inputs: append([]engine.Port{{Name: "count", DType: tensor.Int64}}, anyVector...), Outputs: []engine.Port{{Name: "y"}},
		Trace: func(_ context.Context, b *ir.Builder, in []*ir.Value) []*ir.Value {
			return []*ir.Value{b.Broadcast(in[1], tensor.Shape{b.NeedInts(in[0])[0], 1})}
		},
	}
	r.put("", "three", tensor.Of(nil, int64(3)))
	for count, want := range map[string][]float64{"2": {7, 7}, "1": {7}, "three": {7, 7, 7}} {
		call := inference(defaults, m, "[7]")
		call.Inputs = append(call.Inputs, engine.Input{Name: "count", Operand: operand(count)})
		if planned, err := r.PlanInference(t.Context(), call, 0); err != nil || planned.Partial {
			t.Errorf("planned %+v: %v", planned, err)
		}
		before := gpu.runs.Load()
		wantValues(t, r.infer(call).Outputs[0].Tensor, want...)
		if gpu.runs.Load() != before+1 {
			t.Errorf("count %s took %d runs", count, gpu.runs.Load()-before)
		}
	}
	if planned, err := r.PlanInference(t.Context(), inference(defaults, halving(), "[9]"), 0); err != nil || !planned.Partial {
		t.Errorf("planned %+v: %v", planned, err)
	}
}

func TestStepsGoOnAfterAGraphBreak(t *testing.T) {
	eachBackend(t, engine.Config{}, func(_ *testing.T, r *rig) {
		for _, c := range []struct {
			drop string
			want []float64
		}{{"[0,0]", []float64{24, 26}}, {"[0,2]", []float64{24}}, {"[1,1]", []float64{22, 26}}} {
			r.put("", "x", vector(1, 2, 3))
			r.must(storing(defaults, "twice = mul x 2", "kept = delete twice "+c.drop, "x = add kept [20]"))
			r.holds("x", c.want...)
		}
	})
}

func TestAnEndlessLoopEndsAndItsTreeStaysSmall(t *testing.T) {
	r := start(t, engine.Config{Limits: engine.Limits{RunTime: 300 * time.Millisecond, Plans: 8}})
	m := halving()
	traces := counted(m)
	_, err := r.Infer(t.Context(), inference(defaults, m, `["Infinity"]`))
	wantError(t, err, fault.Timeout)
	wantValues(t, r.infer(inference(defaults, m, "[3]")).Outputs[1].Tensor, 2)

	// 100 rounds do not fit the tree, and are traced each time.
	for range 2 {
		before := traces.Load()
		wantValues(t, r.infer(inference(defaults, m, "[1e30]")).Outputs[1].Tensor, 100)
		if traces.Load() != before+1 {
			t.Errorf("%d traces", traces.Load()-before)
		}
	}
}

func TestARunWithGraphBreaksStartsAgainOnTheCPU(t *testing.T) {
	gpu := newFakeGPU(t, 0, plenty)
	gpu.onRun(func(context.Context) error {
		if gpu.runs.Load() == 4 {
			return fault.Errorf(fault.MissingLibrary, "cuDNN is missing")
		}
		return nil
	})
	result := start(t, engine.Config{}, gpu).infer(inference(on("cuda"), halving(), "[40,8]"))
	wantDecision(t, result.Decision, "cpu", fault.MissingLibrary)
	wantValues(t, result.Outputs[0].Tensor, 0.625, 0.125)
}
