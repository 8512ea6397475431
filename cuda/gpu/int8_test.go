package gpu_test

import (
	"strings"
	"testing"

	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/testing/backendtest"
	"github.com/tensord/tensord/tensor"
)

func TestIntegerProducts(t *testing.T) {
	runEach(t, named(backendtest.Cases(), "^(int matmul|int conv|qdq)"), 14, "")
}

func TestIntegerProductsTakeTensorCores(t *testing.T) {
	for _, c := range named(backendtest.Cases(), "^(int matmul|qdq)") {
		g, _ := c.Build()
		names, program := kernelNames(t, g, plannedFor(89), compile.Options{})
		if !strings.Contains(strings.Join(names, " "), "_int8") {
			t.Errorf("%s runs as %v", c.Name, names)
		}
		for _, task := range program.Tasks {
			if task != nil && task.Kernel.Anchor != nil && task.Kernel.Anchor.DType == tensor.Float64 {
				t.Errorf("%s has %s in float64", c.Name, task.Launch.Name)
			}
		}
	}
}
