package text

import (
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"

	"github.com/tensord/tensord/internal/fault"
)

const replacementCharacter = string(utf8.RuneError)

// Decode turns ids into text. Bytes that form no character become U+FFFD.
func (t *Tokenizer) Decode(ids []int32, skipSpecial bool) (string, error) {
	tokens := make([]string, 0, len(ids))
	for _, id := range ids {
		if id < 0 || int(id) >= t.Size() {
			return "", fault.Errorf(fault.Invalid, "there is no token %d: the ids are 0 to %d", id, t.Size()-1)
		}
		if t.shows(id, skipSpecial) {
			tokens = append(tokens, t.tokens[id])
		}
	}
	return strings.Join(t.decoder(tokens), ""), nil
}

func (t *Tokenizer) shows(id int32, skipSpecial bool) bool {
	return t.Token(id) != "" && (!skipSpecial || !t.special[id])
}

// decoder rewrites tokens, in place if it likes.
type decoder func(tokens []string) []string

func (c *stageConfig) decoder() (decoder, error) {
	if c == nil {
		return joinWith(" "), nil
	}
	switch c.Type {
	case "Sequence":
		steps, err := buildAll(c.Decoders, (*stageConfig).decoder)
		return func(tokens []string) []string {
			for _, step := range steps {
				tokens = step(tokens)
			}
			return tokens
		}, err
	case "WordPiece":
		return eachToken(c.joinWordPiece), nil
	case "ByteLevel":
		return decodeByteLevel, nil
	case "ByteFallback":
		return decodeByteFallback, nil
	case "Fuse":
		return joinWith(""), nil
	case "Strip":
		return eachToken(c.stripToken), nil
	case "Metaspace":
		return eachToken(func(token string, first bool) string {
			if first && c.prependScheme() != "never" {
				return strings.ReplaceAll(token, c.Replacement, "")
			}
			return strings.ReplaceAll(token, c.Replacement, " ")
		}), nil
	case "Replace":
		sought, err := c.Pattern.build()
		rewrite := replace(sought, c.Content)
		return eachToken(func(token string, _ bool) string { return string(rewrite(&state{}, piece{text: []byte(token)}).text) }), err
	}
	return nil, unsupported("decoder", c.Type)
}

func joinWith(separator string) decoder {
	return func(tokens []string) []string { return []string{strings.Join(tokens, separator)} }
}

func eachToken(change func(token string, first bool) string) decoder {
	return func(tokens []string) []string {
		for i, token := range tokens {
			tokens[i] = change(token, i == 0)
		}
		return tokens
	}
}

var cleanups = [][2]string{
	{" .", "."}, {" ?", "?"}, {" !", "!"}, {" ,", ","}, {" ' ", "'"}, {" n't", "n't"},
	{" 'm", "'m"}, {" do not", " don't"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"},
}

func (c *stageConfig) joinWordPiece(token string, first bool) string {
	switch rest, continues := strings.CutPrefix(token, c.Prefix); {
	case first:
	case continues:
		token = rest
	default:
		token = " " + token
	}
	if c.Cleanup {
		for _, cleanup := range cleanups {
			token = strings.ReplaceAll(token, cleanup[0], cleanup[1])
		}
	}
	return token
}

func (c *stageConfig) stripToken(token string, _ bool) string {
	for range min(c.Start, len(token)) {
		token = strings.TrimPrefix(token, c.Content)
	}
	for range min(c.Stop, len(token)) {
		token = strings.TrimSuffix(token, c.Content)
	}
	return token
}

func decodeByteLevel(tokens []string) []string {
	var text []byte
	for _, token := range tokens {
		text = appendByteLevel(text, token)
	}
	if !utf8.Valid(text) {
		text, _ = unicode.UTF8.NewDecoder().Bytes(text) // it replaces and never fails
	}
	return []string{string(text)}
}

func appendByteLevel(text []byte, token string) []byte {
	start := len(text)
	for _, r := range token {
		b, isByte := runeBytes[r]
		if !isByte { // an added token, which is plain text
			return append(text[:start], token...)
		}
		text = append(text, b)
	}
	return text
}

func fallbackByte(token string) (b byte, isByte bool) {
	if len(token) != len("<0x41>") || !strings.HasPrefix(token, "<0x") || token[5] != '>' {
		return 0, false
	}
	value, err := strconv.ParseUint(token[3:5], 16, 8)
	return byte(value), err == nil
}

// decodeByteFallback joins each run of tokens like <0x41>.
func decodeByteFallback(tokens []string) []string {
	var out []string
	var run []byte
	flush := func() {
		if !utf8.Valid(run) {
			run = []byte(strings.Repeat(replacementCharacter, len(run)))
		}
		if len(run) > 0 {
			out, run = append(out, string(run)), run[:0]
		}
	}
	for _, token := range tokens {
		if b, isByte := fallbackByte(token); isByte {
			run = append(run, b)
			continue
		}
		flush()
		out = append(out, token)
	}
	flush()
	return out
}
