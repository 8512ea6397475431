package pastkv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/tensord/tensord/internal/decoder"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/sched/axes"
	"github.com/tensord/tensord/tensor"
)

const (
	// maxContext bounds the proof for a model whose graph sets no end to its positions.
	maxContext  = 1 << 17
	maxHeadSize = 512
	// tracedRows is the fewest whose axis can be followed.
	tracedRows = 3
	// A trace of manyTokens is too large for the builder to fold what it computes from their positions.
	manyTokens = 67
	// probed tokens are more than a shape has sizes, so that work on their positions does not count as a decision.
	probed = 11
	// maxProvedTokens bounds the new tokens in a proof, whose mask may have their square.
	maxProvedTokens = 512
	// maxTurns bounds the lengths at which a model may decide something.
	maxTurns = 16
)

// trace returns the model's graph with some of its outputs, or with nil all. decisions may be nil.
func (d *Decoder) trace(ctx context.Context, s sizes, outputs []int, decisions *axes.Decisions) (*ir.Graph, error) {
	g, err := ir.Build(func(b *ir.Builder) []*ir.Value {
		inputs := d.feed(b, s)
		if decisions != nil {
			b.Watch = decisions.Watch
		}
		made := d.model.Trace(ctx, b, inputs)
		if outputs == nil {
			return made
		}
		picked := make([]*ir.Value, len(outputs))
		for i, place := range outputs {
			picked[i] = made[place]
		}
		return picked
	})
	if err != nil {
		return nil, err
	}
	return g, axes.CheckPositions(g, s.fresh)
}

// findLayers pairs each attention with the inputs that its keys and values start with, and the outputs that they are.
func (d *Decoder) findLayers(ctx context.Context) error {
	g, err := d.traceWithHeadSize(ctx, sizes{rows: 1, past: 5, fresh: 3})
	if err == nil {
		g, err = withBands(ctx, g, false)
	}
	if err != nil {
		return err
	}
	caches, unused := d.caches(), d.caches()
	d.results = ir.AllAxes(len(g.Outputs))
	for _, v := range attentions(g) {
		l := layer{Layer: decoder.Layer{Heads: v.Args[1].Shape[1], Size: v.Args[1].Shape[3]}}
		for part, arg := range v.Args[1:] {
			joined := origin(arg)
			l.present[part] = slices.IndexFunc(g.Outputs, func(out *ir.Value) bool { return origin(out) == joined })
			number, isInput := 0, false
			if joined.Op == ir.Concat && origin(joined.Args[0]).Op == ir.Input {
				number, isInput = origin(joined.Args[0]).Attr.(int)
			}
			if !isInput || number == 0 || l.present[part] < 0 || !slices.Contains(unused, caches[number-1]) {
				return fmt.Errorf("the attention at %.60q does not join a past of its own with the new keys and values, and give that as an output", v.Origin.Name)
			}
			l.past[part] = caches[number-1]
			unused = slices.DeleteFunc(unused, func(place int) bool { return place == l.past[part] })
			d.results = slices.DeleteFunc(d.results, func(place int) bool { return place == l.present[part] })
		}
		keys, values := d.model.Inputs[l.past[0]], d.model.Inputs[l.past[1]]
		if keys.DType != values.DType || !keys.Shape.Equal(values.Shape) || d.cacheShape(l.past[0], 1, 0)[1] != l.Heads {
			return fmt.Errorf("its caches %.100q and %.100q differ from each other, or repeat their heads", keys.Name, values.Name)
		}
		d.layers = append(d.layers, l)
	}
	if len(unused) > 0 {
		return fmt.Errorf("no attention was found that reads its input %.100q", d.model.Inputs[unused[0]].Name)
	}
	if len(d.results) == 0 {
		return errors.New("it has no output but its caches")
	}
	return nil
}

// traceWithHeadSize tries each size of a head where the model declares none, as ONNX Runtime's GenAI does not. A wrong one fails in the first layer.
func (d *Decoder) traceWithHeadSize(ctx context.Context, s sizes) (g *ir.Graph, err error) {
	isOpen := slices.ContainsFunc(d.caches(), func(place int) bool { return d.model.Inputs[place].Shape[3] < 0 })
	for d.headSize = 2; d.headSize <= maxHeadSize; d.headSize += 2 {
		g, err = d.trace(ctx, s, nil, nil)
		if !isOpen || !errors.Is(err, ir.ErrInvalid) {
			return g, err
		}
	}
	return nil, fmt.Errorf("no size of a head fits its caches: %w", err)
}

func attentions(g *ir.Graph) []*ir.Value {
	return slices.DeleteFunc(slices.Clone(g.Values), func(v *ir.Value) bool { return v.Op != ir.Attention })
}

// origin looks through what only moves or converts elements. It guides the search, and proves nothing.
func origin(v *ir.Value) *ir.Value {
	for v.Op == ir.View || v.Op == ir.Cast || v.Op == ir.Copy {
		v = v.Args[0]
	}
	return v
}

// traceText makes the graph that steps are built from.
func (d *Decoder) traceText(ctx context.Context) error {
	g, err := d.trace(ctx, sizes{rows: tracedRows, fresh: manyTokens}, d.results, nil)
	if err == nil {
		g, err = withBands(ctx, g, false)
	}
	if err != nil {
		return err
	}
	found := attentions(g)
	if len(found) != len(d.layers) {
		return fmt.Errorf("it has %d attentions with a past, and %d that its results need without one", len(d.layers), len(found))
	}
	for i, v := range found {
		attr := v.Attr.(ir.AttentionAttr)
		d.layers[i].attr = ir.PagedAttr{Scale: attr.Scale, Softcap: attr.Softcap, Window: attr.Window}
	}
	d.text = axes.Text{Graph: g, Rows: tracedRows, Length: manyTokens, HasTokens: []bool{true}}
	return nil
}

