// Package team spreads the items of a job over the processor's cores.
//
// The goroutine that runs a plan works on its own jobs, and helpers join it
// while cores are free. Between the steps of a plan helpers spin, since waking
// a thread takes longer than many steps do; soon after the last one they sleep.
package team

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tensord/tensord/internal/cpu/vec"
)

// These are how long a thread spins for work, or for others to finish theirs,
// before it sleeps: while a run is in progress, and when none is.
const (
	busyPatience = 2 * time.Millisecond
	idlePatience = 200 * time.Microsecond
)

// Team is a set of helpers. It is safe for concurrent use.
type Team struct {
	threads int
	// offers holds the runs whose current job has items to give away.
	offers []atomic.Pointer[Run]
	// running counts the runs, each of which takes a core from the helpers.
	running  atomic.Int32
	sleepers []sleeper
	closed   chan struct{}
	helpers  sync.WaitGroup
	spare    sync.Pool
}

type sleeper struct {
	asleep atomic.Bool
	wake   chan struct{}
}

// New starts a team that keeps up to the given number of threads busy.
func New(threads int) *Team {
	t := &Team{
		threads: threads, offers: make([]atomic.Pointer[Run], threads-1),
		sleepers: make([]sleeper, threads-1), closed: make(chan struct{}),
	}
	for rank := range t.sleepers {
		t.sleepers[rank].wake = make(chan struct{}, 1)
		t.helpers.Go(func() { t.help(rank) })
	}
	return t
}

// Close ends the helpers. Runs go on without them.
func (t *Team) Close() {
	close(t.closed)
	t.helpers.Wait()
}

// wanted returns the number of helpers that have a core.
func (t *Team) wanted() int { return t.threads - max(int(t.running.Load()), 1) }

func (t *Team) help(rank int) {
	var w Worker
	self := &t.sleepers[rank]
	for {
		found := func() bool { return t.visit(&w, rank) }
		if rank < t.wanted() && t.spin(func() bool { return found() || rank >= t.wanted() }) {
			continue
		}
		w.forget()
		self.asleep.Store(true)
		if found() { // a job that was offered just now has not woken this helper
			self.asleep.Store(false)
			continue
		}
		select {
		case <-self.wake:
		case <-t.closed:
			return
		}
	}
}

// visit works on one offered job, and reports whether there was any.
func (t *Team) visit(w *Worker, rank int) bool {
	for i := range t.offers {
		if r := t.offers[(rank+i)%len(t.offers)].Load(); r != nil && rank < t.wanted() && r.assist(w, rank) {
			return true
		}
	}
	return false
}

// offer shows a run's job to the helpers, and returns the place to withdraw it from, or nil if no core is free.
func (t *Team) offer(r *Run, items int) *atomic.Pointer[Run] {
	wanted := t.wanted()
	for i := 0; wanted > 0 && i < len(t.offers); i++ {
		if !t.offers[i].CompareAndSwap(nil, r) {
			continue
		}
		for rank := range min(wanted, (items-1)*int(t.running.Load())) {
			if s := &t.sleepers[rank]; s.asleep.Load() && s.asleep.CompareAndSwap(true, false) {
				signal(s.wake)
				// The helper is now next in this thread's queue, where other threads are slow to steal it.
				runtime.Gosched()
			}
		}
		return &t.offers[i]
	}
	return nil
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// spin waits for done to hold, and reports whether it did before patience ran out.
func (t *Team) spin(done func() bool) bool {
	const pausesPerYield = 256
	var start time.Time
	for {
		for range pausesPerYield {
			if done() {
				return true
			}
			vec.Pause()
		}
		if start.IsZero() {
			start = time.Now()
		}
		switch waited := time.Since(start); {
		case waited > busyPatience, waited > idlePatience && t.running.Load() == 0:
			return false
		case waited > idlePatience: // on a busy machine, the thread that is awaited may be queued on this very core
			yieldCore()
		}
		runtime.Gosched()
	}
}
