package ir

import "slices"

// Rule returns what replaces old in a rewritten graph, or nil to keep it. now
// maps any earlier value of the old graph to its replacement.
type Rule func(b *Builder, old *Value, now func(*Value) *Value) *Value

// Rewrite builds g anew, value by value, through a rule. Like all building, it
// checks each value, and folds, shares and drops what it can.
func Rewrite(g *Graph, rule Rule) (rewritten *Graph, err error) {
	b := &Builder{table: newTable(len(g.Values))}
	defer b.Release()
	replaced := make([]*Value, len(g.Values))
	now := func(old *Value) *Value { return replaced[old.ID] }
	err = Try(func() {
		for _, old := range g.Values {
			b.Origin = old.Origin
			v := rule(b, old, now)
			if v == nil {
				v = b.fresh(old.Op, old.DType, old.Shape, old.Attr, old.Args...)
				for i, arg := range v.Args {
					v.Args[i] = now(arg)
				}
				v = b.addChecked(v) // its arguments have the dtypes and shapes that they had
			}
			if v.DType != old.DType || !v.Shape.Equal(old.Shape) {
				Failf("a rewrite replaced %v with %v", old, v)
			}
			replaced[old.ID] = v
		}
		rewritten = b.finish(Map(g.Outputs, now))
	})
	return rewritten, err
}

// finish is Extract without the copying, after which the builder is of no more use.
func (b *Builder) finish(outputs []*Value) *Graph {
	all := b.table.values
	live, count := make([]bool, len(all)), 0
	mark := func(values []*Value) {
		for _, v := range values {
			if v.ID < 1 || v.ID > len(all) || all[v.ID-1] != v {
				Failf("a rewrite has used %v, which is of another graph", v)
			}
			live[v.ID-1] = true
		}
	}
	mark(outputs)
	for i, v := range slices.Backward(all) {
		if live[i] {
			mark(v.Args)
			count++
		}
	}
	g := &Graph{Values: make([]*Value, 0, count), Outputs: outputs}
	for i, v := range all {
		if live[i] {
			v.ID, v.known = len(g.Values), nil
			g.Values = append(g.Values, v)
		}
	}
	return g
}

// Map returns f of each value.
func Map(values []*Value, f func(*Value) *Value) []*Value {
	mapped := make([]*Value, len(values))
	for i, v := range values {
		mapped[i] = f(v)
	}
	return mapped
}
