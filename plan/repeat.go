package plan

import (
	"fmt"
	"iter"
)

// Repeat has a range of a plan's steps issued several times in a row. Those steps
// are launches, copies and fills on one stream.
type Repeat struct {
	// First and End are indices of steps. The one at End follows the last round.
	First  int `json:"first"`
	End    int `json:"end"`
	Rounds int `json:"rounds"`
	// The first Scans and the last Stacks of the steps are copies that move on by their
	// size in each round: the former in their source, the latter in their destination.
	Scans  int `json:"scans"`
	Stacks int `json:"stacks"`
}

// Shift says how many times its size a copy has moved on in its source and its destination.
type Shift struct{ From, To int }

// Shifted returns the copy that s makes in one round of a Repeat.
func (s Memcpy) Shifted(by Shift) Memcpy {
	s.From.Offset += by.From * s.From.Size
	s.To.Offset += by.To * s.To.Size
	return s
}

func (r Repeat) shift(step, round int) (by Shift) {
	if step < r.First+r.Scans {
		by.From = round
	}
	if step >= r.End-r.Stacks {
		by.To = round
	}
	return by
}

// Issued yields the index of each step as often as a run issues it, and in that order.
func (p *Plan) Issued() iter.Seq2[int, Shift] {
	return func(yield func(int, Shift) bool) {
		issue(Repeat{End: len(p.Steps), Rounds: 1}, p.Repeats, yield)
	}
}

// issue takes the repeats that start no earlier than r does, and reports whether to go on.
func issue(r Repeat, later []Repeat, yield func(int, Shift) bool) bool {
	for round := range r.Rounds {
		inner := later
		for i := r.First; i < r.End; {
			for len(inner) > 0 && inner[0].First < i {
				inner = inner[1:]
			}
			if len(inner) > 0 && inner[0].First == i {
				if !issue(inner[0], inner[1:], yield) {
					return false
				}
				i = inner[0].End
				continue
			}
			if !yield(i, r.shift(i, round)) {
				return false
			}
			i++
		}
	}
	return true
}

// checkRepeats returns, by step, the Shift of its last round. It returns nil if nothing is repeated.
func (p *Plan) checkRepeats() ([]Shift, error) {
	if len(p.Repeats) == 0 {
		return nil, nil
	}
	last := make([]Shift, len(p.Steps))
	open := []Repeat{{End: len(p.Steps)}}
	for n, r := range p.Repeats {
		for len(open) > 1 && open[len(open)-1].End <= r.First {
			open = open[:len(open)-1]
		}
		inOrder := n == 0 || p.Repeats[n-1].First <= r.First
		if !inOrder || r.First < 0 || r.First >= r.End || r.End > open[len(open)-1].End || r.Rounds < 1 {
			return nil, fmt.Errorf("invalid plan: the repeat %v is empty, out of order, or crosses the end of another", r)
		}
		open = append(open, r)
		for i := r.First; i < r.End; i++ {
			if !isRepeatable(p.Steps[i]) || p.Steps[i].Stream() != p.Steps[r.First].Stream() {
				return nil, fmt.Errorf("invalid plan: step %d (%v) is repeated, but is no launch, copy or fill on the repeat's stream", i, p.Steps[i])
			}
			last[i] = r.shift(i, r.Rounds-1)
		}
	}
	return last, nil
}

func isRepeatable(step Step) bool {
	switch step.(type) {
	case KernelLaunch, Memcpy, Memset:
		return true
	default:
		return false
	}
}

// upTo returns the copy with regions that span what it touches up to a last round.
func (s Memcpy) upTo(last Shift) Memcpy {
	s.From.Size *= last.From + 1
	s.To.Size *= last.To + 1
	return s
}

func (r Repeat) String() string {
	return fmt.Sprintf("steps %d to %d, %d times", r.First, r.End-1, r.Rounds)
}
