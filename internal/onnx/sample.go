package onnx

import (
	"math"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var samplingLowerings = map[string]lowering{
	"AffineGrid":        lowerAffineGrid,
	"GridSample":        lowerGridSample,
	"MaxRoiPool":        lowerMaxRoiPool,
	"NonMaxSuppression": lowerNonMaxSuppression,
	"Resize":            lowerResize,
	"RoiAlign":          lowerRoiAlign,
	"Upsample":          lowerResize,
}

// tap is one neighbour, along one axis, of each point that is sampled.
type tap struct {
	place  *ir.Value // a whole float, which may lie outside the image
	weight *ir.Value
	inside *ir.Value // nil where the nearest pixel stands in for one outside
}

func linearTaps(b *ir.Builder, places *ir.Value) []tap {
	below := b.Apply(ir.Floor, places)
	fraction := b.Sub(places, below)
	return []tap{{place: below, weight: oneMinus(b, fraction)}, {place: plus(b, below, 1), weight: fraction}}
}

func cubicTaps(b *ir.Builder, places *ir.Value) []tap {
	return generate(4, func(i int) tap {
		place := plus(b, b.Apply(ir.Floor, places), float64(i-1))
		return tap{place: place, weight: cubicKernel(b, b.Apply(ir.Abs, b.Sub(places, place)), -0.75)}
	})
}

func zeroPadded(b *ir.Builder, taps []tap, size int) []tap {
	for i, t := range taps {
		taps[i].inside = within(b, t.place, 0, float64(size-1))
	}
	return taps
}

// sampleTerms returns a weighted pixel [points..., channels] for each combination of
// taps. The stencil has the taps for each spatial axis of images [n, channels, space...],
// and which names the image of each point.
func sampleTerms(b *ir.Builder, images, which *ir.Value, stencil [][]tap) (terms []*ir.Value) {
	space := images.Shape[2:]
	pixels := b.Reshape(channelsLast(b, images), tensor.Shape{images.Shape[0] * space.Elements(), images.Shape[1]})
	var visit func(axis int, position, weight, inside *ir.Value)
	visit = func(axis int, position, weight, inside *ir.Value) {
		if axis == len(space) {
			terms = append(terms, orZero(b, b.Unsqueeze(inside, -1), b.Mul(b.Gather(pixels, position, 0), b.Unsqueeze(weight, -1))))
			return
		}
		for _, t := range stencil[axis] {
			both := inside
			if t.inside != nil {
				both = b.And(inside, t.inside)
			}
			visit(axis+1, b.Add(b.Mul(position, index(b, space[axis])), clampedIndex(b, t.place, space[axis])), b.Mul(weight, t.weight), both)
		}
	}
	visit(0, which, like(b, images, 1), b.Scalar(tensor.Bool, 1))
	return terms
}

func lowerGridSample(b *ir.Builder, n *call) *ir.Value {
	x := asFloat(b, n.ranked(0, 3, 4, 5))
	space, grid := x.Shape[2:], b.Cast(n.ranked(1, x.Rank()), x.DType)
	if grid.Shape[0] != x.Shape[0] || grid.Shape[x.Rank()-1] != len(space) {
		ir.Failf("a grid of shape %v does not fit images of shape %v", grid.Shape, x.Shape)
	}
	stencil := generate(len(space), func(i int) []tap { return gridTaps(b, n, pick(b, grid, -1, len(space)-1-i), space[i]) })
	terms := sampleTerms(b, x, along(b, b.Iota(x.Shape[0]), 0, x.Rank()-1), stencil)
	return b.Cast(channelsFirst(b, combineAll(b, ir.Add, terms)), n.in(0).DType)
}

// gridTaps returns the taps for coordinates in which an axis runs from -1 to 1.
func gridTaps(b *ir.Builder, n *call, coordinates *ir.Value, size int) []tap {
	low, high := -0.5, float64(size)-0.5
	if n.flag("align_corners") {
		low, high = 0, float64(size-1)
	}
	places := affine(b, plus(b, coordinates, 1), (high-low)/2, low)
	padding := n.choice("padding_mode", "zeros", "border", "reflection")
	if padding == "reflection" {
		places = reflectInto(b, places, low, high)
	}
	var taps []tap
	switch n.choice("mode", "linear", "nearest", "cubic", "bilinear", "bicubic") {
	case "nearest":
		taps = []tap{{place: b.Apply(ir.Round, places), weight: like(b, places, 1)}}
	case "cubic", "bicubic":
		taps = cubicTaps(b, places)
	default:
		taps = linearTaps(b, places)
	}
	switch padding {
	case "zeros":
		return zeroPadded(b, taps, size)
	case "reflection":
		for i, t := range taps {
			taps[i].place = reflectInto(b, t.place, low, high)
		}
	}
	return taps
}

func lowerAffineGrid(b *ir.Builder, n *call) *ir.Value {
	theta, sizes := b.Widen(n.ranked(0, 3)), n.needShape(1)
	axes := len(sizes) - 2
	if axes < 1 || !theta.Shape.Equal(tensor.Shape{sizes[0], axes, axes + 1}) {
		ir.Failf("a theta of shape %v does not fit the size %v", theta.Shape, sizes)
	}
	column := func(i int) *ir.Value {
		return b.Reshape(pick(b, theta, 2, i), slices.Concat(theta.Shape[:1], ones(axes), theta.Shape[1:2]))
	}
	var grid *ir.Value
	for i := range axes { // x comes first, and is the last axis
		size := sizes[len(sizes)-1-i]
		places := affine(b, ramp(b, tensor.Float64, size), 2/float64(size), 1/float64(size)-1)
		if n.flag("align_corners") {
			places = affine(b, ramp(b, tensor.Float64, size), 2/float64(max(size-1, 1)), -1)
		}
		grid = addIf(b, grid, b.Mul(along(b, b.Cast(places, theta.DType), axes-i, axes+2), column(i)))
	}
	return b.Cast(b.Add(grid, column(axes)), n.in(0).DType)
}

// roiAxis holds, for one axis of each region, what is needed to sample it.
// Its values broadcast to [regions, rows, columns, samples down, samples across].
type roiAxis struct {
	taps    []tap
	samples *ir.Value // for each bin
	used    *ir.Value // false for the samples that only larger regions have
}

func alignAxis(b *ir.Builder, n *call, regions *ir.Value, axis, bins int) roiAxis {
	size, halfPixel := n.in(0).Shape[2+axis], n.opset() >= 16 && n.choice("coordinate_transformation_mode", "half_pixel", "output_half_pixel") == "half_pixel"
	edge := func(i int) *ir.Value {
		return along(b, affine(b, pick(b, regions, 1, i), n.float("spatial_scale", 1), -0.5*float64(bit(halfPixel))), 0, 5)
	}
	start := edge(1 - axis)
	extent := b.Sub(edge(3-axis), start)
	if !halfPixel {
		extent = b.Max(extent, like(b, extent, 1))
	}
	bin, most := over(b, extent, float64(bins)), n.int("sampling_ratio", 0)
	samples := like(b, bin, float64(most))
	if most <= 0 {
		// The largest count serves all regions, so one that is not finite must not decide it.
		samples = orZero(b, b.Less(b.Apply(ir.Abs, bin), like(b, bin, math.Inf(1))), b.Apply(ir.Ceil, bin))
		most = max(b.NeedInts(b.Reduce(ir.Largest, samples, ir.AllAxes(5), false))[0], 1)
	}
	sample := along(b, ramp(b, bin.DType, most), 3+axis, 5)
	places := b.Add(b.Add(start, b.Mul(along(b, ramp(b, bin.DType, bins), 1+axis, 5), bin)), b.Div(b.Mul(plus(b, sample, 0.5), bin), samples))
	a := roiAxis{taps: linearTaps(b, clamp(b, places, 0, float64(size-1))), samples: samples, used: b.Less(sample, samples)}
	for i := range a.taps {
		a.taps[i].inside = b.And(a.used, within(b, places, -1, float64(size)))
	}
	return a
}

func lowerRoiAlign(b *ir.Builder, n *call) *ir.Value {
	x := b.Widen(n.ranked(0, 4))
	regions := b.Reshape(b.Cast(n.ranked(1, 2), x.DType), tensor.Shape{n.in(2).Elements(), 4})
	down, across := alignAxis(b, n, regions, 0, n.countOrOne("output_height")), alignAxis(b, n, regions, 1, n.countOrOne("output_width"))
	terms := sampleTerms(b, x, along(b, b.CheckIndex(n.in(2), x.Shape[0]), 0, 5), [][]tap{down.taps, across.taps})
	var y *ir.Value
	if n.choice("mode", "avg", "max") == "avg" {
		count := b.Max(b.Mul(down.samples, across.samples), like(b, x, 1))
		y = b.Div(sum(b, combineAll(b, ir.Add, terms), 3, 4), along(b, count, 0, 4))
	} else {
		unused := like(b, x, math.Inf(-1))
		y = b.Reduce(ir.Largest, b.Where(b.Unsqueeze(b.And(down.used, across.used), -1), combineAll(b, ir.Max, terms), unused), []int{3, 4}, false)
		y = orZero(b, b.Not(b.Equal(y, unused)), y)
	}
	return b.Cast(channelsFirst(b, y), n.in(0).DType)
}

// lowerMaxRoiPool takes regions as the image's number, then left, top, right and bottom. It pools one axis after the other.
func lowerMaxRoiPool(b *ir.Builder, n *call) *ir.Value {
	regions, bins := b.Widen(n.ranked(1, 2)), checkedSizes("pooled_shape", n.ints("pooled_shape"), 2, 1)
	y := b.Gather(n.ranked(0, 4), b.Cast(pick(b, regions, 1, 0), tensor.Int64), 0)
	nothing := like(b, y, math.Inf(-1))
	for axis, count := range bins {
		edge := func(i int) *ir.Value { // rounded with ties away from zero
			at := along(b, times(b, pick(b, regions, 1, i), n.float("spatial_scale", 1)), 0, 5)
			return b.Mul(b.Apply(ir.Sign, at), b.Apply(ir.Floor, plus(b, b.Apply(ir.Abs, at), 0.5)))
		}
		start := edge(2 - axis)
		size := over(b, b.Max(plus(b, b.Sub(edge(4-axis), start), 1), like(b, start, 1)), float64(count))
		bin, pixel := along(b, ramp(b, size.DType, count), 3, 5), b.Sub(along(b, ramp(b, size.DType, y.Shape[2]), 4, 5), start)
		inside := b.And(b.LessEqual(b.Apply(ir.Floor, b.Mul(bin, size)), pixel), b.Less(pixel, b.Apply(ir.Ceil, b.Mul(plus(b, bin, 1), size))))
		y = b.Reduce(ir.Largest, b.Where(inside, b.Unsqueeze(swapLast(b, y), 3), nothing), []int{4}, false)
	}
	return orZero(b, b.Not(b.Equal(y, nothing)), y)
}
