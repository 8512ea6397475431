package onnx

import (
	"math"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var controlLowerings = map[string]lowering{
	"If":   lowerIf,
	"Loop": lowerLoop,
	"Scan": lowerScan,
}

// subgraph returns an attribute's graph, which must have the given numbers of inputs and outputs.
func (n *call) subgraph(key string, inputs, outputs int) *graph {
	g := n.graph(key)
	takes := len(g.inputs)
	for takes > inputs && g.constants[g.inputs[takes-1].name] != nil {
		takes--
	}
	if takes != inputs || len(g.outputs) < outputs {
		ir.Failf("its %s has %d inputs and %d outputs, but needs %d and %d", key, takes, len(g.outputs), inputs, outputs)
	}
	return g
}

func (n *call) run(g *graph, inputs []value) []value { return n.scope.open(g, n.scope).call(inputs) }

func needCondition(b *ir.Builder, condition value) bool {
	v := condition.plain("its condition")
	if v.Elements() != 1 {
		ir.Failf("its condition has shape %v, but must hold one value", v.Shape)
	}
	return b.Need(v).Float(0) != 0
}

func lowerIf(b *ir.Builder, n *call) *ir.Value {
	branch := "else_branch"
	if needCondition(b, n.arg(0)) {
		branch = "then_branch"
	}
	copy(n.results, n.run(n.subgraph(branch, 0, len(n.results)), nil))
	return nil
}

func lowerLoop(b *ir.Builder, n *call) *ir.Value {
	initial := n.args[min(2, len(n.args)):]
	body := n.subgraph("body", 2+len(initial), 1+max(len(initial), len(n.results)))
	trips, condition := n.needIntOr(0, math.MaxInt), value{tensor: n.inOr(1, tensor.Bool, 1)}
	run := func(number *ir.Value, condition value, state []value) []value {
		if len(body.inputs[0].shape) == 1 {
			number = flat(b, number)
		}
		return n.run(body, append([]value{{tensor: number}, condition}, state...))
	}
	if n.has(1) && trips > 0 && !needCondition(b, condition) {
		trips = 0
	}
	if trips <= ir.MaxRounds {
		trips = max(trips, 0)
		results, ok := n.repeat(trips, initial, []*ir.Value{b.Iota(trips)}, func(state []value, items []*ir.Value) []value {
			outputs := run(items[0], condition, state)
			if n.has(1) && trips > 0 && !needCondition(b, outputs[0]) {
				ir.Fail(ir.ErrVaries)
			}
			if !n.has(1) && outputs[0].tensor != condition.tensor && body.reads(body.inputs[1].name) {
				ir.Fail(ir.ErrVaries) // the condition ends nothing, and is one more state
			}
			return outputs[1:]
		})
		if ok {
			copy(n.results, results)
			return nil
		}
	}
	it := newIteration(initial, len(body.outputs)-1)
	defer b.Hold(it.live)()
	for it.rounds < trips && (!n.has(1) || needCondition(b, condition)) {
		outputs := run(index(b, it.rounds), condition, it.state)
		condition = outputs[0]
		it.advance(outputs[1:])
	}
	copy(n.results, it.results(b, body))
	return nil
}

func lowerScan(b *ir.Builder, n *call) *ir.Value {
	if n.opset() < 9 {
		copy(n.results, scanEachOfBatch(b, n))
		return nil
	}
	results := scan(b, n, n.all(), "scan_input_directions")
	scanned := results[len(n.args)-n.count("num_scan_inputs"):]
	axes, directions := n.perScan("scan_output_axes", len(scanned)), n.perScan("scan_output_directions", len(scanned))
	for i, result := range scanned {
		if directions[i] != 0 {
			result.tensor = b.Flip(result.tensor, 0)
		}
		scanned[i].tensor = b.MoveAxis(result.tensor, 0, axes[i])
	}
	copy(n.results, results)
	return nil
}

func (n *call) perScan(key string, count int) []int {
	list := n.ints(key)
	if list == nil {
		return make([]int, count)
	}
	if len(list) != count {
		ir.Failf("its %s has %d entries, but needs %d", key, len(list), count)
	}
	return list
}

func scan(b *ir.Builder, n *call, inputs []*ir.Value, directionsKey string) []value {
	count := n.count("num_scan_inputs")
	states := len(inputs) - count
	if states < 0 {
		ir.Failf("it has %d inputs, but scans %d", len(inputs), count)
	}
	body := n.subgraph("body", len(inputs), max(states, len(n.results)))
	axes, directions := n.perScan("scan_input_axes", count), n.perScan(directionsKey, count)
	series := generate(count, func(i int) *ir.Value {
		x := b.MoveAxis(inputs[states+i], axes[i], 0)
		if directions[i] != 0 {
			return b.Flip(x, 0)
		}
		return x
	})
	length := series[0].Shape[0]
	if slices.ContainsFunc(series, func(x *ir.Value) bool { return x.Shape[0] != length }) {
		ir.Failf("the inputs that it scans differ in length")
	}
	run := func(state []value, items []*ir.Value) []value {
		return n.run(body, slices.Concat(state, tensorValues(items)))
	}
	if results, ok := n.repeat(length, tensorValues(inputs[:states]), series, run); ok {
		return results
	}
	it := newIteration(tensorValues(inputs[:states]), len(body.outputs))
	defer b.Hold(it.live)()
	for round := range length {
		current := ir.Map(series, func(x *ir.Value) *ir.Value { return pick(b, x, 0, round) })
		it.advance(run(it.state, current))
	}
	return it.results(b, body)
}

func tensorValues(list []*ir.Value) []value {
	return generate(len(list), func(i int) value { return value{tensor: list[i]} })
}

// scanEachOfBatch is the Scan of opset 8, whose inputs and outputs all start with a batch axis.
func scanEachOfBatch(b *ir.Builder, n *call) []value {
	inputs := generate(max(len(n.args)-1, 1), func(i int) *ir.Value { return n.in(i + 1) })
	batch := newIteration(nil, len(n.graph("body").outputs))
	defer b.Hold(batch.live)()
	for row := range inputs[0].Shape[ir.Axis(0, inputs[0].Rank())] {
		n.scope.spend(len(inputs))
		batch.advance(scan(b, n, ir.Map(inputs, func(x *ir.Value) *ir.Value { return pick(b, x, 0, row) }), "directions"))
	}
	return batch.results(b, n.graph("body"))
}
