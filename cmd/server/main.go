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
		os.Exit(exitStatus(err))
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "tensord",
		Short: "Named tensors, chained operations and ONNX models on a GPU, over HTTP",
		Long: "tensord keeps named tensors on a GPU between HTTP calls, and runs operations and models on them.\n\n" +
			"Every flag is also an environment variable: --memory-limit is TENSORD_MEMORY_LIMIT.\n" +
			"The exit status is 0 for success, 1 for a failure, 2 for a wrong command line, and 3 where --strict rules out the CPU.",
		Example:           "  tensord doctor\n  tensord serve --models ./models\n  source <(tensord completion bash)",
		Version:           version(),
		SilenceUsage:      true,
		SilenceErrors:     true,
		PersistentPreRunE: func(command *cobra.Command, _ []string) error { return flagsFromEnvironment(command.Flags()) },
	}
	root.SetUsageFunc(printUsage)
	root.AddCommand(
		newServeCommand(),
		newDoctorCommand(),
		newHealthCommand(),
		newTritonCommand(),
		newPullCommand(),
		newRunCommand(),
		newPlanCommand(),
		newBenchCommand(),
		newEventsCommand(),
		newVersionCommand(),
	)
	markUsageErrors(root)
	addCompletions(root)
	return root
}
