package sched

import (
	"context"
	"slices"

	"github.com/tensord/tensord/internal/sched/axes"
)

// provedLengths holds the lengths at which a variant may stand in for its model, for requests of some number of rows.
//
// A length between two proved ones needs no proof of its own, unless the model decides something there.
type provedLengths struct {
	// proved rises.
	proved  []int
	refused map[int]bool
	// even says that turns has all the lengths at which the model decides something.
	even  bool
	turns []float64
}

// verdict reports whether a length is proved, if that is known.
func (p *provedLengths) verdict(length int) (proved, known bool) {
	if p == nil || p.refused[length] {
		return false, p != nil
	}
	at, found := slices.BinarySearch(p.proved, length)
	if found {
		return true, true
	}
	if !p.even || at == 0 || at == len(p.proved) {
		return false, false
	}
	between := func(turn float64) bool { return turn >= float64(p.proved[at-1]) && turn <= float64(p.proved[at]) }
	proved = !slices.ContainsFunc(p.turns, between)
	return proved, proved
}

// takes reports whether each of a job's rows is proved to get its lone answer.
func (v *variant) takes(j *job) bool {
	if j.Lengths == nil {
		return v.takesLength(j.ctx, j.Rows, j.length)
	}
	return len(j.Lengths) == j.Rows && !slices.ContainsFunc(j.Lengths, func(length int) bool {
		return length > j.length || !v.takesLength(j.ctx, 1, length)
	})
}

func (v *variant) verdict(rows, length int) (proved, known bool) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.lengths[rows].verdict(length)
}

func (v *variant) takesLength(ctx context.Context, rows, length int) bool {
	if length < 2 { // a single token leaves no axis to follow
		return false
	}
	proved, known := v.verdict(rows, length)
	if known {
		return proved
	}
	err := v.prove(ctx, func(ctx context.Context) {
		if v.lengths[rows] == nil {
			v.startLengths(ctx, rows)
		}
		proved = ctx.Err() == nil && v.proveLength(ctx, rows, length)
	})
	return proved && err == nil
}

// startLengths finds where a model decides by the length, and proves the ends of the usual range.
func (v *variant) startLengths(ctx context.Context, rows int) {
	p := &provedLengths{even: true}
	lengths := [3]int{v.text.Length, v.text.Length - 1, v.text.Length - 4}
	var decisions [3]axes.Decisions
	for i, length := range lengths {
		_, err := v.trace(ctx, rows, length, &decisions[i])
		p.even = p.even && err == nil
	}
	if ctx.Err() != nil {
		return
	}
	if p.even {
		p.turns, p.even = axes.Turns(lengths, decisions)
	}
	v.mu.Lock()
	remember(&v.lengths, rows, p)
	v.mu.Unlock()
	if !p.even || rows > 1 {
		return
	}
	v.proveLength(ctx, rows, 3)
	for longest := 512; longest > v.text.Length && !v.proveLength(ctx, rows, longest); {
		longest /= 2
	}
}

func (v *variant) proveLength(ctx context.Context, rows, length int) bool {
	proved, known := v.verdict(rows, length)
	if known {
		return proved
	}
	err := v.compareLength(ctx, rows, length)
	v.mu.Lock()
	defer v.mu.Unlock()
	switch p := v.lengths[rows]; {
	case ctx.Err() != nil:
	case err != nil:
		remember(&p.refused, length, true)
	default:
		at, _ := slices.BinarySearch(p.proved, length)
		p.proved = slices.Insert(p.proved, at, length)
	}
	return err == nil
}
