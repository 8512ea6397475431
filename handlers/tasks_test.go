package handlers

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tensord/tensord/internal/hub"
	"github.com/tensord/tensord/internal/testing/hubtest"
	"github.com/tensord/tensord/internal/testing/mutate"
	"github.com/tensord/tensord/internal/testing/tinymodels"
	"github.com/tensord/tensord/tensor"
)

// serving returns a server with tiny models.
func serving(t testing.TB, names ...string) *harness {
	t.Helper()
	return newHarness(t, func(s *setup) {
		s.models.Pretrained.Limits.Inputs = 8
		for _, name := range names {
			s.models.Pretrained.Named = append(s.models.Pretrained.Named, tinymodels.Folder(t, name))
		}
	}).withModelsLoaded()
}

func expected(model, field string) [][]float64 { return tinymodels.All().Models[model].Expected[field] }

func asJSON(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}

func expectClose(t *testing.T, tolerance float64, got, want []float64) {
	t.Helper()
	if !slices.EqualFunc(got, want, func(x, y float64) bool { return math.Abs(x-y) <= tolerance }) {
		t.Errorf("got %.5f\nwant %.5f", got, want)
	}
}

func (a *answer) vectors() (vectors [][]float64) {
	a.t.Helper()
	a.expect(200).decode(&vectors)
	return vectors
}

func unit(v []float64) []float64 {
	sum, scaled := 0.0, slices.Clone(v)
	for _, x := range v {
		sum += x * x
	}
	for i := range scaled {
		scaled[i] /= math.Sqrt(sum)
	}
	return scaled
}

func TestOpenAIEmbeddings(t *testing.T) {
	h, want := serving(t, "bert", "bert-reranker"), expected("bert", "texts")
	var numbers struct {
		Data  []struct{ Embedding []float64 }
		Usage map[string]int
	}
	h.do("POST /v1/embeddings", `{"user": "u", "dimensions": null, "input":`+asJSON(tinymodels.All().Texts)+`}`).expect(200, `"model":"bert"`, `"index":2`).
		expectHeaders("X-Model: bert", "X-Truncated: 1", "X-Compute-Tokens: 46", "X-Backend-Executed: cpu", "X-Backend-Reason-Code: no_driver", "X-Precision: exact").
		decode(&numbers)
	for i := range want {
		expectClose(t, 2e-5, numbers.Data[i].Embedding, want[i])
	}
	if numbers.Usage["prompt_tokens"] != 46 {
		t.Errorf("usage is %v", numbers.Usage)
	}

	var encoded struct{ Data []struct{ Embedding []byte } }
	h.do("POST /v1/embeddings", `{"model": "bert", "input": "a cat", "encoding_format": "base64", "dimensions": 5}`).expectHeaders("X-Truncated:").decode(&encoded)
	var got []float64
	for _, v := range tensor.As[float32](encoded.Data[0].Embedding) {
		got = append(got, float64(v))
	}
	expectClose(t, 2e-5, got, unit(want[0][:5]))

	h.do("GET /v1/models", "").expect(200, `"object":"list"`, `"data":[{`, `"id":"bert"`, `"owned_by":"tensord"`, `"mode":"packed"`)
	h.do("POST /v1/embeddings?strict", `{"input": "a"}`).expect(503, `"type":"server_error"`).expectHeaders("X-Backend-Executed: none")
	for body, message := range map[string]string{
		`{"input": [[15339, 1917]]}`:                                                 "check_embedding_ctx_length=False",
		`{"input": [15339]}`:                                                         "check_embedding_ctx_length=False",
		`{"input": []}`:                                                              "there is no input",
		`{"input": "a\n` + "\xff" + `"}`:                                             "UTF-8",
		`{"input": "a", "dimensions": 13}`:                                           "vectors have 12",
		`{"input": "a", "dimensions": 0}`:                                            "above 0",
		`{"input": "a", "dimension": 3}`:                                             "unknown field",
		`{"input": "a", "prompt_name": "query"}`:                                     "has no prompt",
		`{"input": "a", "model": "bert-reranker"}`:                                   "reranks, and this route needs one that embeds",
		asJSON(map[string]any{"input": [9]string{}}):                                 "--max-inputs",
		asJSON(map[string]any{"input": strings.Repeat("a ", 39), "truncate": false}): "input 0 is longer than the model's 40 tokens",
	} {
		h.do("POST /v1/embeddings", body).expect(400, `{"error":{"message":`, message, `"code":"invalid_request"`)
	}
	h.do("POST /v1/embeddings", `{"input": "a", "model": "text-embedding-3-small"}`).expect(404, "models for this route are: bert")
}

