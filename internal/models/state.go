package models

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tensord/tensord/internal/engine"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/models/config"
	"github.com/tensord/tensord/internal/sched"
	"github.com/tensord/tensord/tensor"
)

const (
	defaultSequenceIdle = time.Minute
	defaultSequences    = 10_000
)

// Sequence says which stream a request is a step of.
type Sequence = sched.Sequence

// ErrNoSequence is in the chain of the error for a step whose sequence has ended, or never started.
var ErrNoSequence = sched.ErrNoSequence

// stateful is what a version has whose requests are steps of sequences.
type stateful struct {
	model    *engine.Model
	settings *config.SequenceBatching
	// inputs and outputs are those that clients see.
	inputs, outputs []engine.Port
	// initial holds what the configuration gives of each state's first value: one row's shape, and its data unless it is zero.
	initial []*tensor.Tensor
	batched bool
}

// declareState turns an upload's IN:OUT pairs into a configuration. Names may hold colons and commas themselves.
func declareState(graph *engine.Model, c *config.Model, pairs []string) error {
	if len(pairs) == 0 {
		return nil
	}
	resolve := func(pair string) (state config.State, found bool) {
		for _, in := range graph.Inputs {
			if out, ok := strings.CutPrefix(pair, in.Name+":"); ok && ir.PortIndex(graph.Outputs, out) >= 0 {
				return config.State{InputName: in.Name, OutputName: out}, true
			}
		}
		return state, false
	}
	c.SequenceBatching, c.DynamicBatching = &config.SequenceBatching{}, nil
	for _, given := range pairs {
		list := []string{given}
		if _, found := resolve(given); !found {
			list = strings.Split(given, ",")
		}
		for _, pair := range list {
			state, found := resolve(pair)
			if !found {
				return fmt.Errorf("state=%.200q is not INPUT:OUTPUT; the model has the inputs %.500q and the outputs %.500q", pair, portNames(graph.Inputs), portNames(graph.Outputs))
			}
			c.SequenceBatching.States = append(c.SequenceBatching.States, state)
		}
	}
	return nil
}

// configureStateful is configure for a model with sequence_batching. It leaves what the server feeds and keeps out of the configuration's ports.
func configureStateful(graph *engine.Model, c *config.Model, from source) (*stateful, error) {
	settings := *c.SequenceBatching
	settings.MaxIdle = cmp.Or(settings.MaxIdle, uint64(defaultSequenceIdle.Microseconds()))
	settings.States, c.SequenceBatching = slices.Clone(settings.States), &settings
	s := &stateful{settings: &settings, batched: c.MaxBatch() > 0}

	var fed []config.Tensor
	kept, listsOutputs := map[string]bool{}, len(c.Outputs) > 0
	for _, state := range settings.States {
		fed = append(fed, config.Tensor{Name: state.InputName, DataType: state.DataType, Dims: state.Dims})
		if !slices.ContainsFunc(c.Outputs, func(out config.Output) bool { return out.Name == state.OutputName }) {
			kept[state.OutputName] = true
			if listsOutputs {
				c.Outputs = append(c.Outputs, config.Output{Tensor: config.Tensor{Name: state.OutputName, Dims: state.Dims}})
			}
		}
	}
	for _, control := range settings.Controls {
		fed = append(fed, config.Tensor{Name: control.Name})
	}
	for _, t := range fed {
		if slices.ContainsFunc(c.Inputs, func(in config.Input) bool { return in.Name == t.Name }) {
			return nil, fmt.Errorf("%.100q is fed twice: it can be one of an input, a state and a control_input", t.Name)
		}
		c.Inputs = append(c.Inputs, config.Input{Tensor: t})
	}
	var err error
	s.model, err = configure(graph, c)
	if err != nil {
		return nil, err
	}
	s.inputs = slices.DeleteFunc(slices.Clone(s.model.Inputs[:len(c.Inputs)]), func(p engine.Port) bool { return s.feeds(p.Name) })
	s.outputs = slices.DeleteFunc(slices.Clone(s.model.Outputs), func(p engine.Port) bool { return kept[p.Name] })
	c.Inputs = slices.DeleteFunc(c.Inputs, func(in config.Input) bool { return s.feeds(in.Name) })
	c.Outputs = slices.DeleteFunc(c.Outputs, func(out config.Output) bool { return kept[out.Name] })

	for i := range settings.States {
		initial, err := s.checkState(&settings.States[i], from)
		if err != nil {
			return nil, fmt.Errorf("state %.100q: %w", settings.States[i].InputName, err)
		}
		s.initial = append(s.initial, initial)
	}
	for _, control := range settings.Controls {
		if dtype := s.port(control.Name).DType; !isNumeric(dtype) {
			return nil, fmt.Errorf("the control_input %.100q is not numeric", control.Name)
		}
	}
	return s, nil
}

