package text

import (
	"slices"
	"strings"
)

// Stream decodes tokens as they are generated. Its texts add up to Decode's, and never end inside a character.
type Stream struct {
	t           *Tokenizer
	skipSpecial bool
	// A token's text depends on its neighbour, so the window starts with the last tokens that were given out.
	window []string
	given  int
	prefix string
}

// NewStream returns a Stream at the start of a text.
func (t *Tokenizer) NewStream(skipSpecial bool) *Stream {
	return &Stream{t: t, skipSpecial: skipSpecial}
}

// anyWord is a token that every decoder leaves as it is.
const anyWord = "a"

// Continue puts a new Stream behind some other text, so that its first word keeps the space before it.
func (s *Stream) Continue() { s.window, s.given, s.prefix = []string{anyWord}, 1, anyWord }

// Bytes returns what a token adds in the middle of a text, which may be part of a character.
func (t *Tokenizer) Bytes(id int32) []byte {
	token := t.Token(id)
	text := strings.TrimPrefix(strings.Join(t.decoder([]string{anyWord, token}), ""), anyWord)
	if !strings.Contains(text, replacementCharacter) {
		return []byte(text)
	} else if b, isByte := fallbackByte(token); isByte {
		return []byte{b}
	}
	return appendByteLevel(nil, token)
}

// Next returns the text that the token completes, which may be none. An id without a token adds nothing,
// since a model may have more logits than its tokenizer has tokens.
func (s *Stream) Next(id int32) string {
	if !s.t.shows(id, s.skipSpecial) {
		return ""
	}
	s.window = append(s.window, s.t.tokens[id])
	text := s.decode(s.window)
	if len(text) <= len(s.prefix) || strings.HasSuffix(text, replacementCharacter) {
		return ""
	}
	return s.advance(text)
}

// Flush returns the text that was held back, once no token follows.
func (s *Stream) Flush() string {
	if s.given == len(s.window) {
		return ""
	}
	return s.advance(s.decode(s.window))
}

func (s *Stream) advance(text string) string {
	s.window = slices.Delete(s.window, 0, s.given)
	fresh, continues := strings.CutPrefix(text, s.prefix)
	s.given, s.prefix = len(s.window), s.decode(s.window)
	if !continues { // ByteFallback turns a whole run of bytes into U+FFFD for one bad byte, but what was given stays
		return s.prefix
	}
	return fresh
}

func (s *Stream) decode(tokens []string) string {
	return strings.Join(s.t.decoder(slices.Clone(tokens)), "")
}
