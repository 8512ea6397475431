package matrix

import (
	"sort"
	"unsafe"

	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
)

// queryBlock is an item of attention: some queries of one head and one text, or none.
type queryBlock struct {
	matrix        int // of the queries, by batch and head
	start, length int // of the text's keys
	row, rows     int // the queries, counted from the text's start
	position      int // of the first of them among those keys
}

// slots returns the items of each head. The blocks of packed text i take those from
// starts[i]/height + i on, so that an item finds its text without a prefix sum.
func (a *attention) slots() int {
	if a.Packed {
		return a.m/a.height + a.texts()
	}
	return team.Blocks(a.m, a.height)
}

// place returns an item's matrix of queries, and its slot. A packed text's heads follow each other, since their rows are neighbours in memory.
func (a *attention) place(item int) (matrix, slot int) {
	if a.Packed {
		return item % a.batch, item / a.batch
	}
	return item / a.slots(), item % a.slots()
}

func (a *attention) texts() int { return a.starts.Shape[0] - 1 }

func (a *attention) startOf(r *team.Run, text int) int {
	if text == 0 {
		return 0
	}
	start := *(*int32)(unsafe.Add(r.Buffers[a.starts.Buffer], (a.starts.Offset+text*a.starts.Strides[0])*4))
	return min(max(int(start), 0), a.m)
}

func (a *attention) queryBlock(r *team.Run, item int) queryBlock {
	matrix, slot := a.place(item)
	at := queryBlock{matrix: matrix, length: a.keys}
	queries, height := a.m, a.height
	if a.Packed {
		text := sort.Search(a.texts()-1, func(i int) bool { return a.startOf(r, i+1)/a.height+i+1 > slot })
		at.start = a.startOf(r, text)
		at.length = a.startOf(r, text+1) - at.start
		slot -= at.start/a.height + text
		if at.length <= 0 || slot < 0 {
			return at
		}
		queries = at.length
		height = min(team.RoundUp(team.Blocks(queries, team.Blocks(queries, height)), a.kernel.Height), height)
	}
	at.row = slot * height
	at.rows, at.position = max(min(height, queries-at.row), 0), at.row+at.length-queries
	return at
}

// clearTail zeroes an item's share of the rows behind the last packed text.
func (a *attention) clearTail(r *team.Run, item int) {
	matrix, slot := a.place(item)
	for row := max(slot*a.height, a.startOf(r, a.texts())); row < min((slot+1)*a.height, a.m); row++ {
		clear(unsafe.Slice((*byte)(a.resultsOf(r, queryBlock{matrix: matrix, row: row}).P), a.valueSize*a.reader.fromSize))
	}
}

func (a *attention) queriesOf(r *team.Run, at queryBlock) vec.Tile {
	return a.q.Matrix(r, at.matrix).From(at.start+at.row, 0)
}

// keysOf returns the keys or the values that a block's queries use.
func (a *attention) keysOf(r *team.Run, operand *Operand, at queryBlock) vec.Tile {
	return operand.Matrix(r, at.matrix/(a.heads/operand.Shape[1])).From(at.start, 0)
}

func (a *attention) resultsOf(r *team.Run, at queryBlock) vec.Tile {
	size, batch := a.reader.fromSize, at.matrix/a.heads
	start := ((batch*a.m+at.start+at.row)*a.heads + at.matrix%a.heads) * a.valueSize
	return vec.Tile{P: unsafe.Add(r.Buffers[a.result], start*size), Row: a.heads * a.valueSize * size, Col: size}
}
