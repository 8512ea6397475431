package tensor

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"
)

// readCase is a file with the tensor that it holds, as JSON, or with part of its error.
type readCase struct {
	name, file string
	options    ReadOptions
	want       string
	wantErr    string
}

// checkReads reads each file with its size known, and byte by byte without.
func checkReads(t *testing.T, cases []readCase) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			got, err := Read(iotest.DataErrReader(iotest.OneByteReader(strings.NewReader(c.file))), c.options)
			c.check(t, got, err)
			c.options.Size = int64(len(c.file))
			got, err = Read(strings.NewReader(c.file), c.options)
			c.check(t, got, err)
		})
	}
}

func (c readCase) check(t *testing.T, got *Tensor, err error) {
	t.Helper()
	switch {
	case c.wantErr != "" && err == nil:
		t.Fatalf("got %s, want an error with %q", brief(got), c.wantErr)
	case c.wantErr != "":
		if !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), c.wantErr) {
			t.Fatalf("got error %q, want ErrInvalid with %q", err, c.wantErr)
		}
	case err != nil:
		t.Fatal(err)
	case brief(got) != c.want:
		t.Fatalf("got %s, want %s", brief(got), c.want)
	}
}

// brief writes a tensor as "float32[2] 1,2".
func brief(t *Tensor) string {
	return string(t.AppendJSONValues([]byte(t.DType.String()+t.Shape.String()+" "), 0, t.Len()))
}

// randomBits returns a tensor of random bit patterns, with one kind of NaN.
func randomBits(dtype DType, shape Shape) *Tensor {
	random, t := rand.New(rand.NewPCG(uint64(dtype), 7)), New(dtype, shape)
	for i := range t.Len() {
		t.SetBits(i, random.Uint64()>>random.IntN(2)>>(random.IntN(2)*random.IntN(64)))
		if dtype == Bool {
			t.Data[i] &= 1
		} else if v := t.Float(i); v != v {
			t.SetBits(i, Convert(0x7ff8<<48, Float64, dtype))
		}
	}
	return t
}

func written(t testing.TB, format Format, tensor *Tensor) []byte {
	t.Helper()
	var file bytes.Buffer
	if err := Write(&file, format, tensor); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func utf16LE(text string) string {
	var out strings.Builder
	for _, r := range text {
		out.Write([]byte{byte(r), byte(r >> 8)})
	}
	return out.String()
}
