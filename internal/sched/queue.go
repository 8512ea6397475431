package sched

import (
	"cmp"
	"context"
	"math"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/models/config"
	"github.com/tensord/tensord/internal/nap"
)

// maxBatchBytes bounds the joined inputs: large requests gain nothing from company.
const maxBatchBytes = 64 << 20

// queue decides which of a version's requests run when, and together with which.
//
// It has no goroutine. The first job of a batch leads it: that request's own
// goroutine runs the batch, so a lone request is never handed over.
type queue struct {
	settings config.DynamicBatching
	// Up to instances batches run whatever their size. Up to overlap run once the next is closed,
	// or unlike those that run, and up to parallel if it is a job that no other may join.
	instances, overlap, parallel int
	// admit counts a waiting job against the server's limit.
	admit func() (done func(), err error)

	mu sync.Mutex
	// running holds the key of each batch that runs.
	running []string
	// planning counts, by key, the batches that have given up their place while they wait for a plan.
	planning map[string]int
	served   map[string]bool
	// waiting is in the order of service.
	waiting  []*job
	perLevel map[uint64]int
	parts    int
	// alarm dispatches at due.
	alarm *time.Timer
	due   time.Time
}

// ticket is the queue's side of a job.
type ticket struct {
	ctx     context.Context
	arrived time.Time
	terms
	// part tells the halves of a failed batch apart.
	part  int
	bytes int

	level uint64
	// late says that the job has outstayed its timeout, and now yields to others of its level.
	late bool
	// wake gets the batch that the job is to lead, or nil once it has its outcome.
	wake chan []*job
}

func newQueue(c *config.Model, devices int, admit func() (func(), error)) *queue {
	q := &queue{admit: admit, perLevel: map[uint64]int{}, planning: map[string]int{}}
	if c.DynamicBatching != nil {
		q.settings = *c.DynamicBatching
	}
	q.instances = c.Instances(devices)
	q.overlap = q.instances + devices
	q.parallel = max(q.overlap, 4*devices, runtime.GOMAXPROCS(0))
	// Policies and priorities act on jobs that wait here, not on those that wait for the device.
	if s := &q.settings; s.PriorityLevels > 0 || len(s.PriorityPolicies) > 0 || s.DefaultPolicy != nil && *s.DefaultPolicy != (config.QueuePolicy{}) {
		q.overlap, q.parallel = q.instances, q.instances
	}
	return q
}

func (q *queue) length() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.waiting)
}

func microseconds(count uint64) time.Duration {
	return time.Duration(min(count, math.MaxInt64/2000)) * time.Microsecond
}

// policy returns a request's level and that level's policy, with the request's timeout if it counts.
func (q *queue) policy(priority, timeout uint64) (uint64, config.QueuePolicy) {
	if priority == 0 || priority > q.settings.PriorityLevels {
		priority = q.settings.DefaultPriority
	}
	policy, own := q.settings.PriorityPolicies[priority]
	if !own && q.settings.DefaultPolicy != nil {
		policy = *q.settings.DefaultPolicy
	}
	if policy.AllowTimeoutOverride && timeout != 0 {
		policy.DefaultTimeout = min(policy.DefaultTimeout, timeout)
	}
	return priority, policy
}

// enter returns the batch that j is to lead, after which the caller calls leave
// or retry. It returns nil once j has its outcome, from another's batch or as an error.
func (q *queue) enter(j *job) []*job {
	level, policy := q.policy(j.Priority, j.Timeout)
	q.mu.Lock()
	if len(q.waiting) == 0 && !q.awaitsPlans(j) && q.hasRoom(j, j.cost >= j.enough) {
		q.running = append(q.running, j.key)
		q.mu.Unlock()
		return []*job{j}
	}
	if size := int(policy.MaxQueueSize); size > 0 && q.perLevel[level] >= size {
		q.mu.Unlock()
		j.err = fault.Errorf(fault.Busy, "the model's queue is full at its max_queue_size of %d; try again shortly", size)
		return nil
	}
	done, err := q.admit()
	j.err = err
	if err != nil {
		q.mu.Unlock()
		return nil
	}
	defer done()
	j.level, j.wake = level, make(chan []*job, 1)
	q.insert(j)
	q.dispatch()
	q.mu.Unlock()
	return q.await(j, policy)
}

