package text

import (
	_ "embed"
	"strconv"
	"strings"
	"sync"
	"unicode"

	"golang.org/x/text/unicode/rangetable"
)

// The stages of Hugging Face's tokenizers follow several versions of Unicode, from 8 on. Go's own
// tables would give other ids, and new ones with each release of Go.
//
//go:embed unicode.txt
var unicodeTables string

// class is a set of a character's properties.
type class uint16

const (
	letter      class = 1 << iota // \p{L}
	number                        // \p{N}
	space                         // White_Space
	control                       // dropped by BERT
	accent                        // dropped by BERT after NFD
	combining                     // dropped by StripAccents
	punctuation                   // with all of ASCII's signs
	digit                         // split by Digits
	word                          // \w
	upper                         // has a lower case
	ideograph                     // spaced out by BERT
	normalized                    // in Unicode 9, which the normal forms follow
)

var (
	classes    [unicode.MaxRune + 1]class
	lowerCase  = map[rune]rune{}
	categories = map[string][][2]rune{} // ranges, by the name in \p{...}
)

func (c class) has(r rune) bool { return classes[r]&c != 0 }

func (c class) add(ranges ...[2]rune) {
	for _, span := range ranges {
		for r := span[0]; r <= span[1]; r++ {
			classes[r] |= c
		}
	}
}

// loadClasses fills the tables above, when the first tokenizer is read.
var loadClasses = sync.OnceFunc(func() {
	tables := map[string][][2]rune{}
	for line := range strings.Lines(unicodeTables) {
		if fields := strings.Fields(line); fields[0] != "#" {
			tables[fields[0]] = append(tables[fields[0]], parseRanges(fields[1:])...)
		}
	}
	for name, ranges := range tables {
		if len(name) <= 2 {
			categories[name] = ranges
		}
		if len(name) == 2 {
			categories["L"] = append(categories["L"], ranges...)
		}
	}
	letter.add(categories["L"]...)
	number.add(categories["N"]...)
	for name, c := range map[string]class{"control": control, "accent": accent, "combining": combining, "punctuation": punctuation, "digit": digit, "word": word} {
		c.add(tables[name]...)
	}
	for _, pair := range tables["lower"] {
		classes[pair[0]] |= upper
		lowerCase[pair[0]] = pair[1]
	}
	ideograph.add(parseRanges(strings.Fields("3400-4dbf 4e00-9fff f900-faff 20000-2a6df 2a700-2b81f 2b920-2ceaf 2f800-2fa1f"))...)
	rangetable.Visit(unicode.White_Space, func(r rune) { classes[r] |= space })
	rangetable.Visit(rangetable.Assigned("9.0.0"), func(r rune) { classes[r] |= normalized })
})

func parseRanges(words []string) (ranges [][2]rune) {
	for _, text := range words {
		first, last, isRange := strings.Cut(text, "-")
		if !isRange {
			last = first
		}
		low, _ := strconv.ParseInt(first, 16, 32)
		high, _ := strconv.ParseInt(last, 16, 32)
		ranges = append(ranges, [2]rune{rune(low), rune(high)})
	}
	return ranges
}
