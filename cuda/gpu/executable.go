package gpu

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tensord/tensord/cuda/internal/codegen"
	"github.com/tensord/tensord/cuda/internal/driver"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/plan"
)

// maxStagingBytes bounds a lane's pinned memory. A run that moves more copies from and to its callers' memory.
const maxStagingBytes = 64 << 20

// executable is a program with its kernels loaded.
type executable struct {
	device  *device
	program *backend.Program
	refs    atomic.Int64

	modules map[string]*module
	// By step: a generated kernel's function, and whether it takes a programmatic dependent launch.
	functions    []driver.Function
	programmatic []bool
	// nextWeighted holds, by step, the next task whose kernel has Weights.
	nextWeighted []*backend.Task
	// backward marks the steps that take their rows from the last to the first.
	backward []bool

	// The host's side of the run lies in the lane's staging: the flag, the host
	// arena, and then the inputs and outputs, if all of that fits.
	staged       bool
	stagingBytes int
	hostRegions  []plan.Region
	stagedAt     map[hostBuffer]int
	// The first joinedUploads steps are issued as the one copy joinedUpload.
	joinedUploads int
	joinedUpload  plan.Memcpy

	replayable bool
	perLane    [laneCount]laneState
}

type hostBuffer struct {
	space plan.Space
	index int
}

// laneState is what an executable keeps for one lane, whose holder alone uses it.
type laneState struct {
	products map[driver.Product]*driver.PlannedProduct
	graphs   graphCache
}

func (d *device) Load(ctx context.Context, program *backend.Program) (backend.Executable, error) {
	if err := d.Fault(); err != nil {
		return nil, err
	}
	e := &executable{device: d, program: program, modules: map[string]*module{}}
	e.refs.Store(1)
	var mu sync.Mutex
	var kernels []*codegen.Code
	err := eachKernel(program, func(name string, kernel *codegen.Code) error {
		m, err := d.modules.acquire(ctx, name, kernel)
		if err == nil {
			mu.Lock()
			defer mu.Unlock()
			e.modules[kernel.Generated], kernels = m, append(kernels, kernel)
		}
		return err
	})
	if err != nil {
		e.Close()
		return nil, d.classify(err)
	}
	for _, kernel := range kernels {
		if kernel.Variants != nil {
			d.modules.compiler.precompile(d.lifetime, kernel, d.context.Arch)
		}
	}
	e.findFunctions()
	e.findNextWeights()
	e.alternateDirections()
	e.layOutStaging()
	e.joinUploads()
	e.replayable = e.staged && !synchronous && suitsGraph(program.Plan) &&
		!slices.ContainsFunc(program.Plan.Steps[:len(program.Plan.Steps)-1], holdsHost)
	return e, nil
}

// Precompile implements backend.Precompiler.
func (d *device) Precompile(program *backend.Program) {
	_ = eachKernel(program, func(_ string, kernel *codegen.Code) error {
		d.modules.compiler.precompile(d.lifetime, kernel, d.context.Arch)
		return nil
	})
}

// suitsGraph reports whether a plan issues enough steps for a CUDA graph to pay, and no long loop, each of whose rounds the graph would hold.
func suitsGraph(p *plan.Plan) bool {
	const (
		minSteps    = 5 // the barrier included
		maxRepeated = 4096
	)
	issued := 0
	for range p.Issued() {
		issued++
		if issued > len(p.Steps)+maxRepeated {
			return false
		}
	}
	return issued >= minSteps
}

func holdsHost(step plan.Step) bool {
	switch step.(type) {
	case plan.HostCallback, plan.Barrier:
		return true
	default:
		return false
	}
}

