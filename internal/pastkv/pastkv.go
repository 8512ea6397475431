// Package pastkv turns a decoder that takes its past keys and values as inputs, and gives
// the present ones as outputs, into a step over a paged cache, whose lengths are data.
//
// The step is the model's graph for texts without a past, rebuilt with positions as an input. That
// it also is the model with a past is proved, by comparing it with the model's graphs at other lengths.
package pastkv

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tensord/tensord/internal/decoder"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/sched/axes"
	"github.com/tensord/tensord/tensor"
)

// Decoder is a model with what is proved of it. It never changes.
type Decoder struct {
	model *engine.Model
	// roles has one for each of the model's inputs.
	roles  []role
	layers []layer
	// results are the places of the outputs that are no cache, and hasTokens says whether each has an entry for every token.
	results   []int
	hasTokens []bool
	// text computes the results from the tokens alone.
	text axes.Text
	// headSize stands for the last size of a cache where the model leaves that open.
	headSize int
	// context is the most tokens, past and new, for which the step is proved.
	context int
}

// layer is an attention with its cache. Keys come first, and then values.
type layer struct {
	decoder.Layer
	attr ir.PagedAttr
	// past and present are places among the model's inputs and outputs.
	past, present [2]int
}

// Prove returns a model's decoder, or says why there is none.
func Prove(ctx context.Context, m *engine.Model) (d *Decoder, err error) {
	d = &Decoder{model: m}
	d.roles, err = rolesOf(m)
	if err != nil {
		return nil, err
	}
	for _, stage := range []func(context.Context) error{d.findLayers, d.traceText, d.proveContext} {
		if err := stage(ctx); err != nil {
			return nil, err
		}
	}
	return d, nil
}

// build returns the results of a step.
func (d *Decoder) build(b *ir.Builder, step *decoder.Step) []*ir.Value {
	byToken := func(x *ir.Value) *ir.Value { return b.Transpose(b.Squeeze(x, 0), 1, 0, 2) }
	return d.buildWith(b, step.Tokens, axes.Step{Positions: step.Positions, Starts: step.Starts, Attend: func(i int, q, k, v *ir.Value) *ir.Value {
		return b.Unsqueeze(step.Attend(b, i, byToken(q), byToken(k), byToken(v), d.layers[i].attr), 0)
	}}).Outputs
}

func (d *Decoder) buildWith(b *ir.Builder, tokens *ir.Value, step axes.Step) axes.Joined {
	return d.text.BuildStep(b, step, []*ir.Value{b.Cast(tokens, d.model.Inputs[slices.Index(d.roles, tokenIDs)].DType)})
}

// Generation returns the model as the token loop takes it.
func (d *Decoder) Generation() (*decoder.Model, error) {
	at := slices.IndexFunc(d.results, func(place int) bool { return d.model.Outputs[place].Name == "logits" })
	if at < 0 {
		return nil, errors.New(`it has no output named "logits"`)
	}
	traced := d.text.Graph.Outputs[at]
	vocabulary, perRow := traced.Shape[traced.Rank()-1], 1
	if d.hasTokens[at] {
		perRow = d.text.Length
	}
	if !traced.DType.IsFloat() || traced.Elements() != d.text.Rows*perRow*vocabulary {
		return nil, fmt.Errorf("its logits are %v%v for %d texts of %d tokens", traced.DType, traced.Shape, d.text.Rows, d.text.Length)
	}
	m := &decoder.Model{Vocabulary: vocabulary, Context: d.context}
	for _, l := range d.layers {
		m.Layers = append(m.Layers, l.Layer)
	}
	m.Logits = func(_ context.Context, b *ir.Builder, step *decoder.Step) *ir.Value {
		logits := b.Reshape(d.build(b, step)[at], tensor.Shape{-1, vocabulary})
		if d.hasTokens[at] {
			logits = pickRows(b, logits, step.Last)
		}
		return b.Cast(logits, tensor.Float32)
	}
	return m, nil
}

// pickRows is a gather from a matrix. It picks before the product that makes the matrix, which for logits is the largest of a step.
func pickRows(b *ir.Builder, x, rows *ir.Value) *ir.Value {
	count, width := rows.Elements(), x.Shape[1]
	made := x
	if x.IsReshape() && x.Args[0].Rank() > 0 && x.Args[0].Shape[x.Args[0].Rank()-1] == width {
		made = x.Args[0]
	}
	pick := func(arg *ir.Value) *ir.Value { return pickRows(b, b.Reshape(arg, tensor.Shape{x.Shape[0], -1}), rows) }
	switch _, l := x.Source(); {
	case l.Strides[0] == 0:
		return b.Broadcast(b.Slice(x, 0, 0, 1, 1), tensor.Shape{count, width})
	case made.Op == ir.MatMul && made.Args[1].Elements() == made.Args[0].Shape[made.Rank()-1]*width:
		b.Origin = made.Origin
		return b.MatMul(b.Gather(b.Reshape(made.Args[0], tensor.Shape{x.Shape[0], -1}), rows, 0), b.Reshape(made.Args[1], tensor.Shape{-1, width}))
	case made.Op.IsElementwise():
		return b.Like(&ir.Value{Op: made.Op, DType: made.DType, Shape: tensor.Shape{count, width}, Attr: made.Attr}, ir.Map(made.Args, pick)...)
	}
	return b.Gather(x, rows, 0)
}
