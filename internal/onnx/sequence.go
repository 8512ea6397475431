package onnx

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var sequenceLowerings = map[string]lowering{
	"ConcatFromSequence": lowerConcatFromSequence,
	"Optional":           lowerIdentity,
	"OptionalGetElement": lowerOptionalGetElement,
	"OptionalHasElement": lowerOptionalHasElement,
	"SequenceAt":         lowerSequenceAt,
	"SequenceConstruct":  lowerSequenceConstruct,
	"SequenceEmpty":      lowerSequenceEmpty,
	"SequenceErase":      lowerSequenceErase,
	"SequenceInsert":     lowerSequenceInsert,
	"SequenceLength":     lowerSequenceLength,
	"SequenceMap":        lowerSequenceMap,
	"SplitToSequence":    lowerSplitToSequence,
}

// sequence returns the items of input 0.
func (n *call) sequence() []*ir.Value {
	if !n.arg(0).isSequence {
		ir.Failf("%s is not a sequence", n.inputName(0))
	}
	return n.arg(0).sequenceItems()
}

// setSequence makes the items output 0, and returns what a lowering then returns.
func (n *call) setSequence(items []*ir.Value) *ir.Value {
	checkSequenceLength(len(items))
	n.scope.spend(len(items) / 256) // for the copy
	n.results[0] = value{isSequence: true, items: items}
	return nil
}

func checkSequenceLength(length int) {
	if length > maxRounds {
		ir.Failf("a sequence of %d tensors is over the limit of %d", length, maxRounds)
	}
}

// sequencePlace returns input i as a place from 0 to last. A negative one counts from the end; the default is last.
func (n *call) sequencePlace(i, last int) int {
	length := len(n.sequence())
	given := n.needIntOr(i, last)
	place := given + length*bit(given < 0)
	if place < 0 || place > last {
		ir.Failf("position %d is out of range for a sequence of %d", given, length)
	}
	return place
}

func lowerSequenceEmpty(_ *ir.Builder, n *call) *ir.Value { return n.setSequence(nil) }

func lowerSequenceConstruct(_ *ir.Builder, n *call) *ir.Value { return n.setSequence(n.all()) }

func lowerSequenceLength(b *ir.Builder, n *call) *ir.Value { return index(b, len(n.sequence())) }

func lowerSequenceAt(_ *ir.Builder, n *call) *ir.Value {
	items := n.sequence()
	return items[n.sequencePlace(1, len(items)-1)]
}

func lowerSequenceInsert(_ *ir.Builder, n *call) *ir.Value {
	if growing := n.arg(0); growing.follows != nil && !n.has(2) {
		growing.items = append(slices.Clone(growing.items), n.in(1))
		n.results[0] = growing
		return nil
	}
	items := n.sequence()
	place := n.sequencePlace(2, len(items))
	return n.setSequence(slices.Concat(items[:place], []*ir.Value{n.in(1)}, items[place:]))
}

func lowerSequenceErase(_ *ir.Builder, n *call) *ir.Value {
	items := n.sequence()
	place := n.sequencePlace(1, len(items)-1)
	return n.setSequence(slices.Concat(items[:place], items[place+1:]))
}

func lowerConcatFromSequence(b *ir.Builder, n *call) *ir.Value {
	n.require("axis")
	n.scope.spend(len(n.sequence()) / 4)
	if n.flag("new_axis") {
		return stack(b, n.int("axis", 0), n.sequence()...)
	}
	return b.Concat(n.int("axis", 0), n.sequence()...)
}

func lowerSplitToSequence(b *ir.Builder, n *call) *ir.Value {
	x := n.in(0)
	axis := n.axis(0, x.Rank())
	if n.has(1) && n.in(1).Rank() > 0 {
		n.scope.spend(n.in(1).Elements())
		return n.setSequence(split(b, x, axis, n.needInts(1)))
	}
	total, each := x.Shape[axis], n.needIntOr(1, 1)
	if each < 1 {
		ir.Failf("it cannot split into parts of size %d", each)
	}
	count := ceilDiv(total, each)
	checkSequenceLength(count)
	n.scope.spend(count)
	parts := split(b, x, axis, generate(count, func(i int) int { return min(total-i*each, each) }))
	if !n.has(1) && n.int("keepdims", 1) == 0 {
		parts = ir.Map(parts, func(part *ir.Value) *ir.Value { return b.Squeeze(part, axis) })
	}
	return n.setSequence(parts)
}

func lowerSequenceMap(b *ir.Builder, n *call) *ir.Value {
	length := len(n.sequence())
	body := n.subgraph("body", len(n.args), len(n.results))
	it := newIteration(nil, len(n.results))
	defer b.Hold(it.live)()
	for round := range length {
		it.advance(n.run(body, generate(len(n.args), func(i int) value {
			if !n.args[i].isSequence {
				return n.args[i]
			}
			if len(n.args[i].sequenceItems()) != length {
				ir.Failf("its sequences differ in length")
			}
			return value{tensor: n.args[i].items[round]}
		})))
	}
	for i, items := range it.scanned {
		n.results[i] = value{isSequence: true, items: items}
	}
	return nil
}

func lowerOptionalHasElement(b *ir.Builder, n *call) *ir.Value {
	return b.Int(tensor.Bool, int64(bit(n.has(0))))
}

func lowerOptionalGetElement(b *ir.Builder, n *call) *ir.Value {
	if !n.has(0) {
		ir.Failf("the optional holds no element")
	}
	return lowerIdentity(b, n)
}
