package onnx

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// A graph holds a string as its int64 position in the model's vocabulary, which a run extends by
// the strings that it meets. So equal strings have equal positions, and only new ones take the host.

const (
	stringElement elementType = 8
	// unusedString is what encoders give for an unknown key, unless they name another.
	unusedString = "_Unused"
)

// stringMovers give their strings to their first output, or to all.
var stringMovers = strings.Fields(`Compress Concat Expand Flatten Gather GatherElements GatherND Identity Reshape ScatterElements
	ScatterND Slice Split Squeeze Tile Transpose Unsqueeze Where ai.onnx.ml.ArrayFeatureExtractor`)

// stringReaders know what to do with strings, or pass them to graphs that do.
var stringReaders = strings.Fields(`Cast Equal If Loop RegexFullMatch Shape Size StringConcat StringNormalizer StringSplit TfIdfVectorizer
	ai.onnx.ml.CategoryMapper ai.onnx.ml.LabelEncoder ai.onnx.ml.OneHotEncoder com.microsoft.Tokenizer`)

// followStrings marks the results of a node that has moved strings.
func (n *call) followStrings() {
	if !slices.ContainsFunc(n.args, func(arg value) bool { return arg.isText }) {
		return
	}
	switch name := n.node.operator.Name; {
	case slices.Contains(stringMovers, name):
		for i := range n.results {
			n.results[i].isText = true
		}
	case !slices.Contains(stringReaders, name):
		unsupportedf("it does not take strings")
	}
}

// positionsOf returns those of strings that an attribute holds. Linking has entered them all.
func (n *call) positionsOf(texts []string) *tensor.Tensor {
	if n.scope.words == nil && len(texts) > 0 {
		unsupportedf("it takes strings only inside a model")
	}
	return tensor.Of(tensor.Shape{len(texts)}, generate(len(texts), func(i int) int64 {
		at, known := n.scope.words.ids[texts[i]]
		if !known {
			unsupportedf("its strings come from the attributes of a function")
		}
		return int64(at)
	})...)
}

func (n *call) stringVector(texts []string) value {
	return value{tensor: n.scope.b.Const(n.positionsOf(texts)), isText: true}
}

// onHost sets the node's outputs to what f makes of some tensors of strings.
func (n *call) onHost(f ir.StringFunc, operands ...*ir.Value) *ir.Value {
	if slices.ContainsFunc(n.args, func(arg value) bool { return !arg.isText }) {
		ir.Failf("it takes strings")
	}
	for i, made := range n.scope.b.OnHost(f, operands...) {
		if i < len(n.results) {
			n.results[i] = value{tensor: made.Value, isText: made.IsText}
		}
	}
	return nil
}

// lowerCastOfStrings is Cast from or to strings.
func lowerCastOfStrings(n *call) *ir.Value {
	if !n.arg(0).isText {
		unsupportedf("a cast of numbers to strings is not supported")
	}
	if elementType(n.int("to", 0)) == stringElement {
		n.results[0] = n.arg(0)
		return nil
	}
	dtype := n.dtype("to", 0)
	return n.onHost(func(operands []*tensor.Tensor, _ func(int) error) ([]*tensor.Tensor, error) {
		numbers := tensor.New(dtype, operands[0].Shape)
		for i, text := range operands[0].Strings() {
			whole, err := strconv.ParseInt(text, 10, 64)
			if err == nil && dtype.IsInteger() {
				numbers.SetBits(i, uint64(whole))
				continue
			}
			number, err := strconv.ParseFloat(text, 64)
			if err != nil {
				return nil, invalidf("%s is cast to %v, but is no number", quote(text), dtype)
			}
			numbers.SetFloat(i, number)
		}
		return []*tensor.Tensor{numbers}, nil
	}, n.in(0))
}

func lowerStringConcat(b *ir.Builder, n *call) *ir.Value {
	shape := ir.BroadcastShapes(n.in(0).Shape, n.in(1).Shape)
	return n.onHost(func(operands []*tensor.Tensor, _ func(int) error) ([]*tensor.Tensor, error) {
		joined := operands[0].Strings()
		for i, tail := range operands[1].Strings() {
			joined[i] += tail
		}
		return []*tensor.Tensor{tensor.FromStrings(shape, joined...)}, nil
	}, b.Broadcast(n.in(0), shape), b.Broadcast(n.in(1), shape))
}

// compilePattern takes RE2's syntax, as ONNX does.
func compilePattern(pattern string) *regexp.Regexp {
	compiled, err := regexp.Compile(pattern)
	if err != nil {
		ir.Failf("its pattern %s is no regular expression of RE2", quote(pattern))
	}
	compiled.Longest()
	return compiled
}

func prepareRegexFullMatch(n *call) any { return compilePattern(n.text("pattern", "")) }

