package engine

import (
	"bytes"
	"cmp"
	"context"
	"math"
	"runtime"
	"sync"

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
	in := &a.script.Instructions[step.Instruction]
	switch step.Kind {
	case trace.Compare:
		made, err = a.compareStrings(step.Operands, operands)
	case trace.LookUp:
		made = operands
	case trace.Call:
		made, err = step.Func(operands, a.host.reserve)
	case trace.Preprocess:
		made, err = a.preprocess(ctx, in, operands)
	case trace.Write:
		return trace.HostAnswer(nil), a.write(ctx, in, operands)
	}
	if err != nil {
		return nil, err
	}
	a.report.StringsOnHost = a.report.StringsOnHost || step.Kind != trace.Preprocess && len(operands) > 0
	next := step.FirstMade
	for _, t := range made {
		if t != nil && t.DType == tensor.String {
			t, err = a.enter(in, t)
		}
		if err != nil {
			return nil, err
		}
		if t != nil {
			a.remember(trace.Feed{Register: bind.Absent, Index: next, OnHost: true}, backend.Arg{Host: t.Data})
			next++
		}
	}
	return trace.HostAnswer(made), nil
}

// stringsPerWorker is enough to repay the start of a goroutine.
const stringsPerWorker = 1 << 14

// encodeStrings returns the number that code gives each of an operand's strings.
func encodeStrings[T int8 | int64](a *attempt, from trace.Result, strings *tensor.Tensor, code func([]byte) int64) (*tensor.Tensor, error) {
	if err := a.host.reserve(strings.Shape.Bytes(tensor.DTypeOf[T]())); err != nil {
		return nil, err
	}
	codes := make([]T, strings.Len())
	encode := func(data []byte, at int) {
		for element := range (&tensor.Tensor{Data: data}).Elements() {
			codes[at] = T(code(element))
			at++
		}
	}
	list, indexed := a.strings[from.Source]
	if !indexed || len(codes) < 2*stringsPerWorker {
		encode(strings.Data, 0)
		return tensor.Of(strings.Shape, codes...), nil
	}
	var workers sync.WaitGroup
	share := max(len(codes)/runtime.GOMAXPROCS(0)+1, stringsPerWorker)
	for first := 0; first < len(codes); first += share {
		workers.Go(func() { encode(list.data(first, min(first+share, len(codes))), first) })
	}
	workers.Wait()
	return tensor.Of(strings.Shape, codes...), nil
}

// compareStrings numbers the strings of the smaller operand, and looks up both. The graph then compares and broadcasts the codes.
func (a *attempt) compareStrings(from []trace.Result, operands []*tensor.Tensor) ([]*tensor.Tensor, error) {
	const bytesPerEntry = 80
	fewer, encode := operands[0], encodeStrings[int64]
	if operands[1].Len() < fewer.Len() {
		fewer = operands[1]
	}
	if fewer.Len() <= math.MaxInt8 { // an eighth of the bytes go to a GPU
		encode = encodeStrings[int8]
	}
	if err := a.host.reserve(2*len(fewer.Data) + bytesPerEntry*fewer.Len()); err != nil {
		return nil, err
	}
	code, codes := bind.NewVocabulary(fewer.Strings()).Position, make([]*tensor.Tensor, len(operands))
	if fewer.Len() == 1 { // as a filter has, for which a hash is most of the work
		only := fewer.Data[tensor.LengthBytes:]
		code = func(s []byte) int64 { return int64(bytes.Compare(s, only)) }
	}
	for i, strings := range operands {
		var err error
		codes[i], err = encode(a, from[i], strings, code)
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

// write has a task fill its instruction's register. A job that is only planned gets empty strings.
func (a *attempt) write(ctx context.Context, in *bind.Instruction, operands []*tensor.Tensor) error {
	strings := make([]string, operands[0].Len())
	if !a.dry {
		run := TaskRun{Device: a.options.Device, Strict: a.options.Strict, Precision: string(a.options.Precision), Reserve: a.host.reserve}
		written, err := in.Task.Write(ctx, run, operands)
		if err != nil {
			return finalError{in.Site.Wrap(err)}
		}
		strings, a.written = written.Strings, append(a.written, written)
	}
	a.keepStrings(in.Out, listOf(tensor.FromStrings(operands[0].Shape, strings...)))
	return nil
}

// reportWritten adds the devices of the models that wrote strings to the decision, since each chose its own.
func (a *attempt) reportWritten() {
	r := a.report
	for i, w := range a.written {
		switch {
		case i == 0 && !a.launched:
			r.Executed, r.ReasonCode, r.Reason, r.Precision = w.Executed, w.ReasonCode, w.Reason, backend.Precision(w.Precision)
		case r.Executed == cpuID && w.Executed != cpuID:
			r.Executed = w.Executed + "+" + cpuID
		case w.Executed == cpuID && r.ReasonCode == "" && r.Executed != cpuID:
			r.Executed += "+" + cpuID
		}
		r.ReasonCode, r.Reason = cmp.Or(r.ReasonCode, w.ReasonCode), cmp.Or(r.Reason, w.Reason)
	}
}
