package completion

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"

	"github.com/tensord/tensord/internal/generate"
	"github.com/tensord/tensord/internal/jsonscan"
)

// The limits of a request.
const (
	// MaxChoices bounds its prompts times its n.
	MaxChoices   = 128
	maxBiases    = 1024
	maxStops     = 16
	maxStopBytes = 256
)

// Settings say how answers are drawn, and where they end. What is nil or 0 takes the folder's default.
type Settings struct {
	MaxTokens                            int
	Temperature, TopP, RepetitionPenalty *float64
	TopK                                 *int
	PresencePenalty, FrequencyPenalty    float64
	LogitBias                            map[int32]float64
	Seed                                 *int
	Stop                                 []string
	IgnoreEOS                            bool
	// TemplateVariables are further ones for the chat template, such as enable_thinking.
	TemplateVariables map[string]any
}

// SettingFields are those that Settings.Decode reads.
const SettingFields = "max_tokens, temperature, top_p, top_k, presence_penalty, frequency_penalty, repetition_penalty, logit_bias, seed, stop, ignore_eos, chat_template_kwargs"

// Decode reads the value of one field of JSON.
func (s *Settings) Decode(in *jsonscan.Scanner, field string) (err error) {
	switch field {
	case "max_tokens":
		s.MaxTokens, err = ReadInt(in, 1, 1<<31-1)
	case "temperature":
		s.Temperature, err = optional(readFloat(in))
	case "top_p":
		s.TopP, err = optional(readFloat(in))
	case "top_k":
		s.TopK, err = optional(ReadInt(in, -1, 1<<31-1))
	case "presence_penalty":
		s.PresencePenalty, err = readFloat(in)
	case "frequency_penalty":
		s.FrequencyPenalty, err = readFloat(in)
	case "repetition_penalty":
		s.RepetitionPenalty, err = optional(readFloat(in))
	case "logit_bias":
		return s.decodeBias(in)
	case "seed":
		s.Seed, err = optional(ReadInt(in, -1<<63, 1<<63-1))
	case "stop":
		return s.decodeStop(in)
	case "ignore_eos":
		s.IgnoreEOS, err = in.Bool()
	case "chat_template_kwargs":
		return s.decodeVariables(in)
	default:
		return jsonscan.UnknownField(SettingFields)
	}
	return cmp.Or(err, s.check())
}

func optional[T any](value T, err error) (*T, error) { return &value, err }

// ReadInt reads a whole number within bounds.
func ReadInt(in *jsonscan.Scanner, least, most int) (int, error) {
	value, err := in.Int()
	if err == nil && (value < int64(least) || value > int64(most)) {
		err = fmt.Errorf("expected a whole number from %d to %d", least, most)
	}
	return int(value), err
}

func readFloat(in *jsonscan.Scanner) (float64, error) {
	number, length := jsonscan.ScanNumber(in.Rest())
	if length == 0 || !number.Finite() {
		return 0, jsonscan.Expected("a number", in.Rest())
	}
	in.Advance(length)
	return number.Float64(), nil
}

func (s *Settings) decodeBias(in *jsonscan.Scanner) error {
	s.LogitBias = map[int32]float64{}
	return in.Object(func(name string) error {
		id, err := strconv.ParseInt(name, 10, 32)
		if err != nil || len(s.LogitBias) == maxBiases {
			return fmt.Errorf("expected up to %d token ids", maxBiases)
		}
		s.LogitBias[int32(id)], err = readFloat(in)
		return err
	})
}

func (s *Settings) decodeStop(in *jsonscan.Scanner) error {
	add := func() error {
		stop, err := in.Text()
		if len(stop) > maxStopBytes || len(s.Stop) == maxStops {
			return fmt.Errorf("there may be %d stop strings, of up to %d bytes", maxStops, maxStopBytes)
		} else if stop != "" {
			s.Stop = append(s.Stop, stop)
		}
		return err
	}
	if in.Peek() == '[' {
		return in.Array(add)
	}
	return add()
}

func (s *Settings) decodeVariables(in *jsonscan.Scanner) error {
	const most = 64
	s.TemplateVariables = map[string]any{}
	return in.Object(func(name string) (err error) {
		switch next := in.Peek(); {
		case in.Null():
		case name == "tools" || name == "messages" || len(s.TemplateVariables) == most:
			return fmt.Errorf("there may be %d variables, and neither messages nor tools", most)
		case next == '"':
			s.TemplateVariables[name], err = in.Text()
		case next == 't' || next == 'f':
			s.TemplateVariables[name], err = in.Bool()
		default:
			s.TemplateVariables[name], err = ReadInt(in, -1<<53, 1<<53)
			if err != nil {
				return errors.New("expected a string, a whole number, true or false")
			}
		}
		return err
	})
}

func (s *Settings) check() error {
	within := func(name string, value *float64, least, most float64) error {
		if value != nil && (*value < least || *value > most) {
			return fmt.Errorf("%s goes from %v to %v", name, least, most)
		}
		return nil
	}
	return cmp.Or(
		within("temperature", s.Temperature, 0, 100), within("top_p", s.TopP, 0, 1), within("repetition_penalty", s.RepetitionPenalty, 0.01, 100),
		within("presence_penalty", &s.PresencePenalty, -2, 2), within("frequency_penalty", &s.FrequencyPenalty, -2, 2),
	)
}

// sampling returns that of a prompt's nth choice.
func (s *Settings) sampling(defaults *Settings, nth int) generate.Sampling {
	sampling := generate.Sampling{
		Temperature:       *cmp.Or(s.Temperature, defaults.Temperature, new(1.0)),
		TopP:              *cmp.Or(s.TopP, defaults.TopP, new(1.0)),
		TopK:              max(*cmp.Or(s.TopK, defaults.TopK, new(0)), 0),
		RepetitionPenalty: *cmp.Or(s.RepetitionPenalty, defaults.RepetitionPenalty, new(1.0)),
		PresencePenalty:   s.PresencePenalty,
		FrequencyPenalty:  s.FrequencyPenalty,
		LogitBias:         s.LogitBias,
		Seed:              rand.Uint64(),
	}
	if s.Seed != nil {
		// Adding nth would give the second choice of seed 1 the text of seed 2.
		sampling.Seed = rand.NewPCG(uint64(*s.Seed), uint64(nth)).Uint64()
	}
	if sampling.TopP == 0 { // only the likeliest token is left
		sampling.Temperature, sampling.TopP = 0, 1
	}
	return sampling
}
