package team

import (
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"unsafe"
)

// Job is work in numbered items, which may be done at once and in any order.
// It holds nothing of a run, so runs share it.
type Job interface {
	Do(w *Worker, item int)
}

// Kernel is the work of one launch: jobs that follow each other.
type Kernel interface {
	Launch(r *Run)
	// Scratch returns the bytes that its jobs need in common.
	Scratch() int
}

// Run is one execution of a plan. Its owner sets the memory before each launch.
type Run struct {
	// Buffers holds the start of each of the kernel's buffers.
	Buffers []unsafe.Pointer
	Scratch unsafe.Pointer
	// Flag is set when an index is out of range.
	Flag *atomic.Uint32

	team  *Team
	done  <-chan struct{}
	owner Worker

	// A helper counts itself a visitor before it looks at open, and job and items change only without either.
	job      Job
	items    int64
	open     atomic.Bool
	visitors atomic.Int32
	next     atomic.Int64
	waiting  atomic.Bool
	left     chan struct{}
	panicked atomic.Pointer[string]
}

// Begin returns a run, whose jobs are cut short once done is closed.
func (t *Team) Begin(done <-chan struct{}) *Run {
	r, _ := t.spare.Get().(*Run)
	if r == nil {
		r = &Run{team: t, left: make(chan struct{}, 1)}
	}
	r.done = done
	t.running.Add(1)
	return r
}

// End gives the run back.
func (r *Run) End() {
	clear(r.Buffers[:cap(r.Buffers)])
	r.Scratch, r.Flag, r.job = nil, nil, nil
	r.owner.forget()
	r.team.running.Add(-1)
	r.team.spare.Put(r)
}

// Canceled reports whether the run's results are no longer wanted. An item that may take long asks it now and then.
func (r *Run) Canceled() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// Each does the items of a job, and returns when no thread is at work on it.
// A panic on a helper is raised again here.
func (r *Run) Each(job Job, items int) {
	r.job, r.items = job, int64(items)
	r.next.Store(0)
	if items > 1 {
		r.open.Store(true)
		defer r.withdraw(r.team.offer(r, items))
	}
	r.work(&r.owner)
}

func (r *Run) work(w *Worker) (worked bool) {
	for {
		item := r.next.Add(1) - 1
		if item >= r.items || r.Canceled() {
			r.open.Store(false)
			return worked
		}
		w.Run, w.used, worked = r, 0, true
		r.job.Do(w, int(item))
	}
}

func (r *Run) withdraw(offer *atomic.Pointer[Run]) {
	r.open.Store(false)
	if offer != nil {
		offer.Store(nil)
	}
	alone := func() bool { return r.visitors.Load() == 0 }
	if !spin(alone) {
		r.waiting.Store(true)
		for !alone() {
			<-r.left
		}
		r.waiting.Store(false)
	}
	if text := r.panicked.Swap(nil); text != nil {
		panic(*text)
	}
}

// assist takes items of the current job, and reports whether it got any.
func (r *Run) assist(w *Worker) bool {
	if !r.open.Load() {
		return false
	}
	r.visitors.Add(1)
	defer r.leave()
	return r.open.Load() && r.work(w)
}

func (r *Run) leave() {
	if cause := recover(); cause != nil {
		r.panicked.Store(new(fmt.Sprintf("%v\n\n%s", cause, debug.Stack())))
	}
	if r.visitors.Add(-1) == 0 && r.waiting.Load() {
		signal(r.left)
	}
}
