package plan

import (
	"fmt"
	"slices"
)

// Step is one of KernelLaunch, Memcpy, Memset, EventRecord, EventWait,
// HostCallback and Barrier, as a value.
type Step interface {
	// Stream returns the stream that the step is issued on.
	Stream() int
	// Tag returns the step's kind as JSON spells it, such as "kernel_launch".
	Tag() string
	// IsCompute reports whether the step is compute work on the device: a kernel launch.
	IsCompute() bool
	// String describes the step on one line.
	String() string
	// Equal reports whether other is of the same kind and has the same fields.
	Equal(other Step) bool
	// Clone returns a copy that shares no memory with the step.
	Clone() Step
}

const (
	tagKernelLaunch = "kernel_launch"
	tagMemcpy       = "memcpy"
	tagMemset       = "memset"
	tagEventRecord  = "event_record"
	tagEventWait    = "event_wait"
	tagHostCallback = "host_callback"
	tagBarrier      = "barrier"
)

// LaunchConfig is the geometry of a launch. It is zero for a library call, which picks its own.
type LaunchConfig struct {
	Grid, Block [3]int
	SharedBytes int
}

// KernelLaunch runs a generated kernel or a library call.
type KernelLaunch struct {
	StreamID     int
	Nodes        []int // several when fused
	FunctionName string
	Config       LaunchConfig
	Reads        []Region
	Writes       []Region
}

// Direction says between which memories a Memcpy copies.
type Direction uint8

// The directions.
const (
	HostToDevice Direction = iota + 1
	DeviceToHost
	DeviceToDevice
)

var directionNames = []string{HostToDevice: "h2d", DeviceToHost: "d2h", DeviceToDevice: "d2d"}

// String returns "h2d", "d2h" or "d2d".
func (d Direction) String() string {
	if d == 0 || int(d) >= len(directionNames) {
		return fmt.Sprintf("direction(%d)", d)
	}
	return directionNames[d]
}

// Memcpy copies a region to another of the same size.
type Memcpy struct {
	StreamID int
	Node     int
	Dir      Direction
	From, To Region
}

// Memset fills a region with one byte.
type Memset struct {
	StreamID int
	Node     int
	To       Region
	Value    byte
}

// EventRecord marks the point that its stream has reached. A plan records each event once.
type EventRecord struct{ StreamID, EventID int }

// EventWait holds its stream until an event, recorded by an earlier step, is reached.
type EventWait struct{ StreamID, EventID int }

// HostCallback runs a function on the host once its stream has drained, and before later steps are issued.
type HostCallback struct {
	StreamID int
	Node     int
	Label    string
	Reads    []Region
	Writes   []Region
}

// Barrier joins all streams, and holds the host until they have drained.
type Barrier struct{ StreamID, Node int }

// Stream implements Step.
func (s KernelLaunch) Stream() int { return s.StreamID }

// Stream implements Step.
func (s Memcpy) Stream() int { return s.StreamID }

// Stream implements Step.
func (s Memset) Stream() int { return s.StreamID }

// Stream implements Step.
func (s EventRecord) Stream() int { return s.StreamID }

// Stream implements Step.
func (s EventWait) Stream() int { return s.StreamID }

// Stream implements Step.
func (s HostCallback) Stream() int { return s.StreamID }

// Stream implements Step.
func (s Barrier) Stream() int { return s.StreamID }

// Tag implements Step.
func (KernelLaunch) Tag() string { return tagKernelLaunch }

// Tag implements Step.
func (Memcpy) Tag() string { return tagMemcpy }

// Tag implements Step.
func (Memset) Tag() string { return tagMemset }

// Tag implements Step.
func (EventRecord) Tag() string { return tagEventRecord }

// Tag implements Step.
func (EventWait) Tag() string { return tagEventWait }

// Tag implements Step.
func (HostCallback) Tag() string { return tagHostCallback }

// Tag implements Step.
func (Barrier) Tag() string { return tagBarrier }

// IsCompute implements Step.
func (KernelLaunch) IsCompute() bool { return true }

// IsCompute implements Step.
func (Memcpy) IsCompute() bool { return false }

// IsCompute implements Step.
func (Memset) IsCompute() bool { return false }

// IsCompute implements Step.
func (EventRecord) IsCompute() bool { return false }

// IsCompute implements Step.
func (EventWait) IsCompute() bool { return false }