func isNumeric(dtype tensor.DType) bool { return dtype.Valid() && dtype != tensor.String }

// feeds reports whether the server gives an input.
func (s *stateful) feeds(name string) bool {
	return slices.ContainsFunc(s.settings.States, func(state config.State) bool { return state.InputName == name }) ||
		slices.ContainsFunc(s.settings.Controls, func(control config.ControlInput) bool { return control.Name == name })
}

func (s *stateful) port(input string) *engine.Port {
	return &s.model.Inputs[ir.PortIndex(s.model.Inputs, input)]
}

// checkState completes a state from the model, and returns its initial_state, or nil.
func (s *stateful) checkState(state *config.State, from source) (*tensor.Tensor, error) {
	in, at := s.port(state.InputName), ir.PortIndex(s.model.Outputs, state.OutputName)
	switch {
	case at < 0:
		return nil, fmt.Errorf("the model has no output %.100q; it has %.500q", state.OutputName, portNames(s.model.Outputs))
	case !isNumeric(in.DType) || in.AnyRank:
		return nil, errors.New("it needs a numeric dtype and a declared shape")
	}
	out := &s.model.Outputs[at]
	fits := out.AnyRank || slices.EqualFunc(in.Shape, out.Shape, func(x, y int) bool { return x == y || x < 0 || y < 0 })
	if out.DType.Valid() && out.DType != in.DType || !fits {
		return nil, fmt.Errorf("it takes %v %s, and the output %.100q gives %v %s", in.DType, in.ShapeText(), out.Name, out.DType, out.ShapeText())
	}
	var batch []int
	if s.batched {
		batch = []int{1}
	}
	state.DataType, state.Dims = config.DataTypeOf(in.DType), in.Shape[len(batch):]
	if len(state.Initial) == 0 {
		return nil, nil //nolint:nilnil // none is no error
	}
	given := state.Initial[0]
	t := &tensor.Tensor{DType: in.DType, Shape: slices.Concat(batch, given.Dims)}
	if t.Shape.Check() != nil || !in.Accepts(t.Shape) || given.DataType != 0 && given.DataType != state.DataType {
		return nil, fmt.Errorf("its initial_state needs the data_type %v, and dims without -1 that fit %v", state.DataType, state.Dims)
	}
	if given.DataFile == nil {
		return t, nil
	}
	data, err := from.read(path.Join("initial_state", *given.DataFile))
	if err == nil && len(data) != t.Shape.Bytes(t.DType) {
		err = fmt.Errorf("%.200q has %d bytes, and the dims take %d", *given.DataFile, len(data), t.Shape.Bytes(t.DType))
	}
	t.Data = data
	return t, err
}

// describe returns what the scheduler needs. s may be nil.
func (s *stateful) describe(limit int) *sched.State {
	if s == nil {
		return nil
	}
	idle := time.Duration(min(s.settings.MaxIdle, math.MaxInt64/2000)) * time.Microsecond
	state := &sched.State{Initial: s.initialState, Idle: idle, Limit: cmp.Or(limit, defaultSequences)}
	for _, pair := range s.settings.States {
		state.Inputs, state.Outputs = append(state.Inputs, pair.InputName), append(state.Outputs, pair.OutputName)
	}
	return state
}

// shapeFor returns the shape of an input that the server feeds beside given ones. A variable axis has the size of a given
// axis of its name. Failing that, the first has the request's rows, and any other has rest.
func (s *stateful) shapeFor(port *engine.Port, given []engine.Input, rest int) tensor.Shape {
	rows, symbols := -1, map[string]int{}
	for _, own := range s.inputs {
		at := slices.IndexFunc(given, func(in engine.Input) bool { return in.Name == own.Name && in.Tensor != nil })
		if at < 0 || own.AnyRank || !own.Accepts(given[at].Tensor.Shape) {
			continue
		}
		shape := given[at].Tensor.Shape
		for axis, symbol := range own.Symbols {
			symbols[symbol] = shape[axis]
		}
		if axis := slices.Index(own.Shape, -1); axis >= 0 && rows < 0 {
			rows = shape[axis]
		}
	}
	shape := sampleShape(*port, nil, rest)
	if axis := slices.Index(port.Shape, -1); axis >= 0 {
		shape[axis] = max(rows, 1)
	}
	for axis, symbol := range port.Symbols {
		if size, named := symbols[symbol]; named && symbol != "" && port.Shape[axis] < 0 {
			shape[axis] = size
		}
	}
	return shape
}

