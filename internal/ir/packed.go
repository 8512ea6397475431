package ir

import (
	"encoding/binary"
	"slices"
	"weak"

	"github.com/tensord/tensord/tensor"
)

// Packed is a graph in a fraction of its memory, for a cache that seldom needs more of it than its outputs.
type Packed struct {
	// Outputs has only their dtypes and shapes.
	Outputs []*Value

	count int
	// code holds varints: each value's primitive, dtype, shape, arguments, attribute and origin, and then the outputs.
	code    []byte
	attrs   []any // but for layouts, which are in the code
	origins []Origin
	// whole saves the first compilation from unpacking.
	whole weak.Pointer[Graph]
}

// Pack returns the packed form of a graph.
func Pack(g *Graph) *Packed {
	p := &Packed{count: len(g.Values), whole: weak.Make(g)}
	code := make([]byte, 0, 24*len(g.Values))
	put := func(n int) { code = binary.AppendVarint(code, int64(n)) }
	putIDs := func(values []*Value) {
		put(len(values))
		for _, v := range values {
			put(v.ID)
		}
	}
	for _, v := range g.Values {
		put(int(v.Op))
		put(int(v.DType))
		code = appendInts(code, v.Shape)
		putIDs(v.Args)
		if l, isView := v.Attr.(Layout); isView {
			code = appendInts(code, l.Strides)
			put(l.Offset)
		} else {
			put(listed(&p.attrs, v.Attr, v.Attr == nil))
		}
		put(listed(&p.origins, v.Origin, len(p.origins) > 0 && p.origins[len(p.origins)-1] == v.Origin))
	}
	putIDs(g.Outputs)
	for _, out := range g.Outputs {
		p.Outputs = append(p.Outputs, &Value{DType: out.DType, Shape: out.Shape})
	}
	p.code, p.attrs, p.origins = slices.Clone(code), slices.Clone(p.attrs), slices.Clone(p.origins)
	return p
}

// listed appends an item unless it is implied, and returns the number of items that it has appended.
func listed[T any](list *[]T, item T, implied bool) int {
	if implied {
		return 0
	}
	*list = append(*list, item)
	return 1
}

// Len returns the number of values.
func (p *Packed) Len() int { return p.count }

// Attrs returns the values' attributes, without views' layouts.
func (p *Packed) Attrs() []any { return p.attrs }

// Unpack returns the graph.
func (p *Packed) Unpack() *Graph {
	if g := p.whole.Value(); g != nil {
		return g
	}
	g, r, attrs, origins := &Graph{}, reader(p.code), p.attrs, p.origins
	values := func() (list []*Value) {
		for range r.int() {
			list = append(list, g.Values[r.int()])
		}
		return list
	}
	var origin Origin
	for id := range p.count {
		v := &Value{ID: id, Op: Op(r.int()), DType: tensor.DType(r.int()), Shape: r.ints(), Args: values()}
		if v.Op == View {
			v.Attr = Layout{r.ints(), r.int()}
		} else if r.int() > 0 {
			v.Attr = take(&attrs, 1)[0]
		}
		if r.int() > 0 {
			origin = take(&origins, 1)[0]
		}
		v.Origin = origin
		v.markVariable()
		g.Values = append(g.Values, v)
	}
	g.Outputs = values()
	return g
}

// reader is the rest of a Packed's code.
type reader []byte

func (r *reader) int() int {
	n, size := binary.Varint(*r)
	*r = (*r)[size:]
	return int(n)
}

func (r *reader) ints() []int {
	list := make([]int, r.int())
	for i := range list {
		list[i] = r.int()
	}
	return list
}
