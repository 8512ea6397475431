package engine

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/tensord/tensord/events"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/store"
)

// waitCount counts the requests that wait for a device, a name or memory.
type waitCount struct {
	limit int
	count atomic.Int64
}

func (w *waitCount) enter() (done func(), err error) {
	if w.count.Add(1) > int64(w.limit) {
		w.count.Add(-1)
		return nil, fault.Errorf(fault.Busy, "%d requests are waiting already, which is the limit (--max-waiting); try again shortly", w.limit)
	}
	return func() { w.count.Add(-1) }, nil
}

// memoryGuard deals with a device that lacks memory, and tells subscribers.
type memoryGuard struct {
	devices *deviceSet
	cache   *planCache
	waiting *waitCount
	maxWait time.Duration
	hub     *events.Hub
}

// retry calls try until it no longer lacks memory that can be had: that of
// cached plans, and that of requests in flight. A try that fails holds nothing
// afterwards, so no two requests wait for each other.
func (g *memoryGuard) retry(ctx context.Context, d *device, report *Report, try func() error) error {
	lacks := func(err error, code fault.Code) bool { return !isFinal(err) && fault.CodeOf(err) == code }
	err := try()
	if err == nil {
		return nil
	}
	if lacks(err, fault.OutOfMemory) && g.cache.dropRunWeights(d) {
		err = try()
	}
	if lacks(err, fault.Busy) {
		done, full := g.waiting.enter()
		if full != nil {
			return full
		}
		defer done()
		end := time.Now().Add(g.maxWait)
		for pause := time.Millisecond; lacks(err, fault.Busy) && time.Now().Before(end); pause = min(2*pause, 50*time.Millisecond) {
			start := time.Now()
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(pause/2 + rand.N(pause)): // at random, so that rivals fall out of step
			}
			report.Queue += time.Since(start)
			err = try()
		}
	}
	if lacks(err, fault.OutOfMemory) || lacks(err, fault.Busy) {
		g.announceShortage(d, err)
	}
	return err
}

// checkFits refuses a run whose parts together exceed what no stored tensor or
// weight holds. Asked for one by one, they would seem to be waiting for each other.
func checkFits(d *device, bytes int) error {
	if _, kept, limit := d.Memory().Usage(); bytes > limit-kept {
		return fault.Errorf(fault.OutOfMemory, "the run needs %d bytes on %s, which has %d free under its memory limit of %d; "+
			"delete a tensor, choose another device or raise --memory-limit", bytes, d.id, limit-kept, limit)
	}
	return nil
}

// hostMemory counts the host memory of a job's decoded inputs and fetched outputs.
type hostMemory struct {
	cpu *device
	// caller, if set, counts it in place of the CPU's account.
	caller         func(bytes int) error
	used, reserved int
}

// reserve counts what the current attempt is about to allocate.
func (h *hostMemory) reserve(bytes int) error {
	h.used += bytes
	more := h.used - h.reserved // an earlier attempt's share is used again
	if more <= 0 {
		return nil
	}
	if h.caller != nil {
		if err := h.caller(more); err != nil {
			return finalError{err}
		}
	} else if err := checkFits(h.cpu, h.used); err != nil {
		return finalError{err}
	} else if err := h.cpu.Memory().Reserve(more); err != nil {
		return err
	}
	h.reserved += more
	return nil
}

func (h *hostMemory) release() {
	if h.caller == nil && h.reserved > 0 {
		h.cpu.Memory().Release(h.reserved)
	}
}

// pressure remembers what subscribers have heard of a device's memory.
type pressure struct {
	high      atomic.Bool
	refusedAt atomic.Int64 // in seconds
}

func (g *memoryGuard) announceShortage(d *device, err error) {
	if now := time.Now().Unix(); d.pressure.refusedAt.Swap(now) != now {
		g.announcePressure(d, err.Error())
	}
}

func (g *memoryGuard) announcePressure(d *device, message string) {
	used, _, limit := d.Memory().Usage()
	g.hub.Publish(events.Event{
		Type: events.TypeMemoryPressure, Severity: events.Warning, Device: d.id, UUID: d.Device().UUID, Message: message,
		Data: map[string]any{"used_bytes": used, "limit_bytes": limit},
	})
}

// tensorChanged publishes a change of the store, and warns once when a device gets nearly full.
func (g *memoryGuard) tensorChanged(action store.Action, info store.Info) {
	if g.hub == nil {
		return
	}
	g.hub.Publish(events.Event{
		Type: events.TypeTensor, Device: info.Device, Message: "tensor " + info.Name + " " + string(action),
		Data: map[string]any{"action": string(action), "name": info.Name, "version": info.Version, "bytes": info.Bytes},
	})
	d := g.devices.byID(info.Device)
	if d == nil {
		return
	}
	switch _, kept, limit := d.Memory().Usage(); {
	case kept < limit/10*8: // well below the mark, so that hovering there is one event
		d.pressure.high.Store(false)
	case kept >= limit/10*9 && !d.pressure.high.Swap(true):
		g.announcePressure(d, fmt.Sprintf("tensors and weights hold %d bytes on %s, over 90%% of its memory limit of %d", kept, d.id, limit))
	}
}
