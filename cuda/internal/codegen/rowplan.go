package codegen

import (
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
)

// rowPlan says how threads share the rows of an Expr.
type rowPlan struct {
	rows, length int
	// columns says that memory is dense across rows and not along them. Neighbouring
	// threads, and a thread's own points, then belong to neighbouring rows.
	columns bool
	// held, if not 0, says that a row's threads hold all of it in registers, so many steps each, and so read it once.
	held        int
	axis, width int
	// overlap counts the steps whose loads are in flight together, where rows are not held.
	overlap int
	// A block has lanes threads for each of its slots, and a slot has a row (width rows, with columns).
	lanes, slots int
	// splittable says that several blocks may share a row, whose partial results a second launch joins.
	splittable bool
	splits     int
}

// minVectorRow is the shortest row that fills a warp with vectors.
const minVectorRow = 256

const maxHeldSteps = 4

// planRows plans for a GPU that so many threads fill.
func (t *Target) planRows(e *backend.Expr, enough int) rowPlan {
	var p rowPlan
	p.rows, p.length = e.Rows()
	reduces := 0
	for _, in := range e.Instrs {
		if in.Kind == backend.Reduce {
			reduces++
		}
	}
	p.splittable = reduces == 1 && !slices.ContainsFunc(e.Stores, func(s backend.Store) bool { return !s.PerRow })
	p.columns, p.axis, p.width = isDenseAcrossRows(e), len(e.Space)-1, 1
	if p.columns {
		p.axis -= e.RowAxes
	}
	// A decoder's softmax has few rows, which grow with each token. One plain kernel serves all their lengths.
	mayGrow := !p.splittable && !onlySums(e) && p.rows < t.arch.Multiprocessors
	// Two kinds take vectors however few their rows are: a product, whose dense axis holds features, and a norm.
	keepsLength := p.splittable && sumsProducts(e) || !p.splittable && onlySums(e) && p.length >= minVectorRow
	if keepsLength || !mayGrow && e.Space.Elements() >= minVectorPoints {
		p.width = vectorWidth(e, p.axis)
	}

	groups, steps := p.rows, p.length/p.width
	if p.columns {
		groups, steps = p.rows/p.width, p.length
	}
	// More lanes share a row when rows are few, and when long sums would lose digits.
	p.lanes = ceilPowerOfTwo(max(min(ceilDiv(enough, groups), steps), steps/256))
	switch {
	case p.columns && p.width > 1 && 64*groups < enough: // few, so a block takes only a cache line's width of them
		p.lanes = min(p.lanes, ceilPowerOfTwo(steps/4), 256/min(ceilPowerOfTwo(groups), 8))
	case p.columns:
		p.lanes = min(p.lanes, ceilPowerOfTwo(steps/8), 256/min(ceilPowerOfTwo(groups), 32))
	case !p.splittable && !mayGrow && steps <= 1024:
		// Where rows are many, fewer threads to each keep more loads in flight, and meet at fewer barriers.
		p.held = 1
		if steps > 64 && p.rows*steps > enough/2 {
			p.held = maxHeldSteps
			if steps%3 == 0 && steps <= 3*256 {
				p.held = 3
			}
		}
		if p.lanes = ceilDiv(steps, p.held); p.lanes > 32 {
			p.lanes = roundUp(p.lanes, 32)
		} else {
			p.lanes = ceilPowerOfTwo(p.lanes)
		}
	case p.splittable: // with enough lanes for whole cache lines
		p.lanes = min(max(p.lanes, min(ceilPowerOfTwo(steps/4), 32)), 256)
	default:
		p.lanes = min(max(p.lanes, 256), 1024)
	}
	p.slots = max(min(256/p.lanes, max(ceilPowerOfTwo(groups), 32/p.lanes)), 1)
	if !p.columns && p.lanes >= 32 && p.rows < 2*t.arch.Multiprocessors {
		p.slots = 1
	}
	p.overlap = 4
	if keepsLength && !p.columns && steps%(3*p.lanes) == 0 { // as 384 and 768 features do
		p.overlap = 3
	}
	p.splits = 1
	if p.splittable && steps >= 16*p.lanes {
		p.splits = max(min(enough/(ceilDiv(groups, p.slots)*p.slots*p.lanes), steps/(4*p.lanes)), 1)
	}
	return p
}

// isNorm reports whether a kernel sums rows and has weights, as a model's norm does. Such rows keep their length.
func isNorm(k *backend.Kernel) bool {
	return slices.ContainsFunc(k.Buffers, func(b backend.Slot) bool { return b.Constant }) && onlySums(k.Expr)
}

func onlySums(e *backend.Expr) bool {
	return !slices.ContainsFunc(e.Instrs, func(in backend.Instr) bool { return in.Kind == backend.Reduce && in.Combine != ir.Sum })
}

func sumsProducts(e *backend.Expr) bool {
	return slices.ContainsFunc(e.Instrs, func(in backend.Instr) bool {
		return in.Kind == backend.Reduce && e.Instrs[in.Args[0]].Kind == backend.Apply && e.Instrs[in.Args[0]].Op == ir.Mul
	})
}

func isDenseAcrossRows(e *backend.Expr) bool {
	across, largest := len(e.Space)-e.RowAxes-1, largestLoad(e)
	return across >= 0 && largest != nil && largest.At.Strides[across] == 1 && largest.At.Strides[len(e.Space)-1] != 1
}

// largestLoad returns the load that reads the most distinct elements and is not one for each row, or nil.
func largestLoad(e *backend.Expr) (largest *backend.Instr) {
	most := 0
	for i := range e.Instrs {
		in := &e.Instrs[i]
		if in.PerRow || in.Kind != backend.Load && in.Kind != backend.Gather {
			continue
		}
		distinct := 1
		for axis, stride := range in.At.Strides {
			if stride != 0 {
				distinct *= e.Space[axis]
			}
		}
		if distinct > most {
			most, largest = distinct, in
		}
	}
	return largest
}
