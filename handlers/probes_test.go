package handlers

import (
	"context"
	"errors"
	"testing"

	"github.com/tensord/tensord/events"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/service"
)

// probedGPU is a GPU whose check and fault the test sets.
type probedGPU struct {
	backend.Backend
	check, fault error
}

func (*probedGPU) Device() backend.Device        { return backend.Device{ID: "cuda:0", GPU: true} }
func (*probedGPU) Memory() *backend.Account      { return backend.NewAccount("cuda:0", 1000) }
func (g *probedGPU) Check(context.Context) error { return g.check }
func (g *probedGPU) Fault() error                { return g.fault }

func TestProbesFromStartToShutdown(t *testing.T) {
	s := newEventServer(t, events.HubConfig{}, service.Config{})
	s.expect("GET /v2/health/live", 200, "true")
	s.expect("GET /v2/health/ready", 503, "loading")
	s.start()
	s.expect("GET /v2/health/ready", 200, "true")
	s.Drain(t.Context(), 0)
	s.expect("GET /v2/health/live", 200, "true")
	s.expect("GET /v2/health/ready", 503, "shutting down")
}

func TestUnhealthyGPUFailsReadinessOnlyUnderStrictAndUntilCleared(t *testing.T) {
	gpu := &probedGPU{check: errors.New("2 + 2 gave 5")}
	newEventServer(t, events.HubConfig{}, service.Config{}).start(gpu).expect("GET /v2/health/ready", 200, "true")

	s := newEventServer(t, events.HubConfig{}, service.Config{NeedGPU: true}).start(gpu)
	s.expect("GET /v2/health/live", 200, "true")
	s.expect("GET /v2/health/ready", 503, "cuda:0 is unhealthy: a small test kernel failed: 2 + 2 gave 5")
	s.expect("GET /v1/devices", 200, `"memory":{"held_bytes":0,"limit_bytes":1000},"telemetry":{}`)
	s.expect("POST /v1/devices/cuda:0/clear", 409, "gave 5")
	gpu.check = nil
	s.expect("POST /v1/devices/cuda%3A0/clear", 200, `"health":"healthy"`)
	s.expect("GET /v2/health/ready", 200, "true")

	gpu.check = fault.Errorf(fault.OutOfMemory, "full")
	s.expect("POST /v1/devices/cuda:0/clear", 409, "could not run")
	s.expect("GET /v2/health/ready", 200, "true")
}

func TestGPUThatFaultsAtItsFirstKernelStartsUnhealthyAndCausesNoRestartLoop(t *testing.T) {
	sticky := errors.New("uncorrectable ECC error")
	s := newEventServer(t, events.HubConfig{}, service.Config{}).start(&probedGPU{check: sticky, fault: sticky})
	s.expect("GET /v1/devices", 200, `"health":"unhealthy"`)
	s.expect("GET /v2/health/live", 200, "true")
	s.expect("GET /v2/health/ready", 200, "true")
}

func TestStickyFaultFailsBothProbes(t *testing.T) {
	gpu := &probedGPU{}
	s := newEventServer(t, events.HubConfig{}, service.Config{}).start(gpu)
	gpu.fault = errors.New("illegal address")
	s.expect("GET /v2/health/live", 503, "illegal address")
	s.expect("GET /v2/health/ready", 503, "illegal address")
	s.expect("POST /v1/devices/cuda:0/clear", 409, "restart")
}
