// Package ir is the graph that every operator, chain and model is lowered to.
//
// A graph is specialised to its inputs' dtypes and shapes, so every size is a
// plain number. A Builder infers shapes, shares equal subexpressions and folds
// shape arithmetic as it goes. The only control flow is a Loop of a known count:
// a lowering that needs a computed value to go on asks for it with Builder.Need,
// a graph break, which divides the work into graphs that run one after another.
package ir

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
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

	variable bool           // depends on an input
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

// IsConstant reports whether no input reaches v.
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

// appendKey appends all that tells v from another value with the same arguments.
func (v *Value) appendKey(key []byte) []byte {
	key = appendInts(append(key, byte(v.Op), byte(v.DType), byte(len(v.Args))), v.Shape)
	switch attr := v.Attr.(type) {
	case nil:
		return key
	case int:
		return binary.AppendVarint(key, int64(attr))
	case Layout:
		return binary.AppendVarint(appendInts(key, attr.Strides), int64(attr.Offset))
	case *Constant:
		return append(key, attr.key[:]...)
	case *LoopAttr:
		return append(key, attr.key[:]...)
	case *Graph:
		inner := attr.Key()
		return append(key, inner[:]...)
	default:
		return fmt.Appendf(key, "%#v;", attr)
	}
}

func appendInts(key []byte, values []int) []byte {
	key = binary.AppendUvarint(key, uint64(len(values)))
	for _, n := range values {
		key = binary.AppendVarint(key, int64(n))
	}
	return key
}

// Graph is a finished computation. It never changes, and holds nothing that its outputs do not need.
type Graph struct {
	Values  []*Value // arguments before their users
	Outputs []*Value
}

// Key is a digest of a computation.
type Key [sha256.Size]byte

// Key is equal for graphs that compute the same from the same weights. Origins are not part of it.
func (g *Graph) Key() Key {
	var text []byte
	for _, v := range g.Values {
		text = v.appendKey(text)
		for _, arg := range v.Args {
			text = binary.AppendUvarint(text, uint64(arg.ID))
		}
	}
	for _, out := range g.Outputs {
		text = binary.AppendUvarint(text, uint64(out.ID))
	}
	return sha256.Sum256(text)
}

// Users lists, by ID, the values that take each value as an argument, once for each such argument.
func (g *Graph) Users() [][]*Value {
	users := make([][]*Value, len(g.Values))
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

// Extract copies what the outputs need into a graph of its own. The outputs
// come from one Builder or one Graph.
func Extract(outputs ...*Value) *Graph {
	g, _ := ExtractUpTo(func(*Value) bool { return false }, outputs...)
	return g
}

// ExtractUpTo is Extract, but the arguments for which isEdge holds become the
// graph's inputs. It returns them in the order of their input numbers.
func ExtractUpTo(isEdge func(*Value) bool, outputs ...*Value) (*Graph, []*Value) {
	edge := func(v *Value) bool { return isEdge(v) && !slices.Contains(outputs, v) }
	needed := cone(outputs, edge)
	g := &Graph{Values: make([]*Value, len(needed))}
	copies := make(map[*Value]*Value, len(needed))
	var edges []*Value
	for id, v := range needed {
		c := &Value{ID: id, Op: v.Op, DType: v.DType, Shape: v.Shape, Attr: v.Attr, Origin: v.Origin}
		if edge(v) {
			c.Op, c.Attr = Input, len(edges)
			edges = append(edges, v)
		} else {
			for _, arg := range v.Args {
				c.Args = append(c.Args, copies[arg])
			}
		}
		c.markVariable()
		g.Values[id], copies[v] = c, c
	}
	for _, out := range outputs {
		g.Outputs = append(g.Outputs, copies[out])
	}
	return g, edges
}

func (v *Value) markVariable() {
	v.variable = v.Op == Input
	for _, arg := range v.Args {
		v.variable, v.nesting = v.variable || arg.variable, max(v.nesting, arg.nesting)
	}
}

// cone returns the roots and their ancestors by rising ID. It does not look behind a value at which stop holds.
func cone(roots []*Value, stop func(*Value) bool) []*Value {
	seen := map[*Value]bool{}
	var found []*Value
	for pending := slices.Clone(roots); len(pending) > 0; {
		v := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if seen[v] {
			continue
		}
		seen[v] = true
		found = append(found, v)
		if !stop(v) {
			pending = append(pending, v.Args...)
		}
	}
	slices.SortFunc(found, func(x, y *Value) int { return x.ID - y.ID })
	return found
}

// Rule returns what replaces old in a rewritten graph, or nil to keep it. now
// maps any earlier value of the old graph to its replacement.
type Rule func(b *Builder, old *Value, now func(*Value) *Value) *Value

// Rewrite builds g anew, value by value, through a rule. Like all building, it
// folds, shares and drops what it can.
func Rewrite(g *Graph, rule Rule) (*Graph, error) {
	return Build(func(b *Builder) []*Value {
		b.shared = make(map[string]*Value, len(g.Values))
		replaced := make([]*Value, len(g.Values))
		now := func(old *Value) *Value { return replaced[old.ID] }
		for _, old := range g.Values {
			b.Origin = old.Origin
			v := rule(b, old, now)
			if v == nil {
				v = b.Like(old, Map(old.Args, now)...)
			}
			if v.DType != old.DType || !v.Shape.Equal(old.Shape) {
				Failf("a rewrite replaced %v with %v", old, v)
			}
			replaced[old.ID] = v
		}
		return Map(g.Outputs, now)
	})
}

// Map returns f of each value.
func Map(values []*Value, f func(*Value) *Value) []*Value {
	mapped := make([]*Value, len(values))
	for i, v := range values {
		mapped[i] = f(v)
	}
	return mapped
}
