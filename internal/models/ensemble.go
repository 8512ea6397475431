package models

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/models/config"
)

// buildEnsemble turns an ensemble into model steps, which the engine compiles as
// one graph. It also returns the defaults that all its members share, if they do.
func (r *Repository) buildEnsemble(c *config.Model) (*engine.Model, Defaults, error) {
	model, made := &engine.Model{}, map[string]bool{}
	for _, in := range c.Inputs {
		if in.Optional || in.DataType == 0 {
			return nil, Defaults{}, fmt.Errorf("the ensemble's input %.100q needs a data_type, and cannot be optional", in.Name)
		}
		model.Inputs, made[in.Name] = append(model.Inputs, engine.Port{Name: in.Name, DType: in.DataType.DType(), AnyRank: true}), true
	}
	var shared []Defaults
	for pending := slices.Clone(c.Ensemble.Steps); len(pending) > 0; {
		next := slices.IndexFunc(pending, func(s config.EnsembleStep) bool { return firstMissing(s, made) == "" })
		if next < 0 {
			return nil, Defaults{}, fmt.Errorf("the step of %.200q reads %.100q, which is no input and which no step before it can make",
				pending[0].ModelName, firstMissing(pending[0], made))
		}
		step, defaults, err := r.ensembleStep(pending[next], c.MaxBatch(), made)
		if err != nil {
			return nil, Defaults{}, fmt.Errorf("the step of %.200q: %w", pending[next].ModelName, err)
		}
		model.Steps, shared = append(model.Steps, step), append(shared, defaults)
		pending = slices.Delete(pending, next, next+1)
	}
	for _, out := range c.Outputs {
		if !made[out.Name] {
			return nil, Defaults{}, fmt.Errorf("no step makes the output %.100q", out.Name)
		}
		model.Outputs = append(model.Outputs, engine.Port{Name: out.Name, AnyRank: true})
	}
	if len(model.Outputs) == 0 {
		return nil, Defaults{}, errors.New("an ensemble lists its outputs")
	}
	if shared = slices.Compact(shared); len(shared) > 1 {
		return model, Defaults{}, nil
	}
	return model, shared[0], nil
}

func firstMissing(s config.EnsembleStep, made map[string]bool) string {
	for _, name := range slices.Sorted(maps.Values(s.InputMap)) {
		if !made[name] {
			return name
		}
	}
	return ""
}

// ensembleStep names every port of the member, since the engine would take one that is left out by its own name.
func (r *Repository) ensembleStep(s config.EnsembleStep, maxBatch int, made map[string]bool) (engine.Step, Defaults, error) {
	step := engine.Step{Model: s.ModelName, Feed: map[string]engine.Operand{}, Take: map[string]string{}}
	if s.ModelVersion > 0 {
		step.Version = strconv.Itoa(s.ModelVersion)
	}
	member, err := r.Open(step.Model, step.Version)
	if err != nil {
		return step, Defaults{}, err
	}
	defer member.Release()
	if member.maxRows > 0 && member.maxRows < maxBatch {
		return step, Defaults{}, fmt.Errorf("its max_batch_size of %d is below the ensemble's %d", member.maxRows, maxBatch)
	}
	for _, port := range member.Model.Inputs {
		step.Feed[port.Name] = (engine.Operand{Name: s.InputMap[port.Name]})
		if s.InputMap[port.Name] == "" && !port.Optional {
			return step, Defaults{}, fmt.Errorf("input_map lacks the input %.100q", port.Name)
		}
	}
	for _, port := range member.Model.Outputs {
		name := s.OutputMap[port.Name]
		if made[name] {
			return step, Defaults{}, fmt.Errorf("%.100q is made twice", name)
		}
		for n := len(made); name == "" || made[name]; n++ {
			name = fmt.Sprintf("unused output %d", n)
		}
		step.Take[port.Name], made[name] = name, true
	}
	for name := range s.InputMap {
		if _, ok := step.Feed[name]; !ok {
			return step, Defaults{}, fmt.Errorf("the model has no input %.100q", name)
		}
	}
	for name := range s.OutputMap {
		if _, ok := step.Take[name]; !ok {
			return step, Defaults{}, fmt.Errorf("the model has no output %.100q", name)
		}
	}
	return step, member.Defaults, nil
}
