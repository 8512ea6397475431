package cpu

import (
	"unsafe"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/matrix"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// segmentReduce is the kernel of ir.SegmentReduce. An item is one segment.
type segmentReduce struct {
	x, starts               matrix.Operand
	rows, columns, segments int
	result                  int
	identity                *tensor.Tensor

	copy    vec.Unary
	combine vec.Binary
}

func newSegmentReduce(k *backend.Kernel, set *vec.Set) *segmentReduce {
	x, dtype, combine := k.Operands[0], k.Anchor.DType, k.Anchor.Attr.(ir.Combine)
	s := &segmentReduce{
		x: matrix.Operand{Operand: x}, rows: x.Shape[0], columns: x.Shape[1], segments: k.Anchor.Shape[0], result: k.Result,
		identity: combine.Identity(dtype), copy: set.Copy(dtype.Size()), combine: set.Binary(combine.Op(), dtype),
	}
	s.starts, _, _ = rowsOf(k.Operands[1])
	return s
}

func (s *segmentReduce) Scratch() int       { return 0 }
func (s *segmentReduce) Launch(r *team.Run) { r.Each(s, s.segments) }

func (s *segmentReduce) Do(w *team.Worker, segment int) {
	size, x, starts := s.x.DType.Size(), s.x.Matrix(w.Run, 0), s.starts.Matrix(w.Run, 0)
	start := func(i int) int { return min(max(int(*(*int32)(starts.From(0, i).P)), 0), s.rows) }
	totals := vec.Tile{P: unsafe.Add(w.Buffers[s.result], segment*s.columns*size), Col: size}
	s.copy(totals, vec.Tile{P: unsafe.Pointer(&s.identity.Data[0])}, 1, s.columns)
	for row, end := start(segment), start(segment+1); row < end; row++ {
		s.combine(totals, totals, x.From(row, 0), 1, s.columns)
	}
}
