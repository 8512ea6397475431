package onnx

import (
	"math"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// The modes of a tree's nodes, in the order of TreeEnsemble's numbers.
var nodeModes = []string{"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER"}

const (
	branchLEQ = iota
	branchLT
	branchGTE
	branchGT
	branchEQ
	branchNEQ
	branchMember
)

// maxLeafValues bounds the table of the leaves, which has a column for each target.
const maxLeafValues = 1 << 28

// branch returns a node that leads to yes where its mode holds. A NaN goes there if it is tracked, or if the mode is "not equal".
func branch(mode, feature int, threshold float64, yes, no int, tracksMissing bool) ir.TreeNode {
	n := ir.TreeNode{Test: ir.Among, Feature: feature, Threshold: threshold, Then: yes, Else: no, MissingHolds: tracksMissing || mode == branchNEQ}
	switch mode {
	case branchLEQ, branchGT:
		n.Test = ir.AtMost
	case branchLT, branchGTE:
		n.Test = ir.Below
	case branchEQ, branchNEQ:
		n.Members = []float64{threshold}
	case branchMember:
	default:
		ir.Failf("a tree has a node of an unknown mode")
	}
	if mode == branchNEQ || (mode == branchGT || mode == branchGTE) && !math.IsNaN(threshold) {
		n.Then, n.Else, n.MissingHolds = no, yes, !n.MissingHolds
	}
	return n
}

// vote is what a leaf gives to one target.
type vote struct {
	tree, leaf, target int
	weight             float64
}

// ensemble is the trees of a node, ready for ir.Forest.
type ensemble struct {
	*ir.Trees
	trees, targets int
	aggregate      string
	combine        ir.Combine
	// A classifier of two classes may vote for just one target, whose score then stands for both.
	hasOneScore, isPositive bool
}

// newEnsemble gives each target a group of trees where each tree votes for one, as in boosting, and else a column of the leaves.
func newEnsemble(nodes []ir.TreeNode, roots []int, leaves int, votes []vote, targets int, aggregate string) *ensemble {
	e := &ensemble{trees: len(roots), targets: targets, aggregate: aggregate}
	e.combine = map[string]ir.Combine{"MIN": ir.Smallest, "MAX": ir.Largest}[aggregate]
	targetOf, isGrouped := slices.Repeat([]int{-1}, len(roots)), targets <= len(roots)
	for _, v := range votes {
		if v.target < 0 || v.target >= targets {
			ir.Failf("a leaf votes for target %d of %d", v.target, targets)
		}
		isGrouped = isGrouped && v.tree >= 0 && (targetOf[v.tree] < 0 || targetOf[v.tree] == v.target)
		if isGrouped {
			targetOf[v.tree] = v.target
		}
	}
	groups, width := [][]int{roots}, targets
	if isGrouped {
		groups, width = make([][]int, targets), 1
		for tree, target := range targetOf {
			groups[max(target, 0)] = append(groups[max(target, 0)], roots[tree])
		}
	}
	if leaves > maxLeafValues/width {
		ir.Failf("its %d leaves for %d targets are over the limit of %d values", leaves, width, maxLeafValues)
	}
	values := slices.Repeat([]float64{e.combine.Identity(tensor.Float64).Float(0)}, leaves*width)
	for _, v := range votes {
		switch value := &values[v.leaf*width+v.target%width]; e.combine {
		case ir.Sum:
			*value += v.weight
		case ir.Largest:
			*value = max(*value, v.weight)
		default:
			*value = min(*value, v.weight)
		}
	}
	e.Trees = ir.NewTrees(nodes, groups, tensor.Of(tensor.Shape{leaves, width}, values...))
	return e
}

// scores returns float64 [rows, targets].
func (e *ensemble) scores(b *ir.Builder, n *call) *ir.Value {
	x := asFloat(b, asRows(b, n.ranked(0, 1, 2)))
	scores := b.Reshape(b.Forest(x, e.Trees, e.combine), tensor.Shape{x.Shape[0], e.targets})
	switch e.aggregate {
	case "AVERAGE":
		return over(b, scores, float64(e.trees))
	case "MIN", "MAX": // a target without a vote is zero
		return orZero(b, b.Not(b.Equal(scores, b.Const(e.combine.Identity(tensor.Float64)))), scores)
	}
	return scores
}

// numbers returns an attribute that is a list of floats, or under another name a tensor.
func (n *call) numbers(key, tensorKey string) []float64 {
	if a := n.attributes[tensorKey]; a != nil && a.constant != nil && a.constant.data != nil {
		return generate(a.constant.data.Len(), a.constant.data.Float)
	}
	return n.floats(key)
}

func requireEqualLengths(what string, lengths ...int) {
	if slices.Min(lengths) != slices.Max(lengths) {
		ir.Failf("the lists that describe its %s differ in length", what)
	}
}

// tracksMissing returns nodes_missing_value_tracks_true, for so many nodes.
func (n *call) tracksMissing(count int) []int {
	given := n.ints("nodes_missing_value_tracks_true")
	return append(given, make([]int, max(count-len(given), 0))...)
}

// listedTrees reads the nodes of TreeEnsembleClassifier and TreeEnsembleRegressor, whose votes are the attributes with a prefix.
func (n *call) listedTrees(prefix string) (nodes []ir.TreeNode, roots []int, leaves int, votes []vote) {
	trees, ids, features, modes := n.ints("nodes_treeids"), n.ints("nodes_nodeids"), n.ints("nodes_featureids"), n.texts("nodes_modes")
	yes, no, thresholds := n.ints("nodes_truenodeids"), n.ints("nodes_falsenodeids"), n.numbers("nodes_values", "nodes_values_as_tensor")
	requireEqualLengths("nodes", len(trees), len(ids), len(features), len(modes), len(yes), len(no), len(thresholds))
	places, treeNumbers := make(map[[2]int]int, len(ids)), map[int]int{}
	for i, id := range ids {
		if _, known := treeNumbers[trees[i]]; !known { // a tree's first node is its root
			treeNumbers[trees[i]], roots = len(roots), append(roots, i)
		}
		places[[2]int{trees[i], id}] = i
	}
	if len(places) < len(ids) {
		ir.Failf("a tree has two nodes with one id")
	}
	find := func(tree, id int) int {
		at, found := places[[2]int{tree, id}]
		if !found {
			ir.Failf("tree %d refers to its node %d, which is out of range", tree, id)
		}
		return at
	}
	nodes, missing := make([]ir.TreeNode, len(ids)), n.tracksMissing(len(ids))
	for i, mode := range modes {
		if mode == "LEAF" {
			nodes[i].Leaf = leaves
			leaves++
		} else {
			nodes[i] = branch(slices.Index(nodeModes[:branchMember], mode), features[i], thresholds[i], find(trees[i], yes[i]), find(trees[i], no[i]), missing[i] != 0)
		}
	}
	voters, voterIDs, targets := n.ints(prefix+"_treeids"), n.ints(prefix+"_nodeids"), n.ints(prefix+"_ids")
	weights := n.numbers(prefix+"_weights", prefix+"_weights_as_tensor")
	requireEqualLengths("leaves", len(voters), len(voterIDs), len(targets), len(weights))
	for i, tree := range voters {
		if leaf := &nodes[find(tree, voterIDs[i])]; leaf.Test == 0 { // old converters list branches too
			votes = append(votes, vote{treeNumbers[tree], leaf.Leaf, targets[i], weights[i]})
		}
	}
	return nodes, roots, leaves, votes
}

// dropTrees frees the attributes that an ensemble stands for, which take several times its memory.
func (n *call) dropTrees(e *ensemble) *ensemble {
	n.scope.tableBytes += e.Bytes()
	n.spent = []string{"nodes_", "class_", "target_", "leaf_", "membership_"}
	return e
}

func prepareTreeRegressor(n *call) any {
	nodes, roots, leaves, votes := n.listedTrees("target")
	return n.dropTrees(newEnsemble(nodes, roots, leaves, votes, n.count("n_targets"), n.choice("aggregate_function", "SUM", "AVERAGE", "MIN", "MAX")))
}

func lowerTreeRegressor(b *ir.Builder, n *call) *ir.Value {
	scores := addNumbers(b, n.prepared().(*ensemble).scores(b, n), n.numbers("base_values", "base_values_as_tensor"))
	return b.Cast(postTransform(b, scores, n.postTransform()), tensor.Float32)
}

func prepareTreeClassifier(n *call) any {
	nodes, roots, leaves, votes := n.listedTrees("class")
	targets := max(len(n.classes()), 1)
	hasOneScore := targets == 2 && !slices.ContainsFunc(votes, func(v vote) bool { return v.target != votes[0].target })
	if hasOneScore {
		targets = 1
		for i := range votes {
			votes[i].target = 0
		}
	}
	e := newEnsemble(nodes, roots, leaves, votes, targets, "SUM")
	e.hasOneScore, e.isPositive = hasOneScore, !slices.ContainsFunc(votes, func(v vote) bool { return v.weight < 0 })
	return n.dropTrees(e)
}

func lowerTreeClassifier(b *ir.Builder, n *call) *ir.Value {
	e, base := n.prepared().(*ensemble), n.numbers("base_values", "base_values_as_tensor")
	if e.hasOneScore && len(base) == 2 {
		base = base[1:]
	}
	// In float32, votes that tie but for their rounding tie exactly, and the first class wins as in training.
	scores := b.Cast(addNumbers(b, e.scores(b, n), base), tensor.Float32)
	if e.hasOneScore {
		scores = bothClasses(b, scores, e.isPositive && n.postTransform() == "NONE")
	}
	return n.classify(scores, scores)
}

func prepareTreeEnsemble(n *call) any {
	features, modes, thresholds := n.ints("nodes_featureids"), n.numbers("", "nodes_modes"), n.numbers("", "nodes_splits")
	yes, yesIsLeaf, no, noIsLeaf := n.ints("nodes_truenodeids"), n.ints("nodes_trueleafs"), n.ints("nodes_falsenodeids"), n.ints("nodes_falseleafs")
	requireEqualLengths("nodes", len(features), len(modes), len(thresholds), len(yes), len(yesIsLeaf), len(no), len(noIsLeaf))
	targets, weights, members := n.ints("leaf_targetids"), n.numbers("", "leaf_weights"), n.numbers("", "membership_values")
	requireEqualLengths("leaves", len(targets), len(weights))
	// The leaves follow the branches.
	child := func(id, isLeaf int) int {
		if id < 0 || isLeaf == 0 && id >= len(modes) || isLeaf != 0 && id >= len(targets) {
			ir.Failf("a tree refers to the node %d, which is out of range", id)
		}
		return id + bit(isLeaf != 0)*len(modes)
	}
	missing := n.tracksMissing(len(modes))
	nodes := generate(len(modes), func(i int) ir.TreeNode {
		node := branch(int(modes[i]), features[i], thresholds[i], child(yes[i], yesIsLeaf[i]), child(no[i], noIsLeaf[i]), missing[i] != 0)
		if modes[i] == branchMember {
			end := slices.IndexFunc(members, math.IsNaN)
			if end < 0 {
				ir.Failf("its membership_values lack a set, or the NaN that ends one")
			}
			node.Members, members = members[:end], members[end+1:]
		}
		return node
	})
	nodes = append(nodes, generate(len(targets), func(i int) ir.TreeNode { return ir.TreeNode{Leaf: i} })...)
	roots := n.ints("tree_roots")
	for _, root := range roots {
		child(root, 0)
	}
	votes := generate(len(targets), func(i int) vote { return vote{-1, i, targets[i], weights[i]} })
	aggregate := n.numbered("aggregate_function", 1, "AVERAGE", "SUM", "MIN", "MAX")
	return n.dropTrees(newEnsemble(nodes, roots, len(targets), votes, n.count("n_targets"), aggregate))
}

func lowerTreeEnsemble(b *ir.Builder, n *call) *ir.Value {
	return b.Cast(postTransform(b, n.prepared().(*ensemble).scores(b, n), n.numbered("post_transform", 0, postTransforms...)), n.in(0).DType)
}

// numbered returns the option whose number an attribute holds.
func (n *call) numbered(key string, otherwise int, options ...string) string {
	number := n.int(key, otherwise)
	if number < 0 || number >= len(options) {
		ir.Failf("its attribute %s is %d, not 0 to %d", key, number, len(options)-1)
	}
	return options[number]
}
