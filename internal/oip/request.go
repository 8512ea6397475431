// Package oip reads and writes the Open Inference Protocol's inferences: as JSON,
// with or without binary tensors after it, and as gRPC's messages.
package oip

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/tensor"
)

// HeaderLength is the HTTP header that gives the bytes of JSON before the binary tensors.
const HeaderLength = "Inference-Header-Content-Length"

// maxListed bounds the inputs, outputs and parameters of a request, and the axes of a shape.
const maxListed = 10_000

// Request is a decoded inference request.
type Request struct {
	ID string
	// Model and Version are empty where the URL names them.
	Model, Version string
	Inputs         []Input
	// Outputs is empty for all.
	Outputs []Requested
	// BinaryOutput is the default of the outputs.
	BinaryOutput bool

	// SequenceID is empty if the request names no sequence.
	SequenceID                 string
	SequenceStart, SequenceEnd bool

	Priority uint64
	// Timeout is in microseconds.
	Timeout                uint64
	Device, Precision, TTL string
	Strict, Persist        *bool
	// Stored maps inputs to the stored tensors that feed them, and Store outputs to the names that keep them.
	Stored, Store map[string]string
	// Ignored names the first few parameters that have no meaning.
	Ignored []string
}

// Form returns how an output is to be answered. Its Binary is never nil.
func (r *Request) Form(output string) Requested {
	form := Requested{Name: output}
	if at := slices.IndexFunc(r.Outputs, func(out Requested) bool { return out.Name == output }); at >= 0 {
		form = r.Outputs[at]
	}
	form.Binary = cmp.Or(form.Binary, &r.BinaryOutput)
	return form
}

// Input is a named tensor, which may share its memory with the body.
type Input struct {
	Name string
	*tensor.Tensor
}

// Requested is an output that a request asks for.
type Requested struct {
	Name   string
	Binary *bool
	// Classes, if not 0, asks for that many of the largest values as text.
	Classes int
}

// Decoder reads one request.
type Decoder struct {
	// Reserve is asked before each allocation that grows with the body.
	Reserve func(bytes int) error

	// Enveloped says that the object is a socket's message, which names its model and whose id the caller reads.
	Enveloped bool

	request Request
	binary  []byte
	// sizeField is what gives the size of binary data, for messages.
	sizeField string
}

// Decode reads the JSON value at s, whose binary tensors are in binary.
func (d *Decoder) Decode(s *jsonscan.Scanner, binary []byte) (*Request, error) {
	d.binary, d.sizeField = binary, "binary_data_size"
	r := &d.request
	err := object(s, func(field string) (err error) {
		switch field {
		case "id", "model", "version":
			err = d.envelope(s, field)
		case "parameters":
			err = object(s, func(key string) error { return d.parameter(s, key) })
		case "inputs":
			err = array(s, func() error { return d.input(s) })
		case "outputs":
			err = array(s, func() error { return d.output(s) })
		case "device", "strict", "precision", "ttl", "persist": // where /v1 has them; skipped, they would pass for granted
			err = errors.New(`on this route it goes under "parameters"`)
		default:
			err = s.Skip()
		}
		return err
	})
	if err == nil && len(d.binary) > 0 {
		err = fmt.Errorf("%d bytes follow the JSON that no input's binary_data_size accounts for", len(d.binary))
	}
	return r, err
}

func (d *Decoder) envelope(s *jsonscan.Scanner, field string) (err error) {
	switch r := &d.request; {
	case field == "id" && !d.Enveloped:
		r.ID, err = s.Text()
	case field == "model" && d.Enveloped:
		r.Model, err = s.Text()
	case field == "version" && d.Enveloped:
		r.Version, err = textOrNumber(s)
	default:
		err = s.Skip()
	}
	return err
}

func textOrNumber(s *jsonscan.Scanner) (string, error) {
	if s.Peek() == '"' {
		return s.Text()
	}
	number, err := unsigned(s)
	return strconv.FormatUint(number, 10), err
}

var errTooMany = fmt.Errorf("there are more than %d entries", maxListed)

// object reads an object, in which a null stands for a field that is left out.
func object(s *jsonscan.Scanner, field func(name string) error) error {
	count := 0
	return s.Object(func(name string) error {
		count++
		if count > maxListed {
			return errTooMany
		} else if s.Null() {
			return nil
		}
		return field(name)
	})
}

func array(s *jsonscan.Scanner, element func() error) error {
	count := 0
	return s.Array(func() error {
		count++
		if count > maxListed {
			return errTooMany
		}
		return element()
	})
}

