// Package residency keeps what can be rebuilt: traced graphs, plans, and models'
// weights on devices. It counts all of it in the devices' accounts, and gives it up when memory is short.
package residency

import (
	"container/list"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine/bind"
	"github.com/tensord/tensord/internal/runner"
)

// Config sets a Cache up.
type Config struct {
	Host backend.Backend
	// MaxPlans bounds the plans of each model, and those of all other runs together. A large graph counts as several.
	MaxPlans int
	// MaxWait is how long a load waits for memory while the queue does not move.
	MaxWait time.Duration
	// Idle, if not zero, is the time after which what is unused goes.
	Idle time.Duration
	// Changed, if set, hears of each load and eviction of a model's weights.
	Changed func(Change)
}

// Cache has three levels. A request's signature leads to a Tree of stages, so that it need not be
// traced. A stage's key leads to a Plan, so that equal graphs are compiled once. Plans share the weights of
// an instance, which is a model on a device. It is safe for concurrent use.
type Cache struct {
	config Config
	host   *Device

	// mu guards all that the cache holds. Nothing reserves memory, or frees a device's, while it holds mu.
	mu      sync.Mutex
	devices []*Device
	// pools has one for each model, and under nil one for all other runs.
	pools map[*bind.Model]*pool
	// entries holds the trees and plans of all pools, the most recently used first.
	entries list.List
	// bytes is their host memory, of which charged is in the host's account.
	bytes, charged int
	// garbage is what was dropped under pressure since the last collection.
	garbage   int
	instances uint64
	sweeper   *time.Timer
	// thrown is the trash of the change under way. As a local it would escape to the heap, several times for each request.
	thrown trash
}

type pool struct {
	trees lru[string, *Tree]
	plans lru[Key, *Plan]
}

// primitivesPerPlan is the size of graph that counts as one plan against MaxPlans.
const primitivesPerPlan = 512

// entry is a tree or a plan as the cache sees it.
type entry struct {
	pool   *pool
	owner  *bind.Model
	models []*bind.Model
	// place is nil once it has left the cache.
	place    *list.Element
	bytes    int
	lastUsed time.Time
}

func (e *entry) cached() *entry { return e }

type item interface {
	cached() *entry
	// inUse says that dropping it would free nothing now.
	inUse() bool
	drop(*trash)
}

// New returns an empty cache, which reclaims from the host's account.
func New(config Config) *Cache {
	c := &Cache{config: config, pools: map[*bind.Model]*pool{}}
	c.host = c.AddDevice(config.Host)
	if config.Idle > 0 {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.sweeper = time.AfterFunc(config.Idle, c.sweep)
	}
	return c
}

// Host returns the CPU's device.
func (c *Cache) Host() *Device { return c.host }

// AddDevice makes the cache the reclaimer of a backend's account.
func (c *Cache) AddDevice(b backend.Backend) *Device {
	d := &Device{cache: c, account: b.Memory(), info: b.Device(), instances: map[*bind.Model]*instance{}}
	if c.host == nil {
		d.Runner, d.filling = runner.New(b, nil), semaphore.NewWeighted(hostFillers)
	} else {
		d.Runner, d.filling = runner.New(b, c.host.Runner), semaphore.NewWeighted(gpuFillers)
	}
	d.account.AddReclaimer(d.reclaim)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.devices = append(c.devices, d)
	return d
}

// change calls f under the lock, and afterwards frees what it threw away.
func (c *Cache) change(f func(*trash)) {
	c.mu.Lock()
	f(&c.thrown)
	t := c.thrown
	c.thrown = trash{}
	c.mu.Unlock()
	t.empty(c.config.Changed)
}

func (c *Cache) pool(owner *bind.Model) *pool {
	p := c.pools[owner]
	if p == nil {
		p = &pool{}
		p.trees.limit, p.plans.limit = c.config.MaxPlans*primitivesPerPlan, c.config.MaxPlans
		c.pools[owner] = p
	}
	return p
}

