package text_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/text"
)

// small loads a tokenizer that has the stages of a family, and a few hundred tokens trained on awkward-texts.json.
func small(t testing.TB, name string) *text.Tokenizer { return load(t, "testdata/small/"+name+".json") }

func TestFamilies(t *testing.T) {
	// Each token is id:start-end, as Python's tokenizers 0.23.3 gives it.
	for _, c := range []struct{ name, tokens, decoded string }{
		{"albert", "0:0-0 9:0-1 10:1-3 8:3-5 65:6-9 26:9-10 149:10-13 18:13-14 31:14-16 51:16-17 0:17-20 3:21-22 2:21-22 1:0-0", "hello cafe's 12 "},
		{"bert", "0:0-0 135:0-5 200:7-11 6:12-13 44:13-14 146:15-17 0:17-20 2:21-22 1:0-0", "hello cafe ' s 12"},
		{"bpe-prefix", "126:0-5 2:7-8 74:8-9 164:9-12 4:12-13 43:13-14 199:15-17 0:17-20 2:21-22", "Hello ##a ##fe\u0301 ' s 12"},
		{"clip", "0:0-0 375:0-5 402:7-9 434:9-11 9:12-13 263:13-14 344:15-16 307:16-17 0:17-20 166:21-22 237:21-22 308:21-22 1:0-0", "hello</w>café</w>'s</w>1</w>2</w>猫</w>"},
		{"llama2", "0:0-0 85:0-5 71:5-6 71:6-7 267:7-8 33:8-9 38:9-10 37:10-11 404:11-12 329:11-12 191:12-14 92:14-16 14:16-17 0:17-20 71:20-21 71:20-21 431:21-22 340:21-22 371:21-22", "Hello  Cafe\u0301's 12  猫"},
		{"llama3", "0:0-0 270:0-5 223:5-6 223:6-7 37:7-8 343:8-10 300:10-11 9:12-13 85:13-14 223:14-15 287:15-17 0:17-20 223:20-21 166:21-22 237:21-22 107:21-22", "Hello  Café's 12 猫"},
		{"mistral", "0:0-0 85:0-3 45:3-4 48:4-5 75:5-7 2:7-8 35:8-9 40:9-10 39:10-11 2:11-12 6:12-13 97:13-15 99:15-17 0:17-20 71:20-21 2:21-22", "Hello  afe's 12 "},
		{"modernbert", "0:0-0 271:0-5 380:7-7 223:8-8 37:7-8 67:8-9 359:9-11 9:12-13 85:13-14 223:15-15 384:15-17 0:17-20 223:21-21 166:21-22 237:21-22 107:21-22 1:0-0", " Hello   Café's 12 猫"},
		{"unigram-bytes", "12:0-1 10:1-3 9:3-5 3:5-6 3:6-7 217:7-8 5:8-9 17:9-10 42:10-11 25:12-13 18:13-14 3:14-15 19:15-16 52:16-17 0:17-20 3:20-21 381:21-22 290:21-22 321:21-22", "Hello  Café's 12 猫"},
	} {
		got := encodeCase(t, small(t, c.name), testCase{Input: text.Input{Text: "Hello  Cafe\u0301's 12<s> 猫"}, SkipSpecial: true})
		var tokens []string
		for i, id := range got.IDs {
			tokens = append(tokens, fmt.Sprintf("%d:%d-%d", id, got.Offsets[i][0], got.Offsets[i][1]))
		}
		if strings.Join(tokens, " ") != c.tokens || got.Decoded != c.decoded {
			t.Errorf("%s:\n got %s %q\nwant [%s] %q", c.name, tokens, got.Decoded, c.tokens, c.decoded)
		}
	}
}

