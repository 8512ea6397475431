package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const crowd = 32

// answer is a stream, with the time at which each of its tokens arrived.
type answer struct {
	Prompt []int32 `json:"prompt"`
	Tokens []int32 `json:"tokens"`

	length int
	sent   time.Time
	times  []time.Time
}

func (a *answer) first() time.Time { return a.times[0] }
func (a *answer) last() time.Time  { return a.times[len(a.times)-1] }

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1e3 }

type load struct {
	url    string
	client *http.Client
	random *rand.Rand
	// kept has the answers of each load's last round, for the peer to check.
	kept []*answer
}

func newLoad(address string) *load {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 2 * crowd}}
	return &load{url: "http://" + address + "/v1/completions", client: client, random: rand.New(rand.NewPCG(1, 2))}
}

// fresh returns a request whose prompt shares no prefix with any other, so that none is cached.
func (l *load) fresh(promptTokens, length int) *answer {
	const vocabulary = 1024 // that of the tiny model
	a := &answer{length: length}
	for range promptTokens {
		a.Prompt = append(a.Prompt, l.random.Int32N(vocabulary))
	}
	return a
}

// stream fills an answer, and calls begun once: at its first token, or when it fails before that.
func (l *load) stream(a *answer, begun func()) error {
	begun = sync.OnceFunc(begun)
	defer begun()
	body, _ := json.Marshal(map[string]any{"prompt": a.Prompt, "max_tokens": a.length, "temperature": 0, "ignore_eos": true, "stream": true})
	a.sent = time.Now()
	response, err := l.client.Post(l.url, "application/json", bytes.NewReader(body))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var events bytes.Buffer
	// They are parsed afterwards, since the client shares the machine with the server.
	for lines := bufio.NewScanner(io.TeeReader(response.Body, &events)); lines.Scan(); {
		if bytes.HasPrefix(lines.Bytes(), []byte("data: {")) {
			a.times = append(a.times, time.Now())
			begun()
		}
	}
	for line := range bytes.Lines(events.Bytes()) {
		var chunk struct {
			Choices [1]struct {
				IDs []int32 `json:"token_ids"`
			}
		}
		_ = json.Unmarshal(bytes.TrimPrefix(line, []byte("data: ")), &chunk) // any other line adds no token
		a.Tokens = append(a.Tokens, chunk.Choices[0].IDs...)
	}
	if len(a.Tokens) != a.length || len(a.times) != a.length {
		return fmt.Errorf("%d tokens of %d came, with the status %d: %s", len(a.Tokens), a.length, response.StatusCode, events.Bytes()[max(events.Len()-500, 0):])
	}
	return nil
}

// A round of a load gives a figure, and its answers.
type round func() (float64, []*answer, error)

// measure returns the figures of some rounds, in rising order.
func (l *load) measure(once round) (all []float64, err error) {
	var answers []*answer
	for start, warm := time.Now(), false; len(all) < *rounds && err == nil; warm = time.Since(start) >= *settle {
		var figure float64
		figure, answers, err = once()
		if warm || err != nil {
			all = append(all, figure)
		}
	}
	l.kept = append(l.kept, answers...)
	slices.Sort(all)
	return all, err
}

func (l *load) measureAll() (f figures, err error) {
	for _, part := range []struct {
		figure *float64
		once   round
		// worst takes the highest of the rounds, and not the median.
		worst bool
	}{{&f.perToken, l.oneStream, false}, {&f.crowdRate, l.manyStreams, false}, {&f.firstToken, l.firstToken, false}, {&f.longestWait, l.longPromptJoins, true}} {
		all, err := l.measure(part.once)
		if err != nil {
			return f, err
		}
		*part.figure = all[len(all)/2]
		if part.worst {
			*part.figure = slices.Max(all)
		}
	}
	return f, nil
}

// oneStream is on average at the peer's position, 256.
func (l *load) oneStream() (float64, []*answer, error) {
	a := l.fresh(128, 256)
	if err := l.stream(a, func() {}); err != nil {
		return 0, nil, err
	}
	return milliseconds(a.last().Sub(a.first())) / float64(a.length-1), []*answer{a}, nil
}

func (l *load) firstToken() (float64, []*answer, error) {
	a := l.fresh(512, 4)
	if err := l.stream(a, func() {}); err != nil {
		return 0, nil, err
	}
	return milliseconds(a.first().Sub(a.sent)), []*answer{a}, nil
}

// together runs a crowd with prompts of 100 to 400 tokens, and calls meanwhile once each has a token.
// From start to end all of them were decoding.
func (l *load) together(length int, meanwhile func() error) (answers []*answer, start, end time.Time, err error) {
	if *device == "cpu" { // it takes many more steps to read the prompts
		length *= 3
	}
	var streams errgroup.Group
	var begun sync.WaitGroup
	for range crowd {
		a := l.fresh(100+l.random.IntN(301), length)
		answers = append(answers, a)
		begun.Add(1)
		streams.Go(func() error { return l.stream(a, begun.Done) })
	}
	begun.Wait()
	if err := errors.Join(meanwhile(), streams.Wait()); err != nil {
		return nil, start, end, err
	}
	start = slices.MaxFunc(answers, func(x, y *answer) int { return x.first().Compare(y.first()) }).first()
	end = slices.MinFunc(answers, func(x, y *answer) int { return x.last().Compare(y.last()) }).last()
	if !end.After(start) {
		err = errors.New("a stream ended before another began")
	}
	return answers, start, end, err
}

func (l *load) manyStreams() (float64, []*answer, error) {
	answers, start, end, err := l.together(256, func() error { return nil })
	tokens := 0
	for _, a := range answers {
		for _, at := range a.times {
			if at.After(start) && !at.After(end) {
				tokens++
			}
		}
	}
	return float64(tokens) / end.Sub(start).Seconds(), answers, err
}

func (l *load) longPromptJoins() (float64, []*answer, error) {
	long := l.fresh(4096, 4)
	answers, _, end, err := l.together(512, func() error { return l.stream(long, func() {}) })
	if err != nil {
		return 0, nil, err
	} else if end.Before(long.first()) {
		return 0, nil, errors.New("a stream ended before the long prompt was read")
	}
	var longest time.Duration
	for _, a := range answers {
		for i, at := range a.times[1:] {
			if at.After(long.sent) && a.times[i].Before(long.last()) {
				longest = max(longest, at.Sub(a.times[i]))
			}
		}
	}
	return milliseconds(longest), append(answers, long), nil
}
