package onnx

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// gramTrie finds a TfIdfVectorizer's n-grams token by token, so its work does not grow with their number.
type gramTrie struct {
	tokens keyed
	// edges leads from a state times the number of tokens, plus a token's place, to the next state. The first state is 0.
	edges dictionary
	// columns has the one that each state counts in, or else width, and weights has each column's.
	columns, weights *ir.Constant
	width, longest   int
}

func prepareTfIdfVectorizer(n *call) any {
	n.require("ngram_counts", "ngram_indexes", "mode")
	pool, indexes, given := n.column("pool_strings", "pool_int64s"), n.ints("ngram_indexes"), n.floats("weights")
	t := &gramTrie{tokens: newKeyed(pool), width: slices.Max(append(indexes, -1)) + 1}
	if t.width > maxLeafValues || len(indexes) == 0 || slices.Min(indexes) < 0 {
		ir.Failf("its ngram_indexes are out of range")
	}
	places := map[int64]int{}
	for i := range pool.Len() {
		places[pool.Int(i)] = i
	}
	edges, columns, weights := map[int64]int{}, []int64{int64(t.width)}, slices.Repeat([]float32{1}, t.width)
	starts, gram := append(n.ints("ngram_counts"), pool.Len()), 0
	for length := 1; length < len(starts); length++ {
		for at := starts[length-1]; at+length <= starts[length]; at, gram = at+length, gram+1 {
			state := 0
			for i := range length {
				key := int64(state*pool.Len() + places[pool.Int(at+i)])
				if edges[key] == 0 {
					edges[key], columns = len(columns), append(columns, int64(t.width))
				}
				state = edges[key]
			}
			columns[state], t.longest = int64(indexes[gram]), length
		}
	}
	for i := range min(len(given), t.width) {
		weights[i] = float32(given[i])
	}
	columns = append(columns, int64(t.width)) // where a state of -1 ends
	t.edges, t.columns = newDictionary(edges), ir.NewWeight(tensor.Of(tensor.Shape{len(columns)}, columns...))
	t.weights = ir.NewWeight(tensor.Of(tensor.Shape{t.width}, weights...))
	return t
}

func lowerTfIdfVectorizer(b *ir.Builder, n *call) *ir.Value {
	t, last := n.prepared().(*gramTrie), n.ranked(0, 1, 2).Rank()-1
	tokens := t.tokens.place(b, n)
	length := tokens.Shape[last]
	found := []*ir.Value{b.Slice(tokens, last, 0, 0, 1)}
	for gap := 1; gap == 1 || gap <= n.int("max_skip_count", 0)+1 && gap < length; gap++ {
		state := b.Full(tensor.Int64, tokens.Shape, 0)
		for size := 1; size <= min(n.int("max_gram_length", 1), t.longest) && (size-1)*gap < length; size++ {
			n.scope.spend(16)
			count := length - (size-1)*gap
			next := b.Slice(tokens, last, length-count, count, 1)
			key := b.Add(times(b, b.Slice(state, last, 0, count, 1), float64(t.tokens.count)), next) // negative after a miss
			state = t.edges.find(b, b.Where(b.Less(next, index(b, 0)), next, key))
			if size >= n.int("min_gram_length", 1) && (size > 1 || gap == 1) {
				found = append(found, b.Gather(b.Weight(t.columns), state, 0))
			}
		}
	}
	zeros := b.Full(tensor.Float32, resized(tokens.Shape, last, t.width+1), 0)
	counts := b.Slice(b.ScatterElements(zeros, b.Concat(last, found...), like(b, zeros, 1), last, ir.Sum), last, 0, t.width, 1)
	switch n.choice("mode", "TF", "IDF", "TFIDF") {
	case "IDF":
		return b.Mul(b.Min(counts, like(b, counts, 1)), b.Weight(t.weights))
	case "TFIDF":
		return b.Mul(counts, b.Weight(t.weights))
	}
	return counts
}
