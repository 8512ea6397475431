package events

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"
)

// Type names a kind of event.
type Type string

// The types that a GPU reports through NVML, and that a Set can wait for.
const (
	TypeXid                   Type = "xid"
	TypeSingleBitECC          Type = "single_bit_ecc"
	TypeDoubleBitECC          Type = "double_bit_ecc"
	TypeSingleBitECCStorm     Type = "single_bit_ecc_storm"
	TypePState                Type = "pstate"
	TypeClock                 Type = "clock"
	TypePowerSource           Type = "power_source"
	TypeMIGConfig             Type = "mig_config"
	TypeDRAMRetirement        Type = "dram_retirement"
	TypeDRAMRetirementFailure Type = "dram_retirement_failure"
	TypeNonFatalPoison        Type = "non_fatal_poison"
	TypeFatalPoison           Type = "fatal_poison"
	TypeGPUUnavailable        Type = "gpu_unavailable"
	TypeRecoveryAction        Type = "recovery_action"
)

// The types that tell of a GPU's coming and going.
const (
	TypeDriverBind   Type = "driver_bind"
	TypeDriverUnbind Type = "driver_unbind"
	TypeGPULost      Type = "gpu_lost"
)

// The server's own types. Tensor and telemetry events reach only the
// subscribers that name them. Hello and gap pass every filter.
const (
	TypeHealth         Type = "health"
	TypeFallback       Type = "fallback"
	TypeMemoryPressure Type = "memory_pressure"
	TypeModel          Type = "model"
	TypeResidency      Type = "residency"
	TypeTensor         Type = "tensor"
	TypeTelemetry      Type = "telemetry"
	TypeHello          Type = "hello"
	TypeGap            Type = "gap"
)

var allTypes = []Type{
	TypeXid, TypeSingleBitECC, TypeDoubleBitECC, TypeSingleBitECCStorm, TypePState, TypeClock,
	TypePowerSource, TypeMIGConfig, TypeDRAMRetirement, TypeDRAMRetirementFailure,
	TypeNonFatalPoison, TypeFatalPoison, TypeGPUUnavailable, TypeRecoveryAction,
	TypeDriverBind, TypeDriverUnbind, TypeGPULost,
	TypeHealth, TypeFallback, TypeMemoryPressure, TypeModel, TypeResidency, TypeTensor, TypeTelemetry, TypeHello, TypeGap,
}

// ParseType returns the type of that name, in any letter case.
func ParseType(name string) (Type, error) { return parseName("event type", name, allTypes) }

// Severity says how much an event matters.
type Severity string

// A critical event is one that makes a device unhealthy or lost.
const (
	Info     Severity = "info"
	Warning  Severity = "warning"
	Critical Severity = "critical"
)

var severities = []Severity{Info, Warning, Critical}

// ParseSeverity returns the severity of that name, in any letter case.
func ParseSeverity(name string) (Severity, error) { return parseName("severity", name, severities) }

func (s Severity) rank() int { return slices.Index(severities, s) }

func parseName[T ~string](kind, name string, known []T) (T, error) {
	value := T(strings.ToLower(strings.TrimSpace(name)))
	if !slices.Contains(known, value) {
		return "", fmt.Errorf("unknown %s %.40q; use one of %s", kind, name, joinNames(known))
	}
	return value, nil
}

func joinNames[T ~string](values []T) string {
	names := make([]string, len(values))
	for i, value := range values {
		names[i] = string(value)
	}
	return strings.Join(names, ", ")
}

// Event is one thing that happened. Those that a Hub hands out are shared
// between subscribers and must not be changed.
type Event struct {
	Seq      uint64         `json:"seq"`
	Time     time.Time      `json:"time"`
	Type     Type           `json:"type"`
	Severity Severity       `json:"severity"`
	Device   string         `json:"device,omitempty"`
	UUID     string         `json:"uuid,omitempty"`
	Message  string         `json:"message"`
	Count    int            `json:"count"` // how many events of a burst this one stands for
	Data     map[string]any `json:"data"`

	encoding *cachedJSON
}

type cachedJSON struct {
	once sync.Once
	text []byte
}

// JSON returns the event's wire form. A published event is encoded once,
// however many subscribers ask.
func (e *Event) JSON() []byte {
	if e.encoding == nil {
		return e.encode()
	}
	e.encoding.once.Do(func() { e.encoding.text = e.encode() })
	return e.encoding.text
}

func (e *Event) encode() []byte {
	text, err := json.Marshal(e)
	if err != nil {
		// Only Data can fail, and the event still has to arrive.
		plain := *e
		plain.Data = map[string]any{"error": err.Error()}
		text, _ = json.Marshal(&plain)
	}
	return text
}

// maxText bounds each string of an event, and so the memory of the history.
const maxText = 512

// tidy escapes control characters and cuts long text short, since messages
// quote users' names and end up in terminals and logs.
func tidy(text string) string {
	if len(text) <= maxText && !strings.ContainsFunc(text, unicode.IsControl) {
		return text
	}
	var out strings.Builder
	for _, r := range text {
		switch {
		case out.Len() >= maxText:
			return out.String() + "..."
		case unicode.IsControl(r):
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		default:
			out.WriteRune(r)
		}
	}
	return out.String()
}
