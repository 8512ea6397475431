package events

import (
	"context"
	"strings"
	"sync/atomic"
	"time"
)

// Device is a device that the program computes on.
type Device struct {
	ID   string // "cpu" or "cuda:N"
	UUID string // finds the GPU in NVML, whose indexes need not be CUDA's
	Name string
	// Check, if set, runs a small piece of work and verifies its answer.
	Check func(context.Context) error
}

// Status is what a Monitor knows of a device.
type Status struct {
	ID        string
	UUID      string
	Name      string
	Health    Health
	Reason    string // empty when healthy
	Telemetry Telemetry
	Xids      []XidCount // since the Monitor started
}

// XidCount says how often a device has reported one Xid at one severity.
type XidCount struct {
	Code     uint64
	Severity Severity
	Count    int64
}

// Telemetry is one reading of a device. What it cannot measure is nil.
type Telemetry struct {
	Time              time.Time `json:"time,omitzero"`
	MemoryTotal       *uint64   `json:"memory_total_bytes,omitempty"`
	MemoryUsed        *uint64   `json:"memory_used_bytes,omitempty"`
	MemoryFree        *uint64   `json:"memory_free_bytes,omitempty"`
	Utilization       *float64  `json:"utilization_percent,omitempty"`
	MemoryUtilization *float64  `json:"memory_utilization_percent,omitempty"`
	Temperature       *float64  `json:"temperature_celsius,omitempty"`
	Power             *float64  `json:"power_watts,omitempty"`
	PowerLimit        *float64  `json:"power_limit_watts,omitempty"`
	Energy            *float64  `json:"energy_joules,omitempty"` // since the driver was loaded
	SMClock           *uint64   `json:"sm_clock_mhz,omitempty"`
	MemoryClock       *uint64   `json:"memory_clock_mhz,omitempty"`
	PState            *uint64   `json:"pstate,omitempty"`
	ClockReasons      []string  `json:"clock_reasons,omitzero"`
	ECCCorrected      *uint64   `json:"ecc_corrected,omitempty"`
	ECCUncorrected    *uint64   `json:"ecc_uncorrected,omitempty"`
}

// A sensor reads one device. Only that device's poller calls it.
type sensor interface {
	// poll takes a reading, and reports the faults that it finds.
	poll() Telemetry
	// reconnect finds the device anew and reports each fault that still
	// holds. It fails if the device cannot be reached.
	reconnect() error
}

// device is a Monitor's record of one device.
type device struct {
	Device
	sensor   sensor           // nil if nothing can read the device
	requests chan pollRequest // to its poller
	polled   atomic.Bool      // it has one

	// Read without a lock, since every run asks for the verdict.
	verdict   atomic.Pointer[verdict]
	telemetry atomic.Pointer[Telemetry]

	// Guarded by the Monitor's lock.
	faults map[fault]verdict
	xids   map[XidCount]int64 // the keys' Count is 0
}

// verdict is what one fault, or the worst of them, means for a device.
type verdict struct {
	health Health
	reason string
	// first and last order the fault's earliest and latest report among all
	// reports of the Monitor.
	first, last uint64
}

func newDevice(info Device) *device {
	d := &device{Device: info, requests: make(chan pollRequest), faults: map[fault]verdict{}, xids: map[XidCount]int64{}}
	d.verdict.Store(&verdict{health: Healthy})
	d.telemetry.Store(&Telemetry{})
	return d
}

// worstFault prefers a fault that needs a restart among equals, and then the
// earliest, which is the likeliest cause of the others.
func (d *device) worstFault() verdict {
	worst := verdict{health: Healthy}
	for _, v := range d.faults {
		if v.health.rank() > worst.health.rank() || v.health == worst.health && v.first < worst.first {
			worst = v
		}
	}
	if sticky, ok := d.faults[faultSticky]; ok && sticky.health == worst.health {
		return sticky
	}
	return worst
}

// bareUUID drops the prefix and letter case, in which CUDA and NVML differ.
func bareUUID(uuid string) string {
	return strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(uuid), "gpu-"), "mig-")
}
