package handlers

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tensord/tensord/internal/testing/tinymodels"
)

// endless takes 64 pages, and about a thousand steps.
const endless = `"prompt": [4, 5, 6], "max_tokens": 1000, "ignore_eos": true`

func withCacheTokens(tokens int) func(*setup) {
	return func(s *setup) { s.models.Pretrained.Generate.CacheTokens = tokens }
}

// begin returns a stream once its headers are in, and what hangs it up.
func (h *harness) begin(fields string) (response *http.Response, hangUp func()) {
	ctx, cancel := context.WithCancel(h.t.Context())
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, h.URL+openAICompletions, strings.NewReader(`{"stream": true, `+fields+`}`))
	response, err := http.DefaultClient.Do(request)
	if err != nil || response.StatusCode != http.StatusOK {
		h.t.Errorf("%v, %v", response, err)
		return &http.Response{Body: http.NoBody}, cancel
	}
	return response, func() {
		cancel()
		response.Body.Close()
	}
}

func (h *harness) expectNoStreams() {
	h.t.Helper()
	h.eventually("all requests have ended", func() bool { return h.working() == 0 })
	if stats := h.generateStats(); stats.UsedPages+stats.Running+stats.Waiting > 0 {
		h.t.Errorf("left over: %+v", stats)
	}
}

// With a cache for only a few of the clients, they hang up both while they run and while they wait.
func TestAThousandHangUpsLeakNoPage(t *testing.T) {
	const clients, each = 20, 50
	h := generating(t, withCacheTokens(1024))
	var group sync.WaitGroup
	for range clients {
		group.Go(func() {
			for i := range each {
				response, hangUp := h.begin(fmt.Sprintf(`%s, "n": %d, "return_token_ids": true`, endless, 1+i%2)) //nolint:bodyclose // hangUp does
				if i%5 == 0 {
					_, _ = bufio.NewReader(response.Body).ReadString('\n') // the stats below show that tokens came
				}
				hangUp()
			}
		})
	}
	group.Wait()
	h.expectNoStreams()
	if tokens := h.generateStats().AnswerTokens; tokens < clients*each/5 || tokens > clients*each*500 {
		t.Errorf("%d tokens were generated, of a million that were asked for", tokens)
	}
	want := tinymodels.Decoders()["llama"]
	got := h.complete(`"prompt": %s, "temperature": 0, "max_tokens": 40, "ignore_eos": true, "return_token_ids": true`, asJSON(want.Prompt))
	if !slices.Equal(got.Choices[0].IDs, want.Tokens) {
		t.Errorf("afterwards the tokens are %v, not %v", got.Choices[0].IDs, want.Tokens)
	}
}

func TestAFullCacheMakesRequestsWait(t *testing.T) {
	h := generating(t, withCacheTokens(256))
	// These 128 run one at a time, so the next request is sure to wait.
	_, hangUp := h.begin(endless + `, "n": 128`)                          //nolint:bodyclose // hangUp does
	waiting, giveUp := h.begin(`"prompt": [7], "logit_bias": {"4": 100}`) //nolint:bodyclose // giveUp does
	defer giveUp()
	if stats := h.generateStats(); waiting.Header.Get("X-Backend-Executed") != "cpu" || waiting.Header.Get("X-Backend-Reason-Code") != "no_driver" || stats.Waiting < 2 {
		t.Errorf("before its first token a stream has the headers %v, with %+v", waiting.Header, stats)
	}
	hangUp()
	if first, _ := bufio.NewReader(waiting.Body).ReadString('\n'); !strings.Contains(first, `"text":" cat"`) {
		t.Errorf("after the wait: %s", first)
	}
	h.do("POST /v1/completions", "{"+endless+"}").expect(200, `"finish_reason":"length"`, `"total_tokens":256`).
		expectHeaders("X-Warning: the cache holds 256 tokens, so the answer ends after 253 at most")
	h.do("POST /v1/completions", `{"prompt": `+asJSON(make([]int, 300))+`}`).expect(507, "the cache on cpu holds 256")
	h.expectNoStreams()
}

