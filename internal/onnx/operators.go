package onnx

import (
	"context"
	_ "embed" // for the signatures
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/tensord/tensord/internal/ir"
)

// The opsets of the standard domain that models may use. Older ones serve for operators that have not changed since.
const (
	oldestOpset = 6
	newestOpset = 29
	// nodeOpset gives a Node its defaults. It stays as it is, so that no release changes an answer of Lower.
	nodeOpset = 28
)

const (
	microsoftDomain = "com.microsoft"
	// blockedDomain has channels in blocks of a size that the file does not record.
	blockedDomain = "com.microsoft.nchwc"
	mlDomain      = "ai.onnx.ml"
)

// lowering builds one node. It returns the first output, and gives others to n.set.
type lowering func(b *ir.Builder, n *call) *ir.Value

// family is a group of operators, which docs/operators.md lists together.
type family struct {
	title, domain string
	lowerings     map[string]lowering
}

const tabular = "Tables and strings"

var families = []family{
	{"Elementwise", "", elementwiseLowerings},
	{"Activations", "", activationLowerings},
	{"Shapes", "", shapeLowerings},
	{"Generators", "", generatorLowerings},
	{"Indexing", "", indexingLowerings},
	{"Reductions and losses", "", reductionLowerings},
	{"Norms", "", normLowerings},
	{"Matrices", "", matrixLowerings},
	{"Attention", "", attentionLowerings},
	{"Convolutions", "", convolutionLowerings},
	{"Pools", "", poolLowerings},
	{"Sampling and detection", "", samplingLowerings},
	{"Recurrent networks", "", recurrentLowerings},
	{"Signals", "", signalLowerings},
	{"Quantisation", "", quantizationLowerings},
	{"Control flow", "", controlLowerings},
	{"Sequences and optionals", "", sequenceLowerings},
	{randomFamily, "", randomLowerings},
	{retiredFamily, "", retiredLowerings},
	{tabular, "", textLowerings},
	{tabular, mlDomain, mlLowerings},
	{tabular, microsoftDomain, tokenizerLowerings},
	{"ONNX Runtime's fusions", microsoftDomain, microsoftLowerings},
	{"ONNX Runtime's others", microsoftDomain, microsoftExtraLowerings},
	{"ONNX Runtime's quantisation", microsoftDomain, microsoftQuantizationLowerings},
}

// Operator describes an operator that can be lowered.
type Operator struct {
	// Name has no domain for standard operators: "Conv", but "com.microsoft.Attention".
	Name   string
	Family string
	// Since is the first opset in which it has a form that is supported.
	Since           int
	Inputs, Outputs []Parameter
	Attributes      []Attribute
	// ModelsOnly marks what Lower cannot be given: operators on subgraphs, sequences, optionals, strings or trained tables, and random or retired ones.
	ModelsOnly bool
}

// Parameter is an input or an output of an operator.
type Parameter struct {
	Name string
	// Type is a dtype's name where only one is allowed, "index" for int32 or int64, and
	// otherwise a variable such as "T" that is shared by parameters of one dtype.
	Type               string
	Optional, Variadic bool
}

// Attribute is an attribute of an operator, in any opset.
type Attribute struct {
	Name string
	// Type is int, ints, float, floats, string, strings, tensor, sparse_tensor, graph or type_proto.
	Type string
}

type operator struct {
	Operator
	lower                 lowering
	origin                string
	maxInputs, maxOutputs int
}

func (o *operator) hasAttribute(key string) bool {
	return slices.ContainsFunc(o.Attributes, func(a Attribute) bool { return a.Name == key })
}

func (o *operator) inputName(i int) string {
	if i < len(o.Inputs) && !o.Inputs[i].Variadic {
		return o.Inputs[i].Name
	}
	return strconv.Itoa(i)
}

// mayYieldNothing reports whether an output may be an optional without an element.
func (o *operator) mayYieldNothing() bool {
	return o.ModelsOnly && !slices.Contains([]string{tabular, randomFamily, retiredFamily}, o.Family) || o.Name == "Identity"
}

//go:generate go test -run TestManualListsTheOperators . -update

// signatures is what signatures.py prints. That needs a newer ONNX than the tests do, so go generate leaves it alone.
//
//go:embed signatures.txt
var signatures string

var operators = sync.OnceValue(func() map[string]*operator {
	described := map[string]Operator{}
	for line := range strings.Lines(signatures) {
		if !strings.HasPrefix(line, "#") {
			o := parseSignature(line)
			described[o.Name] = o
		}
	}
	table := map[string]*operator{}
	for _, f := range families {
		for op, lower := range f.lowerings {
			name := qualify(f.domain, op)
			o := &operator{Operator: described[name], lower: lower, origin: "onnx." + name}
			o.Family, o.maxInputs, o.maxOutputs = f.title, capacity(o.Inputs), capacity(o.Outputs)
			o.ModelsOnly = o.ModelsOnly || f.title == randomFamily || f.title == retiredFamily || f.title == tabular && !slices.Contains(standAlone, op)
			table[name] = o
		}
	}
	return table
})

