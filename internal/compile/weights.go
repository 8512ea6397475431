package compile

import (
	"runtime"
	"sync"
	"weak"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
)

// findWeights picks the values that are computed once per device, and not in
// each run: constants, and what is derived from them without growing.
//
// Work on a part of a constant stays in the run unless matrix work reads it,
// since the part is often a function of the sequence length, and would leave a
// copy on the device for each length.
func findWeights(u *unit) error {
	type facts struct {
		derivable bool
		mass      int // the distinct elements behind it; 1 for a number
		partial   bool
	}
	values := u.graph.Values
	known := make([]facts, len(values))
	u.weights = make([]bool, len(values))
	for _, v := range values {
		f := facts{derivable: v.Op != ir.Input && v.Op != ir.Iota && v.Op != ir.Place && !readsWhole(v)}
		largest := 0
		for _, arg := range v.Args {
			a := known[arg.ID]
			f = facts{f.derivable && a.derivable, f.mass + a.mass, f.partial || a.partial}
			largest = max(largest, a.mass)
		}
		switch v.Op {
		case ir.Const:
			f.mass = v.Elements()
			u.weights[v.ID] = true
		case ir.View:
			f.partial = f.partial || v.Elements() < v.Args[0].Elements()
		default:
			growth := 4
			if v.Op == ir.Pad { // to whole tiles
				growth = 64
			}
			f.derivable = f.derivable && largest > 1 && v.Elements()/growth <= f.mass
			f.mass = v.Elements()
			u.weights[v.ID] = f.derivable && !f.partial
		}
		known[v.ID] = f
		for _, arg := range v.Args {
			source, _ := arg.Source()
			if a := known[source.ID]; isAnchor(v) && a.derivable && a.mass > 1 && source.Elements()/4 <= a.mass {
				u.weights[source.ID] = true
			}
		}
	}
	return nil
}

// weightGraphs holds, by key, a weak pointer to the graph of each weight that some program reads.
// The plans of a model mostly have the same weights, and so share their graphs.
var weightGraphs sync.Map

func weightOf(v *ir.Value) backend.Weight {
	key := ir.KeyOf(v)
	if known, ok := weightGraphs.Load(key); ok {
		if g := known.(weak.Pointer[ir.Graph]).Value(); g != nil {
			return backend.Weight{Key: key, Graph: g}
		}
	}
	g := ir.Extract(v)
	pointer := weak.Make(g)
	weightGraphs.Store(key, pointer)
	runtime.AddCleanup(g, func(key ir.Key) { weightGraphs.CompareAndDelete(key, pointer) }, key)
	return backend.Weight{Key: key, Graph: g}
}
