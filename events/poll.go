package events

import (
	"context"
	"encoding/json"
	"sync"
	"time"
)

// freshFor is the age below which Refresh leaves a reading alone, so that no
// number of callers can keep the driver busy.
const freshFor = 100 * time.Millisecond

// pollRequest asks a device's poller for a reading now. A call into a faulty
// driver can hang, so callers wait for the poller and never make it themselves.
type pollRequest struct {
	reconnect bool
	done      chan error
}

// Refresh reads every device anew. A device that has not answered when ctx
// ends keeps its last reading.
func (m *Monitor) Refresh(ctx context.Context) {
	var reads sync.WaitGroup
	for _, d := range *m.devices.Load() {
		if time.Since(d.telemetry.Load().Time) >= freshFor {
			reads.Go(func() { _ = m.ask(ctx, d, false) })
		}
	}
	reads.Wait()
}

func (m *Monitor) ask(ctx context.Context, d *device, reconnect bool) error {
	if !d.polled.Load() {
		return nil
	}
	request := pollRequest{reconnect: reconnect, done: make(chan error, 1)}
	select {
	case d.requests <- request:
	case <-m.watching.Done():
		return ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case err := <-request.done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (m *Monitor) pollLoop(d *device) {
	ticker := time.NewTicker(m.config.PollInterval)
	defer ticker.Stop()
	for {
		select {
		case <-m.watching.Done():
			return
		case <-ticker.C:
			m.publishTelemetry(d, m.read(d))
		case request := <-d.requests:
			var err error
			if request.reconnect {
				err = d.sensor.reconnect()
			}
			if request.reconnect || time.Since(d.telemetry.Load().Time) >= freshFor {
				m.read(d)
			}
			request.done <- err
		}
	}
}

func (m *Monitor) read(d *device) Telemetry {
	reading := d.sensor.poll()
	d.telemetry.Store(&reading)
	return reading
}

func (m *Monitor) publishTelemetry(d *device, reading Telemetry) {
	if reading.Time.IsZero() {
		return
	}
	// Going through JSON gives the event the field names of Telemetry.
	var data map[string]any
	reading.Time = time.Time{}
	if text, err := json.Marshal(reading); err != nil || json.Unmarshal(text, &data) != nil {
		return
	}
	m.hub.Publish(Event{Type: TypeTelemetry, Device: d.ID, UUID: d.UUID, Message: "telemetry of " + d.ID, Data: data})
}
