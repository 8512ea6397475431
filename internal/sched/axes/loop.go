package axes

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// loopResult returns the loop that a Part is of, the output of its body that it holds, and whether it stacks that of each round.
func loopResult(part *ir.Value) (loop *ir.LoopAttr, output int, stacked bool) {
	loop = part.Args[0].Attr.(*ir.LoopAttr)
	output = slices.Index(loop.Offsets(), part.Attr.(int))
	if output < loop.States {
		return loop, output, false
	}
	return loop, loop.Stacked[output-loop.States], true
}

// loopBody is a loop's body while its rows are followed. Each state keeps its rows in one place through all rounds.
type loopBody struct {
	*ir.LoopAttr
	part *ir.Value
	// batched says, by input, that rows reach it, and reads holds the unit at which each is read.
	batched []bool
	reads   map[int]int
}

// part rebuilds one result of a loop, with the states and series that it needs.
func (r *rebuilder) part(v *ir.Value, d demand) *ir.Value {
	attr, output, stacked := loopResult(v)
	if r.texts != nil || d.at[row] >= attr.Body.Outputs[output].Elements() {
		refuse(v, mixesRows)
	}
	args := v.Args[0].Args
	body := &loopBody{LoopAttr: attr, part: v, reads: map[int]int{}}
	for _, arg := range args {
		body.batched = append(body.batched, r.batched[arg.ID])
	}
	if !stacked {
		body.reads[output] = d.at[row]
	}
	round := func(b *ir.Builder, input func(n int, shape tensor.Shape) *ir.Value) (next []*ir.Value, yield *ir.Value) {
		inner, g := body.start(r, b, input)
		for _, state := range body.readAmong(0, attr.States) {
			next = append(next, inner.value(v, g.Outputs[state], demand{at: units{row: body.reads[state]}}))
		}
		return next, inner.value(v, g.Outputs[output], d)
	}
	for known := -1; known < len(body.reads); { // a state that is read makes the round before compute it
		known = len(body.reads)
		scratch := &ir.Builder{}
		round(scratch, func(n int, shape tensor.Shape) *ir.Value { return scratch.Input(args[n].DType, shape) })
	}

	outer := func(inputs []int) (values []*ir.Value) {
		for _, n := range inputs {
			values = append(values, r.value(v, args[n], demand{at: units{row: body.reads[n]}}))
		}
		return values
	}
	states, series := body.readAmong(0, attr.States), body.readAmong(attr.States, attr.States+attr.Series)
	outer(body.readAmong(attr.States+attr.Series, len(args))) // built before the body, which then finds them
	last, stacks := r.b.Loop(attr.Rounds, outer(states), outer(series), func(state, items []*ir.Value) (_, _ []*ir.Value) {
		next, yield := round(r.b, func(n int, _ tensor.Shape) *ir.Value {
			if at := slices.Index(slices.Concat(states, series), n); at >= 0 {
				return slices.Concat(state, items)[at]
			}
			return outer([]int{n})[0]
		})
		if !stacked {
			return next, nil
		}
		return next, []*ir.Value{yield}
	})
	if stacked {
		return stacks[0]
	}
	return last[slices.Index(states, output)]
}

// readAmong returns the inputs in a range that are read.
func (l *loopBody) readAmong(from, to int) []int {
	return slices.DeleteFunc(ir.AllAxes(to)[from:], func(n int) bool {
		_, read := l.reads[n]
		return !read
	})
}

// start returns a rebuilder for one round, and the graph that it works on.
func (l *loopBody) start(outer *rebuilder, b *ir.Builder, input func(n int, shape tensor.Shape) *ir.Value) (*rebuilder, *ir.Graph) {
	r := &rebuilder{b: b, traced: outer.traced}
	r.input = func(old *ir.Value, d demand) *ir.Value {
		n := old.Attr.(int)
		if unit, read := l.reads[n]; read && unit != d.at[row] {
			refuse(l.part, mixesRows)
		}
		l.reads[n] = d.at[row]
		return input(n, r.resized(old, d))
	}
	for {
		g, spread := r.start(l.Body, func(n int) (bool, []int) { return l.batched[n], nil }), false
		for state, out := range g.Outputs[:l.States] {
			spread = spread || r.batched[out.ID] && !l.batched[state]
			l.batched[state] = l.batched[state] || r.batched[out.ID]
		}
		if !spread {
			return r, g
		}
	}
}

// samePart compares two loops' results by induction: the states that the bodies
// read in each other's place must start out the same, and stay so after a round.
func (c *comparison) samePart(x, y *ir.Value) bool {
	first, xOutput, xStacked := loopResult(x)
	second, yOutput, yStacked := loopResult(y)
	if first.Rounds != second.Rounds || xStacked != yStacked {
		return false
	}
	kind := func(loop *ir.LoopAttr, n int) [2]bool { return [2]bool{n < loop.States, n < loop.States+loop.Series} }
	var states [][2]int
	inner := &comparison{done: map[[2]*ir.Value]bool{}}
	inner.sameInput = func(i, j int) bool {
		same := kind(first, i) == kind(second, j) && c.same(x.Args[0].Args[i], y.Args[0].Args[j])
		if same && i < first.States {
			states = append(states, [2]int{i, j})
		}
		return same
	}
	xBody, yBody := ir.Extract(first.Body.Outputs...), ir.Extract(second.Body.Outputs...)
	same := inner.same(xBody.Outputs[xOutput], yBody.Outputs[yOutput])
	for i := 0; same && i < len(states); i++ {
		same = inner.same(xBody.Outputs[states[i][0]], yBody.Outputs[states[i][1]])
	}
	return same
}
