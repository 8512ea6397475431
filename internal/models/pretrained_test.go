package models_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tensord/tensord/cuda"
	"github.com/tensord/tensord/cuda/gpu"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/hub"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/sched"
	"github.com/tensord/tensord/internal/tasks"
	"github.com/tensord/tensord/internal/testing/hubtest"
	"github.com/tensord/tensord/internal/testing/mutate"
	"github.com/tensord/tensord/internal/testing/tinymodels"
	"github.com/tensord/tensord/internal/text"
	"github.com/tensord/tensord/internal/transformer"
	"github.com/tensord/tensord/tensor"
)

func named(locations ...string) func(*engine.Config, *models.Config) {
	return func(_ *engine.Config, c *models.Config) { c.Pretrained.Named = locations }
}

// tinyRequest returns the inputs that a field of the expected results is for.
func tinyRequest(t testing.TB, field string) *tasks.Request {
	r, set := &tasks.Request{}, tinymodels.All()
	switch field {
	case "texts":
		for _, s := range set.Texts {
			r.Texts = append(r.Texts, text.Input{Text: s})
		}
	case "pairs":
		for _, pair := range set.Pairs {
			r.Texts = append(r.Texts, text.Input{Text: pair[0], Pair: pair[1], IsPair: true})
		}
	default:
		for _, size := range set.Images {
			r.Images = append(r.Images, tinymodels.Image(t, size[0], size[1]))
		}
	}
	return r
}

func (r *rig) runTask(name string, request *tasks.Request) *tasks.Result {
	r.t.Helper()
	v, err := r.Open(name, "")
	r.must(err)
	defer v.Release()
	result, err := v.RunTask(r.t.Context(), tasks.Caller{Options: v.Options(engine.Options{}, nil)}, request)
	r.must(err)
	return result
}

func (r *rig) expectRows(got [][]float32, want [][]float64, tolerance float64) {
	r.t.Helper()
	for i := range want {
		if !slices.EqualFunc(got[i], want[i], func(x float32, y float64) bool { return math.Abs(float64(x)-y) <= tolerance }) {
			r.t.Errorf("input %d gives\n%.5f, want\n%.5f", i, got[i], want[i])
		}
	}
}

// pixelRounding is the error from pixels that Pillow's fixed point rounds the other way.
const pixelRounding = 5e-3

func TestArchitecturesMatchTransformers(t *testing.T) {
	for name, model := range tinymodels.All().Models {
		t.Run(name, func(t *testing.T) {
			r := start(t, nil, named(tinymodels.Folder(t, name)))
			for field, want := range model.Expected {
				tolerance := 2e-5
				if field == "images" {
					tolerance += pixelRounding
				}
				request := tinyRequest(t, field)
				r.expectRows(r.runTask(name, request).Rows, want, tolerance)
				// Alone there is no padding.
				request.Texts, request.Images = request.Texts[:min(len(request.Texts), 1)], request.Images[:min(len(request.Images), 1)]
				r.expectRows(r.runTask(name, request).Rows, want[:1], tolerance)
			}
			v, err := r.Open(name, "")
			r.must(err)
			defer v.Release()
			if batching := v.Batching(t.Context()); !v.Task.TakesImages() && batching.Mode != sched.Packed || r.logged("no longer joining") > 0 {
				t.Errorf("it is batched as %+v", batching)
			}
		})
	}
}

func TestArchitecturesOnAGPU(t *testing.T) {
	if !cuda.Available() && os.Getenv("TENSORD_REQUIRE_GPU") != "1" {
		t.Skip("needs a GPU")
	}
	for name, model := range tinymodels.All().Models {
		for precision, tolerance := range map[backend.Precision]float64{backend.Exact: 1e-4, backend.FP16: 2e-2} {
			t.Run(name+"/"+string(precision), func(t *testing.T) {
				t.Parallel()
				r := start(t, nil, named(tinymodels.Folder(t, name)), func(e *engine.Config, c *models.Config) {
					options := gpu.Options{CacheDir: cmp.Or(os.Getenv("TENSORD_CACHE"), t.TempDir())}
					e.OpenGPUs = func() ([]backend.Backend, error) { return gpu.Open(options) }
					e.Strict, c.Pretrained.Precision = true, precision
				})
				for field, want := range model.Expected {
					tolerance := tolerance
					if field == "images" {
						tolerance += pixelRounding
					}
					r.expectRows(r.runTask(name, tinyRequest(t, field)).Rows, want, tolerance)
				}
			})
		}
	}
}

