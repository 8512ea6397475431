package onnx

import (
	"errors"
	"io"
	"iter"
	"math"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/tensord/tensord/internal/ir"
)

// field is one field of a protobuf message. It points into the file, so weights are never copied.
type field struct {
	number protowire.Number
	kind   protowire.Type
	// data is the value as it is encoded, without its length. A lone number so reads like a packed list of one.
	data []byte
}

// fields walks a message.
func fields(message []byte) iter.Seq[field] {
	return func(yield func(field) bool) {
		for rest := message; len(rest) > 0; {
			number, kind, size := protowire.ConsumeTag(rest)
			rest = rest[consumed(size):]
			f := field{number: number, kind: kind}
			switch kind {
			case protowire.BytesType:
				f.data, size = protowire.ConsumeBytes(rest)
			case protowire.StartGroupType, protowire.EndGroupType:
				damaged()
			default:
				size = protowire.ConsumeFieldValue(number, kind, rest)
				f.data = rest[:consumed(size)]
			}
			rest = rest[consumed(size):]
			if !yield(f) {
				return
			}
		}
	}
}

func consumed(size int) int {
	if size >= 0 {
		return size
	}
	if errors.Is(protowire.ParseError(size), io.ErrUnexpectedEOF) {
		ir.Failf("the file ends in the middle of its data: it was cut off, as by an unfinished download, or is not an ONNX model")
	}
	damaged()
	return 0
}

func damaged() { ir.Failf("the file is not an ONNX model, or is damaged: it is not valid protobuf") }

func (f field) expect(kind protowire.Type) {
	if f.kind != kind {
		damaged()
	}
}

// expectList accepts a repeated number, packed or not.
func (f field) expectList(kind protowire.Type) {
	if f.kind != protowire.BytesType {
		f.expect(kind)
	}
}

func (f field) bytes() []byte {
	f.expect(protowire.BytesType)
	return f.data
}

func (f field) text() string { return string(f.bytes()) }

func (f field) integer() int {
	f.expect(protowire.VarintType)
	v, _ := protowire.ConsumeVarint(f.data)
	return int(v)
}

func (f field) varints() iter.Seq[uint64] {
	f.expectList(protowire.VarintType)
	return f.numbers(protowire.ConsumeVarint)
}

func (f field) fixed32s() iter.Seq[uint64] {
	f.expectList(protowire.Fixed32Type)
	return f.numbers(func(data []byte) (uint64, int) {
		v, size := protowire.ConsumeFixed32(data)
		return uint64(v), size
	})
}

func (f field) fixed64s() iter.Seq[uint64] {
	f.expectList(protowire.Fixed64Type)
	return f.numbers(protowire.ConsumeFixed64)
}

func (f field) numbers(next func([]byte) (uint64, int)) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for rest := f.data; len(rest) > 0; {
			v, size := next(rest)
			rest = rest[consumed(size):]
			if !yield(v) {
				return
			}
		}
	}
}

func float32Of(bits uint64) float64 { return float64(math.Float32frombits(uint32(bits))) }
