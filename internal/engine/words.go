package engine

import (
	"github.com/tensord/tensord/internal/engine/bind"
	"github.com/tensord/tensord/internal/engine/trace"
	"github.com/tensord/tensord/tensor"
)

// newWords are the strings that one run adds to a model's vocabulary. Their positions follow its own.
type newWords struct {
	positions map[string]int64
	// elements has each with its length before it.
	elements [][]byte
}

// enter returns the positions of strings in the vocabulary of a model's instruction, which it extends.
func (a *attempt) enter(in *bind.Instruction, strings *tensor.Tensor) (*tensor.Tensor, error) {
	const bytesPerEntry = 96
	if err := a.host.reserve(2*len(strings.Data) + bytesPerEntry*strings.Len()); err != nil {
		return nil, err
	}
	if a.words == nil {
		a.words = map[int]*newWords{}
	}
	added, known := a.words[in.Vocabulary], in.Model.Vocabulary
	if added == nil {
		added = &newWords{positions: map[string]int64{}}
		a.words[in.Vocabulary] = added
	}
	// Without a source the strings are taken one after another, as adding to the words needs.
	return encodeStrings[int64](a, trace.Result{Source: bind.Absent}, strings, func(word []byte) int64 {
		if at := known.Position(word); at >= 0 {
			return at
		}
		at, seen := added.positions[string(word)]
		if !seen {
			at = int64(known.Len() + len(added.elements))
			added.positions[string(word)], added.elements = at, append(added.elements, tensor.AppendString(nil, word))
		}
		return at
	})
}

// element returns the nth, or nil.
func (w *newWords) element(n int) []byte {
	if w == nil || n >= len(w.elements) {
		return nil
	}
	return w.elements[n]
}
