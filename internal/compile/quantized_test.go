package compile_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// blockQuantized returns weights [rows, columns] of so many bits, with a scale for each block of a row, and their bytes in a file.
func (b tracer) blockQuantized(rows, columns, bits, block int) (weights *ir.Value, size int) {
	codes, scales := b.Weight(ir.NewWeight(tensor.New(tensor.Int8, tensor.Shape{rows * columns * bits / 8}))), b.weight(rows, columns/block)
	attr := ir.DequantizeAttr{Bits: bits, Block: []int{1, block}}
	return b.Dequantize(codes, scales, nil, tensor.Shape{rows, columns}, attr), codes.Bytes() + scales.Bytes()
}

func (b tracer) dequantizedInput(shape ...int) *ir.Value {
	return b.Mul(b.Sub(b.Cast(b.Input(tensor.Uint8, shape), f32), b.number(7)), b.number(0.02))
}

func TestTheCPUKeepsQuantizedWeightsSmallAndUnpacksNoneInAKernelOfItsOwn(t *testing.T) {
	const rows, columns = 512, 1152
	product := func(x func(tracer, ...int) *ir.Value, height int) func(b tracer, weights *ir.Value) *ir.Value {
		return func(b tracer, weights *ir.Value) *ir.Value {
			return b.Relu(b.MatMul(x(b, height, columns), b.Transpose(weights, 1, 0)))
		}
	}
	for name, c := range map[string]struct {
		bits, block int
		kernel      string
		use         func(b tracer, weights *ir.Value) *ir.Value
	}{
		"one row":    {4, 32, "dequantize_matmul", product(tracer.input, 1)},
		"many rows":  {4, 128, "dequantize_matmul", product(tracer.input, 100)},
		"by channel": {8, columns, "dequantize_matmul", product(tracer.input, 3)},
		"QDQ":        {8, columns, "int_matmul", product(tracer.dequantizedInput, 100)},
		"gather": {4, 32, "check_index_gather", func(b tracer, weights *ir.Value) *ir.Value {
			return b.Gather(weights, b.Input(tensor.Int64, tensor.Shape{5}), 0)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			var stored, held int
			program := compiled(t, build(t, func(b tracer) *ir.Value {
				weights, size := b.blockQuantized(rows, columns, c.bits, c.block)
				stored = size
				return c.use(b, weights)
			}), newCPU(t).Target())
			for _, w := range program.Weights {
				held += w.Graph.Outputs[0].Bytes()
			}
			if held < stored || held > stored*11/10 {
				t.Errorf("%d bytes of weights are held as %d", stored, held)
			}
			if !slices.ContainsFunc(program.Tasks, func(task *backend.Task) bool { return task != nil && strings.HasPrefix(task.Launch.Name, c.kernel) }) {
				t.Errorf("no kernel is %s:\n%v", c.kernel, program.Plan)
			}
			for _, task := range program.Tasks {
				if task != nil && !slices.ContainsFunc(task.Kernel.Buffers, func(s backend.Slot) bool { return !s.Constant && !s.Written }) {
					t.Errorf("%s reads only weights", task.Launch.Name)
				}
			}
		})
	}
}
