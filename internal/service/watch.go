package service

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tensord/tensord/events"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
)

// faultPoll is how often backends are asked for faults: a GPU can turn out
// stuck when no request is left to notice.
const faultPoll = time.Second

// Devices ties the backends to the monitor of their health, for the device,
// event and probe routes.
type Devices struct {
	Hub     *events.Hub
	Monitor *events.Monitor

	found chan struct{} // closed once the monitor has judged the backends
	// watched grows if GPUs come late.
	watched atomic.Pointer[watchedBackends]
}

type watchedBackends struct {
	all []backend.Backend
	// sound are those that had no fault at the start. A restart would not cure the others.
	sound []backend.Backend
}

// NewDevices returns Devices that wait for Watch. Until then only the probes and the metrics answer.
func NewDevices(hub *events.Hub, monitor *events.Monitor) *Devices {
	d := &Devices{Hub: hub, Monitor: monitor, found: make(chan struct{})}
	d.watched.Store(&watchedBackends{})
	return d
}

// noDevices serves a Config that has none.
func noDevices() *Devices {
	hub := events.NewHub(events.HubConfig{})
	d := NewDevices(hub, events.NewMonitor(hub, events.MonitorConfig{}))
	close(d.found)
	return d
}

// Watch starts the monitor on these backends, and has each GPU run a first small kernel.
func (d *Devices) Watch(ctx context.Context, backends []backend.Backend) {
	d.watch(ctx, backends, d.Monitor.Watch)
}

// WatchHost comes before Watch where the GPUs' driver has not started yet.
func (d *Devices) WatchHost(ctx context.Context, host backend.Backend) {
	d.watch(ctx, []backend.Backend{host}, d.Monitor.WatchHost)
}

func (d *Devices) watch(ctx context.Context, backends []backend.Backend, start func(...events.Device)) {
	var devices []events.Device
	for _, b := range backends {
		info := b.Device()
		devices = append(devices, events.Device{ID: info.ID, UUID: info.UUID, Name: info.Name, Check: checkOf(b)})
	}
	start(devices...)

	var checks sync.WaitGroup
	for _, b := range backends {
		if b.Device().GPU {
			checks.Go(func() { _ = d.Monitor.Check(ctx, b.Device().ID) }) // the monitor reports a failure
		}
	}
	checks.Wait()

	sound, before := slices.DeleteFunc(slices.Clone(backends), func(b backend.Backend) bool { return b.Fault() != nil }), d.watched.Load()
	d.watched.Store(&watchedBackends{slices.Concat(backends, before.all), slices.Concat(sound, before.sound)})
	if len(before.all) == 0 {
		close(d.found)
	}
}

func checkOf(b backend.Backend) func(context.Context) error {
	return func(ctx context.Context) error {
		err := b.Check(ctx)
		if code := fault.CodeOf(err); code == fault.Busy || code == fault.OutOfMemory {
			return fmt.Errorf("%w: %w", events.ErrNotChecked, err)
		}
		return err
	}
}

// AwaitDevices holds a request for the moment that CUDA and NVML take to start.
func (sc *Scope) AwaitDevices() error {
	s := sc.service
	select {
	case <-s.found:
		return nil
	case <-s.closing:
		return errShuttingDown
	case <-sc.ctx.Done():
		return sc.ctx.Err()
	}
}

var errShuttingDown = fault.Errorf(fault.Busy, "the server is shutting down")

// known returns the backends, or none while they are being opened.
func (d *Devices) known() []backend.Backend { return d.watched.Load().all }

// fatalFault returns the fault, if any, that only a new process cures.
func (d *Devices) fatalFault() error {
	for _, b := range d.watched.Load().sound {
		if err := b.Fault(); err != nil {
			d.Monitor.Fail(b.Device().ID, err)
		}
	}
	return d.Monitor.Fatal()
}

// AwaitFatalFault returns the first fault that only a new process cures, or nil when ctx ends.
func (d *Devices) AwaitFatalFault(ctx context.Context) error {
	ticker := time.NewTicker(faultPoll)
	defer ticker.Stop()
	for {
		changed := d.Monitor.Changed()
		if err := d.fatalFault(); err != nil {
			return err
		}
		select {
		case <-changed:
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
	}
}
