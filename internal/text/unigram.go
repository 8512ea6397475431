package text

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"unicode/utf8"
)

// unknownPenalty is how far an unknown character scores below the worst token.
const unknownPenalty = 10

// unigram takes the tokens whose scores have the greatest sum.
type unigram struct {
	ids          map[string]int32
	tokens       *trie
	scores       []float64
	unknown      int32
	unknownScore float64
	byteIDs      *[256]int32
	// whole marks the tokens that have been seen to be the best path for their own text.
	whole []atomic.Bool
}

// path is the best way to a byte of a word: its last token, and where that starts.
type path struct {
	score     float64
	start, id int32
}

func newUnigram(c *modelConfig, v *vocabulary) (*unigram, error) {
	var entries [][2]any
	reader := json.NewDecoder(bytes.NewReader(c.Vocab))
	reader.UseNumber()
	if err := reader.Decode(&entries); err != nil {
		return nil, fmt.Errorf("vocab: %w", err)
	}
	if c.UnknownID == nil || *c.UnknownID < 0 || int(*c.UnknownID) >= len(entries) {
		return nil, errors.New("unk_id is not in the vocabulary")
	}
	v.ids = make(map[string]int32, len(entries))
	m := &unigram{ids: v.ids, unknown: *c.UnknownID, whole: make([]atomic.Bool, len(entries))}
	keys := make([]trieKey, len(entries))
	for id, entry := range entries {
		token, isText := entry[0].(string)
		number, _ := entry[1].(json.Number)
		score, err := parseScore(string(number))
		if !isText || err != nil || math.Abs(score) > math.MaxFloat32 {
			return nil, fmt.Errorf("entry %d of vocab is not a token and its score", id)
		}
		v.ids[token], keys[id] = int32(id), trieKey{token, int32(id)}
		v.tokens, m.scores = append(v.tokens, token), append(m.scores, score)
	}
	m.tokens, m.unknownScore = newTrie(keys), slices.Min(m.scores)-unknownPenalty
	if c.ByteFallback {
		m.byteIDs = v.byteIDs()
	}
	return m, nil
}

// parseScore rounds as the reference's JSON reader does: first the digits, then their quotient by a power
// of ten. The last bit decides between paths that have the same tokens in another order.
func parseScore(number string) (float64, error) {
	whole, fraction, _ := strings.Cut(number, ".")
	digits, err := strconv.ParseInt(whole+fraction, 10, 64)
	if err != nil {
		return strconv.ParseFloat(number, 64)
	}
	return float64(digits) / math.Pow10(len(fraction)), nil
}

func (m *unigram) encode(s *state, p piece) {
	if id, known := m.ids[string(p.text)]; known && m.whole[id].Load() {
		s.emit(id, p, 0, len(p.text))
		return
	}
	best := m.bestPaths(s, p.text)
	// Turn the path round, so that each token's start points at its end. Neighbouring unknowns become one.
	end, last := int32(len(p.text)), best[len(p.text)]
	if last.start == 0 && last.id != m.unknown {
		m.whole[last.id].Store(true)
	}
	for end > 0 {
		start := last.start
		for last.id == m.unknown && start > 0 && best[start].id == m.unknown {
			start = best[start].start
		}
		last, best[start], end = best[start], path{start: end, id: last.id}, start
	}
	for start := 0; start < len(p.text); start = int(best[start].start) {
		id, end := best[start].id, int(best[start].start)
		if id == m.unknown {
			m.emitUnknown(s, p, start, end)
		} else {
			s.emit(id, p, start, end)
		}
	}
}

func (m *unigram) bestPaths(s *state, text []byte) []path {
	s.paths = slices.Grow(s.paths[:0], len(text)+1)
	best := s.paths[:len(text)+1]
	for i := range best {
		best[i].score = math.Inf(-1)
	}
	best[0].score = 0
	for start := 0; start < len(text); {
		_, size := utf8.DecodeRune(text[start:])
		offer := func(length int, id int32, score float64) {
			if sum := best[start].score + score; sum > best[start+length].score {
				best[start+length] = path{sum, int32(start), id}
			}
		}
		known := false
		m.tokens.prefixes(text[start:], func(length int, id int32) {
			known = known || length == size
			offer(length, id, m.scores[id])
		})
		if !known {
			offer(size, m.unknown, m.unknownScore)
		}
		start += size
	}
	return best
}

func (m *unigram) emitUnknown(s *state, p piece, start, end int) {
	text := p.text[start:end]
	switch id, known := m.ids[string(text)]; {
	case known:
		s.emit(id, p, start, end)
	case hasBytes(m.byteIDs, text):
		for _, b := range text {
			s.emit(m.byteIDs[b], p, start, end)
		}
	default:
		s.emit(m.unknown, p, start, end)
	}
}
