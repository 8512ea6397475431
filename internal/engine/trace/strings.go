package trace

import (
	"maps"
	"slices"

	"github.com/tensord/tensord/internal/engine/bind"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/ops"
	"github.com/tensord/tensord/tensor"
)

// Strings never enter a graph. An int64 handle stands for each: the register that holds it, and its
// position there. So whatever only moves elements moves strings too, and the host looks them up afterwards.
const (
	positionBits = 40
	// MaxStrings is more than a register's memory can hold.
	MaxStrings = 1 << (positionBits - 1)
)

// SplitHandle returns where a string is.
func SplitHandle(handle int64) (register, position int) {
	return int(handle >> positionBits), int(handle & (1<<positionBits - 1))
}

// handlesAt returns the handles of a register's strings at some positions.
func (t *tracer) handlesAt(r int, positions *ir.Value) *ir.Value {
	return t.b.Add(positions, t.b.Int(tensor.Int64, int64(r)<<positionBits))
}

// handles returns those of all of a register's strings.
func (t *tracer) handles(r int, shape tensor.Shape) *ir.Value {
	v := t.b.Reshape(t.handlesAt(r, t.b.Iota(shape.Elements())), slices.Clone(shape))
	t.whole[v] = r
	return v
}

func (t *tracer) isText(r int) bool { return r != bind.Absent && t.text[r] }

// dtypeOf returns the dtype that a register's value stands for.
func (t *tracer) dtypeOf(r int, v *ir.Value) tensor.DType {
	if t.isText(r) {
		return tensor.String
	}
	return v.DType
}

// strings returns the handles of an operand that must be strings.
func (t *tracer) strings(r int, user string) *ir.Value {
	if r != bind.Absent {
		if l := t.script.Registers[r].Literal; l != nil && l.HoldsText() {
			return t.enter(r, ops.Conversion{DType: tensor.String})
		} else if t.text[r] {
			return t.value(r)
		}
	}
	ir.Failf("%s needs strings where it got numbers", user)
	return nil
}

// stringUse says what an operator does with strings.
type stringUse struct {
	// operands lists those that are strings. Nil means all.
	operands []int
	// reshapes keeps the elements and their order, and compares gives bools.
	reshapes, compares bool
}

var stringUses = map[string]stringUse{
	"gather": {operands: []int{0}}, "delete": {operands: []int{0}}, "scatter": {operands: []int{0, 2}}, "where": {operands: []int{1, 2}},
	"slice": {}, "concat": {}, "stack": {}, "transpose": {},
	"reshape": {reshapes: true}, "squeeze": {reshapes: true}, "unsqueeze": {reshapes: true}, "copy": {reshapes: true},
	"equal": {compares: true}, "not_equal": {compares: true},
}

func (t *tracer) stringOperator(in *bind.Instruction) []*ir.Value {
	use, takes := stringUses[in.Op.Name]
	if !takes {
		ir.Failf("%s does not take strings; those that do are %s", in.Op.Name, slices.Sorted(maps.Keys(stringUses)))
	}
	given := map[int]*ir.Value{}
	for i, r := range in.In {
		if use.operands == nil || slices.Contains(use.operands, i) {
			given[i] = t.strings(r, in.Op.Name)
		} else if t.isText(r) {
			ir.Failf("%s does not take strings as its input %d", in.Op.Name, i)
		}
	}
	if use.compares {
		if len(given) == 2 && given[0].Elements() > 0 && given[1].Elements() > 0 {
			codes := t.onHost(&HostStep{Kind: Compare}, given[0], given[1])
			given[0], given[1] = codes[0], codes[1]
		}
		return t.operator(in, given)
	}
	v := t.operator(in, given)[0]
	switch source, whole := t.whole[given[0]]; {
	case whole && use.reshapes:
		t.whole[v] = source
	case whole && v.Op == ir.Gather && v.Args[0] == given[0] && given[0].Rank() == 1: // spares the handles of all the others
		v = t.handlesAt(source, v.Args[1])
	}
	t.text[in.Out] = true
	return []*ir.Value{v}
}

// lookUpInputs replaces a model's strings by their positions in its vocabulary.
// It also serves the model's own work on the host.
func (t *tracer) lookUpInputs(in *bind.Instruction, inputs []*ir.Value) {
	t.b.Host = func(f ir.StringFunc, positions []*ir.Value) []ir.HostResult {
		if len(positions) > 0 && in.Model.Vocabulary == nil {
			ir.Failf("it works on strings, but the model has none among its inputs and outputs")
		}
		handles := ir.Map(positions, func(v *ir.Value) *ir.Value { return t.handlesAt(in.Vocabulary, v) })
		return t.callHost(&HostStep{Kind: Call, Instruction: t.current, Func: f}, handles)
	}
	var places []int
	var texts []*ir.Value
	for i, port := range in.Model.Inputs {
		if port.DType == tensor.String && inputs[i] != nil {
			places, texts = append(places, i), append(texts, inputs[i])
		}
	}
	if texts == nil {
		return
	}
	for n, positions := range t.onHost(&HostStep{Kind: LookUp, Instruction: t.current}, texts...) {
		inputs[places[n]] = positions
	}
}

// spellOutputs does the reverse.
func (t *tracer) spellOutputs(in *bind.Instruction, outputs []*ir.Value) {
	for i, port := range in.Model.Outputs {
		if port.DType == tensor.String {
			outputs[i], t.text[in.Out+i] = t.handlesAt(in.Vocabulary, outputs[i]), true
		}
	}
}
