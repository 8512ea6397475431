package trace

import (
	"context"
	"crypto/sha256"
	"errors"
	"iter"
	"maps"
	"slices"
	"strconv"

	"github.com/tensord/tensord/internal/engine/bind"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/store"
	"github.com/tensord/tensord/tensor"
)

// Stage is one graph of a run. A run without graph breaks has only one. It is the same for every device, holds nothing of a request, and never changes.
type Stage struct {
	// Graph is nil if there is nothing to compute. Its inputs are numbered from 0 without gaps.
	Graph                   *ir.Packed
	Key                     [sha256.Size]byte
	Inputs                  []Feed
	HostInputs, HostOutputs []bool
	Work                    Work
	Owners                  bind.Owners

	// Break says that tracing goes on from this stage's Answer: its graph's first output,
	// or without a graph its only input. The other outputs are carried over from FirstCarried on.
	Break        bool
	Answer       Result
	FirstCarried int
	// Host, if set, makes the answer in place of that. The outputs that it reads come before the carried ones.
	Host *HostStep

	Fetches []Result
	Stores  []StoredResult
}

// Result is a tensor that a stage gives.
type Result struct {
	DType tensor.DType
	Shape tensor.Shape
	// Output is its index among the graph's outputs, or bind.Absent if it needs no computing.
	// For strings that output has their handles.
	Output int
	// Source is the register that has the very same strings, where they have no Output and are not empty.
	Source int
	// Handles stands in for both where the strings' positions are constants.
	Handles []int64
}

// Bytes returns the tensor's size.
func (r Result) Bytes() int { return r.Shape.Bytes(r.DType) }

// StoredResult is a result that goes to the store.
type StoredResult struct {
	Result
	// Layout is how the output has its elements.
	Layout store.Layout
	// Base is bind.Absent, or the register of the replaced tensor, which this one starts with. The output is then only the rest.
	Base int
	// Cast says that the request asked for the dtype.
	Cast bool
}

// setGraph takes over a graph whose inputs have the builder's numbers. Numbering
// them anew gives equal keys to the rounds of a loop.
func (t *tracer) setGraph(st *Stage, g *ir.Graph, named bool) {
	origins := make([]byte, 0, 8*len(g.Values))
	var last ir.Origin
	for _, v := range g.Values {
		if v.Origin.Op != last.Op || named && v.Origin.Name != last.Name {
			origins = append(append(append(origins, 1), v.Origin.Op...), 0)
			if named {
				origins = strconv.AppendQuote(origins, v.Origin.Name)
			}
		}
		origins, last = append(origins, 0), v.Origin
		if v.Op != ir.Input {
			continue
		}
		from := t.feeds[v.Attr.(int)]
		v.Attr = len(st.Inputs)
		st.Inputs = append(st.Inputs, from)
		st.HostInputs = append(st.HostInputs, from.OnHost || from.Register != bind.Absent && t.script.Registers[from.Register].Read == 0)
	}
	for _, onHost := range slices.Concat(st.HostInputs, st.HostOutputs) {
		origins = strconv.AppendBool(origins, onHost)
	}
	st.Owners = bind.Owners{ByConstant: maps.Clone(t.owners.ByConstant), Default: t.owners.Default}
	key := g.Key()
	st.Graph, st.Key, st.Work = ir.Pack(g), sha256.Sum256(append(origins, key[:]...)), WorkOf(g)
}

func (t *tracer) breakStage(cut ir.GraphBreak, named bool) *Stage {
	needed := cut.Graph.Outputs[0]
	st := &Stage{Break: true, Answer: Result{DType: needed.DType, Shape: needed.Shape}, FirstCarried: cut.FirstInput}
	if needed.Op == ir.Input {
		st.Inputs = []Feed{t.feeds[needed.Attr.(int)]}
		return st
	}
	t.setBreakGraph(st, cut.Graph, 1, named)
	return st
}

// setBreakGraph takes over a graph whose first few outputs go to the host, and whose others are carried over.
func (t *tracer) setBreakGraph(st *Stage, g *ir.Graph, toHost int, named bool) {
	for i := range g.Outputs {
		st.HostOutputs = append(st.HostOutputs, i < toHost)
	}
	t.setGraph(st, g, named)
	for range g.Outputs[toHost:] {
		t.feeds = append(t.feeds, Feed{Register: bind.Absent, Index: len(t.feeds)})
	}
}

func (t *tracer) fetched() []*ir.Value {
	var values []*ir.Value
	for _, fetch := range t.script.Fetches {
		values = append(values, t.value(fetch.Register))
	}
	return append(values, t.extra...)
}

