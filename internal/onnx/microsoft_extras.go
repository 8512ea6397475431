package onnx

import (
	"math"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// The operators that converters take from ONNX Runtime's domain where an opset lacks them.
var microsoftExtraLowerings = map[string]lowering{
	"CDist":           lowerCDist,
	"CropAndResize":   lowerCropAndResize,
	"ExpandDims":      lowerExpandDims,
	"GatherND":        lowerGatherND,
	"GridSample":      lowerGridSample,
	"Inverse":         lowerInverse,
	"MatMulInteger16": lowerMatMulInteger16,
	"Pad":             lowerPad,
	"Range":           lowerRange,
	"Trilu":           lowerTrilu,
	"UnfoldTensor":    lowerUnfoldTensor,
	"Unique":          lowerUniqueInOrder,
}

func lowerCDist(b *ir.Builder, n *call) *ir.Value {
	differences := b.Sub(b.Unsqueeze(n.ranked(0, 2), 1), n.ranked(1, 2))
	squares := sum(b, b.Mul(differences, differences), 2)
	if n.choice("metric", "sqeuclidean", "euclidean") == "euclidean" {
		return b.Apply(ir.Sqrt, squares)
	}
	return squares
}

// lowerCropAndResize is TensorFlow's: a region is top, left, bottom and right, from 0 to 1 between the outer pixels' centres.
func lowerCropAndResize(b *ir.Builder, n *call) *ir.Value {
	x, sizes := b.Widen(n.ranked(0, 4)), checkedSizes("crop_size", n.needInts(3), 2, 1)
	regions := b.Reshape(b.Cast(n.ranked(1, 2), x.DType), tensor.Shape{n.in(2).Elements(), 4})
	inside := b.Scalar(tensor.Bool, 1)
	stencil := generate(2, func(axis int) []tap {
		last := float64(x.Shape[2+axis] - 1)
		start, end := along(b, pick(b, regions, 1, axis), 0, 3), along(b, pick(b, regions, 1, 2+axis), 0, 3)
		places := times(b, b.Add(start, end), last/2)
		if count := sizes[axis]; count > 1 {
			step := over(b, times(b, b.Sub(end, start), last), float64(count-1))
			inner := b.Add(times(b, start, last), b.Mul(along(b, ramp(b, x.DType, count), 1+axis, 3), step))
			places = b.Where(b.Equal(along(b, b.Iota(count), 1+axis, 3), index(b, count-1)), times(b, end, last), inner)
		}
		inside = b.And(inside, within(b, places, 0, last))
		if n.choice("mode", "bilinear", "nearest") == "nearest" {
			return []tap{{place: b.Apply(ir.Floor, plus(b, places, 0.5)), weight: like(b, places, 1)}}
		}
		return linearTaps(b, places)
	})
	y := combineAll(b, ir.Add, sampleTerms(b, x, along(b, b.CheckIndex(n.in(2), x.Shape[0]), 0, 3), stencil))
	y = b.Where(b.Unsqueeze(inside, -1), y, like(b, y, n.float("extrapolation_value", 0)))
	return b.Cast(channelsFirst(b, y), n.in(0).DType)
}

func lowerExpandDims(b *ir.Builder, n *call) *ir.Value { return b.Unsqueeze(n.in(0), n.needInt(1)) }

// lowerInverse is Gauss-Jordan elimination with partial pivoting.
func lowerInverse(b *ir.Builder, n *call) *ir.Value {
	matrices := n.squareMatrices()
	size := matrices.Shape[1]
	identity := b.Cast(b.Equal(diagonals(b, matrices.Shape), index(b, 0)), matrices.DType)
	both := b.Concat(2, matrices, b.Broadcast(identity, matrices.Shape))
	rows := positionsAlong(b, both.Shape, 1)
	for column := range size {
		candidates := b.Where(b.Less(rows, index(b, column)), like(b, both, math.Inf(-1)), b.Apply(ir.Abs, b.Slice(both, 2, column, 1, 1)))
		place := b.Reduce(ir.ArgMax, candidates, []int{1}, true)
		row := b.GatherElements(both, b.Broadcast(place, resized(both.Shape, 1, 1)), 1)
		row = b.Div(row, b.Slice(row, 2, column, 1, 1))
		both = b.Where(b.Equal(rows, place), b.Slice(both, 1, column, 1, 1), both)
		both = b.Where(b.Equal(rows, index(b, column)), row, b.Sub(both, b.Mul(b.Slice(both, 2, column, 1, 1), row)))
	}
	return b.Cast(b.Reshape(b.Slice(both, 2, size, size, 1), n.in(0).Shape), n.in(0).DType)
}

func lowerMatMulInteger16(b *ir.Builder, n *call) *ir.Value {
	return b.MatMul(b.Cast(n.in(0), tensor.Int32), b.Cast(n.in(1), tensor.Int32))
}

func lowerUnfoldTensor(b *ir.Builder, n *call) *ir.Value {
	x := n.in(0)
	return b.Windows(x, ir.Axis(n.int("dim", -1), x.Rank()), []int{n.count("size")}, []int{n.countOrOne("step")}, ones(1))
}

// lowerUniqueInOrder is the standard's Unique, unsorted and without the first places.
func lowerUniqueInOrder(b *ir.Builder, n *call) *ir.Value {
	standard := &call{scope: n.scope, node: n.node, args: n.args, results: make([]value, 4), attributes: attributes{"sorted": {ints: []int{0}}}}
	distinct := lowerUnique(b, standard)
	copy(n.results[1:], standard.results[2:])
	return distinct
}
