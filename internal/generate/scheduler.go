package generate

import (
	"math/rand/v2"
	"slices"

	"github.com/tensord/tensord/internal/fault"
)

// headroom is the most tokens of an answer that admission counts on. Most answers end long before their
// limit, and to set pages aside for all of it would leave the cache nearly empty.
const headroom = 256

// sequence is a request as the scheduler sees it.
type sequence struct {
	*Request
	stream *Stream
	// tokens are the prompt and the answer so far, and limit is the most that there will be.
	tokens []int32
	limit  int
	// pending counts the tokens that prepared steps will draw, and row is the latest one's in its step.
	pending, row int
	// computed counts the tokens that the pages will hold once the prepared steps have run.
	computed int
	pages    []int32
	// published counts the first pages, whose prefix has the serial number.
	published int
	serial    uint64
	cached    int
	random    *rand.Rand
	// admitted is called when it stops waiting for the first time.
	admitted func()
	ended    bool

	// seen belongs to the goroutine that runs the steps.
	seen *history
}

func newSequence(r *Request, s *Stream, context int) *sequence {
	q := &sequence{Request: r, stream: s, tokens: slices.Clone(r.Prompt), limit: context, random: rand.New(rand.NewPCG(r.Seed, r.Seed))}
	if r.MaxTokens > 0 {
		q.limit = len(r.Prompt) + min(r.MaxTokens, context-len(r.Prompt))
	}
	return q
}

// left returns the tokens to compute before the next one can be drawn.
func (q *sequence) left() int {
	if len(q.tokens)+q.pending >= q.limit {
		return 0
	}
	return len(q.tokens) + q.pending - q.computed
}

// wanted returns the pages that it is expected to take yet.
func (q *sequence) wanted() int {
	return max(pagesFor(min(max(len(q.Prompt)+headroom, len(q.tokens)+PageSize), q.limit))-len(q.pages), 0)
}

// nextPrefix returns the name of the first page that is not published.
func (q *sequence) nextPrefix() prefix {
	return prefix{q.serial, [PageSize]int32(q.tokens[q.published*PageSize:])}
}

func (q *sequence) stopWaiting() {
	if q.admitted != nil {
		q.admitted()
		q.admitted = nil
	}
}

// pace bounds the tokens of a step.
type pace struct {
	// alone is for prompts only. While streams decode, prompts add about beside.
	alone, beside int
}

// scheduler decides what each step computes. It prepares a step while the one before runs, so it does not know
// that one's tokens yet. Steps run in their order, so a page may change hands while a prepared step still names it.
type scheduler struct {
	pool    *pagePool
	streams int
	context int
	pace    pace
	// Both lists start with the oldest, and all that run are older than all that wait.
	running, waiting []*sequence

	steps, preemptions int64
}

// admit starts those that wait, in their order, while the cache has room for what all are expected to take.
func (s *scheduler) admit() {
	free := s.pool.free()
	for _, q := range s.running {
		free -= q.wanted()
	}
	for len(s.waiting) > 0 && len(s.running) < s.streams {
		q := s.waiting[0]
		free -= q.wanted()
		if free < 0 || q.pending > 0 {
			return
		}
		q.stopWaiting()
		s.running, s.waiting = append(s.running, q), slices.Delete(s.waiting, 0, 1)
	}
}

// prepare returns the next step, or nil if there is nothing to compute.
func (s *scheduler) prepare() *step {
	s.admit()
	decoding := 0
	for _, q := range s.running {
		if q.left() == 1 {
			decoding++
		}
	}
	budget := s.pace.alone
	if decoding > 0 {
		budget = roundedUp(min(decoding+s.pace.beside, budget), tokenCounts) - decoding
	}
	var parts []part
	for i := 0; i < len(s.running); i++ { //nolint:intrange // the list may lose its last meanwhile
		q, count := s.running[i], 1
		if q.left() != 1 {
			s.skipShared(q)
			count = min(q.left(), budget)
			budget -= count
		}
		if count > 0 && s.makeRoom(q, q.computed+count) {
			parts = append(parts, s.advance(q, count, len(parts)))
		}
	}
	if len(parts) == 0 {
		return nil
	}
	s.steps++
	return newStep(parts, s.context)
}

