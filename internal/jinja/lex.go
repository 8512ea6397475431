package jinja

import (
	"strconv"
	"strings"
	"unicode"
)

type kind int

const (
	endOfTemplate kind = iota
	plainText
	identifier
	literal
	// sign is an operator, a bracket, or a tag's {{, }}, {% or %}.
	sign
)

type token struct {
	kind kind
	text string
	// value is a literal's.
	value any
	line  int
}

// lex cuts a template into tokens, with Jinja's trim_blocks and lstrip_blocks.
func (p *parser) lex(source string) {
	source = strings.TrimSuffix(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source), "\n")
	p.rest, p.line = source, 1
	for p.rest != "" {
		start := indexOfTag(p.rest)
		text, tag := p.rest[:start], p.rest[start:]
		before := strings.TrimRight(source[:len(source)-len(tag)], " \t")
		switch {
		case tag == "":
		case strings.HasPrefix(tag[2:], "-"):
			text = strings.TrimRightFunc(text, isSpace)
		case tag[1] != '{' && !strings.HasPrefix(tag[2:], "+") && (before == "" || strings.HasSuffix(before, "\n")):
			text = strings.TrimRight(text, " \t")
		}
		p.emit(plainText, text, nil, start)
		if tag != "" {
			p.lexTag()
		}
	}
	p.emit(endOfTemplate, "the end", nil, 0)
}

func indexOfTag(text string) int {
	for i := range len(text) - 1 {
		if text[i] == '{' && strings.IndexByte("{%#", text[i+1]) >= 0 {
			return i
		}
	}
	return len(text)
}

// isSpace is Python's.
func isSpace(r rune) bool { return unicode.IsSpace(r) || r >= 0x1c && r <= 0x1f }

func (p *parser) emit(k kind, text string, value any, length int) {
	if text != "" {
		p.tokens = append(p.tokens, token{k, text, value, p.line})
	}
	p.skip(length)
}

func (p *parser) skip(length int) {
	p.line += strings.Count(p.rest[:length], "\n")
	p.rest = p.rest[length:]
}

func (p *parser) skipSpace() { p.skip(len(p.rest) - len(strings.TrimLeftFunc(p.rest, isSpace))) }

func (p *parser) lexTag() {
	opening := p.rest[:2]
	closing := strings.Replace(opening[1:], "{", "}", 1) + "}"
	p.skip(2)
	if strings.HasPrefix(p.rest, "-") || strings.HasPrefix(p.rest, "+") {
		p.skip(1)
	}
	if opening == "{#" {
		for p.rest != "" && !p.closes(closing) {
			p.skip(1)
		}
		return
	}
	p.emit(sign, opening, nil, 0)
	for braces := 0; ; {
		p.skipSpace()
		if p.rest == "" {
			failf("%s is not closed", opening)
		} else if braces == 0 && p.closes(closing) {
			break
		}
		braces += strings.Count(p.rest[:1], "{") - strings.Count(p.rest[:1], "}")
		p.lexToken()
	}
	p.emit(sign, closing, nil, 0)
}

// closes takes a tag's end if that is next, and the white space that goes with it.
func (p *parser) closes(closing string) bool {
	switch {
	case strings.HasPrefix(p.rest, "-"+closing):
		p.skip(3)
		p.skipSpace()
	case closing == "}}" && strings.HasPrefix(p.rest, closing):
		p.skip(2)
	case closing != "}}" && (strings.HasPrefix(p.rest, "+"+closing) || strings.HasPrefix(p.rest, closing+"\n")):
		p.skip(3)
	case strings.HasPrefix(p.rest, closing):
		p.skip(2)
	default:
		return false
	}
	return true
}

const digits = "0123456789"

var constants = map[string]any{"true": true, "True": true, "false": false, "False": false, "none": nil, "None": nil}

func (p *parser) lexToken() {
	inWord := func(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) }
	word := p.rest[:len(p.rest)-len(strings.TrimLeftFunc(p.rest, inWord))]
	switch first, pair := p.rest[:1], p.rest[:min(2, len(p.rest))]; {
	case first == `"` || first == "'":
		p.lexString()
	case strings.ContainsAny(first, digits):
		p.lexNumber(word)
	case word != "":
		p.emit(identifier, word, nil, len(word))
	case pair == "==" || pair == "!=" || pair == "<=" || pair == ">=" || pair == "//" || pair == "**":
		p.emit(sign, pair, nil, 2)
	case strings.ContainsAny(first, "+-*/%~<>=()[]{}.,:|"):
		p.emit(sign, first, nil, 1)
	default:
		failf("unexpected %.10q", p.rest)
	}
}

func (p *parser) lexNumber(text string) {
	fraction, hasPoint := strings.CutPrefix(p.rest[len(text):], ".")
	count := len(fraction) - len(strings.TrimLeft(fraction, digits))
	if hasPoint && count > 0 && p.tokens[len(p.tokens)-1].text != "." { // in a.0.1 both are indices
		text = p.rest[:len(text)+1+count]
	}
	var value any
	value, err := strconv.Atoi(text)
	if strings.ContainsAny(text, ".eE") {
		value, err = strconv.ParseFloat(text, 64)
	}
	if err != nil {
		failf("%.30q is no number", text)
	}
	p.emit(literal, text, value, len(text))
}

func (p *parser) lexString() {
	var value strings.Builder
	for rest := p.rest[1:]; rest != ""; {
		switch {
		case rest[0] == p.rest[0]:
			p.emit(literal, "a string", value.String(), len(p.rest)-len(rest)+1)
			return
		case strings.HasPrefix(rest, "\\\n"):
			rest = rest[2:]
			continue
		case rest[0] == '\\' && len(rest) > 1:
			if r, _, after, err := strconv.UnquoteChar(rest, rest[1]); err == nil {
				value.WriteRune(r)
				rest = after
				continue
			}
		}
		value.WriteByte(rest[0]) // Python keeps the backslash of an unknown escape
		rest = rest[1:]
	}
	failf("a string is not closed")
}
