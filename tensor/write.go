package tensor

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"slices"
)

// Named is a stream with the name that it gets in a safetensors file.
type Named struct {
	Name string
	*Stream
}

// File is one or more tensors in a format, ready to be written. All that can be
// wrong with the choice of format is known before the first byte.
type File struct {
	// Size is the length in bytes, or -1 for a text format and for strings.
	Size int64

	prefix, suffix []byte
	tensors        []Named
	elements       func(io.Writer, *Stream) error
}

// NewFile prepares tensors for writing. Only Safetensors holds more than one.
// NPY has no bfloat16, and holds it as float32, which loses nothing. CSV takes
// ranks up to 2, with a vector as one column.
func NewFile(format Format, tensors ...Named) (*File, error) {
	if format != Safetensors && len(tensors) != 1 {
		return nil, invalidf("format %s holds exactly one tensor, not %d; use format safetensors or json", format, len(tensors))
	}
	f := &File{tensors: tensors, elements: writeBytes}
	if slices.ContainsFunc(tensors, func(t Named) bool { return t.DType == String }) && format != JSON {
		if format != Raw {
			return nil, invalidf("format %s holds no strings; use format json or raw", format)
		}
		f.Size = -1
		return f, nil
	}
	var err error
	switch format {
	case JSON:
		s := tensors[0]
		f.prefix = fmt.Appendf(nil, `{"dtype":"%v","shape":%v,`, s.DType, s.Shape)
		f.Size, f.elements, f.suffix = -1, func(w io.Writer, s *Stream) error { return s.WriteJSONField(w, false) }, []byte("}\n")
		return f, nil
	case CSV:
		if shape := tensors[0].Shape; len(shape) > 2 {
			return nil, invalidf("CSV holds up to two axes, and the shape is %v; reshape it or use format npy", shape)
		}
		f.Size, f.elements = -1, writeCSV
		return f, nil
	case NPY:
		if s := tensors[0]; s.DType == BFloat16 {
			f.tensors = []Named{{s.Name, s.convertedTo(Float32)}}
		}
		f.prefix = npyPrefix(f.tensors[0].DType, f.tensors[0].Shape)
	case Safetensors:
		f.prefix, err = safetensorsPrefix(tensors)
	case Raw:
	default:
		_, err = ParseFormat(string(format))
	}
	if err != nil {
		return nil, err
	}
	f.Size = int64(len(f.prefix))
	for _, t := range f.tensors {
		f.Size += int64(t.Shape.Bytes(t.DType))
	}
	return f, nil
}

// Write writes the file, which reads its streams to their end.
func (f *File) Write(w io.Writer) error {
	if _, err := w.Write(f.prefix); err != nil {
		return err
	}
	for _, t := range f.tensors {
		if err := f.elements(w, t.Stream); err != nil {
			return err
		}
	}
	_, err := w.Write(f.suffix)
	return err
}

// Write writes one tensor in a format; a safetensors file calls it "data".
func Write(w io.Writer, format Format, t *Tensor) error {
	f, err := NewFile(format, Named{"data", t.Stream()})
	if err != nil {
		return err
	}
	return f.Write(w)
}

// WriteJSONField reads the stream and writes the last field of its JSON form:
// "data":[...], or with asBase64 "base64":"...".
func (s *Stream) WriteJSONField(w io.Writer, asBase64 bool) error {
	if s.DType == String {
		return s.writeStringsField(w, asBase64)
	}
	text, closing := []byte(`"data":[`), byte(']')
	if asBase64 {
		text, closing = []byte(`"base64":"`), '"'
	}
	return s.writeText(w, text, []byte{closing}, func(text []byte, chunk *Tensor, first int) []byte {
		if asBase64 {
			return base64.StdEncoding.AppendEncode(text, chunk.Data)
		}
		if first > 0 {
			text = append(text, ',')
		}
		return chunk.AppendJSONValues(text, 0, chunk.Len())
	})
}

// MarshalJSON writes the full form, with flat data.
func (t *Tensor) MarshalJSON() ([]byte, error) {
	var text bytes.Buffer
	err := Write(&text, JSON, t)
	return text.Bytes(), err
}

// UnmarshalJSON reads any JSON form of a tensor.
func (t *Tensor) UnmarshalJSON(text []byte) error {
	decoded, err := decodeJSON(text, &ReadOptions{})
	if err == nil {
		*t = *decoded
	}
	return err
}

func writeBytes(w io.Writer, s *Stream) error {
	n, err := io.Copy(w, s.Reader)
	if size := int64(s.Shape.Bytes(s.DType)); err == nil && n != size && s.DType != String {
		return fmt.Errorf("the stream of a tensor of %d bytes delivered %d", size, n)
	}
	return err
}

func writeCSV(w io.Writer, s *Stream) error {
	columns := 1
	if len(s.Shape) == 2 {
		columns = s.Shape[1]
	}
	return s.writeText(w, nil, nil, func(text []byte, chunk *Tensor, first int) []byte {
		for i := range chunk.Len() {
			text = appendElement(text, chunk, i)
			if (first+i+1)%columns == 0 {
				text = append(text, '\n')
			} else {
				text = append(text, ',')
			}
		}
		return text
	})
}

// writeText writes opening, then what format appends for each chunk of the stream, then closing.
func (s *Stream) writeText(w io.Writer, opening, closing []byte, format func(text []byte, chunk *Tensor, first int) []byte) error {
	const chunkElements = 3 << 11 // a multiple of three, so that base64 needs no padding between chunks
	all := s.Shape.Elements()
	buffer, text := New(s.DType, Shape{min(all, chunkElements)}), opening
	for first := 0; first < all; first += chunkElements {
		if first > 0 {
			if _, err := w.Write(text); err != nil {
				return err
			}
			text = text[:0]
		}
		chunk := buffer.head(min(all-first, chunkElements))
		if _, err := io.ReadFull(s, chunk.Data); err != nil {
			return err
		}
		text = format(text, chunk, first)
	}
	_, err := w.Write(append(text, closing...))
	return err
}
