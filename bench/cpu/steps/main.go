// Command steps shows where a model's time goes on the CPU.
//
//	steps [-time 1s] [-threads N] [-cpuprofile FILE] MODEL.onnx NAME=SIZES...
//
// It prints a line for each kind and size of kernel, the costliest first. A
// step counts with its shortest time, which other processes disturb least.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"maps"
	"os"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/models"
	"github.com/tensord/tensord/tensor"
)

var (
	span        = flag.Duration("time", time.Second, "time to measure for")
	threads     = flag.Int("threads", 0, "threads of the backend; the default is all cores")
	profileFile = flag.String("cpuprofile", "", "write a profile of the measured runs for pprof")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if flag.NArg() == 0 {
		log.Fatal("usage: steps [flags] MODEL.onnx NAME=SIZES...")
	}
	if err := run(context.Background(), flag.Arg(0), flag.Args()[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, path string, namedShapes []string) error {
	host, err := cpu.New(cpu.Options{Threads: *threads})
	if err != nil {
		return err
	}
	e, err := engine.New(engine.Config{CPU: host, Placement: engine.Placement{Device: "cpu"}})
	if err != nil {
		return err
	}
	defer e.Close()
	if err := e.Wait(ctx); err != nil {
		return err
	}
	repository := models.New(models.Config{Engine: e, Log: slog.New(slog.DiscardHandler)})
	defer repository.Close()
	version, err := repository.LoadFile(ctx, path)
	if err != nil {
		return err
	}
	defer version.Release()
	inputs, err := randomInputs(version, namedShapes)
	if err != nil {
		return err
	}
	inference := &engine.Inference{Options: engine.Options{Profile: true}, Model: version.Model, Inputs: inputs}
	planned, err := e.PlanInference(ctx, inference, 0)
	if err != nil {
		return err
	}
	if planned.Partial {
		return errors.New("this model runs as several plans, which depend on its data")
	}
	shortest, runs, err := measure(ctx, e, inference)
	if err == nil {
		report(planned.Program, shortest, runs)
	}
	return err
}

func randomInputs(version *models.Version, namedShapes []string) ([]engine.Input, error) {
	shapes := map[string]tensor.Shape{}
	for _, text := range namedShapes {
		if err := models.ParseShape(text, shapes); err != nil {
			return nil, err
		}
	}
	inputs, err := version.SampleInputs(shapes, 1)
	for _, in := range inputs {
		if in.Tensor.Data == nil {
			models.FillRandom(in.Tensor)
		}
	}
	return inputs, err
}

// measure returns each step's shortest time, and the sorted times of the runs.
func measure(ctx context.Context, e *engine.Engine, inference *engine.Inference) (shortest, runs []time.Duration, err error) {
	if _, err := e.Infer(ctx, inference); err != nil {
		return nil, nil, err
	}
	if *profileFile != "" {
		file, err := os.Create(*profileFile)
		if err != nil {
			return nil, nil, err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return nil, nil, err
		}
		defer pprof.StopCPUProfile()
	}
	for end := time.Now().Add(*span); len(runs) < 3 || time.Now().Before(end); {
		start := time.Now()
		result, err := e.Infer(ctx, inference)
		if err != nil {
			return nil, nil, err
		}
		runs = append(runs, time.Since(start))
		for i, step := range result.Profiles[0].Steps {
			if i == len(shortest) {
				shortest = append(shortest, step.Duration)
			}
			shortest[i] = min(shortest[i], step.Duration)
		}
	}
	slices.Sort(runs)
	return shortest, runs, nil
}

// cost is that of all steps with one description.
type cost struct {
	steps     int
	time      time.Duration
	matrixOps float64
}

func report(program *backend.Program, shortest, runs []time.Duration) {
	costs, total := map[string]cost{}, time.Duration(0)
	for i, task := range program.Tasks {
		if task == nil || task.Kernel == nil {
			continue
		}
		name, matrixOps := describe(task)
		c := costs[name]
		costs[name] = cost{c.steps + 1, c.time + shortest[i], c.matrixOps + matrixOps}
		total += shortest[i]
	}
	fmt.Printf("%d runs: median %v, shortest %v; kernels %v\n", len(runs), runs[len(runs)/2], runs[0], total)
	fmt.Printf("%9s %6s %5s %7s  %s\n", "ms", "share", "steps", "GFLOP/s", "kernel")
	for _, name := range slices.SortedFunc(maps.Keys(costs), func(x, y string) int { return cmp.Compare(costs[y].time, costs[x].time) }) {
		c := costs[name]
		fmt.Printf("%9.3f %5.1f%% %5d %7.0f  %s\n", c.time.Seconds()*1e3, 100*float64(c.time)/float64(total), c.steps, c.matrixOps/float64(c.time), name)
	}
}

func describe(task *backend.Task) (name string, matrixOps float64) {
	k := task.Kernel
	if k.Anchor == nil {
		return fmt.Sprintf("%s over %v", task.Launch.Name, k.Expr.Space), 0
	}
	return fmt.Sprintf("%s %v to %v", task.Launch.Name, k.Operands[0].Shape, k.Anchor.Shape), k.Anchor.MatrixOps()
}
