package transformer

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/mapped"
	"github.com/tensord/tensord/tensor"
)

const (
	weightsFile = "model.safetensors"
	indexFile   = "model.safetensors.index.json"
)

// ErrNoWeights means that a folder has no safetensors.
var ErrNoWeights = errors.New("there is no " + weightsFile + ", and pickled weights (pytorch_model.bin) are never read")

// weights are a folder's tensors, by their names in the model beneath any head.
type weights struct {
	byName      map[string]*ir.Constant
	bytes, held int64
}

// oldNames are what TensorFlow called a norm's weights.
var oldNames = strings.NewReplacer("LayerNorm.gamma", "LayerNorm.weight", "LayerNorm.beta", "LayerNorm.bias")

func openWeights(folder, prefix string, reader *mapped.Reader) (*weights, error) {
	names, err := shards(folder, reader)
	if err != nil {
		return nil, err
	}
	w := &weights{byName: map[string]*ir.Constant{}}
	for _, name := range names {
		file, err := reader.Read(os.OpenFile, filepath.Join(folder, name))
		if err != nil {
			return nil, fmt.Errorf("%.200q: %w", name, err)
		}
		if strings.HasPrefix(string(file.Data[:min(len(file.Data), 64)]), "version https://git-lfs") {
			return nil, fmt.Errorf("%.200q is a Git LFS pointer; run `git lfs pull` to get the weights themselves", name)
		}
		tensors, err := tensor.ViewSafetensors(file.Data)
		if err != nil {
			return nil, fmt.Errorf("%.200q: %w", name, err)
		}
		for key, t := range tensors {
			w.byName[oldNames.Replace(strings.TrimPrefix(key, prefix))] = file.Weight(t)
		}
		w.bytes += int64(len(file.Data))
		w.held += int64(file.HeldBytes())
	}
	return w, nil
}

// shards returns the names of the files that hold the weights.
func shards(folder string, reader *mapped.Reader) ([]string, error) {
	if _, err := os.Stat(filepath.Join(folder, weightsFile)); err == nil {
		return []string{weightsFile}, nil
	}
	file, err := reader.Read(os.OpenFile, filepath.Join(folder, indexFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNoWeights
	}
	var index struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	if err == nil {
		err = json.Unmarshal(file.Data, &index)
		file.Evict()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", indexFile, err)
	}
	names := slices.Compact(slices.Sorted(maps.Values(index.WeightMap)))
	for _, name := range names {
		if !filepath.IsLocal(name) {
			return nil, fmt.Errorf("%s names %.200q, which is outside the model's folder", indexFile, name)
		}
	}
	return names, nil
}

// stored returns a weight in the dtype of its file.
func (w *weights) stored(b *ir.Builder, name string) *ir.Value {
	c := w.byName[name]
	if c == nil {
		ir.Failf("there is no weight %.200q", name)
	} else if !c.Tensor.DType.IsFloat() {
		ir.Failf("the weight %.200q is none of F16, BF16, F32 and F64", name)
	}
	return b.Weight(c)
}

// get returns a weight in float32, in which graphs are built. The compiler narrows them again.
func (w *weights) get(b *ir.Builder, name string) *ir.Value {
	return b.Cast(w.stored(b, name), tensor.Float32)
}

// plusBias adds a module's bias, if it has one.
func (w *weights) plusBias(b *ir.Builder, module string, x *ir.Value) *ir.Value {
	if w.byName[module+".bias"] == nil {
		return x
	}
	return b.Add(x, w.get(b, module+".bias"))
}

func (w *weights) linear(b *ir.Builder, module string, x *ir.Value, inputsFirst bool) *ir.Value {
	b.Origin = ir.Origin{Name: module}
	matrix := w.get(b, module+".weight")
	if !inputsFirst {
		matrix = b.Transpose(matrix, 1, 0)
	}
	return w.plusBias(b, module, b.MatMul(x, matrix))
}

// Dense is a linear layer with a folder of its own, as sentence-transformers saves one.
type Dense struct{ weights *weights }

// OpenDense loads a Dense module's weights.
func OpenDense(folder string, reader *mapped.Reader) (*Dense, error) {
	w, err := openWeights(folder, "", reader)
	return &Dense{w}, err
}

// Trace applies the layer. It fails as the builder does.
func (d *Dense) Trace(b *ir.Builder, x *ir.Value) *ir.Value {
	return d.weights.linear(b, "linear", x, false)
}
