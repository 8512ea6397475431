package vec

import (
	"math"
	"sync"
	"unsafe"

	"github.com/tensord/tensord/internal/ir"
)

// vectorExtreme finds the best of each row or column of a float32 tile with vectors, and has the plain routines settle the rest.
type vectorExtreme struct {
	*assembly
	plain Extreme
	// sign is the bit that turns a search for the smallest into one for the largest, and worst is what all else beats.
	sign       uint32
	worst      float32
	fold, down unaryFunc
	search     func(x Tile, cols int, limit float32, sign uint32) int
}

// winners is room for the results of a routine. On the stack it would escape.
type winners [64]float32

var spareWinners = sync.Pool{New: func() any { return new(winners) }}

func (a *assembly) extreme(combine ir.Combine, plain Extreme) Extreme {
	e := &vectorExtreme{assembly: a, plain: plain, worst: float32(math.Inf(-1)), search: a.routines["find"].(func(Tile, int, float32, uint32) int)}
	fold, down := "largest", "argmax_down"
	if combine == ir.ArgMin {
		e.sign, e.worst, fold, down = 1<<31, -e.worst, "smallest", "argmin_down"
	}
	e.fold, e.down = a.routines[fold].(unaryFunc), a.routines[down].(unaryFunc)
	return Extreme{e.take, plain.Merge, e.find}
}

func (e *vectorExtreme) find(x Tile, cols int, limit unsafe.Pointer) int {
	passed := 0
	if x.Col == 4 {
		passed = e.search(x, cols, *(*float32)(limit), e.sign)
	}
	if passed == cols {
		return cols
	}
	return passed + e.plain.Find(x.From(0, passed), cols-passed, limit)
}

func (e *vectorExtreme) take(best, bestAt, x Tile, first, rowStep, colStep, rows, cols int) {
	const fewRows = 8
	if x.Col != 4 || cols < 2*e.lanes || best.Col != 0 && (best.Row != 0 || rows < fewRows) {
		e.plain.Take(best, bestAt, x, first, rowStep, colStep, rows, cols)
		return
	}
	room := spareWinners.Get().(*winners)
	defer spareWinners.Put(room)
	meet := func(i, j int) {
		if holder, rival := (*float32)(best.From(i, j).P), *(*float32)(x.From(i, j).P); !loses(rival, *holder, e.sign == 0) {
			challenge(holder, (*int64)(bestAt.From(i, j).P), rival, int64(first+i*rowStep+j*colStep))
		}
	}
	if best.Col == 0 {
		for i := range rows {
			meet(i, e.firstAlong(x.From(i, 0), cols, &room[0]))
		}
		return
	}
	for left := 0; left < cols; left += len(room) {
		width := min(len(room), cols-left)
		e.down(Tile{P: unsafe.Pointer(room)}, x.From(0, left), rows, e.whole(width))
		for j, row := range room[:width] {
			if j >= e.whole(width) || isNaN(row) {
				row = float32(firstBest(lineOf[float32](x.Transposed(), left+j), rows, e.sign == 0))
			}
			meet(int(row), left+j)
		}
	}
}

// firstAlong is firstBest in two passes: for the best value, and then for the first element that beats the next worse one.
func (e *vectorExtreme) firstAlong(row Tile, cols int, limit *float32) int {
	*limit = e.worst
	e.fold(Tile{P: unsafe.Pointer(limit)}, row, 1, cols)
	switch {
	case *limit == e.worst:
		return 0
	case isNaN(*limit):
		*limit = -e.worst
	default:
		*limit = math.Nextafter32(*limit, e.worst)
	}
	return e.find(row, cols, unsafe.Pointer(limit))
}
