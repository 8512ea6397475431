package generate_test

import (
	"context"
	"math"
	"slices"
	"testing"

	"github.com/tensord/tensord/internal/decoder"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/generate"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// constant is a decoder that gives the same logits at every position.
func constant(logits ...float32) *decoder.Model {
	return &decoder.Model{
		Vocabulary: len(logits), Context: 1024, Layers: []decoder.Layer{{Heads: 1, Size: 8}},
		Logits: func(_ context.Context, b *ir.Builder, step *decoder.Step) *ir.Value {
			zeros := b.Full(tensor.Float32, tensor.Shape{step.Tokens.Shape[0], 1, 8}, 0)
			attended := b.Reduce(ir.Sum, step.Attend(b, 0, zeros, zeros, zeros, ir.PagedAttr{Scale: 1}), []int{2}, false)
			return b.Add(b.Gather(attended, step.Last, 0), b.Const(tensor.Of(tensor.Shape{len(logits)}, logits...)))
		},
	}
}

func TestSampledFrequenciesFitTheirDistribution(t *testing.T) {
	shares := []float64{0.05, 0.4, 0.1, 0.25, 0.02, 0.18}
	var logits []float32
	for _, share := range shares {
		logits = append(logits, float32(math.Log(share)+3))
	}
	r := newRig(t, constant(logits...), generate.Config{})
	for name, c := range map[string]struct {
		generate.Sampling
		weights []float64
	}{
		"as it is":       {generate.Sampling{Temperature: 1}, shares},
		"colder":         {generate.Sampling{Temperature: 0.5}, []float64{25, 1600, 100, 625, 4, 324}},
		"top_k":          {generate.Sampling{Temperature: 1, TopK: 4}, []float64{0, 40, 10, 25, 0, 18}},
		"top_p":          {generate.Sampling{Temperature: 1, TopP: 0.7}, []float64{0, 40, 0, 25, 0, 18}},
		"top_p of top_k": {generate.Sampling{Temperature: 1, TopK: 3, TopP: 0.7}, []float64{0, 40, 0, 25, 0, 0}},
		"biased":         {generate.Sampling{Temperature: 1, LogitBias: map[int32]float64{1: -100, 4: math.Log(10)}}, []float64{5, 0, 10, 25, 20, 18}},
	} {
		// Both the draws of one seed and the first draws of neighbouring seeds must look random.
		for _, streams := range []int{32, 2000} {
			const draws = 4000
			requests := make([]generate.Request, streams)
			for i := range requests {
				requests[i] = generate.Request{Prompt: []int32{0}, MaxTokens: draws / streams, Sampling: c.Sampling}
				requests[i].Seed = uint64(i)
			}
			counts, total, chiSquared := make([]float64, len(shares)), 0.0, 0.0
			for _, token := range slices.Concat(r.together(requests)...) {
				counts[token.ID]++
			}
			for _, weight := range c.weights {
				total += weight
			}
			for i, weight := range c.weights {
				expected := draws * weight / total
				chiSquared += (counts[i] - expected) * (counts[i] - expected) / max(expected, 1e-9)
			}
			if chiSquared > 20.5 { // one chance in 1,000, with 5 degrees of freedom
				t.Errorf("%s, in %d streams: the counts %v do not fit %v", name, streams, counts, c.weights)
			}
		}
	}
}

func TestPenalties(t *testing.T) {
	for name, c := range map[string]struct {
		generate.Sampling
		logits []float32
		want   []int32
	}{
		"none":                 {generate.Sampling{}, []float32{4, 3, 1.5}, []int32{0, 0, 0, 0, 0, 0}},
		"presence":             {generate.Sampling{PresencePenalty: 2}, []float32{4, 3, 1.5}, []int32{0, 1, 0, 0, 0, 0}},
		"frequency":            {generate.Sampling{FrequencyPenalty: 0.8}, []float32{4, 3, 1.5}, []int32{0, 0, 1, 0, 1, 0, 2}},
		"repetition":           {generate.Sampling{RepetitionPenalty: 3}, []float32{4, 3, 1.5}, []int32{1, 2, 0, 0}},
		"repetition, negative": {generate.Sampling{RepetitionPenalty: 3}, []float32{-1, -2, -3.5}, []int32{1, 0, 0}},
		"a bias is no repeat":  {generate.Sampling{RepetitionPenalty: 3, LogitBias: map[int32]float64{2: 2}}, []float32{4, 3, 1.5}, []int32{2, 1, 2}},
	} {
		r := newRig(t, constant(c.logits...), generate.Config{})
		if got := ids(r.run(generate.Request{Prompt: []int32{0}, MaxTokens: len(c.want), Sampling: c.Sampling})); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestLogitsThatOverflowEndTheStream(t *testing.T) {
	for _, spoiled := range []float64{math.NaN(), math.Inf(1)} {
		r := newRig(t, constant(1, float32(spoiled), 2), generate.Config{})
		for _, sampling := range []generate.Sampling{{}, {Temperature: 1}, {PresencePenalty: 1}} {
			tokens, err := readAll(r.start(generate.Request{Prompt: []int32{0}, Sampling: sampling}))
			if len(tokens) > 0 || fault.CodeOf(err) != fault.InvalidModel {
				t.Errorf("%v with %+v: got %v and %v", spoiled, sampling, tokens, err)
			}
		}
	}
}

func TestLogprobsAreTheModelsOwn(t *testing.T) {
	shares := []float64{0.1, 0.6, 0.3}
	r := newRig(t, constant(0, float32(math.Log(6)), float32(math.Log(3))), generate.Config{})
	forced := generate.Sampling{Temperature: 0.2, LogitBias: map[int32]float64{0: 100}}
	token := r.run(generate.Request{Prompt: []int32{0}, MaxTokens: 1, TopLogprobs: 5, Sampling: forced})[0]
	var order []int32
	for _, c := range append(token.Top, generate.Candidate{ID: token.ID, Logprob: token.Logprob}) {
		order = append(order, c.ID)
		if math.Abs(float64(c.Logprob)-math.Log(shares[c.ID])) > 1e-6 {
			t.Errorf("token %d has %v, want the logarithm of %v", c.ID, c.Logprob, shares[c.ID])
		}
	}
	if !slices.Equal(order, []int32{1, 2, 0, 0}) {
		t.Errorf("got %+v", token)
	}
}
