package engine_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/tensord/tensord/events"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

func (r *rig) refusesStrictly(run *engine.Request, reason fault.Code) {
	r.t.Helper()
	run.Strict = true
	result, err := r.Run(r.t.Context(), run)
	wantError(r.t, err, fault.StrictFallback)
	wantDecision(r.t, result.Decision, engine.None, reason)
	if refusal, ok := errors.AsType[*engine.Refusal](err); !ok || refusal.Decision != result.Decision {
		r.t.Errorf("the error %v does not carry the decision", err)
	}
}

func TestWithoutAGPUTheCPUAnswersAndSaysWhy(t *testing.T) {
	r := start(t, engine.Config{})
	for _, device := range []string{"", "auto", "cuda", "cuda:1"} {
		wantDecision(t, r.must(request(on(device), "relu [1]")).Decision, "cpu", fault.NoDriver)
		r.refusesStrictly(request(on(device), "relu [1]"), fault.NoDriver)
	}
	wantDecision(t, r.must(request(strictly("cpu"), "relu [1]")).Decision, "cpu", "")
	if got := r.mon.Fallbacks(string(fault.NoDriver)); got != 8 {
		t.Errorf("%d fallbacks were counted", got)
	}

	u := upload("cuda", "x", vector(1))
	put, err := r.Put(t.Context(), u)
	wantDecision(t, put.Decision, "cpu", fault.NoDriver)
	if err != nil || put.Requested != "cuda" {
		t.Errorf("got %+v, %v", put, err)
	}
	u.Strict = true
	put, err = r.Put(t.Context(), u)
	wantError(t, err, fault.StrictFallback)
	wantDecision(t, put.Decision, engine.None, fault.NoDriver)
}

func TestTheServersStrictHolds(t *testing.T) {
	r := start(t, engine.Config{Placement: engine.Placement{Strict: true}})
	r.refuses(request(defaults, "relu [1]"), fault.StrictFallback, "libcuda")
	wantError(t, r.Unavailable(), fault.NoDriver)
}

func TestReasonsFitAHeader(t *testing.T) {
	r := start(t, engine.Config{OpenGPUs: func() ([]backend.Backend, error) {
		return nil, fault.Errorf(fault.MissingLibrary, "no \x1b[31mNVRTC\r\nin café %s", strings.Repeat("x", 5000))
	}})
	reason := r.must(request(defaults, "relu [1]")).Reason
	if len(reason) > 500 || strings.ContainsFunc(reason, func(c rune) bool { return c < ' ' || c > '~' }) || !strings.Contains(reason, "NVRTC") {
		t.Errorf("the reason is %q", reason)
	}
}

func TestRequestsWaitForAGPUThatIsOpening(t *testing.T) {
	gpu, opening := newFakeGPU(t, 0, plenty), make(chan struct{})
	r := start(t, engine.Config{OpenGPUs: func() ([]backend.Backend, error) {
		<-opening
		return []backend.Backend{gpu}, nil
	}}, gpu)
	go func() {
		eventually(func() bool { return r.Stats().Running == 1 })
		close(opening)
	}()
	wantDecision(t, r.must(request(on("cuda"), "relu [1]")).Decision, "cuda:0", "")
}