// These feed optional inputs: token types, a mask for pooling, positions, and one tower's ids.
func TestNewLengthsShareAPlan(t *testing.T) {
	for _, name := range []string{"bert-reranker", "bert-prompted", "roberta", "clip"} {
		r := start(t, nil, named(tinymodels.Folder(t, name)))
		for long := 20; long < 24; long++ {
			pair := func(words int) text.Input {
				return text.Input{Text: strings.Repeat("a ", words), Pair: "[PAD] b", IsPair: true}
			}
			if result := r.runTask(name, &tasks.Request{Texts: []text.Input{pair(long), pair(30 - long)}}); long > 20 && !result.CacheHit {
				t.Errorf("%s plans anew for %d words", name, long)
			}
		}
	}
}

func TestChunksKeepTheOrder(t *testing.T) {
	r := start(t, nil, named(tinymodels.Folder(t, "mpnet")), func(_ *engine.Config, c *models.Config) { c.MaxBatchTokens = 300 })
	request := tinyRequest(t, "texts")
	request.Texts = slices.Repeat(request.Texts, 20)
	r.expectRows(r.runTask("mpnet", request).Rows, slices.Repeat(tinymodels.All().Models["mpnet"].Expected["texts"], 20), 2e-5)
	if r.runs() < 2 {
		t.Errorf("60 texts ran as %d chunks", r.runs())
	}
}

func TestWeightsAsPeopleSaveThem(t *testing.T) {
	model := tinymodels.All().Models["bert"]
	save := func(dtype tensor.DType, rename func(string) string) []byte {
		return tinymodels.Safetensors(t, model.Weights["model.safetensors"], dtype, rename)
	}
	only := func(embeddings bool) func(string) string {
		return func(name string) string {
			if strings.HasPrefix(name, "embeddings") != embeddings {
				return ""
			}
			return name
		}
	}
	for name, c := range map[string]struct {
		files     map[string][]byte
		tolerance float64
	}{
		"float16":  {map[string][]byte{"model.safetensors": save(tensor.Float16, strings.Clone)}, 3e-3},
		"bfloat16": {map[string][]byte{"model.safetensors": save(tensor.BFloat16, strings.Clone)}, 3e-2},
		"gamma and beta, beneath a head": {map[string][]byte{"model.safetensors": save(tensor.Float32, func(name string) string {
			return "bert." + strings.NewReplacer("LayerNorm.weight", "LayerNorm.gamma", "LayerNorm.bias", "LayerNorm.beta").Replace(name)
		})}, 2e-5},
		"shards": {map[string][]byte{
			"a.safetensors": save(tensor.Float32, only(true)), "b.safetensors": save(tensor.Float32, only(false)),
			"model.safetensors.index.json": []byte(`{"weight_map": {"x": "a.safetensors", "y": "b.safetensors", "z": "b.safetensors"}}`),
		}, 2e-5},
	} {
		t.Run(name, func(t *testing.T) {
			all := tinymodels.Files(t, "bert")
			delete(all, "model.safetensors")
			maps.Copy(all, c.files)
			all["config.json"] = append([]byte("\ufeff"), all["config.json"]...)
			r := start(t, nil, named("m="+tinymodels.Write(t, "folder", all)))
			r.expectRows(r.runTask("m", tinyRequest(t, "texts")).Rows, model.Expected["texts"], c.tolerance)
		})
	}
}

