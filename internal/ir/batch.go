package ir

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/tensord/tensord/tensor"
)

// maxProofValues bounds the depth of the proof's recursion.
const maxProofValues = 500_000

// RowFunction proves that row r of each output of g is one function, the same
// for all r, of row r of the batched inputs and of the whole of the others. It
// returns a digest of that function, or why it cannot tell.
//
// Batched inputs and all outputs have the given number of rows, two at least, on
// their first axis. Sizes are plain numbers here, so one trace cannot show that a
// constant was made from the number of rows: traces with equal digests do.
func RowFunction(g *Graph, rows int, batched func(input int) bool) (digest Key, err error) {
	if rows < 2 || len(g.Values) > maxProofValues {
		return digest, fmt.Errorf("cannot follow %d rows through %d primitives", rows, len(g.Values))
	}
	g = Extract(g.Outputs...) // evaluating constants leaves notes on the values
	p := &rowProof{rows: rows, batched: batched, wholes: make([]wholeValue, len(g.Values)), slices: map[rowQuery]rowAnswer{}}
	for _, v := range g.Values {
		p.wholes[v.ID] = p.describeWhole(v)
	}
	var text []byte
	for _, out := range g.Outputs {
		if out.Rank() == 0 || out.Shape[0] != rows {
			return digest, fmt.Errorf("an output of shape %v has no row for each of the %d of the inputs", out.Shape, rows)
		}
		key, err := p.sliceAt(out, rowPlace{axis: 0, inner: 1})
		if err != nil {
			return digest, err
		}
		text = append(appendInts(text, out.Shape[1:]), key[:]...)
	}
	return sha256.Sum256(text), nil
}

// rowProof works back from the outputs. Each row needs either the whole of a
// value, which no batched input may then reach, or its own slice: with the value
// seen as [outer, rows, unit], the elements that have the row's middle index.
type rowProof struct {
	rows    int
	batched func(input int) bool
	wholes  []wholeValue // by ID
	slices  map[rowQuery]rowAnswer
	folder  Builder
}

type wholeValue struct {
	digest  Key
	batched bool
}

type rowQuery struct{ id, unit int }

type rowAnswer struct {
	digest Key
	err    error
}

// rowPlace says that an axis is [outer, rows, inner].
type rowPlace struct{ axis, inner int }

// wholeArg stands for the axis of an argument that each row needs all of.
const wholeArg = -1

var errRowsDiffer = errors.New("a constant differs from row to row")

func mixesRows(v *Value) error {
	if v.Origin.Op == "" {
		return fmt.Errorf("a %v may mix rows", v.Op)
	}
	return fmt.Errorf("a %v in %.60q %.60q may mix rows", v.Op, v.Origin.Op, v.Origin.Name)
}

func (p *rowProof) describeWhole(v *Value) wholeValue {
	text, batched := v.appendKey(nil), v.Op == Input && p.batched(v.Attr.(int))
	for _, arg := range v.Args {
		text = append(text, p.wholes[arg.ID].digest[:]...)
		batched = batched || p.wholes[arg.ID].batched
	}
	return wholeValue{sha256.Sum256(text), batched}
}

// whole returns the digest of an argument that each row of its user needs all of.
func (p *rowProof) whole(arg, user *Value) (Key, error) {
	if p.wholes[arg.ID].batched {
		return Key{}, mixesRows(user)
	}
	return p.wholes[arg.ID].digest, nil
}

// locate finds the axis of a shape that holds the rows.
func (p *rowProof) locate(shape tensor.Shape, unit int) (rowPlace, bool) {
	for axis, stride := range shape.Strides() {
		if stride > 0 && unit%stride == 0 && unit > 0 && shape[axis]%(unit/stride*p.rows) == 0 {
			return rowPlace{axis, unit / stride}, true
		}
	}
	return rowPlace{}, false
}

// oneRow returns the shape of a row's slice.
func (p *rowProof) oneRow(shape tensor.Shape, axis int) tensor.Shape {
	shape = slices.Clone(shape)
	shape[axis] /= p.rows
	return shape
}

