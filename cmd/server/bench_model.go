package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/plan"
	"github.com/tensord/tensord/tensor"
)

// modelTimes is what bench model --json prints.
type modelTimes struct {
	Model     string                  `json:"model"`
	Shapes    map[string]tensor.Shape `json:"shapes"`
	Backend   string                  `json:"backend"`
	Reason    string                  `json:"reason,omitempty"`
	Precision string                  `json:"precision"`
	Runs      int                     `json:"runs"`
	Median    float64                 `json:"median_ms"`
	P99       float64                 `json:"p99_ms"`
	Min       float64                 `json:"min_ms"`
	// First includes compiling, and placing the weights.
	First float64 `json:"first_ms"`
	// Finite says that no output holds a NaN or an infinity.
	Finite bool `json:"finite"`

	profiles []engine.Profile
}

func newBenchModelCommand() *cobra.Command {
	var model modelFile
	var asJSON, profile bool
	span := 2 * time.Second
	command := &cobra.Command{
		Use:   "model MODEL",
		Short: "Time one run of a model, with its inputs and outputs on the device",
		Long: "Times a model on the host's clock, from launch to synchronise. Inputs that --input does not give\n" +
			"are made up: normal floats, and ones for other types.",
		Example: "  tensord bench model bert.onnx --shape input_ids=32,128 --precision fp16",
	}
	model.registerShapes(command.Flags())
	model.registerInputs(command.Flags())
	command.Flags().Var(durationFlag(&span), "time", "time to measure for, after a quarter of it to warm up")
	command.Flags().BoolVar(&asJSON, "json", false, "print one line of JSON")
	command.Flags().BoolVar(&profile, "profile", false, "first print the plan, with the time of each step in one more run")
	command.MarkFlagsMutuallyExclusive("json", "profile")
	return model.command(command, func(command *cobra.Command) error {
		done := showProgress(command, "compiling, then timing for %v", span)
		times, report, err := model.measure(command.Context(), span, profile)
		done()
		if err != nil {
			return err
		}
		for _, p := range times.profiles {
			fmt.Fprint(command.OutOrStdout(), plan.Profile{Plan: p.Plan, Timings: p.Steps})
		}
		if !times.Finite && !model.packed { // the filling may hold anything
			fmt.Fprintln(command.ErrOrStderr(), "tensord: an output holds NaN or an infinity; give real data with --input")
		}
		if asJSON {
			return json.NewEncoder(command.OutOrStdout()).Encode(times)
		}
		_, err = fmt.Fprintf(command.OutOrStdout(), "%s %s\nmedian %.3f ms, p99 %.3f ms over %d runs; the first took %.0f ms\n",
			times.Model, describeDecision(report), times.Median, times.P99, times.Runs, times.First)
		return err
	})
}

func (m *modelFile) measure(ctx context.Context, span time.Duration, profile bool) (*modelTimes, *engine.Report, error) {
	times := &modelTimes{Model: m.version.Model.Name, Shapes: map[string]tensor.Shape{}}
	inference, report, err := m.storeInputs(ctx, times.Shapes)
	if err != nil {
		return nil, nil, err
	}
	start := time.Now()
	result, err := m.engine.Infer(ctx, inference)
	if err != nil {
		return nil, nil, err
	}
	times.First, times.Finite = milliseconds(time.Since(start)), !slices.ContainsFunc(result.Outputs, hasNonFinite)

	inference.Resident = true
	var runs []time.Duration
	for _, phase := range []struct {
		least int
		span  time.Duration
	}{{2, span / 4}, {5, span}} {
		runs = runs[:0]
		for end := time.Now().Add(phase.span); len(runs) < phase.least || time.Now().Before(end); {
			start := time.Now()
			result, err = m.engine.Infer(ctx, inference)
			if err != nil {
				return nil, nil, err
			}
			runs = append(runs, time.Since(start))
		}
	}
	if profile {
		inference.Profile = true
		profiled, err := m.engine.Infer(ctx, inference)
		if err != nil {
			return nil, nil, err
		}
		times.profiles = profiled.Profiles
	}
	slices.Sort(runs)
	// Why the inputs are on the CPU says more than that they are.
	result.Reason = cmp.Or(report.Reason, result.Reason)
	times.Backend, times.Reason, times.Precision, times.Runs = result.Executed, result.Reason, string(result.Precision), len(runs)
	times.Min, times.Median, times.P99 = milliseconds(runs[0]), milliseconds(runs[len(runs)/2]), milliseconds(runs[len(runs)*99/100])
	return times, &result.Report, nil
}

// storeInputs puts the inputs on the device, and notes their shapes.
func (m *modelFile) storeInputs(ctx context.Context, shapes map[string]tensor.Shape) (*engine.Inference, engine.Report, error) {
	var report engine.Report
	inference, err := m.sample(ctx, true)
	if err != nil {
		return nil, report, err
	}
	inputs := inference.Inputs
	for i := 0; i < len(inputs) && err == nil; i++ {
		t, name := inputs[i].Tensor, fmt.Sprintf("bench-input-%d", i)
		shapes[inputs[i].Name] = t.Shape
		var put *engine.PutResult
		put, err = m.engine.Put(ctx, engine.Upload{Placement: inference.Placement, Name: name, Stream: t.Stream()})
		if err == nil {
			inputs[i].Operand, report = engine.Operand{Name: name}, put.Report
		}
	}
	return inference, report, err
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func hasNonFinite(out engine.Output) bool {
	for i := range out.Len() {
		if value := out.Float(i); math.IsNaN(value) || math.IsInf(value, 0) {
			return true
		}
	}
	return false
}
