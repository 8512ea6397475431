package compile

import (
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// maxGroupSize bounds the values and layouts of one kernel, and so its registers and arguments.
const maxGroupSize = 192

// group is a kernel in the making. Groups run in the order of their roots.
//
// Its space starts as one axis over the root's elements, and is divided further
// whenever that lets another view be absorbed.
type group struct {
	root   *ir.Value
	anchor *ir.Value

	space     tensor.Shape
	rowLength int // 0 until a reduction joins, or is expected to
	reduces   int
	uses      []*use
	layouts   []*ir.Layout // all that are over the space
	stores    []store

	// kernel is nil until the group is whole. buffers holds the value behind each of its buffers.
	kernel  *distinctKernel
	buffers []*ir.Value
}

// store writes a use into the memory of a value.
type store struct {
	*use
	to   *ir.Value
	toAt *ir.Layout
}

// use is a value as one group reads it.
type use struct {
	group *group
	value *ir.Value
	at    *ir.Layout // from the space to row-major positions in the value

	// inline says that the group computes the value, from args and reads. Else it loads it.
	inline bool
	args   []*use
	reads  []read

	// The instructions that yield it: in its own dtype, and widened from half precision.
	plain, wide int
}

const noInstr = -1

// read is a Pad's, Concat's or Gather's access to memory.
type read struct {
	source *ir.Value
	at     *ir.Layout
	bounds []bound
	step   int
}

type bound struct {
	at   *ir.Layout
	size int
}

func (g *group) isFull() bool { return len(g.layouts)+len(g.uses) > maxGroupSize }

// canBeEpilogue reports whether the group is elementwise, and follows no other anchor.
func (g *group) canBeEpilogue() bool { return g.anchor == nil && g.reduces == 0 }

func (g *group) track(l ir.Layout) *ir.Layout {
	l.Strides = slices.Clone(l.Strides)
	g.layouts = append(g.layouts, &l)
	return &l
}

// compose follows at, which yields positions in shape, with inner. It returns nil if no division of the space makes that affine.
func (g *group) compose(at *ir.Layout, shape tensor.Shape, inner ir.Layout) *ir.Layout {
	for {
		if composed, ok := ir.Compose(g.space, *at, shape, inner); ok {
			g.layouts = append(g.layouts, &composed)
			return &composed
		}
		sizes, _ := ir.Coalesce(shape, inner)
		if !slices.ContainsFunc(sizes.Strides(), func(unit int) bool { return g.divide(at.Strides, unit) }) {
			return nil
		}
	}
}

// divide splits an axis that, with the given strides, steps across multiples of unit.
func (g *group) divide(strides []int, unit int) bool {
	for axis, size := range g.space {
		stride := max(strides[axis], -strides[axis])
		if stride > 0 && unit%stride == 0 && unit > stride && unit/stride < size && size%(unit/stride) == 0 {
			g.space = backend.SplitAxis(g.space, g.layouts, axis, unit/stride)
			return true
		}
	}
	return false
}

// rowStart returns the first of the trailing axes that hold length points, or -1.
func (g *group) rowStart(length int) int {
	points := 1
	for axis := len(g.space); points <= length; axis-- {
		if points == length {
			return axis
		}
		if axis == 0 {
			break
		}
		points *= g.space[axis-1]
	}
	return -1
}

// isPerRow reports whether the group has rows, and at does not move along them.
func (g *group) isPerRow(at *ir.Layout) bool {
	return g.rowLength > 0 && !slices.ContainsFunc(at.Strides[g.rowStart(g.rowLength):], func(s int) bool { return s != 0 })
}

// walksAll reports whether each point of the space reads its own element of the value, in order.
func (u *use) walksAll() bool {
	return u.value.Elements() == u.group.space.Elements() && u.at.IsDense(u.group.space)
}

// walksRows reports whether each row of the given length reads its own element of the value, in order.
func (u *use) walksRows(length int) bool {
	g := u.group
	if total := g.space.Elements(); total%length != 0 || u.value.Elements() != total/length {
		return false
	}
	g.divide(g.space.Strides(), length)
	start := g.rowStart(length)
	return start >= 0 && !slices.ContainsFunc(u.at.Strides[start:], func(s int) bool { return s != 0 }) &&
		ir.Layout{Strides: u.at.Strides[:start], Offset: u.at.Offset}.IsDense(g.space[:start])
}

// repeats reports whether computing the value in the group would compute some element more than once.
func (u *use) repeats() bool {
	points := u.group.space.Elements()
	if u.group.isPerRow(u.at) {
		points /= u.group.rowLength
	}
	return points > u.value.Elements()
}

// transposedOrder returns another order of the space's axes, in which the use would walk all of its value.
// The innermost axis must stay, or the stores would not be whole vectors.
func (u *use) transposedOrder() ([]int, bool) {
	space, last := u.group.space, len(u.group.space)-1
	if u.at.Strides[last] != 1 || space.Elements() != u.value.Elements() || u.walksAll() {
		return nil, false
	}
	order := byFallingStride(u.at.Strides)
	return order, ir.Layout{Strides: ir.Permute(u.at.Strides, order), Offset: u.at.Offset}.IsDense(ir.Permute(space, order))
}

// onlyMoves reports whether the group so far does nothing but copy a use.
func (g *group) onlyMoves(source *use) bool {
	return g.rowLength == 0 && !slices.ContainsFunc(g.uses, func(u *use) bool { return u != source && u.value.Op != ir.View && u.value.Op != ir.Copy })
}

// permute puts the axes of the space in another order.
func (g *group) permute(order []int) {
	g.space = ir.Permute(g.space, order)
	for _, l := range g.layouts {
		l.Strides = ir.Permute(l.Strides, order)
	}
}

// extend makes each point of the space a row.
func (g *group) extend(length int) {
	g.space = append(slices.Clone(g.space), length)
	for _, l := range g.layouts {
		l.Strides = append(l.Strides, 0)
	}
	g.rowLength = length
}
