// Package tasks gives a network its meaning: texts and images in, and vectors or scores out.
//
// What surrounds the network in its folder (resizing, pooling, dense layers, normalising,
// softmax) becomes part of one graph. Only tokenizing and decoding run on the host.
package tasks

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/tensord/tensord/internal/completion"
	"github.com/tensord/tensord/internal/decoder"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/text"
	"github.com/tensord/tensord/internal/transformer"
)

// Task is what a model does.
type Task string

// The tasks. A reranker is a classifier of texts with one label.
const (
	Embed    Task = "embed"
	Classify Task = "classify"
	Rerank   Task = "rerank"
	Generate Task = "generate"
)

// The outputs of a model's graph.
const (
	// Embedding is as the folder says, and Unnormalized the same before any normalising.
	Embedding       = "embedding"
	Unnormalized    = "unnormalized"
	TokenEmbeddings = "token_embeddings"
	// Scores are the softmax of Logits, or their sigmoid for one label or for independent ones.
	Scores = "scores"
	Logits = "logits"
)

// Limits bound a request. A zero field takes its default.
type Limits struct {
	Inputs, ImagePixels int
	// BatchTokens is the size of the chunks that a request's texts run in. It has no default.
	BatchTokens int
}

// OrDefaults fills the gaps. The default for Inputs is OpenAI's limit.
func (l Limits) OrDefaults() Limits {
	return Limits{cmp.Or(l.Inputs, 2048), cmp.Or(l.ImagePixels, 64_000_000), l.BatchTokens}
}

// Model is a network with all that its task needs. It never changes, and is safe for concurrent use.
type Model struct {
	*Folder
	Task Task
	// Graph takes the token ids of texts, or the pixels of images. It is nil for a model that only generates.
	Graph *engine.Model
	// Completer is set for a model that generates.
	Completer *completion.Model
	Limits    Limits
	// Tokenizer is nil for a model that takes no text.
	Tokenizer *text.Tokenizer
	// Labels has a name for each score.
	Labels []string
	// Width is the length of a vector, or the number of labels.
	Width int

	network *engine.Model
	// textOutput and imageOutput are the network's outputs that are used, or -1.
	textOutput, imageOutput int
	// imageInput is the network's input for pixels, or -1.
	imageInput int
	// preprocessor is nil for a model that takes no images.
	preprocessor *preprocessor
}

// ErrNoTask means that a network's inputs or outputs are those of no task. It can still be served as tensors.
var ErrNoTask = errors.New("it takes only tensors")

// New returns the model of a folder's network.
func New(folder *Folder, network *engine.Model, limits Limits) (*Model, error) {
	m := &Model{Folder: folder, network: network, textOutput: -1, imageOutput: -1, imageInput: -1, Limits: limits.OrDefaults()}
	if err := m.matchPorts(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoTask, err)
	}
	var err error
	if m.textOutput >= 0 {
		m.Tokenizer, err = text.LoadFolder(folder.Network)
		if err != nil {
			return nil, err
		}
	}
	if m.imageOutput >= 0 {
		m.preprocessor, err = folder.readPreprocessor()
		if err != nil {
			return nil, err
		}
	}
	if err := ir.Try(m.buildGraph); err != nil {
		return nil, err
	}
	if m.Task == Embed {
		return m, nil
	}
	for i := range m.Width {
		m.Labels = append(m.Labels, cmp.Or(folder.Config.ID2Label[i], fmt.Sprint("LABEL_", i)))
	}
	if m.Width == 1 && m.TakesText() {
		m.Task = Rerank
	}
	return m, nil
}

