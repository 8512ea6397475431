package tasks

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sort"
	"strings"
	"unicode/utf8"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/text"
	"github.com/tensord/tensord/internal/transformer"
	"github.com/tensord/tensord/tensor"
)

// prompt returns the text of a named prompt, or of the default one.
func (m *Model) prompt(name string) (string, error) {
	prompt, known := m.Prompts[cmp.Or(name, m.DefaultPrompt)]
	if name != "" && !known {
		return "", invalidf("the model has no prompt %.60q; it has %.300q", name, slices.Sorted(maps.Keys(m.Prompts)))
	}
	return prompt, nil
}

// Prepare returns texts as the tokenizer is to see them: behind their prompt, and in lower case if the folder says so.
func (m *Model) Prepare(texts []text.Input, promptName string) ([]text.Input, error) {
	prompt, err := m.prompt(promptName)
	if err != nil {
		return nil, err
	}
	prepared := make([]text.Input, len(texts))
	for i, in := range texts {
		if !utf8.ValidString(in.Text) || !utf8.ValidString(in.Pair) {
			return nil, invalidf("input %d is not UTF-8", i)
		}
		in.Text = prompt + in.Text
		if m.lowerCase {
			in.Text, in.Pair = strings.ToLower(in.Text), strings.ToLower(in.Pair)
		}
		prepared[i] = in
	}
	return prepared, nil
}

func (m *Model) splitTexts(ctx context.Context, r *Request, result *Result, whole bool) ([]chunk, error) {
	texts, err := m.Prepare(r.Texts, r.PromptName)
	if err != nil {
		return nil, err
	}
	shortened, err := m.shortenPairs(texts, r.PairTokens)
	if err != nil {
		return nil, err
	}
	encodings, err := m.Tokenizer.EncodeAll(ctx, texts, text.Options{MaxTokens: m.MaxTokens, CutLeft: r.CutLeft})
	if err != nil {
		return nil, err
	}
	for i, e := range encodings {
		switch {
		case len(e.IDs) == 0:
			return nil, invalidf("input %d has no tokens", i)
		case e.Cut && r.Whole:
			return nil, invalidf("input %d is longer than the model's %d tokens; shorten it, or set truncate to true", i, m.MaxTokens)
		case e.Cut || shortened[i]:
			result.Truncated++
		}
		result.Tokens += len(e.IDs)
	}
	p := padding{encodings: encodings}
	p.types = ir.PortIndex(m.Graph.Inputs, transformer.TokenTypeIDs) >= 0 && slices.ContainsFunc(texts, func(in text.Input) bool { return in.IsPair })
	if ir.PortIndex(m.Graph.Inputs, transformer.PositionIDs) >= 0 && slices.ContainsFunc(encodings, func(e text.Encoding) bool { return m.Config.SkipsPositions(e.IDs) }) {
		for _, e := range encodings {
			p.positions = append(p.positions, m.Config.Positions(e.IDs))
		}
	}
	p.promptTokens, err = m.skippedTokens(r.PromptName)
	order := upTo(len(encodings))
	if whole {
		p.padded = m.paddedLength
		return []chunk{p.chunk(order)}, err
	}
	// Texts of like lengths go together, which spares padding where the scheduler cannot drop it.
	length := func(place int) int { return len(encodings[place].IDs) }
	slices.SortStableFunc(order, func(i, j int) int { return length(j) - length(i) })
	var chunks []chunk
	for len(order) > 0 {
		longest := length(order[0])
		rows, tokens := 1, longest
		for ; rows < len(order); rows++ {
			more := tokens + length(order[rows])
			if more > m.Limits.BatchTokens || (rows+1)*longest > 2*max(more, fewTokens) {
				break
			}
			tokens = more
		}
		places, rest := order[:rows], order[rows:]
		// A run costs as much when it is nearly full, so the longest text that fits takes what is left.
		room := m.Limits.BatchTokens - tokens
		if i := sort.Search(len(rest), func(i int) bool { return length(rest[i]) <= room }); i > 0 && i < len(rest) && (rows+1)*longest <= 2*tokens {
			places, rest = append(slices.Clone(places), rest[i]), slices.Delete(rest, i, i+1)
		}
		chunks, order = append(chunks, p.chunk(places)), rest
	}
	return chunks, err
}

// shortenPairs cuts each pair's second text to a number of tokens, unless that is 0, and returns which it has cut.
func (m *Model) shortenPairs(texts []text.Input, tokens int) (map[int]bool, error) {
	if tokens == 0 || tokens >= m.MaxTokens {
		return nil, nil
	}
	shortened := map[int]bool{}
	for i, in := range texts {
		e, err := m.Tokenizer.Encode(in.Pair, text.Options{NoSpecial: true, MaxTokens: tokens, Offsets: true})
		if err != nil {
			return nil, err
		} else if e.Cut {
			texts[i].Pair, shortened[i] = in.Pair[:e.Offsets[tokens-1].End], true
		}
	}
	return shortened, nil
}

// fewTokens is the padding that costs less than a further run.
const fewTokens = 256

// skippedTokens counts those at a text's start that pooling leaves out.
func (m *Model) skippedTokens(promptName string) (int, error) {
	prompt, err := m.prompt(promptName)
	if !m.skipsPrompt || prompt == "" {
		return 0, err
	}
	e, err := m.Tokenizer.Encode(prompt, text.Options{MaxTokens: m.MaxTokens, Offsets: true})
	if count := len(e.IDs); count > 0 && e.Special[count-1] {
		return count - 1, err
	}
	return len(e.IDs), err
}

// padding makes the graph's inputs of a request's texts.
type padding struct {
	encodings    []text.Encoding
	types        bool
	promptTokens int
	// positions is nil where they count up in all texts.
	positions [][]int32
	// padded, if set, gives the length of the rows for that of the longest text.
	padded func(tokens int) int
}

func (p *padding) chunk(places []int) chunk {
	c := chunk{places: places, lengths: make([]int, len(places))}
	for i, place := range places {
		c.lengths[i] = len(p.encodings[place].IDs)
	}
	longest := slices.Max(c.lengths)
	if p.padded != nil {
		longest = p.padded(longest)
	}
	c.bytes = 5 * 8 * len(places) * longest
	c.feed = func(context.Context) ([]engine.Input, error) {
		var inputs []engine.Input
		add := func(name string, value func(place, at int) int32) {
			t := tensor.New(tensor.Int64, tensor.Shape{len(places), longest})
			values := tensor.As[int64](t.Data)
			for i, place := range places {
				for at := range c.lengths[i] {
					values[i*longest+at] = int64(value(place, at))
				}
			}
			inputs = append(inputs, input(name, t))
		}
		add(transformer.InputIDs, func(place, at int) int32 { return p.encodings[place].IDs[at] })
		add(transformer.AttentionMask, func(int, int) int32 { return 1 })
		if p.types {
			add(transformer.TokenTypeIDs, func(place, at int) int32 { return p.encodings[place].TypeIDs[at] })
		}
		if p.positions != nil {
			add(transformer.PositionIDs, func(place, at int) int32 { return p.positions[place][at] })
		}
		if p.promptTokens > 0 {
			add(poolingMask, func(_, at int) int32 { return int32(min(at/p.promptTokens, 1)) })
		}
		return inputs, nil
	}
	return c
}
