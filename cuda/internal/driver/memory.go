package driver

import (
	"math"
	"unsafe"
)

const poolReleaseThreshold = 4 // CU_MEMPOOL_ATTR_RELEASE_THRESHOLD

// FreeMemory returns the bytes that the GPU has free.
func (c *Context) FreeMemory() (int, error) {
	var free, total int
	err := c.call(c.driver.memoryInfo, uintptr(unsafe.Pointer(&free)), uintptr(unsafe.Pointer(&total)))
	return free, err
}

// Pool allocates device memory and keeps what is freed, since a plain free waits for the whole GPU.
type Pool struct {
	context *Context
	handle  uintptr // 0 on a GPU without pools
	stream  Stream  // it carries nothing but allocations and frees
}

// NewPool returns the GPU's pool.
func (c *Context) NewPool() (*Pool, error) {
	p := &Pool{context: c}
	if !c.memoryPools {
		return p, nil
	}
	if err := c.call(c.driver.defaultPool, uintptr(unsafe.Pointer(&p.handle)), c.device); err != nil {
		return nil, err
	}
	keepAll := uint64(math.MaxUint64)
	err := c.call(c.driver.setPoolAttribute, p.handle, poolReleaseThreshold, uintptr(unsafe.Pointer(&keepAll)))
	if err == nil {
		p.stream, err = c.NewStream()
	}
	return p, err
}

// Alloc returns memory that any stream may use at once.
func (p *Pool) Alloc(size int) (address uintptr, err error) {
	c := p.context
	if p.handle == 0 {
		err = c.call(c.driver.alloc, uintptr(unsafe.Pointer(&address)), uintptr(size))
		return address, err
	}
	if err := c.call(c.driver.allocAsync, uintptr(unsafe.Pointer(&address)), uintptr(size), uintptr(p.stream)); err != nil {
		return 0, err
	}
	if err := c.Drain(p.stream); err != nil {
		_ = p.Free(address) // the first error is the one to report
		return 0, err
	}
	return address, nil
}

// Free takes back memory that no stream uses any more.
func (p *Pool) Free(address uintptr) error {
	if p.handle == 0 {
		return p.context.call(p.context.driver.free, address)
	}
	return p.context.call(p.context.driver.freeAsync, address, uintptr(p.stream))
}

// Trim gives unused memory back to the system.
func (p *Pool) Trim() error {
	if p.handle == 0 {
		return nil
	}
	if err := p.context.Drain(p.stream); err != nil {
		return err
	}
	return p.context.call(p.context.driver.trimPool, p.handle, 0)
}

// Close trims the pool and frees its stream.
func (p *Pool) Close() error {
	if p.stream == 0 {
		return nil
	}
	trimmed := p.Trim()
	if err := p.context.DestroyStream(p.stream); err != nil {
		return err
	}
	return trimmed
}

// AllocPinned returns host memory that the GPU copies from and to at full speed.
func (c *Context) AllocPinned(size int) ([]byte, error) {
	var address uintptr
	if err := c.call(c.driver.allocHost, uintptr(unsafe.Pointer(&address)), uintptr(size), 0); err != nil {
		return nil, err
	}
	return goBytes(address, size), nil
}

// FreePinned frees what AllocPinned returned.
func (c *Context) FreePinned(pinned []byte) error {
	return c.call(c.driver.freeHost, uintptr(unsafe.Pointer(&pinned[0])))
}

// CopyToDevice issues a copy. It has read memory that is not pinned by the time that it returns.
func (c *Context) CopyToDevice(to uintptr, from []byte, s Stream) error {
	return c.call(c.driver.copyToDevice, to, uintptr(unsafe.Pointer(&from[0])), uintptr(len(from)), uintptr(s))
}

// CopyToHost issues a copy. Into memory that is not pinned it has ended by the time that it returns.
func (c *Context) CopyToHost(to []byte, from uintptr, s Stream) error {
	return c.call(c.driver.copyToHost, uintptr(unsafe.Pointer(&to[0])), from, uintptr(len(to)), uintptr(s))
}

// CopyOnDevice issues a copy.
func (c *Context) CopyOnDevice(to, from uintptr, size int, s Stream) error {
	return c.call(c.driver.copyOnDevice, to, from, uintptr(size), uintptr(s))
}

// Fill issues a memset.
func (c *Context) Fill(to uintptr, value byte, size int, s Stream) error {
	return c.call(c.driver.fill, to, uintptr(value), uintptr(size), uintptr(s))
}
