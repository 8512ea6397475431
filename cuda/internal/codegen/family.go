package codegen

import (
	"fmt"
	"math"
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
)

// problem is a primitive that is offered to the families, over its arguments in the graph that is being built.
type problem struct {
	*ir.Value
	args      []*ir.Value
	precision backend.Precision
}

// family is one way to run a kind of primitive. A function that it leaves nil does nothing.
type family struct {
	name string
	ops  []ir.Op
	// needs is what the GPU must have.
	needs feature
	// prepare returns what replaces the problem, or nil to leave it to the next family. It lays out
	// the operands. A Native value that it names after the family comes back to fuses and lower.
	prepare func(t *Target, b *ir.Builder, p problem) *ir.Value
	// accepts reports whether the family runs a kernel whose anchor is still one of ops.
	accepts func(t *Target, k *backend.Kernel) bool
	// fuses reports whether the family can run the kernel's epilogue.
	fuses func(t *Target, k *backend.Kernel) bool
	lower func(t *Target, k *backend.Kernel) (lowered, error)
	// configs names the configurations that lower chooses among.
	configs []string
}

// lowered is a kernel's launches, and the bytes of scratch memory that they share.
type lowered struct {
	launches []backend.Launch
	scratch  int
}

func single(launch backend.Launch) (lowered, error) {
	return lowered{launches: []backend.Launch{launch}}, nil
}

func always(*Target, *backend.Kernel) bool { return true }

var families = []family{
	flashSM90,
	flashSM80,
	flashSIMT,
	{name: "spelled_attention", ops: []ir.Op{ir.Attention}, prepare: decompose},
	depthwise,
	narrowConv,
	skinny,
	gemmSM90,
	matVec,
	gemmSM80,
	cublasLt,
	simt,
	gemmInt8,
	{name: "int_in_floats", ops: []ir.Op{ir.IntMatMul, ir.IntConv}, prepare: prepareIntInFloats},
	forest,
	persistentRNN,
	{name: "spelled_recurrent", ops: []ir.Op{ir.Recurrent}, prepare: decompose},
	pagedSM80,
	pagedSIMT,
	sample,
	{name: "spelled_decoding", ops: []ir.Op{ir.PagedAttention, ir.Sample}, prepare: decompose},
	{name: "cache_write", ops: []ir.Op{ir.CacheWrite}, accepts: always, lower: lowerCacheWrite},
	{name: "moments", ops: []ir.Op{ir.Moments}, accepts: always, lower: lowerMoments},
	{name: "scan", ops: []ir.Op{ir.Scan}, accepts: always, lower: lowerScan},
	{name: "segment_reduce", ops: []ir.Op{ir.SegmentReduce}, accepts: always, lower: lowerSegmentReduce},
	{name: "sort", ops: []ir.Op{ir.ArgSort}, accepts: always, lower: lowerArgSort},
	{name: "scatter", ops: []ir.Op{ir.Scatter}, accepts: always, lower: lowerScatter},
}

// Configs names the configurations of a family's kernel.
func Configs(name string) []string {
	return families[slices.IndexFunc(families, func(f family) bool { return f.name == name })].configs
}

func namesOf[C fmt.Stringer](configs []C) (names []string) {
	for _, c := range configs {
		names = append(names, c.String())
	}
	return names
}

// cheapest returns the configuration of the least estimated cost, which is infinite for one that cannot run.
func cheapest[C fmt.Stringer](t *Target, configs []C, cost func(C) float64) (best C) {
	least := math.Inf(1)
	for _, c := range configs {
		estimate := cost(c)
		if t.pinned != "" && t.pinned == c.String() && !math.IsInf(estimate, 1) {
			return c
		}
		if estimate < least {
			best, least = c, estimate
		}
	}
	return best
}

func decompose(_ *Target, b *ir.Builder, p problem) *ir.Value { return b.Decompose(p.Value, p.args...) }

// native returns the problem's result as the work of the named family.
func (p problem) native(b *ir.Builder, family string, params any, args ...*ir.Value) *ir.Value {
	return b.Native(ir.NativeAttr{Name: family, Params: params, MatrixOps: p.MatrixOps()}, p.DType, p.Shape, args...)
}

// paramsOf returns what prepare noted in a kernel's Native anchor.
func paramsOf[T any](k *backend.Kernel) T { return k.Anchor.Attr.(ir.NativeAttr).Params.(T) }

func (t *Target) offers(f *family, op ir.Op) bool {
	return slices.Contains(f.ops, op) && t.arch.has(f.needs) && !slices.Contains(t.refused.families, f.name)
}

// familyOf returns the family that runs a kernel with an anchor, or nil.
func (t *Target) familyOf(k *backend.Kernel) *family {
	native, isNative := k.Anchor.Attr.(ir.NativeAttr)
	for i := range t.families {
		f := &t.families[i]
		if isNative && f.name == native.Name || t.offers(f, k.Anchor.Op) && f.accepts != nil && f.accepts(t, k) {
			return f
		}
	}
	return nil
}
