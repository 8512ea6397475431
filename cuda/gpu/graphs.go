package gpu

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"unsafe"

	"github.com/tensord/tensord/cuda/internal/driver"
	"github.com/tensord/tensord/internal/backend"
)

// graphsPerLane covers the few addresses that the pool cycles through for a tensor that each run replaces.
const graphsPerLane = 4

// graphCache holds one lane's CUDA graphs of one plan, the most recently used first.
//
// A graph has its addresses built in, so it is kept under them. It keeps no
// tensor alive: whatever lies at those addresses in a later run is that run's.
type graphCache []capture

type capture struct {
	addresses []uintptr
	graph     driver.Graph // 0 until the addresses have come up twice
	refused   bool
}

func (c graphCache) close(d *device) {
	for _, entry := range c {
		if entry.graph != 0 {
			d.report(d.context.DestroyGraph(entry.graph))
		}
	}
}

// start gives the run's work to the device: as a graph if the lane has seen its addresses before, else step by step.
func (x *execution) start(ctx context.Context) error {
	if !x.replayable || x.run.Profile != nil {
		return x.issue(ctx)
	}
	cache, addresses := &x.perLane[x.lane.number].graphs, x.addresses()
	at := slices.IndexFunc(*cache, func(c capture) bool { return slices.Equal(c.addresses, addresses) })
	if at < 0 {
		kept := min(len(*cache), graphsPerLane-1)
		(*cache)[kept:].close(x.device)
		*cache = slices.Insert((*cache)[:kept], 0, capture{addresses: addresses})
		return x.issue(ctx)
	}
	found := (*cache)[at]
	copy((*cache)[1:], (*cache)[:at])
	(*cache)[0] = found
	if found.refused {
		return x.issue(ctx)
	}
	err := x.replay(ctx, &(*cache)[0])
	if _, ofLibrary := errors.AsType[*driver.Error](err); !ofLibrary || x.device.Fault() != nil {
		return err
	}
	// A capture breaks at whatever synchronises the context, such as a profiler. The next run then tries again.
	if !driver.IsCaptureBroken(err) {
		(*cache)[0].refused = true
		x.device.noteRefusal("a CUDA graph was refused, and its steps are launched one by one", err)
	}
	return x.issue(ctx)
}

func (x *execution) replay(ctx context.Context, c *capture) (err error) {
	if c.graph == 0 {
		c.graph, err = x.capture(ctx)
		if err != nil {
			return err
		}
	}
	return x.context.Replay(c.graph, x.lane.streams[0])
}

func (x *execution) capture(ctx context.Context) (driver.Graph, error) {
	runtime.LockOSThread() // a capture belongs to its thread
	defer runtime.UnlockOSThread()
	x.capturing = true
	defer func() { x.capturing = false }()
	return x.context.Capture(x.lane.streams[0], func() error { return x.issue(ctx) })
}

// addresses lists all that can differ between two runs of the plan on this lane. Weights never move.
func (x *execution) addresses() []uintptr {
	list := make([]uintptr, 0, 2+len(x.run.Inputs)+len(x.run.Outputs))
	list = append(list, x.lane.arena, uintptr(unsafe.Pointer(&x.lane.staging[0])))
	for _, args := range [][]backend.Arg{x.run.Inputs, x.run.Outputs} {
		for _, arg := range args {
			if arg.Buffer != nil {
				list = append(list, arg.Buffer.Address)
			}
		}
	}
	return list
}
