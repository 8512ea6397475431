//go:build cgo && linux

package events

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// hasSymbols reports whether the driver has every one of these functions.
// Calling one that it lacks ends the process, and no recover can help.
func hasSymbols(lib nvml.Interface, names ...string) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return lib.Extensions().LookupSymbol(name) != nil })
}

// nvmlError returns nil for success, which as an nvml.Return is an error too.
func nvmlError(call string, ret nvml.Return) error {
	switch ret {
	case nvml.SUCCESS:
		return nil
	case nvml.ERROR_GPU_IS_LOST:
		return fmt.Errorf("%s: %w", call, ErrGPULost)
	case nvml.ERROR_NOT_SUPPORTED:
		return fmt.Errorf("%s: %w", call, ErrUnsupported)
	default:
		return fmt.Errorf("%s: %w", call, ret)
	}
}

func initError(ret nvml.Return, library string) error {
	switch ret {
	case nvml.ERROR_LIBRARY_NOT_FOUND:
		return fmt.Errorf("%s was not found; install the NVIDIA driver, and give a container the utility capability", library)
	case nvml.ERROR_DRIVER_NOT_LOADED:
		return errors.New("NVML found no NVIDIA driver running; load the kernel module, and give a container access to a GPU")
	case nvml.ERROR_LIB_RM_VERSION_MISMATCH:
		return errors.New("NVML and the NVIDIA kernel module differ in version; reboot to finish the driver's upgrade")
	default:
		return fmt.Errorf("NVML did not start (%s); see whether nvidia-smi works", ret.Error())
	}
}

// startNVML gives every GPU that NVML sees a sensor, and starts its watcher.
func (m *Monitor) startNVML() NVMLInfo {
	library := cmp.Or(m.config.Library, "libnvidia-ml.so.1")
	lib := nvml.New(nvml.WithLibraryPath(library))
	if ret := lib.Init(); ret != nvml.SUCCESS {
		return NVMLInfo{Err: initError(ret, library)}
	}
	m.unload = func() { _ = lib.Shutdown() }
	count, ret := lib.DeviceGetCount()
	if ret != nvml.SUCCESS {
		return NVMLInfo{Err: fmt.Errorf("NVML cannot list the GPUs (%s); see whether nvidia-smi works", ret.Error())}
	}
	var info NVMLInfo
	info.Version, _ = lib.SystemGetNVMLVersion()
	info.DriverVersion, _ = lib.SystemGetDriverVersion()

	symbols := probeSymbols(lib)
	devices := slices.Clone(*m.devices.Load())
	var gpus []*gpu
	for index := range count {
		handle, ret := lib.DeviceGetHandleByIndex(index)
		if ret == nvml.ERROR_NO_PERMISSION {
			continue // another container's GPU
		}
		found := Device{ID: fmt.Sprintf("nvml:%d", index)}
		if ret == nvml.SUCCESS {
			found.UUID, _ = handle.GetUUID()
			found.Name, _ = handle.GetName()
		}
		users := m.devicesOn(lib, symbols, found.UUID)
		if len(users) == 0 {
			users = []*device{newDevice(found)}
			devices = append(devices, users[0])
		}
		for _, d := range users {
			g := &gpu{monitor: m, device: d, lib: lib, symbols: symbols, index: index, uuid: found.UUID}
			d.sensor = g
			gpus = append(gpus, g)
		}
	}
	m.devices.Store(&devices)
	for _, g := range gpus {
		if err := g.reconnect(); errors.Is(err, ErrGPULost) {
			g.reportLost(err)
		} else if err != nil {
			g.reportUnavailable(err)
		}
	}
	for _, d := range devices {
		if d.sensor == nil {
			m.warn(d, "this GPU is not watched", fmt.Errorf("NVML has none with the UUID %q", d.UUID))
		}
	}
	m.watchDriver(lib, gpus)
	return info
}

// warn logs a blind spot, which must not pass for a GPU without faults.
func (m *Monitor) warn(d *device, message string, err error) {
	if m.hub != nil && m.hub.config.Logger != nil {
		m.hub.config.Logger.Warn(message, "device", d.ID, "error", err)
	}
}

// devicesOn returns the program's devices that are the GPU with that UUID, or
// MIG instances of it.
func (m *Monitor) devicesOn(lib nvml.Interface, symbols optionalSymbols, uuid string) (users []*device) {
	for _, d := range *m.devices.Load() {
		if d.UUID == "" || uuid == "" {
			continue
		}
		owner := d.UUID
		if bareUUID(owner) != bareUUID(uuid) && symbols.mig {
			if instance, ret := migHandle(lib, d.UUID); ret == nvml.SUCCESS {
				if parent, ret := instance.GetDeviceHandleFromMigDeviceHandle(); ret == nvml.SUCCESS {
					owner, _ = parent.GetUUID()
				}
			}
		}
		if bareUUID(owner) == bareUUID(uuid) {
			users = append(users, d)
		}
	}
	return users
}

func migHandle(lib nvml.Interface, uuid string) (nvml.Device, nvml.Return) {
	return lib.DeviceGetHandleByUUID("MIG-" + bareUUID(uuid))
}

// optionalSymbols says which of the functions that some drivers lack are there.
type optionalSymbols struct {
	mig, fieldValues, remappedRows, powerSource, memoryV2 bool
	retiredPages                                          bool
	clockEventReasons, clockThrottleReasons               bool
	memory, utilization, temperature, power, powerLimit   bool
	energy, clock, pstate, ecc, pci                       bool
}

func probeSymbols(lib nvml.Interface) optionalSymbols {
	has := func(names ...string) bool { return hasSymbols(lib, names...) }
	return optionalSymbols{
		mig:                  has("nvmlDeviceGetDeviceHandleFromMigDeviceHandle", "nvmlDeviceGetGpuInstanceId"),
		fieldValues:          has("nvmlDeviceGetFieldValues"),
		remappedRows:         has("nvmlDeviceGetRemappedRows"),
		retiredPages:         has("nvmlDeviceGetRetiredPagesPendingStatus"),
		powerSource:          has("nvmlDeviceGetPowerSource"),
		memoryV2:             has("nvmlDeviceGetMemoryInfo_v2"),
		clockEventReasons:    has("nvmlDeviceGetCurrentClocksEventReasons"),
		clockThrottleReasons: has("nvmlDeviceGetCurrentClocksThrottleReasons"),
		memory:               has("nvmlDeviceGetMemoryInfo"),
		utilization:          has("nvmlDeviceGetUtilizationRates"),
		temperature:          has("nvmlDeviceGetTemperature"),
		power:                has("nvmlDeviceGetPowerUsage"),
		powerLimit:           has("nvmlDeviceGetEnforcedPowerLimit"),
		energy:               has("nvmlDeviceGetTotalEnergyConsumption"),
		clock:                has("nvmlDeviceGetClockInfo"),
		pstate:               has("nvmlDeviceGetPerformanceState"),
		ecc:                  has("nvmlDeviceGetTotalEccErrors"),
		pci:                  has("nvmlDeviceGetPciInfo_v3") || has("nvmlDeviceGetPciInfo_v2") || has("nvmlDeviceGetPciInfo"),
	}
}
