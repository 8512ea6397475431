package events

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// DefaultPollInterval is how often a Monitor reads each device, unless told.
const DefaultPollInterval = 2 * time.Second

// MonitorConfig describes the devices to watch, and how.
type MonitorConfig struct {
	Devices      []Device
	Policy       Policy
	PollInterval time.Duration
	// Library is the path of NVML. Empty means libnvidia-ml.so.1.
	Library string
}

// Monitor keeps the health of each device, and publishes what changes it.
type Monitor struct {
	hub     *Hub
	config  MonitorConfig
	devices atomic.Pointer[[]*device]
	hasGPU  atomic.Bool // the program can compute on one

	watching context.Context
	stop     context.CancelFunc
	workers  sync.WaitGroup
	lifetime sync.Mutex // keeps Watch and Close apart
	unload   func()

	mu      sync.Mutex
	nvml    NVMLInfo
	reports uint64
	changed chan struct{}
	fatal   error

	fallbacks sync.Map // reason code to *atomic.Int64
}

// NVMLInfo says whether a Monitor hears from NVML.
type NVMLInfo struct {
	Err           error // why it does not
	Version       string
	DriverVersion string
}

// NewMonitor returns a Monitor whose devices are healthy. Until Watch is
// called it knows only what it is told, and needs no Close.
func NewMonitor(hub *Hub, config MonitorConfig) *Monitor {
	config.PollInterval = cmp.Or(max(config.PollInterval, 0), DefaultPollInterval)
	m := &Monitor{
		hub:     hub,
		config:  config,
		changed: make(chan struct{}),
		nvml:    NVMLInfo{Err: errors.New("NVML has not been started")},
	}
	m.watching, m.stop = context.WithCancel(context.Background())
	m.devices.Store(new([]*device))
	m.add(config.Devices)
	return m
}

func (m *Monitor) add(infos []Device) {
	devices := slices.Clone(*m.devices.Load())
	for _, info := range infos {
		devices = append(devices, newDevice(info))
		if info.ID != hostID {
			m.hasGPU.Store(true)
		}
	}
	m.devices.Store(&devices)
}

// Watch adds the devices that were found since NewMonitor, and starts NVML and
// the polling. When it returns, each device has been read once, and GPUs that
// only NVML sees have been added as "nvml:N". Lacking NVML is no failure: see
// NVML. Call it once.
func (m *Monitor) Watch(more ...Device) { m.watch(more, m.startNVML) }

// WatchHost is Watch without NVML, for a program whose GPUs are yet to come. It then gives those to Watch.
func (m *Monitor) WatchHost(more ...Device) {
	m.watch(more, func() NVMLInfo { return NVMLInfo{Err: errors.New("NVML waits for the NVIDIA driver to start")} })
}

func (m *Monitor) watch(more []Device, start func() NVMLInfo) {
	m.lifetime.Lock()
	defer m.lifetime.Unlock()
	m.add(more)
	if m.watching.Err() != nil {
		return
	}
	if host := m.find(hostID); host != nil && !host.polled.Load() {
		host.sensor = new(hostSensor)
	}
	info := start()
	m.mu.Lock()
	m.nvml = info
	m.mu.Unlock()
	for _, d := range *m.devices.Load() {
		if d.sensor != nil && !d.polled.Load() {
			m.read(d)
			d.polled.Store(true)
			m.workers.Go(func() { m.pollLoop(d) })
		}
	}
}

// Close stops watching, waits for NVML's calls to return, and unloads it.
func (m *Monitor) Close() {
	m.stop()
	m.lifetime.Lock()
	defer m.lifetime.Unlock()
	m.workers.Wait()
	if m.unload != nil {
		m.unload()
		m.unload = nil
	}
}

// NVML returns NVML's versions, or why it is unavailable.
func (m *Monitor) NVML() NVMLInfo {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.nvml
}

func (m *Monitor) find(name string) *device {
	for _, d := range *m.devices.Load() {
		if d.ID == name {
			return d
		}
	}
	for _, d := range *m.devices.Load() {
		if d.UUID != "" && bareUUID(d.UUID) == bareUUID(name) {
			return d
		}
	}
	return nil
}

// Device returns the status of the device with that id or UUID.
func (m *Monitor) Device(name string) (Status, bool) {
	d := m.find(name)
	if d == nil {
		return Status{}, false
	}
	return m.status(d), true
}

// Devices returns the status of every device, with its latest telemetry.
func (m *Monitor) Devices() []Status {
	var all []Status
	for _, d := range *m.devices.Load() {
		all = append(all, m.status(d))
	}
	return all
}

func (m *Monitor) status(d *device) Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	v := d.verdict.Load()
	s := Status{ID: d.ID, UUID: d.UUID, Name: d.Name, Health: v.health, Reason: v.reason, Telemetry: *d.telemetry.Load()}
	for xid, count := range d.xids {
		xid.Count = count
		s.Xids = append(s.Xids, xid)
	}
	slices.SortFunc(s.Xids, func(a, b XidCount) int { return cmp.Compare(a.Code, b.Code) })
	return s
}

// Fallback is work that did not run wholly on a GPU, though one was wanted.
type Fallback struct {
	Requested  string // "auto", "cuda" or "cuda:N"
	Executed   string
	ReasonCode string
	Reason     string
	Device     string // the GPU that was passed over, if any
}

// Fallback counts f. It also publishes it, unless it is no news: the CPU was
// simply faster, or no GPU was either present or asked for. A nil Monitor
// does nothing.
func (m *Monitor) Fallback(f Fallback) {
	if m == nil {
		return
	}
	count, ok := m.fallbacks.Load(f.ReasonCode)
	if !ok {
		count, _ = m.fallbacks.LoadOrStore(f.ReasonCode, new(atomic.Int64))
	}
	count.(*atomic.Int64).Add(1)
	if f.ReasonCode == "cpu_faster" || !m.hasGPU.Load() && !strings.HasPrefix(f.Requested, "cuda") {
		return
	}
	e := Event{
		Type: TypeFallback, Severity: Warning, Message: f.Reason,
		Data: map[string]any{"requested": f.Requested, "executed": f.Executed, "reason_code": f.ReasonCode, "reason": f.Reason},
	}
	if d := m.find(f.Device); d != nil {
		e.Device, e.UUID = d.ID, d.UUID
	}
	m.hub.Publish(e)
}

// Fallbacks returns how many fallbacks had that reason code.
func (m *Monitor) Fallbacks(reasonCode string) int64 {
	if count, ok := m.fallbacks.Load(reasonCode); ok {
		return count.(*atomic.Int64).Load()
	}
	return 0
}
