package fused

import (
	"math"
	"unsafe"

	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// reduction is what a Reduce step needs beside its own register, in which it accumulates.
type reduction struct {
	// identity is what the accumulator starts from.
	identity uint64
	fold     vec.Unary
	combine  vec.Binary

	// chain counts the additions to one accumulator for each tile.
	chain int
	// A long float32 sum is drained into float64 totals after this many tiles.
	drainEvery int
	totals     register
	narrow     vec.Unary

	// ArgMax and ArgMin keep the best values beside their positions.
	extreme  vec.Extreme
	best     register
	position access

	// copyBeside copies the elements of totals or best.
	copyBeside vec.Unary
}

var (
	zeroBits   uint64
	noPosition int64 = math.MaxInt64
)

func (p *program) prepareReduce(s *step, set *vec.Set) error {
	from := p.steps[s.Args[0]].DType
	r := &reduction{identity: s.Combine.Identity(from).Bits(0)}
	s.reduce = r
	if s.Combine.IsPosition() {
		r.extreme, r.copyBeside = set.Extreme(s.Combine, from), set.Copy(from.Size())
		r.position = p.access(ir.Layout{Strides: append(make([]int, p.kept-1), p.space[p.kept:].Strides()...)})
		r.best = p.newRegister(s.form, from.Size())
	} else {
		r.fold, r.combine = set.Fold(s.Combine, from), set.Binary(s.Combine.Op(), from)
	}
	if r.fold == nil && r.extreme.Take == nil {
		return fault.Errorf(fault.UnsupportedDType, "the CPU backend has no %v of %v", s.Combine, from)
	}
	r.chain = 1
	if p.rowAxis >= p.kept {
		r.chain = p.rows
	}
	if s.Combine == ir.Sum && from == tensor.Float32 && r.chain*p.sweep() > plainAdditions {
		r.drainEvery, r.narrow = team.Blocks(plainAdditions/4, r.chain), set.Cast(tensor.Float64, from)
		r.totals = p.newRegister(s.form, tensor.Float64.Size())
		r.copyBeside = set.Copy(tensor.Float64.Size())
	}
	return nil
}

// fill sets a register of a step's form to the value at bits.
func (m *machine) fill(s *step, move vec.Unary, r register, bits unsafe.Pointer) {
	dst := m.tile(r)
	rows, cols := m.sized(s.form)
	if s.form == byRow {
		dst, rows, cols = dst.Transposed(), 1, rows
	}
	move(dst, vec.Tile{P: bits}, rows, cols)
}

func (m *machine) begin(s *step) {
	r := s.reduce
	m.values[s.index] = m.tile(s.home)
	if s.Combine.IsPosition() {
		m.fill(s, r.copyBeside, r.best, unsafe.Pointer(&r.identity))
		m.fill(s, s.copy, s.home, unsafe.Pointer(&noPosition))
		return
	}
	m.fill(s, s.copy, s.home, unsafe.Pointer(&r.identity))
	if r.drainEvery > 0 {
		m.fill(s, r.copyBeside, r.totals, unsafe.Pointer(&zeroBits))
	}
}

// accumulate takes in the nth tile of a sweep. The accumulator's stride is zero along what is reduced.
func (m *machine) accumulate(s *step, n int) {
	r, sum, x := s.reduce, m.tile(s.home), m.values[s.Args[0]]
	switch {
	case s.Combine.IsPosition():
		r.extreme.Take(m.tile(r.best), sum, x, r.position.at(m.index), r.position.row, r.position.col, m.height, m.width)
	case m.colAxis >= m.kept:
		r.fold(sum, x, m.height, m.width)
	case sum.Gapless(m.width) && x.Gapless(m.width):
		r.combine(sum, sum, x, 1, m.height*m.width)
	default:
		r.combine(sum, sum, x, m.height, m.width)
	}
	if r.drainEvery > 0 && (n+1)%r.drainEvery == 0 {
		m.drain(s)
	}
}

func (m *machine) drain(s *step) {
	rows, cols := m.sized(s.form)
	vec.Drain(m.tile(s.reduce.totals), m.tile(s.home), rows, cols)
}

func (m *machine) finish(s *step) {
	if r := s.reduce; r.drainEvery > 0 {
		m.drain(s)
		rows, cols := m.sized(s.form)
		r.narrow(m.tile(s.home), m.tile(r.totals), rows, cols)
	}
}

// merge takes in the finished result of a part of the sweep, whose registers are at other.
func (m *machine) merge(s *step, other *machine) {
	r, sum := s.reduce, m.tile(s.home)
	rows, cols := m.sized(s.form)
	if s.Combine.IsPosition() {
		r.extreme.Merge(m.tile(r.best), sum, other.tile(r.best), other.tile(s.home), rows, cols)
		return
	}
	r.combine(sum, sum, other.tile(s.home), rows, cols)
	if r.drainEvery > 0 {
		m.drain(s)
	}
}
