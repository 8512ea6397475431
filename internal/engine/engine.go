// Package engine serves requests: it binds their names, chooses a device and
// says why, finds or compiles their plans, runs them and commits their stores.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine/bind"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ops"
	"github.com/tensord/tensord/internal/residency"
	"github.com/tensord/tensord/internal/store"
)

// Engine is safe for concurrent use. Its errors carry a fault.Code, unless they are its own fault.
type Engine struct {
	config Config
	limits Limits
	store  *store.Store

	devices     deviceSet
	waiting     waitCount
	cache       *residency.Cache
	memory      memoryGuard
	placer      placer
	planner     planner
	executor    executor
	precompiler precompiler

	// started is closed once startErr is set.
	started  chan struct{}
	startErr error

	running, hits, misses atomic.Int64

	stop       context.CancelFunc
	background sync.WaitGroup
	closeOnce  sync.Once
}

// New checks the configuration and locks the data folder. GPUs are opened and
// tensors loaded in the background; requests wait for that, and so does Wait.
func New(config Config) (*Engine, error) {
	config.Device = cmp.Or(config.Device, auto)
	config.Precision = cmp.Or(config.Precision, backend.Exact)
	config.Log = cmp.Or(config.Log, slog.Default())
	_, err := backend.ParsePrecision(string(config.Precision))
	cpuOps, opsErr := selectOps(config.CPUOps)
	if err := errors.Join(err, CheckDevice(config.Device), opsErr); err != nil {
		return nil, err
	}
	e := &Engine{config: config, limits: config.Limits.filled(), started: make(chan struct{})}
	e.cache = residency.New(residency.Config{
		Host: config.CPU, MaxPlans: e.limits.Plans, MaxWait: e.limits.MemoryWait, Idle: e.limits.ModelIdle, Changed: e.memory.residencyChanged,
	})
	e.devices = deviceSet{cpu: newDevice(config.CPU, e.cache.Host()), monitor: config.Monitor, opened: make(chan struct{})}
	e.waiting.limit = e.limits.Waiting
	e.memory = memoryGuard{devices: &e.devices, waiting: &e.waiting, maxWait: e.limits.MemoryWait, hub: config.Hub}
	e.placer = placer{devices: &e.devices, memory: &e.memory, defaults: config.Placement, runTime: e.limits.RunTime, log: config.Log}
	e.planner = planner{cache: e.cache, cpuOps: cpuOps, runTime: e.limits.RunTime}
	e.executor = executor{planner: &e.planner, waiting: &e.waiting}
	e.precompiler = precompiler{planning: semaphore.NewWeighted(1), models: map[*Model]*precompiled{}}
	e.store, err = store.Open(store.Config{
		DataDir: config.DataDir, ReadOnly: config.ReadOnly, Log: config.Log,
		MaxTensors: e.limits.Tensors, MaxSessions: e.limits.Sessions, SessionIdle: e.limits.SessionIdle,
		OnChange: e.memory.tensorChanged, Enqueue: e.Enqueue,
	})
	if err != nil {
		e.cache.Close()
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	e.stop = stop
	e.background.Go(func() {
		notYet := e.devices.open(e.cache, config.OpenGPUs)
		close(e.devices.opened)
		e.startErr = e.loadTensors(ctx)
		close(e.started)
		if notYet {
			e.devices.reopen(ctx, e.cache, config.OpenGPUs)
		}
	})
	return e, nil
}

// selectOps returns nil for no names.
func selectOps(names []string) (func(op string) bool, error) {
	kept, err := ops.Select(names)
	if err != nil {
		return nil, fmt.Errorf("--cpu-ops: %w", err)
	}
	if len(kept) == 0 {
		return nil, nil
	}
	return func(op string) bool { return kept[op] }, nil
}

// Wait returns once the GPUs are open and the tensors of DataDir and TensorsDir
// are loaded. An error other than ctx's means that the engine serves nothing.
func (e *Engine) Wait(ctx context.Context) error {
	select {
	case <-e.started:
		return e.startErr
	default:
	}
	select {
	case <-e.started:
		return e.startErr
	case <-ctx.Done():
		return ctx.Err()
	}
}

// ready is Wait for a request, which is not at fault if the start failed.
func (e *Engine) ready(ctx context.Context) error {
	err := e.Wait(ctx)
	if err != nil && ctx.Err() == nil {
		return fault.Errorf(fault.Busy, "the server failed to start: %w", err)
	}
	return err
}

// Close frees the plans and tensors and closes the backends. Requests must have ended.
func (e *Engine) Close() (err error) {
	e.closeOnce.Do(func() {
		e.stop()
		e.background.Wait()
		e.precompiler.stop(func(*Model) bool { return true })
		e.cache.Close()
		err = errors.Join(e.store.Close(), e.devices.close())
	})
	return err
}

// CPU returns the host's backend.
func (e *Engine) CPU() backend.Backend { return e.devices.cpu.Backend }

// GPUs waits until the GPUs are open, and returns them, failed ones included.
func (e *Engine) GPUs() []backend.Backend {
	<-e.devices.opened
	var gpus []backend.Backend
	for _, d := range e.devices.gpus() {
		gpus = append(gpus, d.Backend)
	}
	return gpus
}

// Unavailable waits until the GPUs are open, and returns why the server's
// default device cannot be one, or nil. The default "cpu" counts as any GPU.
func (e *Engine) Unavailable() error {
	<-e.devices.opened
	_, why := e.devices.usable(e.config.Device)
	return why.err()
}

// CheckModel binds a saved graph's steps as a run would, so the models that they name must be
// loaded. It returns the stored tensors that a run reads, which need not exist yet.
func (e *Engine) CheckModel(m *Model) (reads []string, err error) {
	b := bind.New(e.limits.ofScripts())
	defer b.Release()
	err = b.Alone(m)
	return slices.Clone(b.Reads), err
}

// OwnReads is CheckModel, but leaves out what the graph's members read. Its result is fit for Model.Reads.
func (e *Engine) OwnReads(m *Model) ([]string, error) {
	b := bind.New(e.limits.ofScripts())
	defer b.Release()
	err := b.Alone(m)
	return append([]string{}, b.OwnReads...), err
}

// Forget drops the plans that hold a model, and with them its weights on every
// device. The caller knows that no request uses the model any more.
func (e *Engine) Forget(model *Model) {
	e.precompiler.stop(func(m *Model) bool { return m.Root() == model })
	e.cache.Forget(model)
}

// Residency describes some models, or without any all, on each device where they have been planned.
func (e *Engine) Residency(models ...*Model) []residency.Status { return e.cache.Statuses(models...) }

// Store returns the engine's store, which also persists models.
func (e *Engine) Store() *store.Store { return e.store }

// Precompiles reports whether work for sizes that no one has asked for yet is worth doing in the background.
func (e *Engine) Precompiles() bool { return e.config.Precompile }

// LeadsToGPU waits until the GPUs are open, and reports whether one can serve a placement.
func (e *Engine) LeadsToGPU(p Placement) bool {
	<-e.devices.opened
	device := cmp.Or(p.Device, e.config.Device)
	if device == cpuID {
		return false
	}
	gpus, _ := e.devices.usable(device)
	return len(gpus) > 0
}

// Limits returns the limits in effect.
func (e *Engine) Limits() Limits { return e.limits }

// Defaults returns the placement and the precision of a request that gives none.
func (e *Engine) Defaults() (Placement, backend.Precision) {
	return e.config.Placement, e.config.Precision
}

// Enqueue counts a request that starts to wait, until done is called. At the limit it fails with fault.Busy.
func (e *Engine) Enqueue() (done func(), err error) { return e.waiting.enter() }

// Stats are an engine's gauges and counters.
type Stats struct {
	Tensors, Sessions int
	// Running counts the runs in flight, Waiting ones included.
	Running, Waiting int
	// Plans is the number that are cached, and PlanBytes their host memory. Each run that got as far as a plan is a hit or a miss.
	Plans, PlanBytes     int
	PlanHits, PlanMisses int64
}

// Stats never waits for the start.
func (e *Engine) Stats() Stats {
	stats := Stats{
		Running: int(e.running.Load()), Waiting: int(e.waiting.count.Load()),
		PlanHits: e.hits.Load(), PlanMisses: e.misses.Load(),
	}
	stats.Plans, stats.PlanBytes = e.cache.Plans()
	stats.Tensors, stats.Sessions = e.store.Counts()
	return stats
}
