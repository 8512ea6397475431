package handlers

import (
	"net/http"
	"strings"

	"github.com/tensord/tensord/internal/fault"
)

func (s *Server) probeRoutes() []route {
	return []route{
		{"GET", "/v2/health/live", roleNone, "", s.live},
		{"GET", "/v2/health/ready", roleNone, "", s.ready},
	}
}

func (s *Server) live(c *call) error {
	if err := s.fatalFault(); err != nil {
		return fault.Errorf(fault.NotLive, "%w", err)
	}
	return c.json(http.StatusOK, map[string]bool{"live": true})
}

func (s *Server) ready(c *call) error {
	if err := s.fatalFault(); err != nil {
		return fault.Errorf(fault.NotReady, "%w", err)
	}
	if reason := s.notReady(); reason != "" {
		return fault.Errorf(fault.NotReady, "%s", reason)
	}
	if s.NeedGPU {
		if err := s.checkAnyGPUIsUsable(); err != nil {
			return err
		}
	}
	return c.json(http.StatusOK, map[string]bool{"ready": true})
}

func (d *Devices) checkAnyGPUIsUsable() error {
	reasons := []string{"no GPU is usable, and --strict rules out the CPU"}
	for _, b := range d.known() {
		if device := b.Device(); device.GPU {
			health, reason := d.Monitor.Health(device.ID)
			if health.Usable() {
				return nil
			}
			reasons = append(reasons, device.ID+" is "+string(health)+": "+reason)
		}
	}
	return fault.Errorf(fault.NotReady, "%s", strings.Join(reasons, "; "))
}
