package text

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// pattern calls found with the bytes of each match, until it returns false.
type pattern func(s *state, text []byte, found func(start, end int) bool)

type patternConfig struct{ String, Regex *string }

func (c patternConfig) build() (pattern, error) {
	switch {
	case c.Regex != nil:
		return regexPattern(*c.Regex)
	case c.String != nil && *c.String != "":
		return stringPattern(*c.String), nil
	}
	return nil, errors.New("a pattern is empty")
}

func stringPattern(literal string) pattern {
	sought := []byte(literal)
	return func(_ *state, text []byte, found func(start, end int) bool) {
		for at := 0; ; at += len(sought) {
			skipped := bytes.Index(text[at:], sought)
			at += skipped
			if skipped < 0 || !found(at, at+len(sought)) {
				return
			}
		}
	}
}

// classPattern matches each character of the class.
func classPattern(c class) pattern {
	return func(_ *state, text []byte, found func(start, end int) bool) {
		for at := 0; at < len(text); {
			r, size := utf8.DecodeRune(text[at:])
			if c.has(r) && !found(at, at+size) {
				return
			}
			at += size
		}
	}
}

const maxPatternBytes = 4096

// regexPattern uses regexp2, since the usual patterns look ahead and Go's regexp cannot.
func regexPattern(source string) (pattern, error) {
	if len(source) > maxPatternBytes {
		return nil, fmt.Errorf("a pattern is longer than %d bytes", maxPatternBytes)
	}
	re, err := regexp2.Compile(spellCategories(source), regexp2.Multiline|regexp2.ExplicitCapture)
	if err != nil {
		return nil, fmt.Errorf("the pattern %.200q does not compile: %.100s", source, err.Error())
	}
	return func(s *state, text []byte, found func(start, end int) bool) {
		// A later stage may use a pattern from within found, so the runes form a stack.
		base := len(s.runes)
		s.runes = slices.AppendSeq(s.runes, piece{text: text}.runes())
		runes := s.runes[base:]
		index, at := 0, 0
		byteOf := func(to int) int {
			for ; index < to; index++ {
				at += utf8.RuneLen(runes[index])
			}
			return at
		}
		err := re.FindRunesMatches(runes, 0, func(m regexp2.MatchView) bool {
			start, length, _ := m.GroupRange(0)
			return length == 0 || found(byteOf(start), byteOf(start+length))
		})
		if err != nil {
			s.err = fmt.Errorf("the tokenizer's pattern fails on it: %.100s", err.Error())
		}
		s.runes = s.runes[:base]
	}, nil
}

var patternParts = regexp.MustCompile(`(?s)\\p\{\w+\}|\\.|.`)

// spellCategories replaces \p{L} and the like by their characters.
func spellCategories(source string) string {
	var out strings.Builder
	inClass := false
	for _, part := range patternParts.FindAllString(source, -1) {
		inClass = part == "[" || inClass && part != "]"
		name, isCategory := strings.CutPrefix(strings.TrimSuffix(part, "}"), `\p{`)
		if !isCategory || categories[name] == nil {
			out.WriteString(part)
			continue
		}
		var ranges strings.Builder
		for _, r := range categories[name] {
			fmt.Fprintf(&ranges, `\x{%x}-\x{%x}`, r[0], r[1])
		}
		if inClass {
			out.WriteString(ranges.String())
		} else {
			out.WriteString("[" + ranges.String() + "]")
		}
	}
	return out.String()
}
