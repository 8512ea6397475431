package text

import "sync"

// state is the working memory of one text.
type state struct {
	writer
	t   *Tokenizer
	err error

	ids     []int32
	origins []origin // of each id, while tracking
	stopAt  int      // the work ends once there are more ids

	key        []byte
	runes      []rune
	characters []character
	symbols    []symbol
	candidates heap
	paths      []path
}

// origin is where a token comes from, and how many spaces the post-processor trims from each end.
type origin struct {
	span
	leading, trailing int32
}

// maxPooledBytes keeps the memory of a rare long text from staying in the pool.
const maxPooledBytes = 1 << 20

var states = sync.Pool{New: func() any { return &state{} }}

func (s *state) release() {
	if cap(s.text) <= maxPooledBytes {
		s.t = nil
		states.Put(s)
	}
}

// emit adds the token that stands for some bytes of a piece.
func (s *state) emit(id int32, p piece, start, end int) {
	s.ids = append(s.ids, id)
	if s.tracking {
		s.track(s.t.tokens[id], p.slice(start, end))
	}
}

func (s *state) emitAdded(id int32, p piece) {
	s.ids = append(s.ids, id)
	if s.tracking {
		s.track(string(p.text), p)
	}
}

func (s *state) track(token string, p piece) {
	o := origin{span: span{p.from[0].start, p.from[len(p.from)-1].end}}
	if s.t.post.trims {
		o.leading, o.trailing = spaces(token)
	}
	s.origins = append(s.origins, o)
}

func (s *state) truncate(count int) {
	s.ids, s.origins = s.ids[:count], s.origins[:min(count, len(s.origins))]
}
