package engine

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine/bind"
	"github.com/tensord/tensord/internal/engine/trace"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/plan"
	"github.com/tensord/tensord/tensor"
)

// executor runs jobs on the devices that were chosen for them.
type executor struct {
	planner *planner
	waiting *waitCount
}

// attempt is a job's run on one device. It owns the buffers that it allocates.
type attempt struct {
	*job
	executor *executor
	device   *device
	buffers  []*backend.Buffer
	held     int
	args     map[trace.Feed]backend.Arg // inputs that were decoded, moved or carried over
	profiles []Profile
	strings  map[int]stringList // by register, once they have been read
	words    map[int]*newWords  // by the register of a vocabulary
	written  []*Written
}

func (x *executor) execute(ctx context.Context, j *job, d *device, result *Result) error {
	j.restart()
	a := &attempt{job: j, executor: x, device: d, buffers: make([]*backend.Buffer, 0, 4)}
	defer func() {
		for _, buffer := range a.buffers {
			buffer.Release()
		}
	}()
	if j.options.Instead != nil {
		s, err := j.options.Instead(ctx, Placed{a})
		if err != nil {
			return err
		} else if s != nil {
			return a.substitute(ctx, s, result)
		}
	}
	return a.run(ctx, result)
}

func (a *attempt) run(ctx context.Context, result *Result) error {
	st, err := a.stages.walk(ctx, func(st *trace.Stage) (*tensor.Tensor, error) { return a.runBreak(ctx, st) })
	if err != nil {
		return err
	}
	err = a.finish(ctx, st, result)
	a.reportWritten()
	return err
}

