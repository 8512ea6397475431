package completion

import (
	"context"
	"slices"
	"strings"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/jsonscan"
	"github.com/tensord/tensord/internal/ops"
	"github.com/tensord/tensord/tensor"
)

// stepTokens is where an answer in a chain ends by default, since nobody watches it grow.
const stepTokens = 256

// step answers each of a tensor's strings.
type step struct {
	*Model
	settings Settings
	system   string
	chat     bool
}

// Step returns generating as a step of a chain, but for the model that runs it.
func (m *Model) Step(attrs ops.Attrs) (*engine.Task, error) {
	s := &step{Model: m, settings: Settings{MaxTokens: stepTokens}, chat: m.template != nil}
	for attr, value := range attrs {
		if err := s.decode(jsonscan.New(value, jsonscan.DefaultMaxDepth), attr); err != nil {
			return nil, invalidf("attrs: %w", jsonscan.Within(attr, err))
		}
	}
	switch {
	case m.Tokenizer == nil:
		return nil, errNoTokenizer
	case (s.chat || s.system != "") && m.noChat != nil:
		return nil, m.noChat
	case s.system != "" && !s.chat:
		return nil, invalidf(`"system" needs "chat"`)
	}
	return &engine.Task{Operands: []string{"prompts", "passages"}, Optional: 1, Output: "text", Write: s.write}, nil
}

func (s *step) decode(in *jsonscan.Scanner, attr string) (err error) {
	switch {
	case attr == "system":
		s.system, err = in.Text()
	case attr == "chat":
		s.chat, err = in.Bool()
	case slices.Contains(strings.Split(SettingFields, ", "), attr):
		err = s.settings.Decode(in, attr)
	default:
		err = jsonscan.UnknownField("system, chat, " + SettingFields)
	}
	return err
}

func (s *step) write(ctx context.Context, run engine.TaskRun, operands []*tensor.Tensor) (*engine.Written, error) {
	request, err := s.request(operands, run.Reserve)
	if err != nil {
		return nil, err
	}
	options := engine.Options{Placement: engine.Placement{Device: run.Device, Strict: run.Strict}, Precision: backend.Precision(run.Precision)}
	whole := &Whole{Reserve: run.Reserve}
	result, err := s.Run(ctx, options, request, whole)
	written := &engine.Written{Executed: result.Executed, Precision: string(result.Precision), ReasonCode: result.ReasonCode, Reason: result.Reason}
	for _, choice := range whole.Choices() {
		written.Strings = append(written.Strings, choice.Text)
	}
	return written, err
}

// request puts before each prompt its passages: all of them, or if they have one axis more than the prompts its own row.
func (s *step) request(operands []*tensor.Tensor, reserve func(int) error) (*Request, error) {
	prompts, passages := operands[0], &tensor.Tensor{Shape: tensor.Shape{0}}
	if len(operands) > 1 {
		passages = operands[1]
	}
	shared := len(passages.Shape) <= 1
	if !shared && !slices.Equal(passages.Shape[:len(passages.Shape)-1], prompts.Shape) {
		return nil, invalidf("prompts of shape %v take one list of passages, or one for each, but the passages have the shape %v", prompts.Shape, passages.Shape)
	} else if prompts.Len() > MaxChoices {
		return nil, invalidf("a step takes at most %d prompts, and this one has %d", MaxChoices, prompts.Len())
	}
	if err := reserve(2*len(prompts.Data) + (1+prompts.Len())*len(passages.Data) + 32*passages.Len()); err != nil {
		return nil, err
	}
	request, all := &Request{Settings: s.settings}, passages.Strings()
	for i, question := range prompts.Strings() {
		own := all
		if !shared {
			each := len(all) / prompts.Len()
			own = all[i*each:][:each]
		}
		p := Prompt{Text: strings.Join(slices.Concat(own, []string{question}), "\n\n")}
		if s.chat {
			p = Prompt{Messages: []Message{{Role: "system", Content: s.system}, {Role: "user", Content: p.Text}}}
		}
		if s.chat && s.system == "" {
			p.Messages = p.Messages[1:]
		}
		request.Prompts = append(request.Prompts, p)
	}
	return request, nil
}
