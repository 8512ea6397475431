package onnx

import (
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// maxListLength bounds the lists of sizes that a lowering reads from a tensor.
const maxListLength = 1 << 16

// call is a node with its inputs, as a lowering sees it.
type call struct {
	scope      *scope
	node       *node
	attributes attributes
	args       []value
	results    []value
	// spent has the prefixes of the attributes that a preparer has made needless.
	spent []string
}

func (n *call) lower() {
	n.refuseOmitted()
	n.results = make([]value, max(len(n.node.outputs), 1))
	if first := n.node.operator.lower(n.scope.b, n); first != nil {
		n.set(0, first)
	}
	n.followStrings()
	for i, id := range n.node.outputs {
		result := n.results[i]
		if result.tensor != nil && result.tensor.Rank() > maxRank {
			ir.Failf("its result has rank %d; the limit is %d", result.tensor.Rank(), maxRank)
		}
		if id != omitted && !result.present() && !n.node.operator.mayYieldNothing() {
			unsupportedf("its output %d is not supported", i)
		}
	}
}

func (n *call) callFunction() {
	fn := n.node.function
	body := n.scope.open(fn.body, nil)
	n.scope.spend(len(fn.defaults) / 16)
	body.arguments = maps.Clone(fn.defaults)
	maps.Copy(body.arguments, n.attributes)
	n.results = body.call(n.args)
}

// opset returns the version of the operator's domain.
func (n *call) opset() int { return n.node.opset }

func (n *call) arg(i int) value {
	if i < len(n.args) {
		return n.args[i]
	}
	return value{}
}

func (n *call) inputName(i int) string { return "its input " + n.node.operator.inputName(i) }

// in returns input i, which must be a tensor.
func (n *call) in(i int) *ir.Value {
	v := n.arg(i)
	if v.tensor == nil || v.packed != 0 {
		return v.plain(n.inputName(i))
	}
	return v.tensor
}

// ranked is in, for an input that must have one of the given ranks.
func (n *call) ranked(i int, ranks ...int) *ir.Value {
	x := n.in(i)
	if !slices.Contains(ranks, x.Rank()) {
		ir.Failf("%s has shape %v, but must have a rank in %v", n.inputName(i), x.Shape, ranks)
	}
	return x
}

// image is in, for an input of the shape [batch, channels, space...].
func (n *call) image(i int) *ir.Value {
	x := n.in(i)
	if x.Rank() < 3 {
		ir.Failf("%s has shape %v, but needs a batch, channels and at least one more axis", n.inputName(i), x.Shape)
	}
	return x
}

func (n *call) has(i int) bool { return n.arg(i).present() }

// optional returns input i, or nil if it is left out.
func (n *call) optional(i int) *ir.Value {
	if !n.has(i) {
		return nil
	}
	return n.in(i)
}

// inOr returns input i, or else a constant.
func (n *call) inOr(i int, dtype tensor.DType, otherwise float64) *ir.Value {
	if n.has(i) {
		return n.in(i)
	}
	return n.scope.b.Scalar(dtype, otherwise)
}

// scalar returns input i, which holds one element, with rank 0.
func (n *call) scalar(i int) *ir.Value {
	x := n.in(i)
	if x.Elements() != 1 {
		ir.Failf("%s has shape %v, but must hold one value", n.inputName(i), x.Shape)
	}
	return n.scope.b.Reshape(x, nil)
}

// all returns the inputs of an operator that takes one or more tensors.
func (n *call) all() []*ir.Value {
	inputs := make([]*ir.Value, max(len(n.args), 1))
	for i := range inputs {
		inputs[i] = n.in(i)
	}
	return inputs
}

// need returns the elements of input i, which decide a shape or a branch.
func (n *call) need(i int) *tensor.Tensor {
	x := n.in(i)
	if x.Elements() > maxListLength {
		ir.Failf("%s has shape %v, which is too large for a list of sizes", n.inputName(i), x.Shape)
	}
	n.scope.spend(x.Elements() / 16)
	return n.scope.b.Need(x)
}

func (n *call) needInts(i int) []int {
	t := n.need(i)
	return generate(t.Len(), func(k int) int { return int(t.Int(k)) })
}

func (n *call) needFloats(i int) []float64 {
	t := n.need(i)
	return generate(t.Len(), t.Float)
}

func (n *call) needInt(i int) int {
	n.scalar(i)
	return n.needInts(i)[0]
}

func (n *call) needIntOr(i, otherwise int) int {
	if !n.has(i) {
		return otherwise
	}
	return n.needInt(i)
}

// list returns what newer opsets give as input i and older ones as an attribute, or nil.
func (n *call) list(i int, attribute string) []int {
	if n.has(i) {
		return n.needInts(i)
	}
	return n.ints(attribute)
}

// needList is list, where there must be one.
func (n *call) needList(i int, attribute string) []int {
	if n.hasAttribute(attribute) && !n.has(i) {
		return n.ints(attribute)
	}
	return n.needInts(i)
}

// wants reports whether anything reads output i.
func (n *call) wants(i int) bool { return i < len(n.node.outputs) && n.node.outputs[i] != omitted }

// set gives output i its value. A lowering may return the first one instead.
func (n *call) set(i int, v *ir.Value) {
	if i < len(n.results) {
		n.results[i] = value{tensor: v}
	}
}

func (n *call) hasAttribute(key string) bool { return n.attributes[key] != nil }

func (n *call) require(keys ...string) {
	for _, key := range keys {
		if !n.hasAttribute(key) {
			ir.Failf("it needs the attribute %s", key)
		}
	}
}

// ints returns a copy of an attribute's whole numbers, or nil.
func (n *call) ints(key string) []int {
	a := n.attributes[key]
	if a == nil {
		return nil
	}
	if len(a.floats) > 0 || len(a.texts) > 0 {
		ir.Failf("its attribute %s must hold whole numbers", key)
	}
	n.scope.spend(len(a.ints) / 64)
	return slices.Clone(a.ints)
}

// floats returns an attribute's numbers, or nil.
func (n *call) floats(key string) []float64 {
	a := n.attributes[key]
	if a == nil {
		return nil
	}
	if len(a.texts) > 0 {
		ir.Failf("its attribute %s must hold numbers", key)
	}
	n.scope.spend((len(a.ints) + len(a.floats)) / 64)
	if a.floats == nil {
		return generate(len(a.ints), func(i int) float64 { return float64(a.ints[i]) })
	}
	return a.floats
}

func (n *call) texts(key string) []string {
	if a := n.attributes[key]; a != nil {
		return a.texts
	}
	return nil
}

func single[T any](n *call, key string, list []T, otherwise T) T {
	if !n.hasAttribute(key) {
		return otherwise
	}
	if len(list) != 1 {
		ir.Failf("its attribute %s must be one value like %#v", key, otherwise)
	}
	return list[0]
}

func (n *call) int(key string, otherwise int) int { return single(n, key, n.ints(key), otherwise) }

func (n *call) float(key string, otherwise float64) float64 {
	return single(n, key, n.floats(key), otherwise)
}

func (n *call) text(key, otherwise string) string { return single(n, key, n.texts(key), otherwise) }

func (n *call) flag(key string) bool { return n.int(key, 0) != 0 }

// count returns a required attribute that is a positive size.
func (n *call) count(key string) int {
	n.require(key)
	count := n.int(key, 0)
	if count < 1 || count > math.MaxInt32 {
		ir.Failf("its attribute %s is %d, but must be a positive size", key, count)
	}
	return count
}

func (n *call) countOrOne(key string) int {
	if !n.hasAttribute(key) {
		return 1
	}
	return n.count(key)
}

// choice returns an attribute that is one of the options, of which the first is the default.
func (n *call) choice(key string, options ...string) string {
	chosen := n.text(key, options[0])
	if !slices.Contains(options, chosen) {
		unsupportedf("its attribute %s is %s, not one of %s", key, quote(chosen), strings.Join(options, ", "))
	}
	return chosen
}

// axis returns the attribute "axis", counted from the front.
func (n *call) axis(otherwise, rank int) int { return ir.Axis(n.int("axis", otherwise), rank) }

// dtype returns the type that an attribute names by ONNX's number, or by a dtype's name.
func (n *call) dtype(key string, otherwise tensor.DType) tensor.DType {
	if texts := n.texts(key); len(texts) == 1 {
		dtype, err := tensor.ParseDType(texts[0])
		if err != nil || dtype == tensor.String {
			ir.Failf("its attribute %s is %s, which is no dtype", key, quote(texts[0]))
		}
		return dtype
	}
	if element := elementType(n.int(key, 0)); element != 0 {
		return element.dtype()
	}
	if otherwise == 0 {
		ir.Failf("it needs the attribute %s", key)
	}
	return otherwise
}

func (n *call) graph(key string) *graph {
	if a := n.attributes[key]; a != nil && a.graph != nil {
		return a.graph
	}
	ir.Failf("it needs a graph as the attribute %s", key)
	return nil
}
