package tensor

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"github.com/tensord/tensord/internal/jsonscan"
)

// cellWords are the values that are spelled out, in lower case, with their JSON numbers.
var cellWords = map[string]string{
	"nan": "NaN", "-nan": "NaN", "inf": "Infinity", "-inf": "-Infinity", "infinity": "Infinity", "-infinity": "-Infinity",
	"true": "1", "false": "0",
}

// groupedDigits is a number with thousands separators, once those are '_'.
var groupedDigits = regexp.MustCompile(`^-?[1-9]\d{0,2}(_\d{3})+(\.\d*)?$`)

func allDigits(text []byte) bool {
	return !slices.ContainsFunc(text, func(c byte) bool { return c < '0' || c > '9' })
}

// cellParser reads numbers as spreadsheets and scripts write them.
type cellParser struct {
	decimal byte // '.' or ','
	// spaced allows a plain space between thousands.
	spaced  bool
	number  jsonscan.Number
	scratch []byte
}

// parse reports whether the cell is a number, and leaves that in p.number.
func (p *cellParser) parse(cell []byte) bool {
	if len(cell) == 0 {
		return false
	}
	if p.number.Scan(cell) == len(cell) && (p.decimal == '.' || bytes.IndexByte(cell, '.') < 0) {
		return true
	}
	const longest = 400 // a float64 written out in full
	if len(cell) > longest {
		return false
	}
	if comma := bytes.IndexByte(cell, ','); comma >= 0 && p.decimal == ',' && bytes.IndexByte(cell, '.') < 0 {
		p.scratch = append(p.scratch[:0], cell...)
		p.scratch[comma] = '.'
		if p.number.Scan(p.scratch) == len(cell) {
			return true
		}
	}
	text := p.respell(cell)
	return len(text) > 0 && p.number.Scan(text) == len(text)
}

// respell returns a cell in JSON's spelling, or nil if it cannot be a number.
func (p *cellParser) respell(cell []byte) []byte {
	text := p.scratch[:0]
	if rest, found := bytes.CutPrefix(cell, []byte("\u2212")); found {
		text, cell = append(text, '-'), rest
	} else if len(cell) > 1 && cell[0] == '+' && cell[1] != '-' {
		cell = cell[1:]
	}
	grouped := false
	for _, r := range string(cell) {
		switch {
		case r == rune(p.decimal):
			if len(text) == 0 || text[len(text)-1] == '-' {
				text = append(text, '0')
			}
			text = append(text, '.')
		case strings.ContainsRune(".,'\u2019\u00a0\u202f", r) || r == ' ' && p.spaced:
			text, grouped = append(text, '_'), true
		case r >= 'A' && r <= 'Z':
			text = append(text, byte(r)|0x20)
		case r < 0x80 && r != '_':
			text = append(text, byte(r))
		default:
			return nil
		}
	}
	p.scratch = text
	if word, found := cellWords[string(text)]; found {
		return append(text[:0], word...)
	}
	if grouped {
		if !groupedDigits.Match(text) {
			return nil
		}
		text = bytes.ReplaceAll(text, []byte("_"), nil)
	}
	if point := bytes.IndexByte(text, '.'); point >= 0 && (point == len(text)-1 || text[point+1] == 'e') {
		text = append(text[:point], text[point+1:]...) // "1." and "1.e3"
	}
	return text
}

// parseEither reports whether the cell is a number with either decimal mark.
func (p *cellParser) parseEither(cell []byte) bool {
	p.decimal = '.'
	if p.parse(cell) {
		return true
	}
	p.decimal = ','
	return p.parse(cell)
}

// missingValues are what tools write for a cell that has no value.
var missingValues = []string{"na", "n/a", "null", "none", "nil", "-", "--", "?", "."}

// isLabel reports whether a cell that is no number can be a column's name. It
// cannot if it looks like a number gone wrong, whose row must not pass for a header.
func isLabel(cell []byte) bool {
	cell = cell[:min(len(cell), 100)]
	for _, missing := range missingValues {
		if strings.EqualFold(string(cell), missing) {
			return false
		}
	}
	if len(cell) > 1 && cell[0] == '#' && (bytes.HasSuffix(cell, []byte("!")) || bytes.HasSuffix(cell, []byte("?")) || string(cell) == "#N/A") {
		return false
	}
	return !bytes.ContainsAny(cell, "0123456789") || len(bytes.Trim(cell, "0123456789.,;+-%$€£()\"' \t|")) > 0
}

// startsLikeNumber matches a value with a unit or a bound, such as "1.5 kg" or "<0.5", and also a name such as "2nd".
var startsLikeNumber = regexp.MustCompile(`^[\pS\pP\pZ]*\d`)

// decimalEvidence gathers what the cells say about the decimal mark.
type decimalEvidence struct {
	certain byte
	// doubtful is the first cell like 1,234 or 1.234, whose mark may separate thousands.
	doubtful    []byte
	row, column int
}

func (e *decimalEvidence) add(cell []byte, row, index int) {
	if e.certain != 0 || bytes.IndexByte(cell, '.') < 0 && bytes.IndexByte(cell, ',') < 0 {
		return
	}
	if e.doubtful != nil && hasOneGroup(cell) {
		return
	}
	point, comma := cellParser{decimal: '.', spaced: true}, cellParser{decimal: ',', spaced: true}
	switch asPoint, asComma := point.parse(cell), comma.parse(cell); {
	case asPoint && asComma && e.doubtful == nil:
		e.doubtful, e.row, e.column = cell, row, index+1
	case asPoint && !asComma:
		e.certain = '.'
	case asComma && !asPoint:
		e.certain = ','
	}
}

// hasOneGroup is a quick test for the usual doubtful cell, which a file with three decimals is full of.
func hasOneGroup(cell []byte) bool {
	cell = bytes.TrimPrefix(cell, []byte("-"))
	mark := len(cell) - 4
	return mark >= 1 && mark <= 3 && cell[0] != '0' && allDigits(cell[:mark]) && allDigits(cell[mark+1:])
}

// decide settles doubtful cells by the delimiter, if their mark is the decimal mark that usually goes with it.
func (e *decimalEvidence) decide(delimiter byte) (byte, error) {
	usual := byte('.')
	if delimiter == ';' {
		usual = ','
	}
	switch {
	case e.certain != 0:
		return e.certain, nil
	case e.doubtful == nil:
		return '.', nil
	case bytes.IndexByte(e.doubtful, usual) >= 0:
		return usual, nil
	}
	return 0, invalidf("CSV row %d, column %d: %q may have a decimal mark or a thousands separator; give ?decimal=point or ?decimal=comma",
		e.row, e.column, e.doubtful)
}
