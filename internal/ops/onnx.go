package ops

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/internal/onnx"
	"github.com/tensord/tensord/tensor"
)

// onnxAttrTypes lacks the types that JSON cannot spell.
var onnxAttrTypes = map[string]AttrType{
	"int": Integer, "ints": Integers, "float": Number, "floats": Numbers, "string": String, "strings": Strings, "tensor": Tensor,
}

// onnxOperators describes each operator that the importer can lower outside a model.
func onnxOperators() (all []*Operator) {
	for _, o := range onnx.Operators() {
		if o.ModelsOnly {
			continue
		}
		op := &Operator{
			Name: "onnx." + o.Name, Summary: "ONNX's " + o.Name + ", as in opset 28 or the first to have it", Example: onnxExample(o),
			lower: func(c *call, given Call) []*ir.Value { return c.lowerNode(o, given) },
		}
		for _, p := range o.Inputs {
			op.Inputs = append(op.Inputs, Input{p.Name, p.Optional, p.Variadic})
		}
		for _, a := range o.Attributes {
			if t, ok := onnxAttrTypes[a.Type]; ok {
				op.Attrs = append(op.Attrs, Attr{Name: a.Name, Type: t})
			}
		}
		for _, p := range o.Outputs {
			op.Outputs = append(op.Outputs, strings.ToLower(p.Name))
		}
		if countRequired(o.Outputs) <= 1 {
			op.Outputs[0] = "result"
		}
		all = append(all, op)
	}
	return all
}

func countRequired(parameters []onnx.Parameter) (count int) {
	for _, p := range parameters {
		if !p.Optional {
			count++
		}
	}
	return count
}

func (c *call) lowerNode(o onnx.Operator, given Call) []*ir.Value {
	node := onnx.Node{Op: o.Name, Inputs: c.nodeInputs(o.Inputs), Attributes: map[string]any{}}
	if given.Outputs > 0 {
		node.Outputs = max(given.Outputs, countRequired(o.Outputs))
	}
	for _, attr := range c.op.Attrs {
		if text := given.Attrs.text(attr.Name); len(text) > 0 {
			node.Attributes[attr.Name] = nodeAttribute(attr, text)
		}
	}
	return onnx.Lower(c.Builder, node)
}

// nodeInputs promotes the operands that share a type variable, and gives literals the dtypes that ONNX fixes.
func (c *call) nodeInputs(parameters []onnx.Parameter) []*ir.Value {
	typeOf := func(i int) string { return parameters[min(i, len(parameters)-1)].Type }
	sharing := map[string][]Operand{}
	for i, o := range c.in {
		sharing[typeOf(i)] = append(sharing[typeOf(i)], o)
	}
	conversions := map[string]Conversion{}
	for name, operands := range sharing {
		conversions[name] = common(operands...)
	}
	var inputs []*ir.Value
	for i, o := range c.in {
		as := conversions[typeOf(i)]
		if fixed, err := tensor.ParseDType(strings.Replace(typeOf(i), "index", "int64", 1)); err == nil {
			as = (Conversion{DType: fixed})
			if o.Value != nil {
				as.DType = o.Value.DType // the importer judges it
			}
		}
		inputs = append(inputs, c.convert(o, as))
	}
	for len(inputs) > 0 && inputs[len(inputs)-1] == nil {
		inputs = inputs[:len(inputs)-1]
	}
	return inputs
}

// nodeAttribute reads an attribute as onnx.Node takes it. An integer may be a bool, or a dtype's name.
func nodeAttribute(attr Attr, text []byte) any {
	var word string
	var words []string
	l, err := tensor.ParseLiteral(text)
	switch {
	case attr.Type == Strings && json.Unmarshal(text, &words) == nil:
		return words
	case slices.Contains([]AttrType{String, Strings, Integer}, attr.Type) && json.Unmarshal(text, &word) == nil:
		return word
	case attr.Type == Tensor && err != nil:
		ir.Failf("the attr %q: %v", attr.Name, err)
	case attr.Type == Tensor:
		return convertAttr(attr.Name, l, Conversion{l.DefaultDType(), true})
	case err != nil || !l.Bare:
	case attr.Type == Integer && isNumber(l), attr.Type == Integers && len(l.Shape) <= 1:
		if l.Kind != tensor.KindFraction {
			return tensor.As[int64](convertAttr(attr.Name, l, Conversion{DType: tensor.Int64}).Data)
		}
	case attr.Type == Number && isNumber(l), attr.Type == Numbers && len(l.Shape) <= 1:
		return tensor.As[float64](convertAttr(attr.Name, l, Conversion{DType: tensor.Float64}).Data)
	}
	attr.refuse(text)
	return nil
}
