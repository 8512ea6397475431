package ops

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// Attrs holds each attribute's JSON. A null is the same as no entry.
type Attrs map[string][]byte

func (a Attrs) text(name string) []byte {
	if text := bytes.TrimSpace(a[name]); string(text) != "null" {
		return text
	}
	return nil
}

// Attr describes an attribute.
type Attr struct {
	Name     string
	Type     AttrType
	Required bool
	// Default is JSON, or empty where leaving the attribute out has a meaning of its own.
	Default string
}

// AttrType is the kind of JSON that an attribute takes.
type AttrType string

// The types of attributes.
const (
	Integer  AttrType = "integer"
	Integers AttrType = "integers" // a list, or one number for a list of one
	Number   AttrType = "number"
	Boolean  AttrType = "boolean"
	String   AttrType = "string"
	DType    AttrType = "dtype"

	// Only ONNX's operators have these.
	Numbers AttrType = "numbers"
	Strings AttrType = "strings"
	Tensor  AttrType = "tensor"
)

var expectations = map[AttrType]string{
	Integer: "a whole number", Integers: "a whole number or a list of them", Number: "a number",
	Boolean: "true or false", String: "a string", DType: `a dtype's name, such as "float32"`,
	Numbers: "a list of numbers", Strings: "a list of strings",
}

func (a Attr) refuse(text []byte) {
	ir.Failf("the attr %q must be %s, not %.60q", a.Name, expectations[a.Type], text)
}

// maxList bounds a list of axes or sizes. It is far above any rank.
const maxList = 64

func required(name string, t AttrType) Attr { return Attr{Name: name, Type: t, Required: true} }

func optional(name string, t AttrType, otherwise string) Attr {
	return Attr{Name: name, Type: t, Default: otherwise}
}

// attrValue has the field that its attribute's type calls for.
type attrValue struct {
	ints   []int
	number *tensor.Literal
	flag   bool
	text   string
	dtype  tensor.DType
}

func (op *Operator) checkAttrNames(given Attrs) {
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if !slices.ContainsFunc(op.Attrs, func(attr Attr) bool { return attr.Name == name }) {
			ir.Failf("unknown attr %.60q; it takes %s", name, op.describeAttrs())
		}
	}
}

// withAttrs makes an operator's function of one that finds its attributes in the call.
func withAttrs(lower func(*call) []*ir.Value) func(*call, Call) []*ir.Value {
	return func(c *call, given Call) []*ir.Value {
		c.bindAttrs(given.Attrs)
		return lower(c)
	}
}

func (c *call) bindAttrs(given Attrs) {
	c.attrs = map[string]attrValue{}
	for _, attr := range c.op.Attrs {
		text := given.text(attr.Name)
		if len(text) == 0 {
			text = []byte(attr.Default)
		}
		if len(text) == 0 {
			if attr.Required {
				ir.Failf("the attr %q is missing; it is %s", attr.Name, expectations[attr.Type])
			}
			continue
		}
		value, ok := parseAttr(attr.Type, text)
		if !ok {
			attr.refuse(text)
		}
		c.attrs[attr.Name] = value
	}
}

func (op *Operator) describeAttrs() string {
	if len(op.Attrs) == 0 {
		return "none"
	}
	names := make([]string, len(op.Attrs))
	for i, attr := range op.Attrs {
		names[i] = attr.Name
	}
	return strings.Join(names, ", ")
}

func parseAttr(t AttrType, text []byte) (value attrValue, ok bool) {
	var err error
	switch t {
	case Boolean:
		err = json.Unmarshal(text, &value.flag)
	case String:
		err = json.Unmarshal(text, &value.text)
	case DType:
		if err = json.Unmarshal(text, &value.text); err == nil {
			value.dtype, err = tensor.ParseDType(value.text)
			if err != nil {
				ir.Failf("%v", err)
			}
			if value.dtype == tensor.String {
				ir.Failf("strings are not computed, so the dtype must be another")
			}
		}
	case Number:
		value.number, err = tensor.ParseLiteral(text)
		return value, err == nil && isNumber(value.number) && value.number.Kind != tensor.KindString
	default:
		value.ints, ok = parseInts(text, t == Integers)
		return value, ok
	}
	return value, err == nil
}

func parseInts(text []byte, mayBeList bool) ([]int, bool) {
	l, err := tensor.ParseLiteral(text)
	if err != nil || !l.Bare || l.Kind != tensor.KindInteger || !isNumber(l) && (!mayBeList || len(l.Shape) > 1) {
		return nil, false
	}
	if l.Shape.Elements() > maxList {
		ir.Failf("a list among the attrs has %d entries, and the limit is %d", l.Shape.Elements(), maxList)
	}
	t, err := l.As(tensor.Int64)
	if err != nil {
		return nil, false
	}
	ints := make([]int, t.Len())
	for i := range ints {
		ints[i] = int(t.Int(i))
	}
	return ints, true
}

func (c *call) has(name string) bool {
	_, given := c.attrs[name]
	return given
}

func (c *call) integer(name string) int { return c.attrs[name].ints[0] }

// numberAs returns a Number attribute as a rank-0 tensor.
func (c *call) numberAs(name string, as Conversion) *tensor.Tensor {
	return convertAttr(name, c.attrs[name].number, as)
}

func convertAttr(name string, l *tensor.Literal, as Conversion) *tensor.Tensor {
	t, err := as.Apply(l)
	if err != nil {
		ir.Failf("the attr %q: %v", name, err)
	}
	return t
}

func (c *call) float(name string) float64 {
	return c.numberAs(name, Conversion{DType: tensor.Float64}).Float(0)
}

// dtypeOr returns the dtype attribute, if it was given.
func (c *call) dtypeOr(otherwise tensor.DType) tensor.DType {
	if c.has("dtype") {
		return c.attrs["dtype"].dtype
	}
	return otherwise
}

// axisOf returns the axis attribute, counted from the front of x.
func (c *call) axisOf(x *ir.Value) int { return ir.Axis(c.integer("axis"), x.Rank()) }
