package handlers

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tensord/tensord/internal/completion"
	"github.com/tensord/tensord/internal/generate"
	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/internal/runjson"
)

// The fields that ask for text. A socket's message may have those of both routes.
const (
	generateFields   = "model, n, stream, stream_options, logprobs, return_token_ids, device, strict, precision, " + completion.SettingFields
	chatFields       = "messages, max_completion_tokens, top_logprobs, reasoning_effort"
	completionFields = "prompt, echo"
	// ignoredFields are OpenAI's that have no bearing on the answer.
	ignoredFields = "user, store, metadata, service_tier, safety_identifier, prompt_cache_key, prompt_cache_retention, parallel_tool_calls"
)

const (
	toolCalls   = "tool calls"
	constrained = "constrained output"
	maxMessages = 10_000
)

// refusedFields has what each asks for, and after it the values that ask for nothing.
var refusedFields = map[string][]string{
	"tools": {toolCalls, "[]"}, "functions": {toolCalls, "[]"}, "tool_calls": {toolCalls, "[]"}, "tool_call_id": {toolCalls},
	"tool_choice": {toolCalls, `"none"`, `"auto"`}, "function_call": {toolCalls, `"none"`, `"auto"`},
	"response_format": {constrained, `{"type":"text"}`}, "structured_outputs": {constrained}, "grammar": {constrained}, "json_schema": {constrained},
	"guided_json": {constrained}, "guided_regex": {constrained}, "guided_choice": {constrained}, "guided_grammar": {constrained},
	"min_p": {"min_p", "0", "0.0"}, "best_of": {"picking the best of several answers", "1"}, "suffix": {"filling in the middle", `""`},
	"modalities": {"output other than text", `["text"]`},
}

func unsupported(what string) error { return fmt.Errorf("tensord does not support %s", what) }

// readFields is Scanner.Fields that also skips the ignored ones, and refuses by name what is not supported.
func readFields(s *jsonscan.Scanner, known, ignored string, read func(field string) error) error {
	among := func(fields, field string) bool { return slices.Contains(strings.Split(fields, ", "), field) }
	return s.Object(func(field string) error {
		switch refused := refusedFields[field]; {
		case s.Null():
			return nil
		case refused != nil:
			raw, err := s.Raw()
			if err == nil && (len(raw) > 100 || !slices.Contains(refused[1:], strings.Join(strings.Fields(string(raw)), ""))) {
				return unsupported(refused[0])
			}
			return err
		case among(known, field):
			return read(field)
		case among(ignored, field):
			return s.Skip()
		}
		return jsonscan.UnknownField(known)
	})
}

// generateBody is a request for text.
type generateBody struct {
	completion.Request
	given runjson.Given
	model string
	// effort is a variable of the chat template.
	effort string

	chat, stream, withUsage, withIDs, echo bool
}

func (b *generateBody) decode(s *jsonscan.Scanner, fields, ignored string) error {
	if err := readFields(s, fields+", "+generateFields, ignored, func(field string) error { return b.decodeField(s, field) }); err != nil {
		return err
	}
	switch {
	case b.Prompts == nil:
		return fmt.Errorf("the request needs %q", strings.Split(fields, ", ")[0])
	case b.TopLogprobs > 0 && !b.Logprobs:
		return errors.New(`"top_logprobs" needs "logprobs": true`)
	case b.echo && (b.Logprobs || b.chat || b.Prompts[0].IDs != nil):
		return unsupported(`"echo" with logprobs, messages or token ids`)
	case b.effort != "" && b.TemplateVariables == nil:
		b.TemplateVariables = map[string]any{"reasoning_effort": b.effort}
	case b.effort != "":
		b.TemplateVariables["reasoning_effort"] = b.effort
	}
	if !b.chat {
		const usualTokens = 16 // OpenAI's
		b.MaxTokens = cmp.Or(b.MaxTokens, usualTokens)
	}
	return nil
}

