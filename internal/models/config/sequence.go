package config

import (
	"errors"
	"fmt"
)

// SequenceBatching makes a model's requests steps of sequences.
type SequenceBatching struct {
	MaxIdle  uint64         `json:"max_sequence_idle_microseconds"`
	Controls []ControlInput `json:"control_input"`
	// Direct and Oldest have no meaning here: any steps that wait may share a run.
	Direct *struct {
		MaxQueueDelay      uint64  `json:"max_queue_delay_microseconds"`
		MinSlotUtilization float32 `json:"minimum_slot_utilization"`
	} `json:"direct"`
	Oldest *struct {
		MaxCandidates       int32   `json:"max_candidate_sequences"`
		PreferredBatchSizes []int32 `json:"preferred_batch_size"`
		MaxQueueDelay       uint64  `json:"max_queue_delay_microseconds"`
		PreserveOrdering    bool    `json:"preserve_ordering"`
	} `json:"oldest"`
	States    []State `json:"state"`
	Iterative bool    `json:"iterative_sequence"`
}

// ControlInput is an input that the server feeds.
type ControlInput struct {
	Name     string    `json:"name"`
	Controls []Control `json:"control"`
}

// Control says what a ControlInput tells the model, and but for an id by which two values.
type Control struct {
	Kind     ControlKind `json:"kind"`
	Int32    []int32     `json:"int32_false_true"`
	Float32  []float32   `json:"fp32_false_true"`
	DataType DataType    `json:"data_type"`
	Bool     []bool      `json:"bool_false_true"`
}

// ControlKind is what a control tells.
type ControlKind int32

// The kinds.
const (
	ControlStart ControlKind = iota
	ControlReady
	ControlEnd
	ControlID
)

func (ControlKind) names() []string {
	return []string{"CONTROL_SEQUENCE_START", "CONTROL_SEQUENCE_READY", "CONTROL_SEQUENCE_END", "CONTROL_SEQUENCE_CORRID"}
}

// Value returns the number that stands for false or true.
func (c *Control) Value(set bool) float64 {
	at := 0
	if set {
		at = 1
	}
	switch {
	case len(c.Int32) > 0:
		return float64(c.Int32[at])
	case len(c.Float32) > 0:
		return float64(c.Float32[at])
	case c.Bool[at]:
		return 1
	}
	return 0
}

// State feeds an output of each step to an input of the next.
type State struct {
	InputName  string         `json:"input_name"`
	OutputName string         `json:"output_name"`
	DataType   DataType       `json:"data_type"`
	Dims       []int          `json:"dims"`
	Initial    []InitialState `json:"initial_state"`
	// These have no meaning here.
	SameBuffer bool `json:"use_same_buffer_for_input_output"`
	Growable   bool `json:"use_growable_memory"`
}

// InitialState is one row of a state at the start.
type InitialState struct {
	DataType DataType `json:"data_type"`
	Dims     []int    `json:"dims"`
	ZeroData *bool    `json:"zero_data"`
	DataFile *string  `json:"data_file"`
	Name     string   `json:"name"`
}

func (s *SequenceBatching) check() error {
	if s == nil {
		return nil
	}
	for _, in := range s.Controls {
		if len(in.Controls) != 1 {
			return fmt.Errorf("the control_input %.100q needs exactly one control", in.Name)
		}
		c := in.Controls[0]
		if c.Kind != ControlID && (len(c.Int32)+len(c.Float32)+len(c.Bool) != 2 || max(len(c.Int32), len(c.Float32), len(c.Bool)) != 2) {
			return fmt.Errorf("the control_input %.100q needs two values, in one of int32_false_true, fp32_false_true and bool_false_true", in.Name)
		}
	}
	for _, state := range s.States {
		if state.InputName == "" || state.OutputName == "" || len(state.Initial) > 1 {
			return errors.New("a state needs an input_name and an output_name, and has one initial_state at most")
		}
	}
	return nil
}
