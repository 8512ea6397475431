package onnx

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// preparers build, from a node's attributes alone, what its lowering reads in each trace. They run at load, so what they refuse is refused then.
var preparers = map[string]func(*call) any{
	"RegexFullMatch":                    prepareRegexFullMatch,
	"TfIdfVectorizer":                   prepareTfIdfVectorizer,
	"ai.onnx.ml.CategoryMapper":         prepareMappings,
	"ai.onnx.ml.LabelEncoder":           prepareMappings,
	"ai.onnx.ml.OneHotEncoder":          prepareOneHotEncoder,
	"ai.onnx.ml.TreeEnsemble":           prepareTreeEnsemble,
	"ai.onnx.ml.TreeEnsembleClassifier": prepareTreeClassifier,
	"ai.onnx.ml.TreeEnsembleRegressor":  prepareTreeRegressor,
	"com.microsoft.Tokenizer":           prepareTokenizer,
}

// prepared returns what the operator's preparer builds.
func (n *call) prepared() any {
	if n.node.prepared != nil {
		return n.node.prepared
	}
	return preparers[n.node.operator.Name](n)
}

// stringAttributes are those that hold data, and so go into the vocabulary.
var stringAttributes = strings.Fields("cats_strings classes_strings classlabels_strings default_string keys_strings pool_strings values_strings value_string value_strings")

// inspect runs a function that reads only a node's attributes.
func (l *linker) inspect(n *node, read func(*call)) {
	c := &call{scope: &scope{tracer: &tracer{ctx: context.Background(), words: l.words}}, node: n, attributes: n.attributes}
	if err := guard(func() { read(c) }); err != nil {
		ir.Fail(&nodeError{n.String(), err})
	}
	l.tableBytes += c.scope.tableBytes
	maps.DeleteFunc(n.attributes, func(key string, _ *attribute) bool {
		return slices.ContainsFunc(c.spent, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
	})
}

func (l *linker) prepare(n *node) {
	for _, key := range stringAttributes {
		if a := n.attributes[key]; a != nil {
			l.enter(a.texts)
		}
	}
	refers := slices.ContainsFunc(slices.Collect(maps.Values(n.attributes)), func(a *attribute) bool { return a.reference != "" })
	if prepare := preparers[n.operator.Name]; prepare != nil && !refers {
		l.inspect(n, func(c *call) { n.prepared = prepare(c) })
	}
}

// enter returns the positions of strings in the vocabulary, which it adds them to.
func (l *linker) enter(texts []string) []int64 {
	return generate(len(texts), func(i int) int64 { return int64(l.words.of([]byte(texts[i]))) })
}

// describeMap makes the port of a map, or of a sequence of maps, that of the tensor which stands for it:
// a row of values for each map, in the order of the keys that the node beside it lists.
func (l *linker) describeMap(g *graph, info *valueInfo) {
	at := slices.IndexFunc(g.nodes, func(n *node) bool {
		takes := (n.id.op == "DictVectorizer" || n.id.op == "CastMap") && slices.Contains(n.inputs, info.name)
		return n.id.domain == mlDomain && takes
	})
	source := g.producer(info.name, "Identity")
	if at >= 0 {
		source = g.nodes[at]
	} else if source == nil || source.id.op != "ZipMap" {
		return
	}
	l.inspect(source, func(c *call) {
		numbers := c.ints("int64_vocabulary")
		info.labels = slices.Concat(c.classes(), c.texts("string_vocabulary"), generate(len(numbers), func(i int) string { return strconv.Itoa(numbers[i]) }))
		info.kind, info.ranked, info.shape, info.symbols = "", true, tensor.Shape{-1, cmp.Or(len(info.labels), -1)}, nil
		info.element = cmp.Or(info.element, elementOf(tensor.Float32))
	})
}

// describeScores names the columns of an output that is a classifier's scores.
func (l *linker) describeScores(g *graph, info *valueInfo) {
	source := g.producer(info.name, "Identity", "Cast", "Normalizer", "Softmax")
	if source == nil || source.id.domain != mlDomain || !strings.HasSuffix(source.id.op, "Classifier") || len(info.shape) != 2 {
		return
	}
	l.inspect(source, func(c *call) {
		isPairwise := source.id.op == "SVMClassifier" && !c.hasAttribute("prob_a") && len(c.classes()) > 2
		if info.shape[1] == len(c.classes()) && !isPairwise {
			info.labels = c.classes()
		}
	})
}

// producer returns the node that makes a value, or nil. It looks past the given operators, to their first inputs.
func (g *graph) producer(id name, past ...string) *node {
	for _, n := range slices.Backward(g.nodes) {
		if !slices.Contains(n.outputs, id) {
			continue
		}
		if !slices.Contains(past, n.id.op) || len(n.inputs) == 0 {
			return n
		}
		id = n.inputs[0]
	}
	return nil
}

// nameFeatures labels the columns of a model's only input by a JSON list, or by names between commas.
func (m *Model) nameFeatures(listed string) {
	var names []string
	if json.Unmarshal([]byte(listed), &names) != nil {
		names = strings.Split(listed, ",")
	}
	if listed != "" && len(m.Inputs) == 1 && len(m.Inputs[0].Shape) == 2 && m.Inputs[0].Shape[1] == len(names) {
		m.Inputs[0].Labels = names
	}
}
