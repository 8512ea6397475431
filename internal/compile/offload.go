package compile

import (
	"slices"

	"github.com/tensord/tensord/internal/ir"
)

// offload wraps the primitives of the operators that must stay on the host in
// HostCalls, one for each value that the rest of the graph reads.
func offload(u *unit) ir.Rule {
	if u.OnHost == nil {
		return nil
	}
	isNamed := func(v *ir.Value) bool { return v.Op != ir.Input && v.Op != ir.Const && u.OnHost(v.Origin.Op) }
	onHost := func(v *ir.Value) bool {
		if v.Op == ir.Part { // a loop goes there as a whole, with its results
			v = v.Args[0]
		}
		return v.Op != ir.CacheWrite && v.Contains(isNamed) // a cache is written where it lies
	}
	if !slices.ContainsFunc(u.graph.Values, onHost) {
		return nil
	}
	leaves := map[*ir.Value]bool{}
	for _, v := range u.graph.Values {
		for _, arg := range v.Args {
			leaves[arg] = leaves[arg] || !onHost(v)
		}
	}
	for _, out := range u.graph.Outputs {
		leaves[out] = true
	}
	isArgument := func(v *ir.Value) bool { return v.Op != ir.Const && (!onHost(v) || leaves[v]) }
	return func(b *ir.Builder, old *ir.Value, now func(*ir.Value) *ir.Value) *ir.Value {
		if !onHost(old) || !leaves[old] {
			return nil
		}
		g, args := ir.ExtractUpTo(isArgument, old)
		return b.HostCall(g, ir.Map(args, now)...)
	}
}
