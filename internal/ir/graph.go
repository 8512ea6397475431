// Package ir is the graph that every operator, chain and model is lowered to.
//
// A graph is specialised to its inputs' dtypes and shapes, so every size is a
// plain number. A Builder infers shapes, shares equal subexpressions and folds
// shape arithmetic as it goes. The only control flow is a Loop of a known count:
// a lowering that needs a computed value to go on asks for it with Builder.Need,
// a graph break, which divides the work into graphs that run one after another.
package ir

import (
	"fmt"
	"strings"

	"github.com/tensord/tensord/tensor"
)

// Value is one primitive and the tensor that it yields.
type Value struct {
	// ID rises from arguments to their users. In a Graph it is the index in Values.
	ID    int
	Op    Op
	DType tensor.DType
	Shape tensor.Shape
	Args  []*Value
	// Attr has the type that Op's comment names.
	Attr   any
	Origin Origin

	variable bool           // depends on an input or a host call
	nesting  uint8          // of the innermost loop, in tracing, whose rounds it differs between
	known    *tensor.Tensor // what Builder.Known found
}

// Origin is the operator of a request or a model that a value was lowered from.
// Both fields are users' text.
type Origin struct {
	Op   string // such as "topk" or "onnx.Conv"
	Name string
}

// Rank returns the number of axes.
func (v *Value) Rank() int { return len(v.Shape) }

// Elements returns the number of elements.
func (v *Value) Elements() int { return v.Shape.Elements() }

// Bytes returns the size of the tensor.
func (v *Value) Bytes() int { return v.Shape.Bytes(v.DType) }

// IsConstant reports whether no input reaches v, nor a HostCall, which runs anew each time even on constants.
func (v *Value) IsConstant() bool { return !v.variable }

// IsReshape reports whether v is a view of all its argument's elements in their order.
func (v *Value) IsReshape() bool {
	return v.Op == View && v.Elements() == v.Args[0].Elements() && v.Attr.(Layout).IsDense(v.Shape)
}

// Source returns the value that v is a view of, and where in it v's elements
// are. A value that is no view is its own source.
func (v *Value) Source() (*Value, Layout) {
	if v.Op == View {
		return v.Args[0], v.Attr.(Layout)
	}
	return v, Dense(v.Shape)
}

// Splat returns the constant that every element of v is a copy of, or nil.
func (v *Value) Splat() *tensor.Tensor {
	if v.Op == View {
		v = v.Args[0]
	}
	if v.Op != Const || v.Elements() != 1 {
		return nil
	}
	return v.Attr.(*Constant).Tensor
}

func (v *Value) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "v%d %v%v = %v", v.ID, v.DType, v.Shape, v.Op)
	for _, arg := range v.Args {
		fmt.Fprintf(&text, " v%d", arg.ID)
	}
	if v.Attr != nil {
		fmt.Fprintf(&text, " %v", v.Attr)
	}
	return text.String()
}

// Graph is a finished computation. It never changes, and holds nothing that its outputs do not need.
type Graph struct {
	Values  []*Value // arguments before their users
	Outputs []*Value
}

// Users lists, by ID, the values that take each value as an argument, once for each such argument.
func (g *Graph) Users() [][]*Value {
	users, counts, total := make([][]*Value, len(g.Values)), make([]int, len(g.Values)), 0
	for _, v := range g.Values {
		for _, arg := range v.Args {
			counts[arg.ID]++
		}
		total += len(v.Args)
	}
	block := make([]*Value, total)
	for id, count := range counts {
		users[id] = take(&block, count)[:0]
	}
	for _, v := range g.Values {
		for _, arg := range v.Args {
			users[arg.ID] = append(users[arg.ID], v)
		}
	}
	return users
}

func (g *Graph) String() string {
	var text strings.Builder
	for _, v := range g.Values {
		fmt.Fprintln(&text, v)
	}
	text.WriteString("return")
	for _, out := range g.Outputs {
		fmt.Fprintf(&text, " v%d", out.ID)
	}
	return text.String()
}

func (v *Value) markVariable() {
	v.variable = v.Op == Input || v.Op == HostCall
	for _, arg := range v.Args {
		v.variable, v.nesting = v.variable || arg.variable, max(v.nesting, arg.nesting)
	}
}
