package transformer

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// ConfigFile describes a model.
const ConfigFile = "config.json"

// Config is what config.json says, with its architecture's defaults in the gaps.
type Config struct {
	ModelType     string         `json:"model_type"`
	Architectures []string       `json:"architectures"`
	ID2Label      map[int]string `json:"id2label"`
	ProblemType   string         `json:"problem_type"`

	Layers        int     `json:"num_hidden_layers"`
	Heads         int     `json:"num_attention_heads"`
	KVHeads       int     `json:"num_key_value_heads"`
	Activation    string  `json:"hidden_act"`
	Epsilon       float64 `json:"layer_norm_eps"`
	MaxPositions  int     `json:"max_position_embeddings"`
	TypeVocabSize int     `json:"type_vocab_size"`
	PadTokenID    int     `json:"pad_token_id"`
	ImageSize     int     `json:"image_size"`
	SwiGLU        bool    `json:"use_swiglu_ffn"`

	// LayerTypes, or else GlobalEvery, says which layers see only the LocalAttention tokens around each.
	LayerTypes     []string `json:"layer_types"`
	GlobalEvery    int      `json:"global_attn_every_n_layers"`
	LocalAttention int      `json:"local_attention"`
	RopeTheta      float64  `json:"rope_theta"`
	LocalRopeTheta float64  `json:"local_rope_theta"`
	Rope           rope     `json:"rope_parameters"`
	RopeScaling    rope     `json:"rope_scaling"`

	// SlidingWindow is the tokens that a causal layer sees. Qwen has it only with UseSlidingWindow, from FirstSliding on.
	SlidingWindow    int  `json:"sliding_window"`
	UseSlidingWindow bool `json:"use_sliding_window"`
	FirstSliding     int  `json:"max_window_layers"`
	TiedHead         bool `json:"tie_word_embeddings"`

	ClassifierPooling    string `json:"classifier_pooling"`
	ClassifierActivation string `json:"classifier_activation"`

	// What follows is read only to refuse a model that the builder would get wrong.
	PositionType  string         `json:"position_embedding_type"`
	IsDecoder     bool           `json:"is_decoder"`
	IsCausal      *bool          `json:"is_causal"`
	RotaryShare   float64        `json:"partial_rotary_factor"`
	ScalesScores  *bool          `json:"scale_attn_weights"`
	ScalesByLayer bool           `json:"scale_attn_by_inverse_layer_idx"`
	AutoMap       map[string]any `json:"auto_map"`
	Quantization  map[string]any `json:"quantization_config"`

	hasExperts bool

	// text and vision are CLIP's towers.
	text, vision *Config
}

// synonyms maps the names that some architectures give their settings to Config's.
var synonyms = map[string]string{
	"n_layers": "num_hidden_layers", "n_heads": "num_attention_heads",
	"activation": "hidden_act", "hidden_activation": "hidden_act",
	"norm_eps": "layer_norm_eps", "rms_norm_eps": "layer_norm_eps",
	"global_rope_theta": "rope_theta",
	"n_layer":           "num_hidden_layers", "n_head": "num_attention_heads", "n_positions": "max_position_embeddings",
	"activation_function": "hidden_act", "layer_norm_epsilon": "layer_norm_eps",
}

// describing are the settings that mean the same in every architecture, built here or not.
var describing = []string{"model_type", "architectures", "id2label", "problem_type", "max_position_embeddings"}

// expertCounts are the names that mixtures of experts give to their number.
var expertCounts = []string{"num_local_experts", "num_experts", "n_routed_experts"}

// ParseConfig reads config.json, of any architecture.
func ParseConfig(text []byte) (*Config, error) {
	c, err := parseConfig(text, "")
	if err != nil {
		return nil, fmt.Errorf("%s: %w", ConfigFile, err)
	}
	return c, nil
}

func parseConfig(text []byte, modelType string) (*Config, error) {
	var given map[string]json.RawMessage
	if err := json.Unmarshal(text, &given); err != nil {
		return nil, err
	}
	if modelType == "" {
		_ = json.Unmarshal(given["model_type"], &modelType) // without one there is no row, which Buildable says
	}
	c := &Config{}
	hasExperts := slices.ContainsFunc(expertCounts, func(name string) bool { return !slices.Contains([]string{"", "null", "0", "1"}, string(given[name])) })
	if string(given["sliding_window"]) == "null" { // which turns the default off
		given["sliding_window"] = json.RawMessage("0")
	}
	if a := architectures[modelType]; a != nil {
		*c = a.defaults
		if a.synonyms {
			for synonym, name := range synonyms {
				if value, ok := given[synonym]; ok {
					given[name] = value
				}
			}
		}
	} else {
		maps.DeleteFunc(given, func(name string, _ json.RawMessage) bool { return !slices.Contains(describing, name) })
	}
	text, err := json.Marshal(given)
	if err == nil {
		err = json.Unmarshal(text, c)
	}
	c.ModelType, c.hasExperts = modelType, hasExperts
	if err != nil || modelType != "clip" {
		return c, err
	}
	section := func(name string) []byte { // an old folder has both spellings, and the longer one wins
		for _, key := range []string{name + "_dict", name} {
			if len(given[key]) > 0 && string(given[key]) != "null" {
				return given[key]
			}
		}
		return []byte("{}")
	}
	c.text, err = parseConfig(section("text_config"), "clip_text_model")
	if err != nil {
		return nil, err
	}
	c.MaxPositions = c.text.MaxPositions
	c.vision, err = parseConfig(section("vision_config"), "clip_vision_model")
	return c, err
}

// Builds reports whether the text of a config.json describes a model that Open can build.
func Builds(text []byte) bool {
	c, err := ParseConfig(text)
	return err == nil && c.Buildable() == nil
}