func TestAutoFollowsTheDataAndTheMeasuredSpeed(t *testing.T) {
	gpu := newFakeGPU(t, 0, plenty)
	gpu.onRun(func(context.Context) error {
		time.Sleep(2 * time.Millisecond)
		return nil
	})
	r := start(t, engine.Config{}, gpu)
	if info := r.put("auto", "near", filled(1, 4)); info.Device != "cuda:0" {
		t.Errorf("auto uploaded to %s", info.Device)
	}
	r.put("cpu", "small", filled(1, 2, 1))
	r.put("cpu", "large", filled(1, 1<<18, 1))
	for _, c := range []struct {
		run      *engine.Request
		executed string
		reason   fault.Code
	}{
		{request(defaults, "add [1] [2]"), "cpu", engine.CPUFaster},
		{request(strictly("auto"), "add [1] [2]"), "cuda:0", ""},
		{request(on("cuda"), "add [1] [2]"), "cuda:0", ""},
		{storing(defaults, "y = add [1] [2]"), "cuda:0", ""},
		{request(defaults, `x = randn @{"shape":[300,300]}`, "matmul x x"), "cuda:0", ""},
		{request(defaults, "relu near"), "cuda:0", ""},
		{request(defaults, "add near small"), "cuda:0", ""},
		{request(defaults, "relu small"), "cpu", engine.InputsOnCPU},
		{storing(defaults, "z = add near large"), "cpu", engine.InputsOnCPU},
		{request(strictly("auto"), "sum large"), "cuda:0", ""},
		{request(on("cuda"), "sum large"), "cuda:0", ""},
		{request(on("cuda:3"), "sum near"), "cpu", fault.NoDevice},
	} {
		result := r.must(c.run)
		wantDecision(t, result.Decision, c.executed, c.reason)
		for _, info := range result.Stored {
			if info.Device != c.executed {
				t.Errorf("a run on %s stored on %s", c.executed, info.Device)
			}
		}
	}
	for _, e := range r.published(events.TypeFallback) {
		if strings.Contains(e.Message, "measurement") {
			t.Errorf("cpu_faster was published: %v", e)
		}
	}
}

func TestCopyMovesATensor(t *testing.T) {
	r := start(t, engine.Config{}, newFakeGPU(t, 0, plenty), newFakeGPU(t, 1, plenty))
	r.put("cpu", "x", vector(1, 2, 3))
	for _, device := range []string{"cuda:1", "cuda:0", "cuda:0", "cpu"} {
		if info := r.must(storing(on(device), "x = copy x")).Stored[0]; info.Device != device {
			t.Errorf("copy put it on %s, not %s", info.Device, device)
		}
		r.holds("x", 1, 2, 3)
		for _, b := range append(r.GPUs(), r.CPU()) {
			if used, _, _ := b.Memory().Usage(); (used == 12) != (b.Device().ID == device) || used%12 != 0 {
				t.Errorf("after a move to %s, %s has %d bytes in use", device, b.Device().ID, used)
			}
		}
	}
	r.must(storing(on("cuda:1"), "y = copy x"))
	r.must(storing(defaults, "x = add x 1"))
	r.holds("y", 1, 2, 3)
	wantDecision(t, r.must(request(defaults, "relu y")).Decision, "cuda:1", "")
}

func TestUnsupportedWorkGoesToTheCPU(t *testing.T) {
	gpu := newFakeGPU(t, 0, plenty)
	gpu.lacks = tensor.Float64
	r := start(t, engine.Config{CPUOps: []string{"cumsum"}}, gpu)
	r.put("cuda", "x", vector(1, 2, 3))

	wide := func() *engine.Request { return request(defaults, `y = cast x @{"dtype":"float64"}`, "neg y") }
	result := r.must(wide())
	wantDecision(t, result.Decision, "cpu", fault.UnsupportedDType)
	wantValues(t, result.Outputs[0].Tensor, -1, -2, -3)
	r.refusesStrictly(wide(), fault.UnsupportedDType)

	mixed := func() *engine.Request { return request(defaults, "y = mul x 2", "y = cumsum y", "add y 1") }
	for range 2 {
		result = r.must(mixed())
		wantDecision(t, result.Decision, "cuda:0+cpu", fault.UnsupportedOp)
		wantValues(t, result.Outputs[0].Tensor, 3, 7, 13)
		if !strings.Contains(result.Reason, "cumsum") {
			t.Errorf("the reason %q does not name the operator", result.Reason)
		}
	}
	r.refusesStrictly(mixed(), fault.UnsupportedOp)
	if got := r.mon.Fallbacks(string(fault.UnsupportedOp)); got != 3 || len(r.published(events.TypeFallback)) == 0 {
		t.Errorf("%d fallbacks were counted, and %v published", got, r.published(events.TypeFallback))
	}

	if _, err := engine.New(engine.Config{CPUOps: []string{"cumsun"}}); err == nil || !strings.Contains(err.Error(), "cumsun") {
		t.Errorf("a mistyped operator gives %v", err)
	}
}

