package text

import (
	"bytes"
	"unicode"
	"unicode/utf8"
)

// addedToken is a token that is found in the text as a whole, before the model sees it.
type addedToken struct {
	Content        string
	Special        bool
	Normalized     bool
	LStrip, RStrip bool
	SingleWord     bool `json:"single_word"`
	id             int32
}

// addTokens numbers the tokens as the reference does, which ignores the ids in the file.
func (t *Tokenizer) addTokens(tokens []addedToken, normalize normalizer) (raw, normalized *trie) {
	var rawKeys, normalizedKeys []trieKey
	next := int32(len(t.ids))
	for i := range tokens {
		token := &tokens[i]
		if token.Content == "" {
			continue
		}
		id, known := t.ID(token.Content)
		if !known {
			id = next
		}
		token.id, next = id, max(next, id+1)
		t.addedIDs[token.Content] = id
		key := trieKey{token.Content, int32(i)}
		if token.Normalized {
			key.text = string(normalize(&state{}, piece{text: []byte(key.text)}).text)
			normalizedKeys = append(normalizedKeys, key)
		} else {
			rawKeys = append(rawKeys, key)
		}
		t.setToken(id, key.text)
		t.special[id] = token.Special
	}
	return newTrie(rawKeys), newTrie(normalizedKeys)
}

// findAdded emits the leftmost, then longest, of the tokens, and passes on what lies between them.
func findAdded(keys *trie, tokens []addedToken, next sink) sink {
	if len(keys.nodes) == 1 {
		return next
	}
	return func(s *state, p piece) bool {
		done := 0
		for at := 0; at < len(p.text); {
			if keys.roots[p.text[at]] == 0 {
				at++
				continue
			}
			start, index := at, int32(none)
			at++
			keys.prefixes(p.text[start:], func(length int, value int32) { at, index = start+length, value })
			if index == none || tokens[index].SingleWord && touchesWord(p.text, start, at) {
				continue
			}
			token, end := &tokens[index], at
			if token.LStrip {
				start = done + len(bytes.TrimRightFunc(p.text[done:max(start, done)], unicode.IsSpace))
			}
			if token.RStrip {
				end = p.run(max(end, done), space, true)
			}
			if done < start && !next(s, p.slice(done, start)) {
				return false
			}
			if start < end {
				s.emitAdded(token.id, p.slice(start, end))
			}
			done = end
		}
		return done == len(p.text) || next(s, p.slice(done, len(p.text)))
	}
}

func touchesWord(text []byte, start, end int) bool {
	before, _ := utf8.DecodeLastRune(text[:start])
	after, _ := utf8.DecodeRune(text[end:])
	return word.has(before) || word.has(after)
}