// proveContext finds the length up to which the step is the model. A length between
// two proved ones needs no proof of its own, unless the model decides something there.
func (d *Decoder) proveContext(ctx context.Context) error {
	for _, s := range []sizes{{1, 0, manyTokens - 2}, {1, 5, 3}, {1, 1, 1}, {1, 0, 1}, {1, manyTokens, 1}} {
		if err := d.prove(ctx, s); err != nil {
			return err
		}
	}
	calls, err := d.aroundTurns(ctx)
	if err != nil {
		return err
	}
	proved := manyTokens + 1
	for _, s := range calls {
		err = d.prove(ctx, s)
		if err != nil && s.total() <= proved {
			return err
		} else if err != nil {
			d.context = d.bisect(ctx, proved, s.total())
			return ctx.Err()
		}
		proved = max(proved, s.total())
	}
	d.context = proved
	return nil
}

// bisect returns the last length that can be proved, between one that is and one that is not.
func (d *Decoder) bisect(ctx context.Context, proved, refuted int) int {
	try := func(total int) {
		if total <= proved || total >= refuted {
			return
		}
		if d.prove(ctx, sizes{1, total - 1, 1}) == nil {
			proved = total
		} else {
			refuted = total
		}
	}
	// Most tables of positions end at a power of two, and a length beyond one fails early.
	for total := maxContext; total > proved; total /= 2 {
		try(total)
	}
	try(proved + 1)
	for refuted-proved > 1 {
		try((proved + refuted) / 2)
	}
	return proved
}

// aroundTurns returns calls on both sides of each length at which the model decides something, the shortest first, and then the longest call.
func (d *Decoder) aroundTurns(ctx context.Context) (calls []sizes, err error) {
	byPast, err := d.turns(ctx, func(past int) sizes { return sizes{1, past, probed} })
	if err != nil {
		return nil, err
	}
	byFresh, err := d.turns(ctx, func(fresh int) sizes { return sizes{1, probed, fresh} })
	if err != nil {
		return nil, err
	}
	longest := maxContext
	for _, past := range byPast { // the decision may be about the past, or about the total
		calls = append(calls, sizes{1, past, 1}, sizes{1, past, probed}, sizes{1, past + probed - 1, 1})
	}
	for _, fresh := range byFresh {
		switch {
		case fresh == 0, fresh > manyTokens && slices.Contains(byPast, fresh): // it is about the total
		case fresh > maxProvedTokens:
			longest = min(longest, fresh)
		default:
			calls = append(calls, sizes{1, 0, fresh}, sizes{1, probed, fresh})
		}
	}
	calls = slices.DeleteFunc(calls, func(s sizes) bool { return s.total() > longest })
	slices.SortFunc(calls, func(x, y sizes) int { return cmp.Or(x.total()-y.total(), x.past-y.past) })
	return append(slices.Compact(calls), sizes{1, longest - 1, 1}), nil
}

// turns returns the lengths on both sides of each at which a decision turns, as one of a call's sizes changes.
func (d *Decoder) turns(ctx context.Context, at func(length int) sizes) (around []int, err error) {
	lengths := [3]int{probed + 4, probed + 3, probed}
	var decisions [3]axes.Decisions
	for i, length := range lengths {
		if _, err := d.trace(ctx, at(length), nil, &decisions[i]); err != nil {
			return nil, err
		}
	}
	turns, even := axes.Turns(lengths, decisions)
	turns = slices.DeleteFunc(turns, func(turn float64) bool { return !(turn > -1 && turn < maxContext) })
	if !even || len(turns) > maxTurns {
		return nil, errors.New("it decides by the length in a way that cannot be followed")
	}
	for _, turn := range turns {
		for length := max(int(math.Ceil(turn))-1, 0); length <= int(turn)+1; length++ {
			around = append(around, length)
		}
	}
	return around, nil
}

// prove compares the model's graph for one row with a step whose attention joins the past, as the model's should.
func (d *Decoder) prove(ctx context.Context, s sizes) error {
	own, err := d.trace(ctx, s, nil, nil)
	if err != nil {
		return err
	}
	rebuilt, err := ir.Build(func(b *ir.Builder) []*ir.Value {
		inputs, outputs := d.feed(b, s), make([]*ir.Value, len(own.Outputs))
		attend := func(i int, q, k, v *ir.Value) *ir.Value {
			l := d.layers[i]
			for part, fresh := range []*ir.Value{k, v} {
				past := inputs[l.past[part]]
				outputs[l.present[part]] = b.Concat(lengthAxis, past, b.Cast(fresh, past.DType))
			}
			return b.Attention(q, b.Cast(outputs[l.present[0]], q.DType), b.Cast(outputs[l.present[1]], q.DType), nil, l.attr.Band())
		}
		step := axes.Step{Positions: positions(b, s, tensor.Int32), Starts: b.Cast(b.Ints(0, s.fresh), tensor.Int32), Attend: attend}
		joined := d.buildWith(b, inputs[slices.Index(d.roles, tokenIDs)], step)
		for i, place := range d.results {
			outputs[place] = joined.Outputs[i]
		}
		d.hasTokens = joined.HasTokens
		return outputs
	})
	if err == nil {
		rebuilt, err = withBands(ctx, rebuilt, true)
	}
	if err == nil {
		own, err = withBands(ctx, own, true)
	}
	if err == nil && !axes.Equivalent(own, rebuilt) {
		return fmt.Errorf("what it computes for %d new tokens after %d is not what it computes for them without a past", s.fresh, s.past)
	}
	return err
}
