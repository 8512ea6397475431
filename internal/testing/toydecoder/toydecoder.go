// Package toydecoder is a decoder of two layers with past and present caches, spelled as exporters do, and a client that steps it.
package toydecoder

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// The sizes of the model.
const (
	Vocabulary    = 50
	Context       = 300
	Heads         = 2
	Size          = 16
	width, layers = Heads * Size, 2
)

// Quirks change the model. Each may be nil.
type Quirks struct {
	// Hidden changes the embeddings [batch, new, width].
	Hidden func(b *ir.Builder, x *ir.Value, past int) *ir.Value
	// Mask replaces the causal one. age is how far each key lies behind each query.
	Mask func(b *ir.Builder, age *ir.Value) *ir.Value
	// Present changes a cache on its way out.
	Present func(b *ir.Builder, joined *ir.Value) *ir.Value
}

// Allow returns the mask that hides the keys for which a condition does not hold.
func Allow(b *ir.Builder, condition *ir.Value) *ir.Value {
	return b.Where(condition, b.Scalar(tensor.Float32, 0), b.Scalar(tensor.Float32, -math.MaxFloat32))
}

// New returns the model. Its inputs are input_ids, attention_mask and past.N, and its outputs logits and present.N.
func New(quirks Quirks) *engine.Model {
	random := rand.New(rand.NewPCG(1, 2))
	weight := func(shape ...int) *ir.Constant {
		t := tensor.New(tensor.Float32, shape)
		for i := range t.Len() {
			t.SetFloat(i, random.NormFloat64()/4)
		}
		return ir.NewWeight(t)
	}
	tokens, positions, head := weight(Vocabulary, width), weight(Context, width), weight(width, Vocabulary)
	projections := [layers]*ir.Constant{weight(width, 3*width), weight(width, 3*width)}
	m := &engine.Model{Name: "toy", Outputs: []ir.Port{{Name: "logits"}}}
	for _, name := range []string{"input_ids", "attention_mask"} {
		m.Inputs = append(m.Inputs, ir.Port{Name: name, DType: tensor.Int64, Shape: tensor.Shape{-1, -1}})
	}
	for i := range 2 * layers {
		m.Inputs = append(m.Inputs, ir.Port{Name: fmt.Sprint("past.", i), DType: tensor.Float32, Shape: tensor.Shape{-1, Heads, -1, Size}})
		m.Outputs = append(m.Outputs, ir.Port{Name: fmt.Sprint("present.", i)})
	}
	m.Trace = func(_ context.Context, b *ir.Builder, in []*ir.Value) []*ir.Value {
		rows, fresh, past := in[0].Shape[0], in[0].Shape[1], in[2].Shape[2]
		places := b.Add(b.Iota(fresh), b.Int(tensor.Int64, int64(past)))
		x := b.Add(b.Gather(b.Weight(tokens), in[0], 0), b.Gather(b.Weight(positions), places, 0))
		if quirks.Hidden != nil {
			x = quirks.Hidden(b, x, past)
		}
		age := b.Sub(b.Unsqueeze(places, 1), b.Iota(past+fresh))
		mask := Allow(b, b.And(b.LessEqual(b.Int(tensor.Int64, 0), age), b.Unsqueeze(b.Cast(in[1], tensor.Bool), 1, 2)))
		if quirks.Mask != nil {
			mask = quirks.Mask(b, age)
		}
		outputs := []*ir.Value{nil}
		for layer, projection := range projections {
			packed := b.Reshape(b.MatMul(x, b.Weight(projection)), tensor.Shape{rows, fresh, 3 * Heads, Size})
			part := func(i int) *ir.Value { return b.Transpose(b.Slice(packed, 2, i*Heads, Heads, 1), 0, 2, 1, 3) }
			k, v := b.Concat(2, in[2+2*layer], part(1)), b.Concat(2, in[3+2*layer], part(2))
			scores := b.Add(b.Mul(b.MatMul(part(0), b.MoveAxis(k, 2, 3)), b.Scalar(tensor.Float32, 0.25)), mask)
			x = b.Add(x, b.Reshape(b.Transpose(b.MatMul(b.Softmax(scores, -1), v), 0, 2, 1, 3), x.Shape))
			if quirks.Present != nil {
				k, v = quirks.Present(b, k), quirks.Present(b, v)
			}
			outputs = append(outputs, k, v)
		}
		outputs[0] = b.MatMul(x, b.Weight(head))
		return outputs
	}
	return m
}
