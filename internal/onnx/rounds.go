package onnx

import (
	"errors"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

const (
	// maxRounds bounds a loop that is unrolled, and the length of a sequence.
	maxRounds = 100_000
	// fewRounds are always unrolled: they then fuse with each other, and batch.
	fewRounds = 16
)

// iteration is what a Loop or a Scan carries from round to round.
type iteration struct {
	state []value
	// scanned has, for each scan output, its value in each round so far.
	scanned [][]*ir.Value
	rounds  int
}

func newIteration(state []value, outputs int) *iteration {
	return &iteration{state: state, scanned: make([][]*ir.Value, outputs-len(state))}
}

func (it *iteration) live() []*ir.Value {
	return appendTensors(slices.Concat(it.scanned...), it.state...)
}

// advance takes a round's outputs: the state, then the scan outputs.
func (it *iteration) advance(outputs []value) {
	it.rounds++
	if it.rounds > maxRounds {
		ir.Failf("it has not ended after %d rounds, which is the limit", maxRounds)
	}
	it.state = outputs[:len(it.state)]
	for i := range it.scanned {
		it.scanned[i] = append(it.scanned[i], outputs[len(it.state)+i].plain("a scan output"))
	}
}

// results returns the state, then each scan output with the rounds along its first axis.
func (it *iteration) results(b *ir.Builder, body *graph) []value {
	results := slices.Clone(it.state)
	for i, parts := range it.scanned {
		if len(parts) > 0 {
			results = append(results, value{tensor: stack(b, 0, parts...)})
			continue
		}
		declared := body.outputs[len(body.outputs)-len(it.scanned)+i]
		shape := append(tensor.Shape{0}, generate(len(declared.shape), func(axis int) int { return max(declared.shape[axis], 0) })...)
		results = append(results, value{tensor: b.Full(declared.element.dtype(), shape, 0)})
	}
	return results
}

// round builds one round from the state and an item of each series, and returns the next state and the scan outputs.
type round func(state []value, items []*ir.Value) []value

// repeat returns what iteration.results would, from one ir.Loop. It fails if the
// rounds are few or differ in more than their data; the caller then unrolls them.
//
// With no rounds at all, the body only shows the dtypes and shapes of the scan outputs.
func (n *call) repeat(rounds int, state []value, series []*ir.Value, body round) (results []value, ok bool) {
	if rounds > 0 && rounds <= fewRounds {
		return nil, false
	}
	b := n.scope.b
	origin := b.Origin
	n.scope.repeating++
	err := ir.Try(func() { results = n.loop(rounds, state, series, body) })
	n.scope.repeating--
	b.Origin = origin
	tolerated := errors.Is(err, ir.ErrVaries) || rounds == 0 && (errors.Is(err, ir.ErrInvalid) || errors.Is(err, ir.ErrIndex))
	if err != nil && !tolerated {
		ir.Fail(err)
	}
	return results, err == nil
}

// loop carries the state's tensors. A sequence may only grow at its end, and what is appended to it is stacked.
func (n *call) loop(rounds int, state []value, series []*ir.Value, body round) []value {
	b, origin := n.scope.b, n.scope.b.Origin
	var tensors []*ir.Value
	for _, v := range state {
		if !v.isSequence {
			tensors = append(tensors, carried(v))
		}
	}
	appended := make([]int, len(state))
	last, stacks := b.Loop(rounds, tensors, series, func(tensors, items []*ir.Value) (next, yields []*ir.Value) {
		given := make([]value, len(state))
		for i := range state {
			if state[i].isSequence {
				given[i] = value{isSequence: true, follows: &state[i]}
			} else {
				given[i].tensor, tensors = tensors[0], tensors[1:]
			}
		}
		outputs := body(given, items)
		b.Origin = origin
		for i, out := range outputs {
			switch {
			case i >= len(state):
				yields = append(yields, out.plain("a scan output"))
			case !state[i].isSequence:
				next = append(next, carried(out))
			case out.follows == &state[i]:
				yields, appended[i] = append(yields, out.items...), len(out.items)
			default:
				ir.Fail(ir.ErrVaries)
			}
		}
		return next, yields
	})
	results := slices.Clone(state)
	for i, count := range appended {
		if !state[i].isSequence {
			results[i].tensor, last = last[0], last[1:]
			continue
		}
		checkSequenceLength(len(state[i].items) + rounds*count)
		n.scope.spend(rounds * count)
		added := generate(rounds*count, func(k int) *ir.Value { return pick(b, stacks[k%count], 0, k/count) })
		results[i].items, stacks = slices.Concat(state[i].items, added), stacks[count:]
	}
	return append(results, tensorValues(stacks)...)
}

// carried returns the tensor that a state must be in each round.
func carried(v value) *ir.Value {
	if v.tensor == nil || v.packed != 0 || v.isText {
		ir.Fail(ir.ErrVaries)
	}
	return v.tensor
}

// sequenceItems returns all of a sequence, which the body of an ir.Loop cannot know of one that it appends to.
func (v value) sequenceItems() []*ir.Value {
	if v.follows != nil {
		ir.Fail(ir.ErrVaries)
	}
	return v.items
}
