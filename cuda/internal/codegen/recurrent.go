package codegen

import (
	"fmt"
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/plan"
	"github.com/tensord/tensord/tensor"
)

// persistentRNN projects the inputs of all steps with one product, and then runs the steps in one kernel.
var persistentRNN = family{name: "persistent_rnn", ops: []ir.Op{ir.Recurrent}, prepare: preparePersistentRNN, lower: lowerPersistentRNN}

// manyRows is the rows of a block, where there are more rows than multiprocessors.
const manyRows = 4

func preparePersistentRNN(t *Target, b *ir.Builder, p problem) *ir.Value {
	const (
		maxUnits = 256
		// A kernel cannot be stopped, whereas a loop ends with its caller.
		maxSteps = 1 << 22
		// Beyond so many multiplications for a multiprocessor in each step, a product's tiles repay its launches.
		maxWork = 1 << 21
	)
	args := slices.Clone(p.args)
	x, w, r := args[ir.RecurrentX], args[ir.RecurrentW], args[ir.RecurrentR]
	if p.DType != tensor.Float32 || r.Shape[1] > maxUnits || x.Shape[0] > maxSteps || x.Shape[1]/t.arch.Multiprocessors*r.Elements() > maxWork {
		return nil
	}
	projected := b.MatMul(x, b.Reshape(b.Transpose(w, 1, 0, 2), tensor.Shape{w.Shape[1], -1}))
	args[ir.RecurrentX], args[ir.RecurrentR] = projected, b.Copy(r)
	attr := ir.NativeAttr{Name: "persistent_rnn", Params: p.Attr, MatrixOps: 2 * float64(x.Shape[:2].Elements()) * float64(r.Elements())}
	return b.Native(attr, p.DType, p.Shape, slices.Delete(args, ir.RecurrentW, ir.RecurrentW+1)...)
}

func lowerPersistentRNN(t *Target, k *backend.Kernel) (lowered, error) {
	rows := 1
	if k.Anchor.Shape[1]*k.Anchor.Shape[2] > t.arch.Multiprocessors {
		rows = manyRows
	}
	variants := func() []backend.Launch {
		return []backend.Launch{writePersistentRNN(k, 1), writePersistentRNN(k, manyRows)}
	}
	return single(withVariants(writePersistentRNN(k, rows), variants))
}

func writePersistentRNN(k *backend.Kernel, blockRows int) backend.Launch {
	s, attr := newWriter(k), paramsOf[ir.RecurrentAttr](k)
	rows, directions, units := k.Anchor.Shape[1], k.Anchor.Shape[2], k.Anchor.Shape[3]
	for i, name := range []string{"x", "r", "bias", "lengths", "hidden", "memory"} {
		o := k.Operands[min(i, len(k.Operands)-1)] // only an LSTM has a memory
		s.buffer(name, o.Buffer, o.Offset)
		for axis, stride := range o.Strides {
			s.index(fmt.Sprint(name, axis), stride)
		}
	}
	s.buffer("out", k.Result, 0)
	s.index("steps", k.Operands[0].Shape[0])
	s.index("rows", rows)
	s.flag("reverse", attr.Reverse)
	s.flag("history", attr.History)
	s.flag("finals", attr.Finals)

	threads := roundUp(attr.Cell.Gates()*units, 32)
	const registerFile, maxRegisters = 1 << 16, 248
	spare := min(registerFile/roundUp(threads, 128), maxRegisters) - 36 - 5*blockRows
	s.line("constexpr int UNITS = %d, GATES = %d, THREADS = %d, ROWS = %d, KEPT = %d;", units, attr.Cell.Gates(), threads, blockRows, min(units, spare))
	s.line("constexpr bool RELU = %t, RESET_FIRST = %t;", attr.Cell == ir.ReluRNN, attr.Cell == ir.ResetFirstGRU)
	s.include("recurrent.cu")
	return s.launch(attr.Cell.String(), plan.LaunchConfig{Grid: [3]int{ceilDiv(rows, blockRows), directions}, Block: [3]int{threads}})
}
