package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/tensord/tensord/events"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
)

// largeInputs is the size from which stored inputs are not worth moving, whatever the work.
const largeInputs = 1 << 20

// maxPlans bounds how often a job is planned for a device that keeps refusing parts of the plan. It then falls back.
const maxPlans = 8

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

// place has try do the job on the device that suits it. A full or failed GPU
// passes it to the next, and the CPU stands in if no GPU turns out to do.
func (p *placer) place(ctx context.Context, j *job, try func(*device) error) error {
	if j.options.Device == cpuID {
		return p.tryOn(ctx, j, p.devices.cpu, try)
	}
	gpu, why, err := p.placeOnGPU(ctx, j, try)
	if why.given() {
		err = j.report.leaveGPU(why, j.options.Strict)
	}
	if j.report.ReasonCode != "" && !j.dry {
		p.announce(j.report.Decision, gpu)
	}
	if !why.given() || err != nil {
		return err
	}
	return p.tryOn(ctx, j, p.devices.cpu, try)
}

// placeOnGPU returns the last GPU that it chose, and either the job's outcome or a reason to leave the GPUs.
func (p *placer) placeOnGPU(ctx context.Context, j *job, try func(*device) error) (gpu *device, why reason, err error) {
	gpus, why := p.devices.usable(j.options.Device)
	if !why.given() {
		gpus, why = confine(j.script.Models, gpus, j.options.Device)
	}
	if why.given() {
		return nil, why, nil
	}
	gpu = j.chooseGPU(gpus)
	why, err = p.reasonForCPU(ctx, j, gpu)
	if why.given() || err != nil {
		return gpu, why, err
	}
	for {
		err = p.tryOn(ctx, j, gpu, try)
		why = p.fallbackReason(j, gpu, err)
		full := fault.CodeOf(err) == fault.OutOfMemory && !isFinal(err)
		if !why.given() && !full {
			return gpu, why, err
		}
		for _, t := range j.stored {
			if err := p.devices.checkReadable(t); err != nil {
				return gpu, reason{}, err
			}
		}
		gpus = slices.DeleteFunc(slices.Clone(gpus), func(d *device) bool { return d == gpu })
		if len(gpus) == 0 || !full && why.code != fault.DeviceFailed {
			return gpu, why, err
		}
		gpu = j.chooseGPU(gpus)
	}
}

func (p *placer) tryOn(ctx context.Context, j *job, d *device, try func(*device) error) error {
	j.report.Executed = d.id
	d.load.Add(1)
	defer d.load.Add(-1)
	for plans := 1; ; plans++ {
		err := p.memory.retry(ctx, d, j.report, &j.memory, func() error { return try(d) })
		if !errors.Is(err, backend.ErrReplan) || plans == maxPlans {
			return err
		}
	}
}

// reasonForCPU returns why auto is better off without a usable GPU, if it is.
func (p *placer) reasonForCPU(ctx context.Context, j *job, gpu *device) (reason, error) {
	if j.options.Device != auto || j.options.Strict || j.stateful {
		return reason{}, nil
	}
	onCPU, onGPUs := j.storedOn(p.devices.cpu), 0
	for _, d := range p.devices.gpus() {
		onGPUs += j.storedOn(d)
	}
	if onGPUs > 0 && onGPUs >= onCPU || onCPU == 0 && j.script.Writes() {
		return reason{}, nil
	}
	first, err := j.stages.first(ctx)
	switch {
	case err != nil:
		return reason{}, err
	case onCPU >= largeInputs, onCPU > 0 && (first.Host == nil && first.Work.IsLight() || len(j.script.Models) == 0 && first.Break):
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
		if !j.script.Writes() || j.options.Strict { // a write never spills to the host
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
		err = p.memory.retry(ctx, d, report, &memoryWait{}, func() (err error) {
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
