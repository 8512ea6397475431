package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tensord/tensord/cuda"
)

func eachCommand(command *cobra.Command, visit func(*cobra.Command)) {
	visit(command)
	for _, sub := range command.Commands() {
		eachCommand(sub, visit)
	}
}

func TestExitStatuses(t *testing.T) {
	want := map[string]int{
		"": 0, "bench": 0, "version": 0, "completion bash": 0,
		"run missing.onnx --device cpu": exitFailed,
		"serv":                          exitUsage, "bench nothing": exitUsage, "version extra": exitUsage, "run": exitUsage, "serve --stritc": exitUsage,
		"serve --device tpu": exitUsage, "serve --addr 127.0.0.1:0 --tls-key key": exitUsage, "bench matmul --sizes 0": exitUsage,
		"serve --addr 127.0.0.1:0 --cpu-ops rleu": exitUsage, "plan m.onnx --arch 12": exitUsage, "plan m.onnx --after fuze": exitUsage, "events --url ftp://localhost": exitUsage,
	}
	if !cuda.Available() {
		graph := filepath.Join(t.TempDir(), "graph.json")
		if err := os.WriteFile(graph, []byte(`{"steps":[{"op":"arange","attrs":{"stop":3},"outputs":["y"]}]}`), 0o600); err != nil {
			t.Fatal(err)
		}
		for _, line := range []string{"doctor", "serve --addr 127.0.0.1:0", "bench matmul", "run " + graph} {
			want[line+" --strict"] = exitNoGPU
		}
	}
	setOTel(t)
	for line, status := range want {
		if _, err := execute(t, append([]string{}, strings.Fields(line)...)...); exitStatus(err) != status {
			t.Errorf("tensord %s exits with %d, want %d: %v", line, exitStatus(err), status, err)
		}
	}
}

func TestAdviceOnTheCommandLine(t *testing.T) {
	graph := filepath.Join(t.TempDir(), "graph.json")
	if err := os.WriteFile(graph, []byte(`{"steps":[{"op":"neg","inputs":["w"]}],"fetch":["result"]}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := execute(t, "run", graph, "--device", "cpu"); err == nil || !strings.Contains(err.Error(), "w.npy") {
		t.Errorf("a missing tensor gives %v", err)
	}
	if err := os.WriteFile(graph, []byte(`{"steps":[{"op":"cast","inputs":[1],"attrs":{"dtype":"bfloat16"},"outputs":["y"]}]}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if out, err := execute(t, "run", graph, "--device", "cpu", "--out", t.TempDir()); err != nil || !strings.Contains(out, "written as float32") {
		t.Errorf("a bfloat16 output gives %q, %v", out, err)
	}
	t.Setenv("TENSORD_STRICT", "yes")
	if _, err := execute(t, "run", graph); exitStatus(err) != exitUsage || !strings.Contains(err.Error(), "use 1 or true") {
		t.Errorf("TENSORD_STRICT=yes gives %v", err)
	}
}

func TestLookingIntoAPlan(t *testing.T) {
	graph := filepath.Join(t.TempDir(), "graph.json")
	text := `{"inputs":{"x":{"dtype":"float32","shape":[4]}},"steps":[{"op":"neg","inputs":["x"],"outputs":["y"]}],"fetch":["y"]}`
	if err := os.WriteFile(graph, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	if out, err := execute(t, "plan", graph, "--device", "cpu", "--after", "fuse"); err != nil || !strings.Contains(out, "= neg v0  // kernel 0") {
		t.Errorf("--after fuse gives %q, %v", out, err)
	}
	if out, err := execute(t, "bench", "model", graph, "--device", "cpu", "--time", "1ms", "--profile"); err != nil || !strings.Contains(out, " us  kernel_launch") {
		t.Errorf("--profile gives %q, %v", out, err)
	}
}

func TestHelpHasEveryFlagAndExamplesThatParse(t *testing.T) {
	eachCommand(newRootCommand(), func(command *cobra.Command) {
		help, err := execute(t, append(strings.Fields(command.CommandPath())[1:], "--help")...)
		if err != nil || !strings.Contains(help, "Examples:\n  ") {
			t.Errorf("%s: %v\n%s", command.CommandPath(), err, help)
		}
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			if !flag.Hidden && !strings.Contains(help, "--"+flag.Name+" ") {
				t.Errorf("the help of %s lacks --%s", command.CommandPath(), flag.Name)
			}
		})
		for line := range strings.Lines(command.Example) {
			_, arguments, _ := strings.Cut(line, "tensord ")
			if strings.HasPrefix(arguments, "completion") {
				continue // cobra adds that command when it runs
			}
			shown, rest, err := newRootCommand().Find(strings.Fields(arguments))
			err = errors.Join(err, shown.ParseFlags(rest))
			if err == nil {
				err = shown.ValidateArgs(shown.Flags().Args())
			}
			if err != nil {
				t.Errorf("%s: %v", line, err)
			}
		}
	})
}

func TestCompletion(t *testing.T) {
	for line, want := range map[string]string{
		"ser":                "serve\t",
		"serve --memory-l":   "--memory-limit\t",
		"serve --precision=": "exact\ntf32\nfp16\nbf16\n",
		"serve --models=":    fmt.Sprint(":", int(cobra.ShellCompDirectiveFilterDirs)),
		"bench model m":      "onnx\njson\n",
	} {
		if got, err := execute(t, append([]string{cobra.ShellCompRequestCmd}, strings.Fields(line)...)...); err != nil || !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %q, want %q; %v", line, got, want, err)
		}
	}
	eachCommand(newRootCommand(), func(command *cobra.Command) {
		for name, choices := range flagChoices {
			for _, choice := range choices {
				if flag := command.Flags().Lookup(name); flag != nil && flag.Value.Set(choice) != nil {
					t.Errorf("%s offers --%s %s, and refuses it", command.CommandPath(), name, choice)
				}
			}
		}
	})
}

func TestProgressShowsOnlyLongWork(t *testing.T) {
	for _, c := range []struct {
		terminal bool
		takes    time.Duration
		want     string
	}{
		{true, 900 * time.Millisecond, ""},
		{true, 2500 * time.Millisecond, "\r\x1b[Kloading, 1s\r\x1b[Kloading, 2s\r\x1b[K"},
		{false, 4 * time.Second, ""},
		{false, 11 * time.Second, "tensord: loading, 5s\ntensord: loading, 10s\n"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var out strings.Builder
			done := progress{&out, c.terminal}.show("loading")
			time.Sleep(c.takes)
			done()
			done()
			time.Sleep(time.Minute)
			if out.String() != c.want {
				t.Errorf("%v: got %q, want %q", c.takes, &out, c.want)
			}
		})
	}
}
