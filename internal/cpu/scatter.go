package cpu

import (
	"unsafe"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/matrix"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/ir"
)

// scatter is the kernel of ir.Scatter. Each item owns a range of the result's
// rows and goes through all the indices, so updates of one place keep their order.
type scatter struct {
	x, updates, indices       matrix.Operand
	outer, size, inner, count int
	result                    int
	// An item has several whole matrices, or one of the ranges of one.
	matricesPerItem, rowsPerItem int

	copy    vec.Unary
	combine vec.Binary // nil to replace
	// elements, if not nil, replaces all rows at once, where each is one element.
	elements vec.Scatter
}

func newScatter(k *backend.Kernel, set *vec.Set, threads int) *scatter {
	shape, dtype := k.Anchor.Shape, k.Anchor.DType
	s := &scatter{
		x: matrix.Operand{Operand: k.Operands[0]}, updates: matrix.Operand{Operand: k.Operands[2]},
		outer: shape[0], size: shape[1], inner: shape[2], result: k.Result, copy: set.Copy(dtype.Size()),
	}
	s.indices, _, s.count = rowsOf(k.Operands[1])
	s.matricesPerItem = team.Blocks(itemElements, (s.size+s.count)*s.inner)
	s.rowsPerItem = max(team.Blocks(s.size, team.Blocks(threads, s.outer)), team.Blocks(itemElements, s.inner))
	if combine := k.Anchor.Attr.(ir.Combine); combine != ir.Replace {
		s.combine = set.Binary(combine.Op(), dtype)
	} else if s.inner == 1 {
		s.elements = vec.ScatterOf(dtype.Size())
	}
	return s
}

func (s *scatter) Scratch() int { return 0 }

func (s *scatter) Launch(r *team.Run) {
	r.Each(s, team.Blocks(s.outer, s.matricesPerItem)*team.Blocks(s.size, s.rowsPerItem))
}

func (s *scatter) Do(w *team.Worker, item int) {
	ranges, size := team.Blocks(s.size, s.rowsPerItem), s.x.DType.Size()
	first, top := item/ranges*s.matricesPerItem, item%ranges*s.rowsPerItem
	bottom := min(top+s.rowsPerItem, s.size)
	indices := s.indices.Matrix(w.Run, 0)
	for n := first; n < min(first+s.matricesPerItem, s.outer); n++ {
		dst := vec.Tile{P: unsafe.Add(w.Buffers[s.result], n*s.size*s.inner*size), Row: s.inner * size, Col: size}
		x := s.x.Matrix(w.Run, n).From(top, 0)
		if s.inner == 1 {
			s.copy(dst.From(top, 0).Transposed(), x.Transposed(), 1, bottom-top)
		} else {
			s.copy(dst.From(top, 0), x, bottom-top, s.inner)
		}
		updates := s.updates.Matrix(w.Run, n)
		if s.elements != nil {
			s.elements(dst, updates.Transposed(), indices, top, bottom, s.count)
			continue
		}
		for i := 0; i < s.count && !w.Canceled(); i++ {
			switch row := int(*(*int64)(indices.From(0, i).P)); {
			case row < top || row >= bottom:
			case s.combine == nil:
				s.copy(dst.From(row, 0), updates.From(i, 0), 1, s.inner)
			default:
				s.combine(dst.From(row, 0), dst.From(row, 0), updates.From(i, 0), 1, s.inner)
			}
		}
	}
}
