package text

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tensord/tensord/internal/fault"
)

// bertSettings is what tokenizer_config.json says about a vocab.txt.
type bertSettings struct {
	Class        string             `json:"tokenizer_class"`
	Lowercase    *bool              `json:"do_lower_case"`
	StripAccents *bool              `json:"strip_accents"`
	Chinese      *bool              `json:"tokenize_chinese_chars"`
	Unknown      tokenName          `json:"unk_token"`
	CLS          tokenName          `json:"cls_token"`
	SEP          tokenName          `json:"sep_token"`
	Pad          tokenName          `json:"pad_token"`
	Mask         tokenName          `json:"mask_token"`
	Added        map[int]addedToken `json:"added_tokens_decoder"`
}

// tokenName is written as a string, or as an object with a content.
type tokenName struct{ Content string }

func (n *tokenName) UnmarshalJSON(data []byte) error {
	if data[0] == '{' {
		return json.Unmarshal(data, (*struct{ Content string })(n))
	}
	return json.Unmarshal(data, &n.Content)
}

// bertClasses are those of transformers that are BERT's tokenizer. Others with a vocab.txt split words in their own ways.
var bertClasses = regexp.MustCompile(`^((Distil|Mobile|Squeeze|Conv)?Bert|Electra)Tokenizer(Fast)?$|^$`)

func loadVocabText(dir string) (*Tokenizer, error) {
	vocab, err := readFile(filepath.Join(dir, "vocab.txt"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.Errorf(fault.InvalidModel, "there is no tokenizer.json; AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER) writes one: %w", fs.ErrNotExist)
	}
	if err != nil {
		return nil, err
	}
	var settings bertSettings
	data, err := readFile(filepath.Join(dir, "tokenizer_config.json"))
	if err == nil {
		err = json.Unmarshal(withoutBOM(data), &settings)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fault.Errorf(fault.InvalidModel, "tokenizer_config.json: %w", err)
	}
	t, err := settings.build(string(withoutBOM(vocab)))
	if err != nil {
		return nil, fault.Errorf(fault.InvalidModel, "vocab.txt: %w", err)
	}
	return t, nil
}

func (b *bertSettings) build(vocab string) (*Tokenizer, error) {
	if !bertClasses.MatchString(b.Class) {
		return nil, fmt.Errorf("a %.50q needs a tokenizer.json", b.Class)
	}
	if !utf8.ValidString(vocab) {
		return nil, errors.New("it is not UTF-8")
	}
	ids := map[string]namedID{}
	for id, line := range slices.Collect(strings.Lines(vocab)) {
		ids[strings.TrimRight(line, "\r\n")] = namedID(id)
	}
	encoded, err := json.Marshal(ids)
	if err != nil {
		return nil, err
	}
	unknown, cls, sep := cmp.Or(b.Unknown.Content, "[UNK]"), cmp.Or(b.CLS.Content, "[CLS]"), cmp.Or(b.SEP.Content, "[SEP]")
	c := fileConfig{
		Normalizer: &stageConfig{
			Type: "BertNormalizer", CleanText: true, HandleChinese: orElse(b.Chinese, true),
			StripAccents: b.StripAccents, Lowercase: orElse(b.Lowercase, true),
		},
		PreTokenizer:  &stageConfig{Type: "BertPreTokenizer"},
		Model:         modelConfig{Type: "WordPiece", Vocab: encoded, Unknown: &unknown},
		PostProcessor: &stageConfig{Type: "BertProcessing", CLS: ids[cls], SEP: ids[sep]},
		Decoder:       &stageConfig{Type: "WordPiece", Prefix: "##", Cleanup: true},
	}
	for _, name := range []string{unknown, cls, sep, cmp.Or(b.Pad.Content, "[PAD]"), cmp.Or(b.Mask.Content, "[MASK]")} {
		if _, known := ids[name]; known {
			c.AddedTokens = append(c.AddedTokens, addedToken{Content: name, Special: true})
		} else if name == cls || name == sep {
			return nil, fmt.Errorf("it lacks %.50q", name)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(b.Added)) {
		c.AddedTokens = append(c.AddedTokens, b.Added[id])
	}
	return c.build()
}
