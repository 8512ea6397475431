package sched

import (
	"context"
	"slices"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/recycle"
	"github.com/tensord/tensord/tensor"
)

// defaultBatchRows is where a GPU is about full for the usual CNNs.
const defaultBatchRows = 32

// rowBatcher joins requests that agree in all but their number of rows.
type rowBatcher struct {
	config    *Config
	limit     int
	preferred []int32
	proofs    rowProofs
}

func newRowBatcher(config *Config) *rowBatcher {
	b := &rowBatcher{config: config, limit: config.Settings.MaxBatch(), proofs: rowProofs{config: config}}
	if settings := config.Settings.DynamicBatching; settings != nil {
		b.preferred = settings.PreferredBatchSizes
	}
	if b.limit == 0 {
		b.limit = int(slices.Max(append([]int32{defaultBatchRows}, b.preferred...)))
	}
	return b
}

func (b *rowBatcher) Admit(j *job) bool {
	j.sign('r', func(in engine.Input) []int { return in.Tensor.Shape[1:] })
	j.terms = terms{key: j.key, cost: j.Rows, limit: b.limit, enough: b.limit, maxRows: b.limit}
	_, refused := b.proofs.refusal(j.signature)
	return !refused
}

func (b *rowBatcher) JoinsLone(*job) bool { return false }

func (b *rowBatcher) Join(ctx context.Context, batch []*job) (*joinedRun, error) {
	first := batch[0]
	rows, sizes := 0, make([]int, 0, len(batch)+1)
	for _, j := range batch {
		rows += j.Rows
		sizes = append(sizes, j.Rows)
	}
	padded := b.padded(rows)
	assumed, err := b.proofs.prove(ctx, first, append(sizes, padded))
	if err != nil {
		return nil, err
	}
	run := &joinedRun{Inference: engine.Inference{Options: first.sharedOptions(), Model: first.Model, Inputs: withRows(first.Inputs, padded), Fetch: first.Fetch}}
	run.IfVersion = assumed.versions
	run.fill = func() {
		for i, in := range run.Inputs {
			if in.Tensor != nil {
				joinRows(in.Tensor, batch, i)
			}
		}
	}
	run.split = func(outputs []engine.Output) ([][]engine.Output, error) {
		recycleInputs(run.Inputs, outputs)
		if assumed.generation != b.config.Generation() {
			return nil, errUnproved
		}
		parts, from := make([][]engine.Output, len(batch)), 0
		for i, j := range batch {
			for _, out := range outputs {
				parts[i] = append(parts[i], engine.Output{Name: out.Name, Tensor: sliceRows(out.Tensor, from, j.Rows)})
			}
			from += j.Rows
		}
		return parts, nil
	}
	return run, nil
}

// padded returns the size that a batch is run at. Few sizes mean few plans: 1, 2, 3, 4, 6, 8, 12, 16...
func (b *rowBatcher) padded(rows int) int {
	size := roundUp(rows, 2)
	for _, preferred := range b.preferred {
		if int(preferred) >= rows {
			size = min(size, int(preferred))
		}
	}
	return min(size, b.limit)
}

// roundUp returns the next size of a series that has so many even steps from each power of two to the next.
func roundUp(size, steps int) int {
	step := 1
	for 2*steps*step < size {
		step *= 2
	}
	return (size + step - 1) / step * step
}

// withRows returns the inputs with another number of rows, and without their data.
func withRows(inputs []engine.Input, rows int) []engine.Input {
	inputs = slices.Clone(inputs)
	for i, in := range inputs {
		if t := in.Tensor; t != nil {
			inputs[i].Tensor = &tensor.Tensor{DType: t.DType, Shape: slices.Concat(tensor.Shape{rows}, t.Shape[1:])}
		}
	}
	return inputs
}

// joinRows fills t with one input of each job. The padding repeats real rows, since zeros might be no valid input.
func joinRows(t *tensor.Tensor, batch []*job, input int) {
	t.Data = recycle.Get(t.Shape.Bytes(t.DType))
	filled := 0
	for _, j := range batch {
		filled += copy(t.Data[filled:], j.Inputs[input].Tensor.Data)
	}
	for filled < len(t.Data) {
		filled += copy(t.Data[filled:], t.Data[:filled])
	}
}

// recycleInputs frees the joined inputs of a run that has ended, but for any that an output might be.
func recycleInputs(inputs []engine.Input, outputs []engine.Output) {
	for _, in := range inputs {
		if t := in.Tensor; t != nil && !slices.ContainsFunc(outputs, func(out engine.Output) bool { return out.DType == t.DType }) {
			recycle.Put(t.Data)
		}
	}
}

// sliceRows returns some rows of t, which share its memory.
func sliceRows(t *tensor.Tensor, from, count int) *tensor.Tensor {
	size := t.Shape[1:].Bytes(t.DType)
	return &tensor.Tensor{DType: t.DType, Shape: slices.Concat(tensor.Shape{count}, t.Shape[1:]), Data: t.Data[from*size : (from+count)*size]}
}
