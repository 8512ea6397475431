package gpu

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"

	"github.com/tensord/tensord/cuda/internal/driver"
	"github.com/tensord/tensord/internal/backend"
)

const (
	// chunkBytes is small enough to be in the processor's cache still when the GPU fetches it.
	chunkBytes = 1 << 20
	// maxPinnedBuffers bounds pinned memory. Transfers beyond it go through ordinary memory, so slow clients hold up no one.
	maxPinnedBuffers = 16
	unpinnedBytes    = 64 << 10
)

// stagingBuffer serves one transfer at a time. It is double-buffered: the host fills one chunk while the GPU copies the other.
type stagingBuffer struct {
	stream driver.Stream
	chunks []byte
	pinned bool
}

type stagingBuffers struct {
	device *device
	mu     sync.Mutex
	idle   []*stagingBuffer
	pinned int
}

func newStagingBuffers(d *device) *stagingBuffers { return &stagingBuffers{device: d} }

func (cs *stagingBuffers) acquire() (*stagingBuffer, error) {
	cs.mu.Lock()
	if last := len(cs.idle) - 1; last >= 0 {
		defer cs.mu.Unlock()
		c := cs.idle[last]
		cs.idle = cs.idle[:last]
		return c, nil
	}
	c := &stagingBuffer{pinned: cs.pinned < maxPinnedBuffers}
	if c.pinned {
		cs.pinned++
	}
	cs.mu.Unlock()

	var err error
	c.stream, err = cs.device.context.NewStream()
	if err == nil && c.pinned {
		c.chunks, err = cs.device.context.AllocPinned(2 * chunkBytes)
	} else {
		c.chunks = make([]byte, 2*unpinnedBytes)
	}
	if err != nil {
		c.chunks = nil
		cs.free(c)
		return nil, err
	}
	return c, nil
}

func (cs *stagingBuffers) release(c *stagingBuffer) {
	if !c.pinned {
		cs.free(c)
		return
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.idle = append(cs.idle, c)
}

func (cs *stagingBuffers) free(c *stagingBuffer) {
	d := cs.device
	if c.stream != 0 {
		d.report(d.context.DestroyStream(c.stream))
	}
	if !c.pinned {
		return
	}
	if c.chunks != nil {
		d.report(d.context.FreePinned(c.chunks))
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.pinned--
}

func (cs *stagingBuffers) close() {
	for _, c := range cs.idle {
		cs.free(c)
	}
}

// chunk returns the room for the part of a transfer that starts at an offset.
func (c *stagingBuffer) chunk(offset, size int) []byte {
	half := len(c.chunks) / 2
	return c.chunks[offset/half%2*half:][:min(half, size-offset)]
}

// transfer lends a stagingBuffer to move, and waits for its stream however that ends.
func (d *device) transfer(size int, move func(*stagingBuffer) error) error {
	if err := d.Fault(); err != nil || size == 0 {
		return err
	}
	c, err := d.stagingBuffers.acquire()
	if err != nil {
		return d.classify(err)
	}
	defer d.stagingBuffers.release(c)
	err = move(c)
	drained := d.context.Drain(c.stream)
	return d.classify(cmp.Or(err, drained))
}

func (d *device) Upload(ctx context.Context, dst *backend.Buffer, offset, size int, r io.Reader) error {
	return d.transfer(size, func(c *stagingBuffer) error {
		for done := 0; done < size; {
			chunk := c.chunk(done, size)
			if _, err := io.ReadFull(r, chunk); err != nil {
				return err
			}
			// The other chunk, which is read into next, has had the time of this read to get across.
			if err := errors.Join(ctx.Err(), d.context.Drain(c.stream)); err != nil {
				return err
			}
			if err := d.context.CopyToDevice(dst.Address+uintptr(offset+done), chunk, c.stream); err != nil {
				return err
			}
			done += len(chunk)
		}
		return nil
	})
}

func (d *device) Download(ctx context.Context, w io.Writer, src *backend.Buffer, offset, size int) error {
	return d.transfer(size, func(c *stagingBuffer) error {
		fetch := func(from int) error {
			return d.context.CopyToHost(c.chunk(from, size), src.Address+uintptr(offset+from), c.stream)
		}
		err := fetch(0)
		for done := 0; err == nil && done < size; {
			chunk := c.chunk(done, size)
			done += len(chunk)
			if err = errors.Join(ctx.Err(), d.context.Drain(c.stream)); err == nil && done < size {
				err = fetch(done)
			}
			if err == nil {
				_, err = w.Write(chunk)
			}
		}
		return err
	})
}

func (d *device) Copy(_ context.Context, dst *backend.Buffer, dstOffset int, src *backend.Buffer, srcOffset, size int) error {
	return d.transfer(size, func(c *stagingBuffer) error {
		return d.context.CopyOnDevice(dst.Address+uintptr(dstOffset), src.Address+uintptr(srcOffset), size, c.stream)
	})
}
