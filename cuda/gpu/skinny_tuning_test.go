package gpu_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tensord/tensord/cuda/gpu"
	"github.com/tensord/tensord/cuda/internal/codegen"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/runner"
	"github.com/tensord/tensord/tensor"
)

// streamedLoad is so many products of one input, each with weights of its own, and a residual sum from one to the next.
type streamedLoad struct {
	coding
	rows, depth, columns, repeats int
}

func (l streamedLoad) graph() (*ir.Graph, error) {
	return ir.Build(func(b *ir.Builder) []*ir.Value {
		weight := func(dtype tensor.DType, shape ...int) *ir.Value {
			return b.Weight(ir.NewWeight(&tensor.Tensor{DType: dtype, Shape: shape, Data: noise()[:dtype.Size()*tensor.Shape(shape).Elements()]}))
		}
		x, sum := b.Input(tensor.Float16, tensor.Shape{l.rows, l.depth}), b.Scalar(tensor.Float16, 0)
		for range l.repeats {
			w := weight(tensor.Float16, l.columns, l.depth)
			if l.coding != plain {
				w = b.Dequantize(weight(tensor.Uint8, w.Elements()*l.bits/8), weight(tensor.Float16, l.columns, l.depth/l.block),
					b.Int(tensor.Uint8, 1<<(l.bits-1)), w.Shape, ir.DequantizeAttr{Bits: l.bits, Block: []int{1, l.block}})
			}
			sum = b.Add(b.MatMul(x, b.Transpose(w, 1, 0)), sum)
		}
		return []*ir.Value{sum}
	})
}

// measure returns the microseconds of one product, the answer and the first kernel's name.
func (l streamedLoad) measure(tb testing.TB, r *runner.Runner, g *ir.Graph, target backend.Target) (float64, *tensor.Tensor, string) {
	names, program := kernelNames(tb, g, inOrder{target}, compile.Options{HostInputs: []bool{true}, HostOutputs: []bool{true}})
	prepared, err := r.Prepare(tb.Context(), program)
	if err != nil {
		tb.Fatal(err)
	}
	defer prepared.Release()
	answer := tensor.New(tensor.Float16, tensor.Shape{l.rows, l.columns})
	run := backend.Run{Inputs: []backend.Arg{{Host: noise()[:2*l.rows*l.depth]}}, Outputs: []backend.Arg{{Host: answer.Data}}}
	times := make([]time.Duration, 7)
	for i := range times {
		start := time.Now()
		if err := prepared.Run(tb.Context(), &run); err != nil {
			tb.Fatal(err)
		}
		times[i] = time.Since(start)
	}
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1e6 / float64(l.repeats), answer, names[0]
}

// compare prints a load's time without the skinny family, whose answer all others must give, and then in some of its configurations.
func (l streamedLoad) compare(tb testing.TB, device backend.Backend, configs []string) {
	g, err := l.graph()
	if err != nil {
		tb.Fatal(err)
	}
	r, target := runner.New(device, nil), device.Target().(*codegen.Target)
	peer, want, _ := l.measure(tb, r, g, target.WithoutFamily("skinny"))
	fmt.Printf("%d bits, %d x %d x %d: without=%.1f", l.bits, l.rows, l.depth, l.columns, peer)
	for _, config := range configs {
		microseconds, got, kernel := l.measure(tb, r, g, target.WithConfig(config))
		var squares, errors float64
		for i := range want.Len() {
			squares, errors = squares+math.Pow(want.Float(i), 2), errors+math.Pow(got.Float(i)-want.Float(i), 2)
		}
		if !(errors < 1e-5*squares) {
			tb.Fatalf("%s has a relative error of %g", kernel, math.Sqrt(errors/squares))
		}
		if config == "" {
			fmt.Printf(" chosen(%s)=%.1f (%.0f GB/s)", kernel, microseconds, float64(l.depth*l.columns*l.bits/8)/microseconds/1e3)
		} else {
			fmt.Printf(" %s=%.1f", strings.TrimPrefix(config, "skinny_"), microseconds)
		}
	}
	fmt.Println()
}

// BenchmarkSkinny prints the microseconds of products whose weights together exceed the L2 cache. Without the family,
// quantised weights are expanded to float16 once. "configs" times all configurations on the layers of a 1B decoder.
func BenchmarkSkinny(b *testing.B) {
	const streamed = 1 << 30 // weights in a run
	b.Run("quantized", func(b *testing.B) {
		device := realGPU(b, gpu.Options{})
		for _, rows := range []int{1, 16, 64} {
			for _, c := range []coding{plain, {bits: 8, block: 8192}, {bits: 4, block: 32}, {bits: 4, block: 128}} {
				streamedLoad{c, rows, 8192, 8192, streamed / (8192 * 8192)}.compare(b, device, []string{""})
			}
		}
	})
	b.Run("configs", func(b *testing.B) {
		device := realGPU(b, gpu.Options{})
		for _, rows := range []int{1, 16} {
			for _, s := range [][2]int{{2048, 3072}, {2048, 2048}, {2048, 16384}, {8192, 2048}} {
				streamedLoad{plain, rows, s[0], s[1], streamed / 4 / (s[0] * s[1])}.compare(b, device, append([]string{""}, codegen.Configs("skinny")...))
			}
		}
	})
}
