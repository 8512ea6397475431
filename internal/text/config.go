package text

import (
	"encoding/json"
	"errors"
	"fmt"
)

// fileConfig is tokenizer.json. Its truncation and padding are whatever was in force when it was saved, and are ignored.
type fileConfig struct {
	AddedTokens   []addedToken `json:"added_tokens"`
	Normalizer    *stageConfig
	PreTokenizer  *stageConfig `json:"pre_tokenizer"`
	Model         modelConfig
	PostProcessor *stageConfig `json:"post_processor"`
	Decoder       *stageConfig
}

type modelConfig struct {
	Type          string
	Vocab, Merges json.RawMessage
	Unknown       *string `json:"unk_token"`
	UnknownID     *int32  `json:"unk_id"`
	Prefix        *string `json:"continuing_subword_prefix"`
	Suffix        string  `json:"end_of_word_suffix"`
	MaxCharacters *int    `json:"max_input_chars_per_word"`
	FuseUnknown   bool    `json:"fuse_unk"`
	ByteFallback  bool    `json:"byte_fallback"`
	IgnoreMerges  bool    `json:"ignore_merges"`
	Dropout       float64
}

// stageConfig has the keys of every type of normalizer, pre-tokenizer, post-processor and decoder.
type stageConfig struct {
	Type                                             string
	Normalizers, PreTokenizers, Processors, Decoders []*stageConfig

	CleanText     bool  `json:"clean_text"`
	HandleChinese bool  `json:"handle_chinese_chars"`
	StripAccents  *bool `json:"strip_accents"`
	Lowercase     bool
	StripLeft     bool   `json:"strip_left"`
	StripRight    bool   `json:"strip_right"`
	Charsmap      []byte `json:"precompiled_charsmap"`
	Prepend       string

	Pattern          patternConfig
	Content          string
	Behavior         string
	Invert           bool
	IndividualDigits bool `json:"individual_digits"`

	Replacement    string
	PrependScheme  string `json:"prepend_scheme"`
	Split          *bool
	AddPrefixSpace *bool `json:"add_prefix_space"`
	UseRegex       *bool `json:"use_regex"`
	TrimOffsets    *bool `json:"trim_offsets"`

	CLS, SEP      namedID
	Single, Pair  []templateItem
	SpecialTokens map[string]struct{ IDs []int32 } `json:"special_tokens"`

	Prefix      string
	Cleanup     bool
	Start, Stop int
}

type templateItem struct {
	Sequence     *templateName
	SpecialToken templateName
}

type templateName struct {
	ID     string
	TypeID int32 `json:"type_id"`
}

// namedID is written as ["[CLS]", 101].
type namedID int32

func (id *namedID) UnmarshalJSON(data []byte) error {
	var name string
	return json.Unmarshal(data, &[]any{&name, (*int32)(id)})
}

func orElse[T any](given *T, fallback T) T {
	if given == nil {
		return fallback
	}
	return *given
}

func buildAll[T any](configs []*stageConfig, build func(*stageConfig) (T, error)) ([]T, error) {
	stages, failures := make([]T, len(configs)), make([]error, len(configs))
	for i, c := range configs {
		stages[i], failures[i] = build(c)
	}
	return stages, errors.Join(failures...)
}

func unsupported(stage, kind string) error {
	return fmt.Errorf("the %s %.50q is not supported", stage, kind)
}
