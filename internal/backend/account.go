package backend

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tensord/tensord/internal/fault"
)

// Account counts one device's memory against its limit.
//
// Kept memory, such as a stored tensor's, stays until someone deletes it. The
// rest comes back by itself: a request ends, or a Reclaimer frees what can be rebuilt.
type Account struct {
	device string
	limit  int

	// reclaiming keeps two callers from each freeing memory for one shortage. It is taken before mu.
	reclaiming sync.Mutex
	reclaimers []*Reclaimer

	mu         sync.Mutex
	used, kept int
	// waiters are in the order of service. promised is what those that have been served are about to reserve.
	waiters  []*Waiter
	promised int
	servedAt time.Time

	waiting  atomic.Int64
	arrivals atomic.Uint64
}

// Reclaimer frees about so many bytes of what can be rebuilt, and reports whether it freed any. It must not reserve.
// If the caller is waiting, it may instead arrange for memory to come free soon, and then call Wake.
type Reclaimer func(lacking int, waiting bool) (freed bool)

// Shortage is the cause of a Busy error from an account.
type Shortage struct {
	Account    *Account
	Size, Free int
}

func (s *Shortage) Error() string {
	return fmt.Sprintf("%d bytes are needed on %s, where requests in flight leave %d free under the memory limit; try again shortly",
		s.Size, s.Account.device, s.Free)
}

// NewAccount returns an empty account for a device's id.
func NewAccount(device string, limit int) *Account { return &Account{device: device, limit: limit} }

// AddReclaimer adds one that is asked after those before it.
func (a *Account) AddReclaimer(r Reclaimer) {
	a.reclaiming.Lock()
	defer a.reclaiming.Unlock()
	a.reclaimers = append(a.reclaimers, &r)
}

// ReclaimFirst adds one that is asked before the others, until remove is called.
func (a *Account) ReclaimFirst(r Reclaimer) (remove func()) {
	a.reclaiming.Lock()
	defer a.reclaiming.Unlock()
	a.reclaimers = slices.Insert(a.reclaimers, 0, &r)
	return func() {
		a.reclaiming.Lock()
		defer a.reclaiming.Unlock()
		a.reclaimers = slices.DeleteFunc(a.reclaimers, func(other *Reclaimer) bool { return other == &r })
	}
}

// Usage returns the bytes in use, those of them that are kept, and the limit.
func (a *Account) Usage() (used, kept, limit int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.used, a.kept, a.limit
}

// Reserve counts size more bytes, for which it reclaims what is idle, and never waits. It
// fails with Busy if they would fit once the requests in flight have ended, and else with OutOfMemory.
func (a *Account) Reserve(size int) error {
	err := a.reserve(size)
	for again := true; again && err != nil && fault.CodeOf(err) == fault.Busy; {
		again = a.reclaim(size, false)
		err = a.reserve(size)
	}
	return err
}

func (a *Account) reserve(size int) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if size > 0 && size > a.limit-a.used {
		return a.refusal(size)
	}
	a.used += size
	return nil
}

// refusal needs the lock.
func (a *Account) refusal(size int) error {
	if size > a.limit-a.kept {
		return fault.Errorf(fault.OutOfMemory, "%d bytes are needed on %s, which has %d free under its memory limit of %d; "+
			"delete a tensor, choose another device or raise --memory-limit", size, a.device, a.limit-a.kept, a.limit)
	}
	return &fault.Error{Code: fault.Busy, Err: &Shortage{Account: a, Size: size, Free: max(a.limit-a.used, 0)}}
}

// reclaim tries to leave so many bytes free, and reports whether it freed any.
func (a *Account) reclaim(free int, waiting bool) (freed bool) {
	a.reclaiming.Lock()
	defer a.reclaiming.Unlock()
	for _, r := range a.reclaimers {
		used, _, limit := a.Usage()
		if used+free > limit && (*r)(used+free-limit, waiting) {
			freed = true
		}
	}
	return freed
}

// Charge counts memory that is already taken, even beyond the limit. The next reservation reclaims the excess.
func (a *Account) Charge(size int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.used += size
}

// Release gives back reserved or charged bytes.
func (a *Account) Release(size int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.used -= size
	if size > 0 {
		a.wakeFirst()
	}
}

// Keep counts so many of the bytes in use as kept, or if negative as no longer kept.
func (a *Account) Keep(size int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.kept += size
}
