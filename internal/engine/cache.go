package engine

import (
	"crypto/sha256"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/engine/trace"
	"github.com/tensord/tensord/internal/runner"
)

// planCache has two levels. A request's signature leads to a tree of stages, so that
// it need not be traced; a stage's key leads to a program, so that equal graphs are
// compiled once. Each model has a pool of both, and all other runs share one more.
type planCache struct {
	limit int // of each pool, in plans

	mu    sync.Mutex
	pools map[*Model]*pool
}

// primitivesPerPlan is the size of graph that counts as one plan against the limit.
// With its CUDA graph such a plan takes just under a megabyte.
const primitivesPerPlan = 512

type pool struct {
	trees    lru[string, *tree]
	programs lru[programKey, *program]
}

// tree holds the stages that runs of one signature have gone through, by the answers to their graph breaks.
type tree struct {
	signature string
	models    []*Model
	tracing   *semaphore.Weighted
	root      atomic.Pointer[node]
	// rootCost and cost, which includes it, are under the cache's lock.
	rootCost, cost int
}

type digest = [sha256.Size]byte

// node is a stage in a tree.
type node struct {
	*trace.Stage
	next map[digest]*node // by answer, under the cache's lock
}

// cost is about the memory that a stage holds, counted in primitives.
func (n *node) cost() int {
	cost := 64 + n.Answer.Shape.Elements()/32
	if n.Graph != nil {
		cost += len(n.Graph.Values)
	}
	return cost
}

type programKey struct {
	graph     digest
	device    *device
	precision backend.Precision
}

// program is a stage's graph for one device. The cache and each run hold a reference.
type program struct {
	models   []*Model
	refs     atomic.Int64
	building *semaphore.Weighted
	// These are written while building is held, and never again once prepared is set.
	compiled *backend.Program
	err      error
	onHost   reason // why some step runs on the host, if one does
	prepared atomic.Pointer[runner.Prepared]
}

func (p *program) release() {
	if p.refs.Add(-1) != 0 {
		return
	}
	if prepared := p.prepared.Load(); prepared != nil {
		prepared.Release()
	}
}

func releaseAll(programs []*program) {
	for _, p := range programs {
		p.release()
	}
}

// pool returns that of a model, or for nil that of other runs. The caller holds the lock.
func (c *planCache) pool(owner *Model) *pool {
	p := c.pools[owner]
	if p == nil {
		p = &pool{}
		p.trees.limit, p.programs.limit = c.limit*primitivesPerPlan, c.limit
		if c.pools == nil {
			c.pools = map[*Model]*pool{}
		}
		c.pools[owner] = p
	}
	return p
}

// shortSignature is the length up to which a signature is its own key. A longer one gives way to its digest.
const shortSignature = 512

func (c *planCache) tree(owner *Model, signature []byte, models []*Model) *tree {
	cost := primitivesPerPlan/4 + len(signature)/128 // attributes may hold tensors, which the graph keeps
	if len(signature) > shortSignature {
		sum := sha256.Sum256(signature)
		signature = sum[:]
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	trees := &c.pool(owner).trees
	t, ok := trees.use(trees.entries[string(signature)]) // spelled out, the look-up makes no string
	if !ok {
		t = &tree{signature: string(signature), models: slices.Clone(models), tracing: semaphore.NewWeighted(1), rootCost: cost, cost: cost}
		trees.put(t.signature, t, cost)
	}
	return t
}

func (c *planCache) setRoot(owner *Model, t *tree, root *node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t.root.Store(root)
	t.rootCost += root.cost()
	c.charge(owner, t, t.rootCost)
}

// charge sets a tree's cost, unless it has left the cache. The caller holds the lock.
func (c *planCache) charge(owner *Model, t *tree, cost int) {
	t.cost = cost
	trees := &c.pool(owner).trees
	if cached, _ := trees.get(t.signature); cached == t {
		trees.put(t.signature, t, cost)
	}
}

func (c *planCache) child(parent *node, answer digest) *node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return parent.next[answer]
}

// attach adds a stage to a tree, and reports whether there was room. A tree that
// fills a quarter of its pool is cut back to its root, to learn the paths that runs take now.
func (c *planCache) attach(owner *Model, t *tree, parent *node, answer digest, child *node) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if t.cost+child.cost() > t.rootCost+c.pool(owner).trees.limit/4 {
		t.root.Load().next = nil
		c.charge(owner, t, t.rootCost)
		return false
	}
	if parent.next == nil {
		parent.next = map[digest]*node{}
	}
	parent.next[answer] = child
	c.charge(owner, t, t.cost+child.cost())
	return true
}

// program returns the entry for a key, built or not, with a reference for the caller.
func (c *planCache) program(owner *Model, key programKey, primitives int, models []*Model) *program {
	var evicted []*program
	c.mu.Lock()
	programs := &c.pool(owner).programs
	p, ok := programs.get(key)
	if !ok {
		p = &program{models: slices.Clone(models), building: semaphore.NewWeighted(1)}
		p.refs.Store(1)
		evicted = programs.put(key, p, 1+primitives/primitivesPerPlan)
	}
	p.refs.Add(1)
	c.mu.Unlock()
	releaseAll(evicted)
	return p
}

// dropRunWeights frees the memory that plans other than a model's own hold on a device, and reports whether there was any.
func (c *planCache) dropRunWeights(d *device) bool {
	c.mu.Lock()
	dropped := c.pool(nil).programs.drop(func(key programKey, p *program) bool {
		return key.device == d && p.prepared.Load() != nil && len(p.compiled.Weights) > 0
	})
	c.mu.Unlock()
	releaseAll(dropped)
	return len(dropped) > 0
}

func (c *planCache) forget(m *Model) {
	var dropped []*program
	c.mu.Lock()
	for _, p := range c.pools {
		p.trees.drop(func(_ string, t *tree) bool { return slices.Contains(t.models, m) })
		dropped = append(dropped, p.programs.drop(func(_ programKey, p *program) bool { return slices.Contains(p.models, m) })...)
	}
	maps.DeleteFunc(c.pools, func(owner *Model, _ *pool) bool { return owner.Root() == m })
	c.mu.Unlock()
	releaseAll(dropped)
}

func (c *planCache) clear() {
	c.mu.Lock()
	pools := c.pools
	c.pools = nil
	c.mu.Unlock()
	for _, p := range pools {
		releaseAll(p.programs.drop(func(programKey, *program) bool { return true }))
	}
}

func (c *planCache) programCount() (count int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.pools {
		count += len(p.programs.entries)
	}
	return count
}
