package engine_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ops"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

var defaults engine.Options

func TestNamesMeanOutputsThenInputsThenStoredTensors(t *testing.T) {
	eachBackend(t, engine.Config{}, func(t *testing.T, r *rig) {
		r.put("", "x", vector(1, 2))
		r.put("", "y", vector(10, 20))
		run := request(defaults, "z = add x y", "x = mul z 2", "w = sub x y")
		run.Inputs = []engine.Input{{Name: "y", Operand: operand("[100,200]")}}
		run.Fetch, run.Store = []string{"w", "x", "y", "w"}, []string{"z", "y"}
		result := r.must(run)
		for i, want := range [][]float64{{102, 204}, {202, 404}, {100, 200}, {102, 204}} {
			wantValues(t, result.Outputs[i].Tensor, want...)
			if result.Outputs[i].Name != run.Fetch[i] {
				t.Errorf("output %d is named %q", i, result.Outputs[i].Name)
			}
		}
		r.holds("x", 1, 2)
		r.holds("y", 100, 200)
		r.holds("z", 101, 202)
	})
}

func TestOneOperatorStoresItsFirstOutputsAndFetchesTheRest(t *testing.T) {
	r := start(t, engine.Config{})
	topk := func(store ...string) (*engine.Result, error) {
		return r.RunOp(t.Context(), defaults, "topk", []engine.Operand{operand("[3,9,5]")}, ops.Attrs{"k": []byte("2")}, store)
	}
	for stored, want := range [][]string{{"values", "indices"}, {"indices"}, nil} {
		result, err := topk([]string{"v", "i"}[:stored]...)
		if err != nil {
			t.Fatal(err)
		}
		var fetched []string
		for _, out := range result.Outputs {
			fetched = append(fetched, out.Name)
		}
		if !slices.Equal(fetched, want) || len(result.Stored) != stored {
			t.Errorf("with %d stores: fetched %v and stored %v", stored, fetched, result.Stored)
		}
	}
	r.holds("v", 9, 5)
	r.holds("i", 1, 2)
	_, err := topk("a", "b", "c")
	wantError(t, err, fault.Invalid, "2 output")
}

func TestEmptyAndRankZeroTensors(t *testing.T) {
	eachBackend(t, engine.Config{}, func(t *testing.T, r *rig) {
		r.put("", "none", filled(0, 0, 2))
		r.put("", "one", filled(3))
		if info := r.must(storing(defaults, "still = mul none one")).Stored[0]; !info.Shape.Equal(tensor.Shape{0, 2}) {
			t.Errorf("stored the shape %v", info.Shape)
		}
		r.holds("still")
		wantValues(t, r.must(request(defaults, "relu none")).Outputs[0].Tensor)
		wantValues(t, r.must(request(defaults, "s = sum none", "add s one")).Outputs[0].Tensor, 3)
		wantValues(t, r.must(request(defaults, "add 1 2")).Outputs[0].Tensor, 3)
		r.must(storing(defaults, "none = concat none [[1,2]]"))
		r.holds("none", 1, 2)
	})
}

