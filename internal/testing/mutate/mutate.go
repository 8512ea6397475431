// Package mutate damages samples in a repeatable way, so that a plain go test gives each fuzz target a quick run.
package mutate

import (
	"math/rand/v2"
	"slices"
)

// Of returns count texts, each one of the samples with up to three small edits.
func Of(count int, samples ...string) []string {
	const alphabet = "0123456789,;.-+eE\"'[]{}():\\\n\r\t \x00\xffa#"
	random := rand.New(rand.NewPCG(1, 1))
	texts := make([]string, count)
	for i := range texts {
		text := []byte(samples[random.IntN(len(samples))])
		for range 1 + random.IntN(3) {
			at, removed := random.IntN(len(text)+1), random.IntN(3)
			inserted := alphabet[random.IntN(len(alphabet)):][:random.IntN(2)]
			text = slices.Replace(text, at, min(at+removed, len(text)), []byte(inserted)...)
		}
		texts[i] = string(text)
	}
	return texts
}
