package matrix

import (
	"unsafe"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/fused"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// output takes finished blocks of an anchor's result, seen as a matrix whose columns are its last axis.
type output struct {
	epilogue *fused.Epilogue

	// Without an epilogue, blocks are cast into a buffer.
	buffer, columns, size int
	cast                  vec.Unary
	// direct, if not nil, lets the matrix kernel do it all and write to the buffer itself.
	direct *ending
	// bias, if not nil, is what the kernel must add to a block before it puts it.
	bias *backend.Instr
}

// Fuses reports whether an anchor's epilogue can be run on blocks of its result.
func Fuses(k *backend.Kernel) bool {
	const shortRun = 8 // an epilogue that goes in shorter runs costs more than a kernel of its own
	if native, _ := k.Anchor.Attr.(ir.NativeAttr); native.Name == recurrentLayer {
		return false
	}
	split, axes, ok := k.Expr.Split(columnsOf(k))
	return ok && (axes <= 1 || split.Space[len(split.Space)-1] >= shortRun)
}

func columnsOf(k *backend.Kernel) int { return k.Anchor.Shape[k.Anchor.Rank()-1] }

// newOutput prepares to put blocks up to a width.
func newOutput(k *backend.Kernel, width int, set *vec.Set) (o output, err error) {
	o = withoutEpilogue(k, set)
	if k.Expr != nil {
		o.epilogue, err = fused.NewEpilogue(k.Expr, o.columns, width, set)
	}
	return o, err
}

// newBiasedOutput is newOutput for a kernel that adds a bias at no cost.
func newBiasedOutput(k *backend.Kernel, width int, set *vec.Set) (o output, err error) {
	if k.Expr == nil || k.Anchor.DType != tensor.Float32 {
		return newOutput(k, width, set)
	}
	o = withoutEpilogue(k, set)
	var rest *backend.Expr
	o.bias, rest = splitBias(k.Expr, o.columns)
	o.epilogue, err = fused.NewEpilogue(rest, o.columns, width, set)
	return o, err
}

// withoutEpilogue returns all of an output that a kernel needs which writes directly.
func withoutEpilogue(k *backend.Kernel, set *vec.Set) (o output) {
	dtype := k.Anchor.DType
	o = output{buffer: k.Result, columns: columnsOf(k), size: dtype.Size(), cast: set.Cast(computedIn(dtype), dtype)}
	if k.Expr == nil {
		if !dtype.IsHalf() {
			o.direct = &ending{}
		}
		return o
	}
	if dtype == tensor.Float32 {
		o.direct, o.buffer = endingOf(k.Expr, o.columns), k.Expr.Stores[0].Buffer
	}
	return o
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

// target returns where the matrix kernel writes a block: to the buffer itself, or to memory for put.
func (s *sink) target(row, col, height, width, size int) vec.Tile {
	if s.direct != nil {
		return s.at(row, col)
	}
	return tempTile(s.worker, height, width, size)
}

// begins sets what the sums of the panel at a column start from, if the kernel writes to the buffer.
func (s *sink) begins(p *vec.Panel, col int) {
	if s.direct != nil {
		p.Start = s.term(s.direct.residualBias, col)
	}
}

// ends sets what the kernel adds to the panel at a row and a column.
func (s *sink) ends(p *vec.Panel, row, col int) {
	p.Bias = s.term(s.bias, col)
	if e := s.direct; e != nil {
		p.Bias, p.Relu = s.term(e.bias, col), e.relu
		p.Residual, p.ResidualRow = s.term(e.residual, row*s.columns+col), s.columns*s.size
	}
}

// term returns the nth element of what an ending adds, or nil if it has no such term.
func (s *sink) term(load *backend.Instr, n int) unsafe.Pointer {
	if load == nil {
		return nil
	}
	return unsafe.Add(s.worker.Buffers[load.Buffer], (load.At.Offset+n)*s.size)
}

// at returns the result's memory from a row and a column on.
func (s *sink) at(row, col int) vec.Tile {
	return vec.Tile{P: unsafe.Add(s.worker.Buffers[s.buffer], (row*s.columns+col)*s.size), Row: s.columns * s.size, Col: s.size}
}

func (s *sink) put(block vec.Tile, row, col, rows, cols int) {
	if s.epilogue != nil {
		s.bound.Run(block, row, col, rows, cols)
	} else {
		s.cast(s.at(row, col), block, rows, cols)
	}
}
