package text

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// postProcessor puts special tokens around one text or two.
type postProcessor struct {
	single, pair []slot
	// trims says that offsets leave out a token's spaces, and keepsPrefix that the first token keeps one.
	trims, keepsPrefix bool
}

// slot is a special token, or the place of a text.
type slot struct {
	id, typeID int32
	text       int // 0, 1, or none
}

func (p *postProcessor) slots(pair bool) []slot {
	if pair {
		return p.pair
	}
	return p.single
}

func (c *stageConfig) postProcessor(size int) (*postProcessor, error) {
	p := &postProcessor{}
	if err := p.add(c); err != nil {
		return nil, err
	}
	if p.single == nil {
		p.single, p.pair = []slot{{text: 0}}, []slot{{text: 0}, {text: 1, typeID: 1}}
	}
	for _, s := range slices.Concat(p.single, p.pair) {
		if s.text == none && (s.id < 0 || int(s.id) >= size) {
			return nil, fmt.Errorf("post_processor adds the id %d, which is not in the vocabulary", s.id)
		}
	}
	return p, nil
}

func (p *postProcessor) add(c *stageConfig) error {
	if c == nil {
		return nil
	}
	switch c.Type {
	case "Sequence":
		for _, step := range c.Processors {
			if err := p.add(step); err != nil {
				return err
			}
		}
		return nil
	case "ByteLevel":
		p.trim(c)
		return nil
	}
	if p.single != nil {
		return errors.New("post_processor has two templates")
	}
	cls, sep := slot{id: int32(c.CLS), text: none}, slot{id: int32(c.SEP), text: none}
	p.single = []slot{cls, {text: 0}, sep}
	switch c.Type {
	case "BertProcessing":
		p.pair = []slot{cls, {text: 0}, sep, {text: 1, typeID: 1}, {id: sep.id, text: none, typeID: 1}}
	case "RobertaProcessing":
		p.trim(c)
		p.pair = []slot{cls, {text: 0}, sep, sep, {text: 1}, sep}
	case "TemplateProcessing":
		var singleErr, pairErr error
		p.single, singleErr = c.template(c.Single, "A")
		p.pair, pairErr = c.template(c.Pair, "AB")
		return errors.Join(singleErr, pairErr)
	default:
		return unsupported("post_processor", c.Type)
	}
	return nil
}

func (p *postProcessor) trim(c *stageConfig) {
	if orElse(c.TrimOffsets, true) {
		p.trims, p.keepsPrefix = true, orElse(c.AddPrefixSpace, true)
	}
}

func (c *stageConfig) template(items []templateItem, texts string) (slots []slot, err error) {
	var named []string
	for _, item := range items {
		if text := item.Sequence; text != nil {
			named = append(named, text.ID)
			slots = append(slots, slot{text: strings.Index(texts, text.ID), typeID: text.TypeID})
			continue
		}
		special, known := c.SpecialTokens[item.SpecialToken.ID]
		if !known {
			return nil, fmt.Errorf("a template's token %.50q is not among its special_tokens", item.SpecialToken.ID)
		}
		for _, id := range special.IDs {
			slots = append(slots, slot{id: id, typeID: item.SpecialToken.TypeID, text: none})
		}
	}
	slices.Sort(named)
	if !slices.Equal(named, strings.Split(texts, "")) {
		return nil, fmt.Errorf("a template has the texts %.20q, not each of %s once", named, texts)
	}
	return slots, nil
}

// spaces counts the white space at each end of a token, in which ByteLevel's Ġ counts too.
func spaces(token string) (leading, trailing int32) {
	isSpace := func(r rune) bool { return r == byteRunes[' '] || unicode.IsSpace(r) }
	count := func(rest string) int32 { return int32(utf8.RuneCountInString(token) - utf8.RuneCountInString(rest)) }
	return count(strings.TrimLeftFunc(token, isSpace)), count(strings.TrimRightFunc(token, isSpace))
}

// offsets returns the token's place in the text.
func (p *postProcessor) offsets(o origin, text string, first bool) Span {
	start, end := int(o.start), int(o.end)
	if p.keepsPrefix && o.leading == 1 && (first || start == 0) {
		o.leading = 0
	}
	for ; o.leading > 0 && start < end; o.leading-- {
		_, size := utf8.DecodeRuneInString(text[start:])
		start += size
	}
	for ; o.trailing > 0 && start < end; o.trailing-- {
		_, size := utf8.DecodeLastRuneInString(text[:end])
		end -= size
	}
	return Span{start, end}
}
