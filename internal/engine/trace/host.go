package trace

import (
	"context"
	"slices"

	"github.com/tensord/tensord/internal/engine/bind"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// HostStep makes numbers of strings, between two stages. Its answer is only their dtypes and shapes,
// so the stages after it serve all texts of those sizes.
type HostStep struct {
	Kind HostKind
	// Instruction is the index of the one whose model or task is meant.
	Instruction int
	Operands    []Result
	Func        ir.StringFunc // of a Call
	// FirstMade is the Feed.Index of the first tensor that it makes. The others follow.
	FirstMade int
}

// HostKind says what a host step makes.
type HostKind int

// The kinds.
const (
	// Compare gives each of two operands codes, which are equal between the two where the strings are.
	Compare HostKind = iota
	// LookUp gives positions in a model's vocabulary.
	LookUp
	// Call gives what a model's own function makes, with strings looked up.
	Call
	// Preprocess gives an entry for each input of a task's model, nil for one that is left out.
	Preprocess
	// Write makes no tensor. It fills the register of its instruction with a task's strings.
	Write
)

// HostAnswer lists the dtype, the rank and the sizes of each tensor that a host step has made.
func HostAnswer(made []*tensor.Tensor) *tensor.Tensor {
	var numbers []int64
	for _, t := range made {
		if t == nil {
			t = &tensor.Tensor{}
		}
		numbers = append(numbers, int64(t.DType), int64(len(t.Shape)))
		for _, size := range t.Shape {
			numbers = append(numbers, int64(size))
		}
	}
	return tensor.Of(tensor.Shape{len(numbers)}, numbers...)
}

// onHost returns what a host step makes of some strings. The graph breaks only if it must compute which strings those are.
func (t *tracer) onHost(step *HostStep, operands ...*ir.Value) (made []*ir.Value) {
	if t.resolveHost == nil {
		return ir.Map(operands, func(v *ir.Value) *ir.Value { return t.unknown(tensor.Int64, v.Shape) })
	}
	for _, result := range t.callHost(step, operands) {
		made = append(made, result.Value)
	}
	return made
}

func (t *tracer) callHost(step *HostStep, operands []*ir.Value) (made []ir.HostResult) {
	if t.resolveHost == nil {
		ir.Fail(ir.ErrNeedsData)
	}
	var computed []*ir.Value
	for _, v := range operands {
		step.Operands = append(step.Operands, t.describe(tensor.String, v, &computed))
	}
	var answer *tensor.Tensor
	if len(computed) > 0 {
		answer = t.b.Break(computed, func(cut ir.GraphBreak) (*tensor.Tensor, error) { return t.resolveHost(step, cut) })
	} else {
		var err error
		answer, err = t.resolveHost(step, ir.GraphBreak{})
		if err != nil {
			ir.Fail(err)
		}
	}
	for numbers := tensor.As[int64](answer.Data); len(numbers) > 0; numbers = numbers[2+numbers[1]:] {
		var v *ir.Value
		dtype := tensor.DType(numbers[0])
		isText := dtype == tensor.String
		if isText {
			dtype = tensor.Int64
		}
		if dtype != 0 {
			shape := tensor.Shape{}
			for _, size := range numbers[2:][:numbers[1]] {
				shape = append(shape, int(size))
			}
			v = t.input(Feed{Register: bind.Absent, Index: len(t.feeds), OnHost: true}, dtype, shape)
		}
		made = append(made, ir.HostResult{Value: v, IsText: isText})
	}
	return made
}

// unknown stands for what a host step would lead to, in a graph that is only looked at.
func (t *tracer) unknown(dtype tensor.DType, shape tensor.Shape) *ir.Value {
	if t.b.Resolver == nil {
		ir.Fail(ir.ErrNeedsData)
	}
	return t.input(Feed{Register: bind.Absent}, dtype, shape)
}

func (t *tracer) hostStage(step *HostStep, cut ir.GraphBreak, named bool) *Stage {
	st := &Stage{Break: true, Host: step, FirstCarried: cut.FirstInput}
	if cut.Graph != nil {
		last := slices.MaxFunc(step.Operands, func(x, y Result) int { return x.Output - y.Output })
		t.setBreakGraph(st, cut.Graph, last.Output+1, named)
	}
	step.FirstMade = len(t.feeds)
	return st
}

// task traces a model on what its task makes of texts or images.
func (t *tracer) task(ctx context.Context, in *bind.Instruction) *ir.Value {
	operands := make([]*ir.Value, len(in.In))
	for i, r := range in.In {
		operands[i] = t.strings(r, "a task")
	}
	if in.Task.Write != nil {
		return t.write(in, operands)
	}
	last := operands[len(operands)-1]
	shape := slices.Concat(last.Shape, in.Task.Row)
	if last.Elements() == 0 {
		return t.b.Full(tensor.Float32, shape, 0)
	}
	if t.resolveHost == nil {
		return t.unknown(tensor.Float32, shape)
	}
	inputs := t.onHost(&HostStep{Kind: Preprocess, Instruction: t.current}, operands...)
	return t.b.Reshape(t.traceModel(ctx, in.Model, inputs)[ir.PortIndex(in.Model.Outputs, in.Task.Output)], shape)
}

// write returns the handles of the strings that a task writes.
func (t *tracer) write(in *bind.Instruction, operands []*ir.Value) *ir.Value {
	if operands[0].Elements() > 0 {
		t.onHost(&HostStep{Kind: Write, Instruction: t.current}, operands...)
	}
	t.text[in.Out] = true
	return t.handles(in.Out, operands[0].Shape)
}
