package onnx

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/tensord/tensord/internal/ir"
)

const (
	maxRank = 12
	// maxSteps bounds the nodes and rounds that one trace goes through. The builder's
	// own limit is not enough, since a loop may go on without making anything new.
	maxSteps = 1_000_000
)

// value is what a name holds during a trace. The zero value is an input that is
// left out, or an optional without an element. Other optionals are their element.
type value struct {
	tensor *ir.Value
	// packed is the type of a constant whose integers were widened to bytes, or 0.
	packed elementType
	// codes holds the bytes that those integers were packed in.
	codes      *ir.Value
	isSequence bool
	// isText says that the tensor holds the positions of strings.
	isText bool
	items  []*ir.Value // never changed, so sequences may share them
	// follows is set in the body of an ir.Loop, where items are only what the round has appended to that state.
	follows *value
}

func (v value) present() bool { return v.tensor != nil || v.isSequence }

// plain returns the tensor that v must be.
func (v value) plain(what string) *ir.Value {
	switch {
	case v.isSequence:
		ir.Failf("%s is a sequence, not a tensor", what)
	case v.tensor == nil:
		ir.Failf("%s is missing", what)
	case v.packed != 0:
		unsupportedf("%s is %v, which only quantisation operators take", what, v.packed)
	}
	return v.tensor
}

func appendTensors(list []*ir.Value, values ...value) []*ir.Value {
	for _, v := range values {
		list = append(append(list, v.tensor), v.items...)
	}
	return list
}

// tracer is the state of one trace.
type tracer struct {
	b      *ir.Builder
	ctx    context.Context
	origin ir.Origin // the builder's own, from before
	words  *names    // the model's vocabulary
	// tableBytes counts what a preparer has built.
	tableBytes int
	// draws counts random tensors, and repeating the bodies of ir.Loops that are being traced.
	draws, repeating int
	steps            int
	depth            int
}

func newTracer(ctx context.Context, b *ir.Builder) *tracer {
	return &tracer{b: b, ctx: ctx, origin: b.Origin}
}

func (t *tracer) close() { t.b.Origin = t.origin }

// spend counts work that is about to be done.
func (t *tracer) spend(steps int) {
	if steps > maxSteps-t.steps {
		ir.Failf("the model takes more than %d steps once its loops and functions are unrolled", maxSteps)
	}
	t.steps += max(steps, 0)
	if err := t.ctx.Err(); err != nil {
		ir.Fail(err)
	}
}

// scope is one pass through a graph.
type scope struct {
	*tracer
	graph  *graph
	parent *scope
	// values holds only what will be read again, which is what a cut carries over.
	values map[name]value
	// arguments are the attributes of the call to the enclosing function.
	arguments attributes
	release   func()
}

func (t *tracer) open(g *graph, parent *scope) *scope {
	t.depth++
	if t.depth > maxNesting {
		ir.Failf("the model's subgraphs and functions are nested more than %d deep", maxNesting)
	}
	s := &scope{tracer: t, graph: g, parent: parent, values: map[name]value{}}
	if parent != nil {
		s.arguments = parent.arguments
	}
	s.release = t.b.Hold(func() (live []*ir.Value) {
		for _, v := range s.values {
			live = appendTensors(live, v)
		}
		return live
	})
	return s
}

func (s *scope) close() {
	s.depth--
	s.release()
}

func (s *scope) lookup(id name) value {
	for ; s != nil && id != omitted; s = s.parent {
		if v, ok := s.values[id]; ok {
			return v
		}
		if c := s.graph.constants[id]; c != nil {
			return c.value(s.b)
		}
	}
	return value{}
}

// call binds the graph's inputs in order, runs it, and closes the scope.
func (s *scope) call(inputs []value) []value {
	defer s.close()
	s.spend(1 + len(inputs)/16)
	for i, v := range inputs {
		s.values[s.graph.inputs[i].name] = v
	}
	return s.run()
}

func (s *scope) run() []value {
	for _, n := range s.graph.nodes {
		if err := guard(func() { s.visit(n) }); err != nil {
			if _, named := errors.AsType[*nodeError](err); !named {
				err = &nodeError{n.String(), err}
			}
			ir.Fail(err)
		}
	}
	s.spend(len(s.graph.outputs) / 16)
	outputs := make([]value, len(s.graph.outputs))
	for i, info := range s.graph.outputs {
		outputs[i] = s.lookup(info.name)
	}
	return outputs
}

func (s *scope) visit(n *node) {
	s.spend(1 + (len(n.reads)+len(n.outputs)+len(n.attributes))/16)
	c := &call{scope: s, node: n, attributes: s.resolve(n.attributes), args: make([]value, len(n.inputs))}
	if n.operator != nil {
		s.b.Origin = ir.Origin{Op: n.operator.origin, Name: n.name}
	}
	for i, id := range n.inputs {
		c.args[i] = s.lookup(id)
	}
	if n.operator != nil {
		c.lower()
	} else {
		c.callFunction()
	}
	for _, id := range n.frees {
		delete(s.values, id)
	}
	for i, id := range n.outputs {
		if id != omitted {
			s.values[id] = c.results[i]
		}
	}
}

// resolve replaces references to the enclosing function's attributes.
func (s *scope) resolve(given attributes) attributes {
	refers := false
	for _, a := range given {
		refers = refers || a.reference != ""
	}
	if !refers {
		return given
	}
	resolved := make(attributes, len(given))
	for key, a := range given {
		if a.reference != "" {
			a = s.arguments[a.reference]
		}
		if a != nil {
			resolved[key] = a
		}
	}
	return resolved
}

// nodeError names the innermost node at which an error arose.
type nodeError struct {
	node string
	err  error
}

func (e *nodeError) Error() string { return fmt.Sprintf("%s: %v", e.node, e.err) }
func (e *nodeError) Unwrap() error { return e.err }

// loweringPanic is a fault of a lowering. It matches ErrInvalid too, since the usual cause is a check that the lowering lacks.
type loweringPanic struct{ cause runtime.Error }

func (e loweringPanic) Error() string {
	return fmt.Sprintf("its lowering failed, perhaps since its inputs or attributes do not fit the operator (%v)", e.cause)
}
func (e loweringPanic) Unwrap() []error { return []error{e.cause, ErrInvalid} }

// guard is ir.Try for a lowering. Its panic comes out as an error that names the node.
func guard(lower func()) (err error) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case runtime.Error:
			err = loweringPanic{r}
		default:
			panic(r)
		}
	}()
	return ir.Try(lower)
}
