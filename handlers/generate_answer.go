package handlers

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/tensord/tensord/internal/completion"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/service"
	"github.com/tensord/tensord/internal/text"
)

// generation writes the answer to a request for text in OpenAI's JSON, whole or as chunks, for any transport.
type generation struct {
	*generateBody
	scope   *service.Scope
	version *models.Version
	// open is called before the first chunk, and send with each. A chunk lacks its closing brace.
	open func() error
	send func(chunk []byte) error

	// head is what the answer and each chunk start with, up to their first choice.
	head, chunk []byte
	// begun marks the choices that have had a chunk.
	begun []bool
}

// run generates, and returns the whole answer or else the chunk with the usage, without its closing brace. id is JSON.
func (g *generation) run(id []byte) ([]byte, error) {
	object := "text_completion"
	if g.chat && g.stream {
		object = "chat.completion.chunk"
	} else if g.chat {
		object = "chat.completion"
	}
	g.head = fmt.Appendf(nil, `{"id":%s,"object":%q,"created":%d,"model":%s,"choices":[`, id, object, g.scope.Start.Unix(), jsonscan.AppendString(nil, g.version.Model.Name))
	g.withIDs = g.withIDs || g.tokenizer() == nil
	whole := &completion.Whole{Reserve: g.scope.Reserve}
	var listener completion.Listener = whole
	if g.stream {
		listener = g
	}
	result, err := g.scope.Generate(g.version, &g.given, &g.Request, listener)
	if err != nil {
		return nil, err
	}
	out := slices.Clone(g.head)
	for i, choice := range whole.Choices() {
		out = g.appendChoice(appendComma(out, i), &choice, true)
	}
	const usage = `],"usage":{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d,"prompt_tokens_details":{"cached_tokens":%d}}`
	return fmt.Appendf(out, usage, result.PromptTokens, result.AnswerTokens, result.PromptTokens+result.AnswerTokens, result.CachedTokens), nil
}

func (g *generation) tokenizer() *text.Tokenizer { return g.version.Task.Tokenizer }

func (g *generation) Begin(report *engine.Report) error {
	g.scope.Report, g.begun = *report, make([]bool, g.Choices())
	err := g.open()
	// The accumulator of OpenAI's client needs a chat's choices to begin in their order.
	for i := 0; g.chat && i < len(g.begun) && err == nil; i++ {
		err = g.sendDelta(&completion.Delta{Choice: i})
	}
	return err
}

func (g *generation) Delta(d completion.Delta) error {
	if d.Text == "" && d.Finish == "" && (len(d.Tokens) == 0 || !g.Logprobs && !g.withIDs) {
		return nil
	}
	return g.sendDelta(&d)
}

func (g *generation) sendDelta(d *completion.Delta) error {
	g.chunk = append(g.appendChoice(append(g.chunk[:0], g.head...), d, !g.begun[d.Choice]), ']')
	g.begun[d.Choice] = true
	return g.send(g.chunk)
}

func (g *generation) appendChoice(out []byte, d *completion.Delta, first bool) []byte {
	out = strconv.AppendInt(append(out, `{"index":`...), int64(d.Choice), 10)
	prompt := &g.Prompts[d.Choice/max(g.N, 1)]
	switch {
	case !g.chat && first && g.echo:
		out = jsonscan.AppendString(append(out, `,"text":`...), prompt.Text+d.Text)
	case !g.chat:
		out = jsonscan.AppendString(append(out, `,"text":`...), d.Text)
	case !g.stream:
		out = append(jsonscan.AppendString(append(out, `,"message":{"role":"assistant","content":`...), d.Text), '}')
	case first:
		out = append(jsonscan.AppendString(append(out, `,"delta":{"role":"assistant","content":`...), d.Text), '}')
	default:
		out = append(jsonscan.AppendString(append(out, `,"delta":{"content":`...), d.Text), '}')
	}
	if g.withIDs {
		out = appendList(out, `,"token_ids":`, d.Tokens, func(out []byte, t completion.Token) []byte { return strconv.AppendInt(out, int64(t.ID), 10) })
	}
	switch out = append(out, `,"logprobs":`...); {
	case !g.Logprobs:
		out = append(out, "null"...)
	case g.chat:
		out = g.appendChatLogprobs(out, d.Tokens)
	default:
		out = g.appendTextLogprobs(out, d.Tokens)
	}
	if d.Finish == "" {
		return append(out, `,"finish_reason":null}`...)
	}
	return append(jsonscan.AppendString(append(out, `,"finish_reason":`...), string(d.Finish)), '}')
}

