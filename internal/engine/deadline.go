package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// deadline is a context that ends at a run's time limit. It sets a timer only
// when Done is asked for: a timer wakes another thread, which costs a short
// run as much as all the rest, and a GPU's runs poll Err instead.
type deadline struct {
	context.Context
	at time.Time

	arming sync.Once
	timed  atomic.Pointer[context.Context]
	cancel context.CancelFunc
}

func (d *deadline) Deadline() (time.Time, bool) {
	if earlier, has := d.Context.Deadline(); has && earlier.Before(d.at) {
		return earlier, true
	}
	return d.at, true
}

func (d *deadline) arm() context.Context {
	d.arming.Do(func() {
		timed, cancel := context.WithDeadlineCause(d.Context, d.at, errRunTime)
		d.cancel = cancel
		d.timed.Store(&timed)
	})
	return *d.timed.Load()
}

func (d *deadline) Done() <-chan struct{} { return d.arm().Done() }

func (d *deadline) Err() error {
	if d.timed.Load() == nil && d.Context.Err() == nil && time.Until(d.at) > 0 {
		return nil
	}
	return d.arm().Err()
}

// Value lets the context package find the timed context, for its cause and to hang children on.
func (d *deadline) Value(key any) any {
	if timed := d.timed.Load(); timed != nil {
		return (*timed).Value(key)
	}
	return d.Context.Value(key)
}

// stop frees the timer, if there is one.
func (d *deadline) stop() {
	if d.timed.Load() != nil {
		d.cancel()
	}
}
