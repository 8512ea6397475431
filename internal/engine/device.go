package engine

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tensord/tensord/events"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/residency"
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
	id       string
	gpu      bool
	resident *residency.Device
	// slots bounds the runs that hold memory for their outputs. The others wait.
	slots *semaphore.Weighted
	// load counts the requests that have chosen the device.
	load atomic.Int64
	// failedAtOpen marks a GPU that failed before it ever served, which a restart would not cure.
	failedAtOpen bool
	pressure     pressure
	alone        []*device // a list of only itself
}

func newDevice(b backend.Backend, resident *residency.Device) *device {
	d := &device{Backend: b, id: b.Device().ID, gpu: b.Device().GPU, resident: resident, failedAtOpen: b.Fault() != nil}
	slots := gpuSlots
	if !d.gpu { // more than there are cores, so that short runs get past long ones
		slots = max(8, 4*runtime.GOMAXPROCS(0))
	}
	d.slots, d.alone = semaphore.NewWeighted(int64(slots)), []*device{d}
	return d
}

// deviceSet is the CPU and the GPUs, with their health.
type deviceSet struct {
	cpu     *device
	monitor *events.Monitor

	// opened is closed once the GPUs have been looked for.
	opened chan struct{}
	found  atomic.Pointer[foundGPUs]
}

// foundGPUs is the GPUs, or why there are none. Once there are some, it stays as it is.
type foundGPUs struct {
	gpus  []*device
	noGPU reason
}

func (s *deviceSet) gpus() []*device {
	if found := s.found.Load(); found != nil {
		return found.gpus
	}
	return nil
}

// open looks for the GPUs, and reports whether they may yet come.
func (s *deviceSet) open(cache *residency.Cache, openGPUs func() ([]backend.Backend, error)) (notYet bool) {
	found := &foundGPUs{}
	defer s.found.Store(found)
	if openGPUs == nil {
		found.noGPU = reasonf(fault.NotBuilt, "this build has no CUDA support")
		return false
	}
	gpus, err := openGPUs()
	for _, b := range gpus {
		found.gpus = append(found.gpus, newDevice(b, cache.AddDevice(b)))
	}
	switch {
	case len(gpus) > 0:
	case err == nil:
		found.noGPU = reasonf(fault.NoDevice, "the CUDA driver sees no GPU")
	default:
		found.noGPU = reasonOf(err)
	}
	return errors.Is(err, backend.ErrNotYet)
}

// reopen tries again, ever less often, while the driver has not started. Meanwhile the CPU serves.
func (s *deviceSet) reopen(ctx context.Context, cache *residency.Cache, openGPUs func() ([]backend.Backend, error)) {
	for pause, notYet := time.Second, true; notYet; pause = min(2*pause, 30*time.Second) {
		select {
		case <-time.After(pause):
			notYet = s.open(cache, openGPUs)
		case <-ctx.Done():
			return
		}
	}
}

func (s *deviceSet) close() (err error) {
	for _, d := range s.gpus() {
		err = errors.Join(err, d.Close())
	}
	return errors.Join(err, s.cpu.Close())
}

// usable returns the GPUs that a device's name stands for, or why there is none. The caller must not change the list.
func (s *deviceSet) usable(requested string) ([]*device, reason) {
	found := s.found.Load()
	if len(found.gpus) == 0 {
		return nil, found.noGPU
	}
	if strings.HasPrefix(requested, anyGPU+":") {
		d := s.byID(requested)
		if d == nil {
			return nil, reasonf(fault.NoDevice, "there is no device %s; the last GPU is %s", requested, found.gpus[len(found.gpus)-1].id)
		}
		if why := s.failure(d); why.given() {
			return nil, why
		}
		return d.alone, reason{}
	}
	usable := found.gpus
	var failed reason
	for _, d := range found.gpus {
		if why := s.failure(d); why.given() {
			usable, failed = slices.DeleteFunc(slices.Clone(usable), func(other *device) bool { return other == d }), why
		}
	}
	if len(usable) == 0 {
		return nil, failed
	}
	return usable, reason{}
}

// byID returns nil for store.Disk, and for a GPU that is not here.
func (s *deviceSet) byID(id string) *device {
	if id == s.cpu.id {
		return s.cpu
	}
	for _, d := range s.gpus() {
		if d.id == id {
			return d
		}
	}
	return nil
}

// failure returns why a device must not be used, if it must not.
func (s *deviceSet) failure(d *device) reason {
	if d == nil || !d.gpu {
		return reason{}
	}
	if err := s.reportFault(d); err != nil {
		return reasonf(fault.DeviceFailed, "%s has failed: %v", d.id, err)
	}
	if health, why := s.monitor.Health(d.id); !health.Usable() {
		return reasonf(fault.DeviceFailed, "%s is %v: %s", d.id, health, why)
	}
	return reason{}
}

func (s *deviceSet) reportFault(d *device) error {
	err := d.Fault()
	if err != nil && !d.failedAtOpen {
		s.monitor.Fail(d.id, err)
	}
	return err
}

// checkReadable refuses a tensor whose memory cannot be trusted.
func (s *deviceSet) checkReadable(t *store.Tensor) error {
	if why := s.failure(s.byID(t.Device)); why.given() {
		return fault.Errorf(fault.DeviceFailed, "tensor %q is lost with its device; replace or delete it: %s", t.Name, why.text)
	}
	return nil
}

// takeSlot waits until the device has room for another run. The caller then releases d.slots.
func (d *device) takeSlot(ctx context.Context, waiting *waitCount, report *Report) error {
	if d.slots.TryAcquire(1) {
		return nil
	}
	done, err := waiting.enter()
	if err != nil {
		return finalError{err}
	}
	defer done()
	defer report.countQueue(time.Now())
	return d.slots.Acquire(ctx, 1)
}
