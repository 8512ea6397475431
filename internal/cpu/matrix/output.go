package matrix

import (
	"unsafe"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/fused"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
)

// output takes finished blocks of an anchor's result, seen as a matrix whose columns are its last axis.
type output struct {
	epilogue *fused.Epilogue

	// Without an epilogue, blocks are cast into a buffer.
	buffer, columns, size int
	cast                  vec.Unary
	// direct says that the kernel may as well write there itself.
	direct bool
}

// Fuses reports whether an anchor's epilogue can be run on blocks of its result.
func Fuses(k *backend.Kernel) bool {
	const shortRun = 8 // an epilogue that goes in shorter runs costs more than a kernel of its own
	split, axes, ok := k.Expr.Split(columnsOf(k))
	return ok && (axes <= 1 || split.Space[len(split.Space)-1] >= shortRun)
}

func columnsOf(k *backend.Kernel) int { return k.Anchor.Shape[k.Anchor.Rank()-1] }

// newOutput prepares for blocks up to a width.
func newOutput(k *backend.Kernel, width int, set *vec.Set) (o output, err error) {
	dtype := k.Anchor.DType
	o = output{buffer: k.Result, columns: columnsOf(k), size: dtype.Size(), cast: set.Cast(computedIn(dtype), dtype)}
	if k.Expr == nil {
		o.direct = !dtype.IsHalf()
		return o, nil
	}
	o.epilogue, err = fused.NewEpilogue(k.Expr, o.columns, width, set)
	return o, err
}

// sink is an output on a worker.
type sink struct {
	*output
	worker *team.Worker
	bound  fused.Bound
}

func (o *output) open(w *team.Worker) sink {
	s := sink{output: o, worker: w}
	if o.epilogue != nil {
		s.bound = o.epilogue.Bind(w)
	}
	return s
}

// at returns the result's memory from a row and a column on.
func (s *sink) at(row, col int) vec.Tile {
	return vec.Tile{P: unsafe.Add(s.worker.Buffers[s.buffer], (row*s.columns+col)*s.size), Row: s.columns * s.size, Col: s.size}
}

func (s *sink) put(block vec.Tile, row, col, rows, cols int) {
	if s.epilogue != nil {
		s.bound.Run(block, row, col, rows, cols)
	} else if dst := s.at(row, col); dst.P != block.P {
		s.cast(dst, block, rows, cols)
	}
}
