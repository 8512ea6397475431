package completion

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tensord/tensord/internal/generate"
	"github.com/tensord/tensord/internal/text"
)

// Delta is the next part of one choice.
type Delta struct {
	Choice int
	// Text has whole characters, and nothing of a stop string.
	Text string
	// Tokens are those whose text has now been given, but for an end token and those within a stop string.
	Tokens []Token
	// Finish is set in a choice's last delta.
	Finish generate.Finish
}

// Token is one of an answer.
type Token struct {
	generate.Token
	// Offset counts the answer's characters before it.
	Offset int
	// start and end place its text among the answer's bytes. The tokens of one character all have its place.
	start, end int
}

// answer turns one choice's tokens into deltas.
type answer struct {
	// decoder is nil without a tokenizer.
	decoder *text.Stream
	stops   []string

	// held is the text that may be the start of a stop string, and given counts the bytes before it.
	held       string
	given      int
	characters int
	// waiting are the tokens that are in no delta yet. The last few, the unplaced ones, have given no text.
	waiting  []Token
	unplaced int
}

// add takes the next token.
func (a *answer) add(token generate.Token) {
	a.waiting = append(a.waiting, Token{Token: token, Offset: a.characters, start: a.given + len(a.held)})
	a.unplaced++
	if a.decoder == nil {
		a.unplaced = 0
	} else if fresh := a.decoder.Next(token.ID); fresh != "" {
		a.place(fresh)
	}
}

func (a *answer) place(fresh string) {
	a.held += fresh
	a.characters += utf8.RuneCountInString(fresh)
	for ; a.unplaced > 0; a.unplaced-- {
		a.waiting[len(a.waiting)-a.unplaced].end = a.given + len(a.held)
	}
}

// delta returns what can be given now. finish is set if no token follows.
func (a *answer) delta(finish generate.Finish) Delta {
	if finish != "" && a.decoder != nil {
		a.place(a.decoder.Flush())
	}
	length, stopped := a.firstStop()
	ready := a.waiting[:len(a.waiting)-a.unplaced]
	later := func(t Token) bool { return t.end > a.given+length }
	if stopped {
		finish, later = generate.Stop, func(t Token) bool { return t.start >= a.given+length }
	} else if finish == "" {
		length = a.possibleStop()
	}
	if at := slices.IndexFunc(ready, later); at >= 0 {
		ready = ready[:at]
	}
	d := Delta{Text: a.held[:length], Tokens: slices.Clip(ready), Finish: finish}
	a.held, a.given, a.waiting = a.held[length:], a.given+length, a.waiting[len(ready):]
	return d
}

// firstStop returns where the first stop string starts in held, or else its length.
func (a *answer) firstStop() (start int, found bool) {
	start = len(a.held)
	for _, stop := range a.stops {
		if at := strings.Index(a.held, stop); at >= 0 {
			start = min(start, at)
		}
	}
	return start, start < len(a.held)
}

// possibleStop returns where the longest tail of held starts that further text could make a stop string.
func (a *answer) possibleStop() int {
	for at := range a.held {
		if slices.ContainsFunc(a.stops, func(stop string) bool { return strings.HasPrefix(stop, a.held[at:]) }) {
			return at
		}
	}
	return len(a.held)
}
