package hub

import (
	"context"
	"encoding/json"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tensord/tensord/internal/fault"
)

const (
	weightsFile = "model.safetensors"
	shardIndex  = "model.safetensors.index.json"
)

// settings are the patterns of the small files that serving reads.
var settings = []string{
	"config.json", "generation_config.json", "genai_config.json", "preprocessor_config.json", "processor_config.json",
	"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja",
	"modules.json", "config_sentence_transformers.json", "sentence_*_config.json", "[0-9]*_*/config.json",
}

// Pull fetches what serving a model needs: its settings, its tokenizer, and its weights in one format.
// It never fetches a pickle or code.
func (c *Client) Pull(ctx context.Context, name string) (*Repo, error) {
	r, err := c.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	small := r.matching(settings...)
	if !r.Has("tokenizer.json") {
		small = append(small, r.matching("vocab.txt")...)
	}
	if err := r.Fetch(ctx, small...); err != nil {
		return nil, err
	}
	// The weights come last, so a snapshot that has them has the rest.
	weights, err := r.weights(ctx)
	if err != nil {
		return nil, err
	}
	if err := r.Fetch(ctx, append(weights, r.matching("[0-9]*_*/"+weightsFile)...)...); err != nil {
		return nil, err
	}
	if err := r.writeRef(); err != nil {
		return nil, r.cacheError("the revision", err)
	}
	return r, nil
}

func (r *Repo) matching(patterns ...string) []string {
	return slices.DeleteFunc(slices.Clone(r.Files), func(name string) bool {
		return !slices.ContainsFunc(patterns, func(pattern string) bool {
			matches, _ := path.Match(pattern, name)
			return matches
		})
	})
}

func (r *Repo) weights(ctx context.Context) ([]string, error) {
	config, err := os.ReadFile(filepath.Join(r.Dir, "config.json"))
	builds := err == nil && (r.client.Builds == nil || r.client.Builds(config))
	onnx := ONNXFile(r.Files)
	switch {
	case builds && r.Has(weightsFile):
		return []string{weightsFile}, nil
	case builds && r.Has(shardIndex):
		return r.shards(ctx)
	case onnx != "":
		return slices.DeleteFunc(slices.Clone(r.Files), func(name string) bool {
			return name != onnx && !strings.HasPrefix(name, onnx+"_data") && name != onnx+".data"
		}), nil
	case r.inCacheOnly() != "":
		return nil, fault.Errorf(fault.ModelNotFound, "%s has no weights that can be served%s", r.ID, r.inCacheOnly())
	}
	cause := "has no model.onnx, and tensord does not build its architecture"
	if builds {
		cause = "has neither safetensors nor a model.onnx, and a pickle is never read"
	}
	return nil, fault.Errorf(fault.InvalidModel, "%s %s; export it with `optimum-cli export onnx --model %s FOLDER`, and serve that folder", r.ID, cause, r.ID)
}

func (r *Repo) shards(ctx context.Context) ([]string, error) {
	if err := r.Fetch(ctx, shardIndex); err != nil {
		return nil, err
	}
	data, err := os.ReadFile(filepath.Join(r.Dir, shardIndex))
	if err != nil {
		return nil, err
	}
	var index struct {
		Files map[string]string `json:"weight_map"`
	}
	err = json.Unmarshal(data, &index)
	shards := slices.Compact(slices.Sorted(maps.Values(index.Files)))
	other := slices.ContainsFunc(shards, func(name string) bool { return path.Ext(name) != ".safetensors" })
	if err != nil || other || len(shards) == 0 {
		return nil, fault.Errorf(fault.InvalidModel, "%s of %s is not a list of safetensors files", shardIndex, r.ID)
	}
	return shards, nil
}

// ONNXFile picks the model among a folder's files, whose names have slashes: the one in full precision,
// or the only one. It returns "" if there is no such file.
func ONNXFile(files []string) string {
	for _, name := range []string{"model.onnx", "onnx/model.onnx"} {
		if slices.Contains(files, name) {
			return name
		}
	}
	for _, folder := range []string{"", "onnx/"} { // older exports of decoders have a file for each kind of step, and one for both
		if merged := folder + "decoder_model_merged.onnx"; slices.Contains(files, merged) && !slices.Contains(files, folder+"encoder_model.onnx") {
			return merged
		}
	}
	models := slices.DeleteFunc(slices.Clone(files), func(name string) bool { return path.Ext(name) != ".onnx" })
	if len(models) != 1 {
		return ""
	}
	return models[0]
}
