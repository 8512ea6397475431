package codegen

import (
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/tensord/tensord/cuda/internal/driver"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/plan"
	"github.com/tensord/tensord/tensor"
)

// mostPrefetchedBytes leaves most of the L2 cache to the kernel that runs.
const mostPrefetchedBytes = 8 << 20

var gemmSM90 = family{name: "gemm_sm90", ops: []ir.Op{ir.MatMul, ir.Conv}, needs: wgmma,
	prepare: prepareGemmSM90, fuses: fusesGemmSM90, lower: lowerGemmSM90, configs: namesOf(tileConfigs)}

// packedGemm is a kernel that prepareGemmSM90 has made.
type packedGemm struct {
	gemm
	packedConv
	convolves, gated, loadsPoints bool
	kTiles                        int
}

func newPackedGemm(k *backend.Kernel) *packedGemm {
	p := &packedGemm{gemm: newGemm(k), gated: k.IsGated(), kTiles: k.Operands[1].Shape[0]}
	p.packedConv, p.convolves = k.Anchor.Attr.(ir.NativeAttr).Params.(packedConv)
	p.loadsPoints = p.hasPointLoads()
	return p
}

// hasPointLoads reports whether the epilogue loads a tensor of the result's size, such as a residual.
func (p *packedGemm) hasPointLoads() bool {
	return p.Expr != nil && slices.ContainsFunc(p.Expr.Instrs, func(in backend.Instr) bool {
		return in.Kind == backend.Load && !p.Buffers[in.Buffer].Constant
	})
}

// width returns the length of a convolution's lines of results.
func (p *packedGemm) width() int { return p.Anchor.Shape[p.Anchor.Rank()-2] }

func fusesGemmSM90(_ *Target, k *backend.Kernel) bool {
	p := newPackedGemm(k)
	return p.fusesInQuads() && (!p.isGrouped() || !p.gated && !storesMoments(p.Expr))
}

func lowerGemmSM90(t *Target, k *backend.Kernel) (lowered, error) {
	p := newPackedGemm(k)
	launch := t.writeGemmSM90(p, cheapest(t, tileConfigs, func(c tileConfig) float64 { return t.gemmSM90Cycles(p, c) }))
	if p.m == 1 { // a single row has an epilogue of its own, which no other tile will need
		return single(launch)
	}
	return single(withVariants(launch, func() (variants []backend.Launch) {
		for _, c := range tileConfigs {
			if c.splitK == 1 && c.fits(p) {
				variants = append(variants, t.writeGemmSM90(p, c))
			}
		}
		return variants
	}))
}

func (t *Target) writeGemmSM90(p *packedGemm, c tileConfig) backend.Launch {
	s, work := newWriter(p.Kernel), t.share(p, c)
	defer s.release()
	tensorMap := p.writeCursor(s, c)
	s.buffer("weights", p.b.Buffer, p.b.Offset)
	s.flag("weights_are_ready", p.Buffers[p.b.Buffer].Constant)
	s.flag("prefetches", p.prefetchedBytes(c, work) <= 4*mostPrefetchedBytes) // more would leave the cache before its use
	s.flag("keeps_weights", work.keepsWeights)
	s.field("const char *", "next_weights", 8, make([]byte, 8))
	s.scalar("next_bytes", tensor.Uint32, 0)
	s.index("m", p.m)
	s.index("n", p.epilogueColumns())
	s.index("padded_n", p.b.Shape[1])
	s.index("steps", work.steps)
	s.index("stages", work.stages)
	s.index("split_k", c.splitK)
	s.index("log2_split_k", bits.Len(uint(c.splitK))-1)
	s.index("tiles", work.tiles())
	s.index("tap_bytes", 128*p.Dilations[2])
	s.flag("rows_first", p.rowsFirst())
	s.flag("backward", false)
	s.index("last_row", (work.rowTiles-1)*c.rows())
	if p.rowsFirst() {
		s.divisor("minor_tiles", work.rowTiles)
	} else {
		s.divisor("minor_tiles", work.columnTiles)
	}

	s.line("#define CONVOLVES %t\n#define GROUPED %t\ntypedef f32 Acc;", p.convolves, p.isGrouped())
	s.line("constexpr int GROUPS = %d, M_TILES = %d, BN = %d, TAPS = %d, REGISTERS = %d;", c.groups, c.mTiles, c.columns, c.taps(), c.registers())
	s.line("constexpr bool PING_PONG = %t, IS_LARGE = %t;", c.has(pingPong), c.isLarge())
	s.include("hopper.cuh")
	writeWGMMA(s, c.columns, cTypes[p.a.DType])
	p.writeEpilogue(s, 8, quadEpilogue)
	s.include("gemm_sm90_producer.cuh")
	s.include("gemm_sm90.cu")
	s.tensorMap("a", tensorMap, Ref{p.a.Buffer, 2 * p.a.Offset}) // last, so that the parameter ends at its alignment

	config := plan.LaunchConfig{Grid: [3]int{work.blocks, 1, c.splitK}, Block: [3]int{c.threads()}, SharedBytes: work.sharedBytes}
	if work.isAlone {
		config.SharedBytes = t.arch.sharedBytesAlone(work.sharedBytes)
	}
	kind := ""
	if p.convolves {
		kind = "conv_"
	}
	launch := s.launch(name("gemm_sm90_"+kind+c.tile.String(), p.Expr), config)
	code := launch.Impl.(*Code)
	code.Cluster, code.MaxSharedBytes = c.splitK, t.arch.sharedBytes()
	// A layer of few rows leaves memory idle, and its time is mostly the wait for its weights.
	if work.tiles() <= 2*t.arch.Multiprocessors {
		code.NextWeightsAt = s.place("next_weights")
	}
	if !p.rowsFirst() && work.tiles() > work.blocks {
		code.BackwardAt = s.place("backward")
	}
	if p.Buffers[p.b.Buffer].Constant {
		code.Weights = Span{Ref{p.b.Buffer, 2 * p.b.Offset}, min(2*p.b.Shape.Elements(), mostPrefetchedBytes)}
	}
	return launch
}