func (e *executable) findFunctions() {
	steps := e.program.Plan.Steps
	e.functions, e.programmatic = make([]driver.Function, len(steps)), make([]bool, len(steps))
	var afterKernel [codegen.Streams]bool
	for i, step := range steps {
		if task := e.program.Tasks[i]; task != nil {
			if kernel, ok := task.Launch.Impl.(*codegen.Code); ok {
				e.functions[i] = e.modules[kernel.Generated].function
				e.programmatic[i] = afterKernel[step.Stream()] && e.device.context.Arch >= 90 && !synchronous
			}
		}
		switch step.(type) {
		case plan.KernelLaunch:
			afterKernel[step.Stream()] = true
		case plan.EventRecord:
		default:
			afterKernel[step.Stream()] = false
		}
	}
}

func (e *executable) findNextWeights() {
	e.nextWeighted = make([]*backend.Task, len(e.program.Tasks))
	var next *backend.Task
	for i, task := range slices.Backward(e.program.Tasks) {
		e.nextWeighted[i] = next
		if task == nil {
			continue
		}
		if kernel, ok := task.Launch.Impl.(*codegen.Code); ok && kernel.Weights.Size > 0 {
			next = task
		}
	}
}

// alternateDirections has a kernel start where the one before it ended, since those rows are still in the L2 cache.
func (e *executable) alternateDirections() {
	e.backward = make([]bool, len(e.program.Tasks))
	endedAtFirst := false
	for i, task := range e.program.Tasks {
		if task != nil {
			kernel, ok := task.Launch.Impl.(*codegen.Code)
			e.backward[i] = ok && kernel.BackwardAt > 0 && !endedAtFirst
			endedAtFirst = e.backward[i]
		}
	}
}

func (e *executable) layOutStaging() {
	e.stagedAt = map[hostBuffer]int{{plan.HostFlag, 0}: 0, {plan.HostArena, 0}: flagBytes}
	size := flagBytes + e.program.HostArenaBytes
	for _, step := range e.program.Plan.Steps {
		var touched []plan.Region
		switch s := step.(type) {
		case plan.Memcpy:
			touched = []plan.Region{s.From, s.To}
		case plan.HostCallback:
			touched = slices.Concat(s.Reads, s.Writes)
		}
		for _, r := range touched {
			if _, placed := e.stagedAt[hostBuffer{r.Space, r.Index}]; !placed && (r.Space == plan.HostInput || r.Space == plan.HostOutput) {
				e.stagedAt[hostBuffer{r.Space, r.Index}], e.hostRegions = size, append(e.hostRegions, r)
				size += (r.Size + 255) &^ 255
			}
		}
	}
	e.staged, e.stagingBytes = size <= maxStagingBytes, size
	if !e.staged {
		e.stagingBytes = flagBytes
	}
}

// Close drops a reference. A run whose caller has left holds one until the device is done.
func (e *executable) Close() {
	if e.refs.Add(-1) != 0 {
		return
	}
	for i := range e.perLane {
		e.perLane[i].graphs.close(e.device)
		for _, product := range e.perLane[i].products {
			product.Close()
		}
	}
	for _, m := range e.modules {
		e.device.modules.release(m)
	}
}

// joinUploads finds the copies at a plan's start whose sources lie in the staging as their targets do in the arena.
func (e *executable) joinUploads() {
	joined := &e.joinedUpload
	for i, step := range e.program.Plan.Steps {
		next, ok := step.(plan.Memcpy)
		if !ok || !e.staged || next.StreamID != 0 || next.From.Space != plan.HostInput || next.From.Offset != 0 || next.To.Space != plan.Arena {
			return
		}
		if i == 0 {
			*joined = next
		}
		at := e.stagedAt[hostBuffer{plan.HostInput, next.From.Index}] - e.stagedAt[hostBuffer{plan.HostInput, joined.From.Index}]
		if at != next.To.Offset-joined.To.Offset || i > 0 && at != (joined.To.Size+255)&^255 {
			return
		}
		joined.From.Size, joined.To.Size = at+next.To.Size, at+next.To.Size
		e.joinedUploads++
	}
}
