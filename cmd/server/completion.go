package main

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// flagChoices are the values that a shell offers, by the flag's name.
var flagChoices = map[string][]string{
	"device":             {"auto", "cpu", "cuda", "cuda:0"},
	"precision":          {"exact", "tf32", "fp16", "bf16"},
	"format":             {"text", "json", "dot"},
	"log-level":          {"debug", "info", "warn", "error"},
	"severity":           {"info", "warning", "critical"},
	"model-control-mode": {"none", "explicit", "poll"},
}

// addCompletions tells shells what each argument and flag takes, which a flag's placeholder says for files and folders.
func addCompletions(command *cobra.Command) {
	command.ValidArgsFunction = cobra.NoFileCompletions
	if strings.Contains(command.Use, "MODEL") {
		command.ValidArgsFunction = cobra.FixedCompletions([]string{"onnx", "json"}, cobra.ShellCompDirectiveFilterFileExt)
	}
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		directive := cobra.ShellCompDirectiveNoFileComp
		switch placeholder, _ := pflag.UnquoteUsage(flag); placeholder {
		case "", "FILE", "PATH", "NAME=FILE":
			return
		case "DIR":
			directive = cobra.ShellCompDirectiveFilterDirs
		}
		_ = command.RegisterFlagCompletionFunc(flag.Name, cobra.FixedCompletions(flagChoices[flag.Name], directive)) // it fails only for a second time
	})
	for _, sub := range command.Commands() {
		addCompletions(sub)
	}
}
