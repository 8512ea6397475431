package backendtest

import (
	"fmt"
	"math"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// The limits of a random graph. Its nodes are the primitives other than inputs and constants.
const (
	minNodes, maxNodes = 5, 40
	maxElements        = 5000
	maxMatrixOps       = 500_000
)

// Random returns the random graph of a seed. It grows step by step, and keeps a
// step only if no rounding that a correct backend may do takes its result beyond
// the tolerance, so a failure is a fault.
func Random(seed int) Case {
	return Case{Name: fmt.Sprint("seed=", seed), Build: func() (*ir.Graph, []*tensor.Tensor) {
		g := &generator{maker: newMaker(uint64(seed)), analysis: analysis{known: map[*ir.Value]*bounded{}}}
		g.favourite = pick(g, slices.Concat(allTypes, floatTypes, types(f32, f32, f32, f32, f16)))
		for wanted := minNodes + g.rng.IntN(maxNodes-minNodes+1); countNodes(g.results) < wanted; {
			_ = ir.Try(g.grow) // a step that does not fit is simply not taken
		}
		return g.finish(g.outputs())
	}}
}

type generator struct {
	*maker
	analysis  analysis
	favourite tensor.DType
	// results holds what the steps gave, and operands those and the inputs that they took.
	results, operands []*ir.Value
}

func countNodes(roots []*ir.Value) (count int) {
	for _, v := range ir.Extract(roots...).Values {
		if v.Op != ir.Input && v.Op != ir.Const {
			count++
		}
	}
	return count
}

func (g *generator) grow() {
	v := pick(g, steps)(g)
	if len(v.Args) == 0 && v.Elements() > 0 && !g.chance(0.3) || slices.Contains(g.results, v) {
		reject("the step adds nothing")
	}
	grown := append(slices.Clip(g.results), v)
	for _, part := range ir.Extract(v).Values {
		if part.Elements() > maxElements || part.MatrixOps() > maxMatrixOps || part.Rank() > 6 {
			reject("it is too large")
		}
	}
	if countNodes(grown) > maxNodes {
		reject("the graph is full")
	}
	g.analysis.inputs = g.inputs
	g.analysis.require(v)
	if isDull(g.analysis.of(v).values) && !g.chance(0.15) {
		reject("it would hide the faults of what follows")
	}
	g.results = grown
	g.operands = append(g.operands, v)
	if len(v.Args) > 0 && v.Args[0].Op == ir.Input {
		g.operands = slices.Insert(g.operands, 0, v.Args[0])
	}
}

// isDull reports whether most elements are NaN, or several are all the same.
func isDull(values []float64) bool {
	numbers := slices.DeleteFunc(slices.Clone(values), math.IsNaN)
	return 2*len(numbers) < len(values) || len(numbers) > 1 && slices.Min(numbers) == slices.Max(numbers)
}

// outputs returns the results that nothing reads, and a few of the others.
func (g *generator) outputs() (outputs []*ir.Value) {
	for _, v := range slices.Backward(g.results) {
		if v.Elements() == 0 || countNodes(append(slices.Clip(outputs), v)) > countNodes(outputs) || g.chance(0.1) {
			outputs = append(outputs, v)
		}
	}
	return outputs
}

func pick[T any](g *generator, list []T) T { return list[g.rng.IntN(len(list))] }

func (g *generator) chance(p float64) bool { return g.rng.Float64() < p }

// between returns a number from low to high, both included.
func (g *generator) between(low, high int) int { return low + g.rng.IntN(high-low+1) }

func (g *generator) size() int {
	if g.chance(0.025) {
		return 0
	}
	return pick(g, []int{1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 16, 16, 17, 32, 33, 64, 100})
}

func (g *generator) shape() tensor.Shape {
	shape := make(tensor.Shape, pick(g, []int{0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5}))
	for {
		for axis := range shape {
			shape[axis] = g.size()
		}
		if shape.Elements() <= maxElements/2 {
			return shape
		}
	}
}

// fresh returns a new input, or at times a weight, which may lie in memory in any order.
func (g *generator) fresh(d tensor.DType, shape tensor.Shape) *ir.Value {
	switch rank := len(shape); {
	case shape.Elements() > maxElements:
		reject("it is too large")
	case rank > 1 && g.chance(0.15):
		order := g.rng.Perm(rank)
		stored := make(tensor.Shape, rank)
		for axis, from := range order {
			stored[from] = shape[axis]
		}
		return g.Transpose(g.fresh(d, stored), order...)
	case rank > 0 && g.chance(0.1):
		axis, offset, longer := g.rng.IntN(rank), g.between(0, 4), slices.Clone(shape)
		longer[axis] += 4
		return g.Slice(g.fresh(d, longer), axis, offset, shape[axis], 1)
	}
	t := g.steps(d, shape)
	if g.chance(0.55) {
		t = g.noise(d, shape)
	}
	if g.chance(0.2) {
		return g.Weight(ir.NewWeight(t))
	}
	if d.IsFloat() && g.chance(0.25) {
		g.sprinkle(t, g.between(1, 3), pick(g, specials), pick(g, specials))
	}
	return g.input(t)
}

// operand returns a value of a dtype that op takes: most often a recent result, so that chains form.
func (g *generator) operand(op ir.Op) *ir.Value {
	if len(g.operands) > 0 && !g.chance(0.08) {
		v := g.operands[len(g.operands)-1]
		if g.chance(0.35) {
			v = pick(g, g.operands)
		}
		if op.Takes(v.DType) {
			return v
		}
		if !g.chance(0.3) {
			reject("the primitive does not take the dtype")
		}
		return g.Cast(v, pick(g, typesFor(op)))
	}
	if op.Takes(g.favourite) && g.chance(0.7) {
		return g.fresh(g.favourite, g.shape())
	}
	return g.fresh(pick(g, typesFor(op)), g.shape())
}

// withAxis returns an operand and one of its axes.
func (g *generator) withAxis(op ir.Op) (*ir.Value, int) {
	x := g.operand(op)
	if x.Rank() == 0 {
		reject("it has no axis")
	}
	if g.chance(0.4) {
		return x, x.Rank() - 1
	}
	return x, g.rng.IntN(x.Rank())
}

// partner returns a value that broadcasts with a shape: an earlier one, a number or a new input.
func (g *generator) partner(d tensor.DType, shape tensor.Shape) *ir.Value {
	if g.chance(0.6) {
		for _, at := range g.rng.Perm(len(g.operands)) {
			v := g.operands[at]
			if (v.DType == d || g.chance(0.2)) && ir.Try(func() { ir.BroadcastShapes(v.Shape, shape) }) == nil && g.chance(0.6) {
				return g.Cast(v, d)
			}
		}
	}
	if g.chance(0.25) {
		return g.Const(g.steps(d, nil))
	}
	return g.fresh(d, g.narrower(shape))
}

// narrower returns a shape that broadcasts to the given one.
func (g *generator) narrower(shape tensor.Shape) tensor.Shape {
	if g.chance(0.5) {
		return shape
	}
	shape = slices.Clone(shape[g.between(0, len(shape)):])
	for axis := range shape {
		if g.chance(0.3) {
			shape[axis] = 1
		}
	}
	return shape
}
