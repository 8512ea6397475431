package generate

import (
	"context"
	"io"
	"sync"

	"github.com/tensord/tensord/internal/engine"
)

// Finish says why a token is a stream's last. It is empty for the others.
type Finish string

// The reasons, as OpenAI's API spells them.
const (
	// Stop means that the token is one of Request.End.
	Stop   Finish = "stop"
	Length Finish = "length"
)

// Token is one that was generated.
type Token struct {
	ID int32
	// Logprob and Top are set if the request asks for them. Top starts with the likeliest.
	Logprob float32
	Top     []Candidate
	Finish  Finish
}

// Candidate is a token that could have been drawn.
type Candidate struct {
	ID      int32
	Logprob float32
}

// Stream is a request's tokens. They queue up here, so a slow reader holds up no one, and no page.
type Stream struct {
	// Report says where the stream runs, and at what precision. It does not change.
	Report engine.Report

	cancel func(cause error)
	// ready has a value when there may be more to read.
	ready chan struct{}

	mu     sync.Mutex
	tokens []Token
	cached int
	// err is io.EOF after the last token.
	err     error
	unwatch func() bool
}

// Next waits for a token. After the one with a Finish it returns io.EOF. Only one goroutine may call it.
func (s *Stream) Next() (Token, error) {
	for {
		s.mu.Lock()
		tokens, err := s.tokens, s.err
		s.tokens = tokens[min(1, len(tokens)):]
		s.mu.Unlock()
		if len(tokens) > 0 {
			return tokens[0], nil
		} else if err != nil {
			return Token{}, err
		}
		<-s.ready
	}
}

// CachedTokens returns how many of the prompt's tokens others had computed. It is final once there is a token.
func (s *Stream) CachedTokens() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cached
}

// Close ends the stream, if it has not ended, and frees its pages before it returns.
func (s *Stream) Close() {
	if s.cancel != nil {
		s.cancel(context.Canceled)
	}
}

// watch has the stream end with ctx.
func (s *Stream) watch(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.unwatch = context.AfterFunc(ctx, func() { s.cancel(ctx.Err()) })
	}
}

func (s *Stream) put(t Token, cached int) {
	s.mu.Lock()
	s.tokens, s.cached = append(s.tokens, t), cached
	s.mu.Unlock()
	s.signal()
}

// end takes nil for a stream that is whole.
func (s *Stream) end(err error) {
	if err == nil {
		err = io.EOF
	}
	s.mu.Lock()
	s.err = err
	if s.unwatch != nil {
		s.unwatch()
	}
	s.mu.Unlock()
	s.signal()
}

func (s *Stream) signal() {
	select {
	case s.ready <- struct{}{}:
	default:
	}
}
