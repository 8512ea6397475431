package ir

import (
	"slices"
	"sync"
)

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
	c := newCone(outputs, edge)
	defer c.release()
	// Plans keep graphs, so one takes just two blocks of memory.
	copies, pointers := make([]Value, len(c.values)), make([]*Value, len(c.values)+c.args+len(outputs))
	g := &Graph{Values: take(&pointers, len(copies)), Outputs: take(&pointers, len(outputs))}
	var edges []*Value
	for id, v := range c.values {
		own := &copies[id]
		own.ID, own.Op, own.DType, own.Shape, own.Attr, own.Origin = id, v.Op, v.DType, v.Shape, v.Attr, v.Origin
		if edge(v) {
			own.Op, own.Attr = Input, len(edges)
			edges = append(edges, v)
		} else if len(v.Args) > 0 {
			own.Args = take(&pointers, len(v.Args))
			for i, arg := range v.Args {
				own.Args[i] = &copies[c.place(arg)]
			}
		}
		own.markVariable()
		g.Values[id] = own
	}
	for i, out := range outputs {
		g.Outputs[i] = &copies[c.place(out)]
	}
	return g, edges
}

// take cuts the first n elements off a block of memory.
func take[T any](block *[]T, n int) []T {
	first := (*block)[:n:n]
	*block = (*block)[n:]
	return first
}

// cone is some values and their ancestors. Finding it takes no time for the rest of their graph.
type cone struct {
	values []*Value // by rising ID
	args   int      // of all values but those at which the search stopped
	// places holds, by ID, one more than the index in values. It is all zeros in the pool.
	places []int32
	text   []byte
}

var cones = sync.Pool{New: func() any { return new(cone) }}

// newCone does not look behind a value at which stop, which may be nil, holds. The caller releases the cone.
func newCone(roots []*Value, stop func(*Value) bool) *cone {
	c, highest := cones.Get().(*cone), 0
	reach := func(v *Value) {
		if v.ID >= len(c.places) {
			c.places = append(c.places, make([]int32, v.ID+1-len(c.places))...)
		}
		if c.places[v.ID] == 0 {
			c.values = append(c.values, v)
			c.places[v.ID], highest = int32(len(c.values)), max(highest, v.ID)
		}
	}
	for _, root := range roots {
		reach(root)
	}
	for visited := 0; visited < len(c.values); { // the list grows meanwhile
		v := c.values[visited]
		visited++
		if stop == nil || !stop(v) {
			c.args += len(v.Args)
			for _, arg := range v.Args {
				reach(arg)
			}
		}
	}
	if found := c.values; len(found) > 16 && highest < 16*len(found) { // most of a graph, which its IDs sort faster
		c.values = make([]*Value, 0, len(found))
		for _, place := range c.places[:highest+1] {
			if place > 0 {
				c.values = append(c.values, found[place-1])
			}
		}
	} else {
		slices.Reverse(found) // nearly in order now
		slices.SortFunc(found, func(x, y *Value) int { return x.ID - y.ID })
	}
	for i, v := range c.values {
		c.places[v.ID] = int32(i + 1)
	}
	return c
}

func (c *cone) place(v *Value) int { return int(c.places[v.ID]) - 1 }

func (c *cone) release() {
	for _, v := range c.values {
		c.places[v.ID] = 0
	}
	clear(c.values)
	c.values, c.args = c.values[:0], 0
	cones.Put(c)
}
