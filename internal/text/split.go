package text

import (
	"bytes"
	"fmt"
	"slices"
	"unicode/utf8"
)

// sink takes the pieces of a text in order, none of them empty, and returns false once it has enough.
type sink func(s *state, p piece) bool

// preTokenizer returns the stage that splits pieces for next.
func (c *stageConfig) preTokenizer(next sink) (sink, error) {
	if c == nil {
		return next, nil
	}
	switch c.Type {
	case "Sequence":
		for _, step := range slices.Backward(c.PreTokenizers) {
			var err error
			next, err = step.preTokenizer(next)
			if err != nil {
				return nil, err
			}
		}
		return next, nil
	case "BertPreTokenizer":
		return words(punctuation, next), nil
	case "WhitespaceSplit":
		return words(0, next), nil
	case "Whitespace":
		return words(0, wordsAndSigns(next)), nil
	case "Metaspace":
		return metaspace(c, next)
	case "ByteLevel":
		return byteLevel(orElse(c.AddPrefixSpace, true), orElse(c.UseRegex, true), next), nil
	case "Punctuation":
		return split(classPattern(punctuation), c.Behavior, false, next)
	case "Digits":
		if c.IndividualDigits {
			return split(classPattern(digit), "Isolated", false, next)
		}
		return split(classPattern(digit), "Contiguous", false, next)
	case "Split":
		sought, err := c.Pattern.build()
		if err != nil {
			return nil, err
		}
		return split(sought, c.Behavior, c.Invert, next)
	}
	return nil, unsupported("pre_tokenizer", c.Type)
}

// words splits at white space, which it drops, and around each character of the class.
func words(alone class, next sink) sink {
	return func(s *state, p piece) bool {
		for start := 0; start < len(p.text); {
			r, size := utf8.DecodeRune(p.text[start:])
			end := start + size
			if !(space | alone).has(r) {
				end = p.run(end, space|alone, false)
			}
			if !space.has(r) && !next(s, p.slice(start, end)) {
				return false
			}
			start = end
		}
		return true
	}
}

// cutBy splits off a piece's first length(p) bytes, again and again.
func cutBy(length func(p piece) int, next sink) sink {
	return func(s *state, p piece) bool {
		for len(p.text) > 0 {
			end := length(p)
			if !next(s, p.slice(0, end)) {
				return false
			}
			p = p.slice(end, len(p.text))
		}
		return true
	}
}

func wordsAndSigns(next sink) sink {
	return cutBy(func(p piece) int { return max(p.run(0, word, true), p.run(0, word, false)) }, next)
}

// joins says, for each behavior of Split, whether two neighbouring parts stay together, given which of them match.
var joins = map[string]func(before, now bool) bool{
	"":                   func(bool, bool) bool { return false },
	"Isolated":           func(bool, bool) bool { return false },
	"Removed":            func(bool, bool) bool { return false },
	"MergedWithPrevious": func(before, now bool) bool { return !before && now },
	"MergedWithNext":     func(before, now bool) bool { return before && !now },
	"Contiguous":         func(before, now bool) bool { return before == now },
}

func split(sought pattern, behavior string, invert bool, next sink) (sink, error) {
	join, removed := joins[behavior], behavior == "Removed"
	if join == nil {
		return nil, unsupported("behavior", behavior)
	}
	return func(s *state, p piece) bool {
		// The parts from start to end wait for the next, which may join them.
		start, end, before, more := 0, 0, false, true
		flush := func() {
			if more && start < end && (!removed || !before) {
				more = next(s, p.slice(start, end))
			}
			start = end
		}
		part := func(to int, matches bool) {
			if to == end {
				return
			}
			if !join(before, matches) {
				flush()
			}
			end, before = to, matches
		}
		sought(s, p.text, func(from, to int) bool {
			part(from, invert)
			part(to, !invert)
			return more
		})
		part(len(p.text), invert)
		flush()
		return more
	}, nil
}

// prependScheme reads both the old and the new spelling.
func (c *stageConfig) prependScheme() string {
	switch {
	case !orElse(c.AddPrefixSpace, true):
		return "never"
	case c.PrependScheme == "":
		return "always"
	}
	return c.PrependScheme
}

func metaspace(c *stageConfig, next sink) (sink, error) {
	mark, scheme := []byte(c.Replacement), c.prependScheme()
	if utf8.RuneCount(mark) != 1 || !slices.Contains([]string{"always", "first", "never"}, scheme) {
		return nil, fmt.Errorf("a Metaspace has the replacement %.20q and the prepend_scheme %.20q", mark, scheme)
	}
	if orElse(c.Split, true) {
		next = cutBy(func(p piece) int {
			if at := bytes.Index(p.text[1:], mark); at >= 0 {
				return at + 1
			}
			return len(p.text)
		}, next)
	}
	markSpaces, always, first := replace(stringPattern(" "), c.Replacement), scheme == "always", scheme == "first"
	return func(s *state, p piece) bool {
		if bytes.IndexByte(p.text, ' ') >= 0 {
			p = markSpaces(s, p)
		}
		if (always || first && p.from[0].start == 0) && !bytes.HasPrefix(p.text, mark) {
			p = s.prepend(c.Replacement, p)
		}
		return next(s, p)
	}, nil
}

// marksStart says whether a stage must know where a piece lay in the original text.
func (c *stageConfig) marksStart() bool {
	return c != nil && (c.PrependScheme == "first" || slices.ContainsFunc(c.PreTokenizers, (*stageConfig).marksStart))
}
