package gpu_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tensord/tensord/cuda/internal/codegen"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/runner"
	"github.com/tensord/tensord/tensor"
	"golang.org/x/sync/errgroup"
)

// layer is a convolution of a square image, with a bias and an ending. A product has one tap and a side of 1.
type layer struct {
	images, side, channels, filters, taps, stride, groups int
	ending                                                string
}

func products(rows ...int) (layers []layer) {
	for _, m := range rows {
		for _, width := range []int{384, 768} {
			layers = append(layers, layer{m, 1, width, 3 * width, 1, 1, 1, "bias"}, layer{m, 1, width, width, 1, 1, 1, "residual"},
				layer{m, 1, width, 4 * width, 1, 1, 1, "gelu"}, layer{m, 1, 4 * width, width, 1, 1, 1, "residual"})
		}
	}
	return layers
}

func bottlenecks(batches ...int) (layers []layer) {
	for _, images := range batches {
		for side, width := 56, 64; side >= 7; side, width = side/2, width*2 {
			layers = append(layers, layer{images, side, 4 * width, width, 1, 1, 1, "gelu"}, layer{images, side, width, width, 3, 1, 1, "gelu"},
				layer{images, side, width, 4 * width, 1, 1, 1, "residual"})
		}
	}
	return layers
}

// narrowLayers are the first ones of networks for large images.
func narrowLayers(batches ...int) (layers []layer) {
	for _, images := range batches {
		for _, l := range [][5]int{{256, 32, 32, 3, 1}, {256, 64, 32, 3, 1}, {256, 32, 64, 3, 2}, {128, 128, 64, 3, 1}, {128, 128, 128, 3, 1},
			{64, 256, 256, 3, 1}, {40, 128, 128, 3, 1}, {224, 16, 96, 1, 1}, {112, 144, 24, 1, 1}, {112, 96, 384, 1, 1}, {112, 384, 96, 1, 1}} {
			layers = append(layers, layer{images, l[0], l[1], l[2], l[3], l[4], 1, "gelu"})
		}
	}
	return layers
}

func groupedLayers(batches ...int) (layers []layer) {
	for _, images := range batches {
		for _, l := range [][3]int{{56, 128, 32}, {28, 120, 5}, {14, 336, 14}, {14, 512, 32}, {7, 1024, 32}} {
			layers = append(layers, layer{images, l[0], l[1], l[1], 3, 1, l[2], "gelu"})
		}
	}
	return layers
}

func depthwiseLayers(batches ...int) (layers []layer) {
	for _, images := range batches {
		for _, l := range [][4]int{{112, 32, 3, 1}, {56, 144, 3, 1}, {14, 480, 3, 1}, {112, 96, 3, 2}, {28, 240, 3, 2}, {56, 144, 5, 2},
			{28, 240, 5, 1}, {14, 672, 5, 1}, {7, 1152, 5, 1}, {56, 96, 7, 1}, {14, 384, 7, 1}, {7, 768, 7, 1}} {
			layers = append(layers, layer{images, l[0], l[1], l[1], l[2], l[3], l[1], "bias"})
		}
	}
	return layers
}

var noise = sync.OnceValue(func() []byte {
	t := tensor.New(tensor.Float16, tensor.Shape{1 << 20})
	for i := range t.Len() {
		t.SetFloat(i, rand.NormFloat64()/8)
	}
	return bytes.Repeat(t.Data, 64)
})

func (l layer) graph(repeats int) (*ir.Graph, error) {
	return ir.Build(func(b *ir.Builder) (outputs []*ir.Value) {
		weight := func(shape ...int) *ir.Value {
			return b.Weight(ir.NewWeight(&tensor.Tensor{DType: tensor.Float16, Shape: shape, Data: noise()[:2*tensor.Shape(shape).Elements()]}))
		}
		x, both := b.Input(tensor.Float16, tensor.Shape{l.images, l.side, l.side, l.channels}), func(n int) []int { return []int{n, n} }
		attr := ir.ConvAttr{Strides: both(l.stride), Dilations: both(1), Before: both(l.taps / 2), After: both(l.taps / 2), Groups: l.groups}
		for range repeats {
			y := b.Add(b.Widen(b.ConvChannelsLast(x, weight(l.filters, l.taps, l.taps, l.channels/l.groups), attr)), b.Widen(weight(l.filters)))
			switch l.ending {
			case "gelu":
				y = b.Apply(ir.Gelu, y)
			case "residual":
				y = b.Relu(b.Add(y, b.Widen(b.Input(tensor.Float16, y.Shape))))
			}
			outputs = append(outputs, b.Cast(y, tensor.Float16))
		}
		return outputs
	})
}

