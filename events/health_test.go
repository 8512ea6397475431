package events

import (
	"context"
	"errors"
	"strings"
	"testing"
)

func healthOf(m *Monitor, id string) Health {
	health, _ := m.Health(id)
	return health
}

func TestPolicy(t *testing.T) {
	p, err := ParsePolicy(" XID:63 = unhealthy, xid:unknown=lost,slowdown=healthy,xid:048=degraded,")
	equal(t, err, nil)
	equal(t, []Health{p.judgeXid(63), p.judgeXid(1234), p.judge(faultSlowdown), p.judgeXid(48), p.judgeXid(64)},
		[]Health{Unhealthy, Lost, Healthy, Degraded, Unhealthy})
	for text, want := range map[string]string{"xid:63": "FAULT=HEALTH", "xid:x=lost": "xid:CODE", "model=lost": `"model"`, "xid:1=ill": `"ill"`} {
		if _, err := ParsePolicy(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %s", text, err, want)
		}
	}
}

func TestDefaultPolicyStopsWorkWhereNVIDIAWantsAReset(t *testing.T) {
	for _, code := range []uint64{46, 48, 54, 62, 64, 74, 79, 95, 109, 110, 119, 120, 136, 140, 143, 144, 147, 150, 151, 155, 156, 158} {
		if (Policy{}).judgeXid(code).Usable() {
			t.Errorf("Xid %d leaves the GPU in use", code)
		}
	}
	for _, code := range []uint64{8, 13, 31, 32, 43, 45, 63, 68, 69, 92, 94, 121, 999} {
		if !(Policy{}).judgeXid(code).Usable() {
			t.Errorf("Xid %d takes the GPU out of use", code)
		}
	}
	for _, code := range []uint64{14, 37, 38, 44, 66, 67, 93, 106, 107, 108, 137, 141, 152, 153, 157, 160, 161} {
		equal(t, (Policy{}).judgeXid(code), Healthy)
	}
}

func TestStickyFaultCannotBeCleared(t *testing.T) {
	hub := NewHub(HubConfig{})
	m := NewMonitor(hub, MonitorConfig{Devices: []Device{{ID: "cuda:0"}, {ID: "cuda:1"}}})
	changed, sticky := m.Changed(), errors.New("illegal address")
	m.Fail("cuda:0", sticky)
	m.Fail("cuda:0", errors.New("again"))
	<-changed
	equal(t, errors.Is(m.Fatal(), sticky), true)
	equal(t, errors.Is(m.Clear(t.Context(), "cuda:0"), ErrStillFaulty), true)
	equal(t, []Health{healthOf(m, "cuda:0"), healthOf(m, "cuda:1")}, []Health{Unhealthy, Healthy})
	kept, _ := hub.History(Filter{Severity: Critical})
	equal(t, summary(kept), "cuda:0 is unhealthy: illegal address; only a restart of the process cures it")
}

func TestClearNeedsAPassingCheckAndKeepsFaultsThatArriveMeanwhile(t *testing.T) {
	check := func() error { return errors.New("wrong sum") }
	m := NewMonitor(NewHub(HubConfig{}), MonitorConfig{Devices: []Device{{ID: "cuda:0", Check: func(context.Context) error { return check() }}}})
	xid48 := finding{Event: Event{Type: TypeXid, Message: "Xid 48"}, fault: xidFault(48), health: Unhealthy}

	equal(t, m.Check(t.Context(), "cuda:0") != nil, true)
	equal(t, healthOf(m, "cuda:0"), Unhealthy)
	equal(t, errors.Is(m.Clear(t.Context(), "cuda:0"), ErrStillFaulty), true)

	check = func() error { m.report(m.find("cuda:0"), xid48); return nil } //nolint:unparam // a passing check
	equal(t, errors.Is(m.Clear(t.Context(), "cuda:0"), ErrStillFaulty), true)
	_, reason := m.Health("cuda:0")
	equal(t, reason, "Xid 48")

	check = func() error { return nil }
	equal(t, m.Clear(t.Context(), "cuda:0"), nil)
	equal(t, healthOf(m, "cuda:0"), Healthy)
	equal(t, m.Clear(t.Context(), "cuda:7"), ErrUnknownDevice)

	check = func() error { return ErrNotChecked }
	equal(t, m.Clear(t.Context(), "cuda:0") != nil, true)
	ctx, hangUp := context.WithCancel(t.Context())
	check = func() error { hangUp(); return ctx.Err() }
	equal(t, m.Clear(ctx, "cuda:0") != nil, true)
	equal(t, healthOf(m, "cuda:0"), Healthy)
}

func TestFallbacksAreAllCountedAndSentOnlyWhenNews(t *testing.T) {
	for _, c := range []struct {
		device, requested, code string
		sent                    int
	}{
		{"cpu", "auto", "no_driver", 0},
		{"cpu", "cuda:0", "no_driver", 1},
		{"cuda:0", "auto", "device_failed", 1},
		{"cuda:0", "auto", "cpu_faster", 0},
	} {
		hub := NewHub(HubConfig{})
		m := NewMonitor(hub, MonitorConfig{Devices: []Device{{ID: c.device}}})
		m.Fallback(Fallback{Requested: c.requested, ReasonCode: c.code})
		kept, _ := hub.History(Filter{})
		equal(t, len(kept), c.sent)
		equal(t, m.Fallbacks(c.code), 1)
		hub.Close()
	}
}

func TestHostUtilization(t *testing.T) {
	var h hostSensor
	equal(t, *h.utilization(numbersAfter("cpu  10 0 10 70 10 0 0 0 5 0\ncpu0 1 1", "cpu ")), 20)
	equal(t, *h.utilization([]uint64{40, 0, 10, 80, 10, 0, 0, 0}), 75)
	equal(t, h.utilization([]uint64{40, 0, 10, 80, 10, 0, 0, 0}), nil)
}
