package backendtest

import (
	"math"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// step adds an operation to a random graph. It may misuse the builder, and is then not taken.
type step func(g *generator) *ir.Value

// steps lists each as often as it should be tried.
var steps = slices.Concat(
	slices.Repeat([]step{stepUnary, stepBinary, stepArithmetic}, 6),
	slices.Repeat([]step{stepReduce, stepCast, stepMatMul}, 3),
	slices.Repeat([]step{stepWhere, stepTranspose, stepReshape, stepSlice, stepNormalize, stepWeightOnly, stepIntProduct}, 2),
	[]step{stepBitcast, stepCopy, stepIota, stepBroadcast, stepWindows, stepPad, stepConcat, stepGather, stepScatter,
		stepScan, stepSegments, stepSort, stepSoftmax, stepNorm, stepRotary, stepConv, stepForest, stepLoop, stepRecurrent, stepAttention},
)

func stepUnary(g *generator) *ir.Value {
	op := ir.Op(g.between(int(ir.Neg), int(ir.Round)))
	x := g.operand(op)
	switch op { // mostly within their domains
	case ir.Log, ir.Log1p, ir.Sqrt, ir.Acosh:
		if g.chance(0.7) {
			x = g.Add(g.Apply(ir.Abs, x), g.Scalar(x.DType, 1.5))
		}
	case ir.Asin, ir.Acos, ir.Atanh:
		if g.chance(0.7) {
			x = g.Min(g.Max(x, g.Scalar(x.DType, -0.75)), g.Scalar(x.DType, 0.75))
		}
	}
	return g.Apply(op, x)
}

func (g *generator) binary(op ir.Op) *ir.Value {
	x := g.operand(op)
	y := g.partner(x.DType, x.Shape)
	if g.chance(0.3) {
		x, y = y, x
	}
	return g.Apply(op, x, y)
}

func stepBinary(g *generator) *ir.Value {
	return g.binary(ir.Op(g.between(int(ir.Add), int(ir.LessEqual))))
}

func stepArithmetic(g *generator) *ir.Value {
	return g.binary(pick(g, []ir.Op{ir.Add, ir.Add, ir.Sub, ir.Mul, ir.Max}))
}

func stepWhere(g *generator) *ir.Value {
	x := g.operand(ir.Copy)
	return g.Where(g.partner(tensor.Bool, x.Shape), x, g.partner(x.DType, x.Shape))
}

func stepCast(g *generator) *ir.Value {
	return g.Cast(g.operand(ir.Cast), pick(g, []tensor.DType{g.favourite, pick(g, allTypes)}))
}

func stepBitcast(g *generator) *ir.Value {
	x := g.operand(ir.Bitcast)
	return g.Bitcast(x, pick(g, slices.DeleteFunc(slices.Clone(numberTypes), func(d tensor.DType) bool { return d.Size() != x.DType.Size() })))
}

func stepCopy(g *generator) *ir.Value { return g.Copy(g.operand(ir.Copy)) }

func stepIota(g *generator) *ir.Value {
	x, axis := g.withAxis(ir.Add)
	positions := g.Reshape(g.Iota(x.Shape[axis:].Elements()), x.Shape[axis:])
	return g.Add(x, g.Cast(positions, x.DType))
}

func stepTranspose(g *generator) *ir.Value {
	x := g.operand(ir.View)
	return g.Transpose(x, g.rng.Perm(x.Rank())...)
}

// factored returns a shape of the given rank and number of elements.
func (g *generator) factored(elements, rank int) tensor.Shape {
	shape := slices.Repeat(tensor.Shape{1}, rank)
	for factor := 2; elements > 1; factor++ {
		for ; elements%factor == 0; elements /= factor {
			shape[g.rng.IntN(rank)] *= factor
		}
	}
	shape[0] *= elements
	return shape
}

func stepReshape(g *generator) *ir.Value {
	x := g.operand(ir.View)
	return g.Reshape(x, g.factored(x.Elements(), g.between(1, 4)))
}

func stepSlice(g *generator) *ir.Value {
	x, axis := g.withAxis(ir.View)
	size := x.Shape[axis]
	if size == 0 || g.chance(0.25) {
		return g.Flip(x, axis)
	}
	start, stride := g.rng.IntN(size), pick(g, []int{1, 1, 1, 2, 3, -1, -2})
	most := (size-1-start)/stride + 1
	if stride < 0 {
		most = start/-stride + 1
	}
	return g.Slice(x, axis, start, g.between(most/2, most), stride)
}

func stepBroadcast(g *generator) *ir.Value {
	x := g.operand(ir.View)
	axis := g.between(0, x.Rank())
	return g.Broadcast(g.Unsqueeze(x, axis), slices.Insert(slices.Clone(x.Shape), axis, g.size()))
}

// list returns count numbers from low to high.
func (g *generator) list(count, low, high int) []int {
	numbers := make([]int, count)
	for i := range numbers {
		numbers[i] = g.between(low, high)
	}
	return numbers
}

func stepWindows(g *generator) *ir.Value {
	x, first := g.withAxis(ir.View)
	count := g.between(1, min(2, x.Rank()-first))
	windows := g.Windows(x, first, g.list(count, 2, 3), g.list(count, 1, 3), g.list(count, 1, 2))
	if g.chance(0.5) {
		return windows
	}
	return g.Reduce(pick(g, []ir.Combine{ir.Sum, ir.Largest}), windows, ir.AllAxes(windows.Rank())[x.Rank():], false)
}

func stepPad(g *generator) *ir.Value {
	x, _ := g.withAxis(ir.Pad)
	before, after := g.list(x.Rank(), -1, 2), g.list(x.Rank(), 0, 2)
	for axis := range before {
		if g.chance(0.4) {
			before[axis], after[axis] = 0, 0
		}
	}
	return g.Pad(x, before, after, g.fresh(x.DType, nil))
}

func stepConcat(g *generator) *ir.Value {
	x, axis := g.withAxis(ir.Concat)
	parts := values(x)
	for range g.between(1, 3) {
		shape := slices.Clone(x.Shape)
		if g.chance(0.5) {
			shape[axis] = g.size()
		}
		parts = slices.Insert(parts, g.between(0, len(parts)), g.Broadcast(g.partner(x.DType, shape), shape))
	}
	return g.Concat(axis, parts...)
}

// within returns indices into an axis: new ones, or computed from an earlier value.
func (g *generator) within(size int, shape tensor.Shape) *ir.Value {
	if size == 0 || shape.Elements() > maxElements {
		reject("there is nothing to pick, or too much")
	}
	if g.chance(0.3) {
		return g.Apply(ir.Rem, g.Broadcast(g.partner(tensor.Int64, shape), shape), g.Int(tensor.Int64, int64(size)))
	}
	return g.indices(size, shape...)
}

func (g *generator) resized(shape tensor.Shape, axis int) tensor.Shape {
	return slices.Replace(slices.Clone(shape), axis, axis+1, g.size())
}

func stepGather(g *generator) *ir.Value {
	x, axis := g.withAxis(ir.Gather)
	if g.chance(0.3) {
		return g.GatherElements(x, g.within(x.Shape[axis], g.resized(x.Shape, axis)), axis)
	}
	return g.Gather(x, g.within(x.Shape[axis], g.list(g.between(0, 2), 1, 8)), axis)
}

func stepScatter(g *generator) *ir.Value {
	x, axis := g.withAxis(ir.Scatter)
	combine := pick(g, []ir.Combine{ir.Replace, ir.Replace, ir.Sum, ir.Product, ir.Largest, ir.Smallest})
	shape := g.resized(x.Shape, axis)
	if g.chance(0.3) {
		return g.ScatterElements(x, g.within(x.Shape[axis], shape), g.partner(x.DType, shape), axis, combine)
	}
	return g.Scatter(x, g.within(x.Shape[axis], shape[axis:axis+1]), g.partner(x.DType, shape), axis, combine)
}

func stepReduce(g *generator) *ir.Value {
	x, axis := g.withAxis(ir.Reduce)
	axes := slices.DeleteFunc(ir.AllAxes(x.Rank()), func(other int) bool { return other != axis && !g.chance(0.25) })
	return g.Reduce(pick(g, []ir.Combine{ir.Sum, ir.Sum, ir.Product, ir.Largest, ir.Smallest, ir.ArgMax, ir.ArgMin}), x, axes, g.chance(0.5))
}

// stepNormalize uses a row's reduction on each of its elements.
func stepNormalize(g *generator) *ir.Value {
	x, axis := g.withAxis(ir.Sub)
	if x.DType.IsFloat() && g.chance(0.4) {
		return g.Cast(g.Standardize(x, []int{axis}, 0.01), x.DType)
	}
	return g.Sub(x, g.Reduce(pick(g, []ir.Combine{ir.Sum, ir.Largest}), x, []int{axis}, true))
}

func stepNorm(g *generator) *ir.Value {
	x, _ := g.withAxis(ir.Norm)
	return g.Norm(x, g.fresh(x.DType, g.narrower(x.Shape)), ir.NormAttr{Epsilon: 0.01, Centered: g.chance(0.5)})
}

func stepRotary(g *generator) *ir.Value {
	x, _ := g.withAxis(ir.Rotary)
	x = g.Slice(x, -1, 0, x.Shape[x.Rank()-1]/2*2, 1)
	return g.Rotary(x, g.fresh(x.DType, g.narrower(x.Shape)), g.fresh(x.DType, g.narrower(x.Shape)), ir.RotaryAttr{Interleaved: g.chance(0.5)})
}

func stepScan(g *generator) *ir.Value {
	x, axis := g.withAxis(ir.Scan)
	return g.Scan(pick(g, []ir.Combine{ir.Sum, ir.Sum, ir.Product}), x, axis)
}

func stepSegments(g *generator) *ir.Value {
	x, axis := g.withAxis(ir.Scan)
	rows := g.Reshape(g.MoveAxis(g.Widen(x), axis, 0), tensor.Shape{x.Shape[axis], -1})
	starts := make([]int32, g.between(2, 5))
	for i := range starts {
		starts[i] = int32(g.rng.IntN(rows.Shape[0] + 1))
	}
	slices.Sort(starts)
	return g.SegmentReduce(pick(g, []ir.Combine{ir.Sum, ir.Largest}), rows, g.input(tensor.Of(tensor.Shape{len(starts)}, starts...)))
}

func stepSort(g *generator) *ir.Value {
	x, axis := g.withAxis(ir.ArgSort)
	order := g.ArgSort(x, axis, min(g.between(1, 2*x.Shape[axis]+1), x.Shape[axis]), g.chance(0.5))
	if g.chance(0.5) {
		return order
	}
	return g.GatherElements(x, order, axis)
}

func stepSoftmax(g *generator) *ir.Value { return g.Softmax(g.withAxis(ir.Softmax)) }

func stepMatMul(g *generator) *ir.Value {
	x, _ := g.withAxis(ir.MatMul)
	var batch tensor.Shape
	if x.Rank() > 2 && g.chance(0.5) {
		batch = g.narrower(x.Shape[:x.Rank()-2])
	}
	other := func(rows, columns int) *ir.Value {
		d := x.DType
		if g.chance(0.15) {
			d = pick(g, allTypes)
		}
		return g.Cast(g.fresh(d, append(slices.Clone(batch), rows, columns)), x.DType)
	}
	switch {
	case x.Rank() > 1 && g.chance(0.15):
		return g.MatMul(x, g.MoveAxis(x, -1, -2))
	case x.Rank() > 1 && g.chance(0.25):
		return g.MatMul(other(g.size(), x.Shape[x.Rank()-2]), x)
	default:
		return g.MatMul(x, other(x.Shape[x.Rank()-1], g.size()))
	}
}

// ofRank returns an operand for op, reshaped if it has not the rank.
func (g *generator) ofRank(op ir.Op, rank int) *ir.Value {
	x := g.operand(op)
	if x.Rank() == rank {
		return x
	}
	return g.Reshape(x, g.factored(x.Elements(), rank))
}

func stepConv(g *generator) *ir.Value {
	space := pick(g, []int{1, 2, 2, 2, 3})
	x := g.ofRank(ir.Conv, space+2)
	channels := x.Shape[1]
	groups := max(pick(g, []int{1, 1, channels, g.factored(channels, 2)[0]}), 1)
	weights := g.fresh(x.DType, append(tensor.Shape{groups * pick(g, []int{1, 1, 2, 3, 8}), channels / groups}, g.list(space, 1, 3)...))
	return g.Conv(x, weights, ir.ConvAttr{
		Strides: g.list(space, 1, 2), Dilations: g.list(space, 1, 2), Before: g.list(space, 0, 2), After: g.list(space, 0, 1), Groups: groups,
	})
}

func stepAttention(g *generator) *ir.Value {
	q := g.ofRank(ir.Attention, 4)
	batch, heads, queries, depth := q.Shape[0], q.Shape[1], q.Shape[2], q.Shape[3]
	groups, keys := pick(g, []int{heads, g.factored(heads, 2)[0]}), g.size()
	k := g.fresh(q.DType, tensor.Shape{batch, groups, keys, depth})
	v := g.fresh(q.DType, tensor.Shape{batch, groups, keys, pick(g, []int{depth, g.size()})})
	var mask *ir.Value
	if shape := g.narrower(tensor.Shape{batch, heads, queries, keys}); g.chance(0.6) && shape.Elements() <= maxElements {
		mask = g.input(g.sprinkle(g.steps(f32, shape), shape.Elements()/2, -inf))
	}
	return g.Attention(q, k, v, mask, ir.AttentionAttr{Scale: 1 / math.Sqrt(float64(depth+1)), ZeroMasked: g.chance(0.5)})
}
