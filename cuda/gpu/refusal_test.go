package gpu_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/tensord/tensord/cuda/gpu"
	"github.com/tensord/tensord/cuda/internal/fakecuda"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/cpu"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// engineOn starts an engine on a fake's GPUs, with its cuBLASLt. The test fails on a misuse or a leak.
func engineOn(t *testing.T, fake *fakecuda.Fake) *engine.Engine {
	t.Helper()
	processor, err := cpu.New(cpu.Options{})
	if err != nil {
		t.Fatal(err)
	}
	e, err := engine.New(engine.Config{CPU: processor, Placement: engine.Placement{Device: "cuda"}, OpenGPUs: func() ([]backend.Backend, error) {
		return gpu.Open(gpu.Options{LibraryFolders: []string{fake.Folder}})
	}})
	if err == nil {
		err = e.Wait(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := e.Close(); err != nil {
			t.Error(err)
		}
		if misuse, live := fake.Ask("misuse"), fake.Ask("live"); misuse != "" || live != "" {
			t.Errorf("misused: %q; not freed: %q", misuse, live)
		}
	})
	return e
}

func quiet(t *testing.T) {
	before := slog.Default()
	slog.SetDefault(slog.New(slog.DiscardHandler))
	t.Cleanup(func() { slog.SetDefault(before) })
}

// question is a model with its input, and the right answer.
type question struct {
	model   *engine.Model
	x, want *tensor.Tensor
}

// newQuestion fills its input with small whole numbers, so that every kernel gives the same answer.
func newQuestion(t *testing.T, dtype tensor.DType, shape tensor.Shape, trace func(*ir.Builder, *ir.Value) *ir.Value) question {
	q := question{x: tensor.New(dtype, shape), model: &engine.Model{
		Name: "m", Inputs: []engine.Port{{Name: "x", AnyRank: true}}, Outputs: []engine.Port{{Name: "y"}},
		Trace: func(_ context.Context, b *ir.Builder, in []*ir.Value) []*ir.Value {
			return []*ir.Value{trace(b, in[0])}
		},
	}}
	for i := range q.x.Len() {
		q.x.SetFloat(i, float64(i%7%3-1))
	}
	want, err := ir.Interpret([]*tensor.Tensor{q.x}, func(b *ir.Builder, in []*ir.Value) []*ir.Value { return q.model.Trace(t.Context(), b, in) })
	if err != nil {
		t.Fatal(err)
	}
	q.want = want[0]
	return q
}

// ask checks the answer, and returns where it was computed and why.
func (q question) ask(t *testing.T, e *engine.Engine) engine.Decision {
	t.Helper()
	result, err := e.Infer(t.Context(), &engine.Inference{Model: q.model, Inputs: []engine.Input{{Name: "x", Operand: engine.Operand{Tensor: q.x}}}})
	if err != nil {
		t.Fatal(err)
	}
	for i := range q.want.Len() {
		if got := result.Outputs[0].Float(i); got != q.want.Float(i) {
			t.Fatalf("value %d is %v, not %v", i, got, q.want.Float(i))
		}
	}
	return result.Decision
}

func TestEachLibraryCallRefusedInTurn(t *testing.T) {
	quiet(t)
	// The first plan is long enough for a CUDA graph, and the second's product large enough for cuBLASLt.
	small := newQuestion(t, tensor.Float32, tensor.Shape{8, 8}, func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Scan(ir.Sum, b.MatMul(x, x), 1) })
	large := newQuestion(t, tensor.Float32, tensor.Shape{256, 256}, func(b *ir.Builder, x *ir.Value) *ir.Value { return b.MatMul(x, x) })
	for _, c := range []struct {
		question
		asks            int
		executed, calls string
	}{
		{small, 2, "cpu", "nvrtcCreateProgram nvrtcCompileProgram nvrtcGetCUBINSize nvrtcGetCUBIN cuModuleLoadData cuModuleGetFunction cuLaunchKernelEx"},
		{small, 4, "cuda:0", "cuStreamBeginCapture cuStreamEndCapture cuGraphInstantiateWithFlags cuGraphLaunch"},
		{large, 2, "cuda:0", "cublasLtMatmul"},
		{large, 1, "cuda:0", `cublasLtCreate cublasLtMatmulDescCreate cublasLtMatrixLayoutCreate cublasLtMatmulPreferenceCreate
			cublasLtMatmulPreferenceSetAttribute cublasLtMatmulAlgoGetHeuristic`},
	} {
		for call := range strings.FieldsSeq(c.calls) {
			t.Run(call, func(t *testing.T) {
				if testing.Short() && c.asks == 1 {
					t.Skip("takes a second")
				}
				fake := fakecuda.New(t)
				fake.Ask("refuse", call, 6)
				e := engineOn(t, fake)
				for range c.asks {
					if d := c.ask(t, e); d.Executed != c.executed || d.Executed == "cpu" && !strings.Contains(d.Reason, call) {
						t.Fatalf("got %+v", d)
					}
				}
				if tries := fake.Ask("count", call); tries == "0" || c.executed != "cpu" && c.asks > 1 && tries != "1" {
					t.Errorf("it was tried %s times", tries)
				}
			})
		}
	}
}

