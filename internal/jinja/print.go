package jinja

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// text is Python's str.
func (r *rendering) text(v any) string {
	switch v := v.(type) {
	case string:
		return v
	case undefined:
		return ""
	}
	return (&printer{rendering: r, comma: ", ", colon: ": "}).print(v)
}

func (r *rendering) toJSON(v any, a arguments) string {
	given := a.bind("ensure_ascii", "indent", "separators", "sort_keys")
	p := &printer{rendering: r, json: true, ascii: truth(given[0]), sorted: truth(given[3]), comma: ", ", colon: ": "}
	if indent := asOr(given[1], -1); indent >= 0 {
		p.comma, p.newline, p.indent = ",", "\n", r.apply(" ", "*", indent).(string)
	}
	if separators := asOr[[]any](given[2], nil); len(separators) == 2 {
		p.comma, p.colon = as[string](separators[0]), as[string](separators[1])
	}
	return p.print(v)
}

// printer writes values as Python's repr does, or its json.dumps.
type printer struct {
	*rendering
	printed                       strings.Builder
	json, ascii, sorted           bool
	comma, colon, newline, indent string
}

func (p *printer) print(v any) string {
	p.value(v, 0)
	return p.printed.String()
}

func (p *printer) put(text string) { p.write(&p.printed, text) }

func (p *printer) either(python, json string) {
	if p.json {
		python = json
	}
	p.put(python)
}

func (p *printer) value(v any, level int) {
	p.enter()
	defer p.leave()
	switch v := v.(type) {
	case nil:
		p.either("None", "null")
	case bool:
		word := strconv.FormatBool(v)
		p.either(strings.ToUpper(word[:1])+word[1:], word)
	case int:
		p.put(strconv.Itoa(v))
	case float64:
		p.put(formatFloat(v))
	case string:
		p.quote(v)
	case []any:
		p.each("[]", v, level, func(item any) { p.value(item, level+1) })
	case *Dict:
		keys := v.keys
		if p.sorted {
			keys = slices.SortedFunc(slices.Values(p.items(v)), p.compare)
		}
		p.each("{}", keys, level, func(key any) {
			if p.json && !is[string](key) {
				p.quote(p.toJSON(key, arguments{}))
			} else {
				p.value(key, level)
			}
			p.put(p.colon)
			p.value(v.values[key], level+1)
		})
	default:
		failf("%s cannot be printed", describe(v))
	}
}

func (p *printer) each(brackets string, items []any, level int, write func(any)) {
	startLine := func(level int) { p.put(p.newline + p.apply(p.indent, "*", level).(string)) }
	p.put(brackets[:1])
	for i, item := range items {
		if i > 0 {
			p.put(p.comma)
		}
		startLine(level + 1)
		write(item)
	}
	if len(items) > 0 {
		startLine(level)
	}
	p.put(brackets[1:])
}

func formatFloat(v float64) string {
	if size := math.Abs(v); size != 0 && (size < 1e-4 || size >= 1e16) {
		return strconv.FormatFloat(v, 'e', -1, 64)
	} else if v == math.Trunc(v) {
		return strconv.FormatFloat(v, 'f', 1, 64)
	}
	return strconv.FormatFloat(v, 'f', -1, 64)
}

func (p *printer) quote(text string) {
	mark := `"`
	if !p.json && (!strings.Contains(text, "'") || strings.Contains(text, `"`)) {
		mark = "'"
	}
	p.put(mark)
	for _, c := range text {
		escape := strings.IndexRune("\n\r\t\b\f", c)
		switch {
		case c == '\\' || string(c) == mark:
			p.put(`\` + string(c))
		case escape >= 0 && (p.json || escape < 3):
			p.put(`\` + "nrtbf"[escape:escape+1])
		case p.json && c >= ' ' && (c <= '~' || !p.ascii), !p.json && unicode.IsPrint(c):
			p.put(string(c))
		case c > 0xffff:
			p.either(fmt.Sprintf(`\U%08x`, c), fmt.Sprintf(`\u%04x\u%04x`, 0xd7c0+c>>10, 0xdc00+c&0x3ff))
		case c > 0xff || p.json:
			p.put(fmt.Sprintf(`\u%04x`, c))
		default:
			p.put(fmt.Sprintf(`\x%02x`, c))
		}
	}
	p.put(mark)
}
