package compile

import (
	"math"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// fuser places each value, from the last to the first, so that all its readers
// are placed before it is. A value is computed inside the groups that read it
// if that costs little; else the first of them computes and stores it; else it
// is the root of a new group.
type fuser struct {
	*unit
	values []placement
}

// placement is what the fuser knows of one value.
type placement struct {
	uses []*use
	// stored says that it must be in memory, before the group with the root firstReader.
	stored      bool
	firstReader int

	// cost and tensors count the primitives and the tensors that computing it again would take.
	cost, tensors int
	// rowLength is that of a reduction of which it is an elementwise function.
	rowLength int
	// readers counts the live values that have it as an argument.
	readers int
	// epilogueOf is the product, if any, that can store it in place of its own result.
	epilogueOf *ir.Value
	// isRescaled says that it comes from the product of a folded norm, which only that scale makes fit half precision.
	isRescaled bool
}

const tooCostly = 1 << 20

func isAnchor(v *ir.Value) bool {
	switch v.Op {
	case ir.MatMul, ir.Conv, ir.Attention, ir.Native, ir.Moments, ir.Scan, ir.SegmentReduce, ir.Forest, ir.ArgSort, ir.Scatter:
		return true
	case ir.CacheWrite, ir.PagedAttention, ir.Sample:
		return true
	default:
		return false
	}
}

// readsWhole reports whether v is no kernel, and so takes its arguments in row-major order.
func readsWhole(v *ir.Value) bool { return v.Op == ir.HostCall || v.Op == ir.Loop || v.Op == ir.Part }

// storage returns the value whose memory v is, if v is stored in row-major order.
func storage(v *ir.Value) *ir.Value {
	for v.IsReshape() {
		v = v.Args[0]
	}
	return v
}

// operand returns the stored value that an anchor's argument is read from, and
// where. A product reads its larger operand, if that is an input, through a
// widening cast, so that no converted copy of a stored tensor is made.
func operand(anchor *ir.Value, i int) (*ir.Value, ir.Layout) {
	arg := anchor.Args[i]
	source, l := arg.Source()
	if anchor.Op == ir.MatMul && source.Op == ir.Cast && source.Elements() >= sourceOf(anchor.Args[1-i]).Elements() {
		input, inner := source.Args[0].Source()
		if input.Op == ir.Input && input.DType != tensor.Bool && input.DType.Size() <= source.DType.Size() {
			if composed, ok := ir.Compose(arg.Shape, l, source.Shape, inner); ok {
				return input, composed
			}
		}
	}
	return storage(source), l
}

func fuse(u *unit) error {
	f := &fuser{unit: u, values: make([]placement, len(u.graph.Values))}
	live := f.markStored()
	f.markEpilogueEnds(live)
	for _, v := range u.graph.Values {
		f.measure(v)
	}
	for _, v := range slices.Backward(u.graph.Values) {
		if p := &f.values[v.ID]; live[v.ID] && (p.stored || len(p.uses) > 0) && v.Op != ir.Input && !u.weights[v.ID] {
			f.place(v, p)
		}
	}
	f.attachEpilogues()
	f.attachMoments()
	slices.Reverse(u.groups)
	return nil
}

// markStored marks what outputs and anchors read from memory, and returns which values a run needs.
func (f *fuser) markStored() []bool {
	live := make([]bool, len(f.values))
	for _, out := range f.graph.Outputs {
		live[out.ID] = true
		f.store(out, math.MaxInt)
	}
	for _, v := range slices.Backward(f.graph.Values) {
		if !live[v.ID] || f.weights[v.ID] {
			continue
		}
		if isJoinedInPlace(v) {
			f.join(v)
		}
		for i, arg := range v.Args {
			live[arg.ID] = true
			f.values[arg.ID].readers++
			if readsWhole(v) {
				f.store(arg, v.ID)
			} else if isAnchor(v) {
				source, _ := operand(v, i)
				f.store(source, v.ID)
			}
		}
	}
	return live
}

// join gives a Concat the memory of its Places, and has them written.
func (f *fuser) join(whole *ir.Value) {
	if f.wholes == nil {
		f.wholes = map[int]*ir.Value{}
	}
	for _, arg := range whole.Args {
		place, _ := arg.Source()
		f.wholes[place.Attr.(ir.PlaceAttr).Whole] = whole
		f.store(place, whole.ID)
	}
}

func (f *fuser) store(v *ir.Value, reader int) {
	p := &f.values[storage(v).ID]
	if !p.stored || reader < p.firstReader {
		p.stored, p.firstReader = true, reader
	}
}

func (f *fuser) measure(v *ir.Value) {
	p := &f.values[v.ID]
	switch {
	case v.Op == ir.Iota, v.Splat() != nil:
		return
	case v.Op == ir.Reduce:
		p.cost, p.rowLength = tooCostly, v.Args[0].Elements()/v.Elements()
		return
	case v.Op == ir.Input, readsWhole(v), isAnchor(v), f.weights[v.ID], v.Op == ir.Place, isJoinedInPlace(v):
		p.tensors = 1
		return
	case v.Op == ir.Sin, v.Op == ir.Cos: // their tables are read by each head of each layer
		p.cost = f.traits.MaxRecompute + 1
	case v.Op != ir.View:
		p.cost = 1
	case f.repeatsStored(v):
		p.tensors = 1
		return
	}
	for i, arg := range v.Args {
		a := &f.values[arg.ID]
		if a.stored || v.Op == ir.Concat || i == 0 && (v.Op == ir.Pad || v.Op == ir.Gather) {
			p.tensors++
			continue
		}
		p.cost, p.tensors = min(p.cost+a.cost, tooCostly), min(p.tensors+a.tensors, tooCostly)
		if v.Op.IsElementwise() || v.IsReshape() {
			p.rowLength = max(p.rowLength, a.rowLength)
		}
	}
}

// repeatsStored reports whether a view broadcasts a value that is too costly to compute again, and so will be in memory.
func (f *fuser) repeatsStored(view *ir.Value) bool {
	p := &f.values[view.Args[0].ID]
	return view.Elements() > view.Args[0].Elements() && f.tooCostlyToRecompute(p) && p.cost < tooCostly
}

func (f *fuser) place(v *ir.Value, p *placement) {
	switch {
	case isAnchor(v), readsWhole(v):
		f.groups = append(f.groups, &group{root: v, anchor: v})
	case isJoinedInPlace(v): // its Places write it
	case v.Op == ir.Place:
		f.newPlaceGroup(v)
	case v.Op == ir.Iota, v.Op == ir.View:
		// Both are free, so each reader that can have them does.
		for _, u := range p.uses {
			if !f.inline(u) {
				p.stored = true
			}
		}
		if p.stored {
			f.newGroup(v)
		}
	case f.Unfused:
		f.newGroup(v)
	default:
		f.placeComputed(v, p)
	}
}

// placeComputed tries the ways to fuse a value, from the cheapest to the dearest.
func (f *fuser) placeComputed(v *ir.Value, p *placement) {
	for _, u := range p.uses {
		f.expectRows(u, p.rowLength)
	}
	if p.endsEpilogue(v) || f.traits.EagerEpilogues && p.precedesReduction(v) {
		f.newGroup(v)
		return
	}
	isFree := p.isComputedOnce() || f.isTrivial(p) || widensHalf(v)
	if !p.stored && isFree && f.inlineAll(p.uses) {
		return
	}
	if f.storeFromFirstReader(p) {
		return
	}
	if !p.stored && !f.tooCostlyToRecompute(p) && f.inlineAll(p.uses) {
		return
	}
	f.newGroup(v)
}

// isComputedOnce reports whether inlining the value computes each of its elements once.
func (p *placement) isComputedOnce() bool { return len(p.uses) == 1 && !p.uses[0].repeats() }

// isTrivial reports whether computing the value again costs no more than loading it.
func (f *fuser) isTrivial(p *placement) bool {
	return p.cost <= min(2, f.traits.MaxRecompute) && p.tensors <= 1
}

// widensHalf reports whether v is a cast whose argument takes half the memory, and so is the one to store.
func widensHalf(v *ir.Value) bool {
	return v.Op == ir.Cast && v.Args[0].DType.IsHalf() && v.DType == tensor.Float32
}

func (f *fuser) tooCostlyToRecompute(p *placement) bool { return p.cost > f.traits.MaxRecompute }

// isNeededBefore reports whether something reads the value from memory no later than g runs.
func (p *placement) isNeededBefore(g *group) bool { return p.stored && p.firstReader <= g.root.ID }

// isReadTwiceBy reports whether g reads the value through two layouts, of which a store could serve only one.
func (p *placement) isReadTwiceBy(g *group) bool {
	count := 0
	for _, u := range p.uses {
		if u.group == g {
			count++
		}
	}
	return count > 1
}

// expectRows gives rows to a group that spreads a function of a reduction along them.
func (f *fuser) expectRows(u *use, length int) {
	if u.group.rowLength == 0 && length > 0 && length <= f.traits.MaxRow && !f.endsReduction(u.group) && u.walksRows(length) {
		u.group.rowLength = length
	}
}

// endsReduction reports whether a group alone reads a reduction, point by point, and so is to be its
// epilogue. That must not give way to another reduction whose length equals the group's by chance.
func (f *fuser) endsReduction(g *group) bool {
	return slices.ContainsFunc(g.uses, func(u *use) bool {
		v := u.value
		for v.IsReshape() && f.values[v.ID].readers == 1 {
			v = v.Args[0]
		}
		p := &f.values[v.ID]
		return v.Op == ir.Reduce && p.readers == 1 && !p.stored && u.walksAll()
	})
}

// inlineAll reports whether no use is left that loads the value.
func (f *fuser) inlineAll(uses []*use) bool {
	for _, u := range uses {
		if !u.inline && (u.group.isFull() || !f.inline(u)) {
			return false
		}
	}
	return true
}

// storeFromFirstReader makes the value another output of the first group that reads it.
func (f *fuser) storeFromFirstReader(p *placement) bool {
	if len(p.uses) == 0 {
		return false
	}
	first := slices.MinFunc(p.uses, func(x, y *use) int { return x.group.root.ID - y.group.root.ID })
	g := first.group
	if p.isNeededBefore(g) || p.isReadTwiceBy(g) {
		return false
	}
	perPoint := first.walksAll() && g.rowLength <= f.traits.MaxRow
	perRow := g.rowLength > 0 && (g.reduces > 0 || first.value.Op == ir.Reduce) && first.walksRows(g.rowLength)
	if !perPoint && !perRow || !f.inlineAll([]*use{first}) {
		return false
	}
	g.stores = append(g.stores, store{first, first.value, first.at})
	return true
}

func (f *fuser) newGroup(root *ir.Value) {
	g := &group{root: root, space: tensor.Shape{root.Elements()}}
	u := &use{group: g, value: root, at: g.track(ir.Dense(g.space))}
	g.uses, g.stores = append(make([]*use, 0, 8), u), []store{{u, root, u.at}}
	f.inline(u) // a walk in row-major order composes with everything
	f.groups = append(f.groups, g)
}

// newPlaceGroup starts a kernel that walks a Place's argument, and stores it by the Place's layout.
func (f *fuser) newPlaceGroup(place *ir.Value) {
	x := place.Args[0]
	g := &group{root: place, space: tensor.Shape{x.Elements()}}
	u := f.request(g, x, g.track(ir.Dense(g.space)))
	g.stores = []store{{u, place, g.compose(u.at, x.Shape, place.Attr.(ir.PlaceAttr).At)}}
	f.groups = append(f.groups, g)
}

// request returns the group's use of a value.
func (f *fuser) request(g *group, v *ir.Value, at *ir.Layout) *use {
	for _, u := range g.uses {
		if u.value == v && u.at.Equal(*at) {
			return u
		}
	}
	u := &use{group: g, value: v, at: at}
	g.uses = append(g.uses, u)
	f.values[v.ID].uses = append(f.values[v.ID].uses, u)
	return u
}