func TestBadRunsChangeNothing(t *testing.T) {
	limits := engine.Limits{Rank: 3, Steps: 4}
	eachBackend(t, engine.Config{Limits: limits}, func(t *testing.T, r *rig) {
		x := r.put("", "x", vector(1, 2))
		r.put("", "count", tensor.Of(tensor.Shape{1}, int32(4)))
		for _, c := range []struct {
			lines []string
			code  fault.Code
			says  string
		}{
			{[]string{"y = add x missing"}, fault.TensorNotFound, "missing"},
			{[]string{"y = frobnicate x"}, fault.UnknownOp, "frobnicate"},
			{[]string{"y = add x [1,2,3]"}, fault.Invalid, "steps[1]"},
			{[]string{"y = gather x [2]"}, fault.IndexOutOfRange, ""},
			{[]string{"y = add count [5000000000]"}, fault.Invalid, "int64"},
			{[]string{`y = reshape x @{"shape":[1,1,1,2]}`}, fault.Invalid, "--max-rank"},
			{[]string{"y = relu [[[[1]]]]"}, fault.Invalid, "--max-rank"},
			{slices.Repeat([]string{"y = relu x"}, 4), fault.Invalid, "--max-steps"},
			{[]string{".y = relu x"}, fault.Invalid, "cannot name"},
			{[]string{"x = relu x"}, fault.Invalid, "twice"},
			{[]string{`y,y = topk x @{"k":1}`}, fault.Invalid, "twice"},
			{[]string{"count = div count 2"}, fault.DTypeChange, "int32 to float32"},
		} {
			run := storing(defaults, append([]string{"x = add x 1"}, c.lines...)...)
			run.Store = append(run.Store, "x")
			r.refuses(run, c.code, c.says)
		}
		infos, _, _ := r.List(t.Context(), "", store.Page{})
		if len(infos) != 2 || infos[1].Version != x.Version {
			t.Errorf("the store holds %v", infos)
		}
		r.refuses(&engine.Request{}, fault.Invalid, "steps")
		r.refuses(request(on("gpu"), "relu x"), fault.Invalid, "unknown device")
	})
}

func TestACastMayChangeAStoredDType(t *testing.T) {
	r := start(t, engine.Config{})
	r.put("", "x", vector(1.5, 2))
	r.refuses(storing(defaults, `i = cast x @{"dtype":"int32"}`, "x = less i 2"), fault.DTypeChange)
	if info := r.must(storing(defaults, `i = cast x @{"dtype":"int32"}`, "x = add i 1")).Stored[0]; info.DType != tensor.Int32 {
		t.Errorf("stored %v", info.DType)
	}
	r.holds("x", 2, 3)
}

func TestWritesToOneNameTakeTurns(t *testing.T) {
	eachBackend(t, engine.Config{}, func(t *testing.T, r *rig) {
		r.put("", "a", vector(0))
		r.put("", "b", vector(0))
		var clients sync.WaitGroup
		for client := range 16 {
			clients.Go(func() {
				for range 25 {
					run := request(defaults, "a = add a 1", "b = sub b 1")
					run.Store = [][]string{{"a", "b"}, {"b", "a"}}[client%2]
					if _, err := r.Run(t.Context(), run); err != nil {
						t.Error(err)
					}
					// Both names change in one step, and are read at one instant.
					if result, err := r.Run(t.Context(), request(defaults, "add a b")); err != nil || result.Outputs[0].Float(0) != 0 {
						t.Errorf("a + b is %v: %v", result.Outputs, err)
					}
				}
			})
		}
		clients.Wait()
		r.holds("a", 400)
	})
}

func TestIfVersion(t *testing.T) {
	r := start(t, engine.Config{})
	first := r.put("", "x", vector(1))
	guarded := func(versions map[string]int64) engine.Options { return engine.Options{IfVersion: versions} }
	r.must(storing(guarded(map[string]int64{"x": first.Version, "unused": 0}), "x = add x 1"))
	r.refuses(storing(guarded(map[string]int64{"x": first.Version}), "x = add x 1"), fault.PreconditionFailed)
	r.refuses(storing(guarded(map[string]int64{"x": first.Version}), "y = add x 1"), fault.PreconditionFailed)
	r.refuses(request(guarded(map[string]int64{"x": first.Version}), "relu x"), fault.PreconditionFailed)
	r.refuses(request(guarded(map[string]int64{"gone": 7}), "relu gone"), fault.PreconditionFailed)
	r.refuses(storing(guarded(map[string]int64{"x": 0}), "x = relu [1]"), fault.PreconditionFailed)
	r.holds("x", 2)
}

