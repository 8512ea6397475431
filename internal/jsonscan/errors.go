package jsonscan

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// syntaxError is an error at the start of rest, which is a slice of the whole text.
type syntaxError struct {
	message string
	rest    []byte
}

func (e *syntaxError) Error() string { return e.message }

// Expected returns the error for text that does not start with what should come.
func Expected(what string, text []byte) error {
	if len(text) == 0 {
		return fmt.Errorf("expected %s, but the JSON ends there", what)
	}
	const shown = 24
	line, _, _ := bytes.Cut(text[:min(len(text), utf8.UTFMax*shown)], []byte("\n"))
	return &syntaxError{fmt.Sprintf("expected %s, found %#.*q", what, shown, bytes.TrimRight(line, "\r")), text}
}

// Locate adds the line and the column to an error of syntax in text. It returns other errors as they are.
func Locate(text []byte, err error) error {
	syntax, ok := errors.AsType[*syntaxError](err)
	if !ok {
		return err
	}
	at := cap(text) - cap(syntax.rest)
	if at < 0 || at >= len(text) || &text[at] != &syntax.rest[0] {
		return err // it is about a copy
	}
	lineStart := bytes.LastIndexByte(text[:at], '\n') + 1
	return fmt.Errorf("line %d, column %d: %w", bytes.Count(text[:at], []byte("\n"))+1, utf8.RuneCount(text[lineStart:at])+1, err)
}

// UnknownField returns the error for a field that is none of the known ones.
func UnknownField(known string) error {
	return errors.New("unknown field; the fields here are " + known)
}

// fieldError is an error with the path to the value that caused it.
type fieldError struct {
	path string
	err  error
}

func (e *fieldError) Error() string { return fmt.Sprintf("%.80q: %v", e.path, e.err) }
func (e *fieldError) Unwrap() error { return e.err }

// Within puts a field's name, or an index in brackets, before the path that err names.
func Within(step string, err error) error {
	step = step[:min(len(step), 60)]
	inner, ok := err.(*fieldError) //nolint:errorlint // a wrapped one has its path in the text already
	if !ok {
		return &fieldError{step, err}
	}
	if !strings.HasPrefix(inner.path, "[") {
		step += "."
	}
	return &fieldError{step + inner.path, inner.err}
}
