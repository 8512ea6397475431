package onnx

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// maxListed bounds the lacks that one refusal lists.
const maxListed = 100

type linkState uint8

const (
	unvisited linkState = iota
	visiting
	visited
)

// linker checks a decoded model and makes it ready to trace. It goes on past
// what is not supported, so that one refusal can list it all.
type linker struct {
	file       *modelFile
	names      *names
	lacks      map[string]bool
	nesting    int
	words      *names // the vocabulary
	tableBytes int
}

func link(file *modelFile, names *names) *Model {
	l := &linker{file: file, names: names, lacks: map[string]bool{}, words: newNames()}
	l.enter([]string{unusedString})
	g := file.graph
	if len(g.outputs) == 0 {
		ir.Failf("the model has no outputs")
	}
	l.closedGraph(g, file.opsets)
	m := &Model{Opset: file.opsets[""], Producer: file.producer, graph: g, names: names}
	m.Strings, m.words, m.tableBytes = l.words.texts, l.words, l.tableBytes
	for _, info := range g.inputs {
		if info.kind != "" {
			l.describeMap(g, &info)
		}
		if g.constants[info.name] == nil {
			m.Inputs = append(m.Inputs, l.port("input", info))
		} else if info.element.isPlain() && len(info.shape) <= maxRank {
			m.Defaults = append(m.Defaults, l.port("input", info))
		}
	}
	for _, info := range g.outputs {
		if info.kind != "" {
			l.describeMap(g, &info)
		} else if file.opsets[mlDomain] > 0 {
			l.describeScores(g, &info)
		}
		m.Outputs = append(m.Outputs, l.port("output", info))
	}
	m.nameFeatures(file.featureNames)
	if len(l.lacks) > 0 {
		lacks := slices.Sorted(maps.Keys(l.lacks))
		if more := len(lacks) - maxListed; more > 0 {
			lacks = append(lacks[:maxListed], fmt.Sprintf("and %d more", more))
		}
		unsupportedf("the model needs what is not supported: %s", strings.Join(lacks, "; "))
	}
	return m
}

func (l *linker) lack(format string, args ...any) { l.lacks[fmt.Sprintf(format, args...)] = true }

func (l *linker) port(role string, info valueInfo) ir.Port {
	dtype := info.element.held()
	switch {
	case info.name == omitted:
		ir.Failf("an %s of the model has no name", role)
	case len(info.shape) > maxRank:
		ir.Failf("the %s %s has rank %d; the limit is %d", role, l.names.quote(info.name), len(info.shape), maxRank)
	case info.kind != "":
		l.lack("the %s %s, which is %s and not a tensor", role, l.names.quote(info.name), info.kind)
	case role == "output" && info.element == 0: // it is whatever the graph computes
	case info.element == stringElement:
		dtype = tensor.String
	case !info.element.isPlain():
		l.lack("the %s %s, whose elements are %v", role, l.names.quote(info.name), info.element)
	}
	return ir.Port{Name: l.names.texts[info.name], DType: dtype, Shape: info.shape, Symbols: info.symbols, Labels: info.labels, AnyRank: !info.ranked}
}

// closedGraph links a graph that can see no other's values.
func (l *linker) closedGraph(g *graph, versions opsets) {
	if outside := l.graph(g, versions); len(outside) > 0 {
		ir.Failf("the model reads %s, which no input, initializer or node provides", l.names.quote(outside[0]))
	}
}

// graph links g, and returns the names that it takes from the graphs around it.
func (l *linker) graph(g *graph, versions opsets) (outside []name) {
	l.nesting++
	if l.nesting > maxNesting {
		ir.Failf("the model's subgraphs and functions are nested more than %d deep", maxNesting)
	}
	for _, n := range g.nodes {
		l.node(n, versions)
	}
	l.nesting--
	defined := l.definitions(g)
	l.sort(g, defined)
	read := prune(g, defined)
	l.checkUses(g, defined)
	for id := range read {
		if _, own := defined[id]; !own && g.constants[id] == nil && id != omitted {
			outside = append(outside, id)
		}
	}
	for id, c := range g.constants {
		if read[id] {
			l.constant(c)
		}
	}
	slices.Sort(outside)
	return outside
}

func (l *linker) constant(c *constant) {
	if c.element == stringElement && c.values == nil {
		c.data, c.texts = tensor.Of(c.shape, l.enter(c.texts)...), nil
	} else if c.element.held() == 0 {
		l.lack("tensors of %v", c.element)
	}
}

func (l *linker) node(n *node, versions opsets) {
	n.reads = slices.Clone(n.inputs)
	if n.name == "" && len(n.outputs) > 0 {
		n.name = shorten(l.names.texts[n.outputs[0]])
	}
	n.opset = cmp.Or(versions[n.id.domain], l.file.opsets[n.id.domain])
	n.function = l.file.functions[n.id]
	for _, key := range slices.Sorted(maps.Keys(n.attributes)) {
		switch a := n.attributes[key]; {
		case a.graph != nil && n.function != nil:
			l.lack("a graph as an attribute of the function %s", label(n.id.op))
		case a.graph != nil:
			n.reads = append(n.reads, l.graph(a.graph, versions)...)
		case a.constant != nil:
			l.constant(a.constant)
		}
	}
	if n.function != nil {
		l.function(n)
	} else {
		l.operator(n)
	}
	if n.operator != nil {
		l.prepare(n)
	}
}

