package compile

import (
	"slices"
	"time"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/plan"
)

// leastRound is a time that no round of a loop beats, however little it does.
const leastRound = 10 * time.Nanosecond

// fitRecurrent lets the target replace recurrent layers, by a kernel of its own or by a loop.
func fitRecurrent(u *unit) ir.Rule {
	if !u.has(ir.Recurrent) {
		return nil
	}
	return func(b *ir.Builder, old *ir.Value, now func(*ir.Value) *ir.Value) *ir.Value {
		if old.Op != ir.Recurrent {
			return nil
		}
		return u.target.Rewrite(b, old, ir.Map(old.Args, now), u.Precision)
	}
}

// addLoop compiles a Loop's body. The states live in the Loop's own bytes, and the scratch
// memory holds the body's arena, an item of each series, and each of the body's outputs.
func (l *jobBuilder) addLoop(v *ir.Value) error {
	attr := v.Attr.(*ir.LoopAttr)
	inner := &unit{ctx: l.ctx, passes: l.passes, target: l.target, traits: l.traits, isBody: true, graph: attr.Body}
	inner.Precision, inner.Unfused, inner.traits.Streams = l.Precision, l.Unfused, 1
	if err := inner.run(); err != nil {
		return err
	}
	body := new(inner.program)
	j := &job{kind: loopJob, nodes: []*ir.Value{v}, body: body}
	for _, arg := range v.Args {
		j.reads = append(j.reads, l.device(storage(arg)))
	}
	slots := scratchSlots(v, body)
	last := slots[len(slots)-1]
	j.scratch = newMemory(plan.Arena, 0, last.Offset+last.Size)
	j.writes = []*memory{l.device(v), j.scratch}
	l.addFlagged(j)
	l.seconds += float64(attr.Rounds) * max(body.MinDuration, leastRound).Seconds()
	return nil
}

// scratchSlots returns the regions of a loop's items and outputs, counted from the start of its scratch memory.
func scratchSlots(v *ir.Value, body *backend.Program) []plan.Region {
	attr, end := v.Attr.(*ir.LoopAttr), body.ArenaBytes
	var slots []plan.Region
	add := func(size int) {
		slots, end = append(slots, plan.Region{Offset: end, Size: size}), end+aligned(size)
	}
	for _, series := range v.Args[attr.States:][:attr.Series] {
		add(series.Bytes() / attr.Rounds)
	}
	for _, out := range attr.Body.Outputs {
		add(out.Bytes())
	}
	return slots
}

// within returns a range of bytes that is counted from the start of another region.
func within(whole plan.Region, offset, size int) plan.Region {
	whole.Offset, whole.Size = whole.Offset+offset, size
	return whole
}

// emitLoop writes a loop out: the first states, and then a repeat of its items, its body and its results.
func (u *unit) emitLoop(j *job) {
	v := j.nodes[0]
	attr, slots := v.Attr.(*ir.LoopAttr), scratchSlots(v, j.body)
	for i, slot := range slots {
		slots[i] = within(j.scratch.Region, slot.Offset, slot.Size)
	}
	args, items, outputs := regions(j.reads), slots[:attr.Series], slots[attr.Series:]
	result, offsets := j.writes[0].Region, attr.Offsets()
	move := func(from, to plan.Region) {
		u.addStep(plan.Memcpy{StreamID: j.stream, Node: v.ID, Dir: u.transfer(from, to), From: from, To: to}, nil)
	}
	inputs := slices.Clone(args)
	for i := range attr.States {
		inputs[i] = within(result, offsets[i], args[i].Size)
		move(args[i], inputs[i])
	}

	p := u.program.Plan
	repeat := len(p.Repeats)
	p.Repeats = append(p.Repeats, plan.Repeat{First: len(p.Steps), Rounds: attr.Rounds, Scans: attr.Series, Stacks: len(attr.Stacked)})
	for i, item := range items {
		inputs[attr.States+i] = item
		move(within(args[attr.States+i], 0, item.Size), item)
	}
	u.splice(j, inputs, outputs)
	for i := range attr.States {
		move(outputs[i], inputs[i])
	}
	for i, out := range attr.Stacked {
		move(outputs[out], within(result, offsets[attr.States+i], outputs[out].Size))
	}
	p.Repeats[repeat].End = len(p.Steps)
}

// splice appends the nodes, weights and steps of a loop's body to the program, with its memory moved into the loop's.
func (u *unit) splice(j *job, inputs, outputs []plan.Region) {
	p, body := &u.program, j.body
	firstNode, firstStep, firstWeight := u.nodeCount, len(p.Plan.Steps), len(p.Weights)
	for _, node := range body.Plan.Nodes {
		node.ID += firstNode
		p.Plan.Nodes, u.nodeCount = append(p.Plan.Nodes, node), max(u.nodeCount, node.ID+1)
	}
	for _, r := range body.Plan.Repeats {
		r.First, r.End = firstStep+r.First, firstStep+r.End
		p.Plan.Repeats = append(p.Plan.Repeats, r)
	}
	p.Weights = append(p.Weights, body.Weights...)
	moved := func(r plan.Region) plan.Region {
		switch r.Space {
		case plan.Arena:
			return within(j.scratch.Region, r.Offset, r.Size)
		case plan.Input:
			return within(inputs[r.Index], r.Offset, r.Size)
		case plan.Output:
			return within(outputs[r.Index], r.Offset, r.Size)
		case plan.Weight:
			r.Index += firstWeight
		}
		return r
	}
	allMoved := func(list []plan.Region) []plan.Region {
		list = slices.Clone(list)
		for i, r := range list {
			list[i] = moved(r)
		}
		return list
	}
	for i, step := range body.Plan.Steps {
		switch s := step.Clone().(type) {
		case plan.Memset:
			s.StreamID, s.Node, s.To = j.stream, firstNode+s.Node, moved(s.To)
			u.addStep(s, nil)
		case plan.Memcpy:
			s.StreamID, s.Node, s.From, s.To = j.stream, firstNode+s.Node, moved(s.From), moved(s.To)
			s.Dir = u.transfer(s.From, s.To)
			u.addStep(s, nil)
		case plan.KernelLaunch:
			for n := range s.Nodes {
				s.Nodes[n] += firstNode
			}
			s.StreamID, s.Reads, s.Writes = j.stream, allMoved(s.Reads), allMoved(s.Writes)
			task := *body.Tasks[i]
			task.Buffers, task.Scratch = allMoved(task.Buffers), moved(task.Scratch)
			u.addStep(s, &task)
		default:
			panic("compile: a loop's body cannot have a " + s.Tag())
		}
	}
}
