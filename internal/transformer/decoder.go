package transformer

import (
	"context"

	"github.com/tensord/tensord/internal/decoder"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// Decoder returns the model as one that generates, or nil if its configuration or its weights have no head for that.
func (m *Model) Decoder() *decoder.Model { return m.decoder }

// findDecoder fails as the builder does.
func (m *Model) findDecoder() {
	t := m.config.towers()[0]
	table, head := t.inputTable+".weight", t.head+".weight"
	if t.TiedHead {
		head = table
	}
	if !m.config.Generates() || m.weights.byName[head] == nil {
		return
	}
	b := &ir.Builder{}
	defer b.Release()
	shape := m.weights.stored(b, table).Shape
	if own := m.weights.stored(b, head).Shape; !own.Equal(shape) {
		ir.Failf("%s has the shape %v, and %s %v", head, own, table, shape)
	}
	token := b.Input(tensor.Int64, tensor.Shape{1, 1})
	p := &pass{Builder: b, tower: t, weights: m.weights, feed: map[string]*ir.Value{InputIDs: token, AttentionMask: token}}
	p.run()
	m.decoder = &decoder.Model{
		Vocabulary: shape[0], Context: t.MaxTokens(), Layers: p.attentions,
		Logits: func(_ context.Context, b *ir.Builder, step *decoder.Step) *ir.Value {
			return (&pass{Builder: b, tower: t, weights: m.weights, step: step}).logits(head)
		},
	}
	if t.positionTable != "" {
		m.decoder.Context = min(m.decoder.Context, m.weights.stored(b, t.positionTable).Shape[0])
	}
}

// logits builds a step of decoding, whose tokens are one row of the layers' input.
func (p *pass) logits(head string) *ir.Value {
	p.Origin = ir.Origin{Name: p.inputTable}
	x := p.lookUp(p.inputTable+".weight", p.step.Tokens)
	if p.positionTable != "" {
		x = p.Add(x, p.lookUp(p.positionTable, p.step.Positions))
	}
	x = p.Unsqueeze(x, 0)
	for i := range p.Layers {
		x = p.block(i, x)
	}
	// A single row is gathered too: its norm would be folded into the head's weights, which would then stand twice.
	x = p.norm(p.finalNorm, p.Gather(p.Squeeze(x, 0), p.step.Last, 0))
	p.Origin = ir.Origin{Name: p.head}
	return p.MatMul(x, p.Transpose(p.weights.get(p.Builder, head), 1, 0))
}

// attendToCache takes and returns what Attention does.
func (p *pass) attendToCache(layer int, q, k, v *ir.Value, attr ir.AttentionAttr) *ir.Value {
	byToken := func(x *ir.Value) *ir.Value { return p.Transpose(p.Squeeze(x, 0), 1, 0, 2) }
	return p.Unsqueeze(p.step.Attend(p.Builder, layer, byToken(q), byToken(k), byToken(v), ir.PagedAttr{Scale: attr.Scale, Window: attr.Window}), 0)
}