func (d *Decoder) parameter(s *jsonscan.Scanner, key string) (err error) {
	r := &d.request
	switch prefix, name, hasName := strings.Cut(key, ":"); {
	case key == "binary_data_output":
		r.BinaryOutput, err = s.Bool()
	case key == "sequence_id":
		r.SequenceID, err = sequenceID(s)
	case key == "sequence_start":
		err = setFlag(s, &r.SequenceStart)
	case key == "sequence_end":
		err = setFlag(s, &r.SequenceEnd)
	case key == "priority":
		r.Priority, err = unsigned(s)
	case key == "timeout":
		r.Timeout, err = unsigned(s)
	case key == "device":
		r.Device, err = s.Text()
	case key == "precision":
		r.Precision, err = s.Text()
	case key == "strict":
		r.Strict, err = flag(s)
	case key == "ttl":
		r.TTL, err = s.Text()
	case key == "persist":
		r.Persist, err = flag(s)
	case hasName && prefix == "input":
		err = setText(s, &r.Stored, name)
	case hasName && prefix == "store":
		err = setText(s, &r.Store, name)
	case strings.HasPrefix(key, "triton_") && key != "triton_enable_empty_final_response": // each answer is final
		err = errors.New("the prefix triton_ is reserved")
	case s.Peek() == '{' || s.Peek() == '[':
		err = errors.New("a parameter is a string, a number, true or false")
	default:
		r.ignore(key)
		err = s.Skip()
	}
	return err
}

// sequenceID reads a string or a number, of which 0 stands for none.
func sequenceID(s *jsonscan.Scanner) (id string, err error) {
	const longest = 256
	if s.Peek() == '"' {
		id, err = s.Text()
	} else {
		number, n := jsonscan.ScanNumber(s.Rest())
		value, whole := number.Whole()
		if n == 0 || !whole {
			return "", jsonscan.Expected("a whole number or a string", s.Rest())
		}
		s.Advance(n)
		if number.Negative { // gRPC has an int64 for it, which Triton takes as unsigned
			value = -value
		}
		if value != 0 {
			id = strconv.FormatUint(value, 10)
		}
	}
	if len(id) > longest {
		return "", fmt.Errorf("it has more than %d bytes", longest)
	}
	return id, err
}

func setFlag(s *jsonscan.Scanner, target *bool) error {
	value, err := flag(s)
	*target = err == nil && *value
	return err
}

// ignore notes a parameter that has no meaning.
func (r *Request) ignore(key string) {
	const named = 4
	if len(r.Ignored) < named {
		r.Ignored = append(r.Ignored, strings.Clone(key))
	}
}

func unsigned(s *jsonscan.Scanner) (uint64, error) {
	number, n := jsonscan.ScanNumber(s.Rest())
	value, whole := number.Whole()
	if n == 0 || !whole || number.Negative && value != 0 {
		return 0, jsonscan.Expected("a whole number, 0 or more", s.Rest())
	}
	s.Advance(n)
	return value, nil
}

// flag also takes "true" and "false", since some clients send every parameter as a string.
func flag(s *jsonscan.Scanner) (*bool, error) {
	if s.Peek() != '"' {
		value, err := s.Bool()
		return &value, err
	}
	text, err := s.Text()
	if err != nil {
		return nil, err
	}
	value, err := strconv.ParseBool(text)
	if err != nil {
		return nil, fmt.Errorf("expected true or false, not %.20q", text)
	}
	return &value, nil
}

func setText(s *jsonscan.Scanner, into *map[string]string, key string) (err error) {
	if *into == nil {
		*into = map[string]string{}
	}
	(*into)[key], err = s.Text()
	if err == nil && (*into)[key] == "" {
		err = errors.New("a stored tensor's name is never empty")
	}
	return err
}

var errSharedMemory = errors.New(`shared memory is not supported; keep tensors on the server with the parameters "input:NAME" and "store:OUTPUT"`)

func (d *Decoder) output(s *jsonscan.Scanner) error {
	var out Requested
	err := object(s, func(field string) (err error) {
		switch field {
		case "name":
			out.Name, err = s.Text()
			return err
		case "parameters":
			return object(s, func(key string) error { return out.parameter(s, key) })
		}
		return s.Skip()
	})
	d.request.Outputs = append(d.request.Outputs, out)
	return err
}

func (out *Requested) parameter(s *jsonscan.Scanner, key string) (err error) {
	switch key {
	case "binary_data":
		out.Binary, err = flag(s)
	case "classification":
		var classes uint64
		classes, err = unsigned(s)
		out.Classes = int(min(classes, tensor.MaxElements))
	case "shared_memory_region":
		err = errSharedMemory
	default:
		err = s.Skip()
	}
	return err
}

// inputFields holds an input's fields, which may come in any order.
type inputFields struct {
	name       string
	dtype      tensor.DType
	shape      tensor.Shape
	data       *tensor.Literal
	binarySize *uint64
}

func (d *Decoder) input(s *jsonscan.Scanner) error {
	var in inputFields
	if err := object(s, func(field string) error { return in.read(s, field) }); err != nil {
		return err
	}
	t, err := d.tensor(&in)
	if err != nil {
		return fmt.Errorf("input %.100q: %w", in.name, err)
	}
	d.request.Inputs = append(d.request.Inputs, Input{in.name, t})
	return nil
}

