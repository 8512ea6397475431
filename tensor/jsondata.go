package tensor

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"unicode/utf8"

	"github.com/tensord/tensord/internal/jsonscan"
)

// dataScan is the first pass over nested JSON data: it checks the syntax and
// finds the shape and the kind, so that nothing is allocated for bad input.
type dataScan struct {
	text  []byte
	at    int
	shape Shape // -1 until the first array at that depth has ended
	// deepest is set once the first value or empty array has fixed the rank.
	deepest                  bool
	bools, numbers, fraction bool
	// strings is set by a string that is no number, and unquoted by any value outside quotes.
	strings, unquoted bool
}

func (l *Literal) scanData(s *jsonscan.Scanner) error {
	scan := dataScan{text: s.Rest(), shape: Shape{}}
	if err := scan.value(0); err != nil {
		return err
	}
	s.Advance(scan.at)
	l.Shape, l.values, l.Kind = scan.shape, scan.text[:scan.at], KindInteger
	l.unquoted = scan.unquoted
	switch {
	case scan.strings:
		l.Kind = KindString
	case scan.bools && scan.numbers:
		return errors.New("the data mixes true and false with numbers")
	case scan.bools:
		l.Kind = KindBool
	case scan.fraction:
		l.Kind = KindFraction
	}
	return nil
}

var errUnevenDepth = errors.New("the data is ragged: it has arrays beside numbers")

func (d *dataScan) value(depth int) error {
	if d.at < len(d.text) && d.text[d.at] == '[' {
		return d.array(depth)
	}
	var number jsonscan.Number
	n, isBool := scanElement(d.text[d.at:], &number)
	quoted := d.at < len(d.text) && d.text[d.at] == '"'
	if quoted && n == 0 && !d.unquoted {
		return d.string(depth)
	}
	if d.strings && !quoted {
		return jsonscan.Expected("a string like those before it", d.text[d.at:])
	}
	d.unquoted = d.unquoted || !quoted
	if n == 0 {
		if bytes.HasPrefix(d.text[d.at:], []byte("null")) {
			return errors.New(`null is not a number; write "NaN" for a missing value`)
		}
		return jsonscan.Expected("a number", d.text[d.at:])
	}
	if depth != len(d.shape) {
		return errUnevenDepth
	}
	d.at += n
	d.deepest = true
	d.bools = d.bools || isBool
	d.numbers = d.numbers || !isBool
	if !d.fraction && !number.Plain {
		_, whole := number.Whole()
		d.fraction = !whole
	}
	return nil
}

func (d *dataScan) string(depth int) error {
	if depth != len(d.shape) {
		return errUnevenDepth
	}
	s := jsonscan.New(d.text[d.at:], 0)
	element, err := s.Bytes()
	if err != nil {
		return err
	}
	if !utf8.Valid(element) {
		return errors.New("the string is not UTF-8")
	}
	d.at, d.deepest, d.strings = len(d.text)-len(s.Rest()), true, true
	return nil
}

func (d *dataScan) array(depth int) error {
	if depth == len(d.shape) {
		if d.deepest {
			return errUnevenDepth
		}
		if depth == maxRank {
			return fmt.Errorf("the JSON nests deeper than the limit of %d levels", maxRank)
		}
		d.shape = append(d.shape, -1)
	}
	count := 0
	for d.at = jsonscan.SkipSpace(d.text, d.at+1); !d.take(']'); count++ {
		if count > 0 && !d.take(',') {
			return jsonscan.Expected("',' or ']'", d.text[d.at:])
		}
		if d.numbers && d.unquoted && depth+1 == len(d.shape) { // the bulk of a tensor, of which only the count is news
			skipped, length := jsonscan.SkipDecimals(d.text[d.at:], d.fraction)
			count, d.at = count+skipped, d.at+length
		}
		d.at = jsonscan.SkipSpace(d.text, d.at)
		if err := d.value(depth + 1); err != nil {
			return jsonscan.Within("["+strconv.Itoa(count)+"]", err)
		}
		d.at = jsonscan.SkipSpace(d.text, d.at)
	}
	d.deepest = true
	if d.shape[depth] >= 0 && d.shape[depth] != count {
		return fmt.Errorf("the data is ragged: this array has %d elements, and those before it %d", count, d.shape[depth])
	}
	d.shape[depth] = count
	return nil
}

func (d *dataScan) take(c byte) bool {
	if d.at < len(d.text) && d.text[d.at] == c {
		d.at++
		return true
	}
	return false
}

// scanElement reads one value of a tensor into number, true and false as 1 and 0,
// and returns its length, or 0 if text starts with none.
func scanElement(text []byte, number *jsonscan.Number) (n int, isBool bool) {
	if n := number.Scan(text); n > 0 {
		return n, false
	}
	switch {
	case bytes.HasPrefix(text, []byte("true")):
		number.Scan([]byte("1"))
		return len("true"), true
	case bytes.HasPrefix(text, []byte("false")):
		number.Scan([]byte("0"))
		return len("false"), true
	case len(text) > 0 && text[0] == '"':
		if n := number.Scan(text[1:]); n > 0 && !number.Finite() && bytes.HasPrefix(text[1+n:], []byte(`"`)) {
			return n + 2, false
		}
	}
	return 0, false
}

// nextElement scans the value at or after a position in text that dataScan has accepted, and returns its end, or 0.
func nextElement(text []byte, at int, number *jsonscan.Number) int {
	for at < len(text) && (text[at] == ',' || text[at] <= ' ' || text[at] == '[' || text[at] == ']') {
		at++
	}
	if n, _ := scanElement(text[at:], number); n > 0 {
		return at + n
	}
	return 0
}

// fillFromJSON is the second pass.
func fillFromJSON(t *Tensor, text []byte, exact bool) error {
	var number jsonscan.Number
	at := 0
	for i := range t.Len() {
		if at = nextElement(text, at, &number); at == 0 {
			return fmt.Errorf("shape %v needs more than the %d values of the data", t.Shape, i)
		}
		bits, ok := numberBits(&number, t.DType, exact)
		if !ok {
			return fmt.Errorf("value %d of the data: %w", i, numberMisfit(number, t.DType, jsonNumbers(text)))
		}
		t.SetBits(i, bits)
	}
	return nil
}

func jsonNumbers(text []byte) iter.Seq[*jsonscan.Number] {
	return func(yield func(*jsonscan.Number) bool) {
		var number jsonscan.Number
		at := nextElement(text, 0, &number)
		for at > 0 && yield(&number) {
			at = nextElement(text, at, &number)
		}
	}
}
