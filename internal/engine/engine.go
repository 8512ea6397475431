// Package engine serves requests: it binds their names, chooses a device and
// says why, finds or compiles their plans, runs them and commits their stores.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ops"
	"github.com/tensord/tensord/internal/store"
)

// Engine is safe for concurrent use. Its errors carry a fault.Code, unless they are its own fault.
type Engine struct {
	config Config
	limits Limits
	store  *store.Store
	models atomic.Pointer[Models]
	onHost func(op string) bool // nil without Config.CPUOps
	cpu    *device
	cache  planCache
	speeds speeds

	foresight foresight

	// opened is closed once gpus and noGPU are set, and started once startErr is.
	opened, started chan struct{}
	gpus            []*device
	noGPU           error
	startErr        error

	waiting, running, hits, misses atomic.Int64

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
	e := &Engine{config: config, limits: config.Limits.filled(), opened: make(chan struct{}), started: make(chan struct{})}
	_, err := backend.ParsePrecision(string(config.Precision))
	if err := errors.Join(err, CheckDevice(config.Device), e.keepOnHost(config.CPUOps)); err != nil {
		return nil, err
	}
	e.cpu = newDevice(config.CPU, nil)
	e.cache.limit = e.limits.Plans
	e.foresight.turn, e.foresight.models = make(turn, 1), map[*Model]*outlook{}
	e.store, err = store.Open(store.Config{
		DataDir: config.DataDir, ReadOnly: config.ReadOnly, Log: config.Log,
		MaxTensors: e.limits.Tensors, MaxSessions: e.limits.Sessions, SessionIdle: e.limits.SessionIdle,
		OnChange: e.tensorChanged, Enqueue: e.Enqueue,
	})
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	e.stop = stop
	e.background.Go(func() {
		e.openGPUs()
		close(e.opened)
		e.startErr = e.loadTensors(ctx)
		close(e.started)
	})
	return e, nil
}

func (e *Engine) keepOnHost(names []string) error {
	kept, err := ops.Select(names)
	if err != nil {
		return fmt.Errorf("--cpu-ops: %w", err)
	}
	if len(kept) > 0 {
		e.onHost = func(op string) bool { return kept[op] }
	}
	return nil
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
		e.foresight.stop(func(*Model) bool { return true })
		e.cache.clear()
		err = e.store.Close()
		for _, d := range e.gpus {
			err = errors.Join(err, d.Close())
		}
		err = errors.Join(err, e.cpu.Close())
	})
	return err
}

// SetModels says where model steps find their models.
func (e *Engine) SetModels(models Models) { e.models.Store(&models) }

// Forget drops the plans that hold a model, and with them its weights on every
// device. The caller knows that no request uses the model any more.
func (e *Engine) Forget(model *Model) {
	e.foresight.stop(func(m *Model) bool { return m == model })
	e.cache.forget(model)
}

// Store returns the engine's store, which also persists models.
func (e *Engine) Store() *store.Store { return e.store }

// Limits returns the limits in effect.
func (e *Engine) Limits() Limits { return e.limits }

// Defaults returns the placement and the precision of a request that gives none.
func (e *Engine) Defaults() (Placement, backend.Precision) {
	return e.config.Placement, e.config.Precision
}

// Enqueue counts a request that starts to wait, until done is called. At the limit it fails with fault.Busy.
func (e *Engine) Enqueue() (done func(), err error) {
	if e.waiting.Add(1) > int64(e.limits.Waiting) {
		e.waiting.Add(-1)
		return nil, fault.Errorf(fault.Busy, "%d requests are waiting already, which is the limit (--max-waiting); try again shortly", e.limits.Waiting)
	}
	return func() { e.waiting.Add(-1) }, nil
}

// Stats are an engine's gauges and counters.
type Stats struct {
	Tensors, Sessions int
	// Running counts the runs in flight, Waiting ones included.
	Running, Waiting int
	// Plans is the number that are cached. Each run that got as far as a plan is a hit or a miss.
	Plans                int
	PlanHits, PlanMisses int64
}

// Stats never waits for the start.
func (e *Engine) Stats() Stats {
	stats := Stats{
		Running: int(e.running.Load()), Waiting: int(e.waiting.Load()),
		Plans: e.cache.programCount(), PlanHits: e.hits.Load(), PlanMisses: e.misses.Load(),
	}
	stats.Tensors, stats.Sessions = e.store.Counts()
	return stats
}
