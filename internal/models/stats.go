package models

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/sched"
)

// Tally counts events and their time.
type Tally struct {
	Count uint64 `json:"count"`
	NS    uint64 `json:"ns"`
}

func (t *Tally) add(d time.Duration) {
	t.Count++
	t.NS += uint64(max(d, 0))
}

// Compute divides the time of runs: joining rows and compiling; running, with its transfers; dividing the outputs.
type Compute struct {
	Input  Tally
	Infer  Tally
	Output Tally
}

func (c *Compute) add(p sched.Phases) {
	c.Input.add(p.Input)
	c.Infer.add(p.Infer)
	c.Output.add(p.Output)
}

// FailureReasons are Triton's, in the order of Totals.Failures.
var FailureReasons = [...]string{"REJECTED", "CANCELED", "BACKEND", "OTHER"}

func failureReason(err error) int {
	reason := "BACKEND"
	switch code := fault.CodeOf(err); {
	case code == fault.Busy:
		reason = "REJECTED"
	case errors.Is(err, context.Canceled):
		reason = "CANCELED"
	case code == fault.Invalid:
		reason = "OTHER"
	}
	return slices.Index(FailureReasons[:], reason)
}

// Totals are a version's counts since it was first loaded. A reload keeps them.
type Totals struct {
	Name, Version string
	Bytes         int
	// Pending is the number of requests that wait for a run.
	Pending int

	Last time.Time
	// Rows counts the items of requests, and Runs the runs that served them.
	Rows, Runs uint64
	// These count requests.
	Success, Fail, Queue Tally
	Compute
	Failures [len(FailureReasons)]uint64
	// Batches counts runs by their rows, without the padding.
	Batches map[int]Compute
}

// maxBatchSizes bounds Totals.Batches, since clients choose the sizes.
const maxBatchSizes = 1024

// Stats gathers Totals.
type Stats struct {
	mu     sync.Mutex
	totals Totals
}

func (s *Stats) ran(rows int, p sched.Phases) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := &s.totals
	t.Runs++
	if t.Batches == nil {
		t.Batches = map[int]Compute{}
	}
	if batch, known := t.Batches[rows]; known || len(t.Batches) < maxBatchSizes {
		batch.add(p)
		t.Batches[rows] = batch
	}
}

func (s *Stats) answered(arrived time.Time, outcome sched.Outcome, err error) {
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	t := &s.totals
	t.Last = now
	if err != nil {
		t.Fail.add(now.Sub(arrived))
		t.Failures[failureReason(err)]++
		return
	}
	t.Rows += uint64(outcome.Rows)
	t.Success.add(now.Sub(arrived))
	t.Queue.add(outcome.Result.Queue)
	t.add(outcome.Phases)
}

// CountRefusal counts a request that was turned away before it reached the version's queue.
func (v *Version) CountRefusal(why error) { v.stats.answered(time.Now(), sched.Outcome{}, why) }

// Totals returns the version's counts.
func (v *Version) Totals() Totals {
	pending := v.scheduler.Pending()
	v.stats.mu.Lock()
	defer v.stats.mu.Unlock()
	t := v.stats.totals
	t.Name, t.Version, t.Bytes, t.Pending, t.Batches = v.Model.Name, v.Model.Version, v.Bytes, pending, maps.Clone(t.Batches)
	return t
}

// Totals returns the counts of every version that is served, by name and then by version.
func (r *Repository) Totals() []Totals {
	r.mu.RLock()
	defer r.mu.RUnlock()
	var all []Totals
	for _, e := range r.entries {
		for _, v := range e.versions {
			all = append(all, v.Totals())
		}
	}
	slices.SortStableFunc(all, func(x, y Totals) int { return cmp.Compare(x.Name, y.Name) })
	return all
}
