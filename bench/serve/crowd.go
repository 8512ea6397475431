package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// crowd is many clients at work, each with a connection of its own, who take the questions in turns.
type crowd struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	working sync.WaitGroup
	samples []samples
	// lastCompile is when an answer last had to wait for a plan, in Unix nanoseconds.
	lastCompile, answers atomic.Int64
}

var errDismissed = errors.New("the measurement has ended")

// startCrowd has each client ask again once it has its answer. With tickets, it first waits for one, and may be refused.
func startCrowd(address string, size int, questions []question, tickets <-chan struct{}) (*crowd, error) {
	var connected []*client
	for range size {
		c, err := dial(address)
		if err != nil {
			for _, c := range connected {
				c.close()
			}
			return nil, err
		}
		connected = append(connected, c)
	}
	w := &crowd{samples: make([]samples, size)}
	w.ctx, w.cancel = context.WithCancelCause(context.Background())
	w.lastCompile.Store(time.Now().UnixNano())
	for i, c := range connected {
		w.working.Go(func() {
			defer c.close()
			for n := i; w.awaitTurn(tickets); n += size {
				got, err := w.ask(c, &questions[n%len(questions)], tickets != nil)
				if err != nil {
					w.cancel(err)
					return
				}
				w.samples[i] = append(w.samples[i], got)
			}
		})
	}
	return w, nil
}

func (w *crowd) awaitTurn(tickets <-chan struct{}) bool {
	if tickets != nil {
		<-tickets
	}
	return w.ctx.Err() == nil
}

func (w *crowd) ask(c *client, q *question, mayBeRefused bool) (sample, error) {
	got, err := c.timed(q.request)
	got.size = q.size
	if got.compiled {
		w.lastCompile.Store(got.end.UnixNano())
	}
	w.answers.Add(1)
	switch got.refused = mayBeRefused && c.reply.status == 503; {
	case err != nil:
		return got, err
	case got.refused && (!c.reply.retryAfter || c.reply.closed):
		return got, fmt.Errorf("a 503 lacks Retry-After, or closes its connection: %s", c.reply.body)
	case got.refused:
		return got, nil
	case q.answer == nil:
		return got, c.reply.refusal()
	}
	return got, q.check(&c.reply)
}

// pause waits, unless a client fails first.
func (w *crowd) pause(d time.Duration) {
	select {
	case <-time.After(d):
	case <-w.ctx.Done():
	}
}

// warmUp returns once answers have been coming for a while without any having needed a new plan, or have not in a long while.
func (w *crowd) warmUp() {
	const patience = 8
	for round := 0; round < patience && w.ctx.Err() == nil; round++ {
		start, answered := time.Now(), w.answers.Load()
		w.pause(*span / 2)
		if w.lastCompile.Load() < start.UnixNano() && w.answers.Load() >= answered+int64(min(len(w.samples), referenceBatch)) {
			return
		}
	}
}

// dismiss lets the requests in flight finish, and returns those that ended within a window.
func (w *crowd) dismiss(from, to time.Time) (samples, error) {
	w.cancel(errDismissed)
	w.working.Wait()
	if err := context.Cause(w.ctx); !errors.Is(err, errDismissed) {
		return nil, err
	}
	return slices.Concat(w.samples...).where(func(s sample) bool { return s.end.After(from) && !s.end.After(to) }), nil
}
