package tensor

import (
	"cmp"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// maxColumnChoices bounds CSVOptions.Columns. A range counts as one.
const maxColumnChoices = 4096

// span takes the file's columns from first up to end, and puts them in the tensor from column at on.
type span struct{ first, end, at int }

// columnChoice is spans that do not overlap, in the file's order.
type columnChoice []span

func (spans columnChoice) width() (width int) {
	for _, s := range spans {
		width += s.end - s.first
	}
	return width
}

// place returns the tensor's column for one of the file's, or -1.
func (spans columnChoice) place(index int) int {
	for len(spans) > 1 {
		if half := len(spans) / 2; index < spans[half].first {
			spans = spans[:half]
		} else {
			spans = spans[half:]
		}
	}
	if s := spans[0]; index >= s.first && index < s.end {
		return s.at + index - s.first
	}
	return -1
}

var columnRange = regexp.MustCompile(`^(\d{1,9})(-(\d{0,9}))?$`)

func isColumnName(choice string) bool { return !columnRange.MatchString(choice) }

// chooseColumns resolves CSVOptions.Columns for a file of so many columns. A name wins over a number.
func chooseColumns(choices []string, names iter.Seq2[int, []byte], columns int) (columnChoice, error) {
	if len(choices) > maxColumnChoices {
		return nil, invalidf("?columns= lists more than %d; use ranges such as 2-100", maxColumnChoices)
	}
	const absent, repeated = -1, -2
	named := map[string]int{}
	for _, choice := range choices {
		named[choice] = absent
	}
	for index, name := range names {
		switch was, wanted := named[string(name)]; {
		case wanted && was == absent:
			named[string(name)] = index
		case wanted:
			named[string(name)] = repeated
		}
	}
	var spans columnChoice
	at := 0
	for _, choice := range choices {
		s := span{named[choice], named[choice] + 1, at}
		if s.first == repeated {
			return nil, invalidf("?columns=: several columns are named %.40q; choose by number, from 1", choice)
		}
		if match := columnRange.FindStringSubmatch(choice); s.first == absent && match != nil {
			s.end, _ = strconv.Atoi(match[1])
			s.first = s.end - 1
			if match[2] != "" {
				s.end, _ = strconv.Atoi(cmp.Or(match[3], strconv.Itoa(columns)))
			}
		}
		if s.first < 0 || s.first >= s.end || s.end > columns {
			return nil, invalidf("?columns=: the CSV has no column %.40q; give names from its header, or numbers and ranges within 1-%d", choice, columns)
		}
		spans, at = append(spans, s), at+s.end-s.first
	}
	slices.SortFunc(spans, func(a, b span) int { return a.first - b.first })
	for i, s := range spans {
		if i > 0 && s.first < spans[i-1].end {
			return nil, invalidf("?columns= takes column %d twice", s.first+1)
		}
	}
	return spans, nil
}

var plainName = regexp.MustCompile(`^[A-Za-z][\w.]{0,30}$`)

// suggestColumns returns a value of ?columns= that takes the chosen columns in which a row has numbers, or "".
func (c *csvTable) suggestColumns(row csvRow) string {
	const most = 8
	var parser cellParser
	var spans columnChoice
	for index, cell := range row.cells(c.delimiter) {
		switch last := len(spans) - 1; {
		case c.columns.place(index) < 0 || !parser.parseEither(cell):
		case last >= 0 && spans[last].end == index:
			spans[last].end++
		case len(spans) == most:
			return "…"
		default:
			spans = append(spans, span{first: index, end: index + 1})
		}
	}
	var ranges, names []string
	for _, s := range spans {
		ranges = append(ranges, fmt.Sprintf("%d-%d", s.first+1, s.end)) // a lone number could be a name
	}
	if len(spans) > 0 && spans.width() <= most {
		for index, name := range c.names() {
			if spans.place(index) >= 0 && plainName.Match(name) {
				names = append(names, string(name))
			}
		}
		if _, err := chooseColumns(names, c.names(), c.cells); err == nil && len(names) == spans.width() {
			return strings.Join(names, ",")
		}
	}
	return strings.Join(ranges, ",")
}
