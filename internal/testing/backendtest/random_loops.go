package backendtest

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// stepLoop folds an operand along one of its axes, with a value from outside.
func stepLoop(g *generator) *ir.Value {
	op := pick(g, []ir.Op{ir.Add, ir.Sub, ir.Max})
	x, axis := g.withAxis(op)
	x = g.MoveAxis(x, axis, 0)
	first, outside := g.Broadcast(g.partner(x.DType, x.Shape[1:]), x.Shape[1:]), g.partner(x.DType, x.Shape[1:])
	last, stacks := g.Loop(x.Shape[0], values(first), values(x), func(state, items []*ir.Value) (next, yields []*ir.Value) {
		folded := g.Apply(op, state[0], items[0])
		return values(folded), values(g.Min(folded, outside))
	})
	return pick(g, append(last, stacks...))
}

func stepRecurrent(g *generator) *ir.Value {
	x := g.Widen(g.operand(ir.Recurrent))
	x = g.Reshape(x, tensor.Shape{g.between(1, 4), -1, g.between(1, 3)})
	attr := ir.RecurrentAttr{Cell: ir.Cell(g.between(0, int(ir.LSTM))), Reverse: g.chance(0.5), History: g.chance(0.7)}
	attr.Finals = !attr.History || g.chance(0.5)
	var lengths *ir.Value
	if g.chance(0.3) {
		lengths = g.lengthsUpTo(x.Shape[0], x.Shape[1])
	}
	return g.layer(attr, x, lengths, g.between(1, 2), pick(g, []int{1, 3}))
}

// ofPart follows rounding through each round of the loop that v is a result of.
func (a *analysis) ofPart(v *ir.Value) *bounded {
	loop := v.Args[0]
	attr := loop.Attr.(*ir.LoopAttr)
	var inputs []*bounded
	for _, arg := range loop.Args {
		inputs = append(inputs, a.of(arg))
	}
	which, stack := slices.Index(attr.Offsets(), v.Attr.(int)), &bounded{result: &tensor.Tensor{DType: v.DType, Shape: v.Shape}}
	for round := range attr.Rounds {
		inner := analysis{known: map[*ir.Value]*bounded{}}
		for _, in := range attr.Body.Values {
			if in.Op != ir.Input {
				continue
			}
			n := in.Attr.(int)
			inner.known[in] = inputs[n]
			if n >= attr.States && n < attr.States+attr.Series {
				inner.known[in] = inputs[n].item(in, round)
			}
		}
		for i, next := range attr.Body.Outputs[:attr.States] {
			inputs[i] = inner.of(next)
		}
		if which >= attr.States {
			item := inner.of(attr.Body.Outputs[attr.Stacked[which-attr.States]])
			stack.result.Data = append(stack.result.Data, item.result.Data...)
			stack.values, stack.slack = append(stack.values, item.values...), append(stack.slack, item.slack...)
		}
	}
	if which < attr.States {
		return inputs[which]
	}
	return stack
}

// item returns one place of the first axis, which has the dtype and shape of like.
func (b *bounded) item(like *ir.Value, place int) *bounded {
	n := like.Elements()
	result := &tensor.Tensor{DType: like.DType, Shape: like.Shape, Data: b.result.Data[place*like.Bytes():][:like.Bytes()]}
	return &bounded{result, b.values[place*n:][:n], b.slack[place*n:][:n]}
}
