package events

import (
	"cmp"
	"log/slog"
	"sync"
	"time"
)

// The limits of a Hub whose configuration leaves them out.
const (
	DefaultMaxSubscribers = 10_000
	DefaultQueue          = 1_024
	DefaultHistory        = 10_000
)

// HubConfig holds a Hub's limits. The zero value gives the defaults.
type HubConfig struct {
	MaxSubscribers int
	// Queue is the most events that one subscriber holds at a time, and the
	// length of the separate histories of residency, tensor and telemetry events.
	Queue int
	// History is how many events of all other types are kept.
	History int
	// Logger, if set, receives the critical events, and a Monitor's warnings of
	// GPUs that it cannot watch.
	Logger *slog.Logger
}

// Hub numbers events and keeps the latest. Subscribers read from that history,
// each at its own pace, so a slow one delays nobody and costs no memory.
type Hub struct {
	config HubConfig
	origin uint64 // the seq before the first event
	done   chan struct{}

	mu          sync.RWMutex
	newest      uint64
	general     *history
	residency   *history
	tensors     *history
	telemetry   *history
	bursts      map[burstKey]*burst
	subscribers int
	closed      bool
}

// NewHub returns a Hub whose numbers start from the clock, in microseconds,
// so that they rise across restarts.
func NewHub(config HubConfig) *Hub {
	config.MaxSubscribers = cmp.Or(max(config.MaxSubscribers, 0), DefaultMaxSubscribers)
	config.Queue = cmp.Or(max(config.Queue, 0), DefaultQueue)
	config.History = cmp.Or(max(config.History, 0), DefaultHistory)
	origin := uint64(time.Now().UnixMicro())
	return &Hub{
		config:    config,
		origin:    origin,
		newest:    origin,
		done:      make(chan struct{}),
		general:   newHistory(config.History),
		residency: newHistory(config.Queue),
		tensors:   newHistory(config.Queue),
		telemetry: newHistory(config.Queue),
		bursts:    map[burstKey]*burst{},
	}
}

// Publish sends an event, and never waits for a subscriber. It sets Seq, Time
// and Count, and takes Data over. Severity defaults to Info. A nil or closed
// Hub drops the event.
func (h *Hub) Publish(e Event) {
	if h == nil {
		return
	}
	e.Count = 1
	e.Severity = cmp.Or(e.Severity, Info)
	e.Message = tidy(e.Message)
	if e.Data == nil {
		e.Data = map[string]any{}
	}
	for key, value := range e.Data {
		if text, ok := value.(string); ok {
			if tidied := tidy(text); tidied != text {
				e.Data[key] = tidied
			}
		}
	}

	h.mu.Lock()
	e.Time = time.Now().UTC()
	if !h.closed && !h.holdInBurst(&e) {
		h.record(&e)
	}
	h.mu.Unlock()

	if e.Severity == Critical && h.config.Logger != nil {
		h.config.Logger.Error(e.Message, "event", e.Type, "device", e.Device, "uuid", e.UUID, "seq", e.Seq)
	}
}

// record numbers e and wakes its subscribers. The caller holds h.mu.
func (h *Hub) record(e *Event) {
	h.newest++
	e.Seq = h.newest
	e.encoding = new(cachedJSON)
	kept := h.historyOf(e.Type)
	kept.add(e)
	for s := range kept.readers {
		if s.filter.matches(topicOf(e)) {
			s.wake()
		}
	}
}

func (h *Hub) historyOf(t Type) *history {
	switch t {
	case TypeResidency:
		return h.residency
	case TypeTensor:
		return h.tensors
	case TypeTelemetry:
		return h.telemetry
	default:
		return h.general
	}
}

// Done is closed when the Hub is. Subscribers can still take what was
// published until then.
func (h *Hub) Done() <-chan struct{} { return h.done }

// Close sends the bursts that are being held back, and ends publishing.
func (h *Hub) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return
	}
	for _, b := range h.bursts {
		b.timer.Stop()
		h.release(b)
	}
	h.closed = true
	close(h.done)
}
