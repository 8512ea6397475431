package text

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"unicode/utf8"
)

// bpe merges the pair of the lowest rank, again and again.
type bpe struct {
	ids            map[string]int32
	merges         map[[2]int32]merge
	prefix, suffix string
	unknown        int32
	fuseUnknown    bool
	ignoreMerges   bool
	byteIDs        *[256]int32
	// whole marks the tokens whose text has been seen to merge into them, which spares most words the merging.
	whole []atomic.Bool
	// characters has the ids of the first code points, among them all of ByteLevel's. It is empty with a prefix or suffix.
	characters []int32
	// joinsMark, if set, has the bytes that some merge joins to a wordMark after them.
	joinsMark *[256]bool
}

// wordMark is SentencePiece's space.
const wordMark = "▁"

type merge struct{ rank, id int32 }

// symbol is a token in a linked list. Its merge is that with the next.
type symbol struct {
	id, size, previous, next int32
	merge                    merge
}

func newBPE(c *modelConfig, v *vocabulary) (*bpe, error) {
	m := &bpe{
		ids: v.ids, prefix: orElse(c.Prefix, ""), suffix: c.Suffix, unknown: none,
		fuseUnknown: c.FuseUnknown, ignoreMerges: c.IgnoreMerges, whole: make([]atomic.Bool, len(v.tokens)),
	}
	if c.ByteFallback {
		m.byteIDs = v.byteIDs()
	}
	if c.Dropout != 0 || c.ByteFallback && m.prefix+m.suffix != "" {
		return nil, errors.New("BPE is not supported with dropout, or with byte_fallback and a prefix or suffix")
	}
	if c.Unknown != nil {
		var err error
		m.unknown, err = v.unknownID(*c.Unknown)
		if err != nil {
			return nil, err
		}
	}
	if m.prefix+m.suffix == "" {
		for r := range slices.Max(byteRunes[:]) + 1 {
			m.characters = append(m.characters, v.idOrNone(string(r)))
		}
		if _, marks := v.ids[wordMark]; marks && m.unknown != none && !m.ignoreMerges {
			m.joinsMark = &[256]bool{}
		}
	}
	return m, m.readMerges(c.Merges)
}

// readMerges takes them as "a b" or as ["a", "b"].
func (m *bpe) readMerges(data json.RawMessage) error {
	var pairs [][2]string
	var lines []string
	if strings.HasPrefix(strings.TrimLeft(string(data[:min(len(data), 256)]), "[ \t\r\n"), `"`) && json.Unmarshal(data, &lines) == nil {
		for _, line := range lines {
			left, right, _ := strings.Cut(line, " ")
			if !strings.HasPrefix(line, "#version") {
				pairs = append(pairs, [2]string{left, right})
			}
		}
	} else if err := json.Unmarshal(data, &pairs); err != nil {
		return fmt.Errorf("merges: %w", err)
	}
	m.merges = make(map[[2]int32]merge, len(pairs))
	for rank, pair := range pairs {
		left, hasLeft := m.ids[pair[0]]
		right, hasRight := m.ids[pair[1]]
		id, hasBoth := m.ids[pair[0]+strings.TrimPrefix(pair[1], m.prefix)]
		if !hasLeft || !hasRight || !hasBoth {
			return fmt.Errorf("the merge %.50q has a token that is not in the vocabulary", pair)
		}
		m.merges[[2]int32{left, right}] = merge{int32(rank), id}
		switch {
		case m.joinsMark == nil || !strings.HasPrefix(pair[1], wordMark):
		case pair[0] == "" || left == m.unknown || strings.Contains(pair[0], "<0x"): // its text is not the bytes that it stands for
			m.joinsMark = nil
		default:
			m.joinsMark[pair[0][len(pair[0])-1]] = true
		}
	}
	return nil
}

// encode first splits where no merge can cross, since for Llama 2 and Gemma a whole text is one piece.
func (m *bpe) encode(s *state, p piece) {
	start := 0
	for at := 1; m.joinsMark != nil && at < len(p.text); at++ {
		if p.text[at] == wordMark[0] && bytes.HasPrefix(p.text[at:], []byte(wordMark)) && !m.joinsMark[p.text[at-1]] {
			m.encodeWord(s, p.slice(start, at))
			start = at
		}
	}
	m.encodeWord(s, p.slice(start, len(p.text)))
}