func (g *generation) appendChatLogprobs(out []byte, tokens []completion.Token) []byte {
	entry := func(out []byte, id int32, logprob float32) []byte {
		name, bytes := g.spell(id)
		out = appendLogprob(append(jsonscan.AppendString(append(out, `{"token":`...), name), `,"logprob":`...), logprob)
		return appendList(out, `,"bytes":`, bytes, func(out []byte, b byte) []byte { return strconv.AppendInt(out, int64(b), 10) })
	}
	return append(appendList(out, `{"content":`, tokens, func(out []byte, t completion.Token) []byte {
		out = append(entry(out, t.ID, t.Logprob), `,"top_logprobs":[`...)
		for i, other := range t.Top {
			out = append(entry(appendComma(out, i), other.ID, other.Logprob), '}')
		}
		return append(out, "]}"...)
	}), '}')
}

func (g *generation) appendTextLogprobs(out []byte, tokens []completion.Token) []byte {
	out = appendList(out, `{"tokens":`, tokens, func(out []byte, t completion.Token) []byte {
		name, _ := g.spell(t.ID)
		return jsonscan.AppendString(out, name)
	})
	out = appendList(out, `,"token_logprobs":`, tokens, func(out []byte, t completion.Token) []byte { return appendLogprob(out, t.Logprob) })
	out = appendList(out, `,"text_offset":`, tokens, func(out []byte, t completion.Token) []byte { return strconv.AppendInt(out, int64(t.Offset), 10) })
	return append(appendList(out, `,"top_logprobs":`, tokens, func(out []byte, t completion.Token) []byte {
		var names []string
		add := func(id int32, logprob float32) {
			if name, _ := g.spell(id); !slices.Contains(names, name) {
				out = appendLogprob(append(jsonscan.AppendString(appendComma(out, len(names)), name), ':'), logprob)
				names = append(names, name)
			}
		}
		out = append(out, '{')
		for _, other := range t.Top {
			add(other.ID, other.Logprob)
		}
		add(t.ID, t.Logprob) // OpenAI lists the chosen token too
		return append(out, '}')
	}), '}')
}

// spell returns a token's bytes, and a name for it that is valid text.
func (g *generation) spell(id int32) (name string, bytes []byte) {
	if g.tokenizer() != nil {
		bytes = g.tokenizer().Bytes(id)
	}
	if len(bytes) == 0 {
		return "token_id:" + strconv.Itoa(int(id)), nil
	} else if !utf8.Valid(bytes) {
		return "bytes:" + strings.ReplaceAll(fmt.Sprintf(" % x", bytes), " ", `\x`), bytes
	}
	return string(bytes), bytes
}

// appendLogprob writes OpenAI's -9999 for a token that cannot be, since JSON has no infinity.
func appendLogprob(out []byte, logprob float32) []byte {
	const least = -9999
	if math.IsNaN(float64(logprob)) {
		logprob = least
	}
	return appendNumbers(out, max(logprob, least))
}

func appendComma(out []byte, index int) []byte {
	if index > 0 {
		return append(out, ',')
	}
	return out
}

// appendList writes before, and then a JSON array.
func appendList[T any](out []byte, before string, items []T, appendItem func([]byte, T) []byte) []byte {
	out = append(append(out, before...), '[')
	for i, item := range items {
		out = appendItem(appendComma(out, i), item)
	}
	return append(out, ']')
}
