package engine

import (
	"context"
	"math"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine/bind"
	"github.com/tensord/tensord/internal/engine/trace"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// runHostStep keeps what a step makes of strings as inputs of later stages, and returns the answer that tracing needs.
func (a *attempt) runHostStep(ctx context.Context, step *trace.HostStep, outputs []backend.Arg) (*tensor.Tensor, error) {
	operands := make([]*tensor.Tensor, len(step.Operands))
	for i, result := range step.Operands {
		data, err := a.viewStrings(result, outputs)
		if err != nil {
			return nil, err
		}
		operands[i] = &tensor.Tensor{DType: tensor.String, Shape: result.Shape, Data: data}
	}
	var made []*tensor.Tensor
	var err error
	switch in := &a.script.Instructions[step.Instruction]; step.Kind {
	case trace.Compare:
		made, err = a.compareStrings(operands)
	case trace.LookUp:
		made, err = a.lookUp(operands[0], in.Model.Vocabulary)
	case trace.Preprocess:
		made, err = a.preprocess(ctx, in, operands)
	}
	if err != nil {
		return nil, err
	}
	next := step.FirstMade
	for _, t := range made {
		if t != nil {
			a.remember(trace.Feed{Register: bind.Absent, Index: next, OnHost: true}, backend.Arg{Host: t.Data})
			next++
		}
	}
	return trace.HostAnswer(made), nil
}

// encodeStrings returns the number that code gives each string.
func (a *attempt) encodeStrings(strings *tensor.Tensor, dtype tensor.DType, code func([]byte) int64) (*tensor.Tensor, error) {
	if err := a.host.reserve(strings.Shape.Bytes(dtype)); err != nil {
		return nil, err
	}
	codes, i := tensor.New(dtype, strings.Shape), 0
	for element := range strings.Elements() {
		codes.SetBits(i, uint64(code(element)))
		i++
	}
	return codes, nil
}

func (a *attempt) lookUp(strings *tensor.Tensor, vocabulary *bind.Vocabulary) ([]*tensor.Tensor, error) {
	positions, err := a.encodeStrings(strings, tensor.Int64, vocabulary.Position)
	return []*tensor.Tensor{positions}, err
}

// compareStrings numbers the strings of the smaller operand, and looks up both. The graph then compares and broadcasts the codes.
func (a *attempt) compareStrings(operands []*tensor.Tensor) ([]*tensor.Tensor, error) {
	const bytesPerEntry = 80
	fewer, dtype := operands[0], tensor.Int64
	if operands[1].Len() < fewer.Len() {
		fewer = operands[1]
	}
	if fewer.Len() <= math.MaxInt8 { // an eighth of the bytes go to a GPU
		dtype = tensor.Int8
	}
	if err := a.host.reserve(2*len(fewer.Data) + bytesPerEntry*fewer.Len()); err != nil {
		return nil, err
	}
	known, codes := bind.NewVocabulary(fewer.Strings()), make([]*tensor.Tensor, len(operands))
	for i, strings := range operands {
		var err error
		codes[i], err = a.encodeStrings(strings, dtype, known.Position)
		if err != nil {
			return nil, err
		}
	}
	return codes, nil
}

func (a *attempt) preprocess(ctx context.Context, in *bind.Instruction, operands []*tensor.Tensor) ([]*tensor.Tensor, error) {
	inputs, truncated, err := in.Task.Feed(ctx, operands, a.host.reserve)
	if err != nil {
		return nil, finalError{in.Site.Wrap(err)}
	}
	a.report.Truncated += truncated
	made := make([]*tensor.Tensor, len(in.Model.Inputs))
	for _, input := range inputs {
		at := ir.PortIndex(in.Model.Inputs, input.Name)
		if at < 0 {
			return nil, finalError{invalidf("the configuration of model %q hides its input %q, which the task needs", in.Model.Name, input.Name)}
		}
		made[at] = input.Tensor
	}
	return made, nil
}
