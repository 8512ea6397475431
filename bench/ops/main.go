// Command ops times chains of operators on stored tensors through the engine,
// from launch to synchronise, and checks each answer on the host.
//
//	ops [-device cuda] [-own-kernels] [-shrink N] [-profile] chain:1 search:32 matmul:2048:float16
//
// It prints one JSON line for each case. bench/compare.py sets them beside PyTorch's.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/tensord/tensord/bench/rig"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

var (
	shrink  = flag.Int("shrink", 1, "divide the sizes of chain and search by this, for a quick trial")
	runs    = flag.Int("runs", 400, "runs of each case, of which the first quarter warm up")
	profile = flag.Bool("profile", false, "also print each step's time to standard error")
)

type figures struct {
	Case string `json:"case"`
	// Median has the outputs left on the device, as the peer's has. Fetched brings them to the host.
	Median  float64 `json:"ms"`
	Fetched float64 `json:"fetched_ms,omitempty"`
	// Error is relative to a float64 computation on the host.
	Error     float64 `json:"error"`
	BytesRead int     `json:"bytes_read"`
	Device    string  `json:"device"`
}

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := run(context.Background(), flag.Args()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, cases []string) error {
	e, err := rig.Open(ctx, "")
	if err != nil {
		return err
	}
	defer e.Close()
	for _, name := range cases {
		w, err := parseWorkload(name, *shrink)
		if err != nil {
			return err
		}
		f, err := measure(ctx, e, w)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		f.Case = name
		if err := json.NewEncoder(os.Stdout).Encode(f); err != nil {
			return err
		}
	}
	return nil
}

func measure(ctx context.Context, e *engine.Engine, w *workload) (f figures, err error) {
	made, err := e.Run(ctx, &engine.Request{Steps: w.make, Store: w.inputs})
	if err != nil {
		return f, err
	}
	f.Device = made.Executed
	for _, info := range made.Stored {
		f.BytesRead += info.Bytes
	}
	model := &engine.Model{Name: "workload", Steps: w.steps}
	defer e.Forget(model)
	kept := map[string]string{}
	for _, name := range w.outputs {
		model.Outputs, kept[name] = append(model.Outputs, engine.Port{Name: name}), name
	}

	f.Median, err = median(ctx, e, &engine.Inference{Model: model, Resident: true})
	if err != nil {
		return f, err
	}
	// Stored outputs stay on the device too, so the program that is checked is the one that was timed.
	if _, err := e.Infer(ctx, &engine.Inference{Model: model, Store: kept}); err != nil {
		return f, err
	}
	if w.smallAnswer {
		f.Fetched, err = median(ctx, e, &engine.Inference{Model: model})
		if err != nil {
			return f, err
		}
	}
	if *profile {
		if err := printProfile(ctx, e, model); err != nil {
			return f, err
		}
	}

	tensors := map[string]*tensor.Tensor{}
	for _, name := range append(w.inputs, w.outputs...) {
		tensors[name], err = rig.Download(ctx, e, name)
		if err != nil {
			return f, err
		}
		if err := e.Delete(ctx, "", name, store.Condition{}); err != nil {
			return f, err
		}
	}
	if f.Error = w.check(tensors); !(f.Error <= w.tolerance) {
		return f, fmt.Errorf("the answer is wrong: its relative error is %g, and %g is allowed", f.Error, w.tolerance)
	}
	return f, nil
}

func median(ctx context.Context, e *engine.Engine, inference *engine.Inference) (float64, error) {
	times := make([]time.Duration, max(*runs, 1))
	for i := range times {
		start := time.Now()
		if _, err := e.Infer(ctx, inference); err != nil {
			return 0, err
		}
		times[i] = time.Since(start)
	}
	return rig.Percentile(times[len(times)/4:], 0.5), nil
}

func printProfile(ctx context.Context, e *engine.Engine, model *engine.Model) (err error) {
	var result *engine.Result
	for range 3 { // the first runs warm up
		result, err = e.Infer(ctx, &engine.Inference{Options: engine.Options{Profile: true}, Model: model, Resident: true})
		if err != nil {
			return err
		}
	}
	for _, p := range result.Profiles {
		for i, step := range p.Plan.Steps {
			log.Printf("%10v %10v  %v", p.Steps[i].Start, p.Steps[i].Duration, step)
		}
	}
	return nil
}
