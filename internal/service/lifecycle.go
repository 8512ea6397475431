package service

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tensord/tensord/internal/fault"
)

// lifecycle is where the server stands between start and exit, and which requests are in flight.
type lifecycle struct {
	started    chan struct{}
	drainBegun chan struct{}
	// closing is closed when subscribers and long polls should end.
	closing   chan struct{}
	closeOnce sync.Once
	draining  atomic.Bool

	inFlight atomic.Int64
	work     atomic.Int64
	// earlyWork counts the work that arrived before draining began.
	earlyWork atomic.Int64
}

func (l *lifecycle) init() {
	l.started, l.drainBegun, l.closing = make(chan struct{}), make(chan struct{}), make(chan struct{})
}

// Started ends the first load: readiness may now hold, and waiting requests go on.
func (l *lifecycle) Started() { close(l.started) }

// notReady returns why the server should get no requests at this stage, or "".
func (l *lifecycle) notReady() string {
	select {
	case <-l.started:
	default:
		return "the server is still loading its tensors and models"
	}
	if l.draining.Load() {
		return "the server is shutting down"
	}
	return ""
}

// Draining reports whether shutdown has begun.
func (l *lifecycle) Draining() bool { return l.draining.Load() }

// Closing is closed when streams and long polls should end.
func (l *lifecycle) Closing() <-chan struct{} { return l.closing }

// InFlight returns the number of open scopes, and how many of them are work.
func (l *lifecycle) InFlight() (all, work int) { return int(l.inFlight.Load()), int(l.work.Load()) }

// counted says which counters a request is in.
type counted struct{ work, early bool }

func (l *lifecycle) enter(isWork bool) counted {
	t := counted{work: isWork, early: isWork && !l.draining.Load()}
	l.count(t, 1)
	return t
}

func (l *lifecycle) leave(t counted) { l.count(t, -1) }

func (l *lifecycle) count(t counted, change int64) {
	l.inFlight.Add(change)
	if t.work {
		l.work.Add(change)
	}
	if t.early {
		l.earlyWork.Add(change)
	}
}

// admit lets work in, unless too much is there already.
func (sc *Scope) admit() error {
	s := sc.service
	if s.work.Load() > int64(s.Limits.Waiting) {
		err := fault.Errorf(fault.Busy, "the limit of %d waiting requests is reached (--max-waiting); try again shortly", s.Limits.Waiting)
		sc.countRefusal(err)
		return err
	}
	select {
	case <-s.started:
		return nil
	default:
	}
	select {
	case <-s.started:
		return nil
	case <-s.drainBegun:
		return errShuttingDown
	case <-sc.ctx.Done():
		return sc.ctx.Err()
	}
}

// Drain fails readiness, and returns once delay has passed and the work that was
// in flight has finished, or ctx has ended. Meanwhile new requests are served,
// since a load balancer sends them until it has seen the probe fail.
func (l *lifecycle) Drain(ctx context.Context, delay time.Duration) {
	if !l.draining.Swap(true) {
		close(l.drainBegun)
	}
	end := time.Now().Add(delay)
	waitFor(ctx, func() bool { return l.earlyWork.Load() == 0 && !time.Now().Before(end) })
}

// Close tells subscribers and long polls to end, and returns once every handler has, or ctx has ended.
func (l *lifecycle) Close(ctx context.Context) {
	l.closeOnce.Do(func() { close(l.closing) })
	waitFor(ctx, func() bool { return l.inFlight.Load() == 0 })
}

// waitFor polls, which keeps locks and signals off the path of every request.
func waitFor(ctx context.Context, done func() bool) {
	for !done() && ctx.Err() == nil {
		time.Sleep(5 * time.Millisecond)
	}
}

// countRefusal shows a refused inference among the model's failures, which is where dashboards look for an overload.
func (sc *Scope) countRefusal(refusal error) {
	if !sc.Infers {
		return
	}
	if v, err := sc.service.Models.Open(sc.Name, sc.Version); err == nil {
		v.CountRefusal(refusal)
		v.Release()
	}
}
