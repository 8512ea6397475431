package handlers

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/tensord/tensord/internal/completion"
	"github.com/tensord/tensord/internal/testing/mutate"
	"github.com/tensord/tensord/internal/testing/tinymodels"
)

const tinyTemplate = "{% for m in messages %}{{ m.role[0] }} {{ m.content }}{{ eos_token }}{% endfor %}{{ 'a' if add_generation_prompt }}{{ more }}"

// withDecoder serves the tiny Llama under a name. changed replaces files of its folder, and removes those that are empty.
func withDecoder(t testing.TB, name string, changed map[string]string) func(*setup) {
	files := tinymodels.Files(t, "llama")
	files["tokenizer_config.json"] = []byte(asJSON(map[string]string{"eos_token": "[SEP]", "chat_template": tinyTemplate}))
	for path, content := range changed {
		files[path] = []byte(content)
		if content == "" {
			delete(files, path)
		}
	}
	return func(s *setup) {
		s.models.Pretrained.Named = append(s.models.Pretrained.Named, tinymodels.Write(t, name, files))
	}
}

func (h *harness) withModelsLoaded() *harness {
	h.t.Helper()
	if err := h.Models.Start(h.t.Context()); err != nil {
		h.t.Fatal(err)
	}
	return h
}

func generating(t testing.TB, adjust ...func(*setup)) *harness {
	return newHarness(t, append(adjust, withDecoder(t, "llama", nil))...).withModelsLoaded()
}

func (h *harness) generateStats() completion.Stats { return h.Models.Generating()[0].Stats }

// generated is an answer or a chunk of either route.
type generated struct {
	ID      any
	Choices []generatedChoice
	Usage   *struct {
		Prompt  int            `json:"prompt_tokens"`
		Answer  int            `json:"completion_tokens"`
		Details map[string]int `json:"prompt_tokens_details"`
	}
	Done bool
}

type generatedChoice struct {
	Index          int
	Text           string
	Message, Delta struct{ Role, Content string }
	IDs            []int32 `json:"token_ids"`
	Finish         string  `json:"finish_reason"`
	Logprobs       struct {
		Tokens  []string
		Values  []float64            `json:"token_logprobs"`
		Top     []map[string]float64 `json:"top_logprobs"`
		Offsets []int                `json:"text_offset"`
		Content []struct {
			Token   string
			Logprob float64
			Bytes   []byte
			Top     []struct{ Token string } `json:"top_logprobs"`
		}
	}
}

func (h *harness) complete(format string, args ...any) (g generated) {
	h.t.Helper()
	body, route := "{"+fmt.Sprintf(format, args...)+"}", "POST "+openAICompletions
	if strings.Contains(body, `"messages"`) {
		route = "POST " + openAIChat
	}
	a := h.do(route, body)
	if a.StatusCode != http.StatusOK {
		h.t.Fatalf("%s: %s", body, a.body)
	} else if !strings.Contains(body, `"stream": true`) {
		a.decode(&g)
		return g
	}
	a.expectHeaders("Content-Type: text/event-stream", "X-Backend-Executed: cpu")
	events, ended := strings.CutSuffix(a.body, "data: [DONE]\n\n")
	if !ended {
		h.t.Errorf("the stream does not end with [DONE]: %s", a.body)
	}
	for event := range strings.SplitSeq(strings.TrimSuffix(events, "\n\n"), "\n\n") {
		g.add(h.t, strings.TrimPrefix(event, "data: "))
	}
	return g
}

// add joins a chunk to those before it.
func (g *generated) add(t testing.TB, text string) {
	t.Helper()
	var chunk generated
	if err := json.Unmarshal([]byte(text), &chunk); err != nil || g.Usage != nil || g.ID != nil && g.ID != chunk.ID {
		t.Fatalf("a chunk is no JSON, follows the usage or has another id: %s", text)
	}
	g.ID, g.Usage, g.Done = chunk.ID, chunk.Usage, chunk.Done
	for _, part := range chunk.Choices {
		for len(g.Choices) <= part.Index {
			g.Choices = append(g.Choices, generatedChoice{Index: len(g.Choices)})
		}
		c := &g.Choices[part.Index]
		if c.Finish != "" {
			t.Errorf("a chunk follows its choice's end: %s", text)
		}
		c.Text, c.IDs, c.Finish = c.Text+part.Text, append(c.IDs, part.IDs...), part.Finish
		c.Message.Role, c.Message.Content = c.Message.Role+part.Delta.Role, c.Message.Content+part.Delta.Content
		l, more := &c.Logprobs, &part.Logprobs
		l.Tokens, l.Offsets, l.Content = append(l.Tokens, more.Tokens...), append(l.Offsets, more.Offsets...), append(l.Content, more.Content...)
		l.Values, l.Top = append(l.Values, more.Values...), append(l.Top, more.Top...)
	}
}