// firstGraph returns a job's first stage that has work for a device. It answers the graph breaks before it from the inputs.
func firstGraph(ctx context.Context, j *job, cpu *device) (*trace.Stage, error) {
	j.restart()
	a := &attempt{job: j, device: cpu}
	return j.stages.walk(ctx, func(st *trace.Stage) (*tensor.Tensor, error) {
		if st.Graph != nil {
			return nil, nil
		}
		return a.runBreak(ctx, st)
	})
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

func (a *attempt) remember(from trace.Feed, arg backend.Arg) {
	if a.args == nil {
		a.args = map[trace.Feed]backend.Arg{}
	}
	a.args[from] = arg
}

// storedAt returns the stored tensor in a register, or nil.
func (j *job) storedAt(register int) *store.Tensor {
	if register == bind.Absent || j.script.Registers[register].Read == 0 {
		return nil
	}
	return j.stored[j.script.Registers[register].Read-1]
}

// hostTensor returns an input that the request itself brought.
func (j *job) hostTensor(from trace.Feed) (*tensor.Tensor, error) {
	r := j.script.Registers[from.Register]
	if r.Tensor != nil {
		if len(r.Tensor.Data) != r.Tensor.Shape.Bytes(r.Tensor.DType) && r.Tensor.DType != tensor.String {
			return nil, invalidf("the values of an input of shape %v are needed, and were not given", r.Tensor.Shape)
		}
		return r.Tensor, nil
	}
	if err := j.host.reserve(r.Literal.Bytes(from.As.DType)); err != nil {
		return nil, err
	}
	t, err := from.As.Apply(r.Literal)
	if err != nil {
		return nil, finalError{fmt.Errorf("an inline tensor of shape %v: %w", r.Literal.Shape, err)}
	}
	return t, nil
}

// arg returns an input where the device's program expects it.
func (a *attempt) arg(ctx context.Context, from trace.Feed) (arg backend.Arg, err error) {
	stored := a.storedAt(from.Register)
	if stored != nil && stored.Backend == a.device.Backend {
		return backend.Arg{Buffer: stored.Buffer}, nil
	}
	if arg, ok := a.args[from]; ok {
		return arg, nil
	}
	if stored != nil {
		arg.Buffer, err = a.alloc(stored.Raw().Bytes, false)
		if err == nil {
			err = a.move(ctx, stored.Raw(), arg.Buffer)
		}
	} else {
		var t *tensor.Tensor
		t, err = a.hostTensor(from)
		if err == nil {
			arg.Host = t.Data
		}
		if a.script.Registers[from.Register].Tensor != nil {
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
	a.countMove(t)
	return t.CopyTo(ctx, a.device.Backend, dst)
}

func (a *attempt) countMove(t *store.Tensor) {
	if t.Backend != a.device.Backend {
		a.report.countDownload(t.Backend, t.Bytes)
		if a.device.gpu {
			a.report.HostToDevice += t.Bytes
		}
	}
}

func (r *Report) countDownload(from backend.Backend, bytes int) {
	if from != nil && from.Device().GPU {
		r.DeviceToHost += bytes
	}
}

// needs returns the memory that the attempt has on its device once a stage's inputs and outputs are there.
func (a *attempt) needs(st *trace.Stage) int {
	bytes := a.held
	for _, from := range st.Inputs {
		if _, moved := a.args[from]; !moved {
			if t := a.storedAt(from.Register); t != nil && t.Backend != a.device.Backend {
				bytes += t.Raw().Bytes
			}
		}
	}
	for i, out := range st.Graph.Outputs {
		if !st.HostOutputs[i] || !a.device.gpu {
			bytes = min(bytes+out.Bytes(), 1<<62)
		}
	}
	return bytes
}

// compute runs a stage's graph, and returns its outputs.
func (a *attempt) compute(ctx context.Context, st *trace.Stage) ([]backend.Arg, error) {
	d := a.device
	needs := a.needs(st)
	if err := checkFits(d, needs); err != nil {
		return nil, err
	}
	p, err := a.executor.planner.prepare(ctx, a.job, d, st, needs)
	if err != nil {
		return nil, err
	}
	defer finished(p)
	program := p.Program()
	if err := a.checkInPlace(st, program.Plan.InPlace); err != nil {
		return nil, err
	}

	if err := d.takeSlot(ctx, a.executor.waiting, a.report); err != nil {
		return nil, err
	}
	defer d.slots.Release(1)

	args := make([]backend.Arg, len(st.Inputs)+len(st.Graph.Outputs))
	run := backend.Run{Inputs: args[:len(st.Inputs)], Outputs: args[len(st.Inputs):], Frugal: a.script.HeldOutputs > 0}
	for i, from := range st.Inputs {
		run.Inputs[i], err = a.arg(ctx, from)
		if err != nil {
			return nil, err
		}
	}
	persists := !st.Break && a.writer != nil && a.writer.Persists()
	for i, out := range st.Graph.Outputs {
		if !st.HostOutputs[i] {
			run.Outputs[i].Buffer, err = a.alloc(out.Bytes(), persists)
		} else if err = a.host.reserve(out.Bytes()); err == nil {
			run.Outputs[i].Host = tensor.New(out.DType, out.Shape).Data
		}
		if err != nil {
			return nil, err
		}
	}
	if a.options.Profile {
		run.Profile = make([]plan.Timing, len(program.Plan.Steps))
		a.profiles = append(a.profiles, Profile{program.Plan, run.Profile})
	}
	a.launched = true
	err = p.Run(ctx, &run)
	a.report.Queue += run.Queued
	if err == nil && d.gpu {
		a.report.HostToDevice += program.HostToDevice
		a.report.DeviceToHost += program.DeviceToHost
	}
	return run.Outputs, err
}

// runBreak returns the value that tracing needs, and keeps what the graph break carries over.
func (a *attempt) runBreak(ctx context.Context, st *trace.Stage) (*tensor.Tensor, error) {
	if st.Graph == nil && st.Host != nil {
		return a.runHostStep(ctx, st.Host, nil)
	} else if st.Graph == nil {
		return a.readInput(ctx, st)
	}
	outputs, err := a.compute(ctx, st)
	if err != nil {
		return nil, err
	}
	next := st.FirstCarried
	for i, output := range outputs {
		if !st.HostOutputs[i] {
			a.remember(trace.Feed{Register: bind.Absent, Index: next}, output)
			next++
		}
	}
	if st.Host != nil {
		return a.runHostStep(ctx, st.Host, outputs)
	}
	return &tensor.Tensor{DType: st.Answer.DType, Shape: st.Answer.Shape, Data: outputs[0].Host}, nil
}

// readInput answers a graph break at an input. The answer is a copy, since cached graphs keep it.
func (a *attempt) readInput(ctx context.Context, st *trace.Stage) (*tensor.Tensor, error) {
	if err := a.host.reserve(st.Answer.Bytes()); err != nil {
		return nil, err
	}
	from, answer := st.Inputs[0], tensor.New(st.Answer.DType, st.Answer.Shape)
	if t := a.storedAt(from.Register); t != nil {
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
func (a *attempt) finish(ctx context.Context, st *trace.Stage, result *Result) (err error) {
	fetched := a.describeFetches(st)
	toHost := len(fetched) - a.script.HeldOutputs
	if a.options.Check != nil {
		if err := a.options.Check(fetched[:toHost]); err != nil {
			return finalError{err}
		}
	}
	if err := a.checkStores(st); err != nil {
		return err
	}
	var outputs []backend.Arg
	if st.Graph != nil {
		outputs, err = a.compute(ctx, st)
		if err != nil {
			return err
		}
	} else if a.report.Precision == "" {
		a.report.Precision = backend.Exact
	}
	for i, out := range st.Fetches {
		if out.Output != bind.Absent {
			fetched[i].Data = outputs[out.Output].Host
		}
	}
	held, err := a.heldOutputs(fetched[toHost:], st.Fetches[toHost:], outputs)
	if err != nil {
		return err
	}
	if err := a.fetchStrings(st, outputs, fetched); err != nil {
		return err
	}
	if len(st.Stores) > 0 {
		result.Stored, err = a.commit(ctx, st, outputs)
		if err != nil {
			return err
		}
	}
	for _, t := range held {
		t.Buffer.Retain()
	}
	result.Outputs, result.Held, result.Profiles = fetched[:toHost], held, a.profiles
	return nil
}

func (j *job) describeFetches(st *trace.Stage) []Output {
	fetched, tensors := make([]Output, len(st.Fetches)), make([]tensor.Tensor, len(st.Fetches))
	for i, out := range st.Fetches {
		tensors[i] = tensor.Tensor{DType: out.DType, Shape: out.Shape}
		fetched[i].Tensor = &tensors[i]
		if named := j.script.Fetches; i < len(named) {
			fetched[i].Name = named[i].Name
		} else {
			fetched[i].Name = j.script.ExtraName(i - len(named))
		}
	}
	return fetched
}
