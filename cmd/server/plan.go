package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tensord/tensord/cuda/gpu"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/plan"
)

var planFormats = map[string]func(io.Writer, *plan.Plan) error{
	"text": func(w io.Writer, p *plan.Plan) error { _, err := io.WriteString(w, p.String()); return err },
	"dot":  func(w io.Writer, p *plan.Plan) error { _, err := io.WriteString(w, p.DOT()); return err },
	"json": func(w io.Writer, p *plan.Plan) error { return json.NewEncoder(w).Encode(p) },
}

func newPlanCommand() *cobra.Command {
	var model modelFile
	var arch int
	var after string
	format := "text"
	command := &cobra.Command{
		Use:     "plan MODEL",
		Short:   "Print the plan of a model",
		Long:    "Prints the steps that a run of the model takes, and runs nothing.",
		Example: "  tensord plan bert.onnx --shape input_ids=1,128 --arch 90 --precision fp16",
	}
	flags := command.Flags()
	model.registerShapes(flags)
	model.registerInputs(flags)
	flags.Var(checkedFlag[int]{target: &arch, typeName: "int", parse: func(text string) (int, error) {
		if number, err := strconv.Atoi(strings.TrimPrefix(text, "sm_")); err == nil && number > 0 {
			_, err = gpu.TargetFor(number)
			return number, err
		}
		return 0, errors.New("expected a compute capability such as 90")
	}}, "arch", "plan for a GPU of this compute capability, such as 90, even where there is none")
	flags.Var(checkedFlag[string]{target: &format, typeName: "format", parse: func(text string) (string, error) {
		if planFormats[text] == nil {
			return "", errors.New("expected text, json or dot")
		}
		return text, nil
	}}, "format", "text, json or dot")
	passes := strings.Join(compile.PassNames(), ", ")
	flags.Var(checkedFlag[string]{target: &after, typeName: "pass", parse: func(text string) (string, error) {
		if !slices.Contains(compile.PassNames(), text) {
			return "", errors.New("expected one of " + passes)
		}
		return text, nil
	}}, "after", "print the graph as this pass leaves it, and not the plan: "+passes)
	flags.BoolVar(&model.compiles, "compile", false, "also build the plan's kernels into the cache")
	return model.command(command, func(command *cobra.Command) error {
		ctx := command.Context()
		inference, err := model.sample(ctx, model.packed)
		if err != nil {
			return err
		}
		done := showProgress(command, "compiling")
		planned, err := model.engine.PlanInference(ctx, inference, arch)
		switch {
		case err != nil || !model.compiles:
		case arch != 0:
			err = gpu.Precompile(ctx, planned.Program, arch, model.gpuOptions())
		default:
			err = model.engine.Warm(ctx, inference)
		}
		done()
		if err != nil {
			return err
		}
		if planned.Reason != "" {
			fmt.Fprintln(command.ErrOrStderr(), "tensord: planned", describeDecision(&planned.Report))
		}
		if planned.Partial {
			fmt.Fprintln(command.ErrOrStderr(), "tensord: this is the first of several plans; the others depend on what it computes")
		}
		if after != "" {
			return printAfter(ctx, command.OutOrStdout(), planned, after)
		}
		return planFormats[format](command.OutOrStdout(), planned.Plan)
	})
}

func printAfter(ctx context.Context, w io.Writer, planned *engine.Planned, pass string) error {
	if planned.After == nil {
		return errors.New("the model computes nothing, so no pass runs")
	}
	text, err := planned.After(ctx, pass)
	if err != nil {
		return err
	}
	_, err = io.WriteString(w, text)
	return err
}