// IsCompute implements Step.
func (HostCallback) IsCompute() bool { return false }

// IsCompute implements Step.
func (Barrier) IsCompute() bool { return false }

// String implements Step.
func (s KernelLaunch) String() string {
	text := fmt.Sprintf("%s %s nodes=%v", s.Tag(), printable(s.FunctionName), s.Nodes)
	if c := s.Config; c != (LaunchConfig{}) {
		text += fmt.Sprintf(" grid=%v block=%v shared=%d", c.Grid, c.Block, c.SharedBytes)
	}
	return text
}

// String implements Step.
func (s Memcpy) String() string {
	return fmt.Sprintf("%s %v %d bytes node=%d", s.Tag(), s.Dir, s.To.Size, s.Node)
}

// String implements Step.
func (s Memset) String() string {
	return fmt.Sprintf("%s %d bytes to %d node=%d", s.Tag(), s.To.Size, s.Value, s.Node)
}

// String implements Step.
func (s EventRecord) String() string { return fmt.Sprintf("%s event=%d", s.Tag(), s.EventID) }

// String implements Step.
func (s EventWait) String() string { return fmt.Sprintf("%s event=%d", s.Tag(), s.EventID) }

// String implements Step.
func (s HostCallback) String() string {
	return fmt.Sprintf("%s %s node=%d", s.Tag(), printable(s.Label), s.Node)
}

// String implements Step.
func (s Barrier) String() string { return fmt.Sprintf("%s node=%d", s.Tag(), s.Node) }

// Equal implements Step.
func (s KernelLaunch) Equal(other Step) bool {
	o, ok := other.(KernelLaunch)
	return ok && s.StreamID == o.StreamID && s.FunctionName == o.FunctionName && s.Config == o.Config &&
		slices.Equal(s.Nodes, o.Nodes) && slices.Equal(s.Reads, o.Reads) && slices.Equal(s.Writes, o.Writes)
}

// Equal implements Step.
func (s Memcpy) Equal(other Step) bool { return other == Step(s) }

// Equal implements Step.
func (s Memset) Equal(other Step) bool { return other == Step(s) }

// Equal implements Step.
func (s EventRecord) Equal(other Step) bool { return other == Step(s) }

// Equal implements Step.
func (s EventWait) Equal(other Step) bool { return other == Step(s) }

// Equal implements Step.
func (s HostCallback) Equal(other Step) bool {
	o, ok := other.(HostCallback)
	return ok && s.StreamID == o.StreamID && s.Node == o.Node && s.Label == o.Label &&
		slices.Equal(s.Reads, o.Reads) && slices.Equal(s.Writes, o.Writes)
}

// Equal implements Step.
func (s Barrier) Equal(other Step) bool { return other == Step(s) }

// Clone implements Step.
func (s KernelLaunch) Clone() Step {
	s.Nodes, s.Reads, s.Writes = slices.Clone(s.Nodes), slices.Clone(s.Reads), slices.Clone(s.Writes)
	return s
}

// Clone implements Step.
func (s Memcpy) Clone() Step { return s }

// Clone implements Step.
func (s Memset) Clone() Step { return s }

// Clone implements Step.
func (s EventRecord) Clone() Step { return s }

// Clone implements Step.
func (s EventWait) Clone() Step { return s }

// Clone implements Step.
func (s HostCallback) Clone() Step {
	s.Reads, s.Writes = slices.Clone(s.Reads), slices.Clone(s.Writes)
	return s
}

// Clone implements Step.
func (s Barrier) Clone() Step { return s }

// touches returns the regions that a step reads and writes.
func touches(step Step) (reads, writes []Region) {
	switch s := step.(type) {
	case KernelLaunch:
		return s.Reads, s.Writes
	case HostCallback:
		return s.Reads, s.Writes
	case Memcpy:
		return []Region{s.From}, []Region{s.To}
	case Memset:
		return nil, []Region{s.To}
	default:
		return nil, nil
	}
}

// nodesOf returns the IDs of the nodes that a step works for.
func nodesOf(step Step) []int {
	switch s := step.(type) {
	case KernelLaunch:
		return s.Nodes
	case HostCallback:
		return []int{s.Node}
	case Memcpy:
		return []int{s.Node}
	case Memset:
		return []int{s.Node}
	default:
		return nil
	}
}
