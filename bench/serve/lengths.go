package main

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
)

// mixedLengths returns lengths as real texts have them: a median of 100 tokens, a mean of 125, from 8 to 512.
func mixedLengths(count int) []int {
	random, lengths := rand.New(rand.NewPCG(1, 2)), make([]int, count)
	for i := range lengths {
		lengths[i] = min(max(int(math.Exp(4.6+0.7*random.NormFloat64())), 8), 512)
	}
	return lengths
}

// measureLengths compares a model's token rate on texts of mixed lengths with that at one length.
func measureLengths(s *server, c *client, model string) error {
	fmt.Printf("\n%d clients, %s, texts of mixed lengths\n", *clients, model)
	if err := s.settle(c, model); err != nil {
		return err
	}
	mixed, added, err := askAlone(c, model, mixedLengths(5**clients+1))
	if err != nil {
		return err
	}
	note("one client: a length not seen before adds %v", added)
	even, _, err := askAlone(c, model, slices.Repeat([]int{sequence}, *clients))
	if err != nil {
		return err
	}
	mixedRate, mixedErr := tokenRate(s, model, "mixed", mixed)
	evenRate, evenErr := tokenRate(s, model, "one length", even)
	note("mixed lengths reach %.0f%% of the token rate at one length", 100*mixedRate/evenRate)
	if *peerTokens > 0 && model == "bert" {
		judge(mixedRate >= 0.9**peerTokens, "%.2f times the peer's %.0f tokens a second; at least 0.9", mixedRate / *peerTokens, *peerTokens)
	}
	return errors.Join(mixedErr, evenErr)
}

// askAlone returns a question of each length, and for each new length the time that it took longer than when asked again.
func askAlone(c *client, model string, lengths []int) (questions []question, added samples, err error) {
	for i, length := range lengths {
		q := question{request: textRequest(model, uint64(i), length, length), size: length}
		first, err := q.askAlone(c)
		if err != nil {
			return nil, nil, err
		}
		questions = append(questions, q)
		if slices.Index(lengths, length) < i {
			continue
		}
		again, err := c.timed(q.request)
		if err := errors.Join(err, q.check(&c.reply)); err != nil {
			return nil, nil, err
		}
		added = append(added, sample{latency: first.latency - again.latency})
	}
	return questions, added, nil
}

func tokenRate(s *server, model, load string, questions []question) (float64, error) {
	all, seconds, err := steadyLoad(s, model, questions)
	if err != nil {
		return 0, err
	}
	tokens := 0
	for _, got := range all {
		tokens += got.size
	}
	rate, tail := float64(tokens)/seconds, float64(all.percentile(0.99))/float64(all.percentile(0.5))
	judge(tail < 3, "%s: %.0f tokens and %.0f rows a second, and p99 is %.2f times the median; under 3", load, rate, float64(len(all))/seconds, tail)
	return rate, nil
}