// prefetchedBytes returns the weights of the tiles in the first row that blocks start with.
func (p *packedGemm) prefetchedBytes(c tileConfig, work workShare) int {
	tiles := work.blocks
	if p.rowsFirst() {
		tiles = ceilDiv(tiles, work.rowTiles)
	}
	return min(tiles, work.columnTiles) * work.steps * c.weightBytes()
}

// rowsFirst has the blocks that run together share the larger operand, so that memory yields it once.
func (p *packedGemm) rowsFirst() bool { return p.n > p.m }

// writeCursor writes the fields by which the producer walks the left operand, and returns its tensor map.
func (p *packedGemm) writeCursor(s *writer, c tileConfig) driver.TensorMap {
	tensorMap := driver.TensorMap{IsBF16: p.a.DType == tensor.BFloat16, Rank: len(p.a.Shape), Rows: c.fetchedRows()}
	// TMA counts axes from the innermost, and wants a stride even for an axis of one.
	stride := 8
	for i := range tensorMap.Rank {
		axis := tensorMap.Rank - 1 - i
		tensorMap.Sizes[i] = p.a.Shape[axis]
		if i > 0 && p.a.Shape[axis] > 1 {
			stride = p.a.Strides[axis]
		}
		tensorMap.StrideBytes[i] = 2 * stride
	}
	if !p.convolves {
		return tensorMap
	}
	for i, suffix := range []string{"_x", "_y"} {
		axis := 2 - i
		tensorMap.Lower[i], tensorMap.Upper[i], tensorMap.Steps[i] = -p.Before[axis], p.After[axis]-p.reach(axis), p.Strides[axis]
		s.index("stride"+suffix, p.Strides[axis])
		s.index("before"+suffix, p.Before[axis])
		s.index("dilation"+suffix, p.Dilations[axis])
	}
	tensorMap.Upper[0] += p.droppedPixels(c)
	if p.isGrouped() {
		s.index("slab_channels", p.SlabChannels)
		s.index("slab_columns", p.SlabColumns)
		s.divisor("slab_pitch", p.slabPitch())
	}
	s.index("out_width", p.width())
	s.divisor("width", p.width()+p.droppedPixels(c))
	s.divisor("height", p.m/p.a.Shape[0]/p.width())
	s.divisor("steps_x", p.Taps[2]/c.taps())
	s.divisor("channel_tiles", p.kTiles/p.Taps[1]/p.Taps[2])
	return tensorMap
}

// droppedPixels returns the rows that a halo adds to each line of results.
func (p *packedGemm) droppedPixels(c tileConfig) int {
	if c.has(halo) {
		return p.reach(2)
	}
	return 0
}

// The operands of the widest wgmma, of which a narrower one takes the first.
var wgmmaPlaces, wgmmaAccumulators = func() (string, string) {
	var places, accumulators []string
	for i := range 128 {
		places, accumulators = append(places, "%"+strconv.Itoa(i)), append(accumulators, `"+f"(acc[`+strconv.Itoa(i)+"])")
	}
	return strings.Join(places, ", "), strings.Join(accumulators, ", ")
}()

// writeWGMMA spells out the instruction that adds 64 x 16 by 16 x columns to the accumulators, each of which it names.
func writeWGMMA(s *writer, columns int, dtype string) {
	places, _, _ := strings.Cut(wgmmaPlaces, ", %"+strconv.Itoa(columns/2))
	accumulators, _, _ := strings.Cut(wgmmaAccumulators, `, "+f"(acc[`+strconv.Itoa(columns/2))
	s.line("DEVICE void wgmma(f32 (&acc)[BN / 2], u64 a, u64 b) {")
	s.words(`  asm volatile("wgmma.mma_async.sync.aligned.m64n`, strconv.Itoa(columns), "k16.f32.", dtype, ".", dtype, " {", places,
		"}, %", strconv.Itoa(columns/2), ", %", strconv.Itoa(columns/2+1), `, 1, 1, 1, 0, 0;" : `, accumulators, ` : "l"(a), "l"(b));`)
	s.line("}")
}
