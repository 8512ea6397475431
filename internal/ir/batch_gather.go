package ir

import (
	"slices"

	"github.com/tensord/tensord/tensor"
)

// indexTerm is a checked index, of the given size, times a stride.
type indexTerm struct {
	value        *Value
	size, stride int
}

// describeOwnGather proves a gather in which each row picks from its own part of
// the table, as x[arange(rows), i] and take_along_axis do. The indices are a
// constant that rises evenly with the row, plus terms that cannot leave the part.
func (p *rowProof) describeOwnGather(v *Value, at rowPlace) ([]byte, error) {
	table, indices, axis := v.Args[0], v.Args[1], v.Attr.(int)
	var constants []*Value
	var terms []indexTerm
	if !splitIndex(indices, &constants, &terms) || len(constants) == 0 {
		return nil, mixesRows(v)
	}
	starts := make([]int, indices.Elements())
	for _, constant := range constants {
		t, err := p.evaluate(constant)
		if err != nil {
			return nil, err
		}
		for i := range starts {
			starts[i] += int(t.Int(i))
		}
	}
	unit := at.inner * indices.Shape[at.axis+1:].Elements()
	// The gathered axis is [outer, rows, part].
	part := starts[unit] - starts[0]
	if part <= 0 || part > table.Shape[axis] || table.Shape[axis]%(part*p.rows) != 0 {
		return nil, mixesRows(v)
	}

	text, reach := appendInts(nil, []int{axis}), 0
	for _, term := range terms {
		key, err := p.sliceAt(term.value, at)
		if err != nil {
			return nil, err
		}
		stride := term.stride
		if stride%(part*p.rows) == 0 {
			stride /= p.rows
		} else {
			reach += (term.size - 1) * stride
		}
		text = append(appendInts(text, []int{stride}), key[:]...)
	}
	var own []int
	for i, start := range starts {
		row := i / unit % p.rows
		if start < 0 || start/part%p.rows != row || start%part+reach >= part || start != starts[i-row*unit]+row*part {
			return nil, mixesRows(v)
		}
		if row == 0 {
			own = append(own, start/part/p.rows*part+start%part)
		}
	}
	key, err := p.sliceAt(table, rowPlace{axis, part})
	return append(appendInts(text, own), key[:]...), err
}

// splitIndex takes a sum of indices apart, and reports whether each part is a constant or bounded.
func splitIndex(v *Value, constants *[]*Value, terms *[]indexTerm) bool {
	if v.IsConstant() {
		*constants = append(*constants, v)
		return v.Elements() <= knownLimit
	}
	if v.Op == Add {
		return splitIndex(v.Args[0], constants, terms) && splitIndex(v.Args[1], constants, terms)
	}
	stride := 1
	if v.Op == Mul {
		factor := slices.IndexFunc(v.Args, func(arg *Value) bool { return arg.Splat() != nil })
		if factor < 0 {
			return false
		}
		v, stride = v.Args[1-factor], int(v.Args[factor].Splat().Int(0))
	}
	checked := v
	for checked.Op == View {
		checked = checked.Args[0]
	}
	if checked.Op != CheckIndex || stride < 0 || stride > tensor.MaxElements/max(checked.Attr.(int), 1) {
		return false
	}
	*terms = append(*terms, indexTerm{v, checked.Attr.(int), stride})
	return true
}