// initialState returns the states at a sequence's start.
func (s *stateful) initialState(given []engine.Input, reserve func(bytes int) error) (inputs []engine.Input, err error) {
	for i, state := range s.settings.States {
		port, initial := s.port(state.InputName), s.initial[i]
		shape := s.shapeFor(port, given, 0)
		if initial != nil {
			rows := shape
			shape = slices.Clone(initial.Shape)
			if s.batched {
				shape[0] = rows[0]
			}
		}
		t, err := newCounted(port, shape, reserve)
		if err != nil {
			return nil, err
		}
		for filled := 0; initial != nil && len(initial.Data) > 0 && filled < len(t.Data); {
			filled += copy(t.Data[filled:], initial.Data)
		}
		inputs = append(inputs, engine.Input{Name: port.Name, Operand: engine.Operand{Tensor: t}})
	}
	return inputs, nil
}

func newCounted(port *engine.Port, shape tensor.Shape, reserve func(bytes int) error) (*tensor.Tensor, error) {
	if err := shape.Check(); err != nil {
		return nil, invalidf("input %.100q: %w", port.Name, err)
	}
	if reserve != nil {
		if err := reserve(shape.Bytes(port.DType)); err != nil {
			return nil, err
		}
	}
	return tensor.New(port.DType, shape), nil
}

// controls returns the control inputs of a step.
func (s *stateful) controls(given []engine.Input, step Sequence, reserve func(bytes int) error) (inputs []engine.Input, err error) {
	for _, input := range s.settings.Controls {
		port, control := s.port(input.Name), &input.Controls[0]
		t, err := newCounted(port, s.shapeFor(port, given, 1), reserve)
		if err != nil {
			return nil, err
		}
		id, notNumber := strconv.ParseUint(step.ID, 10, 64)
		if control.Kind == config.ControlID && notNumber != nil {
			return nil, invalidf("model %q is told the sequence_id, which must then be a whole number", s.model.Name)
		}
		for i := range t.Len() {
			if control.Kind == config.ControlID {
				t.SetInt(i, int64(id))
			} else {
				t.SetFloat(i, control.Value(control.Kind == config.ControlReady || control.Kind == config.ControlStart && step.Start || control.Kind == config.ControlEnd && step.End))
			}
		}
		inputs = append(inputs, engine.Input{Name: port.Name, Operand: engine.Operand{Tensor: t}})
	}
	return inputs, nil
}

// prepare makes a request a step: it adds the controls, and says what to fetch. The scheduler adds the state.
func (s *stateful) prepare(r *Request) error {
	if r.Sequence.ID == "" {
		return invalidf("model %q is stateful, so a request must specify a non-zero or non-empty sequence_id among its parameters, or come over /v1/stream", s.model.Name)
	}
	for _, in := range r.Inputs {
		if s.feeds(in.Name) {
			return invalidf("the server feeds the input %.100q of model %q itself; leave it out", in.Name, s.model.Name)
		}
	}
	if r.Fetch == nil {
		r.Fetch = make([]string, 0, len(s.outputs))
		for _, out := range s.outputs {
			if _, stored := r.Store[out.Name]; !stored {
				r.Fetch = append(r.Fetch, out.Name)
			}
		}
	}
	controls, err := s.controls(r.Inputs, r.Sequence, r.Reserve)
	r.Inputs = append(r.Inputs, controls...)
	return err
}

// asWarmup makes a request a sequence of one step. What the server feeds replaces what a configuration gives.
func (s *stateful) asWarmup(r *Request) error {
	r.Inputs = slices.DeleteFunc(slices.Clone(r.Inputs), func(in engine.Input) bool { return s.feeds(in.Name) })
	r.Sequence = Sequence{ID: "1", Start: true, End: true}
	return s.prepare(r)
}

// Stateful reports whether the version's requests are steps of sequences.
func (v *Version) Stateful() bool { return v.stateful != nil }

// Sequences returns the number that are open.
func (v *Version) Sequences() int { return v.scheduler.Sequences() }