// inOrder keeps a program on one stream, where each kernel waits for the one before, as a model's layers do.
type inOrder struct{ backend.Target }

func (t inOrder) Traits() backend.Traits {
	traits := t.Target.Traits()
	traits.Streams = 1
	return traits
}

// BenchmarkConfigs prints the microseconds that common layers take: as the family chooses, and in each
// of its configurations. The estimates by which codegen chooses are fitted to these tables.
func BenchmarkConfigs(b *testing.B) {
	for _, table := range []struct {
		family string
		arch   int
		layers []layer
	}{
		{"gemm_sm90", 90, slices.Concat(products(32, 128, 197, 512, 1500, 4096, 6304, 16384), bottlenecks(1, 8, 32), narrowLayers(1, 8), groupedLayers(1, 32))},
		{"gemm_sm80", 80, slices.Concat(products(128, 4096), bottlenecks(1, 32), groupedLayers(1, 32))},
		{"depthwise", 90, depthwiseLayers(1, 32)},
	} {
		b.Run(table.family, func(b *testing.B) {
			bench := newLayerBench(b, table.arch)
			configs := append([]string{"chosen"}, codegen.Configs(table.family)...)
			// Everything compiles before anything is timed.
			prepared := make([][]*runner.Prepared, len(table.layers))
			var preparing errgroup.Group
			preparing.SetLimit(2 * runtime.GOMAXPROCS(0))
			for i, l := range table.layers {
				preparing.Go(func() (err error) {
					prepared[i], err = bench.prepare(l, configs, i)
					return err
				})
			}
			if err := preparing.Wait(); err != nil {
				b.Fatal(err)
			}
			for i, l := range table.layers {
				fmt.Print(table.family, " ", l)
				for j, p := range prepared[i] {
					if p != nil {
						fmt.Printf(" %s=%.2f", configs[j], bench.microseconds(p))
						p.Release()
					}
				}
				fmt.Println()
			}
		})
	}
}

const layerRepeats = 8

type layerBench struct {
	*testing.B
	runner *runner.Runner
	target *codegen.Target
	run    backend.Run
}

func newLayerBench(b *testing.B, arch int) *layerBench {
	device := hopper(b)
	bench := &layerBench{B: b, runner: runner.New(device, nil), target: device.Target().(*codegen.Target).WithArch(arch)}
	buffer := func() *backend.Buffer {
		buffer, err := device.Alloc(len(noise()))
		if err == nil {
			b.Cleanup(buffer.Release)
			err = device.Upload(b.Context(), buffer, 0, buffer.Size(), bytes.NewReader(noise()))
		}
		if err != nil {
			b.Fatal(err)
		}
		return buffer
	}
	for range layerRepeats + 1 {
		bench.run.Inputs = append(bench.run.Inputs, backend.Arg{Buffer: buffer()})
		bench.run.Outputs = append(bench.run.Outputs, backend.Arg{Buffer: buffer()})
	}
	return bench
}

// prepare returns a layer in each configuration, or nil where that cannot run it or is far from the best.
// It starts with the one at first, so that different layers have different kernels compiled.
func (b *layerBench) prepare(l layer, configs []string, first int) ([]*runner.Prepared, error) {
	g, err := l.graph(layerRepeats)
	if err != nil {
		return nil, err
	}
	prepared := make([]*runner.Prepared, len(configs))
	for n := range configs {
		i := (first + n) % len(configs)
		program, err := compile.Compile(b.Context(), g, inOrder{b.target.WithConfig(configs[i])}, compile.Options{Precision: backend.FP16})
		if err != nil {
			return nil, err
		}
		if i > 0 && !isWorthTiming(program.Tasks[0].Launch, configs[i]) {
			continue
		}
		prepared[i], err = b.runner.Prepare(b.Context(), program)
		if err != nil {
			return nil, err
		}
	}
	return prepared, nil
}

func isWorthTiming(launch backend.Launch, config string) bool {
	tile, splitK, _ := strings.Cut(config, ":")
	grid := launch.Config.Grid
	return strings.Contains(launch.Name, tile) && (splitK == "" || splitK == "1" || splitK == strconv.Itoa(grid[2]) && grid[0]*grid[2] <= 300)
}

func (b *layerBench) microseconds(p *runner.Prepared) float64 {
	times := make([]time.Duration, 6)
	for i := range times {
		start := time.Now()
		if err := p.Run(b.Context(), &b.run); err != nil {
			b.Fatal(err)
		}
		times[i] = time.Since(start)
	}
	slices.Sort(times)
	return times[1].Seconds() * 1e6 / layerRepeats
}
