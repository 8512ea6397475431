package fused

import (
	"math"
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

const (
	// tilePoints lets a few values of a tile stay in the first-level cache.
	tilePoints = 4096
	// residentPoints is the longest row that is held whole, which saves computing it again for each reduction.
	residentPoints = 8192
	// squareCols gives a tile the shape that transposing wants.
	squareCols = 64
	// plainAdditions is how many float32 terms are added in a chain before the sum moves on to float64.
	plainAdditions = 128
)

// tiling cuts a space into tiles along two of its axes. Either may be kept or
// reduced: a softmax runs along its rows, the sums of columns across them, and
// a pooling window outside the tile altogether.
type tiling struct {
	// space has one more axis than the Expr's, of size 1 and in front, so that there are always two.
	space            tensor.Shape
	kept             int // the axes that are not reduced
	rowAxis, colAxis int
	rows, cols       int
}

func newTiling(e *backend.Expr) tiling {
	space := slices.Concat(tensor.Shape{1}, e.Space)
	return tiling{space: space, kept: len(space) - e.RowAxes}
}

func (t *tiling) extent(axis int) int {
	switch axis {
	case t.colAxis:
		return t.cols
	case t.rowAxis:
		return t.rows
	default:
		return 1
	}
}

// count returns the number of tiles along the axes [from, to).
func (t *tiling) count(from, to int) int {
	count := 1
	for axis := from; axis < to; axis++ {
		count *= team.Blocks(t.space[axis], t.extent(axis))
	}
	return count
}

// groups counts the sets of rows that are worked on together, and sweep the tiles of each.
func (t *tiling) groups() int { return t.count(0, t.kept) }
func (t *tiling) sweep() int  { return t.count(t.kept, len(t.space)) }

// access is a layout over a tiling's space.
type access struct {
	ir.Layout
	row, col int // the strides within a tile
}

func (t *tiling) access(l ir.Layout) access {
	l.Strides = slices.Concat([]int{0}, l.Strides)
	for axis, size := range t.space {
		if size == 1 {
			l.Strides[axis] = 0
		}
	}
	return access{l, l.Strides[t.rowAxis], l.Strides[t.colAxis]}
}

// stored returns the layout that a store writes.
func (t *tiling) stored(s backend.Store) ir.Layout {
	if s.At.Strides != nil {
		return s.At
	}
	if !s.PerRow {
		return ir.Dense(t.space[1:])
	}
	return ir.Layout{Strides: append(t.space[1:t.kept].Strides(), make([]int, len(t.space)-t.kept)...)}
}

func (a *access) at(index []int) int {
	position := a.Offset
	for axis, i := range index {
		position += i * a.Strides[axis]
	}
	return position
}

func (a *access) form() form { return formOf(a.row != 0, a.col != 0) }

// bestTiling tries each pair of axes with a few shapes of tile.
func bestTiling(e *backend.Expr) tiling {
	t := newTiling(e)
	w := workloadOf(e, &t)
	best, lowest := t, math.Inf(1)
	for t.colAxis = len(t.space) - 1; t.colAxis > 0; t.colAxis-- {
		for t.rowAxis = len(t.space) - 1; t.rowAxis >= 0; t.rowAxis-- {
			for _, limit := range []int{tilePoints, squareCols, residentPoints} {
				if t.rowAxis == t.colAxis || limit == residentPoints && (w.passes == 1 || t.space[t.colAxis] > limit) {
					continue
				}
				t.cols = min(t.space[t.colAxis], limit)
				t.rows = min(t.space[t.rowAxis], max(tilePoints/t.cols, 1))
				if t.rowAxis >= t.kept {
					t.rows = min(t.rows, plainAdditions)
				}
				if cost := w.cost(&t); cost < lowest {
					best, lowest = t, cost
				}
			}
		}
	}
	return best
}

// workload is what the cost of a tiling depends on.
type workload struct {
	instrs, reductions, passes int
	// positions counts the reductions that are an ArgMax or an ArgMin.
	positions int
	// strides holds those of each load and store; shares, the part of the points at which each happens.
	strides [][]int
	shares  []float64
}

func workloadOf(e *backend.Expr, t *tiling) workload {
	w := workload{instrs: 1, passes: slices.Max(levels(e))}
	_, length := e.Rows()
	touch := func(l ir.Layout, perRow bool) {
		share := 1.0
		if perRow {
			share /= float64(length)
		}
		w.strides, w.shares = append(w.strides, t.access(l).Strides), append(w.shares, share)
	}
	for _, in := range e.Instrs {
		switch in.Kind {
		case backend.Load, backend.Gather:
			touch(in.At, in.PerRow)
		case backend.Reduce:
			w.reductions++
			if in.Combine.IsPosition() {
				w.positions++
			}
		case backend.Apply:
			w.instrs++
		}
	}
	for _, store := range e.Stores {
		touch(t.stored(store), store.PerRow)
	}
	if slices.ContainsFunc(e.Stores, func(s backend.Store) bool { return !s.PerRow }) {
		w.passes++
	}
	return w
}

// cost estimates the cycles for each point, apart from the arithmetic.
func (w *workload) cost(t *tiling) float64 {
	const (
		perCall, perRow, perRagged = 60, 6, 12
		perFold                    = 20 // adding up the lanes of a vector
		perWinner                  = 15 // a column's best in a tile meeting the best so far
		perStrided                 = 1.5
		perJump                    = 12 // going on at another place in memory
		lanes                      = 8
	)
	rows, cols := float64(t.rows), float64(t.cols)
	overhead := perCall/rows + perRow
	if t.cols%lanes != 0 {
		overhead += perRagged
	}
	cost := float64(w.instrs+w.reductions) * overhead / cols
	switch {
	case t.colAxis >= t.kept:
		cost += float64(w.reductions) * perFold / cols
	case t.rowAxis >= t.kept:
		cost += float64(w.positions) * perWinner / rows
	default:
		cost += float64(w.positions) * perWinner
	}
	for i, strides := range w.strides {
		row, col := strides[t.rowAxis], strides[t.colAxis]
		if col != 0 && col != 1 {
			cost += w.shares[i] * perStrided
		}
		cost += w.shares[i] * perJump * float64(runs(row, col, t.rows, t.cols)) / (rows * cols)
	}
	if w.passes > 1 && t.sweep() > 1 {
		cost = (cost + float64(w.instrs)/lanes) * float64(w.passes)
	}
	return cost
}

// runs counts the separate stretches of memory that a tile touches.
func runs(row, col, rows, cols int) int {
	const near = 4 // elements this close share their cache lines
	row, col = max(row, -row), max(col, -col)
	if row < col {
		row, col, rows, cols = col, row, cols, rows
	}
	switch {
	case col > near:
		return rows * cols
	case row > max(col*cols, near):
		return rows
	default:
		return 1
	}
}
