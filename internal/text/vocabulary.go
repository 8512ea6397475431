package text

import (
	"encoding/json"
	"fmt"
	"slices"
)

// maxUnusedIDs bounds the gaps in a vocabulary's numbering.
const maxUnusedIDs = 1 << 16

// model turns a piece into tokens.
type model interface {
	encode(s *state, p piece)
}

type vocabulary struct {
	ids    map[string]int32 // the model's tokens
	tokens []string         // by id, with the added tokens; empty for an id that is unused
}

// build fills the vocabulary, and returns the model.
func (c *modelConfig) build(v *vocabulary) (model, error) {
	kind := c.Type
	switch { // old files name no type
	case kind != "":
	case c.Merges != nil:
		kind = "BPE"
	case len(c.Vocab) > 0 && c.Vocab[0] == '[':
		kind = "Unigram"
	case c.MaxCharacters != nil:
		kind = "WordPiece"
	}
	if kind == "Unigram" {
		return newUnigram(c, v)
	}
	if kind != "BPE" && kind != "WordPiece" {
		return nil, unsupported("model", kind)
	}
	if err := v.read(c.Vocab); err != nil {
		return nil, err
	}
	if kind == "BPE" {
		return newBPE(c, v)
	}
	return newWordPiece(c, v)
}

func (v *vocabulary) read(data json.RawMessage) error {
	if err := json.Unmarshal(data, &v.ids); err != nil {
		return fmt.Errorf("vocab: %w", err)
	}
	for token, id := range v.ids {
		if id < 0 || int(id) > len(v.ids)+maxUnusedIDs {
			return fmt.Errorf("the token %.50q has the id %d, among %d tokens", token, id, len(v.ids))
		}
		if int(id) < len(v.tokens) && v.tokens[id] != "" {
			return fmt.Errorf("two tokens have the id %d", id)
		}
		v.setToken(id, token)
	}
	return nil
}

func (v *vocabulary) setToken(id int32, token string) {
	if missing := int(id) + 1 - len(v.tokens); missing > 0 {
		v.tokens = append(v.tokens, make([]string, missing)...)
	}
	v.tokens[id] = token
}

func (v *vocabulary) unknownID(token string) (int32, error) {
	id := v.idOrNone(token)
	if id == none {
		return none, fmt.Errorf("unk_token %.50q is not in the vocabulary", token)
	}
	return id, nil
}

func (v *vocabulary) idOrNone(token string) int32 {
	if id, found := v.ids[token]; found {
		return id
	}
	return none
}

// byteIDs returns the tokens <0x00> to <0xFF>.
func (v *vocabulary) byteIDs() *[256]int32 {
	var ids [256]int32
	for b := range ids {
		ids[b] = v.idOrNone(fmt.Sprintf("<0x%02X>", b))
	}
	return &ids
}

func hasBytes(byteIDs *[256]int32, text []byte) bool {
	return byteIDs != nil && !slices.ContainsFunc(text, func(b byte) bool { return byteIDs[b] == none })
}
