package tensor

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tensord/tensord/internal/jsonscan"
)

// maxRank is the highest rank that any reader takes, as in NumPy.
const maxRank = 64

// Kind is the narrowest class that holds all of a Literal's values. It goes by
// value: 1.0 and 1e3 are integers.
type Kind uint8

// The kinds, from narrow to wide. An empty array is KindInteger.
const (
	KindBool Kind = iota + 1
	KindInteger
	KindFraction // also NaN, the infinities, and numbers like 1e30
	KindString
)

// Literal is a tensor in JSON whose values are checked and counted, but not yet
// given a type: a number, a nested array, or {"dtype", "shape", "data"}. It keeps
// their text, so that As rounds once and 2^53+1 reaches an int64 whole.
type Literal struct {
	Shape Shape
	Kind  Kind
	// DType is the type that the object form declares, or zero.
	DType DType
	// Bare is false for the object form. A bare literal leaves its type to whatever uses it.
	Bare bool

	text   []byte // the whole literal
	values []byte // the JSON of its data, or its base64
	base64 bool
	// unquoted says that some value is not in quotes.
	unquoted bool
}

// ParseLiteral reads a tensor in JSON. The result shares its memory with text.
func ParseLiteral(text []byte) (*Literal, error) { return parseLiteral(text, nil) }

// extraFields is the type of ReadOptions.Fields.
type extraFields = map[string]func(value []byte) error

func parseLiteral(text []byte, extra extraFields) (*Literal, error) {
	l, n, err := scanLiteral(text, extra)
	if err != nil {
		return nil, err
	}
	if err := jsonscan.New(text[n:], 0).End(); err != nil {
		return nil, err
	}
	return l, nil
}

// ScanLiteral is ParseLiteral for the value at the start of text. It also returns how many bytes it took.
func ScanLiteral(text []byte) (*Literal, int, error) { return scanLiteral(text, nil) }

func scanLiteral(text []byte, extra extraFields) (l *Literal, n int, err error) {
	s := jsonscan.New(text, 2)
	start := s.Rest()
	if l = (&Literal{Bare: s.Peek() != '{'}); l.Bare {
		err = l.scanData(s)
	} else {
		err = l.scanObject(s, extra)
	}
	if err != nil {
		return nil, 0, err
	}
	l.text = bytes.TrimSpace(start[:len(start)-len(s.Rest())])
	return l, len(text) - len(s.Rest()), nil
}

func (l *Literal) scanObject(s *jsonscan.Scanner, extra extraFields) error {
	var declared Shape
	sources, known := 0, "dtype, shape, data, base64, name"
	if len(extra) > 0 {
		known += ", " + strings.Join(slices.Sorted(maps.Keys(extra)), ", ")
	}
	err := s.Fields(known, func(field string) (err error) {
		switch field {
		case "dtype":
			var name string
			name, err = s.Text()
			if err == nil {
				l.DType, err = ParseDType(name)
			}
		case "shape":
			declared, err = scanShape(s)
		case "data":
			sources++
			err = l.scanData(s)
		case "base64":
			sources++
			l.base64 = true
			l.values, err = s.Bytes()
		case "name": // an output of a run has one, and may be sent back as it came
			_, err = s.Bytes()
		default:
			var value []byte
			value, err = s.Raw()
			if err == nil {
				err = extra[field](value)
			}
		}
		return err
	})
	switch {
	case err != nil:
		return err
	case sources != 1:
		return errors.New(`a tensor needs exactly one of "data" and "base64"`)
	case l.base64:
		return l.measureBase64(declared)
	case declared == nil:
		return nil
	case declared.Elements() != l.Shape.Elements():
		return fmt.Errorf(`"shape" %v needs %d values, but "data" has %d`, declared, declared.Elements(), l.Shape.Elements())
	case len(l.Shape) > 1 && l.Shape.Elements() > 0 && !declared.Equal(l.Shape):
		return fmt.Errorf(`"shape" is %v, but "data" is nested as %v`, declared, l.Shape)
	}
	l.Shape = declared
	return nil
}

func scanShape(s *jsonscan.Scanner) (Shape, error) {
	shape := Shape{}
	err := s.Array(func() error {
		if len(shape) == maxRank {
			return fmt.Errorf("the rank is above the limit of %d", maxRank)
		}
		size, err := s.Int()
		shape = append(shape, int(size))
		return err
	})
	if err != nil {
		return nil, err
	}
	return shape, shape.Check()
}

func (l *Literal) measureBase64(declared Shape) error {
	l.values = bytes.TrimRight(l.values, "=\r\n")
	if l.DType == String {
		return l.measureStrings(declared)
	}
	size := base64.RawStdEncoding.DecodedLen(len(l.values) - bytes.Count(l.values, []byte("\n")) - bytes.Count(l.values, []byte("\r")))
	if l.DType == 0 {
		l.DType = Float32
	}
	l.Shape = declared
	if declared == nil {
		l.Shape = Shape{size / l.DType.Size()}
	}
	if need := l.Shape.Bytes(l.DType); size != need {
		return fmt.Errorf(`"base64" holds %d bytes, but %v of shape %v needs %d`, size, l.DType, l.Shape, need)
	}
	switch {
	case l.DType == Bool:
		l.Kind = KindBool
	case l.DType.IsInteger():
		l.Kind = KindInteger
	default:
		l.Kind = KindFraction
	}
	return nil
}

// DefaultDType returns the type that the literal has when nothing else gives it
// one: the declared type, else bool or string for such values, else float32.
func (l *Literal) DefaultDType() DType {
	switch {
	case l.DType != 0:
		return l.DType
	case l.Kind == KindBool:
		return Bool
	case l.Kind == KindString:
		return String
	}
	return Float32
}

// As returns the values as an operand of the given type. For a float type they
// are rounded; for any other, a value that it cannot hold is an error.
func (l *Literal) As(dtype DType) (*Tensor, error) { return l.decode(dtype, false) }

// Exact is As for data that is to be kept: a float type also refuses a whole
// number that it would change, and a number beyond its range. The error says
// which type to ask for.
func (l *Literal) Exact(dtype DType) (*Tensor, error) { return l.decode(dtype, true) }

func (l *Literal) decode(dtype DType, exact bool) (*Tensor, error) {
	if dtype == String || l.DType == String || l.Kind == KindString {
		return l.decodeStrings(dtype)
	}
	if l.base64 {
		return l.decodeBase64(dtype, exact)
	}
	t := New(dtype, l.Shape)
	if err := fillFromJSON(t, l.values, exact); err != nil {
		return nil, invalid(err)
	}
	return t, nil
}

func (l *Literal) decodeBase64(dtype DType, exact bool) (*Tensor, error) {
	t := New(l.DType, l.Shape)
	if _, err := base64.RawStdEncoding.Decode(t.Data, l.values); err != nil {
		return nil, invalidf(`"base64": %w`, err)
	}
	if t.DType == Bool {
		normalizeBools(t.Data)
	}
	if dtype == t.DType || dtype.IsFloat() && !exact {
		return t.Cast(dtype), nil
	}
	out := New(dtype, l.Shape)
	return out, convertExact(out, t, 0)
}

// String returns the JSON that the literal was read from.
func (l *Literal) String() string { return string(l.text) }
