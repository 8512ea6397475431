//go:build cgo && linux

package events

import (
	"encoding/binary"
	"errors"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// memoryCheckPolls is how many intervals lie between two looks at the memory's
// error records, which cost the driver more than all other queries together.
const memoryCheckPolls = 5

func (g *gpu) poll() Telemetry {
	l := g.link.Load()
	if l == nil {
		return Telemetry{}
	}
	t, err := l.read()
	if errors.Is(err, ErrGPULost) {
		l.lose(err)
		return Telemetry{}
	}
	if err != nil {
		g.reportUnavailable(err)
	}
	if t.ClockReasons != nil {
		if f := l.clockFinding(t.ClockReasons, t.SMClock); f.fault == faultSlowdown {
			l.reportPolled(f)
		} else {
			g.monitor.withdraw(g.device, faultSlowdown)
		}
	}
	l.checkFaults(time.Since(g.memoryChecked) >= memoryCheckPolls*g.monitor.config.PollInterval)
	t.ECCCorrected, t.ECCUncorrected = g.corrected, g.uncorrected
	return t
}

// read takes the cheap measurements. It fails only if the GPU has.
func (l *link) read() (t Telemetry, err error) {
	ok := func(ret nvml.Return) bool {
		if ret == nvml.ERROR_GPU_IS_LOST || ret == nvml.ERROR_RESET_REQUIRED && err == nil {
			err = nvmlError("reading the GPU", ret)
		}
		return ret == nvml.SUCCESS
	}
	t.Time = time.Now().UTC()
	// The second version leaves the driver's reserve out of "used", as
	// nvidia-smi does.
	if l.symbols.memoryV2 {
		if m, ret := l.memoryHandle.GetMemoryInfo_v2(); ok(ret) {
			t.MemoryTotal, t.MemoryUsed, t.MemoryFree = &m.Total, &m.Used, &m.Free
		}
	} else if l.symbols.memory {
		if m, ret := l.memoryHandle.GetMemoryInfo(); ok(ret) {
			t.MemoryTotal, t.MemoryUsed, t.MemoryFree = &m.Total, &m.Used, &m.Free
		}
	}
	if l.symbols.utilization {
		if use, ret := l.handle.GetUtilizationRates(); ok(ret) {
			t.Utilization, t.MemoryUtilization = new(float64(use.Gpu)), new(float64(use.Memory))
		}
	}
	if l.symbols.temperature {
		if degrees, ret := l.handle.GetTemperature(nvml.TEMPERATURE_GPU); ok(ret) {
			t.Temperature = new(float64(degrees))
		}
	}
	if l.symbols.power {
		if milliwatts, ret := l.handle.GetPowerUsage(); ok(ret) {
			t.Power = new(float64(milliwatts) / 1000)
		}
	}
	if l.symbols.energy {
		if millijoules, ret := l.handle.GetTotalEnergyConsumption(); ok(ret) {
			t.Energy = new(float64(millijoules) / 1000)
		}
	}
	if l.symbols.powerLimit {
		if milliwatts, ret := l.handle.GetEnforcedPowerLimit(); ok(ret) {
			t.PowerLimit = new(float64(milliwatts) / 1000)
		}
	}
	t.SMClock, t.MemoryClock = l.clock(nvml.CLOCK_SM), l.clock(nvml.CLOCK_MEM)
	t.PState, t.ClockReasons = l.pstate(), l.clockReasons()
	return t, err
}

// checkFaults looks for the faults whose events NVML can fail to send, or sent
// before anyone listened.
func (l *link) checkFaults(memoryToo bool) {
	if action := l.recoveryAction(); action != nil && *action != 0 {
		l.reportPolled(l.recoveryFinding(action))
	}
	if !memoryToo {
		return
	}
	l.memoryChecked = time.Now()
	l.corrected = l.eccCount(nvml.MEMORY_ERROR_TYPE_CORRECTED)
	if count := l.eccCount(nvml.MEMORY_ERROR_TYPE_UNCORRECTED); count != nil {
		if l.uncorrected != nil && *count > *l.uncorrected {
			f := l.newFinding(TypeDoubleBitECC)
			f.Data["total"] = *count
			l.reportPolled(f)
		}
		l.uncorrected = count
	}
	if l.symbols.retiredPages { // before Ampere, memory is retired by the page
		if pending, ret := l.handle.GetRetiredPagesPendingStatus(); ret == nvml.SUCCESS && pending == nvml.FEATURE_ENABLED {
			l.reportPolled(l.newFinding(TypeDRAMRetirement))
		}
	}
	if l.symbols.remappedRows {
		_, _, pending, failed, ret := l.handle.GetRemappedRows()
		if ret == nvml.SUCCESS && pending {
			l.reportPolled(l.newFinding(TypeDRAMRetirement))
		}
		if ret == nvml.SUCCESS && failed {
			l.reportPolled(l.newFinding(TypeDRAMRetirementFailure))
		}
	}
}

func (l *link) reportPolled(f finding) {
	f.standing, f.Data["polled"] = true, true
	l.monitor.report(l.device, f)
}

// The queries below return nil where the driver or the GPU has no answer.

func (l *link) clock(kind nvml.ClockType) *uint64 {
	if l.symbols.clock {
		if mhz, ret := l.handle.GetClockInfo(kind); ret == nvml.SUCCESS {
			return new(uint64(mhz))
		}
	}
	return nil
}

func (l *link) pstate() *uint64 {
	if l.symbols.pstate {
		if state, ret := l.handle.GetPerformanceState(); ret == nvml.SUCCESS && state != nvml.PSTATE_UNKNOWN {
			return new(uint64(state))
		}
	}
	return nil
}

func (l *link) clockReasons() []string {
	mask, ret := uint64(0), nvml.ERROR_FUNCTION_NOT_FOUND
	if l.symbols.clockEventReasons {
		mask, ret = l.handle.GetCurrentClocksEventReasons()
	} else if l.symbols.clockThrottleReasons {
		mask, ret = l.handle.GetCurrentClocksThrottleReasons()
	}
	if ret != nvml.SUCCESS {
		return nil
	}
	return decodeClockReasons(mask)
}

func (l *link) eccCount(kind nvml.MemoryErrorType) *uint64 {
	if l.symbols.ecc {
		if count, ret := l.handle.GetTotalEccErrors(kind, nvml.VOLATILE_ECC); ret == nvml.SUCCESS {
			return &count
		}
	}
	return nil
}

func (l *link) recoveryAction() *uint32 {
	fields := []nvml.FieldValue{{FieldId: nvml.FI_DEV_GET_GPU_RECOVERY_ACTION}}
	if !l.symbols.fieldValues || l.handle.GetFieldValues(fields) != nvml.SUCCESS || nvml.Return(fields[0].NvmlReturn) != nvml.SUCCESS {
		return nil
	}
	return new(binary.NativeEndian.Uint32(fields[0].Value[:]))
}