func (l *linker) function(n *node) {
	fn := n.function
	if len(n.inputs) > len(fn.body.inputs) || len(n.outputs) > len(fn.body.outputs) {
		ir.Failf("%s has more inputs or outputs than its function", n)
	}
	switch fn.state {
	case visiting:
		ir.Failf("the function %s calls itself", label(n.id.op))
	case unvisited:
		fn.state = visiting
		for _, a := range fn.defaults {
			if a.graph != nil {
				l.lack("a graph as an attribute of the function %s", label(n.id.op))
			}
		}
		l.closedGraph(fn.body, fn.opsets)
		fn.state = visited
	}
}

func (l *linker) operator(n *node) {
	n.operator = findOperator(n.id.domain, n.id.op, n.opset)
	if n.operator == nil {
		l.lack("the operator %s", n.versioned())
		if n.id.domain == blockedDomain {
			l.lack("a layout for one processor (have ONNX Runtime save the model at ORT_ENABLE_EXTENDED, not ORT_ENABLE_ALL)")
		}
		if n.id.domain == "" && n.opset > newestOpset {
			l.lack("an opset above %d (export it with an older one)", newestOpset)
		}
		return
	}
	if len(n.inputs) > n.operator.maxInputs {
		l.lack("%s with %d inputs", n.versioned(), len(n.inputs))
	}
	if len(n.outputs) > n.operator.maxOutputs {
		l.lack("%s with %d outputs", n.versioned(), len(n.outputs))
	}
	for key, a := range n.attributes {
		switch {
		case strings.HasPrefix(key, "_"): // ONNX leaves these to tools
		case !n.operator.hasAttribute(key):
			l.lack("%s with the attribute %s", n.versioned(), quote(key))
		case len(a.ints) == 1 && isElementAttribute(n.id.op, key) && !elementType(a.ints[0]).isCastTarget():
			l.lack("tensors of %v", elementType(a.ints[0]))
		}
	}
}

func isElementAttribute(op, key string) bool { return op == "Cast" && key == "to" }

// operatorName returns the operator with its domain, fit for a message.
func (n *node) operatorName() string {
	if n.id.domain == "" {
		return label(n.id.op)
	}
	return label(n.id.domain) + "." + label(n.id.op)
}

func (n *node) versioned() string { return fmt.Sprintf("%s (opset %d)", n.operatorName(), n.opset) }

func (n *node) String() string { return fmt.Sprintf("the %s node %s", n.operatorName(), quote(n.name)) }

// definitions returns the node that makes each of g's values, or nil for an input.
func (l *linker) definitions(g *graph) map[name]*node {
	defined := make(map[name]*node, len(g.nodes))
	define := func(id name, by *node) {
		if _, twice := defined[id]; twice || by != nil && g.constants[id] != nil {
			ir.Failf("the model defines %s twice", l.names.quote(id))
		}
		if id != omitted {
			defined[id] = by
		}
	}
	for _, info := range g.inputs {
		define(info.name, nil)
	}
	for _, n := range g.nodes {
		for _, id := range n.outputs {
			define(id, n)
		}
	}
	return defined
}

// sort puts each node after those that it reads from. Nodes that are in such an order keep it.
func (l *linker) sort(g *graph, defined map[name]*node) {
	type visit struct {
		node   *node
		unread []name
	}
	states := make(map[*node]linkState, len(g.nodes))
	sorted := make([]*node, 0, len(g.nodes))
	var path []visit
	enter := func(n *node) {
		switch {
		case n == nil:
		case states[n] == visiting:
			ir.Failf("the model has a cycle: %s depends on its own output", n)
		case states[n] == unvisited:
			states[n], path = visiting, append(path, visit{n, n.reads})
		}
	}
	for _, n := range g.nodes {
		for enter(n); len(path) > 0; {
			if top := &path[len(path)-1]; len(top.unread) > 0 {
				next := defined[top.unread[0]]
				top.unread = top.unread[1:]
				enter(next)
			} else {
				states[top.node], sorted, path = visited, append(sorted, top.node), path[:len(path)-1]
			}
		}
	}
	g.nodes = sorted
}

// prune drops the nodes that no output depends on, notes where each value is
// read for the last time, and returns the names that are read.
func prune(g *graph, defined map[name]*node) map[name]bool {
	read := make(map[name]bool, len(g.nodes))
	for _, info := range g.outputs {
		read[info.name] = true
	}
	var kept []*node
	for _, n := range slices.Backward(g.nodes) {
		if !slices.ContainsFunc(n.outputs, func(id name) bool { return id != omitted && read[id] }) {
			continue
		}
		for i, id := range n.outputs {
			if !read[id] {
				n.outputs[i] = omitted
			}
		}
		for _, id := range n.reads {
			if _, own := defined[id]; own && !read[id] {
				n.frees = append(n.frees, id)
			}
			read[id] = true
		}
		kept = append(kept, n)
	}
	slices.Reverse(kept)
	g.nodes = kept
	return read
}
