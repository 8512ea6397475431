package text

import (
	"bytes"
	"unicode/utf8"
)

// byteRunes gives each byte a visible character: itself, or the next one from U+0100 on.
var byteRunes, runeBytes = func() (runes [256]rune, back map[rune]byte) {
	back = map[rune]byte{}
	spare := rune(0x100)
	for b := range rune(256) {
		runes[b] = b
		if b <= ' ' || 0x7f <= b && b <= 0xa0 || b == 0xad {
			runes[b] = spare
			spare++
		}
		back[runes[b]] = byte(b)
	}
	return runes, back
}()

func byteLevel(addPrefixSpace, useRegex bool, next sink) sink {
	var spell sink = func(s *state, p piece) bool {
		for at, b := range p.text {
			s.writeRune(byteRunes[b], p, at)
		}
		return next(s, s.take())
	}
	if useRegex {
		spell = cutBy(gpt2Word, spell)
	}
	return func(s *state, p piece) bool {
		if addPrefixSpace && p.text[0] != ' ' {
			p = s.prepend(" ", p)
		}
		return spell(s, p)
	}
}

var contractions = bytes.Fields([]byte("'s 't 're 've 'm 'll 'd"))

// gpt2Word returns the length of the first match of the pattern that is built into ByteLevel: a contraction;
// letters, numbers or signs, with an optional space before; or white space, less its last character if text follows.
func gpt2Word(p piece) int {
	if p.text[0] == '\'' {
		for _, contraction := range contractions {
			if bytes.HasPrefix(p.text, contraction) {
				return len(contraction)
			}
		}
	}
	start := 0
	if p.text[0] == ' ' && len(p.text) > 1 {
		start = 1
	}
	switch r, _ := utf8.DecodeRune(p.text[start:]); {
	case letter.has(r):
		return p.run(start, letter, true)
	case number.has(r):
		return p.run(start, number, true)
	case !space.has(r):
		return p.run(start, letter|number|space, false)
	}
	end := p.run(0, space, true)
	_, last := utf8.DecodeLastRune(p.text[:end])
	if end < len(p.text) && end > last {
		return end - last
	}
	return end
}
