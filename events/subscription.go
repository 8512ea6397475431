package events

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

var (
	// ErrTooManySubscribers means that a Hub is at its limit.
	ErrTooManySubscribers = errors.New("too many event subscribers")
	// ErrClosed means that a Hub, Monitor or Set was used after its Close.
	ErrClosed = errors.New("the source of events is closed")
)

// Filter selects events. The zero value passes every new event, except those
// of TypeTensor and TypeTelemetry.
type Filter struct {
	Types    []Type
	Device   string   // an id or a UUID
	Severity Severity // the least that passes
	After    *uint64  // the seq to resume from
}

func (f *Filter) matches(t topic) bool {
	return (len(f.Types) == 0 || slices.Contains(f.Types, t.kind)) &&
		(f.Device == "" || f.Device == t.device || f.Device == t.uuid) &&
		(f.Severity == "" || t.severity.rank() >= f.Severity.rank())
}

// Subscription is one reader's place in a Hub's history. Use it from one
// goroutine at a time.
type Subscription struct {
	hub       *Hub
	filter    Filter
	histories []*history
	ready     chan struct{}
	start     uint64
	cursor    uint64
	foreign   bool   // After is not a seq of this Hub, and no gap has said so yet
	reported  uint64 // the newest missed event that a gap has covered
	closed    bool
}

// Subscribe starts a subscription, which the caller must close.
func (h *Hub) Subscribe(f Filter) (*Subscription, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return nil, ErrClosed
	}
	if h.subscribers >= h.config.MaxSubscribers {
		return nil, fmt.Errorf("%w: the limit is %d", ErrTooManySubscribers, h.config.MaxSubscribers)
	}
	h.subscribers++
	s := h.newSubscription(f)
	for _, kept := range s.histories {
		kept.readers[s] = struct{}{}
	}
	if f.After != nil {
		s.wake()
	}
	return s, nil
}

// History returns the kept events that match f, oldest first, and the seq to
// resume from. If f.After is set and events were missed, a gap comes first.
func (h *Hub) History(f Filter) (events []*Event, newest uint64) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	s := h.newSubscription(f)
	if f.After == nil {
		s.cursor, s.reported = h.origin, h.newest
	}
	return s.read(math.MaxInt), h.newest
}

func (h *Hub) newSubscription(f Filter) *Subscription {
	s := &Subscription{hub: h, filter: f, ready: make(chan struct{}, 1), start: h.newest, cursor: h.newest}
	if f.After != nil {
		s.cursor = *f.After
		if s.foreign = s.cursor < h.origin || s.cursor > h.newest; s.foreign {
			s.cursor = h.origin
		}
	}
	if len(f.Types) == 0 {
		s.histories = []*history{h.general, h.residency}
	}
	for _, t := range f.Types {
		if kept := h.historyOf(t); !slices.Contains(s.histories, kept) {
			s.histories = append(s.histories, kept)
		}
	}
	return s
}

// Hello returns the event that opens a stream. Its Seq is the newest at the
// time of subscribing.
func (s *Subscription) Hello(data map[string]any) *Event {
	return notice(TypeHello, Info, s.start, "subscribed to events", data)
}

// Ready receives when Take may have something.
func (s *Subscription) Ready() <-chan struct{} { return s.ready }

// Seq returns the After that resumes behind everything taken so far.
func (s *Subscription) Seq() uint64 { return s.cursor }

// Take returns the next events in order, at most the Hub's Queue of them,
// without waiting. If some were missed, a gap comes first. To resume behind
// any of them, the gap included, use its Seq.
func (s *Subscription) Take() []*Event {
	s.hub.mu.RLock()
	defer s.hub.mu.RUnlock()
	return s.read(s.hub.config.Queue)
}

func (s *Subscription) read(limit int) []*Event {
	var batch []*Event
	var missed uint64
	for _, kept := range s.histories {
		batch = kept.appendAfter(batch, s.cursor, &s.filter, limit)
		missed = max(missed, kept.missedThrough(max(s.cursor, s.reported), &s.filter))
	}
	if len(s.histories) > 1 {
		slices.SortFunc(batch, func(a, b *Event) int { return cmp.Compare(a.Seq, b.Seq) })
	}
	next := s.hub.newest
	if len(batch) >= limit {
		batch = batch[:limit]
		next = batch[limit-1].Seq
		s.wake()
	}
	if s.foreign || missed != 0 {
		batch = slices.Insert(batch, 0, s.gap(missed, batch))
		s.foreign, s.reported = false, max(s.reported, missed)
	}
	s.cursor = next
	return batch
}

func (s *Subscription) gap(missed uint64, following []*Event) *Event {
	seq := max(s.cursor, missed)
	if len(following) > 0 {
		// One history may still hold events older than those another dropped.
		seq = min(seq, following[0].Seq-1)
	}
	if s.foreign {
		started := time.UnixMicro(int64(s.hub.origin)).UTC().Format(time.RFC3339)
		return notice(TypeGap, Warning, seq, "the server restarted, or is another one: it has no events from before "+started,
			map[string]any{"reason": "unknown_seq", "after": *s.filter.After, "started": started})
	}
	message := fmt.Sprintf("events were missed: the history keeps the last %d, and %d each of residency, tensor and telemetry",
		s.hub.config.History, s.hub.config.Queue)
	return notice(TypeGap, Warning, seq, message, map[string]any{"reason": "overrun", "after": s.cursor})
}

// notice makes an event for one subscriber, which takes no seq of its own.
func notice(t Type, severity Severity, seq uint64, message string, data map[string]any) *Event {
	return &Event{Seq: seq, Time: time.Now().UTC(), Type: t, Severity: severity, Message: message, Count: 1, Data: data}
}

func (s *Subscription) wake() {
	select {
	case s.ready <- struct{}{}:
	default:
	}
}

// Close gives up the subscriber's place.
func (s *Subscription) Close() {
	s.hub.mu.Lock()
	defer s.hub.mu.Unlock()
	if s.closed {
		return
	}
	s.closed = true
	s.hub.subscribers--
	for _, kept := range s.histories {
		delete(kept.readers, s)
	}
}
