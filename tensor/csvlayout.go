package tensor

import (
	"bytes"
	"strconv"
)

// csvDelimiters are tried in this order. The semicolon comes before the comma,
// since the files that use it have decimal commas.
const csvDelimiters = "\t;,| "

// csvSampleRows is how many rows decide on the delimiter and the header.
const csvSampleRows = 64

// rowSummary counts a row's cells by what they hold.
type rowSummary struct {
	cells, empty, numbers, labels int
	firstEmpty, lastEmpty         bool
}

func summarize(row csvRow, delimiter byte) (s rowSummary) {
	const examined = 256 // of a very wide row
	var parser cellParser
	for index, cell := range row.cells(delimiter) {
		s.cells++
		switch s.lastEmpty = len(cell) == 0; {
		case s.lastEmpty:
			s.empty++
			s.firstEmpty = s.firstEmpty || index == 0
		case s.numbers+s.labels >= examined:
		case parser.parseEither(cell):
			s.numbers++
		case isLabel(cell):
			s.labels++
		}
	}
	return s
}

func (s rowSummary) blank() bool { return s.empty == s.cells }

// allLabels reports whether the row is a title or a header.
func (s rowSummary) allLabels() bool {
	return s.labels > 0 && s.numbers == 0 && (s.labels+s.empty == s.cells || s.labels >= 256)
}

// namesAll reports whether the row has a name for each column of the data, apart from an index.
func (s rowSummary) namesAll(data rowSummary) bool {
	return s.cells-boolCount(s.lastEmpty) == data.cells-boolCount(data.lastEmpty) && s.empty <= boolCount(s.firstEmpty)+boolCount(s.lastEmpty)
}

// guessDelimiter takes the first delimiter that stands in a row with numbers, or the comma.
func guessDelimiter(sample []csvRow) byte {
	for _, delimiter := range []byte(csvDelimiters) {
		// The last row speaks for the data, unless it is a remark.
		for i := len(sample) - 1; i >= max(len(sample)-3, 0); i-- {
			row := csvRow{text: sample[i].text[:min(len(sample[i].text), 1<<14)]}
			s := summarize(row, delimiter)
			if s.numbers > 1 || s.numbers == 1 && s.cells > 1 && delimiter != ' ' && i == len(sample)-1 {
				return delimiter
			}
		}
	}
	return ','
}

// csvLayout says where a file's numbers are.
type csvLayout struct {
	delimiter byte
	firstRow  int // the line number of the first row of numbers
	// hasIndex is set for the unnamed first column that pandas and R write.
	hasIndex bool
	// header is the row above the numbers, if that holds labels.
	header rowSummary
}

func findLayout(sample []csvRow, options CSVOptions) (csvLayout, error) {
	layout := csvLayout{delimiter: options.Delimiter}
	if layout.delimiter == 0 {
		layout.delimiter = guessDelimiter(sample)
	}
	var rows []csvRow
	var summaries []rowSummary
	for _, row := range sample {
		if s := summarize(row, layout.delimiter); !s.blank() {
			rows, summaries = append(rows, row), append(summaries, s)
		}
	}
	if len(rows) == 0 {
		return layout, invalidf("the CSV has no numbers")
	}
	first, err := countRowsAboveData(rows, summaries, layout.delimiter, options.Header)
	if err != nil {
		return layout, err
	}
	if first == len(rows) {
		return layout, invalidf("the CSV has no row of numbers; row %d is %.60q", rows[first-1].number, rows[first-1].text)
	}
	layout.firstRow = rows[first].number
	if first > 0 {
		layout.header = summaries[first-1]
		layout.hasIndex = namesIndex(rows[first-1], layout, summaries[first])
	}
	return layout, checkHeaderWidth(layout, rows[first:], summaries[first], options)
}

// countRowsAboveData counts the titles and the header. hasHeader is what the user has said, if anything.
func countRowsAboveData(rows []csvRow, summaries []rowSummary, delimiter byte, hasHeader *bool) (int, error) {
	if hasHeader != nil && !*hasHeader {
		return 0, nil
	}
	titles := countTitleRows(summaries)
	if titles == len(rows) {
		return titles, nil
	}
	next, numbered := summaries[titles], countsFromZero(rows[titles], delimiter)
	switch {
	case numbered && next.firstEmpty:
		return titles + 1, nil
	case titles > 0 && summaries[titles-1].namesAll(next):
		return titles, nil
	case hasHeader != nil:
		return titles + 1, nil
	case numbered && next.cells > 2 && allFractions(rows[titles+1:], delimiter):
		return 0, invalidf("CSV row %d counts from 0 above rows of fractions, and may be the header that pandas writes; "+
			"say which with ?header=true or ?header=false", rows[titles].number)
	}
	return titles, nil
}

// countTitleRows counts the rows before the data: those of labels, and any that
// are no wider than a header below them, as "Year,2024" is.
func countTitleRows(rows []rowSummary) int {
	count, widest := 0, 0
	for i, row := range rows {
		filled := row.cells - row.empty
		switch {
		case row.allLabels() && (i == count || filled >= widest && i+1 < len(rows) && rows[i+1].cells == row.cells):
			count, widest = i+1, 0
		case row.labels == 0 && (row.cells > 1 || row.numbers > 0):
			return count
		default:
			widest = max(widest, filled)
		}
	}
	return count
}

// countsFromZero recognises the names that pandas gives columns that have none, with or without an index before them.
func countsFromZero(row csvRow, delimiter byte) bool {
	next := 0
	for index, cell := range row.cells(delimiter) {
		if index == 0 && len(cell) == 0 {
			continue
		}
		if string(cell) != strconv.Itoa(next) {
			return false
		}
		next++
	}
	return next > 0
}

func allFractions(rows []csvRow, delimiter byte) bool {
	for _, row := range rows {
		for _, cell := range row.cells(delimiter) {
			if !bytes.ContainsAny(cell, ".,e") {
				return false
			}
		}
	}
	return len(rows) > 0
}

func namesIndex(header csvRow, layout csvLayout, data rowSummary) bool {
	for _, cell := range header.cells(layout.delimiter) {
		return data.cells > 1 && layout.header.namesAll(data) && (len(cell) == 0 || string(cell) == "Unnamed: 0")
	}
	return false
}

func boolCount(v bool) int { return int(boolBits(v)) }

// checkHeaderWidth refuses a header that is one name short, where that could change the numbers.
func checkHeaderWidth(layout csvLayout, rows []csvRow, data rowSummary, options CSVOptions) error {
	names := layout.header.cells - boolCount(layout.header.lastEmpty)
	if names == 0 || layout.header.empty > 1 || layout.header.cells == data.cells || names != data.cells-boolCount(data.lastEmpty)-1 || options.Delimiter != 0 {
		return nil
	}
	if names == 1 && layout.delimiter == ',' && !bytes.ContainsAny(rows[0].text, `." `) {
		return invalidf("CSV row %d, %.40q, is under a single name: for one column with decimal commas give ?decimal=comma, "+
			"and for two columns under a title ?delimiter=comma", rows[0].number, rows[0].text)
	}
	if names > 1 && layout.delimiter != ' ' && layout.header.labels > 2 {
		return invalidf("CSV row %d has %d cells under a header of %d; name every column, or give ?delimiter= to read all of them",
			rows[0].number, data.cells, names)
	}
	return nil
}
