package cpu

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/testing/backendtest"
	"github.com/tensord/tensord/tensor"
)

type convCase struct {
	name string
	// x and weights are channels-last.
	x, weights               tensor.Shape
	stride, dilation, before int
	kernel                   string // with assembly
}

var convCases = []convCase{
	{"winograd", tensor.Shape{2, 14, 11, 16}, tensor.Shape{40, 3, 3, 16}, 1, 1, 1, "winograd_conv"},
	{"winograd without padding", tensor.Shape{1, 12, 38, 80}, tensor.Shape{16, 3, 3, 80}, 1, 1, 0, "winograd_conv"},
	{"winograd padded widely", tensor.Shape{1, 2, 2, 32}, tensor.Shape{32, 3, 3, 32}, 1, 1, 7, "winograd_conv"},
	{"slices that cut a tap", tensor.Shape{1, 9, 9, 50}, tensor.Shape{32, 3, 3, 50}, 2, 1, 1, "conv"},
	{"one channel", tensor.Shape{1, 700, 1}, tensor.Shape{20, 300, 1}, 7, 2, 40, "conv"},
	{"groups", tensor.Shape{1, 6, 7, 8}, tensor.Shape{64, 3, 3, 4}, 1, 1, 1, "conv"},
	{"depthwise in boxes", tensor.Shape{2, 9, 135, 75}, tensor.Shape{75, 3, 3, 1}, 2, 1, 1, "depthwise_conv"},
	{"depthwise in place", tensor.Shape{2, 21, 77, 112}, tensor.Shape{112, 3, 5, 1}, 1, 1, 2, "depthwise_conv"},
	{"depthwise strided and dilated", tensor.Shape{1, 15, 16, 32}, tensor.Shape{32, 3, 3, 1}, 3, 2, 3, "depthwise_conv"},
	{"depthwise wider than the image", tensor.Shape{1, 2, 3, 16}, tensor.Shape{16, 5, 5, 1}, 1, 1, 7, "depthwise_conv"},
	{"depthwise in one dimension", tensor.Shape{2, 90, 24}, tensor.Shape{24, 5, 1}, 1, 3, 4, "depthwise_conv"},
}

func (c convCase) build(m *maker, d tensor.DType) *ir.Value {
	last := len(c.x) - 1
	each := func(n int) []int { return slices.Repeat([]int{n}, last-1) }
	attr := ir.ConvAttr{
		Strides: each(c.stride), Dilations: each(c.dilation), Before: each(c.before), After: each(c.before), Groups: c.x[last] / c.weights[last],
	}
	return m.Add(m.ConvChannelsLast(m.input(d, c.x...), m.weight(d, c.weights...), attr), m.weight(d, c.weights[0]))
}

func TestConvolutionsTakeTheirKernels(t *testing.T) {
	b := newBackend(t, Options{})
	if b.Info().ISA == vec.Portable {
		t.Skip("there is no assembly for this processor")
	}
	for _, c := range convCases {
		g, inputs := build(func(m *maker) *ir.Value { return c.build(m, f32) })
		program := compiled(t, b, g, len(inputs))
		if !slices.ContainsFunc(program.Tasks, func(task *backend.Task) bool {
			return task != nil && strings.HasPrefix(task.Launch.Name, c.kernel+"_add")
		}) {
			t.Errorf("%s does not run as %s with its bias:\n%v", c.name, c.kernel, program.Plan)
		}
	}
}

// randomConvs draws sizes at which the kernels meet all their edges.
func randomConvs(count int) (cases []backendtest.Case) {
	rng := rand.New(rand.NewPCG(5, 6))
	pick := func(choices ...int) int { return choices[rng.IntN(len(choices))] }
	for len(cases) < count {
		c := convCase{stride: pick(1, 1, 1, 2, 3), dilation: pick(1, 1, 1, 2), before: pick(0, 1, 1, 2, 5)}
		channels, window := pick(1, 3, 8, 16, 24, 32, 80), tensor.Shape{pick(1, 2, 3, 3, 3), pick(1, 3, 3, 3, 5)}
		c.x = tensor.Shape{pick(1, 2), 1 + rng.IntN(14), 1 + rng.IntN(20), channels}
		c.weights = tensor.Shape{pick(1, 7, 16, 33, 70), window[0], window[1], channels}
		if rng.IntN(3) == 0 {
			c.weights[0], c.weights[3] = channels, 1
		}
		if (slices.Max(window)-1)*c.dilation >= min(c.x[1], c.x[2])+2*c.before {
			continue
		}
		dtype := []tensor.DType{f32, f32, f16}[rng.IntN(3)]
		cases = append(cases, backendtest.Case{Name: fmt.Sprint("random conv/", dtype, c), Large: true, Build: func() (*ir.Graph, []*tensor.Tensor) {
			return build(func(m *maker) *ir.Value { return c.build(m, dtype) })
		}})
	}
	return cases
}
