// Package text turns text into token ids and back, as a tokenizer.json describes.
// Ids and offsets are those of Hugging Face's tokenizers, here called the reference.
//
// A text passes these stages: added tokens, the normalizer, added tokens that are normalized,
// the pre-tokenizer, the model, truncation, and the post-processor.
package text

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/tensord/tensord/internal/fault"
)

// maxFileBytes is four times the largest tokenizer.json in use.
const maxFileBytes = 128 << 20

// Tokenizer is safe for concurrent use.
type Tokenizer struct {
	vocabulary
	addedIDs map[string]int32
	special  map[int32]bool

	stages sink
	// alwaysTracks says that the ids depend on offsets.
	alwaysTracks bool
	post         *postProcessor
	decoder      decoder
}

// LoadFolder reads a model's tokenizer.json or, where an old BERT has none, its vocab.txt.
func LoadFolder(dir string) (*Tokenizer, error) {
	t, err := Load(filepath.Join(dir, "tokenizer.json"))
	if errors.Is(err, fs.ErrNotExist) {
		return loadVocabText(dir)
	}
	return t, err
}

// Load reads a tokenizer.json.
func Load(path string) (*Tokenizer, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	return Parse(data)
}

func readFile(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxFileBytes {
		return nil, fault.Errorf(fault.InvalidModel, "%s is not a file of at most %d MiB", filepath.Base(path), maxFileBytes>>20)
	}
	return os.ReadFile(path)
}

func withoutBOM(data []byte) []byte { return bytes.TrimPrefix(data, []byte("\ufeff")) }

// Parse reads the content of a tokenizer.json.
func Parse(data []byte) (*Tokenizer, error) {
	if bytes.HasPrefix(data, []byte("version https://git-lfs")) {
		return nil, fault.Errorf(fault.InvalidModel, "tokenizer.json is a pointer of Git LFS; run git lfs pull")
	}
	var c fileConfig
	if err := json.Unmarshal(withoutBOM(data), &c); err != nil {
		return nil, fault.Errorf(fault.InvalidModel, "tokenizer.json: %w", err)
	}
	t, err := c.build()
	if err != nil {
		return nil, fault.Errorf(fault.InvalidModel, "tokenizer.json: %w", err)
	}
	return t, nil
}

func (c *fileConfig) build() (*Tokenizer, error) {
	loadClasses()
	t := &Tokenizer{addedIDs: map[string]int32{}, special: map[int32]bool{}, alwaysTracks: c.PreTokenizer.marksStart()}
	model, err := c.Model.build(&t.vocabulary)
	if err != nil {
		return nil, err
	}
	normalize, err := c.Normalizer.normalizer()
	if err != nil {
		return nil, err
	}
	normalize = sequence(normalize)
	split, err := c.PreTokenizer.preTokenizer(func(s *state, p piece) bool {
		model.encode(s, p)
		return len(s.ids) <= s.stopAt
	})
	if err != nil {
		return nil, err
	}
	raw, normalized := t.addTokens(c.AddedTokens, normalize)
	afterNormalizer := findAdded(normalized, c.AddedTokens, split)
	t.stages = findAdded(raw, c.AddedTokens, func(s *state, p piece) bool {
		p = normalize(s, p)
		return s.err == nil && (len(p.text) == 0 || afterNormalizer(s, p))
	})
	t.post, err = c.PostProcessor.postProcessor(t.Size())
	if err != nil {
		return nil, err
	}
	t.decoder, err = c.Decoder.decoder()
	return t, err
}

// Size is one more than the greatest id.
func (t *Tokenizer) Size() int { return len(t.tokens) }

// Token returns an id's token as the vocabulary spells it, or "" if there is none.
func (t *Tokenizer) Token(id int32) string {
	if id < 0 || int(id) >= len(t.tokens) {
		return ""
	}
	return t.tokens[id]
}

// ID returns a token's id.
func (t *Tokenizer) ID(token string) (id int32, found bool) {
	id, found = t.addedIDs[token]
	if !found {
		id, found = t.ids[token]
	}
	return id, found
}

// Added is the number of special tokens that are put around a text, or a pair.
func (t *Tokenizer) Added(pair bool) int {
	if pair {
		return len(t.post.pair) - 2
	}
	return len(t.post.single) - 1
}
