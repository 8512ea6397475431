package tensor

import (
	"bytes"
	"cmp"
	"iter"
)

// Rows and cells are cut out of the text in place: encoding/csv would hold some
// forty bytes for each cell of a row, and a row can be as long as the file.

// csvRow is one record. Its number counts lines from 1, as an editor does.
type csvRow struct {
	text   []byte
	number int
	// blankAbove is the number of a blank line between this row and the one before, or 0.
	blankAbove int
}

// csvRows yields the rows that are neither blank nor a comment, from line number first on.
func csvRows(text []byte, first int) iter.Seq[csvRow] {
	return func(yield func(csvRow) bool) {
		blank := 0
		for number, rest := 1, text; len(rest) > 0; {
			end, breaks := endOfRow(rest)
			row := csvRow{rest[:end], number, blank}
			rest = rest[end+lineEndLength(rest[end:]):]
			number += 1 + breaks
			switch trimmed := bytes.Trim(row.text, " \x1a"); {
			case row.number < first || isComment(trimmed):
			case len(trimmed) == 0:
				blank = cmp.Or(blank, row.number)
			case !yield(row):
				return
			default:
				blank = 0
			}
		}
	}
}

// lineEndLength also knows the doubled CR that Python's csv module writes on Windows.
func lineEndLength(text []byte) int {
	for _, ending := range [...]string{"\n", "\r\n", "\r\r\n", "\r"} {
		if bytes.HasPrefix(text, []byte(ending)) {
			return len(ending)
		}
	}
	return 0
}

// isComment knows the "# " of numpy.savetxt, and leaves a spreadsheet's "#N/A" and a column named "#" alone.
func isComment(line []byte) bool {
	return bytes.HasPrefix(line, []byte("# ")) || bytes.HasPrefix(line, []byte("##")) && bytes.ContainsRune(line, ' ') || string(line) == "#"
}

// endOfRow returns the position of the line break that ends the first row, and how many it passed inside quotes.
func endOfRow(text []byte) (end, breaks int) {
	for ; end < len(text); end++ {
		c := text[end]
		if c > '"' {
			continue
		}
		if c == '\n' || c == '\r' {
			break
		}
		if c == '"' && (end == 0 || bytes.IndexByte([]byte(csvDelimiters), text[end-1]) >= 0) {
			length := quotedLength(text[end:])
			breaks += bytes.Count(text[end:end+length], []byte("\n"))
			end += length - 1
		}
	}
	return end, breaks
}

// quotedLength returns the length of the quoted text at the start, or 1 if the quote is not closed soon.
func quotedLength(text []byte) int {
	const longest = 4096
	for i := 1; i < min(len(text), longest); i++ {
		if text[i] == '"' {
			i++
			if i == len(text) || text[i] != '"' {
				return i
			}
		}
	}
	return 1
}

// cells yields a row's cells with their index, without quotes and surrounding space.
// The delimiter ' ' stands for any run of spaces and tabs.
func (r csvRow) cells(delimiter byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		rest := r.text
		if delimiter == ' ' {
			rest = bytes.TrimRight(rest, " \t")
		}
		for index := 0; ; index++ {
			for len(rest) > 0 && (rest[0] == ' ' || rest[0] == '\t' && delimiter != '\t') {
				rest = rest[1:]
			}
			end := 0
			if len(rest) > 0 && rest[0] == '"' {
				end = quotedLength(rest)
			}
			for end < len(rest) && rest[end] != delimiter && (delimiter != ' ' || rest[end] != '\t') {
				end++
			}
			if !yield(index, trimCell(rest[:end])) || end == len(rest) {
				return
			}
			rest = rest[end+1:]
		}
	}
}

func trimCell(cell []byte) []byte {
	if len(cell) > 0 && cell[0] > '"' && cell[0] < 0x80 && cell[len(cell)-1] > '"' && cell[len(cell)-1] < 0x80 {
		return cell
	}
	cell = bytes.TrimSpace(cell)
	if len(cell) >= 2 && cell[0] == '"' && cell[len(cell)-1] == '"' {
		cell = bytes.TrimSpace(cell[1 : len(cell)-1])
	}
	return cell
}
