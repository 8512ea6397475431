// Package plan describes what a device does for one run: steps on streams,
// ordered by events, over regions of memory.
//
// Other programs may import it: its exported names keep working in later releases.
package plan

import (
	"fmt"
	"slices"
	"time"
)

// Plan is a compiled graph. Steps are issued in their order; each stream runs
// its own in that order, and streams overlap unless events or a barrier order them.
type Plan struct {
	// Backend is the device that the plan is for, such as "cpu" or "cuda:0".
	Backend string
	// Streams is the number of streams; steps count them from 0.
	Streams int
	// PeakBytes is the working memory of a run, apart from stored inputs, stored outputs and weights.
	PeakBytes int
	Nodes     []Node
	Steps     []Step
	// Repeats are in the order of their first steps, an outer one before those that it holds.
	Repeats []Repeat
	// InPlace has the numbers of the inputs that steps may write, such as a decoder's cache. Like regions, it is not in the JSON.
	InPlace []int
}

// Equal reports whether two plans have the same fields, nodes, steps and repeats.
func (p *Plan) Equal(other *Plan) bool {
	if p == nil || other == nil {
		return p == other
	}
	return p.Backend == other.Backend && p.Streams == other.Streams && p.PeakBytes == other.PeakBytes &&
		slices.Equal(p.Nodes, other.Nodes) && slices.EqualFunc(p.Steps, other.Steps, Step.Equal) && slices.Equal(p.Repeats, other.Repeats) &&
		slices.Equal(p.InPlace, other.InPlace)
}

// Clone returns a copy that shares no memory with p.
func (p *Plan) Clone() *Plan {
	clone := *p
	clone.Nodes, clone.Steps, clone.Repeats = slices.Clone(p.Nodes), slices.Clone(p.Steps), slices.Clone(p.Repeats)
	clone.InPlace = slices.Clone(p.InPlace)
	for i, step := range clone.Steps {
		clone.Steps[i] = step.Clone()
	}
	return &clone
}

// Profile is a plan with the measurements of one run. It prints as a plan does,
// with each step's start and duration added.
type Profile struct {
	Plan *Plan
	// Timings has an entry for each step, which for a repeated one is its last round. With none, the profile prints as its plan.
	Timings []Timing
}

// Timing is a step's start, from the start of its run, and its duration.
type Timing struct{ Start, Duration time.Duration }

// Node is a primitive of the graph. Name is users' text.
type Node struct {
	ID   int
	Op   string
	Name string
}

// Space is a kind of memory that a run touches.
type Space uint8

// The spaces. A run has one Arena and one Flag, and numbered buffers of the others.
const (
	Arena      Space = iota + 1 // working memory on the device
	Flag                        // four bytes on the device, set when an index is out of range
	Input                       // a stored tensor
	Output                      // a tensor to be stored
	Weight                      // a constant on the device
	HostInput                   // an input in host memory
	HostOutput                  // an output in host memory
	HostArena                   // working memory on the host, for callbacks
	HostFlag                    // where the host reads the Flag
)

var spaceNames = []string{
	Arena: "arena", Flag: "flag", Input: "input", Output: "output", Weight: "weight",
	HostInput: "host_input", HostOutput: "host_output", HostArena: "host_arena", HostFlag: "host_flag",
}

func (s Space) String() string {
	if s == 0 || int(s) >= len(spaceNames) {
		return fmt.Sprintf("space(%d)", s)
	}
	return spaceNames[s]
}

// Region is a range of bytes in one buffer. Without a Space only its size is
// known, as in a plan read from JSON.
type Region struct {
	Space  Space
	Index  int
	Offset int
	Size   int
}

func (r Region) String() string {
	return fmt.Sprintf("%v %d [%d:%d]", r.Space, r.Index, r.Offset, r.Offset+r.Size)
}
