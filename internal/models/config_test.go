package models_test

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/models"
)

func (r *rig) version(name string) *models.Version {
	r.t.Helper()
	v, err := r.Open(name, "")
	r.must(err)
	r.t.Cleanup(v.Release)
	return v
}

func TestSideFilesAsEditorsSaveThem(t *testing.T) {
	const config, labels = "# a comment\nmax_batch_size: 3\noutput { name: 'y' dims: 2 label_filename: 'labels' }\n", "größe\n\ncat\n"
	for name, save := range map[string]func(string) string{
		"CR":   func(text string) string { return strings.ReplaceAll(text, "\n", "\r") },
		"CRLF": func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") },
		"UTF-16": func(text string) string {
			data, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+text)))
			return string(data)
		},
	} {
		v := start(t, files{"m/1/model.onnx": scale(2), "m/config.pbtxt": save(config), "m/labels": save(labels)}).version("m")
		if v.Config.MaxBatch() != 3 || !slices.Equal(v.Labels("y"), []string{"größe", "", "cat"}) {
			t.Errorf("%s: batches of %d, and the labels %q", name, v.Config.MaxBatch(), v.Labels("y"))
		}
	}
}

func TestAPartialConfigurationGetsItsBatchAxis(t *testing.T) {
	for config, want := range map[string]string{
		"output { name: 'y' dims: 2 }":                             "[-1 2] [-1 2]",
		"output { name: 'y' dims: [-1, 2] }":                       "[-1 2] [-1 2]",
		"max_batch_size: 0 input { name: 'x' dims: 2 }":            "[-1 2] [-1 2]",
		"output { name: 'y' dims: [1, 2] reshape { shape: [2] } }": "[-1 2] [-1 1 2]",
	} {
		r := start(t, files{"m/1/model.onnx": scale(2), "m/config.pbtxt": config})
		model := r.version("m").Model
		if got := fmt.Sprint([]int(model.Inputs[0].Shape), []int(model.Outputs[0].Shape)); got != want {
			t.Errorf("%s: got %s", config, got)
		}
		r.send("m", "", request(pairs(1, 2, 3, 4))).gives(2, 4, 6, 8)
	}
}

func TestANamedConfigurationWinsWhereThereIsOne(t *testing.T) {
	r := start(t, files{
		"a/1/model.onnx": scale(2), "a/config.pbtxt": "max_batch_size: 2", "a/configs/h100.pbtxt": "max_batch_size: 64",
		"b/1/model.onnx": scale(2), "b/config.pbtxt": "max_batch_size: 2", "c.onnx": scale(2),
	}, func(_ *engine.Config, c *models.Config) { c.ConfigName = "h100" })
	for name, want := range map[string]int{"a": 64, "b": 2, "c": 0} {
		if got := r.version(name).Config.MaxBatch(); got != want {
			t.Errorf("%s has batches of %d", name, got)
		}
	}
}

func TestAFailedFirstLoadCountsUntilItIsMended(t *testing.T) {
	r := start(t, files{"good.onnx": scale(2), "mended.onnx": "corrupt", "dropped.onnx": "corrupt"})
	r.write(files{"mended.onnx": scale(3), "later.onnx": "corrupt"})
	if failed := r.FailedAtStart(); !slices.Equal(failed, []string{"dropped", "mended"}) {
		t.Errorf("got %v", failed)
	}
	r.must(r.Unload(t.Context(), "dropped", false))
	r.must(r.Rescan(t.Context()))
	if failed := r.FailedAtStart(); failed != nil {
		t.Errorf("afterwards: %v", failed)
	}
}
