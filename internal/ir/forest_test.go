package ir

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tensord/tensord/tensor"
)

// The packed nodes must answer as the tests that they stand for, at each edge of the numbers.
func TestPackedTreesTakeTheBranchesOfTheirTests(t *testing.T) {
	inf := math.Inf(1)
	numbers := []float64{math.NaN(), -inf, -math.MaxFloat64, -1, math.Copysign(0, -1), 0, 5e-324, 1, math.Nextafter(1, 2), 2, 3, inf}
	random := rand.New(rand.NewPCG(1, 0))
	draw := func() float64 { return numbers[random.IntN(len(numbers))] }
	for range 2000 {
		n := TreeNode{Test: AtMost + Test(random.IntN(3)), MissingHolds: random.IntN(2) == 0, Threshold: draw(), Then: 1, Else: 2}
		for range random.IntN(7) {
			n.Members = append(n.Members, draw())
		}
		got, err := Interpret([]*tensor.Tensor{tensor.Of(tensor.Shape{len(numbers), 1}, numbers...)}, func(b *Builder, x []*Value) []*Value {
			trees := NewTrees([]TreeNode{n, {Leaf: 1}, {Leaf: 0}}, [][]int{{0}}, tensor.Of(tensor.Shape{2, 1}, 0.0, 1))
			return []*Value{b.Forest(x[0], trees, Sum)}
		})
		if err != nil {
			t.Fatal(err)
		}
		for i, x := range numbers {
			holds := map[Test]bool{AtMost: x <= n.Threshold, Below: x < n.Threshold, Among: slices.Contains(n.Members, x)}[n.Test]
			if want := holds || math.IsNaN(x) && n.MissingHolds; want != (got[0].Float(i) == 1) {
				t.Fatalf("%+v of %v is not %v", n, x, want)
			}
		}
	}
}

func TestBrokenTreesAreRefused(t *testing.T) {
	for want, nodes := range map[string][]TreeNode{
		"cycle":        {{Test: Below, Then: 1, Else: 2}, {}, {Test: Below, Then: 1, Else: 0}},
		"a child":      {{Test: Below, Then: 1, Else: 2}, {}},
		"a leaf":       {{Leaf: 1}},
		"the feature ": {{Test: Below, Feature: -1, Then: 1, Else: 1}, {}},
	} {
		err := Try(func() { NewTrees(nodes, [][]int{{0}}, tensor.New(tensor.Float64, tensor.Shape{1, 1})) })
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
