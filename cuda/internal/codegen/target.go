// Package codegen is the compiler's target for NVIDIA GPUs. It turns kernels into
// CUDA C++ and library calls, and needs no GPU. No text of a request or a model reaches a source.
package codegen

import (
	"math"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/fault"
	"github.com/tensord/tensord/internal/ir"
)

// Streams is the number of streams that a plan may use.
const Streams = 4

// Target is one kind of GPU.
type Target struct {
	device          string
	arch            int
	multiprocessors int
	hasLibrary      func() bool
	forced          *TileConfig
}

// NewTarget returns the target for a GPU. hasLibrary says whether cuBLASLt is
// there, and is asked only when a product is large enough to want it.
func NewTarget(device string, arch, multiprocessors int, hasLibrary func() bool) *Target {
	return &Target{device: device, arch: arch, multiprocessors: multiprocessors, hasLibrary: hasLibrary}
}

// WithArch returns a target that plans as for an older GPU. It serves tests.
func (t *Target) WithArch(arch int) *Target {
	older := *t
	older.arch = arch
	return &older
}

// Traits implements backend.Target.
func (t *Target) Traits() backend.Traits {
	const fastestClock = 3e9
	return backend.Traits{
		Device:             t.device,
		ReducedPrecision:   true,
		WritesHostFlag:     true,
		Streams:            Streams,
		MaxRow:             1 << 16,
		MaxRecompute:       12,
		OpsPerSecond:       float64(t.multiprocessors) * 128 * fastestClock,
		MatrixOpsPerSecond: float64(t.multiprocessors) * 8192 * fastestClock,
	}
}

// Rewrite implements backend.Target.
func (t *Target) Rewrite(b *ir.Builder, old *ir.Value, args []*ir.Value, precision backend.Precision) *ir.Value {
	if old.Op == ir.Attention {
		if fused := t.fuseAttention(b, old, args); fused != nil {
			return fused
		}
		return b.Decompose(old, args...)
	}
	switch packed := t.pack(b, old, args[0], args[1]); {
	case packed != nil:
		return packed
	case old.Op == ir.MatMul:
		return vectorProduct(b, old, args[0], args[1])
	case isDepthwise(old):
		return b.Decompose(old, args[0], filtersLast(b, args[1]))
	case t.wantsLibrary(old, precision):
		return b.Decompose(old, args[0], denseWeights(b, args[1]))
	default:
		return b.Like(old, args[0], denseWeights(b, args[1]))
	}
}

func isDepthwise(conv *ir.Value) bool {
	return conv.Args[1].Shape[conv.Rank()-1] == 1 && conv.Attr.(ir.ConvAttr).Groups > 1
}

// denseWeights has a constant laid out in row-major order.
func denseWeights(b *ir.Builder, w *ir.Value) *ir.Value {
	if w.IsConstant() && w.Op == ir.View && !w.IsReshape() {
		return b.Copy(w)
	}
	return w
}

// filtersLast lays depthwise weights out as the channels that they multiply are.
func filtersLast(b *ir.Builder, w *ir.Value) *ir.Value {
	return b.MoveAxis(denseWeights(b, b.MoveAxis(w, 0, -1)), -1, 0)
}

// vectorProduct spells a product with a single row or column as a reduction.
// Memory bounds it, a tile would be mostly empty, and as rows it fuses with its neighbours.
func vectorProduct(b *ir.Builder, old, x, y *ir.Value) *ir.Value {
	last := old.Rank() - 1
	if old.Shape[last-1] > 1 && old.Shape[last] > 1 {
		return nil
	}
	products := b.Mul(b.Widen(b.Unsqueeze(x, last)), b.Widen(b.Unsqueeze(b.MoveAxis(y, last, last-1), last-1)))
	return b.Cast(b.Reduce(ir.Sum, products, []int{-1}, false), old.DType)
}

// Fuses implements backend.Target.
func (t *Target) Fuses(k *backend.Kernel) bool {
	p := newGemm(k)
	if call, ok := t.cublasLtCall(p); ok {
		return call.takeEpilogue(p)
	}
	_, _, ok := p.epilogue()
	return ok
}

// Lower implements backend.Target.
func (t *Target) Lower(k *backend.Kernel) ([]backend.Launch, int, error) {
	launches, scratch, err := t.lower(k)
	for _, launch := range launches {
		if blocks := launch.Config.Grid; blocks[0] > math.MaxInt32 || max(blocks[1], blocks[2]) > math.MaxUint16 {
			return nil, 0, fault.Errorf(fault.UnsupportedOp, "kernel %s needs %v blocks, more than a GPU launches", launch.Name, blocks)
		}
	}
	return launches, scratch, err
}

func (t *Target) lower(k *backend.Kernel) (launches []backend.Launch, scratch int, err error) {
	switch {
	case k.Anchor == nil && k.Expr.RowAxes == 0:
		launches = append(launches, lowerMap(k))
	case k.Anchor == nil:
		launches, scratch = t.lowerRows(k)
	case k.Anchor.Op == ir.Scan:
		launches, scratch = lowerScan(k)
	case k.Anchor.Op == ir.ArgSort:
		return lowerSort(k, k.Operands[0], k.Anchor.Attr.(ir.SortAttr), Ref{Buffer: k.Result}, 0)
	case k.Anchor.Op == ir.Scatter:
		return lowerScatter(k)
	case k.Anchor.Op == ir.Attention:
		launches = append(launches, t.lowerAttention(k))
	case k.Anchor.Op == ir.Native:
		launches = append(launches, t.lowerGemmSM90(newGemm(k)))
	default:
		p := newGemm(k)
		if call, ok := t.cublasLtCall(p); ok && call.takeEpilogue(p) {
			return []backend.Launch{{Name: "cublasLtMatmul", Impl: call}}, call.WorkspaceBytes, nil
		}
		launches = append(launches, t.lowerSIMT(p))
	}
	return launches, scratch, nil
}
