package compile

import (
	"bytes"
	"math"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// stepFunction is a value that depends only on the distance, and changes only at some.
type stepFunction struct {
	cuts []int
	// at returns the bits of the value.
	at func(distance int) uint64
}

// maskStudy looks at the values behind one mask, each broadcast to its shape.
type maskStudy struct {
	b             *ir.Builder
	queries, keys int
	steps         map[*ir.Value]*stepFunction
	cuts          []int
}

// at returns the mask where keys are a given distance ahead of their queries.
func (m *maskStudy) at(mask *ir.Value, distance int) *ir.Value {
	done := map[*ir.Value]*ir.Value{}
	var simplified func(v *ir.Value, depth int) *ir.Value
	simplified = func(v *ir.Value, depth int) *ir.Value {
		if done[v] != nil {
			return done[v]
		}
		done[v] = v
		source := sourceOf(v)
		if f := m.stepFunctionOf(v); f != nil {
			number := tensor.New(v.DType, nil)
			number.SetBits(0, f.at(distance))
			done[v] = m.b.Broadcast(m.b.Const(number), v.Shape)
		} else if depth < maxMaskSteps && source.Op.IsElementwise() && source.Op != ir.CheckIndex {
			args := operandsOf(m.b, v)
			if changed := ir.Map(args, func(arg *ir.Value) *ir.Value { return simplified(arg, depth+1) }); !slices.Equal(changed, args) {
				done[v] = withKnownParts(m.b, &ir.Value{Op: source.Op, DType: v.DType, Shape: v.Shape, Attr: source.Attr}, changed)
			}
		}
		return done[v]
	}
	return simplified(mask, 0)
}

// operandsOf returns the arguments of the elementwise value behind v's views, seen through the same views.
func operandsOf(b *ir.Builder, v *ir.Value) []*ir.Value {
	if v.Op != ir.View {
		return v.Args
	}
	return ir.Map(operandsOf(b, v.Args[0]), func(arg *ir.Value) *ir.Value { return b.View(arg, v.Shape, v.Attr.(ir.Layout)) })
}

// withKnownParts builds an elementwise value, with the shortcuts that the builder leaves out. The sign of a zero does not matter in a mask.
func withKnownParts(b *ir.Builder, like *ir.Value, args []*ir.Value) *ir.Value {
	isLogical := like.DType == tensor.Bool
	for i, arg := range args {
		other := args[len(args)-1-i]
		switch {
		case like.Op == ir.Where && args[1] == args[2]:
			return args[1]
		case like.Op == ir.And && isNumber(arg, 0), like.Op == ir.Or && isLogical && isNumber(arg, 1):
			return arg
		case like.Op == ir.Mul && isNumber(arg, 0) && (!like.DType.IsFloat() || isCastOfInteger(other)):
			return arg
		case (like.Op == ir.Add || like.Op == ir.Or) && isNumber(arg, 0):
			return other
		}
	}
	return b.Like(like, args...)
}

func isCastOfInteger(v *ir.Value) bool {
	v = sourceOf(v)
	return v.Op == ir.Cast && !v.Args[0].DType.IsFloat()
}

func (m *maskStudy) stepFunctionOf(v *ir.Value) *stepFunction {
	f, known := m.steps[v]
	if known {
		return f
	}
	switch source, l := v.Source(); {
	case !v.IsConstant() || v.Splat() != nil:
	case source.Op == ir.Const:
		f = m.stepsOfBuffer(source.Attr.(*ir.Constant).Tensor, l)
	case source.Op.IsComparison():
		f = m.stepsOfComparison(source.Op, operandsOf(m.b, v))
	}
	m.steps[v] = f
	if f != nil {
		m.cuts = append(m.cuts, f.cuts...)
	}
	return f
}

// line is slope * distance + offset.
type line struct{ slope, offset int }

func (l line) at(distance int) int { return l.slope*distance + l.offset }

// lineOf returns the integers x - y as a function of the distance.
func (m *maskStudy) lineOf(x, y *ir.Value) (line, bool) {
	if x.DType != tensor.Int64 && x.DType != tensor.Int32 {
		return line{}, false
	}
	l, ok := ir.Spacing(m.b.Sub(x, y))
	if !ok {
		return line{}, false
	}
	for axis, size := range x.Shape {
		l.Strides[axis] *= min(size-1, 1)
	}
	slope := l.Strides[3]
	ok = l.Strides[0] == 0 && l.Strides[1] == 0 && (l.Strides[2] == -slope || m.queries == 1)
	return line{slope, l.Offset + slope*(m.keys-m.queries)}, ok && slope >= -1 && slope <= 1
}

// stepsOfComparison finds comparisons of positions, and of the size of their difference with a number.
func (m *maskStudy) stepsOfComparison(op ir.Op, args []*ir.Value) *stepFunction {
	holds := func(difference int) uint64 {
		if difference < 0 && op != ir.Equal || difference == 0 && op != ir.Less {
			return 1
		}
		return 0
	}
	around := func(l line, level int) []int { // the distance at which l has the level, and the next
		return []int{(level - l.offset) * l.slope, (level-l.offset)*l.slope + 1}
	}
	if l, ok := m.lineOf(args[0], args[1]); ok {
		return &stepFunction{around(l, 0), func(d int) uint64 { return holds(l.at(d)) }}
	}
	for i, sign := range []int{1, -1} {
		number := args[1-i].Splat()
		if sourceOf(args[i]).Op != ir.Abs || number == nil || math.Abs(number.Float(0)) > math.MaxInt32 {
			continue
		}
		if l, ok := m.lineOf(operandsOf(m.b, args[i])[0], m.b.Scalar(number.DType, 0)); ok {
			limit := int(number.Int(0))
			return &stepFunction{append(around(l, limit), around(l, -limit)...), func(d int) uint64 { return holds(sign * (max(l.at(d), -l.at(d)) - limit)) }}
		}
	}
	return nil
}

// stepsOfBuffer finds a stored matrix whose diagonals are constant, of which the mask is a slice by l.
func (m *maskStudy) stepsOfBuffer(t *tensor.Tensor, l ir.Layout) *stepFunction {
	size := t.DType.Size()
	if bytes.Equal(t.Data[size:], t.Data[:len(t.Data)-size]) {
		return &stepFunction{at: func(int) uint64 { return t.Bits(0) }}
	}
	columns := t.Shape[len(t.Shape)-1]
	rows, top, left := t.Len()/columns, l.Offset/columns, l.Offset%columns
	if rows == 1 || !l.Equal(ir.Layout{Strides: []int{0, 0, columns * min(m.queries-1, 1), min(m.keys-1, 1)}, Offset: l.Offset}) || left+m.keys > columns {
		return nil
	}
	for pitch, row := columns*size, 1; row < rows; row++ {
		if !bytes.Equal(t.Data[row*pitch+size:][:pitch-size], t.Data[(row-1)*pitch:][:pitch-size]) {
			return nil
		}
	}
	shift := m.keys - m.queries + left - top // from a distance to the matrix's diagonal
	f := &stepFunction{at: func(d int) uint64 {
		diagonal := min(max(d+shift, 1-rows), columns-1)
		return t.Bits(max(diagonal, -diagonal*columns))
	}}
	for d := 2 - rows - shift; d < columns-shift; d++ {
		if f.at(d) != f.at(d-1) {
			f.cuts = append(f.cuts, d)
		}
	}
	if len(f.cuts) > 2 { // a bias, which the band may leave as it is
		return nil
	}
	return f
}
