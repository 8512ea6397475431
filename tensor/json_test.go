package tensor

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
)

func TestReadJSON(t *testing.T) {
	const square = "float32[2,2] 1,2,3,4"
	checkReads(t, []readCase{
		{name: "full", file: `{"dtype":"float32","shape":[2,2],"data":[1,2,3,4]}`, want: square},
		{name: "nested", file: `{"data":[[1,2],[3,4]]}`, want: square},
		{name: "nested with shape last", file: `{"data":[[1,2],[3,4]],"shape":[2,2],"dtype":"FP32"}`, want: square},
		{name: "bare", file: `[[1,2],[3,4]]`, want: square},
		{name: "an output sent back", file: `{"name":"r","dtype":"Float32","shape":[2.0,2],"data":[1,2,3,4],"base64":null}`, want: square},
		{name: "byte order mark, CRLF, indentation", file: "\ufeff[\r\n\t[ 1 , 2 ],\r\n  [3,4]\r\n]\r\n", want: square},
		{name: "UTF-16", file: utf16LE("\ufeff[[1,2],[3,4]]\r\n"), want: square},
		{name: "UTF-16 unmarked", file: utf16LE("[[1,2],[3,4]]"), want: square},
		{name: "base64", file: `{"shape":[2,2],"base64":"AACAPwAAAEAAAEBAAACAQA=="}`, want: square},
		{name: "base64 with escapes and no shape", file: `{"dtype":"int8","base64":"\/\/8=\n"}`, want: "int8[2] -1,-1"},
		{name: "base64 bools", file: `{"dtype":"bool","base64":"AAI="}`, want: "bool[2] false,true"},
		{name: "bools", file: `[true,false]`, want: "bool[2] true,false"},
		{name: "rank 0", file: `{"data":5}`, want: "float32[] 5"},
		{name: "rank 0 flat", file: `{"shape":[],"data":[5]}`, want: "float32[] 5"},
		{name: "bare number", file: `5`, want: "float32[] 5"},
		{name: "empty", file: `{"shape":[2,0],"data":[]}`, want: "float32[2,0] "},
		{name: "empty nested", file: `[[],[]]`, want: "float32[2,0] "},
		{name: "not finite", file: `[NaN,"NaN",Infinity,"-Infinity",-0.0]`, want: `float32[5] "NaN","NaN","Infinity","-Infinity",-0.0`},
		{name: "integers spelled as floats", file: `{"dtype":"int32","data":[1e3,1.0,-2.50e1]}`, want: "int32[3] 1000,1,-25"},
		{name: "64 bits", file: `{"data":[9007199254740993,-9223372036854775808],"dtype":"int64"}`, want: "int64[2] 9007199254740993,-9223372036854775808"},
		{name: "64 bits by option", file: `[18446744073709551615]`, options: ReadOptions{DType: Uint64}, want: "uint64[1] 18446744073709551615"},
		{name: "a fraction rounds", file: `[16777217.5,123456789.0]`, want: "float32[2] 16777218,123456792"},
		{name: "long", file: "[" + strings.Repeat("1, -2.5,3e0,", 20) + "4]", want: "float32[61] " + strings.Repeat("1,-2.5,3,", 20) + "4"},
		{name: "converted", file: `{"dtype":"int64","data":[1,2]}`, options: ReadOptions{DType: Float16}, want: "float16[2] 1,2"},

		{name: "inexact whole number", file: `[1,16777217]`, wantErr: "value 1 of the data: float32 cannot hold 16777217; ask for dtype int64"},
		{name: "2^53+1", file: `{"dtype":"float64","data":[9007199254740993]}`, wantErr: "ask for dtype int64"},
		{name: "2^63", file: `{"dtype":"int64","data":[9223372036854775808]}`, wantErr: "ask for dtype uint64"},
		{name: "int8 range", file: `{"dtype":"int8","data":[-128,127,128]}`, wantErr: "value 2"},
		{name: "negative unsigned", file: `{"dtype":"uint8","data":[-1]}`, wantErr: "ask for dtype int64"},
		{name: "fraction as integer", file: `{"dtype":"int32","data":[1.5]}`, wantErr: "ask for dtype float32"},
		{name: "NaN as integer", file: `{"dtype":"int32","data":[NaN]}`, wantErr: "cannot hold NaN"},
		{name: "two as bool", file: `{"dtype":"bool","data":[0,1,2]}`, wantErr: "value 2"},
		{name: "beyond float16", file: `{"dtype":"float16","data":[70000.5]}`, wantErr: "ask for dtype float32"},
		{name: "beyond float32", file: `[1e39]`, wantErr: "ask for dtype float64"},
		{name: "beyond all", file: `[1e999]`, wantErr: "no dtype"},
		{name: "shape as text", file: `{"shape":"-1","data":[1]}`, wantErr: `"shape": expected an array`},
		{name: "object in data", file: `{"data":[{"b64":"AA=="}]}`, wantErr: `"data[0]": expected a number`},
		{name: "quoted number", file: `[1, "1"]`, wantErr: "expected a number"},
		{name: "null", file: `[null]`, wantErr: `write "NaN"`},
		{name: "ragged", file: `{"data":[[1,2],[3]]}`, wantErr: `"data[1]": the data is ragged`},
		{name: "number then array", file: `[1,[2]]`, wantErr: "ragged"},
		{name: "array then number", file: `[[1],2]`, wantErr: "ragged"},
		{name: "empty then deeper", file: `[[],[[]]]`, wantErr: "ragged"},
		{name: "a fault in a long array", file: "[0.5," + strings.Repeat("1.5,", 30) + "1.," + strings.Repeat("1,", 50) + "1]", wantErr: `"[31]": expected a number`},
		{name: "mixed", file: `[true,2]`, wantErr: "mixes"},
		{name: "negative size", file: `{"shape":[-1,4],"data":[1]}`, wantErr: "negative"},
		{name: "huge shape", file: `{"shape":[4294967296,4294967296],"data":[1]}`, wantErr: "too many"},
		{name: "wrong count", file: `{"shape":[1000000000000],"data":[1]}`, wantErr: `"data" has 1`},
		{name: "other nesting", file: `{"shape":[3,2],"data":[[1,2,3],[4,5,6]]}`, wantErr: "nested as [2,3]"},
		{name: "unknown field", file: `{"dtpye":"int8","data":[1]}`, wantErr: `"dtpye": unknown field`},
		{name: "unknown dtype", file: `{"dtype":"double","data":[1]}`, wantErr: "unknown dtype"},
		{name: "no data", file: `{"shape":[1]}`, wantErr: "exactly one"},
		{name: "short base64", file: `{"shape":[2],"base64":"AACAPw=="}`, wantErr: "holds 4 bytes"},
		{name: "bad base64", file: `{"shape":[1],"base64":"AAC*Pw=="}`, wantErr: "base64"},
		{name: "trailing comma", file: `[1,]`, wantErr: "expected a number"},
		{name: "trailing text", file: `[1] [2]`, wantErr: "the end of the JSON"},
		{name: "cut off", file: `[[1,2],[3`, wantErr: "ends there"},
		{name: "deep", file: strings.Repeat("[", 100000), wantErr: "limit of 64"},
		{name: "nothing", file: " \n", wantErr: "empty"},
	})
}