func TestTruncation(t *testing.T) {
	tokenizer := small(t, "bert")
	for _, c := range []struct {
		first, second string
		options       text.Options
		want          string
		cut           bool
	}{
		{"a b c", "", text.Options{MaxTokens: 5}, "<s> a b c </s>", false},
		{"a b c", "", text.Options{MaxTokens: 3, NoSpecial: true}, "a b c", false},
		{"a b c d", "", text.Options{MaxTokens: 3, NoSpecial: true}, "a b c", true},
		{"a b c d", "", text.Options{MaxTokens: 4, CutLeft: true}, "<s> c d </s>", true},
		{"a", "b c d e", text.Options{MaxTokens: 7}, "<s> a </s> b c d </s>", true},
		{"a a a a", "b b b b", text.Options{MaxTokens: 8}, "<s> a a </s> b b b </s>", true},
		{strings.Repeat("a ", 30), strings.Repeat("b ", 20), text.Options{MaxTokens: 8}, "<s> a a a </s> b b </s>", true},
		{strings.Repeat("é ", text.MaxBytes) + "b", "", text.Options{MaxTokens: 4, CutLeft: true, Offsets: true}, "<s> e b </s>", true},
		{"a" + strings.Repeat("\u3000", 1000) + "b", "", text.Options{MaxTokens: 4}, "<s> a </s>", true},
	} {
		all, err := tokenizer.EncodeAll(t.Context(), []text.Input{{Text: c.first, Pair: c.second, IsPair: c.second != ""}}, c.options)
		if err != nil {
			t.Fatal(err)
		}
		e := all[0]
		if got, _ := tokenizer.Decode(e.IDs, false); got != c.want || e.Cut != c.cut {
			t.Errorf("%.20q, %.20q, %+v: got %q and cut %v", c.first, c.second, c.options, got, e.Cut)
		}
		if c.options.Offsets && c.first[e.Offsets[2].Start:e.Offsets[2].End] != "b" {
			t.Errorf("the offsets %v do not count from the text's start", e.Offsets)
		}
	}
}

func wantError(t *testing.T, err error, code fault.Code, message string) {
	t.Helper()
	if fault.CodeOf(err) != code || !strings.Contains(fmt.Sprint(err), message) {
		t.Errorf("got %s: %v\nwant %s with %q", fault.CodeOf(err), err, code, message)
	}
}