func TestAFailureAfterTheHeadersIsAnEvent(t *testing.T) {
	h := generating(t, withCacheTokens(256))
	response, hangUp := h.begin(endless + `, "n": 128`) //nolint:bodyclose // hangUp does
	defer hangUp()
	v, err := h.Models.Open("llama", "")
	if err != nil {
		t.Fatal(err)
	}
	defer v.Release()
	v.Task.Completer.Generator.Close()
	events, err := io.ReadAll(response.Body)
	if last := events[bytes.LastIndex(events, []byte("data: ")):]; err != nil || !bytes.HasPrefix(last, []byte(`data: {"error":{"message":"model \"llama\" has been unloaded"`)) {
		t.Errorf("the last event is %s, %v", last, err)
	}
}

func TestGenerationOnASocket(t *testing.T) {
	h := generating(t)
	const request = `"messages": [{"role": "user", "content": "a cat"}], "max_tokens": 20, "seed": 1, "n": 2, "device": "cpu"`
	want := h.complete("%s", request)
	k := h.socket("").send(`{"id": "a", "type": "generate", %s}`, request)
	var got generated
	got.add(t, k.expect(`"id":"a"`, `"choices":[]`, `"backend":{"requested":"cpu","executed":"cpu"`))
	for !got.Done {
		got.add(t, k.expect(`"id":"a"`))
	}
	if got.Choices[0].Message != want.Choices[0].Message || got.Choices[1].Message != want.Choices[1].Message || got.Usage.Answer != want.Usage.Answer {
		t.Errorf("got %+v, want %+v", got, want)
	}
	k.send(`{"id": 2, "type": "generate", "stream": false, %s}`, request).expect(`"id":2`, `"done":true`, `"backend"`, asJSON(want.Choices[1].Message.Content))
	k.send(`{"id": 3, "type": "generate", "prompt": "a", "tools": [1]}`).expect(`"id":3`, "tool calls", `"code":"invalid_request"`)

	const many = 12 // more than start at once among runs
	for id := range many {
		k.send(`{"id": %d, "type": "generate", "stream": false, "n": 128, %s}`, id, endless)
	}
	h.eventually("all have started", func() bool { return h.generateStats().Waiting > (many-1)*128 })
	k.send(`{"id": 5, "type": "cancel"}`).expect(`"id":5`, `"code":"canceled"`)
	_ = k.Close()
	h.expectNoStreams()
}

func TestGenerationMetrics(t *testing.T) {
	h, _ := newRecordedHarness(t, withDecoder(t, "llama", nil), withCacheTokens(256))
	h.withModelsLoaded().complete(`"prompt": [4, 5, 6], "max_tokens": 5, "n": 2, "ignore_eos": true`)
	const model = `model="llama",version="1"`
	h.do("GET /metrics", "").expect(200,
		`tensord_generate_time_to_first_token_seconds_count{`+model+`} 2`, `tensord_generate_time_between_tokens_seconds_count{`+model+`} 8`,
		`tensord_generate_tokens_total{kind="answer",`+model+`} 10`, `tensord_generate_tokens_total{kind="prompt",`+model+`} 3`,
		`tensord_generate_cache_pages{model="llama",state="free",version="1"} 16`, `tensord_generate_streams{model="llama",state="running",version="1"} 0`)
}

func (a *answer) strings() []string {
	a.t.Helper()
	var got struct {
		Outputs []struct{ Data json.RawMessage }
	}
	var texts []string
	a.expect(200).decode(&got)
	if len(got.Outputs) == 0 || json.Unmarshal(got.Outputs[0].Data, &texts) != nil {
		a.t.Fatalf("the first output is no list of strings: %s", a.body)
	}
	return texts
}

