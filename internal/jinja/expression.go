package jinja

import (
	"slices"
	"strings"
)

type expression func(*scope) any

func constant(v any) expression { return func(*scope) any { return v } }

// list reads items between commas, and the bracket that closes them.
func (p *parser) list(closing string, item func()) {
	for !p.take(closing) {
		item()
		if !p.take(",") {
			p.expect(closing)
			return
		}
	}
}

func listOf(items []expression) expression {
	return func(s *scope) any {
		values := make([]any, len(items))
		for i, item := range items {
			values[i] = s.eval(item)
		}
		return values
	}
}

// tuple reads one item, or with commas a list of them.
func (p *parser) tuple(item func() expression) expression {
	items := []expression{item()}
	if !p.at(",") {
		return items[0]
	}
	for p.take(",") && !p.at(")", "}}", "%}") {
		items = append(items, item())
	}
	return listOf(items)
}

// The methods from expression to unary go from the loosest binding to the tightest.
func (p *parser) expression() expression {
	defer p.nest()()
	then := p.or()
	if !p.take("if") {
		return then
	}
	condition, otherwise := p.or(), constant(undefined("else"))
	if p.take("else") {
		otherwise = p.expression()
	}
	return func(s *scope) any {
		if truth(s.eval(condition)) {
			return s.eval(then)
		}
		return s.eval(otherwise)
	}
}

func (p *parser) or() expression {
	return p.logical("or", func() expression { return p.logical("and", p.not) })
}

func (p *parser) logical(word string, operand func() expression) expression {
	operands := []expression{operand()}
	for p.take(word) {
		operands = append(operands, operand())
	}
	if len(operands) == 1 {
		return operands[0]
	}
	return func(s *scope) (v any) {
		for _, e := range operands {
			if v = s.eval(e); truth(v) == (word == "or") {
				break
			}
		}
		return v
	}
}

func (p *parser) not() expression {
	defer p.nest()()
	if !p.take("not") {
		return p.comparison()
	}
	e := p.not()
	return func(s *scope) any { return !truth(s.eval(e)) }
}

func (p *parser) comparison() expression {
	first := p.binary(0)
	var operators []string
	var operands []expression
	for p.at("==", "!=", "<", "<=", ">", ">=", "in", "not") {
		operator := p.next().text
		if operator == "not" {
			p.expect("in")
		}
		operators, operands = append(operators, operator), append(operands, p.binary(0))
	}
	if operators == nil {
		return first
	}
	return func(s *scope) any {
		left := s.eval(first)
		for i, operator := range operators {
			right := s.eval(operands[i])
			if !s.holds(left, operator, right) {
				return false
			}
			left = right
		}
		return true
	}
}

var binaryOperators = [][]string{{"+", "-"}, {"~"}, {"*", "/", "//", "%"}}

func (p *parser) binary(level int) expression {
	if level == len(binaryOperators) {
		return p.filters(p.unary())
	}
	e := p.binary(level + 1)
	for p.at(binaryOperators[level]...) {
		left, operator := e, p.next().text
		right := p.binary(level + 1)
		e = func(s *scope) any { return s.apply(s.eval(left), operator, s.eval(right)) }
	}
	return e
}

func (p *parser) unary() expression {
	defer p.nest()()
	if !p.at("-", "+") {
		return p.postfix(p.primary())
	}
	operator := p.next().text
	e := p.unary()
	return func(s *scope) any { return s.apply(0, operator, s.eval(e)) }
}

func (p *parser) primary() expression {
	var items []expression
	item := func() { items = append(items, p.expression()) }
	t := p.next()
	value, isConstant := constants[t.text]
	switch {
	case t.kind == literal:
		return constant(p.joinStrings(t.value))
	case isConstant:
		return constant(value)
	case t.kind == identifier:
		return func(s *scope) any { return s.lookUp(t.text) }
	case t.text == "(" && p.take(")"):
		return listOf(nil)
	case t.text == "(":
		e := p.tuple(p.expression)
		p.expect(")")
		return e
	case t.text == "[":
		p.list("]", item)
		return listOf(items)
	case t.text != "{":
		failf("expected a value, found %.30s", t.text)
	}
	p.list("}", func() {
		item()
		p.expect(":")
		item()
	})
	return func(s *scope) any {
		d := &Dict{}
		for pair := range slices.Chunk(items, 2) {
			d.Set(s.key(s.eval(pair[0])), s.eval(pair[1]))
		}
		return d
	}
}

// joinStrings adds to a string those that follow it.
func (p *parser) joinStrings(first any) any {
	if !is[string](first) {
		return first
	}
	parts := []string{first.(string)}
	for is[string](p.tokens[0].value) {
		parts = append(parts, p.next().value.(string))
	}
	return strings.Join(parts, "")
}

func (p *parser) postfix(e expression) expression {
	for {
		of := e
		switch {
		case p.take("["):
			e = p.subscript(of)
		case p.take("("):
			given := p.arguments()
			e = func(s *scope) any { return s.call(s.eval(of), given(s)) }
		case !p.take("."):
			return e
		case p.tokens[0].kind == literal:
			index := p.next().value
			e = func(s *scope) any { return s.item(s.eval(of), index) }
		default:
			name := p.name()
			e = func(s *scope) any { return s.attribute(s.eval(of), name) }
		}
	}
}

func (p *parser) subscript(of expression) expression {
	bounds, colons := []expression{constant(nil), constant(nil), constant(nil)}, 0
	for ; ; colons++ {
		if !p.at(":") && (colons == 0 || !p.at("]")) {
			bounds[colons] = p.expression()
		}
		if colons == 2 || !p.take(":") {
			break
		}
	}
	p.expect("]")
	if colons == 0 {
		return func(s *scope) any { return s.item(s.eval(of), s.eval(bounds[0])) }
	}
	return func(s *scope) any {
		return s.slice(s.eval(of), s.eval(bounds[0]), s.eval(bounds[1]), s.eval(bounds[2]))
	}
}

// arguments reads those of a call, after its opening bracket.
func (p *parser) arguments() func(*scope) arguments {
	var names []string
	var values []expression
	p.list(")", func() {
		name := ""
		if p.take("**") {
			name = "**"
		} else if p.tokens[0].kind == identifier && p.tokens[1].text == "=" {
			name = p.name()
			p.next()
		}
		names, values = append(names, name), append(values, p.expression())
	})
	return func(s *scope) (a arguments) {
		for i, name := range names {
			switch v := s.eval(values[i]); name {
			case "":
				a.list = append(a.list, v)
			case "**":
				a.named = *s.dictOf(arguments{[]any{v}, a.named})
			default:
				a.named.Set(name, v)
			}
		}
		return a
	}
}

// filters reads the filters and tests that follow an expression.
func (p *parser) filters(e expression) expression {
	for p.at("|", "is") {
		of, isTest := e, p.next().text == "is"
		negated := isTest && p.take("not")
		name, given := p.name(), func(*scope) arguments { return arguments{} }
		switch next := p.tokens[0].kind; {
		case p.take("("):
			given = p.arguments()
		case isTest && (next == literal || next == identifier && !p.at("else", "or", "and", "is", "if") || p.at("[", "{")):
			only := p.postfix(p.primary())
			given = func(s *scope) arguments { return arguments{list: []any{s.eval(only)}} }
		}
		e = func(s *scope) any { return s.filter(name, s.eval(of), given(s)) }
		if isTest {
			e = func(s *scope) any { return s.test(name, s.eval(of), given(s)) != negated }
		}
	}
	return e
}