func TestBadInput(t *testing.T) {
	tokenizer := small(t, "albert")
	_, err := tokenizer.EncodeAll(t.Context(), []text.Input{{Text: "a"}, {Text: "\xff"}, {Text: "\xff"}}, text.Options{})
	wantError(t, err, fault.Invalid, "input 1: the text is not valid UTF-8")
	_, err = tokenizer.Encode(strings.Repeat("a", text.MaxBytes+1), text.Options{})
	wantError(t, err, fault.Invalid, "the limit is 4194304")
	_, err = tokenizer.Encode(strings.Repeat("ﷺ", text.MaxBytes/8+1), text.Options{})
	wantError(t, err, fault.Invalid, "grows to over 16 MiB")
	_, err = tokenizer.EncodePair("a", "b", text.Options{MaxTokens: 2})
	wantError(t, err, fault.Invalid, "no room for the 3 special ones")
	_, err = tokenizer.Decode([]int32{150}, false)
	wantError(t, err, fault.Invalid, "the ids are 0 to 149")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := tokenizer.EncodeAll(ctx, []text.Input{{Text: "a"}}, text.Options{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v after a cancel", err)
	}
}

func TestBadFiles(t *testing.T) {
	const model = `"model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}`
	for file, message := range map[string]string{
		`{"model": {"type": "BPE", "vocab": {"a": 0`:                                                 "unexpected end",
		"version https://git-lfs.github.com/spec/v1":                                                 "git lfs pull",
		`{"model": {"type": "WordLevel"}}`:                                                           `the model "WordLevel" is not supported`,
		`{"model": {"type": "BPE", "vocab": {"a": 2000000000}}}`:                                     "has the id 2000000000",
		`{"model": {"vocab": {"a": 0}, "merges": ["a a"]}}`:                                          "not in the vocabulary",
		`{"model": {"type": "WordPiece", "vocab": {"a": 0}}}`:                                        `unk_token "[UNK]" is not in the vocabulary`,
		`{"model": {"vocab": [["a", "b"]], "unk_id": 0}}`:                                            "entry 0 of vocab",
		`{"normalizer": {"type": "Nmt"}, ` + model + `}`:                                             `the normalizer "Nmt" is not supported`,
		`{"normalizer": {"type": "Precompiled", "precompiled_charsmap": "/////w=="}, ` + model + `}`: "damaged",
		`{"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "("}}, ` + model + `}`:             "does not compile",
		`{"post_processor": {"type": "BertProcessing", "cls": ["x", 7]}, ` + model + `}`:             "adds the id 7",
		`{"post_processor": {"type": "TemplateProcessing"}, ` + model + `}`:                          "not each of A once",
		`{"decoder": {"type": "CTC"}, ` + model + `}`:                                                `the decoder "CTC" is not supported`,
	} {
		_, err := text.Parse([]byte(file))
		wantError(t, err, fault.InvalidModel, message)
	}
	if _, err := text.Parse([]byte("\ufeff{" + model + "}\r\n")); err != nil {
		t.Error("a byte order mark is refused:", err)
	}
}

func TestFolderWithVocabText(t *testing.T) {
	dir := t.TempDir()
	write := func(name, content string) {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	wantIDs := func(want ...int32) {
		t.Helper()
		tokenizer, err := text.LoadFolder(dir)
		if err != nil {
			t.Fatal(err)
		}
		if e, err := tokenizer.Encode("Cats[SEP] gpu", text.Options{}); !slices.Equal(e.IDs, want) {
			t.Errorf("got %v, %v; want %v", e.IDs, err, want)
		}
	}
	if _, err := text.LoadFolder(dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an empty folder gives %v", err)
	}
	write("vocab.txt", "\ufeff[UNK]\r\n[CLS]\r\n[SEP]\r\ncat\r\nCat\r\n##s")
	wantIDs(1, 3, 5, 2, 0, 2)
	write("tokenizer_config.json", `{"do_lower_case": false, "sep_token": {"content": "[SEP]"}, "added_tokens_decoder": {"6": {"content": "gpu"}}}`)
	wantIDs(1, 4, 5, 2, 6, 2)
	write("tokenizer_config.json", `{"tokenizer_class": "BertJapaneseTokenizer"}`)
	_, err := text.LoadFolder(dir)
	wantError(t, err, fault.InvalidModel, "needs a tokenizer.json")
}

func TestStreamGivesWholeCharactersAtOnce(t *testing.T) {
	for _, name := range []string{"llama2", "llama3"} {
		tokenizer := small(t, name)
		e, _ := tokenizer.Encode("q 🦄 q", text.Options{})
		parts := stream(tokenizer, append(e.IDs, -1, 1<<20), true)
		if got := slices.DeleteFunc(parts, func(s string) bool { return s == "" }); !slices.Equal(got, []string{"q", " ", "🦄", " ", "q"}) {
			t.Errorf("%s: got %q", name, got)
		}
		cut := strings.Join(stream(tokenizer, e.IDs[:len(e.IDs)-3], true), "")
		if !strings.HasPrefix(cut, "q \ufffd") {
			t.Errorf("%s: a stream that ends inside a character gives %q", name, cut)
		}
	}
}

func TestEncodeAllEqualsOneByOne(t *testing.T) {
	tokenizer, alone := small(t, "llama3"), small(t, "llama3")
	g := generator{rand.New(rand.NewPCG(3, 4)), tokenizer, awkwardTexts(t)}
	inputs := make([]text.Input, 2000)
	for i := range inputs {
		inputs[i].Text = g.text()
	}
	all, err := tokenizer.EncodeAll(t.Context(), inputs, text.Options{Offsets: true})
	if err != nil {
		t.Fatal(err)
	}
	for i, in := range inputs {
		if want, _ := alone.Encode(in.Text, text.Options{Offsets: true}); !reflect.DeepEqual(all[i], want) {
			t.Fatalf("%q: got %v, want %v", in.Text, all[i], want)
		}
	}
}

func smallFiles(t testing.TB) (files [][]byte) {
	paths, _ := filepath.Glob("testdata/small/*.json")
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, data)
	}
	return files
}

