package text

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"unicode/utf8"

	"github.com/tensord/tensord/internal/fault"
)

const (
	// MaxBytes is the most that is read of one text. A longer one is refused, unless it may be cut.
	MaxBytes = 4 << 20
	// bytesPerToken bounds what is read of a text that will be cut anyway.
	bytesPerToken      = 256
	maxNormalizedBytes = 4 * MaxBytes
	// bytesPerWorker is enough work to repay the start of a goroutine.
	bytesPerWorker = 4096
)

var (
	// ErrUTF8 is the error for a text that is not valid UTF-8.
	ErrUTF8  = errors.New("the text is not valid UTF-8")
	errGrows = fmt.Errorf("the text grows to over %d MiB when it is normalized", maxNormalizedBytes>>20)
)

// Options says how to encode. Its zero value gives all ids, with the special tokens around them.
type Options struct {
	NoSpecial bool
	// MaxTokens, unless 0, bounds the ids, the special ones among them. A pair loses from its longer text.
	MaxTokens int
	// CutLeft drops the start of a long text rather than its end.
	CutLeft bool
	// Offsets asks for Encoding's Offsets and Special.
	Offsets bool
}

// Input is one text, or a pair.
type Input struct {
	Text, Pair string
	IsPair     bool
}

// Span is a range of a text's bytes.
type Span struct{ Start, End int }

// Encoding is an Input's tokens.
type Encoding struct {
	IDs, TypeIDs []int32
	// Cut says that some of the text was left out.
	Cut bool
	// Offsets place each token in its own text.
	Offsets []Span
	// Special marks the tokens that were put around the texts. Their offsets are zero.
	Special []bool
}

// Encode encodes one text.
func (t *Tokenizer) Encode(text string, o Options) (Encoding, error) {
	return t.encode([]string{text}, o)
}

// EncodePair encodes two texts as one input.
func (t *Tokenizer) EncodePair(first, second string, o Options) (Encoding, error) {
	return t.encode([]string{first, second}, o)
}

// EncodeAll encodes the inputs on as many cores as repay it. Its error is that of the first input that has one.
func (t *Tokenizer) EncodeAll(ctx context.Context, inputs []Input, o Options) ([]Encoding, error) {
	encodings, failures := make([]Encoding, len(inputs)), make([]error, len(inputs))
	var taken atomic.Int64
	work := func() {
		for ctx.Err() == nil {
			i := int(taken.Add(1)) - 1
			if i >= len(inputs) {
				return
			}
			if in := inputs[i]; in.IsPair {
				encodings[i], failures[i] = t.EncodePair(in.Text, in.Pair, o)
			} else {
				encodings[i], failures[i] = t.Encode(in.Text, o)
			}
		}
	}
	size := 0
	for _, in := range inputs {
		size += len(in.Text) + len(in.Pair)
	}
	var workers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), len(inputs), size/bytesPerWorker) - 1 {
		workers.Go(work)
	}
	work()
	workers.Wait()
	for i, err := range failures {
		if err != nil {
			return nil, fmt.Errorf("input %d: %w", i, err)
		}
	}
	return encodings, ctx.Err()
}

func (t *Tokenizer) encode(texts []string, o Options) (Encoding, error) {
	pair := len(texts) == 2
	added, room := t.Added(pair), math.MaxInt
	if o.NoSpecial {
		added = 0
	}
	if o.MaxTokens != 0 {
		room = o.MaxTokens - added
	}
	if room < 0 {
		return Encoding{}, fault.Errorf(fault.Invalid, "a limit of %d tokens leaves no room for the %d special ones", o.MaxTokens, added)
	}
	var e Encoding
	var tokens [2]*state
	var lengths [2]int
	for i, text := range texts {
		s := states.Get().(*state)
		defer s.release()
		cut, err := t.tokenize(s, text, pair, o)
		if err != nil {
			return Encoding{}, &fault.Error{Code: fault.Invalid, Err: err}
		}
		tokens[i], lengths[i], e.Cut = s, len(s.ids), e.Cut || cut
	}
	lengths = share(lengths, room)
	count := added + lengths[0] + lengths[1]
	both := make([]int32, 2*count)
	e.IDs, e.TypeIDs = both[:0:count], both[count:count]
	for _, slot := range t.post.slots(pair) {
		switch {
		case slot.text != none:
			e.addText(tokens[slot.text], texts[slot.text], lengths[slot.text], o)
		case !o.NoSpecial:
			e.addSpecial(slot.id, o)
		}
		for len(e.TypeIDs) < len(e.IDs) {
			e.TypeIDs = append(e.TypeIDs, slot.typeID)
		}
	}
	return e, nil
}

func (e *Encoding) addSpecial(id int32, o Options) {
	e.IDs = append(e.IDs, id)
	if o.Offsets {
		e.Offsets, e.Special = append(e.Offsets, Span{}), append(e.Special, true)
	}
}

func (e *Encoding) addText(s *state, text string, count int, o Options) {
	start := 0
	if o.CutLeft {
		start = len(s.ids) - count
	}
	e.IDs, e.Cut = append(e.IDs, s.ids[start:start+count]...), e.Cut || count < len(s.ids)
	if o.Offsets {
		for i, origin := range s.origins[start : start+count] {
			e.Offsets, e.Special = append(e.Offsets, s.t.post.offsets(origin, text, i == 0)), append(e.Special, false)
		}
	}
}

// tokenize leaves the text's tokens in s, and says whether it left some bytes unread.
func (t *Tokenizer) tokenize(s *state, text string, pair bool, o Options) (cut bool, err error) {
	if !utf8.ValidString(text) {
		return false, ErrUTF8
	}
	if o.MaxTokens == 0 && len(text) > MaxBytes {
		return false, fmt.Errorf("the text has %d bytes, and the limit is %d", len(text), MaxBytes)
	}
	s.reset(o.Offsets || t.alwaysTracks)
	s.truncate(0)
	s.t, s.err, s.stopAt = t, nil, math.MaxInt
	if o.MaxTokens > 0 && !o.CutLeft && !pair { // a pair's cut depends on which text is the longer
		s.stopAt = o.MaxTokens
	}
	start, end := window(text, o)
	if start < end {
		t.stages(s, s.original(text[start:end], start))
	}
	return end-start < len(text), s.err
}

// window returns the bytes of the text that are worth reading.
func window(text string, o Options) (start, end int) {
	size := min(o.MaxTokens, MaxBytes/bytesPerToken) * bytesPerToken
	if size == 0 || size >= len(text) {
		return 0, len(text)
	}
	at := size
	if o.CutLeft {
		at = len(text) - size
	}
	for !utf8.RuneStart(text[at]) {
		at--
	}
	if o.CutLeft {
		return at, len(text)
	}
	return 0, at
}

// share cuts the longer of two lengths first. If both are too long, the longer gets the odd token.
func share(lengths [2]int, room int) [2]int {
	shorter := slices.Index(lengths[:], min(lengths[0], lengths[1]))
	if lengths[0]+lengths[1] > room {
		lengths[shorter] = min(lengths[shorter], room/2)
		lengths[1-shorter] = room - lengths[shorter]
	}
	return lengths
}

// InRunes turns offsets in bytes into offsets in characters, which are Python's.
func InRunes(text string, spans []Span) []Span {
	index := make([]int, len(text)+1)
	count := 0
	for at := range text {
		index[at] = count
		count++
	}
	index[len(text)] = count
	out := make([]Span, len(spans))
	for i, span := range spans {
		out[i] = Span{index[span.Start], index[span.End]}
	}
	return out
}