func TestCompletionsGiveTheTokensOfTransformers(t *testing.T) {
	want := tinymodels.Decoders()["llama"]
	h := generating(t, withDecoder(t, "bare", map[string]string{"tokenizer.json": ""}))
	const request = `"model": %q, "prompt": %s, "temperature": 0, "max_tokens": %d, "ignore_eos": true, "logprobs": 2, %s`
	got := h.complete(request, "bare", asJSON(want.Prompt), len(want.Tokens), `"user": "u", "tools": [], "stop": null`)
	c := got.Choices[0]
	if !slices.Equal(c.IDs, want.Tokens) || c.Finish != "length" || c.Text != "" || got.Usage.Prompt != len(want.Prompt) || got.Usage.Answer != len(want.Tokens) {
		t.Errorf("got %+v, %+v; want %v", c, got.Usage, want.Tokens)
	}
	expectClose(t, 1e-4, c.Logprobs.Values, want.Logprobs)
	if top := c.Logprobs.Top[0]; len(top) != 2 || top[fmt.Sprint("token_id:", c.IDs[0])] != c.Logprobs.Values[0] {
		t.Errorf("the likeliest tokens are %v", top)
	}
	if cached := h.complete(request, "bare", asJSON(want.Prompt), 1, `"n": 1`).Usage.Details["cached_tokens"]; cached != 32 {
		t.Errorf("%d tokens of a repeated prompt were cached", cached)
	}

	var whole []string
	known := slices.DeleteFunc(slices.Clone(want.Tokens), func(id int32) bool { return id > 58 }) // the model has more than its tokenizer
	h.do("POST /decode?model=llama", asJSON(map[string]any{"ids": append([]int32{4}, known...)})).decode(&whole)
	if text := h.complete(request, "llama", asJSON(want.Prompt), len(want.Tokens), `"n": 1`).Choices[0].Text; "cat"+text != whole[0] {
		t.Errorf("the text is %q, and the tokens after a cat are %q", text, whole[0])
	}

	h.do("POST /v1/completions", `{"model": "bare", "prompt": "a"}`).expect(400, "no tokenizer.json")
	h.do("POST /v1/completions", `{"model": "bare", "prompt": [4], "stop": "a"}`).expect(400, "no tokenizer.json")
	h.do("POST /v1/completions", `{"prompt": [4]}`).expect(400, "bare, llama")
	h.do("GET /v1/models/bare", "").expect(200, `"task":{"chat":false,"images":false,"max_tokens":1024,"name":"generate","text":false,"width":0}`)
	h.do("GET /v1/models/llama", "").expect(200, `"chat":true`, `"object":"model"`)
	h.do("GET /v2/models/bare/stats", "").expect(200, `"success":{"count":2`)
}

func TestAStreamAddsUpToTheWholeAnswer(t *testing.T) {
	h := generating(t)
	for _, request := range []string{
		`"prompt": ["a cat", [4, 5]], "n": 2, "logprobs": 0`, `"prompt": "a cat", "echo": true, "stop": ["e", " k"]`,
		`"messages": [{"role": "user", "content": "a cat"}], "n": 3, "logprobs": true, "top_logprobs": 2, "presence_penalty": 1, "top_k": 20, "top_p": 0.9`,
	} {
		request += `, "seed": 7, "max_tokens": 30, "return_token_ids": true`
		whole, streamed := h.complete("%s", request), h.complete(`%s, "stream": true, "stream_options": {"include_usage": true}`, request)
		same := slices.EqualFunc(whole.Choices, streamed.Choices, func(x, y generatedChoice) bool {
			return x.Text == y.Text && x.Message == y.Message && x.Finish == y.Finish && slices.Equal(x.IDs, y.IDs) &&
				slices.Equal(x.Logprobs.Offsets, y.Logprobs.Offsets) && len(x.Logprobs.Content) == len(y.Logprobs.Content)
		})
		if !same || whole.Usage.Answer != streamed.Usage.Answer {
			t.Errorf("%s\n   whole: %v\nstreamed: %v", request, whole.Choices, streamed.Choices)
		}
		if c := whole.Choices; len(c) > 1 && slices.Equal(c[0].IDs, c[1].IDs) {
			t.Errorf("%s: two choices are the same", request)
		}
	}
}

