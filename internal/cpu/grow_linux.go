package cpu

import (
	"golang.org/x/sys/unix"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
)

// AllocGrowable implements backend.Grower. Addresses beyond the buffer's size have no memory behind them.
func (b *Backend) AllocGrowable(size, reach int) (*backend.Buffer, error) {
	return backend.NewBuffer(b.account, size, func(buffer *backend.Buffer) (func(), error) {
		b.arenas.makeRoom()
		bytes, err := unix.Mmap(-1, 0, reach, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
		if err != nil {
			return nil, err
		}
		_ = unix.Madvise(bytes, unix.MADV_HUGEPAGE) // a hint, which kernels may refuse
		free := func() { _ = unix.Munmap(bytes) }
		grow := func(size int) error {
			if err := unix.Mprotect(bytes[:size], unix.PROT_READ|unix.PROT_WRITE); err != nil {
				return fault.Errorf(fault.OutOfMemory, "the system refused %d bytes (%w); delete a tensor or lower --memory-limit", size, err)
			}
			return nil
		}
		if err := grow(size); err != nil {
			free()
			return nil, err
		}
		buffer.Host = bytes
		buffer.SetGrowth(reach, grow)
		return free, nil
	})
}
