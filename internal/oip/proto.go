package oip

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strconv"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/tensor"
)

// gRPC's inferences are read and written by hand, so that tensors are not copied and every
// allocation is counted first. internal/grpcapi/inference.proto declares their fields.

// Field is one field of a protobuf message: a number, or Bytes for one that has a length.
type Field struct {
	Number protowire.Number
	Type   protowire.Type
	Value  uint64
	Bytes  []byte
}

// EachField calls visit for each field of a message. Bytes share the message's memory.
func EachField(message []byte, visit func(Field) error) error {
	for len(message) > 0 {
		number, kind, n := protowire.ConsumeTag(message)
		if n < 0 {
			return errMalformed
		}
		message = message[n:]
		field := Field{Number: number, Type: kind}
		n = field.consume(message)
		if n < 0 {
			return errMalformed
		}
		message = message[n:]
		if err := visit(field); err != nil {
			return err
		}
	}
	return nil
}

var errMalformed = errors.New("the message is no valid protobuf")

// consume reads a value of the field's type, and returns its length, which is negative for a malformed one.
func (f *Field) consume(data []byte) (n int) {
	switch f.Type {
	case protowire.VarintType:
		f.Value, n = protowire.ConsumeVarint(data)
	case protowire.Fixed64Type:
		f.Value, n = protowire.ConsumeFixed64(data)
	case protowire.Fixed32Type:
		var value uint32
		value, n = protowire.ConsumeFixed32(data)
		f.Value = uint64(value)
	case protowire.BytesType:
		f.Bytes, n = protowire.ConsumeBytes(data)
	default:
		return -1
	}
	return n
}

// Text returns a string field.
func (f Field) Text() (string, error) {
	const longest = 1 << 20
	if f.Type != protowire.BytesType || len(f.Bytes) > longest || !utf8.Valid(f.Bytes) {
		return "", fmt.Errorf("field %d is no UTF-8 string of up to %d bytes", f.Number, longest)
	}
	return string(f.Bytes), nil
}

// eachNumber visits the values of a repeated field, packed or not.
func (f Field) eachNumber(kind protowire.Type, visit func(uint64) error) error {
	if f.Type == kind {
		return visit(f.Value)
	}
	if f.Type != protowire.BytesType {
		return errMalformed
	}
	element := Field{Type: kind}
	for rest := f.Bytes; len(rest) > 0; {
		n := element.consume(rest)
		if n < 0 {
			return errMalformed
		}
		rest = rest[n:]
		if err := visit(element.Value); err != nil {
			return err
		}
	}
	return nil
}

// Parameter reads an entry of a map of parameters. value is the one field that the parameter has set.
func (f Field) Parameter() (key string, value Field, err error) {
	err = EachField(f.Bytes, func(part Field) (err error) {
		switch part.Number {
		case 1:
			key, err = part.Text()
		case 2:
			err = EachField(part.Bytes, func(choice Field) error {
				value = choice
				return nil
			})
		}
		return err
	})
	return key, value, err
}

// asJSON has read take an InferParameter as JSON, so that both forms of a request mean the same by it.
func (f Field) asJSON(read func(s *jsonscan.Scanner, key string) error) error {
	key, value, err := f.Parameter()
	if err != nil {
		return err
	}
	var text []byte
	switch value.Number {
	case 1:
		text = strconv.AppendBool(text, value.Value != 0)
	case 2:
		text = strconv.AppendInt(text, int64(value.Value), 10)
	case 3:
		content, err := value.Text()
		if err != nil {
			return err
		}
		text = jsonscan.AppendString(text, content)
	case 4:
		text = strconv.AppendFloat(text, math.Float64frombits(value.Value), 'g', -1, 64)
	case 5:
		text = strconv.AppendUint(text, value.Value, 10)
	default:
		return nil
	}
	if err := read(jsonscan.New(text, 1), key); err != nil {
		return fmt.Errorf("parameter %.100q: %w", key, err)
	}
	return nil
}

// DecodeProto reads a ModelInferRequest. With an error the request has the id, if that came first.
func (d *Decoder) DecodeProto(message []byte) (*Request, error) {
	r := &d.request
	var inputs, raw [][]byte
	count := 0
	err := EachField(message, func(f Field) (err error) {
		count++
		if count > 4*maxListed {
			return errTooMany
		}
		switch f.Number {
		case 1:
			r.Model, err = f.Text()
		case 2:
			r.Version, err = f.Text()
		case 3:
			r.ID, err = f.Text()
		case 4:
			err = f.asJSON(d.parameter)
		case 5:
			inputs = append(inputs, f.Bytes)
		case 6:
			err = d.protoOutput(f.Bytes)
		case 7:
			raw = append(raw, f.Bytes)
		}
		return err
	})
	if err != nil {
		return r, err
	}
	r.BinaryOutput = true
	for i, input := range inputs {
		in, contents, err := protoInput(input)
		if err == nil {
			err = d.protoData(&in, contents, raw, i)
		}
		if err != nil {
			return r, fmt.Errorf("input %.100q: %w", in.name, err)
		}
	}
	if len(raw) > len(inputs) {
		return r, fmt.Errorf("there are %d raw_input_contents for %d inputs", len(raw), len(inputs))
	}
	return r, nil
}

func (d *Decoder) protoOutput(message []byte) error {
	var out Requested
	err := EachField(message, func(f Field) (err error) {
		switch f.Number {
		case 1:
			out.Name, err = f.Text()
		case 2:
			err = f.asJSON(out.parameter)
		}
		return err
	})
	out.Binary = nil // every answer is raw
	d.request.Outputs = append(d.request.Outputs, out)
	return err
}

