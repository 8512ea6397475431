package onnx

import (
	"math"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var signalLowerings = map[string]lowering{
	"BlackmanWindow":  cosineWindow(0.42, -0.5, 0.08),
	"DFT":             lowerDFT,
	"HammingWindow":   lowerHammingWindow,
	"HannWindow":      cosineWindow(0.5, -0.5),
	"MelWeightMatrix": lowerMelWeightMatrix,
	"STFT":            lowerSTFT,
}

// longestDirectDFT is the length up to which one matrix product beats splitting the transform.
const longestDirectDFT = 512

// cosineWindow is the sum of the weights times the cosines of 0, 1, 2... turns over the window.
func cosineWindow(weights ...float64) lowering {
	return func(b *ir.Builder, n *call) *ir.Value {
		size := n.needInt(0)
		period := size - 1 + bit(n.int("periodic", 1) != 0)
		terms := generate(len(weights), func(turns int) *ir.Value {
			angles := times(b, ramp(b, tensor.Float64, size), 2*math.Pi*float64(turns)/float64(max(period, 1)))
			return times(b, b.Apply(ir.Cos, angles), weights[turns])
		})
		return b.Cast(combineAll(b, ir.Add, terms), n.dtype("output_datatype", tensor.Float32))
	}
}

func lowerHammingWindow(b *ir.Builder, n *call) *ir.Value {
	alpha, beta := 0.54, 0.46
	if n.opset() < 29 {
		alpha, beta = 25.0/46, 21.0/46
	}
	return cosineWindow(n.float("alpha", alpha), -n.float("beta", beta))(b, n)
}

// complexValue is a tensor of complex numbers. Its imaginary part is nil if they are real.
type complexValue struct{ re, im *ir.Value }

// complexOf splits a tensor whose last axis has size 1 or 2.
func complexOf(b *ir.Builder, x *ir.Value) complexValue {
	switch x = b.Widen(x); x.Shape[ir.Axis(-1, x.Rank())] {
	case 1:
		return complexValue{re: pick(b, x, -1, 0)}
	case 2:
		return complexValue{pick(b, x, -1, 0), pick(b, x, -1, 1)}
	}
	ir.Failf("the last axis of shape %v must have size 1, for real numbers, or 2, for complex ones", x.Shape)
	return complexValue{}
}

func (z complexValue) each(f func(*ir.Value) *ir.Value) complexValue {
	if z.im == nil {
		return complexValue{re: f(z.re)}
	}
	return complexValue{f(z.re), f(z.im)}
}

// product multiplies by w, which is not real, elementwise or as matrices.
func (z complexValue) product(b *ir.Builder, multiply func(x, y *ir.Value) *ir.Value, w complexValue) complexValue {
	re, im := multiply(z.re, w.re), multiply(z.re, w.im)
	if z.im == nil {
		return complexValue{re, im}
	}
	return complexValue{b.Sub(re, multiply(z.im, w.im)), b.Add(im, multiply(z.im, w.re))}
}

// fourier is a transform's direction: -1 for forward, 1 for inverse.
type fourier float64

// roots returns the matrix of the length-th root of unity to the power row*column.
func (sign fourier) roots(b *ir.Builder, dtype tensor.DType, rows, columns, length int) complexValue {
	powers := b.Apply(ir.Rem, b.Mul(along(b, b.Iota(rows), 0, 2), b.Iota(columns)), index(b, length))
	// A cosine is a sine a quarter turn on. Both are counted in quarters, so that their zeros are exact.
	sine := func(quarters *ir.Value) *ir.Value {
		isZero := b.Equal(b.Apply(ir.Rem, quarters, index(b, 2*length)), index(b, 0))
		return orZero(b, b.Not(isZero), b.Cast(b.Apply(ir.Sin, times(b, b.Cast(quarters, tensor.Float64), math.Pi/2/float64(length))), dtype))
	}
	quarters := times(b, powers, 4)
	return complexValue{sine(b.Add(quarters, index(b, length))), times(b, sine(quarters), float64(sign))}
}

// transform returns the first bins of the unscaled transform of each row of a matrix. A long
// one is split in two by Cooley and Tukey's rule, since its matrix would be too large.
func (sign fourier) transform(b *ir.Builder, z complexValue, bins int) complexValue {
	rows, length := z.re.Shape[0], z.re.Shape[1]
	inner := min(int(math.Sqrt(float64(length))), longestDirectDFT)
	for inner > 1 && length%inner != 0 {
		inner--
	}
	if length <= longestDirectDFT || inner == 1 {
		return z.product(b, b.MatMul, sign.roots(b, z.re.DType, length, bins, length))
	}
	outer := length / inner
	shaped := func(z complexValue, shape ...int) complexValue {
		return z.each(func(x *ir.Value) *ir.Value { return b.Reshape(x, shape) })
	}
	turned := func(z complexValue, first, second int) complexValue {
		return shaped(z, rows, first, second).each(func(x *ir.Value) *ir.Value { return swapLast(b, x) })
	}
	z = sign.transform(b, shaped(turned(z, inner, outer), rows*outer, inner), inner)
	z = shaped(z, rows, outer, inner).product(b, b.Mul, sign.roots(b, z.re.DType, outer, inner, length))
	z = sign.transform(b, shaped(turned(z, outer, inner), rows*inner, outer), outer)
	return shaped(turned(z, inner, outer), rows, length).each(func(x *ir.Value) *ir.Value { return b.Slice(x, 1, 0, bins, 1) })
}

// alongLast is transform for the last axis of any shape, which it pads or cuts to the length first.
func (sign fourier) alongLast(b *ir.Builder, z complexValue, length int, onesided bool) complexValue {
	if length < 1 {
		ir.Failf("the transform has length %d", length)
	}
	shape, last, bins := z.re.Shape, z.re.Rank()-1, length
	if onesided {
		bins = length/2 + 1
	}
	z = z.each(func(x *ir.Value) *ir.Value {
		return b.Reshape(padAxis(b, x, last, 0, length-shape[last], 0), tensor.Shape{shape[:last].Elements(), length})
	})
	return sign.transform(b, z, bins).each(func(x *ir.Value) *ir.Value { return b.Reshape(x, resized(shape, last, bins)) })
}

func lowerDFT(b *ir.Builder, n *call) *ir.Value {
	x := n.in(0)
	axis := n.axis([]int{1, -2}[bit(n.opset() >= 20)], x.Rank())
	axis = ir.Axis(ir.Axis(n.needIntOr(2, axis), x.Rank()), x.Rank()-1)
	z, size := complexOf(b, b.MoveAxis(x, axis, -2)), x.Shape[axis]
	var y *ir.Value
	switch {
	case !n.flag("inverse"):
		z = fourier(-1).alongLast(b, z, n.needIntOr(1, size), n.flag("onesided"))
		y = stack(b, -1, z.re, z.im)
	case !n.flag("onesided"):
		length := n.needIntOr(1, size)
		z = fourier(1).alongLast(b, z, length, false)
		y = over(b, stack(b, -1, z.re, z.im), float64(length))
	default: // each bin stands for its mirror image too, but for the first and the middle one
		length := n.needIntOr(1, 2*(size-1))
		twice := times(b, b.Iota(size), 2)
		counts := b.Add(b.Cast(b.LessEqual(twice, index(b, length)), z.re.DType), b.Cast(within(b, twice, 1, float64(length-1)), z.re.DType))
		z = fourier(1).alongLast(b, z.each(func(x *ir.Value) *ir.Value { return b.Mul(x, counts) }), length, false)
		y = over(b, b.Unsqueeze(z.re, -1), float64(length))
	}
	return b.Cast(b.MoveAxis(y, -2, axis), x.DType)
}

func lowerSTFT(b *ir.Builder, n *call) *ir.Value {
	x := n.ranked(0, 2, 3)
	if x.Rank() == 2 {
		x = b.Unsqueeze(x, 2)
	}
	z, length := complexOf(b, x), x.Shape[1]
	if n.has(2) {
		length = n.ranked(2, 1).Elements()
	}
	length = n.needIntOr(3, length)
	step := n.needInt(1)
	z = z.each(func(x *ir.Value) *ir.Value {
		return b.Mul(b.Windows(x, 1, []int{length}, []int{step}, ones(1)), b.Widen(n.inOr(2, x.DType, 1)))
	})
	z = fourier(-1).alongLast(b, z, length, n.int("onesided", 1) != 0)
	return b.Cast(stack(b, -1, z.re, z.im), x.DType)
}

func lowerMelWeightMatrix(b *ir.Builder, n *call) *ir.Value {
	bands, length := n.needInt(0), n.needInt(1)
	number := func(i int) *ir.Value { return b.Cast(n.scalar(i), tensor.Float64) }
	// Steps on the mel scale are even steps of log(1 + hertz/700).
	low, high := b.Apply(ir.Log1p, over(b, number(3), 700)), b.Apply(ir.Log1p, over(b, number(4), 700))
	steps := b.Mul(ramp(b, tensor.Float64, bands+2), over(b, b.Sub(high, low), float64(bands+2)))
	hertz := times(b, b.Apply(ir.Expm1, b.Add(low, steps)), 700)
	edges := b.Apply(ir.Floor, b.Div(times(b, hertz, float64(length+1)), number(2)))
	left, centre, right := b.Slice(edges, 0, 0, bands, 1), b.Slice(edges, 0, 1, bands, 1), b.Slice(edges, 0, 2, bands, 1)
	bins := along(b, ramp(b, tensor.Float64, length/2+1), 0, 2)
	slope := b.Where(b.Less(bins, centre), b.Div(b.Sub(bins, left), b.Sub(centre, left)), b.Div(b.Sub(right, bins), b.Sub(right, centre)))
	weights := b.Where(b.Equal(bins, centre), like(b, bins, 1), b.Relu(slope))
	return b.Cast(weights, n.dtype("output_datatype", tensor.Float32))
}
