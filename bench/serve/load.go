package main

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

func measureLoad(s *server, peer string) error {
	fmt.Printf("\n%d clients, bert\n", *clients)
	run, err := modelRun("bert", referenceBatch)
	if err != nil {
		return err
	}
	c, err := dial(s.Address)
	if err != nil {
		return err
	}
	defer c.close()
	questions, err := prepareQuestions(c, "bert", *clients)
	if err != nil {
		return err
	}
	peak, err := measureThroughput(s, questions, referenceBatch/run.Seconds())
	if err != nil {
		return err
	}
	empty, all, err := closedLoop(s.Address, []question{{request: emptyRequest}}, *span/2)
	if err != nil {
		return err
	}
	note("the same clients get %.0f empty requests a second: %v", empty, all)
	if peer != "" {
		var theirs float64
		theirs, all, err = closedLoop(peer, questions, 2**span)
		if err == nil {
			note("tensord serves %.2f times the rows of the peer, which serves %.0f a second: %v", peak/theirs, theirs, all)
		} else {
			err = fmt.Errorf("the peer: %w", err)
		}
	}
	if wanted("overload") {
		err = errors.Join(err, measureOverload(s, questions, peak))
	}
	return err
}

// closedLoop returns the answers a second, and their samples.
func closedLoop(address string, questions []question, length time.Duration) (float64, samples, error) {
	w, err := startCrowd(address, *clients, questions, nil)
	if err != nil {
		return 0, nil, err
	}
	w.pause(length / 4)
	from := time.Now()
	w.pause(length)
	all, err := w.dismiss(from, from.Add(length))
	return float64(len(all)) / length.Seconds(), all, err
}

// steadyLoad returns the answers that a crowd gets once its plans are made, and the seconds in which it got them.
func steadyLoad(s *server, model string, questions []question) (samples, float64, error) {
	start := time.Now()
	w, err := startCrowd(s.Address, *clients, questions, nil)
	if err != nil {
		return nil, 0, err
	}
	w.warmUp()
	before, beforeErr := s.usage(model)
	w.pause(3 * *span)
	after, afterErr := s.usage(model)
	all, err := w.dismiss(before.at, after.at)
	if err := errors.Join(beforeErr, afterErr, err); err != nil {
		return nil, 0, err
	}
	note("%d requests: %v", len(all), all)
	note("%s", all.breakdown())
	explain(before, after, len(all))
	note("warming up took %.1f s; %d requests met a new plan afterwards", before.at.Sub(start).Seconds(), len(all.where(func(s sample) bool { return s.compiled })))
	return all, after.at.Sub(before.at).Seconds(), nil
}

func measureThroughput(s *server, questions []question, reference float64) (float64, error) {
	all, seconds, err := steadyLoad(s, "bert", questions)
	if err != nil {
		return 0, err
	}
	rate, tail := float64(len(all))/seconds, float64(all.percentile(0.99))/float64(all.percentile(0.5))
	judge(rate >= 0.7*reference, "%.0f rows a second, %.0f%% of the %.0f of bench model at batch %d; at least 70%%", rate, 100*rate/reference, reference, referenceBatch)
	judge(tail < 3, "p99 is %.2f times the median; under 3", tail)
	return rate, nil
}

// measureOverload sends requests on a schedule, whatever becomes of the earlier ones.
func measureOverload(s *server, questions []question, peak float64) error {
	fmt.Printf("\n%.0f requests a second, bert\n", 2*peak)
	tickets := make(chan struct{}, 1<<24)
	w, err := startCrowd(s.Address, *waiting+*waiting/4+*clients, questions, tickets)
	if err != nil {
		return err
	}
	go issue(w, tickets, 2*peak)
	w.pause(*span + time.Duration(float64(*waiting)/peak*float64(time.Second))) // the queue fills

	const looks = 12
	var resident []int
	before, beforeErr := s.usage("bert")
	for range looks {
		w.pause(4 * *span / looks)
		size, _ := s.Resident() // 0 without /proc
		resident = append(resident, size/1e6)
	}
	after, afterErr := s.usage("bert")
	all, err := w.dismiss(before.at, after.at)
	if err := errors.Join(beforeErr, afterErr, err); err != nil {
		return err
	}

	seconds := after.at.Sub(before.at).Seconds()
	served, refused := all.where(func(s sample) bool { return !s.refused }), all.where(func(s sample) bool { return s.refused })
	offered, rate := float64(len(all))/seconds, float64(len(served))/seconds
	early, late := slices.Max(resident[:looks/2]), slices.Max(resident[looks/2:])
	judge(offered >= 1.9*peak, "%.0f requests a second were sent and answered, %.2f times the peak", offered, offered/peak)
	judge(len(refused) > 0, "%d got 503 with Retry-After: %v", len(refused), refused)
	judge(rate >= 0.9*peak, "%.0f rows a second, %.0f%% of the peak; at least 90%%", rate, 100*rate/peak)
	judge(early > 0 && late <= early+early/20, "resident memory peaks at %d MB in the first half and %d MB in the second; within 5%%: %v", early, late, resident)
	note("%d were served: %v", len(served), served)
	note("%s", served.breakdown())
	explain(before, after, len(all))
	return nil
}

// issue hands out tickets at a rate until the crowd is dismissed.
func issue(w *crowd, tickets chan<- struct{}, rate float64) {
	defer close(tickets)
	for issued, start := 0, time.Now(); w.ctx.Err() == nil; time.Sleep(200 * time.Microsecond) {
		for due := int(time.Since(start).Seconds() * rate); issued < due; issued++ {
			tickets <- struct{}{}
		}
	}
}
