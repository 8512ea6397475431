package residency

import (
	"math"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine/bind"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/runner"
)

// Device is a backend as the cache sees it.
type Device struct {
	Runner *runner.Runner

	cache   *Cache
	account *backend.Account
	info    backend.Device
	// filling bounds the weights that are being written at once.
	filling *semaphore.Weighted
	// instances has under nil the constants of runs that name no model. It and bytes, their sum, are under the cache's lock.
	instances map[*bind.Model]*instance
	bytes     int
}

// instance is a model on a device. It owns the model's weights there, in every form that its plans read.
// All but loading is under the cache's lock.
type instance struct {
	model  *bind.Model
	device *Device
	// loading is held while weights are added. A plan takes those of its instances in the order of number.
	loading *semaphore.Weighted
	number  uint64

	weights map[ir.Key]*weight
	bytes   int
	// arriving is the size of the weights that a load is filling.
	arriving int
	plans    map[*Plan]bool // those that are loaded
	// last is what the latest run read, which stays when its plan leaves the cache.
	last      *share
	forgotten bool

	// users counts runs and loads. The instance is evicted only without any.
	users int
	// loaders counts the calls of Load, which may be waiting yet.
	loaders  int
	lastUsed time.Time
	// demand counts requests, each of which fades with demandHalfLife, as of demandAt.
	demand   float64
	demandAt time.Time
	// turnEnds is when a fresh load has had as much time for runs as it took.
	turnEnds time.Time
	// drained, if not nil, keeps new runs out so that the instance can be evicted. It is closed when that is over.
	drained    chan struct{}
	drainSince time.Time

	loads, evictions int64
}

// weight is a constant, or an expression of constants, on the device.
type weight struct {
	key    ir.Key
	buffer *backend.Buffer
	bytes  int
	shares int
}

// share is the weights of an instance that one plan reads.
type share struct {
	instance *instance
	weights  []*weight
	bytes    int
	refs     int
}

func (d *Device) instance(m *bind.Model) *instance {
	in := d.instances[m]
	if in == nil {
		d.cache.instances++
		in = &instance{
			model: m, device: d, loading: semaphore.NewWeighted(1), number: d.cache.instances,
			weights: map[ir.Key]*weight{}, plans: map[*Plan]bool{},
		}
		d.instances[m] = in
	}
	return in
}

func (in *instance) pinned() bool { return in.model != nil && in.model.Pin }

func (in *instance) lastBytes() int {
	if in.last == nil {
		return 0
	}
	return in.last.bytes
}

func (in *instance) addBytes(bytes int) {
	in.bytes += bytes
	in.device.bytes += bytes
}

func (s *share) unref(t *trash) {
	s.refs--
	if s.refs > 0 {
		return
	}
	for _, w := range s.weights {
		w.shares--
		if w.shares == 0 {
			delete(s.instance.weights, w.key)
			s.instance.addBytes(-w.bytes)
			t.buffers = append(t.buffers, w.buffer)
		}
	}
}

// setLast takes nil for none. A pinned model's last share is never evicted, so the account counts it as kept.
func (in *instance) setLast(s *share, t *trash) {
	if in.last == s || in.forgotten {
		return
	}
	more := 0
	if s != nil {
		s.refs++
		more += s.bytes
	}
	if in.last != nil {
		in.last.unref(t)
		more -= in.last.bytes
	}
	in.last = s
	if in.pinned() && more != 0 {
		in.device.account.Keep(more)
	}
}

func (in *instance) forget(t *trash) {
	in.setLast(nil, t)
	in.forgotten = true
	delete(in.device.instances, in.model)
}

const demandHalfLife = 2 * time.Second

func (in *instance) demandNow(now time.Time) float64 {
	return in.demand * math.Exp2(-float64(now.Sub(in.demandAt))/float64(demandHalfLife))
}

func (in *instance) requested(now time.Time) {
	in.demand, in.demandAt, in.lastUsed = in.demandNow(now)+1, now, now
}

// betweenBatches is long enough for a queue to start its next batch.
const betweenBatches = 2 * time.Millisecond

// leave ends a use. During its turn an instance that others wait for lingers, so that it serves its queue before it goes.
func (in *instance) leave(t *trash) {
	in.lastUsed = time.Now()
	d := in.device
	if !d.account.HasWaiters() || in.lastUsed.After(in.turnEnds) {
		in.unuse(t)
		return
	}
	time.AfterFunc(betweenBatches, func() {
		d.cache.change(in.unuse)
		d.account.Wake()
	})
}

func (in *instance) unuse(t *trash) {
	in.users--
	if in.users > 0 || in.drained == nil {
		return
	}
	if in.device.account.HasWaiters() {
		in.evict(ForMemory, t)
	}
	in.endDrain()
}

func (in *instance) endDrain() {
	if in.drained != nil {
		close(in.drained)
		in.drained = nil
	}
}

// Cause says why weights came or went.
type Cause string

// The causes.
const (
	Loaded    Cause = "load"
	ForMemory Cause = "memory"
	ForIdling Cause = "idle"
)

// Change is a load or an eviction.
type Change struct {
	Model  *bind.Model
	Device backend.Device
	Cause  Cause
	Bytes  int
	// Took is the time of a load, without its wait for memory.
	Took time.Duration
}

// evict frees all the weights of an instance without users. Its plans stay compiled.
func (in *instance) evict(cause Cause, t *trash) {
	if in.bytes > 0 {
		in.evictions++
		t.changes = append(t.changes, Change{Model: in.model, Device: in.device.info, Cause: cause, Bytes: in.bytes})
	}
	for p := range in.plans {
		p.unload(t)
	}
	in.setLast(nil, t)
}

// Status describes a model on a device where it has been planned.
type Status struct {
	Model  *bind.Model
	Device string
	// Bytes is the size of its weights there, in every form that they were cast or packed to.
	Bytes            int
	Loads, Evictions int64
}

// Statuses returns those of some models, or without any of all, in the order of the devices.
func (c *Cache) Statuses(models ...*bind.Model) (all []Status) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, d := range c.devices {
		add := func(in *instance) {
			if in != nil && in.model != nil {
				all = append(all, Status{in.model, d.info.ID, in.bytes, in.loads, in.evictions})
			}
		}
		for _, m := range models {
			add(d.instances[m])
		}
		if len(models) == 0 {
			for _, in := range d.instances {
				add(in)
			}
		}
	}
	return all
}

// Presence is what placement knows of some models on a device.
type Presence struct {
	// Bytes is the size of their weights there. Coming says that some are being loaded.
	Bytes  int
	Coming bool
	// Demand is about the number of their requests in the last three seconds.
	Demand float64
}

// Presence sums up the models.
func (d *Device) Presence(models []*bind.Model) (p Presence) {
	d.cache.mu.Lock()
	defer d.cache.mu.Unlock()
	now := time.Now()
	for _, m := range models {
		if in := d.instances[m]; in != nil {
			p.Bytes += in.bytes
			p.Coming = p.Coming || in.loaders > 0
			p.Demand = max(p.Demand, in.demandNow(now))
		}
	}
	return p
}
