package tensor_test

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/tensord/tensord/tensor"
)

func TestReadStrings(t *testing.T) {
	raw := tensor.ReadOptions{Format: tensor.Raw, DType: tensor.String, Shape: tensor.Shape{2}}
	for _, c := range []struct {
		file    string
		options tensor.ReadOptions
		want    *tensor.Tensor
		wantErr string
	}{
		{file: `[["a", ""], ["é\n\"", "[1,2]"]]`, want: tensor.FromStrings(tensor.Shape{2, 2}, "a", "", "é\n\"", "[1,2]")},
		{file: `["NaN", "a", "Infinity"]`, want: tensor.FromStrings(tensor.Shape{3}, "NaN", "a", "Infinity")},
		{file: `["NaN"]`, options: tensor.ReadOptions{DType: tensor.String}, want: tensor.FromStrings(tensor.Shape{1}, "NaN")},
		{file: `{"data": "one"}`, want: tensor.FromStrings(tensor.Shape{}, "one")},
		{file: `{"dtype": "BYTES", "data": []}`, want: tensor.FromStrings(tensor.Shape{0})},
		{file: `{"dtype": "string", "base64": "AQAAAP8AAAAA"}`, want: tensor.FromStrings(tensor.Shape{2}, "\xff", "")},
		{file: "\x01\x00\x00\x00a\x00\x00\x00\x00", options: raw, want: tensor.FromStrings(tensor.Shape{2}, "a", "")},
		{file: "\x01\x00\x00\x00a\xff\xff\xff\xff", options: raw, wantErr: "string 1 is cut off"},
		{file: "\x01\x00\x00\x00a", options: raw, wantErr: "has 1 strings"},
		{file: `["a", 1]`, wantErr: "expected a string"},
		{file: `["NaN", 1, "a"]`, wantErr: "expected a number"},
		{file: `["a", ["b"]]`, wantErr: "ragged"},
		{file: "[\"\xff\"]", wantErr: "not UTF-8"},
		{file: `{"dtype": "float32", "data": ["1"]}`, wantErr: "do not convert to float32"},
		{file: `{"dtype": "string", "data": [1]}`, wantErr: "do not convert to strings"},
		{file: `{"dtype": "uint8", "base64": "AQI="}`, options: tensor.ReadOptions{DType: tensor.String}, wantErr: "does not convert to string"},
		{file: "a\nb\n", options: tensor.ReadOptions{DType: tensor.String}, wantErr: "read from JSON"},
	} {
		got, err := tensor.Read(strings.NewReader(c.file), c.options)
		switch {
		case c.want == nil && (!errors.Is(err, tensor.ErrInvalid) || !strings.Contains(err.Error(), c.wantErr)):
			t.Errorf("%q: got %v, want %q", c.file, err, c.wantErr)
		case c.want != nil && (err != nil || got.DType != tensor.String || !got.Shape.Equal(c.want.Shape) || !bytes.Equal(got.Data, c.want.Data)):
			t.Errorf("%q: got %+v, %v", c.file, got, err)
		}
	}
}

func TestWriteStrings(t *testing.T) {
	var file bytes.Buffer
	if err := tensor.Write(&file, tensor.JSON, tensor.FromStrings(tensor.Shape{1}, "\xff")); !errors.Is(err, tensor.ErrInvalid) {
		t.Errorf("bytes that are no text give %v", err)
	}
	if err := tensor.Write(&file, tensor.NPY, tensor.New(tensor.String, tensor.Shape{1})); !errors.Is(err, tensor.ErrInvalid) {
		t.Errorf("npy gives %v", err)
	}
	if got := tensor.FromStrings(tensor.Shape{4}, "a", "<b>", "\x00", "d").AppendJSONValues(nil, 1, 3); string(got) != `"<b>","\u0000"` {
		t.Errorf("got %s", got)
	}
}

func FuzzStrings(f *testing.F) {
	f.Add(`["a", "NaN", "\u00e9\\"]`)
	f.Add(`{"dtype": "string", "shape": [2], "base64": "AQAAAGEAAAAA"}`)
	f.Add(`["` + strings.Repeat(`long","`, 50_000) + `"]`)
	f.Fuzz(func(t *testing.T, text string) {
		first, err := tensor.Read(strings.NewReader(text), tensor.ReadOptions{DType: tensor.String})
		if err != nil || first.CheckText() != nil {
			return
		}
		for _, options := range []tensor.ReadOptions{{Format: tensor.JSON}, {Format: tensor.Raw, DType: tensor.String, Shape: first.Shape}} {
			var file bytes.Buffer
			if err := tensor.Write(&file, options.Format, first); err != nil {
				t.Fatal(err)
			}
			again, err := tensor.Read(&file, options)
			if err != nil || !again.Shape.Equal(first.Shape) || !slices.Equal(again.Strings(), first.Strings()) {
				t.Fatalf("as %s it comes back as %+v, %v", options.Format, again, err)
			}
		}
	})
}
