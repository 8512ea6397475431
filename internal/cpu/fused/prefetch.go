package fused

import (
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
)

// A norm or a softmax touches memory in its first and last steps only, and the
// processor's own prefetcher rests in between. So each of the long steps fetches a part of the next tile.

// stream is a buffer that the tiles go through one after another.
type stream struct {
	*access
	buffer, size int
	// part is the bytes that one step fetches.
	part int
}

const maxStreams = 4

// isLong reports whether a step does arithmetic at every point of a tile.
func (s *step) isLong() bool {
	return s.Kind == backend.Apply && s.form == byRow|byCol || s.reduce != nil
}

// findStreams is for tiles that hold whole rows.
func (p *program) findStreams() {
	long := 0
	for i := range p.steps {
		if p.steps[i].isLong() {
			long++
		}
	}
	add := func(a *access, buffer, size int) {
		if a.col == 1 && a.row == p.cols && len(p.streams) < maxStreams {
			p.streams = append(p.streams, stream{a, buffer, size, team.RoundUp(team.Blocks(p.rows*p.cols*size, long), team.CacheLine)})
		}
	}
	for i := range p.steps {
		if s := &p.steps[i]; s.Kind == backend.Load {
			add(&s.at, s.Buffer, s.size)
		} else if s.output != nil {
			add(&s.output.access, s.output.buffer, s.size)
		}
	}
}

// nextTile returns where each stream goes on.
func (m *machine) nextTile() (next [maxStreams]uintptr) {
	for i, s := range m.streams {
		next[i] = uintptr(m.worker.Buffers[s.buffer]) + uintptr((s.at(m.index)+m.rows*m.cols)*s.size)
	}
	return next
}

func (m *machine) prefetchPart(next *[maxStreams]uintptr) {
	for i, s := range m.streams {
		vec.Prefetch(next[i], 0, 1, s.part)
		next[i] += uintptr(s.part)
	}
}
