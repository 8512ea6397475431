package ir

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"slices"
	"sync"
)

// table holds a builder's values, and finds one by its key. Every primitive of every pass goes
// through it, so unlike a map it allocates nothing for a key, and passes use its memory again.
type table struct {
	values []*Value // by ID, from 1 on
	// keys holds those of all values end to end, and ends where each one stops.
	keys []byte
	ends []int
	// slots is probed linearly, and at most half full. Each has a hash's high half above an ID.
	slots []uint64
}

var (
	tables    = sync.Pool{New: func() any { return new(table) }}
	tableSeed = maphash.MakeSeed()
)

func newTable(expected int) *table {
	t := tables.Get().(*table)
	t.ends = append(t.ends, 0)
	size := 1 << bits.Len(uint(4*max(expected, 8)))
	t.slots = append(t.slots[:0], make([]uint64, size)...)
	return t
}

func (t *table) release() {
	clear(t.values)
	t.values, t.keys, t.ends = t.values[:0], t.keys[:0], t.ends[:0]
	tables.Put(t)
}

// share returns the value that was added with v's primitive and arguments. If there is none it adds v, with the next ID.
func (t *table) share(v *Value) *Value {
	start := len(t.keys)
	t.keys = v.AppendKey(t.keys)
	for _, arg := range v.Args {
		t.keys = binary.AppendUvarint(t.keys, uint64(arg.ID))
	}
	key := t.keys[start:]
	hash := maphash.Bytes(tableSeed, key) >> 32
	at := t.probe(hash)
	for ; t.slots[at] != 0; at = t.probe(at + 1) {
		if id := uint32(t.slots[at]); t.slots[at]>>32 == hash && bytes.Equal(key, t.keys[t.ends[id-1]:t.ends[id]]) {
			t.keys = t.keys[:start]
			return t.values[id-1]
		}
	}
	t.values, t.ends = append(t.values, v), append(t.ends, len(t.keys))
	v.ID = len(t.values)
	t.slots[at] = hash<<32 | uint64(v.ID)
	if 2*v.ID > len(t.slots) {
		t.grow()
	}
	return v
}

func (t *table) probe(n uint64) uint64 { return n & uint64(len(t.slots)-1) }

func (t *table) grow() {
	old := slices.Clone(t.slots)
	t.slots = append(t.slots[:0], make([]uint64, 4*len(old))...)
	for _, slot := range old {
		if slot == 0 {
			continue
		}
		at := t.probe(slot >> 32)
		for t.slots[at] != 0 {
			at = t.probe(at + 1)
		}
		t.slots[at] = slot
	}
}
