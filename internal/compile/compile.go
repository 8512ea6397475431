// Package compile turns a graph into a program for one target.
package compile

import (
	"context"
	"fmt"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
)

// Options are what a program is specialised to, besides its graph and target.
type Options struct {
	Precision backend.Precision
	// HostInputs and HostOutputs say, by number, which are in host memory. The
	// others, and those beyond the lists, are in buffers on the device.
	HostInputs, HostOutputs []bool
	// OnHost, if not nil, names the operators (by ir.Origin's Op) that run as host callbacks.
	OnHost func(op string) bool
	// Unfused gives each primitive a kernel of its own, for tests to compare with.
	Unfused bool
}

// unit is one compilation. Each pass reads what the earlier ones left.
type unit struct {
	Options
	// ctx is watched between passes, and by those that may take long.
	ctx    context.Context
	passes []pass
	target backend.Target
	traits backend.Traits
	// isBody marks a loop's body, whose steps become a part of another program.
	isBody bool

	graph   *ir.Graph
	weights []bool            // by value: it is read from a buffer that was filled before the run
	groups  []*group          // in the order of their roots
	wholes  map[int]*ir.Value // by PlaceAttr.Whole: the Concat whose memory those Places share
	kernels kernelTable
	jobs    []*job
	inPlace []int // the inputs that are written
	program backend.Program
	// nodeCount is above the ID of each of the plan's nodes, those of loops' bodies too.
	nodeCount int
}

type pass struct {
	name string
	run  func(*unit) error
}

// Folding, common subexpressions and dead code have no row: ir's builder does
// all three whenever a graph is built or rewritten.
var passes = []pass{
	{"offload", rewrite(offload)},        // first: later passes blur which operator a value came from
	{"recurrent", rewrite(fitRecurrent)}, // early: the products that it makes go through the other passes
	{"widen", rewrite(widenDecoder)},
	{"recognise", rewrite(recognise)},
	{"prune", rewrite(pruneRows)},         // after recognise, which makes norms whole
	{"quantized", rewrite(joinQuantized)}, // before layout, which moves views between the steps of a dequantisation
	{"layout", rewrite(sinkViews)},        // after recognise, whose patterns are spelled in logical order
	{"scales", rewrite(foldScales)},       // after layout: no view stands between a product and its scale
	{"merge", rewrite(mergeProducts)},
	{"gates", rewrite(mergeGates)},
	{"foldnorms", rewrite(foldNorms)},      // after merge and gates, which want the weights as they are stored
	{"norms", rewrite(spellNorms)},         // after merge, which puts the heads of Q and K side by side
	{"precision", rewrite(lowerPrecision)}, // after scales and merge, which derive weights in float32
	{"concat", rewrite(joinInPlace)},       // after precision, which narrows the parts; before target, which must see their strides
	{"target", rewrite(fitTarget)},
	{"dequantize", rewrite(spellDequantize)},
	{"weights", findWeights},
	{"fuse", fuse},
	{"jobs", listJobs},
	{"streams", assignStreams},
	{"buffers", assignBuffers}, // after streams: reuse depends on overlap
	{"steps", emitSteps},
}

// Compile returns g's program. ir's builder checks each value of each rewrite, and the plan is checked at the end.
func Compile(ctx context.Context, g *ir.Graph, target backend.Target, options Options) (*backend.Program, error) {
	u, err := runPasses(ctx, passes, g, target, options)
	if err != nil {
		return nil, err
	}
	program := u.program // a copy, so that the unit can be collected
	return &program, nil
}

func runPasses(ctx context.Context, passes []pass, g *ir.Graph, target backend.Target, options Options) (*unit, error) {
	u := &unit{ctx: ctx, passes: passes, Options: options, target: target, traits: target.Traits(), graph: g}
	if u.Precision == "" || !u.traits.ReducedPrecision {
		u.Precision = backend.Exact
	}
	return u, u.run()
}

func (u *unit) run() error {
	for _, pass := range u.passes {
		err := pass.run(u)
		if u.ctx.Err() != nil {
			return u.ctx.Err()
		}
		if fault.CodeOf(err) != "" {
			return err // the target's refusal, which speaks for itself
		}
		if err != nil {
			return fmt.Errorf("compiler pass %s: %w", pass.name, err)
		}
	}
	return nil
}

// rewrite makes a pass of a function that studies the graph and returns a rule, or nil if there is nothing to do.
func rewrite(prepare func(*unit) ir.Rule) func(*unit) error {
	return func(u *unit) (err error) {
		rule := prepare(u)
		if rule == nil {
			return nil
		}
		u.graph, err = ir.Rewrite(u.graph, func(b *ir.Builder, old *ir.Value, now func(*ir.Value) *ir.Value) *ir.Value {
			if old.ID%1024 == 1023 && u.ctx.Err() != nil {
				ir.Fail(u.ctx.Err())
			}
			return rule(b, old, now)
		})
		return err
	}
}

// has reports whether the graph uses any of the primitives.
func (u *unit) has(ops ...ir.Op) bool {
	for _, v := range u.graph.Values {
		for _, op := range ops {
			if v.Op == op {
				return true
			}
		}
	}
	return false
}

// readers counts, by value, its uses as an argument or an output.
func (u *unit) readers() []int {
	counts := make([]int, len(u.graph.Values))
	for _, v := range u.graph.Values {
		for _, arg := range v.Args {
			counts[arg.ID]++
		}
	}
	for _, out := range u.graph.Outputs {
		counts[out.ID]++
	}
	return counts
}

// fitTarget lets the target replace what it has its own way for, and spells out Softmax, which fuses as a row.
func fitTarget(u *unit) ir.Rule {
	if !u.has(ir.Softmax, ir.PagedAttention, ir.Sample, ir.MatMul, ir.Conv, ir.IntMatMul, ir.IntConv, ir.Attention) && (!u.traits.RewritesReductions || !u.has(ir.Reduce)) {
		return nil
	}
	return func(b *ir.Builder, old *ir.Value, now func(*ir.Value) *ir.Value) *ir.Value {
		switch old.Op {
		case ir.Softmax:
			return b.Decompose(old, now(old.Args[0]))
		case ir.Reduce:
			if !u.traits.RewritesReductions {
				return nil
			}
			fallthrough
		case ir.PagedAttention, ir.Sample, ir.MatMul, ir.Conv, ir.IntMatMul, ir.IntConv, ir.Attention:
			return u.target.Rewrite(b, old, ir.Map(old.Args, now), u.Precision)
		default:
			return nil
		}
	}
}
