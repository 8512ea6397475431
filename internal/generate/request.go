package generate

import (
	"maps"
	"math"
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/decoder"
	"github.com/tensord/tensord/internal/engine"
)

// MaxTopLogprobs bounds Request.TopLogprobs.
const MaxTopLogprobs = 20

// Request asks for the tokens that follow a prompt. Its slices and its map must not change while its stream lasts.
type Request struct {
	engine.Placement
	Precision backend.Precision

	Prompt []int32
	// MaxTokens is the most to generate. The context and the cache bound it too, and alone if it is 0.
	MaxTokens int
	// End has the tokens after which there are no more.
	End []int32

	Sampling
	// Logprobs asks for each token's logarithmic probability, and TopLogprobs for those of the likeliest too.
	// They are the model's own, before any of Sampling.
	Logprobs    bool
	TopLogprobs int
}

// Sampling says how a token is drawn. Its zero value takes the likeliest. The penalties
// and the bias come first, and then the temperature, TopK and TopP.
type Sampling struct {
	Temperature float64
	// TopK keeps so many tokens, and TopP the fewest that have this share of the probability. 0 keeps all.
	TopK int
	TopP float64

	// RepetitionPenalty divides the positive logits, and multiplies the negative ones, of the
	// tokens that the prompt or the answer has. 0 stands for 1.
	RepetitionPenalty float64
	// PresencePenalty is taken off the logit of each token that the answer has, and FrequencyPenalty once for each time.
	PresencePenalty, FrequencyPenalty float64
	// LogitBias is added to tokens' logits.
	LogitBias map[int32]float64

	// Seed decides the draws, whatever else shares the steps.
	Seed uint64
}

func (s *Sampling) penalizesRepetition() bool {
	return s.RepetitionPenalty != 0 && s.RepetitionPenalty != 1
}

func (s *Sampling) penalizes() bool {
	return s.penalizesRepetition() || s.PresencePenalty != 0 || s.FrequencyPenalty != 0
}

func (r *Request) wantsLogprobs() bool { return r.Logprobs || r.TopLogprobs > 0 }

// isDetailed reports whether the request needs more than the step's own sampling.
func (r *Request) isDetailed() bool {
	return r.penalizes() || len(r.LogitBias) > 0 || r.wantsLogprobs()
}

func (r *Request) check(model *decoder.Model) error {
	switch {
	case len(r.Prompt) == 0:
		return invalidf("the prompt has no tokens")
	case len(r.Prompt) >= model.Context:
		return invalidf("the prompt has %d tokens, and the model's context holds %d with the answer; shorten the prompt", len(r.Prompt), model.Context)
	}
	for _, token := range slices.AppendSeq(slices.Clip(r.Prompt), maps.Keys(r.LogitBias)) {
		if token < 0 || int(token) >= model.Vocabulary {
			return invalidf("%d is no token of the model, which has 0 to %d", token, model.Vocabulary-1)
		}
	}
	type setting struct {
		name               string
		value, least, most float64
	}
	settings := []setting{
		{"max_tokens", float64(r.MaxTokens), 0, math.Inf(1)},
		{"temperature", r.Temperature, 0, 100},
		{"top_k", float64(r.TopK), 0, math.Inf(1)},
		{"top_p", r.TopP, 0, 1},
		{"repetition_penalty", r.RepetitionPenalty, 0, 100},
		{"presence_penalty", r.PresencePenalty, -100, 100},
		{"frequency_penalty", r.FrequencyPenalty, -100, 100},
		{"top_logprobs", float64(r.TopLogprobs), 0, MaxTopLogprobs},
	}
	for _, bias := range r.LogitBias {
		settings = append(settings, setting{"logit_bias", bias, -100, 100})
	}
	for _, s := range settings {
		if !(s.value >= s.least && s.value <= s.most) {
			return invalidf("%s is %v, and must be from %v to %v", s.name, s.value, s.least, s.most)
		}
	}
	return nil
}
