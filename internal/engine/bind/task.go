package bind

import (
	"cmp"
	"context"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// Task is a way to feed a model with texts or images, each of which gives a row of one output.
type Task struct {
	Model *Model
	// Precision, if set, is that of a run which names none.
	Precision string
	// Operands names the tensors of strings that it takes. The result has the last one's shape, and then that of a row.
	Operands []string
	// Optional counts those at their end that may be left out.
	Optional int
	// Output names the model's output, whose rows have the shape Row, and by default the result.
	Output string
	Row    tensor.Shape
	// Feed makes the model's inputs on the host, of a last operand that is not empty.
	// It counts their memory with reserve, and says how many texts it has cut.
	Feed func(ctx context.Context, operands []*tensor.Tensor, reserve func(bytes int) error) (inputs []Input, truncated int, err error)
	// Write stands in for Feed where the result is strings, one for each of the first operand, which is not empty.
	// It runs the model itself, between two graphs.
	Write func(ctx context.Context, run Run, operands []*tensor.Tensor) (*Written, error)
}

// Run is what a Task's Write knows of the run that it is part of.
type Run struct {
	Device, Precision string
	Strict            bool
	// Reserve counts host memory.
	Reserve func(bytes int) error
}

// Written is what Write gives: the strings, where the model ran, and why if not on a GPU.
type Written struct {
	Strings             []string
	Executed, Precision string
	ReasonCode          fault.Code
	Reason              string
}

func (b *Binder) task(names scope, step *Step, at Site) ([]string, error) {
	if step.Op != "" || len(step.Feed) > 0 || len(step.Take) > 0 || len(step.Outputs) > 1 {
		return nil, invalidf(`a step with "task" takes "model", "inputs", "attrs", and one name under "outputs"`)
	}
	m, err := b.find(step)
	if err != nil {
		return nil, err
	}
	if m.Task == nil {
		return nil, invalidf("model %q has no task", m.Name)
	}
	task, err := m.Task(step.Task, step.Attrs)
	if err != nil {
		return nil, err
	}
	if len(step.Inputs) > len(task.Operands) || len(step.Inputs) < len(task.Operands)-task.Optional {
		return nil, invalidf("the task %s takes the inputs %q, but got %d", step.Task, task.Operands, len(step.Inputs))
	}
	inputs := b.registerList(len(step.Inputs))
	for i, o := range step.Inputs {
		inputs[i], err = b.operand(names, o)
		if err != nil {
			return nil, err
		}
		if inputs[i] == Absent {
			return nil, invalidf("the task %s needs its input %q", step.Task, task.Operands[i])
		}
	}
	outputs := step.Outputs
	if len(outputs) == 0 {
		outputs = []string{task.Output}
	}
	if task.Write == nil && ir.PortIndex(task.Model.Outputs, task.Output) < 0 {
		return nil, unknownPort(task.Model, "output", task.Output, task.Model.Outputs)
	}
	b.use(task.Model)
	b.Precision = cmp.Or(b.Precision, task.Precision)
	names[outputs[0]] = b.emit(Instruction{Model: task.Model, Task: task, In: inputs, Outs: 1, Name: outputs[0], Site: at})
	return outputs, nil
}

// Vocabulary is the strings that a model knows.
type Vocabulary struct {
	strings   *tensor.Tensor
	positions map[string]int64
}

// NewVocabulary returns the vocabulary of some strings. Of equal ones, the last one's position counts.
func NewVocabulary(strings []string) *Vocabulary {
	v := &Vocabulary{tensor.FromStrings(tensor.Shape{len(strings)}, strings...), make(map[string]int64, len(strings))}
	for i, s := range strings {
		v.positions[s] = int64(i)
	}
	return v
}

// Len returns the number of strings.
func (v *Vocabulary) Len() int { return v.strings.Len() }

// Position returns a string's place, or -1.
func (v *Vocabulary) Position(s []byte) int64 {
	if at, known := v.positions[string(s)]; known {
		return at
	}
	return -1
}
