package engine

import (
	"context"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/runner"
	"github.com/tensord/tensord/internal/store"
)

// The devices that a request may ask for, besides "cuda:N".
const (
	auto   = "auto"
	cpuID  = "cpu"
	anyGPU = "cuda"
)

// CheckDevice refuses what cannot name a device. The empty string is the default.
func CheckDevice(name string) error {
	if name == "" || name == auto || name == cpuID || name == anyGPU {
		return nil
	}
	if digits, ok := strings.CutPrefix(name, anyGPU+":"); ok {
		if n, err := strconv.Atoi(digits); err == nil && n >= 0 && strconv.Itoa(n) == digits {
			return nil
		}
	}
	return invalidf("unknown device %.40q; use auto, cpu, cuda or cuda:N", name)
}

// gpuSlots exceeds a GPU's lanes, so that the next runs have their memory ready when a lane comes free.
const gpuSlots = 16

type device struct {
	backend.Backend
	id     string
	gpu    bool
	runner *runner.Runner
	// slots bounds the runs that hold memory for their outputs. The others wait.
	slots chan struct{}
	// load counts the requests that have chosen the device.
	load atomic.Int64
	// bornFaulty marks a GPU that failed before it ever served, which a restart would not cure.
	bornFaulty bool
	pressure   pressure
	alone      []*device // a list of only itself
}

func newDevice(b backend.Backend, host *runner.Runner) *device {
	d := &device{Backend: b, id: b.Device().ID, gpu: b.Device().GPU, runner: runner.New(b, host), bornFaulty: b.Fault() != nil}
	slots := gpuSlots
	if !d.gpu { // more than there are cores, so that short runs get past long ones
		slots = max(8, 4*runtime.GOMAXPROCS(0))
	}
	d.slots, d.alone = make(chan struct{}, slots), []*device{d}
	return d
}

func (e *Engine) openGPUs() {
	if e.config.OpenGPUs == nil {
		e.noGPU = fault.Errorf(fault.NotBuilt, "this build has no CUDA support")
		return
	}
	gpus, err := e.config.OpenGPUs()
	for _, b := range gpus {
		e.gpus = append(e.gpus, newDevice(b, e.cpu.runner))
	}
	switch {
	case len(gpus) > 0:
	case err == nil:
		e.noGPU = fault.Errorf(fault.NoDevice, "the CUDA driver sees no GPU")
	case fault.CodeOf(err) == "":
		e.noGPU = &fault.Error{Code: fault.DeviceFailed, Err: err}
	default:
		e.noGPU = err
	}
}

// CPU returns the host's backend.
func (e *Engine) CPU() backend.Backend { return e.cpu.Backend }

// GPUs waits until the GPUs are open, and returns them, failed ones included.
func (e *Engine) GPUs() []backend.Backend {
	<-e.opened
	gpus := make([]backend.Backend, len(e.gpus))
	for i, d := range e.gpus {
		gpus[i] = d.Backend
	}
	return gpus
}

// Unavailable waits until the GPUs are open, and returns why the server's
// default device cannot be one, or nil. The default "cpu" counts as any GPU.
func (e *Engine) Unavailable() error {
	<-e.opened
	_, err := e.usableGPUs(e.config.Device)
	return err
}

// usableGPUs returns those that a device's name stands for, or why there is none. The caller must not change the list.
func (e *Engine) usableGPUs(requested string) ([]*device, error) {
	if len(e.gpus) == 0 {
		return nil, e.noGPU
	}
	if strings.HasPrefix(requested, anyGPU+":") {
		d := e.deviceByID(requested)
		if d == nil {
			return nil, fault.Errorf(fault.NoDevice, "there is no device %s; the last GPU is %s", requested, e.gpus[len(e.gpus)-1].id)
		}
		if err := e.failure(d); err != nil {
			return nil, err
		}
		return d.alone, nil
	}
	usable := e.gpus
	var failed error
	for _, d := range e.gpus {
		if err := e.failure(d); err != nil {
			usable, failed = slices.DeleteFunc(slices.Clone(usable), func(other *device) bool { return other == d }), err
		}
	}
	if len(usable) == 0 {
		return nil, failed
	}
	return usable, nil
}

// deviceByID returns nil for store.Disk, and for a GPU that is not here.
func (e *Engine) deviceByID(id string) *device {
	if id == e.cpu.id {
		return e.cpu
	}
	for _, d := range e.gpus {
		if d.id == id {
			return d
		}
	}
	return nil
}

// failure returns why a device must not be used, or nil.
func (e *Engine) failure(d *device) error {
	if d == nil || !d.gpu {
		return nil
	}
	if err := e.reportFault(d); err != nil {
		return fault.Errorf(fault.DeviceFailed, "%s has failed: %v", d.id, err) // not wrapped: the fault's own kind must not show through
	}
	if health, why := e.config.Monitor.Health(d.id); !health.Usable() {
		return fault.Errorf(fault.DeviceFailed, "%s is %v: %s", d.id, health, why)
	}
	return nil
}

func (e *Engine) reportFault(d *device) error {
	err := d.Fault()
	if err != nil && !d.bornFaulty {
		e.config.Monitor.Fail(d.id, err)
	}
	return err
}

// checkReadable refuses a tensor whose memory cannot be trusted.
func (e *Engine) checkReadable(t *store.Tensor) error {
	if err := e.failure(e.deviceByID(t.Device)); err != nil {
		return fault.Errorf(fault.DeviceFailed, "tensor %q is lost with its device; replace or delete it: %w", t.Name, err)
	}
	return nil
}

// takeSlot waits until a device has room for another run. The caller then receives from d.slots.
func (j *job) takeSlot(ctx context.Context, d *device) error {
	select {
	case d.slots <- struct{}{}:
		return nil
	default:
	}
	done, err := j.Enqueue()
	if err != nil {
		return finalError{err}
	}
	defer done()
	defer func(start time.Time) { j.report.Queue += time.Since(start) }(time.Now())
	select {
	case d.slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
