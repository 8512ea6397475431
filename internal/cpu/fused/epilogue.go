package fused

import (
	"fmt"
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
)

// Epilogue runs an Expr on blocks of a matrix product, while they are in the cache.
type Epilogue struct {
	*program
	anchored []int
}

// NewEpilogue prepares the epilogue of a result with so many columns, for blocks
// up to a width.
func NewEpilogue(e *backend.Expr, columns, width int, set *vec.Set) (*Epilogue, error) {
	split, columnAxes, ok := compounded(e).Split(columns)
	if !ok {
		return nil, fmt.Errorf("an epilogue over %v does not divide into %d columns", e.Space, columns)
	}
	if columnAxes == 0 {
		split = split.Clone()
		last := len(split.Space) - 1
		split.Space, columnAxes = backend.SplitAxis(split.Space, split.Layouts(), last, 1), 1
	}
	t := newTiling(split)
	t.colAxis, t.rowAxis = len(t.space)-1, len(t.space)-1-columnAxes
	t.cols = min(t.space[t.colAxis], width, tilePoints)
	t.rows = min(t.space[t.rowAxis], tilePoints/t.cols)
	p, err := newProgram(split, t, set)
	if err != nil {
		return nil, err
	}
	epilogue := &Epilogue{program: p}
	for i, in := range split.Instrs {
		if in.Kind == backend.Anchored {
			epilogue.anchored = append(epilogue.anchored, i)
		}
	}
	return epilogue, nil
}

// Bound is an epilogue with a worker's memory, for the length of one item.
type Bound struct {
	machine
	anchored []int
}

// Bind readies the epilogue on a worker.
func (e *Epilogue) Bind(w *team.Worker) Bound { return Bound{e.start(w), e.anchored} }

// Run takes the block of the result that starts at a row and a column.
func (b *Bound) Run(block vec.Tile, row, col, rows, cols int) {
	for i := 0; i < rows; i += b.height {
		b.place(0, b.rowAxis+1, row+i)
		b.height = min(b.rows, rows-i, b.space[b.rowAxis]-b.index[b.rowAxis])
		for j := 0; j < cols; j += b.width {
			b.place(b.rowAxis+1, len(b.space), col+j)
			b.width = min(b.cols, cols-j, b.space[b.colAxis]-b.index[b.colAxis])
			for _, step := range b.anchored {
				b.values[step] = block.From(i, j)
			}
			b.runTile()
		}
	}
}

// place moves to the nth point along the axes [from, to).
func (b *Bound) place(from, to, n int) {
	for axis, size := range slices.Backward(b.space[from:to]) {
		if n < size {
			b.index[from+axis], n = n, 0
		} else {
			b.index[from+axis], n = n%size, n/size
		}
	}
}
