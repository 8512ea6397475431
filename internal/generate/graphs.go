package generate

import (
	"context"
	"fmt"

	"github.com/tensord/tensord/internal/decoder"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// The names of outputs.
const (
	outTokens      = "drawn"
	outLogits      = "logits"
	outLogprobs    = "logprobs"
	outTopTokens   = "top_tokens"
	outTopLogprobs = "top_logprobs"
)

func variant(owner *engine.Model, outputs ...string) *engine.Model {
	m := &engine.Model{Name: owner.Name, Version: owner.Version, Owner: owner}
	for _, name := range outputs {
		m.Outputs = append(m.Outputs, ir.Port{Name: name})
	}
	return m
}

// noToken is drawn from logits that have overflowed.
const noToken = -1

// checked replaces the tokens whose logit is not finite. Sample picks such a one if there is a NaN or an overflow.
func checked(b *ir.Builder, drawn, logits *ir.Value) *ir.Value {
	own := b.Squeeze(b.GatherElements(logits, b.Unsqueeze(drawn, 1), 1), 1)
	return b.Where(b.IsNaN(b.Sub(own, own)), b.Int(drawn.DType, noToken), drawn)
}

// stepModel returns the graph of a step. Its caches have the dtype that they are given in.
func stepModel(owner *engine.Model, model *decoder.Model) *engine.Model {
	m := variant(owner, outTokens, outLogits)
	for i, in := range (shape{}).inputs() {
		m.Inputs = append(m.Inputs, ir.Port{Name: hostInputNames[i], DType: in.DType, AnyRank: true})
	}
	for layer := range model.Layers {
		m.Inputs = append(m.Inputs, ir.Port{Name: fmt.Sprint("cache.", layer), AnyRank: true})
	}
	m.Trace = func(ctx context.Context, b *ir.Builder, in []*ir.Value) []*ir.Value {
		streams := in[inLengths].Shape[0]
		logits := model.Logits(ctx, b, &decoder.Step{
			Tokens: in[inTokens], Positions: in[inPositions], Last: b.Sub(b.Slice(in[inStarts], 0, 1, streams, 1), b.Int(tensor.Int32, 1)),
			Caches: in[hostInputs:], Slots: in[inSlots], Table: in[inTable], Starts: in[inStarts], Lengths: in[inLengths],
		})
		if !logits.Shape.Equal(tensor.Shape{streams, model.Vocabulary}) {
			ir.Failf("a step of %d streams gives logits of the shape %v, for a vocabulary of %d", streams, logits.Shape, model.Vocabulary)
		}
		b.Origin = ir.Origin{Name: "sample"}
		return []*ir.Value{checked(b, b.Sample(logits, in[inSettings]), logits), b.Cast(logits, tensor.Float32)}
	}
	return m
}

// detailModel returns the graph that draws after it has changed some logits, and gives probabilities.
// A change has a row-major place in the logits, a repetition penalty and a shift.
func detailModel(owner *engine.Model) *engine.Model {
	m := variant(owner, outTokens, outLogprobs, outTopTokens, outTopLogprobs)
	for _, name := range detailInputNames {
		m.Inputs = append(m.Inputs, ir.Port{Name: name, AnyRank: true})
	}
	m.Trace = func(_ context.Context, b *ir.Builder, in []*ir.Value) []*ir.Value {
		logits, settings, places, penalties, shifts := in[0], in[1], in[2], in[3], in[4]
		changed := b.Reshape(logits, tensor.Shape{-1})
		x := b.Gather(changed, places, 0)
		x = b.Where(b.Less(x, b.Scalar(x.DType, 0)), b.Mul(x, penalties), b.Div(x, penalties))
		changed = b.Reshape(b.Scatter(changed, places, b.Add(x, shifts), 0, ir.Replace), logits.Shape)
		drawn, logprobs := b.Sample(changed, settings), b.LogSoftmax(logits, 1)
		top := b.ArgSort(logits, 1, min(MaxTopLogprobs, logits.Shape[1]), true)
		return []*ir.Value{checked(b, drawn, logits), b.GatherElements(logprobs, b.Unsqueeze(drawn, 1), 1), top, b.GatherElements(logprobs, top, 1)}
	}
	return m
}

var detailInputNames = [...]string{"logits", "settings", "places", "penalties", "shifts"}
