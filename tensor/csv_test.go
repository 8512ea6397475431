package tensor

import (
	"net/url"
	"strconv"
	"strings"
	"testing"
)

func TestCSVAsPeopleSaveIt(t *testing.T) {
	var cases []readCase
	for name, file := range map[string]string{
		"clean":                                 "1.5,-2\n3,4000\n",
		"no last line break":                    "1.5,-2\n3,4000",
		"CRLF and byte order mark":              "\ufeff1.5,-2\r\n3,4000\r\n",
		"CR":                                    "1.5,-2\r3,4000\r",
		"UTF-16 with tabs":                      utf16LE("\ufeffa\tb\r\n1.5\t-2\r\n3\t4000\r\n"),
		"semicolons":                            "1.5;-2\n3;4000\n",
		"decimal commas":                        "1,5;-2\n3;4000\n",
		"decimal commas and tabs":               "1,5\t-2\n3\t4000,0\n",
		"quoted decimal commas":                 "\"1,5\",-2\n3,4000\n",
		"thousands":                             "1.5,-2\n3,\"4,000\"\n",
		"German thousands":                      "1,5;-2\n3;4.000\n",
		"French thousands":                      "1,5;\u22122\n3;4\u202f000\n",
		"header":                                "a,b\n1.5,-2\n3,4000\n",
		"header with units":                     "[mm],[kg]\n1.5,-2\n3,4000\n",
		"header in Latin-1":                     "Gr\xf6\xdfe;Ma\xdf\n1,5;-2\n3;4000\n",
		"header of two lines":                   "\"a,\n\"\"x\"\"\",b\n1.5,-2\n3,4000\n",
		"title":                                 "Results; all of them, 2024\n\na,b\n1.5,-2\n3,4000\n",
		"padded title":                          "Results,\n,\na,b\n1.5,-2\n3,4000\n,\n,\n",
		"title without header":                  "Results\n1.5,-2\n3,4000\n",
		"quotes":                                "\"a\",\"b\"\n\"1.5\",\"-2\"\n\"3\",\"4000\"\n",
		"blank lines":                           "\n\n1.5,-2\n\n  \n3,4000\n\n",
		"spaces":                                " 1.5 , -2\n +3., 4e3 \n",
		"pandas index":                          ",a,b\n0,1.5,-2\n1,3,4000\n",
		"pandas index, plain names":             ",0,1\n0,1.5,-2\n1,3,4000\n",
		"pandas index, read and put":            "Unnamed: 0,a,b\n7,1.5,-2\n9,3,4000\n",
		"index of text under title":             "Results\n\"\",\"a\",\"b\"\n\"x\",1.5,-2\n\"y\",3,4000\n",
		"numpy.savetxt":                         "# a b\n1.500000000000000000e+00 -2.000000000000000000e+00\n3.0e+00  4.0e+03\n",
		"Excel's sep line":                      "sep=|\n1.5|-2\n3|4000\n",
		"a delimiter ends each line, no header": "1.5,-2,\n3,4000,\n",
		"doubled CR":                            "a,b\r\r\n1.5,-2\r\r\n3,4000\r\r\n",
		"spaces in thousands":                   "a;b\n1,5;-2\n3;4 000\n",
		"names with spaces":                     "x (m) y (m)\n1.5 -2\n3 4000\n",
		"a name with a number":                  "a,2nd\n1.5,-2\n3,4000\n",
		"a delimiter ends each line":            "a,b,\n1.5,-2,\n3,4000,\n",
	} {
		cases = append(cases, readCase{name: name, file: file, want: "float32[2,2] 1.5,-2,3,4000"})
	}
	checkReads(t, cases)
}

