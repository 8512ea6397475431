package oip

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	"github.com/tensord/tensord/tensor"
)

// classBytes is about what a class takes besides its label: as a string, and encoded.
const classBytes = 96

// Classify replaces a tensor of numbers with the k largest values of each item, as
// "value:index" or "value:index:label". With batched, the first axis counts items.
func (out *Output) Classify(k int, batched bool, labels []string, reserve func(bytes int) error) error {
	t, shape := out.Tensor, tensor.Shape{}
	if batched && len(t.Shape) > 0 {
		shape = t.Shape[:1:1]
	}
	items, size := shape.Elements(), t.Shape[len(shape):].Elements()
	k = min(k, size)
	if err := reserve(16*k + items*k*classBytes); err != nil {
		return err
	}
	compare, format := byValue(t)
	best, classes := make([]int, 0, 2*k), make([]string, 0, items*k)
	for first := 0; first < items*size; first += size {
		for _, i := range largest(best, k, size, func(i, j int) int { return cmp.Or(compare(first+j, first+i), i-j) }) {
			class := format(first+i) + ":" + strconv.Itoa(i)
			if i < len(labels) && labels[i] != "" {
				class += ":" + labels[i]
			}
			classes = append(classes, class)
		}
	}
	out.Tensor, out.Classes = &tensor.Tensor{Shape: append(shape, k)}, classes
	return nil
}

// largest returns the first k of the indices below size in an order. It sorts only those that may still be among them.
func largest(buffer []int, k, size int, order func(i, j int) int) []int {
	best, trimmed := buffer[:0], false
	for i := range size {
		if trimmed && order(i, best[k-1]) > 0 {
			continue
		}
		best = append(best, i)
		if len(best) == 2*k {
			slices.SortFunc(best, order)
			best, trimmed = best[:k], true
		}
	}
	slices.SortFunc(best, order)
	return best[:k]
}

// byValue returns how to compare and print elements without losing a digit. NaN ranks last.
func byValue(t *tensor.Tensor) (compare func(i, j int) int, format func(i int) string) {
	switch {
	case t.DType.IsFloat():
		return func(i, j int) int { return cmp.Compare(t.Float(i), t.Float(j)) }, func(i int) string { return formatScore(t.Float(i)) }
	case t.DType.IsSigned():
		return func(i, j int) int { return cmp.Compare(t.Int(i), t.Int(j)) }, func(i int) string { return strconv.FormatInt(t.Int(i), 10) }
	default:
		return func(i, j int) int { return cmp.Compare(t.Bits(i), t.Bits(j)) }, func(i int) string { return strconv.FormatUint(t.Bits(i), 10) }
	}
}

// formatScore prints as C's %f does.
func formatScore(score float64) string {
	switch {
	case math.IsNaN(score):
		return "nan"
	case math.IsInf(score, 1):
		return "inf"
	case math.IsInf(score, -1):
		return "-inf"
	}
	return strconv.FormatFloat(score, 'f', 6, 64)
}
