package generate

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
)

var errHungUp = errors.New("hung up")

// simulation runs steps on a cache whose slots hold a hash of all the tokens up to theirs, so that
// a token is right only if each slot that it attends to was written for its own prefix.
type simulation struct {
	t     *testing.T
	slots []uint32
}

func mixed(hash uint32, token int32) uint32 { return (hash^hash>>15)*0x9e3779b1 + uint32(token) + 1 }

func drawnAfter(hash uint32) int32 { return int32(hash >> 20 % 5) }

func (m *simulation) run(st *step) {
	if err := st.follow(); err != nil {
		m.t.Fatal(err)
	}
	st.drawn = make([]Token, len(st.parts))
	for row := range st.parts {
		slot := func(position int32) int32 {
			return st.ints(inTable)[row*st.width+int(position)/PageSize]*PageSize + position%PageSize
		}
		for at := st.ints(inStarts)[row]; at < st.ints(inStarts)[row+1]; at++ {
			var hash uint32
			position := st.ints(inPositions)[at]
			for earlier := range position {
				hash = mixed(hash, int32(m.slots[slot(earlier)]))
			}
			m.slots[st.ints(inSlots)[at]] = mixed(hash, st.ints(inTokens)[at])
			st.drawn[row].ID = drawnAfter(m.slots[slot(position)])
		}
	}
}

func expectedAnswer(prompt []int32, count int) (answer []int32) {
	var hash uint32
	tokens := slices.Clone(prompt)
	for i := 0; len(answer) < count; i++ {
		own := mixed(hash, tokens[i])
		hash = mixed(hash, int32(own))
		if i == len(tokens)-1 {
			tokens, answer = append(tokens, drawnAfter(own)), append(answer, drawnAfter(own))
		}
	}
	return answer
}

func TestRandomLoadsGetTheirOwnTokens(t *testing.T) {
	const context = 400
	var preemptions int64
	for seed := range uint64(40) {
		rng := rand.New(rand.NewPCG(seed, 0))
		pages := pagesFor(context) + rng.IntN(20)
		s := &scheduler{pool: newPagePool(pages), streams: 1 + rng.IntN(12), context: context, pace: pace{alone: 64, beside: 1 + rng.IntN(30)}}
		m := &simulation{t, make([]uint32, pages*PageSize)}
		var all []*sequence
		var running *step
		for len(all) < 25 || running != nil || len(s.waiting) > 0 {
			if len(all) < 25 && rng.IntN(10) == 0 {
				r := &Request{MaxTokens: 1 + rng.IntN([]int{20, context}[rng.IntN(2)])}
				if len(all) > 0 {
					earlier := all[rng.IntN(len(all))].tokens
					r.Prompt = slices.Clone(earlier[:rng.IntN(min(len(earlier), 90))])
				}
				r.Prompt = append(r.Prompt, rng.Int32N(5))
				all = append(all, newSequence(r, &Stream{}, context))
				s.waiting = append(s.waiting, all[len(all)-1])
			}
			next := s.prepare()
			if len(all) > 0 && rng.IntN(100) == 0 {
				s.end(all[rng.IntN(len(all))], errHungUp)
			}
			if next != nil {
				next.before = running
			}
			if running != nil {
				m.run(running)
				s.finish(running)
			}
			running = next
		}
		for i, q := range all {
			answer := q.tokens[len(q.Prompt):]
			if !q.ended || len(q.tokens) != q.limit && !errors.Is(q.stream.err, errHungUp) || !slices.Equal(answer, expectedAnswer(q.Prompt, len(answer))) {
				t.Fatalf("seed %d, request %d: got %v and %v", seed, i, answer, q.stream.err)
			}
		}
		if s.pool.free() != pages {
			t.Fatalf("seed %d: %d of %d pages are free", seed, s.pool.free(), pages)
		}
		preemptions += s.preemptions
	}
	if preemptions < 10 {
		t.Errorf("only %d preemptions were tried", preemptions)
	}
}
