package sched

import (
	"slices"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/store"
)

// A request that stores shares a run without locking its names. It reads its inputs before it
// waits, and stores only if what it both reads and replaces is still the same. Else it runs again, alone.

// holdStored turns the job's stored inputs into held ones, and the outputs that it stores into outputs that it holds.
func (b *streamBatcher) holdStored(j *job) bool {
	sj := j.stream
	if len(j.Store) > 0 {
		sj.Fetch = append([]string{}, j.Fetch...)
		for _, port := range j.Model.Outputs {
			if name, stored := j.Store[port.Name]; stored {
				sj.Hold, sj.stores = append(sj.Hold, port.Name), append(sj.stores, name)
			} else if j.Fetch == nil {
				sj.Fetch = append(sj.Fetch, port.Name)
			}
		}
	}
	if len(sj.stores) != len(j.Store) || len(j.Store) == 0 && j.Keep != (store.Keep{}) {
		return false
	}
	var names []string
	for _, in := range j.Inputs {
		if in.Tensor == nil && in.Held == nil {
			names = append(names, in.Operand.Name)
		}
	}
	if len(names) == 0 {
		return true
	}
	read, err := b.config.Engine.Store().Snapshot(j.Session, names)
	if err != nil {
		return false
	}
	sj.read, sj.Inputs = read, slices.Clone(j.Inputs)
	for i, in := range sj.Inputs {
		if in.Tensor == nil && in.Held == nil {
			sj.Inputs[i].Operand, read = engine.Operand{Held: read[0]}, read[1:]
		}
	}
	return !slices.ContainsFunc(sj.read, func(t *store.Tensor) bool { return t.Buffer == nil || t.Layout.IsPaged() }) // a batch copies rows
}

// commit stores a job's part of a batch. It reports false, and has stored nothing, if the job must run alone.
func (s *Scheduler) commit(j *job) bool {
	sj, held := j.stream, j.Result.Held
	defer release(held)
	j.Result.Held = nil
	intent := store.Intent{Session: j.Session, Names: sj.stores, Keep: j.Keep, Conditions: map[string]store.Condition{}}
	for _, t := range sj.read {
		if slices.Contains(sj.stores, t.Name) {
			intent.Conditions[t.Name] = store.IfVersion(t.Version)
		}
	}
	writer, err := s.config.Engine.Store().Begin(j.ctx, intent)
	if err != nil {
		return false
	}
	defer writer.End()
	contents := make([]store.Content, len(held))
	for i, t := range held {
		if old, replaced := writer.Replaces(sj.stores[i]); replaced && old.DType != t.DType {
			return false
		}
		contents[i] = store.Content{DType: t.DType, Shape: t.Shape, Backend: t.Backend, Buffer: t.Buffer}
	}
	j.Result.Stored, err = writer.Commit(j.ctx, contents)
	return err == nil
}
