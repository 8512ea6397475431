package onnx

import (
	"math"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var shapeLowerings = map[string]lowering{
	"CenterCropPad": lowerCenterCropPad,
	"Concat":        lowerConcat,
	"DepthToSpace":  lowerDepthToSpace,
	"Expand":        lowerExpand,
	"Flatten":       lowerFlatten,
	"Identity":      lowerIdentity,
	"Pad":           lowerPad,
	"Reshape":       lowerReshape,
	"Shape":         lowerShape,
	"Size":          lowerSize,
	"Slice":         lowerSlice,
	"SpaceToDepth":  lowerSpaceToDepth,
	"Split":         lowerSplit,
	"Squeeze":       lowerSqueeze,
	"Tile":          lowerTile,
	"Transpose":     lowerTranspose,
	"Unsqueeze":     lowerUnsqueeze,
}

func lowerIdentity(_ *ir.Builder, n *call) *ir.Value {
	n.results[0] = n.arg(0)
	return nil
}

// clampedPlace counts a negative place from the end, and then keeps it within [low, high].
func clampedPlace(place, size, low, high int) int {
	if place < 0 {
		place += size
	}
	return min(max(place, low), high)
}

func lowerShape(b *ir.Builder, n *call) *ir.Value {
	shape := n.quantized(0).Shape
	rank := len(shape)
	start := clampedPlace(n.int("start", 0), rank, 0, rank)
	return b.Ints(shape[start:clampedPlace(n.int("end", rank), rank, start, rank)]...)
}

func lowerSize(b *ir.Builder, n *call) *ir.Value { return index(b, n.quantized(0).Elements()) }

// needShape is needInts for a list with at most one entry for each axis.
func (n *call) needShape(i int) []int { return checkedRank(n.needInts(i)) }

func checkedRank(list []int) []int {
	if len(list) > maxRank {
		ir.Failf("it names %d axes; the limit is %d", len(list), maxRank)
	}
	return list
}

func lowerReshape(b *ir.Builder, n *call) *ir.Value {
	x, shape := n.in(0), n.needShape(1)
	for axis, size := range shape {
		if size == 0 && !n.flag("allowzero") {
			if axis >= x.Rank() {
				ir.Failf("cannot reshape %v to %v", x.Shape, tensor.Shape(shape))
			}
			shape[axis] = x.Shape[axis]
		}
	}
	if open := slices.Index(shape, -1); open >= 0 && x.Elements() == 0 && slices.Contains(shape, 0) {
		// An empty cache is reshaped like a full one, so the sizes that are not zero decide.
		shape[open] = nonzeroProduct(x.Shape) / max(nonzeroProduct(shape), 1)
	}
	return b.Reshape(x, shape)
}

func nonzeroProduct(sizes []int) int {
	return tensor.Shape(slices.DeleteFunc(slices.Clone(sizes), func(size int) bool { return size < 1 })).Elements()
}

func lowerFlatten(b *ir.Builder, n *call) *ir.Value {
	x := n.in(0)
	axis := n.int("axis", 1)
	if axis != x.Rank() {
		axis = ir.Axis(axis, x.Rank())
	}
	return b.Reshape(x, tensor.Shape{x.Shape[:axis].Elements(), x.Shape[axis:].Elements()})
}

func lowerSqueeze(b *ir.Builder, n *call) *ir.Value {
	x, axes := n.in(0), checkedRank(n.list(1, "axes"))
	if len(axes) == 0 {
		axes = slices.DeleteFunc(ir.AllAxes(x.Rank()), func(axis int) bool { return x.Shape[axis] != 1 })
	}
	return b.Squeeze(x, axes...)
}

func lowerUnsqueeze(b *ir.Builder, n *call) *ir.Value {
	return b.Unsqueeze(n.in(0), checkedRank(n.needList(1, "axes"))...)
}

func lowerTranspose(b *ir.Builder, n *call) *ir.Value {
	x, order := n.in(0), checkedRank(n.ints("perm"))
	if order == nil {
		order = ir.AllAxes(x.Rank())
		slices.Reverse(order)
	}
	return b.Transpose(x, order...)
}

func lowerExpand(b *ir.Builder, n *call) *ir.Value {
	x := n.in(0)
	return b.Broadcast(x, ir.BroadcastShapes(x.Shape, n.needShape(1)))
}

func lowerTile(b *ir.Builder, n *call) *ir.Value {
	x, repeats := n.in(0), n.needShape(1)
	if len(repeats) != x.Rank() {
		ir.Failf("the repeats %v do not fit shape %v", repeats, x.Shape)
	}
	for axis, count := range repeats {
		x = repeatAxis(b, x, axis, axis, count)
	}
	return x
}

// repeatAxis makes an axis count times as long. With at == axis the whole of it
// repeats, and with at == axis+1 each element does.
func repeatAxis(b *ir.Builder, x *ir.Value, axis, at, count int) *ir.Value {
	apart := b.Unsqueeze(x, at)
	return b.Reshape(b.Broadcast(apart, resized(apart.Shape, at, count)), resized(x.Shape, axis, x.Shape[axis]*count))
}

func lowerConcat(b *ir.Builder, n *call) *ir.Value {
	n.require("axis")
	parts := n.all()
	// PyTorch lets an empty tensor of any shape stand for nothing, and its exports keep those.
	if filled := slices.DeleteFunc(slices.Clone(parts), func(part *ir.Value) bool { return part.Elements() == 0 }); len(filled) > 0 {
		parts = filled
	}
	return b.Concat(n.int("axis", 0), parts...)
}

func lowerSplit(b *ir.Builder, n *call) *ir.Value {
	x := n.in(0)
	axis, count := n.axis(0, x.Rank()), len(n.node.outputs)
	sizes := n.list(1, "split")
	if len(sizes) == 0 {
		total := x.Shape[axis]
		each := ceilDiv(total, count)
		sizes = generate(count, func(i int) int { return min(max(total-i*each, 0), each) })
	}
	if len(sizes) != count || n.int("num_outputs", count) != count {
		ir.Failf("it has %d outputs, but splits into another number of parts", count)
	}
	for i, part := range split(b, x, axis, sizes) {
		n.set(i, part)
	}
	return nil
}

func split(b *ir.Builder, x *ir.Value, axis int, sizes []int) []*ir.Value {
	start := 0
	parts := generate(len(sizes), func(i int) *ir.Value {
		start += sizes[i]
		return b.Slice(x, axis, start-sizes[i], sizes[i], 1)
	})
	if start != x.Shape[axis] {
		ir.Failf("the parts add up to %d, but axis %d has size %d", start, axis, x.Shape[axis])
	}
	return parts
}

// axesOr counts the listed axes from the front. Without a list they are the first count.
func axesOr(listed []int, count, rank int) []int {
	if listed == nil {
		listed = ir.AllAxes(count)
	}
	return ir.Axes(listed, rank)
}

func lowerSlice(b *ir.Builder, n *call) *ir.Value {
	x, starts, ends := n.in(0), n.needList(1, "starts"), n.needList(2, "ends")
	axes, steps := axesOr(n.list(3, "axes"), len(starts), x.Rank()), ones(len(starts))
	if n.has(4) {
		steps = n.needInts(4)
	}
	if len(ends) != len(starts) || len(axes) != len(starts) || len(steps) != len(starts) || slices.Contains(steps, 0) {
		ir.Failf("it needs as many starts, ends, axes and steps, and no step of 0")
	}
	for i, axis := range axes {
		size, step := x.Shape[axis], max(steps[i], -math.MaxInt)
		if step > 0 {
			start := clampedPlace(starts[i], size, 0, size)
			x = b.Slice(x, axis, start, ceilDiv(clampedPlace(ends[i], size, start, size)-start, step), step)
		} else {
			start := clampedPlace(starts[i], size, 0, size-1)
			x = b.Slice(x, axis, start, ceilDiv(start-clampedPlace(ends[i], size, -1, start), -step), step)
		}
	}
	return x
}

func lowerPad(b *ir.Builder, n *call) *ir.Value {
	x, pads := n.in(0), n.needList(1, "pads")
	axes := axesOr(n.list(3, "axes"), x.Rank(), x.Rank())
	if len(pads) != 2*len(axes) {
		ir.Failf("it has %d pads for %d axes", len(pads), len(axes))
	}
	before, after := make([]int, x.Rank()), make([]int, x.Rank())
	for i, axis := range axes {
		before[axis], after[axis] = pads[i], pads[len(axes)+i]
	}
	mode := n.choice("mode", "constant", "reflect", "edge", "wrap")
	if mode == "constant" {
		filling := like(b, x, n.float("value", 0))
		if n.has(2) && n.in(2).Elements() > 0 {
			filling = n.scalar(2)
		}
		return b.Pad(x, before, after, filling)
	}
	for _, axis := range axes {
		x = extend(b, padAxis(b, x, axis, min(before[axis], 0), min(after[axis], 0), 0), axis, max(before[axis], 0), max(after[axis], 0), mode)
	}
	return x
}

// extend pads an axis with its own elements.
func extend(b *ir.Builder, x *ir.Value, axis, before, after int, mode string) *ir.Value {
	size := x.Shape[axis]
	switch {
	case before == 0 && after == 0:
		return x
	case mode == "edge" || size <= 1:
		edge := func(place, count int) *ir.Value {
			return b.Broadcast(b.Slice(x, axis, place, 1, 1), resized(x.Shape, axis, count))
		}
		return b.Concat(axis, edge(0, before), x, edge(size-1, after))
	case mode == "reflect" && max(before, after) < size:
		return b.Concat(axis, b.Slice(x, axis, before, before, -1), x, b.Slice(x, axis, size-2, after, -1))
	}
	places := b.Sub(b.Iota(before+size+after), index(b, before))
	if mode == "wrap" {
		return b.Gather(x, b.Mod(places, index(b, size)), axis)
	}
	return b.Gather(x, reflectInto(b, places, 0, float64(size-1)), axis)
}

// reflectInto mirrors x at low and high until it lies between them.
func reflectInto(b *ir.Builder, x *ir.Value, low, high float64) *ir.Value {
	if high <= low {
		return b.Full(x.DType, x.Shape, low)
	}
	period := like(b, x, 2*(high-low))
	phase := b.Apply(ir.Rem, b.Apply(ir.Abs, plus(b, x, -low)), period)
	return plus(b, b.Min(phase, b.Sub(period, phase)), low)
}

func lowerCenterCropPad(b *ir.Builder, n *call) *ir.Value {
	x, sizes := n.in(0), n.needShape(1)
	axes := axesOr(n.ints("axes"), x.Rank(), x.Rank())
	if len(sizes) != len(axes) {
		ir.Failf("it has %d sizes for %d axes", len(sizes), len(axes))
	}
	for i, axis := range axes {
		added := sizes[i] - x.Shape[axis]
		x = padAxis(b, x, axis, added/2, added-added/2, 0)
	}
	return x
}

func lowerDepthToSpace(b *ir.Builder, n *call) *ir.Value {
	x, block := n.ranked(0, 4), n.count("blocksize")
	batch, depth, height, width := x.Shape[0], x.Shape[1]/block/block, x.Shape[2], x.Shape[3]
	if n.choice("mode", "DCR", "CRD") == "DCR" {
		x = b.Transpose(b.Reshape(x, tensor.Shape{batch, block, block, depth, height, width}), 0, 3, 4, 1, 5, 2)
	} else {
		x = b.Transpose(b.Reshape(x, tensor.Shape{batch, depth, block, block, height, width}), 0, 1, 4, 2, 5, 3)
	}
	return b.Reshape(x, tensor.Shape{batch, depth, height * block, width * block})
}

func lowerSpaceToDepth(b *ir.Builder, n *call) *ir.Value {
	x, block := n.ranked(0, 4), n.count("blocksize")
	batch, depth, height, width := x.Shape[0], x.Shape[1], x.Shape[2]/block, x.Shape[3]/block
	order := []int{0, 3, 5, 1, 2, 4}
	if n.choice("mode", "DCR", "CRD") == "CRD" {
		order = []int{0, 1, 3, 5, 2, 4}
	}
	x = b.Transpose(b.Reshape(x, tensor.Shape{batch, depth, height, block, width, block}), order...)
	return b.Reshape(x, tensor.Shape{batch, depth * block * block, height, width})
}
