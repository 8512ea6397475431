// Package jsonscan reads JSON in one pass, in place.
//
// It exists because requests differ from what JSON libraries take: they hold
// bare NaN and Infinity, and arrays so large that a copy of their text counts.
// Errors name the field at fault.
package jsonscan

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// DefaultMaxDepth is how deep arrays and objects may nest unless a caller says otherwise.
const DefaultMaxDepth = 64

// maxFields bounds the memory that finding a repeated name takes.
const maxFields = 250_000

// Scanner is a position in UTF-8 JSON text. Each reading method takes one value.
type Scanner struct {
	rest      []byte
	depth     int
	depthStop int
}

// New returns a scanner at the start of text.
func New(text []byte, maxDepth int) *Scanner { return &Scanner{rest: text, depthStop: maxDepth} }

// Peek returns the first byte of the next value, or 0 at the end of the text.
func (s *Scanner) Peek() byte {
	s.rest = s.rest[SkipSpace(s.rest, 0):]
	if len(s.rest) == 0 {
		return 0
	}
	return s.rest[0]
}

// Rest returns the text from the next value on, for a caller that reads it and then calls Advance.
func (s *Scanner) Rest() []byte {
	s.Peek()
	return s.rest
}

// Advance moves past n bytes of Rest.
func (s *Scanner) Advance(n int) { s.rest = s.rest[n:] }

// End fails unless only white space is left.
func (s *Scanner) End() error {
	if len(s.Rest()) > 0 {
		return Expected("the end of the JSON", s.rest)
	}
	return nil
}

// Null takes the next value if it is null, and reports whether it was.
func (s *Scanner) Null() bool { return s.take("null") }

func (s *Scanner) take(word string) bool {
	rest, found := bytes.CutPrefix(s.Rest(), []byte(word))
	s.rest = rest
	return found
}

// Bool reads true or false.
func (s *Scanner) Bool() (bool, error) {
	switch {
	case s.take("true"):
		return true, nil
	case s.take("false"):
		return false, nil
	}
	return false, Expected("true or false", s.rest)
}

// Int reads a whole number, which may be spelled 1.0 or 1e3.
func (s *Scanner) Int() (int64, error) {
	number, n := ScanNumber(s.Rest())
	if n > 0 {
		if v, ok := number.Int64(); ok {
			s.Advance(n)
			return v, nil
		}
	}
	return 0, Expected("a whole number", s.rest)
}

// Text reads a string.
func (s *Scanner) Text() (string, error) {
	quoted, escaped, err := s.quoted()
	if err != nil {
		return "", err
	}
	if !escaped {
		return string(quoted[1 : len(quoted)-1]), nil
	}
	var text string
	if json.Unmarshal(quoted, &text) != nil {
		return "", Expected("a string with valid escapes", quoted)
	}
	return text, nil
}

// Bytes reads a string, without a copy unless it has escapes.
func (s *Scanner) Bytes() ([]byte, error) {
	start := *s
	quoted, escaped, err := s.quoted()
	if err != nil {
		return nil, err
	}
	if !escaped {
		return quoted[1 : len(quoted)-1], nil
	}
	text, err := start.Text()
	return []byte(text), err
}

func (s *Scanner) quoted() (quoted []byte, escaped bool, err error) {
	if s.Peek() != '"' {
		return nil, false, Expected("a string in double quotes", s.rest)
	}
	for i := 1; i < len(s.rest) && s.rest[i] >= ' '; i++ {
		switch s.rest[i] {
		case '\\':
			escaped = true
			i++
		case '"':
			quoted, s.rest = s.rest[:i+1], s.rest[i+1:]
			return quoted, escaped, nil
		}
	}
	return nil, false, Expected("a string that is closed on its line", s.rest)
}

// Array calls element, which must read one value, for each element of an array.
func (s *Scanner) Array(element func() error) error {
	index := 0
	return s.list("[", "]", "an array", func() error {
		if err := element(); err != nil {
			return Within("["+strconv.Itoa(index)+"]", err)
		}
		index++
		return nil
	})
}

// Object calls field, which must read one value, for each field of an object.
// A name that stands twice is an error, since either choice would drop a value.
func (s *Scanner) Object(field func(name string) error) error {
	var seen nameSet
	return s.list("{", "}", "an object", func() error {
		name, err := s.Text()
		if err != nil {
			return err
		}
		if !s.take(":") {
			return Expected("':'", s.rest)
		}
		if len(seen.many) > maxFields {
			return fmt.Errorf("an object has more than the limit of %d fields", maxFields)
		}
		if !seen.add(name) {
			return fmt.Errorf("field %.40q stands twice", name)
		}
		if err := field(name); err != nil {
			return Within(name, err)
		}
		return nil
	})
}

// Fields is Object for a structure with known fields, listed as "a, b, c". Any
// other is an error, and one that is null counts as left out.
func (s *Scanner) Fields(known string, field func(name string) error) error {
	return s.Object(func(name string) error {
		for candidate := range strings.SplitSeq(known, ", ") {
			if candidate == name && s.Null() {
				return nil
			} else if candidate == name {
				return field(name)
			}
		}
		return UnknownField(known)
	})
}

func (s *Scanner) list(opening, closing, what string, item func() error) error {
	if !s.take(opening) {
		return Expected(what, s.rest)
	}
	s.depth++
	if s.depth > s.depthStop {
		return fmt.Errorf("the JSON nests deeper than the limit of %d levels", s.depthStop)
	}
	for first := true; !s.take(closing); first = false {
		if !first && !s.take(",") {
			return Expected("',' or '"+closing+"'", s.rest)
		}
		if !first && s.Peek() == closing[0] {
			return &syntaxError{"JSON allows no comma before '" + closing + "'", s.rest}
		}
		if err := item(); err != nil {
			return err
		}
	}
	s.depth--
	return nil
}

// Raw reads any value and returns its text.
func (s *Scanner) Raw() ([]byte, error) {
	start := s.Rest()
	err := s.Skip()
	return start[:len(start)-len(s.rest)], err
}

// Skip reads any value and drops it.
func (s *Scanner) Skip() error {
	switch s.Peek() {
	case '{':
		return s.Object(func(string) error { return s.Skip() })
	case '[':
		return s.Array(s.Skip)
	case '"':
		_, err := s.Bytes()
		return err
	}
	if _, n := ScanNumber(s.rest); n > 0 {
		s.Advance(n)
		return nil
	}
	if s.take("true") || s.take("false") || s.Null() {
		return nil
	}
	return Expected("a JSON value", s.rest)
}

// SkipSpace returns the first position from i on that holds no white space.
func SkipSpace(text []byte, i int) int {
	for i < len(text) && text[i] <= ' ' && (text[i] == ' ' || text[i] == '\n' || text[i] == '\r' || text[i] == '\t') {
		i++
	}
	return i
}

// nameSet spares the usual small object a map.
type nameSet struct {
	few   [12]string
	count int
	many  map[string]bool
}

func (n *nameSet) add(name string) (isNew bool) {
	if slices.Contains(n.few[:n.count], name) || n.many[name] {
		return false
	}
	if n.count < len(n.few) {
		n.few[n.count] = name
		n.count++
		return true
	}
	if n.many == nil {
		n.many = map[string]bool{}
	}
	n.many[name] = true
	return true
}