func (p *rowProof) sliceAt(v *Value, at rowPlace) (Key, error) {
	if v.Elements() == 0 {
		return Key{}, nil
	}
	return p.slice(v, at.inner*v.Shape[at.axis+1:].Elements())
}

// slice returns the digest of how each row's slice of v is computed.
func (p *rowProof) slice(v *Value, unit int) (Key, error) {
	answer, ok := p.slices[rowQuery{v.ID, unit}]
	if ok {
		return answer.digest, answer.err
	}
	at, ok := p.locate(v.Shape, unit)
	if !ok {
		return Key{}, mixesRows(v)
	}
	text, err := p.describeSlice(v, at, unit)
	if err != nil && v.IsConstant() {
		text, err = p.equalRows(v, unit)
	}
	text = appendInts(append(text, byte(v.Op), byte(v.DType)), append(p.oneRow(v.Shape, at.axis), unit))
	answer = rowAnswer{sha256.Sum256(text), err}
	p.slices[rowQuery{v.ID, unit}] = answer
	return answer.digest, answer.err
}

func (p *rowProof) describeSlice(v *Value, at rowPlace, unit int) ([]byte, error) {
	switch {
	case v.Op == Input && p.batched(v.Attr.(int)) && unit*p.rows == v.Elements():
		return appendInts(nil, []int{v.Attr.(int)}), nil
	case v.Op == View:
		return p.describeView(v, unit)
	}
	axes := rowAxesOfArgs(v, at.axis)
	if axes == nil {
		return nil, mixesRows(v)
	}
	text := fmt.Appendf(nil, "%#v;", v.Attr)
	for i, arg := range v.Args {
		var key Key
		var err error
		switch {
		case axes[i] == wholeArg:
			key, err = p.whole(arg, v)
		case arg.Shape[axes[i]]%(at.inner*p.rows) != 0:
			err = mixesRows(v)
		default:
			key, err = p.sliceAt(arg, rowPlace{axes[i], at.inner})
		}
		if err != nil && v.Op == Gather && axes[1] != wholeArg {
			return p.describeOwnGather(v, rowPlace{axes[1], at.inner})
		} else if err != nil {
			return nil, err
		}
		text = append(text, key[:]...)
	}
	return text, nil
}

// rowAxesOfArgs returns, for each argument, the axis that runs along a given
// axis of v, or wholeArg. It returns nil if v combines elements along that axis.
func rowAxesOfArgs(v *Value, axis int) []int {
	last := v.Rank() - 1
	switch {
	case v.Op.IsElementwise(), v.Op == Reduce, v.Op == Concat:
		return slices.Repeat([]int{axis}, len(v.Args))
	case v.Op == Scan, v.Op == Softmax, v.Op == ArgSort:
		if axis < last {
			return []int{axis}
		}
	case v.Op == Pad:
		if v.Shape[axis] == v.Args[0].Shape[axis] {
			return []int{axis, wholeArg}
		}
	case v.Op == Gather:
		first, count := v.Attr.(int), v.Args[1].Rank()
		if axis < first {
			return []int{axis, wholeArg}
		} else if axis < first+count {
			return []int{wholeArg, axis - first}
		}
		return []int{axis - count + 1, wholeArg}
	case v.Op == Scatter && axis != 1:
		return []int{axis, wholeArg, axis}
	case v.Op == MatMul && axis == last:
		return []int{wholeArg, axis}
	case v.Op == MatMul && axis == last-1, v.Op == Conv && axis == 0:
		return []int{axis, wholeArg}
	case v.Op == MatMul:
		return []int{axis, axis}
	case v.Op == Recurrent && axis == 1:
		return []int{1, wholeArg, wholeArg, wholeArg, 0, 0, 0}[:len(v.Args)]
	case v.Op == Attention && v.Attr.(AttentionAttr).Packed:
	case v.Op == Attention && axis == 0:
		return []int{0, 0, 0, 0}
	case v.Op == Attention && axis == 1 && !v.Attr.(AttentionAttr).IsBanded():
		return []int{2, wholeArg, wholeArg, 2}
	case v.Op == Attention && axis == 2 && v.Args[0].Shape[1] == v.Args[1].Shape[1]:
		return []int{1, 1, 1, 1}
	}
	return nil
}

