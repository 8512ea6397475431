package vec

import (
	"unsafe"

	"github.com/tensord/tensord/internal/ir"
)

// Truth values go eight at a time, as the bytes of a word.
const (
	wordBytes = 8
	allTrue   = 0x0101_0101_0101_0101
)

func boolRoutines() *routines {
	r := integerRoutines[uint8]()
	r.binary[ir.And], r.binary[ir.Or], r.binary[ir.Xor] = logic(allTrue, 0), logic(allTrue, allTrue), logic(0, allTrue)
	r.binary[ir.Min], r.binary[ir.Max] = r.binary[ir.And], r.binary[ir.Or]
	xor, yes := r.binary[ir.Xor], Tile{P: unsafe.Pointer(new(uint8(1)))}
	r.unary[ir.Not] = func(dst, x Tile, rows, cols int) { xor(dst, x, yes, rows, cols) }
	r.fold[ir.Largest], r.fold[ir.Smallest] = foldTruths(0), foldTruths(allTrue)
	return r
}

// word returns eight elements from the jth on, which are neighbours or repeat.
func word(l line[uint8], j int) uint64 {
	if l.step == 0 {
		return uint64(*l.at(0)) * allTrue
	}
	return *(*uint64)(unsafe.Add(l.p, j))
}

// logic returns the operation with the given results for where both arguments hold, and where one does.
func logic(both, one uint64) Binary {
	return binaryOf(func(dst, x, y line[uint8], n int) {
		j := 0
		for ; dst.step == 1 && (x.step|y.step)&^1 == 0 && j+wordBytes <= n; j += wordBytes {
			a, b := word(x, j), word(y, j)
			*(*uint64)(unsafe.Add(dst.p, j)) = a&b&both | (a^b)&one
		}
		for ; j < n; j++ {
			a, b := *x.at(j), *y.at(j)
			*dst.at(j) = a&b&uint8(both) | (a^b)&uint8(one)
		}
	})
}

// foldTruths returns the fold whose result is its identity unless an element differs from that.
func foldTruths(identity uint64) Unary {
	return unaryOf(func(dst, x line[uint8], n int) {
		j, differing := 0, uint64(*dst.at(0)^uint8(identity))
		for ; x.step == 1 && j+wordBytes <= n; j += wordBytes {
			differing |= word(x, j) ^ identity
		}
		for ; j < n; j++ {
			differing |= uint64(*x.at(j) ^ uint8(identity))
		}
		*dst.at(0) = truth(differing != 0) ^ uint8(identity)
	})
}
