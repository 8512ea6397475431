package text

import (
	"iter"
	"unicode/utf8"
)

// span is a range of bytes.
type span struct{ start, end int32 }

// piece is a stretch of text on its way through the stages. It is always valid UTF-8.
type piece struct {
	text []byte
	// from gives each byte the character of the original text that it comes from. It is nil unless offsets are wanted.
	from []span
}

func (p piece) slice(start, end int) piece {
	if p.from == nil {
		return piece{text: p.text[start:end]}
	}
	return piece{p.text[start:end], p.from[start:end]}
}

// run returns where the characters from at on stop being of the class, or stop being of none of it.
func (p piece) run(at int, c class, inside bool) int {
	for at < len(p.text) {
		r, size := utf8.DecodeRune(p.text[at:])
		if c.has(r) != inside {
			break
		}
		at += size
	}
	return at
}

func (p piece) contains(c class) bool { return p.run(0, c, false) < len(p.text) }

func (p piece) runes() iter.Seq[rune] {
	return func(yield func(rune) bool) {
		for text := p.text; len(text) > 0; {
			r, size := utf8.DecodeRune(text)
			if !yield(r) {
				return
			}
			text = text[size:]
		}
	}
}

// writer builds pieces, one after another, in memory that the next text reuses.
type writer struct {
	text     []byte
	from     []span
	tracking bool
	// Where the piece that is being written starts.
	textStart, fromStart int
	// replaces says, for each character that put wrote, how many characters of the source it stands for.
	replaces []int32
}

func (w *writer) reset(tracking bool) {
	*w = writer{text: w.text[:0], from: w.from[:0], replaces: w.replaces[:0], tracking: tracking}
}

// take returns what has been written since the last call.
func (w *writer) take() piece {
	p := piece{text: w.text[w.textStart:]}
	if w.tracking {
		p.from = w.from[w.fromStart:]
	}
	w.textStart, w.fromStart = len(w.text), len(w.from)
	return p
}

func (w *writer) original(text string, offset int) piece {
	w.text = append(w.text, text...)
	if w.tracking {
		for at, r := range text {
			size := utf8.RuneLen(r)
			w.align(size, span{int32(offset + at), int32(offset + at + size)})
		}
	}
	return w.take()
}

func (w *writer) align(bytes int, from span) {
	for range bytes {
		w.from = append(w.from, from)
	}
}

func (w *writer) copy(p piece) {
	w.text = append(w.text, p.text...)
	w.from = append(w.from, p.from...)
}

// write adds text that comes from the source's character at a byte.
func (w *writer) write(text string, source piece, at int) {
	w.text = append(w.text, text...)
	if w.tracking {
		w.align(len(text), source.from[at])
	}
}

func (w *writer) writeRune(r rune, source piece, at int) {
	w.text = utf8.AppendRune(w.text, r)
	if w.tracking {
		w.align(utf8.RuneLen(r), source.from[at])
	}
}

func (w *writer) prepend(prefix string, p piece) piece {
	w.write(prefix, p, 0)
	w.copy(p)
	return w.take()
}

// put adds a character that stands for the source's next few. The normal forms and Precompiled
// align by such counts, even where characters have changed places. The piece ends with takeCounted.
func (w *writer) put(r rune, replaces int32) {
	w.text = utf8.AppendRune(w.text, r)
	if w.tracking {
		w.replaces = append(w.replaces, replaces)
	}
}

// takeCounted aligns each character with the first that it replaces, or else with the last one replaced.
func (w *writer) takeCounted(source piece) piece {
	at, written := 0, w.text[w.textStart:]
	for _, replaces := range w.replaces {
		_, size := utf8.DecodeRune(written)
		written = written[size:]
		if replaces == 0 {
			w.align(size, source.from[max(at-1, 0)])
			continue
		}
		w.align(size, source.from[min(at, len(source.from)-1)])
		for range replaces {
			_, size := utf8.DecodeRune(source.text[at:])
			at += size
		}
	}
	w.replaces = w.replaces[:0]
	return w.take()
}
