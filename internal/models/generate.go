package models

import (
	"time"

	"github.com/tensord/tensord/internal/completion"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/generate"
	"github.com/tensord/tensord/internal/sched"
)

// TokenObserver returns what is told the time to each of a version's tokens: from the one before, or for the first from its request's start.
type TokenObserver func(name, version string) func(first bool, took time.Duration)

// ObserveTokens sets the observer of the models that are loaded from now on.
func (r *Repository) ObserveTokens(observer TokenObserver) { r.tokenObserver.Store(&observer) }

// startGenerating gives a decoder its token loop, once its Model is complete.
func (v *Version) startGenerating() {
	r, c := v.repository, v.Task.Completer
	c.Generator = generate.New(r.Engine, v.Model, v.decoder, r.Pretrained.Generate)
	if observer := r.tokenObserver.Load(); observer != nil {
		c.OnToken = (*observer)(v.Model.Name, v.Model.Version)
	}
}

// CountGeneration counts a request of prompts that the version has answered, or failed to.
func (v *Version) CountGeneration(r *completion.Request, result *completion.Result, err error) {
	outcome := sched.Outcome{Result: &engine.Result{Report: result.Report}, Rows: r.Choices(), Phases: sched.Phases{Input: result.Compile + result.Load, Infer: result.Run}}
	if err == nil {
		v.stats.ran(outcome.Rows, outcome.Phases)
	}
	v.stats.answered(result.Started, outcome, err)
}

// Generating is the state of a version's token loops.
type Generating struct {
	Name, Version string
	completion.Stats
}

// Generating returns that of each version that is served, and generates.
func (r *Repository) Generating() (all []Generating) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, e := range r.entries {
		for _, v := range e.versions {
			if v.decoder != nil {
				all = append(all, Generating{v.Model.Name, v.Model.Version, v.Task.Completer.Stats()})
			}
		}
	}
	return all
}
