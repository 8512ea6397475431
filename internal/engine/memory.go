package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/tensord/tensord/events"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/residency"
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
	waiting *waitCount
	maxWait time.Duration
	hub     *events.Hub
}

// memoryWait is a request's place in the queues for memory.
type memoryWait struct {
	// waiter is nil until the request has lacked memory, and account is then the one that it waits at.
	waiter  *backend.Waiter
	account *backend.Account
	// needs is what the latest try wanted of its device in all.
	needs int
}

// admit refuses a run that cannot fit beside its plan's weights, and sends a large one to the queue behind those that wait.
func (w *memoryWait) admit(d *device, bytes int, p *residency.Plan) error {
	if err := cmp.Or(checkFits(d, bytes), p.CheckFits(bytes)); err != nil {
		return err
	}
	w.needs = bytes
	if account := d.Memory(); w.waiter == nil && account.MustQueue(bytes) {
		return &fault.Error{Code: fault.Busy, Err: &backend.Shortage{Account: account, Size: bytes}}
	}
	return nil
}

// done gives up the memory that the queue has promised.
func (w *memoryWait) done() {
	if w.waiter != nil {
		w.waiter.Promise(0)
	}
}

// retry calls try until it no longer lacks memory that requests in flight hold. A try
// that fails holds nothing afterwards, so no two requests wait for each other.
func (g *memoryGuard) retry(ctx context.Context, d *device, report *Report, w *memoryWait, try func() error) error {
	defer w.done()
	err := try()
	for end := time.Now().Add(g.maxWait); err != nil && !isFinal(err); {
		short, ok := errors.AsType[*backend.Shortage](err)
		if !ok || w.waiter != nil && time.Now().After(end) {
			break
		}
		err = g.wait(ctx, d, report, w, short)
		if err != nil {
			break
		}
		err = try()
	}
	if code := fault.CodeOf(err); code == fault.OutOfMemory || code == fault.Busy && errors.As(err, new(*backend.Shortage)) {
		g.announceShortage(d, err)
	}
	return err
}

func (g *memoryGuard) wait(ctx context.Context, d *device, report *Report, w *memoryWait, short *backend.Shortage) error {
	done, err := g.waiting.enter()
	if err != nil {
		return err
	}
	defer done()
	defer report.countQueue(time.Now())
	w.done()
	if w.account == short.Account {
		time.Sleep(time.Millisecond) // it had what it waited for and still lacked some, so it must not spin
	} else {
		w.waiter, w.account = short.Account.NewWaiter(g.maxWait), short.Account
	}
	size := short.Size
	if short.Account == d.Memory() {
		size = max(size, w.needs)
	}
	return w.waiter.Wait(ctx, size)
}

// checkFits refuses a run whose parts together exceed what no stored tensor or
// pinned model holds. Asked for one by one, they would seem to be waiting for each other.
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
		g.announcePressure(d, fmt.Sprintf("tensors and pinned models hold %d bytes on %s, over 90%% of its memory limit of %d", kept, d.id, limit))
	}
}

// residencyChanged publishes a load or an eviction.
func (g *memoryGuard) residencyChanged(c residency.Change) {
	data := map[string]any{"action": "evicted", "name": c.Model.Name, "version": c.Model.Version, "bytes": c.Bytes}
	message := "model " + c.Model.Name + " was evicted from " + c.Device.ID
	if c.Cause == residency.Loaded {
		data["action"], data["seconds"] = "loaded", c.Took.Seconds()
		message = "model " + c.Model.Name + " was loaded on " + c.Device.ID
	} else {
		data["reason"] = string(c.Cause)
	}
	g.hub.Publish(events.Event{Type: events.TypeResidency, Device: c.Device.ID, UUID: c.Device.UUID, Message: message, Data: data})
}
