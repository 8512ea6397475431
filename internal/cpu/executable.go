package cpu

import (
	"context"
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/plan"
)

// shortRun is the counted work under which a run does not queue behind long ones.
const shortRun = 50 * time.Microsecond

// executable runs a plan's steps in their order, each on all free cores. That
// order is one that every stream allows, so events and barriers hold as they come.
type executable struct {
	backend *Backend
	program *backend.Program
	// kernels has an entry for each step, nil but for launches.
	kernels []team.Kernel
	queues  bool
}

// Load implements backend.Backend.
func (b *Backend) Load(_ context.Context, p *backend.Program) (backend.Executable, error) {
	e := &executable{backend: b, program: p, kernels: make([]team.Kernel, len(p.Plan.Steps)), queues: p.MinDuration >= shortRun}
	recorded := map[int]bool{}
	for i, step := range p.Plan.Steps {
		switch step := step.(type) {
		case plan.KernelLaunch:
			var ok bool
			e.kernels[i], ok = p.Tasks[i].Launch.Impl.(team.Kernel)
			if !ok {
				return nil, fmt.Errorf("the CPU cannot load a plan that was compiled for %s", p.Plan.Backend)
			}
		case plan.EventRecord:
			recorded[step.EventID] = true
		case plan.EventWait:
			if !recorded[step.EventID] {
				return nil, fmt.Errorf("step %d waits for event %d, which no earlier step records", i, step.EventID)
			}
		case plan.HostCallback:
			e.queues = false // its callbacks run here too, and would wait for the seat that it holds
		}
	}
	return e, nil
}

func (e *executable) Close() {}

// frugalThreads gives a run a thread for about each millisecond that one core would take. Helpers spin between
// its steps and after them, which for a shorter share costs more than the work does.
func (e *executable) frugalThreads() int {
	const overLeast, bytesPerMillisecond = 10, 10 << 20
	bytes := 0
	for _, weight := range e.program.Weights {
		bytes += weight.Graph.Outputs[0].Bytes()
	}
	onOneCore := overLeast * e.program.MinDuration * time.Duration(e.backend.target.threads)
	return 1 + max(int(onOneCore/time.Millisecond), 0) + bytes/bytesPerMillisecond
}

func (e *executable) Run(ctx context.Context, run *backend.Run) error {
	b := e.backend
	if e.queues {
		arrived := time.Now()
		select {
		case b.seats <- struct{}{}:
			defer func() { <-b.seats }()
		case <-ctx.Done():
			return ctx.Err()
		}
		run.Queued = time.Since(arrived)
	}
	hostArena := team.RoundUp(e.program.ArenaBytes, team.CacheLine)
	arena, err := b.arenas.get(hostArena + e.program.HostArenaBytes)
	if err != nil {
		return err
	}
	defer b.arenas.put(arena)
	x := &execution{executable: e, run: run, arena: arena.bytes[:hostArena], hostArena: arena.bytes[hostArena:]}
	x.team = b.team.Begin(ctx.Done())
	defer x.team.End()
	x.team.Flag = &x.flag
	if run.Frugal {
		x.team.Threads = e.frugalThreads()
	}
	return x.steps(ctx)
}

// execution is the memory of one run.
type execution struct {
	*executable
	run              *backend.Run
	team             *team.Run
	arena, hostArena []byte
	flag             atomic.Uint32
	hostFlag         [4]byte
}

func (x *execution) steps(ctx context.Context) error {
	var start time.Time
	if x.run.Profile != nil {
		start = time.Now()
	}
	for i, shift := range x.program.Plan.Issued() {
		if x.team.Canceled() {
			break
		}
		if x.run.Profile != nil {
			x.run.Profile[i].Start = time.Since(start)
		}
		if err := x.step(ctx, i, shift); err != nil {
			return err
		}
		if x.run.Profile != nil {
			x.run.Profile[i].Duration = time.Since(start) - x.run.Profile[i].Start
		}
	}
	if x.team.Canceled() {
		return ctx.Err()
	}
	if binary.NativeEndian.Uint32(x.hostFlag[:]) != 0 {
		return &fault.Error{Code: fault.IndexOutOfRange, Err: ir.ErrIndex}
	}
	return nil
}

func (x *execution) step(ctx context.Context, i int, shift plan.Shift) error {
	switch step := x.program.Plan.Steps[i].(type) {
	case plan.KernelLaunch:
		task := x.program.Tasks[i]
		x.team.Buffers = x.team.Buffers[:0]
		for _, region := range task.Buffers {
			x.team.Buffers = append(x.team.Buffers, x.start(region))
		}
		x.team.Scratch = x.start(task.Scratch)
		x.kernels[i].Launch(x.team)
	case plan.Memcpy:
		step = step.Shifted(shift)
		copy(x.bytes(step.To), x.bytes(step.From))
	case plan.Memset:
		to := x.bytes(step.To)
		for j := range to {
			to[j] = step.Value
		}
	case plan.HostCallback:
		return x.run.Call(ctx, i, x.allBytes(step.Reads), x.allBytes(step.Writes))
	}
	return nil
}

func (x *execution) start(r plan.Region) unsafe.Pointer {
	return unsafe.Pointer(unsafe.SliceData(x.bytes(r)))
}

// bytes returns a region. Slicing it is the bounds check that kernels rely on.
func (x *execution) bytes(r plan.Region) []byte {
	if r.Size == 0 {
		return nil
	}
	var whole []byte
	switch r.Space {
	case plan.Arena:
		whole = x.arena
	case plan.HostArena:
		whole = x.hostArena
	case plan.Flag:
		whole = unsafe.Slice((*byte)(unsafe.Pointer(&x.flag)), len(x.hostFlag))
	case plan.HostFlag:
		whole = x.hostFlag[:]
	case plan.Input:
		whole = x.run.Inputs[r.Index].Buffer.Host
	case plan.Output:
		whole = x.run.Outputs[r.Index].Buffer.Host
	case plan.HostInput:
		whole = x.run.Inputs[r.Index].Host
	case plan.HostOutput:
		whole = x.run.Outputs[r.Index].Host
	case plan.Weight:
		whole = x.run.Weights[r.Index].Host
	}
	return whole[:len(whole):len(whole)][r.Offset : r.Offset+r.Size]
}

func (x *execution) allBytes(regions []plan.Region) [][]byte {
	all := make([][]byte, len(regions))
	for i, r := range regions {
		all[i] = x.bytes(r)
	}
	return all
}
