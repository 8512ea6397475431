package tensor

import (
	"bytes"
	"iter"
)

// CSVOptions override what is otherwise found out from a CSV file.
type CSVOptions struct {
	// Delimiter separates cells; ' ' stands for any run of spaces and tabs.
	Delimiter byte
	// Decimal is the decimal mark, '.' or ','.
	Decimal byte
	// Header says whether a row of column names comes before the numbers.
	Header *bool
	// NeedLineBreak refuses a file without one, for input that may have lost them on the way.
	NeedLineBreak bool
}

// csvTable is a CSV file whose layout is known. It is always read as a matrix.
type csvTable struct {
	csvLayout
	text []byte
	// Set by measure:
	rows, cells int
	skipFirst   bool
	skipLast    bool
	decimal     byte
	allBool     bool
}

func decodeCSV(text []byte, options *ReadOptions) (*Tensor, error) {
	table, err := openCSV(text, options.CSV)
	if err != nil {
		return nil, err
	}
	if err := table.measure(options.CSV.Decimal); err != nil {
		return nil, err
	}
	dtype := options.DType
	if dtype == 0 {
		dtype = Float32
		if table.allBool {
			dtype = Bool
		}
	}
	shape := Shape{table.rows, table.cells - boolCount(table.skipFirst) - boolCount(table.skipLast)}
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
	table := &csvTable{text: text}
	var sample []csvRow
	for row := range csvRows(text, 1) {
		// Excel takes the delimiter from a first line such as "sep=;".
		if line := bytes.Trim(row.text, `"`); len(sample) == 0 && len(line) == len("sep=;") && bytes.HasPrefix(line, []byte("sep=")) {
			if options.Delimiter == 0 {
				options.Delimiter = line[len(line)-1]
			}
			continue
		}
		if sample = append(sample, row); len(sample) == csvSampleRows {
			break
		}
	}
	if options.Decimal == ',' && options.Delimiter == 0 && guessDelimiter(sample) == ',' && !bytes.ContainsRune(text, '"') {
		options.Delimiter = ';' // one column
	}
	var err error
	table.csvLayout, err = findLayout(sample, options)
	return table, err
}

func (c *csvTable) dataRows() iter.Seq[csvRow] {
	return func(yield func(csvRow) bool) {
		for row := range csvRows(c.text, 1) {
			if row.number >= c.firstRow && !yield(row) {
				return
			}
		}
	}
}

// measure counts rows and columns, and finds the decimal mark.
func (c *csvTable) measure(decimal byte) error {
	var marks decimalEvidence
	firstEmpty, lastEmpty, blankRow := true, true, 0
	c.allBool = true
	for row := range c.dataRows() {
		cells, empty, startsEmpty, endsEmpty := 0, 0, false, false
		for index, cell := range row.cells(c.delimiter) {
			cells++
			if endsEmpty = len(cell) == 0; endsEmpty {
				empty++
				startsEmpty = startsEmpty || index == 0
			} else if index > 0 || !c.hasIndex {
				marks.add(cell, row.number, index)
				c.allBool = c.allBool && (bytes.EqualFold(cell, []byte("true")) || bytes.EqualFold(cell, []byte("false")))
			}
		}
		switch {
		case empty == cells && !bytes.ContainsRune(row.text, '"'):
			// Spreadsheets leave such rows at the end; between others, one may be a row of missing values.
			if blankRow == 0 && len(bytes.TrimSpace(row.text)) > 0 || blankRow == 0 && c.delimiter == '\t' {
				blankRow = row.number
			}
			continue
		case blankRow != 0:
			return emptyCell(blankRow, 0)
		case c.rows > 0 && cells != c.cells:
			return invalidf("CSV row %d has %d cells, but row %d has %d: %.60q", row.number, cells, c.firstRow, c.cells, row.text)
		}
		c.rows, c.cells = c.rows+1, cells
		firstEmpty, lastEmpty = firstEmpty && startsEmpty, lastEmpty && endsEmpty
	}
	// An empty column that the header gives no name is a margin, or a delimiter that
	// ends each line. With no header it may be missing values, and is an error.
	named := c.header.cells == c.cells
	c.skipFirst = c.hasIndex || firstEmpty && named && c.header.firstEmpty
	c.skipLast = lastEmpty && (named && c.header.lastEmpty || c.header.cells == c.cells-1) && c.cells > 1+boolCount(c.skipFirst)
	var err error
	c.decimal = decimal
	if decimal == 0 {
		c.decimal, err = marks.decide(c.delimiter)
	}
	return err
}