func lowerRegexFullMatch(_ *ir.Builder, n *call) *ir.Value {
	pattern := n.prepared().(*regexp.Regexp)
	return n.onHost(func(operands []*tensor.Tensor, _ func(int) error) ([]*tensor.Tensor, error) {
		texts := operands[0].Strings()
		return []*tensor.Tensor{tensor.Of(operands[0].Shape, generate(len(texts), func(i int) bool {
			return slices.Equal(pattern.FindStringIndex(texts[i]), []int{0, len(texts[i])})
		})...)}, nil
	}, n.in(0))
}

func lowerStringNormalizer(_ *ir.Builder, n *call) *ir.Value {
	x, asIs := n.ranked(0, 1, 2), func(text string) string { return text }
	change := map[string]func(string) string{"NONE": asIs, "LOWER": strings.ToLower, "UPPER": strings.ToUpper}[n.choice("case_change_action", "NONE", "LOWER", "UPPER")]
	fold, stops := strings.ToLower, map[string]bool{}
	if n.flag("is_case_sensitive") {
		fold = asIs
	}
	for _, word := range n.texts("stopwords") {
		stops[fold(word)] = true
	}
	if x.Rank() == 2 && x.Shape[0] != 1 {
		ir.Failf("it takes a vector or one row, not the shape %v", x.Shape)
	}
	return n.onHost(func(operands []*tensor.Tensor, _ func(int) error) ([]*tensor.Tensor, error) {
		var kept []string
		for _, text := range operands[0].Strings() {
			if !stops[fold(text)] {
				kept = append(kept, change(text))
			}
		}
		if kept == nil {
			kept = []string{""}
		}
		shape := operands[0].Shape
		return []*tensor.Tensor{tensor.FromStrings(resized(shape, len(shape)-1, len(kept)), kept...)}, nil
	}, x)
}

// splitting returns the host's work of cutting each string in pieces, which lie along a new last axis. Its second result counts them.
func splitting(cut func(string) []string, padding string) ir.StringFunc {
	const bytesPerPiece = 24
	return func(operands []*tensor.Tensor, reserve func(int) error) ([]*tensor.Tensor, error) {
		x, width := operands[0], 0
		if err := reserve(bytesPerPiece * len(x.Data)); err != nil {
			return nil, err
		}
		var rows [][]string
		for _, text := range x.Strings() {
			rows = append(rows, cut(text))
			width = max(width, len(rows[len(rows)-1]))
		}
		if err := reserve(len(rows) * width * (bytesPerPiece + len(padding))); err != nil {
			return nil, err
		}
		var pieces []string
		for _, row := range rows {
			pieces = append(append(pieces, row...), slices.Repeat([]string{padding}, width-len(row))...)
		}
		counts := generate(len(rows), func(i int) int64 { return int64(len(rows[i])) })
		return []*tensor.Tensor{tensor.FromStrings(append(slices.Clone(x.Shape), width), pieces...), tensor.Of(x.Shape, counts...)}, nil
	}
}

func lowerStringSplit(_ *ir.Builder, n *call) *ir.Value {
	delimiter, most := n.text("delimiter", ""), n.int("maxsplit", -1)
	return n.onHost(splitting(func(text string) (pieces []string) {
		if delimiter != "" && most < 0 {
			return strings.Split(text, delimiter)
		} else if delimiter != "" {
			return strings.SplitN(text, delimiter, min(most, len(text))+1)
		}
		for text = strings.TrimSpace(text); text != ""; text = strings.TrimSpace(text) {
			end := strings.IndexFunc(text, unicode.IsSpace)
			if end < 0 || len(pieces) == most {
				end = len(text)
			}
			pieces, text = append(pieces, text[:end]), text[end:]
		}
		return pieces
	}, ""), n.in(0))
}

// prepareTokenizer returns the function that cuts a text at its separators, or finds its tokenexp.
func prepareTokenizer(n *call) any {
	least, marks, separators := n.int("mincharnum", 1), n.flag("mark"), n.texts("separators")
	cut := func(text string) []string { return strings.Split(text, "") }
	if expression := n.text("tokenexp", ""); expression != "" {
		token := compilePattern(expression)
		cut = func(text string) []string { return token.FindAllString(text, -1) }
	} else if !slices.Equal(separators, []string{""}) {
		patterns := generate(len(separators), func(i int) *regexp.Regexp { return compilePattern(separators[i]) })
		cut = func(text string) []string {
			pieces := []string{text}
			for _, pattern := range patterns {
				pieces = slices.Concat(generate(len(pieces), func(i int) []string { return pattern.Split(pieces[i], -1) })...)
			}
			return pieces
		}
	}
	return splitting(func(text string) []string {
		tokens := slices.DeleteFunc(cut(text), func(token string) bool { return utf8.RuneCountInString(token) < max(least, 1) })
		if marks {
			return slices.Concat([]string{"\x02"}, tokens, []string{"\x03"})
		}
		return tokens
	}, n.text("pad_value", ""))
}

func lowerTokenizer(_ *ir.Builder, n *call) *ir.Value {
	return n.onHost(n.prepared().(ir.StringFunc), n.in(0))
}
