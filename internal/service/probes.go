package service

import (
	"strings"

	"github.com/tensord/tensord/internal/fault"
)

// Live fails once only a new process can help.
func (s *Service) Live() error {
	if err := s.fatalFault(); err != nil {
		return fault.Errorf(fault.NotLive, "%w", err)
	}
	return nil
}

// Ready fails while the server should get no requests.
func (s *Service) Ready() error {
	if err := s.fatalFault(); err != nil {
		return fault.Errorf(fault.NotReady, "%w", err)
	}
	if reason := s.notReady(); reason != "" {
		return fault.Errorf(fault.NotReady, "%s", reason)
	}
	if s.NeedModels {
		if failed := s.Models.FailedAtStart(); len(failed) > 0 {
			return fault.Errorf(fault.NotReady, "--strict-readiness is set, and these models failed to load: %.300s; the log has the reasons", strings.Join(failed, ", "))
		}
	}
	if s.NeedGPU {
		return s.checkAnyGPUIsUsable()
	}
	return nil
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