// describeView follows the rows through a view: they step through its source
// evenly, and nothing else crosses from one row's slice to another's.
func (p *rowProof) describeView(v *Value, unit int) ([]byte, error) {
	at, _ := p.locate(v.Shape, unit)
	source, l := v.Args[0], v.Attr.(Layout)
	stride, step := l.Strides[at.axis], l.Strides[at.axis]*at.inner
	// The walk of row 0, with the rows' axis as [outer, inner].
	shape := slices.Replace(slices.Clone(v.Shape), at.axis, at.axis+1, v.Shape[at.axis]/at.inner/p.rows, at.inner)
	l.Strides = slices.Replace(slices.Clone(l.Strides), at.axis, at.axis+1, step*p.rows, stride)

	var key Key
	var err error
	if step == 0 {
		key, err = p.whole(source, v)
	} else {
		if step < 0 || source.Elements()%(step*p.rows) != 0 {
			return nil, mixesRows(v)
		}
		seen := tensor.Shape{source.Elements() / step / p.rows, p.rows, step}
		row, affine := Compose(shape, l, seen, Layout{Strides: []int{0, 1, 0}})
		if !affine || !row.Equal(Layout{Strides: make([]int, len(shape))}) {
			return nil, mixesRows(v)
		}
		l, affine = Compose(shape, l, seen, Layout{Strides: []int{step, 0, 1}})
		if !affine {
			return nil, mixesRows(v)
		}
		key, err = p.slice(source, step)
	}
	shape, walk := Coalesce(shape, l)
	return append(appendInts(appendInts(nil, shape), append(walk[0].Strides, walk[0].Offset)), key[:]...), err
}

// equalRows returns the slice that all rows of a constant share.
func (p *rowProof) equalRows(v *Value, unit int) ([]byte, error) {
	t, err := p.evaluate(v)
	if err != nil {
		return nil, err
	}
	var first []byte
	size := unit * v.DType.Size()
	for group := range slices.Chunk(t.Data, size*p.rows) {
		if !slices.Equal(group[size:], group[:len(group)-size]) {
			return nil, errRowsDiffer
		}
		first = append(first, group[:size]...)
	}
	return first, nil
}

func (p *rowProof) evaluate(v *Value) (t *tensor.Tensor, err error) {
	known := false
	if err = Try(func() { t, known = p.folder.Known(v) }); err == nil && !known {
		err = mixesRows(v)
	}
	return t, err
}

// Outline is a digest of g's arithmetic on its inputs, without sizes, views or
// constants other than scalars. A trace of a single row has no rows to follow,
// but its outline shows whether the model treats a lone row in a way of its own.
func Outline(g *Graph) Key {
	keys := make([]Key, len(g.Values))
	for _, v := range g.Values {
		text := []byte{byte(v.Op), byte(v.DType)}
		switch {
		case v.IsConstant() && v.Splat() != nil && v.DType.IsFloat():
			text = v.Splat().Data
		case v.IsConstant():
			text = nil
		case v.Op == Input:
			text = appendInts(text, []int{v.Attr.(int)})
		case v.Op == View, v.Op == Gather && !v.Args[0].IsConstant():
			keys[v.ID] = keys[v.Args[0].ID]
			continue
		default:
			for _, arg := range v.Args {
				text = append(text, keys[arg.ID][:]...)
			}
		}
		keys[v.ID] = sha256.Sum256(text)
	}
	var text []byte
	for _, out := range g.Outputs {
		text = append(text, keys[out.ID][:]...)
	}
	return sha256.Sum256(text)
}
