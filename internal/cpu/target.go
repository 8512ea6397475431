package cpu

import (
	"strings"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/fused"
	"github.com/tensord/tensord/internal/cpu/matrix"
	"github.com/tensord/tensord/internal/cpu/team"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/plan"
	"github.com/tensord/tensord/tensor"
)

// looseArenaBytes is about half of a last-level cache.
const looseArenaBytes = 16 << 20

// target is what the compiler knows of the CPU.
type target struct {
	set     *vec.Set
	threads int
}

func (t *target) Traits() backend.Traits {
	loose := 0
	if t.threads > 1 {
		loose = looseArenaBytes
	}
	return backend.Traits{
		Device: deviceID, SharesHostMemory: true, IntegerProducts: true, Streams: 1, StridedStores: true,
		MaxRow: 1 << 16, MaxRecompute: 2, RewritesReductions: true, EagerEpilogues: true, LooseArenaBytes: loose,
		Rates: func(tensor.DType, backend.Precision) backend.Rates {
			return backend.Rates{Ops: 5e10 * float64(t.threads), MatrixOps: 5e11 * float64(t.threads)}
		},
	}
}

func (t *target) Rewrite(b *ir.Builder, old *ir.Value, args []*ir.Value, _ backend.Precision) *ir.Value {
	if old.Op == ir.Sample {
		return rewriteSample(b, args[0], args[1])
	}
	return matrix.Rewrite(b, old, args, t.set)
}

func (t *target) Fuses(k *backend.Kernel) bool { return matrix.Fuses(k) }

func (t *target) Lower(k *backend.Kernel) ([]backend.Launch, int, error) {
	kernel, err := t.kernel(k)
	if err != nil {
		return nil, 0, err
	}
	config := plan.LaunchConfig{Grid: [3]int{t.threads, 1, 1}, Block: [3]int{1, 1, 1}}
	return []backend.Launch{{Name: nameOf(k), Config: config, Impl: kernel}}, kernel.Scratch(), nil
}

func (t *target) kernel(k *backend.Kernel) (team.Kernel, error) {
	if k.Anchor == nil {
		return fused.New(k.Expr, t.set)
	}
	switch k.Anchor.Op {
	case ir.Scan:
		return newScan(k, t.set), nil
	case ir.SegmentReduce:
		return newSegmentReduce(k, t.set), nil
	case ir.Forest:
		return newForest(k, t.set, t.threads), nil
	case ir.ArgSort:
		return newArgSort(k, t.set, t.threads), nil
	case ir.CacheWrite:
		return newCacheWrite(k, t.set), nil
	case ir.Sample:
		return newSample(k, t.set), nil
	case ir.Scatter:
		return newScatter(k, t.set, t.threads), nil
	default:
		return matrix.New(k, t.set, t.threads)
	}
}

// nameOf names a kernel by the first things that it does.
func nameOf(k *backend.Kernel) string {
	const maxWords = 6
	var words []string
	if k.Anchor != nil {
		words = append(words, k.Anchor.Op.String())
		if native, ok := k.Anchor.Attr.(ir.NativeAttr); ok {
			words[0] = native.Name
		}
	}
	for i := 0; k.Expr != nil && i < len(k.Expr.Instrs) && len(words) < maxWords; i++ {
		switch in := &k.Expr.Instrs[i]; in.Kind {
		case backend.Apply:
			words = append(words, in.Op.String())
		case backend.Reduce:
			words = append(words, in.Combine.String())
		case backend.Gather:
			words = append(words, "gather")
		}
	}
	if len(words) == 0 {
		return "copy"
	}
	return strings.Join(words, "_")
}
