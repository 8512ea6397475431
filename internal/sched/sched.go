// Package sched decides which of a model's requests run when, and which share a run.
package sched

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/tensord/tensord/events"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/models/config"
	"github.com/tensord/tensord/internal/store"
)

// Config describes the model that a Scheduler serves.
type Config struct {
	Engine   *engine.Engine
	Model    *engine.Model
	Settings *config.Model
	// HasRows says that the first axis of inputs and outputs counts the items of a batch.
	HasRows bool
	// Unbatched says that no requests are to be joined.
	Unbatched bool
	// State is nil unless the model's requests are steps of sequences.
	State *State
	// Devices is the number that may each run a copy of the model.
	Devices int
	// MaxTokens bounds a batch of texts.
	MaxTokens int
	// Generation changes when a model that this one's steps name does.
	Generation func() uint64
	// Ran is called after each run that succeeded, with the rows of its requests.
	Ran func(rows int, took Phases)

	Hub *events.Hub
	Log *slog.Logger
}

// Scheduler serves one version of a model. It is safe for concurrent use.
type Scheduler struct {
	config  Config
	queue   *queue
	rows    *rowBatcher
	texts   *textBatcher // nil unless the model takes texts
	streams *streamBatcher
	// batchers are asked in turn, the best first.
	batchers  []Batcher
	checks    checks
	sequences sequences

	stop       context.CancelFunc
	background sync.WaitGroup
}