func (q *queue) await(j *job, policy config.QueuePolicy) []*job {
	gone := j.ctx.Done()
	var expired <-chan time.Time
	if policy.DefaultTimeout > 0 {
		expired = time.After(microseconds(policy.DefaultTimeout))
	}
	for {
		// A job that is no longer waiting is in a batch, which reads its memory until it ends.
		select {
		case batch := <-j.wake:
			return batch
		case <-gone:
			gone = nil
			q.ifWaiting(j, func() { j.finish(j.ctx.Err()) })
		case <-expired:
			q.ifWaiting(j, func() {
				if j.late = policy.TimeoutAction == config.Delay; j.late {
					q.insert(j)
					return
				}
				j.finish(fault.Errorf(fault.Busy, "the request timed out after %v in the model's queue; try again shortly", microseconds(policy.DefaultTimeout)))
			})
		}
	}
}

// finish gives a waiting job's goroutine its outcome.
func (j *job) finish(err error) {
	j.err = err
	j.wake <- nil
}

// ifWaiting takes j out of the queue and calls taken, unless j is in a batch.
func (q *queue) ifWaiting(j *job, taken func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if at := slices.Index(q.waiting, j); at >= 0 {
		q.waiting = slices.Delete(q.waiting, at, at+1)
		q.perLevel[j.level]--
		taken()
		q.dispatch()
	}
}

func (q *queue) insert(j *job) {
	at := len(q.waiting)
	for ; at > 0; at-- {
		before := q.waiting[at-1]
		if cmp.Or(cmp.Compare(before.level, j.level), compareBools(before.late, j.late), before.arrived.Compare(j.arrived)) <= 0 {
			break
		}
	}
	q.waiting = slices.Insert(q.waiting, at, j)
	q.perLevel[j.level]++
}

func compareBools(x, y bool) int {
	switch {
	case x == y:
		return 0
	case x:
		return 1
	}
	return -1
}

// hasRoom reports whether the batch that first leads may start. It is closed if it could gain nothing by waiting.
func (q *queue) hasRoom(first *job, closed bool) bool {
	switch {
	case first.key == "":
		return len(q.running) < q.parallel
	case closed || !slices.Contains(q.running, first.key): // another shape's run, or its compiling, brings no company
		return len(q.running) < q.overlap
	}
	return len(q.running) < q.instances
}

// awaitsPlans reports whether j is unlikely to find a plan while those of its key are being made:
// no batch like it has run yet, or several are being planned. It waits here instead, and gains company.
func (q *queue) awaitsPlans(j *job) bool {
	return j.key != "" && (q.planning[j.key] > 1 || q.planning[j.key] == 1 && !q.served[j.key])
}

