package sched

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/store"
)

// Sequence says which stream a request is a step of.
type Sequence struct {
	// ID is the client's, and Space tells apart clients that may use the same.
	Space, ID  string
	Start, End bool
	// Owner, if set, ends the sequence when it ends itself, in place of the idle time.
	Owner context.Context
}

// ErrNoSequence is in the chain of the error for a step whose sequence has ended, or never started.
var ErrNoSequence = errors.New("it has not started, or has ended")

// State describes what a model carries from each step of a sequence to the next.
type State struct {
	// Inputs are fed from the last step's Outputs.
	Inputs, Outputs []string
	// Initial returns the inputs' first values, which suit a step's other inputs.
	Initial func(given []engine.Input, reserve func(bytes int) error) ([]engine.Input, error)
	// Idle is how long a sequence lasts without a step, and Limit how many there may be.
	Idle  time.Duration
	Limit int
}

type sequenceKey struct{ space, id string }

// sequences holds the state of a model's open sequences.
type sequences struct {
	State

	mu   sync.Mutex
	open map[sequenceKey]*sequence
}

// sequence is one stream's state.
type sequence struct {
	// turn is held by the step that runs, which owns state and spare. Between steps they are under the table's lock.
	turn    *semaphore.Weighted
	started bool
	// spare is the state before the last step, whose buffers the next step overwrites. A step that fails so leaves state whole.
	state, spare []*store.Tensor

	// users counts the steps that run or wait.
	users   int
	used    time.Time
	expired bool
	stop    func() bool
}

func (t *sequences) enter(model string, asked *Sequence) (*sequence, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	key := sequenceKey{asked.Space, asked.ID}
	q := t.open[key]
	switch {
	case q != nil:
	case !asked.Start:
		return nil, noSequence(model, asked)
	case len(t.open) >= t.Limit:
		return nil, fault.Errorf(fault.Busy, "model %q has its limit of %d open sequences (--max-streams); end some, or try again shortly", model, t.Limit)
	default:
		q = &sequence{turn: semaphore.NewWeighted(1)}
		t.watch(asked.Owner, key, q)
		t.open[key] = q
	}
	q.users++
	return q, nil
}

func noSequence(model string, asked *Sequence) error {
	if asked.Owner != nil {
		return fault.Errorf(fault.Invalid, "this socket's sequence on model %q is lost with a reload of the model: %w; the next step starts anew", model, ErrNoSequence)
	}
	return fault.Errorf(fault.Invalid, "sequence %.100q of model %q: %w; the first request of a sequence must specify the START flag (sequence_start)",
		asked.ID, model, ErrNoSequence)
}

// watch has a new sequence end with its owner, or once it is idle. The caller holds the lock.
func (t *sequences) watch(owner context.Context, key sequenceKey, q *sequence) {
	if owner != nil {
		q.stop = context.AfterFunc(owner, func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			q.expired = true
			t.dropIfOver(key, q)
		})
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(t.Idle, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		switch left := t.Idle - time.Since(q.used); {
		case q.users > 0:
			timer.Reset(t.Idle)
		case left > 0 && q.started:
			timer.Reset(left)
		default:
			q.expired = true
			t.dropIfOver(key, q)
		}
	})
	q.stop = timer.Stop
}

func (t *sequences) leave(asked *Sequence, q *sequence) {
	t.mu.Lock()
	defer t.mu.Unlock()
	q.users--
	q.used = time.Now()
	t.dropIfOver(sequenceKey{asked.Space, asked.ID}, q)
}

// dropIfOver frees a sequence that has ended, once no step uses it. The caller holds the lock.
func (t *sequences) dropIfOver(key sequenceKey, q *sequence) {
	if q.users == 0 && (q.expired || !q.started) && t.open[key] == q {
		q.stop()
		q.clear()
		delete(t.open, key)
	}
}

func (q *sequence) clear() {
	release(q.state)
	release(q.spare)
	q.state, q.spare, q.started = nil, nil, false
}

func (t *sequences) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, q := range t.open {
		q.expired = true
		t.dropIfOver(key, q)
	}
}

// Sequences returns the number that are open.
func (s *Scheduler) Sequences() int {
	s.sequences.mu.Lock()
	defer s.sequences.mu.Unlock()
	return len(s.sequences.open)
}

// step runs one step of a sequence, after those that came before it.
func (s *Scheduler) step(j *job) error {
	t, asked := &s.sequences, &j.Sequence
	q, err := t.enter(j.Model.Name, asked)
	if err != nil {
		return err
	}
	defer t.leave(asked, q)
	if err := q.turn.Acquire(j.ctx, 1); err != nil {
		return err
	}
	defer q.turn.Release(1)

	switch {
	case asked.Start:
		initial, err := t.Initial(j.Inputs, j.Reserve)
		if err != nil {
			return err
		}
		j.Inputs = append(j.Inputs, initial...)
	case !q.started:
		return noSequence(j.Model.Name, asked)
	default:
		for i, name := range t.Inputs {
			j.Inputs = append(j.Inputs, engine.Input{Name: name, Operand: engine.Operand{Held: q.state[i]}})
		}
	}
	slices.SortStableFunc(j.Inputs, func(x, y engine.Input) int { return strings.Compare(x.Name, y.Name) })
	j.Hold, j.spare = t.Outputs, q.spare
	if err := s.serve(j); err != nil {
		return err
	}
	release(q.spare)
	q.spare, q.state, q.started = q.state, j.Result.Held, true
	j.Result.Held = nil
	for _, held := range q.state {
		held.Buffer.SetKept(true)
	}
	switch {
	case asked.End:
		q.clear()
	case !j.shared: // the engine brings its own buffers
		release(q.spare)
		q.spare = nil
	}
	return nil
}
