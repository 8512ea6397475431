package generate

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/store"
)

// A step with a chunk of a prompt should take no more than a few of pure decoding.
var (
	gpuPace = pace{alone: 512, beside: 512}
	cpuPace = pace{alone: 256, beside: 24}
)

// loop runs a model's steps on one device, at one precision. It has goroutines only while it has streams.
type loop struct {
	*Generator
	device         backend.Backend
	options        engine.Options
	stopReclaiming func()

	// opening is held while the cache gets or loses its memory.
	opening *semaphore.Weighted
	// pages is the size of the cache. It stays when the memory goes, and so do the plans.
	pages int

	mu        sync.Mutex
	scheduler scheduler
	// cache has a tensor for each layer, or is nil. It does not change while the loop is busy.
	cache   []*store.Tensor
	busy    bool
	idle    *time.Timer
	planned map[planGroup]bool
}

func newLoop(g *Generator, device backend.Backend, precision backend.Precision) *loop {
	l := &loop{
		Generator: g, device: device, opening: semaphore.NewWeighted(1), planned: map[planGroup]bool{},
		options:   engine.Options{Placement: engine.Placement{Device: device.Device().ID, Strict: true}, Precision: precision},
		scheduler: scheduler{streams: g.config.Streams, context: g.decoder.Context, pace: cpuPace},
	}
	if device.Device().GPU {
		l.scheduler.pace = gpuPace
	}
	l.stopReclaiming = device.Memory().ReclaimFirst(func(int, bool) bool { return l.releaseIfIdle() })
	return l
}

// submit queues a sequence once the weights and the cache are on the device, so that what fails there can still fall back.
func (l *loop) submit(ctx context.Context, q *sequence, report *engine.Report) (err error) {
	if err := l.opening.Acquire(ctx, 1); err != nil {
		return err
	}
	defer l.opening.Release(1)
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.busy && l.ctx.Err() == nil {
		l.mu.Unlock()
		err := l.open(ctx, report)
		l.mu.Lock()
		if err != nil {
			return err
		}
	}
	if l.ctx.Err() != nil {
		return l.closedError()
	}
	room := l.pages * PageSize
	if len(q.Prompt) >= room {
		return fault.Errorf(fault.OutOfMemory, "the prompt has %d tokens, and the cache on %s holds %d with the answer; "+
			"shorten the prompt or give the cache more memory (--memory-limit)", len(q.Prompt), l.options.Device, room)
	}
	q.admitted, err = l.engine.Enqueue()
	if err != nil {
		return err
	}
	if q.limit > room {
		q.limit, report.Warning = room, fmt.Sprintf("the cache holds %d tokens, so the answer ends after %d at most", room, room-len(q.Prompt))
	}
	l.scheduler.waiting = append(l.scheduler.waiting, q)
	if !l.busy {
		l.busy = true
		l.goroutines.Go(l.schedule)
	}
	return nil
}

func (l *loop) cancel(q *sequence, cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.scheduler.end(q, cause)
}

// close follows the end of the generator's context.
func (l *loop) close() {
	_ = l.opening.Acquire(context.Background(), 1) // fails only with its context
	defer l.opening.Release(1)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.scheduler.endAll(l.closedError())
}

// schedule keeps one step ahead of the goroutine that runs them, until no stream is left.
func (l *loop) schedule() {
	steps := make(chan *step, 1)
	defer close(steps)
	l.goroutines.Go(func() { l.runSteps(steps) })
	var running *step
	for {
		next, more := l.prepare(running != nil)
		if !more {
			l.device.Memory().Wake() // the cache can be reclaimed now
			return
		}
		if next != nil {
			next.before = running
			steps <- next
		}
		if running != nil && !l.finish(running, next) {
			next = nil
		}
		running = next
	}
}

// prepare returns the next step, which may be nil, and false once the loop has gone idle.
func (l *loop) prepare(running bool) (next *step, more bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	next = l.scheduler.prepare()
	if next != nil {
		l.planAhead(next)
	}
	if next != nil || running {
		return next, true
	}
	l.busy = false
	l.releaseLater()
	return nil, false
}

// finish waits for a step, and reports whether it succeeded. If not, the next has failed too.
func (l *loop) finish(st, next *step) bool {
	<-st.done
	if st.err != nil && next != nil {
		<-next.done
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case st.err == nil:
		l.scheduler.finish(st)
		return true
	case l.ctx.Err() != nil:
		l.scheduler.endAll(l.closedError())
	default:
		l.scheduler.endAll(st.err)
	}
	l.scheduler.pool = newPagePool(l.pages) // pages were published that the step was to fill
	return false
}

func (l *loop) runSteps(steps <-chan *step) {
	for st := range steps {
		st.err = l.run(st)
		close(st.done)
		if !l.device.Device().GPU { // the steps keep every core busy, and the tokens have yet to be sent
			runtime.Gosched()
		}
	}
}

func (l *loop) run(st *step) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			slog.Error("a step failed", "model", l.owner.Name, "panic", cause, "stack", string(debug.Stack()))
			err = fault.Errorf(fault.Internal, "a step of model %q failed: %v", l.owner.Name, cause)
		}
	}()
	if err := st.follow(); err != nil {
		return err
	}
	result, err := l.infer(l.inference(st.inputs, l.cache, st.detailed))
	if err != nil {
		return err
	}
	if !st.detailed {
		st.setTokens(result.Outputs[0])
		return nil
	}
	defer result.Held[0].Release()
	return l.drawInDetail(st, result.Held[0])
}

// infer tries again while other requests hold the memory, since all streams would end with the step. It writes the same each time.
func (l *loop) infer(r *engine.Inference) (result *engine.Result, err error) {
	const tries = 6
	for try := 1; ; try++ {
		result, err = l.engine.Step(l.ctx, r)
		if fault.CodeOf(err) != fault.Busy || try == tries {
			return result, err
		}
	}
}

func (l *loop) addStats(stats *Stats) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := &l.scheduler
	stats.Running += len(s.running)
	stats.Waiting += len(s.waiting)
	stats.Steps += s.steps
	stats.Preemptions += s.preemptions
	if l.cache != nil {
		stats.Pages += s.pool.size()
		stats.UsedPages += s.pool.size() - s.pool.free()
		stats.KeptPages += s.pool.kept
		stats.CacheBytes += s.pool.size() * l.pageBytes()
	}
}
