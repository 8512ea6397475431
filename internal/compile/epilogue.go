package compile

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

func takesEpilogue(v *ir.Value) bool {
	return v.Op == ir.MatMul || v.Op == ir.Conv || v.Op == ir.Native
}

// markEpilogueEnds finds the values through which all of a product's result passes, by
// elementwise work alone. Such a value can be stored in place of the result.
func (f *fuser) markEpilogueEnds(live []bool) {
	from := make([]*ir.Value, len(f.values)) // the latest product of which a value is an elementwise function
	open := make([]int, len(f.values))       // by product: the reads of those values that have not been met yet
	for _, v := range f.graph.Values {
		if !live[v.ID] || f.weights[v.ID] {
			continue
		}
		p := &f.values[v.ID]
		var product *ir.Value
		if takesEpilogue(v) {
			product = v
		} else if v.Op.IsElementwise() || v.IsReshape() {
			product = latest(ir.Map(v.Args, func(arg *ir.Value) *ir.Value { return from[arg.ID] }))
		}
		if product == nil {
			continue
		}
		for _, arg := range v.Args {
			if from[arg.ID] == product {
				open[product.ID]--
				p.isRescaled = p.isRescaled || f.values[arg.ID].isRescaled || rescales(v)
			}
		}
		from[v.ID] = product
		if open[product.ID] == 0 {
			p.epilogueOf = product
		}
		open[product.ID] += p.readers
		if p.stored {
			open[product.ID]++
		}
	}
}

// endsEpilogue reports whether a product should store v, so that its readers need not compute it:
// several would, and v takes no more bytes than the product, or one would for each element many times.
func (p *placement) endsEpilogue(v *ir.Value) bool {
	if p.epilogueOf == nil {
		return false
	}
	isShared := p.stored || !p.isReadByOneGroup()
	if p.isRescaled && (v.DType.IsHalf() || rescales(v)) && (isShared || !p.uses[0].group.canBeEpilogue()) {
		return true
	}
	return isShared && v.DType.Size() <= p.epilogueOf.DType.Size() || !widensHalf(v) && slices.ContainsFunc(p.uses, (*use).repeats)
}

// precedesReduction reports whether v could end an epilogue, and its reader, which reduces, could not continue that.
func (p *placement) precedesReduction(v *ir.Value) bool {
	return p.epilogueOf != nil && v.DType.Size() <= p.epilogueOf.DType.Size() && p.isReadByOneGroup() && p.uses[0].group.reduces > 0
}

// rescales reports whether v divides a product's rows by their deviation.
func rescales(v *ir.Value) bool {
	return v.Op == ir.Mul && sourceOf(v.Args[1]).Op == ir.RowStat && widensHalf(v.Args[0]) && takesEpilogue(sourceOf(v.Args[0].Args[0]))
}

func latest(values []*ir.Value) (last *ir.Value) {
	for _, v := range values {
		if v != nil && (last == nil || v.ID > last.ID) {
			last = v
		}
	}
	return last
}

// attachEpilogues joins each product to the one group that reads its result, where the target can run both as one.
func (f *fuser) attachEpilogues() {
	f.groups = slices.DeleteFunc(f.groups, func(product *group) bool {
		v := product.root
		p := &f.values[v.ID]
		if f.Unfused || !takesEpilogue(v) || !p.isReadByOneGroup() || !p.uses[0].group.canBeEpilogue() {
			return false
		}
		switch first := p.uses[0]; {
		case len(p.uses) == 1 && first.walksAll():
			return f.attach(v, first.group)
		case len(p.uses) == 1:
			return f.traits.StridedStores && f.attachPermuted(first)
		default:
			return f.traits.GatedEpilogues && walksBothHalves(p.uses) && f.attach(v, first.group)
		}
	})
}

func (p *placement) isReadByOneGroup() bool {
	return !p.stored && len(p.uses) > 0 && !slices.ContainsFunc(p.uses, func(u *use) bool { return u.group != p.uses[0].group })
}

func (f *fuser) attach(product *ir.Value, g *group) bool {
	g.anchor = product
	f.buildKernel(g)
	if !f.target.Fuses(&g.kernel.Kernel) {
		g.anchor, g.kernel = nil, nil
	}
	return g.anchor != nil
}

// attachPermuted has a group that reads a product through a transpose walk it in order, and transpose its stores.
func (f *fuser) attachPermuted(u *use) bool {
	order, ok := u.transposedOrder()
	if !ok {
		return false
	}
	g := u.group
	g.permute(order)
	if f.attach(u.value, g) {
		return true
	}
	g.permute(inverse(order))
	return false
}

// walksBothHalves reports whether two uses walk the left and the right half of a product's columns, in step.
func walksBothHalves(uses []*use) bool {
	v, space := uses[0].value, uses[0].group.space
	columns := v.Shape[v.Rank()-1]
	if len(uses) != 2 || columns%2 != 0 || 2*space.Elements() != v.Elements() {
		return false
	}
	half := tensor.Shape{v.Elements() / columns, columns / 2}
	left, ok := ir.Compose(space, ir.Dense(space), half, ir.Layout{Strides: []int{columns, 1}})
	right := ir.Layout{Strides: left.Strides, Offset: columns / 2}
	return ok && (uses[0].at.Equal(left) && uses[1].at.Equal(right) || uses[0].at.Equal(right) && uses[1].at.Equal(left))
}
