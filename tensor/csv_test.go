package tensor

import (
	"strings"
	"testing"
)

func TestCSVAsPeopleSaveIt(t *testing.T) {
	var cases []readCase
	for name, file := range map[string]string{
		"clean":                      "1.5,-2\n3,4000\n",
		"no last line break":         "1.5,-2\n3,4000",
		"CRLF and byte order mark":   "\ufeff1.5,-2\r\n3,4000\r\n",
		"CR":                         "1.5,-2\r3,4000\r",
		"UTF-16 with tabs":           utf16LE("\ufeffa\tb\r\n1.5\t-2\r\n3\t4000\r\n"),
		"semicolons":                 "1.5;-2\n3;4000\n",
		"decimal commas":             "1,5;-2\n3;4000\n",
		"decimal commas and tabs":    "1,5\t-2\n3\t4000,0\n",
		"quoted decimal commas":      "\"1,5\",-2\n3,4000\n",
		"thousands":                  "1.5,-2\n3,\"4,000\"\n",
		"German thousands":           "1,5;-2\n3;4.000\n",
		"French thousands":           "1,5;\u22122\n3;4\u202f000\n",
		"header":                     "a,b\n1.5,-2\n3,4000\n",
		"header with units":          "[mm],[kg]\n1.5,-2\n3,4000\n",
		"header in Latin-1":          "Gr\xf6\xdfe;Ma\xdf\n1,5;-2\n3;4000\n",
		"header of two lines":        "\"a,\n\"\"x\"\"\",b\n1.5,-2\n3,4000\n",
		"title":                      "Results; all of them, 2024\n\na,b\n1.5,-2\n3,4000\n",
		"padded title":               "Results,\n,\na,b\n1.5,-2\n3,4000\n,\n,\n",
		"title without header":       "Results\n1.5,-2\n3,4000\n",
		"quotes":                     "\"a\",\"b\"\n\"1.5\",\"-2\"\n\"3\",\"4000\"\n",
		"blank lines":                "\n\n1.5,-2\n\n  \n3,4000\n\n",
		"spaces":                     " 1.5 , -2\n +3., 4e3 \n",
		"pandas index":               ",a,b\n0,1.5,-2\n1,3,4000\n",
		"pandas index, plain names":  ",0,1\n0,1.5,-2\n1,3,4000\n",
		"pandas index, read and put": "Unnamed: 0,a,b\n7,1.5,-2\n9,3,4000\n",
		"index of text under title":  "Results\n\"\",\"a\",\"b\"\n\"x\",1.5,-2\n\"y\",3,4000\n",
		"numpy.savetxt":              "# a b\n1.500000000000000000e+00 -2.000000000000000000e+00\n3.0e+00  4.0e+03\n",
		"Excel's sep line":           "sep=|\n1.5|-2\n3|4000\n",
		"a delimiter ends each line": "a,b,\n1.5,-2,\n3,4000,\n",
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