func TestReadCSV(t *testing.T) {
	csv := func(options CSVOptions) ReadOptions { return ReadOptions{CSV: options} }
	checkReads(t, []readCase{
		{name: "one row", file: "1,2,3", want: "float32[1,3] 1,2,3"},
		{name: "one column", file: "x\n1\n.5\n", want: "float32[2,1] 1,0.5"},
		{name: "one column under a title", file: "Results\n\nx\r\r\n1\r\r\n# remark\n.5\n\n\n", want: "float32[2,1] 1,0.5"},
		{name: "whole numbers first", file: "1,2\n3.5,4.5\n", want: "float32[2,2] 1,2,3.5,4.5"},
		{name: "a column of years", file: "2023,1\n2024,2\n", want: "float32[2,2] 2023,1,2024,2"},
		{name: "a delimiter ends one column", file: "x,\n1200,\n35,\n", want: "float32[2,1] 1200,35"},
		{name: "counting is data", file: "0,1,2\n3,4,5\n", want: "float32[2,3] 0,1,2,3,4,5"},
		{name: "not finite", file: "nan,inf\n-Inf,NaN\n", want: `float32[2,2] "NaN","Infinity","-Infinity","NaN"`},
		{name: "bools", file: "a,b\nTrue,FALSE\n", want: "bool[1,2] true,false"},
		{name: "int64", file: "9007199254740993,1.0\n", options: ReadOptions{DType: Int64}, want: "int64[1,2] 9007199254740993,1"},
		{name: "title with a number", file: "Year,2024\na,b,c\n1,2,3\n", want: "float32[1,3] 1,2,3"},
		{name: "a centred title is no index", file: ",Results,\n1,2,3\n", want: "float32[1,3] 1,2,3"},
		{name: "doubt ends", file: "1.234;2.345\n3.456;4.5\n", want: "float32[2,2] 1.234,2.345,3.456,4.5"},
		{name: "said header under a title", file: "Results,\n2023,2024\n1,2\n", options: csv(CSVOptions{Header: new(true)}), want: "float32[1,2] 1,2"},
		{name: "said header that is plain", file: ",a\n0,2\n", options: csv(CSVOptions{Header: new(true)}), want: "float32[1,1] 2"},
		{name: "three decimals", file: "1,125;2\n", want: "float32[1,2] 1.125,2"},
		{name: "said header", file: "id,2023\n1,2\n", options: csv(CSVOptions{Header: new(true)}), want: "float32[1,2] 1,2"},
		{name: "said no header", file: "0,1,2\n.5,.5,.5\n", options: csv(CSVOptions{Header: new(false)}), want: "float32[2,3] 0,1,2,0.5,0.5,0.5"},
		{name: "said decimal comma", file: "x\n1,5\n2,25\n", options: csv(CSVOptions{Decimal: ','}), want: "float32[2,1] 1.5,2.25"},
		{name: "said decimal point", file: "1,234\t2\n", options: csv(CSVOptions{Decimal: '.'}), want: "float32[1,2] 1234,2"},
		{name: "said delimiter", file: "x\n1,5\n", options: csv(CSVOptions{Delimiter: ','}), want: "float32[1,2] 1,5"},
		{name: "wide", file: strings.Repeat("c,", 999) + "c\n" + strings.Repeat("1,", 999) + "1\n", want: "float32[1,1000] " + strings.Repeat("1,", 999) + "1"},

		{name: "empty cell", file: "a,b\n1,2\n3,\n", wantErr: "row 3, column 2 is empty"},
		{name: "empty first cell", file: ",2,3\n4,5,6\n", wantErr: "row 1, column 1 is empty"},
		{name: "empty named column", file: "a,b\n1,\n2,\n", wantErr: "row 2, column 2 is empty"},
		{name: "empty last column", file: "1,\n2,\n", wantErr: "row 1, column 2 is empty"},
		{name: "empty last cell of the first row", file: ",a,b\n0,1,\n1,2,3\n", wantErr: "row 2, column 3 is empty"},
		{name: "odd groups", file: "\"1,23,456.5\",2\n", wantErr: "not a number"},
		{name: "empty row", file: "1,2\n,\n3,4\n", wantErr: "row 2, column 1 is empty"},
		{name: "empty quoted cell", file: "1\n\"\"\n3\n", wantErr: "row 2, column 1 is empty"},
		{name: "text cell", file: "1,2\n\n3,x\n", wantErr: `row 3, column 2: "x" is not a number`},
		{name: "text cell in the first row", file: "1,x\n3,4\n", wantErr: "row 1, column 2"},
		{name: "text row", file: "1,2\na,b\n3,4\n", wantErr: "row 2, column 1"},
		{name: "missing values are no header", file: "NA,NA\n3,4\n", wantErr: "row 1, column 1"},
		{name: "percentages are no header", file: "5%,6%\n3,4\n", wantErr: "row 1, column 1"},
		{name: "column of labels", file: "n,v\na,1\nb,2\n", wantErr: "row 2, column 1"},
		{name: "ragged", file: "1,2\n3\n", wantErr: "row 2 has 1 cells, but row 1 has 2"},
		{name: "only a header", file: "a,b\n", wantErr: "no row of numbers"},
		{name: "inexact", file: "1,16777217\n", wantErr: "row 1, column 2: float32 cannot hold 16777217; ask for dtype int64"},
		{name: "two decimal marks", file: "1,5;2.5\n", wantErr: "decimal mark"},
		{name: "thousands or decimals", file: "1,234\t2\n", wantErr: "?decimal="},
		{name: "one column or two", file: "x\n1,5\n2,25\n", wantErr: "?decimal=comma"},
		{name: "pandas header or data", file: "0,1,2\n0.5,0.5,0.5\n", wantErr: "?header="},
		{name: "line breaks of a column lost", file: "123", options: csv(CSVOptions{NeedLineBreak: true}), wantErr: "no line break"},
		{name: "line breaks lost", file: "1,23,4", options: csv(CSVOptions{NeedLineBreak: true}), wantErr: "no line break"},
	})
}

