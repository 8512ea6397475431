package gpu_test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tensord/tensord/cuda"
	"github.com/tensord/tensord/cuda/gpu"
	"github.com/tensord/tensord/cuda/internal/codegen"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/runner"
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

func TestEachTileConfig(t *testing.T) {
	device := hopper(t)
	// With so few multiprocessors each block takes several tiles.
	target := codegen.NewTarget(device.Device().ID, 90, 2, func() bool { return false })
	for _, config := range codegen.TileConfigs() {
		t.Run(fmt.Sprint(config), func(t *testing.T) {
			t.Parallel()
			backendtest.Run(t, retargeted{device, target.WithTileConfig(config)}, host(), backendtest.LayerCases(tensor.Float16))
		})
	}
}

// layer is a convolution of a square image, with a bias and an ending. A product has one tap and a side of 1.
type layer struct {
	images, side, channels, filters, taps, stride int
	ending                                        string
}

func commonLayers() (layers []layer) {
	for _, rows := range []int{32, 128, 197, 512, 1024, 2048, 4096, 6304} {
		for _, width := range []int{384, 768} {
			layers = append(layers, layer{rows, 1, width, 3 * width, 1, 1, "bias"}, layer{rows, 1, width, width, 1, 1, "bias"},
				layer{rows, 1, width, 4 * width, 1, 1, "gelu"}, layer{rows, 1, 4 * width, width, 1, 1, "bias"})
		}
	}
	for _, images := range []int{1, 8, 32} {
		for side, width := 56, 64; side >= 7; side, width = side/2, width*2 {
			layers = append(layers, layer{images, side, 4 * width, width, 1, 1, "relu"}, layer{images, side, width, width, 3, 1, "relu"},
				layer{images, side, width, 4 * width, 1, 1, "residual"})
		}
	}
	return layers
}

var noise = sync.OnceValue(func() []byte {
	t := tensor.New(tensor.Float16, tensor.Shape{1 << 20})
	for i := range t.Len() {
		t.SetFloat(i, rand.NormFloat64()/8)
	}
	return bytes.Repeat(t.Data, 32)
})

func (l layer) graph(repeats int) (*ir.Graph, error) {
	return ir.Build(func(b *ir.Builder) (outputs []*ir.Value) {
		weight := func(shape ...int) *ir.Value {
			return b.Weight(ir.NewWeight(&tensor.Tensor{DType: tensor.Float16, Shape: shape, Data: noise()[:2*tensor.Shape(shape).Elements()]}))
		}
		x, both := b.Input(tensor.Float16, tensor.Shape{l.images, l.side, l.side, l.channels}), func(n int) []int { return []int{n, n} }
		attr := ir.ConvAttr{Strides: both(l.stride), Dilations: both(1), Before: both(l.taps / 2), After: both(l.taps / 2), Groups: 1}
		for range repeats {
			y := b.Add(b.Widen(b.ConvChannelsLast(x, weight(l.filters, l.taps, l.taps, l.channels), attr)), b.Widen(weight(l.filters)))
			switch l.ending {
			case "gelu":
				y = b.Apply(ir.Gelu, y)
			case "residual":
				y = b.Relu(b.Add(y, b.Widen(b.Input(tensor.Float16, y.Shape))))
			case "relu":
				y = b.Relu(y)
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

// BenchmarkTileConfigs prints the microseconds that each config takes for common layers.
// The estimate by which codegen chooses among them is fitted to this table.
func BenchmarkTileConfigs(b *testing.B) {
	const repeats = 8
	device := hopper(b)
	r, target := runner.New(device, nil), device.Target().(*codegen.Target)
	must := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	var run backend.Run
	for range repeats + 1 {
		in, err := device.Alloc(len(noise()))
		must(err)
		defer in.Release()
		must(device.Upload(b.Context(), in, 0, in.Size(), bytes.NewReader(noise())))
		out, err := device.Alloc(len(noise()))
		must(err)
		defer out.Release()
		run.Inputs, run.Outputs = append(run.Inputs, backend.Arg{Buffer: in}), append(run.Outputs, backend.Arg{Buffer: out})
	}
	for _, l := range commonLayers() {
		g, err := l.graph(repeats)
		must(err)
		configs := codegen.TileConfigs()
		prepared, errs := make([]*runner.Prepared, len(configs)), make([]error, len(configs))
		var preparing sync.WaitGroup
		for i, config := range configs {
			preparing.Go(func() {
				var program *backend.Program
				program, errs[i] = compile.Compile(context.Background(), g, inOrder{target.WithTileConfig(config)}, compile.Options{Precision: backend.FP16})
				if errs[i] == nil {
					prepared[i], errs[i] = r.Prepare(b.Context(), program)
				}
			})
		}
		preparing.Wait()
		var row strings.Builder
		for i, p := range prepared {
			must(errs[i])
			defer p.Release()
			if grid := p.Program.Tasks[0].Launch.Config.Grid; grid[2] > 1 && grid[0]*grid[2] > 300 || grid[2] != configs[i].SplitK {
				continue
			}
			times := make([]time.Duration, 9)
			for i := range times {
				start := time.Now()
				must(p.Run(b.Context(), &run))
				times[i] = time.Since(start)
			}
			slices.Sort(times)
			fmt.Fprintf(&row, " %v=%.2f", configs[i], times[3].Seconds()*1e6/repeats)
		}
		fmt.Println(l, row.String())
	}
}
