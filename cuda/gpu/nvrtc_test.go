package gpu_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/tensord/tensord/cuda/internal/codegen"
	"github.com/tensord/tensord/cuda/internal/driver"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/testing/backendtest"
	"github.com/tensord/tensord/tensor"
)

// oldestArch and newestArch bound the architectures of the kernel files that not all GPUs run.
var (
	oldestArch = map[string]int{"gemm_sm80.cu": 80, "flash_sm80.cu": 80, "skinny.cu": 80, "strip.cuh": 80, "strip_quantized.cuh": 80, "warp_rows.cuh": 80, "paged_sm80.cu": 80,
		"flash_sm90.cu": 90, "gemm_sm90.cu": 90, "gemm_sm90_producer.cuh": 90, "hopper.cuh": 90}
	newestArch = map[string]int{"flash_sm90.cu": 90, "gemm_sm90.cu": 90, "gemm_sm90_producer.cuh": 90, "hopper.cuh": 90}
)

// TestKernelsCompile needs NVRTC and no GPU. For sm_90a it compiles the kernels of all
// cases, and for other architectures one of each file and a seeded sample of the rest.
// An NVRTC that is too old for Hopper's kernels gets the sample for sm_90a too.
func TestKernelsCompile(t *testing.T) {
	if testing.Short() {
		t.Skip("takes minutes")
	}
	nvrtc, err := driver.OpenNVRTC(nil, 0)
	if err != nil && os.Getenv(driver.PathVariable) == "" {
		t.Skipf("needs NVRTC, whose folder %s can name", driver.PathVariable)
	} else if err != nil {
		t.Fatal(err)
	}
	graphs := []*ir.Graph{foldedNorm(t)}
	for _, c := range slices.Concat(backendtest.Cases(), backendtest.HalfCases()) {
		g, _ := c.Build()
		graphs = append(graphs, g)
	}
	graphs = append(graphs, decoderProducts(t, 3))
	mostShared, _ := named(backendtest.Cases(), "^reduce/several wide")[0].Build() // sm_90a's assembler would not refuse it
	for _, arch := range []int{75, 80, 90, 120} {
		t.Run(fmt.Sprint("sm_", arch), func(t *testing.T) {
			kernels := kernelsOf(t, graphs, arch, nvrtc.Number)
			filesOf := arch
			if arch == 90 && nvrtc.Number < 12010 {
				filesOf = 89
			}
			chosen := oneOfEachFile(t, kernels, filesOf)
			for _, i := range rand.New(rand.NewPCG(uint64(arch), 0)).Perm(len(kernels))[:12] {
				chosen = append(chosen, kernels[i])
			}
			chosen = append(chosen, kernelsOf(t, []*ir.Graph{mostShared}, arch, nvrtc.Number)...)
			sample := len(chosen)
			if filesOf == 90 {
				chosen = append(chosen, kernels...)
			}
			var compiling errgroup.Group
			compiling.SetLimit(runtime.GOMAXPROCS(0))
			for i, kernel := range chosen {
				compiling.Go(func() error {
					// Beyond the sample, the optimiser takes much of the time and finds no error of ours.
					if i >= sample && nvrtc.Number >= 12090 {
						if _, err := nvrtc.Compile(kernel.Source(), arch, append(slices.Clip(codegen.Options), "--Ofast-compile=mid")...); err == nil {
							return nil
						}
					}
					if _, err := nvrtc.Compile(kernel.Source(), arch, codegen.Options...); err != nil {
						return fmt.Errorf("%w\n%s", err, kernel.Generated)
					}
					return nil
				})
			}
			if err := compiling.Wait(); err != nil {
				t.Fatal(err)
			}
			t.Logf("%d compilations, of %d kernels", len(chosen), len(kernels))
		})
	}
}

// kernelsOf returns the distinct kernels that the graphs take without cuBLASLt, in a fixed order.
func kernelsOf(t *testing.T, graphs []*ir.Graph, arch, compiler int) (kernels []*codegen.Code) {
	target, bySource := codegen.NewTarget("cuda:0", arch, 132, func() bool { return false }).WithCompiler(compiler), map[string]*codegen.Code{}
	for _, g := range graphs {
		program, err := compile.Compile(t.Context(), g, target, compile.Options{})
		if err != nil {
			t.Fatal(err)
		}
		for _, task := range program.Tasks {
			if task == nil {
				continue
			}
			if kernel, ok := task.Launch.Impl.(*codegen.Code); ok {
				bySource[kernel.Generated] = kernel
			}
		}
	}
	for _, source := range slices.Sorted(maps.Keys(bySource)) {
		kernels = append(kernels, bySource[source])
	}
	return append(kernels, codegen.CopyBlocks().Impl.(*codegen.Code)) // the backend's own, which is in no plan
}

func oneOfEachFile(t *testing.T, kernels []*codegen.Code, arch int) (chosen []*codegen.Code) {
	files, err := os.ReadDir("../internal/codegen/kernels")
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range files {
		name := file.Name()
		if newest, bounded := newestArch[name]; arch < oldestArch[name] || bounded && arch > newest {
			continue
		}
		at := slices.IndexFunc(kernels, func(k *codegen.Code) bool { return strings.Contains(k.Generated, "#include "+name+"\n") })
		if at < 0 {
			t.Errorf("no case uses %s", name)
		} else if !slices.Contains(chosen, kernels[at]) {
			chosen = append(chosen, kernels[at])
		}
	}
	return chosen
}

func TestCompileErrorsComeBeforeWarnings(t *testing.T) {
	nvrtc, err := driver.OpenNVRTC(nil, 0)
	if err != nil {
		t.Skipf("needs NVRTC, whose folder %s can name", driver.PathVariable)
	}
	_, err = nvrtc.Compile(`__global__ void k() {`+strings.Repeat("\n{ int unused; }", 100)+`asm volatile("no.such.instruction;"); }`, 80)
	if first, _, _ := strings.Cut(fmt.Sprint(err), "\n"); !strings.Contains(first, "ptxas") || !strings.Contains(first, "error") {
		t.Errorf("got %.300v", err)
	}
}

// foldedNorm returns a product with the epilogue that foldnorms gives it, which no case reaches at its own precision.
func foldedNorm(t *testing.T) *ir.Graph {
	g, err := ir.Build(func(b *ir.Builder) []*ir.Value {
		x, weights := b.Input(tensor.Float16, tensor.Shape{9, 64}), b.Weight(ir.NewWeight(tensor.New(tensor.Float16, tensor.Shape{64, 64})))
		scale := b.RowStat(b.Moments(x), ir.RowStatAttr{NormAttr: ir.NormAttr{Epsilon: 1e-5, Centered: true}})
		y := b.Cast(b.Mul(b.Widen(b.MatMul(x, weights)), b.Unsqueeze(scale, 1)), tensor.Float16)
		return []*ir.Value{y, b.Moments(y)}
	})
	if err != nil {
		t.Fatal(err)
	}
	return g
}
