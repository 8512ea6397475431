package engine

import "github.com/tensord/tensord/internal/ir"

// Residence is a version of a model on a device.
type Residence struct{ Model, Version, Device string }

// WeightBytes returns the size of the weights that each model's cached plans hold, in
// every form that they were cast or packed to. Weights that two models share count for both.
func (e *Engine) WeightBytes() map[Residence]int {
	type loaded struct {
		Residence
		*program
	}
	var programs []loaded
	e.cache.mu.Lock()
	for owner, p := range e.cache.pools {
		for key, entry := range p.programs.entries {
			if program := entry.Value.(*lruEntry[programKey, *program]).value; owner != nil && program.prepared.Load() != nil {
				programs = append(programs, loaded{Residence{owner.Name, owner.Version, key.device.id}, program})
			}
		}
	}
	e.cache.mu.Unlock()

	type copyOf struct {
		Residence
		ir.Key
	}
	sizes, counted := map[Residence]int{}, map[copyOf]bool{}
	for _, p := range programs {
		for _, weight := range p.compiled.Weights {
			if held := (copyOf{p.Residence, weight.Key}); !counted[held] {
				counted[held] = true
				sizes[p.Residence] += weight.Graph.Outputs[0].Bytes()
			}
		}
	}
	return sizes
}