func (c *Cache) add(it item, owner *bind.Model, models []*bind.Model) {
	*it.cached() = entry{pool: c.pool(owner), owner: owner, models: slices.Clone(models), place: c.entries.PushFront(it), lastUsed: time.Now()}
}

func (c *Cache) touch(e *entry) {
	c.entries.MoveToFront(e.place)
	e.lastUsed = time.Now()
}

// remove reports whether the entry was still in the cache.
func (c *Cache) remove(e *entry) bool {
	if e.place == nil {
		return false
	}
	c.resize(e, 0)
	c.entries.Remove(e.place)
	e.place = nil
	return true
}

// uncounted is the memory for plans that the process has besides its limit, so that even a tiny limit leaves some.
const uncounted = 8 << 20

// resize sets the host memory of an entry that is in the cache.
func (c *Cache) resize(e *entry, bytes int) {
	if e.place == nil {
		return
	}
	c.bytes += bytes - e.bytes
	e.bytes = bytes
	more := max(c.bytes-uncounted, 0) - c.charged
	c.charged += more
	if more > 0 {
		c.host.account.Charge(more)
	} else if more < 0 {
		c.host.account.Release(-more)
	}
}

// grow is resize that keeps all entries to a quarter of the host's limit, and within what is free.
func (c *Cache) grow(e *entry, bytes int, t *trash) {
	c.resize(e, bytes)
	used, _, limit := c.host.account.Usage()
	most := max(min(limit/4, c.charged+limit-used), 0)
	c.dropOldest(t, func(oldest *entry) bool { return oldest != e && c.charged > most })
}

// dropOldest drops the entries that are not in use, from the least recently used on, while more holds.
func (c *Cache) dropOldest(t *trash, more func(*entry) bool) {
	for at := c.entries.Back(); at != nil; {
		it := at.Value.(item)
		at = at.Prev()
		if !more(it.cached()) {
			return
		}
		if !it.inUse() {
			it.drop(t)
		}
	}
}

// dropWhere drops the entries for which chosen holds. A plan that is in use is freed after its last run.
func (c *Cache) dropWhere(t *trash, chosen func(*entry) bool) {
	for at := c.entries.Front(); at != nil; {
		it := at.Value.(item)
		at = at.Next()
		if chosen(it.cached()) {
			it.drop(t)
		}
	}
}

// Forget drops all that holds a model or its variants. No request may use them any more.
func (c *Cache) Forget(m *bind.Model) {
	c.change(func(t *trash) {
		c.dropWhere(t, func(e *entry) bool { return slices.Contains(e.models, m) })
		maps.DeleteFunc(c.pools, func(owner *bind.Model, _ *pool) bool { return owner.Root() == m })
		for _, d := range c.devices {
			if in := d.instances[m]; in != nil {
				in.forget(t)
			}
		}
	})
}

// Close frees everything. Requests must have ended.
func (c *Cache) Close() {
	c.change(func(t *trash) {
		if c.sweeper != nil {
			c.sweeper.Stop()
			c.sweeper = nil
		}
		c.dropWhere(t, func(*entry) bool { return true })
		for _, d := range c.devices {
			for _, in := range d.instances {
				in.forget(t)
			}
		}
	})
}

// Plans returns the number of cached plans, and the host memory that they and the traced graphs count as.
func (c *Cache) Plans() (count, bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.pools {
		count += len(p.plans.entries)
	}
	return count, c.bytes
}

// trash is what was thrown away under the lock. Freeing it takes too long to do there.
type trash struct {
	buffers []*backend.Buffer
	closers []func()
	changes []Change
}

func (t *trash) empty(changed func(Change)) {
	for _, closer := range t.closers {
		closer()
	}
	for _, buffer := range t.buffers {
		buffer.Release()
	}
	for _, change := range t.changes {
		if changed != nil && change.Model != nil {
			changed(change)
		}
	}
}
