package handlers

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/tensord/tensord/internal/testing/tinymodels"
	"github.com/tensord/tensord/tensor"
)

// imageTolerance allows for Pillow, which rounds to bytes as it resizes.
const imageTolerance = 5e-3

func (a *answer) firstOutput() []float64 {
	var body struct{ Outputs []struct{ Data []float64 } }
	a.expect(200).decode(&body)
	return body.Outputs[0].Data
}

func tinyImages(t *testing.T) (encoded []string) {
	for _, size := range tinymodels.All().Images {
		encoded = append(encoded, base64.StdEncoding.EncodeToString(tinymodels.Image(t, size[0], size[1])))
	}
	return encoded
}

func TestStringsForModelsInStepsAndOnV2(t *testing.T) {
	set, images := tinymodels.All(), tinyImages(t)
	var queries, seconds []string
	for _, pair := range set.Pairs {
		queries, seconds = append(queries, pair[0]), append(seconds, pair[1])
	}
	for _, c := range []struct {
		model, task, field, names string
		inputs                    [][]string
		tolerance                 float64
	}{
		{"bert", "embed", "texts", "text", [][]string{set.Texts}, 1e-4},
		{"roberta", "embed", "texts", "text", [][]string{set.Texts}, 1e-4},
		{"bert-prompted", "embed", "texts", "text", [][]string{set.Texts}, 1e-4},
		{"distilbert", "classify", "texts", "text", [][]string{set.Texts}, 1e-4},
		{"bert-reranker", "rerank", "pairs", "query text", [][]string{queries, seconds}, 1e-4},
		{"clip", "embed", "texts", "text", [][]string{set.Texts}, 1e-4},
		{"clip", "embed", "images", "image", [][]string{images}, imageTolerance},
		{"vit", "classify", "images", "image", [][]string{images}, imageTolerance},
	} {
		t.Run(c.model+"/"+c.field, func(t *testing.T) {
			h, want := serving(t, c.model), slices.Concat(expected(c.model, c.field)...)
			step := map[string]any{"model": c.model, "task": c.task, "inputs": c.inputs}
			expectClose(t, c.tolerance, h.do("POST /v1/run", asJSON(map[string]any{"steps": []any{step}})).firstOutput(), want)
			var inputs []any
			for i, name := range strings.Fields(c.names) {
				inputs = append(inputs, map[string]any{"name": name, "datatype": "BYTES", "shape": []int{len(c.inputs[i])}, "data": c.inputs[i]})
			}
			expectClose(t, c.tolerance, h.do("POST /v2/models/"+c.model+"/infer", asJSON(map[string]any{"inputs": inputs})).firstOutput(), want)
		})
	}
}

func TestStoredImageFileInAStep(t *testing.T) {
	h, size := serving(t, "vit"), tinymodels.All().Images[0]
	h.do("PUT /v1/tensors/photo?format=raw&dtype=string&shape=", string(tensor.AppendString(nil, tinymodels.Image(t, size[0], size[1])))).expect(201)
	got := h.do("POST /v1/run", `{"steps": [{"model": "vit", "task": "classify", "inputs": ["photo"]}]}`)
	expectClose(t, imageTolerance, got.firstOutput(), expected("vit", "images")[0])
}

func TestTaskStepsSayWhatIsWrong(t *testing.T) {
	h := serving(t, "bert", "bert-reranker", "vit")
	images := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the server fetched a URL") }))
	defer images.Close()
	h.do("PUT /v1/models/plain", `{"steps": [{"op": "copy", "inputs": [1], "outputs": ["y"]}]}`).expect(201)
	h.do("POST /v1/run", `{"steps": [{"model": "bert", "task": "embed", "inputs": [["a", "`+strings.Repeat("a ", 99)+`"]]}]}`).expectHeaders("X-Truncated: 1")
	for step, want := range map[string]string{
		`"bert", "task": "rerank", "inputs": [["a"], ["b"]]`:                             `the model's task is \"embed\"`,
		`"bert", "task": "embed", "inputs": [[1]]`:                                       "needs strings",
		`"bert", "task": "embed", "inputs": [null]`:                                      "needs its input",
		`"bert", "task": "embed", "inputs": [["a"]], "feed": {"x": 1}`:                   `a step with \"task\" takes`,
		`"bert", "task": "embed", "inputs": [["a"]], "attrs": {"k": 1}`:                  "only attr",
		`"bert", "task": "embed", "inputs": [["a"]], "attrs": {"prompt_name": "x"}`:      "has no prompt",
		`"bert", "task": "embed", "inputs": [["a","a","a","a","a","a","a","a","a"]]`:     "--max-inputs",
		`"bert", "task": "embed", "inputs": [{"dtype": "string", "base64": "AQAAAP8="}]`: "not UTF-8",
		`"bert-reranker", "task": "rerank", "inputs": [["a"]]`:                           "takes the inputs",
		`"bert-reranker", "task": "rerank", "inputs": [[], ["a"]]`:                       "take one query",
		`"vit", "task": "classify", "inputs": [["` + images.URL + `/cat.png"]]`:          "never fetches",
		`"plain", "task": "embed", "inputs": [["a"]]`:                                    "takes only tensors",
	} {
		h.do("POST /v1/run", `{"steps": [{"model": `+step+`}]}`).expect(400, want)
	}
	for body, want := range map[string]string{
		`"inputs": [{"name": "text", "datatype": "INT8", "shape": [1], "data": [1]}]`:                                "takes BYTES",
		`"inputs": [{"name": "image", "datatype": "BYTES", "shape": [1], "data": ["a"]}]`:                            "needs a model that takes images",
		`"inputs": [{"name": "text", "datatype": "BYTES", "shape": [0], "data": []}]`:                                "there is no input",
		`"inputs": [{"name": "text", "datatype": "BYTES", "shape": [1], "data": ["a"]}], "outputs": [{"name": "x"}]`: "has no output x",
		`"parameters": {"input:text": "stored"}`:                                                                     `use a step with \"task\"`,
	} {
		h.do("POST /v2/models/bert/infer", "{"+body+"}").expect(400, want)
	}
}

