package gpu_test

import (
	"fmt"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/tensord/tensord/cuda/internal/codegen"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/runner"
	"github.com/tensord/tensord/internal/testing/backendtest"
	"github.com/tensord/tensord/tensor"
)

func TestNormedProducts(t *testing.T) {
	device := hopper(t)
	for _, multiprocessors := range []int{132, 1} {
		target := codegen.NewTarget(device.Device().ID, 90, multiprocessors, func() bool { return false })
		backendtest.Run(t, retargeted{device, target.WithConfig("norm_inside")}, host(), named(backendtest.LayerCases(tensor.Float16), "^normed"))
	}
}

// feedForward is a block that norms its input, widens it fourfold and narrows it again.
type feedForward struct {
	rows, width int
	// layerNorm has a layer norm and GELU, and not an RMS norm and ReLU.
	layerNorm bool
}

func (f feedForward) graph() (*ir.Graph, error) {
	return ir.Build(func(b *ir.Builder) []*ir.Value {
		weight := func(shape ...int) *ir.Value {
			return b.Weight(ir.NewWeight(&tensor.Tensor{DType: tensor.Float16, Shape: shape, Data: noise()[:2*tensor.Shape(shape).Elements()]}))
		}
		x := b.Input(tensor.Float16, tensor.Shape{f.rows, f.width})
		for range layerRepeats {
			normed := b.Norm(x, weight(f.width), ir.NormAttr{Epsilon: 1e-5, Centered: f.layerNorm})
			wide := b.Widen(b.Add(b.MatMul(normed, weight(f.width, 4*f.width)), weight(4*f.width)))
			if f.layerNorm {
				wide = b.Apply(ir.Gelu, wide)
			} else {
				wide = b.Relu(wide)
			}
			x = b.Add(x, b.MatMul(b.Cast(wide, x.DType), weight(4*f.width, f.width)))
		}
		return []*ir.Value{x}
	})
}

// BenchmarkNormedProducts prints the microseconds of a block, with its norm inside the product and in a kernel of its own.
func BenchmarkNormedProducts(b *testing.B) {
	var blocks []feedForward
	for _, size := range [][2]int{{1, 768}, {128, 768}, {197, 768}, {512, 768}, {512, 1024}, {1500, 512}, {2048, 768}, {4096, 768},
		{16384, 768}, {8192, 1024}, {3136, 96}, {100352, 96}, {6272, 384}} {
		blocks = append(blocks, feedForward{size[0], size[1], true}, feedForward{size[0], size[1], false})
	}
	bench, ways := newLayerBench(b, 90), []string{"norm_inside", "norm_apart"}
	prepared := make([]*runner.Prepared, 2*len(blocks))
	var preparing errgroup.Group
	for i := range prepared {
		preparing.Go(func() error {
			g, err := blocks[i/2].graph()
			if err != nil {
				return err
			}
			program, err := compile.Compile(b.Context(), g, bench.target.WithConfig(ways[i%2]), compile.Options{})
			if err == nil {
				prepared[i], err = bench.runner.Prepare(b.Context(), program)
			}
			return err
		})
	}
	if err := preparing.Wait(); err != nil {
		b.Fatal(err)
	}
	for i, p := range prepared {
		fmt.Printf("%v %s=%.2f\n", blocks[i/2], ways[i%2], bench.microseconds(p))
		p.Release()
	}
}
