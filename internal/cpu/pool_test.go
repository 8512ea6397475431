package cpu

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/testing/backendtest"
	"github.com/tensord/tensord/tensor"
)

type poolCase struct {
	combine                  ir.Combine
	dtype                    tensor.DType
	x                        tensor.Shape // channels-last
	window, stride, dilation int
	before, after            int
	// filling is what the padding holds, unless it is 0, which stands for the identity.
	filling float64
}

func (c poolCase) build(m *maker) *ir.Value {
	space := len(c.x) - 2
	each := func(n int) []int { return slices.Repeat([]int{n}, space) }
	edges := func(n int) []int { return slices.Concat([]int{0}, each(n), []int{0}) }
	filling := m.Const(c.combine.Identity(c.dtype))
	if c.filling != 0 {
		filling = m.Scalar(c.dtype, c.filling)
	}
	x := m.Pad(m.input(c.dtype, c.x...), edges(c.before), edges(c.after), filling)
	return m.Reduce(c.combine, m.Windows(x, 1, each(c.window), each(c.stride), each(c.dilation)), ir.AllAxes(len(c.x) + space)[len(c.x):], false)
}

func TestPoolsAreOneKernel(t *testing.T) {
	b := newBackend(t, Options{})
	for kernel, combine := range map[string]ir.Combine{"max_pool": ir.Largest, "sum_pool": ir.Sum} {
		for _, dtype := range []tensor.DType{f32, f16} {
			g, inputs := build(poolCase{combine, dtype, tensor.Shape{2, 12, 9, 16}, 3, 2, 1, 1, 1, 0}.build)
			program := compiled(t, b, g, len(inputs))
			tasks := slices.DeleteFunc(slices.Clone(program.Tasks), func(task *backend.Task) bool { return task == nil })
			if len(tasks) != 1 || !strings.HasPrefix(tasks[0].Launch.Name, kernel) {
				t.Errorf("a pool of %v does not run as %s alone:\n%v", dtype, kernel, program.Plan)
			}
		}
	}
}

// randomPools draws sizes at which the kernel meets all its edges, and pools that it must leave alone.
func randomPools(count int) (cases []backendtest.Case) {
	rng := rand.New(rand.NewPCG(7, 8))
	pick := func(choices ...int) int { return choices[rng.IntN(len(choices))] }
	for len(cases) < count {
		c := poolCase{
			[]ir.Combine{ir.Sum, ir.Largest}[rng.IntN(2)], []tensor.DType{f32, f32, f16}[rng.IntN(3)],
			tensor.Shape{pick(1, 2), 1 + rng.IntN(14), pick(1, 2, 7, 13, 140), pick(3, 8, 10, 16, 72)},
			pick(2, 2, 3, 3, 5), pick(1, 2, 2, 3), pick(1, 1, 1, 2), pick(0, 0, 1, 2), pick(0, 0, 1, 4), float64(pick(0, 0, 0, 1)),
		}
		if rng.IntN(4) == 0 {
			c.x = slices.Delete(c.x, 1, 2)
		}
		if (c.window-1)*c.dilation >= slices.Min(c.x[1:len(c.x)-1])+c.before+c.after {
			continue
		}
		cases = append(cases, backendtest.Case{Name: fmt.Sprint("random pool/", c), Large: true, Build: func() (*ir.Graph, []*tensor.Tensor) { return build(c.build) }})
	}
	return cases
}
