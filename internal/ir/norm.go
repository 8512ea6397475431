package ir

import (
	"math"
	"slices"

	"github.com/tensord/tensord/tensor"
)

// NormAttr has what is added to the mean square. With Centered the mean is taken off first, as in a layer norm.
type NormAttr struct {
	Epsilon  float64
	Centered bool
}

// Norm returns the Norm primitive, in x's dtype. The scale is broadcast.
func (b *Builder) Norm(x, scale *Value, attr NormAttr) *Value {
	return b.Cast(b.derive(Norm, attr, b.Widen(x), b.Broadcast(b.Widen(scale), x.Shape)), x.DType)
}

// Standardize returns (x - mean) / sqrt(variance + epsilon) along the axes, which
// is a layer norm before its scale and bias. Half precision comes back as float32.
func (b *Builder) Standardize(x *Value, axes []int, epsilon float64) *Value {
	x = b.Widen(x)
	return b.NormalizeRMS(b.Sub(x, b.Mean(x, axes, true)), axes, epsilon)
}

// NormalizeRMS returns x / sqrt(mean(x*x) + epsilon) along the axes. Half precision comes back as float32.
func (b *Builder) NormalizeRMS(x *Value, axes []int, epsilon float64) *Value {
	x = b.Widen(x)
	return b.Mul(x, b.InverseRMS(x, axes, epsilon))
}

// InverseRMS returns 1 / sqrt(mean(x*x) + epsilon), and keeps the axes with a size of 1.
func (b *Builder) InverseRMS(x *Value, axes []int, epsilon float64) *Value {
	root := b.Apply(Sqrt, b.Add(b.Mean(b.Mul(x, x), axes, true), b.Scalar(x.DType, epsilon)))
	return b.Div(b.Scalar(x.DType, 1), root)
}

func (b *Builder) decomposeNorm(x, scale *Value, attr NormAttr) *Value {
	if attr.Centered {
		return b.Mul(b.Standardize(x, []int{-1}, attr.Epsilon), scale)
	}
	return b.Mul(b.NormalizeRMS(x, []int{-1}, attr.Epsilon), scale)
}

// inferRowWise checks the arguments of a Norm or a Rotary.
func inferRowWise(v *Value) (tensor.DType, tensor.Shape) {
	x := v.Args[0]
	differs := slices.ContainsFunc(v.Args, func(arg *Value) bool { return !arg.Shape.Equal(x.Shape) })
	if differs || x.Rank() == 0 || x.DType.IsHalf() || v.Op == Rotary && x.Shape[x.Rank()-1]%2 != 0 {
		Failf("%v does not take %v%v and %v", v.Op, x.DType, x.Shape, v.Args[1].Shape)
	}
	return sameDType(v.Args...), x.Shape
}

func evalNorm(x, scale *tensor.Tensor, attr NormAttr) *tensor.Tensor {
	values := slices.Clone(widened[float64](x))
	for row := range slices.Chunk(values, lastSize(x)) {
		if attr.Centered {
			sum := 0.0
			for _, value := range row {
				sum += value
			}
			for i := range row {
				row[i] -= sum / float64(len(row))
			}
		}
		root := math.Sqrt(dot(row, row)/float64(len(row)) + attr.Epsilon)
		for i := range row {
			row[i] /= root
		}
	}
	for i, factor := range widened[float64](scale) {
		values[i] *= factor
	}
	return narrowed(x.DType, x.Shape, values)
}
