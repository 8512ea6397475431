package axes

import (
	"fmt"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// CompareRows proves that a graph for many rows gives each what the graph for one row gives it: that each
// row of the outputs is that function of the same row of the inputs, and of the whole of those without rows.
//
// inputAxes holds, by number, the axis that counts an input's rows; inputs that it leaves out have none.
// outputAxes holds that of each output.
func CompareRows(many, one *ir.Graph, rows int, inputAxes map[int]int, outputAxes []int) error {
	each, err := oneRow(many, rows, inputAxes, outputAxes)
	if err == nil && !Equivalent(each, one) {
		return fmt.Errorf("a row is not computed in the same way among %d as alone", rows)
	}
	return err
}

// oneRow returns what g computes for each of its rows.
func oneRow(g *ir.Graph, rows int, inputAxes map[int]int, outputAxes []int) (*ir.Graph, error) {
	return ir.Build(func(b *ir.Builder) []*ir.Value {
		r, inputs := &rebuilder{b: b, traced: [roleCount]int{row: rows}}, map[int]units{}
		replace := func(old *ir.Value, shape tensor.Shape) *ir.Value {
			return b.Like(&ir.Value{Op: ir.Input, DType: old.DType, Shape: shape, Attr: old.Attr})
		}
		for _, v := range g.Values {
			if v.Op != ir.Input {
				continue
			}
			if axis, ok := inputAxes[v.Attr.(int)]; ok {
				inputs[v.Attr.(int)] = units{row: r.rowUnit(v, axis)}
			}
		}
		var outputs []*ir.Value
		for i, out := range r.startWith(g, inputs, replace).Outputs {
			unit := r.rowUnit(out, outputAxes[i])
			if out.Elements() == 0 {
				shape := slices.Clone(out.Shape)
				shape[outputAxes[i]] = 1
				outputs = append(outputs, b.Const(tensor.New(out.DType, shape)))
				continue
			}
			outputs = append(outputs, r.value(out, out, demand{at: units{row: unit}}))
		}
		return outputs
	})
}

// rowUnit returns the stride of the axis that is to count the rows of an input or an output.
func (r *rebuilder) rowUnit(v *ir.Value, axis int) int {
	if axis >= v.Rank() || v.Shape[axis] != r.traced[row] {
		ir.Failf("%d rows give a tensor of shape %v", r.traced[row], v.Shape)
	}
	return v.Shape.Strides()[axis]
}
