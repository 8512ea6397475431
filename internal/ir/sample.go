package ir

import (
	"math"
	"slices"

	"github.com/tensord/tensord/tensor"
)

// The columns of Sample's settings. A token's weight is e^((logit - largest) / temperature). Equal logits
// are kept or dropped together. A row whose largest logit is not finite, or that has a NaN, gives its ArgMax.
const (
	// SampleTemperature gives the ArgMax unless it is above 0.
	SampleTemperature = iota
	// SampleTopK, if it is 1 or more, keeps the tokens that fewer than so many exceed.
	SampleTopK
	// SampleTopP, if it is below 1, keeps of those the largest, and each that less than this share of their weight exceeds.
	SampleTopP
	// SampleUniform is in [0, 1). It picks the first kept token, by position, at which the running sum of
	// weights exceeds this share of them all. Where rounding leaves none, the result is the ArgMax.
	SampleUniform
	// SampleSettings is the number of columns.
	SampleSettings
)

// Sample returns the primitive of that name.
func (b *Builder) Sample(logits, settings *Value) *Value {
	return b.derive(Sample, nil, b.Cast(logits, tensor.Float32), settings)
}

func inferSample(logits, settings *Value) tensor.Shape {
	if logits.Rank() != 2 || logits.Shape[1] == 0 || sameDType(logits, settings) != tensor.Float32 ||
		!settings.Shape.Equal(tensor.Shape{logits.Shape[0], SampleSettings}) {
		Failf("cannot sample from %v%v with settings %v", logits.DType, logits.Shape, settings.Shape)
	}
	return logits.Shape[:1:1]
}

func (b *Builder) decomposeSample(logits, settings *Value) *Value {
	count, along := logits.Shape[1], []int{1}
	setting := func(column int) *Value { return b.Slice(settings, 1, column, 1, 1) }
	zero, one := b.Scalar(tensor.Float32, 0), b.Scalar(tensor.Float32, 1)
	largest := b.Reduce(Largest, logits, along, true)
	weights := func(x, least *Value) *Value {
		return b.Where(b.LessEqual(least, x), b.Apply(Exp, b.Div(b.Sub(x, largest), setting(SampleTemperature))), zero)
	}
	running := func(weights *Value) (sums, total *Value) {
		sums = b.Scan(Sum, weights, 1)
		return sums, b.Slice(sums, 1, count-1, 1, 1)
	}
	sorted := b.GatherElements(logits, b.ArgSort(logits, 1, count, true), 1)
	leastOf := func(kept *Value) *Value { return b.Reduce(Smallest, b.Where(kept, sorted, largest), along, true) }

	topK, topP := setting(SampleTopK), setting(SampleTopP)
	least := leastOf(b.Or(b.Not(b.LessEqual(one, topK)), b.Less(b.Cast(b.Iota(count), tensor.Float32), topK)))
	sums, total := running(weights(sorted, least))
	above := b.Pad(b.Slice(sums, 1, 0, count-1, 1), []int{0, 1}, []int{0, 0}, zero)
	least = b.Max(least, leastOf(b.Or(b.Not(b.Less(topP, one)), b.Less(above, b.Mul(topP, total)))))

	kept := weights(logits, least)
	sums, total = running(kept)
	passed := b.And(b.Less(b.Mul(setting(SampleUniform), total), sums), b.Less(zero, kept))
	draws := b.And(b.Less(zero, setting(SampleTemperature)), b.Reduce(Largest, passed, along, true))
	drawn := b.Reduce(ArgMax, b.Cast(passed, tensor.Float32), along, false)
	return b.Where(b.Squeeze(draws, 1), drawn, b.Reduce(ArgMax, logits, along, false))
}

func evalSample(v *Value, logits, settings *tensor.Tensor) *tensor.Tensor {
	var picked []int64
	for row := range slices.Chunk(widened[float64](logits), logits.Shape[1]) {
		picked = append(picked, int64(sampleRow(row, widened[float64](settings)[len(picked)*SampleSettings:])))
	}
	return narrowed(v.DType, v.Shape, picked)
}

func sampleRow(logits, settings []float64) int {
	largest := slices.Max(logits)
	greedy := slices.IndexFunc(logits, func(x float64) bool { return x == largest || math.IsNaN(x) })
	if math.IsNaN(largest-largest) || !(settings[SampleTemperature] > 0) {
		return greedy
	}
	falling := slices.Sorted(slices.Values(logits))
	slices.Reverse(falling)
	least := math.Inf(-1)
	weight := func(x float64) float64 {
		if x < least {
			return 0
		}
		return math.Exp((x - largest) / settings[SampleTemperature])
	}
	total := func() (sum float64) {
		for _, x := range logits {
			sum += weight(x)
		}
		return sum
	}
	// reaching returns the place at which the running sum of the weights has become enough, or -1.
	reaching := func(row []float64, enough func(sum float64) bool) int {
		sum := 0.0
		return slices.IndexFunc(row, func(x float64) bool {
			sum += weight(x)
			return weight(x) > 0 && enough(sum)
		})
	}
	if k := settings[SampleTopK]; k >= 1 {
		least = falling[int(min(math.Ceil(k), float64(len(falling))))-1]
	}
	share := settings[SampleTopP] * total()
	if last := reaching(falling, func(sum float64) bool { return sum >= share }); last >= 0 && settings[SampleTopP] < 1 {
		least = falling[last]
	}
	share = settings[SampleUniform] * total()
	if drawn := reaching(logits, func(sum float64) bool { return sum > share }); drawn >= 0 {
		return drawn
	}
	return greedy
}
