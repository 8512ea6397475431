package models

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/sched"
)

// A saved graph or an ensemble calls its members by name, so a change of one can break it, or mend it.

func (v *Version) hasMembers() bool {
	return slices.ContainsFunc(v.Model.Steps, func(s engine.Step) bool { return s.Model != "" })
}

// eachMember calls count once for each version that steps call, at once or through others.
func (r *Repository) eachMember(steps []engine.Step, count func(*Stats)) {
	var seen []*Version
	var visit func([]engine.Step)
	visit = func(steps []engine.Step) {
		for _, step := range steps {
			if step.Model == "" {
				continue
			}
			v, err := r.Open(step.Model, step.Version)
			if err != nil {
				continue
			}
			if !slices.Contains(seen, v) {
				seen = append(seen, v)
				count(v.stats)
				visit(v.Model.Steps)
			}
			v.Release()
		}
	}
	visit(steps)
}

// CountRun counts a run that succeeded as one request of one row for each model that its steps call.
func (r *Repository) CountRun(steps []engine.Step, result *engine.Result) {
	outcome := sched.Outcome{Result: result, Rows: 1, Phases: sched.Phases{Input: result.Compile + result.Load, Infer: result.Run}}
	r.eachMember(steps, func(s *Stats) {
		s.ran(1, outcome.Phases)
		s.answered(result.Started, outcome, nil)
	})
}

// pathTo returns the served models through which steps come to call a name, ending with it, or nil. The caller holds changing.
func (r *Repository) pathTo(name string, steps []engine.Step, seen map[string]bool) []string {
	for _, step := range steps {
		if step.Model == name {
			return []string{name}
		}
		e := r.entries[step.Model]
		if e == nil || seen[step.Model] {
			continue
		}
		seen[step.Model] = true
		for _, v := range e.versions {
			if rest := r.pathTo(name, v.Model.Steps, seen); rest != nil {
				return append([]string{step.Model}, rest...)
			}
		}
	}
	return nil
}

// checkCycle refuses a model that would call itself once it is served.
func (r *Repository) checkCycle(m *engine.Model) error {
	if through := r.pathTo(m.Name, m.Steps, map[string]bool{}); through != nil {
		return fmt.Errorf("it runs itself, through %s", strings.Join(through, ", "))
	}
	return nil
}

// isMember reports whether an ensemble or a saved graph that is served uses a model.
func (r *Repository) isMember(name string) bool {
	for _, e := range r.entries {
		for _, v := range e.versions {
			if slices.ContainsFunc(v.Model.Steps, func(s engine.Step) bool { return s.Model == name }) {
				return true
			}
		}
	}
	return false
}

// workingCallers returns the names whose default version calls a model, and is ready.
func (r *Repository) workingCallers(name string) (callers []string) {
	for caller, e := range r.entries {
		if len(e.versions) == 0 {
			continue
		}
		v := e.versions[len(e.versions)-1]
		if v.hasMembers() && r.pathTo(name, v.Model.Steps, map[string]bool{}) != nil && v.CheckMembers() == nil {
			callers = append(callers, caller)
		}
	}
	slices.Sort(callers)
	return callers
}

// retryCallers loads the models again that failed for want of a fitting member.
func (r *Repository) retryCallers(ctx context.Context) {
	for _, name := range slices.Sorted(maps.Keys(r.entries)) {
		e := r.entries[name]
		if e == nil || len(e.versions) > 0 || e.lacks == "" {
			continue
		}
		if member := r.entries[e.lacks]; member != nil && len(member.versions) > 0 && r.loadKnown(context.WithoutCancel(ctx), name, "", nil) == nil {
			r.retryCallers(ctx) // it may be what another lacked
			return
		}
	}
}

// memberError is the failure of a load over one of its members.
type memberError struct {
	member string
	error
}

func (e memberError) Unwrap() error { return e.error }

// withMembers shows a model whose members are missing, or no longer fit it, as unavailable.
func (r *Repository) withMembers(s Status) Status {
	v, err := r.Open(s.Name, "")
	if err != nil {
		return s
	}
	defer v.Release()
	if !v.hasMembers() {
		return s
	}
	if err := v.CheckMembers(); err != nil {
		s.State, s.Reason = StateUnavailable, fmt.Sprintf("%.2000s", err)
	}
	return s
}
