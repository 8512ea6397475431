package tensor

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
)

func npyFile(major byte, header, data string) string {
	header += "\n"
	length := binary.LittleEndian.AppendUint32(nil, uint32(len(header)))[:2*min(major, 2)]
	return npyMagic + string([]byte{major, 0}) + string(length) + header + data
}

func npyOf(descr, order, shape, data string) string {
	return npyFile(1, "{'descr': "+descr+", 'fortran_order': "+order+", 'shape': "+shape+", }", data)
}

func safetensorsOf(header, data string) string {
	return string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + data
}

func TestReadNPY(t *testing.T) {
	const header = "{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }"
	doubles := func(values ...float64) string {
		return npyOf("'<f8'", "False", "(2,)", string(AsBytes(values)))
	}
	checkReads(t, []readCase{
		{name: "version 1", file: npyFile(1, header, "\x01\x00\xfe\xff"), want: "int16[2] 1,-2"},
		{name: "version 2", file: npyFile(2, header, "\x01\x00\xfe\xff"), want: "int16[2] 1,-2"},
		{name: "version 3", file: npyFile(3, header, "\x01\x00\xfe\xff"), want: "int16[2] 1,-2"},
		{name: "another writer", file: npyFile(1, `{"shape":(2L,),"fortran_order":False,"descr":"u1"}`, "\x01\x02"), want: "uint8[2] 1,2"},
		{name: "big-endian", file: npyOf("'>i2'", "False", "(2,)", "\x00\x01\xff\xfe"), want: "int16[2] 1,-2"},
		{name: "Fortran", file: npyOf("'|u1'", "True", "(2, 3, 2)", "\x00\x06\x02\x08\x04\x0a\x01\x07\x03\x09\x05\x0b"), want: "uint8[2,3,2] 0,1,2,3,4,5,6,7,8,9,10,11"},
		{name: "Fortran big-endian", file: npyOf("'>u2'", "True", "(2, 2)", "\x00\x01\x00\x03\x00\x02\x00\x04"), want: "uint16[2,2] 1,2,3,4"},
		{name: "rank 0", file: npyOf("'|i1'", "False", "()", "\x07"), want: "int8[] 7"},
		{name: "empty", file: npyOf("'>f4'", "True", "(2, 0)", ""), want: "float32[2,0] "},
		{name: "bools become 0 or 1", file: npyOf("'|b1'", "False", "(2,)", "\x00\x09"), options: ReadOptions{DType: Uint8}, want: "uint8[2] 0,1"},
		{name: "floats round", file: doubles(0.1, 16777217), options: ReadOptions{DType: Float32}, want: "float32[2] 0.1,16777216"},
		{name: "whole floats convert", file: doubles(-128, 3), options: ReadOptions{DType: Int8}, want: "int8[2] -128,3"},

		{name: "a fraction is not cut", file: doubles(1, 2.5), options: ReadOptions{DType: Int32}, wantErr: "value 1 of the data: int32 cannot hold 2.5"},
		{name: "a float does not overflow", file: doubles(1, 1e300), options: ReadOptions{DType: Float32}, wantErr: "cannot hold 1e+300"},
		{name: "an integer does not wrap", file: npyFile(1, header, "\x01\x00\xfe\xff"), options: ReadOptions{DType: Uint16}, wantErr: "cannot hold -2"},
		{name: "objects", file: npyOf("'|O'", "False", "(1,)", "\x80\x03"), wantErr: "pickle"},
		{name: "structured", file: npyOf("[('a', '<f4')]", "False", "(1,)", "1234"), wantErr: "structured"},
		{name: "complex", file: npyOf("'<c8'", "False", "(1,)", "12345678"), wantErr: `"<c8" is not supported`},
		{name: "cut off", file: npyFile(1, header, "\x01\x00\xfe"), wantErr: "cut off"},
		{name: "cut off in the header", file: npyFile(1, header, "")[:30], wantErr: "cut off"},
		{name: "too long", file: npyFile(1, header, "\x01\x00\xfe\xff\x00"), wantErr: "goes on"},
		{name: "empty but too long", file: npyOf("'<f4'", "False", "(0,)", "x"), wantErr: "goes on"},
		{name: "negative size", file: npyOf("'<f4'", "False", "(-1, 4)", ""), wantErr: "negative"},
		{name: "huge", file: npyOf("'<f4'", "False", "(4294967296, 4294967296)", "1234"), wantErr: "too many"},
		{name: "version 4", file: npyFile(4, header, ""), wantErr: "version 4.0"},
	})
}

