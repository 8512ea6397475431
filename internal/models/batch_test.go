package models_test

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/internal/testing/onnxtest"
	"github.com/tensord/tensord/tensor"
)

func TestRequestsThatArriveDuringARunFormOnePaddedBatch(t *testing.T) {
	r := start(t, files{"m.onnx": scale(2)})
	r.send("m", "", request(pairs(make([]float32, 12)...))).gives(make([]float32, 12)...)
	release := r.occupy("m", 1)
	first, second := r.enqueue("m", "", request(pairs(1, 2, 3, 4))), r.enqueue("m", "", request(pairs(5, 6, 7, 8, 9, 10)))
	release()
	first.gives(2, 4, 6, 8)
	second.gives(10, 12, 14, 16, 18, 20)
	r.expectBatches("m", "map[1:1 5:1 6:1]")
	if !second.result.CacheHit || !second.result.Outputs[0].Shape.Equal(tensor.Shape{3, 2}) {
		t.Errorf("five rows did not take the plan of six: %+v", second.result)
	}
	if totals := r.totals("m"); totals.Rows != 12 || totals.Runs != 3 || totals.Success.Count != 4 || totals.Queue.Count != 4 {
		t.Errorf("the totals are %+v", totals)
	}
}

func TestRowsThatAffectEachOtherAreNotJoined(t *testing.T) {
	for name, c := range map[string]struct {
		steps string
		want  []float32
	}{
		"a sum over rows":   {`{"op":"sum","inputs":["x"],"attrs":{"axis":0,"keepdims":true},"outputs":["s"]},{"op":"add","inputs":["x","s"],"outputs":["y"]}`, []float32{2, 4}},
		"a running sum":     {`{"op":"cumsum","inputs":["x"],"attrs":{"axis":0},"outputs":["y"]}`, []float32{1, 2}},
		"no rows in output": {`{"op":"sum","inputs":["x"],"outputs":["y"]}`, []float32{3}},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, files{"m/1/model.json": graph(c.steps), "m/config.pbtxt": "dynamic_batching {}"})
			release := r.occupy("m", 2)
			waiting := []*reply{r.enqueue("m", "", request(pairs(1, 2))), r.enqueue("m", "", request(pairs(1, 2)))}
			release()
			for _, p := range waiting {
				p.gives(c.want...)
			}
			r.expectBatches("m", "map[1:4]")
			if r.logged("running requests one by one") != 1 {
				t.Errorf("the log does not say so once: %s", &r.log)
			}
		})
	}
}

func TestABadRequestFailsAlone(t *testing.T) {
	r := start(t, files{"m.json": graph(`{"op":"cast","inputs":["x"],"attrs":{"dtype":"int64"},"outputs":["i"]},{"op":"gather","inputs":["table","i"],"outputs":["y"]}`)})
	r.put("", "table", tensor.Of(tensor.Shape{3}, float32(10), 20, 30))
	release := r.occupy("m", 2)
	var good []*reply
	for range 5 {
		good = append(good, r.enqueue("m", "", request(pairs(2, 1))))
	}
	outOfRange := r.enqueue("m", "", request(pairs(0, 99)))
	wide := tensor.New(tensor.Float32, tensor.Shape{1, 3})
	misshapen := []*reply{r.enqueue("m", "", request(wide)), r.enqueue("m", "", request(wide))}
	good = append(good, r.enqueue("m", "", request(pairs(2, 1))))
	release()
	outOfRange.fails(fault.IndexOutOfRange, "")
	for _, p := range misshapen {
		p.fails(fault.Invalid, "shape")
	}
	for _, p := range good {
		p.gives(30, 20)
	}
	if totals := r.totals("m"); totals.Batches[4].Infer.Count != 1 || totals.Fail.Count != 3 || r.logged("one by one") > 0 {
		t.Errorf("the good half did not stay together, or the model was blamed: %+v\n%s", totals, &r.log)
	}
}

func TestBatchesNeverMixSessions(t *testing.T) {
	r := start(t, files{
		"read.json": graph(`{"op":"mul","inputs":["x","factor"],"outputs":["y"]}`),
		"fed.json":  `{"inputs":{"x":{"shape":[-1,2]},"f":{"shape":[-1]}},"steps":[{"op":"mul","inputs":["x","f"],"outputs":["y"]}]}`,
	})
	r.put("a", "factor", tensor.Of(tensor.Shape{1}, float32(10)))
	r.put("b", "factor", tensor.Of(tensor.Shape{1}, float32(100)))
	for _, model := range []string{"read", "fed"} {
		from := func(session string) *reply {
			return r.enqueue(model, "", request(pairs(1, 2), func(r *models.Request) {
				r.Session = session
				if model == "fed" {
					r.Inputs = append(r.Inputs, engine.Input{Name: "f", Operand: engine.Operand{Name: "factor"}})
				}
			}))
		}
		release := r.occupy(model, 2)
		waiting := []*reply{from("a"), from("b"), from("lost"), from("a"), from("b"), from("b"), from("")}
		release()
		for i, factor := range []float32{10, 100, 0, 10, 100, 100, 0} {
			if factor == 0 {
				waiting[i].fails(fault.TensorNotFound, "factor")
			} else {
				waiting[i].gives(factor, 2*factor)
			}
		}
		r.expectBatches(model, "map[2:1 3:1]")
	}
}

