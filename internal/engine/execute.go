package engine

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/plan"
	"github.com/tensord/tensord/tensor"
)

// attempt is a job's run on one device. It owns the buffers that it allocates.
type attempt struct {
	*job
	device   *device
	buffers  []*backend.Buffer
	held     int
	args     map[source]backend.Arg // inputs that were decoded, moved or carried over
	profiles []Profile
}

func (j *job) execute(ctx context.Context, d *device, result *Result) error {
	j.restart()
	a := &attempt{job: j, device: d, buffers: make([]*backend.Buffer, 0, 4)}
	defer func() {
		for _, buffer := range a.buffers {
			buffer.Release()
		}
	}()
	st, err := j.firstStage(ctx)
	var way path
	for err == nil && st.cut {
		var answer *tensor.Tensor
		if answer, err = a.runCut(ctx, st); err == nil {
			st, err = j.nextStage(ctx, &way, st, answer)
		}
	}
	if err != nil {
		return err
	}
	return a.finish(ctx, st, result)
}

// alloc returns a buffer for a run's use, or if lasting one that is worth making growable.
func (a *attempt) alloc(size int, lasting bool) (buffer *backend.Buffer, err error) {
	if lasting {
		buffer, err = backend.AllocLasting(a.device.Backend, size)
	} else {
		buffer, err = a.device.Alloc(size)
	}
	if err != nil {
		return nil, err
	}
	a.buffers, a.held = append(a.buffers, buffer), a.held+size
	return buffer, nil
}

func (a *attempt) remember(from source, arg backend.Arg) {
	if a.args == nil {
		a.args = map[source]backend.Arg{}
	}
	a.args[from] = arg
}

// storedAt returns the stored tensor behind a source, or nil.
func (j *job) storedAt(register int) *store.Tensor {
	if register == absent || j.script.registers[register].read == 0 {
		return nil
	}
	return j.stored[j.script.registers[register].read-1]
}

// hostTensor returns a source that the request itself brought.
func (j *job) hostTensor(from source) (*tensor.Tensor, error) {
	r := j.script.registers[from.register]
	if r.tensor != nil {
		if len(r.tensor.Data) != r.tensor.Shape.Bytes(r.tensor.DType) {
			return nil, invalidf("the values of an input of shape %v are needed, and were not given", r.tensor.Shape)
		}
		return r.tensor, nil
	}
	if err := j.reserveHost(r.literal.Shape.Bytes(from.as.DType)); err != nil {
		return nil, err
	}
	t, err := from.as.Apply(r.literal)
	if err != nil {
		return nil, finalError{fmt.Errorf("an inline tensor of shape %v: %w", r.literal.Shape, err)}
	}
	return t, nil
}

// arg returns an input where the device's program expects it.
func (a *attempt) arg(ctx context.Context, from source) (arg backend.Arg, err error) {
	stored := a.storedAt(from.register)
	if stored != nil && stored.Backend == a.device.Backend {
		return backend.Arg{Buffer: stored.Buffer}, nil
	}
	if arg, ok := a.args[from]; ok {
		return arg, nil
	}
	if stored != nil {
		if arg.Buffer, err = a.alloc(stored.Bytes, false); err == nil {
			err = a.move(ctx, stored, arg.Buffer)
		}
	} else {
		var t *tensor.Tensor
		if t, err = a.hostTensor(from); err == nil {
			arg.Host = t.Data
		}
		if a.script.registers[from.register].tensor != nil {
			return arg, err
		}
	}
	if err == nil {
		a.remember(from, arg)
	}
	return arg, err
}

// move copies a stored tensor to the start of a buffer on the attempt's device.
func (a *attempt) move(ctx context.Context, t *store.Tensor, dst *backend.Buffer) error {
	if t.Backend != a.device.Backend {
		a.report.countDownload(t.Backend, t.Bytes)
		if a.device.gpu {
			a.report.HostToDevice += t.Bytes
		}
	}
	return t.CopyTo(ctx, a.device.Backend, dst)
}

func (r *Report) countDownload(from backend.Backend, bytes int) {
	if from != nil && from.Device().GPU {
		r.DeviceToHost += bytes
	}
}

// needs returns the memory that the attempt has on its device once a stage's inputs and outputs are there.
func (a *attempt) needs(st *stage) int {
	bytes := a.held
	for _, from := range st.inputs {
		if _, moved := a.args[from]; !moved {
			if t := a.storedAt(from.register); t != nil && t.Backend != a.device.Backend {
				bytes += t.Bytes
			}
		}
	}
	for i, out := range st.graph.Outputs {
		if !st.hostOutputs[i] || !a.device.gpu {
			bytes = min(bytes+out.Bytes(), 1<<62)
		}
	}
	return bytes
}

