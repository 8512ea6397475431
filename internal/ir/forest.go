package ir

import (
	"cmp"
	"math"
	"slices"

	"github.com/tensord/tensord/tensor"
)

// Test is what a branch of a decision tree asks of a feature.
type Test uint8

// The tests. A node without one is a leaf.
const (
	AtMost Test = iota + 1
	Below
	Among
)

// TreeNode is a branch or a leaf of a decision tree.
type TreeNode struct {
	Test Test
	// MissingHolds sends a NaN to Then, and not to Else.
	MissingHolds bool
	Feature      int
	// Threshold serves AtMost and Below, and Members serves Among.
	Threshold float64
	Members   []float64
	// Then and Else are indices of nodes, and Leaf is the row of a leaf's values.
	Then, Else, Leaf int
}

// Trees is the tables that a Forest primitive reads, checked once so that no walk can leave them.
type Trees struct {
	tables   [ForestLeaves + 1]*Constant
	features int
}

// The arguments of Forest.
const (
	ForestX      = iota // float32 or float64 [n, features]
	ForestNodes         // int64 [nodes, 2], each a PackedNode
	ForestRoots         // int32 [trees, 2]: a tree's first node, and the most steps to a leaf
	ForestGroups        // int32 [groups + 1]: where each group's trees start
	ForestLeaves        // float64 [leaves, width]
)

// PackedNode leads to the node Left if a feature's ordinal is at most Cut, and else to the one after.
// Every test becomes a few of these, so a walk has no branch. A leaf leads to itself.
type PackedNode struct {
	// Cut is above that of every branch in a leaf, whose row of values is math.MaxInt64 - Cut.
	Cut int64
	// Column is twice the feature, plus 1 if a NaN counts as HighestOrdinal, and not as its negative.
	Column, Left int32
}

// HighestOrdinal is above the ordinal of every number.
const HighestOrdinal = 0x7ff0_0000_0000_0002

// Ordinal maps numbers to integers of the same order, with neighbours one apart and both zeros alike.
func Ordinal(x float64) int64 {
	bits := int64(math.Float64bits(x))
	sign := bits >> 63
	return (bits&math.MaxInt64 ^ sign) - sign
}

// IsLeaf reports whether a walk has ended.
func (n *PackedNode) IsLeaf() bool { return n.Cut > HighestOrdinal }

// Leaf returns the row of a leaf's values.
func (n *PackedNode) Leaf() int { return int(math.MaxInt64 - n.Cut) }

// maxTreeDepth bounds the recursion that packs a tree.
const maxTreeDepth = 100_000

// NewTrees packs groups of trees, each given by its root, whose leaves have a row of a float64 matrix.
// As the builder's methods do, it fails on a cycle, and on a child or a leaf out of range.
func NewTrees(nodes []TreeNode, groups [][]int, leaves *tensor.Tensor) *Trees {
	p := &treePacker{nodes: nodes, leaves: leaves.Shape[0], done: make([]subtree, len(nodes)), entered: make([]bool, len(nodes))}
	roots, starts := []int32{}, []int32{0}
	for _, group := range groups {
		trees := make([]subtree, len(group))
		for i, root := range group {
			trees[i] = p.pack(root, 0)
		}
		slices.SortStableFunc(trees, func(x, y subtree) int { return cmp.Compare(x.depth, y.depth) }) // neighbours are walked together
		for _, tree := range trees {
			roots = append(roots, p.place(tree), tree.depth)
		}
		starts = append(starts, int32(len(roots)/2))
	}
	if len(roots) == 0 || leaves.Len() == 0 {
		Failf("it has no tree, or its leaves have no values")
	}
	packed := tensor.New(tensor.Int64, tensor.Shape{len(p.packed), 2})
	for i, n := range p.packed {
		packed.SetInt(2*i, n.Cut)
		packed.SetInt(2*i+1, int64(n.Left)<<32|int64(n.Column))
	}
	return &Trees{features: p.features, tables: [...]*Constant{
		ForestNodes: NewWeight(packed), ForestRoots: NewWeight(tensor.Of(tensor.Shape{len(roots) / 2, 2}, roots...)),
		ForestGroups: NewWeight(tensor.Of(tensor.Shape{len(starts)}, starts...)), ForestLeaves: NewWeight(leaves),
	}}
}

// Bytes returns the size of the tables.
func (t *Trees) Bytes() (size int) {
	for _, table := range t.tables[ForestNodes:] {
		size += len(table.Tensor.Data)
	}
	return size
}

// subtree is a node that is yet to be placed, whose children have been. A node with several parents is placed for each.
type subtree struct {
	PackedNode
	depth int32
	ready bool
}

type treePacker struct {
	nodes            []TreeNode
	leaves, features int
	done             []subtree
	entered          []bool
	packed           []PackedNode
}

func (p *treePacker) place(s subtree) int32 {
	if len(p.packed) == math.MaxInt32 {
		Failf("its trees have too many nodes")
	}
	at := int32(len(p.packed))
	if s.IsLeaf() {
		s.Left = at
	}
	p.packed = append(p.packed, s.PackedNode)
	return at
}

