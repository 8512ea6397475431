//go:build cgo && linux

package handlers

import (
	"testing"
	"time"

	"github.com/tensord/tensord/events"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu"
	"github.com/tensord/tensord/internal/service"
	"github.com/tensord/tensord/internal/testing/nvmlstub"
)

// stubGPU computes on the CPU, and is the stub NVML's second GPU.
type stubGPU struct{ backend.Backend }

func (stubGPU) Device() backend.Device {
	return backend.Device{ID: "cuda:0", UUID: nvmlstub.UUID(1), Name: "Stub GPU", GPU: true}
}

func TestXidSteersWorkOffTheGPUUntilItIsCleared(t *testing.T) {
	stub := nvmlstub.New(t, "gpus 2")
	hub := events.NewHub(events.HubConfig{})
	monitor := events.NewMonitor(hub, events.MonitorConfig{Library: stub.Library})
	t.Cleanup(monitor.Close)
	h := newHarness(t, func(s *setup) {
		s.Devices, s.engine.Hub, s.engine.Monitor = service.NewDevices(hub, monitor), hub, monitor
		var err error
		s.Metrics, err = service.NewMetrics()
		if err == nil {
			err = s.Metrics.ObserveDevices(s.Devices)
		}
		if err != nil {
			t.Fatal(err)
		}
		s.engine.OpenGPUs = func() ([]backend.Backend, error) {
			host, err := cpu.New(cpu.Options{MemoryLimit: 1 << 20})
			gpus := []backend.Backend{stubGPU{host}}
			s.Watch(t.Context(), gpus)
			return gpus, err
		}
	})
	const relu = `{"inputs": [[-1, 2]]}`
	run := func(headers ...string) {
		t.Helper()
		h.do("POST /v1/ops/relu?device=cuda", relu).expect(200, `"data":[0,2]`).expectHeaders(headers...)
	}
	run("X-Backend-Executed: cuda:0")
	h.do("PUT /v1/tensors/a?device=cuda", "[1]").expect(201)
	after := h.do("GET /v1/events/next", "").expect(204).Header.Get("X-Event-Seq")

	stub.Do("event 1 8 48")
	h.do("GET /v1/events/next?types=health&timeout_ms=30000&after="+after, "").expect(200, `"device":"cuda:0"`, "Xid 48")
	run("X-Backend-Executed: cpu", "X-Backend-Reason-Code: device_failed")
	h.do("POST /v1/ops/relu?device=cuda&strict=true", relu).expect(503, "strict_fallback", "Xid 48")
	h.do("GET /v1/tensors/a/data", "").expect(410, "device_failed")
	h.do("GET /v1/devices", "").expect(200, `"health":"unhealthy"`, `"id":"nvml:0"`, `"temperature_celsius":41`)
	h.do("GET /v1/events?after=0", "").expect(200, `"gap":`, `"type":"xid"`, `"type":"fallback"`)
	h.do("GET /metrics", "").expect(200, `tensord_fallbacks_total{reason="device_failed"} 2`)
	h.do("GET /v2/health/live", "").expect(200)
	h.do("GET /v2/health/ready", "").expect(200)

	h.do("POST /v1/devices/cuda:0/clear", "").expect(200, `"health":"healthy"`)
	run("X-Backend-Executed: cuda:0")
	h.do("GET /v1/tensors/a/data", "").expect(200, `"data":[1]`)

	// A long poll ends when its device is lost, though its filter passes none of the events.
	lost := make(chan int)
	time.AfterFunc(20*time.Millisecond, func() { lost <- stub.Do("set 1 lost 1") })
	h.do("GET /v1/events/next?device=cuda:0&types=xid&timeout_ms=30000", "").expect(410, "gpu_lost")
	<-lost
}
