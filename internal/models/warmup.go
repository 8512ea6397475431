package models

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path"
	"slices"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/models/config"
	"github.com/tensord/tensord/tensor"
)

func (v *Version) warmUp(ctx context.Context, from source) error {
	for _, w := range v.Config.Warmups {
		if err := v.runWarmup(ctx, w, from); err != nil {
			return fmt.Errorf("warm-up %.100q: %w", w.Name, err)
		}
	}
	v.stats = &Stats{} // warming up does not count
	return v.placePinned(ctx)
}

// placePinned loads a pinned model's weights, if it takes made-up sizes. Otherwise its first request does.
func (v *Version) placePinned(ctx context.Context) error {
	if !v.Model.Pin {
		return nil
	}
	for _, size := range []int{1, 32, 224} {
		inputs, err := v.SampleInputs(nil, size)
		if err == nil {
			err = v.engine().Warm(ctx, &engine.Inference{Model: v.Model, Options: v.Options(engine.Options{}, nil), Inputs: inputs})
		}
		switch e := v.repository.entries[v.Model.Name]; {
		case err == nil:
			return nil
		case fault.CodeOf(err) != fault.OutOfMemory:
		case e != nil && slices.ContainsFunc(e.versions, func(old *Version) bool { return old.Model.Pin && old.number == v.number }):
			return nil // there may be room once the version that it replaces has gone
		default:
			return err
		}
	}
	return nil
}

func (v *Version) runWarmup(ctx context.Context, w config.Warmup, from source) error {
	var batch tensor.Shape
	if v.maxRows > 0 {
		if batch = (tensor.Shape{max(int(w.BatchSize), 1)}); batch[0] > v.maxRows {
			return fmt.Errorf("batch_size %d is above max_batch_size", batch[0])
		}
	}
	inference := &engine.Inference{Model: v.Model, Options: v.Options(engine.Options{}, nil)}
	for name, in := range w.Inputs {
		t := &tensor.Tensor{DType: in.DataType.DType(), Shape: append(batch[:len(batch):len(batch)], in.Dims...)}
		if !t.DType.Valid() || t.DType == tensor.String || t.Shape.Check() != nil {
			return fmt.Errorf("input %.100q needs a numeric data_type, and dims without -1", name)
		}
		memory, err := v.repository.countMemory(ctx, t.Shape.Bytes(t.DType))
		if err != nil {
			return err
		}
		defer memory.Release()
		if err := fillWarmup(t, batch.Elements(), in, from); err != nil {
			return fmt.Errorf("input %.100q: %w", name, err)
		}
		inference.Inputs = append(inference.Inputs, engine.Input{Name: name, Operand: engine.Operand{Tensor: t}})
	}
	v.sortInputs(inference.Inputs)
	for _, inference.Device = range v.devices() {
		for range max(w.Count, 1) {
			request := &Request{Inference: *inference}
			if v.stateful != nil {
				if err := v.stateful.asWarmup(request); err != nil {
					return err
				}
			}
			if _, err := v.scheduler.Infer(ctx, request); err != nil {
				return err
			}
		}
	}
	return nil
}

func fillWarmup(t *tensor.Tensor, rows int, in config.WarmupInput, from source) error {
	*t = *tensor.New(t.DType, t.Shape)
	switch {
	case in.InputDataFile != nil:
		row, err := from.read(path.Join("warmup", *in.InputDataFile))
		if err != nil {
			return err
		} else if len(row)*rows != len(t.Data) {
			return fmt.Errorf("%.200q has %d bytes, and the dims take %d", *in.InputDataFile, len(row), len(t.Data)/rows)
		}
		copy(t.Data, bytes.Repeat(row, rows))
	case in.RandomData != nil:
		FillRandom(t)
	case in.ZeroData == nil:
		return errors.New("it needs one of zero_data, random_data and input_data_file")
	}
	return nil
}

// FillRandom gives t the same made-up data each time: normal floats, and for
// other types ones, which pass for tokens, masks and lengths alike.
func FillRandom(t *tensor.Tensor) {
	if t.Data == nil {
		*t = *tensor.New(t.DType, t.Shape)
	}
	random := rand.New(rand.NewPCG(1, uint64(t.Len())))
	for i := range t.Len() {
		if t.DType.IsFloat() {
			t.SetFloat(i, random.NormFloat64())
		} else {
			t.SetInt(i, 1)
		}
	}
}
