package tasks

import (
	"context"
	"slices"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/transformer"
	"github.com/tensord/tensord/tensor"
)

// The graph's inputs, besides those that transformers names.
const (
	// poolingMask is attention_mask without a prompt's tokens.
	poolingMask = "pooling_mask"
	// pixelsInput is RGB bytes [rows, height, width, 3]. With sizesInput [rows, 2], each
	// image fills only the top left of its canvas: sizes are data, so that few plans serve all.
	pixelsInput = "pixels"
	sizesInput  = "sizes"
)

// buildGraph declares the graph's ports, and traces it once to find the width of its results. It fails as the builder does.
func (m *Model) buildGraph() {
	m.Graph = &engine.Model{Trace: m.trace}
	m.declareInputs()
	var names []string
	if m.Task == Embed {
		m.fillPooling()
		names = []string{Embedding, Unnormalized}
		if m.tokenOutput() >= 0 {
			names = append(names, TokenEmbeddings)
		}
	} else {
		names = []string{Scores, Logits}
	}
	b := &ir.Builder{}
	sample := make([]*ir.Value, len(m.Graph.Inputs))
	for i, in := range m.Graph.Inputs {
		if in.Name == pixelsInput && !m.TakesText() {
			sample[i] = b.Input(in.DType, tensor.Shape{1, 1, 1, 3})
		} else if in.Name == transformer.InputIDs || in.Name == transformer.AttentionMask {
			sample[i] = b.Input(in.DType, tensor.Shape{1, 2})
		}
	}
	for i, v := range m.trace(context.Background(), b, sample) {
		shape := append(slices.Repeat(tensor.Shape{-1}, v.Rank()-1), v.Shape[v.Rank()-1])
		m.Graph.Outputs = append(m.Graph.Outputs, ir.Port{Name: names[i], DType: tensor.Float32, Shape: shape})
	}
	m.Width = m.Graph.Outputs[0].Shape[1]
}

func (m *Model) declareInputs() {
	either := m.TakesText() && m.TakesImages()
	perToken := func(name string, optional bool) {
		port := ir.Port{Name: name, DType: tensor.Int64, Shape: tensor.Shape{-1, -1}, Symbols: []string{"batch", "sequence"}, Optional: optional}
		m.Graph.Inputs = append(m.Graph.Inputs, port)
	}
	if m.TakesText() {
		perToken(transformer.InputIDs, either)
		perToken(transformer.AttentionMask, either)
		if ir.PortIndex(m.network.Inputs, transformer.TokenTypeIDs) >= 0 {
			perToken(transformer.TokenTypeIDs, true)
		}
		if at := ir.PortIndex(m.network.Inputs, transformer.PositionIDs); at >= 0 && m.network.Inputs[at].Optional {
			perToken(transformer.PositionIDs, true)
		}
		if m.skipsPrompt {
			perToken(poolingMask, true)
		}
	}
	if m.TakesImages() {
		rows := m.network.Inputs[m.imageInput].Shape[0]
		m.Graph.Inputs = append(m.Graph.Inputs,
			ir.Port{Name: pixelsInput, DType: tensor.Uint8, Shape: tensor.Shape{rows, -1, -1, 3}, Symbols: []string{"batch", "height", "width", ""}, Optional: either},
			ir.Port{Name: sizesInput, DType: tensor.Int64, Shape: tensor.Shape{rows, 2}, Symbols: []string{"batch", ""}, Optional: true})
	}
}

// fillPooling does what the libraries do with a folder that has no modules.
func (m *Model) fillPooling() {
	switch out := m.network.Outputs[max(m.textOutput, m.imageOutput)]; {
	case len(out.Shape) == 2:
		m.Normalizes = m.Normalizes || !m.hasModules && out.Name != sentenceEmbedding // as CLIPModel does
	case m.Pooling != nil:
	case m.TakesImages():
		m.Pooling = []string{transformer.PoolFirst}
	case m.Config.Causal():
		m.Pooling = []string{transformer.PoolLast}
	default:
		m.Pooling = []string{transformer.PoolMean}
	}
}

// tokenOutput returns the network's output with a vector for each token, or -1.
func (m *Model) tokenOutput() int {
	if m.TakesText() && m.TakesImages() {
		return -1
	}
	return max(ir.PortIndex(m.network.Outputs, transformer.LastHiddenState), ir.PortIndex(m.network.Outputs, TokenEmbeddings))
}

