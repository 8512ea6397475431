package oip

import (
	"slices"
	"strings"
	"testing"

	"github.com/tensord/tensord/tensor"
)

func protoRequest(datatype, contents string, raw ...string) []byte {
	input := AppendText(AppendText(AppendText(nil, 1, "x"), 2, datatype), 3, "\x02")
	message := AppendText(AppendText(nil, 1, "m"), 5, AppendText(input, 5, contents))
	for _, data := range raw {
		message = AppendText(message, 7, data)
	}
	return message
}

const minusOne = "\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"

var protoCases = []struct {
	message []byte
	// data is the input's, unless the request is refused with an error that contains refusal.
	data, refusal string
}{
	{protoRequest("INT16", "", "\x01\x00\x02\x00"), "\x01\x00\x02\x00", ""},
	{protoRequest("INT16", "\x12\x0b\x01"+minusOne), "\x01\x00\xff\xff", ""},
	{protoRequest("UINT8", "\x20\x01\x20\xff\x01"), "\x01\xff", ""},
	{protoRequest("FP32", "\x32\x08\x00\x00\x80\xbf\x00\x00\x00\x40"), "\x00\x00\x80\xbf\x00\x00\x00\x40", ""},
	{protoRequest("BOOL", "\x0a\x02\x01\x00"), "\x01\x00", ""},
	{protoRequest("INT8", "\x12\x03\x01\x80\x01"), "", "128 does not fit INT8"},
	{protoRequest("INT8", "\x1a\x02\x01\x01"), "", "goes in field 2"},
	{protoRequest("INT8", "\x12\x01\x01"), "", "the size of its contents is 1"},
	{protoRequest("FP16", "\x32\x00"), "", "no typed contents"},
	{protoRequest("INT8", "\x12\x01\x01", "ab"), "", "not both"},
	{protoRequest("INT8", "", "abc"), "", "raw_input_contents is 3"},
	{protoRequest("INT8", "", "ab", "cd"), "", "2 raw_input_contents for 1"},
	{AppendText(nil, 4, AppendText(AppendText(nil, 1, "priority"), 2, "\x10"+minusOne)), "", `"priority"`},
	{[]byte("\x0a\x05m"), "", "no valid protobuf"},
	{[]byte("\x0a\x01\xff"), "", "UTF-8"},
}

func decodeProto(message []byte) (*Request, error) {
	return (&Decoder{Reserve: func(int) error { return nil }}).DecodeProto(slices.Clone(message))
}

func TestDecodeProto(t *testing.T) {
	for _, c := range protoCases {
		request, err := decodeProto(c.message)
		switch {
		case c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal)):
			t.Errorf("%q: %v, want %s", c.message, err, c.refusal)
		case c.refusal == "" && (err != nil || string(request.Inputs[0].Data) != c.data):
			t.Errorf("%q: %+v, %v", c.message, request, err)
		}
	}
}

func FuzzDecodeProto(f *testing.F) {
	for _, c := range protoCases {
		f.Add(c.message)
	}
	f.Fuzz(func(t *testing.T, message []byte) {
		request, err := decodeProto(message)
		for _, in := range request.Inputs {
			if err == nil && in.DType != tensor.String && len(in.Data) != in.Shape.Bytes(in.DType) {
				t.Errorf("%v of shape %v has %d bytes", in.DType, in.Shape, len(in.Data))
			}
		}
	})
}
