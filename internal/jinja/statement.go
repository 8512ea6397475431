package jinja

import "slices"

// parser turns tokens straight into functions.
type parser struct {
	// rest is what the lexer has not read.
	rest        string
	tokens      []token
	line, depth int
	inLoop      bool
}

// statement writes text, and says how a loop around it goes on.
type statement func(*scope) flow

type flow int

const (
	onward flow = iota
	nextRound
	endLoop
)

func (p *parser) next() token {
	t := p.tokens[0]
	p.line = t.line
	if t.kind != endOfTemplate {
		p.tokens = p.tokens[1:]
	}
	return t
}

// at reports whether one of some signs or words is next.
func (p *parser) at(texts ...string) bool {
	t := p.tokens[0]
	return (t.kind == sign || t.kind == identifier) && slices.Contains(texts, t.text)
}

func (p *parser) take(text string) bool {
	found := p.at(text)
	if found {
		p.next()
	}
	return found
}

func (p *parser) expect(text string) {
	if !p.take(text) {
		failf("expected %s, found %.30s", text, p.next().text)
	}
}

func (p *parser) name() string {
	t := p.next()
	if t.kind != identifier {
		failf("expected a name, found %.30s", t.text)
	}
	return t.text
}

func (p *parser) nest() (leave func()) {
	p.depth++
	if p.depth > maxDepth {
		failf("it nests too deeply")
	}
	return func() { p.depth-- }
}

// statements reads up to a tag that starts with one of ends, and returns that word. Without ends it reads all.
func (p *parser) statements(ends ...string) (body statement, end string) {
	defer p.nest()()
	var list []statement
	var lines []int
	for end == "" {
		t := p.next()
		switch {
		case t.kind == endOfTemplate && ends != nil:
			failf("%s is missing", ends[len(ends)-1])
		case t.kind == endOfTemplate, t.text == "{%" && t.kind == sign && p.at(ends...):
			end = p.next().text
			continue
		case t.kind == plainText:
			list = append(list, output(constant(t.text)))
		case t.text == "{{":
			list = append(list, output(p.tuple(p.expression)))
			p.expect("}}")
		default:
			list = append(list, p.tag())
			p.expect("%}")
		}
		lines = append(lines, t.line)
	}
	return func(s *scope) flow {
		s.enter()
		defer s.leave()
		for i, run := range list {
			s.line = lines[i]
			if f := run(s); f != onward {
				return f
			}
		}
		return onward
	}, end
}

// block is statements after the end of the tag that opens them.
func (p *parser) block(ends ...string) (body statement, end string) {
	p.expect("%}")
	return p.statements(ends...)
}

// closedBlock is a block that break and continue cannot leave.
func (p *parser) closedBlock(end string) statement {
	defer func(was bool) { p.inLoop = was }(p.inLoop)
	p.inLoop = false
	body, _ := p.block(end)
	return body
}

func (p *parser) capturedBlock(end string) expression {
	body := p.closedBlock(end)
	return func(s *scope) any { return s.inner().capture(body) }
}

func output(e expression) statement {
	return func(s *scope) flow {
		s.write(s.out, s.text(s.eval(e)))
		return onward
	}
}

// tag reads a statement but for its last %}.
func (p *parser) tag() statement {
	word := p.name()
	switch {
	case word == "if":
		return p.ifTag()
	case word == "for":
		return p.forTag()
	case word == "set":
		return p.setTag()
	case word == "macro":
		return p.macroTag()
	case word == "generation": // it marks the assistant's text for training
		return output(p.capturedBlock("endgeneration"))
	case word == "break" && p.inLoop:
		return func(*scope) flow { return endLoop }
	case word == "continue" && p.inLoop:
		return func(*scope) flow { return nextRound }
	}
	failf("the tag %.30q is out of place, or not supported", word)
	return nil
}

func doNothing(*scope) flow { return onward }

func (p *parser) ifTag() statement {
	defer p.nest()()
	condition, otherwise := p.expression(), statement(doNothing)
	then, end := p.block("elif", "else", "endif")
	switch end {
	case "elif":
		otherwise = p.ifTag()
	case "else":
		otherwise, _ = p.block("endif")
	}
	return func(s *scope) flow {
		if truth(s.eval(condition)) {
			return then(s)
		}
		return otherwise(s)
	}
}

// target reads what a value is assigned to: a name, a namespace's attribute, or several that it is unpacked into.
func (p *parser) target() func(*scope, any) {
	bracketed := p.take("(")
	names := []string{p.name()}
	if !bracketed && p.take(".") {
		attribute := p.name()
		return func(s *scope, v any) { as[*namespace](s.lookUp(names[0])).Set(attribute, v) }
	}
	for p.take(",") {
		names = append(names, p.name())
	}
	if bracketed {
		p.expect(")")
	}
	return func(s *scope, v any) {
		values := []any{v}
		if len(names) > 1 {
			values = s.items(v)
		}
		if len(values) != len(names) {
			failf("%d values cannot be unpacked into %d names", len(values), len(names))
		}
		for i, name := range names {
			s.names[name] = values[i]
		}
	}
}

func (p *parser) setTag() statement {
	assign := p.target()
	var value, block expression
	if p.take("=") {
		value = p.tuple(p.expression)
	} else {
		value = p.filters(func(s *scope) any { return s.eval(block) })
		block = p.capturedBlock("endset")
	}
	return func(s *scope) flow {
		assign(s, s.eval(value))
		return onward
	}
}

func (p *parser) forTag() statement {
	assign := p.target()
	p.expect("in")
	over, otherwise := p.tuple(p.or), statement(doNothing)
	var condition expression
	if p.take("if") {
		condition = p.expression()
	}
	wasInLoop := p.inLoop
	p.inLoop = true
	body, end := p.block("else", "endfor")
	p.inLoop = wasInLoop
	if end == "else" {
		otherwise, _ = p.block("endfor")
	}
	return func(s *scope) flow {
		round := func(item any) *scope {
			inner := s.inner()
			assign(inner, item)
			return inner
		}
		items := s.items(s.eval(over))
		if condition != nil {
			items = slices.DeleteFunc(slices.Clone(items), func(item any) bool { return !truth(round(item).eval(condition)) })
		}
		if len(items) == 0 {
			return otherwise(s.inner())
		}
		for i, item := range items {
			inner := round(item)
			inner.names["loop"] = &loop{items, i}
			if body(inner) == endLoop {
				break
			}
		}
		return onward
	}
}

func (p *parser) macroTag() statement {
	name := p.name()
	var parameters []string
	var defaults []expression
	p.expect("(")
	p.list(")", func() {
		parameter := p.name()
		value := constant(undefined(parameter))
		if p.take("=") {
			value = p.expression()
		}
		parameters, defaults = append(parameters, parameter), append(defaults, value)
	})
	body := p.closedBlock("endmacro")
	return func(home *scope) flow {
		home.names[name] = function(func(_ *scope, a arguments) any {
			inner := home.inner()
			for i, v := range a.bind(parameters...) {
				if v == absent {
					v = inner.eval(defaults[i])
				}
				inner.spend(stepCost)
				inner.names[parameters[i]] = v
			}
			return inner.capture(body)
		})
		return onward
	}
}