func (m *Model) trace(ctx context.Context, b *ir.Builder, values []*ir.Value) []*ir.Value {
	given := map[string]*ir.Value{}
	for i, in := range m.Graph.Inputs {
		given[in.Name] = values[i]
	}
	ids, mask, pixels := given[transformer.InputIDs], given[transformer.AttentionMask], given[pixelsInput]
	if (ids == nil) == (pixels == nil) || (ids == nil) != (mask == nil) {
		ir.Failf("it takes either %s with %s, or %s", transformer.InputIDs, transformer.AttentionMask, pixelsInput)
	}
	used := m.textOutput
	if pixels != nil {
		used = m.imageOutput
	}
	outputs := m.network.Trace(ctx, b, m.feedNetwork(b, given))
	x := b.Cast(outputs[used], tensor.Float32)
	if m.Task != Embed {
		b.Origin = ir.Origin{Name: Scores}
		if m.scoresApart(x.Shape[1]) {
			return []*ir.Value{b.Apply(ir.Sigmoid, x), x}
		}
		return []*ir.Value{b.Softmax(x, 1), x}
	}
	if x.Rank() == 3 {
		x = m.pool(b, x, mask, given[poolingMask])
	}
	if m.network.Outputs[used].Name != sentenceEmbedding {
		for _, layer := range m.dense {
			x = transformer.Activate(b, layer.activation, layer.Trace(b, x))
		}
	}
	results := []*ir.Value{x, x}
	if m.Normalizes {
		b.Origin = ir.Origin{Name: "normalize"}
		length := b.Apply(ir.Sqrt, b.Reduce(ir.Sum, b.Mul(x, x), []int{1}, true))
		results[0] = b.Div(x, b.Max(length, b.Scalar(x.DType, shortestLength)))
	}
	if at := m.tokenOutput(); at >= 0 {
		results = append(results, b.Cast(outputs[at], tensor.Float32))
	}
	return results
}

// scoresApart reports whether each of so many labels has a probability of its own.
func (m *Model) scoresApart(labels int) bool {
	return labels == 1 || m.Config.ProblemType == "multi_label_classification"
}

// ScoreFunction names what turns a classifier's logits into its scores.
func (m *Model) ScoreFunction() string {
	if m.scoresApart(m.Width) {
		return "sigmoid"
	}
	return "softmax"
}

// shortestLength keeps a vector of zeros from becoming NaN, as in PyTorch.
const shortestLength = 1e-12

func (m *Model) pool(b *ir.Builder, hidden, mask, withoutPrompt *ir.Value) *ir.Value {
	if mask == nil {
		mask = b.Full(tensor.Int64, hidden.Shape[:2], 1)
	}
	var parts []*ir.Value
	for _, mode := range m.Pooling {
		counted := mask
		if withoutPrompt != nil {
			counted = withoutPrompt
		} else if mode == transformer.PoolFirst {
			counted = nil
		}
		parts = append(parts, transformer.Pool(b, mode, hidden, counted))
	}
	return b.Concat(1, parts...)
}

// feedNetwork returns the network's inputs. An export of two towers demands those of both,
// so the idle one gets constants, and is dropped from the graph since nothing reads it.
func (m *Model) feedNetwork(b *ir.Builder, given map[string]*ir.Value) []*ir.Value {
	feed := make([]*ir.Value, len(m.network.Inputs))
	for i, in := range m.network.Inputs {
		v, ids := given[in.Name], given[transformer.InputIDs]
		switch {
		case i == m.imageInput && given[pixelsInput] != nil:
			v = inLayout(b, m.preprocessor.trace(b, given[pixelsInput], given[sizesInput]), in)
		case v != nil:
		case in.Optional:
			continue
		case i == m.imageInput:
			v = inLayout(b, b.Full(in.DType, tensor.Shape{1, 3, m.preprocessor.height, m.preprocessor.width}, 0), in)
		case ids == nil:
			v = b.Full(in.DType, tensor.Shape{1, 2}, 1)
		case in.Name == transformer.PositionIDs:
			v = b.Broadcast(b.Iota(ids.Shape[1]), ids.Shape)
		default:
			v = b.Full(in.DType, ids.Shape, 0)
		}
		feed[i] = b.Cast(v, in.DType)
	}
	return feed
}

// inLayout moves the channels last for a network that takes them so, as those from TensorFlow do.
func inLayout(b *ir.Builder, images *ir.Value, port ir.Port) *ir.Value {
	if port.Shape[3] == 3 && port.Shape[1] != 3 {
		return b.MoveAxis(images, 1, 3)
	}
	return images
}