// parseSignature reads a line such as "Sum 6 | data_0:T... | sum:T | ".
func parseSignature(line string) Operator {
	columns := strings.Split(line, "|")
	head := strings.Fields(columns[0])
	o := Operator{Name: head[0], Inputs: parseParameters(columns[1]), Outputs: parseParameters(columns[2])}
	o.Since, _ = strconv.Atoi(head[1])
	o.ModelsOnly = strings.Contains(o.Name, "Sequence") && o.Name != "ReverseSequence" || strings.HasPrefix(o.Name, "Optional")
	for _, p := range parseParameters(columns[3]) {
		o.Attributes = append(o.Attributes, Attribute{p.Name, p.Type})
		o.ModelsOnly = o.ModelsOnly || p.Type == "graph"
	}
	return o
}

func parseParameters(column string) (list []Parameter) {
	for _, word := range strings.Fields(column) {
		var p Parameter
		word, p.Optional = strings.CutSuffix(word, "?")
		word, p.Variadic = strings.CutSuffix(word, "...")
		p.Name, p.Type, _ = strings.Cut(word, ":")
		list = append(list, p)
	}
	return list
}

func capacity(list []Parameter) int {
	if len(list) > 0 && list[len(list)-1].Variadic {
		return math.MaxInt
	}
	return len(list)
}

func qualify(domain, op string) string {
	if domain == "" {
		return op
	}
	return domain + "." + op
}

// newestOpsets bounds each domain, since a later version may change what an operator means.
var newestOpsets = opsets{"": newestOpset, microsoftDomain: 1, mlDomain: 5}

func findOperator(domain, op string, opset int) *operator {
	o := operators()[qualify(domain, op)]
	if o == nil || strings.Contains(op, ".") || opset > newestOpsets[domain] || domain == "" && opset < min(o.Since, oldestOpset) {
		return nil
	}
	return o
}

// Operators lists what can be lowered, by name.
func Operators() []Operator {
	var list []Operator
	for _, name := range slices.Sorted(maps.Keys(operators())) {
		list = append(list, operators()[name].Operator)
	}
	return list
}

// Node is one operator applied outside a model.
type Node struct {
	// Op is an Operator's name. It has the meaning of opset 28, with the attributes of later ones too.
	Op string
	// Inputs may hold nil for one that is left out.
	Inputs []*ir.Value
	// Attributes holds bool, int, int64, float64 and string values, slices of
	// those, typed or as []any, and *tensor.Tensor. A dtype may be given by name.
	Attributes map[string]any
	// Outputs says how many are wanted. Zero asks for those that are not optional.
	Outputs int
}

// Lower builds one node, under the builder's Origin. As the builder's methods do,
// it reports an error by ending the enclosing ir.Try or ir.Build.
func Lower(b *ir.Builder, given Node) []*ir.Value {
	o := operators()[given.Op]
	switch {
	case o == nil:
		unsupportedf("the ONNX operator %s is not supported", quote(given.Op))
	case o.ModelsOnly:
		unsupportedf("%s exists only inside a model", o.Name)
	case len(given.Inputs) > o.maxInputs:
		ir.Failf("%s takes at most %d inputs, not %d", o.Name, o.maxInputs, len(given.Inputs))
	case given.Outputs > min(o.maxOutputs, maxListLength):
		ir.Failf("%s cannot give %d outputs", o.Name, given.Outputs)
	}
	n := &call{
		scope:      &scope{tracer: newTracer(context.Background(), b)},
		node:       &node{operator: o, opset: nodeOpset},
		attributes: o.convertAttributes(given.Attributes),
	}
	for _, input := range given.Inputs {
		n.args = append(n.args, value{tensor: input})
	}
	defer b.Hold(func() []*ir.Value { return given.Inputs })()
	err := guard(func() {
		n.node.outputs = slices.Repeat([]name{omitted + 1}, n.outputCount(given.Outputs))
		n.lower()
	})
	if err != nil {
		ir.Fail(err)
	}
	return generate(len(n.node.outputs), func(i int) *ir.Value { return n.results[i].plain(fmt.Sprint("its output ", i)) })
}

func (n *call) outputCount(asked int) int {
	o := n.node.operator
	switch {
	case asked > 0:
		return asked
	case o.Name == "Split" && n.hasAttribute("num_outputs"):
		return min(n.count("num_outputs"), maxListLength)
	case o.Name == "Split":
		return max(len(n.list(1, "split")), 1)
	}
	required := slices.DeleteFunc(slices.Clone(o.Outputs), func(p Parameter) bool { return p.Optional })
	return max(len(required), 1)
}
