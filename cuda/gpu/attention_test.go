package gpu_test

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tensord/tensord/cuda/internal/codegen"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/runner"
	"github.com/tensord/tensord/internal/testing/backendtest"
	"github.com/tensord/tensord/internal/testing/onnxtest"
	"github.com/tensord/tensord/tensor"
)

func TestEachFlashConfig(t *testing.T) {
	device := hopper(t)
	// With so few multiprocessors each block takes several tiles.
	target := codegen.NewTarget(device.Device().ID, 90, 2, func() bool { return false })
	cases := named(slices.Concat(backendtest.Cases(), backendtest.HalfCases()), "^attention/(ragged|(banded|packed)/(tiles|mixed)|wide|narrow|513 by 128).*/float16")
	for _, config := range codegen.Configs("flash_sm90") {
		t.Run(config, func(t *testing.T) {
			t.Parallel()
			backendtest.Run(t, retargeted{device, target.WithConfig(config)}, host(), cases)
		})
	}
	t.Run("flash_sm80", func(t *testing.T) {
		t.Parallel()
		backendtest.Run(t, retargeted{device, target.WithArch(80)}, host(), cases)
	})
}

func TestEachHeadSizeHasAFlashConfig(t *testing.T) {
	target := codegen.NewTarget("cuda:0", 90, 132, func() bool { return false })
	for size := 16; size <= 256; size += 8 {
		for _, kind := range []string{"", "bias", "packed padded causal"} {
			g, err := attentionLoad{1, 2, 600, size, kind}.graph(1)
			if err != nil {
				t.Fatal(err)
			}
			program, err := compile.Compile(t.Context(), g, target, compile.Options{})
			if err != nil || !strings.Contains(program.Plan.String(), "flash_sm90") {
				t.Errorf("heads of %d, %q, do not take flash_sm90: %v", size, kind, err)
			}
		}
	}
}

// attentionLoad is self-attention over one projection. Its kind may name: causal, window, padded, bias and packed.
type attentionLoad struct {
	batch, heads, length, size int
	kind                       string
}

var attentionLoads = []attentionLoad{
	{32, 12, 512, 64, ""}, {16, 8, 1500, 64, ""}, {4, 16, 4096, 128, ""}, {4, 16, 4096, 128, "causal"}, {2, 8, 4096, 256, "causal"},
	{32, 12, 512, 64, "padded"}, {32, 12, 512, 64, "padded window"}, {32, 12, 512, 64, "bias"}, {4, 4, 512, 256, "bias"},
	{16, 16, 512, 128, "padded causal"},
	{32, 12, 128, 64, "padded"}, {32, 12, 197, 64, ""}, {64, 12, 128, 32, "padded"}, {512, 4, 49, 32, "bias"},
	{1, 12, 128, 64, "padded"}, {1, 12, 512, 64, "padded"}, {1, 8, 1500, 64, ""}, {1, 16, 512, 128, "padded causal"},
	{1, 12, 8192, 64, "packed padded"}, {1, 12, 2048, 64, "packed padded"}, {1, 16, 8192, 128, "packed padded causal"},
	{1, 12, 128, 64, "packed padded"},
}

// starts draws lengths as real texts have them, with a mean of 125. A short load is one text.
func (l attentionLoad) starts() *tensor.Tensor {
	random, starts := rand.New(rand.NewPCG(1, 1)), make([]int32, l.length/8+1)
	if l.length <= 512 {
		return tensor.Of(tensor.Shape{2}, 0, int32(l.length))
	}
	for i := range starts[1:] {
		length := min(max(math.Exp(4.6+0.7*random.NormFloat64()), 8), 512)
		starts[i+1] = min(starts[i]+int32(length), int32(l.length))
	}
	return tensor.Of(tensor.Shape{len(starts)}, starts...)
}

