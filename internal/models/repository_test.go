package models_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/tensor"
)

func TestLayouts(t *testing.T) {
	r := start(t, files{
		"plain.onnx": scale(2), "saved.json": "\ufeff" + graph(`{"op":"mul","inputs":["x",3],"outputs":["y"]}`), "notes.txt": "", ".hidden/1/model.onnx": "",
		"newest/1/model.onnx": "", "newest/9/model.onnx": "", "newest/10/model.onnx": scale(4), "newest/011/model.onnx": "", "newest/old/model.onnx": "",
		"nested/1/model.onnx/model.onnx": scale(5),
		"named/1/other.onnx":             scale(6), "named/config.pbtxt": `default_model_filename: "other.onnx"`,
		"all/1/model.onnx": scale(7), "all/2/model.onnx": scale(8), "all/config.pbtxt": "version_policy { all {} }",
	})
	for model, factor := range map[string]float32{"plain/1": 2, "saved": 3, "newest": 4, "newest/10": 4, "nested": 5, "named": 6, "all/1": 7, "all": 8} {
		r.ask(model).gives(factor, 2*factor)
	}
	r.ask("newest/9").fails(fault.ModelNotFound, "has no version")
	if listed := r.List(); len(listed) != 6 {
		t.Errorf("listed are %v", listed)
	}
}

func TestAModelThatFailsSaysWhyAndLeavesTheOthers(t *testing.T) {
	reasons := map[string]string{
		`backend: "python"`: `backend "python" is not supported`,
		`sequence_batching { state { input_name: "x" output_name: "z" } }`: `no output "z"`,
		`name: "other"`:                                                  "the two names must be equal",
		`input { name: "z" }`:                                            `it has ["x"]`,
		`input { name: "x" dims: [3] }`:                                  "the configuration gives the shape [3]",
		`input { name: "x" data_type: TYPE_FP16 }`:                       "the model has TYPE_FP32",
		`output { name: "y" label_filename: "../good.onnx" }`:            "leaves the model's folder",
		`output { name: "y" label_filename: "absent.txt" }`:              "the labels of",
		`default_model_filename: "../../good.onnx"`:                      "there is no file",
		`version_policy { specific { versions: 4 } }`:                    "selects none",
		`parameters { key: "precision" value { string_value: "half" } }`: "precision",
		`max_batch_size: 2 model_warmup { batch_size: 3 }`:               "above max_batch_size",
		`model_warmup { inputs { key: "x" value { data_type: TYPE_FP32 dims: [1, 3] zero_data: true } } }`: "warm-up",
	}
	content, want := files{"good.onnx": scale(2), "cut.onnx": scale(2)[:40], "empty/config.pbtxt": "", "twice.onnx": scale(2), "twice/1/model.onnx": scale(2)},
		map[string]string{"cut": "", "empty": "it has no version", "twice": "rename one"}
	for config, reason := range reasons {
		name := fmt.Sprint("bad", len(want))
		content[name+"/config.pbtxt"], content[name+"/1/model.onnx"], want[name] = config, scale(2), reason
	}
	r := start(t, content)
	r.ask("good").gives(2, 4)
	for name, reason := range want {
		r.expectStatus(name, "UNAVAILABLE [] []", reason)
		r.ask(name).fails(fault.ModelNotFound, reason)
	}
}

func TestSettingsWithoutMeaningAreLoggedOnce(t *testing.T) {
	r := configured(t, `optimization { graph { level: 1 } } parameters { key: "gpu_mem_limit" value { string_value: "1" } }`)
	r.must(r.Load(t.Context(), "m", "", nil))
	r.ask("m").gives(2, 4)
	if r.logged(`settings="optimization, parameters.gpu_mem_limit"`) != 1 {
		t.Errorf("the log is:\n%s", &r.log)
	}
}

