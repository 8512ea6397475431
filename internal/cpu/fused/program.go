// Package fused runs a kernel's Expr. It cuts the space into tiles that fit
// the cache, and takes each through all instructions, one vector routine apiece.
package fused

import (
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
)

// form says along which of a tile's axes a value changes. It is computed only along those.
type form uint8

const (
	byRow form = 1 << iota
	byCol
)

func formOf(rows, cols bool) (f form) {
	if rows {
		f |= byRow
	}
	if cols {
		f |= byCol
	}
	return f
}

// register is a tile's place in a worker's memory.
type register struct{ offset, row, col int }

// step is an instruction, ready to run.
type step struct {
	*backend.Instr
	index int
	form  form
	size  int // of an element
	home  register
	// output, if not nil, is a store whose memory the value is computed in.
	output *store

	at     access
	bounds []bound

	copy    vec.Unary
	unary   vec.Unary
	binary  vec.Binary
	ternary vec.Ternary
	gather  vec.Gather
	reduce  *reduction
	// stores are the others that take the value.
	stores []store
}

type bound struct {
	access
	size int
}

type store struct {
	access
	buffer int
	perRow bool
}

// program is an Expr under a tiling.
type program struct {
	tiling
	steps []step
	// memory is the bytes of all registers.
	memory  int
	streams []stream
}

func newProgram(e *backend.Expr, t tiling, set *vec.Set) (*program, error) {
	p := &program{tiling: t, steps: make([]step, len(e.Instrs))}
	for i := range e.Instrs {
		s := &p.steps[i]
		*s = step{Instr: &e.Instrs[i], index: i, size: e.Instrs[i].DType.Size()}
		s.copy = set.Copy(s.size)
		if err := p.prepare(s, set); err != nil {
			return nil, err
		}
	}
	for _, wanted := range e.Stores {
		s := &p.steps[wanted.Instr]
		to := store{p.access(p.stored(wanted)), wanted.Buffer, wanted.PerRow}
		if s.Kind == backend.Apply && s.output == nil && s.form == to.form() && to.inOrder(s.form) && s.PerRow == to.perRow {
			s.output = &to
		} else {
			s.stores = append(s.stores, to)
		}
	}
	p.assignRegisters()
	return p, nil
}

// inOrder reports whether vector routines can work in place on a value of this form at a.
func (a *access) inOrder(f form) bool {
	return f == 0 || f == byRow && a.row == 1 || f&byCol != 0 && a.col == 1
}

func (p *program) prepare(s *step, set *vec.Set) error {
	for _, arg := range s.Args {
		s.form |= p.steps[arg].form
	}
	switch s.Kind {
	case backend.Position, backend.Load, backend.Gather:
		s.at, s.gather = p.access(s.At), vec.GatherOf(s.size)
		s.form |= s.at.form()
		for _, b := range s.Bounds {
			s.bounds = append(s.bounds, bound{p.access(b.At), b.Size})
			s.form |= s.bounds[len(s.bounds)-1].form()
		}
	case backend.Anchored:
		s.form = formOf(p.space[p.rowAxis] > 1, p.space[p.colAxis] > 1)
	case backend.Reduce:
		s.form = formOf(p.rowAxis < p.kept && p.space[p.rowAxis] > 1, p.colAxis < p.kept && p.space[p.colAxis] > 1)
		return p.prepareReduce(s, set)
	case backend.Apply:
		return p.prepareApply(s, set)
	}
	return nil
}

func (p *program) prepareApply(s *step, set *vec.Set) error {
	from := p.steps[s.Args[0]].DType
	switch {
	case s.Op == ir.CheckIndex:
		return nil
	case s.Op == ir.Where:
		s.ternary = set.Where(s.size)
	case s.Op == vec.MulAdd:
		s.ternary = set.MulAdd
	case s.Op == ir.Cast:
		s.unary = set.Cast(from, s.DType)
	case s.Op == vec.Quantize, s.Op == vec.Requantize:
		s.ternary = set.Quantizing(s.Op, s.DType)
	case s.Op == vec.Dequantize, s.Op == vec.AddScale, s.Op == vec.ScaleAdd:
		s.ternary = set.Quantizing(s.Op, from)
	case s.Op == ir.Bitcast, s.Op == ir.Copy:
		s.unary = s.copy
	case s.Op.IsBinary():
		s.binary = set.Binary(s.Op, from)
	default:
		s.unary = set.Unary(s.Op, from)
	}
	if s.unary == nil && s.binary == nil && s.ternary == nil {
		return fault.Errorf(fault.UnsupportedDType, "the CPU backend has no %v of %v", s.Op, from)
	}
	return nil
}

// shape returns a register that has no place yet, and its bytes.
func (p *program) shape(f form, size int) (r register, bytes int) {
	bytes = size
	if f&byCol != 0 {
		r.col, bytes = bytes, bytes*p.cols
	}
	if f&byRow != 0 {
		r.row, bytes = bytes, bytes*p.rows
	}
	return r, team.RoundUp(bytes, team.CacheLine)
}

func (p *program) newRegister(f form, size int) register {
	r, bytes := p.shape(f, size)
	r.offset = p.memory
	p.memory += bytes
	return r
}

// assignRegisters hands a register on once its value has been read for the
// last time, but only to a value of the same shape, which can be computed in place.
// Values that are the same along a row outlast the tiles of a sweep, and keep theirs.
func (p *program) assignRegisters() {
	lastUse := make([]int, len(p.steps))
	for i, s := range p.steps {
		lastUse[i] = i
		for _, arg := range s.Args {
			lastUse[arg] = i
		}
	}
	type class struct {
		form form
		size int
	}
	free := map[class][]register{}
	computed := func(s *step) bool { return s.Kind != backend.Scalar && s.Kind != backend.Anchored && s.output == nil }
	lasting := func(s *step) bool { return s.PerRow || s.Kind == backend.Reduce }
	release := func(s *step, now int) {
		if lastUse[s.index] == now && computed(s) && !lasting(s) {
			c := class{s.form, s.size}
			free[c], lastUse[s.index] = append(free[c], s.home), -1
		}
	}
	for i := range p.steps {
		s := &p.steps[i]
		for _, arg := range slices.Backward(s.Args) {
			release(&p.steps[arg], i)
		}
		c := class{s.form, s.size}
		switch spare := free[c]; {
		case !computed(s):
		case len(spare) > 0 && !lasting(s):
			s.home, free[c] = spare[len(spare)-1], spare[:len(spare)-1]
		default:
			s.home = p.newRegister(s.form, s.size)
		}
		release(s, i)
	}
}

// levels returns, for each instruction, the longest chain of reductions that leads to it.
func levels(e *backend.Expr) []int {
	level := make([]int, len(e.Instrs))
	for i, in := range e.Instrs {
		for _, arg := range in.Args {
			level[i] = max(level[i], level[arg])
		}
		if in.Kind == backend.Reduce {
			level[i]++
		}
	}
	return level
}
