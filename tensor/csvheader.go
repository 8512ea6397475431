package tensor

import (
	"fmt"
	"slices"
	"strconv"
)

// countRowsAboveData counts the titles and the header.
func countRowsAboveData(rows []csvRow, summaries []rowSummary, delimiter byte, options CSVOptions) (int, error) {
	hasHeader := options.Header
	if hasHeader != nil && !*hasHeader {
		return 0, nil
	}
	titles := countTitleRows(summaries)
	if titles == len(rows) {
		return titles, nil
	}
	next := summaries[titles]
	switch {
	case next.firstEmpty && countsFromZero(rows[titles], delimiter):
		return titles + 1, nil
	case titles > 0 && (summaries[titles-1].namesAll(next) || summaries[titles-1].filled() > 1 && hasHeader != nil && next.cells != summaries[titles-1].cells):
		return titles, nil
	case hasHeader != nil:
		return titles + 1, nil
	case mayBeNames(rows[titles], rows[titles+1:], delimiter),
		options.Columns != "" && titles+1 < len(rows) && next.words > summaries[titles+1].labels: // in a column that is left out
		return 0, invalidf("CSV row %d, %.40q, is unlike the rows below it, and may be a header; say which with ?header=true or ?%s",
			rows[titles].number, rows[titles].text, asData(rows[titles], titles))
	}
	return titles, nil
}

// asData returns the options under which a row below so many titles is data.
func asData(row csvRow, titles int) string {
	if titles == 0 {
		return "header=false"
	}
	return fmt.Sprintf("header=false&skip=%d", row.number-1)
}

// mayBeNames reports whether a row with numbers looks like a header: its numbers are whole and rise or fall,
// as years and the names that pandas makes up do, and those below are of another kind.
func mayBeNames(row csvRow, below []csvRow, delimiter byte) bool {
	names, rest := countKinds([]csvRow{row}, delimiter), countKinds(below, delimiter)
	var whole []int
	for _, cell := range row.cells(delimiter) {
		if n, err := strconv.Atoi(string(cell)); err == nil && len(whole) < examinedCells {
			whole = append(whole, n)
		}
	}
	if len(whole) > 1 && whole[0] > whole[1] {
		slices.Reverse(whole)
	}
	switch {
	case len(whole) == 0 || len(whole) < names.numbers || rest.numbers == 0 || !slices.IsSorted(whole) || len(slices.Compact(whole)) < names.numbers:
		return false
	case names.years == names.numbers && rest.years == 0:
		return names.numbers > 1 || rest.fractions > 0 || names.others > 0
	case whole[0] == 0 && rest.fractions == rest.numbers:
		return true
	}
	return names.numbers > 1 && rest.fractions > max(2, rest.numbers/2)
}

// cellKinds counts cells. Fractions and years are numbers too.
type cellKinds struct{ numbers, fractions, years, others int }

func countKinds(rows []csvRow, delimiter byte) (kinds cellKinds) {
	var parser cellParser
	for _, row := range rows {
		for index, cell := range row.cells(delimiter) {
			if index == examinedCells {
				break
			}
			if !parser.parseEither(cell) {
				kinds.others++
				continue
			}
			n, err := strconv.Atoi(string(cell))
			kinds.numbers++
			kinds.fractions += boolCount(err != nil && !parser.number.Plain)
			kinds.years += boolCount(n >= 1900 && n <= 2100)
		}
	}
	return kinds
}

// countTitleRows counts the rows before the data: those of labels, and any that
// are no wider than a header below them, as "Year,2024" is.
func countTitleRows(rows []rowSummary) int {
	count, widest := 0, 0
	for i, row := range rows {
		filled := row.filled()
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