func TestTransfersAreCounted(t *testing.T) {
	r := start(t, engine.Config{}, newFakeGPU(t, 0, plenty))
	for _, name := range []string{"a", "b", "c"} {
		r.put("cuda", name, filled(2, 1000))
	}
	r.put("cpu", "far", filled(1, 1000))
	for _, c := range []struct {
		run      *engine.Request
		h2d, d2h int
	}{
		{request(defaults, "y = mul a b", "y = add y c", "y = relu y", "sum y"), 0, 4},
		{storing(defaults, "y = add a [1]"), 4, 0},
		{storing(on("cuda"), "y = add a far"), 4000, 0},
		{request(on("cpu"), "add a far"), 0, 4000},
		{request(on("cpu"), "add far [1]"), 0, 0},
	} {
		if got := r.must(c.run); got.HostToDevice != c.h2d || got.DeviceToHost != c.d2h {
			t.Errorf("%v: h2d=%d d2h=%d, want %d and %d", c.run.Steps, got.HostToDevice, got.DeviceToHost, c.h2d, c.d2h)
		}
	}
}

func TestWorkThatCannotFinishIsRefusedBeforehand(t *testing.T) {
	r := start(t, engine.Config{CPU: newCPU(t, 64<<30)})
	r.refuses(request(defaults, `a = randn @{"shape":[100000000,1]}`, `b = randn @{"shape":[1,100000000]}`, "y = mul a b", "y = sin y", "sum y"),
		fault.TooMuchWork, "--max-run-time")
	r.refuses(storing(defaults, `y = full @{"shape":[1000000,1000000,1000],"value":1}`), fault.OutOfMemory, "--memory-limit")
}

func TestARunEndsAtItsTimeLimit(t *testing.T) {
	gpu := newFakeGPU(t, 0, plenty)
	r := start(t, engine.Config{Limits: engine.Limits{RunTime: 50 * time.Millisecond}}, gpu)
	gpu.onRun(func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	})
	r.refuses(storing(defaults, "y = relu [1]"), fault.Timeout, "50ms")
	_, err := r.Info(t.Context(), "", "y")
	wantError(t, err, fault.TensorNotFound)

	ctx, hangUp := context.WithCancel(t.Context())
	hangUp()
	if _, err := r.Run(ctx, storing(defaults, "y = relu [1]")); !errors.Is(err, context.Canceled) {
		t.Errorf("a request whose client has gone gives %v", err)
	}
}

// blockRuns holds a GPU's runs until the returned function is called.
func blockRuns(gpu *fakeGPU) (unblock func()) {
	gate := make(chan struct{})
	gpu.onRun(func(context.Context) error {
		<-gate
		return nil
	})
	return sync.OnceFunc(func() { close(gate) })
}

func TestOnlySoManyRequestsWait(t *testing.T) {
	for name, c := range map[string]struct {
		run     func() *engine.Request
		running int
	}{
		"for a name":   {func() *engine.Request { return storing(on("cuda"), "y = relu [1]") }, 1},
		"for a device": {func() *engine.Request { return request(on("cuda"), "relu [1]") }, 16},
	} {
		t.Run(name, func(t *testing.T) {
			gpu := newFakeGPU(t, 0, plenty)
			r := start(t, engine.Config{Limits: engine.Limits{Waiting: 3}}, gpu)
			unblock := blockRuns(gpu)
			var clients sync.WaitGroup
			defer clients.Wait()
			defer unblock()
			for range c.running + 3 {
				clients.Go(func() {
					if _, err := r.Run(t.Context(), c.run()); err != nil {
						t.Error(err)
					}
				})
			}
			if !eventually(func() bool { return r.Stats().Waiting == 3 }) {
				t.Fatalf("the engine has %+v", r.Stats())
			}
			r.refuses(c.run(), fault.Busy, "--max-waiting")
		})
	}
}