func TestARefusedFamilyGivesWayToTheNext(t *testing.T) {
	quiet(t)
	q := newQuestion(t, tensor.Float16, tensor.Shape{1, 1, 16, 32}, func(b *ir.Builder, x *ir.Value) *ir.Value {
		return b.Attention(x, b.Sub(x, x), x, nil, ir.AttentionAttr{Scale: 1}) // the mean of 16 values
	})
	fake := fakecuda.New(t)
	fake.Ask("refuse flash_sm80 209")
	e := engineOn(t, fake)
	first := e.GPUs()[0].Target()
	if d := q.ask(t, e); d.Executed != "cuda:0" || e.GPUs()[0].Target() == first {
		t.Errorf("got %+v", d)
	}
}

func TestExerciseNamesWhatWasRefused(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds")
	}
	quiet(t)
	fake := fakecuda.New(t)
	fake.Ask("refuse cuStreamBeginCapture 801")
	refused, err := gpu.Exercise(t.Context(), engineOn(t, fake).GPUs()[0])
	if err != nil || !strings.Contains(fmt.Sprint(refused), "cuStreamBeginCapture") {
		t.Errorf("got %v, with %v refused", err, refused)
	}
}

func TestNothingIsRefusedOnARealGPU(t *testing.T) {
	if refused, err := gpu.Exercise(t.Context(), realGPU(t, gpu.Options{})); err != nil || refused != nil {
		t.Errorf("got %v, with %v refused", err, refused)
	}
}

func TestADriverThatStartsLate(t *testing.T) {
	q := newQuestion(t, tensor.Float32, tensor.Shape{4}, func(b *ir.Builder, x *ir.Value) *ir.Value { return b.Mul(x, x) })
	fake := fakecuda.New(t)
	fake.Ask("refuse cuInit 803")
	if _, err := gpu.Open(gpu.Options{LibraryFolders: []string{fake.Folder}}); !strings.Contains(fmt.Sprint(err), "differ in version") {
		t.Errorf("with mismatched versions: %v", err)
	}
	fake.Ask("refuse cuInit 802")
	e := engineOn(t, fake)
	if d := q.ask(t, e); d.ReasonCode != fault.NoDriver || !strings.Contains(d.Reason, "nvidia-fabricmanager") {
		t.Errorf("before the fabric is ready: %+v", d)
	}
	fake.Ask("refuse cuInit 0")
	eventually(t, "the GPU serves", func() bool { return q.ask(t, e).Executed == "cuda:0" })
}

func TestMemoryLimitOfAnIntegratedGPU(t *testing.T) {
	quiet(t)
	const total = 1 << 30 // of which a thousandth counts as free
	for asked, least := range map[int]int{0: total / 8, total / 2: total / 2, 2 * total: total} {
		fake := fakecuda.New(t)
		fake.Ask("integrated 1")
		devices, err := gpu.Open(gpu.Options{LibraryFolders: []string{fake.Folder}, MemoryLimit: asked})
		if err != nil {
			t.Fatal(err)
		}
		if _, _, limit := devices[0].Memory().Usage(); limit < least || limit > total || asked > 0 && limit != least {
			t.Errorf("asking for %d gave %d", asked, limit)
		}
		_ = devices[0].Close()
	}
}

func TestCountedWorkFollowsTheDTypeAndTheGPU(t *testing.T) {
	// Each takes as long as 2 × 32768³ operations do at the card's published peak, less what higher clocks could gain.
	for _, c := range []struct {
		arch    int
		dtype   tensor.DType
		teraOps float64
	}{{75, tensor.Float64, 0.254}, {75, tensor.Float32, 8.1}, {75, tensor.Float16, 65}, {80, tensor.Float64, 19.5}, {90, tensor.Float16, 989}} {
		g, _ := ir.Build(func(b *ir.Builder) []*ir.Value {
			x := b.Input(c.dtype, tensor.Shape{1 << 15, 1 << 15})
			return []*ir.Value{b.MatMul(x, x)}
		})
		target, _ := gpu.TargetFor(c.arch)
		program, err := compile.Compile(t.Context(), g, target, compile.Options{})
		if err != nil {
			t.Fatal(err)
		}
		if atPeak := time.Duration(float64(1<<46) / c.teraOps / 1e3); program.MinDuration > atPeak || program.MinDuration < atPeak*2/3 {
			t.Errorf("%v on sm_%d counts as %v, and takes %v", c.dtype, c.arch, program.MinDuration, atPeak)
		}
	}
}
