package tensor

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"github.com/tensord/tensord/internal/jsonscan"
)

// ReadOptions say what the content does not. The zero value reads any file that describes itself.
type ReadOptions struct {
	// Format is recognised from the content if it is empty. Raw never is.
	Format Format
	// DType is the type to convert to. Fractions round to a float type; any other
	// change of a value is an error. For Raw it is the type of the bytes.
	DType DType
	// Shape is the shape of Raw bytes.
	Shape Shape
	// Key picks a tensor from a safetensors file that holds several.
	Key string
	// CSV settles what an ambiguous CSV file leaves open.
	CSV CSVOptions
	// Fields are further fields that a JSON object may have, each with the function that takes its value's text.
	Fields map[string]func(value []byte) error
	// Size is the length of the input, or 0 if that is unknown. With it, a
	// header that claims other data than there is fails at once.
	Size int64
	// ReadText, if set, replaces io.ReadAll for JSON, CSV and strings, which are read whole.
	ReadText func(io.Reader) ([]byte, error)
	// Reserve, if set, is asked before each allocation that grows with the input. Its error ends the reading.
	Reserve func(bytes int) error
}

func (o *ReadOptions) reserve(bytes int) error {
	if o.Reserve == nil {
		return nil
	}
	return o.Reserve(bytes)
}

func (o *ReadOptions) readAll(source io.Reader) ([]byte, error) {
	if o.ReadText == nil {
		return io.ReadAll(source)
	}
	return o.ReadText(source)
}

var errStringFormat = invalidf("strings are read from JSON, such as [\"a\", \"b\"], or with format=raw")

// checkSize compares the length of the input, if known, with that of a header and its data.
func (o *ReadOptions) checkSize(header int, data int64) error {
	if have := o.Size - int64(header); o.Size > 0 && have != data {
		return wrongSize(have, data)
	}
	return nil
}

// Read reads a whole tensor in any format into host memory.
func Read(r io.Reader, options ReadOptions) (*Tensor, error) {
	s, err := Open(r, options)
	if err != nil {
		return nil, err
	}
	if s.whole == nil {
		if err := options.reserve(s.Shape.Bytes(s.DType)); err != nil {
			return nil, err
		}
	}
	return s.ReadAll()
}

// Open reads as much of r as it takes to know a tensor's type and shape. For
// npy in C order, safetensors and raw bytes that is only the header, and the
// elements are never held whole.
func Open(r io.Reader, options ReadOptions) (*Stream, error) {
	source := bufio.NewReaderSize(r, sniffBytes)
	if options.Format == "" {
		// JSON shows at once, so that too long a body can be refused before more of it comes.
		start, err := source.Peek(4)
		if err == nil && (start[0] != '{' && start[0] != '[' || bytes.ContainsFunc(start, isControl)) {
			start, err = source.Peek(sniffBytes)
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		options.Format, err = sniff(start)
		if err != nil {
			return nil, err
		}
	}
	if options.Key != "" && options.Format != Safetensors {
		return nil, invalidf("a key picks a tensor from a safetensors file, which this is not")
	}
	if options.Shape != nil && options.Format != Raw {
		return nil, invalidf("a shape goes with format raw only; other formats have their own, which the reshape operator changes")
	}
	open := openText
	switch options.Format {
	case NPY:
		open = openNPY
	case Safetensors:
		open = openSafetensors
	case Raw:
		open = openRaw
	}
	s, err := open(source, &options)
	if err != nil {
		return nil, err
	}
	if options.DType != 0 && (options.DType == String) != (s.DType == String) {
		return nil, invalidf("the content is of %v, which does not convert to %v", s.DType, options.DType)
	}
	return s.convertedTo(options.DType), nil
}

func openRaw(source io.Reader, options *ReadOptions) (*Stream, error) {
	if !options.DType.Valid() || options.Shape == nil {
		return nil, invalidf("raw bytes need a dtype and a shape, as in format=raw&dtype=float32&shape=2,3")
	}
	if err := options.Shape.Check(); err != nil {
		return nil, invalid(err)
	}
	if options.DType == String {
		return openRawStrings(source, options)
	}
	size := int64(options.Shape.Bytes(options.DType))
	if err := options.checkSize(0, size); err != nil {
		return nil, err
	}
	return newPayload(source, options.DType, options.Shape, func() error { return expectEnd(source, size) })
}

func openText(source io.Reader, options *ReadOptions) (*Stream, error) {
	text, err := options.readAll(source)
	if err != nil {
		return nil, err
	}
	var refused error
	text, err = jsonscan.UTF8(text, func(size int) error {
		refused = options.reserve(size)
		return refused
	})
	if refused != nil {
		return nil, refused
	} else if err != nil {
		return nil, invalid(err)
	}
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, invalidf("there is no tensor: the content is empty")
	}
	decode := decodeCSV
	if options.Format == JSON || options.Format == anyText && (looksLikeJSON(text) || isOneValue(text) && !options.CSV.NeedLineBreak) {
		decode = decodeJSON
	} else if options.DType == String {
		return nil, errStringFormat
	}
	t, err := decode(text, options)
	if err != nil {
		return nil, err
	}
	return t.Stream(), nil
}

func decodeJSON(text []byte, options *ReadOptions) (*Tensor, error) {
	l, err := parseLiteral(text, options.Fields)
	if err != nil {
		return nil, invalid(err)
	}
	dtype := l.DefaultDType()
	if l.DType == 0 && options.DType != 0 {
		dtype = options.DType
	}
	if err := options.reserve(l.Bytes(dtype)); err != nil {
		return nil, err
	}
	t, err := l.Exact(dtype)
	if l.DType == 0 {
		err = inQuery(err)
	}
	return t, err
}

// readHeader reads the next size bytes, and allocates no faster than they arrive.
func readHeader(source io.Reader, size int, format Format, options *ReadOptions) ([]byte, error) {
	var header []byte
	for len(header) < size {
		step := min(size-len(header), max(len(header), 4096))
		if err := options.reserve(2 * step); err != nil {
			return nil, err
		}
		header = append(header, make([]byte, step)...)
		if _, err := io.ReadFull(source, header[len(header)-step:]); isEnd(err) {
			return nil, invalidf("the %s file is cut off inside its header", format)
		} else if err != nil {
			return nil, err
		}
	}
	return header, nil
}
