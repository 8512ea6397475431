package codegen

import (
	"fmt"
	"math"
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// gemmSM80 runs products and convolutions in half precision on the tensor cores of any GPU from sm_80 on.
// On Hopper it has what gemmSM90 leaves: batches, groups, three dimensions, and two activations.
var gemmSM80 = family{name: "gemm_sm80", ops: []ir.Op{ir.MatMul, ir.Conv}, needs: mmaSync,
	prepare: prepareGemmSM80, accepts: acceptsGemmSM80, fuses: fusesGemmSM80, lower: lowerGemmSM80, configs: namesOf(warpTilings)}

// warpTiling is one variant of gemm_sm80.cu.
type warpTiling struct{ rows, columns, k, warpRows, warpColumns, stages int }

func (c warpTiling) String() string { return fmt.Sprintf("gemm_sm80_%dx%dx%d", c.rows, c.columns, c.k) }

// Each fits the shared memory of every GPU from sm_80 on.
var warpTilings = []warpTiling{
	{128, 128, 64, 2, 2, 3}, {128, 64, 64, 2, 2, 3}, {64, 64, 64, 2, 2, 3}, {128, 32, 32, 4, 1, 4},
	{128, 16, 32, 4, 1, 4}, {32, 64, 64, 2, 2, 6}, {32, 32, 128, 2, 2, 4},
}

func (c warpTiling) sharedBytes() int {
	return max(c.stages*2*(c.rows+c.columns)*c.k, 4*c.rows*(c.columns+8))
}

// prepareGemmSM80 gives a convolution's pixels and weights whole vectors of channels.
// It packs the weights that skinny takes at fewer rows.
func prepareGemmSM80(t *Target, b *ir.Builder, p problem) *ir.Value {
	if t.streamsWeights(p) {
		return p.packedProduct(b, "gemm_sm80", nil)
	}
	if p.Op != ir.Conv || !p.DType.IsHalf() || t.arch.hasNewerTensorCores() && t.wantsLibrary(p.Value, p.precision) {
		return nil
	}
	attr, x, weights := p.Attr.(ir.ConvAttr), p.args[0], p.args[1]
	last := p.Rank() - 1
	if attr.Groups == 1 && x.Shape[last]%8 != 0 && !isSmallAndRagged(x) {
		x, weights = padAxis(b, x, last, 8), padAxis(b, weights, last, 8)
	}
	for _, merged := range []int{1, 2, 4, 8} {
		isWideEnough := merged*weights.Shape[last] >= 16 || attr.Groups%(2*merged) != 0 || merged == 8
		if attr.Groups%merged == 0 && merged*weights.Shape[last]%8 == 0 && isWideEnough {
			x, weights = aligned(b, x), mergeGroups(b, weights, attr.Groups, merged)
			attr.Groups /= merged
			break
		}
	}
	return b.ConvChannelsLast(x, denseWeights(b, weights), attr)
}

// mostMergedGroups keeps the padded weights within what the compiler computes once.
const mostMergedGroups = 16

// mergeGroups makes one group of each count neighbours, with zeros between the channels and filters
// of different ones. A value that is not finite then reaches those neighbours too.
func mergeGroups(b *ir.Builder, weights *ir.Value, groups, count int) *ir.Value {
	if count == 1 {
		return weights
	}
	channels := weights.Shape[weights.Rank()-1]
	apart := b.Reshape(weights, tensor.Shape{groups / count, count, -1, channels})
	spread := (count - 1) * channels
	padded := padTo(b, apart, []int{0, 0, 0, spread}, tensor.Shape{apart.Shape[0], count, apart.Shape[2], channels + 2*spread})
	diagonal := ir.Layout{Strides: padded.Shape.Strides(), Offset: spread}
	diagonal.Strides[1] -= channels
	blocks := b.View(padded, tensor.Shape{apart.Shape[0], count, apart.Shape[2], count * channels}, diagonal)
	return b.Reshape(blocks, append(slices.Clone(weights.Shape[:weights.Rank()-1]), count*channels))
}

// acceptsGemmSM80 leaves to cuBLASLt what it does better: large products of two activations where
// the GPU has faster instructions than mma.sync, and on Blackwell all large products.
func acceptsGemmSM80(t *Target, k *backend.Kernel) bool {
	p := newGemm(k)
	if !p.Anchor.DType.IsHalf() || p.a.DType != p.Anchor.DType || p.b.DType != p.Anchor.DType {
		return false
	}
	isLarge := min(p.m, p.n, p.k) >= 256 && p.Anchor.MatrixOps() >= 1<<32
	libraryIsFaster := t.arch.hasNewerTensorCores() || t.arch.has(wgmma) && isLarge
	return !libraryIsFaster || !acceptsCublasLt(t, k)
}

func fusesGemmSM80(t *Target, k *backend.Kernel) bool {
	p := newGemm(k)
	return fusesByColumns(t, k) && (!k.IsGated() || p.n%16 == 0 && p.n == p.columns())
}

func lowerGemmSM80(t *Target, k *backend.Kernel) (lowered, error) {
	p := newGemm(k)
	launch := writeGemmSM80(p, cheapest(t, warpTilings, func(c warpTiling) float64 { return t.gemmSM80Cycles(p, c) }))
	return single(withVariants(launch, func() (variants []backend.Launch) {
		// Rows are what differs between requests.
		for scaled := p; scaled.m < 1<<20; scaled.m *= 2 {
			variants = append(variants, writeGemmSM80(p, cheapest(t, warpTilings, func(c warpTiling) float64 { return t.gemmSM80Cycles(scaled, c) })))
		}
		return variants
	}))
}

// gemmSM80Cycles estimates a product's time. Its figures are fitted to BenchmarkConfigs on an H100.
func (t *Target) gemmSM80Cycles(p gemm, c warpTiling) float64 {
	if p.IsGated() && c.columns < 32 {
		return math.Inf(1)
	}
	rows, columns, depth := float64(c.rows), float64(c.columns), float64(c.k)
	blocks := float64(p.batch*ceilDiv(p.m, c.rows)*ceilDiv(p.n, c.columns)) / float64(t.arch.Multiprocessors)
	// A K tile waits for the tensor cores or for the L2 cache.
	perKTile := 40 + max(rows*columns*depth/700, 2*(rows+columns)*depth/60)
	kTiles := float64(ceilDiv(p.k, c.k))
	return math.Ceil(blocks)*(kTiles*perKTile+rows*columns/4+200) + kTiles*300
}

func writeGemmSM80(p gemm, c warpTiling) backend.Launch {
	s := newWriter(p.Kernel)
	const sharedPerMultiprocessor = 226 << 10
	s.line("typedef %s Factor;\ntypedef %s Acc;", cTypes[p.a.DType], cTypes[widened(p.Anchor.DType)])
	s.line("constexpr int BM = %d, BN = %d, BK = %d, WARPS_M = %d, WARPS_N = %d, STAGES = %d, BLOCKS = %d;",
		c.rows, c.columns, c.k, c.warpRows, c.warpColumns, c.stages, min(sharedPerMultiprocessor/c.sharedBytes(), 4, 32768/(c.rows*c.columns)))
	rowTiles, columnTiles := ceilDiv(p.m, c.rows), ceilDiv(p.n, c.columns)
	groups := 1 // they share their pixels' cache lines, and so run together
	if p.isConv() {
		groups = p.batch
	}
	s.divisor("groups", groups)
	s.divisor("row_tiles", rowTiles)
	s.divisor("column_tiles", columnTiles)
	p.writeOperands(s, 8, true)
	p.writeEpilogue(s, 8, fetchedEpilogue)
	s.include("warp.cuh")
	s.include("gemm_sm80.cu")
	config := grid(p.batch*rowTiles*columnTiles, 32*c.warpRows*c.warpColumns)
	config.SharedBytes = c.sharedBytes()
	prefix := c.String()
	if p.Anchor.DType == tensor.Int32 {
		prefix += "_int8"
	}
	return s.launch(name(prefix, p.Expr), config)
}
