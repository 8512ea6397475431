package plan

// Step is one of KernelLaunch, Memcpy, Memset, EventRecord, EventWait,
// HostCallback and Barrier, as a value.
type Step interface {
	// Stream returns the stream that the step is issued on.
	Stream() int
}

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
