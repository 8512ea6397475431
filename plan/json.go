package plan

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

type planJSON struct {
	Backend   string     `json:"backend"`
	Streams   int        `json:"streams"`
	PeakBytes int        `json:"peak_bytes"`
	Nodes     []nodeJSON `json:"nodes"`
	Steps     []stepJSON `json:"steps"`
	Repeats   []Repeat   `json:"repeats,omitempty"`
}

type nodeJSON struct {
	ID   int    `json:"id"`
	Op   string `json:"op"`
	Name string `json:"name"`
}

type configJSON struct {
	Grid        [3]int `json:"grid"`
	Block       [3]int `json:"block"`
	SharedBytes int    `json:"shared_bytes"`
}

// stepJSON has the fields of all kinds; those of other kinds are nil.
type stepJSON struct {
	Kind         string      `json:"kind"`
	Stream       int         `json:"stream"`
	Nodes        []int       `json:"nodes,omitzero"`
	FunctionName *string     `json:"function_name,omitzero"`
	Config       *configJSON `json:"config,omitzero"`
	Node         *int        `json:"node,omitzero"`
	Dir          string      `json:"dir,omitzero"`
	SizeBytes    *int        `json:"size_bytes,omitzero"`
	Value        *byte       `json:"value,omitzero"`
	EventID      *int        `json:"event_id,omitzero"`
	Label        *string     `json:"label,omitzero"`
	Start        *float64    `json:"start_us,omitzero"`
	Duration     *float64    `json:"duration_us,omitzero"`
}

// MarshalJSON writes the plan as the API shows it. Of regions it keeps only the sizes of copies and fills.
func (p Plan) MarshalJSON() ([]byte, error) { return Profile{Plan: &p}.MarshalJSON() }

// UnmarshalJSON reads what MarshalJSON writes.
func (p *Plan) UnmarshalJSON(data []byte) error {
	var profile Profile
	if err := profile.UnmarshalJSON(data); err != nil {
		return err
	}
	*p = *profile.Plan
	return nil
}

// MarshalJSON writes the plan with start_us and duration_us, in microseconds, on each step.
func (p Profile) MarshalJSON() ([]byte, error) {
	if p.Plan == nil {
		return []byte("null"), nil
	}
	out := planJSON{p.Plan.Backend, p.Plan.Streams, p.Plan.PeakBytes, make([]nodeJSON, len(p.Plan.Nodes)), make([]stepJSON, len(p.Plan.Steps)), p.Plan.Repeats}
	for i, node := range p.Plan.Nodes {
		out.Nodes[i] = nodeJSON(node)
	}
	for i, step := range p.Plan.Steps {
		out.Steps[i] = encodeStep(step)
		if i < len(p.Timings) {
			out.Steps[i].Start, out.Steps[i].Duration = new(micros(p.Timings[i].Start)), new(micros(p.Timings[i].Duration))
		}
	}
	return json.Marshal(out)
}

// UnmarshalJSON reads what MarshalJSON writes.
func (p *Profile) UnmarshalJSON(data []byte) error {
	var in planJSON
	if err := json.Unmarshal(data, &in); err != nil {
		return err
	}
	read := Profile{Plan: &Plan{Backend: in.Backend, Streams: in.Streams, PeakBytes: in.PeakBytes, Repeats: in.Repeats}}
	for _, node := range in.Nodes {
		read.Plan.Nodes = append(read.Plan.Nodes, Node(node))
	}
	timed := slices.ContainsFunc(in.Steps, func(s stepJSON) bool { return s.Duration != nil })
	duration := func(us *float64) time.Duration {
		return time.Duration(math.Round(orZero(us) * float64(time.Microsecond)))
	}
	for i, s := range in.Steps {
		step, err := s.decode()
		if err != nil {
			return fmt.Errorf("step %d: %w", i, err)
		}
		read.Plan.Steps = append(read.Plan.Steps, step)
		if timed {
			read.Timings = append(read.Timings, Timing{duration(s.Start), duration(s.Duration)})
		}
	}
	*p = read
	return nil
}

func encodeStep(step Step) stepJSON {
	out := stepJSON{Kind: step.Tag(), Stream: step.Stream()}
	switch s := step.(type) {
	case KernelLaunch:
		out.Nodes, out.FunctionName, out.Config = append([]int{}, s.Nodes...), &s.FunctionName, new(configJSON(s.Config))
	case Memcpy:
		out.Node, out.Dir, out.SizeBytes = &s.Node, s.Dir.String(), &s.To.Size
	case Memset:
		out.Node, out.SizeBytes, out.Value = &s.Node, &s.To.Size, &s.Value
	case EventRecord:
		out.EventID = &s.EventID
	case EventWait:
		out.EventID = &s.EventID
	case HostCallback:
		out.Node, out.Label = &s.Node, &s.Label
	case Barrier:
		out.Node = &s.Node
	}
	return out
}

func (s stepJSON) decode() (Step, error) {
	node, sized := orZero(s.Node), Region{Size: orZero(s.SizeBytes)}
	switch s.Kind {
	case tagKernelLaunch:
		return KernelLaunch{StreamID: s.Stream, Nodes: s.Nodes, FunctionName: orZero(s.FunctionName), Config: LaunchConfig(orZero(s.Config))}, nil
	case tagMemcpy:
		dir := slices.Index(directionNames, s.Dir)
		if dir < 1 {
			return nil, errors.New("a memcpy's dir is h2d, d2h or d2d")
		}
		return Memcpy{StreamID: s.Stream, Node: node, Dir: Direction(dir), From: sized, To: sized}, nil
	case tagMemset:
		return Memset{StreamID: s.Stream, Node: node, To: sized, Value: orZero(s.Value)}, nil
	case tagEventRecord:
		return EventRecord{s.Stream, orZero(s.EventID)}, nil
	case tagEventWait:
		return EventWait{s.Stream, orZero(s.EventID)}, nil
	case tagHostCallback:
		return HostCallback{StreamID: s.Stream, Node: node, Label: orZero(s.Label)}, nil
	case tagBarrier:
		return Barrier{s.Stream, node}, nil
	default:
		return nil, fmt.Errorf("unknown kind %.40q", s.Kind)
	}
}

func orZero[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}
