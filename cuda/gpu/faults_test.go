package gpu_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/tensord/tensord/cuda/gpu"
	"github.com/tensord/tensord/cuda/internal/fakecuda"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/plan"
)

// wholeLife opens a GPU, runs plans one by one, captured, replayed and profiled, and closes it.
func wholeLife(ctx context.Context, options gpu.Options) (err error) {
	devices, err := gpu.Open(options)
	if err != nil {
		return err
	}
	device := devices[0]
	defer func() { err = errors.Join(err, device.Close()) }()
	for _, withCallback := range []bool{false, true} {
		w, err := newWorkload(ctx, device, withCallback)
		if err != nil {
			return err
		}
		defer w.prepared.Release()
		in, out, err := w.buffers()
		if err != nil {
			return err
		}
		defer in.Release()
		defer out.Release()
		profiles := [][]plan.Timing{nil, nil, nil}
		if withCallback {
			profiles = [][]plan.Timing{make([]plan.Timing, len(w.prepared.Program.Plan.Steps))}
		}
		for _, profile := range profiles {
			if err := w.run(ctx, in, out, profile, 0, 1, 2); err != nil {
				return err
			}
		}
	}
	return nil
}

func TestEachDriverCallFailingInTurn(t *testing.T) {
	fake := fakecuda.New(t)
	options := gpu.Options{LibraryFolders: []string{fake.Folder}, WithoutLibrary: true}
	var logged bytes.Buffer // a call that frees something has only the log to tell
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&logged, nil)))

	calls := map[string]bool{}
	for n := 1; ; n++ {
		logged.Reset()
		fake.Ask("fail", n, 400)
		err := wholeLife(t.Context(), options)
		call := fake.Ask("failed")
		if call == "" {
			if err != nil || len(calls) < 35 {
				t.Fatalf("without a fault: %v, after failing %d different calls", err, len(calls))
			}
			return
		}
		calls[call] = true
		said := logged.String()
		if err != nil {
			said += err.Error()
		}
		if !regexp.MustCompile(call + ` failed at \w+\.go:\d+ with \w+_SCRIPTED \(400\)`).MatchString(said) {
			t.Errorf("call %d, %s, was reported as %q", n, call, said)
		}
		if live, misuse := fake.Ask("live"), fake.Ask("misuse"); live != "" || misuse != "" {
			t.Fatalf("after call %d, %s, failed: left behind %q, misuse %q", n, call, live, misuse)
		}
	}
}

func TestStickyErrorFailsTheDeviceForGood(t *testing.T) {
	device, fake := emulatedGPU(t, gpu.Options{})
	w, in, out := startWorkload(t, device, false)
	fake.Ask("fail", 12, 700)
	err := w.run(t.Context(), in, out, nil, 0, 1, 2)
	if fault.CodeOf(err) != fault.DeviceFailed || !strings.Contains(err.Error(), "CUDA_ERROR_ILLEGAL_ADDRESS") {
		t.Fatalf("got %v", err)
	}
	_, allocErr := device.Alloc(1)
	for _, err := range []error{device.Fault(), device.Check(t.Context()), allocErr, w.run(t.Context(), in, out, nil, 0, 1, 2)} {
		if fault.CodeOf(err) != fault.DeviceFailed {
			t.Errorf("afterwards: %v", err)
		}
	}
}

func TestFullGPUIsOutOfMemoryAndRecovers(t *testing.T) {
	device, fake := emulatedGPU(t, gpu.Options{MemoryLimit: 1 << 20})
	if _, err := device.Alloc(2 << 20); fault.CodeOf(err) != fault.OutOfMemory {
		t.Fatalf("beyond the limit: %v", err)
	}
	fake.Ask("fail", 1, 2)
	buffer, err := device.Alloc(1 << 20)
	if err != nil || fake.Ask("count cuMemPoolTrimTo") != "1" {
		t.Fatalf("a failed allocation was not tried again after a trim: %v", err)
	}
	buffer.Release()
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(time.Millisecond) {
		if time.Since(start) > 30*time.Second {
			t.Fatalf("never: %s", what)
		}
	}
}

// leaveRun starts a run on a GPU that stays busy, and gives up on it.
func leaveRun(t *testing.T, device backend.Backend, fake *fakecuda.Fake) {
	t.Helper()
	w, err := newWorkload(t.Context(), device, false)
	if err != nil {
		t.Fatal(err)
	}
	defer w.prepared.Release()
	in, out, err := w.buffers()
	if err != nil {
		t.Fatal(err)
	}
	defer in.Release()
	defer out.Release()
	fake.Ask("busy", 1)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		for fake.Ask("count cuStreamQuery") == "0" {
			time.Sleep(time.Millisecond)
		}
		cancel()
	}()
	if err := w.run(ctx, in, out, nil, 0, 1, 2); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
}

func TestAbandonedRunKeepsItsMemoryUntilTheGPUIsDone(t *testing.T) {
	device, fake := emulatedGPU(t, gpu.Options{})
	leaveRun(t, device, fake)
	if frees := fake.Ask("count cuMemFreeAsync") + fake.Ask("count cuModuleUnload"); frees != "00" {
		t.Errorf("memory or code was freed under a running kernel: %s", frees)
	}
	fake.Ask("busy", 0)
	eventually(t, "the memory is released", func() bool {
		used, _, _ := device.Memory().Usage()
		return used == 0
	})
	if err := device.Check(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestGPUThatStaysBusyIsStuck(t *testing.T) {
	device, fake := emulatedGPU(t, gpu.Options{StuckAfter: 10 * time.Millisecond})
	leaveRun(t, device, fake)
	eventually(t, "the device has a fault", func() bool { return device.Fault() != nil })
	if err := device.Fault(); fault.CodeOf(err) != fault.DeviceFailed || !strings.Contains(err.Error(), "stuck") {
		t.Errorf("got %v", err)
	}
}

func TestSeveralGPUsAndNone(t *testing.T) {
	fake := fakecuda.New(t)
	options := gpu.Options{LibraryFolders: []string{fake.Folder}}
	fake.Ask("devices", 0)
	if _, err := gpu.Open(options); fault.CodeOf(err) != fault.NoDevice {
		t.Errorf("without a GPU: %v", err)
	}
	fake.Ask("devices", 2)
	devices, err := gpu.Open(options)
	if err != nil || len(devices) != 2 || devices[1].Device().ID != "cuda:1" || devices[0].Device().UUID == devices[1].Device().UUID {
		t.Fatalf("got %v, %v", devices, err)
	}
	for _, device := range devices {
		if err := errors.Join(device.Check(t.Context()), device.Close()); err != nil {
			t.Error(err)
		}
	}
}
