package text

import (
	"cmp"
	"slices"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// character is one character of a decomposed text.
type character struct {
	r        rune
	replaces int32 // how many characters of the source it stands for
	order    uint8 // its canonical combining class
	composes bool  // whether it may join one before it
}

// normalForm takes the data from package norm but does the steps itself: norm keeps no offsets,
// knows later characters than the reference, and breaks long runs of marks.
func normalForm(form norm.Form) normalizer {
	decomposed := norm.NFD
	if form == norm.NFKC || form == norm.NFKD {
		decomposed = norm.NFKD
	}
	return func(s *state, p piece) piece {
		if form.QuickSpan(p.text) == len(p.text) {
			return p
		}
		s.characters = decompose(s.characters[:0], p, decomposed)
		reorder(s.characters)
		if form != decomposed {
			s.characters = compose(s.characters)
		}
		for _, c := range s.characters {
			s.put(c.r, c.replaces)
		}
		return s.takeCounted(p)
	}
}

func decompose(out []character, p piece, form norm.Form) []character {
	for text := p.text; len(text) > 0; {
		r, size := utf8.DecodeRune(text)
		parts := text[:size]
		text = text[size:]
		switch {
		case r < utf8.RuneSelf || !normalized.has(r):
			out = append(out, character{r: r, replaces: 1})
			continue
		case '가' <= r && r <= '힣': // Hangul decomposes by rule, and has no entries
			parts = form.Bytes(parts)
		default:
			if entry := form.Properties(parts).Decomposition(); entry != nil {
				parts = entry
			}
		}
		for replaces := int32(1); len(parts) > 0; replaces = 0 {
			part, size := utf8.DecodeRune(parts)
			properties := norm.NFC.Properties(parts)
			out = append(out, character{part, replaces, properties.CCC(), !properties.BoundaryBefore()})
			parts = parts[size:]
		}
	}
	return out
}

// reorder sorts each run of marks.
func reorder(text []character) {
	for start := 0; start < len(text); start++ {
		end := start
		for end < len(text) && text[end].order != 0 {
			end++
		}
		if end-start > 1 {
			slices.SortStableFunc(text[start:end], func(a, b character) int { return cmp.Compare(a.order, b.order) })
		}
		start = end
	}
}

// compose joins each character with the last starter, unless one between them blocks it.
func compose(text []character) []character {
	out, starter := text[:0], -1
	for _, c := range text {
		last := len(out) - 1
		if c.composes && starter >= 0 && (last == starter || out[last].order < c.order) {
			joined := norm.NFC.String(string([]rune{out[starter].r, c.r}))
			if r, size := utf8.DecodeRuneInString(joined); size == len(joined) && normalized.has(r) {
				out[starter].r = r
				out[starter].replaces += c.replaces
				continue
			}
		}
		if c.order == 0 {
			starter = len(out)
		}
		out = append(out, c)
	}
	return out
}