func TestEmbed(t *testing.T) {
	h, want := serving(t, "mpnet", "bert", "bert-prompted"), expected("mpnet", "texts")[0]
	h.do("POST /embed", `{"inputs": "a cat"}`).expect(400, "more than one model embeds texts", "bert, bert-prompted, mpnet")
	h.do("POST /rerank", `{"query": "a", "texts": ["b"]}`).expect(404, "no model is loaded that reranks")
	expectClose(t, 2e-5, h.do("POST /embed?model=mpnet", `{"inputs": "a cat"}`).vectors()[0], want)
	expectClose(t, 2e-5, h.do("POST /?model=mpnet", `{"inputs": ["a cat"], "normalize": true}`).vectors()[0], unit(want))
	raw := h.do("POST /embed?model=bert", `{"inputs": "a cat", "normalize": false}`).vectors()[0]
	expectClose(t, 2e-5, unit(raw), expected("bert", "texts")[0])
	if math.Abs(raw[0]-unit(raw)[0]) < 1e-3 {
		t.Error("normalize: false gives a unit vector")
	}
	long := strings.Repeat("b ", 50) + strings.Repeat("a ", 38)
	expectClose(t, 1e-6, h.do("POST /embed?model=bert", `{"truncation_direction": "Left", "inputs": "`+long+`"}`).vectors()[0],
		h.do("POST /embed?model=bert", `{"inputs": "`+long[100:]+`"}`).vectors()[0])

	var tokens [][][]float64
	h.do("POST /embed_all?model=mpnet", `{"inputs": ["a cat", "the cat, the cat"]}`).decode(&tokens)
	mean := make([]float64, len(want))
	for _, token := range tokens[0] {
		for i, v := range token {
			mean[i] += v / 4
		}
	}
	expectClose(t, 2e-5, mean, want)

	var cosines []float64
	h.do("POST /similarity?model=mpnet", `{"inputs": {"source_sentence": "a cat", "sentences": ["", "A CAT"]}}`).decode(&cosines)
	other := 0.0
	for i, v := range unit(expected("mpnet", "texts")[1]) {
		other += v * unit(want)[i]
	}
	expectClose(t, 2e-5, cosines, []float64{other, 1})

	h.do("POST /tokenize?model=bert-prompted", `{"inputs": "Cät", "prompt_name": "note"}`).expect(200, `[[{"id":2,"text":"[CLS]","special":true,"start":null,"stop":null},`,
		`{"id":4,"text":"Cät","special":false,"start":2,"stop":6}`)
	h.do("POST /tokenize?model=bert", `{"inputs": ["", "cat"], "add_special_tokens": false}`).expect(200, `[[],[{"id":4,`)
	h.do("POST /decode?model=bert", `{"ids": [[2, 7, 4, 3], []]}`).expect(200, `["a cat",""]`)
	h.do("POST /decode?model=bert", `{"ids": [2, 4], "skip_special_tokens": false}`).expect(200, `["[CLS] cat"]`)
	h.do("GET /info?model=mpnet", "").expect(200, `"model_type":{"embedding":{"pooling":"mean"}}`, `"max_input_length":158`, `"model_dtype":"float32"`)
}

type prediction struct {
	Label string
	Score float64
}

