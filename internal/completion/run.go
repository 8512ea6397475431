package completion

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/generate"
)

// Request asks for N answers to each prompt. The choices are numbered prompt by prompt.
type Request struct {
	Settings
	Prompts []Prompt
	// N is 1 if it is 0.
	N int
	// Logprobs asks for each token's, and for those of the TopLogprobs likeliest in its place.
	Logprobs    bool
	TopLogprobs int
}

// Choices returns the number of answers.
func (r *Request) Choices() int { return len(r.Prompts) * max(r.N, 1) }

// Listener gets a request's answers. Its methods are called one at a time, and an error of theirs ends the request.
type Listener interface {
	// Begin comes once the request is accepted and has a device, before the first token.
	Begin(*engine.Report) error
	Delta(Delta) error
}

// Result is never nil: with an error it holds as much as is known.
type Result struct {
	engine.Report
	Usage
}

// Usage counts tokens. Each prompt counts once, and CachedTokens are those of PromptTokens that other requests had computed.
type Usage struct{ PromptTokens, CachedTokens, AnswerTokens int }

// Stats are a model's gauges, and its counts since it was loaded.
type Stats struct {
	generate.Stats
	Usage
}

// Stats never waits for a step.
func (m *Model) Stats() Stats {
	return Stats{m.Generator.Stats(), Usage{int(m.promptTokens.Load()), int(m.cachedTokens.Load()), int(m.answerTokens.Load())}}
}

// run is one request on its way.
type run struct {
	*Model
	request  *Request
	listener Listener

	mu     sync.Mutex
	result Result
}

// Run answers a request. When it returns, the request holds no page of the cache.
func (m *Model) Run(ctx context.Context, options engine.Options, request *Request, listener Listener) (*Result, error) {
	r := &run{Model: m, request: request, listener: listener}
	r.result.Started = time.Now()
	err := r.run(ctx, options)
	r.result.Run = max(time.Since(r.result.Started)-r.result.Queue-r.result.Compile-r.result.Load, 0)
	return &r.result, err
}

func (r *run) run(ctx context.Context, options engine.Options) error {
	prompts, err := r.prompts()
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	streams, n := make([]*generate.Stream, r.request.Choices()), max(r.request.N, 1)
	for i := range streams {
		streams[i], err = r.start(ctx, options, prompts[i/n], i%n)
		if err != nil {
			return err
		}
		defer streams[i].Close()
	}
	if err := r.listener.Begin(&r.result.Report); err != nil {
		return err
	}
	for i, stream := range streams {
		group.Go(func() (err error) {
			defer fault.Recover(&err)
			return r.follow(i, len(prompts[i/n]), stream)
		})
	}
	return group.Wait()
}

func (r *run) prompts() ([][]int32, error) {
	switch choices := r.request.Choices(); {
	case choices == 0:
		return nil, invalidf("there is no prompt")
	case choices > MaxChoices:
		return nil, invalidf("a request has at most %d answers, and this one asks for %d; send several", MaxChoices, choices)
	case r.Tokenizer == nil && r.request.Stop != nil:
		return nil, errNoTokenizer
	}
	var prompts [][]int32
	for i := range r.request.Prompts {
		ids, err := r.tokens(&r.request.Prompts[i], r.request.TemplateVariables)
		if err != nil && len(r.request.Prompts) > 1 {
			return nil, fmt.Errorf("prompt %d: %w", i, err)
		} else if err != nil {
			return nil, err
		}
		prompts = append(prompts, ids)
	}
	return prompts, nil
}

func (r *run) start(ctx context.Context, options engine.Options, prompt []int32, nth int) (*generate.Stream, error) {
	asked := generate.Request{
		Placement: options.Placement, Precision: options.Precision, Prompt: prompt,
		MaxTokens: cmp.Or(r.request.MaxTokens, r.defaults.MaxTokens),
		Sampling:  r.request.sampling(&r.defaults, nth), Logprobs: r.request.Logprobs, TopLogprobs: r.request.TopLogprobs,
	}
	if !r.request.IgnoreEOS {
		asked.End = r.ends
	}
	stream, err := r.Generator.Start(ctx, asked)
	if r.result.Executed == "" || stream.Report.ReasonCode != "" { // the request has fallen back if any choice has
		started := r.result.Started
		r.result.Report = stream.Report
		r.result.Started = started
	}
	return stream, err
}

// follow gives the listener one choice.
func (r *run) follow(choice, promptTokens int, stream *generate.Stream) error {
	defer stream.Close() // a stop string ends it early
	a := &answer{stops: r.request.Stop}
	if r.Tokenizer != nil {
		a.decoder = r.Tokenizer.NewStream(true)
		if r.request.Prompts[0].Messages == nil {
			a.decoder.Continue()
		}
	}
	last := r.result.Started
	for count := 0; ; count++ {
		token, err := stream.Next()
		if err != nil {
			return err
		}
		now := time.Now()
		r.OnToken(count == 0, now.Sub(last))
		last = now
		used := Usage{AnswerTokens: 1}
		if count == 0 && choice%max(r.request.N, 1) == 0 {
			used.PromptTokens, used.CachedTokens = promptTokens, stream.CachedTokens()
		}
		if token.Finish != generate.Stop {
			a.add(token)
		}
		d := a.delta(token.Finish)
		d.Choice = choice
		if err := r.tell(d, used); err != nil || d.Finish != "" {
			return err
		}
	}
}

func (r *run) tell(d Delta, used Usage) error {
	r.promptTokens.Add(int64(used.PromptTokens))
	r.cachedTokens.Add(int64(used.CachedTokens))
	r.answerTokens.Add(int64(used.AnswerTokens))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.result.PromptTokens += used.PromptTokens
	r.result.CachedTokens += used.CachedTokens
	r.result.AnswerTokens += used.AnswerTokens
	return r.listener.Delta(d)
}

// Whole is a Listener that gathers each choice into one delta.
type Whole struct {
	// Reserve counts their memory.
	Reserve func(bytes int) error
	choices []gathered
}

type gathered struct {
	Delta
	text []byte
}

// Begin does nothing.
func (*Whole) Begin(*engine.Report) error { return nil }

// Delta adds to a choice.
func (w *Whole) Delta(d Delta) error {
	const perToken = 256 // with its JSON
	for len(w.choices) <= d.Choice {
		w.choices = append(w.choices, gathered{})
	}
	c, size := &w.choices[d.Choice], 2*len(d.Text)
	c.text, c.Tokens, c.Finish = append(c.text, d.Text...), append(c.Tokens, d.Tokens...), d.Finish
	for _, token := range d.Tokens {
		size += perToken * (1 + len(token.Top))
	}
	return w.Reserve(size)
}

// Choices returns them, once the request has ended.
func (w *Whole) Choices() []Delta {
	choices := make([]Delta, len(w.choices))
	for i, c := range w.choices {
		choices[i] = Delta{Choice: i, Text: string(c.text), Tokens: c.Tokens, Finish: c.Finish}
	}
	return choices
}
