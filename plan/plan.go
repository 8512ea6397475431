// Package plan describes what a device does for one run: steps on streams,
// ordered by events, over regions of memory.
//
// Other programs may import it: its exported names keep working in later releases.
package plan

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
}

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

// Region is a range of bytes in one buffer.
type Region struct {
	Space  Space
	Index  int
	Offset int
	Size   int
}