func TestReadSafetensors(t *testing.T) {
	const a, b = `"a":{"dtype":"I8","shape":[2],"data_offsets":[0,2]}`, `"b":{"dtype":"BF16","shape":[],"data_offsets":[2,4]}`
	both := safetensorsOf(`{`+b+`,"__metadata__":{"format":"pt"},`+a+`}   `, "\x01\x02\x80\x3f")
	checkReads(t, []readCase{
		{name: "one", file: safetensorsOf("{"+a+"}", "\x01\x02"), want: "int8[2] 1,2"},
		{name: "first of two", file: both, options: ReadOptions{Key: "a"}, want: "int8[2] 1,2"},
		{name: "second of two", file: both, options: ReadOptions{Key: "b"}, want: "bfloat16[] 1"},
		{name: "empty", file: safetensorsOf(`{"e":{"dtype":"F32","shape":[2,0],"data_offsets":[0,0]}}`, ""), want: "float32[2,0] "},
		{name: "beside an unknown type", file: strings.Replace(both, "BF16", "F8_X", 1), options: ReadOptions{Key: "a"}, want: "int8[2] 1,2"},

		{name: "unknown type", file: strings.Replace(both, "BF16", "F8_X", 1), options: ReadOptions{Key: "b"}, wantErr: "F8_X"},
		{name: "no key", file: both, wantErr: `pick one with ?key=, from "a", "b"`},
		{name: "wrong key", file: both, options: ReadOptions{Key: "c"}, wantErr: `no key "c"`},
		{name: "no tensor", file: safetensorsOf("{}", ""), wantErr: "no tensor"},
		{name: "cut off after the tensor", file: both[:len(both)-1], options: ReadOptions{Key: "a"}, wantErr: "cut off"},
		{name: "too long", file: both + "x", options: ReadOptions{Key: "a"}, wantErr: "goes on"},
		{name: "offsets against shape", file: strings.Replace(both, "[2]", "[3]", 1), wantErr: "needs 3"},
		{name: "overlap", file: strings.Replace(both, "[2,4]", "[1,3]", 1), wantErr: "overlaps"},
		{name: "huge header", file: "\xff\xff\xff\x7f\x00\x00\x00\x00{}", wantErr: "above the limit"},
	})

	var got []string
	err := ReadSafetensors(strings.NewReader(both), ReadOptions{}, func(key string, count int, s *Stream) error {
		if key == "a" {
			return nil // a stream may be left unread
		}
		tensor, err := s.ReadAll()
		got = append(got, key, Shape{count}.String(), brief(tensor))
		return err
	})
	if err != nil || strings.Join(got, " ") != "b [2] bfloat16[] 1" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestReadRawAndForeignFiles(t *testing.T) {
	raw := ReadOptions{Format: Raw, DType: Int16, Shape: Shape{1, 2}}
	checkReads(t, []readCase{
		{name: "raw", file: "\x01\x00\x02\x00", options: raw, want: "int16[1,2] 1,2"},
		{name: "raw empty", options: ReadOptions{Format: Raw, DType: Int16, Shape: Shape{2, 0}}, want: "int16[2,0] "},
		{name: "raw short", file: "\x01\x00", options: raw, wantErr: "cut off"},
		{name: "raw long", file: "123456", options: raw, wantErr: "goes on"},
		{name: "raw without shape", file: "12", options: ReadOptions{Format: Raw, DType: Int16}, wantErr: "need a dtype and a shape"},
		{name: "raw unannounced", file: "\x00\x00\x80\x3f", wantErr: "format=raw"},
		{name: "shape for JSON", file: "[1,2]", options: ReadOptions{Shape: Shape{2, 1}}, wantErr: "raw only"},
		{name: "key for JSON", file: "[1,2]", options: ReadOptions{Key: "a"}, wantErr: "safetensors"},
		{name: "zip", file: "PK\x03\x04....", wantErr: ".npz, .pt"},
		{name: "pickle", file: "\x80\x04\x95....", wantErr: "pickle"},
		{name: "LFS pointer", file: "version https://git-lfs.github.com/spec/v1\nsize 12\n", wantErr: "Git LFS"},
		{name: "code fence", file: "```\n1,2\n```\n", wantErr: "Markdown"},
		{name: "comment", file: "// x\n[1]\n", wantErr: "comment"},
		{name: "form", file: "--x\r\nContent-Disposition: form-data\r\n\r\n1,2\n--x--\r\n", wantErr: "curl -T"},
	})
}

func TestEveryFormatKeepsEveryBit(t *testing.T) {
	for _, dtype := range DTypes() {
		want := randomBits(dtype, Shape{70, 100}) // more than one chunk of text
		for _, format := range []Format{JSON, NPY, Safetensors, CSV, Raw} {
			options := ReadOptions{}
			if format == Raw {
				options = ReadOptions{Format: Raw, Shape: want.Shape}
			}
			if format == Raw || format == CSV || format == NPY && dtype == BFloat16 {
				options.DType = dtype
			}
			got, err := Read(bytes.NewReader(written(t, format, want)), options)
			if err != nil || got.DType != dtype || !got.Shape.Equal(want.Shape) || !bytes.Equal(got.Data, want.Data) {
				t.Errorf("%v as %s changed; error %v", dtype, format, err)
			}
		}
	}
}

func TestFilesKnowTheirSizeAndRefuseBeforeWriting(t *testing.T) {
	one := func(name string, shape ...int) Named { return Named{name, New(BFloat16, shape).Stream()} }
	for format, tensors := range map[Format][]Named{NPY: {one("a", 3)}, Raw: {one("a")}, Safetensors: {one("a", 3), one(`"`, 2, 0)}} {
		var out bytes.Buffer
		if f, err := NewFile(format, tensors...); err != nil || f.Write(&out) != nil || f.Size != int64(out.Len()) {
			t.Errorf("%s: %+v, %v; wrote %d bytes", format, f, err, out.Len())
		}
	}
	for format, tensors := range map[Format][]Named{NPY: {one("a"), one("b")}, CSV: {one("a", 1, 1, 1)}, Safetensors: {one("a"), one("a")}} {
		if _, err := NewFile(format, tensors...); !errors.Is(err, ErrInvalid) {
			t.Errorf("%s: got %v", format, err)
		}
	}
}

type zeros struct{}

func (zeros) Read(buffer []byte) (int, error) {
	clear(buffer)
	return len(buffer), nil
}

func TestBinaryFilesAreNotHeldWhole(t *testing.T) {
	const size = 64 << 20
	for _, prefix := range []string{
		npyOf("'<f8'", "False", "(8388608,)", ""),
		safetensorsOf(`{"a":{"dtype":"F32","shape":[16777216],"data_offsets":[0,67108864]}}`, ""),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		s, err := Open(io.MultiReader(strings.NewReader(prefix), io.LimitReader(zeros{}, size)), ReadOptions{DType: Float32})
		if err != nil {
			t.Fatal(err)
		}
		n, err := io.Copy(io.Discard, s)
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; err != nil || n != int64(s.Shape.Bytes(Float32)) || allocated > 1<<20 {
			t.Errorf("read %d bytes with %d allocated, error %v", n, allocated, err)
		}
	}
}

func TestOthersErrorsPassThrough(t *testing.T) {
	broken := errors.New("broken")
	for _, format := range []Format{JSON, NPY, Safetensors, CSV} {
		file := written(t, format, randomBits(Int16, Shape{30, 30}))
		_, err := Read(io.MultiReader(bytes.NewReader(file), iotest.ErrReader(broken)), ReadOptions{})
		_, refusal := Read(bytes.NewReader(file), ReadOptions{Reserve: func(int) error { return broken }})
		if !errors.Is(err, broken) || !errors.Is(refusal, broken) || errors.Is(errors.Join(err, refusal), ErrInvalid) {
			t.Errorf("%s: got %v from the reader and %v from Reserve", format, err, refusal)
		}
	}
}
