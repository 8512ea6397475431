package axes

import (
	"math"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// maxShapeElements bounds the constants that may be arithmetic on shapes.
const maxShapeElements = 8

// Decisions are the numbers on which a trace compared or rounded sizes. Between the
// lengths at which one of them turns, a model is traced alike whatever the length.
type Decisions []decision

type decision struct {
	kind  decisionKind
	value float64
}

type decisionKind uint8

const (
	bySign decisionKind = iota
	byFraction
	byValue
)

// Watch is for ir.Builder's field of that name.
func (d *Decisions) Watch(v *ir.Value) {
	isInteger := len(v.Args) > 0 && v.Args[0].DType.IsInteger()
	switch v.Op {
	case ir.Equal, ir.Less, ir.LessEqual, ir.Min, ir.Max:
		d.note(bySign, v, func(x, y float64) float64 { return x - y })
	case ir.Abs, ir.Sign:
		d.note(bySign, v, nil)
	case ir.Floor, ir.Ceil, ir.Round:
		d.note(byFraction, v, nil)
	case ir.Rem, ir.Div:
		if isInteger || v.Op == ir.Rem {
			d.note(byFraction, v, func(x, y float64) float64 { return x / y })
		}
	case ir.Cast:
		if v.DType == tensor.Bool {
			d.note(bySign, v, nil)
		} else if v.Args[0].DType.IsFloat() && !v.DType.IsFloat() {
			d.note(byFraction, v, nil)
		}
	case ir.And, ir.Or, ir.Xor, ir.Shl, ir.Shr, ir.CheckIndex:
		if isInteger {
			d.note(byValue, v, func(x, y float64) float64 { return x + math.Pi*y })
		}
	}
}

// note adds a decision for each element of a primitive on small constants. join makes one number of two arguments.
func (d *Decisions) note(kind decisionKind, v *ir.Value, join func(x, y float64) float64) {
	if v.Elements() > maxShapeElements || v.Args[0].DType == tensor.Bool {
		return
	}
	var args []*tensor.Tensor
	for _, arg := range v.Args {
		t, known := elements(arg)
		if !known {
			return
		}
		args = append(args, t)
	}
	for i := range v.Elements() {
		value := args[0].Float(i)
		if len(args) == 2 {
			value = join(value, args[1].Float(i))
		}
		*d = append(*d, decision{kind, value})
	}
}

// Turns returns the lengths at which a comparison turns, given the decisions at three
// lengths. It reports false if a model's decisions do not follow the length evenly.
func Turns(lengths [3]int, traces [3]Decisions) (turns []float64, even bool) {
	if len(traces[0]) != len(traces[1]) || len(traces[0]) != len(traces[2]) {
		return nil, false
	}
	for i, first := range traces[0] {
		second, third := traces[1][i], traces[2][i]
		same := func(other decision) bool { return math.Float64bits(other.value) == math.Float64bits(first.value) }
		if same(second) && same(third) {
			continue
		}
		slope := (second.value - first.value) / float64(lengths[1]-lengths[0])
		switch {
		case first.kind != second.kind || first.kind != third.kind || first.kind == byValue:
			return nil, false
		case third.value != first.value+slope*float64(lengths[2]-lengths[0]):
			return nil, false
		case first.kind == bySign:
			turns = append(turns, float64(lengths[0])-first.value/slope)
		case slope != math.Trunc(slope): // else the fraction is the same at each length
			return nil, false
		}
	}
	slices.Sort(turns)
	return slices.Compact(turns), true
}