// checkEncoding holds what is true of every tokenizer and text.
func checkEncoding(t *testing.T, tokenizer *text.Tokenizer, s string, o text.Options) {
	o.Offsets = true
	e, err := tokenizer.Encode(s, o)
	if err != nil {
		wantError(t, err, fault.Invalid, "")
		return
	}
	if o.MaxTokens > 0 && len(e.IDs) > o.MaxTokens || len(e.TypeIDs) != len(e.IDs) || len(e.Offsets) != len(e.IDs) {
		t.Fatalf("%+v gives %+v", o, e)
	}
	for _, span := range e.Offsets {
		if span.Start > span.End || !utf8.ValidString(s[span.Start:span.End]) {
			t.Fatalf("%v is no run of characters in %q", span, s)
		}
	}
	decoded, err := tokenizer.Decode(e.IDs, false)
	if err != nil || !utf8.ValidString(decoded+strings.Join(stream(tokenizer, e.IDs, false), "")) {
		t.Fatalf("%v decode as %q, %v", e.IDs, decoded, err)
	}
}

func FuzzEncode(f *testing.F) {
	var tokenizers []*text.Tokenizer
	for _, file := range smallFiles(f) {
		tokenizer, err := text.Parse(file)
		if err != nil {
			f.Fatal(err)
		}
		tokenizers = append(tokenizers, tokenizer)
	}
	for i, s := range slices.Concat(awkwardTexts(f), fragments) {
		f.Add(s[:min(len(s), 200)], uint8(i%3*4), i%2 == 0)
	}
	lossless := small(f, "llama2")
	f.Fuzz(func(t *testing.T, s string, limit uint8, left bool) {
		for _, tokenizer := range tokenizers {
			checkEncoding(t, tokenizer, s, text.Options{MaxTokens: int(limit), CutLeft: left})
		}
		e, err := lossless.Encode(s, text.Options{NoSpecial: true})
		if back, _ := lossless.Decode(e.IDs, false); err == nil && back != s && !strings.ContainsAny(s, "<▁") {
			t.Fatalf("%q comes back as %q", s, back)
		}
	})
}

func FuzzParse(f *testing.F) {
	const sample = "\x01 Hello  <s>wörld's <pad>  12, 猫e\u0301\u0323 \r\n"
	for _, file := range smallFiles(f) {
		f.Add(file, sample)
		// With a model of a few tokens, most mutations fall on the stages.
		var parts map[string]json.RawMessage
		if err := json.Unmarshal(file, &parts); err != nil {
			f.Fatal(err)
		}
		parts["model"] = []byte(`{"vocab": {"<s>": 0, "</s>": 1, "l": 2, "ll": 3, "▁": 4}, "merges": ["l l"], "unk_token": "l", "fuse_unk": true}`)
		short, _ := json.Marshal(parts)
		f.Add(short, sample)
	}
	f.Add([]byte(`{"model": {"vocab": [["a", -1]], "unk_id": 0}, "normalizer": {"type": "Precompiled", "precompiled_charsmap": "DAAAAAAAAAABDQAAAAAAgMOpYQA="}}`), sample)
	f.Fuzz(func(t *testing.T, file []byte, s string) {
		tokenizer, err := text.Parse(file)
		if err != nil {
			wantError(t, err, fault.InvalidModel, "tokenizer.json")
			return
		}
		checkEncoding(t, tokenizer, s, text.Options{})
	})
}
