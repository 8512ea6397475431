// Package completion is the text around the token loop: chat templates and prompts before it,
// and decoding, stop strings and choices after it.
package completion

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/generate"
	"github.com/tensord/tensord/internal/jinja"
	"github.com/tensord/tensord/internal/text"
)

// Model is a decoder with what its folder says about generating. It is safe for concurrent use.
type Model struct {
	// Tokenizer is nil for a model that takes only token ids.
	Tokenizer *text.Tokenizer
	// Context is the most tokens of a prompt and its answer together.
	Context int
	// Generator is set by the caller of New, who also closes it.
	Generator *generate.Generator
	// OnToken is told the time since a choice's last token, or for its first since the request began. It is called concurrently.
	OnToken func(first bool, took time.Duration)

	promptTokens, cachedTokens, answerTokens atomic.Int64

	defaults Settings
	// ends are the tokens that end an answer.
	ends []int32
	// template is nil where noChat says why.
	template *jinja.Template
	noChat   error
	// specialTokens are the template's bos_token, eos_token and so on.
	specialTokens map[string]any
}

// ReadFile returns a file of the model's folder, or nil if there is none.
type ReadFile func(name string) ([]byte, error)

func (read ReadFile) json(name string, into any) error {
	data, err := read(name)
	if data == nil {
		return err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// New reads a folder's settings and its chat template. A template that cannot be read fails only chats.
func New(read ReadFile, tokenizer *text.Tokenizer, context, vocabulary int) (*Model, error) {
	m := &Model{Tokenizer: tokenizer, Context: context, OnToken: func(bool, time.Duration) {}}
	if err := cmp.Or(m.readDefaults(read), m.readTemplate(read)); err != nil {
		return nil, err
	}
	if name, isText := m.specialTokens["eos_token"].(string); isText && tokenizer != nil {
		if id, found := tokenizer.ID(name); found {
			m.ends = append(m.ends, id)
		}
	}
	m.ends = slices.DeleteFunc(m.ends, func(id int32) bool { return id < 0 || int(id) >= vocabulary })
	return m, nil
}

// Chats returns nil if the model takes messages, and else why it does not.
func (m *Model) Chats() error { return m.noChat }

// idList is one id, or a list of them.
type idList []int32

func (l *idList) UnmarshalJSON(data []byte) error {
	if data[0] != '[' && data[0] != 'n' {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	return json.Unmarshal(data, (*[]int32)(l))
}

const defaultsFile = "generation_config.json"

func (m *Model) readDefaults(read ReadFile) error {
	type ends struct {
		IDs idList `json:"eos_token_id"`
	}
	var network ends
	var exported struct{ Model ends }
	var given struct {
		ends
		Sample            *bool    `json:"do_sample"`
		Temperature       *float64 `json:"temperature"`
		TopP              *float64 `json:"top_p"`
		TopK              *int     `json:"top_k"`
		RepetitionPenalty *float64 `json:"repetition_penalty"`
		MaxTokens         int      `json:"max_new_tokens"`
	}
	err := cmp.Or(read.json("config.json", &network), read.json("genai_config.json", &exported), read.json(defaultsFile, &given))
	for _, ids := range []idList{network.IDs, exported.Model.IDs, given.IDs} {
		if ids != nil {
			m.ends = ids
		}
	}
	if given.Sample != nil && !*given.Sample {
		given.Temperature = new(0.0)
	}
	m.defaults = Settings{Temperature: given.Temperature, TopP: given.TopP, TopK: given.TopK, RepetitionPenalty: given.RepetitionPenalty, MaxTokens: max(given.MaxTokens, 0)}
	if wrong := m.defaults.check(); wrong != nil {
		return fmt.Errorf("%s: %w", defaultsFile, wrong)
	}
	return err
}

const templateFile = "chat_template.jinja"

func (m *Model) readTemplate(read ReadFile) error {
	config := map[string]any{}
	file, err := read(templateFile)
	if err := cmp.Or(err, read.json("special_tokens_map.json", &config), read.json("tokenizer_config.json", &config)); err != nil {
		return err
	}
	m.specialTokens = map[string]any{}
	for _, name := range []string{"bos_token", "eos_token", "unk_token", "pad_token", "sep_token", "cls_token", "mask_token"} {
		token := config[name]
		if added, isObject := token.(map[string]any); isObject {
			token = added["content"]
		}
		if _, isText := token.(string); isText {
			m.specialTokens[name] = token
		}
	}
	switch source := cmp.Or(string(file), defaultTemplate(config["chat_template"])); {
	case m.Tokenizer == nil:
		m.noChat = errNoTokenizer
	case source == "":
		m.noChat = invalidf(`the model has no chat template; send it a "prompt" on /v1/completions, or put a %s into its folder`, templateFile)
	default:
		m.template, err = jinja.Parse(source)
		m.noChat = templateError(err)
	}
	return nil
}

// defaultTemplate takes a template, or a list of named ones.
func defaultTemplate(given any) string {
	list, _ := given.([]any)
	for _, item := range list {
		if named, _ := item.(map[string]any); named["name"] == "default" {
			given = named["template"]
		}
	}
	source, _ := given.(string)
	return source
}

func templateError(err error) error {
	if raised, ok := errors.AsType[jinja.Raised](err); ok {
		return invalidf("the model's chat template refuses these messages: %.500s", raised)
	} else if err != nil {
		return fault.Errorf(fault.InvalidModel, "the model's chat template fails at %w", err)
	}
	return nil
}

var errNoTokenizer = invalidf(`the model has no tokenizer.json, so it takes only a "prompt" of token ids, and no "stop"`)

func invalidf(format string, args ...any) error { return fault.Errorf(fault.Invalid, format, args...) }
