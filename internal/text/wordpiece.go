package text

import (
	"unicode/utf8"
)

// wordPiece takes the longest token first. A word with a part that has none is unknown as a whole.
type wordPiece struct {
	ids           map[string]int32
	prefix        string
	unknown       int32
	longestToken  int
	maxCharacters int
}

func newWordPiece(c *modelConfig, v *vocabulary) (*wordPiece, error) {
	m := &wordPiece{ids: v.ids, prefix: orElse(c.Prefix, "##"), maxCharacters: orElse(c.MaxCharacters, 100)}
	for _, token := range v.tokens {
		m.longestToken = max(m.longestToken, len(token))
	}
	var err error
	m.unknown, err = v.unknownID(orElse(c.Unknown, "[UNK]"))
	return m, err
}

func (m *wordPiece) encode(s *state, p piece) {
	if len(p.text) > m.maxCharacters && utf8.RuneCount(p.text) > m.maxCharacters {
		s.emit(m.unknown, p, 0, len(p.text))
		return
	}
	before := len(s.ids)
	for start := 0; start < len(p.text); {
		id, length := m.longest(s, p.text[start:], start > 0)
		if length == 0 {
			s.truncate(before)
			s.emit(m.unknown, p, 0, len(p.text))
			return
		}
		s.emit(id, p, start, start+length)
		start += length
	}
}

func (m *wordPiece) longest(s *state, text []byte, continues bool) (id int32, length int) {
	key, prefix := text[:min(len(text), m.longestToken)], 0
	if continues {
		s.key = append(append(s.key[:0], m.prefix...), key...)
		key, prefix = s.key, len(m.prefix)
	}
	// A key that ends inside a character is never a token.
	for end := len(key); end > prefix; end-- {
		if id, found := m.ids[string(key[:end])]; found {
			return id, end - prefix
		}
	}
	return none, 0
}
