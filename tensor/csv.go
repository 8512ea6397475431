package tensor

import (
	"bytes"
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/tensord/tensord/internal/jsonscan"
)

// CSVOptions override what is otherwise found out from a CSV file.
type CSVOptions struct {
	// Delimiter separates cells; ' ' stands for any run of spaces and tabs.
	Delimiter byte
	// Decimal is the decimal mark, '.' or ','.
	Decimal byte
	// Header says whether a row of column names comes before the numbers.
	Header *bool
	// Skip is the number of lines at the top that are left out.
	Skip int
	// Columns are those to read, in their order and with commas between them:
	// names from the header, or numbers from 1 and ranges such as "2-4" and "2-".
	Columns string
	// NeedLineBreak refuses a file without one, for input that may have lost them on the way.
	NeedLineBreak bool
}

func (o *CSVOptions) columns() []string {
	if o.Columns == "" {
		return nil
	}
	return strings.SplitN(o.Columns, ",", maxColumnChoices+1)
}

// csvTable is a CSV file whose layout is known. It is always read as a matrix.
type csvTable struct {
	csvLayout
	text []byte
	// Set by measure:
	rows, cells int
	columns     columnChoice
	decimal     byte
	allBool     bool
}

func decodeCSV(text []byte, options *ReadOptions) (*Tensor, error) {
	table, err := openCSV(text, options.CSV)
	if err != nil {
		return nil, err
	}
	if err := table.measure(options.CSV); err != nil {
		return nil, err
	}
	dtype := options.DType
	if dtype == 0 {
		dtype = Float32
		if table.allBool {
			dtype = Bool
		}
	}
	shape := Shape{table.rows, table.columns.width()}
	if err := options.reserve(shape.Bytes(dtype)); err != nil {
		return nil, err
	}
	t := New(dtype, shape)
	return t, table.fill(t)
}

func openCSV(text []byte, options CSVOptions) (*csvTable, error) {
	if options.NeedLineBreak && !bytes.ContainsAny(text, "\r\n") {
		return nil, invalidf(`the content is not a JSON array or object (one number is {"data": 5}), and as CSV it has no line break`)
	}
	var sample []csvRow
	var declared byte
	for row := range csvRows(text, 1) {
		// Excel takes the delimiter from a first line such as "sep=;".
		if line := bytes.Trim(row.text, `"`); len(sample) == 0 && len(line) == len("sep=;") && bytes.HasPrefix(line, []byte("sep=")) {
			declared = line[len(line)-1]
		} else if row.number > options.Skip {
			sample = append(sample, row)
		}
		if len(sample) == csvSampleRows {
			break
		}
	}
	if options.Decimal == ',' && declared == 0 && guessDelimiter(sample) == ',' && !bytes.ContainsRune(text, '"') {
		declared = oneColumn
	}
	if options.Header == nil && slices.ContainsFunc(options.columns(), isColumnName) {
		options.Header = new(true)
	}
	layout, err := findLayout(sample, options, declared)
	return &csvTable{csvLayout: layout, text: text}, err
}

// names yields the header's cells, if there is one.
func (c *csvTable) names() iter.Seq2[int, []byte] {
	if c.header.number == 0 {
		return func(func(int, []byte) bool) {}
	}
	return c.header.cells(c.delimiter)
}

// measure counts the rows, chooses the columns, and finds the decimal mark.
func (c *csvTable) measure(options CSVOptions) error {
	var marks decimalEvidence
	firstEmpty, lastEmpty, blankRow, firstRow := true, true, 0, 0
	c.allBool = true
	for row := range csvRows(c.text, c.firstRow) {
		if c.rows == 0 {
			if err := c.chooseColumns(row, options.columns()); err != nil {
				return err
			}
			firstRow = row.number
		}
		cells, empty, startsEmpty, endsEmpty := 0, 0, false, false
		for index, cell := range row.cells(c.delimiter) {
			cells++
			endsEmpty = len(cell) == 0
			if endsEmpty {
				empty++
				startsEmpty = startsEmpty || index == 0
			} else if c.columns.place(index) >= 0 {
				marks.add(cell, row.number, index)
				c.allBool = c.allBool && (bytes.EqualFold(cell, []byte("true")) || bytes.EqualFold(cell, []byte("false")))
			}
		}
		switch {
		case empty == cells && !bytes.ContainsRune(row.text, '"'):
			// Spreadsheets leave such rows at the end; between others, one may be a row of missing values.
			if len(bytes.TrimSpace(row.text)) > 0 || c.delimiter == '\t' || c.cells == 1 {
				blankRow = cmp.Or(blankRow, row.number)
			}
			continue
		case blankRow != 0:
			return emptyCell(blankRow, 0, c.ifTitle(blankRow))
		case cells != c.cells:
			return invalidf("CSV row %d has %d cells, but row %d has %d: %.60q%s", row.number, cells, firstRow, c.cells, row.text, c.ifTitle(firstRow))
		case cells == 1 && row.blankAbove != 0: // which is how one column writes an empty cell
			return emptyCell(row.blankAbove, 0, c.ifTitle(row.blankAbove))
		}
		c.rows++
		firstEmpty, lastEmpty = firstEmpty && startsEmpty, lastEmpty && endsEmpty
	}
	if options.Columns == "" {
		c.dropMargins(firstEmpty, lastEmpty)
	}
	var err error
	c.decimal = options.Decimal
	if c.decimal == 0 {
		c.decimal, err = marks.decide(c.delimiter)
	}
	return err
}

