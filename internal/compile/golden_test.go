package compile_test

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/cpu"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/onnx"
	"github.com/tensord/tensord/internal/testing/onnxtest"
	"github.com/tensord/tensord/plan"
)

var update = flag.Bool("update", false, "rewrite the golden summaries in testdata")

// TestGoldenSummaries pins what each shared model's plan does, so that a lost fusion shows as a difference.
func TestGoldenSummaries(t *testing.T) {
	shared := os.Getenv("TENSORD_SHARED")
	if shared == "" {
		t.Skip("needs TENSORD_SHARED, the folder with models/")
	}
	// Weights are packed for an instruction set, and this one every machine has.
	host, err := cpu.New(cpu.Options{Threads: 2, ISA: "go"})
	if err != nil {
		t.Fatal(err)
	}
	defer host.Close()
	folders := onnxtest.Cases(filepath.Join(shared, "models"))
	if len(folders) == 0 {
		t.Fatalf("%s has no models", shared)
	}
	for _, folder := range folders {
		name := filepath.Base(folder)
		t.Run(name, func(t *testing.T) {
			g := traceModel(t, folder)
			got := summarise(t, "cpu", g, host.Target(), backend.Exact) + summarise(t, "sm_90", g, hopper(t), backend.FP16)
			path := filepath.Join("testdata", name+".golden")
			if *update {
				if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			want, err := os.ReadFile(path)
			if err != nil || got != string(want) {
				t.Errorf("the plans have changed (%v); if that is meant, run with -update\ngot:\n%s\nwant:\n%s", err, got, want)
			}
		})
	}
}

// traceModel returns a model's graph at the shapes of its first test data set.
func traceModel(t *testing.T, folder string) *ir.Graph {
	m, err := onnx.Open(filepath.Join(folder, "model.onnx"), onnx.Options{})
	if err != nil {
		t.Fatal(err)
	}
	tensors, err := onnxtest.ReadTensors(filepath.Join(folder, "test_data_set_0"), "input", len(m.Inputs))
	if err != nil {
		t.Fatal(err)
	}
	return buildAll(t, func(b tracer) []*ir.Value {
		var inputs []*ir.Value
		for _, in := range tensors {
			inputs = append(inputs, b.Input(in.DType, in.Shape))
		}
		return onnxtest.Trace(m)(b.Builder, inputs)
	})
}

var firstWord = regexp.MustCompile(`^[a-zA-Z]+(_sm\d+)?`).FindString

func familyOf(task *backend.Task) string {
	switch {
	case task.Kernel.Anchor != nil:
		return firstWord(task.Launch.Name)
	case task.Kernel.Expr.RowAxes > 0:
		return "rows"
	default:
		return "map"
	}
}

func summarise(t *testing.T, title string, g *ir.Graph, target backend.Target, precision backend.Precision) string {
	program, err := compile.Compile(t.Context(), g, target, compile.Options{Precision: precision})
	if err != nil {
		t.Fatal(err)
	}
	families := map[string]int{}
	for i, step := range program.Plan.Steps {
		launch, ok := step.(plan.KernelLaunch)
		if !ok {
			continue
		}
		families[familyOf(program.Tasks[i])]++
		if readsOnlyWeights(launch) {
			t.Errorf("%s: step %d, %s, computes from weights alone in each run", title, i, launch.FunctionName)
		}
	}
	weightBytes := 0
	for _, w := range program.Weights {
		weightBytes += w.Graph.Outputs[0].Bytes()
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%s, %s: %d bytes of weights\n", title, precision, weightBytes)
	for _, family := range slices.Sorted(maps.Keys(families)) {
		fmt.Fprintf(&text, "  %3d %s\n", families[family], family)
	}
	return text.String()
}

func readsOnlyWeights(launch plan.KernelLaunch) bool {
	return len(launch.Reads) > 0 && !slices.ContainsFunc(launch.Reads, func(r plan.Region) bool { return r.Space != plan.Weight })
}