func TestPredict(t *testing.T) {
	h := serving(t, "distilbert", "bert-reranker", "vit")
	check := func(got []prediction, labels []string, want []float64, tolerance float64) {
		t.Helper()
		scores := make([]float64, len(labels))
		for i, p := range got {
			scores[slices.Index(labels, p.Label)] = p.Score
			if i > 0 && p.Score > got[i-1].Score {
				t.Errorf("%v is not sorted", got)
			}
		}
		expectClose(t, tolerance, scores, want)
	}
	var one []prediction
	var many [][]prediction
	noYes, texts, pairs := []string{"no", "yes"}, expected("distilbert", "texts"), expected("distilbert", "pairs")
	h.do("POST /predict", `{"inputs": "a cat"}`).decode(&one)
	check(one, noYes, texts[0], 2e-5)
	h.do("POST /predict", `{"inputs": ["who", "a cat"]}`).decode(&one)
	check(one, noYes, pairs[0], 2e-5)
	h.do("POST /predict", `{"inputs": [["a cat"], ["who", "a cat"]]}`).decode(&many)
	check(many[0], noYes, texts[0], 2e-5)
	check(many[1], noYes, pairs[0], 2e-5)
	h.do("POST /?model=distilbert", `{"inputs": "a cat", "parameters": {"top_k": 2, "function_to_apply": "none"}}`).decode(&many)
	expectClose(t, 2e-5, []float64{1 / (1 + math.Exp(many[0][1].Score-many[0][0].Score))}, []float64{slices.Max(texts[0])})
	h.do("POST /predict", `{"inputs": ["a", "b", "c"]}`).expect(400, "send a batch as")
	h.do("POST /predict", `{"inputs": "a", "parameters": {"function_to_apply": "sigmoid"}}`).expect(400, "none or softmax")

	file, labels, want := tinymodels.Image(t, 50, 37), []string{"LABEL_0", "LABEL_1", "LABEL_2", "LABEL_3"}, expected("vit", "images")[0]
	encoded := base64.StdEncoding.EncodeToString(file)
	h.do("POST /predict", string(file)).expectHeaders("X-Model: vit").decode(&one)
	check(one, labels, want, 5e-3)
	h.do("POST /predict", `{"inputs": ["`+encoded+`", "data:image/png;base64,`+encoded+`"]}`).decode(&many)
	check(many[1], labels, want, 5e-3)
	h.do("POST /predict", `{"inputs": "`+encoded+`", "top_k": 1}`).decode(&one)
	if len(one) != 1 {
		t.Errorf("top_k gives %v", one)
	}
	h.do("POST /predict?model=vit", `{"inputs": "`+h.URL+`/cat.png"}`).expect(400, "never fetches")
	h.do("POST /predict?top_k=2", string(file)).decode(&one)
	if len(one) != 2 {
		t.Errorf("?top_k= gives %v", one)
	}
	h.do("POST /predict?model=vit", `{"inputs": "a cat"}`).expect(400, "takes images")
	h.do("POST /predict?model=distilbert", string(file)).expect(400, "takes texts")
	h.do("POST /predict", string(file[:len(file)/2])).expect(400, "cut off")
	h.do("POST /predict", "GIF89a", "Content-Type: image/gif").expect(400, "no JPEG, PNG or WebP")
	h.do("POST /predict", strings.NewReplacer("\r", "", "\n", "").Replace(string(file)), "Content-Type: application/x-www-form-urlencoded").expect(400, "--data-binary")
}

func TestOneModelEmbedsTextsAndImages(t *testing.T) {
	h, file := serving(t, "clip"), tinymodels.Image(t, 50, 37)
	expectClose(t, 2e-5, h.do("POST /embed", `{"inputs": "a cat"}`).vectors()[0], expected("clip", "texts")[0])
	expectClose(t, 5e-3, h.do("POST /embed", string(file)).vectors()[0], expected("clip", "images")[0])
	expectClose(t, 5e-3, h.do("POST /embed", asJSON(map[string]any{"inputs": file})).vectors()[0], expected("clip", "images")[0])
	h.do("POST /embed", asJSON(map[string]any{"inputs": []any{file, "a cat"}})).expect(400, "not both")
	h.do("POST /embed_all", `{"inputs": "a cat"}`).expect(400, "no output token_embeddings")
}

func TestRerank(t *testing.T) {
	h, want := serving(t, "bert-reranker", "distilbert"), expected("bert-reranker", "pairs")[0][0]
	var texts []struct {
		Index int
		Score float64
		Text  string
	}
	h.do("POST /rerank", `{"query": "who", "texts": ["the fox", "a cat", "a dog"], "return_text": true}`).decode(&texts)
	for i, got := range texts {
		if got.Text == "a cat" {
			expectClose(t, 2e-5, []float64{float64(got.Index), got.Score}, []float64{1, want})
		} else if got.Text == "" || i > 0 && got.Score > texts[i-1].Score {
			t.Errorf("the ranking is %v", texts)
		}
	}
	for _, path := range []string{"/rerank", "/v1/rerank", "/v2/rerank"} {
		h.do("POST "+path, `{"query": "who", "documents": ["the fox", {"text": "a cat", "id": 7}, "a dog"], "top_n": 1, "return_documents": true}`).
			expect(200, fmt.Sprintf(`"results":[{"index":%d,"relevance_score":`, texts[0].Index), fmt.Sprintf(`"document":{"text":%q}}]`, texts[0].Text))
	}
	var cut struct {
		Results []struct {
			Score float64 `json:"relevance_score"`
		}
	}
	h.do("POST /v2/rerank", `{"query": "who", "documents": ["a cat and more"], "max_tokens_per_doc": 2}`).expectHeaders("X-Truncated: 1").decode(&cut)
	expectClose(t, 2e-5, []float64{cut.Results[0].Score}, []float64{want})
	h.do("POST /rerank", `{"query": "who", "texts": ["a cat"], "raw_scores": true}`).decode(&texts)
	expectClose(t, 2e-5, []float64{1 / (1 + math.Exp(-texts[0].Score))}, []float64{want})
	h.do("POST /rerank", `{"texts": ["a"]}`).expect(400, `needs \"query\"`)
	h.do("POST /rerank", `{"query": "a", "texts": ["a"], "documents": ["b"]}`).expect(400, "cannot stand beside")
}