func (c *csvTable) fill(t *Tensor) error {
	parser := cellParser{decimal: c.decimal}
	next, all := 0, t.Len()
	for row := range c.dataRows() {
		if next == all {
			break
		}
		if len(bytes.TrimSpace(row.text)) == 0 {
			continue
		}
		for index, cell := range row.cells(c.delimiter) {
			if index == 0 && c.skipFirst || index == c.cells-1 && c.skipLast {
				continue
			}
			if !parser.parse(cell) {
				return c.badCell(cell, row.number, index)
			}
			bits, fits := numberBits(&parser.number, t.DType, true)
			if !fits {
				return invalidf("CSV row %d, column %d: %w", row.number, index+1, numberMisfit(&parser.number, t.DType))
			}
			t.SetBits(next, bits)
			next++
		}
	}
	return nil
}

func emptyCell(row, index int) error {
	return invalidf("CSV row %d, column %d is empty; write NaN for a missing value", row, index+1)
}

func (c *csvTable) badCell(cell []byte, row, index int) error {
	var parser cellParser
	hint := ""
	switch {
	case len(cell) == 0:
		return emptyCell(row, index)
	case parser.parseEither(cell):
		hint = " with the decimal mark '" + string(c.decimal) + "' that the file is read with"
	case row == c.firstRow && c.header.cells == 0:
		hint = "; if the row is a header, give ?header=true"
	}
	return invalidf("CSV row %d, column %d: %.40q is not a number%s", row, index+1, cell, hint)
}

// decimalEvidence gathers what the cells say about the decimal mark.
type decimalEvidence struct {
	certain byte
	// doubtful is the first cell like 1,234 or 1.234, whose mark may separate thousands.
	doubtful    []byte
	row, column int
}

func (e *decimalEvidence) add(cell []byte, row, index int) {
	if e.certain != 0 || bytes.IndexByte(cell, '.') < 0 && bytes.IndexByte(cell, ',') < 0 {
		return
	}
	if e.doubtful != nil && hasOneGroup(cell) {
		return
	}
	point, comma := cellParser{decimal: '.'}, cellParser{decimal: ','}
	switch asPoint, asComma := point.parse(cell), comma.parse(cell); {
	case asPoint && asComma && e.doubtful == nil:
		e.doubtful, e.row, e.column = cell, row, index+1
	case asPoint && !asComma:
		e.certain = '.'
	case asComma && !asPoint:
		e.certain = ','
	}
}

// hasOneGroup is a quick test for the usual doubtful cell, which a file with three decimals is full of.
func hasOneGroup(cell []byte) bool {
	cell = bytes.TrimPrefix(cell, []byte("-"))
	mark := len(cell) - 4
	return mark >= 1 && mark <= 3 && cell[0] != '0' && allDigits(cell[:mark]) && allDigits(cell[mark+1:])
}

// decide settles doubtful cells by the delimiter, if their mark is the decimal mark that usually goes with it.
func (e *decimalEvidence) decide(delimiter byte) (byte, error) {
	usual := byte('.')
	if delimiter == ';' {
		usual = ','
	}
	switch {
	case e.certain != 0:
		return e.certain, nil
	case e.doubtful == nil:
		return '.', nil
	case bytes.IndexByte(e.doubtful, usual) >= 0:
		return usual, nil
	}
	return 0, invalidf("CSV row %d, column %d: %q may have a decimal mark or a thousands separator; give ?decimal=point or ?decimal=comma",
		e.row, e.column, e.doubtful)
}
