package events

import (
	"bytes"
	"encoding/json"
	"errors"
	"log/slog"
	"math"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func subscribe(t *testing.T, hub *Hub, f Filter) *Subscription {
	t.Helper()
	s, err := hub.Subscribe(f)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

// summary lists the events' messages, and "gap" for a gap.
func summary(batch []*Event) string {
	var words []string
	for _, e := range batch {
		if e.Type == TypeGap {
			words = append(words, "gap")
		} else {
			words = append(words, e.Message)
		}
	}
	return strings.Join(words, " ")
}

func publishAll(hub *Hub, kind Type, messages string) {
	for message := range strings.FieldsSeq(messages) {
		hub.Publish(Event{Type: kind, Message: message})
	}
}

func TestFilters(t *testing.T) {
	hub := NewHub(HubConfig{})
	cases := map[string]*Subscription{
		"a b c": subscribe(t, hub, Filter{}),
		"a b":   subscribe(t, hub, Filter{Types: []Type{TypeXid}}),
		"a":     subscribe(t, hub, Filter{Device: "cuda:0"}),
		"b":     subscribe(t, hub, Filter{Device: "GPU-1", Severity: Critical}),
		"b c":   subscribe(t, hub, Filter{Severity: Warning}),
		"d c e": subscribe(t, hub, Filter{Types: []Type{TypeTelemetry, TypeModel, TypeTensor}}),
	}
	hub.Publish(Event{Type: TypeXid, Device: "cuda:0", UUID: "GPU-0", Message: "a"})
	hub.Publish(Event{Type: TypeXid, Device: "cuda:1", UUID: "GPU-1", Severity: Critical, Message: "b"})
	hub.Publish(Event{Type: TypeTensor, Device: "cuda:0", Message: "d"})
	hub.Publish(Event{Type: TypeModel, Severity: Warning, Message: "c"})
	hub.Publish(Event{Type: TypeTelemetry, Device: "cuda:0", Message: "e"})
	for want, s := range cases {
		equal(t, len(s.Ready()), 1)
		equal(t, summary(s.Take()), want)
		equal(t, summary(s.Take()), "")
	}
}

func TestResuming(t *testing.T) {
	before := uint64(time.Now().UnixMicro())
	hub := NewHub(HubConfig{History: 3})
	origin := subscribe(t, hub, Filter{}).Hello(nil).Seq
	if origin < before || origin > uint64(time.Now().UnixMicro()) {
		t.Errorf("seq starts at %d, not at the clock's %d", origin, before)
	}
	publishAll(hub, TypeXid, "1 2 3 4 5")
	for after, want := range map[uint64]string{
		origin + 5: "", origin + 3: "4 5", origin + 2: "3 4 5", origin + 1: "gap 3 4 5",
		origin - 1: "gap 3 4 5", origin + 6: "gap 3 4 5", 0: "gap 3 4 5",
	} {
		batch := subscribe(t, hub, Filter{After: &after}).Take()
		equal(t, summary(batch), want)
		if strings.HasPrefix(want, "gap") {
			equal(t, summary(subscribe(t, hub, Filter{After: &batch[0].Seq}).Take()), "3 4 5")
		}
	}
	equal(t, summary(subscribe(t, hub, Filter{}).Take()), "")
	kept, newest := hub.History(Filter{})
	equal(t, summary(kept), "3 4 5")
	equal(t, newest, origin+5)
}

func TestGapIsOnlyForEventsThatWereWanted(t *testing.T) {
	hub := NewHub(HubConfig{History: 2, Queue: 2})
	xids, models := subscribe(t, hub, Filter{Types: []Type{TypeXid}}), subscribe(t, hub, Filter{Types: []Type{TypeModel}})
	mixed := subscribe(t, hub, Filter{Types: []Type{TypeXid, TypeTensor}})
	publishAll(hub, TypeModel, "m1 m2")
	publishAll(hub, TypeXid, "x")
	publishAll(hub, TypeTensor, "t1 t2 t3 t4")
	equal(t, summary(xids.Take()), "x")
	equal(t, summary(models.Take()), "gap m2")
	batch := mixed.Take()
	equal(t, summary(batch), "gap x t3")
	equal(t, batch[0].Seq < batch[1].Seq, true)
	equal(t, summary(mixed.Take()), "t4")
}

func TestEverySubscriberGetsEveryEventInOrderBesideOneThatNeverReads(t *testing.T) {
	const total = 2000
	hub := NewHub(HubConfig{Queue: 16})
	subscribe(t, hub, Filter{})
	var readers sync.WaitGroup
	for range 20 {
		s := subscribe(t, hub, Filter{})
		readers.Go(func() {
			for seen := 0; seen < total; {
				<-s.Ready()
				for _, e := range s.Take() {
					equal(t, e.Data["n"], any(seen))
					seen++
				}
			}
		})
	}
	for n := range total {
		hub.Publish(Event{Type: TypeXid, Data: map[string]any{"n": n}})
	}
	readers.Wait()
}

func TestBurstsAreMergedAndXidsAreNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := NewHub(HubConfig{})
		s := subscribe(t, hub, Filter{})
		for _, kind := range []Type{TypeClock, TypePState, TypeSingleBitECC, TypeFallback} {
			publishAll(hub, kind, "a b c d")
			equal(t, summary(s.Take()), "a")
			time.Sleep(3 * burstWindow)
			merged := s.Take()
			equal(t, summary(merged), "d")
			equal(t, merged[0].Count, 3)
		}
		publishAll(hub, TypeXid, "x x x")
		publishAll(hub, TypeClock, "first held")
		hub.Publish(Event{Type: TypeClock, Severity: Warning, Message: "hot"})
		hub.Publish(Event{Type: TypeClock, Device: "cuda:1", Message: "other"})
		equal(t, summary(s.Take()), "x x x first hot other")
		hub.Close()
		publishAll(hub, TypeXid, "late")
		equal(t, summary(s.Take()), "held")
	})
}

func TestSubscriberLimit(t *testing.T) {
	hub := NewHub(HubConfig{MaxSubscribers: 1})
	first := subscribe(t, hub, Filter{})
	_, err := hub.Subscribe(Filter{})
	equal(t, errors.Is(err, ErrTooManySubscribers), true)
	first.Close()
	first.Close()
	subscribe(t, hub, Filter{})
	_, err = hub.Subscribe(Filter{})
	equal(t, errors.Is(err, ErrTooManySubscribers), true)
	hub.Close()
	_, err = hub.Subscribe(Filter{})
	equal(t, err, ErrClosed)
}

func TestTextIsEscapedAndCutAndOnlyCriticalEventsAreLogged(t *testing.T) {
	var log bytes.Buffer
	hub := NewHub(HubConfig{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	hub.Publish(Event{Type: TypeModel, Severity: Warning, Message: "é\x1b[2J\n", Data: map[string]any{"name": strings.Repeat("é", 1<<20)}})
	hub.Publish(Event{Type: TypeXid, Severity: Critical, Message: "fatal", Data: map[string]any{"bad": math.NaN()}})
	kept, _ := hub.History(Filter{})
	equal(t, kept[0].Message, `é\x1b[2J\n`)
	equal(t, kept[0].Data["name"], any(strings.Repeat("é", maxText/2)+"..."))
	var decoded Event
	equal(t, json.Unmarshal(kept[1].JSON(), &decoded), nil)
	equal(t, decoded.Seq, kept[1].Seq)
	if strings.Count(log.String(), "\n") != 1 || !strings.Contains(log.String(), "fatal") {
		t.Errorf("the log has %q", log.String())
	}
}