func (t *tracer) finalStage(named bool) *Stage {
	st := &Stage{}
	var outputs []*ir.Value
	emit := func(r int, v, computed *ir.Value, onHost bool) Result {
		result := t.describe(t.dtypeOf(r, v), computed, &outputs)
		result.Shape = v.Shape
		if result.Output != bind.Absent {
			st.HostOutputs = append(st.HostOutputs, onHost || result.DType == tensor.String)
		}
		return result
	}
	for i, v := range t.fetched() {
		st.Fetches = append(st.Fetches, emit(t.fetchedRegister(i), v, v, !t.script.Resident && !t.script.Holds(i)))
	}
	for _, res := range t.script.Stores {
		base := t.script.StoredRegister(res.Name)
		computed, layout, extends := t.storing(res.Register, base)
		if !extends {
			base = bind.Absent
		}
		st.Stores = append(st.Stores, StoredResult{emit(res.Register, t.value(res.Register), computed, false), layout, base, t.cast[res.Register]})
	}
	if len(outputs) > 0 {
		t.setGraph(st, ir.Extract(outputs...), named)
	}
	return st
}

// fetchedRegister returns the register of an entry of fetched, or bind.Absent for an optional output that has none.
func (t *tracer) fetchedRegister(i int) int {
	s := t.script
	if i < len(s.Fetches) {
		return s.Fetches[i].Register
	}
	last := &s.Instructions[len(s.Instructions)-1]
	if at := s.FetchFrom + i - len(s.Fetches); at < last.Outs {
		return last.Out + at
	}
	return bind.Absent
}

// describe returns a value, which may be nil, as a result, and adds it to a graph's outputs if it must be computed.
func (t *tracer) describe(dtype tensor.DType, v *ir.Value, outputs *[]*ir.Value) Result {
	result := Result{DType: dtype, Output: bind.Absent, Source: bind.Absent}
	if v == nil {
		return result
	}
	result.Shape = v.Shape
	switch source, whole := t.whole[v]; {
	case v.Elements() == 0:
	case whole && dtype == tensor.String:
		result.Source = source
	case v.Op == ir.Const && dtype == tensor.String:
		result.Handles = tensor.As[int64](v.Attr.(*ir.Constant).Tensor.Data)
	default:
		result.Output, *outputs = len(*outputs), append(*outputs, v)
	}
	return result
}

// Stages traces a script in step with its run: the trace pauses at each graph break until it gets the answer.
type Stages struct {
	pull   func() (*Stage, error, bool)
	stop   func()
	given  int // the number of answers that the trace has had
	answer *tensor.Tensor
	begun  bool
}

var errAbandoned = errors.New("the run has ended")

// Start begins a trace, which the caller stops. With named, the names of values are a part of each stage's key.
func Start(ctx context.Context, script *bind.Script, stored []*store.Tensor, named bool) *Stages {
	s, t := &Stages{}, newTracer(script, stored)
	s.pull, s.stop = iter.Pull2(func(yield func(*Stage, error) bool) {
		defer t.b.Release()
		wanted := true
		pause := func(st *Stage) (*tensor.Tensor, error) {
			wanted = wanted && yield(st, nil)
			if !wanted {
				return nil, errAbandoned
			}
			return s.answer, nil
		}
		t.b.Resolver = func(cut ir.GraphBreak) (*tensor.Tensor, error) { return pause(t.breakStage(cut, named)) }
		t.resolveHost = func(step *HostStep, cut ir.GraphBreak) (*tensor.Tensor, error) {
			return pause(t.hostStage(step, cut, named))
		}
		var final *Stage
		err := ir.Try(func() {
			t.run(ctx)
			final = t.finalStage(named)
		})
		if wanted {
			yield(final, err)
		}
	})
	return s
}

// After returns the stage that follows some answers. The trace passes over the stages of those that it has not had yet.
func (s *Stages) After(answers []*tensor.Tensor) (st *Stage, err error) {
	if !s.begun {
		s.begun = true
		st, err, _ = s.pull()
	}
	for err == nil && s.given < len(answers) {
		s.answer = answers[s.given]
		s.given++
		st, err, _ = s.pull()
	}
	if st == nil && err == nil {
		return nil, errors.New("a trace made other graph breaks than it did before")
	}
	return st, err
}

// Answered reports whether the trace has gone past a graph break.
func (s *Stages) Answered() bool { return s.given > 0 }

// Stop ends the trace.
func (s *Stages) Stop() { s.stop() }
