package tensor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// csvDelimiters are tried in this order. The semicolon comes before the comma,
// since the files that use it have decimal commas.
const csvDelimiters = "\t;,| "

// csvSampleRows is how many rows decide on the delimiter and the header.
const csvSampleRows = 64

// examinedCells is how much of a very wide row does.
const examinedCells = 256

// rowSummary counts a row's cells by what they hold.
type rowSummary struct {
	cells, empty, numbers, labels int
	// words counts the labels that do not start like a number.
	words                 int
	firstEmpty, lastEmpty bool
}

func summarize(row csvRow, delimiter byte) (s rowSummary) {
	parser := cellParser{spaced: delimiter != ','}
	for index, cell := range row.cells(delimiter) {
		s.cells++
		switch s.lastEmpty = len(cell) == 0; {
		case s.lastEmpty:
			s.empty++
			s.firstEmpty = s.firstEmpty || index == 0
		case s.numbers+s.labels >= examinedCells:
		case parser.parseEither(cell):
			s.numbers++
		case isLabel(cell):
			s.labels++
			s.words += boolCount(!startsLikeNumber.Match(cell))
		}
	}
	return s
}

func (s rowSummary) filled() int { return s.cells - s.empty }

// allLabels reports whether the row is a title or a header.
func (s rowSummary) allLabels() bool {
	return s.words > 0 && s.numbers == 0 && (s.labels+s.empty == s.cells || s.labels >= examinedCells)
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

// csvLayout says where a file's numbers are. What would be skipped although it may be data,
// and what does not fit the header, is never guessed at: the error says which option settles it.
type csvLayout struct {
	delimiter byte
	firstRow  int // the line number from which on all is data
	// header is the row that names the columns, if there is one.
	header        csvRow
	headerSummary rowSummary
	// hasIndex is set for the unnamed first column that pandas and R write.
	hasIndex bool
	// Up to line doubtful, the data may really be titles, which the options in skip leave out.
	doubtful int
	skip     string
}

// oneColumn is the delimiter of a file whose lines are not split.
const oneColumn = '\n'

func findLayout(sample []csvRow, options CSVOptions, declared byte) (csvLayout, error) {
	layout := csvLayout{delimiter: cmp.Or(options.Delimiter, declared)}
	if layout.delimiter == 0 {
		layout.delimiter = guessDelimiter(sample)
	}
	rows, summaries := filledRows(sample, layout.delimiter)
	if len(rows) == 0 {
		return layout, invalidf("the CSV has no numbers")
	}
	first, err := countRowsAboveData(rows, summaries, layout.delimiter, options)
	if err != nil {
		return layout, err
	}
	if first == len(rows) {
		return layout, invalidf("the CSV has no row of numbers; row %d is %.60q", rows[first-1].number, rows[first-1].text)
	}
	layout.firstRow = rows[first].number
	if first == 0 {
		return layout, nil
	}
	above, data := summaries[first-1], summaries[first]
	if above.filled() == 1 && !above.firstEmpty && options.Delimiter == 0 && layout.delimiter != oneColumn && splitsNumbers(rows[first:], layout.delimiter) {
		if options.Decimal != 0 {
			return findLayout(sample, options, oneColumn)
		}
		return layout, oneColumnOrSeveral(rows[first-1], rows[first:])
	}
	header := findHeader(rows[:first], summaries[:first], data)
	if header < 0 {
		if above.filled() > 1 && options.Delimiter == 0 && (layout.delimiter != ' ' || above.cells < data.cells) { // a name may have spaces
			return layout, invalidf("CSV row %d has %d cells under a header of %d; name every column, put numbers with commas in quotes, "+
				"or give ?skip=%d to read all cells", rows[first].number, data.cells, above.cells, rows[first].number-1)
		}
		return layout, nil
	}
	layout.header, layout.headerSummary, layout.firstRow = rows[header], summaries[header], rows[header].number+1
	layout.hasIndex = namesIndex(layout, data)
	layout.doubtful = rows[first].number - 1
	if data.numbers == 0 { // such as a row of units
		layout.doubtful++
	}
	switch {
	case header < first-1:
		layout.skip = fmt.Sprint("skip=", rows[first-1].number-1)
	case layout.hasIndex:
		layout.skip = fmt.Sprint("skip=", layout.doubtful, "&columns=2-")
	default:
		layout.skip = fmt.Sprint("skip=", layout.doubtful)
	}
	return layout, nil
}

// filledRows leaves out the rows of empty cells, which then count as blank lines.
func filledRows(sample []csvRow, delimiter byte) (rows []csvRow, summaries []rowSummary) {
	blank := 0
	for _, row := range sample {
		s := summarize(row, delimiter)
		if s.filled() == 0 {
			blank = row.number
			continue
		}
		row.blankAbove = cmp.Or(row.blankAbove, blank)
		rows, summaries, blank = append(rows, row), append(summaries, s), 0
	}
	return rows, summaries
}

// findHeader returns which of the rows above the data names its columns, or -1. Of those after the
// last blank line it takes the first that could, since a row below that one may be data gone wrong.
func findHeader(rows []csvRow, summaries []rowSummary, data rowSummary) int {
	header := -1
	for i, s := range slices.Backward(summaries) {
		last := i == len(rows)-1
		if s.namesAll(data) && (last || s.allLabels()) || last && s.cells == data.cells && s.filled() > 1 {
			header = i
		}
		if rows[i].blankAbove != 0 {
			break
		}
	}
	return header
}

// splitsNumbers reports whether each row is one number, and the delimiter cuts some of them apart.
func splitsNumbers(rows []csvRow, delimiter byte) bool {
	return slices.ContainsFunc(rows, func(row csvRow) bool { return summarize(row, delimiter).filled() > 1 }) && len(marksOfColumn(rows)) > 0
}

// marksOfColumn returns the values of ?decimal= under which each row is one number.
func marksOfColumn(rows []csvRow) (marks []string) {
	for i, name := range []string{"comma", "point"} {
		parser := cellParser{decimal: ",."[i], spaced: true}
		if !slices.ContainsFunc(rows, func(row csvRow) bool { return !parser.parse(trimCell(row.text)) }) {
			marks = append(marks, name)
		}
	}
	return marks
}

func oneColumnOrSeveral(title csvRow, rows []csvRow) error {
	return invalidf("CSV row %d, %.40q, is under the single name %.40q: for one column give ?decimal=%s, and for several under a title ?skip=%d",
		rows[0].number, rows[0].text, title.text, strings.Join(marksOfColumn(rows), " or ?decimal="), title.number)
}

func namesIndex(layout csvLayout, data rowSummary) bool {
	for _, cell := range layout.header.cells(layout.delimiter) {
		return data.cells > 1 && layout.headerSummary.namesAll(data) && (len(cell) == 0 || string(cell) == "Unnamed: 0")
	}
	return false
}

func boolCount(v bool) int { return int(boolBits(v)) }
