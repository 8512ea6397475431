package gpu

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"time"
	"unsafe"

	"github.com/tensord/tensord/cuda/internal/codegen"
	"github.com/tensord/tensord/cuda/internal/driver"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/nap"
	"github.com/tensord/tensord/plan"
	"github.com/tensord/tensord/tensor"
)

// execution is one run on one lane.
type execution struct {
	*executable
	context   *driver.Context
	lane      *lane
	run       *backend.Run
	hostArena []byte // if it is not staged
	marks     []driver.Event
	// capturing keeps a call that only a capture refuses from counting against its kernel.
	capturing bool
}

func (e *executable) Run(ctx context.Context, run *backend.Run) error {
	d := e.device
	asked := time.Now()
	l, err := d.lanes.acquire(ctx)
	if err != nil {
		return err
	}
	run.Queued = time.Since(asked)
	if err = d.Fault(); err == nil {
		err = d.account.Reserve(e.program.ArenaBytes)
	}
	if err != nil {
		d.lanes.release(l)
		return err
	}
	x := &execution{executable: e, context: d.context, lane: l, run: run}
	if err = x.execute(ctx); err != nil && !x.hasEnded() {
		x.abandon()
	} else {
		x.finish()
	}
	return d.classify(err)
}

func (x *execution) execute(ctx context.Context) error {
	p := x.program
	// Each stream has an event to fork and join by, after the plan's own.
	if err := x.lane.fit(p.Plan.Streams, p.Events+p.Plan.Streams, p.ArenaBytes, x.stagingBytes); err != nil {
		return err
	}
	if !x.staged {
		x.hostArena = tensor.New(tensor.Uint8, tensor.Shape{p.HostArenaBytes}).Data
	}
	flag := x.lane.staging[:4]
	clear(flag)
	x.stage(plan.HostInput)
	if err := x.start(ctx); err != nil {
		return err
	}
	if err := x.await(ctx, x.lane.streams[0]); err != nil {
		return err
	}
	if binary.LittleEndian.Uint32(flag) != 0 {
		return &fault.Error{Code: fault.IndexOutOfRange, Err: ir.ErrIndex}
	}
	x.stage(plan.HostOutput)
	return x.readProfile()
}

// stage copies the host's inputs to the lane's pinned memory, or its outputs from there.
func (x *execution) stage(space plan.Space) {
	for _, r := range x.hostRegions {
		switch {
		case !x.staged || r.Space != space:
		case space == plan.HostInput:
			copy(x.host(r), x.run.Inputs[r.Index].Host)
		default:
			copy(x.run.Outputs[r.Index].Host, x.host(r))
		}
	}
}

// host returns the bytes of a region in host memory.
func (x *execution) host(r plan.Region) []byte {
	var base []byte
	switch {
	case x.staged || r.Space == plan.HostFlag:
		base = x.lane.staging[x.stagedAt[hostBuffer{r.Space, r.Index}]:]
	case r.Space == plan.HostInput:
		base = x.run.Inputs[r.Index].Host
	case r.Space == plan.HostOutput:
		base = x.run.Outputs[r.Index].Host
	default:
		base = x.hostArena
	}
	return base[r.Offset:][:r.Size]
}

// address returns where a region in device memory starts.
func (x *execution) address(r plan.Region) uintptr {
	base := x.lane.arena
	switch r.Space {
	case plan.HostFlag: // pinned memory has the same address on the device
		base = uintptr(unsafe.Pointer(&x.lane.staging[0]))
	case plan.Input:
		base = x.run.Inputs[r.Index].Buffer.Address
	case plan.Output:
		base = x.run.Outputs[r.Index].Buffer.Address
	case plan.Weight:
		base = x.run.Weights[r.Index].Address
	}
	return base + uintptr(r.Offset)
}

// resolve returns the address of a place in one of a task's buffers.
func (x *execution) resolve(task *backend.Task, ref codegen.Ref) uintptr {
	region := plan.Region{Space: plan.HostFlag}
	if ref.Buffer >= 0 {
		region = task.Buffers[ref.Buffer]
	} else if ref.Buffer == codegen.Scratch {
		region = task.Scratch
	}
	return x.address(region) + uintptr(ref.Bytes)
}

// await polls a stream, since a synchronise could not be cancelled. One of a GPU's lanes spins while its answer
// may be near, as the driver would. The others nap between polls, as does a long wait, for a small share of the wait so far.
func (x *execution) await(ctx context.Context, stream driver.Stream) error {
	const brief, spinning = 50 * time.Microsecond, 20 * time.Millisecond
	spinner := &x.device.spinning
	defer spinner.CompareAndSwap(x, nil)
	for start := time.Now(); ; {
		if idle, err := x.context.Idle(stream); idle {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		switch waited := time.Since(start); {
		case waited < brief:
		case waited < spinning && (spinner.Load() == x || spinner.CompareAndSwap(nil, x)):
		default:
			spinner.CompareAndSwap(x, nil)
			nap.Until(time.Now().Add(min(max(waited/200, brief/2), 10*time.Millisecond)))
		}
	}
}

// hasEnded reports whether the device is done with a run that failed.
func (x *execution) hasEnded() bool {
	return !slices.ContainsFunc(x.lane.streams[:], func(stream driver.Stream) bool {
		if stream == 0 {
			return false
		}
		idle, err := x.context.Idle(stream)
		return !idle || err != nil && x.context.Fault() == nil
	})
}

// abandon lets the caller go while the device works on. A kernel cannot be
// stopped, so the lane, the buffers and the code stay held until it has ended.
func (x *execution) abandon() {
	held := slices.Clone(x.run.Weights)
	for _, arg := range slices.Concat(x.run.Inputs, x.run.Outputs) {
		if arg.Buffer != nil {
			held = append(held, arg.Buffer)
		}
	}
	for _, buffer := range held {
		buffer.Retain()
	}
	x.refs.Add(1)
	x.run = nil
	go func() {
		stuckAfter := x.device.options.StuckAfter
		for left := time.Now(); !x.hasEnded(); time.Sleep(time.Millisecond) {
			if time.Since(left) > stuckAfter {
				x.context.SetFault(fmt.Errorf("it is stuck: a run was still going on %v after its caller had left", stuckAfter))
				x.device.lanes.release(x.lane) // to wake those that wait; they find the fault
				return
			}
		}
		for _, buffer := range held {
			buffer.Release()
		}
		x.Close()
		x.finish()
	}()
}

func (x *execution) finish() {
	for _, mark := range x.marks {
		x.device.report(x.context.DestroyEvent(mark))
	}
	x.device.account.Release(x.program.ArenaBytes)
	x.device.lanes.release(x.lane)
}