func TestGenerateAsAStep(t *testing.T) {
	h := generating(t, func(s *setup) { s.models.Pretrained.Named = []string{tinymodels.Folder(t, "bert")} })
	const greedy = `"temperature": 0, "max_tokens": 12, "ignore_eos": true`
	step := func(inputs, attrs string) string {
		return `{"model": "llama", "task": "generate", "inputs": ` + inputs + `, "attrs": {` + attrs + greedy + `}}`
	}
	run := func(steps ...string) *answer {
		return h.do("POST /v1/run", `{"steps": [`+strings.Join(steps, ",")+`]}`)
	}
	chat := func(messages string) string {
		return h.complete(`"messages": [%s], %s`, messages, greedy).Choices[0].Message.Content
	}
	user := func(content string) string { return asJSON(map[string]string{"role": "user", "content": content}) }
	for _, c := range []struct {
		got  *answer
		want []string
	}{
		{run(step(`[["a cat", "the"]]`, "")), []string{chat(user("a cat")), chat(user("the"))}},
		{run(step(`[["who", "x"]]`, "")), []string{chat(user("who")), chat(user("x"))}}, // the same plan
		{run(step(`[["who"], ["a", "the"]]`, `"system": "cat",`)), []string{chat(`{"role": "system", "content": "cat"},` + user("a\n\nthe\n\nwho"))}},
		{run(step(`[["who", "x"], [["a"], ["the"]]]`, "")), []string{chat(user("a\n\nwho")), chat(user("the\n\nx"))}},
		{run(step(`[["a cat"]]`, `"chat": false,`)), []string{h.complete(`"prompt": "a cat", %s`, greedy).Choices[0].Text}},
		{run(step(`[["a cat"]]`, ""), step(`["text"]`, "")), []string{chat(user(chat(user("a cat"))))}},
		{run(step(`[[]]`, "")), nil},
	} {
		if got := c.got.expectHeaders("X-Backend-Executed: cpu").strings(); !slices.Equal(got, c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
	vector := h.do("POST /embed", asJSON(map[string]string{"inputs": chat(user("a cat"))})).vectors()[0]
	var embedded struct{ Outputs []struct{ Data []float64 } }
	run(step(`[["a cat"]]`, ""), `{"model": "bert", "task": "embed", "inputs": ["text"]}`).expect(200).decode(&embedded)
	expectClose(t, 1e-5, embedded.Outputs[0].Data, vector)

	before := h.generateStats().AnswerTokens
	h.do("POST /v1/plan", `{"steps": [`+step(`[["a"]]`, "")+`]}`).expect(200)
	if h.generateStats().AnswerTokens != before {
		t.Error("planning has generated")
	}
	h.do("POST /v1/run", `{"store": ["text"], "steps": [`+step(`[["a cat"]]`, "")+`]}`).expect(200)
	h.do("GET /v1/tensors/text/data", "").expect(200, asJSON(chat(user("a cat"))))
	run(step(`[["a"]]`, `"tools": [],`)).expect(400, "unknown field")
	run(step(`[["a"], [["b"], ["c"]]]`, "")).expect(400, "one list of passages, or one for each")
	run(step(`[[1]]`, "")).expect(400, "needs strings")
}

func TestAnswerServiceExample(t *testing.T) {
	h := generating(t, func(s *setup) {
		s.models.Pretrained.Named = []string{tinymodels.Folder(t, "bert"), tinymodels.Folder(t, "bert-reranker")}
	})
	h.putSearchService()
	h.putExample("answer_service.json", "answer").expect(201, `{"dtype":"string","name":"answer","shape":[1]}`)
	h.do("POST /v1/run", `{"inputs": {"add": [["a cat", "x"], ["the fox", "x"], ["dog", "x"], ["eel", "x"]]}, "steps": [{"model": "search"}],
		"store": ["texts", "tags", "vectors"]}`).expect(200)
	run := func(model, output string) []string {
		return h.do("POST /v1/run", fmt.Sprintf(`{"inputs": {"query": ["who"]}, "steps": [{"model": %q}], "fetch": [%q]}`, model, output)).strings()
	}
	var graph struct {
		Steps [2]struct{ Attrs struct{ System string } }
	}
	text, _ := os.ReadFile("../examples/answer_service.json")
	_ = json.Unmarshal(text, &graph) // the server has read it
	messages := []map[string]string{{"role": "system", "content": graph.Steps[1].Attrs.System}, {"role": "user", "content": strings.Join(append(run("search", "results"), "who"), "\n\n")}}
	want := h.complete(`"messages": %s, "temperature": 0, "max_tokens": 60, "stop": "."`, asJSON(messages)).Choices[0].Message.Content
	if got := run("answer", "answer"); want == "" || !slices.Equal(got, []string{want}) {
		t.Errorf("got %q, want %q", got, want)
	}
	h.do("POST /v2/models/answer/infer", `{"inputs": [{"name": "query", "datatype": "BYTES", "shape": [1], "data": ["who"]}]}`).expect(200, asJSON(want))
}
