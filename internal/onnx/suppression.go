package onnx

import (
	"math"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

const (
	// suppressionBlock is how many boxes are settled together, which bounds their table of overlaps.
	suppressionBlock = 512
	// roundsPerCheck is how many rounds run between two tests for the fixed point, each of which is a cut.
	roundsPerCheck = 4
)

// lowerNonMaxSuppression goes through the boxes by falling score, a block at a time.
// A box is kept unless a kept one before it overlaps it. Applying that rule to a whole
// block again and again settles it, in as many rounds as its longest chain of overlaps.
func lowerNonMaxSuppression(b *ir.Builder, n *call) *ir.Value {
	boxes, scores := b.Widen(n.ranked(0, 3)), b.Widen(n.ranked(1, 3))
	if !boxes.Shape.Equal(tensor.Shape{scores.Shape[0], scores.Shape[2], 4}) {
		ir.Failf("boxes of shape %v do not fit scores of shape %v", boxes.Shape, scores.Shape)
	}
	if !n.has(2) || scores.Elements() == 0 {
		return b.Full(tensor.Int64, tensor.Shape{0, 3}, 0)
	}
	quota, threshold := b.Cast(n.scalar(2), tensor.Int64), b.Reshape(b.Cast(n.inOr(3, boxes.DType, 0), boxes.DType), nil)
	eligible := b.Equal(scores, scores)
	if n.has(4) {
		eligible = b.Less(b.Cast(n.scalar(4), scores.DType), scores)
	}
	counted := func(mask *ir.Value) *ir.Value { return sum(b, b.Cast(mask, tensor.Int64), -1) }
	candidates := min(needPowerOfTwo(b, b.Reduce(ir.Largest, counted(eligible), []int{0, 1}, false)), scores.Shape[2])
	order := b.ArgSort(b.Where(eligible, scores, like(b, scores, math.Inf(-1))), 2, candidates, true)
	eligible = b.GatherElements(eligible, order, 2)
	firsts := along(b, b.Mul(b.Iota(boxes.Shape[0]), index(b, boxes.Shape[1])), 0, 3)
	sorted := corners(b, n, b.Gather(b.Reshape(boxes, tensor.Shape{-1, 4}), b.Add(order, firsts), 0)) // [batch, class, box, 4]
	kept := b.Full(tensor.Bool, resized(order.Shape, 2, 0), 0)
	defer hold(b, &order, &eligible, &sorted, &kept)()

	for done := 0; done < candidates; done += suppressionBlock {
		if done > 0 && !needAny(b, b.And(b.Less(counted(kept), quota), pick(b, eligible, 2, done))) {
			break
		}
		size := min(suppressionBlock, candidates-done)
		block := b.Slice(sorted, 2, done, size, 1)
		open := b.And(b.Slice(eligible, 2, done, size, 1), unsuppressed(b, overlaps(b, block, b.Slice(sorted, 2, 0, done, 1), threshold), kept))
		earlier := b.Less(diagonals(b, tensor.Shape{size, size}), index(b, 0))
		kept = b.Concat(2, kept, settle(b, n, open, b.And(earlier, overlaps(b, block, block, threshold))))
	}

	chosen := b.Nonzero(b.And(kept, b.LessEqual(b.Scan(ir.Sum, b.Cast(kept, tensor.Int64), 2), quota)))
	box := b.Gather(flat(b, b.Slice(order, 2, 0, kept.Shape[2], 1)), chosen, 0)
	return stack(b, 1, coordinate(b, chosen, kept.Shape, 0), coordinate(b, chosen, kept.Shape, 1), box)
}

// needPowerOfTwo rounds a count up before it asks for it, so that similar inputs share their plans.
func needPowerOfTwo(b *ir.Builder, count *ir.Value) int {
	const smallest = 32
	powers := b.Apply(ir.Shl, index(b, smallest), b.Iota(52))
	return smallest << max(b.NeedInts(sum(b, b.Cast(b.Less(powers, count), tensor.Int64), 0))[0], 0)
}

func needAny(b *ir.Builder, mask *ir.Value) bool {
	return b.Need(b.Reduce(ir.Largest, mask, ir.AllAxes(mask.Rank()), false)).Int(0) != 0
}

// corners returns each box as its two lower coordinates, then its two upper ones.
func corners(b *ir.Builder, n *call, boxes *ir.Value) *ir.Value {
	first, second := chunk(b, boxes, -1, 0, 2), chunk(b, boxes, -1, 1, 2)
	if n.flag("center_point_box") {
		return b.Concat(-1, b.Sub(first, over(b, second, 2)), b.Add(first, over(b, second, 2)))
	}
	return b.Concat(-1, b.Min(first, second), b.Max(first, second))
}

// overlaps reports [..., i, j] whether box i of one list overlaps box j of another by more than the threshold.
func overlaps(b *ir.Builder, these, those, threshold *ir.Value) *ir.Value {
	these, those = b.Unsqueeze(these, -2), b.Unsqueeze(those, -3)
	area := func(x, y *ir.Value) *ir.Value { // that x and y have in common
		side := func(axis int) *ir.Value {
			return b.Relu(b.Sub(b.Min(pick(b, x, -1, 2+axis), pick(b, y, -1, 2+axis)), b.Max(pick(b, x, -1, axis), pick(b, y, -1, axis))))
		}
		return b.Mul(side(0), side(1))
	}
	common := area(these, those)
	return b.Less(threshold, b.Div(common, b.Sub(b.Add(area(these, these), area(those, those)), common)))
}

func unsuppressed(b *ir.Builder, overlapping, kept *ir.Value) *ir.Value {
	return b.Not(b.Reduce(ir.Largest, b.And(overlapping, b.Unsqueeze(kept, -2)), []int{-1}, false))
}

// settle returns the open boxes that no kept one overlaps.
func settle(b *ir.Builder, n *call, open, overlapping *ir.Value) *ir.Value {
	kept := open
	defer hold(b, &open, &overlapping, &kept)()
	for {
		n.scope.spend(8 * roundsPerCheck)
		before := kept
		for range roundsPerCheck {
			before, kept = kept, b.And(open, unsuppressed(b, overlapping, kept))
		}
		if !needAny(b, b.Apply(ir.Xor, before, kept)) {
			return kept
		}
	}
}
