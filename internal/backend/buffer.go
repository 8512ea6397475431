package backend

import (
	"sync"
	"sync/atomic"
)

// Buffer is counted device memory. The last Release frees it.
type Buffer struct {
	// Address is the start on a GPU.
	Address uintptr
	// Host is the memory itself on the CPU. It is valid only while a reference is held.
	Host []byte

	account *Account
	free    func()
	refs    atomic.Int64
	reach   int
	grow    func(size int) error

	mu   sync.Mutex
	size int
	kept bool
}

// NewBuffer reserves size bytes in an account, and has alloc set the buffer's
// Address or Host. alloc returns the function that frees the memory.
func NewBuffer(account *Account, size int, alloc func(*Buffer) (free func(), err error)) (*Buffer, error) {
	if err := account.Reserve(size); err != nil {
		return nil, err
	}
	b := &Buffer{size: size, account: account}
	var err error
	b.free, err = alloc(b)
	if err != nil {
		account.Release(size)
		return nil, err
	}
	b.refs.Store(1)
	return b, nil
}

// Size returns the buffer's bytes.
func (b *Buffer) Size() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.size
}

// Retain adds a reference, and returns b.
func (b *Buffer) Retain() *Buffer {
	if b.refs.Add(1) <= 1 {
		panic("backend: a freed buffer was retained")
	}
	return b
}

// Release drops a reference.
func (b *Buffer) Release() {
	switch refs := b.refs.Add(-1); {
	case refs < 0:
		panic("backend: a freed buffer was released")
	case refs == 0:
		b.SetKept(false)
		b.free()
		b.account.Release(b.Size())
	}
}

// SetKept says whether the buffer outlives the requests in flight, as stored
// tensors and weights do. Waiting does not help a request that lacks kept memory.
func (b *Buffer) SetKept(kept bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.kept == kept:
	case kept:
		b.account.Keep(b.size)
	default:
		b.account.Keep(-b.size)
	}
	b.kept = kept
}