func (in *inputFields) read(s *jsonscan.Scanner, field string) (err error) {
	switch field {
	case "name":
		in.name, err = s.Text()
	case "datatype":
		in.dtype, err = datatype(s)
	case "shape":
		in.shape = tensor.Shape{}
		err = array(s, func() error {
			size, err := s.Int()
			in.shape = append(in.shape, int(size))
			return err
		})
	case "data":
		in.data, err = literal(s)
	case "parameters":
		err = object(s, func(key string) error { return in.parameter(s, key) })
	default:
		err = s.Skip()
	}
	return err
}

func (in *inputFields) parameter(s *jsonscan.Scanner, key string) error {
	switch key {
	case "binary_data_size":
		size, err := unsigned(s)
		in.binarySize = &size
		return err
	case "shared_memory_region":
		return errSharedMemory
	}
	return s.Skip()
}

func datatype(s *jsonscan.Scanner) (tensor.DType, error) {
	name, err := s.Text()
	if err != nil {
		return 0, err
	}
	return tensor.ParseDType(name)
}

func literal(s *jsonscan.Scanner) (*tensor.Literal, error) {
	text := s.Rest()
	if s.Peek() == '{' {
		return nil, jsonscan.Expected("an array", text)
	}
	data, n, err := tensor.ScanLiteral(text)
	if err != nil {
		if raw, _ := s.Raw(); bytes.Contains(raw, []byte("null")) {
			err = fmt.Errorf("%w; null may stand for NaN or either infinity, so send those as binary data", err)
		}
		return nil, err
	}
	s.Advance(n)
	return data, nil
}

func (d *Decoder) tensor(in *inputFields) (*tensor.Tensor, error) {
	switch {
	case in.dtype == 0:
		return nil, errors.New("datatype is missing")
	case in.shape == nil:
		return nil, errors.New("shape is missing")
	case in.shape.Check() != nil:
		return nil, fmt.Errorf("shape: %w", in.shape.Check())
	case (in.data == nil) == (in.binarySize == nil):
		return nil, errors.New("give exactly one of data and parameters.binary_data_size")
	case in.data != nil:
		return d.fromJSON(in)
	}
	size := in.shape.Bytes(in.dtype)
	if in.dtype == tensor.String {
		size = int(min(*in.binarySize, math.MaxInt64))
	}
	if *in.binarySize != uint64(size) {
		return nil, fmt.Errorf("%s is %d, and %s of shape %v takes %d bytes", d.sizeField, *in.binarySize, in.dtype.Protocol(), in.shape, size)
	} else if size > len(d.binary) {
		return nil, fmt.Errorf("binary_data_size is %d, and only %d bytes are left after the JSON that %s measures", size, len(d.binary), d.lengthField())
	}
	data := d.binary[:size:size]
	d.binary = d.binary[size:]
	return FromBytes(in.dtype, in.shape, data, d.Reserve)
}

func (d *Decoder) lengthField() string {
	if d.Enveloped {
		return "a binary message's prefix"
	}
	return HeaderLength
}

func (d *Decoder) fromJSON(in *inputFields) (*tensor.Tensor, error) {
	count := in.data.Shape.Elements()
	if count != in.shape.Elements() {
		return nil, fmt.Errorf("data has %d values, and shape %v holds %d", count, in.shape, in.shape.Elements())
	} else if count > 0 && (in.dtype == tensor.Bool) != (in.data.Kind == tensor.KindBool) {
		return nil, fmt.Errorf("data does not fit the datatype %s: BOOL takes true and false, BYTES strings, and the others numbers", in.dtype.Protocol())
	}
	if err := d.Reserve(in.data.Bytes(in.dtype)); err != nil {
		return nil, err
	}
	t, err := in.data.As(in.dtype)
	if err != nil {
		return nil, fmt.Errorf("data: %w", err)
	}
	t.Shape = in.shape
	return t, nil
}

// FromBytes makes a tensor of binary data of the right size, which it takes over. It copies only what is not aligned.
func FromBytes(dtype tensor.DType, shape tensor.Shape, data []byte, reserve func(bytes int) error) (*tensor.Tensor, error) {
	if dtype == tensor.String {
		return tensor.ParseStrings(shape, data)
	}
	t := &tensor.Tensor{DType: dtype, Shape: shape, Data: data}
	if uintptr(unsafe.Pointer(unsafe.SliceData(data)))%uintptr(dtype.Size()) != 0 {
		if err := reserve(len(data)); err != nil {
			return nil, err
		}
		t = tensor.New(dtype, shape)
		copy(t.Data, data)
	}
	if dtype == tensor.Bool {
		for i, b := range data {
			data[i] = min(b, 1) // kernels rely on 0 and 1
		}
	}
	return t, nil
}
