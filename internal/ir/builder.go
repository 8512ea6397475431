package ir

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tensord/tensord/tensor"
)

// MaxValues bounds what one builder makes, and so the unrolling of loops.
const MaxValues = 2_000_000

// Errors of building and evaluating, for errors.Is.
var (
	// ErrInvalid means that operands or attributes do not fit their operator.
	ErrInvalid = errors.New("invalid graph")
	// ErrIndex means that CheckIndex met an index out of range.
	ErrIndex = errors.New("an index is out of range for the axis that it picks from")
)

type invalidError string

func (e invalidError) Error() string        { return string(e) }
func (e invalidError) Is(target error) bool { return target == ErrInvalid }

// Builder makes values. Its methods return no errors, so that lowerings read
// like formulas: a misuse ends the enclosing Try or Build with an ErrInvalid.
//
// Methods broadcast as NumPy does, but never promote: operands share a dtype.
// An axis may count from the end. Slices that are passed in are kept, and
// must not change afterwards.
type Builder struct {
	// Origin is given to each new value.
	Origin Origin
	// Resolver serves Need. Without one, only constants can be needed.
	Resolver Resolver
	// Host serves OnHost.
	Host func(f StringFunc, positions []*Value) []HostResult
	// SawWeight, if set, is told of each constant that is added.
	SawWeight func(*Constant)
	// Watch, if set, sees each primitive before it is simplified or folded. It must not keep it.
	Watch func(*Value)

	table *table
	// The rest of the blocks that values and their arguments are cut from.
	spareValues []Value
	spareArgs   []*Value
	// unused is a value that was not added, since a simpler or an equal one took its place.
	unused *Value
	// scalars holds what Scalar has made, since the same few are asked for at each layer.
	scalars map[scalar]*Constant

	inputs int
	holds  []*func() []*Value

	knownWork float64
	// nesting counts the bodies of loops that are being traced. With unreached, one of them never runs.
	nesting   uint8
	unreached bool
}

type failure struct{ err error }

// ErrTooLarge is the ErrInvalid of a graph with more than MaxValues primitives.
var ErrTooLarge error = invalidError(fmt.Sprintf("the graph has more than %d primitives once its loops are unrolled", MaxValues))

// Fail ends the enclosing Try or Build with err.
func Fail(err error) { panic(failure{err}) }

// Failf ends the enclosing Try or Build with an ErrInvalid.
func Failf(format string, args ...any) { Fail(invalidError(fmt.Sprintf(format, args...))) }

// Try runs build, and returns the error that ended it, if any.
func Try(build func()) (err error) {
	defer func() {
		if r := recover(); r != nil {
			f, ok := r.(failure)
			if !ok {
				panic(r)
			}
			err = f.err
		}
	}()
	build()
	return nil
}

// Build returns the graph of the outputs that trace makes with a new builder.
func Build(trace func(b *Builder) []*Value) (g *Graph, err error) {
	b := &Builder{}
	defer b.Release()
	err = Try(func() { g = Extract(trace(b)...) })
	return g, err
}

// Release lets the next builder have this one's working memory. Nothing may be built afterwards.
func (b *Builder) Release() {
	if b.table != nil {
		b.table.release()
		b.table = &table{}
	}
}

// Input returns the next input. Inputs are numbered from 0 in the order of the
// calls, and a graph need not use all of them.
func (b *Builder) Input(dtype tensor.DType, shape tensor.Shape) *Value {
	b.inputs++
	return b.add(&Value{Op: Input, DType: dtype, Shape: shape, Attr: b.inputs - 1})
}

// Like returns old's primitive over other arguments of the same dtypes and shapes.
func (b *Builder) Like(old *Value, args ...*Value) *Value {
	return b.add(b.fresh(old.Op, old.DType, old.Shape, old.Attr, args...))
}

// Native returns a value that only one backend can compute.
func (b *Builder) Native(attr NativeAttr, dtype tensor.DType, shape tensor.Shape, args ...*Value) *Value {
	return b.add(b.fresh(Native, dtype, shape, attr, args...))
}

// Place returns a tensor of the given shape that holds x.
func (b *Builder) Place(x *Value, shape tensor.Shape, attr PlaceAttr) *Value {
	return b.add(&Value{Op: Place, DType: x.DType, Shape: shape, Args: []*Value{x}, Attr: attr})
}

// HostCall returns the only output of g, computed on the host from args.
func (b *Builder) HostCall(g *Graph, args ...*Value) *Value {
	return b.add(&Value{Op: HostCall, DType: g.Outputs[0].DType, Shape: g.Outputs[0].Shape, Args: args, Attr: g})
}

// count returns the number of values so far.
func (b *Builder) count() int {
	if b.table == nil {
		return 0
	}
	return len(b.table.values)
}

// fresh returns a value that is yet to be added. It does not keep the list of arguments.
func (b *Builder) fresh(op Op, dtype tensor.DType, shape tensor.Shape, attr any, args ...*Value) *Value {
	block := min(b.count()+8, 128)
	if len(b.spareValues) == 0 {
		b.spareValues = make([]Value, block)
	}
	if len(b.spareArgs) < len(args) {
		b.spareArgs = make([]*Value, max(block, len(args)))
	}
	v := b.unused
	if v == nil {
		v = &take(&b.spareValues, 1)[0]
	}
	b.unused = nil
	v.Op, v.DType, v.Shape, v.Attr, v.Args, v.nesting = op, dtype, shape, attr, take(&b.spareArgs, len(args)), 0
	copy(v.Args, args)
	return v
}

// derive adds a primitive whose dtype and shape follow from its arguments.
func (b *Builder) derive(op Op, attr any, args ...*Value) *Value {
	v := b.fresh(op, 0, nil, attr, args...)
	v.DType, v.Shape = infer(v)
	mustCount(v.Shape)
	return b.addChecked(v)
}

// add is the one way into a graph: it checks, simplifies, folds and shares.
func (b *Builder) add(v *Value) *Value {
	verify(v)
	return b.addChecked(v)
}

func (b *Builder) addChecked(v *Value) *Value {
	if b.Watch != nil {
		b.Watch(v)
	}
	if simpler := b.simplify(v); simpler != nil {
		b.unused = v
		return simpler
	}
	if b.table == nil {
		b.table = newTable(0)
	}
	if twin := b.table.share(v); twin != v {
		b.unused = v
		return twin
	}
	if v.ID > MaxValues {
		Failf("the graph has more than %d primitives once its loops are unrolled", MaxValues)
	}
	v.Origin = b.Origin
	v.markVariable()
	return v
}

// Axis returns axis counted from the front of a tensor of the given rank.
func Axis(axis, rank int) int {
	if axis < -rank || axis >= rank {
		Failf("axis %d is out of range for rank %d", axis, rank)
	}
	return (axis + rank) % rank
}

// Axes is Axis for each of a list, which may not name an axis twice.
func Axes(axes []int, rank int) []int {
	counted := make([]int, 0, len(axes))
	for _, axis := range axes {
		axis = Axis(axis, rank)
		if slices.Contains(counted, axis) {
			Failf("axis %d is named twice", axis)
		}
		counted = append(counted, axis)
	}
	return counted
}

// AllAxes returns 0, 1... rank-1.
func AllAxes(rank int) []int {
	axes := make([]int, rank)
	for i := range axes {
		axes[i] = i
	}
	return axes
}