func TestLiteralTakesTheTypeItIsGiven(t *testing.T) {
	for _, c := range []struct {
		text  string
		kind  Kind
		dtype DType
		want  string
	}{
		{"9007199254740993", KindInteger, Int64, "int64[] 9007199254740993"},
		{"16777217", KindInteger, Float32, "float32[] 16777216"},
		{"-1e9", KindInteger, Float16, `float16[] "-Infinity"`},
		{"[2.0, 1e3]", KindInteger, Int16, "int16[2] 2,1000"},
		{"[1, 0.1]", KindFraction, Float64, "float64[2] 1,0.1"},
		{`"NaN"`, KindFraction, BFloat16, `bfloat16[] "NaN"`},
		{"[[true]]", KindBool, Float32, "float32[1,1] 1"},
		{"[1,1,1.5," + strings.Repeat("1,", 40) + "1]", KindFraction, Float32, "float32[44] 1,1,1.5," + strings.Repeat("1,", 40) + "1"},
		{"[]", KindInteger, Uint8, "uint8[0] "},
	} {
		l, err := ParseLiteral([]byte(" " + c.text + " "))
		if err != nil {
			t.Fatal(err)
		}
		got, err := l.As(c.dtype)
		if err != nil || brief(got) != c.want || l.Kind != c.kind || !l.Bare || l.String() != c.text {
			t.Errorf("%s: got kind %d, %v, %v; want kind %d, %s", l, l.Kind, got, err, c.kind, c.want)
		}
	}
}

func BenchmarkReadJSON(b *testing.B) {
	random, text := rand.New(rand.NewPCG(1, 1)), []byte("[")
	for range 1 << 18 { // as Python prints float32 values
		text = append(strconv.AppendFloat(text, float64(float32(random.NormFloat64())), 'g', -1, 64), ", "...)
	}
	text = append(text, "0]"...)
	for name, decode := range map[string]func([]byte, any) error{
		"tensor":        func(text []byte, _ any) error { return new(Tensor).UnmarshalJSON(text) },
		"encoding-json": json.Unmarshal,
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(text)))
			for b.Loop() {
				if err := decode(text, new([]float32)); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func TestBase64ReadsBack(t *testing.T) {
	want := randomBits(Uint8, Shape{20000}) // several chunks
	text := bytes.NewBufferString(`{"dtype":"uint8",`)
	if err := want.Stream().WriteJSONField(text, true); err != nil {
		t.Fatal(err)
	}
	var got Tensor
	if err := got.UnmarshalJSON(append(text.Bytes(), '}')); err != nil || !bytes.Equal(got.Data, want.Data) {
		t.Errorf("the bytes changed; error %v", err)
	}
}
