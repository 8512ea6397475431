package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tensord/tensord/internal/engine"
)

// The exit statuses. Scripts rely on them.
const (
	exitFailed = 1
	exitUsage  = 2
	exitNoGPU  = 3
)

// usageError is a fault in the command line, or in a variable that stands for a flag.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

var errNeedsGPU = errors.New("--strict needs a GPU")

func exitStatus(err error) int {
	_, refused := errors.AsType[*engine.Refusal](err)
	switch _, usage := errors.AsType[usageError](err); {
	case err == nil:
		return 0
	case usage:
		return exitUsage
	case refused || errors.Is(err, errNeedsGPU):
		return exitNoGPU
	}
	return exitFailed
}

// markUsageErrors makes a usageError of all that goes wrong before a command's own work begins.
func markUsageErrors(command *cobra.Command) {
	mark := func(command *cobra.Command, err error) error {
		if err == nil {
			return nil
		}
		return usagef("%w; see %s --help", err, command.CommandPath())
	}
	command.SetFlagErrorFunc(mark)
	check := command.Args
	if command.HasSubCommands() {
		check = refuseUnknownCommand
		command.RunE = func(command *cobra.Command, _ []string) error { return command.Help() }
	}
	command.Args = func(command *cobra.Command, args []string) error { return mark(command, check(command, args)) }
	for _, sub := range command.Commands() {
		markUsageErrors(sub)
	}
}

func refuseUnknownCommand(command *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	command.SuggestionsMinimumDistance = 2
	if near := command.SuggestionsFor(args[0]); len(near) > 0 {
		return fmt.Errorf("there is no command %q, but there is %q", args[0], near[0])
	}
	return fmt.Errorf("there is no command %q", args[0])
}
