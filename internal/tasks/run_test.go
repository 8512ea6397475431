package tasks

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestARankingIsTheStartOfAStableSort(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for length := range 60 {
		scores := make([]float32, length)
		for i := range scores {
			scores[i] = float32(random.IntN(length))
		}
		want := upTo(length)
		slices.SortStableFunc(want, func(i, j int) int { return cmp.Compare(scores[j], scores[i]) })
		for count := 1; count <= length+1; count++ {
			if got := Ranking(scores, count); !slices.Equal(got, want[:min(count, length)]) {
				t.Fatalf("the best %d of %v are %v, not %v", count, scores, want[:min(count, length)], got)
			}
		}
	}
}