func TestAnAnswerEndsAtAStopStringOrAnEndToken(t *testing.T) {
	h := generating(t)
	const cats = `"prompt": "a", "max_tokens": 3, "logit_bias": {"4": 100}, "logprobs": 0, "stream": true, "stream_options": {"include_usage": true}`
	for more, want := range map[string]string{
		`"n": 1`:                 `" cat cat cat" [" cat" " cat" " cat"] [0 4 8] length 3`,
		`"stop": "at c"`:         `" c" [" cat"] [0] stop 2`,
		`"stop": ["t cat cat."]`: `" cat cat cat" [" cat" " cat" " cat"] [0 4 8] length 3`,
	} {
		got := h.complete("%s, %s", cats, more)
		if c := got.Choices[0]; fmt.Sprintf("%q %q %v %s %d", c.Text, c.Logprobs.Tokens, c.Logprobs.Offsets, c.Finish, got.Usage.Answer) != want {
			t.Errorf("%s: got %+v, want %s", more, c, want)
		}
	}
	if got := h.complete(`"prompt": "a", "logit_bias": {"3": 100}`); got.Choices[0].Finish != "stop" || got.Choices[0].Text != "" || got.Usage.Answer != 1 {
		t.Errorf("the end token gives %+v", got)
	}
	if got := h.complete(`"prompt": %s, "ignore_eos": true`, asJSON(make([]int, 1020))); got.Choices[0].Finish != "length" || got.Usage.Answer != 4 {
		t.Errorf("the context's end gives %+v", got.Usage)
	}
}

func TestAChatIsItsTemplatesPrompt(t *testing.T) {
	h := generating(t)
	const rest = `"temperature": 0, "ignore_eos": true, "return_token_ids": true`
	chat := h.complete(`"messages": [{"role": "developer", "content": "the"}, {"role": "assistant", "content": null, "refusal": null, "tool_calls": []},
		{"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "cat"}]}], "chat_template_kwargs": {"more": ","},
		"max_completion_tokens": 9, "logprobs": true, "top_logprobs": 3, "response_format": { "type": "text" }, %s`, rest)
	// s the [SEP] a [SEP] u a cat [SEP] a , and no [CLS] before them
	plain, c := h.complete(`"prompt": [25, 5, 3, 7, 3, 27, 7, 4, 3, 7, 6], "max_tokens": 9, %s`, rest), chat.Choices[0]
	if !slices.Equal(c.IDs, plain.Choices[0].IDs) || chat.Usage.Prompt != 11 || c.Message.Role != "assistant" || len(c.Logprobs.Content) != 9 {
		t.Fatalf("got %+v, %+v; want %v", c, chat.Usage, plain.Choices[0].IDs)
	}
	for _, entry := range c.Logprobs.Content {
		if len(entry.Top) != 3 || entry.Top[0].Token != entry.Token || entry.Logprob >= 0 || len(entry.Bytes) > 0 && string(entry.Bytes) != entry.Token {
			t.Errorf("%+v", entry)
		}
	}
}