func TestWarmUpLeavesAPlanAndNoCounts(t *testing.T) {
	r := start(t, files{"m/1/model.onnx": scale(2), "m/warmup/row": string(pairs(1, 2).Data), "m/config.pbtxt": `max_batch_size: 4 model_warmup [
		{ batch_size: 2 count: 3 inputs { key: "x" value { data_type: TYPE_FP32 dims: 2 input_data_file: "row" } } },
		{ batch_size: 1 inputs { key: "x" value { data_type: TYPE_FP32 dims: 2 random_data: true } } }]`})
	if r.runs() != 4 || r.totals("m").Runs != 0 {
		t.Errorf("%d runs warmed it up, of which %d were counted", r.runs(), r.totals("m").Runs)
	}
	p := r.send("m", "", request(pairs(1, 2, 3, 4)))
	p.gives(2, 4, 6, 8)
	if !p.result.CacheHit {
		t.Error("the first request compiled")
	}
}

func TestReshape(t *testing.T) {
	for file, content := range map[string]string{"model.onnx": scale(2), "model.json": graph(`{"op":"add","inputs":["x","x"],"outputs":["y"]}`)} {
		r := start(t, files{"m/1/" + file: content, "m/config.pbtxt": `max_batch_size: 4
			input { name: "x" data_type: TYPE_FP32 dims: [1, 2] reshape { shape: 2 } } output { name: "y" data_type: TYPE_FP32 dims: [2, 1] reshape { shape: 2 } }`})
		release, x := r.occupy("m", 2), tensor.Of(tensor.Shape{1, 1, 2}, float32(1), 2)
		waiting := []*reply{r.enqueue("m", "", request(x)), r.enqueue("m", "", request(x))}
		release()
		for _, p := range waiting {
			p.gives(2, 4)
			if !p.result.Outputs[0].Shape.Equal(tensor.Shape{1, 2, 1}) {
				t.Errorf("%s gives the shape %v", file, p.result.Outputs[0].Shape)
			}
		}
		r.expectBatches("m", "map[2:1]")
		r.ask("m").fails(fault.Invalid, "[-1,1,2]")
	}
}

func TestExplicitMode(t *testing.T) {
	r := start(t, files{"a.onnx": scale(2), "b.onnx": scale(3)}, func(_ *engine.Config, c *models.Config) { c.Explicit, c.LoadAtStart = true, []string{"a"} })
	r.expectStatus("a", "READY [1] []")
	r.expectStatus("b", " [] []")
	r.ask("b").fails(fault.ModelNotFound, "Request for unknown model")
	r.must(r.Load(t.Context(), "b", "", nil))
	r.ask("b").gives(3, 6)
	r.must(r.Unload(t.Context(), "a", false))
	r.expectStatus("a", "UNAVAILABLE [] [1]", "unloaded")
	r.ask("a/1").fails(fault.ModelUnavailable, "unloaded")
	expectError(t, r.Load(t.Context(), "c", "", nil), fault.ModelNotFound, "in no repository")

	r.LoadAtStart = []string{"c"}
	expectError(t, r.Start(t.Context()), "", `--load-model "c"`)
	r.Folders = []string{filepath.Join(r.folder, "absent")}
	expectError(t, r.Start(t.Context()), "", "cannot be read")
	r.LoadAtStart = nil
	r.must(r.Start(t.Context()))
}

func TestRescanFollowsTheFolders(t *testing.T) {
	r := start(t, files{"m/1/model.onnx": scale(2), "same.onnx": scale(2)})
	rescan := func(content files) {
		r.write(content)
		r.must(r.Rescan(t.Context()))
	}
	rescan(files{"m/2/model.onnx": scale(3)[:40], "new.onnx": scale(4)})
	r.expectStatus("m", "READY [1] []", "the last reload failed", "version 2")
	r.ask("m").gives(2, 4)
	r.ask("new").gives(4, 8)

	r.must(os.Remove(filepath.Join(r.folder, "new.onnx")))
	rescan(files{"m/2/model.onnx": scale(3)})
	r.expectStatus("m", "READY [2] [1]")
	r.ask("m").gives(3, 6)
	r.ask("new").fails(fault.ModelNotFound, "unloaded")
	rescan(files{"new.onnx": scale(5)})
	r.ask("new").gives(5, 10)
	if loads := r.logged(`"loaded a model" model=same`); loads != 1 {
		t.Errorf("an unchanged model was loaded %d times", loads)
	}
}

