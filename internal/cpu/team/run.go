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
	// Threads bounds those that work on a job. It starts as the team's.
	Threads int

	team *Team
	done <-chan struct{}
	// The owner writes its worker at each item, which must not take the lines that helpers read from them.
	_     [2 * CacheLine]byte
	owner Worker
	_     [2 * CacheLine]byte

	// A helper counts itself a visitor before it looks at open, and job and shares change only without either.
	job      Job
	shares   []share
	open     atomic.Bool
	visitors atomic.Int32
	waiting  atomic.Bool
	left     chan struct{}
	panicked atomic.Pointer[string]
}

// share is the items that one thread starts on. Neighbouring items share operands, and
// a thread that has the same part of one job after another finds its results in its own cache.
type share struct {
	next atomic.Int64
	end  int64
	_    [2*CacheLine - 16]byte // processors fetch lines in pairs
}

// Begin returns a run, whose jobs are cut short once done is closed.
func (t *Team) Begin(done <-chan struct{}) *Run {
	r, _ := t.spare.Get().(*Run)
	if r == nil {
		r = &Run{team: t, shares: make([]share, t.threads), left: make(chan struct{}, 1)}
	}
	r.done, r.Threads = done, t.threads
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
	parts := max(min(items, r.team.wanted()+1, r.Threads), 1)
	r.job, r.shares = job, r.shares[:parts]
	for i := range r.shares {
		r.shares[i].next.Store(int64(i * items / parts))
		r.shares[i].end = int64((i + 1) * items / parts)
	}
	if helped := min(items, r.Threads); helped > 1 {
		r.open.Store(true)
		defer r.withdraw(r.team.offer(r, helped))
	}
	r.work(&r.owner, 0)
}

// work does a thread's own share, and then what is left of the others.
func (r *Run) work(w *Worker, own int) (worked bool) {
	for i := range r.shares {
		s := &r.shares[(own+i)%len(r.shares)]
		for s.next.Load() < s.end && !r.Canceled() {
			if item := s.next.Add(1) - 1; item < s.end {
				w.Run, w.used, worked = r, 0, true
				r.job.Do(w, int(item))
			}
		}
	}
	r.open.Store(false)
	return worked
}

func (r *Run) withdraw(offer *atomic.Pointer[Run]) {
	r.open.Store(false)
	if offer != nil {
		offer.Store(nil)
	}
	alone := func() bool { return r.visitors.Load() == 0 }
	if !r.team.spin(alone) {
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
func (r *Run) assist(w *Worker, rank int) bool {
	if !r.open.Load() {
		return false
	}
	r.visitors.Add(1)
	defer r.leave()
	return r.open.Load() && r.work(w, rank+1)
}

func (r *Run) leave() {
	if cause := recover(); cause != nil {
		r.panicked.Store(new(fmt.Sprintf("%v\n\n%s", cause, debug.Stack())))
	}
	if r.visitors.Add(-1) == 0 && r.waiting.Load() {
		signal(r.left)
	}
}