func TestGenerationRefusesByName(t *testing.T) {
	const loops = "{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% for c in r %}{% endfor %}{% endfor %}{% endfor %}"
	h := generating(t, withDecoder(t, "loops", map[string]string{"chat_template.jinja": loops}), withDecoder(t, "base", map[string]string{"tokenizer_config.json": ""}))
	const hi = `"messages": [{"role": "user", "content": "hi"}]`
	for body, want := range map[string]string{
		hi + `, "tools": [{"type": "function"}]`:                                  "does not support tool calls",
		hi + `, "tool_choice": "required"`:                                        "does not support tool calls",
		`"messages": [{"role": "tool", "content": "4"}]`:                          "does not support tool calls",
		hi + `, "response_format": {"type": "json_object"}`:                       "does not support constrained output",
		hi + `, "guided_regex": "a+"`:                                             "does not support constrained output",
		`"messages": [{"role": "user", "content": [{"type": "image_url"}]}]`:      "content other than text",
		`"messages": [{"content": "hi"}]`:                                         "is system, developer, user or assistant",
		`"messages": []`:                                                          `needs \"messages\"`,
		hi + `, "temprature": 1`:                                                  "unknown field",
		hi + `, "top_p": 1.5`:                                                     "top_p goes from 0 to 1",
		hi + `, "top_logprobs": 2`:                                                `needs \"logprobs\"`,
		hi + `, "stream": true, "logit_bias": {"64": 1}`:                          "64 is no token",
		`"prompt": [[4], []]`:                                                     "has no tokens",
		`"prompt": [4, 64]`:                                                       "64 is no token",
		`"prompt": ["a", "b"], "n": 65`:                                           "at most 128 answers",
		`"prompt": "a", "best_of": 2`:                                             "best of several",
		`"prompt": "a", "echo": true, "logprobs": 1`:                              "does not support",
		`"stream": true, "prompt": ` + asJSON(strings.Repeat("cat ", 1022)):       "has 1024 tokens, and the model's maximum context length is 1024",
		`"prompt": ` + asJSON([]string{"a", strings.Repeat("a cat ", 100_000)}):   "prompt 1: the prompt has over 2048 tokens",
		`"prompt": ` + asJSON(strings.Repeat("a cat", 1<<20)) + `, "echo": false`: "the limit of 4 MiB",
	} {
		route := openAICompletions
		if strings.HasPrefix(body, `"messages"`) {
			route = openAIChat
		}
		h.do("POST "+route+"?model=llama", "{"+body+"}").expect(400, want, `"type":"invalid_request_error"`)
	}
	h.do("POST /v1/chat/completions?model=loops", "{"+hi+"}").expect(400, "chat template fails at line 1: it loops", "invalid_model")
	h.do("POST /v1/chat/completions?model=base", "{"+hi+"}").expect(400, "has no chat template")
	h.do("POST /v1/chat/completions?model=llama&device=cuda&strict", "{"+hi+`, "stream": true}`).expect(503, "no_driver").expectHeaders("X-Backend-Executed: none")
	h.do("POST /v1/chat/completions?model=gpt-4", "{"+hi+"}").expect(404, "base, llama, loops")
	h.do("POST /predict?model=llama", `{"inputs": "a"}`).expect(400, `\"llama\" generates`)
	h.do("POST /?model=llama", `{"inputs": "a"}`).expect(400, "/v1/chat/completions")
	serving(t, "bert").do("POST /v1/completions", `{"prompt": "a"}`).expect(404, "no model is loaded that generates")
	for _, g := range h.Models.Generating() {
		if g.UsedPages+g.Running+g.Waiting > 0 {
			t.Errorf("%+v", g)
		}
	}
}

func FuzzGenerationRoutes(f *testing.F) {
	bodies := []string{
		`{"prompt":["a",[4,5]],"max_tokens":2,"n":2,"stop":["a"],"logprobs":1,"logit_bias":{"4":-1.5},"seed":-1}`,
		`{"messages":[{"role":"user","content":[{"type":"text","text":"a"}]}],"max_tokens":2,"stream":true,"chat_template_kwargs":{"more":1}}`,
	}
	for _, body := range slices.Concat(bodies, mutate.Of(200, bodies...)) {
		f.Add(body)
	}
	h := generating(f, withTelemetry(f, nil))
	f.Fuzz(func(t *testing.T, body string) {
		h.t = t
		for _, route := range []string{openAIChat, openAICompletions} {
			if a := h.do("POST "+route, body); a.StatusCode >= 500 || a.StatusCode == http.StatusOK && strings.Contains(a.body, `{"error"`) {
				t.Errorf("%s: %s", body, a.body)
			}
		}
	})
}
