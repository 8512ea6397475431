package residency

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"runtime/debug"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/runner"
)

const (
	// gpuFillers is the number of weights that go to a GPU at once, for all loads together. One core
	// cannot copy as fast as the bus, and more would take the lanes and the cores that runs need.
	gpuFillers = 3
	// hostFillers is that for the CPU, where each uses all free cores. The second lets a small load past a large weight.
	hostFillers = 2
	// longestTurn bounds the time for which a fresh load keeps others waiting.
	longestTurn = time.Second
)

// Spent divides the time of a Load.
type Spent struct {
	// Kernels is for building them, and Queue the wait for memory. The rest went into placing weights.
	Kernels, Queue time.Duration
	// Weights says that some of a model's were missing.
	Weights bool
}

// load is one Load of a plan.
type load struct {
	*Plan
	*compiled
	device   *Device
	runBytes int
	waiter   *backend.Waiter
	spent    Spent

	// missing holds, by their index in the program, the weights that the load must place.
	missing map[int]*placing
	// found holds those that were there, each with a reference.
	found []*share
}

type placing struct {
	filler *runner.Filler
	buffer *backend.Buffer
}

// Load puts a compiled plan's kernels and weights on its device, and leases it as TryLease does. runBytes is
// what its run needs there besides. All of that is found, by evicting and by waiting in order, before any weight is placed.
func (p *Plan) Load(ctx context.Context, runBytes int) (Spent, error) {
	l := &load{Plan: p, compiled: p.compiled.Load(), device: p.key.Device, runBytes: runBytes}
	l.waiter = l.device.account.NewWaiter(p.cache().config.MaxWait)
	defer l.waiter.Promise(0)
	l.countAsLoader(1)
	defer l.countAsLoader(-1)
	l.spent.Weights = l.ofModel() && len(l.absent()) > 0
	if err := p.building.Acquire(ctx, 1); err != nil {
		return l.spent, err
	}
	defer p.building.Release(1)
	if err := l.awaitDrains(ctx); err != nil {
		return l.spent, err
	}
	leased := false
	p.cache().change(func(t *trash) { leased = p.lease(t) })
	if leased {
		return l.spent, nil
	}
	err := p.dropIfRefused(l.run(ctx))
	return l.spent, err
}

func (l *load) ofModel() bool { return l.owners.Default != nil }

func (l *load) countAsLoader(change int) {
	l.cache().mu.Lock()
	defer l.cache().mu.Unlock()
	for _, part := range l.parts {
		part.instance.loaders += change
	}
}

// draining returns one of the plan's instances that admits no runs, or nil. It needs the lock.
func (p *Plan) draining() *instance {
	for _, part := range p.compiled.Load().parts {
		if part.instance.drained != nil {
			return part.instance
		}
	}
	return nil
}

