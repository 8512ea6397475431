package generate_test

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/generate"
	"github.com/tensord/tensord/internal/testing/tinymodels"
)

func TestEachArchitectureAgreesWithTransformers(t *testing.T) {
	for name, want := range tinymodels.Decoders() {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, tiny(t, name), generate.Config{})
			for _, logprobs := range []bool{false, true} {
				got := r.run(generate.Request{Prompt: want.Prompt, MaxTokens: len(want.Tokens), Logprobs: logprobs})
				if !slices.Equal(ids(got), want.Tokens) {
					t.Fatalf("got %v, want %v", ids(got), want.Tokens)
				}
				for i, token := range got {
					if logprobs && math.Abs(float64(token.Logprob)-want.Logprobs[i]) > 5e-5 {
						t.Fatalf("token %d has the logprob %v, want %v", i, token.Logprob, want.Logprobs[i])
					}
				}
			}
		})
	}
}

// crowd returns requests of many lengths and settings, of which some start alike.
func crowd(count int) []generate.Request {
	rng := rand.New(rand.NewPCG(1, 2))
	common := randomPrompt(rng, 70)
	requests := make([]generate.Request, count)
	for i := range requests {
		prompt := slices.Concat(common[:rng.IntN(2)*rng.IntN(70)], randomPrompt(rng, 1+rng.IntN(40)))
		requests[i] = generate.Request{Prompt: prompt, MaxTokens: 1 + rng.IntN(60), Sampling: generate.Sampling{Seed: uint64(i)}}
		switch r := &requests[i]; i % 8 {
		case 1:
			r.Temperature, r.TopK = 1.5, 20
		case 2:
			r.Temperature, r.End = 2, []int32{7, 8, 9}
		case 3:
			r.FrequencyPenalty, r.RepetitionPenalty = 0.7, 1.3
		case 4:
			r.Prompt = randomPrompt(rng, 300+rng.IntN(100))
		case 5:
			r.Temperature, r.MaxTokens = 1, 420
		}
	}
	return requests
}

func TestAnAnswerIsTheSameWhateverSharesItsSteps(t *testing.T) {
	model, requests := tiny(t, "llama"), crowd(24)
	e := newEngine(t, 0, engine.Config{})
	var alone [][]generate.Token
	for _, request := range requests {
		alone = append(alone, rigOn(t, e, model, generate.Config{CacheTokens: 1024}).run(request))
	}
	for name, config := range map[string]generate.Config{
		"in a crowd": {}, "few at a time": {Streams: 3}, "in a full cache": {CacheTokens: 720},
	} {
		t.Run(name, func(t *testing.T) {
			r := rigOn(t, e, model, config)
			for round := range 2 { // the second finds the prefixes of the first
				for i, got := range r.together(requests) {
					if !slices.Equal(ids(got), ids(alone[i])) {
						t.Errorf("round %d, request %d: got %v, alone %v", round, i, ids(got), ids(alone[i]))
					}
				}
			}
			if stats := r.Stats(); stats.Preemptions > 0 != (config.CacheTokens > 0) {
				t.Errorf("%d preemptions", stats.Preemptions)
			}
		})
	}
}

func TestStreamsShareSteps(t *testing.T) {
	r := newRig(t, tiny(t, "llama"), generate.Config{})
	r.together(slices.Repeat([]generate.Request{{Prompt: []int32{5}, MaxTokens: 900}}, 8))
	if steps := r.Stats().Steps; steps > 3*900 {
		t.Errorf("8 streams of 900 tokens took %d steps", steps)
	}
}

func TestWholePagesOfAPrefixAreReused(t *testing.T) {
	r := newRig(t, tiny(t, "gpt2"), generate.Config{})
	prompt := randomPrompt(rand.New(rand.NewPCG(3, 3)), 64)
	answer := ids(r.run(generate.Request{Prompt: prompt, MaxTokens: 20}))
	changed := func(at int) []int32 {
		other := slices.Clone(prompt)
		other[at] ^= 1
		return other
	}
	for _, c := range []struct {
		name   string
		prompt []int32
		cached int
	}{
		{"the same, whose last token gives logits", prompt, 48},
		{"the next turn", slices.Concat(prompt, answer, []int32{1}), 80},
		{"another second page", changed(20), 16},
		{"the same pages behind another first", changed(0), 0},
	} {
		s := r.start(generate.Request{Prompt: c.prompt, MaxTokens: 1})
		r.read(s)
		if s.CachedTokens() != c.cached {
			t.Errorf("%s: %d tokens were cached, want %d", c.name, s.CachedTokens(), c.cached)
		}
	}
}

