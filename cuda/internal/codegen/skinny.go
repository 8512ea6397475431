package codegen

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/plan"
)

// skinny runs products of few rows with large weights, as a decoder's step has them. It reads
// the same packed weights as the families that take more rows. It also runs all products with quantised weights.
var skinny = family{name: "skinny", ops: []ir.Op{ir.MatMul}, needs: mmaSync,
	prepare: prepareSkinny, fuses: fusesSkinny, lower: lowerSkinny, configs: namesOf(skinnyConfigs)}

// skinnyConfig is a tile of skinny.cu, and how many blocks split its K.
type skinnyConfig struct{ rows, columns, splitK int }

func (c skinnyConfig) name() string   { return fmt.Sprintf("skinny_%dx%d", c.rows, c.columns) }
func (c skinnyConfig) String() string { return fmt.Sprintf("%s:%d", c.name(), c.splitK) }

var skinnyConfigs = func() (all []skinnyConfig) {
	for _, tile := range [][2]int{{8, 32}, {8, 64}, {8, 128}, {16, 64}, {16, 128}, {32, 64}, {32, 128}, {64, 128}, {64, 256}} {
		for _, splitK := range []int{1, 2, 3, 4, 8} {
			all = append(all, skinnyConfig{tile[0], tile[1], splitK})
		}
	}
	return all
}()

// streamsWeights reports whether a product's weights are so large that reading them, and not
// the launch, takes the time of few rows. Where cuBLASLt takes many rows, it has the few too.
func (t *Target) streamsWeights(p problem) bool {
	const fewestElements = 1 << 22
	x, weights := p.args[0], p.args[1]
	if p.Op != ir.MatMul || p.Rank() != 2 || !p.DType.IsHalf() || !weights.IsConstant() || x.IsConstant() || t.arch.hasNewerTensorCores() {
		return false
	}
	return x.Shape[1]%8 == 0 && (weights.Elements() >= fewestElements && p.Shape[1] >= 32 || strings.HasPrefix(t.pinned, "skinny"))
}

func prepareSkinny(t *Target, b *ir.Builder, p problem) *ir.Value {
	if quantized := prepareQuantized(b, p); quantized != nil {
		return quantized
	}
	mostRows := 64
	if t.arch.has(wgmma) { // which splits K within a cluster, and so ends sooner when the sums are many
		mostRows = 16
	}
	if !t.streamsWeights(p) || p.Shape[0] > mostRows {
		return nil
	}
	return p.packedProduct(b, "skinny", weightFormat{Bits: 16})
}

// skinnyGemm is a kernel that prepareSkinny has made.
type skinnyGemm struct {
	gemm
	weightFormat
}

func fusesSkinny(_ *Target, k *backend.Kernel) bool { return newGemm(k).fusesInQuads() }

// skinnyShare says how a product is dealt out.
type skinnyShare struct {
	rowTiles, columnTiles int
	stageK, stages        int
	// splitLength is a block's share of K, and splitK the number of blocks that have one.
	splitLength, splitK int
	sharedBytes         int
}

func (w skinnyShare) tiles() int { return w.rowTiles * w.columnTiles }

// skinnyThreads is THREADS of strip.cuh.
const skinnyThreads = 256

// share gives a block half of a multiprocessor's shared memory, in stages of about 16 KB of weights.
// That keeps twice the bytes in flight that memory's latency asks for, and leaves room for the next kernel to fill its own.
// On Hopper, blocks that can each have a multiprocessor take it, with a longer ring.
func (p skinnyGemm) share(arch Arch, c skinnyConfig) skinnyShare {
	const stageWeights, fewestStages, mostStages = 16 << 10, 3, 8
	const aloneRing, aloneStages = 200 << 10, 12
	stageRows := 8 << 10
	if arch.sharedBytes() > aloneRing { // two blocks still fit
		stageRows *= 2
	}
	warpsK := skinnyThreads / c.columns
	w := skinnyShare{rowTiles: ceilDiv(p.m, c.rows), columnTiles: ceilDiv(p.n, c.columns)}
	w.stageK = max(min(stageWeights*8/p.Bits/c.columns, stageRows/2/c.rows), 32*warpsK, tileK)
	stageBytes := 2*c.rows*w.stageK + c.columns*p.weightBytes(w.stageK)
	if p.isQuantized() && p.Group == 0 { // a Stage has room for one group all the same
		stageBytes += 4 * c.columns
	}
	w.stages = min(max((arch.sharedBytes()/2-1<<10)/stageBytes, fewestStages), mostStages)
	w.sharedBytes = max(w.stages*stageBytes, 4*warpsK*c.rows*(c.columns+4))
	if arch.Number == 90 && !p.isQuantized() && w.tiles()*c.splitK <= arch.Multiprocessors {
		w.stages = min(aloneRing/stageBytes, aloneStages)
		w.sharedBytes = arch.sharedBytesAlone(max(w.sharedBytes, w.stages*stageBytes))
	}
	w.splitLength = roundUp(ceilDiv(p.k, c.splitK), w.stageK)
	w.splitK = ceilDiv(p.k, w.splitLength)
	return w
}

