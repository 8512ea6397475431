//go:build cgo && linux

package events

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

const (
	// watchSlice bounds the Monitor's native waits, and so the time that its Close
	// takes. An event ends a wait at once; waking up is all that idle watching costs.
	watchSlice = 500 * time.Millisecond
	// retryWait is the pause before a set that failed is made anew.
	retryWait = time.Second
)

// gpu is the sensor of a device that NVML sees. It has a set of its own,
// because NVML does not say which GPU of a set was lost.
type gpu struct {
	monitor *Monitor
	device  *device
	lib     nvml.Interface
	symbols optionalSymbols
	index   int
	uuid    string // of the whole GPU; empty if it was out of reach at the start

	pciID atomic.Pointer[uint32] // as the driver's bind and unbind events name it
	link  atomic.Pointer[link]   // nil while the GPU is out of reach

	// The poller's own.
	stopWatcher            func()
	memoryChecked          time.Time
	corrected, uncorrected *uint64
}

// link holds the handles of a GPU, which a reset or a new binding outdates.
type link struct {
	*gpu
	handle nvml.Device
	// Under MIG these are the instance's; otherwise handle and NoInstance.
	memoryHandle nvml.Device
	instance     uint32
}

func (g *gpu) reconnect() error {
	l, err := g.connect()
	if err != nil {
		return err
	}
	// A set that is in working order stays, so that no event falls between two.
	if old := g.link.Load(); old != nil {
		old.checkFaults(true)
		return nil
	}
	if g.stopWatcher != nil {
		g.stopWatcher()
	}
	set, err := l.openSet()
	if errors.Is(err, ErrGPULost) {
		return err
	}
	if err != nil {
		g.monitor.warn(g.device, "NVML sends no events for this GPU; only polling will find its faults", err)
	}
	g.link.Store(l)
	g.stopWatcher = nil
	// Polling alone covers a GPU that has no events.
	if !errors.Is(err, ErrUnsupported) {
		ctx, cancel := context.WithCancel(g.monitor.watching)
		done := make(chan struct{})
		g.stopWatcher = func() { cancel(); <-done }
		g.monitor.workers.Go(func() {
			defer close(done)
			l.watch(ctx, set)
		})
	}
	l.checkFaults(true)
	return nil
}

func (g *gpu) connect() (*link, error) {
	l := &link{gpu: g, instance: NoInstance}
	var ret nvml.Return
	if g.uuid != "" {
		l.handle, ret = g.lib.DeviceGetHandleByUUID(g.uuid)
	} else {
		l.handle, ret = g.lib.DeviceGetHandleByIndex(g.index)
	}
	if ret != nvml.SUCCESS {
		return nil, nvmlError("nvmlDeviceGetHandle", ret)
	}
	l.memoryHandle = l.handle
	if bareUUID(g.device.UUID) != bareUUID(g.uuid) {
		l.memoryHandle, ret = migHandle(g.lib, g.device.UUID)
		if ret != nvml.SUCCESS {
			return nil, nvmlError("nvmlDeviceGetHandleByUUID", ret)
		}
		if id, ret := l.memoryHandle.GetGpuInstanceId(); ret == nvml.SUCCESS {
			l.instance = uint32(id)
		}
	}
	if g.symbols.pci {
		if pci, ret := l.handle.GetPciInfo(); ret == nvml.SUCCESS {
			g.pciID.Store(new(pci.Domain<<16 | pci.Bus<<8 | pci.Device))
		}
	}
	// NVML hands out handles from a table, so only a query proves the GPU there.
	if _, err := l.read(); err != nil {
		return nil, err
	}
	return l, nil
}

// openSet registers for all that the GPU supports: with one type too many,
// NVML would register none.
func (l *link) openSet() (*Set, error) {
	mask, err := supportedMask(l.lib, l.handle)
	if err != nil {
		return nil, err
	}
	if mask == 0 {
		return nil, ErrUnsupported
	}
	set, err := NewSet(l.lib, l.handle, mask)
	if err == nil {
		set.slice = watchSlice
	}
	return set, err
}

// watch relays the GPU's events until ctx ends or the GPU is lost. set is nil
// if opening it has to be tried again.
func (l *link) watch(ctx context.Context, set *Set) {
	for {
		var err error
		if set == nil {
			set, err = l.openSet()
		}
		if set != nil {
			if err = l.relay(ctx, set); ctx.Err() == nil && !errors.Is(err, ErrGPULost) {
				l.monitor.warn(l.device, "waiting for this GPU's events failed; some may be missed", err)
			}
			_ = set.Close()
			set = nil
		}
		if errors.Is(err, ErrGPULost) {
			l.lose(err)
			return
		}
		sleep(ctx, retryWait)
		if ctx.Err() != nil {
			return
		}
	}
}

func (l *link) relay(ctx context.Context, set *Set) error {
	for {
		record, err := set.WaitContext(ctx, 0)
		if err != nil {
			return err
		}
		if record.Type != "" {
			l.monitor.report(l.device, l.explain(record))
		}
	}
}

// lose reports that the GPU is out of reach, unless l is already outdated.
func (l *link) lose(err error) {
	if l.link.CompareAndSwap(l, nil) {
		l.reportLost(err)
	}
}

func (g *gpu) reportLost(err error) {
	f := g.newFinding(TypeGPULost)
	f.Data["error"], f.standing = err.Error(), true
	g.monitor.report(g.device, f)
}

func (g *gpu) reportUnavailable(err error) {
	f := g.newFinding(TypeGPUUnavailable)
	f.Message, f.standing = fmt.Sprintf("%s (%v)", f.Message, err), true
	g.monitor.report(g.device, f)
}