func TestHowAStreamEnds(t *testing.T) {
	model, known := tiny(t, "llama"), tinymodels.Decoders()["llama"]
	r, small := newRig(t, model, generate.Config{}), newRig(t, model, generate.Config{CacheTokens: 64})
	end := known.Tokens[5]
	for _, c := range []struct {
		name    string
		rig     rig
		request generate.Request
		count   int
		finish  generate.Finish
	}{
		{"an end token", r, generate.Request{Prompt: known.Prompt, End: []int32{end}}, slices.Index(known.Tokens, end) + 1, generate.Stop},
		{"its limit", r, generate.Request{Prompt: known.Prompt, MaxTokens: 1}, 1, generate.Length},
		{"the context", r, generate.Request{Prompt: make([]int32, model.Context-3), MaxTokens: math.MaxInt}, 3, generate.Length},
		{"the cache", small, generate.Request{Prompt: make([]int32, 60)}, 4, generate.Length},
	} {
		s := c.rig.start(c.request)
		got := c.rig.read(s)
		if len(got) != c.count || slices.IndexFunc(got, func(token generate.Token) bool { return token.Finish == c.finish }) != c.count-1 {
			t.Errorf("%s: got %+v, want %d tokens and then %s", c.name, got, c.count, c.finish)
		}
		if warned := strings.Contains(s.Report.Warning, "the cache holds 64"); warned != (c.rig == small) {
			t.Errorf("%s: the warning is %q", c.name, s.Report.Warning)
		}
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	r := newRig(t, tiny(t, "llama"), generate.Config{CacheTokens: 64})
	one := []int32{1}
	for _, c := range []struct {
		request generate.Request
		code    fault.Code
		text    string
	}{
		{generate.Request{}, fault.Invalid, "no tokens"},
		{generate.Request{Prompt: make([]int32, 1024)}, fault.Invalid, "context holds 1024"},
		{generate.Request{Prompt: make([]int32, 64)}, fault.OutOfMemory, "cache on cpu holds 64"},
		{generate.Request{Prompt: []int32{3, 64}}, fault.Invalid, "64 is no token"},
		{generate.Request{Prompt: one, Sampling: generate.Sampling{LogitBias: map[int32]float64{-1: 1}}}, fault.Invalid, "-1 is no token"},
		{generate.Request{Prompt: one, Sampling: generate.Sampling{Temperature: math.NaN()}}, fault.Invalid, "temperature"},
		{generate.Request{Prompt: one, TopLogprobs: 21}, fault.Invalid, "top_logprobs"},
		{generate.Request{Prompt: one, Precision: "fp4"}, fault.Invalid, "precision"},
		{generate.Request{Prompt: one, Placement: engine.Placement{Strict: true}}, fault.StrictFallback, "strict"},
	} {
		if _, err := r.Start(t.Context(), c.request); fault.CodeOf(err) != c.code || !strings.Contains(err.Error(), c.text) {
			t.Errorf("got %v, want %s with %q", err, c.code, c.text)
		}
	}
}

func TestTheDecisionComesBeforeTheFirstToken(t *testing.T) {
	r := newRig(t, tiny(t, "llama"), generate.Config{})
	s := r.start(generate.Request{Prompt: []int32{1}, Precision: "fp16"})
	defer s.Close()
	if got := s.Report; got.Requested != "auto" || got.Executed != "cpu" || got.ReasonCode != fault.NotBuilt || got.Precision != "exact" {
		t.Errorf("got %+v", got)
	}
}

func TestHangUpsLeakNoPage(t *testing.T) {
	model, known := tiny(t, "llama"), tinymodels.Decoders()["llama"]
	r := newRig(t, model, generate.Config{CacheTokens: 1024})
	var clients sync.WaitGroup
	for client := range 20 {
		clients.Go(func() {
			rng := rand.New(rand.NewPCG(uint64(client), 0))
			for range 50 {
				ctx, hangUp := context.WithCancel(t.Context())
				s := must(r.Start(ctx, generate.Request{Prompt: slices.Concat(known.Prompt[:rng.IntN(45)], randomPrompt(rng, 1+rng.IntN(30)))}))
				for range rng.IntN(4) {
					must(s.Next())
				}
				hangUp()
				if _, err := readAll(s); err != nil && !errors.Is(err, context.Canceled) {
					t.Error(err)
				}
			}
		})
	}
	clients.Wait()
	if s := r.Stats(); s.UsedPages != 0 || s.KeptPages == 0 {
		t.Errorf("after 1,000 hang-ups: %+v", s)
	}
	if got := ids(r.run(generate.Request{Prompt: known.Prompt, MaxTokens: len(known.Tokens)})); !slices.Equal(got, known.Tokens) {
		t.Errorf("the prefixes that they left give %v, want %v", got, known.Tokens)
	}
}

func TestClosingEndsTheStreams(t *testing.T) {
	r := newRig(t, tiny(t, "llama"), generate.Config{Streams: 1})
	var last *generate.Stream
	for range 50 {
		last = r.start(generate.Request{Prompt: []int32{1}})
	}
	r.Close()
	_, whileWaiting := readAll(last)
	_, afterwards := r.Start(t.Context(), generate.Request{Prompt: []int32{1}})
	if fault.CodeOf(whileWaiting) != fault.ModelUnavailable || fault.CodeOf(afterwards) != fault.ModelUnavailable || r.Stats().CacheBytes != 0 {
		t.Errorf("got %v, then %v, and %+v", whileWaiting, afterwards, r.Stats())
	}
}

func TestCachesCountAndGiveWay(t *testing.T) {
	const limit, tokenBytes = 64 << 20, 2 * 2 * 2 * 8 * 4
	model, known := tiny(t, "llama"), tinymodels.Decoders()["llama"]
	e := newEngine(t, limit, engine.Config{Limits: engine.Limits{MemoryWait: time.Minute}})
	config := generate.Config{CacheTokens: limit * 5 / 8 / tokenBytes}
	first, second := rigOn(t, e, model, config), rigOn(t, e, model, config)
	long := first.start(generate.Request{Prompt: []int32{1}})
	if used, _, _ := e.CPU().Memory().Usage(); used < limit*5/8 || first.Stats().CacheBytes != limit*5/8 {
		t.Errorf("%d bytes are counted for %+v", used, first.Stats())
	}
	if got := ids(second.run(generate.Request{Prompt: known.Prompt, MaxTokens: len(known.Tokens)})); !slices.Equal(got, known.Tokens) {
		t.Errorf("after waiting for memory: got %v, want %v", got, known.Tokens)
	}
	if got := first.read(long); len(got) != model.Context-1 || first.Stats().CacheBytes != 0 {
		t.Errorf("the running stream has %d tokens, and its cache %+v", len(got), first.Stats())
	}

	_, err := rigOn(t, e, model, generate.Config{CacheTokens: limit / tokenBytes}).Start(t.Context(), generate.Request{Prompt: []int32{1}})
	if fault.CodeOf(err) != fault.OutOfMemory {
		t.Errorf("a cache as large as the limit: %v", err)
	}
}

func TestTheReportTellsOfALoad(t *testing.T) {
	r := newRig(t, tiny(t, "llama"), generate.Config{})
	for _, loads := range []bool{true, false} {
		s := r.start(generate.Request{Prompt: []int32{1}, MaxTokens: 1})
		if (s.Report.Load > 0) != loads || loads && s.Report.Compile == 0 {
			t.Errorf("a request that loads the model (%v) has %+v", loads, s.Report)
		}
		r.read(s)
	}
}

func TestATokenCostsNoPlanning(t *testing.T) {
	e := newEngine(t, 0, engine.Config{})
	r := rigOn(t, e, tiny(t, "llama"), generate.Config{})
	r.run(generate.Request{Prompt: []int32{1, 2, 3, 4, 5}, MaxTokens: 2})
	before := e.Stats().PlanMisses
	r.run(generate.Request{Prompt: []int32{6, 5, 4, 3, 2, 1}, MaxTokens: 1000, Sampling: generate.Sampling{Temperature: 1, TopP: 0.9}})
	if misses := e.Stats().PlanMisses - before; misses != 0 {
		t.Errorf("%d plans were compiled", misses)
	}
}
