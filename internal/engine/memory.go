package engine

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/tensord/tensord/events"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/store"
)

// withMemory calls try until it no longer lacks memory that can be had: that of
// cached plans, and that of requests in flight. A try that fails holds nothing
// afterwards, so no two requests wait for each other.
func (e *Engine) withMemory(ctx context.Context, d *device, report *Report, try func() error) error {
	lacks := func(err error, code fault.Code) bool {
		_, final := errors.AsType[finalError](err)
		return !final && fault.CodeOf(err) == code
	}
	err := try()
	if err == nil {
		return nil
	}
	if lacks(err, fault.OutOfMemory) && e.cache.dropWeighty(d) {
		err = try()
	}
	if lacks(err, fault.Busy) {
		done, full := e.Enqueue()
		if full != nil {
			return full
		}
		defer done()
		end := time.Now().Add(e.limits.MemoryWait)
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
		e.announceShortage(d, err)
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

// reserveHost counts host memory that the current attempt is about to allocate.
func (j *job) reserveHost(bytes int) error {
	j.hostUsed += bytes
	more := j.hostUsed - j.hostReserved // an earlier attempt's share is used again
	if more <= 0 {
		return nil
	}
	var err error
	if j.options.Reserve != nil {
		err = j.options.Reserve(more)
	} else if err = checkFits(j.cpu, j.hostUsed); err == nil {
		if err = j.cpu.Memory().Reserve(more); fault.CodeOf(err) == fault.Busy {
			return err
		}
	}
	if err != nil {
		return finalError{err}
	}
	j.hostReserved += more
	return nil
}

// pressure remembers what subscribers have heard of a device's memory.
type pressure struct {
	high      atomic.Bool
	refusedAt atomic.Int64 // in seconds
}

func (e *Engine) announceShortage(d *device, err error) {
	if now := time.Now().Unix(); d.pressure.refusedAt.Swap(now) != now {
		e.announcePressure(d, err.Error())
	}
}

func (e *Engine) announcePressure(d *device, message string) {
	used, _, limit := d.Memory().Usage()
	e.config.Hub.Publish(events.Event{
		Type: events.TypeMemoryPressure, Severity: events.Warning, Device: d.id, UUID: d.Device().UUID, Message: message,
		Data: map[string]any{"used_bytes": used, "limit_bytes": limit},
	})
}

// tensorChanged publishes a change of the store, and warns once when a device gets nearly full.
func (e *Engine) tensorChanged(action store.Action, info store.Info) {
	if e.config.Hub == nil {
		return
	}
	e.config.Hub.Publish(events.Event{
		Type: events.TypeTensor, Device: info.Device, Message: "tensor " + info.Name + " " + string(action),
		Data: map[string]any{"action": string(action), "name": info.Name, "version": info.Version, "bytes": info.Bytes},
	})
	d := e.deviceByID(info.Device)
	if d == nil {
		return
	}
	switch _, kept, limit := d.Memory().Usage(); {
	case kept < limit/10*8: // well below the mark, so that hovering there is one event
		d.pressure.high.Store(false)
	case kept >= limit/10*9 && !d.pressure.high.Swap(true):
		e.announcePressure(d, fmt.Sprintf("tensors and weights hold %d bytes on %s, over 90%% of its memory limit of %d", kept, d.id, limit))
	}
}