// chooseColumns takes the width of the table from its first row.
func (c *csvTable) chooseColumns(first csvRow, choices []string) (err error) {
	s := summarize(first, c.delimiter)
	c.cells = s.cells
	if len(choices) == 0 || s.filled() == 0 {
		c.columns = columnChoice{{first: boolCount(c.hasIndex), end: c.cells}}
		return nil
	}
	c.columns, err = chooseColumns(choices, c.names(), c.cells)
	return err
}

// dropMargins leaves out an empty first or last column that has no name: a margin, or a delimiter that ends
// each line. Without a header only the last is dropped, and only after several, since one column needs no delimiter.
func (c *csvTable) dropMargins(firstEmpty, lastEmpty bool) {
	all, header := &c.columns[0], c.headerSummary
	if firstEmpty && header.firstEmpty {
		all.first = 1
	}
	unnamed := header.cells == c.cells && header.lastEmpty || header.cells == c.cells-1 || header.cells == 0 && c.cells > 2
	if lastEmpty && unnamed && all.end-all.first > 1 {
		all.end--
	}
}

// csvCell is a cell of the data, at an index in its row, that becomes an element of the tensor.
type csvCell struct {
	text           []byte
	row            csvRow
	index, element int
}

func (c *csvTable) chosenCells(yield func(*csvCell) bool) {
	var cell csvCell
	rows, width := 0, c.columns.width()
	for cell.row = range csvRows(c.text, c.firstRow) {
		if rows == c.rows {
			return
		}
		if len(bytes.TrimSpace(cell.row.text)) == 0 {
			continue
		}
		for cell.index, cell.text = range cell.row.cells(c.delimiter) {
			place := c.columns.place(cell.index)
			cell.element = rows*width + place
			if place >= 0 && !yield(&cell) {
				return
			}
		}
		rows++
	}
}

func (c *csvTable) parser() cellParser {
	return cellParser{decimal: c.decimal, spaced: c.delimiter != ','}
}

func (c *csvTable) fill(t *Tensor) error {
	parser := c.parser()
	for cell := range c.chosenCells {
		if !parser.parse(cell.text) {
			return c.badCell(cell)
		}
		bits, fits := numberBits(&parser.number, t.DType, true)
		if !fits {
			return invalidf("CSV row %d, column %d: %w", cell.row.number, cell.index+1, inQuery(numberMisfit(parser.number, t.DType, c.numbers)))
		}
		t.SetBits(cell.element, bits)
	}
	return nil
}

func (c *csvTable) numbers(yield func(*jsonscan.Number) bool) {
	parser := c.parser()
	for cell := range c.chosenCells {
		if parser.parse(cell.text) && !yield(&parser.number) {
			return
		}
	}
}

// ifTitle returns the way out for a row that was taken for data, and may not be.
func (c *csvTable) ifTitle(row int) string {
	if row > c.doubtful {
		return ""
	}
	return fmt.Sprintf("; if the data starts below row %d, give ?%s", c.doubtful, c.skip)
}

func emptyCell(row, index int, hint string) error {
	return invalidf("CSV row %d, column %d is empty; write NaN for a missing value%s", row, index+1, hint)
}

func (c *csvTable) badCell(cell *csvCell) error {
	var parser cellParser
	hint := c.ifTitle(cell.row.number)
	if cell.row.number == c.firstRow && c.header.number == 0 {
		hint = "; if the row is a header, give ?header=true"
	}
	if columns := c.suggestColumns(cell.row); columns != "" && cell.row.number > c.doubtful && cell.element < c.columns.width() { // in the first row
		hint += "; to leave the column out, give ?columns=" + columns
	}
	switch {
	case len(cell.text) == 0:
		return emptyCell(cell.row.number, cell.index, hint)
	case parser.parseEither(cell.text):
		hint = " with the decimal mark '" + string(c.decimal) + "' that the file is read with"
	}
	return invalidf("CSV row %d, column %d: %.40q is not a number%s", cell.row.number, cell.index+1, cell.text, hint)
}
