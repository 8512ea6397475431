package residency

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/compile"
	"github.com/tensord/tensord/internal/engine/bind"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/runner"
)

// Key tells a pool's plans apart.
type Key struct {
	Graph     Digest
	Device    *Device
	Precision backend.Precision
}

// Source is what a plan is made from.
type Source struct {
	// Owner's pool caches the plan. Forgetting any of Models drops it.
	Owner  *bind.Model
	Models []*bind.Model
	// Primitives is the size of the graph.
	Primitives int
	// Weights says whose each weight is.
	Weights bind.Owners
}

// Plan is a graph's program for one device. It is compiled once, and loaded again after each eviction.
type Plan struct {
	entry
	key    Key
	owners bind.Owners

	// building is held while the plan is compiled or loaded.
	building    *semaphore.Weighted
	compiled    atomic.Pointer[compiled]
	derivations runner.Derivations

	// The rest is under the cache's lock. The cache and each caller hold a reference, and each run a lease.
	refs, leases int
	// executable outlasts an eviction, which keeps its kernels loaded.
	executable backend.Executable
	// shares and buffers are set while the plan is loaded.
	loaded  bool
	shares  []*share
	buffers []*backend.Buffer
}

// compiled never changes.
type compiled struct {
	program *backend.Program
	err     error
	// programBytes is the host memory that it counts as.
	programBytes int
	// parts divides the program's weights among their instances, in the order of those.
	parts       []part
	weightBytes int
	// callbacks holds the key of each host callback's graph, by step.
	callbacks map[int]Digest
}

type part struct {
	instance *instance
	weights  []int // indices into the program's
}

// Plan returns the plan for a key, compiled or not. The caller releases it.
func (c *Cache) Plan(key Key, from Source) (p *Plan) {
	c.change(func(t *trash) {
		plans := &c.pool(from.Owner).plans
		var found bool
		p, found = plans.get(key)
		if found {
			p.refs++
			c.touch(&p.entry)
			return
		}
		p = &Plan{key: key, owners: from.Weights, building: semaphore.NewWeighted(1), refs: 2}
		c.add(p, from.Owner, from.Models)
		for _, evicted := range plans.put(key, p, 1+from.Primitives/primitivesPerPlan) {
			evicted.drop(t)
		}
		c.grow(&p.entry, entryBytes, t)
	})
	return p
}

func (p *Plan) cache() *Cache { return p.key.Device.cache }

func (p *Plan) inUse() bool { return p.refs > 1 }

func (p *Plan) drop(t *trash) {
	if p.cache().remove(&p.entry) {
		p.pool.plans.delete(p.key)
		p.unref(t)
	}
}

// dropIfRefused takes a plan that its device has refused out of the cache, so that the next try compiles anew. It returns err.
func (p *Plan) dropIfRefused(err error) error {
	if errors.Is(err, backend.ErrReplan) {
		p.cache().change(p.drop)
	}
	return err
}

// Release gives the plan back.
func (p *Plan) Release() { p.cache().change(p.unref) }

func (p *Plan) unref(t *trash) {
	p.refs--
	if p.refs > 0 {
		return
	}
	p.unload(t)
	if p.executable != nil {
		t.closers = append(t.closers, p.executable.Close)
	}
	t.closers = append(t.closers, p.derivations.Release)
}

// unload lets go of the weights. No run may hold a lease.
func (p *Plan) unload(t *trash) {
	for _, s := range p.shares {
		delete(s.instance.plans, p)
		s.unref(t)
	}
	p.loaded, p.shares, p.buffers = false, nil, nil
}

// Program returns the plan's program, or nil until Compile has succeeded.
func (p *Plan) Program() *backend.Program {
	if c := p.compiled.Load(); c != nil {
		return c.program
	}
	return nil
}

// Compile compiles the plan's graph, unless another caller has or does. A refusal is remembered too.
func (p *Plan) Compile(ctx context.Context, g *ir.Graph, options compile.Options) error {
	if err := p.building.Acquire(ctx, 1); err != nil {
		return err
	}
	defer p.building.Release(1)
	if c := p.compiled.Load(); c != nil {
		return c.err
	}
	cache, d := p.cache(), p.key.Device
	program, err := cache.Compile(ctx, g, d.Runner.Backend.Target(), options)
	if code := fault.CodeOf(err); err != nil && (ctx.Err() != nil || code == fault.Busy || code == fault.OutOfMemory) {
		return err // which says nothing of the graph
	}
	c := &compiled{program: program, err: err, programBytes: entryBytes}
	if err == nil {
		c.programBytes = programBytes(program, len(g.Values), d.info.GPU)
		c.findCallbacks()
	}
	cache.change(func(t *trash) {
		if err == nil {
			c.divideWeights(d, p.owners)
		}
		p.compiled.Store(c)
		cache.grow(&p.entry, c.programBytes, t)
	})
	return err
}

