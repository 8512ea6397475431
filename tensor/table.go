package tensor

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/tensord/tensord/internal/jsonscan"
)

// Table is named columns whose cells are still text. A model's inputs say which are numbers.
type Table struct {
	Names []string
	Rows  int

	cells [][]byte // row by row
	// lines holds each row's line in a CSV file, and is nil for JSON records.
	lines     []int
	delimiter byte
}

// bytesPerCell is what a Table takes for one, with room to grow.
const bytesPerCell = 48

// ReadCSVTable reads UTF-8 text whose first row names the columns. reserve counts the table's memory.
func ReadCSVTable(text []byte, reserve func(bytes int) error) (*Table, error) {
	t := &Table{lines: []int{}}
	for row := range csvRows(text, 1) {
		if t.Names == nil {
			t.readHeader(row)
			continue
		}
		if len(t.Names) == 1 && row.blankAbove > 0 {
			return nil, invalidf(`CSV row %d is blank; write "" for a missing value`, row.blankAbove)
		}
		if err := reserve(bytesPerCell * len(t.Names)); err != nil {
			return nil, err
		}
		count := 0
		for _, cell := range row.cells(t.delimiter) {
			count++
			if count <= len(t.Names) {
				t.cells = append(t.cells, cell)
			}
		}
		if count != len(t.Names) {
			return nil, invalidf("CSV row %d has %d cells, and the header has %d", row.number, count, len(t.Names))
		}
		t.Rows, t.lines = t.Rows+1, append(t.lines, row.number)
	}
	if t.Rows == 0 {
		return nil, invalidf("the CSV needs a header and a row below it; curl drops line breaks unless the file goes with --data-binary")
	}
	return t, nil
}

// maxTableColumns bounds the names that are read before any memory is counted.
const maxTableColumns = 100_000

// readHeader takes the delimiter that divides it most, unless Excel's line "sep=;" has named one.
func (t *Table) readHeader(row csvRow) {
	if line := bytes.Trim(row.text, `"`); len(line) == len("sep=;") && bytes.HasPrefix(line, []byte("sep=")) {
		t.delimiter = line[len(line)-1]
		return
	}
	delimiters := []byte(",;\t|")
	if t.delimiter != 0 {
		delimiters = []byte{t.delimiter}
	}
	for _, delimiter := range delimiters {
		var names []string
		for index, cell := range row.cells(delimiter) {
			if index < maxTableColumns {
				names = append(names, string(unquoted(cell)))
			}
		}
		if len(names) > len(t.Names) {
			t.Names, t.delimiter = names, delimiter
		}
	}
}

func unquoted(cell []byte) []byte { return bytes.ReplaceAll(cell, []byte(`""`), []byte(`"`)) }

// ReadRecords reads a JSON list of objects that all have the same fields. A null is an empty cell.
func ReadRecords(s *jsonscan.Scanner, reserve func(bytes int) error) (*Table, error) {
	t, places := &Table{}, map[string]int{}
	err := s.Array(func() error {
		row := make([][]byte, len(t.Names))
		err := s.Object(func(name string) (err error) {
			if _, known := places[name]; !known && t.Rows == 0 && len(row) < maxTableColumns {
				places[name], t.Names, row = len(row), append(t.Names, name), append(row, nil)
			} else if !known {
				return errors.New("the first record has no such column")
			}
			row[places[name]], err = readCell(s)
			return err
		})
		if at := slices.IndexFunc(row, func(cell []byte) bool { return cell == nil }); at >= 0 && err == nil {
			err = fmt.Errorf("the column %.100q is missing; send null for a missing value", t.Names[at])
		}
		if err != nil {
			return err
		}
		t.Rows, t.cells = t.Rows+1, append(t.cells, row...)
		return reserve(bytesPerCell * len(row))
	})
	if err == nil && t.Rows == 0 {
		err = errors.New("there is no record")
	}
	return t, err
}

func readCell(s *jsonscan.Scanner) ([]byte, error) {
	switch next := s.Peek(); {
	case next == '[' || next == '{':
		return nil, errors.New("expected a number, a string, true, false or null")
	case next == '"':
		text, err := s.Text()
		return append([]byte{}, text...), err
	case s.Null():
		return []byte{}, nil
	}
	return s.Raw()
}

// Tensor returns some columns, by their indices, as a matrix. A cell without a value is NaN among floats.
func (t *Table) Tensor(dtype DType, columns []int) (*Tensor, error) {
	shape := Shape{t.Rows, len(columns)}
	cellAt := func(i int) []byte { return t.cells[i/len(columns)*len(t.Names)+columns[i%len(columns)]] }
	if dtype == String {
		texts := &Tensor{DType: String, Shape: shape}
		for i := range shape.Elements() {
			cell := cellAt(i)
			if t.lines != nil {
				cell = unquoted(cell)
			}
			texts.Data = AppendString(texts.Data, cell)
		}
		return texts, nil
	}
	parser := cellParser{decimal: '.'}
	if t.lines != nil {
		var evidence decimalEvidence
		for i := range shape.Elements() {
			evidence.add(cellAt(i), t.lines[i/len(columns)], columns[i%len(columns)])
		}
		var err error
		parser.decimal, err = evidence.decide(t.delimiter)
		if err != nil {
			return nil, err
		}
	}
	numbers := New(dtype, shape)
	for i := range shape.Elements() {
		if cell := cellAt(i); !numbers.setCell(i, cell, &parser) {
			return nil, invalidf("%s, column %.100q: %.40q is no %v", t.rowName(i/len(columns)), t.Names[columns[i%len(columns)]], cell, dtype)
		}
	}
	return numbers, nil
}

func (t *Table) rowName(row int) string {
	if t.lines == nil {
		return fmt.Sprint("record ", row)
	}
	return fmt.Sprint("CSV row ", t.lines[row])
}

// setCell reports whether an element can hold what the cell says.
func (t *Tensor) setCell(i int, cell []byte, parser *cellParser) bool {
	if !parser.parse(cell) {
		t.SetFloat(i, math.NaN())
		word := strings.ToLower(strings.TrimPrefix(string(cell), "#"))
		return t.DType.IsFloat() && (word == "" || slices.Contains(missingValues, word))
	}
	text := string(parser.respell(cell))
	if whole, err := strconv.ParseInt(text, 10, 64); err == nil && !t.DType.IsFloat() {
		t.SetInt(i, whole)
		return t.Int(i) == whole && (whole >= 0 || t.DType.IsSigned())
	}
	value, err := strconv.ParseFloat(text, 64)
	t.SetFloat(i, value)
	if t.DType.IsFloat() {
		return err == nil && math.IsInf(t.Float(i), 0) == math.IsInf(value, 0)
	}
	return err == nil && t.Float(i) == value
}
