// Package tinymodels writes a tiny Hugging Face folder of each built-in architecture, and knows
// what transformers and sentence-transformers compute with it. generate.py makes models.json.
package tinymodels

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"hash/crc32"
	"image"
	"image/color"
	"image/png"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tensord/tensord/tensor"
)

//go:embed models.json
var modelsJSON []byte

//go:embed decoders.json
var decodersJSON []byte

// Set is the models, and the inputs that their expected results are for.
type Set struct {
	Texts []string
	Pairs [][2]string
	// Images are heights and widths, for Image.
	Images    [][2]int
	Tokenizer json.RawMessage
	Models    map[string]Model
}

// Model is a folder. Its Expected has "texts", "pairs" or "images", each with a vector or scores for each input.
type Model struct {
	Files    map[string]json.RawMessage
	Weights  map[string]map[string]tensor.Shape
	Expected map[string][][]float64
}

// All returns the set, which must not be changed.
var All = sync.OnceValue(func() (set Set) {
	if err := json.Unmarshal(modelsJSON, &set); err != nil {
		panic(err)
	}
	return set
})

// Decoder is a folder that generates, with the likeliest tokens after a prompt. decoders.py makes them.
type Decoder struct {
	Model
	Prompt, Tokens []int32
	Logprobs       []float64
}

// Decoders returns them by name, which must not be changed. Files and Folder take those names too.
var Decoders = sync.OnceValue(func() (decoders map[string]Decoder) {
	if err := json.Unmarshal(decodersJSON, &decoders); err != nil {
		panic(err)
	}
	return decoders
})

// noise returns the i-th number in [-1, 1) of a named sequence.
func noise(name string, i int) float64 {
	h := uint32(i)*2654435761 + crc32.ChecksumIEEE([]byte(name))
	h = (h ^ h>>15) * 0x85ebca6b
	return float64((h^h>>13)>>8)/(1<<23) - 1
}

// Safetensors returns a file of weights in a dtype. rename gives the name that each is saved under, or "" to leave it out.
func Safetensors(t testing.TB, shapes map[string]tensor.Shape, dtype tensor.DType, rename func(string) string) []byte {
	t.Helper()
	var named []tensor.Named
	for _, name := range slices.Sorted(maps.Keys(shapes)) {
		weight, centre := tensor.New(dtype, shapes[name]), 0.0
		if len(weight.Shape) == 1 && !strings.HasSuffix(name, "bias") {
			centre = 1
		}
		for i := range weight.Len() {
			weight.SetFloat(i, centre+0.4*noise(name, i))
		}
		if rename(name) != "" {
			named = append(named, tensor.Named{Name: rename(name), Stream: weight.Stream()})
		}
	}
	var out bytes.Buffer
	file, err := tensor.NewFile(tensor.Safetensors, named...)
	if err == nil {
		err = file.Write(&out)
	}
	if err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

// Files returns a model's folder, by paths with slashes.
func Files(t testing.TB, name string) map[string][]byte {
	t.Helper()
	model, ok := All().Models[name]
	if decoder, generates := Decoders()[name]; generates {
		model = decoder.Model
	} else if !ok {
		t.Fatalf("there is no tiny model %q", name)
	}
	files := map[string][]byte{"tokenizer.json": All().Tokenizer}
	for path, content := range model.Files {
		files[path] = content
	}
	for path, shapes := range model.Weights {
		files[path] = Safetensors(t, shapes, tensor.Float32, func(name string) string { return name })
	}
	return files
}

// Write puts files into a new folder of the given name, and returns its path.
func Write(t testing.TB, name string, files map[string][]byte) string {
	t.Helper()
	folder := filepath.Join(t.TempDir(), name)
	for path, content := range files {
		path = filepath.Join(folder, path)
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		if err == nil {
			err = os.WriteFile(path, content, 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return folder
}

// Folder writes a model, and returns its path, which ends in its name.
func Folder(t testing.TB, name string) string {
	t.Helper()
	return Write(t, name, Files(t, name))
}

// Image returns a PNG file of noise in blocks of 5 x 5 pixels.
func Image(t testing.TB, height, width int) []byte {
	t.Helper()
	picture := image.NewRGBA(image.Rect(0, 0, width, height))
	for y := range height {
		for x := range width {
			level := func(channel int) uint8 { return uint8(128 + 128*noise("image", 3*(y/5*width+x/5)+channel)) }
			picture.SetRGBA(x, y, color.RGBA{level(0), level(1), level(2), 255})
		}
	}
	var file bytes.Buffer
	if err := png.Encode(&file, picture); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}