func TestMemoryInFlightIsWaitedFor(t *testing.T) {
	gpu := newFakeGPU(t, 0, 10_000)
	r := start(t, engine.Config{Limits: engine.Limits{MemoryWait: 200 * time.Millisecond}}, gpu)
	big := storing(defaults, `y = randn @{"shape":[1500]}`)
	other, err := gpu.Alloc(6000)
	if err != nil {
		t.Fatal(err)
	}
	r.refuses(big, fault.Busy)
	go func() {
		eventually(func() bool { return r.Stats().Waiting == 1 })
		other.Release()
	}()
	if result := r.must(big); result.Queue == 0 {
		t.Error("the wait was not reported")
	}

	// Each of these would fit, so waiting would seem to help.
	both := request(defaults, `u = randn @{"shape":[600]}`, "v = neg u")
	both.Store = []string{"u", "v"}
	r.refuses(both, fault.OutOfMemory)
}

func TestTheCallerMayRefuseAndCountWhatIsFetched(t *testing.T) {
	r := start(t, engine.Config{})
	reserved := 0
	tooLarge := errors.New("too large")
	run := storing(engine.Options{
		Reserve: func(bytes int) error { reserved += bytes; return nil },
		Check: func(fetched []engine.Output) error {
			if fetched[0].Len() > 3 {
				return tooLarge
			}
			return nil
		},
	}, "y = relu [1,2,3,4]")
	run.Fetch = run.Store
	if _, err := r.Run(t.Context(), run); !errors.Is(err, tooLarge) || reserved != 0 || r.Stats().Tensors != 0 {
		t.Errorf("got %v with %d bytes reserved and %+v", err, reserved, r.Stats())
	}
	run.Steps = steps("y = relu [1,2,3]")
	r.must(run)
	if reserved != 2*12 {
		t.Errorf("%d bytes were reserved for an input and an output of 12", reserved)
	}
}

func TestPlansAndProfilesShowWhatRuns(t *testing.T) {
	elsewhere := newFakeGPU(t, 7, 0)
	defer elsewhere.Close()
	gpu := newFakeGPU(t, 0, plenty)
	r := start(t, engine.Config{TargetFor: func(arch int) (backend.Target, error) {
		if arch != 90 {
			return nil, fmt.Errorf("unknown architecture %d", arch)
		}
		return elsewhere.Target(), nil
	}}, gpu)
	r.put("cuda", "x", vector(1, -2))
	run := storing(defaults, "positive = relu x", "total = sum positive")
	planned, err := r.Plan(t.Context(), run, 0)
	if err != nil {
		t.Fatal(err)
	}
	if gpu.runs.Load()+gpu.loads.Load() != 0 || r.Stats().Tensors != 1 || planned.Executed != "cuda:0" || planned.Partial {
		t.Errorf("planning gave %+v, with %d runs", planned, gpu.runs.Load())
	}
	if text := fmt.Sprint(planned.Plan.Nodes); !strings.Contains(text, "positive") {
		t.Errorf("the nodes %s lack the request's names", text)
	}
	run.Profile = true
	profile := r.must(run).Profiles[0]
	if !profile.Plan.Equal(planned.Plan) || len(profile.Steps) != len(planned.Plan.Steps) {
		t.Errorf("ran %v\nplanned %v", profile.Plan, planned.Plan)
	}

	if planned, err = r.Plan(t.Context(), run, 90); err != nil || planned.Plan.Backend != "cuda:7" {
		t.Errorf("planned %+v for another GPU: %v", planned, err)
	}
	_, err = r.Plan(t.Context(), run, 12)
	wantError(t, err, fault.Invalid, "12")
}

func BenchmarkCachedRun(b *testing.B) {
	r := start(b, engine.Config{})
	r.put("", "x", vector(1, 2, 3, 4))
	run := request(on("cpu"), "y = mul x x", "sum y")
	b.ReportAllocs()
	for b.Loop() {
		if _, err := r.Run(b.Context(), run); err != nil {
			b.Fatal(err)
		}
	}
}
