package backend

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// Kernel is a fused piece of a graph: an Expr alone, an Anchor alone, or an
// Anchor whose result goes through an Expr, its epilogue. It reads and writes
// numbered buffers, and no element that it writes is one that it reads.
// Equal steps of a program share one.
type Kernel struct {
	// Anchor is nil, or a MatMul, Conv, Attention, Native, Scan, ArgSort, Scatter or another that stays whole.
	// A CacheWrite's first operand is in its Result.
	// Its Args are mere inputs, of the right dtypes and shapes.
	Anchor *ir.Value
	// Operands are the anchor's arguments. One of a MatMul may have another dtype
	// than the anchor, and is then cast as it is read.
	Operands []Operand
	// Result is the buffer that the anchor fills, in row-major order, if there is no Expr.
	Result int
	Expr   *Expr

	Buffers   []Slot
	Precision Precision
}

// IsGated reports whether the epilogue has half as many columns as the anchor, and takes at
// each point one element from the left half of a row and one from the right, as SwiGLU does.
func (k *Kernel) IsGated() bool {
	return k.Expr != nil && slices.ContainsFunc(k.Expr.Instrs, func(in Instr) bool { return in.RightHalf })
}

// Slot describes one of a kernel's buffers.
type Slot struct {
	DType    tensor.DType
	Elements int
	Written  bool
	// Constant says that it is a weight, which no step writes.
	Constant bool
	// Given says that it is an input of the run, which no kernel writes.
	Given bool
}

// Operand is a strided tensor in a buffer. Its layout counts elements.
type Operand struct {
	Buffer int
	DType  tensor.DType
	Shape  tensor.Shape
	ir.Layout
}

// Expr is a straight-line program that is run at each point of a space.
//
// The last RowAxes axes of the space form a row, which Reduce instructions
// combine; an Expr without any has no RowAxes. Rows longer than Traits.MaxRow
// have a single Reduce and only PerRow stores. The space has at least one axis,
// and none of size 1 unless it has one point.
//
// An epilogue has no rows, and its space walks the anchor's result in row-major
// order, with axes of its own: see Split.
type Expr struct {
	Space   tensor.Shape
	RowAxes int
	Instrs  []Instr
	Stores  []Store
}

// InstrKind says where an instruction's value comes from.
type InstrKind uint8

// The kinds of instruction.
const (
	// Apply computes the elementwise primitive Op of Args. Half precision appears
	// only as what a Cast, Bitcast or Where takes or yields: the compiler widens the rest.
	Apply InstrKind = iota + 1
	// Scalar is the constant Bits. Backends pass it as an argument, and keep it out of kernels' keys.
	Scalar
	// Position is the int64 that At yields.
	Position
	// Load reads Buffer at At. With Bounds, it reads only where all hold, and is Args[0] elsewhere.
	Load
	// Gather reads Buffer at At + Args[0]*Step, where Args[0] is a checked int64.
	Gather
	// Reduce combines Args[0] along the row.
	Reduce
	// Anchored is the anchor's result. It is float32 where the anchor has half precision.
	Anchored
	// RowStat is ir.RowStat of the Size pairs of moments in Buffer from At on. Args[0] is the epsilon.
	RowStat
)

// Instr yields one value at each point. Args are earlier instructions.
type Instr struct {
	Kind  InstrKind
	DType tensor.DType
	Args  []int
	// PerRow says that the Expr has rows, and the value is the same all along each.
	PerRow bool

	Op      ir.Op
	Size    int // of CheckIndex, which sets the run's flag when an index is out of range
	Bits    uint64
	Combine ir.Combine
	// RightHalf is for Anchored: see Kernel.IsGated.
	RightHalf bool
	// Centered and IsMean are for RowStat.
	Centered, IsMean bool

	Buffer int
	At     ir.Layout // over the space, in elements
	Step   int
	Bounds []Bound
}

// Bound holds at the points where 0 <= At < Size.
type Bound struct {
	At   ir.Layout
	Size int
}

// Store writes an instruction's value to a buffer: one element for each point, or for each row.
type Store struct {
	Instr  int
	Buffer int
	PerRow bool
	// At is over the space. Without strides, the elements go in its row-major order.
	At ir.Layout
	// Moments has ir.Moments of the value written, and not the value.
	Moments bool
}

// Rows returns the number of rows and their length, which is 1 without RowAxes.
func (e *Expr) Rows() (count, length int) {
	outer := len(e.Space) - e.RowAxes
	return e.Space[:outer].Elements(), e.Space[outer:].Elements()
}

// Layouts returns all the layouts over the space.
func (e *Expr) Layouts() []*ir.Layout {
	layouts := make([]*ir.Layout, 0, len(e.Instrs))
	for i := range e.Instrs {
		in := &e.Instrs[i]
		if in.Kind == Position || in.Kind == Load || in.Kind == Gather || in.Kind == RowStat {
			layouts = append(layouts, &in.At)
		}
		for j := range in.Bounds {
			layouts = append(layouts, &in.Bounds[j].At)
		}
	}
	for i := range e.Stores {
		if e.Stores[i].At.Strides != nil {
			layouts = append(layouts, &e.Stores[i].At)
		}
	}
	return layouts
}

// Clone returns a copy whose space and layouts may be replaced.
func (e *Expr) Clone() *Expr {
	clone := *e
	clone.Instrs, clone.Stores = slices.Clone(e.Instrs), slices.Clone(e.Stores)
	for i := range clone.Instrs {
		clone.Instrs[i].Bounds = slices.Clone(clone.Instrs[i].Bounds)
	}
	return &clone
}

// Split returns an Expr without rows such that its trailing axes hold exactly columns
// points, and the number of those axes. That is e itself, unless an axis must be divided.
// It fails if none can be. A matrix kernel uses it to see its epilogue as rows and columns.
func (e *Expr) Split(columns int) (split *Expr, axes int, ok bool) {
	split = e
	for axis := len(e.Space) - 1; columns > 1; axis-- {
		if axis < 0 {
			return nil, 0, false
		}
		size := e.Space[axis]
		switch {
		case columns%size == 0:
			columns /= size
		case size%columns == 0:
			split = e.Clone()
			split.Space = SplitAxis(e.Space, split.Layouts(), axis, columns)
			columns = 1
		default:
			return nil, 0, false
		}
		axes++
	}
	return split, axes, true
}

// SplitAxis returns a space with one axis divided in two, the inner of the given
// size, and gives new strides to the layouts over it.
func SplitAxis(space tensor.Shape, layouts []*ir.Layout, axis, inner int) tensor.Shape {
	divided := func(list []int, outer, inner int) []int {
		return append(append(append(make([]int, 0, len(list)+1), list[:axis]...), outer, inner), list[axis+1:]...)
	}
	for _, l := range layouts {
		l.Strides = divided(l.Strides, l.Strides[axis]*inner, l.Strides[axis])
	}
	return divided(space, space[axis]/inner, inner)
}
