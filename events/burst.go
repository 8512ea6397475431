package events

import "time"

// burstWindow is the least time between two events of one burst.
const burstWindow = time.Second

// burstKey says which events are alike. It includes the severity and a
// fallback's reason, so that a routine event never hides a new kind of trouble.
type burstKey struct {
	topic
	reason string
}

// A burst's first event goes out at once. Those that follow are held, and the
// last of each window goes out with their count.
type burst struct {
	timer *time.Timer
	held  *Event
}

// holdInBurst reports whether e joins a burst, and so is not sent now. The
// caller holds h.mu.
func (h *Hub) holdInBurst(e *Event) bool {
	switch e.Type {
	case TypeClock, TypePState, TypeSingleBitECC, TypeFallback:
	default:
		return false
	}
	key := burstKey{topic: topicOf(e)}
	key.reason, _ = e.Data["reason_code"].(string)
	b := h.bursts[key]
	if b == nil {
		h.bursts[key] = &burst{timer: time.AfterFunc(burstWindow, func() { h.endWindow(key) })}
		return false
	}
	held := *e
	if b.held != nil {
		held.Count += b.held.Count
	}
	b.held = &held
	return true
}

func (h *Hub) endWindow(key burstKey) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if b := h.bursts[key]; h.release(b) {
		b.timer.Reset(burstWindow)
	} else {
		delete(h.bursts, key)
	}
}

// release sends what b holds, and reports whether there was anything.
func (h *Hub) release(b *burst) bool {
	if b.held == nil {
		return false
	}
	h.record(b.held)
	b.held = nil
	return true
}