// New returns a scheduler with nothing in its queue.
func New(config Config) *Scheduler {
	s := &Scheduler{config: config, queue: newQueue(config.Settings, config.Devices, config.Engine.Enqueue)}
	s.rows, s.streams = newRowBatcher(&s.config), newStreamBatcher(&s.config)
	if config.State != nil {
		s.sequences.State, s.sequences.open = *config.State, map[sequenceKey]*sequence{}
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	ahead := func(work func(context.Context)) { s.background.Go(func() { s.guard(ctx, work) }) }
	s.streams.ahead = ahead
	if takesTexts(config.Model) {
		s.texts = &textBatcher{
			config: &s.config, tokens: config.MaxTokens, maxRows: cmp.Or(config.Settings.MaxBatch(), defaultBatchTexts),
			ahead: ahead,
		}
		s.batchers = append(s.batchers, s.texts)
	}
	s.batchers = append(s.batchers, s.rows)
	return s
}

// guard stands in for a request's handler, which would log a panic.
func (s *Scheduler) guard(ctx context.Context, work func(context.Context)) {
	defer func() {
		if cause := recover(); cause != nil {
			s.config.Log.Error("planning ahead failed", "model", s.config.Model.Name, "panic", cause)
		}
	}()
	work(ctx)
}

// Close ends the work in the background. Requests must have ended.
func (s *Scheduler) Close() {
	s.stop()
	s.background.Wait()
	s.sequences.close()
}

// Request is one inference.
type Request struct {
	// Inference has its inputs sorted by name, so that equal requests share plans and batches.
	engine.Inference
	// Priority and Timeout, in microseconds, act as the model's dynamic_batching says.
	Priority, Timeout uint64
	// Lengths, if set, holds each row's real length. It promises that the rest of the row is
	// padding that the model's mask hides, and that the outputs there are not read.
	Lengths []int
	// Sequence counts only for a model with State.
	Sequence Sequence
}

// Phases divide a run's time: joining and compiling; running, with its transfers; splitting the outputs.
type Phases struct{ Input, Infer, Output time.Duration }

// Outcome is how a request went. Its Result is never nil.
type Outcome struct {
	Result *engine.Result
	Rows   int
	Phases Phases
}

// job is a request on its way through the queue.
type job struct {
	*Request
	ticket
	Outcome
	// batcher is nil if the job runs alone.
	batcher Batcher
	// signature holds all that decides the graph, but for the sizes that its batcher joins along.
	signature string
	// These are the textBatcher's.
	variant              *variant
	length, paddedLength int
	// These are the streamBatcher's. spare holds buffers that the job's held outputs may overwrite.
	stream *streamJob
	spare  []*store.Tensor
	// shared says that the result is a part of a batch's.
	shared bool
	err    error
}

var errAbandoned = errors.New("the batch that held this request hit a fault of the server's own; its log has the details")

// Infer answers a request, in a batch with others where that is proved to give the same answer.
func (s *Scheduler) Infer(ctx context.Context, r *Request) (Outcome, error) {
	r.Model = s.config.Model
	j := &job{Request: r, ticket: ticket{ctx: ctx, arrived: time.Now()}}
	var err error
	if s.config.State != nil {
		err = s.step(j)
	} else {
		err = s.serve(j)
	}
	if j.Result == nil {
		j.Result = &engine.Result{}
	}
	return j.Outcome, err
}

func (s *Scheduler) serve(j *job) error {
	err := s.classify(j)
	if j.stream != nil {
		defer release(j.stream.read)
	}
	if err != nil {
		return err
	}
	s.run(j)
	if j.err != nil || !j.shared {
		return j.err
	}
	if err := s.acceptShare(j); err != nil {
		release(j.Result.Held)
		return err
	}
	if len(j.Store) > 0 && !s.commit(j) {
		j.terms, j.shared = terms{}, false
		s.run(j)
	}
	return j.err
}

// run returns once a job has its outcome.
func (s *Scheduler) run(j *job) {
	for batch := s.queue.enter(j); batch != nil; {
		batch = s.lead(batch)
	}
}

// Pending returns the number of requests that wait for a run.
func (s *Scheduler) Pending() int { return s.queue.length() }

// classify counts a job's rows, and finds the batcher that takes it.
func (s *Scheduler) classify(j *job) error {
	j.Rows = 1
	if !s.config.HasRows {
		s.admit(j, s.streams)
		return nil
	}
	rows, even := j.countRows()
	switch name, limit := s.config.Model.Name, s.config.Settings.MaxBatch(); {
	case limit > 0 && !even:
		return fault.Errorf(fault.Invalid, "model %q has a max_batch_size, so all its inputs need a first axis of one size", name)
	case limit > 0 && rows > limit:
		return fault.Errorf(fault.Invalid, "the request has %d rows, above the max_batch_size of %d of model %q", rows, limit, name)
	case !even || rows < 0:
		s.admit(j, s.streams)
		return nil
	}
	j.Rows = rows
	switch {
	case len(j.Store)+len(j.Hold) > 0:
		s.admit(j, s.streams)
	case rows > 0 && j.bytes > 0:
		s.admit(j, s.batchers...)
	}
	return nil
}

// admit gives a job to the first batcher that takes it.
func (s *Scheduler) admit(j *job, batchers ...Batcher) {
	if s.config.Unbatched || len(j.IfVersion) > 0 || j.Profile || j.Resident || j.Instead != nil { // these belong to one run
		return
	}
	for _, batcher := range batchers {
		if s.checks.failure(batcher) == "" && batcher.Admit(j) {
			j.batcher = batcher
			return
		}
	}
	j.terms = terms{}
}

// countRows returns the first size of the inline inputs, or -1 without any, and whether they agree on it. It counts their bytes too.
func (j *job) countRows() (rows int, even bool) {
	rows, even = -1, true
	for _, in := range j.Inputs {
		t := in.Tensor
		if t == nil {
			continue
		}
		j.bytes += len(t.Data)
		even = even && len(t.Shape) > 0 && (rows < 0 || t.Shape[0] == rows)
		if even {
			rows = t.Shape[0]
		}
	}
	return rows, even
}

// lead runs a batch for all its jobs. It returns nil once the first has its outcome, or else the batch that it leads next.
func (s *Scheduler) lead(batch []*job) []*job {
	retried, outcome := false, errAbandoned
	defer func() { // also after a panic, which must not strand the others
		if !retried {
			s.queue.leave(batch)
			for _, j := range batch[1:] {
				j.finish(outcome)
			}
		}
	}()
	first := batch[0]
	if len(batch) == 1 && (first.key == "" || !first.batcher.JoinsLone(first)) {
		s.runAlone(first)
		return nil
	}
	outcome = s.runTogether(batch)
	switch {
	case outcome == nil, errors.Is(outcome, context.Canceled), endsAll(fault.CodeOf(outcome)):
		first.err = outcome
		return nil
	case len(batch) == 1:
		s.runAlone(first)
		return nil
	}
	retried = true
	return s.queue.retry(batch, !comesFromOne(fault.CodeOf(outcome)))
}

// endsAll reports whether a batch's requests have waited out their time with it.
func endsAll(code fault.Code) bool { return code == fault.Timeout || code == fault.Busy }

// comesFromOne reports whether a single request, or a single write to what they read, can fail a batch so.
func comesFromOne(code fault.Code) bool {
	return code == fault.Invalid || code == fault.IndexOutOfRange || code == fault.PreconditionFailed
}

func (s *Scheduler) runAlone(j *job) {
	if !s.config.HasRows { // no proof has confirmed the guess at its rows, which may be an image's height
		j.Rows = 1
	}
	j.err = j.ctx.Err()
	if j.err != nil {
		return
	}
	waited := time.Since(j.arrived)
	j.Planning = func() func() { return s.queue.pause(j.key) }
	j.Result, j.err = s.config.Engine.Infer(j.ctx, &j.Inference)
	j.Result.Started, j.Result.Batch = j.arrived, engine.Batch{Requests: 1, Rows: j.Rows}
	j.Result.Queue += waited
	j.Phases = Phases{Input: j.Result.Compile + j.Result.Load, Infer: j.Result.Run}
	if j.err == nil {
		s.config.Ran(j.Rows, j.Phases)
	}
}

// acceptShare does for a job's part of a batch what the engine does for a run of its own.
func (s *Scheduler) acceptShare(j *job) error {
	if j.Session != "" { // reading no names still counts as the session's activity
		if _, err := s.config.Engine.Store().Snapshot(j.Session, nil); err != nil {
			return err
		}
	}
	if j.Check != nil {
		if err := j.Check(j.Result.Outputs); err != nil {
			return err
		}
	}
	if j.Reserve == nil {
		return nil
	}
	size := 0
	for _, out := range j.Result.Outputs {
		size += len(out.Data)
	}
	return j.Reserve(size)
}
