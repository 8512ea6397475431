package events

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Health is the state of a device.
type Health string

// The states, from best to worst.
const (
	Healthy   Health = "healthy"
	Degraded  Health = "degraded"  // works, and needs attention
	Unhealthy Health = "unhealthy" // gets no new work
	Lost      Health = "lost"      // cannot be reached
)

var healthStates = []Health{Healthy, Degraded, Unhealthy, Lost}

// Usable reports whether a device in this state should get new work.
func (h Health) Usable() bool { return h == Healthy || h == Degraded }

func (h Health) rank() int { return slices.Index(healthStates, h) }

// A fault is what a Policy judges: an event type, one Xid, or a slowdown.
type fault string

const (
	faultSlowdown   fault = "slowdown" // heat or the power brake holds the clocks down
	faultUnknownXid fault = "xid:unknown"
	// No policy can overrule these two: CUDA itself refuses the device.
	faultCheck  fault = "check"
	faultSticky fault = "sticky"
)

func xidFault(code uint64) fault { return fault("xid:" + strconv.FormatUint(code, 10)) }

var defaultPolicy = map[fault]Health{
	fault(TypeSingleBitECC):          Healthy,
	fault(TypeSingleBitECCStorm):     Degraded,
	fault(TypeDoubleBitECC):          Unhealthy,
	fault(TypePowerSource):           Healthy,
	fault(TypeMIGConfig):             Healthy,
	fault(TypeDRAMRetirement):        Degraded,
	fault(TypeDRAMRetirementFailure): Unhealthy,
	fault(TypeNonFatalPoison):        Degraded,
	fault(TypeFatalPoison):           Unhealthy,
	fault(TypeGPUUnavailable):        Unhealthy,
	fault(TypeRecoveryAction):        Unhealthy,
	fault(TypeDriverUnbind):          Lost,
	fault(TypeGPULost):               Lost,
	faultSlowdown:                    Degraded,
	faultUnknownXid:                  Degraded,
}

// Policy says what each fault does to a device's health. The zero value is
// the default policy.
type Policy struct{ overrides map[fault]Health }

// ParsePolicy reads changes to the default policy, such as
// "xid:63=unhealthy,slowdown=healthy". A fault is the type of an event that
// reports one, "xid:CODE", "xid:unknown" or "slowdown".
func ParsePolicy(text string) (Policy, error) {
	p := Policy{overrides: map[fault]Health{}}
	for rule := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(rule) == "" {
			continue
		}
		name, state, ok := strings.Cut(rule, "=")
		if !ok {
			return Policy{}, fmt.Errorf("%.40q is not FAULT=HEALTH, such as xid:63=unhealthy", rule)
		}
		f, err := parseFault(name)
		if err != nil {
			return Policy{}, err
		}
		p.overrides[f], err = parseName("health", state, healthStates)
		if err != nil {
			return Policy{}, err
		}
	}
	return p, nil
}

func parseFault(name string) (fault, error) {
	if digits, ok := strings.CutPrefix(strings.ToLower(strings.TrimSpace(name)), "xid:"); ok {
		if code, err := strconv.ParseUint(digits, 10, 64); err == nil {
			return xidFault(code), nil
		}
	}
	f, err := parseName("fault", name, slices.Sorted(maps.Keys(defaultPolicy)))
	if err != nil {
		return "", fmt.Errorf("%w, or xid:CODE", err)
	}
	return f, nil
}

func (p Policy) judge(f fault) Health {
	if health, ok := p.overrides[f]; ok {
		return health
	}
	return defaultPolicy[f]
}

func (p Policy) judgeXid(code uint64) Health {
	if health, ok := p.overrides[xidFault(code)]; ok {
		return health
	}
	if entry, ok := xidCatalogue[code]; ok {
		return entry.health
	}
	return p.judge(faultUnknownXid)
}
