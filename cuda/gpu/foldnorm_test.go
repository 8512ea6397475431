package gpu_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/tensord/tensord/cuda/gpu"
	"github.com/tensord/tensord/cuda/internal/codegen"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/runner"
	"github.com/tensord/tensord/tensor"
)

// normStack is three dense layers with residual sums, whose norms come before the layers or after the sums.
type normStack struct {
	rows, width     int
	centered, after bool
}

func (c normStack) build(t *testing.T) (*ir.Graph, []*tensor.Tensor) {
	random := rand.New(rand.NewPCG(1, uint64(c.rows)))
	draw := func(mean, deviation float64, shape ...int) *tensor.Tensor {
		drawn := tensor.New(tensor.Float32, shape)
		for i := range drawn.Len() {
			drawn.SetFloat(i, mean+deviation*random.NormFloat64())
		}
		return drawn
	}
	g, err := ir.Build(func(b *ir.Builder) []*ir.Value {
		weight := func(mean, deviation float64, shape ...int) *ir.Value {
			return b.Weight(ir.NewWeight(draw(mean, deviation, shape...)))
		}
		dense := func(x *ir.Value, columns int) *ir.Value {
			return b.Add(b.MatMul(x, weight(0, 1/math.Sqrt(float64(x.Shape[2])), x.Shape[2], columns)), weight(0.3, 0.3, columns))
		}
		norm := func(x *ir.Value) *ir.Value {
			return b.Add(b.Norm(x, weight(1, 0.3, c.width), ir.NormAttr{Epsilon: 1e-5, Centered: c.centered}), weight(0, 0.3, c.width))
		}
		x := dense(b.Input(tensor.Float32, tensor.Shape{1, c.rows, 32}), c.width)
		for range 3 {
			if c.after {
				x = norm(b.Add(dense(b.Relu(dense(x, 72)), c.width), x))
			} else {
				x = b.Add(dense(b.Relu(dense(norm(x), 72)), c.width), x)
			}
		}
		return []*ir.Value{dense(x, 8)}
	})
	if err != nil {
		t.Fatal(err)
	}
	return g, []*tensor.Tensor{draw(0, 1, 1, c.rows, 32)}
}

// check compares the stack at FP16 with the reference, and returns its plan.
func (c normStack) check(t *testing.T, device backend.Backend) string {
	g, inputs := c.build(t)
	want, err := ir.Eval(g, inputs)
	if err != nil {
		t.Fatal(err)
	}
	options := compile.Options{Precision: backend.FP16}
	got, err := runner.New(device, nil).Eval(t.Context(), g, inputs, options)
	if err != nil {
		t.Fatal(err)
	}
	for i := range want[0].Len() {
		// Values are about 1, and each of a dozen roundings is 2^-11 of that.
		if difference := math.Abs(got[0].Float(i) - want[0].Float(i)); !(difference < 0.012) {
			t.Fatalf("element %d is %v, not %v", i, got[0].Float(i), want[0].Float(i))
		}
	}
	program, err := compile.Compile(t.Context(), g, device.Target(), options)
	if err != nil {
		t.Fatal(err)
	}
	return program.Plan.String()
}

func TestNormsBetweenProductsNeedNoKernel(t *testing.T) {
	target, err := gpu.TargetFor(90)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []normStack{{50, 96, true, true}, {50, 96, true, false}, {1, 128, false, false}} {
		g, _ := c.build(t)
		program, err := compile.Compile(t.Context(), g, target, compile.Options{Precision: backend.FP16})
		if err != nil {
			t.Fatal(err)
		}
		// One more kernel casts the input.
		if text := program.Plan.String(); strings.Count(text, "kernel_launch gemm_sm90") != 8 || strings.Count(text, "kernel_launch") != 9 {
			t.Errorf("%+v:\n%s", c, text)
		}
	}
}

func TestFoldedNormsInEachConfig(t *testing.T) {
	device := hopper(t)
	for _, config := range codegen.Configs("gemm_sm90") {
		for _, c := range []normStack{{333, 160, true, true}, {70, 576, false, false}} {
			if !strings.Contains(config, "halo") {
				t.Run(fmt.Sprint(config, c), func(t *testing.T) {
					t.Parallel()
					c.check(t, pinned(device, 90, config))
				})
			}
		}
	}
}

// folding has norms folded for kernels that cannot store moments in their epilogues.
type folding struct{ backend.Target }

func (t folding) Traits() backend.Traits {
	traits := t.Target.Traits()
	traits.FoldsNorms = true
	return traits
}

func TestFoldedNormsWithKernelsOfTheirOwn(t *testing.T) {
	if testing.Short() {
		t.Skip("takes five seconds")
	}
	onBoth(t, func(t *testing.T, device backend.Backend) {
		device = retargeted{device, folding{device.Target().(*codegen.Target).WithArch(80)}}
		if text := (normStack{9, 96, true, true}).check(t, device); strings.Count(text, "kernel_launch moments") != 3 {
			t.Errorf("not every norm is folded:\n%s", text)
		}
	})
}
