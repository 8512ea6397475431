package handlers

import (
	"runtime/debug"
	"time"

	"github.com/tensord/tensord/internal/fault"
)

// littleMemory is what any number of requests may hold while they wait for more.
const littleMemory = 1 << 20

// reserve counts size more bytes of host memory for the request, until release
// or its end. If others in flight hold the memory, it waits for Limits.MemoryWait.
func (c *call) reserve(size int) error {
	err := c.server.HostMemory.Reserve(size)
	if fault.CodeOf(err) == fault.Busy {
		err = c.awaitMemory(size, err)
	}
	if err == nil {
		c.held += size
	}
	return err
}

func (c *call) awaitMemory(size int, busy error) error {
	s := c.server
	if _, kept, limit := s.HostMemory.Usage(); c.held+size > limit-kept {
		return fault.Errorf(fault.OutOfMemory, "the request needs %d bytes of host memory, and %d are free under the limit of %d (--memory-limit); "+
			"send large tensors as npy or safetensors, which are not held whole", c.held+size, limit-kept, limit)
	}
	// Requests that each hold much and wait for more would wait for each other. So one
	// may, and the rest are turned away, which frees what it needs.
	if c.held > littleMemory {
		if !s.memoryTurn.TryLock() {
			return busy
		}
		defer s.memoryTurn.Unlock()
	}
	end := time.Now().Add(s.Limits.MemoryWait)
	for pause := time.Millisecond; time.Now().Before(end); {
		select {
		case <-c.context().Done():
			return c.context().Err()
		case <-time.After(pause):
		}
		if err := s.HostMemory.Reserve(size); fault.CodeOf(err) != fault.Busy {
			return err
		}
		if c.held <= littleMemory { // the request whose turn it is asks more often
			pause = min(2*pause, 100*time.Millisecond)
		}
	}
	return busy
}

// release gives back bytes that the request has reserved and no longer uses.
func (c *call) release(size int) {
	if size >= littleMemory {
		c.server.countGarbage(size)
	}
	if size > 0 {
		c.held -= size
		c.server.HostMemory.Release(size)
	}
}

// countGarbage keeps what the account has forgotten, but the collector has not
// yet freed, to an eighth of the limit. Left alone it could double the process.
func (s *Server) countGarbage(size int) {
	_, _, limit := s.HostMemory.Usage()
	if s.garbage.Add(int64(size)) > int64(max(limit/8, 16<<20)) {
		s.garbage.Store(0)
		debug.FreeOSMemory()
	}
}

func (c *call) releaseAll() { c.release(c.held) }
