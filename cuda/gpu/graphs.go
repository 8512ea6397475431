package gpu

import (
	"context"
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
}

func (c graphCache) close(d *device) {
	for _, entry := range c {
		if entry.graph != 0 {
			d.report(d.context.DestroyGraph(entry.graph))
		}
	}
}

// start gives the run's work to the device: as a graph if the lane has seen its addresses before, else step by step.
func (x *execution) start(ctx context.Context) (err error) {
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
	if found.graph == 0 {
		found.graph, err = x.capture(ctx)
		if driver.IsCaptureBroken(err) { // by whatever synchronises the context, such as a profiler; the next run tries again
			return x.issue(ctx)
		} else if err != nil {
			return err
		}
	}
	copy((*cache)[1:], (*cache)[:at])
	(*cache)[0] = found
	return x.context.Replay(found.graph, x.lane.streams[0])
}

func (x *execution) capture(ctx context.Context) (driver.Graph, error) {
	runtime.LockOSThread() // a capture belongs to its thread
	defer runtime.UnlockOSThread()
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