func (b *generateBody) decodeField(s *jsonscan.Scanner, field string) (err error) {
	switch field {
	case "model":
		var model string
		model, err = s.Text()
		b.model = cmp.Or(b.model, model) // the URL's wins
	case "messages", "prompt":
		if b.Prompts != nil {
			return errors.New(`a request has "messages" or "prompt", not both`)
		} else if field == "prompt" {
			return b.decodePrompts(s)
		}
		return b.decodeMessages(s)
	case "n":
		b.N, err = completion.ReadInt(s, 1, completion.MaxChoices)
	case "stream":
		b.stream, err = s.Bool()
	case "stream_options":
		return readFields(s, "include_usage", "include_obfuscation", func(string) (err error) {
			b.withUsage, err = s.Bool()
			return err
		})
	case "logprobs", "top_logprobs":
		if next := s.Peek(); field == "logprobs" && (next == 't' || next == 'f') {
			b.Logprobs, err = s.Bool()
			return err
		}
		b.Logprobs = b.Logprobs || field == "logprobs"
		b.TopLogprobs, err = completion.ReadInt(s, 0, generate.MaxTopLogprobs)
	case "return_token_ids":
		b.withIDs, err = s.Bool()
	case "echo":
		b.echo, err = s.Bool()
	case "reasoning_effort":
		b.effort, err = s.Text()
	case "device", "strict", "precision":
		return (&runjson.Decoder{Scanner: s}).Option(field, &b.given)
	case "max_completion_tokens":
		return b.Decode(s, "max_tokens")
	default:
		return b.Decode(s, field)
	}
	return err
}

// decodePrompts reads "a", ["a", "b"], [1, 2] or [[1, 2], [3]].
func (b *generateBody) decodePrompts(s *jsonscan.Scanner) error {
	one := func() (err error) {
		var p completion.Prompt
		if len(b.Prompts) == completion.MaxChoices {
			return fmt.Errorf("a request has at most %d prompts", completion.MaxChoices)
		}
		if s.Peek() == '[' {
			p.IDs = []int32{}
			err = s.Array(func() error {
				id, err := completion.ReadInt(s, 0, 1<<31-1)
				p.IDs = append(p.IDs, int32(id))
				return err
			})
		} else {
			p.Text, err = s.Text()
		}
		b.Prompts = append(b.Prompts, p)
		return err
	}
	if s.Peek() == '[' {
		if first := jsonscan.New(s.Rest()[1:], 0).Peek(); first == '"' || first == '[' {
			return s.Array(one)
		}
	}
	return one()
}

func (b *generateBody) decodeMessages(s *jsonscan.Scanner) error {
	var messages []completion.Message
	err := s.Array(func() error {
		if len(messages) == maxMessages {
			return fmt.Errorf("a chat has at most %d messages", maxMessages)
		}
		message, err := decodeMessage(s)
		messages = append(messages, message)
		return err
	})
	if messages != nil {
		b.chat, b.Prompts = true, []completion.Prompt{{Messages: messages}}
	}
	return err
}

func decodeMessage(s *jsonscan.Scanner) (m completion.Message, err error) {
	// Clients send an answer's message back whole.
	err = readFields(s, "role, content, name", "refusal, annotations", func(field string) (err error) {
		switch field {
		case "role":
			m.Role, err = s.Text()
		case "name":
			m.Name, err = s.Text()
		default:
			m.Content, err = decodeContent(s)
		}
		return err
	})
	switch m.Role {
	case "system", "user", "assistant":
	case "developer":
		m.Role = "system"
	case "tool", "function":
		err = unsupported(toolCalls)
	default:
		err = firstError(err, fmt.Errorf(`a message's "role" is system, developer, user or assistant, not %.40q`, m.Role))
	}
	return m, err
}

// decodeContent reads a text, or parts of one, which become its lines.
func decodeContent(s *jsonscan.Scanner) (string, error) {
	if s.Peek() != '[' {
		return s.Text()
	}
	var content []byte
	err := s.Array(func() error {
		return s.Object(func(field string) error {
			if field != "type" && field != "text" {
				return unsupported("content other than text")
			}
			text, err := s.Text()
			if field == "text" {
				content = append(append(content, '\n'), text...)
			} else if err == nil && text != "text" {
				return unsupported("content other than text")
			}
			return err
		})
	})
	return string(content[min(len(content), 1):]), err
}
