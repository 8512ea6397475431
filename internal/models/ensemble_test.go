package models_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/models"
)

// ensemble configures one from x to y, of steps such as "MODEL INPUT OUTPUT".
func ensemble(steps ...string) string {
	config := `platform: "ensemble" max_batch_size: 8
		input { name: "x" data_type: TYPE_FP32 dims: 2 } output { name: "y" data_type: TYPE_FP32 dims: 2 } ensemble_scheduling {`
	for _, step := range steps {
		words := strings.Fields(step)
		config += fmt.Sprintf(`step { model_name: %q model_version: -1 input_map { key: "x" value: %q } output_map { key: "y" value: %q } }`, words[0], words[1], words[2])
	}
	return config + "}"
}

func TestAnEnsembleIsOneBatchedRun(t *testing.T) {
	r := start(t, files{
		"e/config.pbtxt": ensemble("increment mid y", "triple x mid"), "triple/1/model.onnx": scale(3),
		"increment.json": graph(`{"op":"add","inputs":["x",1],"outputs":["y"]}`),
	})
	twoAtOnce := func(want ...float32) {
		release := r.occupy("e", 2)
		first, second := r.enqueue("e", "", request(pairs(1, 2))), r.enqueue("e", "", request(pairs(3, 4)))
		release()
		first.gives(want[:2]...)
		second.gives(want[2:]...)
	}
	twoAtOnce(4, 7, 10, 13)
	r.expectBatches("e", "map[1:2 2:1]")
	if r.runs() != 4 { // one checks the first batch
		t.Errorf("the engine ran %d times", r.runs())
	}

	// The proof does not outlast the members that it was made for.
	r.write(files{"triple/2/model.json": graph(`{"op":"cumsum","inputs":["x"],"attrs":{"axis":0},"outputs":["y"]}`)})
	r.must(r.Load(t.Context(), "triple", "", nil))
	twoAtOnce(2, 3, 4, 5)
}

func TestAnEnsembleLoadsAndUnloadsItsMembers(t *testing.T) {
	r := start(t, files{"e/config.pbtxt": ensemble("a x mid", "b mid y"), "a.onnx": scale(2), "b.onnx": scale(3)},
		func(_ *engine.Config, c *models.Config) { c.Explicit, c.LoadAtStart = true, []string{"a"} })
	r.must(r.Load(t.Context(), "e", "", nil))
	r.ask("e").gives(6, 12)
	r.must(r.Unload(t.Context(), "e", true))
	r.expectStatus("a", "READY [1] []")
	r.expectStatus("b", "UNAVAILABLE [] [1]", "unloaded")
}

func TestEnsemblesThatCannotRun(t *testing.T) {
	for config, reason := range map[string]string{
		ensemble("e x y"):                "runs itself",
		ensemble("absent x y"):           `"absent" is in no repository`,
		ensemble("m loop y", "m y loop"): "which no step before it can make",
		ensemble("m x other"):            `no step makes the output "y"`,
		ensemble("m x y", "m x y"):       "made twice",
		ensemble("small x y"):            "max_batch_size of 2 is below",
	} {
		r := start(t, files{"e/config.pbtxt": config, "m.onnx": scale(2), "small/1/model.onnx": scale(2), "small/config.pbtxt": "max_batch_size: 2"})
		r.expectStatus("e", "UNAVAILABLE [] []", reason)
	}
}