// pause gives a running batch's place to others until resume is called. It keeps the place
// if the server's queue is full, and if the model's policies say how many may run.
func (q *queue) pause(key string) (resume func()) {
	if q.overlap == q.instances {
		return func() {}
	}
	done, err := q.admit()
	if err != nil {
		return func() {}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.end(key)
	q.planning[key]++
	q.dispatch()
	return func() {
		done()
		q.mu.Lock()
		defer q.mu.Unlock()
		q.running = append(q.running, key)
		q.planning[key]--
		if q.planning[key] == 0 {
			delete(q.planning, key)
		}
		q.dispatch()
	}
}

// dispatch starts every batch that should start now.
func (q *queue) dispatch() {
	for {
		at := slices.IndexFunc(q.waiting, func(j *job) bool { return !q.awaitsPlans(j) })
		if at < 0 || !q.hasRoom(q.waiting[at], true) {
			return
		}
		batch, closed := gather(q.waiting[at:])
		if !q.hasRoom(batch[0], closed) || !closed && q.delays(batch) {
			return
		}
		next := 0
		q.waiting = slices.DeleteFunc(q.waiting, func(j *job) bool {
			taken := next < len(batch) && j == batch[next]
			if taken {
				next++
				q.perLevel[j.level]--
			}
			return taken
		})
		batch = slices.DeleteFunc(batch, func(j *job) bool {
			err := j.ctx.Err()
			if err != nil {
				j.finish(err)
			}
			return err != nil
		})
		if len(batch) > 0 {
			q.running = append(q.running, batch[0].key)
			batch[0].wake <- batch
		}
	}
}

// gather returns the first job and those that join it. The batch is closed if it could gain little by waiting.
func gather(waiting []*job) (batch []*job, closed bool) {
	first := waiting[0]
	if first.key == "" {
		return []*job{first}, true
	}
	batch, cost, full := fill(waiting, first.limit)
	closed = full || cost >= first.enough || first.part != 0
	// Among many jobs some fill a smaller run exactly, and the others lead the next.
	const many = 8
	if first.fit != nil && len(batch) >= many && cost < first.limit-first.limit/16 {
		batch, _, _ = fill(batch, first.fit(cost))
	}
	return batch, closed
}

// fill returns the first job with all that fit beside it, their cost, and whether any other was left.
func fill(waiting []*job, limit int) (batch []*job, cost int, left bool) {
	first := waiting[0]
	batch, cost = []*job{first}, first.cost
	rows, bytes := first.Rows, first.bytes
	for _, j := range waiting[1:] {
		if cost >= limit || rows >= first.maxRows {
			return batch, cost, true
		}
		if j.key != first.key || j.part != first.part || cost+j.cost > limit || rows+j.Rows > first.maxRows || bytes+j.bytes > maxBatchBytes {
			left = true
			continue
		}
		batch = append(batch, j)
		cost, rows, bytes = cost+j.cost, rows+j.Rows, bytes+j.bytes
	}
	return batch, cost, left || rows >= first.maxRows
}

// delays reports whether a batch should wait to grow, as max_queue_delay_microseconds asks. A lone request never does.
func (q *queue) delays(batch []*job) bool {
	rows := 0
	for _, j := range batch {
		rows += j.Rows
	}
	due := batch[0].arrived.Add(microseconds(q.settings.MaxQueueDelay))
	if time.Until(due) <= 0 || len(batch) == 1 || slices.Contains(q.settings.PreferredBatchSizes, int32(rows)) {
		return false
	}
	if due.Equal(q.due) {
		return true
	}
	if q.alarm != nil {
		q.alarm.Stop()
	}
	q.due = due
	q.alarm = time.AfterFunc(time.Until(due)-nap.TimerSlack, func() {
		nap.Until(due)
		q.mu.Lock()
		defer q.mu.Unlock()
		q.dispatch()
	})
	return true
}

// leave ends a batch's run.
func (q *queue) leave(batch []*job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.end(batch[0].key)
	remember(&q.served, batch[0].key, true)
	q.dispatch()
}

func (q *queue) end(key string) {
	at := slices.Index(q.running, key)
	q.running = slices.Delete(q.running, at, at+1)
}

// retry ends the run of a batch that failed, and puts its jobs back: each alone,
// or as two halves, which finds a bad request in a few runs. It returns as enter does.
func (q *queue) retry(batch []*job, alone bool) []*job {
	q.mu.Lock()
	q.end(batch[0].key)
	q.parts += 2
	for i, j := range batch {
		j.part = q.parts + 2*i/len(batch)
		if alone {
			j.key = ""
		}
		q.insert(j)
	}
	q.dispatch()
	q.mu.Unlock()
	return q.await(batch[0], config.QueuePolicy{})
}
