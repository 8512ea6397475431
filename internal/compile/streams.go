package compile

import "slices"

// maxStreams bounds what a target may ask for.
const maxStreams = 8

// clock is a vector clock: it counts, for each stream, the jobs that are known to have ended.
type clock [maxStreams]int32

func (c clock) join(other clock) clock {
	for s := range c {
		c[s] = max(c[s], other[s])
	}
	return c
}

func (c clock) covers(other clock) bool { return c.join(other) == c }

// position returns how many jobs of its stream have ended when j has.
func (j *job) position() int32 { return j.clock[j.stream] }

func (j *job) bytes() (total int) {
	for m := range j.touched {
		total += m.Size
	}
	return total
}

// assignStreams keeps chains of jobs on one stream, gives independent branches
// streams of their own, and finds the waits that no other wait implies.
func assignStreams(u *unit) error {
	limit := min(max(u.traits.Streams, 1), maxStreams)
	var tails []*job // the latest job of each stream
	allBytes := 0
	for _, j := range u.jobs {
		allBytes += j.bytes()
	}
	for i, j := range u.jobs {
		j.index = i
		var needs []*job
		for m := range j.touched {
			if m.writer != nil {
				needs = append(needs, m.writer)
			}
			for _, part := range m.parts {
				needs = append(needs, part.writer)
			}
		}
		slices.SortFunc(needs, func(x, y *job) int { return y.index - x.index })

		// A second stream disables programmatic dependent launch, so use one only for a branch with at least 0.1% of the work.
		if i > 0 && j.kind == launchJob && j.bytes() < allBytes/1000 {
			needs = append([]*job{u.jobs[i-1]}, needs...)
		}
		j.stream = pickStream(j, needs, tails, limit)
		if j.stream == len(tails) {
			tails = append(tails, nil)
		} else {
			j.clock = tails[j.stream].clock
		}
		for _, needed := range needs {
			if j.clock[needed.stream] < needed.position() {
				j.waits, needed.awaited = append(j.waits, needed), true
				j.clock = j.clock.join(needed.clock)
			}
		}
		j.clock[j.stream]++
		tails[j.stream] = j
		for _, m := range j.writes {
			m.writer = j
		}
	}
	u.program.Plan = newPlan(u, max(len(tails), 1))
	return nil
}

func pickStream(j *job, needs, tails []*job, limit int) int {
	// Copies and fills are too short to be worth the events of a branch.
	if j.kind != launchJob && len(needs) == 0 {
		return 0
	}
	if j.kind != launchJob {
		return needs[0].stream
	}
	var ended clock
	for _, needed := range needs {
		ended = ended.join(needed.clock)
	}
	for stream, tail := range tails {
		if ended[stream] == tail.position() || tail.kind != launchJob && len(tail.waits) == 0 && len(tails) == 1 {
			return stream
		}
	}
	if len(tails) < limit {
		return len(tails)
	}
	return slices.MinFunc(tails, func(x, y *job) int { return x.index - y.index }).stream
}
