package gpu

import (
	"slices"
	"sync"

	"github.com/tensord/tensord/cuda/internal/driver"
	"github.com/tensord/tensord/internal/backend"
)

// Bounds on the spare blocks.
const (
	mostSpares     = 16
	mostSpareBytes = 32 << 20 // of one
)

// spares holds the blocks that were freed last, the newest at the end. A run mostly
// asks for what the run before it freed, and the driver's pool takes microseconds to answer.
type spares struct {
	mu     sync.Mutex
	blocks []block
}

type block struct {
	address uintptr
	size    int
}

// take returns 0 if no block has the size.
func (s *spares) take(size int) uintptr {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, b := range slices.Backward(s.blocks) {
		if b.size == size {
			s.blocks = slices.Delete(s.blocks, i, i+1)
			return b.address
		}
	}
	return 0
}

// keep returns the address of a block that is to be freed in its place, or 0.
func (s *spares) keep(b block) (dropped uintptr) {
	if b.size > mostSpareBytes {
		return b.address
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.blocks = append(s.blocks, b); len(s.blocks) > mostSpares {
		dropped = s.blocks[0].address
		s.blocks = slices.Delete(s.blocks, 0, 1)
	}
	return dropped
}

func (d *device) dropSpares() {
	d.spares.mu.Lock()
	blocks := d.spares.blocks
	d.spares.blocks = nil
	d.spares.mu.Unlock()
	for _, b := range blocks {
		d.report(d.pool.Free(b.address))
	}
}

func (d *device) Alloc(size int) (*backend.Buffer, error) {
	if err := d.Fault(); err != nil {
		return nil, err
	}
	return backend.NewBuffer(d.account, size, func(b *backend.Buffer) (_ func(), err error) {
		address := d.spares.take(size)
		if address == 0 {
			address, err = d.allocate(size)
		}
		b.Address = address
		return func() {
			if dropped := d.spares.keep(block{address, size}); dropped != 0 {
				d.report(d.pool.Free(dropped))
			}
		}, d.classify(err)
	})
}

// allocate takes memory that the account has been asked for already.
func (d *device) allocate(size int) (uintptr, error) {
	address, err := d.pool.Alloc(max(size, 1))
	if !driver.IsOutOfMemory(err) {
		return address, err
	}
	if err := d.giveBackIdle(); err != nil {
		return 0, err
	}
	return d.pool.Alloc(max(size, 1))
}

// giveBackIdle returns to the system all memory that is only kept for later.
func (d *device) giveBackIdle() error {
	d.lanes.dropIdleArenas()
	d.dropSpares()
	return d.pool.Trim()
}