// skipShared takes the pages that hold a sequence's next tokens already. Its last token is always computed, for its logits.
func (s *scheduler) skipShared(q *sequence) {
	for q.published == len(q.pages) && q.computed+PageSize < len(q.tokens) {
		id, serial, found := s.pool.share(q.nextPrefix())
		if !found {
			return
		}
		q.pages, q.serial = append(q.pages, id), serial
		q.published++
		q.computed += PageSize
		if len(q.tokens) == len(q.Prompt) {
			q.cached = min(q.cached+PageSize, q.computed)
		}
	}
}

// makeRoom gives a sequence pages for so many tokens. If there are none, the youngest gives up its own and waits again.
// It reports false if that was the sequence itself. The oldest always goes on, since its limit fits the cache.
func (s *scheduler) makeRoom(q *sequence, tokens int) bool {
	for len(q.pages) < pagesFor(tokens) {
		if s.pool.free() > 0 {
			q.pages = append(q.pages, s.pool.take())
			continue
		}
		youngest := s.running[len(s.running)-1]
		s.remove(youngest)
		s.waiting = slices.Insert(s.waiting, 0, youngest)
		s.preemptions++
		if youngest == q {
			return false
		}
	}
	return true
}

// advance returns the part of a step that computes a sequence's next tokens.
func (s *scheduler) advance(q *sequence, count, row int) part {
	p := part{sequence: q, first: q.computed, count: count, draws: count == q.left(), from: known}
	if q.computed == len(q.tokens) {
		p.from = q.row
	}
	q.computed += count
	if p.draws {
		p.uniform = q.random.Float32()
		q.pending, q.row = q.pending+1, row
	}
	s.publish(q)
	return p
}

// publish offers the pages that are full. Even the step that fills one can read it, since a layer writes before it attends.
func (s *scheduler) publish(q *sequence) {
	for (q.published+1)*PageSize <= min(q.computed, len(q.tokens)) {
		q.serial = s.pool.publish(q.pages[q.published], q.nextPrefix())
		q.published++
	}
}

// finish hands out the tokens of a step that has run.
func (s *scheduler) finish(st *step) {
	for row, p := range st.parts {
		q := p.sequence
		if !p.draws || q.ended {
			continue
		}
		token := st.drawn[row]
		if token.ID == noToken {
			s.end(q, fault.Errorf(fault.InvalidModel, "the model's logits after %d tokens are not finite; if it overflows at fp16, "+
				"set precision to bf16 or exact", len(q.tokens)))
			continue
		}
		q.tokens, q.pending = append(q.tokens, token.ID), q.pending-1
		s.publish(q)
		if slices.Contains(q.End, token.ID) {
			token.Finish = Stop
		} else if len(q.tokens) == q.limit {
			token.Finish = Length
		}
		if token.Finish != "" {
			s.remove(q) // first, so that a reader who has the last token finds the pages free
		}
		q.stream.put(token, q.cached)
		if token.Finish != "" {
			s.end(q, nil)
		}
	}
}

// end ends a sequence with an error or without, unless it has ended.
func (s *scheduler) end(q *sequence, err error) {
	if q.ended {
		return
	}
	q.ended = true
	q.stopWaiting()
	s.remove(q)
	q.stream.end(err)
}

func (s *scheduler) endAll(err error) {
	for _, q := range slices.Concat(s.running, s.waiting) {
		s.end(q, err)
	}
}

// remove takes a sequence off the lists, and frees its pages: the last first, so that a prefix's start is kept longest.
func (s *scheduler) remove(q *sequence) {
	isIt := func(other *sequence) bool { return other == q }
	s.running, s.waiting = slices.DeleteFunc(s.running, isIt), slices.DeleteFunc(s.waiting, isIt)
	for _, id := range slices.Backward(q.pages) {
		s.pool.release(id)
	}
	q.pages, q.computed, q.published, q.serial = nil, 0, 0, 0
}
