package ir

import (
	"errors"
	"slices"

	"github.com/tensord/tensord/tensor"
)

// knownLimit bounds the elements that Known computes on the way to one value.
const knownLimit = 1 << 22

// knownBudget bounds those of a whole build, since values keep them and a loop may ask again and again.
const knownBudget = 4 * knownLimit

// GraphBreak is the work that must run before building can go on.
type GraphBreak struct {
	// Graph's first output is the value needed. The others are carried over: later
	// graphs of this builder read them as the inputs FirstInput, FirstInput+1...
	// If the value needed is an input itself, the graph holds nothing else.
	Graph      *Graph
	FirstInput int
}

// Resolver runs a graph break, keeps what it carries over, and returns its first output.
//
// A trace makes the same breaks whenever its inputs' dtypes and shapes and the
// answers so far are the same, so an engine may cache plans under those.
type Resolver func(GraphBreak) (*tensor.Tensor, error)

// Known returns v's elements if no input reaches it and they are cheap to compute.
func (b *Builder) Known(v *Value) (*tensor.Tensor, bool) {
	done := func(v *Value) bool { return v.known != nil || v.Op == Const }
	result := func(v *Value) *tensor.Tensor {
		if v.Op == Const {
			return v.Attr.(*Constant).Tensor
		}
		return v.known
	}
	if done(v) || v.variable {
		return result(v), done(v)
	}
	c := newCone([]*Value{v}, done)
	pending := slices.DeleteFunc(slices.Clone(c.values), done)
	c.release()
	work := 0.0
	for _, p := range pending {
		work += p.evalWork()
	}
	if work > knownLimit || work > foldLimit && b.knownWork > knownBudget {
		return nil, false
	}
	b.knownWork += work
	for _, p := range pending {
		args := make([]*tensor.Tensor, len(p.Args))
		for i, arg := range p.Args {
			args[i] = result(arg)
		}
		var err error
		p.known, err = EvalValue(p, args)
		if err != nil {
			Fail(err)
		}
	}
	return v.known, true
}

// evalWork estimates what the reference evaluator does for v.
func (v *Value) evalWork() float64 {
	const perPrimitive = 64
	return float64(v.Elements()) + v.MatrixOps() + v.overRounds(func(inner *Value) float64 { return perPrimitive + inner.evalWork() })
}

// Need returns v's elements, whatever it takes: unless they are Known, it breaks
// the graph here and has the Resolver run it. All that is built afterwards holds
// for this answer only, and v has become a constant. Use it for sizes, trip
// counts and conditions, not for data.
func (b *Builder) Need(v *Value) *tensor.Tensor {
	if t, ok := b.Known(v); ok {
		return t
	}
	if v.nesting > 0 {
		Fail(ErrVaries)
	}
	if b.Resolver == nil {
		Fail(ErrNeedsData)
	}
	if v.Elements() > knownLimit {
		Failf("a tensor of shape %v is too large to decide a shape", v.Shape)
	}
	var carried []*Value
	if v.Op != Input {
		carried = b.held(v)
	}
	answer := b.cut([]*Value{v}, carried, b.Resolver)
	v.Op, v.Args, v.Attr, v.variable = Const, nil, hashed(answer), false
	return answer
}

// Break ends a graph with some values as its first outputs, and has resolve run it. Unlike
// with Need they stay variable, and what is built afterwards depends only on resolve's answer.
func (b *Builder) Break(values []*Value, resolve Resolver) *tensor.Tensor {
	return b.cut(values, b.held(nil), resolve)
}

func (b *Builder) cut(values, carried []*Value, resolve Resolver) *tensor.Tensor {
	answer, err := resolve(GraphBreak{Graph: Extract(slices.Concat(values, carried)...), FirstInput: b.inputs})
	if err != nil {
		Fail(err)
	}
	for _, c := range carried {
		c.Op, c.Args, c.Attr = Input, nil, b.inputs
		b.inputs++
	}
	return answer
}

// ErrNeedsData ends a build without a Resolver at the first shape or branch that depends on an input's values.
var ErrNeedsData = errors.New("a shape or a branch depends on the values of the inputs")

// NeedInts is Need for a list of whole numbers.
func (b *Builder) NeedInts(v *Value) []int {
	t := b.Need(v)
	values := make([]int, t.Len())
	for i := range values {
		values[i] = int(t.Int(i))
	}
	return values
}

// Hold tells the builder, until release is called, how to list the values that
// will be used again. A graph break carries those over, where later graphs would
// otherwise compute them anew. The list may have nil entries.
func (b *Builder) Hold(live func() []*Value) (release func()) {
	b.holds = append(b.holds, &live)
	return func() {
		b.holds = slices.DeleteFunc(b.holds, func(hold *func() []*Value) bool { return hold == &live })
	}
}

// held returns the computed values behind all holds, in a repeatable order.
func (b *Builder) held(except *Value) []*Value {
	var values []*Value
	for _, live := range b.holds {
		for _, v := range (*live)() {
			for v != nil && v.Op == View {
				v = v.Args[0]
			}
			if v != nil && v != except && v.variable && v.Op != Input && v.nesting == 0 {
				values = append(values, v)
			}
		}
	}
	slices.SortFunc(values, func(x, y *Value) int { return x.ID - y.ID })
	return slices.Compact(values)
}
