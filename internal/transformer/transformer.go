// Package transformer builds graphs straight from a Hugging Face folder's config.json and safetensors.
//
// There is one builder, and an architecture is a row of architectures.go: where its weights
// are, and which of the usual variations it has. A model's inputs and outputs have the
// names that an ONNX export of it would have.
package transformer

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/tensord/tensord/internal/decoder"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/mapped"
	"github.com/tensord/tensord/tensor"
)

// The inputs. Texts are padded on the right.
const (
	InputIDs      = "input_ids"
	AttentionMask = "attention_mask"
	TokenTypeIDs  = "token_type_ids"
	// PositionIDs are needed only where Config.SkipsPositions holds.
	PositionIDs = "position_ids"
	PixelValues = "pixel_values"
)

// The outputs.
const (
	LastHiddenState = "last_hidden_state"
	Logits          = "logits"
	TextEmbeds      = "text_embeds"
	ImageEmbeds     = "image_embeds"
)

// Model is a loaded model. It never changes, and is safe for concurrent use.
type Model struct {
	// Inputs of a model with two towers are all optional: each tower runs if it is fed.
	Inputs, Outputs []ir.Port

	config  *Config
	weights *weights
	decoder *decoder.Model
}

// Open loads the model of a folder. It builds the graph once, so a weight that is missing or misshapen fails here.
func Open(folder string, c *Config, reader *mapped.Reader) (*Model, error) {
	if err := c.Buildable(); err != nil {
		return nil, err
	}
	w, err := openWeights(folder, architectures[c.ModelType].prefix, reader)
	if err != nil {
		return nil, err
	}
	m := &Model{config: c, weights: w}
	for _, tower := range c.towers() {
		m.Inputs = append(m.Inputs, tower.inputs()...)
		m.Outputs = append(m.Outputs, ir.Port{Name: tower.output(), DType: tensor.Float32})
	}
	for i := range m.Inputs {
		m.Inputs[i].Optional = m.Inputs[i].Optional || len(m.Outputs) > 1
	}
	if err := cmp.Or(ir.Try(m.findOutputShapes), ir.Try(m.findDecoder)); err != nil {
		return nil, fmt.Errorf("%s does not fit the weights in %.200q: %w", ConfigFile, filepath.Base(folder), err)
	}
	return m, nil
}

func (m *Model) findOutputShapes() {
	b, feed := &ir.Builder{}, map[string]*ir.Value{}
	for _, in := range m.Inputs {
		shape := tensor.Shape{1, 1}
		if in.Name == PixelValues {
			side := m.config.towers()[len(m.Outputs)-1].ImageSize
			shape = tensor.Shape{1, 3, side, side}
		}
		feed[in.Name] = b.Input(in.DType, shape)
	}
	for i, v := range m.Trace(context.Background(), b, feed) {
		m.Outputs[i].Shape = append(slices.Repeat(tensor.Shape{-1}, v.Rank()-1), v.Shape[v.Rank()-1])
	}
}

// Bytes returns the size of the model's weights.
func (m *Model) Bytes() int64 { return m.weights.bytes }

// HeldBytes returns how much of Bytes stays in memory. The rest is mapped.
func (m *Model) HeldBytes() int64 { return m.weights.held }

// Trace builds the graph over the inputs, given by name, and returns a value for each of
// Outputs: nil for a tower that is not fed. It fails as the builder does.
func (m *Model) Trace(_ context.Context, b *ir.Builder, feed map[string]*ir.Value) []*ir.Value {
	outputs := make([]*ir.Value, len(m.Outputs))
	for i, t := range m.config.towers() {
		if feed[t.inputs()[0].Name] != nil {
			outputs[i] = (&pass{Builder: b, tower: t, weights: m.weights, feed: feed}).run()
		}
	}
	return outputs
}

// tower is a stack of layers with its sizes. All models have one, but CLIP has two.
type tower struct {
	*Config
	*architecture
}

func (t tower) inputs() []ir.Port {
	if t.takesImages {
		return []ir.Port{{Name: PixelValues, DType: tensor.Float32, Shape: tensor.Shape{-1, 3, -1, -1}}}
	}
	names := []string{InputIDs, AttentionMask}
	if t.typeTable != "" && t.TypeVocabSize > 1 {
		names = append(names, TokenTypeIDs)
	}
	if t.positionsFollowPadding {
		names = append(names, PositionIDs)
	}
	var ports []ir.Port
	for i, name := range names {
		ports = append(ports, ir.Port{Name: name, DType: tensor.Int64, Shape: tensor.Shape{-1, -1}, Symbols: []string{"batch", "sequence"}, Optional: i >= 2})
	}
	return ports
}

func (t tower) output() string {
	switch {
	case t.projection != "" && t.takesImages:
		return ImageEmbeds
	case t.projection != "":
		return TextEmbeds
	case t.Classifies():
		return Logits
	}
	return LastHiddenState
}
