package backendtest

import (
	"fmt"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// forestSize is the sizes of a forest. Its first group has so many trees, and each later one a tree less.
type forestSize struct{ features, groups, trees, depth, width int }

// trees returns ragged trees of each kind of test, whose thresholds are among the values of steps. Their sums are exact.
func (m *maker) trees(size forestSize) *ir.Trees {
	var nodes []ir.TreeNode
	leaves := 0
	threshold := func() float64 { return m.steps(f32, nil).Float(0) }
	var grow func(depth int) int
	grow = func(depth int) int {
		n := ir.TreeNode{Leaf: leaves}
		if depth > 0 && m.rng.IntN(8) > 0 {
			n = ir.TreeNode{Test: ir.AtMost + ir.Test(m.rng.IntN(3)), MissingHolds: m.rng.IntN(2) == 0, Feature: m.rng.IntN(size.features),
				Threshold: threshold(), Members: []float64{threshold(), threshold(), threshold()}, Then: grow(min(depth-1, 3)), Else: grow(depth - 1)}
		} else {
			leaves++
		}
		nodes = append(nodes, n)
		return len(nodes) - 1
	}
	groups := make([][]int, size.groups)
	for group := range groups {
		for range size.trees - group {
			groups[group] = append(groups[group], grow(size.depth))
		}
	}
	return ir.NewTrees(nodes, groups, m.steps(tensor.Float64, tensor.Shape{leaves, size.width}))
}

func forestCases() []Case {
	var t table
	for _, combine := range []ir.Combine{ir.Sum, ir.Largest, ir.Smallest} {
		t.each(fmt.Sprint("forest/", combine), small, types(f32, tensor.Float64), func(m *maker, d tensor.DType) []*ir.Value {
			return values(m.Forest(m.Transpose(m.spoiled(d, 6, 37), 1, 0), m.trees(forestSize{5, 4, 3, 4, 2}), combine))
		})
	}
	for _, c := range []struct {
		large bool
		rows  int
		forestSize
	}{
		{small, 1, forestSize{1, 1, 1, 0, 1}}, {small, 1, forestSize{9, 1, 70, 5, 1}}, {small, 3, forestSize{300, 2, 9, 30, 19}},
		{large, 9000, forestSize{20, 3, 41, 12, 1}},
	} {
		t.add(fmt.Sprintf("forest/%d rows of %v", c.rows, c.forestSize), c.large, func(m *maker) []*ir.Value {
			return values(m.Forest(m.spoiled(f32, c.rows, c.features), m.trees(c.forestSize), ir.Sum))
		})
	}
	return t
}

// stepForest takes an input, on whose values no backend differs.
func stepForest(g *generator) *ir.Value {
	size := forestSize{g.between(1, 6), g.between(1, 3), g.between(1, 10), g.between(0, 3), g.between(1, 3)}
	x := g.fresh(pick(g, types(f32, tensor.Float64)), tensor.Shape{g.size(), size.features})
	return g.Forest(x, g.trees(size), pick(g, []ir.Combine{ir.Sum, ir.Largest, ir.Smallest}))
}
