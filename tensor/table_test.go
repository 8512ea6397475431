package tensor

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tensord/tensord/internal/jsonscan"
)

func readTable(text string) (*Table, error) {
	reserve := func(int) error { return nil }
	if strings.HasPrefix(text, "[") {
		return ReadRecords(jsonscan.New([]byte(text), 8), reserve)
	}
	return ReadCSVTable([]byte(text), reserve)
}

var tables = []struct {
	text  string
	dtype DType
	want  string // the last column, or a part of the error
}{
	{"a,b\n1,2.5\n3,\n4,NA\n5,#N/A\n", Float32, `2.5,"NaN","NaN","NaN"`},
	{"a;b\r\nx;1,5\r\ny;1.234,5\r\n", Float64, "1.5,1234.5"},
	{"sep=|\na,x|b\n1|2\n", Int64, "2"},
	{"a\tb\n1\t\"say \"\"hi\"\",\nyou\"\n", String, `"say \"hi\",\nyou"`},
	{",a\n0,9007199254740993\n1,2.0\n2,true\n", Int64, "9007199254740993,2,1"},
	{`[{"a":1,"b":null},{"b":"2.5","a":0},{"a":0,"b":1e2}]`, Float32, `"NaN",2.5,100`},
	{`[{"b":"\"\""},{"b":7},{"b":null}]`, String, `"\"\"","7",""`},
	{"a,b\n1,2\n\n3,4 kg\n", Float32, `CSV row 4, column "b": "4 kg" is no float32`},
	{"a,b\n1,\n", Int64, `"" is no int64`},
	{"a\n1.5\n", Int64, "is no int64"},
	{"a\n-1\n", Uint64, "is no uint64"},
	{"a\n1e60\n", Float32, "is no float32"},
	{"a\n1\n\n2\n", Float32, "row 3 is blank"},
	{"a,b\n1,2,3\n", Float32, "row 2 has 3 cells, and the header has 2"},
	{"a,b1,2", Float32, "--data-binary"},
	{`[{"a":1,"b":2},{"a":1}]`, Float32, `the column "b" is missing`},
	{`[{"a":1},{"a":1,"c":2}]`, Float32, "no such column"},
	{`[{"a":[1]}]`, Float32, "expected a number"},
	{`[]`, Float32, "no record"},
}

func TestReadTables(t *testing.T) {
	for _, c := range tables {
		table, err := readTable(c.text)
		var column *Tensor
		if err == nil {
			column, err = table.Tensor(c.dtype, []int{len(table.Names) - 1})
		}
		got := fmt.Sprint(err)
		if err == nil {
			got = string(column.AppendJSONValues(nil, 0, table.Rows))
		}
		if got != c.want && (err == nil || !strings.Contains(got, c.want)) {
			t.Errorf("%q: got %s, want %s", c.text, got, c.want)
		}
	}
}

func FuzzTable(f *testing.F) {
	for _, c := range tables {
		f.Add(c.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		table, err := readTable(text)
		for column := 0; err == nil && column < len(table.Names); column++ {
			for _, dtype := range []DType{Float32, Int8, String} {
				if got, err := table.Tensor(dtype, []int{column}); err == nil && got.Len() != table.Rows {
					t.Errorf("%d rows gave the shape %v", table.Rows, got.Shape)
				}
			}
		}
	})
}
