package store

import (
	"context"
	"sync"
)

// turns lets one writer at a time have each name, in the order of arrival.
type turns struct {
	enqueue func() (done func(), err error)

	mu    sync.Mutex
	lines map[key]*line
}

type line struct {
	held    chan struct{}
	members int // the holder and those who wait; under the lock of turns
}

// take waits for a name. A request counts against the limit on waiting; the store's own work does not.
func (t *turns) take(ctx context.Context, k key, request bool) error {
	t.mu.Lock()
	l := t.lines[k]
	if l == nil {
		l = &line{held: make(chan struct{}, 1)}
		t.lines[k] = l
	}
	l.members++
	t.mu.Unlock()

	select {
	case l.held <- struct{}{}:
		return nil
	default:
	}
	if request && t.enqueue != nil {
		done, err := t.enqueue()
		if err != nil {
			t.leave(k)
			return err
		}
		defer done()
	}
	select {
	case l.held <- struct{}{}:
		return nil
	case <-ctx.Done():
		t.leave(k)
		return ctx.Err()
	}
}

func (t *turns) release(k key) { <-t.leave(k).held }

func (t *turns) leave(k key) *line {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.lines[k]
	l.members--
	if l.members == 0 {
		delete(t.lines, k)
	}
	return l
}
