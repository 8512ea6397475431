// Command server is tensord: an inference service that keeps named tensors on a
// GPU between HTTP calls. It is the only place that names a concrete backend.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"
)

func main() {
	if err := newRootCommand().ExecuteContext(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "tensord:", err)
		os.Exit(1)
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "tensord",
		Short: "Named tensors, chained operations and ONNX models on a GPU, over HTTP",
		Long: "tensord keeps named tensors on a GPU between HTTP calls, and runs operations and models on them.\n\n" +
			"Every flag is also an environment variable: --memory-limit is TENSORD_MEMORY_LIMIT.",
		Version:           version(),
		SilenceUsage:      true,
		SilenceErrors:     true,
		PersistentPreRunE: func(command *cobra.Command, _ []string) error { return flagsFromEnvironment(command.Flags()) },
	}
	root.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, command.CommandPath())
	})
	root.AddCommand(
		newServeCommand(),
		newDoctorCommand(),
		newTritonCommand(),
		newRunCommand(),
		newPlanCommand(),
		newBenchCommand(),
		newEventsCommand(),
		newVersionCommand(),
	)
	return root
}
