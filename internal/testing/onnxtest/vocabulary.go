package onnxtest

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// vocabulary does for the reference evaluator what the engine does with a model's strings.
type vocabulary []string

// positions returns those of a tensor's strings, and a tensor of numbers as it is.
func (v *vocabulary) positions(t *tensor.Tensor) *tensor.Tensor {
	if t.DType != tensor.String {
		return t
	}
	positions := tensor.New(tensor.Int64, t.Shape)
	for i, word := range t.Strings() {
		if !slices.Contains(*v, word) {
			*v = append(*v, word)
		}
		positions.SetInt(i, int64(slices.Index(*v, word)))
	}
	return positions
}

func (v *vocabulary) spell(positions *tensor.Tensor) *tensor.Tensor {
	words := make([]string, positions.Len())
	for i := range words {
		words[i] = (*v)[positions.Int(i)]
	}
	return tensor.FromStrings(positions.Shape, words...)
}

func (v *vocabulary) call(b *ir.Builder, f ir.StringFunc, positions []*ir.Value) (results []ir.HostResult) {
	var operands []*tensor.Tensor
	for _, p := range positions {
		operands = append(operands, v.spell(b.Need(p)))
	}
	made, err := f(operands, func(int) error { return nil })
	if err != nil {
		ir.Fail(err)
	}
	for _, t := range made {
		results = append(results, ir.HostResult{Value: b.Const(v.positions(t)), IsText: t.DType == tensor.String})
	}
	return results
}
