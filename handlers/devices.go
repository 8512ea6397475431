package handlers

import (
	"context"
	"net/http"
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

func (s *Server) deviceRoutes() []route {
	return []route{
		{"GET", "/v1/devices", roleRead, "", s.listDevices},
		{"POST", "/v1/devices/{id}/clear", roleAdmin, "", s.clearDevice},
	}
}

type deviceInfo struct {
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

func (d *Devices) deviceInfo(status events.Status) deviceInfo {
	t := status.Telemetry
	info := deviceInfo{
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

func (d *Devices) deviceInfos() []deviceInfo {
	infos := []deviceInfo{}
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

func (d *Devices) findDevice(name string) (events.Status, error) {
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

func (s *Server) listDevices(c *call) error {
	if err := s.awaitDevices(c); err != nil {
		return err
	}
	s.refreshDevices(c.context())
	return c.json(http.StatusOK, map[string]any{"devices": s.deviceInfos()})
}

func (s *Server) clearDevice(c *call) error {
	device, err := s.findDevice(c.param("id"))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.context(), clearWait)
	defer cancel()
	if err := s.Monitor.Clear(ctx, device.ID); err != nil {
		return fault.Errorf(fault.StillFaulty, "%s was not cleared: %w", device.ID, err)
	}
	device, _ = s.Monitor.Device(device.ID)
	s.Log.Info("cleared a device", "device", device.ID, "health", device.Health)
	return c.json(http.StatusOK, s.deviceInfo(device))
}