func (m *bpe) encodeWord(s *state, p piece) {
	key := p.text
	if m.suffix != "" && !m.ignoreMerges {
		s.key = append(append(s.key[:0], key...), m.suffix...)
		key = s.key
	}
	id, known := m.ids[string(key)]
	if known && (m.ignoreMerges || m.whole[id].Load()) {
		s.emit(id, p, 0, len(p.text))
		return
	}
	m.spell(s, p.text)
	m.mergeAll(s)
	start := 0
	for at := int32(0); int(at) < len(s.symbols); at = s.symbols[at].next {
		token := s.symbols[at]
		s.emit(token.id, p, start, start+int(token.size))
		start += int(token.size)
		if known && token.id == id && int(token.size) == len(p.text) {
			m.whole[id].Store(true)
		}
	}
}

// spell makes a symbol of each character. One that is unknown is dropped if there is no token for that.
func (m *bpe) spell(s *state, text []byte) {
	s.symbols = s.symbols[:0]
	add := func(id int32, size int) {
		at := int32(len(s.symbols))
		s.symbols = append(s.symbols, symbol{id: id, size: int32(size), previous: at - 1, next: at + 1})
	}
	for at, afterUnknown := 0, false; at < len(text); {
		_, size := utf8.DecodeRune(text[at:])
		character := text[at : at+size]
		id, known := m.characterID(s, character, at == 0, at+size == len(text))
		at += size
		spelled := !known && hasBytes(m.byteIDs, character)
		switch {
		case known:
			add(id, size)
		case spelled:
			for _, b := range character {
				add(m.byteIDs[b], 1)
			}
		case m.unknown == none:
		case afterUnknown && m.fuseUnknown:
			s.symbols[len(s.symbols)-1].size += int32(size)
		default:
			add(m.unknown, size)
		}
		afterUnknown = !known && !spelled
	}
}

func (m *bpe) characterID(s *state, character []byte, first, last bool) (int32, bool) {
	if r, _ := utf8.DecodeRune(character); int(r) < len(m.characters) {
		return m.characters[r], m.characters[r] != none
	}
	s.key = s.key[:0]
	if !first {
		s.key = append(s.key, m.prefix...)
	}
	s.key = append(s.key, character...)
	if last {
		s.key = append(s.key, m.suffix...)
	}
	id, known := m.ids[string(s.key)]
	return id, known
}

// mergeAll keeps the candidates in a heap, since a word may be of any length.
func (m *bpe) mergeAll(s *state) {
	symbols, count := s.symbols, int32(len(s.symbols))
	consider := func(at int32) {
		left := &symbols[at]
		left.merge.rank = none
		if left.next == count {
			return
		}
		if found, merges := m.merges[[2]int32{left.id, symbols[left.next].id}]; merges {
			left.merge = found
			s.candidates.push(uint64(found.rank)<<32 | uint64(at))
		}
	}
	for at := range count {
		consider(at)
	}
	for len(s.candidates) > 0 {
		top := s.candidates.pop()
		rank, at := int32(top>>32), int32(top)
		left := &symbols[at]
		if left.merge.rank != rank { // one of the two has merged since
			continue
		}
		right := &symbols[left.next]
		right.merge.rank = none
		left.id, left.size, left.next = left.merge.id, left.size+right.size, right.next
		if left.next < count {
			symbols[left.next].previous = at
		}
		if left.previous >= 0 {
			consider(left.previous)
		}
		consider(at)
	}
}

// heap gives its least value first. container/heap would allocate for each.
type heap []uint64

func (h *heap) push(value uint64) {
	*h = append(*h, value)
	values := *h
	for at := len(values) - 1; at > 0 && values[(at-1)/2] > value; at = (at - 1) / 2 {
		values[at], values[(at-1)/2] = values[(at-1)/2], value
	}
}

func (h *heap) pop() uint64 {
	values := *h
	least, last := values[0], len(values)-1
	values[0], *h = values[last], values[:last]
	for at, child := 0, 1; child < last; at, child = child, 2*child+1 {
		if child+1 < last && values[child+1] < values[child] {
			child++
		}
		if values[at] <= values[child] {
			break
		}
		values[at], values[child] = values[child], values[at]
	}
	return least
}