// Compile is compile.Compile with its working memory counted. It caches nothing.
func (c *Cache) Compile(ctx context.Context, g *ir.Graph, target backend.Target, options compile.Options) (*backend.Program, error) {
	// The work is over in a moment, so where memory is short it waits for half of what can be had, not for all.
	account := c.host.account
	_, kept, limit := account.Usage()
	work := min(len(g.Values)*compilingBytes-uncounted/8, (limit-kept)/2)
	if work > 0 {
		if err := account.Await(ctx, work, c.config.MaxWait); err != nil {
			return nil, err
		}
		defer account.Release(work)
	}
	return compile.Compile(ctx, g, target, options)
}

func (c *compiled) findCallbacks() {
	for step, task := range c.program.Tasks {
		if task == nil || task.Graph == nil {
			continue
		}
		if c.callbacks == nil {
			c.callbacks = map[int]Digest{}
		}
		c.callbacks[step] = task.Graph.Key()
	}
}

func (c *compiled) divideWeights(d *Device, owners bind.Owners) {
	for i, w := range c.program.Weights {
		in := d.instance(owners.Of(w.Graph))
		at := slices.IndexFunc(c.parts, func(p part) bool { return p.instance == in })
		if at < 0 {
			at, c.parts = len(c.parts), append(c.parts, part{instance: in})
		}
		c.parts[at].weights = append(c.parts[at].weights, i)
		c.weightBytes += w.Graph.Outputs[0].Bytes()
	}
	slices.SortFunc(c.parts, func(x, y part) int { return cmp.Compare(x.instance.number, y.instance.number) })
}

// CheckFits refuses a compiled plan whose weights could not be on the device together with so many other bytes, whatever were evicted.
func (p *Plan) CheckFits(besides int) error {
	c, d := p.compiled.Load(), p.key.Device
	_, kept, limit := d.account.Usage()
	if c.weightBytes == 0 || c.weightBytes+besides <= limit-kept {
		return nil
	}
	room := p.room()
	if c.weightBytes+besides <= room {
		return nil
	}
	whose := "the run's weights"
	if m := c.parts[0].instance.model; m != nil && len(c.parts) == 1 {
		whose = fmt.Sprintf("the weights of model %q", m.Name)
	}
	return fault.Errorf(fault.OutOfMemory, "%s take %d bytes on %s, and the work with them %d more, but stored tensors and pinned models "+
		"leave %d of the memory limit of %d; delete one of those, choose another device or raise --memory-limit",
		whose, c.weightBytes, d.info.ID, besides, room, limit)
}

// room returns the memory that the plan can have, which includes what its own models have pinned.
func (p *Plan) room() int {
	p.cache().mu.Lock()
	defer p.cache().mu.Unlock()
	_, kept, limit := p.key.Device.account.Usage()
	for _, part := range p.compiled.Load().parts {
		if in := part.instance; in.pinned() && in.last != nil {
			kept -= in.last.bytes
		}
	}
	return limit - kept
}

// TryLease keeps a compiled plan's weights on its device until EndLease, if they are there. Otherwise the caller calls Load.
func (p *Plan) TryLease() (leased bool) {
	p.cache().change(func(t *trash) {
		now := time.Now()
		for _, part := range p.compiled.Load().parts {
			part.instance.requested(now)
		}
		leased = p.lease(t)
	})
	return leased
}

func (p *Plan) lease(t *trash) bool {
	if !p.loaded || p.draining() != nil {
		return false
	}
	p.leases++
	for _, s := range p.shares {
		s.instance.users++
		s.instance.setLast(s, t)
	}
	return true
}

// EndLease follows TryLease or Load.
func (p *Plan) EndLease() {
	p.cache().change(func(t *trash) {
		p.leases--
		for _, part := range p.compiled.Load().parts {
			part.instance.leave(t)
		}
	})
	p.key.Device.account.Wake()
}

// Run executes a leased plan. It sets the run's Weights and Call.
func (p *Plan) Run(ctx context.Context, run *backend.Run) error {
	run.Weights = p.buffers
	if len(p.compiled.Load().callbacks) > 0 {
		run.Call = p.call
	}
	return p.dropIfRefused(p.executable.Run(ctx, run))
}

// call serves a host callback by a plan of its own.
func (p *Plan) call(ctx context.Context, step int, reads, writes [][]byte) error {
	c, cache := p.compiled.Load(), p.cache()
	g := c.program.Tasks[step].Graph
	callback := cache.Plan(Key{Graph: c.callbacks[step], Device: cache.host}, Source{p.owner, p.models, len(g.Values), p.owners})
	defer callback.Release()
	if callback.Program() == nil {
		if err := callback.Compile(ctx, g, runner.OnHost(g)); err != nil {
			return err
		}
	}
	if !callback.TryLease() {
		if _, err := callback.Load(ctx, callback.Program().ArenaBytes); err != nil {
			return err
		}
	}
	defer callback.EndLease()
	return callback.Run(ctx, &backend.Run{Inputs: runner.HostArgs(reads), Outputs: runner.HostArgs(writes)})
}
