// Package ops lowers the API's operators onto the graph. An operator is a
// function and a row in its family's table.
//
// Operators do what NumPy's do, and dtypes promote as in PyTorch.
package ops

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/agnivade/levenshtein"

	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// ErrUnknown means that no operator has a name.
var ErrUnknown = errors.New("unknown operator")

// Operator describes one operator. It must not be changed.
type Operator struct {
	Name, Summary string
	Inputs        []Input
	Attrs         []Attr
	Outputs       []string
	// Example is the JSON body of a request that runs it. Some of ONNX's operators have none.
	Example string

	lower func(*call, Call) []*ir.Value
}

// Input describes an operand. A Variadic one is the last, and stands for one or more.
type Input struct {
	Name               string
	Optional, Variadic bool
}

var catalogue = sync.OnceValue(func() []*Operator {
	all := slices.Concat(arithmetic, comparisons, selections, functions, reductions, rowOperators, products, movements, indexers, makers, onnxOperators())
	slices.SortFunc(all, func(x, y *Operator) int { return strings.Compare(x.Name, y.Name) })
	return all
})

// All returns every operator, by name.
func All() []*Operator { return slices.Clone(catalogue()) }

// Find returns the operator of a name, or an ErrUnknown.
func Find(name string) (*Operator, error) {
	all := catalogue()
	at, found := slices.BinarySearchFunc(all, name, func(op *Operator, name string) int { return strings.Compare(op.Name, name) })
	if !found {
		return nil, fmt.Errorf("%w %.60q; %sGET /v1/ops lists the operators", ErrUnknown, name, nearMatch(name))
	}
	return all[at], nil
}

// nearMatch suggests the operator that a misspelt name most likely means, if one is close.
func nearMatch(name string) string {
	const longestName = 60
	name = strings.ToLower(name[:min(len(name), longestName)])
	distance := func(op *Operator) int { return levenshtein.ComputeDistance(name, op.Name) }
	nearest := slices.MinFunc(catalogue(), func(x, y *Operator) int { return distance(x) - distance(y) })
	if distance(nearest) > len(name)/3 {
		return ""
	}
	return fmt.Sprintf("did you mean %q? ", nearest.Name)
}

// Operand is a value, or a literal that has not entered the graph. With
// neither, it is an optional operand that was left out.
type Operand struct {
	Value   *ir.Value
	Literal *tensor.Literal
}

// Call is one use of an operator.
type Call struct {
	Op       string
	Operands []Operand
	Attrs    Attrs
	// Outputs is the number of outputs wanted, for operators where it varies. Zero is the usual number.
	Outputs int
	// Enter returns the value of a literal once its dtype is settled, and may end
	// the lowering with ir.Fail. Bare numbers skip it and become constants, as
	// all literals do if it is nil. Of those that pass through it, the graph
	// depends on the exported fields alone.
	Enter func(l *tensor.Literal, as Conversion) *ir.Value
}

// Conversion says how a literal becomes a tensor.
type Conversion struct {
	DType tensor.DType
	// Exact is set where no operand asked for the dtype, so that a whole number must not be rounded.
	Exact bool
}

// Apply converts l.
func (c Conversion) Apply(l *tensor.Literal) (*tensor.Tensor, error) {
	if c.Exact {
		return l.Exact(c.DType)
	}
	return l.As(c.DType)
}

// Lower returns a call's outputs, and sets the Op of the builder's Origin. An
// error is ErrUnknown, ir.ErrInvalid, ir.ErrIndex, or comes from Enter or the
// builder's Resolver.
func Lower(b *ir.Builder, request Call) (outputs []*ir.Value, err error) {
	op, err := Find(request.Op)
	if err != nil {
		return nil, err
	}
	b.Origin.Op = op.Name
	err = ir.Try(func() {
		c := &call{Builder: b, op: op, enter: request.Enter}
		c.bindOperands(request.Operands)
		op.checkAttrNames(request.Attrs)
		outputs = op.lower(c, request)
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", op.Name, err)
	}
	return outputs, nil
}

// call is what an operator's function works with.
type call struct {
	*ir.Builder
	op *Operator
	// in has an entry for each input, given or not. Its literals are all bare.
	in    []Operand
	attrs map[string]attrValue
	enter func(*tensor.Literal, Conversion) *ir.Value
}

func (c *call) bindOperands(given []Operand) {
	inputs := c.op.Inputs
	variadic := len(inputs) > 0 && inputs[len(inputs)-1].Variadic
	if len(given) > len(inputs) && !variadic {
		ir.Failf("it takes %s, but got %d", c.op.describeInputs(), len(given))
	}
	c.in = make([]Operand, max(len(given), len(inputs)))
	copy(c.in, given)
	for i, operand := range c.in {
		input := inputs[min(i, len(inputs)-1)]
		if operand.absent() && !input.Optional {
			ir.Failf("it takes %s, but input %d is missing", c.op.describeInputs(), i)
		}
		if l := operand.Literal; l != nil && !l.Bare {
			c.in[i] = Operand{Value: c.literal(l, Conversion{l.DefaultDType(), true})}
		}
	}
}

func (op *Operator) describeInputs() string {
	if len(op.Inputs) == 0 {
		return "no inputs"
	}
	names := make([]string, len(op.Inputs))
	for i, input := range op.Inputs {
		switch names[i] = input.Name; {
		case input.Variadic:
			names[i] += "..."
		case input.Optional:
			names[i] += "?"
		}
	}
	return "the inputs (" + strings.Join(names, ", ") + ")"
}

// row describes an operator with one output. Its inputs are spelled "x, optional?, variadic...".
func row(name, inputs, summary, example string, lower func(*call) *ir.Value, attrs ...Attr) *Operator {
	return &Operator{
		Name: name, Summary: summary, Inputs: parseInputs(inputs), Attrs: attrs, Outputs: []string{"result"},
		Example: "{" + example + "}",
		lower:   withAttrs(func(c *call) []*ir.Value { return []*ir.Value{lower(c)} }),
	}
}

func parseInputs(text string) []Input {
	var inputs []Input
	for word := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		var input Input
		word, input.Optional = strings.CutSuffix(word, "?")
		input.Name, input.Variadic = strings.CutSuffix(word, "...")
		inputs = append(inputs, input)
	}
	return inputs
}