func protoInput(message []byte) (in inputFields, contents []byte, err error) {
	in.shape = tensor.Shape{}
	err = EachField(message, func(f Field) (err error) {
		switch f.Number {
		case 1:
			in.name, err = f.Text()
		case 2:
			var name string
			name, err = f.Text()
			if err == nil {
				in.dtype, err = tensor.ParseDType(name)
			}
		case 3:
			err = f.eachNumber(protowire.VarintType, func(size uint64) error {
				if len(in.shape) == maxListed {
					return errTooMany
				}
				in.shape = append(in.shape, int(size))
				return nil
			})
		case 4:
			err = f.asJSON(in.parameter)
		case 5:
			contents = f.Bytes
		}
		return err
	})
	return in, contents, err
}

// protoData makes the tensor of the input at an index, from its raw or its typed contents.
func (d *Decoder) protoData(in *inputFields, contents []byte, raw [][]byte, index int) (err error) {
	switch {
	case len(raw) > 0 && len(contents) > 0:
		return errors.New("a request has either raw_input_contents or contents, not both")
	case len(raw) > 0 && index >= len(raw):
		return errors.New("raw_input_contents has no entry for it")
	case len(raw) > 0:
		d.binary, d.sizeField = raw[index], "the size of its raw_input_contents"
	case in.dtype != 0:
		d.sizeField = "the size of its contents"
		d.binary, err = d.typedContents(in.dtype, contents)
		if err != nil {
			return err
		}
	}
	in.binarySize = new(uint64(len(d.binary)))
	t, err := d.tensor(in)
	if err != nil {
		return err
	}
	d.request.Inputs = append(d.request.Inputs, Input{in.name, t})
	return nil
}

// contentsFields gives each datatype's field of InferTensorContents.
var contentsFields = map[string]Field{
	"BOOL": {Number: 1}, "INT8": {Number: 2}, "INT16": {Number: 2}, "INT32": {Number: 2}, "INT64": {Number: 3},
	"UINT8": {Number: 4}, "UINT16": {Number: 4}, "UINT32": {Number: 4}, "UINT64": {Number: 5},
	"FP32": {Number: 6, Type: protowire.Fixed32Type}, "FP64": {Number: 7, Type: protowire.Fixed64Type},
	"BYTES": {Number: 8, Type: protowire.BytesType},
}

// typedContents returns InferTensorContents in the raw form.
func (d *Decoder) typedContents(dtype tensor.DType, contents []byte) ([]byte, error) {
	own, typed := contentsFields[dtype.Protocol()]
	if !typed && len(contents) > 0 {
		return nil, fmt.Errorf("%s has no typed contents; send it in raw_input_contents", dtype.Protocol())
	}
	each := func(emit func([]byte)) error {
		var word [8]byte
		return EachField(contents, func(f Field) error {
			switch {
			case f.Number != own.Number:
				return fmt.Errorf("%s goes in field %d of contents, not in %d", dtype.Protocol(), own.Number, f.Number)
			case own.Type == protowire.BytesType:
				emit(binary.LittleEndian.AppendUint32(word[:0], uint32(len(f.Bytes))))
				emit(f.Bytes)
				return nil
			}
			unused := 64 - 8*dtype.Size()
			return f.eachNumber(own.Type, func(value uint64) error {
				kept := value << unused >> unused
				if dtype.IsSigned() && !dtype.IsFloat() {
					kept = uint64(int64(value) << unused >> unused)
				}
				if kept != value {
					return fmt.Errorf("%d does not fit %s", int64(value), dtype.Protocol())
				}
				emit(binary.LittleEndian.AppendUint64(word[:0], value)[:dtype.Size()])
				return nil
			})
		})
	}
	size := 0
	if err := each(func(part []byte) { size += len(part) }); err != nil {
		return nil, err
	}
	if err := d.Reserve(size); err != nil {
		return nil, err
	}
	data := make([]byte, 0, size)
	err := each(func(part []byte) { data = append(data, part...) })
	return data, err
}

// EncodeProto returns the parts of a ModelInferResponse. Large ones share their memory with the outputs.
// streamed adds the parameter by which Triton's clients know a request's last answer.
func (r *Response) EncodeProto(streamed bool) (parts [][]byte) {
	head := make([]byte, 0, 512)
	head = AppendText(AppendText(AppendText(head, 1, r.ModelName), 2, r.ModelVersion), 3, r.ID)
	var room, inner [128]byte
	for _, p := range r.Parameters {
		head = appendParameter(head, p.Key, AppendText(inner[:0], 3, p.Value))
	}
	if streamed {
		head = appendParameter(head, "triton_final_response", protowire.AppendVarint(protowire.AppendTag(inner[:0], 1, protowire.VarintType), 1))
	}
	for _, out := range r.Outputs {
		shape := inner[:0]
		for _, size := range out.Shape {
			shape = protowire.AppendVarint(shape, uint64(size))
		}
		described := AppendText(AppendText(room[:0], 1, out.Name), 2, out.datatype())
		head = AppendText(head, 5, AppendText(described, 3, shape))
	}
	const copied = 1 << 10
	for _, out := range r.Outputs {
		data := out.bytes()
		head = AppendLength(head, 6, len(data))
		if len(data) <= copied {
			head = append(head, data...)
			continue
		}
		parts, head = append(parts, head, data), nil
	}
	return append(parts, head)
}

func appendParameter(message []byte, key string, value []byte) []byte {
	var room [128]byte
	return AppendText(message, 4, AppendText(AppendText(room[:0], 1, key), 2, value))
}

// AppendLength begins a field that has a length.
func AppendLength(message []byte, number protowire.Number, length int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(message, number, protowire.BytesType), uint64(length))
}

// AppendText adds a field of text, bytes or a message.
func AppendText[T string | []byte](message []byte, number protowire.Number, text T) []byte {
	return append(AppendLength(message, number, len(text)), text...)
}
