package sched

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/tensord/tensord/events"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/tensor"
)

// checks guards against a wrong proof: until a batch of some key has been seen to give
// one of its requests that request's lone answer, each such batch runs one of them alone too.
type checks struct {
	mu     sync.RWMutex
	passed map[string]bool // by key
	// failed holds why a batcher is no longer used.
	failed map[Batcher]string
}

func (c *checks) failure(b Batcher) string {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.failed[b]
}

// check fails with errUnproved unless a batch's parts may be answered.
func (s *Scheduler) check(ctx context.Context, batch []*job, run *joinedRun, result *engine.Result, parts [][]engine.Output) error {
	c, j := &s.checks, batch[len(batch)-1] // the last lies furthest from where it would alone
	c.mu.RLock()
	passed, failed := c.passed[j.key], c.failed[j.batcher] != ""
	c.mu.RUnlock()
	if failed {
		return errUnproved
	} else if passed || run.streams != nil && len(batch) == 1 {
		return nil
	}
	lone := &engine.Inference{Options: run.Options, Model: j.Model, Inputs: j.Inputs, Fetch: j.Fetch}
	if run.streams != nil {
		lone.Model, lone.Inputs, lone.Fetch = run.Model, j.stream.Inputs, append(slices.Clip(run.Fetch), run.Hold...)
		var err error
		parts, err = run.streams.withHeld(parts)
		if err != nil {
			return errUnproved
		}
	}
	alone, err := s.config.Engine.Infer(ctx, lone)
	if err != nil {
		return errUnproved
	}
	if run.trim != nil {
		run.trim(j, alone.Outputs)
	}
	for i, out := range alone.Outputs {
		var others []*tensor.Tensor
		for _, part := range parts {
			others = append(others, part[i].Tensor)
		}
		if !isNear(others[len(others)-1], out.Tensor, magnitude(others), result.Precision) {
			s.stopJoining(j.batcher, fmt.Sprintf("the output %.100q of a batched request differed from its lone answer", out.Name))
			return errUnproved
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	remember(&c.passed, j.key, true)
	return nil
}

func (s *Scheduler) stopJoining(b Batcher, reason string) {
	c, m := &s.checks, s.config.Model
	c.mu.Lock()
	first := c.failed[b] == ""
	remember(&c.failed, b, reason)
	c.mu.Unlock()
	if !first {
		return
	}
	s.config.Log.Error("no longer joining requests in this way", "model", m.Name, "version", m.Version, "reason", reason)
	s.config.Hub.Publish(events.Event{
		Type: events.TypeModel, Severity: events.Warning, Message: "model " + m.Name + " version " + m.Version + " is no longer batched as it was",
		Data: map[string]any{"name": m.Name, "version": m.Version, "state": "READY", "reason": reason},
	})
}

// magnitude returns the root mean square of the finite elements.
func magnitude(tensors []*tensor.Tensor) float64 {
	const sampled = 4096
	squares, count := 0.0, 0
	for _, t := range tensors {
		for i := range min(t.Len(), sampled) {
			if x := t.Float(i); x-x == 0 {
				squares += x * x
				count++
			}
		}
	}
	return math.Sqrt(squares / float64(max(count, 1)))
}

// isNear reports whether rounding explains a difference. The bounds are wide, since a model may itself compute
// in half precision or integers, near ties swap labels and ranks, and a false alarm would end batching for good.
func isNear(got, want *tensor.Tensor, magnitude float64, precision backend.Precision) bool {
	if got.DType != want.DType || !got.Shape.Equal(want.Shape) {
		return false
	}
	unequal, squares, errors := 0, 0.0, 0.0
	for i := range want.Len() {
		x, y := got.Float(i), want.Float(i)
		if y-y == 0 {
			squares += y * y
		}
		if x != y && (!math.IsNaN(x) || !math.IsNaN(y)) {
			unequal++
			errors += (x - y) * (x - y)
		}
	}
	if !want.DType.IsFloat() {
		return 2*unequal <= want.Len()
	}
	tolerance := 0.01
	if precision == backend.BF16 || want.DType == tensor.BFloat16 {
		tolerance = 0.1
	} else if precision != backend.Exact {
		tolerance = 0.03
	}
	return errors <= tolerance*tolerance*max(squares, magnitude*magnitude*float64(want.Len()))
}
