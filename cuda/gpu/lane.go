package gpu

import (
	"context"
	"math/bits"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/tensord/tensord/cuda/internal/codegen"
	"github.com/tensord/tensord/cuda/internal/driver"
)

// laneCount is the number of runs that a GPU works on at once.
const laneCount = 4

// lane is all that one run needs to itself. It is held until the run's work has ended on the device.
type lane struct {
	device *device
	number int

	streams    [codegen.Streams]driver.Stream
	events     []driver.Event
	arena      uintptr
	arenaBytes int
	staging    []byte // pinned; it starts with the flag
	params     []byte
	// counters has codegen.Counters for each stream.
	counters uintptr
}

const streamCounterBytes = 4 * codegen.StreamCounters

// flagBytes keeps the staging behind the flag aligned.
const flagBytes = 256

// lanes hands out the lane that was last in use, whose memory and graphs are warm.
type lanes struct {
	free *semaphore.Weighted
	mu   sync.Mutex
	idle []*lane
}

func newLanes(d *device) *lanes {
	ls := &lanes{free: semaphore.NewWeighted(laneCount)}
	for number := range laneCount {
		ls.idle = append(ls.idle, &lane{device: d, number: number})
	}
	return ls
}

func (ls *lanes) acquire(ctx context.Context) (*lane, error) {
	// Acquire calls ctx.Done, which starts the timer of the run's deadline. A free lane needs none.
	if !ls.free.TryAcquire(1) {
		if err := ls.free.Acquire(ctx, 1); err != nil {
			return nil, err
		}
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.idle[len(ls.idle)-1]
	ls.idle = ls.idle[:len(ls.idle)-1]
	return l, nil
}

func (ls *lanes) release(l *lane) {
	// An idle arena is in no account, so only a small one is kept.
	if _, _, limit := l.device.account.Usage(); l.arenaBytes > limit/(16*laneCount) {
		l.dropArena()
	}
	ls.mu.Lock()
	ls.idle = append(ls.idle, l)
	ls.mu.Unlock()
	ls.free.Release(1)
}

func (ls *lanes) dropIdleArenas() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, l := range ls.idle {
		l.dropArena()
	}
}

func (ls *lanes) close() {
	_ = ls.free.Acquire(context.Background(), laneCount) // fails only if its context ends
	for _, l := range ls.idle {
		l.close()
	}
}

// fit gives the lane at least so much of everything.
func (l *lane) fit(streams, events, arenaBytes, stagingBytes int) (err error) {
	c := l.device.context
	for i := range streams {
		if l.streams[i] == 0 {
			l.streams[i], err = c.NewStream()
			if err != nil {
				return err
			}
		}
	}
	for len(l.events) < events {
		event, err := c.NewEvent(false)
		if err != nil {
			return err
		}
		l.events = append(l.events, event)
	}
	if l.counters == 0 {
		err = l.newCounters()
		if err != nil {
			return err
		}
	}
	if arenaBytes > l.arenaBytes {
		l.dropArena()
		l.arena, err = l.device.allocate(arenaBytes)
		if err != nil {
			return err
		}
		l.arenaBytes = arenaBytes
	}
	if stagingBytes > len(l.staging) {
		l.dropStaging()
		l.staging, err = c.AllocPinned(1 << max(bits.Len(uint(stagingBytes-1)), 20))
	}
	return err
}

func (l *lane) newCounters() error {
	const size = codegen.Streams * streamCounterBytes
	address, err := l.device.allocate(size)
	if err != nil {
		return err
	}
	if err := l.device.context.Fill(address, 0, size, l.streams[0]); err != nil {
		l.device.report(l.device.pool.Free(address))
		return err
	}
	l.counters = address
	return nil
}

func (l *lane) dropArena() {
	if l.arena != 0 {
		l.device.report(l.device.pool.Free(l.arena))
	}
	l.arena, l.arenaBytes = 0, 0
}

func (l *lane) dropStaging() {
	if l.staging != nil {
		l.device.report(l.device.context.FreePinned(l.staging))
	}
	l.staging = nil
}

func (l *lane) close() {
	l.dropArena()
	l.dropStaging()
	if l.counters != 0 {
		l.device.report(l.device.pool.Free(l.counters))
	}
	for _, event := range l.events {
		l.device.report(l.device.context.DestroyEvent(event))
	}
	for _, stream := range l.streams {
		if stream != 0 {
			l.device.report(l.device.context.DestroyStream(stream))
		}
	}
}
