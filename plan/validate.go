package plan

import (
	"errors"
	"fmt"
	"slices"
)

// maxStreams bounds the clocks, which take the square of it.
const maxStreams = 1024

// Validate reports the first step that makes the plan's result depend on timing
// or on stale memory. It proves that:
//
//   - each event is recorded once, and before it is waited for;
//   - any two steps that touch overlapping regions, one of them writing, are
//     ordered by a stream, an event, a host callback or a barrier;
//   - no step reads working memory that nothing wrote, or writes a weight or an input that is not InPlace;
//   - repeats nest, and each stays on one stream.
//
// Its time is close to linear in the number of steps.
func (p *Plan) Validate() error {
	if p.Streams < 0 || p.Streams > maxStreams {
		return fmt.Errorf("invalid plan: it has %d streams, not 0 to %d", p.Streams, maxStreams)
	}
	lastShifts, err := p.checkRepeats()
	if err != nil {
		return err
	}
	v := validator{plan: p, lastShifts: lastShifts, clocks: make([]clock, p.Streams), events: map[int]clock{}, buffers: map[bufferID]*history{}}
	for stream := range v.clocks {
		v.clocks[stream] = slices.Repeat(clock{noStep}, p.Streams)
	}
	for i, step := range p.Steps {
		if step == nil {
			return fmt.Errorf("invalid plan: step %d is nil", i)
		}
		if err := v.check(i, step); err != nil {
			return fmt.Errorf("invalid plan: step %d (%v, on stream %d) %w", i, step, step.Stream(), err)
		}
	}
	return nil
}

const noStep = -1

// clock holds, for each stream, the last of its steps that is known to have ended.
type clock []int

func (c clock) join(other clock) {
	for stream, step := range other {
		c[stream] = max(c[stream], step)
	}
}

type bufferID struct {
	space Space
	index int
}

type validator struct {
	plan    *Plan
	clocks  []clock // by stream
	events  map[int]clock
	buffers map[bufferID]*history
	// lastShifts is nil if nothing is repeated.
	lastShifts []Shift
}

func (v *validator) check(i int, step Step) error {
	stream := step.Stream()
	if stream < 0 || stream >= len(v.clocks) {
		return fmt.Errorf("is outside the plan's %d streams", len(v.clocks))
	}
	v.clocks[stream][stream] = i
	if err := v.order(step); err != nil {
		return err
	}
	// One stream orders the rounds, so it is enough to see each step once, with all that it ever touches.
	if move, ok := step.(Memcpy); ok && v.lastShifts != nil {
		step = move.upTo(v.lastShifts[i])
	}
	reads, writes := touches(step)
	for _, region := range reads {
		if err := v.touch(i, region, false); err != nil {
			return fmt.Errorf("reads %v, %w", region, err)
		}
	}
	for _, region := range writes {
		if err := v.touch(i, region, true); err != nil {
			return fmt.Errorf("writes %v, %w", region, err)
		}
	}
	return nil
}

// order advances the clocks by what a step waits for, and by what waits for it.
func (v *validator) order(step Step) error {
	now := v.clocks[step.Stream()]
	precedeAll := func() {
		for _, other := range v.clocks {
			other.join(now)
		}
	}
	switch s := step.(type) {
	case KernelLaunch, Memset:
	case Memcpy:
		if s.From.Size != s.To.Size || s.Dir < HostToDevice || s.Dir > DeviceToDevice {
			return fmt.Errorf("cannot copy %v to %v", s.From, s.To)
		}
	case EventRecord:
		if v.events[s.EventID] != nil {
			return errors.New("records its event a second time")
		}
		v.events[s.EventID] = slices.Clone(now)
	case EventWait:
		if v.events[s.EventID] == nil {
			return errors.New("waits for an event that no earlier step records")
		}
		now.join(v.events[s.EventID])
	case HostCallback:
		precedeAll()
	case Barrier:
		for _, other := range v.clocks {
			now.join(other)
		}
		precedeAll()
	default:
		return fmt.Errorf("is a %T, not one of the seven kinds as a value", step)
	}
	return nil
}

func (v *validator) touch(i int, region Region, write bool) error {
	from, to := region.Offset, region.Offset+region.Size
	switch space := region.Space; {
	case from < 0 || to < from || space > HostFlag:
		return errors.New("which is no range of memory")
	case from == to || space == 0:
		return nil
	case space == Input && slices.Contains(v.plan.InPlace, region.Index): // its uses need an order
	case write && (space == Input || space == HostInput || space == Weight):
		return errors.New("which is read-only")
	case space == Input || space == HostInput || space == Weight:
		return nil // no step writes it, so no read can race
	}
	id := bufferID{region.Space, region.Index}
	if v.buffers[id] == nil {
		v.buffers[id] = newHistory()
	}
	h, stream := v.buffers[id], v.plan.Steps[i].Stream()
	unordered := func(earlier int) bool {
		return earlier != noStep && v.clocks[stream][v.plan.Steps[earlier].Stream()] < earlier
	}
	race := func(earlier int, verb string) error {
		other := v.plan.Steps[earlier]
		return fmt.Errorf("which step %d (%v, on stream %d) %s, and no event or barrier orders the two", earlier, other, other.Stream(), verb)
	}
	first, end := h.split(from), h.split(to)
	for at := first; at < end; at++ {
		s := &h.spans[at]
		switch {
		case unordered(s.writer):
			return race(s.writer, "writes")
		case write:
			if r := slices.IndexFunc(s.readers, unordered); r >= 0 {
				return race(s.readers[r], "reads")
			}
		case s.writer == noStep && (region.Space == Arena || region.Space == HostArena):
			return fmt.Errorf("but nothing has written byte %d", s.start)
		default:
			// Whatever follows this read also follows the reads before it, so those can go.
			s.readers = append(slices.DeleteFunc(s.readers, func(r int) bool { return !unordered(r) }), i)
		}
	}
	if write {
		h.spans = slices.Replace(h.spans, first, end, span{start: from, writer: i})
	}
	return nil
}

// history divides a buffer into spans whose bytes share their last uses. A
// write joins all that it covers, so their number stays near that of live tensors.
type history struct{ spans []span }

// span reaches from its start to that of the next one.
type span struct {
	start   int
	writer  int
	readers []int // since the write; at most one for each stream
}

func newHistory() *history { return &history{spans: []span{{writer: noStep}}} }

// split makes a span start at offset, and returns its index.
func (h *history) split(offset int) int {
	at, found := slices.BinarySearchFunc(h.spans, offset, func(s span, offset int) int { return s.start - offset })
	if !found {
		whole := h.spans[at-1]
		h.spans = slices.Insert(h.spans, at, span{offset, whole.writer, slices.Clone(whole.readers)})
	}
	return at
}
