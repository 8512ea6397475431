package generate

import (
	"cmp"
	"slices"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// A step is padded to one of few shapes, each of which is planned once.
var (
	tokenCounts  = []int{1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512}
	streamCounts = []int{1, 8, MaxStreams}
)

// roundedUp returns the first of some rising sizes that holds n.
func roundedUp(n int, sizes []int) int {
	at, _ := slices.BinarySearch(sizes, n)
	return sizes[at]
}

// shape is the sizes of a step's inputs. width is the pages of a row of its table.
type shape struct{ tokens, streams, width int }

func shapeFor(tokens, streams, pages, context int) shape {
	const narrowest, growth = 256, 8
	s := shape{tokens: roundedUp(tokens, tokenCounts), width: narrowest}
	s.streams = min(roundedUp(streams, streamCounts), s.tokens)
	for s.width < pages {
		s.width *= growth
	}
	s.width = min(s.width, pagesFor(context))
	return s
}

// shapesLike returns all the shapes of a width, for up to so many streams.
func shapesLike(width, streams, context int) (all []shape) {
	for _, t := range tokenCounts {
		for _, s := range streamCounts {
			all = append(all, shapeFor(t, min(s, streams), width, context))
		}
	}
	return slices.Compact(all)
}

// The inputs of a step that come from the host. The caches follow them.
const (
	inTokens = iota
	inPositions
	inSlots
	inTable
	inStarts
	inLengths
	inSettings
	hostInputs
)

var hostInputNames = [hostInputs]string{"tokens", "positions", "slots", "table", "starts", "lengths", "settings"}

func (s shape) inputs() [hostInputs]*tensor.Tensor {
	ints := func(sizes ...int) *tensor.Tensor { return tensor.New(tensor.Int32, sizes) }
	return [...]*tensor.Tensor{
		inTokens: ints(s.tokens), inPositions: ints(s.tokens), inSlots: ints(s.tokens),
		inTable: ints(s.streams, s.width), inStarts: ints(s.streams + 1), inLengths: ints(s.streams),
		inSettings: tensor.New(tensor.Float32, tensor.Shape{s.streams, ir.SampleSettings}),
	}
}

// known is the part.from of tokens that the host has.
const known = -1

// part is a sequence's share of a step: count tokens from the position first on.
type part struct {
	sequence     *sequence
	first, count int
	// from is the row of the step before that draws the part's only token.
	from int
	// draws says that the part ends with the sequence's last token, so that its logits give the next.
	draws   bool
	uniform float32
}

// step is one run of the model.
type step struct {
	shape
	parts  []part
	inputs [hostInputs]*tensor.Tensor
	// detailed says that the tokens are drawn in a second run.
	detailed bool
	// before is the step that was running when this one was prepared, if any.
	before *step

	// drawn has a token for each part, and is set with err before done is closed.
	drawn []Token
	err   error
	done  chan struct{}
}

func (st *step) ints(input int) []int32 { return tensor.As[int32](st.inputs[input].Data) }

// newStep copies what it needs of the sequences, which go on changing while it runs.
func newStep(parts []part, context int) *step {
	count, pages := 0, 0
	for _, p := range parts {
		count, pages = count+p.count, max(pages, len(p.sequence.pages))
	}
	st := &step{shape: shapeFor(count, len(parts), pages, context), parts: parts, done: make(chan struct{})}
	st.inputs = st.shape.inputs()
	positions, slots, starts := st.ints(inPositions), st.ints(inSlots), st.ints(inStarts)
	at := 0
	for row, p := range parts {
		q := p.sequence
		if p.from == known {
			copy(st.ints(inTokens)[at:], q.tokens[p.first:][:p.count])
		}
		for position := p.first; position < p.first+p.count; position++ {
			positions[at], slots[at] = int32(position), q.pages[position/PageSize]*PageSize+int32(position%PageSize)
			at++
		}
		copy(st.ints(inTable)[row*st.width:], q.pages)
		starts[row+1], st.ints(inLengths)[row] = int32(at), int32(p.first+p.count)
		if p.draws {
			settings := tensor.As[float32](st.inputs[inSettings].Data)[row*ir.SampleSettings:]
			settings[ir.SampleTemperature], settings[ir.SampleUniform] = float32(q.Temperature), p.uniform
			settings[ir.SampleTopK], settings[ir.SampleTopP] = float32(q.TopK), float32(cmp.Or(q.TopP, 1))
			st.detailed = st.detailed || q.isDetailed()
		}
	}
	for row := len(parts); row < st.streams; row++ {
		starts[row+1] = int32(at)
	}
	for ; at < st.tokens; at++ {
		slots[at] = -1
	}
	return st
}

// follow fills in the tokens that the step before has drawn, or returns its error.
func (st *step) follow() error {
	before := st.before
	st.before = nil // or each step would keep all the earlier ones
	if before != nil && before.err != nil {
		return before.err
	}
	for row, p := range st.parts {
		if p.from != known {
			st.ints(inTokens)[st.ints(inStarts)[row]] = max(before.drawn[p.from].ID, 0) // after noToken the result is not used
		}
	}
	return nil
}

func (st *step) setTokens(ids engine.Output) {
	st.drawn = make([]Token, len(st.parts))
	for row := range st.drawn {
		st.drawn[row].ID = int32(ids.Int(row))
	}
}
