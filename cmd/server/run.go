package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tensord/tensord/tensor"
)

func newRunCommand() *cobra.Command {
	var model modelFile
	var folder string
	command := &cobra.Command{
		Use:     "run MODEL --input NAME=FILE...",
		Short:   "Run a model once, without a server",
		Long:    "Runs a model once, and writes each output to DIR/OUTPUT.npy.",
		Example: "  tensord run classifier.onnx --input x=image.npy --out results",
	}
	model.registerInputs(command.Flags())
	command.Flags().StringVar(&folder, "out", ".", "`DIR` for the outputs")
	return model.command(command, func(command *cobra.Command) error {
		inputs, err := model.readInputs()
		if err != nil {
			return err
		}
		done := showProgress(command, "compiling and running")
		result, err := model.engine.Infer(command.Context(), model.inference(inputs))
		done()
		if err != nil {
			return err
		}
		if err := os.MkdirAll(folder, 0o777); err != nil {
			return err
		}
		fmt.Fprintln(command.OutOrStdout(), "ran", describeDecision(&result.Report))
		taken := map[string]bool{}
		for _, out := range result.Outputs {
			path := filepath.Join(folder, outputFileName(out.Name, taken))
			if err := writeNPY(path, out.Tensor); err != nil {
				return err
			}
			note := ""
			if out.DType == tensor.BFloat16 {
				note = ", written as float32 since npy has no bfloat16"
			}
			fmt.Fprintf(command.OutOrStdout(), "%s: %v %v%s\n", path, out.DType, out.Shape, note)
		}
		return nil
	})
}

// outputFileName makes a file's name of an output's, which may be any text. Two never get the same one, in any letter case.
func outputFileName(output string, taken map[string]bool) string {
	plain := strings.Map(func(c rune) rune {
		if c < ' ' || c >= 0x7f && c < 0xa0 || c == '/' || c == '\\' {
			return '_'
		}
		return c
	}, fmt.Sprintf("%.60s", output))
	name := plain + ".npy"
	for n := 2; taken[strings.ToLower(name)]; n++ {
		name = fmt.Sprintf("%s_%d.npy", plain, n)
	}
	taken[strings.ToLower(name)] = true
	return name
}

func writeNPY(path string, t *tensor.Tensor) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(tensor.Write(file, tensor.NPY, t), file.Close())
}
