package service

import (
	"runtime/debug"

	"github.com/tensord/tensord/internal/fault"
)

// littleMemory is what any number of requests may hold while they wait for more.
const littleMemory = 1 << 20

// Reserve counts size more bytes of host memory for the request, until Release
// or its end. If others in flight hold the memory, it waits for Limits.MemoryWait.
func (sc *Scope) Reserve(size int) error {
	err := sc.service.HostMemory.Reserve(size)
	if fault.CodeOf(err) == fault.Busy {
		err = sc.awaitMemory(size, err)
	}
	if err == nil {
		sc.held += size
	}
	return err
}

func (sc *Scope) awaitMemory(size int, busy error) error {
	s := sc.service
	if _, kept, limit := s.HostMemory.Usage(); sc.held+size > limit-kept {
		return fault.Errorf(fault.OutOfMemory, "the request needs %d bytes of host memory, and %d are free under the limit of %d (--memory-limit); "+
			"send large tensors as npy or safetensors, which are not held whole", sc.held+size, limit-kept, limit)
	}
	// Requests that each hold much and wait for more would wait for each other. So one
	// may, and the rest are turned away, which frees what it needs.
	if sc.held > littleMemory {
		if !s.largeWaiter.TryLock() {
			return busy
		}
		defer s.largeWaiter.Unlock()
	}
	return s.HostMemory.Await(sc.ctx, size, s.Limits.MemoryWait)
}

// Release gives back bytes that the request has reserved and no longer uses.
func (sc *Scope) Release(size int) {
	if size >= littleMemory {
		sc.service.countGarbage(size)
	}
	if size > 0 {
		sc.held -= size
		sc.service.HostMemory.Release(size)
	}
}

// countGarbage keeps what the account has forgotten, but the collector has not
// yet freed, to an eighth of the limit. Left alone it could double the process.
func (s *Service) countGarbage(size int) {
	_, _, limit := s.HostMemory.Usage()
	if s.garbage.Add(int64(size)) > int64(max(limit/8, 16<<20)) {
		s.garbage.Store(0)
		debug.FreeOSMemory()
	}
}

// ReleaseAll gives back all that the request has reserved.
func (sc *Scope) ReleaseAll() { sc.Release(sc.held) }
