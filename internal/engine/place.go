package engine

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/tensord/tensord/events"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
)

// largeInputs is the size from which stored inputs are not worth moving, whatever the work.
const largeInputs = 1 << 20

// placer chooses the device for a job or an upload, and says why where that is not a GPU.
type placer struct {
	devices  *deviceSet
	memory   *memoryGuard
	defaults Placement
	runTime  time.Duration
	log      *slog.Logger
	speeds   speeds
}

// withDefaults fills in what a request leaves to the server.
func (p *placer) withDefaults(asked Placement) (Placement, error) {
	if err := CheckDevice(asked.Device); err != nil {
		return asked, err
	}
	asked.Device = cmp.Or(asked.Device, p.defaults.Device)
	asked.Strict = (asked.Strict || p.defaults.Strict) && asked.Device != cpuID
	return asked, nil
}

// place has try do the job on the device that suits it, and once more on the CPU if a GPU turns out not to.
func (p *placer) place(ctx context.Context, j *job, try func(*device) error) error {
	if j.options.Device == cpuID {
		return p.tryOn(ctx, j, p.devices.cpu, try)
	}
	gpus, why := p.devices.usable(j.options.Device)
	if !why.given() {
		gpus, why = confine(j.owner, gpus, j.options.Device)
	}
	var gpu *device
	if !why.given() {
		gpu = j.chooseGPU(gpus)
		var err error
		why, err = p.reasonForCPU(ctx, j, gpu)
		if err != nil {
			return err
		}
	}
	if !why.given() {
		err := p.tryOn(ctx, j, gpu, try)
		why = p.fallbackReason(j, gpu, err)
		if !why.given() {
			if j.report.ReasonCode != "" && !j.dry {
				p.announce(j.report.Decision, gpu)
			}
			return err
		}
		for _, t := range j.stored {
			if err := p.devices.checkReadable(t); err != nil {
				return err
			}
		}
	}
	err := j.report.leaveGPU(why, j.options.Strict)
	if !j.dry {
		p.announce(j.report.Decision, gpu)
	}
	if err != nil {
		return err
	}
	return p.tryOn(ctx, j, p.devices.cpu, try)
}

func (p *placer) tryOn(ctx context.Context, j *job, d *device, try func(*device) error) error {
	j.report.Executed = d.id
	d.load.Add(1)
	defer d.load.Add(-1)
	return p.memory.retry(ctx, d, j.report, func() error { return try(d) })
}

// confine keeps those of the usable GPUs that a model, which may be nil, is to be placed on.
func confine(m *Model, gpus []*device, requested string) ([]*device, reason) {
	if m == nil || m.GPUs == nil || requested != auto && requested != anyGPU {
		return gpus, reason{}
	}
	gpus = slices.DeleteFunc(slices.Clone(gpus), func(d *device) bool { return !slices.Contains(m.GPUs, d.id) })
	if len(gpus) == 0 {
		return nil, reasonf(fault.NoDevice, "model %q is confined to %.200s, and none of them is usable", m.Name, strings.Join(m.GPUs, ", "))
	}
	return gpus, reason{}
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
	if len(j.script.Stores) > 0 && len(j.script.Models) == 0 {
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

// reasonForCPU returns why auto is better off without a usable GPU, if it is.
func (p *placer) reasonForCPU(ctx context.Context, j *job, gpu *device) (reason, error) {
	if j.options.Device != auto || j.options.Strict {
		return reason{}, nil
	}
	onCPU, onGPUs := j.storedOn(p.devices.cpu), 0
	for _, d := range p.devices.gpus {
		onGPUs += j.storedOn(d)
	}
	if onGPUs > 0 && onGPUs >= onCPU || onCPU == 0 && len(j.script.Stores) > 0 {
		return reason{}, nil
	}
	first, err := j.stages.first(ctx)
	switch {
	case err != nil:
		return reason{}, err
	case onCPU >= largeInputs, onCPU > 0 && (first.Work.IsLight() || len(j.script.Models) == 0 && first.Break):
		return reasonf(InputsOnCPU, "the stored inputs are on the CPU (%d bytes), and are not moved unless device=cuda asks for it", onCPU), nil
	case onCPU == 0 && !first.Break && first.Work.IsLight():
		return p.cpuFaster(gpu, first.Work), nil
	}
	return reason{}, nil
}

// fallbackReason takes the error of a try on a GPU as a reason, if the CPU can make up for it.
func (p *placer) fallbackReason(j *job, gpu *device, err error) reason {
	if err == nil || isFinal(err) {
		return reason{}
	}
	if why := p.devices.failure(gpu); why.given() {
		return why
	}
	switch fault.CodeOf(err) {
	case fault.UnsupportedOp, fault.UnsupportedDType, fault.MissingLibrary, fault.DeviceFailed:
		return reasonOf(err)
	case fault.OutOfMemory:
		if len(j.script.Stores) == 0 || j.options.Strict { // a write never spills to the host
			return reasonOf(err)
		}
	}
	return reason{}
}

func (p *placer) announce(d Decision, passedOver *device) {
	f := events.Fallback{Requested: d.Requested, Executed: d.Executed, ReasonCode: string(d.ReasonCode), Reason: d.Reason}
	if passedOver != nil {
		f.Device = passedOver.id
	}
	p.devices.monitor.Fallback(f)
}

// allocUpload takes memory on the first GPU that has room, so that tensors stay together, or on the CPU if none is usable.
func (p *placer) allocUpload(ctx context.Context, u *Upload, size int, report *Report) (d *device, buffer *backend.Buffer, err error) {
	devices := []*device{p.devices.cpu}
	if u.Device != cpuID {
		gpus, why := p.devices.usable(u.Device)
		if why.given() {
			err := report.leaveGPU(why, u.Strict)
			p.announce(report.Decision, nil)
			if err != nil {
				return nil, nil, err
			}
		} else {
			devices = gpus
		}
	}
	for _, d = range devices {
		report.Executed = d.id
		err = p.memory.retry(ctx, d, report, func() (err error) {
			buffer, err = backend.AllocLasting(d.Backend, size)
			return err
		})
		if fault.CodeOf(err) != fault.OutOfMemory {
			break
		}
	}
	switch {
	case err == nil:
		return d, buffer, nil
	case u.Strict && fault.CodeOf(err) == fault.OutOfMemory:
		err = report.refuse(reasonOf(err))
		p.announce(report.Decision, d)
		return nil, nil, err
	}
	report.Executed = None
	return nil, nil, fmt.Errorf("storing %q: %w", u.Name, err)
}
