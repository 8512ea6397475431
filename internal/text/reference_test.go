package text_test

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/tensord/tensord/internal/hub"
	"github.com/tensord/tensord/internal/text"
)

var (
	stringCount = flag.Int("strings", 1000, "seeded strings to compare with Python's tokenizers")
	stride      = flag.Int("stride", 401, "compare every Nth code point, besides the first 256")
	moreFiles   = flag.String("files", "", "a `pattern` of more tokenizer.json files to compare")
)

var hubModels = []string{
	"google-bert/bert-base-uncased", "google-bert/bert-base-cased", "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base",
	"sentence-transformers/all-mpnet-base-v2", "openai-community/gpt2", "google-t5/t5-small",
}

func python(t testing.TB) string {
	path := os.Getenv("TENSORD_TOKENIZERS_PYTHON")
	if path == "" {
		t.Skip("TENSORD_TOKENIZERS_PYTHON does not name a Python with tokenizers; this test also downloads from the Hub")
	}
	return path
}

func fetchTokenizer(t testing.TB, id string) string {
	repo, err := hub.FromEnv().Open(t.Context(), id)
	if err != nil {
		t.Fatal(err)
	}
	if err := repo.Fetch(t.Context(), "tokenizer.json"); err != nil {
		t.Fatal(err)
	}
	return filepath.Join(repo.Dir, "tokenizer.json")
}

// tokenizerFiles returns what finds each file: those of the Hub's models, of the patterns and of -files.
func tokenizerFiles(patterns ...string) map[string]func(testing.TB) string {
	files := map[string]func(testing.TB) string{}
	for _, id := range hubModels {
		files[filepath.Base(id)] = func(t testing.TB) string { return fetchTokenizer(t, id) }
	}
	for _, pattern := range append(patterns, *moreFiles) {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			files[filepath.Base(filepath.Dir(path))+"-"+filepath.Base(path)] = func(testing.TB) string { return path }
		}
	}
	return files
}

func TestEqualsReference(t *testing.T) {
	python(t)
	for name, file := range tokenizerFiles("testdata/small/*.json") {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			compare(t, file(t))
		})
	}
}

type testCase struct {
	text.Input
	text.Options
	SkipSpecial bool
}

type outcome struct {
	IDs, TypeIDs []int32
	Offsets      [][2]int
	Special      []int
	Decoded      string
}

func compare(t *testing.T, path string) {
	tokenizer := load(t, path)
	cases := testCases(t, tokenizer)
	reference := exec.CommandContext(t.Context(), python(t), "testdata/reference.py", path)
	reference.Stderr = os.Stderr
	in, _ := reference.StdinPipe()
	out, _ := reference.StdoutPipe()
	if err := reference.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = reference.Wait() })
	go func() {
		defer in.Close()
		buffered := bufio.NewWriter(in)
		defer buffered.Flush()
		for c := range cases {
			if json.NewEncoder(buffered).Encode(c) != nil {
				return
			}
		}
	}()
	answers, count, wrong := json.NewDecoder(out), 0, 0
	for c := range cases {
		var want outcome
		if err := answers.Decode(&want); err != nil {
			t.Fatalf("the reference ended at %+q: %v", c.Text, err)
		}
		count++
		got := encodeCase(t, tokenizer, c)
		if slices.Equal(got.IDs, want.IDs) && slices.Equal(got.TypeIDs, want.TypeIDs) && slices.Equal(got.Offsets, want.Offsets) &&
			slices.Equal(got.Special, want.Special) && got.Decoded == want.Decoded {
			continue
		}
		wrong++
		if wrong <= 3 {
			t.Errorf("%+q, %+q, %+v\n got %v\nwant %v", c.Text, c.Pair, c.Options, got, want)
		}
	}
	t.Logf("%d of %d cases differ", wrong, count)
}

// encodeCase also checks that the ids are the same without offsets, and that a Stream agrees with Decode.
func encodeCase(t testing.TB, tokenizer *text.Tokenizer, c testCase) outcome {
	encode := func(offsets bool) text.Encoding {
		c.Offsets = offsets
		all, err := tokenizer.EncodeAll(t.Context(), []text.Input{c.Input}, c.Options)
		if err != nil {
			t.Fatalf("%+q: %v", c.Text, err)
		}
		return all[0]
	}
	e := encode(true)
	if plain := encode(false); !slices.Equal(plain.IDs, e.IDs) {
		t.Fatalf("%+q has the ids %v, but %v with offsets", c.Text, plain.IDs, e.IDs)
	}
	o := outcome{IDs: e.IDs, TypeIDs: e.TypeIDs}
	for i, span := range inRunes(c, e) {
		o.Offsets, o.Special = append(o.Offsets, [2]int{span.Start, span.End}), append(o.Special, 0)
		if e.Special[i] {
			o.Special[i] = 1
		}
	}
	decoded, err := tokenizer.Decode(e.IDs, c.SkipSpecial)
	if err != nil {
		t.Fatal(err)
	}
	// A cut inside a character spoils the whole run of bytes for Decode, of which a Stream has given some.
	if streamed := strings.Join(stream(tokenizer, e.IDs, c.SkipSpecial), ""); streamed != decoded && !e.Cut {
		t.Fatalf("%+q streams as %+q, but decodes as %+q", c.Text, streamed, decoded)
	}
	o.Decoded = decoded
	return o
}

// inRunes relies on testCases, in which one text of a pair starts with the other.
func inRunes(c testCase, e text.Encoding) []text.Span {
	return text.InRunes(max(c.Text, c.Pair), e.Offsets)
}

