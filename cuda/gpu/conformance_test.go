package gpu_test

import (
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/tensord/tensord/cuda/gpu"
	"github.com/tensord/tensord/internal/testing/backendtest"
)

// setting reads a number from the environment.
func setting(name string, fallback int) int {
	if n, err := strconv.Atoi(os.Getenv(name)); err == nil {
		return n
	}
	return fallback
}

func TestCases(t *testing.T) { backendtest.RunCases(t, realGPU(t, gpu.Options{}), host()) }

func TestCasesWithoutTheLibrary(t *testing.T) {
	large := slices.DeleteFunc(backendtest.Cases(), func(c backendtest.Case) bool { return !c.Large })
	backendtest.Run(t, realGPU(t, gpu.Options{WithoutLibrary: true}), host(), large)
}

// The seeds can be shared among processes, since compiling takes most of the time.
func TestRandomGraphs(t *testing.T) {
	backendtest.RunRandom(t, realGPU(t, gpu.Options{}), host(), setting("TENSORD_FIRST_SEED", 0), setting("TENSORD_SEEDS", 1000))
}

// sample returns every nth case. The emulator compiles each kernel with g++, so all of them take many minutes.
func sample(cases []backendtest.Case, every int) []backendtest.Case {
	var sampled []backendtest.Case
	for i := 0; i < len(cases); i += every {
		sampled = append(sampled, cases[i])
	}
	return sampled
}

func TestCasesEmulated(t *testing.T) {
	device, _ := emulatedGPU(t, gpu.Options{})
	backendtest.Run(t, device, host(), sample(backendtest.SmallCases(), setting("TENSORD_EMULATE_EVERY", 60)))
}
