package cpu

import (
	"math"
	"math/bits"
	"unsafe"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/matrix"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/ir"
)

// entry is an element of a row, as a key that sorts upwards.
type entry struct {
	key      uint64
	position int64
}

const (
	entryBytes = int(unsafe.Sizeof(entry{}))
	keyBlock   = 1024
	// shortBlock is the keys that are looked at from an element on that a search has found.
	shortBlock = 16
	// radixFrom is the length from which counting beats comparing.
	radixFrom = 256
)

// argSort is the kernel of ir.ArgSort. It collects the entries that can still be
// among the first, and whenever its room is full, sorts them and drops the rest.
// So a top-k reads its row once, and a whole sort is the case where all fit.
type argSort struct {
	x                  matrix.Operand
	rows, length, keep int
	result             int
	keys               vec.Unary
	// find, unless nil, skips elements that cannot be among the first.
	find func(x vec.Tile, cols int, limit unsafe.Pointer) int
	// flip turns the keys round for a descending sort.
	flip uint64
	// Each of the items has room for twice capacity entries in the scratch memory.
	items, capacity int
}

func newArgSort(k *backend.Kernel, set *vec.Set, threads int) *argSort {
	attr := k.Anchor.Attr.(ir.SortAttr)
	s := &argSort{keep: attr.Keep, result: k.Result, keys: set.SortKeys(k.Operands[0].DType)}
	s.x, s.rows, s.length = rowsOf(k.Operands[0])
	first := ir.ArgMin
	if attr.Descending {
		s.flip, first = math.MaxUint64, ir.ArgMax
	}
	s.find = set.Extreme(first, k.Operands[0].DType).Find
	s.items = min(threads, s.rows, team.Blocks(s.rows*s.length, itemElements/8))
	s.capacity = min(s.length, 2*s.keep+16)
	return s
}

func (s *argSort) Scratch() int       { return s.items * 2 * s.capacity * entryBytes }
func (s *argSort) Launch(r *team.Run) { r.Each(s, s.items) }

func (s *argSort) Do(w *team.Worker, item int) {
	room := unsafe.Slice((*entry)(w.Scratch), s.items*2*s.capacity)[item*2*s.capacity:]
	keys := unsafe.Slice((*uint64)(w.Temp(keyBlock*8)), keyBlock)
	positions := unsafe.Slice((*int64)(w.Buffers[s.result]), s.rows*s.keep)
	share := team.Blocks(s.rows, s.items)
	for row := item * share; row < min((item+1)*share, s.rows) && !w.Canceled(); row++ {
		for i, e := range s.first(w, s.x.Matrix(w.Run, row), keys, room[:0:s.capacity], room[s.capacity:]) {
			positions[row*s.keep+i] = e.position
		}
	}
}

// first returns the entries that a row starts with once it is sorted.
func (s *argSort) first(w *team.Worker, row vec.Tile, keys []uint64, held, spare []entry) []entry {
	limit := uint64(math.MaxUint64)
	var last unsafe.Pointer // the element that set the limit
	for start, size := 0, keyBlock; start < s.length; start += size {
		if last != nil && s.find != nil {
			start, size = start+s.find(row.From(0, start), s.length-start, last), shortBlock
		}
		if start == s.length {
			break
		}
		block := keys[:min(size, s.length-start)]
		s.keys(vec.Tile{P: unsafe.Pointer(&block[0]), Col: 8}, row.From(0, start), 1, len(block))
		for i, key := range block {
			key ^= s.flip
			if key > limit {
				continue
			}
			if len(held) == cap(held) {
				sortEntries(w, held, spare)
				held = held[:s.keep]
				limit = max(held[s.keep-1].key, 1) - 1 // an equal key that comes later loses
				last = row.From(0, int(held[s.keep-1].position)).P
			}
			held = append(held, entry{key, int64(start + i)})
		}
	}
	sortEntries(w, held, spare)
	return held[:s.keep]
}

// sortEntries sorts by key. Entries with equal keys come, and stay, in the order of their positions.
func sortEntries(w *team.Worker, entries, spare []entry) {
	if len(entries) < radixFrom {
		mergeSort(entries, spare)
		return
	}
	var differing uint64
	for _, e := range entries {
		differing |= e.key ^ entries[0].key
	}
	from, to := entries, spare[:len(entries)]
	for shift := 0; shift < 64 && !w.Canceled(); shift += 8 {
		if uint8(differing>>shift) == 0 {
			continue
		}
		var next [256]int
		for _, e := range from {
			next[uint8(e.key>>shift)]++
		}
		total := 0
		for digit, count := range next {
			next[digit], total = total, total+count
		}
		for _, e := range from {
			digit := uint8(e.key >> shift)
			to[next[digit]] = e
			next[digit]++
		}
		from, to = to, from
	}
	copy(entries, from)
}

// mergeSort takes no branch that depends on a key, since half of those would be mispredicted.
func mergeSort(entries, spare []entry) {
	from, to := entries, spare[:len(entries)]
	for width := 1; width < len(entries); width *= 2 {
		for start := 0; start < len(entries); start += 2 * width {
			middle, end := min(start+width, len(entries)), min(start+2*width, len(entries))
			i, j := start, middle
			for i < middle && j < end {
				_, right := bits.Sub64(from[j].key, from[i].key, 0)
				to[i+j-middle] = from[i+(j-i)&-int(right)]
				i, j = i+1-int(right), j+int(right)
			}
			rest, next := i, i+j-middle
			if i == middle {
				rest = j
			}
			for k := range end - next {
				to[next+k] = from[rest+k]
			}
		}
		from, to = to, from
	}
	copy(entries, from)
}
