package tensor

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"iter"
	"unicode/utf8"

	"github.com/tensord/tensord/internal/jsonscan"
)

// LengthBytes is the size of the length that stands before each element of a String tensor.
const LengthBytes = 4

// AppendString adds an element, of less than 4 GiB, to the Data of a String tensor.
func AppendString[T string | []byte](data []byte, element T) []byte {
	return append(binary.LittleEndian.AppendUint32(data, uint32(len(element))), element...)
}

// FromStrings returns a String tensor. It panics if the values' count is not the shape's.
func FromStrings(shape Shape, values ...string) *Tensor {
	if len(values) != shape.Elements() {
		panic(fmt.Sprintf("tensor: %d values for shape %v", len(values), shape))
	}
	t := &Tensor{DType: String, Shape: shape}
	for _, value := range values {
		t.Data = AppendString(t.Data, value)
	}
	return t
}

// ParseStrings returns the String tensor whose Data this is, once it has checked the lengths. A nil shape stands for a vector.
func ParseStrings(shape Shape, data []byte) (*Tensor, error) {
	t, count, size := &Tensor{DType: String, Shape: shape, Data: data}, 0, 0
	for element := range t.Elements() {
		count, size = count+1, size+LengthBytes+len(element)
	}
	switch {
	case size < len(data):
		return nil, invalidf("string %d is cut off: each is a length of 4 bytes, little-endian, and then that many bytes", count)
	case shape == nil:
		t.Shape = Shape{count}
	case count != shape.Elements():
		return nil, invalidf("the data has %d strings, and shape %v holds %d", count, shape, shape.Elements())
	}
	return t, nil
}

// Elements yields the elements of a String tensor, which share its memory.
func (t *Tensor) Elements() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for data := t.Data; len(data) >= LengthBytes; {
			end := LengthBytes + int(binary.LittleEndian.Uint32(data))
			if end > len(data) || !yield(data[LengthBytes:end:end]) {
				return
			}
			data = data[end:]
		}
	}
}

// Strings returns a copy of the elements of a String tensor.
func (t *Tensor) Strings() []string {
	values := make([]string, 0, t.Len())
	for element := range t.Elements() {
		values = append(values, string(element))
	}
	return values
}

// CheckText fails if a String tensor has an element that JSON cannot hold.
func (t *Tensor) CheckText() error {
	if t.DType != String {
		return nil
	}
	i := 0
	for element := range t.Elements() {
		if !utf8.Valid(element) {
			return invalidf("string %d is not UTF-8, so JSON cannot hold it; ask for binary data, or for encoding=base64", i)
		}
		i++
	}
	return nil
}

// HoldsText reports whether the literal can be read as strings. ["NaN"] can be that, or a number.
func (l *Literal) HoldsText() bool {
	return l.DType == String || l.DType == 0 && !l.unquoted
}

// Bytes bounds the memory that the literal takes in a dtype.
func (l *Literal) Bytes(dtype DType) int {
	if dtype == String {
		return len(l.values) + LengthBytes*l.Shape.Elements()
	}
	return l.Shape.Bytes(dtype)
}

func (l *Literal) decodeStrings(dtype DType) (*Tensor, error) {
	switch {
	case dtype != String:
		return nil, invalidf("the data holds strings, which do not convert to %v", dtype)
	case !l.HoldsText() || l.unquoted:
		return nil, invalidf("the data holds numbers, which do not convert to strings")
	case l.base64:
		return &Tensor{DType: String, Shape: l.Shape, Data: l.values}, nil
	}
	t := &Tensor{DType: String, Shape: l.Shape, Data: make([]byte, 0, l.Bytes(String))}
	s := jsonscan.New(l.values, 0)
	for i := range t.Len() {
		for s.Peek() != '"' {
			s.Advance(1)
		}
		element, err := s.Bytes()
		if err != nil {
			return nil, invalidf("value %d of the data: %w", i, err)
		}
		t.Data = AppendString(t.Data, element)
	}
	return t, nil
}

// measureStrings decodes base64 at once, since only the bytes say how many strings there are.
func (l *Literal) measureStrings(declared Shape) error {
	data, err := base64.RawStdEncoding.AppendDecode(nil, l.values)
	if err != nil {
		return fmt.Errorf(`"base64": %w`, err)
	}
	t, err := ParseStrings(declared, data)
	if err != nil {
		return err
	}
	l.Shape, l.values, l.Kind = t.Shape, data, KindString
	return nil
}

// openRawStrings reads the content whole, since its length does not follow from its shape.
func openRawStrings(source io.Reader, options *ReadOptions) (*Stream, error) {
	data, err := options.readAll(source)
	if err != nil {
		return nil, err
	}
	t, err := ParseStrings(options.Shape, data)
	if err != nil {
		return nil, err
	}
	return t.Stream(), nil
}

func (t *Tensor) appendJSONStrings(text []byte, first, end int) []byte {
	i := 0
	for element := range t.Elements() {
		if first < i && i < end {
			text = append(text, ',')
		}
		if first <= i && i < end {
			text = jsonscan.AppendString(text, string(element))
		}
		i++
	}
	return text
}

// writeStringsField is WriteJSONField for strings.
func (s *Stream) writeStringsField(w io.Writer, asBase64 bool) error {
	t, err := s.ReadAll()
	if err != nil {
		return err
	}
	if asBase64 {
		return Of(Shape{len(t.Data)}, t.Data...).Stream().WriteJSONField(w, true)
	}
	if err := t.CheckText(); err != nil {
		return err
	}
	text, separator := []byte(`"data":[`), ""
	for element := range t.Elements() {
		text, separator = jsonscan.AppendString(append(text, separator...), string(element)), ","
		if len(text) < chunkBytes {
			continue
		}
		if _, err := w.Write(text); err != nil {
			return err
		}
		text = text[:0]
	}
	_, err = w.Write(append(text, ']'))
	return err
}