// Each of these files could be misread. The error must say where, and each way out that it offers must work.
func TestDoubtfulCSVIsAskedAbout(t *testing.T) {
	for _, c := range []struct {
		file, says string
		ways       map[string]string
	}{
		{"price / <0.5 / 2 / 3", `row 2, column 1: "<0.5"`, nil},
		{"price / 1.5 kg / 2 / 3", `row 2, column 1: "1.5 kg"`, nil},
		{"1.5 kg / 2 / 3", "row 1, column 1", map[string]string{"header=true": "float32[2,1] 2,3"}},
		{"price / USD 5 / 2", "row 2, column 1", map[string]string{"skip=1": "float32[1,1] 2"}},
		{"price / NA / unknown / 2", "row 2, column 1", map[string]string{"skip=2": "float32[1,1] 2"}},
		{"a,b / <1,>2 / 3,4", "row 2, column 1", nil},
		{",a,b / ,mm,kg / x,1,2", "row 2, column 2", map[string]string{"skip=1": "float32[1,2] 1,2"}},
		{",a,b / ,-,$ / 0,1,2", "row 2, column 2", map[string]string{"skip=2&columns=2-": "float32[1,2] 1,2"}},
		{"a,b / x,1 / c,d / 3,4", "row 2, column 1", nil},
		{"2023,2024,2025 / 1.5,2.5,3.5", "row 1", map[string]string{"header=true": "float32[1,3] 1.5,2.5,3.5", "header=false": "float32[2,3] 2023,2024,2025,1.5,2.5,3.5"}},
		{"2025,2020 / 10,20", "row 1", map[string]string{"header=true": "float32[1,2] 10,20"}},
		{"Sales / 2023,2024 / 1.5,2", "row 2", map[string]string{"header=true": "float32[1,2] 1.5,2", "header=false&skip=1": "float32[2,2] 2023,2024,1.5,2"}},
		{"0,1 / 0.5,0.25 / 0.75,0.125", "row 1", map[string]string{"header=true": "float32[2,2] 0.5,0.25,0.75,0.125"}},
		{"400;410;450 / 0,5;1;0,25 / 0,5;0,5;2", "row 1", map[string]string{"header=true": "float32[2,3] 0.5,1,0.25,0.5,0.5,2"}},
		{"0 / 0.5 / 0.25", "row 1", map[string]string{"header=true": "float32[2,1] 0.5,0.25"}},
		{"Region,2023,2024 / North,1,2", "?header=true", nil},
		{"a,b / 1,5,2,5 / 3,5,4,5", "row 2 has 4 cells under a header of 2", map[string]string{"skip=1": "float32[2,4] 1,5,2,5,3,5,4,5"}},
		{"a,b,c / 1,2", "row 2 has 2 cells under a header of 3", map[string]string{"skip=1": "float32[1,2] 1,2"}},
		{"a b / 1 234 5 678", "under a header of 2", nil},
		{"price / 1 234 / 5 678", "single name", map[string]string{"decimal=point": "float32[2,1] 1234,5678", "skip=1": "float32[2,2] 1,234,5,678"}},
		{"price / 12 / 1 234,5 / 7,25", "single name", map[string]string{"decimal=comma": "float32[3,1] 12,1234.5,7.25"}},
		{"price / 1,234.5 / 5,678", "single name", map[string]string{"decimal=point": "float32[2,1] 1234.5,5678"}},
		{"price / 1.5 /  / 3.75", "row 3, column 1 is empty", nil},
		{"1.5 / \t / 3.75", "row 2, column 1 is empty", nil},
		{"price /  / 3.75", "row 2, column 1 is empty", map[string]string{"skip=2": "float32[1,1] 3.75"}},
		{"a,b / , / 1,2", "row 2, column 1 is empty", map[string]string{"skip=2": "float32[1,2] 1,2"}},
		{"id,price / 20260101,1.5", "row 2, column 1", map[string]string{"dtype=float64": "float64[1,2] 20260101,1.5"}},
		{"[20260101,1.5]", "value 0", map[string]string{"dtype=float64": "float64[2] 20260101,1.5"}},
		{"9007199254740993,1.5", "no dtype holds all", nil},
		{"Region,Q1,Q2 / North,1,2", "row 2, column 1", map[string]string{"columns=Q1,Q2": "float32[1,2] 1,2"}},
		{"x (m),note,y (m) / 1,,2 / 3,\"a, b\",4", "row 2, column 2", map[string]string{"columns=1-1,3-3": "float32[2,2] 1,2,3,4"}},
		{"2026-01-01,1,2 / 2026-01-02,3,4", "row 1, column 1", map[string]string{"columns=2-3": "float32[2,2] 1,2,3,4"}},
	} {
		file := strings.ReplaceAll(c.file, " / ", "\n") + "\n"
		cases := []readCase{{name: c.file, file: file, wantErr: c.says}}
		for query, want := range c.ways {
			cases = append(cases, readCase{name: c.file, file: file, wantErr: "?" + query},
				readCase{name: c.file + " " + query, file: file, options: optionsOf(query), want: want})
		}
		checkReads(t, cases)
	}
}

