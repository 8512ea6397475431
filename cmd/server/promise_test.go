package main

import (
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tensord/tensord/internal/testing/promise"
)

func TestPromiseOfCommandsAndFlags(t *testing.T) {
	var lines []string
	var visit func(*cobra.Command)
	visit = func(command *cobra.Command) {
		lines = append(lines, command.CommandPath())
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			line := command.CommandPath() + " --" + flag.Name
			if flag.NoOptDefVal == "" {
				line += " VALUE"
			}
			lines = append(lines, line)
		})
		for _, inner := range command.Commands() {
			visit(inner)
		}
	}
	visit(newRootCommand())
	promise.Check(t, "testdata/flags.txt", lines)
}
