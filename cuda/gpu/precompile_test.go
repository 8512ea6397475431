package gpu_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tensord/tensord/cuda/gpu"
	"github.com/tensord/tensord/cuda/internal/codegen"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/cpu"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// recordingGPU is a Hopper GPU that runs nothing, and notes the sources that a real one would have compiled.
type recordingGPU struct {
	backend.Backend
	sources sync.Map
}

func (*recordingGPU) Device() backend.Device { return backend.Device{ID: "cuda:0", GPU: true} }

func (*recordingGPU) Target() backend.Target {
	return codegen.NewTarget("cuda:0", 90, 132, func() bool { return false })
}

func (l *recordingGPU) Load(_ context.Context, p *backend.Program) (backend.Executable, error) {
	l.Precompile(p)
	return idle{}, nil
}

func (l *recordingGPU) Precompile(p *backend.Program) {
	for _, kernel := range generated(p) {
		l.sources.Store(kernel.Generated, true)
		if kernel.Variants != nil {
			for _, variant := range kernel.Variants() {
				l.sources.Store(variant.Impl.(*codegen.Code).Generated, true)
			}
		}
	}
}

type idle struct{}

func (idle) Run(context.Context, *backend.Run) error { return nil }
func (idle) Close()                                  {}

func generated(p *backend.Program) (kernels []*codegen.Code) {
	for _, task := range p.Tasks {
		if task != nil {
			kernels = append(kernels, task.Launch.Impl.(*codegen.Code))
		}
	}
	return kernels
}

// encoder embeds tokens, passes them through a dense layer between norms, and takes their masked mean.
func encoder() *engine.Model {
	const width, positions = 384, 512
	weight := func(shape ...int) *ir.Constant { return ir.NewWeight(tensor.New(tensor.Float32, shape)) }
	words, places, scale, dense, bias := weight(100, width), weight(positions, width), weight(width), weight(width, width), weight(width)
	port := func(name string) engine.Port {
		return engine.Port{Name: name, DType: tensor.Int64, Shape: []int{-1, -1}, Symbols: []string{"batch", "sequence"}}
	}
	return &engine.Model{
		Name: "encoder", Inputs: []engine.Port{port("ids"), port("mask")}, Outputs: []engine.Port{{Name: "y"}},
		Trace: func(_ context.Context, b *ir.Builder, in []*ir.Value) []*ir.Value {
			norm := func(x *ir.Value) *ir.Value { return b.Mul(b.Standardize(x, []int{2}, 1e-5), b.Weight(scale)) }
			x := norm(b.Add(b.Gather(b.Weight(words), in[0], 0), b.Slice(b.Weight(places), 0, 0, in[0].Shape[1], 1)))
			x = norm(b.Add(x, b.Relu(b.Add(b.MatMul(x, b.Weight(dense)), b.Weight(bias)))))
			mask := b.Unsqueeze(b.Cast(in[1], tensor.Float32), 2)
			return []*ir.Value{b.Div(b.Reduce(ir.Sum, b.Mul(x, mask), []int{1}, false), b.Reduce(ir.Sum, mask, []int{1}, false))}
		},
	}
}

func TestOneAnswerHasTheKernelsOfAllOtherShapesBuilt(t *testing.T) {
	model := encoder()
	at := func(shape ...int) *engine.Inference {
		tokens := engine.Operand{Tensor: tensor.New(tensor.Int64, shape)}
		return &engine.Inference{Model: model, Inputs: []engine.Input{{Name: "ids", Operand: tokens}, {Name: "mask", Operand: tokens}}}
	}
	open := func() backend.Backend {
		b, err := cpu.New(cpu.Options{})
		if err != nil {
			t.Fatal(err)
		}
		return b
	}
	for _, first := range []tensor.Shape{{1, 128}, {1, 1}, {5, 7}, {32, 512}} {
		device := &recordingGPU{Backend: open()}
		e, err := engine.New(engine.Config{
			CPU: open(), Placement: engine.Placement{Strict: true}, Precision: backend.FP16, Precompile: true,
			OpenGPUs: func() ([]backend.Backend, error) { return []backend.Backend{device}, nil },
		})
		if err != nil {
			t.Fatal(err)
		}
		defer e.Close()
		if _, err := e.Infer(t.Context(), at(first...)); err != nil {
			t.Fatal(err)
		}
		for _, batch := range []int{1, 2, 3, 32, 64} {
			for _, length := range []int{1, 2, 7, 128, 383, 384, 512} {
				planned, err := e.PlanInference(t.Context(), at(batch, length), 0)
				if err != nil {
					t.Fatal(err)
				}
				for _, kernel := range generated(planned.Program) {
					what := fmt.Sprintf("after %v, this kernel of [%d,%d] is built:\n%s", first, batch, length, kernel.Generated)
					eventually(t, what, func() bool { _, built := device.sources.Load(kernel.Generated); return built })
				}
			}
		}
	}
}

func TestAPrecompiledProgramLoadsFromTheCache(t *testing.T) {
	folder := t.TempDir()
	device, _ := emulatedGPU(t, gpu.Options{CacheDir: folder})
	g, err := ir.Build(func(b *ir.Builder) []*ir.Value {
		return []*ir.Value{b.Relu(b.Input(tensor.Float32, tensor.Shape{5}))}
	})
	if err != nil {
		t.Fatal(err)
	}
	program, err := compile.Compile(t.Context(), g, device.Target(), compile.Options{})
	if err != nil {
		t.Fatal(err)
	}
	device.(backend.Precompiler).Precompile(program)
	eventually(t, "the kernel is in the cache", func() bool {
		files, _ := os.ReadDir(folder)
		return slices.ContainsFunc(files, func(f os.DirEntry) bool { return !strings.HasPrefix(f.Name(), "partial") })
	})
	executable, err := device.Load(t.Context(), program)
	if err != nil {
		t.Fatal(err)
	}
	executable.Close()
	if files, _ := os.ReadDir(folder); len(files) != 1 {
		t.Errorf("the cache holds %v for one kernel", files)
	}
}
