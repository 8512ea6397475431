package engine

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/tensor"
)

const (
	// gpuLanes is the number of runs that a GPU works on at once.
	gpuLanes = 4
	// hotDemand is the demand, in requests over about three seconds, from which a model is worth a copy on an idle GPU.
	hotDemand = 16
)

// confine keeps those of the usable GPUs that each of a job's models may be placed on.
func confine(models []*Model, gpus []*device, requested string) ([]*device, reason) {
	for _, m := range models {
		if m.GPUs == nil || requested != auto && requested != anyGPU {
			continue
		}
		gpus = slices.DeleteFunc(slices.Clone(gpus), func(d *device) bool { return !slices.Contains(m.GPUs, d.id) })
		if len(gpus) == 0 {
			return nil, reasonf(fault.NoDevice, "model %q is confined to %.200s, and none of them is usable for this run", m.Name, strings.Join(m.GPUs, ", "))
		}
	}
	return gpus, reason{}
}

// chooseGPU prefers the GPU with most of the stored inputs. Operators that store keep
// to the first, so that later runs find their tensors together. Other work goes to the least busy.
func (j *job) chooseGPU(gpus []*device) *device {
	if len(gpus) == 1 {
		return gpus[0]
	}
	if richest := slices.MaxFunc(gpus, func(a, b *device) int { return j.storedOn(a) - j.storedOn(b) }); j.storedOn(richest) > 0 {
		return richest
	}
	switch {
	case len(j.script.Models) > 0:
		return chooseForModels(j.script.Models, gpus)
	case j.script.Writes():
		return gpus[0]
	}
	return slices.MinFunc(gpus, func(a, b *device) int { return cmp.Compare(a.load.Load(), b.load.Load()) })
}

// candidate is a GPU at the moment of a choice.
type candidate struct {
	*device
	busy, free int
}

// chooseForModels prefers a GPU that has the models' weights. They spread to another when all lanes of those are
// taken and the other is less busy, or when they are hot and the other is idle and has room without evicting.
func chooseForModels(models []*Model, gpus []*device) *device {
	var with, without []candidate
	size, demand := 0, 0.0
	for _, d := range gpus {
		used, _, limit := d.Memory().Usage()
		c, presence := candidate{d, int(d.load.Load()), limit - used}, d.resident.Presence(models)
		size, demand = max(size, presence.Bytes), max(demand, presence.Demand)
		if presence.Bytes > 0 || presence.Coming {
			with = append(with, c)
		} else {
			without = append(without, c)
		}
	}
	leastBusy := func(a, b candidate) int { return cmp.Compare(a.busy, b.busy) }
	if len(without) == 0 {
		return slices.MinFunc(with, leastBusy).device
	}
	other := slices.MinFunc(without, func(a, b candidate) int { return cmp.Or(leastBusy(a, b), cmp.Compare(b.free, a.free)) })
	if len(with) == 0 {
		return other.device
	}
	home := slices.MinFunc(with, leastBusy)
	crowded := home.busy >= gpuLanes && other.busy < gpuLanes && size > 0
	hot := demand >= hotDemand && home.busy > 0 && other.busy == 0 && other.free > size
	if crowded || hot {
		return other.device
	}
	return home.device
}

func (j *job) storedOn(d *device) (bytes int) {
	for _, t := range j.stored {
		if t.Device == d.id && t.DType != tensor.String { // strings never move
			bytes += t.Bytes
		}
	}
	return bytes
}
