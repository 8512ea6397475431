package ir

import (
	"slices"

	"github.com/tensord/tensord/tensor"
)

// addRowTimesMatrix adds to sums the product of a row and a matrix with len(sums) columns.
func addRowTimesMatrix[T wide](sums, row, matrix []T) {
	for i, factor := range row {
		for j, element := range matrix[i*len(sums):][:len(sums)] {
			sums[j] += factor * element
		}
	}
}

func dot(x, y []float64) float64 {
	sum := 0.0
	for i, element := range x {
		sum += element * y[i]
	}
	return sum
}

func evalMatMul[T wide](v *Value, x, y *tensor.Tensor) *tensor.Tensor {
	m, k, n := v.Shape[v.Rank()-2], lastSize(x), lastSize(y)
	left, right, sums := widened[T](x), widened[T](y), make([]T, v.Elements())
	for row := range len(sums) / n {
		addRowTimesMatrix(sums[row*n:][:n], left[row*k:][:k], right[row/m*k*n:])
	}
	return narrowed(v.DType, v.Shape, sums)
}

func evalConv(v *Value, x, weights *tensor.Tensor) *tensor.Tensor {
	attr, last := v.Attr.(ConvAttr), v.Rank()-1
	padded := slices.Clone(x.Shape)
	for i := range attr.Before {
		padded[i+1] += attr.Before[i] + attr.After[i]
	}
	image := widened[float64](evalPad(x, tensor.New(x.DType, nil), padded, append([]int{0}, attr.Before...)))

	corners, window := Dense(padded), Layout{Strides: padded.Strides()[1:last]}
	for i := range window.Strides {
		corners.Strides[i+1] *= attr.Strides[i]
		window.Strides[i] *= attr.Dilations[i]
	}
	var taps []int
	walk(weights.Shape[1:last], window, func(_, at int) { taps = append(taps, at) })

	filters, channels := v.Shape[last], lastSize(weights)
	w, sums := widened[float64](weights), make([]float64, v.Elements())
	walk(v.Shape[:last], corners, func(pixel, corner int) {
		for filter := range filters {
			group := filter / (filters / attr.Groups)
			for i, tap := range taps {
				sums[pixel*filters+filter] += dot(image[corner+tap+group*channels:][:channels], w[(filter*len(taps)+i)*channels:])
			}
		}
	})
	return narrowed(v.DType, v.Shape, sums)
}
