package vec

import "unsafe"

// Extreme updates the best values so far and their int64 positions. NaN beats
// all, and ties go to the lower position, so tiles may come in any order.
type Extreme struct {
	// Take takes in x, whose element (i, j) has the position first + i*rowStep + j*colStep. No step is negative.
	Take func(best, bestAt, x Tile, first, rowStep, colStep, rows, cols int)
	// Merge takes in other best values and their positions.
	Merge func(best, bestAt, x, at Tile, rows, cols int)
	// Find returns the first column of one row that is NaN or beats the element at limit, or cols if none does.
	Find func(x Tile, cols int, limit unsafe.Pointer) int
}

func extreme[T number](largest bool) Extreme {
	take := func(best, bestAt, x Tile, first, rowStep, colStep, rows, cols int) {
		for i := range rows {
			holders, places, rivals, start := lineOf[T](best, i), lineOf[int64](bestAt, i), lineOf[T](x, i), first+i*rowStep
			from, to := 0, cols
			if best.Col == 0 { // the row has one holder, which only its own best need meet
				from = firstBest(rivals, cols, largest)
				to = from + 1
			}
			for j := from; j < to; j++ {
				if holder, rival := holders.at(j), *rivals.at(j); !loses(rival, *holder, largest) {
					challenge(holder, places.at(j), rival, int64(start+j*colStep))
				}
			}
		}
	}
	merge := func(best, bestAt, x, at Tile, rows, cols int) {
		for i := range rows {
			holders, places, rivals, positions := lineOf[T](best, i), lineOf[int64](bestAt, i), lineOf[T](x, i), lineOf[int64](at, i)
			for j := range cols {
				if holder, rival := holders.at(j), *rivals.at(j); !loses(rival, *holder, largest) {
					challenge(holder, places.at(j), rival, *positions.at(j))
				}
			}
		}
	}
	find := func(x Tile, cols int, limit unsafe.Pointer) (j int) {
		rivals, holder := lineOf[T](x, 0), *(*T)(limit)
		for j < cols && (largest && *rivals.at(j) <= holder || !largest && *rivals.at(j) >= holder) {
			j++
		}
		return j
	}
	return Extreme{take, merge, find}
}

func loses[T number](rival, holder T, largest bool) bool {
	return largest && rival < holder || !largest && rival > holder
}

// challenge settles a contest that the rival has not plainly lost.
func challenge[T number](holder *T, place *int64, rival T, position int64) {
	wins := !isNaN(*holder)
	if rival == *holder || isNaN(rival) && isNaN(*holder) {
		wins = position < *place
	}
	if wins {
		*holder, *place = rival, position
	}
}

// firstBest returns where a row has its first NaN, or else where it first has its best value.
func firstBest[T number](x line[T], n int, largest bool) (at int) {
	best := *x.at(0)
	for j := range n {
		rival := *x.at(j)
		if largest && rival <= best || !largest && rival >= best {
			continue
		}
		at, best = j, rival
		if isNaN(rival) {
			break
		}
	}
	return at
}
