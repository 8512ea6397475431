package onnx

import (
	"slices"

	"github.com/tensord/tensord/tensor"
)

// name stands for a value's name, so that tracing never handles long texts.
type name int32

// omitted is the empty name, of an optional input or output that is left out.
const omitted name = 0

type names struct {
	ids   map[string]name
	texts []string
}

func newNames() *names { return &names{ids: map[string]name{"": omitted}, texts: []string{""}} }

func (n *names) of(text []byte) name {
	id, ok := n.ids[string(text)]
	if !ok {
		id = name(len(n.texts))
		n.texts = append(n.texts, string(text))
		n.ids[n.texts[id]] = id
	}
	return id
}

func (n *names) quote(id name) string { return quote(n.texts[id]) }

// modelFile is a model as it is decoded, before link has checked it.
type modelFile struct {
	graph     *graph
	opsets    opsets
	functions map[operatorID]*function
	producer  string
	// featureNames is the metadata of that name.
	featureNames string
}

// opsets holds the version of each domain. The standard one is "".
type opsets map[string]int

type operatorID struct{ domain, op, overload string }

type graph struct {
	nodes           []*node
	inputs, outputs []valueInfo
	constants       map[name]*constant
}

// reads reports whether a node or an output of the linked graph reads a name.
func (g *graph) reads(id name) bool {
	return slices.ContainsFunc(g.nodes, func(n *node) bool { return slices.Contains(n.reads, id) }) ||
		slices.ContainsFunc(g.outputs, func(info valueInfo) bool { return info.name == id })
}

// valueInfo is what a graph declares of an input or an output.
type valueInfo struct {
	name    name
	kind    string // "" for a tensor
	element elementType
	ranked  bool
	shape   tensor.Shape
	symbols []string
	labels  []string
}

type function struct {
	body     *graph
	opsets   opsets
	defaults attributes
	state    linkState
}

type node struct {
	id              operatorID
	name            string
	inputs, outputs []name
	attributes      attributes

	// Set by link.
	operator *operator // or else
	function *function
	opset    int
	reads    []name // its inputs, and what its subgraphs take from outside
	prepared any    // by the operator's preparer
	frees    []name // the values that nothing reads after it
}

type attributes map[string]*attribute

// attribute holds a single number or text as a list of one.
type attribute struct {
	ints     []int
	floats   []float64
	texts    []string
	constant *constant
	graph    *graph
	// reference names the attribute of the enclosing function that this one stands for.
	reference string
}