func TestAReloadDropsNoRequest(t *testing.T) {
	r := start(t, files{"m/1/model.onnx": scale(1)})
	const versions = 10
	var clients sync.WaitGroup
	var answers atomic.Int64
	for range 8 {
		clients.Go(func() {
			for seen := float32(1); seen < versions; answers.Add(1) {
				result, err := r.infer(t.Context(), "m", request(pairs(1, 2)))
				if err != nil {
					t.Error(err)
					return
				}
				y := tensor.As[float32](result.Outputs[0].Data)
				if y[0] < seen || y[1] != 2*y[0] {
					t.Errorf("got %v after version %v", y, seen)
				}
				seen = y[0]
			}
		})
	}
	for version := 2; version <= versions; version++ {
		before := answers.Load()
		r.await("requests flow", func() bool { return answers.Load() > before+20 || t.Failed() })
		r.write(files{fmt.Sprintf("m/%d/model.onnx", version): scale(float32(version))})
		r.must(r.Load(t.Context(), "m", "", nil))
	}
	clients.Wait()
}

func TestWaitingRequestsOutlastAnUnload(t *testing.T) {
	r := start(t, files{"m.onnx": scale(2)})
	release := r.occupy("m", 1)
	waiting := r.enqueue("m", "", request(pairs(1, 2)))
	r.must(r.Unload(t.Context(), "m", false))
	release()
	waiting.gives(2, 4)
}

func TestOverrides(t *testing.T) {
	r := start(t, files{"m/1/model.onnx": scale(2)})
	r.must(r.Load(t.Context(), "m", `{"max_batch_size": 1}`, nil))
	r.send("m", "", request(pairs(1, 2, 3, 4))).fails(fault.Invalid, "max_batch_size of 1")
	uploaded := map[string][]byte{"3/model.onnx": []byte(scale(3))}
	r.must(r.Load(t.Context(), "m", "{}", uploaded))
	r.must(r.Rescan(t.Context()))
	expectError(t, r.Load(t.Context(), "m", "", uploaded), fault.Invalid, `needs the parameter "config"`)
	expectError(t, r.Load(t.Context(), "m", "{}", map[string][]byte{"../1/model.onnx": nil}), fault.Invalid, "within the model's folder")
	expectError(t, r.Load(t.Context(), "m", "{", uploaded), fault.InvalidModel, "config")
	r.ask("m/3").gives(3, 6)
	r.must(r.Load(t.Context(), "m", "", nil))
	r.send("m", "", request(pairs(1, 2, 3, 4))).gives(2, 4, 6, 8)
}

func TestUploadsComeBackAfterARestart(t *testing.T) {
	data := t.TempDir()
	restart := func(readOnly bool) *rig {
		return start(t, files{"z.onnx": scale(9)}, func(c *engine.Config, _ *models.Config) { c.DataDir, c.ReadOnly = data, readOnly })
	}
	r := restart(false)
	put := func(name, file string, defaults models.Defaults) error {
		_, err := r.Put(t.Context(), name, models.Upload{Body: strings.NewReader(file), Defaults: defaults})
		return err
	}
	r.must(put("z", scale(2), models.Defaults{}))
	r.must(put("z", scale(3), models.Defaults{Device: "cpu", Precision: backend.FP16}))
	expectError(t, put("z", scale(4)[:40], models.Defaults{}), fault.InvalidModel, "")
	r.must(put("a", graph(`{"model":"z"}`), models.Defaults{})) // sorts before the model that it needs
	r.must(put("deleted", scale(5), models.Defaults{}))
	r.must(r.Delete(t.Context(), "deleted", 0))
	r.stop()

	r = restart(true)
	r.ask("z").gives(3, 6)
	r.ask("a").gives(3, 6)
	r.ask("deleted").fails(fault.ModelNotFound, "")
	v, err := r.Open("z", "")
	r.must(err)
	defer v.Release()
	if status, _ := r.Status("z"); !status.Persisted || v.Defaults != (models.Defaults{Device: "cpu", Precision: backend.FP16}) {
		t.Errorf("it came back as %+v with %+v", status, v.Defaults)
	}
	for _, err := range []error{put("z", scale(2), models.Defaults{}), r.Delete(t.Context(), "z", 0), r.Unload(t.Context(), "z", false), r.Load(t.Context(), "z", "", nil)} {
		expectError(t, err, fault.ReadOnly, "--read-only")
	}
}