func TestRequestsThatDifferInTheirOptionsAreNotJoined(t *testing.T) {
	r := start(t, files{"m.onnx": scale(2)})
	release := r.occupy("m", 2)
	storing := func(r *models.Request) { r.Store, r.Fetch = map[string]string{"y": "kept"}, []string{"y"} }
	var waiting []*reply
	for _, option := range []func(*models.Request){
		func(*models.Request) {},
		func(r *models.Request) { r.Device = "cpu" },
		func(r *models.Request) { r.Device, r.Strict = "cpu", true },
		func(r *models.Request) { r.Precision = backend.FP16 },
		storing,
	} {
		waiting = append(waiting, r.enqueue("m", "", request(pairs(1, 2), option)))
	}
	release()
	for _, p := range waiting {
		p.gives(2, 4)
	}
	r.expectBatches("m", "map[1:7]")
}

func TestABatchSeesOneVersionOfAStoredTensor(t *testing.T) {
	r := start(t, files{"m.json": graph(`{"op":"matmul","inputs":["x","w"],"outputs":["y"]}`)})
	matrix := func(width int) *tensor.Tensor {
		return tensor.Of(tensor.Shape{2, width}, slices.Repeat([]float32{float32(width)}, 2*width)...)
	}
	r.put("", "w", matrix(1))
	var clients sync.WaitGroup
	for client := range 8 {
		clients.Go(func() {
			for range 50 {
				result, err := r.infer(t.Context(), "m", request(pairs(float32(client), 0)))
				if err != nil {
					t.Error(err)
					return
				}
				if y := tensor.As[float32](result.Outputs[0].Data); !slices.Equal(y, slices.Repeat([]float32{float32(client * len(y))}, len(y))) {
					t.Errorf("client %d got %v", client, y)
				}
			}
		})
	}
	for round := range 200 {
		r.put("", "w", matrix(1+round%5))
	}
	clients.Wait()
}

// TestManyClientsGetTheirOwnAnswers compares each answer under load with that of the same request run alone.
func TestManyClientsGetTheirOwnAnswers(t *testing.T) {
	weights := tensor.New(tensor.Float32, tensor.Shape{24, 40})
	models.FillRandom(weights)
	t.Run("dense", func(t *testing.T) {
		compareWithLoneRuns(t, start(t, files{"m.onnx": string(onnxtest.Dense(weights))}), []engine.Input{
			{Name: "x", Operand: engine.Operand{Tensor: tensor.Of(tensor.Shape{40, 24}, tensor.As[float32](weights.Data)...)}},
		})
	})
	names := []string{"bert", "bert-legacy", "gpt2", "lstm-legacy", "mlp", "mobilenet", "resnet", "vit"}
	if testing.Short() {
		names = []string{"bert", "mlp"}
	}
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			if os.Getenv("TENSORD_SHARED") == "" {
				t.Skip("needs TENSORD_SHARED, the folder with models/")
			}
			folder := filepath.Join(os.Getenv("TENSORD_SHARED"), "models", name)
			r := start(t, nil)
			file, err := os.ReadFile(filepath.Join(folder, "model.onnx"))
			r.must(err)
			r.write(files{"m.onnx": string(file)})
			r.must(r.Load(t.Context(), "m", "", nil))
			v, err := r.Open("m", "")
			r.must(err)
			defer v.Release()
			examples, err := onnxtest.ReadTensors(filepath.Join(folder, "test_data_set_0"), "input", len(v.Inputs()))
			r.must(err)
			var inputs []engine.Input
			for i, port := range v.Inputs() {
				inputs = append(inputs, engine.Input{Name: port.Name, Operand: engine.Operand{Tensor: examples[i]}})
			}
			compareWithLoneRuns(t, r, inputs)
		})
	}
}

// variation returns inputs like the examples. Masks keep their rows, and other values are drawn from those of the example.
func variation(random *rand.Rand, examples []engine.Input, rows int) []engine.Input {
	inputs := slices.Clone(examples)
	for i, in := range examples {
		t := tensor.New(in.Tensor.DType, slices.Concat(tensor.Shape{rows}, in.Tensor.Shape[1:]))
		size := t.DType.Size()
		for element := range t.Len() {
			from := random.IntN(in.Tensor.Len())
			if strings.Contains(in.Name, "mask") {
				from = element % in.Tensor.Len()
			}
			copy(t.Data[element*size:][:size], in.Tensor.Data[from*size:])
		}
		inputs[i].Tensor = t
	}
	return inputs
}

func compareWithLoneRuns(t *testing.T, r *rig, examples []engine.Input) {
	const clients, rounds = 64, 2
	random := rand.New(rand.NewPCG(5, 6))
	var inputs [clients][]engine.Input
	var alone [clients]*engine.Result
	infer := func(client int) (*engine.Result, error) {
		return r.infer(t.Context(), "m", &models.Request{Inference: engine.Inference{Inputs: slices.Clone(inputs[client])}})
	}
	for client := range clients {
		var err error
		inputs[client] = variation(random, examples, 1+client%5)
		alone[client], err = infer(client)
		r.must(err)
	}
	release := r.occupy("m", 2) // so that the first round meets in the queue, however few the cores
	var working sync.WaitGroup
	for client := range clients {
		working.Go(func() {
			for range rounds {
				result, err := infer(client)
				for i := 0; err == nil && i < len(alone[client].Outputs); i++ {
					err = onnxtest.Tolerance{Relative: 1e-4, Absolute: 1e-5}.Compare(result.Outputs[i].Tensor, alone[client].Outputs[i].Tensor)
				}
				if err != nil {
					t.Errorf("client %d: %v", client, err)
				}
			}
		})
	}
	r.await("all wait", func() bool { return r.totals("m").Pending == clients })
	release()
	working.Wait()
	if totals := r.totals("m"); totals.Runs > totals.Success.Count-clients/2 {
		t.Errorf("%d requests took %d runs\n%s", totals.Success.Count, totals.Runs, &r.log)
	}
}
