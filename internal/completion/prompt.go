package completion

import (
	"maps"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tensord/tensord/internal/jinja"
	"github.com/tensord/tensord/internal/text"
)

// Prompt is one of a chat, token ids and a text, in that order.
type Prompt struct {
	Messages []Message
	IDs      []int32
	Text     string
}

// Message is one turn of a chat. Name may be empty.
type Message struct{ Role, Content, Name string }

// Bytes returns about the memory that the prompt takes.
func (p *Prompt) Bytes() int {
	const perMessage = 256
	size := len(p.Text) + 4*len(p.IDs)
	for _, message := range p.Messages {
		size += perMessage + len(message.Content) + len(message.Name)
	}
	return size
}

// tokens returns a prompt's ids, which leave room for an answer.
func (m *Model) tokens(p *Prompt, variables map[string]any) ([]int32, error) {
	ids, cut := p.IDs, false
	if ids == nil {
		e, err := m.encode(p, variables)
		if err != nil {
			return nil, err
		}
		ids, cut = e.IDs, e.Cut
	}
	count := strconv.Itoa(len(ids))
	if cut {
		count = "over " + count
	}
	if cut || len(ids) >= m.Context {
		return nil, invalidf("the prompt has %s tokens, and the model's maximum context length is %d, with the answer; shorten it", count, m.Context)
	}
	return ids, nil
}

func (m *Model) encode(p *Prompt, variables map[string]any) (e text.Encoding, err error) {
	prompt := p.Text
	switch {
	case m.Tokenizer == nil:
		err = errNoTokenizer
	case p.Bytes() > text.MaxBytes:
		err = invalidf("the prompt is larger than the limit of %d MiB", text.MaxBytes>>20)
	case p.Messages != nil:
		prompt, err = m.render(p, variables)
	}
	if err != nil {
		return e, err
	} else if !utf8.ValidString(prompt) {
		return e, invalidf("the prompt is not UTF-8")
	}
	// A template writes the special tokens itself. Tokens are counted up to twice the context, for the error's sake.
	return m.Tokenizer.Encode(prompt, text.Options{NoSpecial: p.Messages != nil, MaxTokens: 2 * m.Context})
}

// render returns a chat as the model's template writes it.
func (m *Model) render(p *Prompt, given map[string]any) (string, error) {
	// This is enough for any chat, unless the template's work grows with the square of the messages. Then it is for a few hundred.
	const leastBudget, budgetPerByte = 8 << 20, 64
	if m.noChat != nil {
		return "", m.noChat
	}
	messages := make([]any, len(p.Messages))
	for i, message := range p.Messages {
		d := &jinja.Dict{}
		d.Set("role", message.Role)
		d.Set("content", message.Content)
		if message.Name != "" {
			d.Set("name", message.Name)
		}
		messages[i] = d
	}
	variables := map[string]any{"messages": messages, "add_generation_prompt": true, "tools": nil, "documents": nil, "strftime_now": jinja.Func(formatNow)}
	maps.Copy(variables, m.specialTokens)
	maps.Copy(variables, given)
	prompt, err := m.template.Render(variables, leastBudget+budgetPerByte*p.Bytes())
	return prompt, templateError(err)
}

// formatNow is strftime, for the directives that templates write a date with.
func formatNow(format string) string {
	now, pairs := time.Now(), []string{"%%", "%"}
	for pair := range strings.FieldsSeq("%Y=2006 %y=06 %m=01 %-m=1 %B=January %b=Jan %d=02 %-d=2 %A=Monday %a=Mon %H=15 %I=03 %M=04 %S=05 %p=PM") {
		directive, layout, _ := strings.Cut(pair, "=")
		pairs = append(pairs, directive, now.Format(layout))
	}
	return strings.NewReplacer(pairs...).Replace(format)
}