// NewGenerating returns the model of a decoder's folder, which needs no tokenizer. It also embeds if its network can.
// The caller sets its Completer's Generator.
func NewGenerating(folder *Folder, network *engine.Model, sizes *decoder.Model, limits Limits) (*Model, error) {
	m, err := New(folder, network, limits)
	if errors.Is(err, ErrNoTask) || errors.Is(err, fs.ErrNotExist) {
		m = &Model{Folder: folder, textOutput: -1, imageOutput: -1, Limits: limits.OrDefaults()}
		m.Tokenizer, err = text.LoadFolder(folder.Network)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	m = new(*m) // Graph goes on reading the one that embeds
	m.Task = Generate
	read := func(name string) ([]byte, error) { return readFile(folder.Network, name) }
	m.Completer, err = completion.New(read, m.Tokenizer, sizes.Context, sizes.Vocabulary)
	return m, err
}

// NewGeneratingIDs is NewGenerating for a decoder without a folder, which takes and gives token ids.
func NewGeneratingIDs(sizes *decoder.Model, limits Limits) (m *Model, err error) {
	m = &Model{Folder: &Folder{Config: &transformer.Config{}}, Task: Generate, textOutput: -1, imageOutput: -1, Limits: limits.OrDefaults()}
	m.Completer, err = completion.New(func(string) ([]byte, error) { return nil, nil }, nil, sizes.Context, sizes.Vocabulary)
	return m, err
}

// sentenceEmbedding is the output of an export that has run sentence-transformers' modules already.
const sentenceEmbedding = "sentence_embedding"

var textInputs = []string{transformer.InputIDs, transformer.AttentionMask, transformer.TokenTypeIDs, transformer.PositionIDs}

// matchPorts finds the task by the names that transformers and its exporters give.
func (m *Model) matchPorts() error {
	for i, in := range m.network.Inputs {
		switch {
		case slices.Contains(textInputs, in.Name) && in.Accepts([]int{2, 3}):
		case in.DType.IsFloat() && len(in.Shape) == 4 && in.Shape[0] <= 1 && m.imageInput < 0:
			m.imageInput = i
		case !in.Optional:
			return fmt.Errorf("its input %.100q is neither token ids of any length nor pixels", in.Name)
		}
	}
	firstOf := func(names ...string) int {
		for _, name := range names {
			at, rank := ir.PortIndex(m.network.Outputs, name), 2
			if name == transformer.LastHiddenState || name == TokenEmbeddings {
				rank = 3
			}
			if at >= 0 && len(m.network.Outputs[at].Shape) == rank {
				return at
			}
		}
		return -1
	}
	if ir.PortIndex(m.network.Inputs, transformer.InputIDs) >= 0 {
		m.textOutput = firstOf(sentenceEmbedding, transformer.TextEmbeds, transformer.Logits, transformer.LastHiddenState, TokenEmbeddings)
	}
	if m.imageInput >= 0 {
		m.imageOutput = firstOf(transformer.ImageEmbeds, transformer.Logits, transformer.LastHiddenState, m.network.Outputs[0].Name)
	}
	used := max(m.textOutput, m.imageOutput)
	if used < 0 || m.textOutput == m.imageOutput {
		return errors.New("no output is a vector, a hidden state or a row of logits for one text or image")
	}
	m.Task = Classify
	if slices.Contains([]string{sentenceEmbedding, transformer.TextEmbeds, transformer.ImageEmbeds, transformer.LastHiddenState, TokenEmbeddings}, m.network.Outputs[used].Name) {
		m.Task = Embed
	}
	return nil
}

// TakesText reports whether the model has a tokenizer.
func (m *Model) TakesText() bool { return m.textOutput >= 0 || m.Tokenizer != nil }

// TakesImages reports whether the model has a preprocessor for images.
func (m *Model) TakesImages() bool { return m.imageOutput >= 0 }

// Does reports whether the model can do a task.
func (m *Model) Does(task Task) bool {
	return task == m.Task || task == Classify && m.Task == Rerank || task == Embed && m.Task == Generate && m.Graph != nil
}

func invalidf(format string, args ...any) error { return fault.Errorf(fault.Invalid, format, args...) }
