package onnx

import (
	"math"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// maxUnrolledTaps is how many neighbours an interpolation adds one by one, which fuses well. More become a reduction.
const maxUnrolledTaps = 4

// resizing is what happens to one axis. The scale is the fraction of scaledTo
// over scaledFrom, kept apart so that coordinates from sizes come out exact.
type resizing struct {
	axis, from, to       int
	scaledTo, scaledFrom float64
	// cropStart and cropEnd are the region of interest, as fractions of the axis.
	cropStart, cropEnd *ir.Value
}

func (r resizing) scale() float64 { return r.scaledTo / r.scaledFrom }

func lowerResize(b *ir.Builder, n *call) *ir.Value {
	given := n.in(0)
	mode := n.choice("mode", "nearest", "linear", "cubic", "bilinear")
	transform := "asymmetric"
	if !isOldResize(n) {
		transform = n.choice("coordinate_transformation_mode", "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
			"align_corners", "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize")
	}
	x, inside := given, b.Scalar(tensor.Bool, 1)
	if mode != "nearest" {
		x = asFloat(b, x)
	}
	for _, r := range resizings(b, n, transform == "tf_crop_and_resize") {
		if r.cropStart != nil {
			places := r.sourcePlaces(b, transform, tensor.Float32)
			inside = b.And(inside, along(b, within(b, places, 0, float64(r.from-1)), r.axis, x.Rank()))
		} else if r.from == r.to && r.scale() == 1 {
			continue
		}
		if mode == "nearest" {
			x = r.nearest(b, n, x, transform)
		} else {
			x = r.interpolate(b, n, x, r.sourcePlaces(b, transform, tensor.Float64), mode == "cubic")
		}
	}
	x = b.Where(inside, x, like(b, x, n.float("extrapolation_value", 0)))
	if x.DType != given.DType && given.DType.IsInteger() {
		return saturate(b, b.Apply(ir.Round, x), given.DType, 0)
	}
	return b.Cast(x, given.DType)
}

// isOldResize reports whether the node takes only scales, as Upsample does.
func isOldResize(n *call) bool { return n.opset() < 11 || n.node.operator.Name == "Upsample" }

func resizings(b *ir.Builder, n *call, crops bool) []resizing {
	x := n.in(0)
	axes := axesOr(n.ints("axes"), x.Rank(), x.Rank())
	var list []resizing
	switch {
	case isOldResize(n) && n.hasAttribute("scales"):
		list = byScales(x.Shape, axes, n.floats("scales"))
	case isOldResize(n):
		list = byScales(x.Shape, axes, n.needFloats(1))
	case n.has(3) && n.in(3).Elements() > 0:
		list = bySizes(x.Shape, axes, n.needInts(3), n.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller"))
	default:
		list = byScales(x.Shape, axes, n.needFloats(2))
	}
	if crops {
		region := b.Reshape(n.in(1), tensor.Shape{2, len(axes)})
		for i := range list {
			list[i].cropStart, list[i].cropEnd = pick(b, pick(b, region, 0, 0), 0, i), pick(b, pick(b, region, 0, 1), 0, i)
		}
	}
	return list
}

func byScales(shape tensor.Shape, axes []int, scales []float64) []resizing {
	if len(scales) != len(axes) || slices.ContainsFunc(scales, func(scale float64) bool { return !(scale > 0 && scale < math.MaxInt32) }) {
		ir.Failf("it needs a positive scale for each of %d axes", len(axes))
	}
	return generate(len(axes), func(i int) resizing {
		from := shape[axes[i]]
		to := from
		if scales[i] != 1 { // in float32, where 10 times the scale 0.7 is 7
			to = int(min(float32(from)*float32(scales[i]), tensor.MaxElements))
		}
		return resizing{axis: axes[i], from: from, to: to, scaledTo: scales[i], scaledFrom: 1}
	})
}

func bySizes(shape tensor.Shape, axes, sizes []int, policy string) []resizing {
	checkedSizes("sizes", sizes, len(axes), 0)
	list := generate(len(axes), func(i int) resizing {
		from := shape[axes[i]]
		return resizing{axis: axes[i], from: from, to: sizes[i], scaledTo: float64(max(sizes[i], 1)), scaledFrom: float64(max(from, 1))}
	})
	if policy == "stretch" || len(list) == 0 {
		return list
	}
	common := list[0]
	for _, r := range list {
		if (r.scale() < common.scale()) == (policy == "not_larger") {
			common = r
		}
	}
	for i, r := range list {
		list[i].to, list[i].scaledTo, list[i].scaledFrom = int(common.scale()*float64(r.from)+0.5), common.scaledTo, common.scaledFrom
	}
	return list
}

// sourcePlaces returns the coordinate in the input of each element of the result.
func (r resizing) sourcePlaces(b *ir.Builder, transform string, dtype tensor.DType) *ir.Value {
	places := ramp(b, dtype, r.to)
	unscaled := func(shift float64) *ir.Value {
		return over(b, times(b, plus(b, places, shift), r.scaledFrom), r.scaledTo)
	}
	last, lastOut := float64(r.from-1), float64(max(r.to-1, 1))
	switch {
	case transform == "asymmetric":
		return unscaled(0)
	case transform == "tf_half_pixel_for_nn":
		return unscaled(0.5)
	case transform == "align_corners":
		return over(b, times(b, places, last), lastOut)
	case transform == "tf_crop_and_resize":
		start, end := b.Cast(r.cropStart, dtype), b.Cast(r.cropEnd, dtype)
		if r.to == 1 {
			places = plus(b, places, 0.5)
		}
		return b.Add(times(b, start, last), over(b, times(b, b.Mul(places, b.Sub(end, start)), last), lastOut))
	case transform == "pytorch_half_pixel" && r.to == 1:
		return places
	case transform == "half_pixel_symmetric":
		return plus(b, unscaled(0.5), (float64(r.from)-float64(r.to)/r.scale())/2-0.5)
	default:
		return plus(b, unscaled(0.5), -0.5)
	}
}

func (r resizing) nearest(b *ir.Builder, n *call, x *ir.Value, transform string) *ir.Value {
	rounding := n.choice("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
	if isOldResize(n) {
		rounding = [...]string{"floor", "ceil"}[bit(r.scale() < 1)]
	}
	repeats := transform == "asymmetric" && rounding == "floor" || transform == "half_pixel" && rounding != "floor" && rounding != "ceil"
	if whole := int(r.scale()); repeats && float64(whole) == r.scale() && r.to == whole*r.from {
		return repeatAxis(b, x, r.axis, r.axis+1, whole)
	}
	// In float32, as exporters mean it: 1 over the scale 1/3 is then 3, and not just below.
	places := r.sourcePlaces(b, transform, tensor.Float32)
	switch rounding {
	case "round_prefer_floor":
		places = b.Apply(ir.Ceil, plus(b, places, -0.5))
	case "round_prefer_ceil":
		places = b.Apply(ir.Floor, plus(b, places, 0.5))
	case "floor":
		places = b.Apply(ir.Floor, places)
	default:
		places = b.Apply(ir.Ceil, places)
	}
	return b.Gather(x, clampedIndex(b, places, r.from), r.axis)
}

func (r resizing) interpolate(b *ir.Builder, n *call, x, places *ir.Value, cubic bool) *ir.Value {
	radius, squeeze := float64(1+bit(cubic)), 1.0
	if n.flag("antialias") {
		squeeze = min(r.scale(), 1)
	}
	half := int(min(math.Ceil(radius/squeeze), math.MaxInt32))
	places = b.Unsqueeze(places, 1)
	neighbours := b.Add(b.Apply(ir.Floor, places), plus(b, ramp(b, places.DType, 2*half), float64(1-half))) // [to, taps]
	distances := times(b, b.Apply(ir.Abs, b.Sub(neighbours, places)), squeeze)
	weights := b.Relu(oneMinus(b, distances))
	if cubic {
		weights = cubicKernel(b, distances, n.float("cubic_coeff_a", -0.75))
	}
	if n.flag("exclude_outside") {
		weights = orZero(b, within(b, neighbours, 0, float64(r.from-1)), weights)
	}
	if n.flag("exclude_outside") || squeeze < 1 {
		weights = divideUnlessZero(b, weights, b.Reduce(ir.Sum, weights, []int{1}, true))
	}
	weights, neighbours = b.Cast(weights, x.DType), clampedIndex(b, neighbours, r.from)
	if 2*half > maxUnrolledTaps {
		weights = b.Reshape(weights, slices.Concat(weights.Shape, ones(x.Rank()-1-r.axis)))
		return sum(b, b.Mul(b.Gather(x, neighbours, r.axis), weights), r.axis+1)
	}
	return combineAll(b, ir.Add, generate(2*half, func(i int) *ir.Value {
		return b.Mul(b.Gather(x, pick(b, neighbours, 1, i), r.axis), along(b, pick(b, weights, 1, i), r.axis, x.Rank()))
	}))
}

// cubicKernel is Keys' cubic convolution kernel with the parameter a.
func cubicKernel(b *ir.Builder, distance *ir.Value, a float64) *ir.Value {
	near := plus(b, b.Mul(b.Mul(distance, distance), affine(b, distance, a+2, -a-3)), 1)
	beyond := plus(b, distance, -2)
	far := b.Mul(b.Mul(beyond, beyond), affine(b, distance, a, -a))
	return b.Where(b.LessEqual(distance, like(b, distance, 1)), near, orZero(b, b.Less(distance, like(b, distance, 2)), far))
}

// clampedIndex turns whole floats into the nearest index of an axis.
func clampedIndex(b *ir.Builder, places *ir.Value, size int) *ir.Value {
	return clamp(b, b.Cast(places, tensor.Int64), 0, float64(size-1))
}
