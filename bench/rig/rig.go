// Package rig holds what the benchmarks that drive an engine share.
package rig

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/tensord/tensord/cuda/gpu"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/ops"
	"github.com/tensord/tensord/tensor"
)

var (
	deviceFlag = flag.String("device", "cuda", "cpu, cuda or cuda:N")
	ownKernels = flag.Bool("own-kernels", false, "compute products without cuBLASLt")
)

// Open returns a loaded engine that computes on the device of the flags, or not at all. TENSORD_CACHE keeps its kernels.
func Open(ctx context.Context, dataDir string) (*engine.Engine, error) {
	device := *deviceFlag
	host, err := cpu.New(cpu.Options{})
	if err != nil {
		return nil, err
	}
	config := engine.Config{CPU: host, Placement: engine.Placement{Device: device, Strict: true}, DataDir: dataDir}
	if device != "cpu" {
		config.OpenGPUs = func() ([]backend.Backend, error) {
			return gpu.Open(gpu.Options{CacheDir: os.Getenv("TENSORD_CACHE"), WithoutLibrary: *ownKernels})
		}
	}
	e, err := engine.New(config)
	if err != nil {
		return nil, err
	}
	if err = e.Wait(ctx); err == nil && device != "cpu" {
		err = e.Unavailable()
	}
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

// Attrs are an operator's attributes as Go values.
type Attrs map[string]any

// Step applies an operator to named values, and names its only output, or with none given its own.
func Step(output, op string, attrs Attrs, inputs ...string) engine.Step {
	step := engine.Step{Op: op, Attrs: ops.Attrs{}}
	if output != "" {
		step.Outputs = []string{output}
	}
	for _, name := range inputs {
		step.Inputs = append(step.Inputs, engine.Operand{Name: name})
	}
	for name, value := range attrs {
		text, err := json.Marshal(value)
		if err != nil {
			panic(err)
		}
		step.Attrs[name] = text
	}
	return step
}

// Randn is the step that makes standard normal values on the device.
func Randn(output string, dtype tensor.DType, seed int, shape ...int) engine.Step {
	return Step(output, "randn", Attrs{"shape": shape, "seed": seed, "dtype": dtype})
}

// Search is the steps that give the "values" and "indices" of the ten "rows" nearest to each of "x".
func Search() []engine.Step {
	return []engine.Step{
		Step("columns", "transpose", nil, "rows"),
		Step("scores", "matmul", nil, "x", "columns"),
		Step("", "topk", Attrs{"k": 10}, "scores"),
	}
}

// UnitRows is the steps that make float16 rows of length one.
func UnitRows(output string, seed, count, width int) []engine.Step {
	return []engine.Step{
		Randn("drawn", tensor.Float32, seed, count, width),
		Step("unit", "normalize", nil, "drawn"),
		Step(output, "cast", Attrs{"dtype": tensor.Float16}, "unit"),
	}
}

// Download returns a stored tensor.
func Download(ctx context.Context, e *engine.Engine, name string) (*tensor.Tensor, error) {
	d, err := e.Open(ctx, "", name, nil)
	if err != nil {
		return nil, fmt.Errorf("downloading %s: %w", name, err)
	}
	defer d.Close()
	return d.ReadAll()
}

// Percentile returns, in milliseconds, the time below which a share of the times lie. It sorts them.
func Percentile(times []time.Duration, share float64) float64 {
	slices.Sort(times)
	return float64(times[min(int(share*float64(len(times))), len(times)-1)]) / float64(time.Millisecond)
}
