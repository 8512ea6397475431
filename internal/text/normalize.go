package text

import (
	"bytes"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// normalizer rewrites a piece that is not empty.
type normalizer func(s *state, p piece) piece

func (c *stageConfig) normalizer() (normalizer, error) {
	if c == nil {
		return sequence(), nil
	}
	switch c.Type {
	case "Sequence":
		steps, err := buildAll(c.Normalizers, (*stageConfig).normalizer)
		return sequence(steps...), err
	case "BertNormalizer":
		return bertNormalizer(c), nil
	case "NFC":
		return normalForm(norm.NFC), nil
	case "NFD":
		return normalForm(norm.NFD), nil
	case "NFKC":
		return normalForm(norm.NFKC), nil
	case "NFKD":
		return normalForm(norm.NFKD), nil
	case "Lowercase":
		return lowercase, nil
	case "StripAccents":
		return drop(combining), nil
	case "Strip":
		return strip(c.StripLeft, c.StripRight), nil
	case "Prepend":
		return func(s *state, p piece) piece { return s.prepend(c.Prepend, p) }, nil
	case "Replace":
		sought, err := c.Pattern.build()
		return replace(sought, c.Content), err
	case "Precompiled":
		return precompiled(c.Charsmap)
	}
	return nil, unsupported("normalizer", c.Type)
}

func sequence(steps ...normalizer) normalizer {
	return func(s *state, p piece) piece {
		for _, step := range steps {
			if len(p.text) > 0 && s.err == nil {
				p = step(s, p)
			}
			if len(p.text) > maxNormalizedBytes {
				s.err = errGrows
			}
		}
		return p
	}
}

// rewrite has change write what becomes of each character of the class.
func rewrite(c class, change func(s *state, r rune, source piece, at int)) normalizer {
	return func(s *state, p piece) piece {
		if !p.contains(c) {
			return p
		}
		for at := 0; at < len(p.text); {
			end := p.run(at, c, false)
			s.copy(p.slice(at, end))
			r, size := utf8.DecodeRune(p.text[end:])
			if size > 0 {
				change(s, r, p, end)
			}
			at = end + size
		}
		return s.take()
	}
}

func drop(c class) normalizer { return rewrite(c, func(*state, rune, piece, int) {}) }

var lowercase = rewrite(upper, func(s *state, r rune, source piece, at int) {
	s.writeRune(lowerCase[r], source, at)
	if r == 'İ' { // the only one that becomes two
		s.writeRune('\u0307', source, at)
	}
})

func bertNormalizer(c *stageConfig) normalizer {
	var steps []normalizer
	if c.CleanText {
		steps = append(steps, rewrite(control|space, func(s *state, r rune, source piece, at int) {
			if !control.has(r) {
				s.write(" ", source, at)
			}
		}))
	}
	if c.HandleChinese {
		steps = append(steps, rewrite(ideograph, func(s *state, r rune, source piece, at int) {
			s.write(" ", source, at)
			s.writeRune(r, source, at)
			s.write(" ", source, at)
		}))
	}
	if orElse(c.StripAccents, c.Lowercase) {
		steps = append(steps, normalForm(norm.NFD), drop(accent))
	}
	if c.Lowercase {
		steps = append(steps, lowercase)
	}
	return withASCIITable(sequence(steps...))
}

// withASCIITable speeds up a normalizer that treats ASCII characters one by one.
func withASCIITable(slow normalizer) normalizer {
	var table [256]byte // zero for a byte that does not become one byte
	for b := range byte(utf8.RuneSelf) {
		if got := slow(&state{}, piece{text: []byte{b}}).text; len(got) == 1 {
			table[b] = got[0]
		}
	}
	return func(s *state, p piece) piece {
		s.text = append(s.text, p.text...)
		fast := s.take().text
		for i, b := range fast {
			if table[b] == 0 {
				return slow(s, p)
			}
			fast[i] = table[b]
		}
		return piece{fast, p.from}
	}
}

func strip(left, right bool) normalizer {
	return func(_ *state, p piece) piece {
		if left {
			p = p.slice(p.run(0, space, true), len(p.text))
		}
		if right {
			p = p.slice(0, len(bytes.TrimRightFunc(p.text, unicode.IsSpace)))
		}
		return p
	}
}

func replace(sought pattern, content string) normalizer {
	return func(s *state, p piece) piece {
		kept := 0
		sought(s, p.text, func(start, end int) bool {
			s.copy(p.slice(kept, start))
			s.write(content, p, end-1)
			kept = end
			return len(s.text)-s.textStart <= maxNormalizedBytes
		})
		if kept == 0 {
			return p
		}
		s.copy(p.slice(kept, len(p.text)))
		return s.take()
	}
}
