//go:build cgo && linux

package events

import (
	"fmt"
	"runtime"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// watchDriver reports the driver's binding to and unbinding from GPUs, where
// it is new enough to tell of them.
func (m *Monitor) watchDriver(lib nvml.Interface, gpus []*gpu) {
	if !hasSymbols(lib, "nvmlSystemEventSetCreate", "nvmlSystemRegisterEvents", "nvmlSystemEventSetWait", "nvmlSystemEventSetFree") {
		return
	}
	var create nvml.SystemEventSetCreateRequest
	create.Version = nvml.STRUCT_VERSION(create, 1)
	if lib.SystemEventSetCreate(&create) != nvml.SUCCESS {
		return
	}
	free := nvml.SystemEventSetFreeRequest{Set: create.Set}
	free.Version = nvml.STRUCT_VERSION(free, 1)
	register := nvml.SystemRegisterEventRequest{
		Set:        create.Set,
		EventTypes: nvml.SystemEventTypeGpuDriverBind | nvml.SystemEventTypeGpuDriverUnbind,
	}
	register.Version = nvml.STRUCT_VERSION(register, 1)
	if lib.SystemRegisterEvents(&register) != nvml.SUCCESS {
		_ = lib.SystemEventSetFree(&free)
		return
	}
	m.workers.Go(func() {
		m.relayDriverEvents(lib, create.Set, gpus)
		_ = lib.SystemEventSetFree(&free)
	})
}

func (m *Monitor) relayDriverEvents(lib nvml.Interface, set nvml.SystemEventSet, gpus []*gpu) {
	records := make([]nvml.SystemEventData_v1, 16)
	// The request points to the buffer, which cgo allows only if that is pinned.
	var pinner runtime.Pinner
	pinner.Pin(&records[0])
	defer pinner.Unpin()
	wait := nvml.SystemEventSetWaitRequest{
		Set: set, Timeoutms: uint32(watchSlice.Milliseconds()), Data: &records[0], DataSize: uint32(len(records)),
	}
	wait.Version = nvml.STRUCT_VERSION(wait, 1)
	for m.watching.Err() == nil {
		start := time.Now()
		wait.NumEvent = 0
		if lib.SystemEventSetWait(&wait) != nvml.SUCCESS || wait.NumEvent == 0 {
			if left := watchSlice - time.Since(start); left > time.Millisecond {
				sleep(m.watching, left) // a wait that fails at once must not spin
			}
			continue
		}
		for _, record := range records[:min(int(wait.NumEvent), len(records))] {
			m.reportBinding(record, gpus)
		}
	}
}

func (m *Monitor) reportBinding(record nvml.SystemEventData_v1, gpus []*gpu) {
	kind := TypeDriverBind
	if record.EventType == nvml.SystemEventTypeGpuDriverUnbind {
		kind = TypeDriverUnbind
	}
	address := fmt.Sprintf("%04x:%02x:%02x.0", record.GpuId>>16, record.GpuId>>8&0xff, record.GpuId&0xff)
	locate := func(e *Event) {
		e.Message += " at " + address
		e.Data["pci_address"], e.Data["gpu_id"] = address, record.GpuId
	}
	known := false
	for _, g := range gpus {
		if id := g.pciID.Load(); id != nil && *id == record.GpuId {
			known = true
			if kind == TypeDriverUnbind {
				g.link.Store(nil)
			}
			f := g.newFinding(kind)
			locate(&f.Event)
			m.report(g.device, f)
		}
	}
	if !known {
		e := describe(kind)
		locate(&e)
		m.hub.Publish(e)
	}
}