func (l attentionLoad) graph(repeats int) (*ir.Graph, error) {
	is := func(word string) bool { return strings.Contains(l.kind, word) }
	return ir.Build(func(b *ir.Builder) (outputs []*ir.Value) {
		projected := b.Input(tensor.Float16, tensor.Shape{l.batch, l.length, 3, l.heads, l.size})
		part := func(i int) *ir.Value { return b.Transpose(b.Squeeze(b.Slice(projected, 2, i, 1, 1), 2), 0, 2, 1, 3) }
		nearlyZero := func(shape ...int) *ir.Value { // the compiler would drop one of zeros
			t := tensor.New(tensor.Float32, shape)
			t.SetFloat(1, -1)
			return b.Weight(ir.NewWeight(t))
		}
		var mask *ir.Value
		if is("padded") {
			mask = nearlyZero(l.batch, 1, 1, l.length)
		} else if is("bias") {
			mask = nearlyZero(l.heads, l.length, l.length)
		}
		for i := range repeats {
			attr := ir.AttentionAttr{Scale: 8 + float64(i)/64, Causal: is("causal"), Fill: -math.MaxFloat32}
			if is("window") {
				attr.Window = 65
			}
			if is("packed") {
				outputs = append(outputs, b.PackedAttention(part(0), part(1), part(2), mask, b.Const(l.starts()), attr))
			} else {
				outputs = append(outputs, b.Attention(part(0), part(1), part(2), mask, attr))
			}
		}
		return outputs
	})
}

// BenchmarkFlashConfigs prints the microseconds that each configuration takes for common loads, first
// the one that codegen chooses by this table. bench/attention.py has the times of PyTorch's kernels.
func BenchmarkFlashConfigs(b *testing.B) {
	const repeats = 16
	device := hopper(b)
	r, target := runner.New(device, nil), device.Target().(*codegen.Target)
	must := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	var run backend.Run
	in, err := device.Alloc(2 * len(noise()))
	must(err)
	defer in.Release()
	must(device.Upload(b.Context(), in, 0, in.Size(), bytes.NewReader(bytes.Repeat(noise(), 2))))
	run.Inputs = []backend.Arg{{Buffer: in}}
	for range repeats {
		out, err := device.Alloc(len(noise()))
		must(err)
		defer out.Release()
		run.Outputs = append(run.Outputs, backend.Arg{Buffer: out})
	}
	configs := append([]string{"", "flash_sm80"}, codegen.Configs("flash_sm90")...)
	prepared := make([]*runner.Prepared, len(attentionLoads)*len(configs))
	var preparing errgroup.Group
	for i := range prepared {
		preparing.Go(func() error {
			g, err := attentionLoads[i/len(configs)].graph(repeats)
			if err != nil {
				return err
			}
			config := configs[i%len(configs)]
			pinned := target.WithConfig(config)
			if config == "flash_sm80" {
				pinned = target.WithArch(80)
			}
			program, err := compile.Compile(b.Context(), g, inOrder{pinned}, compile.Options{})
			if err == nil && strings.Contains(program.Plan.String(), config) {
				prepared[i], err = r.Prepare(b.Context(), program)
			}
			return err
		})
	}
	must(preparing.Wait())
	var first *tensor.Tensor // the start of a load's first answer, which all other kernels must give too
	for i, p := range prepared {
		load, config := attentionLoads[i/len(configs)], configs[i%len(configs)]
		if p == nil {
			continue
		}
		times := make([]time.Duration, 5)
		for i := range times {
			start := time.Now()
			must(p.Run(b.Context(), &run))
			times[i] = time.Since(start)
		}
		p.Release()
		answer := tensor.New(tensor.Float16, tensor.Shape{min(load.batch*load.heads*load.length*load.size, 1<<19)})
		must(device.Download(b.Context(), bytes.NewBuffer(answer.Data[:0]), run.Outputs[0].Buffer, 0, len(answer.Data)))
		if config == "" {
			first = answer
			fmt.Print("\n", load)
		}
		must(onnxtest.Tolerance{Absolute: 1e-3}.Compare(answer, first))
		slices.Sort(times)
		fmt.Printf(" %s=%.1f", strings.TrimPrefix(config, "flash_sm90_"), times[len(times)/2].Seconds()*1e6/repeats)
	}
	fmt.Println()
}
