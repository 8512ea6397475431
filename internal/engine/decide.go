package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tensord/tensord/events"
	"github.com/tensord/tensord/internal/fault"
)

// largeInputs is the size from which stored inputs are not worth moving, whatever the work.
const largeInputs = 1 << 20

// placement fills in the server's defaults.
func (e *Engine) placement(p Placement) (Placement, error) {
	if err := CheckDevice(p.Device); err != nil {
		return p, err
	}
	p.Device = cmp.Or(p.Device, e.config.Device)
	p.Strict = (p.Strict || e.config.Strict) && p.Device != cpuID
	return p, nil
}

// place has attempt do the job on the device that suits it, and once more on the CPU if a GPU turns out not to.
func (j *job) place(ctx context.Context, attempt func(context.Context, *device) error) error {
	if j.options.Device == cpuID {
		return j.attemptOn(ctx, j.cpu, attempt)
	}
	gpus, why := j.usableGPUs(j.options.Device)
	if why == nil {
		gpus, why = j.owner.confine(gpus, j.options.Device)
	}
	var gpu *device
	if why == nil {
		gpu = j.chooseGPU(gpus)
		var err error
		if why, err = j.reasonForCPU(ctx, gpu); err != nil {
			return err
		}
	}
	if why == nil {
		err := j.attemptOn(ctx, gpu, attempt)
		if why = j.fallbackReason(gpu, err); why == nil {
			if j.report.ReasonCode != "" {
				j.announce(gpu)
			}
			return err
		}
		for _, t := range j.stored {
			if err := j.checkReadable(t); err != nil {
				return err
			}
		}
	}
	err := j.report.explain(why, j.options.Strict)
	j.announce(gpu)
	if err != nil {
		return err
	}
	return j.attemptOn(ctx, j.cpu, attempt)
}

func (j *job) attemptOn(ctx context.Context, d *device, attempt func(context.Context, *device) error) error {
	j.report.Executed = d.id
	d.load.Add(1)
	defer d.load.Add(-1)
	return j.withMemory(ctx, d, j.report, func() error { return attempt(ctx, d) })
}

func (j *job) announce(gpu *device) {
	if !j.dry {
		j.announceFallback(j.report.Decision, gpu)
	}
}

// chooseGPU prefers the GPU with most of the stored inputs. Operators that store
// keep to the first, so that later runs find their tensors together. Other work goes to the least busy.
func (j *job) chooseGPU(gpus []*device) *device {
	if len(gpus) == 1 {
		return gpus[0]
	}
	if richest := slices.MaxFunc(gpus, func(a, b *device) int { return j.storedOn(a) - j.storedOn(b) }); j.storedOn(richest) > 0 {
		return richest
	}
	if len(j.script.stores) > 0 && len(j.script.models) == 0 {
		return gpus[0]
	}
	return slices.MinFunc(gpus, func(a, b *device) int { return int(a.load.Load() - b.load.Load()) })
}

func (j *job) storedOn(d *device) (bytes int) {
	for _, t := range j.stored {
		if t.Device == d.id {
			bytes += t.Bytes
		}
	}
	return bytes
}

// reasonForCPU returns why auto is better off without a usable GPU, or nil.
func (j *job) reasonForCPU(ctx context.Context, gpu *device) (why, err error) {
	if j.options.Device != auto || j.options.Strict {
		return nil, nil
	}
	onCPU, onGPUs := j.storedOn(j.cpu), 0
	for _, d := range j.gpus {
		onGPUs += j.storedOn(d)
	}
	if onGPUs > 0 && onGPUs >= onCPU || onCPU == 0 && len(j.script.stores) > 0 {
		return nil, nil
	}
	first, err := j.firstStage(ctx)
	switch {
	case err != nil:
		return nil, err
	case onCPU >= largeInputs, onCPU > 0 && (first.work.isLight() || len(j.script.models) == 0 && first.cut):
		return fault.Errorf(InputsOnCPU, "the stored inputs are on the CPU (%d bytes), and are not moved unless device=cuda asks for it", onCPU), nil
	case onCPU == 0 && !first.cut && first.work.isLight():
		return j.cpuFaster(gpu, first.work), nil
	}
	return nil, nil
}

// fallbackReason returns the error of an attempt on a GPU if it is one that the CPU can make up for, and else nil.
func (j *job) fallbackReason(gpu *device, err error) error {
	if _, final := errors.AsType[finalError](err); err == nil || final {
		return nil
	}
	if failure := j.failure(gpu); failure != nil {
		return failure
	}
	switch fault.CodeOf(err) {
	case fault.UnsupportedOp, fault.UnsupportedDType, fault.MissingLibrary, fault.DeviceFailed:
		return err
	case fault.OutOfMemory:
		if len(j.script.stores) == 0 || j.options.Strict { // a write never spills to the host
			return err
		}
	}
	return nil
}

// finalError is an error that neither waiting nor another device would mend.
type finalError struct{ error }

func (e finalError) Unwrap() error { return e.error }

// explain records why the work goes to the CPU, or under strict returns the refusal.
func (d *Decision) explain(why error, strict bool) error {
	d.Executed, d.ReasonCode, d.Reason = cpuID, fault.CodeOf(why), sentence(why.Error())
	if !strict {
		return nil
	}
	d.Executed = None
	return &fault.Error{Code: fault.StrictFallback, Err: &Refusal{*d}}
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

func (e *Engine) announceFallback(d Decision, passedOver *device) {
	f := events.Fallback{Requested: d.Requested, Executed: d.Executed, ReasonCode: string(d.ReasonCode), Reason: d.Reason}
	if passedOver != nil {
		f.Device = passedOver.id
	}
	e.config.Monitor.Fallback(f)
}
