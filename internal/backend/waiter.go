package backend

import (
	"context"
	"slices"
	"time"

	"github.com/tensord/tensord/internal/fault"
)

// The first waiter may need memory that those behind it hold. So when it has made no progress for
// a while, any that fit may pass. The while doubles, so that it also outlasts long runs.
const firstPass, longestPass = 50 * time.Millisecond, 2 * time.Second

// Waiter is one request's place in an account's queue, which it keeps from one Wait to the next.
type Waiter struct {
	account *Account
	arrival uint64
	maxWait time.Duration
	wake    chan struct{}

	// These are under the account's lock.
	promised int
	mayPass  bool
	// large is false for a wait so small that it goes before the others, whom it hardly delays.
	large bool
}

// NewWaiter returns a place behind all earlier ones. A Wait gives up once the queue has not moved for maxWait.
func (a *Account) NewWaiter(maxWait time.Duration) *Waiter {
	return &Waiter{account: a, arrival: a.arrivals.Add(1), maxWait: maxWait, wake: make(chan struct{}, 1)}
}

// Beside returns another waiter with the same place, for another goroutine of the request.
func (w *Waiter) Beside() *Waiter {
	return &Waiter{account: w.account, arrival: w.arrival, maxWait: w.maxWait, wake: make(chan struct{}, 1)}
}

// Await is Reserve that waits for its turn where Reserve would be Busy.
func (a *Account) Await(ctx context.Context, size int, maxWait time.Duration) error {
	if !a.MustQueue(size) {
		if err := a.Reserve(size); fault.CodeOf(err) != fault.Busy {
			return err
		}
	}
	w := a.NewWaiter(maxWait)
	defer w.Promise(0)
	for {
		if err := w.Wait(ctx, size); err != nil {
			return err
		}
		if err := a.Reserve(size); fault.CodeOf(err) != fault.Busy {
			return err
		}
	}
}

// HasWaiters never blocks.
func (a *Account) HasWaiters() bool { return a.waiting.Load() > 0 }

// MustQueue reports whether a request that has not waited yet should, for size bytes. Small ones pass the queue if they fit.
func (a *Account) MustQueue(size int) bool { return size > a.limit/8 && a.HasWaiters() }

// Wake tells the queue that there may be more to reclaim.
func (a *Account) Wake() {
	if a.HasWaiters() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.wakeFirst()
	}
}

func (a *Account) wakeFirst() {
	if len(a.waiters) > 0 {
		a.waiters[0].signal()
	}
}

func (w *Waiter) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// Promise sets how many free bytes the other waiters leave to this one. It must end at 0.
func (w *Waiter) Promise(size int) {
	a := w.account
	a.mu.Lock()
	defer a.mu.Unlock()
	a.promised += size - w.promised
	w.promised = size
	a.wakeFirst()
}

// Wait returns when it is the waiter's turn and size bytes are free, which are then promised to it.
// It reserves nothing, and a request that does not queue may still take them. It fails as Reserve does.
func (w *Waiter) Wait(ctx context.Context, size int) error {
	w.enter(size)
	defer w.leave()
	since, pass := time.Now(), firstPass
	timer := time.NewTimer(min(pass, w.maxWait))
	defer timer.Stop()
	for {
		if w.hasTurn() {
			err := w.claim(size)
			if fault.CodeOf(err) != fault.Busy {
				return err
			}
		}
		select {
		case <-w.wake:
		case <-ctx.Done():
			return ctx.Err()
		case <-timer.C:
			left, err := w.stalled(since, size)
			if err != nil {
				return err
			}
			pass = min(2*pass, longestPass)
			timer.Reset(min(pass, left))
		}
	}
}

func (w *Waiter) enter(size int) {
	w.Promise(0)
	a := w.account
	a.mu.Lock()
	defer a.mu.Unlock()
	w.large = size > a.limit/64
	at := slices.IndexFunc(a.waiters, func(other *Waiter) bool {
		return other.large && !w.large || other.large == w.large && other.arrival > w.arrival
	})
	if at < 0 {
		at = len(a.waiters)
	}
	a.waiters = slices.Insert(a.waiters, at, w)
	a.waiting.Add(1)
}

func (w *Waiter) leave() {
	a := w.account
	a.mu.Lock()
	defer a.mu.Unlock()
	at := slices.Index(a.waiters, w)
	if at == 0 && w.promised > 0 && (w.large || len(a.waiters) == 1 || !a.waiters[1].large) {
		a.servedAt = time.Now()
	}
	a.waiters = slices.Delete(a.waiters, at, at+1)
	a.waiting.Add(-1)
	a.wakeFirst()
}

func (w *Waiter) hasTurn() bool {
	w.account.mu.Lock()
	defer w.account.mu.Unlock()
	turn := w.mayPass || w.account.waiters[0] == w
	w.mayPass = false
	return turn
}

// claim has size bytes promised to the waiter, if they are free or can be reclaimed.
func (w *Waiter) claim(size int) error {
	a := w.account
	for again := true; ; {
		a.mu.Lock()
		wanted := size + a.promised
		if wanted <= a.limit-a.used {
			a.promised, w.promised = wanted, size
			a.mu.Unlock()
			return nil
		}
		err, possible := a.refusal(size), wanted <= a.limit-a.kept
		a.mu.Unlock()
		if !again || !possible {
			return err
		}
		again = a.reclaim(wanted, true)
	}
}

// stalled lets others pass the first waiter, and returns how much longer this one may wait.
func (w *Waiter) stalled(since time.Time, size int) (left time.Duration, err error) {
	a := w.account
	a.mu.Lock()
	defer a.mu.Unlock()
	still := min(time.Since(since), time.Since(a.servedAt))
	if still >= w.maxWait {
		return 0, a.refusal(size)
	}
	if a.waiters[0] == w && still >= firstPass {
		for _, other := range a.waiters[1:] {
			other.mayPass = true
			other.signal()
		}
	}
	return w.maxWait - still, nil
}
