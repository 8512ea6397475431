// Package jinja renders chat templates: the part of Jinja that they use, set up as transformers sets it up.
//
// A template is a program from a model's author. The Go libraries for Jinja cannot stop one that
// loops or fills the memory, so here every step and every byte is paid from a budget.
//
// Values are nil, bool, int, float64, string, []any, *Dict and Func. They never change, as in
// Jinja's immutable sandbox. Tuples and generators are lists.
package jinja

import (
	"errors"
	"fmt"
	"strings"
)

const (
	// MaxSource is ten times the size of the largest templates in use.
	MaxSource = 256 << 10
	// maxDepth bounds recursion, in the parser, in a rendering and in a value.
	maxDepth = 500
	// stepCost is the price of a step or of a list's item, where that of a byte is 1.
	stepCost = 16
)

// ErrBudget ends a rendering that has used up its budget.
var ErrBudget = errors.New("it loops, or makes far too much text")

// Raised is the message of a call of raise_exception.
type Raised string

func (r Raised) Error() string { return string(r) }

// Func is a function that a template may call with one string.
type Func func(string) string

// Template is safe for concurrent use.
type Template struct{ body statement }

// Parse reads a template. A filter, test or method that is unknown is an error only where it is reached.
func Parse(source string) (t *Template, err error) {
	if len(source) > MaxSource {
		return nil, fmt.Errorf("it is longer than %d KiB", MaxSource>>10)
	}
	p := &parser{}
	defer catch(&err, &p.line)
	p.lex(source)
	body, _ := p.statements()
	return &Template{body}, nil
}

// Render returns the template's text. Its time and the bytes that it allocates are both in proportion to budget.
func (t *Template) Render(variables map[string]any, budget int) (text string, err error) {
	r := &rendering{budget: budget}
	defer catch(&err, &r.line)
	return (&scope{rendering: r, names: variables}).inner().capture(t.body), nil
}

// failure is what the package panics with.
type failure struct{ error }

func failf(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

func catch(err *error, line *int) {
	switch cause := recover().(type) {
	case nil:
	case failure:
		*err = fmt.Errorf("line %d: %w", *line, cause.error)
	default:
		panic(cause)
	}
}

type rendering struct {
	out                 *strings.Builder
	budget, depth, line int
}

func (r *rendering) spend(cost int) {
	r.budget -= cost
	if r.budget < 0 {
		panic(failure{ErrBudget})
	}
}

// spendEach pays for count things, whose product with the cost may overflow.
func (r *rendering) spendEach(count, cost int) {
	if count > 0 {
		r.spend(min(count, r.budget/max(cost, 1)+1) * cost)
	}
}

// enter pays for a step that may recurse. leave follows it.
func (r *rendering) enter() {
	r.spend(stepCost)
	r.depth++
	if r.depth > maxDepth {
		panic(failure{ErrBudget})
	}
}

func (r *rendering) leave() { r.depth-- }

func (r *rendering) write(out *strings.Builder, text string) {
	r.spend(len(text))
	out.WriteString(text)
}

// scope holds the names of the template, of a macro's call, or of one round of a loop.
type scope struct {
	*rendering
	names map[string]any
	outer *scope
}

func (s *scope) inner() *scope {
	s.spend(8 * stepCost)
	return &scope{s.rendering, map[string]any{}, s}
}

func (s *scope) lookUp(name string) any {
	for at := s; at != nil; at = at.outer {
		if v, found := at.names[name]; found {
			return v
		}
	}
	if f := globals(name); f != nil {
		return f
	}
	return undefined(name)
}

func (s *scope) eval(e expression) any {
	s.enter()
	defer s.leave()
	return e(s)
}

// capture returns what a statement writes.
func (s *scope) capture(body statement) string {
	outer := s.out
	s.out = &strings.Builder{}
	defer func() { s.out = outer }()
	body(s)
	return s.out.String()
}
