package events

import "sort"

// topic is the part of an event that a Filter looks at.
type topic struct {
	kind         Type
	severity     Severity
	device, uuid string
}

func topicOf(e *Event) topic { return topic{e.Type, e.Severity, e.Device, e.UUID} }

// history is a ring of the latest events, guarded by its Hub's lock.
type history struct {
	limit   int
	ring    []*Event
	oldest  int
	readers map[*Subscription]struct{}
	// dropped has the newest seq pushed out for each topic, so that only a
	// subscriber that wanted such an event hears of a gap.
	dropped     map[topic]uint64
	lastDropped uint64
}

func newHistory(limit int) *history {
	return &history{limit: limit, readers: map[*Subscription]struct{}{}, dropped: map[topic]uint64{}}
}

func (h *history) add(e *Event) {
	if len(h.ring) < h.limit {
		h.ring = append(h.ring, e)
		return
	}
	old := h.ring[h.oldest]
	h.dropped[topicOf(old)], h.lastDropped = old.Seq, old.Seq
	h.ring[h.oldest] = e
	h.oldest = (h.oldest + 1) % h.limit
}

func (h *history) at(i int) *Event { return h.ring[(h.oldest+i)%len(h.ring)] }

// appendAfter appends up to limit events that follow seq and match f.
func (h *history) appendAfter(out []*Event, seq uint64, f *Filter, limit int) []*Event {
	i := sort.Search(len(h.ring), func(i int) bool { return h.at(i).Seq > seq })
	for ; i < len(h.ring) && limit > 0; i++ {
		if e := h.at(i); f.matches(topicOf(e)) {
			out = append(out, e)
			limit--
		}
	}
	return out
}

// missedThrough returns the newest dropped event that follows seq and matches
// f, or 0 if there is none.
func (h *history) missedThrough(seq uint64, f *Filter) (newest uint64) {
	if h.lastDropped <= seq {
		return 0
	}
	for t, dropped := range h.dropped {
		if dropped > seq && f.matches(t) {
			newest = max(newest, dropped)
		}
	}
	return newest
}