// cycles estimates a product's time from the limits of an H200's multiprocessor.
func (p skinnyGemm) cycles(arch Arch, c skinnyConfig) float64 {
	const (
		fairBytes, mostBytes = 18, 28 // in a cycle: while all fetch from memory, and alone
		products             = 1100   // of mma.sync, in a cycle
		unpacked             = 50     // weights in a cycle
		pairSaves            = 0.3    // of the time to unpack and multiply, where two blocks hide each other's waits
		latency              = 1200
	)
	w := p.share(arch, c)
	if w.sharedBytes >= arch.sharedBytes() || p.IsGated() && c.columns < 64 || w.splitK > 1 && w.tiles() > StreamCounters {
		return math.Inf(1)
	}
	rows, rounds := min(p.m, c.rows), ceilDiv(w.tiles()*w.splitK, arch.Multiprocessors)
	fetched := c.columns*p.weightBytes(w.splitLength) + 2*rows*w.splitLength
	fetching, multiplying := float64(fetched)/mostBytes, float64(c.rows*c.columns*w.splitLength)/products
	if p.isQuantized() {
		multiplying += float64(c.columns*w.splitLength) / unpacked
		if 2*w.sharedBytes <= arch.sharedBytes() {
			multiplying *= 1 - pairSaves*float64(rounds-rounds%2)/float64(rounds)
		}
	}
	memory := float64(p.n*p.weightBytes(p.k)) / float64(fairBytes*arch.Multiprocessors)
	// Of two that memory bounds, the one that leaves the multiprocessors more slack is the safer.
	cycles := max(memory, float64(rounds)*max(fetching, multiplying)) + float64(rounds)*(fetching+multiplying+latency)/8
	if w.splitK > 1 { // a store, a count and a load, one after the other
		cycles += 3*latency + float64(4*rows*c.columns*w.splitK)/mostBytes
	}
	return cycles
}

func lowerSkinny(t *Target, k *backend.Kernel) (lowered, error) {
	p := skinnyGemm{newGemm(k), paramsOf[weightFormat](k)}
	configFor := func(rows int) skinnyConfig {
		scaled := p
		scaled.m = rows
		return cheapest(t, skinnyConfigs, func(c skinnyConfig) float64 { return scaled.cycles(t.arch, c) })
	}
	l := p.write(t.arch, configFor(p.m))
	if p.m > 1 { // a single row has an epilogue of its own
		withVariants(l.launches[0], func() (variants []backend.Launch) {
			for rows := 8; rows <= 64 || p.isQuantized() && rows <= 4096; rows *= 2 {
				variants = append(variants, p.write(t.arch, configFor(rows)).launches...)
			}
			return variants
		})
	}
	return l, nil
}

func (p skinnyGemm) write(arch Arch, c skinnyConfig) lowered {
	s, w := newWriter(p.Kernel), p.share(arch, c)
	defer s.release()
	isConstant := !slices.ContainsFunc(p.Operands[1:], func(x backend.Operand) bool { return !p.Buffers[x.Buffer].Constant })
	s.buffer("x", p.a.Buffer, p.a.Offset)
	s.pointer("weights", "char", Ref{p.b.Buffer, p.b.Offset * p.b.DType.Size()})
	s.pointer("parts", "f32", Ref{Buffer: Scratch})
	s.pointer("counters", "u32", Ref{Buffer: Counters})
	s.flag("starts_early", isConstant && arch.Number >= 90)
	s.flag("prefetches", p.n*p.weightBytes(p.k) <= 2*mostPrefetchedBytes)
	s.index("m", p.m)
	s.index("n", p.epilogueColumns())
	s.index("k", p.k)
	s.index("x_row", p.a.Strides[0])
	s.index("split_length", w.splitLength)
	s.index("strips", ceilDiv(p.n, 32))
	s.index("k_tiles", ceilDiv(p.k, tileK))
	s.divisor("row_tiles", w.rowTiles)
	s.line("#define QUANTIZED %t\ntypedef %s Factor;\ntypedef f32 Acc;", p.isQuantized(), cTypes[p.Anchor.DType])
	s.line("constexpr int BM = %d, BN = %d, BK = %d, STAGES = %d, BITS = %d;", c.rows, c.columns, w.stageK, w.stages, p.Bits)
	p.writeEpilogue(s, 8, quadEpilogue)
	s.include("warp.cuh")
	s.include("arrival.cuh")
	s.include("strip.cuh")
	if p.isQuantized() {
		p.writeLevels(s)
	}
	s.include("skinny.cu")
	config := plan.LaunchConfig{Grid: [3]int{w.tiles(), w.splitK}, Block: [3]int{skinnyThreads}, SharedBytes: w.sharedBytes}
	l := lowered{launches: []backend.Launch{s.launch(name(c.name(), p.Expr), config)}}
	if w.splitK > 1 {
		l.scratch = 4 * w.tiles() * w.splitK * c.rows * c.columns
	}
	return l
}