func TestPutModelFromTheHub(t *testing.T) {
	server, files := hubtest.New(t), map[string]string{}
	for name, data := range tinymodels.Files(t, "bert") {
		files[name] = string(data)
	}
	server.Put("acme/tiny", files)
	server.Put("acme/gated", files)
	server.Gate("acme/gated", "secret")
	h := newHarness(t, func(s *setup) { s.models.Pretrained.Client = &hub.Client{Endpoint: server.URL, Cache: t.TempDir()} })
	weights := len(files["model.safetensors"]) + len(files["2_Dense/model.safetensors"])
	progress := fmt.Sprintf(`"downloads":[{"bytes":200,"hub":"acme/tiny","total_bytes":%d}]`, weights)
	var shown atomic.Bool
	server.Intercept(func(w http.ResponseWriter, r *http.Request, content string) bool {
		if r.Method != http.MethodGet || shown.Load() {
			return false
		}
		w.Header().Set("Content-Length", fmt.Sprint(len(content)))
		fmt.Fprint(w, content[:100])
		w.(http.Flusher).Flush()
		for start := time.Now(); !shown.Load() && time.Since(start) < 8*time.Second; time.Sleep(50 * time.Millisecond) {
			shown.Store(strings.Contains(h.do("GET /v1/models", "").body, progress))
		}
		fmt.Fprint(w, content[100:])
		return true
	})
	h.do("PUT /v1/models/mine", `{"hub": "acme/tiny"}`).expect(201, `"hub":"acme/tiny@`, `"platform":"tensord_transformer"`, `"precision":"fp16"`, `"owned_by":"acme"`)
	if !shown.Load() {
		t.Errorf("GET /v1/models never had %s", progress)
	}
	h.do("GET /v1/models", "").expect(200, `"downloads":[]`)
	expectClose(t, 2e-5, h.do("POST /embed", `{"inputs": "a cat", "model": "acme/tiny"}`).vectors()[0], expected("bert", "texts")[0])
	h.do("PUT /v1/models/mine", `{"hub": "acme/none"}`).expect(404, "acme/none")
	h.do("PUT /v1/models/mine", `{"hub": "acme/gated"}`).expect(403, "HF_TOKEN")
	h.do("PUT /v1/models/mine", asJSON(map[string]string{"hub": tinymodels.Folder(t, "bert")})).expect(400, "a folder needs --model")
	h.do("POST /v2/models/mine/infer", `{"outputs": [{"name": "embedding"}], "inputs": [
		{"name": "input_ids", "datatype": "INT64", "shape": [1, 4], "data": [2, 7, 4, 3]},
		{"name": "attention_mask", "datatype": "INT64", "shape": [1, 4], "data": [1, 1, 1, 1]}]}`).expect(200, `"shape":[1,12]`)
	h.do("DELETE /v1/models/mine", "").expect(204)
	h.do("POST /embed", `{"inputs": "a cat"}`).expect(404)
}

func FuzzTaskRoutes(f *testing.F) {
	paths := []string{"/v1/embeddings", "/embed", "/embed_all", "/similarity", "/predict", "/rerank", "/", "/?model=bert-reranker", "/tokenize", "/decode"}
	bodies := []string{
		`{"input":["a",["b","c"]],"dimensions":2}`, `{"inputs":[["a"],["b","c"]],"parameters":{"top_k":1}}`, `{"inputs":"a cat"}`, `{"ids":[[2,-7],9,[]]}`,
		`{"inputs":{"source_sentence":"a","sentences":["b"]}}`, `{"query":"a","documents":["b c d",{"text":""}],"max_tokens_per_doc":1}`,
		`{"inputs":["data:image/png;base64,iVBORw0KGgo="]}`,
	}
	for i, body := range slices.Concat(slices.Repeat(bodies, len(paths)), mutate.Of(300, bodies...)) {
		f.Add(uint8(i%len(paths)), body)
	}
	h := serving(f, "clip", "bert-reranker")
	f.Fuzz(func(t *testing.T, path uint8, body string) {
		h.t = t
		if got := h.do("POST "+paths[int(path)%len(paths)], body); got.StatusCode >= 500 {
			t.Errorf("status %d: %s", got.StatusCode, got.body)
		}
	})
}
