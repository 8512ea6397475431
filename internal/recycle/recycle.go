// Package recycle reuses large buffers, which cost about as much to allocate, clear and collect as to fill, and
// keeps the collector from running more often than it need.
package recycle

import (
	"math/bits"
	"sync"
)

// Buffers outside these sizes are left to the allocator: small ones are cheap, and huge ones rare.
const (
	smallest = 128 << 10
	largest  = 64 << 20
)

// pools holds buffers by the bit length of their size.
var pools [32]sync.Pool

// Get returns a buffer whose bytes may be anything.
func Get(size int) []byte {
	if size >= smallest && size <= largest {
		if used, ok := pools[bits.Len(uint(size))].Get().(*[]byte); ok && cap(*used) >= size {
			return (*used)[:size]
		}
	}
	return make([]byte, size)
}

// Put takes a buffer that nothing reads any more.
func Put(buffer []byte) {
	if size := cap(buffer); size >= smallest && size <= largest {
		pools[bits.Len(uint(size))].Put(&buffer)
	}
}