func TestOnlyRunsThatStoreNothingLeaveAFullGPU(t *testing.T) {
	r := start(t, engine.Config{}, newFakeGPU(t, 0, 4096))
	r.put("cuda", "x", filled(1, 950))
	result := r.must(request(defaults, "y = add x x", "cumsum y"))
	wantDecision(t, result.Decision, "cpu", fault.OutOfMemory)
	if got := result.Outputs[0].Float(949); got != 1900 {
		t.Errorf("got %v", got)
	}
	r.refusesStrictly(request(defaults, "cumsum x"), fault.OutOfMemory)
	wantDecision(t, r.refuses(storing(defaults, "y = add x x"), fault.OutOfMemory, "cuda:0").Decision, engine.None, "")
	_, err := r.Put(t.Context(), upload("auto", "y", filled(1, 950)))
	wantError(t, err, fault.OutOfMemory, "cuda:0")
	r.put("auto", "y", filled(1, 4))
	if got := r.published(events.TypeMemoryPressure); len(got) < 2 || !strings.Contains(got[0].Message, "90%") {
		t.Errorf("published %v", got)
	}
}

func TestAFailedGPULosesItsTensorsAndItsWork(t *testing.T) {
	gpu := newFakeGPU(t, 0, plenty)
	r := start(t, engine.Config{}, gpu)
	r.put("cuda", "x", vector(1))
	r.put("cuda", "y", vector(1))
	gpu.onRun(func(context.Context) error {
		sticky := errors.New("CUDA_ERROR_ILLEGAL_ADDRESS")
		gpu.fault.Store(&sticky)
		return sticky
	})
	r.refuses(request(defaults, "relu x"), fault.DeviceFailed, `"x"`)
	if r.mon.Fatal() == nil {
		t.Error("the monitor has not heard of the fault")
	}
	r.refuses(request(on("cpu"), "relu x"), fault.DeviceFailed)
	_, err := r.Info(t.Context(), "", "x")
	wantError(t, err, fault.DeviceFailed)
	wantDecision(t, r.must(request(on("cuda"), "relu [1]")).Decision, "cpu", fault.DeviceFailed)
	r.refusesStrictly(request(on("cuda"), "relu [1]"), fault.DeviceFailed)

	r.put("auto", "x", vector(5))
	r.holds("x", 5)
	if err := r.Delete(t.Context(), "", "y", store.Condition{}); err != nil {
		t.Error(err)
	}
}

func TestSeveralGPUs(t *testing.T) {
	first, second := newFakeGPU(t, 0, 1<<20), newFakeGPU(t, 1, 1<<20)
	r := start(t, engine.Config{}, first, second)
	model := affine(2)
	infer := func() *engine.Result {
		result, err := r.Infer(t.Context(), inference(on("cuda"), model, "[1,2]"))
		if err != nil {
			t.Error(err)
		}
		return result
	}
	if err := r.Warm(t.Context(), inference(on("cuda"), model, "[1,2]")); err != nil || first.loads.Load() != 1 || second.loads.Load() != 1 {
		t.Fatalf("warming loaded %d and %d programs: %v", first.loads.Load(), second.loads.Load(), err)
	}

	unblock := blockRuns(first)
	blocked := make(chan *engine.Result)
	go func() { blocked <- infer() }()
	eventually(func() bool { return first.runs.Load() == 1 })
	result := infer()
	wantDecision(t, result.Decision, "cuda:1", "")
	if !result.CacheHit {
		t.Error("the second GPU was not warm")
	}
	unblock()
	wantDecision(t, (<-blocked).Decision, "cuda:0", "")

	for i, want := range []string{"cuda:0", "cuda:1"} {
		if info := r.put("auto", "big"+want[5:], filled(float32(i+1), 150_000)); info.Device != want {
			t.Errorf("upload %d went to %s", i, info.Device)
		}
	}
	r.mon.Fail("cuda:0", errors.New("fell off the bus"))
	wantDecision(t, infer().Decision, "cuda:1", "")
	wantDecision(t, r.must(request(on("cuda:0"), "relu [1]")).Decision, "cpu", fault.DeviceFailed)
	wantValues(t, r.must(request(strictly("auto"), "max big1")).Outputs[0].Tensor, 2)
}
