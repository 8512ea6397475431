package ir

import (
	"cmp"
	"math"
	"slices"

	"github.com/tensord/tensord/tensor"
)

func evalReduce[T wide](v *Value, x *tensor.Tensor) *tensor.Tensor {
	combine, values, length := v.Attr.(ReduceAttr).Combine, widened[T](x), x.Len()/v.Elements()
	if combine.IsPosition() {
		positions := make([]int64, v.Elements())
		for row := range positions {
			positions[row] = int64(firstExtreme(values[row*length:][:length], combine == ArgMax))
		}
		return tensor.Of(v.Shape, positions...)
	}
	f := commonBinary[T](combine.Op())
	totals := slices.Repeat(widened[T](combine.Identity(v.DType)), v.Elements())
	for i, value := range values {
		totals[i/length] = f(totals[i/length], value)
	}
	return narrowed(v.DType, v.Shape, totals)
}

func evalSegmentReduce[T wide](v *Value, x, starts *tensor.Tensor) *tensor.Tensor {
	combine, values, columns := v.Attr.(Combine), widened[T](x), v.Shape[1]
	f := commonBinary[T](combine.Op())
	totals := slices.Repeat(widened[T](combine.Identity(v.DType)), v.Elements())
	for segment := range v.Shape[0] {
		for row := max(int(starts.Int(segment)), 0); row < min(int(starts.Int(segment+1)), x.Shape[0]); row++ {
			for column := range columns {
				totals[segment*columns+column] = f(totals[segment*columns+column], values[row*columns+column])
			}
		}
	}
	return narrowed(v.DType, v.Shape, totals)
}

func firstExtreme[T wide](row []T, largest bool) int {
	best := 0
	for i, value := range row {
		if isNaN(value) {
			return i
		}
		if largest && value > row[best] || !largest && value < row[best] {
			best = i
		}
	}
	return best
}

func lastSize(t *tensor.Tensor) int { return t.Shape[len(t.Shape)-1] }

func evalScan[T wide](x *tensor.Tensor, combine Combine) *tensor.Tensor {
	f, totals := commonBinary[T](combine.Op()), slices.Clone(widened[T](x))
	for row := range slices.Chunk(totals, lastSize(x)) {
		for i := 1; i < len(row); i++ {
			row[i] = f(row[i-1], row[i])
		}
	}
	return narrowed(x.DType, x.Shape, totals)
}

func evalArgSort[T wide](v *Value, x *tensor.Tensor) *tensor.Tensor {
	attr, positions := v.Attr.(SortAttr), make([]int64, 0, v.Elements())
	for row := range slices.Chunk(widened[T](x), lastSize(x)) {
		order := widened[int64](evalIota(tensor.Shape{len(row)}))
		slices.SortFunc(order, func(i, j int64) int {
			if attr.Descending {
				return cmp.Or(compareNaNLast(row[j], row[i]), cmp.Compare(i, j))
			}
			return cmp.Or(compareNaNLast(row[i], row[j]), cmp.Compare(i, j))
		})
		positions = append(positions, order[:attr.Keep]...)
	}
	return tensor.Of(v.Shape, positions...)
}

func compareNaNLast[T wide](x, y T) int {
	if isNaN(x) || isNaN(y) {
		return cmp.Compare(y, x) // Compare puts NaN first
	}
	return cmp.Compare(x, y)
}

func evalSoftmax(x *tensor.Tensor) *tensor.Tensor {
	values := slices.Clone(widened[float64](x))
	for row := range slices.Chunk(values, lastSize(x)) {
		softmaxInPlace(row)
	}
	return narrowed(x.DType, x.Shape, values)
}

func softmaxInPlace(row []float64) {
	largest, total := slices.Max(row), 0.0
	for i, value := range row {
		row[i] = math.Exp(value - largest)
		total += row[i]
	}
	for i := range row {
		row[i] /= total
	}
}