func (p *treePacker) pack(id, depth int) subtree {
	switch {
	case id < 0 || id >= len(p.nodes):
		Failf("a tree has a child that is out of range")
	case p.done[id].ready:
		return p.done[id]
	case p.entered[id]:
		Failf("a tree has a cycle")
	case depth > maxTreeDepth:
		Failf("a tree is more than %d deep", maxTreeDepth)
	}
	p.entered[id] = true
	n := &p.nodes[id]
	switch {
	case n.Test == 0 && (n.Leaf < 0 || n.Leaf >= p.leaves):
		Failf("a tree has a leaf that is out of range")
	case n.Test == 0:
		p.done[id] = subtree{PackedNode: PackedNode{Cut: math.MaxInt64 - int64(n.Leaf)}, ready: true}
	case n.Feature < 0 || n.Feature >= math.MaxInt32/2:
		Failf("a tree reads the feature %d", n.Feature)
	default:
		p.features = max(p.features, n.Feature+1)
		outcomes := [2]subtree{p.pack(n.Then, depth+1), p.pack(n.Else, depth+1)}
		cuts, missing := n.cuts(), 1
		if n.MissingHolds {
			missing = 0
		}
		if n.Test == Among { // the lowest numbers are no members
			outcomes[0], outcomes[1], missing = outcomes[1], outcomes[0], 1-missing
		}
		p.done[id] = p.search(n.Feature, cuts, 0, outcomes, missing)
	}
	return p.done[id]
}

// cuts returns the ordinals, one at least, after which the test's answer changes.
func (n *TreeNode) cuts() (cuts []int64) {
	const belowAll = 1 - HighestOrdinal
	switch {
	case n.Test == Among:
		for _, member := range slices.Compact(slices.Sorted(slices.Values(n.Members))) {
			if !math.IsNaN(member) {
				cuts = append(cuts, Ordinal(member)-1, Ordinal(member))
			}
		}
		if cuts == nil {
			return []int64{-belowAll}
		}
		return cuts
	case math.IsNaN(n.Threshold):
		return []int64{belowAll}
	case n.Test == Below:
		return []int64{Ordinal(n.Threshold) - 1}
	}
	return []int64{Ordinal(n.Threshold)}
}

// search returns a binary search among cuts, of which the first ends the range numbered first.
// The ranges take turns in their outcomes, and a NaN is led to the one numbered missing.
func (p *treePacker) search(feature int, cuts []int64, first int, outcomes [2]subtree, missing int) subtree {
	if len(cuts) == 0 {
		return outcomes[first%2]
	}
	middle := len(cuts) / 2
	left, right := p.search(feature, cuts[:middle], first, outcomes, missing), p.search(feature, cuts[middle+1:], first+middle+1, outcomes, missing)
	s := subtree{PackedNode{cuts[middle], int32(2 * feature), p.place(left)}, 1 + max(left.depth, right.depth), true}
	p.place(right)
	if missing > first+middle {
		s.Column++
	}
	return s
}

// Forest returns the Forest primitive.
func (b *Builder) Forest(x *Value, trees *Trees, combine Combine) *Value {
	if x.Rank() != 2 || x.Shape[1] < max(trees.features, 1) {
		Failf("its trees read %d features, but it has an input of shape %v", trees.features, x.Shape)
	}
	args := []*Value{b.Slice(x, 1, 0, max(trees.features, 1), 1)}
	for _, table := range trees.tables[ForestNodes:] {
		args = append(args, b.Weight(table))
	}
	return b.derive(Forest, combine, args...)
}

func inferForest(args []*Value, combine Combine) (tensor.DType, tensor.Shape) {
	if args[ForestX].DType.IsHalf() || combine != Sum && combine != Largest && combine != Smallest {
		Failf("cannot take the %v of trees over %v", combine, args[ForestX].DType)
	}
	return tensor.Float64, tensor.Shape{args[ForestX].Shape[0], args[ForestGroups].Elements() - 1, args[ForestLeaves].Shape[1]}
}

// forestOps estimates a Forest's steps, which depend on the data.
func forestOps(v *Value) float64 {
	trees := float64(v.Args[ForestRoots].Shape[0])
	return float64(v.Shape[0]) * trees * (math.Log2(float64(v.Args[ForestNodes].Shape[0])/trees) + float64(v.Shape[2]))
}

func evalForest(v *Value, args []*tensor.Tensor) *tensor.Tensor {
	combine, width := v.Attr.(Combine), v.Shape[2]
	x, nodes, leaves := widened[float64](args[ForestX]), widened[int64](args[ForestNodes]), widened[float64](args[ForestLeaves])
	join, totals := commonBinary[float64](combine.Op()), slices.Repeat(widened[float64](combine.Identity(v.DType)), v.Elements())
	nodeAt := func(i int64) PackedNode {
		return PackedNode{nodes[2*i], int32(nodes[2*i+1]), int32(nodes[2*i+1] >> 32)}
	}
	for lane := range v.Shape[:2].Elements() {
		row, group := x[lane/v.Shape[1]*lastSize(args[ForestX]):], lane%v.Shape[1]
		for tree := args[ForestGroups].Int(group); tree < args[ForestGroups].Int(group+1); tree++ {
			n := nodeAt(args[ForestRoots].Int(2 * int(tree)))
			for !n.IsLeaf() {
				next, feature := int64(n.Left), row[n.Column/2]
				if math.IsNaN(feature) {
					next += int64(n.Column % 2)
				} else if Ordinal(feature) > n.Cut {
					next++
				}
				n = nodeAt(next)
			}
			for j, value := range leaves[n.Leaf()*width:][:width] {
				totals[lane*width+j] = join(totals[lane*width+j], value)
			}
		}
	}
	return tensor.Of(v.Shape, totals...)
}
