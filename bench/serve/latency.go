package main

import (
	"cmp"
	"fmt"
	"time"
)

// latencyAllowance is what serving may add to an empty request and the model's run.
const latencyAllowance = 100 * time.Microsecond

var emptyRequest = getRequest("/v2/health/live")

func measureLatency(s *server, peer string) error {
	fmt.Println("one client, minilm")
	run, err := modelRun("minilm", 1)
	if err != nil {
		return err
	}
	c, err := dial(s.Address)
	if err != nil {
		return err
	}
	defer c.close()
	questions, err := prepareQuestions(c, "minilm", 16)
	if err != nil {
		return err
	}
	empty, ours, err := alternate(s.Address, questions)
	if err != nil {
		return err
	}
	added := ours.percentile(0.5) - empty.percentile(0.5) - run.Round(time.Microsecond)
	judge(added <= latencyAllowance, "%v above an empty request (%v) and the model's run (%v); at most %v",
		added, empty.percentile(0.5), run.Round(time.Microsecond), latencyAllowance)
	note("%d requests: %v", len(ours), ours)
	note("%s", ours.breakdown())
	if peer == "" {
		return nil
	}
	empty, theirs, err := alternate(peer, questions)
	if err != nil {
		return fmt.Errorf("the peer: %w", err)
	}
	note("the peer takes %.2f times as long: %v; its empty request %v", float64(theirs.percentile(0.5))/float64(ours.percentile(0.5)), theirs, empty.percentile(0.5))
	return nil
}

// alternate sends blocks of empty requests and of questions, so that both see the same machine. The first round only warms up.
func alternate(address string, questions []question) (empty, inferences samples, err error) {
	c, err := dial(address)
	if err != nil {
		return nil, nil, err
	}
	defer c.close()
	const block = 100
	for round, start := 0, time.Now(); round < 2 || time.Since(start) < *span; round++ {
		if round == 1 {
			empty, inferences, start = nil, nil, time.Now()
		}
		for range block {
			got, err := c.timed(emptyRequest)
			if err := cmp.Or(err, c.reply.refusal()); err != nil {
				return nil, nil, err
			}
			empty = append(empty, got)
		}
		for i := range block {
			q := &questions[i%len(questions)]
			got, err := c.timed(q.request)
			if err := cmp.Or(err, q.check(&c.reply)); err != nil {
				return nil, nil, err
			}
			inferences = append(inferences, got)
		}
	}
	return empty, inferences, nil
}
