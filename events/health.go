package events

import (
	"context"
	"errors"
	"fmt"
	"maps"
)

var (
	// ErrUnknownDevice means that a Monitor has no device of that name.
	ErrUnknownDevice = errors.New("no such device")
	// ErrNotChecked marks the error of a Check that could not run, for lack of
	// memory say. It does not count against the device.
	ErrNotChecked = errors.New("the check could not run")
	// ErrStillFaulty means that Clear found a device unfit for work.
	ErrStillFaulty = errors.New("the device is still faulty")
)

// Health returns the state of a device, and the reason unless it is healthy.
// It takes no lock. To a nil Monitor, and one that lacks the device, the
// device is healthy.
func (m *Monitor) Health(id string) (Health, string) {
	if m != nil {
		if d := m.find(id); d != nil {
			v := d.verdict.Load()
			return v.health, v.reason
		}
	}
	return Healthy, ""
}

// Changed returns a channel that is closed at the next change of any device's
// health or reason, after the events that tell of it have been published.
func (m *Monitor) Changed() <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.changed
}

// Fail reports a fault that only a new process cures: a sticky CUDA error or a
// stuck GPU. The device becomes unhealthy for good, and Fatal returns the
// first such error. Repeats, and calls on a nil Monitor, do nothing.
func (m *Monitor) Fail(id string, err error) {
	if m == nil {
		return
	}
	d := m.find(id)
	if d == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, known := d.faults[faultSticky]; known {
		return
	}
	if m.fatal == nil {
		m.fatal = fmt.Errorf("%s failed, and only a restart of the process cures it: %w", d.ID, err)
	}
	m.note(d, faultSticky, Unhealthy, fmt.Sprintf("%v; only a restart of the process cures it", err))
	m.announceChange() // a lost device's verdict stays as it was
}

// Fatal returns the first error given to Fail, or nil.
func (m *Monitor) Fatal() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.fatal
}

// Check runs a device's Check, and makes the device unhealthy if that fails.
func (m *Monitor) Check(ctx context.Context, name string) error {
	d := m.find(name)
	if d == nil {
		return ErrUnknownDevice
	}
	if d.Check == nil {
		return nil
	}
	err := d.Check(ctx)
	// A caller that gave up waiting has learnt nothing about the device.
	if err != nil && ctx.Err() == nil && !errors.Is(err, ErrNotChecked) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.note(d, faultCheck, Unhealthy, "a small test kernel failed: "+err.Error())
	}
	return err
}

// Clear forgets a device's faults, if NVML reaches it and finds none that
// keeps it from work, and its Check passes. A fault that still holds, or that
// arrives meanwhile, stays.
func (m *Monitor) Clear(ctx context.Context, name string) error {
	d := m.find(name)
	if d == nil {
		return ErrUnknownDevice
	}
	m.mu.Lock()
	since := m.reports
	sticky, failed := d.faults[faultSticky]
	m.mu.Unlock()
	if failed {
		return fmt.Errorf("%w: %s", ErrStillFaulty, sticky.reason)
	}
	if err := m.ask(ctx, d, true); err != nil {
		return fmt.Errorf("%w: NVML cannot reach it: %w", ErrStillFaulty, err)
	}
	if err := m.unfitSince(d, since); err != nil {
		return err
	}
	if err := m.Check(ctx, name); err != nil {
		return fmt.Errorf("%w: a small test kernel did not pass: %w", ErrStillFaulty, err)
	}
	m.mu.Lock()
	maps.DeleteFunc(d.faults, func(_ fault, v verdict) bool { return v.last <= since })
	m.rejudge(d)
	m.mu.Unlock()
	return m.unfitSince(d, since)
}

func (m *Monitor) unfitSince(d *device, since uint64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, v := range d.faults {
		if v.last > since && !v.health.Usable() {
			return fmt.Errorf("%w: %s", ErrStillFaulty, v.reason)
		}
	}
	return nil
}

// finding is an event, and what it means for its device.
type finding struct {
	Event
	fault  fault
	health Health // empty or Healthy if the event is harmless
	// standing marks a condition that polling will see again and again. Its
	// event is sent only while the fault is new.
	standing bool
}

// report publishes a finding, followed by the change of health that it causes.
func (m *Monitor) report(d *device, f finding) {
	f.Device, f.UUID = d.ID, d.UUID
	switch f.health {
	case Unhealthy, Lost:
		f.Severity = Critical
	case Degraded:
		f.Severity = Warning
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if code, ok := f.Data["xid"].(uint64); ok {
		d.xids[XidCount{Code: code, Severity: f.Severity}]++
	}
	if _, known := d.faults[f.fault]; !known || !f.standing {
		m.hub.Publish(f.Event)
	}
	if f.health != "" && (f.health != Healthy || f.standing) {
		m.note(d, f.fault, f.health, f.Message)
	}
}

// withdraw forgets a fault that has passed by itself.
func (m *Monitor) withdraw(d *device, f fault) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(d.faults, f)
	m.rejudge(d)
}

// note records a fault. The caller holds m.mu.
func (m *Monitor) note(d *device, f fault, health Health, reason string) {
	m.reports++
	v := verdict{health: health, reason: tidy(reason), first: m.reports, last: m.reports}
	if earlier, ok := d.faults[f]; ok {
		v.first = earlier.first
		if earlier.health.rank() > health.rank() {
			v.health, v.reason = earlier.health, earlier.reason
		}
	}
	d.faults[f] = v
	m.rejudge(d)
}

// rejudge publishes a change of the device's state. The caller holds m.mu.
func (m *Monitor) rejudge(d *device) {
	before, now := d.verdict.Load(), d.worstFault()
	if now.health == before.health && now.reason == before.reason {
		return
	}
	// The verdict comes first, so that whoever hears the event finds it true.
	d.verdict.Store(&now)
	e := Event{
		Type: TypeHealth, Severity: Critical, Device: d.ID, UUID: d.UUID,
		Message: fmt.Sprintf("%s is %s: %s", d.ID, now.health, now.reason),
		Data:    map[string]any{"health": now.health, "previous": before.health, "reason": now.reason},
	}
	switch now.health {
	case Healthy:
		e.Severity, e.Message = Info, d.ID+" is healthy again"
		delete(e.Data, "reason")
	case Degraded:
		e.Severity = Warning
	}
	m.hub.Publish(e)
	m.announceChange()
}

func (m *Monitor) announceChange() {
	close(m.changed)
	m.changed = make(chan struct{})
}
