package cpu

import (
	"slices"
	"unsafe"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/matrix"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// itemElements makes an item of simple work worth handing to another core.
const itemElements = 1 << 15

// rowsOf sees an operand as a stack of matrices of one row each.
func rowsOf(o backend.Operand) (rows matrix.Operand, count, length int) {
	last := len(o.Shape) - 1
	count, length = o.Shape[:last].Elements(), o.Shape[last]
	o.Shape = slices.Concat(o.Shape[:last], tensor.Shape{1, length})
	o.Strides = slices.Concat(o.Strides[:last], []int{0, o.Strides[last]})
	return matrix.Operand{Operand: o}, count, length
}

// scan is the kernel of ir.Scan.
type scan struct {
	x                         matrix.Operand
	rows, length, rowsPerItem int
	result                    int
	combine                   ir.Combine
	routine                   vec.Scan
}

func newScan(k *backend.Kernel, set *vec.Set) *scan {
	s := &scan{result: k.Result, combine: k.Anchor.Attr.(ir.Combine), routine: set.Scan(k.Anchor.DType)}
	s.x, s.rows, s.length = rowsOf(k.Operands[0])
	s.rowsPerItem = team.Blocks(itemElements, s.length)
	return s
}

func (s *scan) Scratch() int       { return 0 }
func (s *scan) Launch(r *team.Run) { r.Each(s, team.Blocks(s.rows, s.rowsPerItem)) }

func (s *scan) Do(w *team.Worker, item int) {
	size := s.x.DType.Size()
	for row := item * s.rowsPerItem; row < min((item+1)*s.rowsPerItem, s.rows); row++ {
		dst := vec.Tile{P: unsafe.Add(w.Buffers[s.result], row*s.length*size), Col: size}
		s.routine(s.combine, dst, s.x.Matrix(w.Run, row), 1, s.length)
	}
}