// compute runs a stage's graph, and returns its outputs.
func (a *attempt) compute(ctx context.Context, st *stage) ([]backend.Arg, error) {
	d := a.device
	needs := a.needs(st)
	if err := checkFits(d, needs); err != nil {
		return nil, err
	}
	p, err := a.prepare(ctx, d, st, needs)
	if err != nil {
		return nil, err
	}
	defer p.release()

	if err := a.takeSlot(ctx, d); err != nil {
		return nil, err
	}
	defer func() { <-d.slots }()

	args := make([]backend.Arg, len(st.inputs)+len(st.graph.Outputs))
	run := backend.Run{Inputs: args[:len(st.inputs)], Outputs: args[len(st.inputs):]}
	for i, from := range st.inputs {
		if run.Inputs[i], err = a.arg(ctx, from); err != nil {
			return nil, err
		}
	}
	persists := !st.cut && a.writer != nil && a.writer.Persists()
	for i, out := range st.graph.Outputs {
		if !st.hostOutputs[i] {
			run.Outputs[i].Buffer, err = a.alloc(out.Bytes(), persists)
		} else if err = a.reserveHost(out.Bytes()); err == nil {
			run.Outputs[i].Host = tensor.New(out.DType, out.Shape).Data
		}
		if err != nil {
			return nil, err
		}
	}
	if a.options.Profile {
		run.Profile = make([]plan.Timing, len(p.compiled.Plan.Steps))
		a.profiles = append(a.profiles, Profile{p.compiled.Plan, run.Profile})
	}
	a.launched = true
	err = p.prepared.Load().Run(ctx, &run)
	a.report.Queue += run.Queued
	if err == nil && d.gpu {
		a.report.HostToDevice += p.compiled.HostToDevice
		a.report.DeviceToHost += p.compiled.DeviceToHost
	}
	return run.Outputs, err
}

// runCut returns the value that tracing needs, and keeps what the cut carries over.
func (a *attempt) runCut(ctx context.Context, st *stage) (*tensor.Tensor, error) {
	if st.graph == nil {
		return a.readInput(ctx, st)
	}
	outputs, err := a.compute(ctx, st)
	if err != nil {
		return nil, err
	}
	for i, carried := range outputs[1:] {
		a.remember(source{register: absent, index: st.firstCarried + i}, carried)
	}
	return &tensor.Tensor{DType: st.answer.dtype, Shape: st.answer.shape, Data: outputs[0].Host}, nil
}

// readInput answers a cut at an input. The answer is a copy, since cached graphs keep it.
func (a *attempt) readInput(ctx context.Context, st *stage) (*tensor.Tensor, error) {
	if err := a.reserveHost(st.answer.bytes()); err != nil {
		return nil, err
	}
	from, answer := st.inputs[0], tensor.New(st.answer.dtype, st.answer.shape)
	if t := a.storedAt(from.register); t != nil {
		a.report.countDownload(t.Backend, t.Bytes)
		_, err := io.ReadFull(t.Reader(ctx, 0, t.Bytes), answer.Data)
		return answer, err
	}
	arg, err := a.arg(ctx, from)
	if err != nil || arg.Buffer == nil {
		copy(answer.Data, arg.Host)
		return answer, err
	}
	a.report.countDownload(a.device.Backend, len(answer.Data))
	into := bytes.NewBuffer(answer.Data[:0:len(answer.Data)])
	err = a.device.Download(ctx, into, arg.Buffer, 0, len(answer.Data))
	copy(answer.Data, into.Bytes())
	return answer, err
}

// finish runs the last stage, and commits its stores.
func (a *attempt) finish(ctx context.Context, st *stage, result *Result) (err error) {
	fetched := a.describeFetches(st)
	if a.options.Check != nil {
		if err := a.options.Check(fetched); err != nil {
			return finalError{err}
		}
	}
	if err := a.checkStores(st); err != nil {
		return err
	}
	var outputs []backend.Arg
	if st.graph != nil {
		if outputs, err = a.compute(ctx, st); err != nil {
			return err
		}
	} else if a.report.Precision == "" {
		a.report.Precision = backend.Exact
	}
	for i, out := range st.fetches {
		if out.output != absent {
			fetched[i].Data = outputs[out.output].Host
		}
	}
	if len(st.stores) > 0 {
		if result.Stored, err = a.commit(ctx, st, outputs); err != nil {
			return err
		}
	}
	result.Outputs, result.Profiles = fetched, a.profiles
	return nil
}

func (j *job) describeFetches(st *stage) []Output {
	fetched, tensors := make([]Output, len(st.fetches)), make([]tensor.Tensor, len(st.fetches))
	for i, out := range st.fetches {
		tensors[i] = tensor.Tensor{DType: out.dtype, Shape: out.shape}
		fetched[i].Tensor = &tensors[i]
		if named := j.script.fetches; i < len(named) {
			fetched[i].Name = named[i].name
		} else {
			fetched[i].Name = j.script.extraName(i - len(named))
		}
	}
	return fetched
}