func (c *Config) class() string {
	if len(c.Architectures) == 0 {
		return ""
	}
	return c.Architectures[0]
}

// Classifies reports whether the model gives one row of logits for a whole text or image.
func (c *Config) Classifies() bool {
	return strings.HasSuffix(c.class(), "ForSequenceClassification") || strings.HasSuffix(c.class(), "ForImageClassification")
}

// Causal reports whether a token sees only those before it.
func (c *Config) Causal() bool {
	a := architectures[c.ModelType]
	return a != nil && a.causal || strings.HasSuffix(c.class(), "ForCausalLM")
}

// Generates reports whether the model is one that continues a text, of an architecture that is built in.
func (c *Config) Generates() bool {
	a, class := architectures[c.ModelType], c.class()
	return a != nil && a.head != "" && (class == "" || strings.HasSuffix(class, "ForCausalLM") || strings.HasSuffix(class, "LMHeadModel"))
}

// MaxTokens returns the longest text that the model has positions for, or 0 if it does not say.
func (c *Config) MaxTokens() int { return max(c.MaxPositions-c.firstPosition(), 0) }

// SkipsPositions reports whether a text's positions do not simply count up: RoBERTa and its kin skip a padding token that it spells out.
func (c *Config) SkipsPositions(ids []int32) bool {
	return c.firstPosition() > 0 && slices.Contains(ids, int32(c.PadTokenID))
}

// Positions returns each token's row in the table of positions of RoBERTa and its kin.
func (c *Config) Positions(ids []int32) []int32 {
	padding := int32(c.PadTokenID)
	positions, last := slices.Repeat([]int32{padding}, len(ids)), padding
	for i, id := range ids {
		if id != padding {
			last++
			positions[i] = last
		}
	}
	return positions
}

func (c *Config) firstPosition() int {
	if a := architectures[c.ModelType]; a != nil && a.positionsFollowPadding {
		return c.PadTokenID + 1
	}
	return 0
}

func (c *Config) towers() []tower {
	if c.text != nil {
		return slices.Concat(c.text.towers(), c.vision.towers())
	}
	return []tower{{c, architectures[c.ModelType]}}
}

// Buildable returns why Open cannot build the model, or nil.
func (c *Config) Buildable() error {
	switch class := c.class(); {
	case c.hasExperts:
		return fmt.Errorf("the model_type %.60q is a mixture of experts, and those are not built in", c.ModelType)
	case architectures[c.ModelType] == nil:
		return fmt.Errorf("the model_type %.60q is none of %s", c.ModelType, strings.Join(slices.Sorted(maps.Keys(architectures)), ", "))
	case len(c.AutoMap) > 0:
		return errors.New("it needs code of its own (auto_map), which is never run")
	case len(c.Quantization) > 0:
		return errors.New("its weights are quantized (quantization_config)")
	case c.Classifies() && architectures[c.ModelType].classify == nil,
		!c.Classifies() && strings.Contains(class, "For") && !slices.ContainsFunc(pretraining, func(end string) bool { return strings.HasSuffix(class, end) }):
		return fmt.Errorf("the head of %.60q is not built in", class)
	}
	for _, t := range c.towers() {
		if err := t.check(); err != nil {
			return err
		}
	}
	return nil
}

// pretraining lists the heads that are left off, so that the model beneath them embeds.
var pretraining = []string{"ForMaskedLM", "ForCausalLM", "ForPreTraining", "ForMaskedImageModeling"}

func (t tower) check() error {
	switch {
	case t.Layers < 1 || t.Heads < 1 || t.KVHeads < 0 || t.PadTokenID < 0 && t.positionsFollowPadding:
		return errors.New("num_hidden_layers, num_attention_heads and pad_token_id cannot be as they are")
	case len(t.LayerTypes) > 0 && len(t.LayerTypes) != t.Layers:
		return fmt.Errorf("layer_types has %d entries for %d layers", len(t.LayerTypes), t.Layers)
	case activations[t.Activation] == nil:
		return fmt.Errorf("the activation %.40q is not built in", t.Activation)
	case !t.rotary && t.PositionType != "" && t.PositionType != "absolute":
		return fmt.Errorf("the position_embedding_type %.40q is not built in", t.PositionType)
	case t.ScalesScores != nil && !*t.ScalesScores, t.ScalesByLayer:
		return errors.New("scale_attn_weights or scale_attn_by_inverse_layer_idx scales its attention in a way that is not built in")
	case t.SlidingWindow < 0 && t.causal, t.head != "" && t.MaxPositions < 2:
		return errors.New("sliding_window and max_position_embeddings cannot be as they are")
	case t.IsDecoder && !t.causal, t.IsCausal != nil && *t.IsCausal != t.causal, t.UseSlidingWindow && t.slides == never:
		return errors.New("is_decoder, is_causal or use_sliding_window changes its attention in a way that is not built in")
	}
	return t.checkRope()
}

// window returns the Window of a layer's attention.
func (t tower) window(layer int) int {
	asked := layer >= t.FirstSliding
	if len(t.LayerTypes) > 0 {
		asked = t.LayerTypes[layer] == "sliding_attention"
	}
	switch {
	case t.isLocal(layer):
		return t.LocalAttention/2 + 1
	case t.slides == always, t.slides == ifAsked && t.UseSlidingWindow && asked:
		return t.SlidingWindow
	default:
		return 0
	}
}

// isLocal reports whether a layer's attention has a window.
func (t tower) isLocal(layer int) bool {
	if !t.windows {
		return false
	} else if len(t.LayerTypes) > 0 {
		return t.LayerTypes[layer] == "sliding_attention"
	}
	return layer%max(t.GlobalEvery, 1) != 0
}
