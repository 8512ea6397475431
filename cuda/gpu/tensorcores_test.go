package gpu_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tensord/tensord/cuda"
	"github.com/tensord/tensord/cuda/gpu"
	"github.com/tensord/tensord/cuda/internal/codegen"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/testing/backendtest"
	"github.com/tensord/tensord/tensor"
)

// retargeted is a device whose programs are compiled for another target.
type retargeted struct {
	backend.Backend
	target backend.Target
}

func (r retargeted) Target() backend.Target { return r.target }

func hopper(t testing.TB) backend.Backend {
	device := realGPU(t, gpu.Options{})
	if cuda.RuntimeInfo().Devices[0].Major != 9 {
		t.Skip("needs a Hopper GPU")
	}
	return device
}

// crowded returns a device that plans as if it had one multiprocessor, so that small cases take the kernels of large work.
func crowded(device backend.Backend, arch int) backend.Backend {
	return retargeted{device, codegen.NewTarget(device.Device().ID, arch, 1, func() bool { return false })}
}

func named(cases []backendtest.Case, pattern string) []backendtest.Case {
	matches := regexp.MustCompile(pattern).MatchString
	return slices.DeleteFunc(cases, func(c backendtest.Case) bool { return !matches(c.Name) })
}

func TestHalfPrecision(t *testing.T) {
	backendtest.Run(t, realGPU(t, gpu.Options{}), host(), backendtest.HalfCases())
}

func TestKernelsOfLargeWork(t *testing.T) {
	device := realGPU(t, gpu.Options{})
	found := cuda.RuntimeInfo().Devices[0]
	cases := named(slices.Concat(backendtest.Cases(), backendtest.HalfCases()), "^(attention|softmax|layer norm|matmul|conv)")
	backendtest.Run(t, crowded(device, 10*found.Major+found.Minor), host(), cases)
}

// Without Hopper's kernels, products with weights take those of every other GPU.
func TestLayersOfOtherArchitectures(t *testing.T) {
	device, cases := realGPU(t, gpu.Options{}), backendtest.LayerCases(tensor.Float16)
	backendtest.Run(t, crowded(device, 75), host(), cases)
	backendtest.Run(t, retargeted{device, device.Target().(*codegen.Target).WithArch(75)}, host(), cases)
}

func TestFusedAttentionEmulated(t *testing.T) {
	if testing.Short() {
		t.Skip("takes half a minute")
	}
	device, _ := emulatedGPU(t, gpu.Options{})
	backendtest.Run(t, device, host(), named(backendtest.HalfCases(), "^attention/narrow values/float16"))
}

// familyCases holds, by kernel family, the pattern of the LayerCases that it runs.
var familyCases = map[string]string{"gemm_sm90": "^(linear|conv|grouped)", "gemm_sm80": "^(linear|conv|grouped|batched)", "depthwise": "^depthwise"}

// pinned returns a device that uses one configuration. With so few multiprocessors each block takes several tiles.
func pinned(device backend.Backend, arch int, config string) backend.Backend {
	return retargeted{device, codegen.NewTarget(device.Device().ID, arch, 2, func() bool { return false }).WithConfig(config)}
}

func TestEachConfig(t *testing.T) {
	device := hopper(t)
	for family, arch := range map[string]int{"gemm_sm90": 90, "gemm_sm80": 80, "depthwise": 90} {
		for _, config := range codegen.Configs(family) {
			t.Run(config, func(t *testing.T) {
				t.Parallel()
				cases := backendtest.LayerCases(tensor.Float16)
				if family == "depthwise" { // it needs no tensor cores
					cases = append(cases, backendtest.LayerCases(tensor.Float32)...)
				}
				backendtest.Run(t, pinned(device, arch, config), host(), named(cases, familyCases[family]))
			})
		}
	}
}

// TestFamiliesEmulated gives each small case another configuration. TENSORD_EMULATE_EVERY=1 runs them all.
func TestFamiliesEmulated(t *testing.T) {
	if testing.Short() {
		t.Skip("takes a quarter of a minute")
	}
	device, _ := emulatedGPU(t, gpu.Options{})
	for _, family := range []string{"gemm_sm80", "depthwise"} {
		configs := codegen.Configs(family)
		cases := named(named(backendtest.LayerCases(tensor.Float16), familyCases[family]), "/small ")
		for i, c := range sample(cases, setting("TENSORD_EMULATE_EVERY", 3)) {
			t.Run(configs[i%len(configs)], func(t *testing.T) {
				t.Parallel()
				backendtest.Run(t, pinned(device, 80, configs[i%len(configs)]), host(), []backendtest.Case{c})
			})
		}
	}
}

func TestAVariableHasAGPUPlanAsAnOlderOne(t *testing.T) {
	g, err := layer{64, 1, 64, 64, 1, 1, 1, "bias"}.graph(1)
	if err != nil {
		t.Fatal(err)
	}
	// The emulated GPU is of sm_80, and plans as no newer one.
	for arch, want := range map[string]string{"75": "simt", "90": "gemm_sm80"} {
		t.Setenv("TENSORD_CUDA_ARCH", arch)
		device, _ := emulatedGPU(t, gpu.Options{})
		program, err := compile.Compile(t.Context(), g, device.Target(), compile.Options{})
		if err != nil || !strings.HasPrefix(program.Tasks[0].Launch.Name, want) {
			t.Errorf("as %s: %v\n%v", arch, err, program.Plan)
		}
	}
	t.Setenv("TENSORD_CUDA_ARCH", "ampere")
	if _, err := gpu.Open(gpu.Options{}); err == nil || !strings.Contains(err.Error(), "TENSORD_CUDA_ARCH") {
		t.Errorf("a name for a number gives %v", err)
	}
}
