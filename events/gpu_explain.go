//go:build cgo && linux

package events

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// meanings explains each type. One with an action is a warning at the least.
var meanings = map[Type]struct{ message, action string }{
	TypeSingleBitECC:          {message: "a memory error was corrected"},
	TypeDoubleBitECC:          {"a memory error could not be corrected", actionReset},
	TypeSingleBitECCStorm:     {"memory errors are being corrected at a high rate", xidCatalogue[92].action},
	TypePState:                {message: "the performance state changed"},
	TypeClock:                 {message: "the clocks changed"},
	TypePowerSource:           {message: "the power source changed"},
	TypeMIGConfig:             {message: "the MIG layout changed"},
	TypeDRAMRetirement:        {"faulty memory is being taken out of use", xidCatalogue[63].action},
	TypeDRAMRetirementFailure: {"faulty memory could not be taken out of use", actionReset},
	TypeNonFatalPoison:        {"a process read data spoilt by a memory error; the GPU goes on", xidCatalogue[94].action},
	TypeFatalPoison:           {"data spoilt by a memory error has stopped the GPU", xidCatalogue[95].action},
	TypeGPUUnavailable:        {"the GPU cannot be used", actionReset},
	TypeRecoveryAction:        {"the driver asks for a recovery action", xidCatalogue[xidRecoveryAction].action},
	TypeDriverBind:            {message: "the driver was bound to the GPU"},
	TypeDriverUnbind:          {"the driver was unbound from the GPU", "Bind the driver again, then clear the device."},
	TypeGPULost:               {"the GPU has fallen off the bus or cannot be reached", xidCatalogue[79].action},
}

// recoveryActions is indexed by NVML's value.
var recoveryActions = []struct{ name, action string }{
	{"none", "Nothing."},
	{"gpu_reset", "Reset the GPU (nvidia-smi -r)."},
	{"node_reboot", "Reboot the host."},
	{"drain_p2p", "Stop all traffic between this GPU and its peers, then see what the driver asks for next."},
	{"drain_and_reset", "Let running work finish and reset the GPU (nvidia-smi -r)."},
	{"recover_imex_domain", "Recover the IMEX domain, then clear the device."},
	{"bus_reset", "Reset the GPU's PCI bus."},
	{"system_reboot", "Reboot the whole system."},
}

// clockReasonNames is indexed by the number of NVML's bit.
var clockReasonNames = []string{
	"idle", "application_clocks", "sw_power_cap", "hw_slowdown", "sync_boost", "sw_thermal",
	"hw_thermal", "hw_power_brake", "display_clock", "board_limit", "reliability",
}

// slowdownReasons point to a fault in cooling or power. hw_slowdown is not
// among them: alone, it also shows during a plain change of clocks.
var slowdownReasons = []string{"sw_thermal", "hw_thermal", "hw_power_brake"}

func decodeClockReasons(mask uint64) []string {
	names := []string{}
	for ; mask != 0; mask &= mask - 1 {
		if bit := bits.TrailingZeros64(mask); bit < len(clockReasonNames) {
			names = append(names, clockReasonNames[bit])
		} else {
			names = append(names, fmt.Sprintf("%#x", uint64(1)<<bit))
		}
	}
	return names
}

func describe(t Type) Event {
	meaning := meanings[t]
	e := Event{Type: t, Severity: Info, Message: meaning.message, Data: map[string]any{}}
	if meaning.action != "" {
		e.Severity, e.Data["action"] = Warning, meaning.action
	}
	return e
}

func (g *gpu) newFinding(t Type) finding {
	return finding{Event: describe(t), fault: fault(t), health: g.monitor.config.Policy.judge(fault(t))}
}

// explain gives a record its meaning. NVML sends no details but an Xid's code,
// so they are queried here.
func (l *link) explain(r Record) finding {
	f := l.newFinding(r.Type)
	switch r.Type {
	case TypeXid:
		f = l.xidFinding(r)
	case TypeClock:
		f = l.clockFinding(l.clockReasons(), l.clock(nvml.CLOCK_SM))
	case TypeRecoveryAction:
		f = l.recoveryFinding(l.recoveryAction())
	case TypePState:
		if state := l.pstate(); state != nil {
			f.Message, f.Data["pstate"] = fmt.Sprintf("the performance state is P%d", *state), *state
		}
	case TypePowerSource:
		if source := l.powerSource(); source != "" {
			f.Message, f.Data["source"] = "the power source is "+source, source
		}
	}
	return f
}

func (l *link) xidFinding(r Record) finding {
	entry := lookupXid(r.Xid)
	f := finding{fault: xidFault(r.Xid), health: l.monitor.config.Policy.judgeXid(r.Xid)}
	f.Event = Event{
		Type: TypeXid, Severity: Warning, Message: fmt.Sprintf("Xid %d: %s", r.Xid, entry.name),
		Data: map[string]any{"xid": r.Xid, "name": entry.name, "cause": entry.cause, "action": entry.action},
	}
	if r.Xid == xidRecoveryAction {
		if action := l.recoveryAction(); action != nil {
			recovery := l.recoveryFinding(action)
			f.Data["recovery_action"], f.Data["action"] = recovery.Data["recovery_action"], recovery.Data["action"]
			if *action == 0 {
				f.health = Healthy
			}
		}
	}
	if r.ComputeInstance != NoInstance {
		f.Data["compute_instance_id"] = r.ComputeInstance
	}
	if r.GPUInstance != NoInstance {
		f.Data["gpu_instance_id"] = r.GPUInstance
		f.Message += fmt.Sprintf(" (MIG GPU instance %d)", r.GPUInstance)
		// MIG keeps the faults of a neighbour away from this instance.
		if l.instance != NoInstance && l.instance != r.GPUInstance {
			f.health = Healthy
		}
	}
	return f
}

func (l *link) clockFinding(reasons []string, mhz *uint64) finding {
	f := l.newFinding(TypeClock)
	if mhz != nil {
		f.Data["sm_clock_mhz"] = *mhz
	}
	if reasons != nil {
		f.Data["reasons"] = reasons
	}
	if slices.ContainsFunc(reasons, func(r string) bool { return slices.Contains(slowdownReasons, r) }) {
		f.fault, f.health, f.Severity = faultSlowdown, l.monitor.config.Policy.judge(faultSlowdown), Warning
		f.Message, f.Data["action"] = "heat or the power supply is slowing the GPU down", "Check the GPU's cooling and power supply."
	} else if len(reasons) > 0 {
		f.Message += ": " + strings.Join(reasons, ", ")
	}
	return f
}

func (l *link) recoveryFinding(action *uint32) finding {
	f := l.newFinding(TypeRecoveryAction)
	if action == nil {
		return f
	}
	name := fmt.Sprintf("action_%d", *action)
	if int(*action) < len(recoveryActions) {
		name, f.Data["action"] = recoveryActions[*action].name, recoveryActions[*action].action
	}
	f.Message, f.Data["recovery_action"] = f.Message+": "+name, name
	if *action == 0 {
		f.health, f.Severity, f.Message = Healthy, Info, "the driver asks for no recovery action"
	}
	return f
}

func (l *link) powerSource() string {
	if !l.symbols.powerSource {
		return ""
	}
	source, ret := l.handle.GetPowerSource()
	if ret != nvml.SUCCESS {
		return ""
	}
	return map[nvml.PowerSource]string{
		nvml.POWER_SOURCE_AC: "mains", nvml.POWER_SOURCE_BATTERY: "battery", nvml.POWER_SOURCE_UNDERSIZED: "undersized",
	}[source]
}
