package service

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/tensord/tensord/events"
	"github.com/tensord/tensord/internal/fault"
)

const (
	// refreshWait is how long a request waits for a new reading before it takes the last.
	refreshWait = 250 * time.Millisecond
	clearWait   = 30 * time.Second
)

// DeviceInfo describes a device.
type DeviceInfo struct {
	ID        string           `json:"id"`
	UUID      string           `json:"uuid"`
	Name      string           `json:"name"`
	Health    events.Health    `json:"health"`
	Reason    string           `json:"reason,omitempty"`
	Memory    deviceMemory     `json:"memory"`
	Telemetry events.Telemetry `json:"telemetry"`
}

// deviceMemory has the whole device's bytes, and this server's share of them.
type deviceMemory struct {
	Total *uint64 `json:"total_bytes,omitempty"`
	Used  *uint64 `json:"used_bytes,omitempty"`
	Free  *uint64 `json:"free_bytes,omitempty"`
	Held  *int    `json:"held_bytes,omitempty"`
	Limit *int    `json:"limit_bytes,omitempty"`
}

func (d *Devices) deviceInfo(status events.Status) DeviceInfo {
	t := status.Telemetry
	info := DeviceInfo{
		ID: status.ID, UUID: status.UUID, Name: status.Name, Health: status.Health, Reason: status.Reason,
		Memory: deviceMemory{Total: t.MemoryTotal, Used: t.MemoryUsed, Free: t.MemoryFree}, Telemetry: t,
	}
	for _, b := range d.known() {
		if b.Device().ID == status.ID {
			held, _, limit := b.Memory().Usage()
			info.Memory.Held, info.Memory.Limit = &held, &limit
		}
	}
	return info
}

// DeviceInfos describes each device by its last reading.
func (d *Devices) DeviceInfos() []DeviceInfo {
	infos := []DeviceInfo{}
	for _, status := range d.Monitor.Devices() {
		infos = append(infos, d.deviceInfo(status))
	}
	return infos
}

func (d *Devices) refreshDevices(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, refreshWait)
	defer cancel()
	d.Monitor.Refresh(ctx)
}

// FindDevice takes an id or a UUID.
func (d *Devices) FindDevice(name string) (events.Status, error) {
	status, found := d.Monitor.Device(name)
	if !found {
		var ids []string
		for _, known := range d.Monitor.Devices() {
			ids = append(ids, known.ID)
		}
		return status, fault.Errorf(fault.DeviceNotFound, "there is no device %.100q; this server has %s", name, strings.Join(ids, ", "))
	}
	return status, nil
}

// ListDevices describes each device, with a new reading if that comes soon.
func (sc *Scope) ListDevices() ([]DeviceInfo, error) {
	if err := sc.AwaitDevices(); err != nil {
		return nil, err
	}
	sc.service.refreshDevices(sc.ctx)
	return sc.service.DeviceInfos(), nil
}

// ClearDevice puts a device back in service if it passes a check.
func (sc *Scope) ClearDevice(name string) (DeviceInfo, error) {
	s := sc.service
	device, err := s.FindDevice(name)
	if err != nil {
		return DeviceInfo{}, err
	}
	ctx, cancel := context.WithTimeout(sc.ctx, clearWait)
	defer cancel()
	if err := s.Monitor.Clear(ctx, device.ID); err != nil {
		return DeviceInfo{}, fault.Errorf(fault.StillFaulty, "%s was not cleared: %w", device.ID, err)
	}
	device, _ = s.Monitor.Device(device.ID)
	s.Log.Info("cleared a device", "device", device.ID, "health", device.Health)
	return s.deviceInfo(device), nil
}

// Subscribe opens a subscription to events, which the caller closes.
func (s *Service) Subscribe(f events.Filter) (*events.Subscription, error) {
	subscription, err := s.Hub.Subscribe(f)
	switch {
	case errors.Is(err, events.ErrClosed):
		return nil, errShuttingDown
	case err != nil:
		return nil, fault.Errorf(fault.Busy, "%w (--max-subscribers); try again shortly", err)
	}
	return subscription, nil
}
