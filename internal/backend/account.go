package backend

import (
	"sync"

	"github.com/tensord/tensord/internal/fault"
)

// Account counts one device's memory against its limit.
type Account struct {
	device string
	limit  int

	mu         sync.Mutex
	used, kept int
}

// NewAccount returns an empty account for a device's id.
func NewAccount(device string, limit int) *Account { return &Account{device: device, limit: limit} }

// Usage returns the bytes in use, those of them that are kept, and the limit.
func (a *Account) Usage() (used, kept, limit int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.used, a.kept, a.limit
}

// Reserve counts size more bytes. It fails with Busy if they would fit once the
// requests in flight have ended, and else with OutOfMemory.
func (a *Account) Reserve(size int) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case size > a.limit-a.kept:
		return fault.Errorf(fault.OutOfMemory, "%d bytes are needed on %s, which has %d free under its memory limit of %d; "+
			"delete a tensor, choose another device or raise --memory-limit", size, a.device, a.limit-a.kept, a.limit)
	case size > a.limit-a.used:
		return fault.Errorf(fault.Busy, "%d bytes are needed on %s, where requests in flight leave %d free under the memory limit; "+
			"try again shortly", size, a.device, a.limit-a.used)
	}
	a.used += size
	return nil
}

// Release gives back reserved bytes.
func (a *Account) Release(size int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.used -= size
}

func (a *Account) keep(size int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.kept += size
}
