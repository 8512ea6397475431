package residency

import (
	"crypto/sha256"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/tensord/tensord/internal/engine/bind"
	"github.com/tensord/tensord/internal/engine/trace"
)

// Digest is the hash of a graph, or of the answer to a graph break.
type Digest = [sha256.Size]byte

// Tree holds the stages that runs of one signature have gone through, by the answers to their graph breaks.
type Tree struct {
	// Tracing is held while the root is traced.
	Tracing *semaphore.Weighted

	entry
	cache     *Cache
	signature string
	root      atomic.Pointer[Node]
	// rootSize and size, which includes it, are under the cache's lock.
	rootSize, size size
}

// Node is a stage in a tree.
type Node struct {
	*trace.Stage
	next map[Digest]*Node // by answer, under the cache's lock
}

// ShortSignature is the length up to which a signature is its own key. A longer one gives way to its digest.
const ShortSignature = 512

// Tree returns the tree of a signature in the owner's pool. Forgetting any of the models drops it.
func (c *Cache) Tree(owner *bind.Model, signature []byte, models []*bind.Model) (tree *Tree) {
	bare := size{primitives: primitivesPerPlan/4 + len(signature)/128, bytes: entryBytes}
	if len(signature) > ShortSignature {
		sum := sha256.Sum256(signature)
		signature = sum[:]
	}
	c.change(func(t *trash) {
		trees := &c.pool(owner).trees
		var found bool
		tree, found = trees.use(trees.entries[string(signature)]) // spelled out, the look-up makes no string
		if found {
			c.touch(&tree.entry)
			return
		}
		tree = &Tree{Tracing: semaphore.NewWeighted(1), cache: c, signature: string(signature), rootSize: bare}
		c.add(tree, owner, models)
		tree.setSize(bare, t)
	})
	return tree
}

func (tree *Tree) inUse() bool { return false }

func (tree *Tree) drop(*trash) {
	if tree.cache.remove(&tree.entry) {
		tree.pool.trees.delete(tree.signature)
	}
}

func (tree *Tree) setSize(s size, t *trash) {
	tree.size = s
	if tree.place == nil {
		return
	}
	for _, evicted := range tree.pool.trees.put(tree.signature, tree, s.primitives) {
		evicted.drop(t)
	}
	tree.cache.grow(&tree.entry, s.bytes, t)
}

// Root returns the first stage, or nil if it has not been traced.
func (tree *Tree) Root() *Node { return tree.root.Load() }

// SetRoot is for the holder of Tracing.
func (tree *Tree) SetRoot(root *Node) {
	rootSize := stageSize(root.Stage)
	tree.cache.change(func(t *trash) {
		tree.root.Store(root)
		tree.rootSize = tree.rootSize.plus(rootSize)
		tree.setSize(tree.rootSize, t)
	})
}

// Child returns the stage that follows an answer, or nil.
func (tree *Tree) Child(parent *Node, answer Digest) *Node {
	tree.cache.mu.Lock()
	defer tree.cache.mu.Unlock()
	return parent.next[answer]
}

// Attach adds a stage, and reports whether there was room. A tree that fills a quarter of its
// pool, or of the memory for plans, is cut back to its root, to learn the paths that runs take now.
func (tree *Tree) Attach(parent *Node, answer Digest, child *Node) (attached bool) {
	childSize := stageSize(child.Stage)
	_, _, limit := tree.cache.host.account.Usage()
	tree.cache.change(func(t *trash) {
		grown := tree.size.plus(childSize)
		if grown.primitives > tree.rootSize.primitives+tree.pool.trees.limit/4 || grown.bytes > tree.rootSize.bytes+(uncounted+limit/4)/4 {
			tree.root.Load().next = nil
			tree.setSize(tree.rootSize, t)
			return
		}
		if parent.next == nil {
			parent.next = map[Digest]*Node{}
		}
		parent.next[answer], attached = child, true
		tree.setSize(grown, t)
	})
	return attached
}
