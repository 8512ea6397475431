package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tensord/tensord/internal/hub"
	"github.com/tensord/tensord/internal/transformer"
)

func newPullCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "pull OWNER/NAME[@REVISION]...",
		Short: "Download models from the Hugging Face Hub",
		Long: "Downloads what serving a model needs into the Hub's usual cache, and prints its folder.\n" +
			"It honours HF_TOKEN, HF_ENDPOINT, HF_HOME and HF_HUB_OFFLINE.",
		Example: "  tensord pull sentence-transformers/all-MiniLM-L6-v2",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(command *cobra.Command, ids []string) error {
			for _, id := range ids {
				if err := pull(command, id); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

// newHub returns the client through which every command downloads.
func newHub() *hub.Client {
	client := hub.FromEnv()
	client.Builds = transformer.Builds
	return client
}

func pull(command *cobra.Command, id string) error {
	if !hub.IsID(id) {
		return usagef("%q is not a model's id, which is OWNER/NAME or OWNER/NAME@REVISION", id)
	}
	client, line := newHub(), newProgress(command).line()
	client.Progress = func(p hub.Progress) {
		line.show(fmt.Sprintf("%d of %d MB of %s", p.Done/1e6, p.Total/1e6, p.Repo), p.Elapsed)
	}
	repo, err := client.Pull(command.Context(), id)
	line.erase()
	if err != nil {
		return err
	}
	if repo.Stale != nil {
		fmt.Fprintf(command.ErrOrStderr(), "tensord: %v; this is the cached %s\n", repo.Stale, id)
	}
	_, err = fmt.Fprintln(command.OutOrStdout(), repo.Dir)
	return err
}
