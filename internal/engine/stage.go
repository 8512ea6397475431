package engine

import (
	"context"
	"crypto/sha256"
	"errors"
	"iter"
	"slices"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// stage is one graph of a run. A run without cuts has only one. It is the same for every device, and holds nothing of a request.
type stage struct {
	// graph is nil if there is nothing to compute. Its inputs are numbered from 0 without gaps.
	graph                   *ir.Graph
	key                     digest
	inputs                  []source
	hostInputs, hostOutputs []bool
	work                    work

	// cut says that tracing goes on from this stage's answer: its graph's first output,
	// or without a graph its only input. The other outputs are carried over from firstCarried on.
	cut          bool
	answer       outlet
	firstCarried int
	next         map[digest]*stage // by answer, under the cache's lock

	fetches []outlet
	stores  []storeOutlet
}

// outlet is a result of a stage.
type outlet struct {
	dtype tensor.DType
	shape tensor.Shape
	// output is its index among the graph's outputs, or absent if it needs no computing.
	output int
}

func (o outlet) bytes() int { return o.shape.Bytes(o.dtype) }

type storeOutlet struct {
	outlet
	// base is absent, or the register of the replaced tensor, which this one starts with. The output is then only the rest.
	base int
	cast bool
}

// cost is about the memory that a stage holds, counted in primitives.
func (st *stage) cost() int {
	cost := 64 + st.answer.shape.Elements()/32
	if st.graph != nil {
		cost += len(st.graph.Values)
	}
	return cost
}

// setGraph takes over a graph whose inputs have the builder's numbers. Numbering
// them anew gives equal keys to the rounds of a loop.
func (t *tracer) setGraph(st *stage, g *ir.Graph, named bool) {
	var origins []byte
	for _, v := range g.Values {
		if origins = appendText(origins, v.Origin.Op); named {
			origins = appendText(origins, v.Origin.Name)
		}
		if v.Op != ir.Input {
			continue
		}
		from := t.sources[v.Attr.(int)]
		v.Attr = len(st.inputs)
		st.inputs = append(st.inputs, from)
		st.hostInputs = append(st.hostInputs, from.register != absent && t.script.registers[from.register].read == 0)
	}
	for _, onHost := range slices.Concat(st.hostInputs, st.hostOutputs) {
		origins = append(origins, byte(bit(onHost)))
	}
	key := g.Key()
	st.graph, st.key, st.work = g, sha256.Sum256(append(origins, key[:]...)), workOf(g)
}

func (t *tracer) cutStage(cut ir.Cut, named bool) *stage {
	needed := cut.Graph.Outputs[0]
	st := &stage{cut: true, answer: outlet{dtype: needed.DType, shape: needed.Shape}, firstCarried: cut.FirstInput}
	if needed.Op == ir.Input {
		st.inputs = []source{t.sources[needed.Attr.(int)]}
		return st
	}
	st.hostOutputs = make([]bool, len(cut.Graph.Outputs))
	st.hostOutputs[0] = true
	t.setGraph(st, cut.Graph, named)
	for range cut.Graph.Outputs[1:] {
		t.sources = append(t.sources, source{register: absent, index: len(t.sources)})
	}
	return st
}

func (t *tracer) fetched() []*ir.Value {
	var values []*ir.Value
	for _, fetch := range t.script.fetches {
		values = append(values, t.value(fetch.register))
	}
	return append(values, t.extra...)
}

func (t *tracer) finalStage(named bool) *stage {
	st := &stage{}
	var outputs []*ir.Value
	emit := func(v, computed *ir.Value, onHost bool) outlet {
		if computed == nil || computed.Elements() == 0 {
			return outlet{v.DType, v.Shape, absent}
		}
		outputs, st.hostOutputs = append(outputs, computed), append(st.hostOutputs, onHost)
		return outlet{v.DType, v.Shape, len(outputs) - 1}
	}
	for _, v := range t.fetched() {
		st.fetches = append(st.fetches, emit(v, v, !t.script.resident))
	}
	for _, res := range t.script.stores {
		v := t.value(res.register)
		computed, base := v, t.script.storedRegister(res.name)
		if base != absent {
			if rest, extends := t.after(t.values[base], v); extends {
				computed = rest
			} else {
				base = absent
			}
		}
		st.stores = append(st.stores, storeOutlet{emit(v, computed, false), base, t.cast[res.register]})
	}
	if len(outputs) > 0 {
		t.setGraph(st, ir.Extract(outputs...), named)
	}
	return st
}

// after returns the rows that v has after those of base, nil for none, if v plainly starts with base.
func (t *tracer) after(base, v *ir.Value) (rest *ir.Value, extends bool) {
	var parts []*ir.Value
	for v != base {
		if v.Op != ir.Concat || v.Attr != 0 {
			return nil, false
		}
		t.b.Origin = v.Origin
		for _, part := range slices.Backward(v.Args[1:]) {
			parts = append(parts, part)
		}
		v = v.Args[0]
	}
	if base.Op != ir.Input {
		return nil, false
	} else if len(parts) == 0 {
		return nil, true
	}
	slices.Reverse(parts)
	return t.b.Concat(0, parts...), true
}

// stages traces a script in step with its run: the trace pauses at each cut until it gets the answer.
type stages struct {
	pull   func() (*stage, error, bool)
	stop   func()
	given  int // the number of answers that the trace has had
	answer *tensor.Tensor
	begun  bool
}

var errAbandoned = errors.New("the run has ended")

func newStages(ctx context.Context, t *tracer, named bool) *stages {
	s := &stages{}
	s.pull, s.stop = iter.Pull2(func(yield func(*stage, error) bool) {
		wanted := true
		t.b.Resolver = func(cut ir.Cut) (*tensor.Tensor, error) {
			if wanted = wanted && yield(t.cutStage(cut, named), nil); !wanted {
				return nil, errAbandoned
			}
			return s.answer, nil
		}
		var final *stage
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

// after returns the stage that follows some answers. The trace passes over the stages of those that it has not had yet.
func (s *stages) after(answers []*tensor.Tensor) (st *stage, err error) {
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
		return nil, errors.New("a trace made other cuts than it did before")
	}
	return st, err
}