func TestFoldersThatAreRefused(t *testing.T) {
	setting := func(fields string) func(map[string][]byte) {
		return func(all map[string][]byte) {
			all["config.json"] = fmt.Appendf(nil, "%s,%s}", strings.TrimSuffix(string(all["config.json"]), "}"), fields)
		}
	}
	file := func(name, content string) func(map[string][]byte) {
		return func(all map[string][]byte) { all[name] = []byte(content) }
	}
	for want, change := range map[string]func(map[string][]byte){
		`"t5" is none of bert, .*optimum-cli export onnx`: setting(`"model_type":"t5"`),
		`"mixtral" is a mixture of experts`:               setting(`"model_type":"mixtral","num_local_experts":8`),
		`"llama3" lacks one of its factors`:               setting(`"rope_scaling":{"rope_type":"llama3","factor":8}`),
		"code of its own":                                 setting(`"auto_map":{"AutoModel":"mine.Model"}`),
		`"relative_key" is not built in`:                  setting(`"position_embedding_type":"relative_key"`),
		`head of "BertForTokenClassification"`:            setting(`"architectures":["BertForTokenClassification"]`),
		`rope_type "yarn"`:                                setting(`"rope_scaling":{"type":"yarn"}`),
		`no weight "encoder.layer.2.attention`:            setting(`"num_hidden_layers":1000000000`),
		"config.json does not fit the weights":            setting(`"num_attention_heads":3`),
		"config.json: unexpected end":                     file("config.json", "{"),
		"Git LFS pointer":                                 file("model.safetensors", "version https://git-lfs.github.com/spec/v1\n"),
		`"model.safetensors": .*bytes`:                    func(all map[string][]byte) { all["model.safetensors"] = all["model.safetensors"][:9000] },
		"pickled weights .* are never read":               func(all map[string][]byte) { delete(all, "model.safetensors") },
		"tokenizer.json":                                  func(all map[string][]byte) { delete(all, "tokenizer.json") },
		"the model's own code":                            file("modules.json", `[{"type":"mine.Transformer"}]`),
		"outside the model's folder":                      file("modules.json", `[{"type":"sentence_transformers.models.Transformer","path":"../x"}]`),
		`the pooling "median" is not built in`:            file("1_Pooling/config.json", `{"pooling_mode":"median"}`),
		`the activation "softplus" is not built`:          file("2_Dense/config.json", `{"activation_function":"torch.nn.Softplus"}`),
	} {
		all := tinymodels.Files(t, "bert")
		change(all)
		_, err := start(t, nil).LoadFile(t.Context(), tinymodels.Write(t, "m", all))
		if err == nil || !regexp.MustCompile(want).MatchString(err.Error()) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestModelsByName(t *testing.T) {
	server, content := hubtest.New(t), map[string]string{}
	for name, data := range tinymodels.Files(t, "bert") {
		content[name] = string(data)
	}
	server.Put("acme/tiny", content)
	client := &hub.Client{Endpoint: server.URL, Cache: t.TempDir(), Builds: transformer.Builds}
	inRepository := files{"referred.json": `{"hub": "acme/tiny"}`}
	for name, data := range content {
		inRepository["copied/"+name] = data
	}
	r := start(t, inRepository, named("acme/tiny"), func(_ *engine.Config, c *models.Config) { c.Pretrained.Client = client })
	for _, name := range []string{"tiny", "referred", "copied"} {
		r.expectRows(r.runTask(name, tinyRequest(t, "texts")).Rows, tinymodels.All().Models["bert"].Expected["texts"], 2e-5)
	}

	for want, locations := range map[string][]string{
		"acme/other":              {"acme/other"},
		`"tiny" is unfit or take`: {"acme/tiny", "acme/tiny"},
		"neither a folder nor":    {"./no/such/folder"},
		"neither a config.json":   {t.TempDir()},
	} {
		config := r.Config
		config.Folders, config.Pretrained.Named = nil, locations
		other := models.New(config)
		if err := other.Start(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("--model %v: got %v, want %s", locations, err, want)
		}
		other.Close()
	}
}

// FuzzFolder damages one of a folder's small files. The model is refused, or it answers.
func FuzzFolder(f *testing.F) {
	targets := [][2]string{
		{"bert", "config.json"}, {"bert", "modules.json"}, {"bert", "sentence_bert_config.json"}, {"modernbert", "config.json"},
		{"qwen3", "config.json"}, {"clip", "config.json"}, {"dinov2", "config.json"}, {"dinov2", "preprocessor_config.json"},
	}
	for i, target := range targets {
		for _, content := range mutate.Of(10, string(tinymodels.All().Models[target[0]].Files[target[1]])) {
			if json.Valid([]byte(content)) {
				f.Add(uint8(i), []byte(content))
			}
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, content []byte) {
		target := targets[int(which)%len(targets)]
		all := tinymodels.Files(t, target[0])
		all[target[1]] = content
		v, err := start(t, nil).LoadFile(t.Context(), tinymodels.Write(t, "m", all))
		if err != nil {
			return
		}
		defer v.Release()
		if v.Task == nil {
			return
		}
		request := &tasks.Request{Texts: []text.Input{{Text: "a cat"}}}
		if v.Task.TakesImages() {
			request = &tasks.Request{Images: [][]byte{tinymodels.Image(t, 9, 7)}}
		}
		if _, err := v.RunTask(t.Context(), tasks.Caller{}, request); err != nil && cmp.Or(fault.CodeOf(err), fault.Internal) == fault.Internal {
			t.Error(err)
		}
	})
}
