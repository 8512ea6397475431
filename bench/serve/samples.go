package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// sample is one request as its client saw it.
type sample struct {
	end      time.Time
	latency  time.Duration
	timing   [len(phases)]time.Duration
	refused  bool
	compiled bool
	size     int
}

// timed sends a request. The answer is checked afterwards, off the clock.
func (c *client) timed(request []byte) (sample, error) {
	start := time.Now()
	err := c.send(request)
	end := time.Now()
	return sample{end: end, latency: end.Sub(start), timing: c.reply.timing, compiled: c.reply.compiled}, err
}

type samples []sample

func (all samples) where(keep func(sample) bool) samples {
	return slices.DeleteFunc(slices.Clone(all), func(s sample) bool { return !keep(s) })
}

func (all samples) percentileOf(share float64, part func(sample) time.Duration) time.Duration {
	if len(all) == 0 {
		return 0
	}
	times := make([]time.Duration, len(all))
	for i, s := range all {
		times[i] = part(s)
	}
	slices.Sort(times)
	return times[int(share*float64(len(times)-1))].Round(time.Microsecond)
}

func (all samples) percentile(share float64) time.Duration {
	return all.percentileOf(share, func(s sample) time.Duration { return s.latency })
}

func (all samples) String() string {
	return fmt.Sprintf("median %v, p90 %v, p99 %v, worst %v", all.percentile(0.5), all.percentile(0.9), all.percentile(0.99), all.percentile(1))
}

// breakdown gives the median and p99 of each phase of Server-Timing, and of the time outside them.
func (all samples) breakdown() string {
	var parts []string
	add := func(name string, part func(sample) time.Duration) {
		parts = append(parts, fmt.Sprintf("%s %v (%v)", name, all.percentileOf(0.5, part), all.percentileOf(0.99, part)))
	}
	for i, name := range phases {
		add(name, func(s sample) time.Duration { return s.timing[i] })
	}
	add("HTTP, waking and encoding", func(s sample) time.Duration {
		for _, inside := range s.timing {
			s.latency -= inside
		}
		return s.latency
	})
	return "median (p99) of " + strings.Join(parts, ", ")
}

// explain prints what the server did between two moments, in which it got so many requests.
func explain(before, after usage, requests int) {
	seconds, runs := after.at.Sub(before.at).Seconds(), 0
	for rows, all := range after.runs {
		runs += all.Count - before.runs[rows].Count
	}
	var sizes []string
	for _, rows := range slices.Sorted(maps.Keys(after.runs)) {
		count, ns := after.runs[rows].Count-before.runs[rows].Count, after.runs[rows].NS-before.runs[rows].NS
		if count > runs/100 {
			sizes = append(sizes, fmt.Sprintf("%d%% of %d rows in %v", 100*count/runs, rows, time.Duration(ns/count).Round(time.Microsecond)))
		}
	}
	note("%d runs, which overlap: %s", runs, strings.Join(sizes, ", "))
	rise := func(metric string) float64 { return after.metrics[metric] - before.metrics[metric] }
	note("the server kept %.1f cores busy, waiting for the device included; it allocated %.1f kB a request, and collected %.0f times with %.1f ms of pauses",
		rise("process_cpu_seconds_total")/seconds, rise("go_memstats_alloc_bytes_total")/1e3/float64(max(requests, 1)),
		rise("go_gc_duration_seconds_count"), rise("go_gc_duration_seconds_sum")*1e3)
}
