package residency

import (
	"cmp"
	"runtime/debug"
	"slices"
	"time"
)

// recently is the time within which a use says that the next is near.
const recently = time.Second

// shortage is one call to reclaim memory on a device. It works under the cache's lock.
type shortage struct {
	*Device
	trash *trash
	now   time.Time
	// target is what held is to come down to.
	target int
	// waiting says that the caller can wait for runs to end. contended says that several requests want the device's memory.
	waiting, contended bool
	// arriving is the memory of the victims that are still being loaded.
	arriving int
}

// held returns what the cache has in the device's account.
func (d *Device) held() int {
	if d == d.cache.host {
		return d.bytes + d.cache.charged
	}
	return d.bytes
}

// reclaim is the device's backend.Reclaimer. What is cheapest to rebuild goes first.
func (d *Device) reclaim(lacking int, waiting bool) (freed bool) {
	c, collect := d.cache, false
	c.change(func(t *trash) {
		before, plansBefore := d.held(), c.charged
		s := shortage{Device: d, trash: t, now: time.Now(), target: before - lacking, waiting: waiting}
		victims, stuck := s.victims()
		if s.target+s.arriving < stuck {
			return // evicting would not be enough, so it would be for nothing
		}
		s.unloadIdlePlans()
		if c.charged >= s.lacking() {
			s.dropPlans(s.contended)
		}
		if !s.evict(victims) {
			s.dropPlans(false)
		}
		freed = d.held() < before
		_, _, limit := d.account.Usage()
		c.garbage += plansBefore - c.charged
		if d == c.host && c.garbage > max(limit/16, 16<<20) {
			c.garbage, collect = 0, true
		}
	})
	if collect { // the memory of plans goes to tensors or weights, which are not on the heap
		debug.FreeOSMemory()
	}
	return freed
}

func (s *shortage) lacking() int { return s.held() - s.target }

// victims returns the instances that may be evicted, in that order, and the bytes that cannot be had.
//
// The one that has been idle longest is first. But while several requests compete, a hot model is idle
// only by chance, between two of its batches, so then the one with the least demand is first.
func (s *shortage) victims() (victims []*instance, stuck int) {
	users := 0
	for _, in := range s.instances {
		users += in.users
		switch {
		case in.last == nil && (in.arriving == 0 || !s.waiting):
		case in.pinned(), in.users > 0 && !s.waiting:
			stuck += in.lastBytes()
		default:
			victims, s.arriving = append(victims, in), s.arriving+in.arriving
		}
	}
	s.contended = users > 1 || users == 1 && s.waiting // one that does not wait is often the caller's own run
	slices.SortFunc(victims, func(x, y *instance) int {
		if s.contended {
			return cmp.Compare(x.demandNow(s.now), y.demandNow(s.now))
		}
		return x.lastUsed.Compare(y.lastUsed)
	})
	return victims, stuck
}

// unloadIdlePlans frees the weights that only earlier plans of a model read: those for another precision or length.
func (s *shortage) unloadIdlePlans() {
	var idle []*Plan
	for _, in := range s.instances {
		if in.last == nil || in.bytes == in.last.bytes {
			continue
		}
		current := map[*weight]bool{}
		for _, w := range in.last.weights {
			current[w] = true
		}
		hasOthers := func(sh *share) bool {
			return sh.instance == in && slices.ContainsFunc(sh.weights, func(w *weight) bool { return !current[w] })
		}
		for p := range in.plans {
			spared := s.contended && !in.pinned() && s.now.Sub(p.lastUsed) < recently
			if p.leases == 0 && !spared && slices.ContainsFunc(p.shares, hasOthers) {
				idle = append(idle, p)
			}
		}
	}
	slices.SortFunc(idle, func(x, y *Plan) int { return x.lastUsed.Compare(y.lastUsed) })
	for _, p := range idle {
		if s.lacking() > 0 {
			p.unload(s.trash)
		}
	}
}

// dropPlans frees the host memory of plans and traced graphs.
func (s *shortage) dropPlans(spareRecent bool) {
	if s.Device != s.cache.host {
		return
	}
	s.cache.dropOldest(s.trash, func(e *entry) bool {
		return s.lacking() > 0 && s.cache.charged > 0 && (!spareRecent || s.now.Sub(e.lastUsed) >= recently)
	})
}

// evict takes the victims in their order, and reports whether enough is free or on its way.
// One that is in use gets no new runs, and goes after its last.
func (s *shortage) evict(victims []*instance) bool {
	coming := 0
	for _, in := range victims {
		switch {
		case s.lacking() <= 0:
			return true
		case in.users > 0 && s.lacking() > coming:
			if s.drain(in) {
				coming += in.bytes + in.arriving
			}
		case in.users == 0 && (s.lacking() > coming || s.now.Sub(in.lastUsed) >= recently):
			in.evict(ForMemory, s.trash)
		}
	}
	return s.lacking() <= coming
}

// drain reports whether a busy instance's memory will soon be free. One whose turn is not over is asked again at the end of a run.
func (s *shortage) drain(in *instance) bool {
	if in.arriving > 0 || s.now.Before(in.turnEnds) {
		return true
	}
	if in.drained == nil {
		in.drained, in.drainSince = make(chan struct{}), s.now
	}
	return s.now.Sub(in.drainSince) < s.cache.config.MaxWait/3 // a long run must not make the waiter fail
}

// sweep drops what has been unused for Config.Idle.
func (c *Cache) sweep() {
	dropped := 0
	c.change(func(t *trash) {
		if c.sweeper == nil {
			return
		}
		c.sweeper.Reset(max(c.config.Idle/4, 10*time.Millisecond))
		stale := time.Now().Add(-c.config.Idle)
		for _, d := range c.devices {
			for _, in := range d.instances {
				if in.users == 0 && !in.pinned() && in.lastUsed.Before(stale) {
					in.evict(ForIdling, t)
				}
			}
		}
		before := c.bytes
		c.dropWhere(t, func(e *entry) bool { return e.lastUsed.Before(stale) && (e.owner == nil || !e.owner.Root().Pin) })
		dropped = before - c.bytes
	})
	if dropped > uncounted { // an idle server's collector would put it off for minutes
		debug.FreeOSMemory()
	}
}
