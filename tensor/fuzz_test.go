package tensor

import (
	"bytes"
	"errors"
	"testing"

	"github.com/tensord/tensord/internal/testing/mutate"
)

var fuzzSeeds = map[Format][]string{
	JSON: {`{"dtype":"int64","shape":[2,2],"data":[1,-2,3e2,4.0]}`, `[[0.5,NaN],["-Infinity",1e-9]]`, `{"dtype":"uint8","base64":"AAEC"}`, utf16LE("\ufeff[true]")},
	CSV:  {"Title\n\n,a,b\n0,1.5,\"-2\"\n1,3,4\n", "sep=;\r\nx;y;\r\n1,5;4.000;\r\n2;3;\r\n;;\r\n", "x\n1 234\n\n5,5\n", "r,2023\nn,1.5\n", "# c\n1 2\nnan inf\n", "0\t1\t2\n.5\t1.\t+3\n"},
	NPY:  {npyOf("'>i2'", "True", "(2, 2)", "12345678"), npyOf("'|b1'", "False", "()", "1"), npyFile(3, "{'descr':'<f4','fortran_order':False,'shape':(0,)}", "")},
	Safetensors: {
		safetensorsOf(`{"__metadata__":{"k":"v"},"a":{"dtype":"F16","shape":[1,2],"data_offsets":[0,4]}} `, "1234"),
		safetensorsOf(`{"b":{"dtype":"U8","shape":[],"data_offsets":[1,2]},"a":{"dtype":"BOOL","shape":[1],"data_offsets":[0,1]}}`, "12"),
	},
}

// checkAnyInput holds for all bytes: they are refused as invalid, or give a
// well-formed tensor that is in proportion to them and survives being written.
func checkAnyInput(t *testing.T, file []byte, format Format) {
	options := ReadOptions{Size: int64(len(file))}
	if format == Safetensors {
		options.Key = "a"
	}
	if format == CSV && len(file)%3 == 0 {
		options.CSV = CSVOptions{Skip: len(file) % 2, Columns: "2-,1"}
	}
	got, err := Read(bytes.NewReader(file), options)
	if err != nil {
		if !errors.Is(err, ErrInvalid) || len(err.Error()) > 2000 {
			t.Fatalf("%q: error %q", file, err)
		}
		return
	}
	if got.Shape.Check() != nil || len(got.Data) != got.Shape.Bytes(got.DType) || got.Len() > len(file) {
		t.Fatalf("%q: %d bytes for %v%v", file, len(got.Data), got.DType, got.Shape)
	}
	again, err := Read(bytes.NewReader(written(t, JSON, got)), ReadOptions{})
	if err != nil || brief(again) != brief(got) {
		t.Fatalf("%q: %s does not read back: %v", file, brief(got), err)
	}
}

func fuzzFormat(f *testing.F, format Format) {
	for _, seed := range fuzzSeeds[format] {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, file []byte) { checkAnyInput(t, file, format) })
}

func FuzzJSON(f *testing.F)        { fuzzFormat(f, JSON) }
func FuzzCSV(f *testing.F)         { fuzzFormat(f, CSV) }
func FuzzNPY(f *testing.F)         { fuzzFormat(f, NPY) }
func FuzzSafetensors(f *testing.F) { fuzzFormat(f, Safetensors) }

// TestSeededMutations is the quick, repeatable run of the fuzzers' check.
func TestSeededMutations(t *testing.T) {
	for format, seeds := range fuzzSeeds {
		for _, file := range mutate.Of(10000, seeds...) {
			checkAnyInput(t, []byte(file), format)
		}
	}
}
