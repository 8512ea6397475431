package engine_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tensord/tensord/cuda/gpu"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

// eachGPU runs a test with a fake GPU, and with the real ones.
func eachGPU(t *testing.T, config engine.Config, test func(*testing.T, *rig)) {
	t.Run("fake", func(t *testing.T) { test(t, start(t, config, newFakeGPU(t, 0, plenty))) })
	t.Run("real", func(t *testing.T) { test(t, start(t, config, realGPUs(t, 0)...)) })
}

// chains are graphs over a [rows, 8] tensor x that holds one small whole number
// everywhere. Each is exact in float32, and gives a number that shows any mix of two versions.
var chains = []struct {
	lines []string
	want  func(value, rows, k float64) float64
}{
	{[]string{"y = mul x K", "y = add y x", "y = relu y", "sum y"}, func(v, rows, k float64) float64 { return (v*k + v) * rows * 8 }},
	{[]string{"t = transpose x", "y = matmul t x", "y = add y K", "sum y"}, func(v, rows, k float64) float64 { return (v*v*rows + k) * 64 }},
	{[]string{`y = cumsum x @{"axis":0}`, "y = max y", "z = min x", "y = sub y z", "add y K"}, func(v, rows, k float64) float64 { return v*rows - v + k }},
	{[]string{"y = add x [0,1,2,3,4,5,6,K]", `v,i = topk y @{"k":1}`, "sum v"}, func(v, rows, k float64) float64 { return (v + max(k, 6)) * rows }},
	{[]string{"y = gather x [0,-1]", "y = concat y x", "y = sub y K", "sum y"}, func(v, rows, k float64) float64 { return (v - k) * (rows + 2) * 8 }},
	{[]string{"y = delete x [0,0]", "y = mul y K", "sum y"}, func(v, rows, k float64) float64 { return v * k * (rows - 1) * 8 }},
}

func TestManyClientsWhileTheirInputsChange(t *testing.T) {
	const clients, rounds, names = 64, 40, 4
	// The small cache keeps plans being compiled, captured and dropped throughout.
	eachGPU(t, engine.Config{Limits: engine.Limits{Plans: 48}}, func(t *testing.T, r *rig) {
		ctx, devices := t.Context(), []string{"cpu", "cuda", "auto"}
		var right atomic.Int64
		var running sync.WaitGroup
		for client := range clients {
			running.Go(func() {
				random := rand.New(rand.NewPCG(uint64(client), 0))
				chain, k := chains[client%len(chains)], 2+client%11
				for range rounds {
					name, device := fmt.Sprint("x", random.IntN(names)), devices[random.IntN(len(devices))]
					var err error
					switch roll := random.IntN(20); {
					case roll < 4:
						_, err = r.Put(ctx, upload(device, name, filled(float32(1+random.IntN(9)), 8<<random.IntN(3), 8)))
					case roll == 4:
						err = r.Delete(ctx, "", name, store.Condition{})
					case roll == 5:
						_, err = r.Run(ctx, storing(on(device), "row = gather "+name+" [0]", name+" = concat "+name+" row"))
					default:
						if err = runChain(t, r, on(device), name, chain.lines, k, chain.want); err == nil {
							right.Add(1)
						}
					}
					if err != nil && fault.CodeOf(err) != fault.TensorNotFound {
						t.Errorf("client %d on %s: %v", client, device, err)
					}
				}
			})
		}
		running.Wait()
		if right.Load() < clients*rounds/4 {
			t.Errorf("only %d answers were checked", right.Load())
		}
	})
}

func runChain(t *testing.T, r *rig, options engine.Options, name string, lines []string, k int, want func(value, rows, k float64) float64) error {
	options.Strict = options.Device == "cuda"
	run := request(options)
	for _, line := range lines {
		run.Steps = append(run.Steps, steps(strings.ReplaceAll(line, "K", strconv.Itoa(k)))...)
	}
	run.Inputs, run.Fetch = []engine.Input{{Name: "x", Operand: engine.Operand{Name: name}}}, []string{"result", "x"}
	result, err := r.Run(t.Context(), run)
	if err != nil {
		return err
	}
	got, x := result.Outputs[0].Float(0), result.Outputs[1]
	value := x.Float(0)
	if want := want(value, float64(x.Shape[0]), float64(k)); got != want || value < 1 || value > 9 {
		return fmt.Errorf("%v of %v rows of %v gave %v on %s, not %v", lines, x.Shape[0], value, got, result.Executed, want)
	}
	return nil
}

func TestNearestNeighboursOfHandwrittenDigits(t *testing.T) {
	f, err := os.Open(filepath.Join(os.Getenv("TENSORD_SHARED"), "data", "digits.csv"))
	if err != nil {
		t.Skip("TENSORD_SHARED does not name a folder with data/digits.csv")
	}
	defer f.Close()
	digits, err := tensor.Read(f, tensor.ReadOptions{})
	if err != nil {
		t.Fatal(err)
	}
	const known = 1000
	part := func(from, to int) *tensor.Tensor {
		return tensor.Of(tensor.Shape{to - from, 65}, tensor.As[float32](digits.Data)[from*65:to*65]...)
	}
	classify := func(t *testing.T, r *rig, device string) {
		r.put(device, "known", part(0, known))
		run := request(strictly(device),
			`pixels = slice known @{"axis":1,"stop":64}`, `labels = gather known 64 @{"axis":1}`,
			`asked = slice new @{"axis":1,"stop":64}`, `truth = gather new 64 @{"axis":1}`,
			`asked = unsqueeze asked @{"axis":1}`, "d = sub asked pixels", "d = mul d d", `d = sum d @{"axis":2}`,
			`nearest = argmin d @{"axis":1}`, "guess = gather labels nearest", "right = equal guess truth", "sum right")
		run.Inputs = []engine.Input{{Name: "new", Operand: engine.Operand{Tensor: part(known, digits.Shape[0])}}}
		wantValues(t, r.must(run).Outputs[0].Tensor, 767)
	}
	t.Run("cpu", func(t *testing.T) { classify(t, start(t, engine.Config{}), "cpu") })
	t.Run("gpu", func(t *testing.T) { classify(t, start(t, engine.Config{}, realGPUs(t, 0)...), "cuda") })
}

// realGPUs opens the machine's GPUs, or skips the test. TENSORD_CACHE keeps kernels between test runs.
func realGPUs(t *testing.T, limit int) []backend.Backend {
	t.Helper()
	gpus, err := gpu.Open(gpu.Options{CacheDir: os.Getenv("TENSORD_CACHE"), MemoryLimit: limit})
	if err != nil && os.Getenv("TENSORD_REQUIRE_GPU") == "1" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip("no GPU")
	}
	return gpus
}
