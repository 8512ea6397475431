package jsonscan

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"unicode"

	"github.com/tensord/tensord/internal/testing/mutate"
)

var decimals = regexp.MustCompile(`^( ?-?\d+(\.\d+)?,)*$`)

// checkNumber compares every reading of a number with strconv's and math/big's.
func checkNumber(t *testing.T, text string) {
	t.Helper()
	padded := []byte(text + "," + strings.Repeat("x", 64))
	number, n := ScanNumber(padded)
	if _, alone := ScanNumber([]byte(text)); alone != n {
		t.Errorf("%q has length %d alone, and %d in a longer text", text, alone, n)
	}
	count, length := SkipDecimals(padded, true)
	if skipped := string(padded[:length]); !decimals.MatchString(skipped) || count != strings.Count(skipped, ",") {
		t.Errorf("skipped %q as %d numbers", skipped, count)
	}
	if n == 0 || !number.Finite() {
		return
	}
	text = text[:n]
	want64, _ := strconv.ParseFloat(text, 64)
	want32, _ := strconv.ParseFloat(text, 32)
	if got := number.Float64(); math.Float64bits(got) != math.Float64bits(want64) {
		t.Errorf("%s as float64 = %v, want %v", text, got, want64)
	}
	if got := number.Float32(); math.Float32bits(got) != math.Float32bits(float32(want32)) {
		t.Errorf("%s as float32 = %v, want %v", text, got, float32(want32))
	}
	if _, exponent, _ := strings.Cut(strings.ToLower(text), "e"); len(exponent) > 3 {
		return // math/big would take long
	}
	exact, _ := new(big.Rat).SetString(text)
	magnitude := exact.Abs(exact).Num()
	wantWhole := exact.IsInt() && magnitude.IsUint64()
	if got, whole := number.Whole(); whole != wantWhole || whole && got != magnitude.Uint64() {
		t.Errorf("%s as a whole number = %d, %v", text, got, whole)
	}
}

var edgeNumbers = []string{
	"0", "-0", "-0.0", "1e3", "1.0", "100e-2", "0e999999999999999999999", "1e400", "1e-400", "9007199254740993",
	"18446744073709551615", "18446744073709551616", "18446744073709551615.0", "18446744073709551615.5", "184467440737095516150e-1",
	"184467440737095516160", "184467440737095516190001", "1.000000000000000000000000000001", "0.000000000000000000000000000001e30",
	"1.", "-", "1..2", "1.5.5", "1, -2.25,3", "1844674407370955161.5", "1844674407370955161.6", "184467440737095516160.00", "9999999999999.99999999",
	"7.038531e-26", "1.00000005960464477539062", "1.000000059604644775390625", "1.00000005960464477539063", "16777217", "3.4028236e38",
}

func TestNumbersRoundOnce(t *testing.T) {
	for _, text := range edgeNumbers {
		checkNumber(t, text)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 20000 {
		low := float32(random.NormFloat64() * math.Pow(10, float64(random.IntN(24)-12)))
		middle := (float64(low) + float64(math.Nextafter32(low, math.MaxFloat32))) / 2
		checkNumber(t, strconv.FormatFloat(float64(low), 'g', -1, 64))
		checkNumber(t, strconv.FormatFloat(middle, 'e', 5+random.IntN(20), 64))
	}
}

func FuzzNumber(f *testing.F) {
	for _, text := range edgeNumbers {
		f.Add(text)
	}
	f.Fuzz(checkNumber)
}

// extensions matches what the scanner takes beyond JSON, and a little more.
var extensions = regexp.MustCompile(`NaN|Infinity|0\d`)

func FuzzScanner(f *testing.F) {
	seeds := []string{`{"a":[1,2.5e3,{"b":null}],"c\u00e9\n":true}`, `[1,]`, `{"a":1,}`, `"\x"`, `[NaN]`, `{"a":1,"a":2}`, `[1 2]`, `1.`}
	for _, text := range append(mutate.Of(2000, seeds...), seeds...) {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		s := New(text, 1000)
		err := s.Skip()
		if err == nil {
			err = s.End()
		}
		stricter := err != nil && (strings.Contains(err.Error(), "twice") || strings.Contains(err.Error(), "deeper"))
		if valid := json.Valid(text); valid && err != nil && !stricter || !valid && err == nil && !extensions.Match(text) {
			t.Errorf("%q: valid JSON %v, but error %v", text, valid, err)
		}
	})
}

func TestErrorsNameThePlace(t *testing.T) {
	var many strings.Builder
	for i := range 20 {
		fmt.Fprintf(&many, `"k%d":0,`, i)
	}
	for text, want := range map[string]string{
		`{"a":[0,{"b":oops}]}`:           "\"a[1].b\": expected a JSON value, found `oops}]}`",
		`{"a":[1`:                        `"a": expected ',' or ']', but the JSON ends there`,
		`{"a":1,}`:                       `JSON allows no comma before '}'`,
		`{"a":1,"a":2}`:                  `field "a" stands twice`,
		`{` + many.String() + `"k19":1}`: `field "k19" stands twice`,
		`[[[[[]]]]]`:                     `"[0][0][0][0]": the JSON nests deeper than the limit of 4 levels`,
	} {
		if err := New([]byte(text), 4).Skip(); err == nil || err.Error() != want {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func TestUTF8(t *testing.T) {
	for text, want := range map[string]string{
		"\ufeff[1]":                  "[1]",
		"\xff\xfe[\x001\x00]\x00":    "[1]",
		"\xfe\xff\x00[\x001\x00]":    "[1]",
		"[\x001\x00]\x00":            "[1]",
		"\xff\xfe\x3d\xd8\x00\xde":   "\U0001F600",
		"\xff\xfea\x00\x3d\xd8b\x00": "a\ufffdb",
	} {
		if got, err := UTF8([]byte(text), nil); err != nil || string(got) != want {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
}

func TestLocateNamesTheLineAndTheColumn(t *testing.T) {
	for text, want := range map[string]string{
		"{\"a\": 1\r\n  \"é\": 2,\r\n}": "line 2, column 3: expected ',' or '}', found `\"é\": 2,`",
		`{"é": [1,]}`:                   `line 1, column 10: "é": JSON allows no comma before ']'`,
		`[1`:                            "expected ',' or ']', but the JSON ends there",
	} {
		whole := []byte(text)
		if got := Locate(whole, New(whole, DefaultMaxDepth).Skip()); got.Error() != want {
			t.Errorf("%q: got %v, want %s", text, got, want)
		}
	}
	if err := Expected("more", []byte("a copy")); Locate([]byte("a copy"), err).Error() != err.Error() {
		t.Error("an error about other bytes got a place")
	}
}

func TestAStringReadsBackAsItWasWritten(t *testing.T) {
	const value = "a\"\\\n\t\x00\x7f\u009b<é😀\xff"
	written := AppendString(nil, value)
	var read string
	if err := json.Unmarshal(written, &read); err != nil || read != strings.ToValidUTF8(value, "\ufffd") || bytes.ContainsFunc(written, unicode.IsControl) {
		t.Errorf("%s reads as %q, %v", written, read, err)
	}
}
