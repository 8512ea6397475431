package onnx

import (
	"cmp"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var indexingLowerings = map[string]lowering{
	"Compress":        lowerCompress,
	"Gather":          lowerGather,
	"GatherElements":  lowerGatherElements,
	"GatherND":        lowerGatherND,
	"NonZero":         lowerNonZero,
	"ReverseSequence": lowerReverseSequence,
	"Scatter":         lowerScatterElements,
	"ScatterElements": lowerScatterElements,
	"ScatterND":       lowerScatterND,
	"TensorScatter":   lowerTensorScatter,
	"TopK":            lowerTopK,
	"Trilu":           lowerTrilu,
	"Unique":          lowerUnique,
}

func lowerGather(b *ir.Builder, n *call) *ir.Value {
	return b.Gather(n.in(0), evenlySpaced(b, n.in(1)), n.int("axis", 0))
}

func lowerGatherElements(b *ir.Builder, n *call) *ir.Value {
	x, indices := n.in(0), evenlySpaced(b, n.in(1))
	axis := n.axis(0, x.Rank())
	// RoBERTa looks its token types up in a table that it repeats for each row. As a plain
	// lookup that is the same for one row as for many, which lets its requests be batched.
	if table := onlyAlong(b, x, axis); table != nil && indices.Rank() == x.Rank() && resized(indices.Shape, axis, x.Shape[axis]).Equal(x.Shape) {
		return b.Gather(table, indices, 0)
	}
	if places := onlyAlong(b, indices, axis); places != nil && indices.Shape.Equal(resized(x.Shape, axis, places.Elements())) {
		return b.Gather(x, places, axis)
	}
	return b.GatherElements(x, indices, axis)
}

// onlyAlong returns the vector that a view repeats along all other axes, or nil.
func onlyAlong(b *ir.Builder, v *ir.Value, axis int) *ir.Value {
	source, l := v.Source()
	if axis >= v.Rank() || v.Elements() == 0 {
		return nil
	}
	for other, size := range v.Shape {
		if other != axis && size > 1 && l.Strides[other] != 0 {
			return nil
		}
	}
	return b.View(source, tensor.Shape{v.Shape[axis]}, ir.Layout{Strides: []int{l.Strides[axis]}, Offset: l.Offset})
}

// indexedRows joins the axes of x that coordinates [..., k] pick from, along with the batch's before them.
// It returns x as rows, and the row that each coordinate names.
func indexedRows(b *ir.Builder, x, coordinates *ir.Value, batchAxes int) (rows, positions *ir.Value) {
	last := ir.Axis(-1, coordinates.Rank())
	end := batchAxes + coordinates.Shape[last]
	if batchAxes < 0 || batchAxes > last || end > x.Rank() || !x.Shape[:batchAxes].Equal(coordinates.Shape[:batchAxes]) {
		ir.Failf("indices of shape %v do not fit a tensor of shape %v", coordinates.Shape, x.Shape)
	}
	batch, picked := x.Shape[:batchAxes], x.Shape[batchAxes:end]
	firsts := b.Reshape(b.Mul(b.Iota(batch.Elements()), index(b, picked.Elements())), slices.Concat(batch, ones(last-batchAxes)))
	return b.Reshape(x, slices.Concat(tensor.Shape{x.Shape[:end].Elements()}, x.Shape[end:])),
		evenlySpaced(b, b.Add(flatIndices(b, coordinates, picked), firsts))
}

func lowerGatherND(b *ir.Builder, n *call) *ir.Value {
	rows, positions := indexedRows(b, n.in(0), n.in(1), n.int("batch_dims", 0))
	return b.Gather(rows, positions, 0)
}

var scatterCombines = map[string]ir.Combine{"none": ir.Replace, "add": ir.Sum, "mul": ir.Product, "max": ir.Largest, "min": ir.Smallest}

// scatterReducing has put write the updates of input 2 into x, with the attribute "reduction".
func scatterReducing(b *ir.Builder, n *call, x *ir.Value, put func(x, updates *ir.Value, combine ir.Combine) *ir.Value) *ir.Value {
	reduction, updates := n.choice("reduction", "none", "add", "mul", "max", "min", "mean"), n.in(2)
	if x.DType == tensor.Bool {
		if reduction == "mean" {
			ir.Failf("it takes no mean of bool")
		}
		reduction = cmp.Or(map[string]string{"add": "max", "mul": "min"}[reduction], reduction)
	}
	if reduction != "mean" {
		return put(x, updates, scatterCombines[reduction])
	}
	wide := tensor.Float64
	if x.DType.IsUnsigned() {
		wide = tensor.Uint64
	} else if x.DType.IsInteger() {
		wide = tensor.Int64
	}
	total := put(b.Cast(x, wide), b.Cast(updates, wide), ir.Sum)
	count := put(b.Full(wide, x.Shape, 1), b.Full(wide, updates.Shape, 1), ir.Sum)
	if wide.IsInteger() { // which round down
		total = b.Sub(total, b.Mod(total, count))
	}
	return b.Cast(b.Div(total, count), x.DType)
}

func lowerScatterND(b *ir.Builder, n *call) *ir.Value {
	rows, positions := indexedRows(b, n.in(0), n.in(1), 0)
	return b.Reshape(scatterReducing(b, n, rows, func(x, updates *ir.Value, combine ir.Combine) *ir.Value {
		return b.Scatter(x, positions, updates, 0, combine)
	}), n.in(0).Shape)
}

func lowerScatterElements(b *ir.Builder, n *call) *ir.Value {
	return scatterReducing(b, n, n.in(0), func(x, updates *ir.Value, combine ir.Combine) *ir.Value {
		return b.ScatterElements(x, n.in(1), updates, n.int("axis", 0), combine)
	})
}

func lowerTensorScatter(b *ir.Builder, n *call) *ir.Value {
	cache, update := n.in(0), n.in(1)
	axis := n.axis(-2, cache.Rank())
	if axis == 0 || update.Rank() != cache.Rank() || !resized(update.Shape, axis, cache.Shape[axis]).Equal(cache.Shape) {
		ir.Failf("an update of shape %v does not fit a cache of shape %v along axis %d", update.Shape, cache.Shape, axis)
	}
	places := b.Add(along(b, n.inOr(2, tensor.Int64, 0), 0, cache.Rank()), positionsAlong(b, update.Shape, axis))
	if n.choice("mode", "linear", "circular") == "circular" {
		places = b.Mod(places, index(b, cache.Shape[axis]))
	}
	return b.ScatterElements(cache, b.Broadcast(places, update.Shape), update, axis, ir.Replace)
}

func lowerTrilu(b *ir.Builder, n *call) *ir.Value {
	x, k := n.in(0), index(b, 0)
	if n.has(1) {
		k = b.Cast(n.scalar(1), tensor.Int64)
	}
	if n.int("upper", 1) != 0 {
		return orZero(b, b.LessEqual(k, diagonals(b, x.Shape)), x)
	}
	return orZero(b, b.LessEqual(diagonals(b, x.Shape), k), x)
}

func lowerReverseSequence(b *ir.Builder, n *call) *ir.Value {
	x := n.in(0)
	axes := ir.Axes([]int{n.int("batch_axis", 1), n.int("time_axis", 0)}, x.Rank())
	lengths, time := along(b, b.Cast(n.in(1), tensor.Int64), axes[0], x.Rank()), positionsAlong(b, x.Shape, axes[1])
	places := b.Where(b.Less(time, lengths), b.Sub(plus(b, lengths, -1), time), time)
	return b.GatherElements(x, b.Broadcast(places, x.Shape), axes[1])
}

func lowerTopK(b *ir.Builder, n *call) *ir.Value {
	x, k := n.in(0), n.needList(1, "k")
	if len(k) != 1 {
		ir.Failf("K must be one number")
	}
	axis := n.axis(-1, x.Rank())
	places := b.ArgSort(x, axis, k[0], n.int("largest", 1) != 0)
	n.set(1, places)
	return b.GatherElements(x, places, axis)
}

func lowerNonZero(b *ir.Builder, n *call) *ir.Value {
	x := n.in(0)
	positions := b.Nonzero(b.Cast(x, tensor.Bool))
	if x.Rank() == 0 {
		return b.Full(tensor.Int64, tensor.Shape{0, positions.Elements()}, 0)
	}
	sizes, strides := along(b, b.Ints(x.Shape...), 0, 2), along(b, b.Ints(x.Shape.Strides()...), 0, 2)
	return b.Apply(ir.Rem, b.Div(positions, strides), sizes)
}

// axisOrFlat returns input 0 and the attribute "axis". Without one, the input is flattened.
func axisOrFlat(b *ir.Builder, n *call) (*ir.Value, int) {
	if !n.hasAttribute("axis") {
		return flat(b, n.in(0)), 0
	}
	return n.in(0), n.axis(0, n.in(0).Rank())
}

func lowerCompress(b *ir.Builder, n *call) *ir.Value {
	x, axis := axisOrFlat(b, n)
	keep := b.Cast(n.ranked(1, 1), tensor.Bool)
	return b.Gather(x, b.Nonzero(b.Slice(keep, 0, 0, min(keep.Elements(), x.Shape[axis]), 1)), axis)
}

func lowerUnique(b *ir.Builder, n *call) *ir.Value {
	x, axis := axisOrFlat(b, n)
	rows := joinFrom(b, b.MoveAxis(x, axis, 0), 1)
	count := rows.Shape[0]
	order := b.Iota(count)
	n.scope.spend(32 * rows.Shape[1])
	for column := rows.Shape[1] - 1; column >= 0; column-- { // stable sorts, the first column last
		order = b.Gather(order, b.ArgSort(b.Gather(pick(b, rows, 1, column), order, 0), 0, count, false), 0)
	}
	sorted, pairs := b.Gather(rows, order, 0), max(count-1, 0)
	differs := b.Reduce(ir.Largest, b.Not(b.Equal(b.Slice(sorted, 0, 0, pairs, 1), b.Slice(sorted, 0, 1, pairs, 1))), []int{1}, false)
	isFirst := padAxis(b, differs, 0, count-pairs, 0, 1)
	defer hold(b, &order, &isFirst)()
	starts := b.Nonzero(isFirst)
	distinct := starts.Elements()

	firsts := b.Gather(order, starts, 0)
	counts := b.Sub(padAxis(b, b.Concat(0, starts, b.Ints(count)), 0, -1, 0, 0), starts)
	groups := plus(b, b.Scan(ir.Sum, b.Cast(isFirst, tensor.Int64), 0), -1)
	inverse := b.Scatter(b.Full(tensor.Int64, order.Shape, 0), order, groups, 0, ir.Replace)
	if n.int("sorted", 1) == 0 {
		byFirst := b.ArgSort(firsts, 0, distinct, false)
		firsts, counts = b.Gather(firsts, byFirst, 0), b.Gather(counts, byFirst, 0)
		inverse = b.Gather(b.ArgSort(byFirst, 0, distinct, false), inverse, 0)
	}
	n.set(1, firsts)
	n.set(2, inverse)
	n.set(3, counts)
	return b.Gather(x, firsts, axis)
}
