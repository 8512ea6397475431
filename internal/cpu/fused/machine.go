package fused

import (
	"unsafe"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
)

// machine is a program at work on one tile after another.
type machine struct {
	*program
	worker    *team.Worker
	registers unsafe.Pointer
	// values holds each instruction's tile: in a register, or in a buffer where that saves a copy.
	values []vec.Tile
	// index is the tile's first point. Tiles at an edge are smaller than the tiling's.
	index         []int
	height, width int
}

func (p *program) start(w *team.Worker) machine {
	m := machine{
		program: p, worker: w, registers: w.Temp(p.memory), values: w.Tiles(len(p.steps)),
		index: w.Ints(len(p.space)), height: p.rows, width: p.cols,
	}
	clear(m.index)
	return m
}

// seek moves to the nth tile along the axes [from, to).
func (m *machine) seek(from, to, n int) {
	for axis := to - 1; axis >= from; axis-- {
		extent := m.extent(axis)
		if extent == m.space[axis] {
			continue
		}
		count := team.Blocks(m.space[axis], extent)
		m.index[axis], n = n%count*extent, n/count
	}
	m.height = min(m.rows, m.space[m.rowAxis]-m.index[m.rowAxis])
	m.width = min(m.cols, m.space[m.colAxis]-m.index[m.colAxis])
}

func (m *machine) tile(r register) vec.Tile {
	return vec.Tile{P: unsafe.Add(m.registers, r.offset), Row: r.row, Col: r.col}
}

func (m *machine) inBuffer(buffer int, a *access, size int) vec.Tile {
	return vec.Tile{P: unsafe.Add(m.worker.Buffers[buffer], a.at(m.index)*size), Row: a.row * size, Col: a.col * size}
}

// sized returns the rows and columns of a value of some form.
func (m *machine) sized(f form) (rows, cols int) {
	rows, cols = 1, 1
	if f&byRow != 0 {
		rows = m.height
	}
	if f&byCol != 0 {
		cols = m.width
	}
	return rows, cols
}

// compute sets the value of any step but a reduction.
func (m *machine) compute(s *step) {
	dst := m.tile(s.home)
	rows, cols := m.sized(s.form)
	switch s.Kind {
	case backend.Apply:
		if s.output != nil {
			dst = m.inBuffer(s.output.buffer, &s.output.access, s.size)
		}
		m.apply(s, dst, rows, cols)
	case backend.Load:
		dst = m.load(s, dst, rows, cols)
	case backend.Scalar:
		dst = vec.Tile{P: unsafe.Pointer(&s.Bits)}
	case backend.Position:
		vec.Count(dst, s.at.at(m.index), s.at.row, s.at.col, rows, cols)
	case backend.Gather:
		s.gather(dst, m.inBuffer(s.Buffer, &s.at, s.size), m.values[s.Args[0]], s.Step*s.size, rows, cols)
	case backend.Anchored:
		return
	}
	m.values[s.index] = dst
}

func (m *machine) apply(s *step, dst vec.Tile, rows, cols int) {
	var args [3]vec.Tile
	for i, arg := range s.Args {
		args[i] = m.values[arg]
	}
	if s.form == byRow { // one value for each row: as a single row they fill vectors
		dst, rows, cols = dst.Transposed(), 1, rows
		for i := range s.Args {
			args[i] = args[i].Transposed()
		}
	}
	if dst.Gapless(cols) && args[0].Gapless(cols) && args[1].Gapless(cols) && args[2].Gapless(cols) {
		rows, cols = 1, rows*cols
	}
	switch {
	case s.binary != nil:
		s.binary(dst, args[0], args[1], rows, cols)
	case s.unary != nil:
		s.unary(dst, args[0], rows, cols)
	case s.ternary != nil:
		s.ternary(dst, args[0], args[1], args[2], rows, cols)
	case !vec.CheckIndex(dst, args[0], s.Size, rows, cols):
		m.worker.Flag.Store(1)
	}
}

// load returns the buffer's own memory where it can, and else fills dst.
func (m *machine) load(s *step, dst vec.Tile, rows, cols int) vec.Tile {
	for i := range s.bounds {
		b := &s.bounds[i]
		first, down, across := b.at(m.index), (rows-1)*b.row, (cols-1)*b.col
		if first+min(down, 0)+min(across, 0) < 0 || first+max(down, 0)+max(across, 0) >= b.size {
			m.loadPart(s, dst, rows, cols)
			return dst
		}
	}
	src := m.inBuffer(s.Buffer, &s.at, s.size)
	if s.at.inOrder(s.form) {
		return src
	}
	s.copy(dst, src, rows, cols)
	return dst
}

// loadPart loads a tile that is not wholly within its bounds.
func (m *machine) loadPart(s *step, dst vec.Tile, rows, cols int) {
	if outside := m.values[s.Args[0]]; outside.P != dst.P {
		s.copy(dst, outside, rows, cols)
	}
	// Bounds that follow one axis of the tile leave a rectangle. Others are met row by row.
	band := rows
	for i := range s.bounds {
		if s.bounds[i].form() == byRow|byCol {
			band = 1
		}
	}
	for from := 0; from < rows; from += band {
		top, bottom, left, right := from, from+band, 0, cols
		for i := range s.bounds {
			b := &s.bounds[i]
			first := b.at(m.index)
			if b.col == 0 {
				top, bottom = within(first, b.row, b.size, top, bottom)
			} else {
				left, right = within(first+from*b.row, b.col, b.size, left, right)
			}
		}
		if top < bottom && left < right {
			start := s.at.at(m.index) + top*s.at.row + left*s.at.col
			src := vec.Tile{P: unsafe.Add(m.worker.Buffers[s.Buffer], start*s.size), Row: s.at.row * s.size, Col: s.at.col * s.size}
			s.copy(dst.From(top, left), src, bottom-top, right-left)
		}
	}
}

// within narrows [from, to), where from is not negative, to the i for which 0 <= first + i*step < size.
func within(first, step, size, from, to int) (int, int) {
	switch {
	case step < 0:
		return within(size-1-first, -step, size, from, to)
	case first >= size, step == 0 && first < 0:
		return from, from
	case step == 0:
		return from, to
	case step == 1:
		return max(from, -first), min(to, size-first)
	default:
		return max(from, team.Blocks(max(-first, 0), step)), min(to, team.Blocks(size-first, step))
	}
}

// store writes a step's value to those of its buffers that take one for each row, or one for each point.
func (m *machine) store(s *step, perRow bool) {
	for i := range s.stores {
		to := &s.stores[i]
		if to.perRow != perRow {
			continue
		}
		dst, src := m.inBuffer(to.buffer, &to.access, s.size), m.values[s.index]
		if rows, cols := m.sized(to.form()); cols == 1 {
			s.copy(dst.Transposed(), src.Transposed(), 1, rows)
		} else {
			s.copy(dst, src, rows, cols)
		}
	}
}

// runTile takes a tile that holds whole rows through every step.
func (m *machine) runTile() {
	next := m.nextTile()
	for i := range m.steps {
		s := &m.steps[i]
		if len(m.streams) > 0 && s.isLong() {
			m.prefetchPart(&next)
		}
		if s.reduce != nil {
			m.begin(s)
			m.accumulate(s, 0)
			m.finish(s)
		} else {
			m.compute(s)
		}
		if len(s.stores) > 0 {
			m.store(s, false)
			m.store(s, true)
		}
	}
}
