package compile

import (
	"slices"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/plan"
	"github.com/tensord/tensord/tensor"
)

const alignment = 256

func aligned(size int) int { return (size + alignment - 1) / alignment * alignment }

// arena hands out ranges of one block of working memory.
type arena struct {
	size int
	gaps []gap // by offset
	// loose is the size up to which a gap is taken whole or not at all.
	loose int
}

// gap is a free range. A job may take it only if its clock covers the gap's:
// on another stream, the range's last readers may still be running.
type gap struct {
	offset, size int
	freed        clock
}

// assignBuffers places each value in an arena, from the job that writes it to the last one that reads it.
func assignBuffers(u *unit) error {
	arenas := [plan.HostFlag + 1]*arena{plan.Arena: {loose: u.traits.LooseArenaBytes}, plan.HostArena: {}}
	for _, j := range u.jobs {
		for m := range j.touched {
			m.block().lastUser = j
		}
	}
	for _, j := range u.jobs {
		for _, m := range j.writes {
			m = m.block()
			if a := arenas[m.Space]; a != nil && !m.isPlaced() {
				m.Offset = a.take(aligned(m.Size), m.clockOfWriters(j))
				if a.size > 16*tensor.MaxElements {
					return fault.Errorf(fault.OutOfMemory, "the run needs more working memory than any device has")
				}
			}
		}
		for m := range j.touched {
			m = m.block()
			if a := arenas[m.Space]; a != nil && m.lastUser != nil {
				m.used = m.used.join(j.clock)
				if m.lastUser == j {
					a.give(gap{m.Offset, aligned(m.Size), m.used})
					m.lastUser = nil // a job may name it twice
				}
			}
		}
	}
	u.program.ArenaBytes, u.program.HostArenaBytes = arenas[plan.Arena].size, arenas[plan.HostArena].size
	return nil
}

func (m *memory) isPlaced() bool { return m.used != clock{} }

// clockOfWriters returns what has ended for all jobs that write a block, of which first is the earliest.
func (m *memory) clockOfWriters(first *job) clock {
	ended := first.clock
	for _, part := range m.parts {
		for stream := range ended {
			ended[stream] = min(ended[stream], part.writer.clock[stream])
		}
	}
	return ended
}

// take returns the offset of the smallest gap that fits, or else grows the arena.
func (a *arena) take(size int, now clock) int {
	if same := slices.IndexFunc(a.gaps, func(g gap) bool { return g.size == size && now.covers(g.freed) }); same >= 0 && a.loose > 0 {
		offset := a.gaps[same].offset
		a.gaps = slices.Delete(a.gaps, same, same+1)
		return offset
	}
	if a.size+size <= a.loose {
		a.size += size
		return a.size - size
	}
	a.joinGaps(now)
	best := -1
	for i, g := range a.gaps {
		if g.size >= size && now.covers(g.freed) && (best < 0 || g.size < a.gaps[best].size) {
			best = i
		}
	}
	if best < 0 {
		last := len(a.gaps) - 1
		if last >= 0 && a.gaps[last].offset+a.gaps[last].size == a.size && now.covers(a.gaps[last].freed) {
			a.size, a.gaps = a.gaps[last].offset, a.gaps[:last]
		}
		a.size += size
		return a.size - size
	}
	g := &a.gaps[best]
	offset := g.offset
	g.offset, g.size = g.offset+size, g.size-size
	if g.size == 0 {
		a.gaps = slices.Delete(a.gaps, best, best+1)
	}
	return offset
}

// joinGaps makes one of neighbours that are equally within reach now.
func (a *arena) joinGaps(now clock) {
	joined := a.gaps[:0]
	for _, g := range a.gaps {
		if last := len(joined) - 1; last >= 0 && joined[last].offset+joined[last].size == g.offset &&
			now.covers(g.freed) == now.covers(joined[last].freed) {
			joined[last].size += g.size
			joined[last].freed = joined[last].freed.join(g.freed)
		} else {
			joined = append(joined, g)
		}
	}
	a.gaps = joined
}

func (a *arena) give(g gap) {
	at, _ := slices.BinarySearchFunc(a.gaps, g, func(x, y gap) int { return x.offset - y.offset })
	a.gaps = slices.Insert(a.gaps, at, g)
}
