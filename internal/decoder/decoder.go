// Package decoder is the contract between a language model's graph and the token loop.
//
// A step takes some new tokens of several streams, end to end. Lengths are data, so a few shapes serve all steps.
package decoder

import (
	"context"

	"github.com/tensord/tensord/internal/ir"
)

// Model is a causal language model. It never changes.
type Model struct {
	// Vocabulary is the number of tokens, and Context the most that one stream can have.
	Vocabulary, Context int
	// Layers has an entry for each attention that keeps keys and values.
	Layers []Layer
	// Logits builds a step, and returns float32 [s, Vocabulary] for its Last rows. It has each
	// layer Attend once, makes no graph break, and fails as the builder does.
	Logits func(ctx context.Context, b *ir.Builder, step *Step) *ir.Value
}

// Layer has the heads of an attention's keys, and the size of each.
type Layer struct{ Heads, Size int }

// Step holds the inputs of one step. Padding has the token 0 at position 0.
type Step struct {
	// Tokens and Positions are int32 [t].
	Tokens, Positions *ir.Value
	// Last is int32 [s]: the row of each stream's last token.
	Last *ir.Value

	// The rest is for Attend. See ir.CacheWrite and ir.PagedAttention.
	Caches                        []*ir.Value
	Slots, Table, Starts, Lengths *ir.Value
}

// Attend adds keys and values [t, g, d] to a layer's cache, and returns the attention of queries [t, h, d] to it, as [t, h, d].
func (s *Step) Attend(b *ir.Builder, layer int, q, k, v *ir.Value, attr ir.PagedAttr) *ir.Value {
	return b.PagedAttention(q, b.CacheWrite(s.Caches[layer], k, v, s.Slots), s.Table, s.Starts, s.Lengths, attr)
}
