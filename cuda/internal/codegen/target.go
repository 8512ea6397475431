// Package codegen is the compiler's target for NVIDIA GPUs. It turns kernels into
// CUDA C++ and library calls, and needs no GPU. No text of a request or a model reaches a source.
package codegen

import (
	"math"
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
)

// Streams is the number of streams that a plan may use.
const Streams = 4

// Target is one kind of GPU.
type Target struct {
	device     string
	arch       Arch
	hasLibrary func() bool
	refused    refusals
	// families are in the order of preference: the first that takes a problem has it.
	families []family
	// pinned, if a family has a configuration of this name, is the one that it uses.
	pinned string
}

// NewTarget returns the target for a GPU. hasLibrary says whether cuBLASLt is
// there, and is asked only when a product is large enough to want it.
func NewTarget(device string, arch, multiprocessors int, hasLibrary func() bool) *Target {
	return &Target{device: device, arch: Arch{Number: arch, Multiprocessors: multiprocessors}, hasLibrary: hasLibrary, families: families}
}

// WithArch returns a target that plans as for an older GPU.
func (t *Target) WithArch(arch int) *Target {
	older := *t
	older.arch.Number = arch
	return &older
}

// WithConfig returns a target that uses one of Configs wherever it can. It serves tests and tuning.
func (t *Target) WithConfig(name string) *Target {
	pinned := *t
	pinned.pinned = name
	return &pinned
}

// Traits implements backend.Target.
func (t *Target) Traits() backend.Traits {
	return backend.Traits{
		Device:           t.device,
		ReducedPrecision: true,
		WritesHostFlag:   true,
		StridedStores:    true,
		GatedEpilogues:   true,
		FoldsNorms:       t.arch.has(wgmma) && !slices.Contains(t.refused.families, "gemm_sm90"),
		IntegerProducts:  t.offers(&gemmInt8, ir.IntMatMul),
		Streams:          Streams,
		MaxRow:           1 << 16,
		MaxRecompute:     12,
		Rates:            t.arch.rates,
	}
}

// Rewrite implements backend.Target.
func (t *Target) Rewrite(b *ir.Builder, old *ir.Value, args []*ir.Value, precision backend.Precision) *ir.Value {
	return t.prepare(b, problem{old, args, precision})
}

func (t *Target) prepare(b *ir.Builder, p problem) *ir.Value {
	for i := range t.families {
		f := &t.families[i]
		if f.prepare == nil || !t.offers(f, p.Op) {
			continue
		}
		if prepared := f.prepare(t, b, p); prepared != nil {
			return prepared
		}
	}
	return nil
}

// Fuses implements backend.Target.
func (t *Target) Fuses(k *backend.Kernel) bool {
	f := t.familyOf(k)
	return f != nil && f.fuses != nil && f.fuses(t, k)
}

// Lower implements backend.Target.
func (t *Target) Lower(k *backend.Kernel) ([]backend.Launch, int, error) {
	l, err := t.lower(k)
	for _, launch := range l.launches {
		if blocks := launch.Config.Grid; blocks[0] > math.MaxInt32 || max(blocks[1], blocks[2]) > math.MaxUint16 {
			return nil, 0, fault.Errorf(fault.UnsupportedOp, "kernel %s needs %v blocks, more than a GPU launches", launch.Name, blocks)
		}
	}
	return l.launches, l.scratch, err
}

func (t *Target) lower(k *backend.Kernel) (lowered, error) {
	if k.Anchor == nil && k.Expr.RowAxes == 0 {
		return single(lowerMap(k))
	}
	if k.Anchor == nil {
		return t.lowerRows(k), nil
	}
	f := t.familyOf(k)
	if f == nil {
		return lowered{}, fault.Errorf(fault.UnsupportedOp, "no GPU kernel runs %v", k.Anchor.Op)
	}
	l, err := f.lower(t, k)
	t.markFamily(f, l)
	return l, err
}
