package oip

import (
	"bytes"
	"encoding/json"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/internal/testing/mutate"
	"github.com/tensord/tensord/tensor"
)

func unlimited(int) error { return nil }

func decode(text string, binary []byte) (*Request, error) {
	return (&Decoder{Reserve: unlimited}).Decode(jsonscan.New([]byte(text), jsonscan.DefaultMaxDepth), binary)
}

const mixed = `{"id":"a","model_name":"m","parameters":{"priority":18446744073709551615,"strict":"true","input:a:0":"kept","store:y":"z","other":1},
"inputs":[
 {"name":"flags","shape":[3],"datatype":"BOOL","parameters":{"binary_data_size":3}},
 {"data":[[NaN,-Infinity],["Infinity",0.5]],"name":"j","shape":[2,2],"datatype":"FP16"},
 {"name":"x","shape":[2],"datatype":"FP32","parameters":{"binary_data_size":8}},
 {"name":"big","shape":[],"datatype":"INT64","data":[9007199254740993]},
 {"name":"none","shape":[0,3],"datatype":"FP32","data":null,"parameters":{"binary_data_size":0}},
 {"name":"empty","shape":[2,0],"datatype":"BOOL","data":[]}],
"outputs":[{"name":"y","parameters":{"binary_data":false,"classification":2}}]}`

var mixedBinary = []byte{0, 7, 1, 0, 0, 0x80, 0x3f, 0, 0, 0, 0x40}

func TestDecode(t *testing.T) {
	r, err := decode(mixed, slices.Clone(mixedBinary))
	if err != nil {
		t.Fatal(err)
	}
	if r.ID != "a" || r.Priority != math.MaxUint64 || !*r.Strict || r.Stored["a:0"] != "kept" || r.Store["y"] != "z" ||
		*r.Outputs[0].Binary || r.Outputs[0].Classes != 2 {
		t.Errorf("read as %+v", r)
	}
	for i, want := range []string{"[false,true,true]", `["NaN","-Infinity","Infinity",0.5]`, "[1,2]", `[],"data":[9007199254740993]`, `[0,3],"data":[]`, `[2,0],"data":[]`} {
		if got, _ := r.Inputs[i].MarshalJSON(); !strings.Contains(string(got), want+"}") {
			t.Errorf("input %d is %s, want %s", i, got, want)
		}
	}
	if !bytes.Equal(r.Inputs[0].Data, []byte{0, 1, 1}) {
		t.Errorf("bools are %v", r.Inputs[0].Data)
	}
}

func TestDecodeRefusals(t *testing.T) {
	for fields, want := range map[string]string{
		`"shape":"-1","datatype":"FP32","data":[1]`:                         "shape",
		`"shape":[-1,4],"datatype":"FP32","data":[1]`:                       "shape",
		`"shape":[4294967296,4294967296],"datatype":"FP32","data":[1]`:      "shape",
		`"shape":[1],"datatype":"FP32","data":[{"b64":"AA=="}]`:             "data",
		`"shape":[3],"datatype":"FP32","data":[[1,2],[3]]`:                  "data",
		`"shape":[3],"datatype":"FP32","data":[1,2]`:                        "data has 2 values",
		`"shape":[2],"datatype":"FP32","data":[1,null]`:                     "send those as binary",
		`"shape":[1],"datatype":"INT8","data":[128]`:                        "128",
		`"shape":[1],"datatype":"BOOL","data":[1]`:                          "true and false",
		`"shape":[1],"datatype":"BYTES","data":[1]`:                         "do not convert to strings",
		`"shape":[1],"datatype":"FP32"`:                                     "exactly one",
		`"shape":[1],"data":[1]`:                                            "datatype is missing",
		`"shape":[1],"datatype":"FP32","parameters":{"binary_data_size":2}`: "takes 4 bytes",
		`"shape":[1],"datatype":"FP64","parameters":{"binary_data_size":8}`: "only 4 bytes are left",
		`"shape":[1],"datatype":"INT8","parameters":{"binary_data_size":1}`: "3 bytes follow",
		`"parameters":{"shared_memory_region":"r"}`:                         "shared memory",
	} {
		if _, err := decode(`{"inputs":[{"name":"x",`+fields+`}]}`, make([]byte, 4)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", fields, err, want)
		}
	}
	for _, parameter := range []string{`"triton_x":1`, `"priority":-1`, `"strict":"maybe"`, `"a":[1]`, `"input:x":""`} {
		if _, err := decode(`{"parameters":{`+parameter+`}}`, nil); err == nil {
			t.Errorf("%s was taken", parameter)
		}
	}
}

func TestEncode(t *testing.T) {
	scores := Output{Name: "c", Binary: true, Tensor: tensor.Of(tensor.Shape{2, 3}, float32(0.25), 0, 0.75, 1, 1, float32(math.NaN()))}
	if err := scores.Classify(2, true, []string{"", "", "cat"}, unlimited); err != nil {
		t.Fatal(err)
	}
	if want := []string{"0.750000:2:cat", "0.250000:0", "1.000000:0", "1.000000:1"}; !slices.Equal(scores.Classes, want) {
		t.Errorf("classes %q, want %q", scores.Classes, want)
	}
	counts := Output{Name: "n", Tensor: tensor.Of[uint64](tensor.Shape{2}, 1, math.MaxUint64)}
	if err := counts.Classify(9, false, nil, unlimited); err != nil {
		t.Fatal(err)
	}
	text, tensors := (&Response{ModelName: "m", ModelVersion: "1", Parameters: []Parameter{{"k", "\"\n"}}, Outputs: []Output{
		{Name: "e", Tensor: tensor.New(tensor.Float32, tensor.Shape{2, 0})},
		{Name: "b", Binary: true, Tensor: tensor.New(tensor.Float32, tensor.Shape{0})},
		scores, counts,
	}}).Encode()
	want := `{"model_name":"m","model_version":"1","parameters":{"k":"\"\n"},"outputs":[` +
		`{"name":"e","datatype":"FP32","shape":[2,0],"data":[]},` +
		`{"name":"b","datatype":"FP32","shape":[0],"parameters":{"binary_data_size":0}},` +
		`{"name":"c","datatype":"BYTES","shape":[2,2],"parameters":{"binary_data_size":60}},` +
		`{"name":"n","datatype":"BYTES","shape":[2],"data":["18446744073709551615:1","1:0"]}]}`
	if string(text) != want || len(tensors) != 2 || !bytes.HasPrefix(tensors[1], []byte("\x0e\x00\x00\x000.750000:2:cat\x0a")) {
		t.Errorf("got %s with %q", text, tensors)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(mixed, mixedBinary)
	for _, text := range mutate.Of(2000, mixed) {
		f.Add(text, mixedBinary)
	}
	f.Fuzz(func(t *testing.T, text string, binary []byte) {
		r, err := decode(text, slices.Clone(binary))
		if err != nil {
			return
		}
		echo := Response{ID: r.ID}
		for _, in := range r.Inputs {
			if len(in.Data) != in.Shape.Bytes(in.DType) {
				t.Fatalf("%d bytes for %v%v", len(in.Data), in.DType, in.Shape)
			}
			echo.Outputs = append(echo.Outputs, Output{Name: in.Name, Tensor: in.Tensor})
		}
		if answer, _ := echo.Encode(); !json.Valid(answer) {
			t.Errorf("%s is not JSON", answer)
		}
	})
}