func optionsOf(query string) (options ReadOptions) {
	values, _ := url.ParseQuery(query)
	options.DType, _ = ParseDType(values.Get("dtype"))
	options.CSV.Skip, _ = strconv.Atoi(values.Get("skip"))
	options.CSV.Decimal = map[string]byte{"point": '.', "comma": ','}[values.Get("decimal")]
	if values.Has("header") {
		options.CSV.Header = new(values.Get("header") == "true")
	}
	options.CSV.Columns = values.Get("columns")
	return options
}

func TestChoosingColumns(t *testing.T) {
	const file = "name;1;b;b;total\nx,1;10;20;30;1,5\n"
	checkReads(t, []readCase{
		{name: "in the order given", file: file, options: optionsOf("columns=total,3-4"), want: "float32[1,3] 1.5,20,30"},
		{name: "to the end", file: file, options: optionsOf("columns=4-&header=true"), want: "float32[1,2] 30,1.5"},
		{name: "a name before a number", file: file, options: optionsOf("columns=1&header=true"), want: "float32[1,1] 10"},
		{name: "an index", file: ",a\n7,1\n", options: optionsOf("columns=1-"), want: "float32[1,2] 7,1"},
		{name: "no header", file: "a,1\nb,2\n", options: optionsOf("columns=2"), want: "float32[2,1] 1,2"},
		{name: "a header that the choice hides", file: file, options: optionsOf("columns=2"), wantErr: "?header="},
		{name: "unknown", file: file, options: optionsOf("columns=sum"), wantErr: `no column "sum"`},
		{name: "beyond", file: file, options: optionsOf("columns=total,6"), wantErr: "within 1-5"},
		{name: "zero", file: file, options: optionsOf("columns=total,0"), wantErr: "within 1-5"},
		{name: "twice", file: file, options: optionsOf("columns=total,4-"), wantErr: "column 5 twice"},
		{name: "a repeated name", file: file, options: optionsOf("columns=b"), wantErr: "several columns"},
	})
}