func (l *load) awaitDrains(ctx context.Context) error {
	defer func(start time.Time) { l.spent.Queue += time.Since(start) }(time.Now())
	for {
		var drained chan struct{}
		l.cache().change(func(*trash) {
			for in := l.draining(); in != nil; in = l.draining() {
				if l.device.account.HasWaiters() {
					drained = in.drained
					return
				}
				in.endDrain() // whoever wanted its memory has some, or has left
			}
		})
		if drained == nil {
			return nil
		}
		select {
		case <-drained:
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (l *load) run(ctx context.Context) error {
	// An executable may have the addresses of weights built in, so each load has a new one. The old one still holds the kernels.
	start := time.Now()
	executable, err := l.device.Runner.Backend.Load(ctx, l.program)
	l.spent.Kernels += time.Since(start)
	if err != nil {
		return err
	}
	installed := false
	defer func() {
		if !installed {
			executable.Close()
		}
	}()
	for _, part := range l.parts {
		if err := part.instance.loading.Acquire(ctx, 1); err != nil {
			return err
		}
		defer part.instance.loading.Release(1)
	}
	fillers, err := l.makeRoom(ctx)
	if err != nil {
		return err
	}
	defer l.abandon()
	start = time.Now()
	if err := l.fill(ctx, fillers); err != nil {
		return err
	}
	l.cache().change(func(t *trash) { l.install(executable, time.Since(start), t) })
	installed = true
	return nil
}

// absent returns the indices of the weights that are not on the device.
func (l *load) absent() (indices []int) {
	l.cache().mu.Lock()
	defer l.cache().mu.Unlock()
	for _, part := range l.parts {
		for _, i := range part.weights {
			if part.instance.weights[l.program.Weights[i].Key] == nil {
				indices = append(indices, i)
			}
		}
	}
	return indices
}

// makeRoom allocates the missing weights, and returns how many may be filled at once.
// While it waits it holds no memory, not even the weights that are there, so no two loads wait for each other.
func (l *load) makeRoom(ctx context.Context) (fillers int, err error) {
	for {
		var bytes, work int
		bytes, work, fillers, err = l.prepareFillers(ctx)
		if err == nil && bytes > 0 {
			err = l.wait(ctx, bytes+work)
		}
		if err != nil {
			return 0, err
		}
		if !l.holdPresent() {
			l.abandon()
			continue
		}
		err = l.allocate()
		if err == nil {
			l.waiter.Promise(min(work, bytes))
			return fillers, nil
		}
		l.abandon()
		if _, short := errors.AsType[*backend.Shortage](err); !short {
			return 0, err
		}
	}
}

func (l *load) wait(ctx context.Context, bytes int) error {
	defer func(start time.Time) { l.spent.Queue += time.Since(start) }(time.Now())
	return l.waiter.Wait(ctx, bytes)
}

// prepareFillers returns the size of the missing weights, and the memory to have beside them.
func (l *load) prepareFillers(ctx context.Context) (bytes, work, fillers int, err error) {
	defer func(start time.Time) { l.spent.Kernels += time.Since(start) }(time.Now())
	l.missing = map[int]*placing{}
	source := 0
	for _, i := range l.absent() {
		w := l.program.Weights[i]
		filler, err := l.device.Runner.Filler(ctx, w, &l.derivations)
		if err != nil {
			return 0, 0, 0, err
		}
		l.missing[i] = &placing{filler: filler}
		bytes += w.Graph.Outputs[0].Bytes()
		work, source = max(work, filler.WorkBytes()), max(source, filler.SourceBytes())
	}
	if bytes == 0 {
		return 0, 0, 1, nil
	}
	l.spent.Weights = l.ofModel()
	if err := l.CheckFits(max(work, l.runBytes)); err != nil {
		return 0, 0, 0, err
	}
	spare := (l.room() - l.weightBytes) / 2
	fillers = 1
	if !l.device.info.GPU { // the mapped file is in the process's memory while it is read
		work = max(work, min(work+source, spare))
	} else if gpuFillers*work <= min(spare, l.weightBytes) || l.isFree(bytes+gpuFillers*work) {
		fillers, work = gpuFillers, gpuFillers*work
	}
	return bytes, max(work, l.runBytes), fillers, nil
}

func (l *load) isFree(bytes int) bool {
	used, _, limit := l.device.account.Usage()
	return used+bytes <= limit
}

// holdPresent makes the load a user of its instances, with a share of the weights that they have.
// It reports whether those and the missing ones are all.
func (l *load) holdPresent() (complete bool) {
	l.cache().mu.Lock()
	defer l.cache().mu.Unlock()
	count := len(l.missing)
	for _, part := range l.parts {
		s := &share{instance: part.instance, refs: 1}
		part.instance.users++
		for _, i := range part.weights {
			if w := part.instance.weights[l.program.Weights[i].Key]; w != nil {
				s.add(w)
				count++
			} else {
				part.instance.arriving += l.program.Weights[i].Graph.Outputs[0].Bytes()
			}
		}
		l.found = append(l.found, s)
	}
	return count == len(l.program.Weights)
}

func (s *share) add(w *weight) {
	w.shares++
	s.weights, s.bytes = append(s.weights, w), s.bytes+w.bytes
}

func (l *load) allocate() (err error) {
	for _, i := range l.inOrder() {
		l.missing[i].buffer, err = l.device.Runner.Backend.Alloc(l.program.Weights[i].Graph.Outputs[0].Bytes())
		if err != nil {
			return err
		}
	}
	return nil
}

// inOrder returns the missing weights' indices, the largest first, so that none is left to be filled alone.
func (l *load) inOrder() []int {
	size := func(i int) int { return l.program.Weights[i].Graph.Outputs[0].Bytes() }
	return slices.SortedFunc(maps.Keys(l.missing), func(x, y int) int { return cmp.Or(cmp.Compare(size(y), size(x)), cmp.Compare(x, y)) })
}

// abandon gives back what the load holds.
func (l *load) abandon() {
	l.cache().change(func(t *trash) {
		for _, p := range l.missing {
			if p.buffer != nil {
				t.buffers = append(t.buffers, p.buffer)
			}
		}
		for _, s := range l.found {
			s.unref(t)
			s.instance.arriving = 0
			s.instance.unuse(t)
		}
	})
	l.missing, l.found = nil, nil
	l.device.account.Wake()
}

func (l *load) fill(ctx context.Context, fillers int) error {
	if len(l.missing) == 0 {
		return nil
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(fillers)
	for _, i := range l.inOrder() {
		group.Go(func() error { return l.fillOne(ctx, l.missing[i]) })
	}
	return group.Wait()
}

func (d *Device) fill(ctx context.Context, p *placing) error {
	if err := d.filling.Acquire(ctx, 1); err != nil {
		return err
	}
	defer d.filling.Release(1)
	return p.filler.Fill(ctx, p.buffer)
}

// fillOne waits if a run has taken the memory that was found for the work.
func (l *load) fillOne(ctx context.Context, p *placing) (err error) {
	defer func() { // no handler stands above this goroutine
		if cause := recover(); cause != nil {
			err = fault.Errorf(fault.Internal, "placing a weight failed: %v\n%s", cause, debug.Stack())
		}
	}()
	for {
		err := l.device.fill(ctx, p)
		short, ok := errors.AsType[*backend.Shortage](err)
		if !ok {
			return err
		}
		l.waiter.Promise(0)
		again := l.waiter.Beside()
		err = again.Wait(ctx, short.Size)
		again.Promise(0)
		if err != nil {
			return err
		}
	}
}

// install hands the weights to their instances, and turns the load's use of those into the plan's first lease.
func (l *load) install(executable backend.Executable, took time.Duration, t *trash) {
	p := l.Plan
	if p.loaded { // it was being drained, and was spared
		t.closers = append(t.closers, executable.Close)
		for _, s := range l.found {
			s.unref(t)
		}
	} else {
		l.adopt(took, t)
		if p.executable != nil {
			t.closers = append(t.closers, p.executable.Close)
		}
		p.executable = executable
	}
	p.leases++
	for _, s := range p.shares {
		s.instance.arriving = 0
		s.instance.setLast(s, t)
	}
	l.missing, l.found = nil, nil
	l.cache().grow(&p.entry, l.programBytes+p.derivations.Len()*derivationBytes, t)
}

func (l *load) adopt(took time.Duration, t *trash) {
	p := l.Plan
	p.loaded, p.shares, p.buffers = true, l.found, make([]*backend.Buffer, len(l.program.Weights))
	for at, part := range l.parts {
		in, before := part.instance, part.instance.bytes
		for _, i := range part.weights {
			key := l.program.Weights[i].Key
			if placed := l.missing[i]; placed != nil {
				in.adopt(key, placed.buffer, t)
				p.shares[at].add(in.weights[key])
			}
			p.buffers[i] = in.weights[key].buffer
		}
		in.plans[p] = true
		if in.bytes > before {
			in.turnEnds = time.Now().Add(min(took, longestTurn))
		}
		if in.bytes > 2*before { // and not a small table for a new length
			in.loads++
			t.changes = append(t.changes, Change{Model: in.model, Device: l.device.info, Cause: Loaded, Bytes: in.bytes - before, Took: took})
		}
	}
}

func (in *instance) adopt(key ir.Key, buffer *backend.Buffer, t *trash) {
	if in.weights[key] != nil { // the program lists it twice
		t.buffers = append(t.buffers, buffer)
		return
	}
	in.weights[key] = &weight{key: key, buffer: buffer, bytes: buffer.Size()}
	in.addBytes(buffer.Size())
}
