package engine

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/tensord/tensord/internal/fault"
)

// The reasons for running on the CPU that are no backend's error.
const (
	InputsOnCPU fault.Code = "inputs_on_cpu"
	CPUFaster   fault.Code = "cpu_faster"
)

// Refusal is the error of a strict request that could not run wholly on a GPU.
type Refusal struct{ Decision }

func (r *Refusal) Error() string {
	return "strict rules out the CPU, and the request cannot be served wholly on a GPU: " + r.Reason
}

// reason says why work does not run on a GPU. The zero value is no reason.
type reason struct {
	code fault.Code
	text string
}

func reasonf(code fault.Code, format string, args ...any) reason {
	return reason{code, fmt.Sprintf(format, args...)}
}

// reasonOf takes a backend's error as a reason.
func reasonOf(err error) reason {
	return reason{cmp.Or(fault.CodeOf(err), fault.DeviceFailed), err.Error()}
}

func (r reason) given() bool { return r.code != "" }

// err is for where the CPU cannot stand in. It is nil for no reason.
func (r reason) err() error {
	if !r.given() {
		return nil
	}
	return &fault.Error{Code: r.code, Err: errors.New(r.text)}
}

// fallBack records that the work goes to the CPU, and why.
func (d *Decision) fallBack(why reason) {
	d.Executed, d.ReasonCode, d.Reason = cpuID, why.code, sentence(why.text)
}

// refuse records that strict work does not run, and returns its error.
func (d *Decision) refuse(why reason) error {
	d.fallBack(why)
	d.Executed = None
	return &fault.Error{Code: fault.StrictFallback, Err: &Refusal{*d}}
}

// leaveGPU falls back, or under strict refuses.
func (d *Decision) leaveGPU(why reason, strict bool) error {
	if strict {
		return d.refuse(why)
	}
	d.fallBack(why)
	return nil
}

// sentence makes a text fit for a header: printable ASCII, and short.
func sentence(text string) string {
	const maxLength = 400
	var s strings.Builder
	for _, c := range text {
		switch {
		case s.Len() >= maxLength:
			return s.String() + "..."
		case c >= ' ' && c <= '~':
			s.WriteRune(c)
		case c == '\n':
			s.WriteByte(' ')
		default:
			fmt.Fprintf(&s, `\u%04x`, c)
		}
	}
	return s.String()
}
