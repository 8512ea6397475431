package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const sectionKey = "section"

// inSection has help show the flags that register adds under a title. Those named max-* go under "Limits".
func inSection(flags *pflag.FlagSet, title string, register func(*pflag.FlagSet)) {
	added := pflag.NewFlagSet(title, pflag.ContinueOnError)
	added.SortFlags = false
	register(added)
	added.VisitAll(func(flag *pflag.Flag) {
		flag.Annotations = map[string][]string{sectionKey: {title}}
		if strings.HasPrefix(flag.Name, "max-") {
			flag.Annotations[sectionKey][0] = "Limits"
		}
		flags.AddFlag(flag)
	})
}

// sectionOrder starts with the flags that have no section.
var sectionOrder = []string{"Flags", "Computing", "Tensors", "Models", "Access", "Limits", "Events", "Shutdown and log"}

func flagSections(flags *pflag.FlagSet) string {
	var sections []string
	for _, title := range sectionOrder {
		members := pflag.NewFlagSet(title, pflag.ContinueOnError)
		members.SortFlags = false
		flags.VisitAll(func(flag *pflag.Flag) {
			if section := flag.Annotations[sectionKey]; slices.Contains(section, title) || section == nil && title == sectionOrder[0] {
				members.AddFlag(flag)
			}
		})
		if members.HasAvailableFlags() {
			sections = append(sections, fmt.Sprintf("\n%s:\n%s", title, members.FlagUsagesWrapped(120)))
		}
	}
	return strings.Join(sections, "")
}

func printUsage(command *cobra.Command) error {
	text := "Usage:\n  " + command.UseLine() + "\n"
	if command.HasAvailableSubCommands() {
		text = "Usage:\n  " + command.CommandPath() + " COMMAND\n\nCommands:\n"
		for _, sub := range command.Commands() {
			if sub.IsAvailableCommand() {
				text += fmt.Sprintf("  %-14s%s\n", sub.Name(), sub.Short)
			}
		}
	}
	if command.HasExample() {
		text += "\nExamples:\n" + command.Example + "\n"
	}
	_, err := fmt.Fprint(command.OutOrStderr(), text, flagSections(command.Flags()))
	return err
}
