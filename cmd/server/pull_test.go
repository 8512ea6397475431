package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tensord/tensord/internal/testing/hubtest"
)

func TestPull(t *testing.T) {
	h := hubtest.New(t)
	h.Put("acme/tiny", map[string]string{"model.onnx": "graph"})
	pull := func(id string) (out, warning string, status int) {
		var stdout, stderr strings.Builder
		command := newRootCommand()
		command.SetArgs([]string{"pull", id})
		command.SetOut(&stdout)
		command.SetErr(&stderr)
		status = exitStatus(command.ExecuteContext(t.Context()))
		return strings.TrimSpace(stdout.String()), stderr.String(), status
	}
	folder, warning, _ := pull("acme/tiny")
	if got, err := os.ReadFile(filepath.Join(folder, "model.onnx")); string(got) != "graph" || warning != "" {
		t.Errorf("got %q, %v and the warning %q", got, err, warning)
	}
	for id, want := range map[string]int{"acme/none": exitFailed, "./folder": exitUsage} {
		if _, _, status := pull(id); status != want {
			t.Errorf("%s exits with %d, want %d", id, status, want)
		}
	}
	h.Close()
	if cached, warning, _ := pull("acme/tiny"); cached != folder || !strings.Contains(warning, "cannot be reached") {
		t.Errorf("without a network: %q, and the warning %q", cached, warning)
	}
}
