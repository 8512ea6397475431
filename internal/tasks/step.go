package tasks

import (
	"context"
	"encoding/json"
	"math/bits"
	"slices"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/ops"
	"github.com/tensord/tensord/internal/picture"
	"github.com/tensord/tensord/internal/text"
	"github.com/tensord/tensord/tensor"
)

// Step returns a task as a step of a chain, but for the model that runs it. Its inputs make one padded batch.
func (m *Model) Step(name string, attrs ops.Attrs) (*engine.Task, error) {
	task := Task(name)
	if !m.Does(task) {
		return nil, invalidf("the model's task is %q, not %.40q", m.Task, name)
	}
	if task == Generate {
		return m.Completer.Step(attrs)
	}
	var promptName string
	for attr, value := range attrs {
		if attr != "prompt_name" || json.Unmarshal(value, &promptName) != nil {
			return nil, invalidf(`a task's only attr is the string "prompt_name", and the step has %.40q: %.40s`, attr, value)
		}
	}
	if _, err := m.prompt(promptName); err != nil {
		return nil, err
	}
	step := &engine.Task{Operands: []string{"inputs"}, Output: m.Graph.Outputs[0].Name, Row: tensor.Shape{m.Width}}
	if task == Rerank {
		step.Operands, step.Row = []string{"query", "texts"}, nil
	}
	step.Feed = func(ctx context.Context, operands []*tensor.Tensor, reserve func(int) error) ([]engine.Input, int, error) {
		r, err := m.ReadStrings(operands, m.TakesImages(), reserve)
		if err != nil {
			return nil, 0, err
		}
		r.PromptName = promptName
		return m.feedWhole(ctx, r, reserve)
	}
	return step, nil
}

func (m *Model) feedWhole(ctx context.Context, r *Request, reserve func(int) error) (inputs []engine.Input, truncated int, err error) {
	var counts Result
	chunks, err := m.split(ctx, r, &counts, true)
	if err != nil {
		return nil, 0, err
	}
	if err := reserve(chunks[0].bytes); err != nil {
		return nil, 0, err
	}
	inputs, err = chunks[0].feed(ctx)
	return inputs, counts.Truncated, err
}

// paddedLength rounds up to 16, 32, 48, 64, 96, 128, 192 and so on, since a chain has a plan for each length.
func (m *Model) paddedLength(tokens int) int {
	step := max(1<<bits.Len(uint(tokens-1))/4, 16)
	return max(min((tokens+step-1)/step*step, m.MaxTokens), tokens)
}

// ReadStrings returns the request for one tensor of strings, or for two that make pairs, of which the first may hold one for all.
// With images, a string may be an image's file, that in base64, or a data URI.
func (m *Model) ReadStrings(operands []*tensor.Tensor, images bool, reserve func(bytes int) error) (*Request, error) {
	first, last, pairs := operands[0], operands[len(operands)-1], len(operands) == 2
	if err := m.Limits.CheckInputs(last.Len()); err != nil {
		return nil, err
	}
	if first.Len() != 1 && !slices.Equal(first.Shape, last.Shape) {
		return nil, invalidf("texts of shape %v take one query, or one for each, but the queries have the shape %v", last.Shape, first.Shape)
	}
	if err := reserve(2 * (len(first.Data) + len(last.Data))); err != nil { // as strings, and with a prompt or decoded
		return nil, err
	}
	r := &Request{}
	if pairs {
		queries := first.Strings()
		for i, s := range last.Strings() {
			r.Texts = append(r.Texts, text.Input{Text: queries[i%len(queries)], Pair: s, IsPair: true})
		}
		return r, nil
	}
	for element := range last.Elements() {
		if images && picture.Starts(element) {
			r.Images = append(r.Images, element)
			continue
		}
		s := string(element)
		if !images || m.TakesText() && !picture.StartsText(s) {
			r.Texts = append(r.Texts, text.Input{Text: s})
			continue
		}
		file, err := picture.FromText(s)
		if err != nil {
			return nil, invalidf("the model takes images, and input %d %w", len(r.Images)+len(r.Texts), err)
		}
		r.Images = append(r.Images, file)
	}
	return r, nil
}
