package onnx

import (
	"math"
	"slices"
	"strconv"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// postTransforms is in the order of TreeEnsemble's numbers.
var postTransforms = []string{"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"}

func (n *call) postTransform() string { return n.choice("post_transform", postTransforms...) }

func postTransform(b *ir.Builder, scores *ir.Value, transform string) *ir.Value {
	switch transform {
	case "SOFTMAX":
		return b.Softmax(scores, -1)
	case "LOGISTIC":
		return b.Apply(ir.Sigmoid, scores)
	case "SOFTMAX_ZERO":
		kept := orZero(b, b.Not(within(b, scores, -1e-7, 1e-7)), b.Softmax(scores, -1))
		return divideUnlessZero(b, kept, b.Reduce(ir.Sum, kept, []int{-1}, true))
	case "PROBIT":
		return probit(b, scores)
	}
	return scores
}

// probit uses Winitzki's approximation of the inverse error function, as ONNX's reference and ONNX Runtime both do.
func probit(b *ir.Builder, p *ir.Value) *ir.Value {
	const a = 0.147
	x := affine(b, p, 2, -1)
	logarithm := b.Apply(ir.Log, b.Mul(oneMinus(b, x), plus(b, x, 1)))
	v := affine(b, logarithm, 0.5, 2/(math.Pi*a))
	root := b.Apply(ir.Sqrt, b.Relu(b.Sub(b.Apply(ir.Sqrt, b.Sub(b.Mul(v, v), over(b, logarithm, a))), v)))
	return b.Mul(times(b, b.Apply(ir.Sign, x), math.Sqrt2), root)
}

// numbersLike returns a vector in x's dtype.
func numbersLike(b *ir.Builder, x *ir.Value, numbers []float64) *ir.Value {
	return b.Const(tensor.Of(tensor.Shape{len(numbers)}, numbers...).Cast(x.DType))
}

// addNumbers adds a list, which may be empty, along the last axis.
func addNumbers(b *ir.Builder, x *ir.Value, numbers []float64) *ir.Value {
	if len(numbers) == 0 {
		return x
	}
	return b.Add(x, numbersLike(b, x, numbers))
}

// intClasses returns the classes of a classifier or a ZipMap, if they are integers.
func (n *call) intClasses() []int {
	return append(n.ints("classlabels_int64s"), n.ints("classlabels_ints")...)
}

// classes returns them as text, whatever they are.
func (n *call) classes() []string {
	numbers := n.intClasses()
	return slices.Concat(n.texts("classlabels_strings"), generate(len(numbers), func(i int) string { return strconv.Itoa(numbers[i]) }))
}

// bothClasses returns the scores of two classes from that of the second, which is a probability or a margin.
func bothClasses(b *ir.Builder, score *ir.Value, isProbability bool) *ir.Value {
	if isProbability {
		return b.Concat(1, oneMinus(b, score), score)
	}
	return b.Concat(1, b.Apply(ir.Neg, score), score)
}

// classify sets a classifier's outputs: the class that ranks highest, and the transformed scores.
func (n *call) classify(ranks, scores *ir.Value) *ir.Value {
	b := n.scope.b
	labels := n.stringVector(n.texts("classlabels_strings"))
	if !n.hasAttribute("classlabels_strings") {
		labels = value{tensor: b.Ints(n.intClasses()...)}
	}
	if labels.tensor.Elements() != ranks.Shape[1] {
		ir.Failf("it has %d classes, but scores for %d", labels.tensor.Elements(), ranks.Shape[1])
	}
	labels.tensor = b.Gather(labels.tensor, b.Reduce(ir.ArgMax, ranks, []int{1}, false), 0)
	n.results[0] = labels
	n.set(1, b.Cast(postTransform(b, scores, n.postTransform()), tensor.Float32))
	return nil
}

// features returns input 0 as float32 rows.
func (n *call) features() *ir.Value {
	return n.scope.b.Cast(asRows(n.scope.b, n.ranked(0, 1, 2)), tensor.Float32)
}

// matrix returns an attribute of floats as so many rows.
func (n *call) matrix(key string, rows int) *ir.Value {
	return n.scope.b.Reshape(floatVector(n.scope.b, n.floats(key)), tensor.Shape{rows, -1})
}

func linearScores(b *ir.Builder, n *call, count int) *ir.Value {
	return addNumbers(b, b.MatMul(n.features(), swapLast(b, n.matrix("coefficients", count))), n.floats("intercepts"))
}

func lowerLinearRegressor(b *ir.Builder, n *call) *ir.Value {
	return postTransform(b, linearScores(b, n, n.countOrOne("targets")), n.postTransform())
}

func lowerLinearClassifier(b *ir.Builder, n *call) *ir.Value {
	scores := linearScores(b, n, len(n.floats("coefficients"))/max(n.features().Shape[1], 1))
	if scores.Shape[1] == 1 && len(n.classes()) == 2 {
		return n.classify(bothClasses(b, scores, false), bothClasses(b, scores, n.postTransform() == "NONE"))
	}
	return n.classify(scores, scores)
}

// svmKernel returns the kernel of each row with each of so many support vectors.
func svmKernel(b *ir.Builder, n *call, count int) *ir.Value {
	x, vectors := n.features(), n.matrix("support_vectors", count)
	parameters := append(slices.Clone(n.floats("kernel_params")), 0, 0, 0)
	gamma, offset, degree := parameters[0], parameters[1], parameters[2]
	kernel := n.choice("kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID")
	if kernel == "RBF" { // differences keep the digits that expanding the square would lose
		apart := b.Sub(b.Unsqueeze(x, 1), vectors)
		return b.Apply(ir.Exp, times(b, sum(b, b.Mul(apart, apart), 2), -gamma))
	}
	products := b.MatMul(x, swapLast(b, vectors))
	switch kernel {
	case "POLY":
		return b.Apply(ir.Pow, affine(b, products, gamma, offset), like(b, x, degree))
	case "SIGMOID":
		return b.Apply(ir.Tanh, affine(b, products, gamma, offset))
	}
	return products
}

// weigh multiplies kernels by coefficients in float64, since the terms are large and mostly cancel.
func weigh(b *ir.Builder, kernels, coefficients *ir.Value) *ir.Value {
	return b.Cast(b.MatMul(b.Cast(kernels, tensor.Float64), b.Cast(swapLast(b, coefficients), tensor.Float64)), tensor.Float32)
}

func lowerSVMRegressor(b *ir.Builder, n *call) *ir.Value {
	kernels := n.features()
	if n.int("n_supports", 0) > 0 {
		kernels = svmKernel(b, n, n.count("n_supports"))
	}
	y := addNumbers(b, weigh(b, kernels, n.matrix("coefficients", 1)), n.floats("rho"))
	if n.flag("one_class") {
		return b.Where(b.Less(like(b, y, 0), y), like(b, y, 1), like(b, y, -1))
	}
	return postTransform(b, y, n.postTransform())
}

// lowerSVMClassifier follows libsvm: each pair of classes has a decision, and the one with most wins is the label.
func lowerSVMClassifier(b *ir.Builder, n *call) *ir.Value {
	classes, sizes := len(n.classes()), n.ints("vectors_per_class")
	starts := []int{0}
	for _, size := range sizes {
		starts = append(starts, starts[len(starts)-1]+size)
	}
	vectors := starts[len(sizes)]
	if vectors == 0 {
		scores := plus(b, weigh(b, n.features(), n.matrix("coefficients", classes)), n.floats("rho")[0])
		return n.classify(scores, scores)
	}
	if len(sizes) != classes || classes < 2 {
		ir.Failf("it has %d classes, and support vectors for %d", classes, len(sizes))
	}
	n.scope.spend(classes * classes / 16)
	// sums holds at i*(classes-1) + k what the vectors of class i give with row k of the coefficients.
	kernels, coefficients := svmKernel(b, n, vectors), n.matrix("coefficients", classes-1)
	sums := b.Concat(1, generate(classes, func(i int) *ir.Value {
		return weigh(b, b.Slice(kernels, 1, starts[i], sizes[i], 1), b.Slice(coefficients, 1, starts[i], sizes[i], 1))
	})...)
	var firsts, seconds []int
	pairOf := make([]int, classes*classes)
	for i := range classes {
		for j := i + 1; j < classes; j++ {
			pairOf[i*classes+j], pairOf[j*classes+i] = len(firsts), len(firsts)
			firsts, seconds = append(firsts, i*(classes-1)+j-1), append(seconds, j*(classes-1)+i)
		}
	}
	decisions := addNumbers(b, b.Add(b.Gather(sums, b.Ints(firsts...), 1), b.Gather(sums, b.Ints(seconds...), 1)), n.floats("rho"))
	// pairwise spreads the first class's share of each pair to [rows, classes, classes], with zeros on the diagonals.
	pairwise := func(shares *ir.Value) *ir.Value {
		spread := b.Gather(shares, b.Reshape(b.Ints(pairOf...), tensor.Shape{classes, classes}), 1)
		row, column := b.Unsqueeze(b.Iota(classes), 1), b.Iota(classes)
		return b.Where(b.Less(row, column), spread, orZero(b, b.Less(column, row), oneMinus(b, spread)))
	}
	wins := sum(b, pairwise(b.Cast(b.Less(like(b, decisions, 0), decisions), tensor.Float32)), 2)
	switch {
	case len(n.floats("prob_a")) > 0:
		margins := addNumbers(b, b.Mul(decisions, floatVector(b, n.floats("prob_a"))), n.floats("prob_b"))
		return n.classify(wins, couple(b, pairwise(clamp(b, b.Apply(ir.Sigmoid, b.Apply(ir.Neg, margins)), 1e-7, 1-1e-7))))
	case classes == 2:
		return n.classify(wins, bothClasses(b, decisions, n.postTransform() != "NONE"))
	}
	return n.classify(wins, decisions)
}

// couple returns the probabilities that best fit pairwise ones, by the second method of Wu, Lin and Weng.
// Each row stops where libsvm would, which is well before the sixth digit has settled.
func couple(b *ir.Builder, pairwise *ir.Value) *ir.Value {
	const mostSweeps = 100
	classes := pairwise.Shape[1]
	identity := b.Cast(b.Equal(b.Unsqueeze(b.Iota(classes), 1), b.Iota(classes)), pairwise.DType)
	diagonal := sum(b, b.Mul(pairwise, pairwise), 1)
	q := b.Sub(b.Mul(identity, b.Unsqueeze(diagonal, 1)), b.Mul(pairwise, swapLast(b, pairwise)))
	gaps := func(p *ir.Value) *ir.Value {
		qp := sum(b, b.Mul(q, b.Unsqueeze(p, 1)), 2)
		return b.Sub(b.Reduce(ir.Sum, b.Mul(p, qp), []int{1}, true), qp)
	}
	even := b.Full(pairwise.DType, diagonal.Shape, 1/float64(classes))
	coupled, _ := b.Loop(mostSweeps, []*ir.Value{even}, nil, func(before, _ []*ir.Value) (next, yields []*ir.Value) {
		settled := b.Less(b.Reduce(ir.Largest, b.Apply(ir.Abs, gaps(before[0])), []int{1}, true), like(b, q, 0.005/float64(classes)))
		swept, _ := b.Loop(classes, before, []*ir.Value{identity}, func(p, class []*ir.Value) (next, yields []*ir.Value) {
			change := b.Mul(class[0], b.Div(gaps(p[0]), diagonal))
			return []*ir.Value{b.Div(b.Add(p[0], change), plus(b, b.Reduce(ir.Sum, change, []int{1}, true), 1))}, nil
		})
		return []*ir.Value{b.Where(settled, before[0], swept[0])}, nil
	})
	return coupled[0]
}
