package team

import (
	"unsafe"

	"github.com/tensord/tensord/internal/cpu/vec"
)

// CacheLine is the alignment of all memory that kernels get.
const CacheLine = 64

// Worker is what one thread keeps from item to item, so that items allocate nothing.
type Worker struct {
	// Run is the one that the current item belongs to.
	*Run

	memory []byte
	used   int
	tiles  []vec.Tile
}

// Temp returns memory of undefined content that lasts until the item ends. It
// is for blocks that fit a cache: what grows with a tensor belongs in Scratch, which is counted.
func (w *Worker) Temp(size int) unsafe.Pointer {
	size = RoundUp(max(size, 1), CacheLine)
	if w.used+size > len(w.memory) {
		// What was handed out before keeps the old memory alive.
		w.memory = Aligned(w.used + size + len(w.memory)/4)
	}
	w.used += size
	return unsafe.Pointer(&w.memory[w.used-size])
}

// Ints is Temp for n integers.
func (w *Worker) Ints(n int) []int {
	return unsafe.Slice((*int)(w.Temp(n*int(unsafe.Sizeof(n)))), n)
}

// Tiles returns n tiles, which the next call takes back.
func (w *Worker) Tiles(n int) []vec.Tile {
	if n > len(w.tiles) {
		w.tiles = make([]vec.Tile, n)
	}
	return w.tiles[:n]
}

// forget drops the pointers into a run's memory, which may be unmapped or collected next.
func (w *Worker) forget() {
	w.Run = nil
	clear(w.tiles)
}

// Aligned returns zeroed heap memory that starts on a cache line.
func Aligned(size int) []byte {
	memory := make([]byte, size+CacheLine)
	skip := int(-uintptr(unsafe.Pointer(&memory[0])) % CacheLine)
	return memory[skip : skip+size : skip+size+1]
}

// Blocks returns how many blocks of a size cover n.
func Blocks(n, size int) int { return (n + size - 1) / size }

// RoundUp returns the least multiple of unit that is not below n.
func RoundUp(n, unit int) int { return Blocks(n, unit) * unit }
