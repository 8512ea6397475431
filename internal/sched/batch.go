package sched

import (
	"context"
	"encoding/binary"
	"sync/atomic"
	"time"

	"github.com/tensord/tensord/internal/engine"
)

// Batcher is one way to have requests share a run.
type Batcher interface {
	// Admit reports whether it takes a job, and if so sets the job's signature and terms.
	Admit(j *job) bool
	// JoinsLone reports whether a job that has no company is better run as a batch of one than as it is.
	JoinsLone(j *job) bool
	// Join returns the run for jobs of one key.
	Join(ctx context.Context, batch []*job) (*joinedRun, error)
}

// terms say with which jobs one may share a run, and how much of a run it takes.
type terms struct {
	// Jobs with equal keys may share a batch; none may with an empty key.
	key string
	// The costs of a batch's jobs add up to limit at most, and their rows to maxRows.
	cost, limit, maxRows int
	// enough is the cost from which a batch is worth starting beside a running one.
	enough int
	// fit, if set, returns the highest cost up to the given one at which a batch needs no filling.
	fit func(cost int) int
}

// joinedRun is the inference that answers a batch.
type joinedRun struct {
	// Inference's inline inputs have no Data until fill is called, so that their memory can be counted first.
	engine.Inference
	fill func()
	// split returns each job's outputs.
	split func(outputs []engine.Output) ([][]engine.Output, error)
	// trim, if set, takes from a job's lone outputs what a batch does not give.
	trim func(j *job, outputs []engine.Output)
	// streams is set for a batch whose tensors may be on the device.
	streams *streamRun
}

// runTogether runs jobs as one, and gives each its part of the result.
func (s *Scheduler) runTogether(batch []*job) error {
	start := time.Now()
	ctx, stop := untilAllAreGone(batch)
	defer stop()
	run, err := batch[0].batcher.Join(ctx, batch)
	if err != nil {
		return err
	}
	if run.streams != nil {
		defer run.streams.release()
	}
	memory, size := s.config.Engine.CPU().Memory(), inlineBytes(run.Inputs)
	if err := memory.Await(ctx, size, s.config.Engine.Limits().MemoryWait); err != nil {
		return err
	}
	defer memory.Release(size)
	run.fill()

	joined := time.Now()
	run.Planning = func() func() { return s.queue.pause(batch[0].key) }
	result, err := s.config.Engine.Infer(ctx, &run.Inference)
	if err != nil {
		for _, j := range batch {
			j.Result = &engine.Result{Report: result.Report}
		}
		return err
	}
	ran := time.Now()
	if run.streams != nil {
		if err := run.streams.scatter(result); err != nil {
			return err
		}
	}
	parts, err := run.split(result.Outputs)
	if err != nil {
		return err
	}
	took := Phases{joined.Sub(start) + result.Compile + result.Load, result.Run, time.Since(ran)}
	if err := s.check(ctx, batch, run, result, parts); err != nil {
		return err
	}

	rows, cost := 0, 0
	for _, j := range batch {
		rows += j.Rows
		cost += j.cost
	}
	for i, j := range batch {
		part := &engine.Result{Report: result.Report, Outputs: parts[i], Held: run.streams.take(i)}
		part.HostToDevice, part.DeviceToHost = result.HostToDevice*j.cost/cost, result.DeviceToHost*j.cost/cost
		part.Started, part.Batch = j.arrived, engine.Batch{Requests: len(batch), Rows: rows}
		part.Queue += start.Sub(j.arrived)
		j.Result, j.Phases, j.shared = part, took, true
	}
	s.config.Ran(rows, took)
	return nil
}

func inlineBytes(inputs []engine.Input) (size int) {
	for _, in := range inputs {
		if t := in.Tensor; t != nil {
			size += t.Shape.Bytes(t.DType)
		}
	}
	return size
}

// untilAllAreGone returns a context that ends when the last client of a batch has hung up.
func untilAllAreGone(batch []*job) (context.Context, func()) {
	if len(batch) == 1 {
		return batch[0].ctx, func() {}
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(batch[0].ctx))
	var gone atomic.Int64
	stops := make([]func() bool, len(batch))
	for i, j := range batch {
		stops[i] = context.AfterFunc(j.ctx, func() {
			if int(gone.Add(1)) == len(stops) {
				cancel()
			}
		})
	}
	return ctx, func() {
		for _, stop := range stops {
			stop()
		}
		cancel()
	}
}

// sharedOptions returns those of a job's options that hold for a batch of its key.
func (j *job) sharedOptions() engine.Options {
	return engine.Options{Placement: j.Placement, Precision: j.Precision, Session: j.storeSession()}
}

// sign sets a job's signature and key. kept returns the sizes of an input that all jobs of a batch share.
func (j *job) sign(batcher byte, kept func(engine.Input) []int) {
	key := append(make([]byte, 0, 128), batcher)
	key = binary.AppendUvarint(key, uint64(len(j.Inputs)))
	for _, in := range j.Inputs {
		key = appendText(appendText(key, in.Name), in.Operand.Name)
		if in.Tensor != nil {
			key = appendSizes(append(key, byte(in.Tensor.DType)), kept(in))
		}
	}
	key = binary.AppendUvarint(key, uint64(len(j.Fetch)))
	for _, name := range j.Fetch {
		key = appendText(key, name)
	}
	key = appendText(key, j.storeSession())
	length := len(key)
	key = appendText(appendText(key, j.Device), string(j.Precision))
	if j.Strict {
		key = append(key, 1)
	}
	j.key = string(key)
	j.signature = j.key[:length]
}

// storeSession returns the job's session if it may read stored tensors, and else none.
func (j *job) storeSession() string {
	reads := j.Model.Trace == nil
	for _, in := range j.Inputs {
		reads = reads || in.Tensor == nil
	}
	if reads {
		return j.Session
	}
	return ""
}

func appendText(key []byte, text string) []byte {
	return append(binary.AppendUvarint(key, uint64(len(text))), text...)
}

func appendSizes(key []byte, sizes []int) []byte {
	key = binary.AppendUvarint(key, uint64(len(sizes)))
	for _, size := range sizes {
		key = binary.AppendUvarint(key, uint64(size))
	}
	return key
}