// putExample saves a graph of the examples, with tiny models in place of theirs.
func (h *harness) putExample(file, name string) *answer {
	graph, err := os.ReadFile("../examples/" + file)
	if err != nil {
		h.t.Fatal(err)
	}
	tiny := strings.NewReplacer("all-MiniLM-L6-v2", "bert", "ms-marco-MiniLM-L6-v2", "bert-reranker", "SmolLM2-135M-Instruct", "llama", "search-service", "search")
	return h.do("PUT /v1/models/"+name, tiny.Replace(string(graph)))
}

func (h *harness) putSearchService() {
	h.do("PUT /v1/tensors/texts", `{"dtype": "string", "data": []}`).expect(201)
	h.do("PUT /v1/tensors/tags", `{"dtype": "string", "data": []}`).expect(201)
	h.do("PUT /v1/tensors/vectors", fmt.Sprintf(`{"dtype": "float16", "shape": [0, %d], "data": []}`, len(expected("bert", "texts")[0]))).expect(201)
	h.putExample("search_service.json", "search").expect(201)
}

// The example's answers must be those of the reranker's own route, on the texts that pass the filter.
func TestSearchServiceExample(t *testing.T) {
	h := serving(t, "bert", "bert-reranker")
	h.putSearchService()
	run := func(inputs, rest string) *answer {
		return h.do("POST /v1/run", `{"inputs": {`+inputs+`}, "steps": [{"model": "search"}], `+rest+`}`).expect(200)
	}
	change := func(inputs string) { run(inputs, `"store": ["texts", "tags", "vectors"]`) }
	expectBest := func(tag string, among ...string) {
		t.Helper()
		var got struct{ Outputs []struct{ Data []string } }
		run(`"query": ["who"], "tag": `+tag, `"fetch": ["results"]`).decode(&got)
		var ranked []struct{ Index int }
		if len(among) > 0 {
			h.do("POST /rerank", asJSON(map[string]any{"query": "who", "texts": among})).expect(200).decode(&ranked)
		}
		var want []string
		for _, hit := range ranked[:min(len(ranked), 3)] {
			want = append(want, among[hit.Index])
		}
		if !slices.Equal(got.Outputs[0].Data, want) {
			t.Errorf("with the tag %s: got %q, want %q", tag, got.Outputs[0].Data, want)
		}
	}
	expectBest(`[]`)
	change(`"add": [["a cat", "pet"], ["the fox", "wild"], ["a lazy dog", "pet"]]`)
	change(`"add": [["brown bear", "wild"], ["eel", "wild"]]`)
	expectBest(`[]`, "a cat", "the fox", "a lazy dog", "brown bear", "eel")
	expectBest(`["pet"]`, "a cat", "a lazy dog")
	expectBest(`["none"]`)
	h.do("GET /v2/models/search", "").expect(200, `{"name":"results","datatype":"BYTES","shape":[-1]}`, `{"name":"scores","datatype":"FP32","shape":[-1]}`)
	h.do("POST /v2/models/search/infer", `{"outputs": [{"name": "results"}], "inputs": [{"name": "query", "datatype": "BYTES", "shape": [1], "data": ["who"]},
		{"name": "tag", "datatype": "BYTES", "shape": [1], "data": ["pet"]}]}`).expect(200, `"shape":[2]`, `"a lazy dog"`)
	change(`"delete": ["the fox", "a cat", "unknown"], "add": [["owl", "wild"]]`)
	change(`"delete": ["unknown"]`)
	expectBest(`["wild"]`, "brown bear", "eel", "owl")
	want := h.do("POST /embed", `{"inputs": ["a lazy dog", "brown bear", "eel", "owl"]}`).vectors()
	expectClose(t, 2e-3, h.do("POST /v1/run", `{"fetch": ["vectors"]}`).firstOutput(), slices.Concat(want...))
}
