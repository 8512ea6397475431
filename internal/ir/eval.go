package ir

import (
	"errors"

	"github.com/tensord/tensord/tensor"
)

// EvalValue is the reference evaluator for one primitive.
func EvalValue(v *Value, args []*tensor.Tensor) (*tensor.Tensor, error) {
	return nil, errors.ErrUnsupported
}

// Eval is the reference evaluator: plain, slow, and for tests and folding only.
func Eval(g *Graph, inputs []*tensor.Tensor) ([]*tensor.Tensor, error) {
	return nil, errors.ErrUnsupported
}

// Interpret is Build and Eval in one, with the cuts that the trace makes: trace gets a value for each input.
func Interpret(inputs []*tensor.Tensor, trace func(b *Builder, inputs []*Value) []*Value) ([]*tensor.Tensor, error) {
	return nil, errors.ErrUnsupported
}