func stream(tokenizer *text.Tokenizer, ids []int32, skipSpecial bool) (parts []string) {
	s := tokenizer.NewStream(skipSpecial)
	for _, id := range ids {
		parts = append(parts, s.Next(id))
	}
	return append(parts, s.Flush())
}

func load(t testing.TB, path string) *text.Tokenizer {
	tokenizer, err := text.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	return tokenizer
}

func awkwardTexts(t testing.TB) (texts []string) {
	var groups map[string][]string
	data, err := os.ReadFile("testdata/awkward-texts.json")
	if err != nil || json.Unmarshal(data, &groups) != nil {
		t.Fatal("awkward-texts.json cannot be read", err)
	}
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		texts = append(texts, groups[name]...)
	}
	return texts
}

// testCases yields the same cases each time it is ranged over.
func testCases(t testing.TB, tokenizer *text.Tokenizer) iter.Seq[testCase] {
	awkward := awkwardTexts(t)
	return func(yield func(testCase) bool) {
		plain := func(s string) bool { return yield(testCase{Input: text.Input{Text: s}}) }
		for _, s := range awkward {
			if !plain(s) {
				return
			}
		}
		for s := range codePoints(tokenizer) {
			if !plain(s) {
				return
			}
		}
		g := generator{rand.New(rand.NewPCG(1, 2)), tokenizer, awkward}
		for range *stringCount {
			if !yield(g.testCase()) {
				return
			}
		}
	}
}

// codePoints yields each one alone, and in the first two planes also between letters, digits and signs, where its
// class shows. Many share a text, with an added token between them: each stretch passes the stages as a text of its own.
func codePoints(tokenizer *text.Tokenizer) iter.Seq[string] {
	separators := []string{"[SEP]", "</s>", "<|endoftext|>", "<|end_of_text|>", "<eos>", " "}
	separator := separators[slices.IndexFunc(separators, func(s string) bool {
		_, known := tokenizer.ID(s)
		return known || s == " "
	})]
	return func(yield func(string) bool) {
		var parts []string
		for r := range rune(unicode.MaxRune + 1) {
			if utf8.ValidRune(r) && (r < 0x100 || int(r)%*stride == 0) {
				parts = append(parts, string(r))
				if r < 0x20000 {
					parts = append(parts, fmt.Sprintf("a%cb 1%[1]c2 !%[1]c? A%[1]c\u0301", r))
				}
			}
			if len(parts) >= 64 || r == unicode.MaxRune {
				if !yield(strings.Join(parts, separator)) {
					return
				}
				parts = parts[:0]
			}
		}
	}
}

type generator struct {
	*rand.Rand
	tokenizer *text.Tokenizer
	awkward   []string
}

func (g generator) testCase() testCase {
	c := testCase{Input: text.Input{Text: g.text()}, SkipSpecial: g.IntN(2) == 0}
	c.NoSpecial = g.IntN(8) == 0
	if g.IntN(4) == 0 {
		c.Pair, c.IsPair = c.Text+g.text(), true
		if g.IntN(2) == 0 {
			c.Text, c.Pair = c.Pair, c.Text
		}
	}
	if g.IntN(4) == 0 {
		c.MaxTokens, c.CutLeft = 5+g.IntN(30), g.IntN(2) == 0
	}
	return c
}

var (
	fragments = strings.Split(" | | |  |\t|\n|\r\n|\n\n|\u00a0|\u3000|\u200d|\ufe0f|\u00ad|'s|'T|'ll|'\u017f|n't|...|--|0|12|3456|▁|Ġ|##|İ|Σ|ß|ǅ|ﬁ|ﷺ|e\u0301|\u0323|\u0344|\x00|\x01|\ufffd|"+
		"<s>|</s>|<unk>|<mask>|<pad>|[MASK]|[SEP]|[UNK]|</w>|<0x41>", "|")
	blocks = [][2]rune{
		{0x20, 0x7f}, {0x61, 0x7b}, {0, 0x250}, {0x300, 0x370}, {0x370, 0x700}, {0x900, 0x1100}, {0x1100, 0x1200}, {0x1e00, 0x2200}, {0x3000, 0x3400},
		{0x4e00, 0x5000}, {0xac00, 0xd7a4}, {0xf900, 0x10000}, {0x1f1e6, 0x1f700}, {0x10000, 0x20000}, {0, 0xd800}, {0xe000, 0x110000},
	}
)

func (g generator) text() string {
	var out strings.Builder
	size := g.tokenizer.Size()
	for range g.IntN(12) {
		switch g.IntN(8) {
		case 0:
			whole := []rune(g.awkward[g.IntN(len(g.awkward))])
			start := g.IntN(len(whole) + 1)
			out.WriteString(string(whole[start:min(start+30, len(whole))]))
		case 1, 2:
			out.WriteString(strings.Repeat(fragments[g.IntN(len(fragments))], 1+g.IntN(8)/6*g.IntN(40)/4))
		case 3: // the first and last tokens, where the added ones are
			out.WriteString(g.tokenizer.Token(int32((size*110 + g.IntN(115) - 110) % size)))
		case 4, 5:
			word, _ := g.tokenizer.Decode([]int32{int32(g.IntN(size))}, false)
			out.WriteString(word + " "[:g.IntN(2)])
		default:
			block := blocks[g.IntN(len(blocks))]
			for range 1 + g.IntN(5) {
				out.WriteRune(block[0] + g.Int32N(block[1]-block[0]))
			}
		}
	}
	return out.String()
}
