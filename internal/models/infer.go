package models

import (
	"cmp"
	"context"
	"time"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/sched"
)

// Request is one inference. It has the options that Version.Options returns, and needs no Model.
type Request = sched.Request

func (v *Version) newScheduler() *sched.Scheduler {
	return sched.New(sched.Config{
		Engine: v.engine(), Model: v.Model, Settings: &v.Config, HasRows: v.hasRows, Devices: len(v.devices()),
		Unbatched: v.unbatched, State: v.stateful.describe(v.repository.MaxSequences),
		MaxTokens:  v.repository.batchTokens(),
		Generation: v.membersGeneration, Hub: v.repository.Hub, Log: v.repository.Log,
		Ran: func(rows int, took sched.Phases) {
			v.stats.ran(rows, took) // a reload hands the old counts over later
			v.repository.eachMember(v.Model.Steps, func(s *Stats) { s.ran(rows, took) })
		},
	})
}

// Infer answers a request, in a batch with others where that is proved to give
// the same answer. As with the engine, the result is never nil.
func (v *Version) Infer(ctx context.Context, r *Request) (*engine.Result, error) {
	if v.bringsStrings(r) {
		return v.inferStrings(ctx, r)
	}
	arrived := time.Now()
	if v.stateful != nil {
		if err := v.stateful.prepare(r); err != nil {
			v.CountRefusal(err)
			return &engine.Result{}, err
		}
	}
	v.sortInputs(r.Inputs)
	if v.stepper != nil {
		v.stepper.Offer(&r.Inference)
	}
	outcome, err := v.scheduler.Infer(ctx, r)
	v.stats.answered(arrived, outcome, err)
	if err == nil {
		v.repository.eachMember(v.Model.Steps, func(s *Stats) { s.answered(arrived, outcome, nil) })
	}
	return outcome.Result, err
}

// AsBatch returns the run of a batch that holds only the texts of an inference.
func (v *Version) AsBatch(ctx context.Context, r *engine.Inference) (*engine.Inference, error) {
	return v.scheduler.AsBatch(ctx, r)
}

// Batching says how requests share runs. Its first call traces the model, at sizes that text and image models take.
func (v *Version) Batching(ctx context.Context) sched.Batching {
	var samples [][]engine.Input
	for _, size := range []int{32, 224, 16000} {
		if inputs, err := v.SampleInputs(nil, size); err == nil {
			samples = append(samples, inputs)
		}
	}
	return v.scheduler.Batching(ctx, samples)
}

// batchTokens returns the most tokens in a batch of texts. By default that is where a GPU is full even for
// small encoders. The CPU gains nothing from so many, and each request would wait for all of them.
func (r *Repository) batchTokens() int {
	const onGPU, onCPU = 8192, 2048
	if r.Engine.LeadsToGPU(engine.Placement{}) {
		return cmp.Or(r.MaxBatchTokens, onGPU)
	}
	return cmp.Or(r.MaxBatchTokens, onCPU)
}

// membersGeneration changes when a model that this one's steps may name does.
func (v *Version) membersGeneration() uint64 {
	if v.hasMembers() {
		return v.repository.generation.Load()
	}
	return 0
}
