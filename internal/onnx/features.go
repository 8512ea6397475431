package onnx

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var textLowerings = map[string]lowering{
	"TfIdfVectorizer": lowerTfIdfVectorizer,
}

var mlLowerings = map[string]lowering{
	"ArrayFeatureExtractor": lowerArrayFeatureExtractor,
	"Binarizer":             lowerBinarizer,
	"LinearRegressor":       lowerLinearRegressor,
	"Normalizer":            lowerNormalizer,
	"Scaler":                lowerScaler,
}

func lowerTfIdfVectorizer(b *ir.Builder, n *call) *ir.Value {
	n.require("pool_int64s", "ngram_counts", "ngram_indexes", "mode")
	x, columns := b.Cast(n.ranked(0, 1, 2), tensor.Int64), n.ints("ngram_indexes")
	pool := b.Ints(n.ints("pool_int64s")...)
	starts := append(n.ints("ngram_counts"), pool.Elements())
	found := generate(len(starts)-1, func(i int) *ir.Value {
		return countGrams(b, n, x, b.Reshape(b.Slice(pool, 0, starts[i], starts[i+1]-starts[i], 1), tensor.Shape{-1, i + 1}))
	})
	zeros := b.Full(tensor.Float32, resized(x.Shape, x.Rank()-1, slices.Max(append(columns, -1))+1), 0)
	counts := b.Scatter(zeros, b.Ints(columns...), b.Concat(-1, found...), -1, ir.Sum)
	mode := n.choice("mode", "TF", "IDF", "TFIDF")
	if mode == "IDF" {
		counts = b.Min(counts, like(b, counts, 1))
	}
	if mode != "TF" && len(n.floats("weights")) > 0 {
		return b.Mul(counts, floatVector(b, n.floats("weights")))
	}
	return counts
}

// countGrams returns how often each row of grams occurs along the last axis of x.
func countGrams(b *ir.Builder, n *call, x, grams *ir.Value) *ir.Value {
	last, length := x.Rank()-1, grams.Shape[1]
	counts := b.Full(tensor.Float32, resized(x.Shape, last, grams.Shape[0]), 0)
	if length < n.int("min_gram_length", 1) || length > n.int("max_gram_length", 1) {
		return counts
	}
	for skip := 0; (skip == 0 || length > 1 && skip <= n.int("max_skip_count", 0)) && (length-1)*(skip+1) < x.Shape[last]; skip++ {
		n.scope.spend(4)
		windows := b.Unsqueeze(b.Windows(x, last, []int{length}, ones(1), []int{skip + 1}), -2)
		matches := b.Reduce(ir.Smallest, b.Equal(windows, grams), []int{-1}, false)
		counts = b.Add(counts, sum(b, b.Cast(matches, tensor.Float32), -2))
	}
	return counts
}

// asRows makes a vector a matrix of one row.
func asRows(b *ir.Builder, x *ir.Value) *ir.Value {
	if x.Rank() == 1 {
		return b.Unsqueeze(x, 0)
	}
	return x
}

func lowerArrayFeatureExtractor(b *ir.Builder, n *call) *ir.Value {
	return b.Gather(asRows(b, n.in(0)), flat(b, n.in(1)), -1)
}

func lowerBinarizer(b *ir.Builder, n *call) *ir.Value {
	x := asFloat(b, n.in(0))
	return b.Cast(b.Less(like(b, x, n.float("threshold", 0)), x), n.in(0).DType)
}

func lowerLinearRegressor(b *ir.Builder, n *call) *ir.Value {
	n.choice("post_transform", "NONE")
	weights := b.Reshape(floatVector(b, n.floats("coefficients")), tensor.Shape{n.countOrOne("targets"), -1})
	y := b.MatMul(b.Cast(asRows(b, n.in(0)), tensor.Float32), swapLast(b, weights))
	if intercepts := n.floats("intercepts"); len(intercepts) > 0 {
		return b.Add(y, floatVector(b, intercepts))
	}
	return y
}

func lowerNormalizer(b *ir.Builder, n *call) *ir.Value {
	x, last := b.Cast(n.ranked(0, 1, 2), tensor.Float32), []int{-1}
	norms := map[string]reducer{"MAX": combining(ir.Largest), "L1": l1Norm, "L2": l2Norm}
	return divideUnlessZero(b, x, norms[n.choice("norm", "MAX", "L1", "L2")](b, x, last, true))
}

func lowerScaler(b *ir.Builder, n *call) *ir.Value {
	n.require("offset", "scale")
	return b.Mul(b.Sub(b.Cast(n.in(0), tensor.Float32), floatVector(b, n.floats("offset"))), floatVector(b, n.floats("scale")))
}
