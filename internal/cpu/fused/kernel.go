package fused

import (
	"slices"
	"unsafe"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
)

const (
	// itemWork, in points times instructions, makes an item worth handing to another core.
	itemWork = 1 << 16
	// maxItems keeps each thread's stretch of memory long.
	maxItems = 256
	// enoughItems is the number under which long rows are split. It does not
	// depend on the threads, so neither does the order of a sum.
	enoughItems = 32
)

// Kernel runs an Expr that is no epilogue.
type Kernel struct {
	*program
	groupCount, sweepCount int
	groupsPerItem          int
	// passes is nil where a tile holds whole rows.
	passes []pass
	// parts is the number of pieces that each sweep is split into. Each has its registers in the scratch memory.
	parts int
}

// pass is one sweep along the rows.
type pass struct {
	// before holds the steps that are the same along a row, and can be computed by now.
	before []*step
	// each holds the steps for each tile: reductions or stores, and what they need.
	each []*step
}

// New prepares an Expr.
func New(e *backend.Expr, set *vec.Set) (*Kernel, error) {
	e = compounded(e)
	p, err := newProgram(e, bestTiling(e), set)
	if err != nil {
		return nil, err
	}
	k := &Kernel{program: p, groupCount: p.groups(), sweepCount: p.sweep(), parts: 1}
	tilesPerItem := team.Blocks(itemWork, p.rows*p.cols*len(p.steps))
	k.groupsPerItem = max(team.Blocks(tilesPerItem, k.sweepCount), k.groupCount/maxItems)
	if k.sweepCount > 1 {
		k.passes = p.passes(levels(e))
	} else if slices.Max(levels(e)) > 1 {
		p.findStreams()
	}
	if len(k.passes) == 2 && len(k.passes[1].each) == 0 {
		k.parts = max(min(enoughItems/k.groupCount, k.sweepCount/tilesPerItem), 1)
	}
	for i := range p.steps {
		if r := p.steps[i].reduce; r != nil && k.parts > 1 && r.chain*team.Blocks(k.sweepCount, k.parts) <= plainAdditions {
			r.drainEvery = 0 // each part is a short sum, and so is that of the parts
		}
	}
	return k, nil
}

// passes returns a sweep for each level of reductions, and a last one for the stores at each point.
func (p *program) passes(level []int) []pass {
	passes := make([]pass, slices.Max(level)+1)
	for n := range passes {
		needed := make([]bool, len(p.steps))
		for i := len(p.steps) - 1; i >= 0; i-- {
			s := &p.steps[i]
			stored := s.output != nil && !s.output.perRow || slices.ContainsFunc(s.stores, func(to store) bool { return !to.perRow })
			if s.reduce != nil && level[i] == n+1 || n == len(passes)-1 && stored || needed[i] && s.changesInSweep() {
				passes[n].each = append(passes[n].each, s)
				for _, arg := range s.Args {
					needed[arg] = true
				}
			}
			if level[i] == n && s.reduce == nil && !s.changesInSweep() {
				passes[n].before = append(passes[n].before, s)
			}
		}
		slices.Reverse(passes[n].each)
		slices.Reverse(passes[n].before)
	}
	return passes
}

func (s *step) changesInSweep() bool {
	return !s.PerRow && s.reduce == nil && s.Kind != backend.Scalar
}

// Scratch implements team.Kernel.
func (k *Kernel) Scratch() int {
	if k.parts == 1 {
		return 0
	}
	return k.groupCount * k.parts * k.memory
}

// Launch implements team.Kernel.
func (k *Kernel) Launch(r *team.Run) {
	if k.parts > 1 {
		r.Each((*partialSweeps)(k), k.groupCount*k.parts)
	}
	r.Each(k, team.Blocks(k.groupCount, k.groupsPerItem))
}

// Do implements team.Job.
func (k *Kernel) Do(w *team.Worker, item int) {
	m := k.start(w)
	first := item * k.groupsPerItem
	for group := first; group < min(first+k.groupsPerItem, k.groupCount) && !w.Canceled(); group++ {
		m.seek(0, k.kept, group)
		if k.passes == nil {
			m.runTile()
		} else {
			k.runGroup(&m, group)
		}
	}
}

func (k *Kernel) runGroup(m *machine, group int) {
	last := &k.passes[len(k.passes)-1]
	for n := range len(k.passes) - 1 {
		m.computeAll(k.passes[n].before)
		if k.parts > 1 {
			k.mergeParts(m, group)
		} else {
			m.reduceSweep(k.passes[n].each, 0, k.sweepCount)
		}
	}
	if m.worker.Canceled() { // an unfinished ArgMax is no index to gather at
		return
	}
	m.computeAll(last.before)
	for i := range k.steps {
		m.store(&k.steps[i], true)
	}
	for n := 0; len(last.each) > 0 && n < k.sweepCount; n++ {
		m.seek(k.kept, len(k.space), n)
		for _, s := range last.each {
			if s.changesInSweep() {
				m.compute(s)
			}
			m.store(s, false)
		}
	}
}

func (m *machine) computeAll(steps []*step) {
	for _, s := range steps {
		m.compute(s)
	}
}

// reduceSweep computes a pass's reductions over the tiles [from, to).
func (m *machine) reduceSweep(steps []*step, from, to int) {
	for _, s := range steps {
		if s.reduce != nil {
			m.begin(s)
		}
	}
	for n := from; n < to && (n == from || !m.worker.Canceled()); n++ {
		m.seek(m.kept, len(m.space), n)
		for _, s := range steps {
			if s.reduce != nil {
				m.accumulate(s, n)
			} else {
				m.compute(s)
			}
		}
	}
	for _, s := range steps {
		if s.reduce != nil {
			m.finish(s)
		}
	}
}

// partialSweeps is the job that reduces the parts of long rows.
type partialSweeps Kernel

func (k *partialSweeps) Do(w *team.Worker, item int) {
	m := k.start(w)
	m.registers = unsafe.Add(w.Scratch, item*k.memory)
	part, length, longer := item%k.parts, k.sweepCount/k.parts, k.sweepCount%k.parts
	m.seek(0, k.kept, item/k.parts)
	m.computeAll(k.passes[0].before)
	m.reduceSweep(k.passes[0].each, part*length+min(part, longer), (part+1)*length+min(part+1, longer))
}

func (k *Kernel) mergeParts(m *machine, group int) {
	for _, s := range k.passes[0].each {
		if s.reduce == nil {
			continue
		}
		m.begin(s)
		for part := range k.parts {
			m.merge(s, &machine{registers: unsafe.Add(m.worker.Scratch, (group*k.parts+part)*k.memory)})
		}
		m.finish(s)
	}
}
