package codegen

import (
	"fmt"
	"math/bits"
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
	prepare: prepareGemmSM90, fuses: fusesByColumns, lower: lowerGemmSM90}

func lowerGemmSM90(t *Target, k *backend.Kernel) (lowered, error) {
	p := newGemm(k)
	launch := t.writeGemmSM90(p, t.tileConfig(p))
	if p.m == 1 { // a single row has an epilogue of its own, which no other tile will need
		return single(launch)
	}
	return single(withVariants(launch, func() (variants []backend.Launch) {
		for _, tile := range Tiles {
			variants = append(variants, t.writeGemmSM90(p, TileConfig{Tile: tile, SplitK: 1}))
		}
		return variants
	}))
}

func (t *Target) writeGemmSM90(p gemm, config TileConfig) backend.Launch {
	s, tile, kTiles := newWriter(p.Kernel), config.Tile, p.b.Shape[0]
	rowTiles, columnTiles := ceilDiv(p.m, tile.Rows()), ceilDiv(p.n, tile.Columns)
	blocks, stages := t.occupy(config, rowTiles*columnTiles, kTiles)

	w, convolves := p.Anchor.Attr.(ir.NativeAttr).Params.(window)
	tensorMap := driver.TensorMap{IsBF16: p.a.DType == tensor.BFloat16, Rank: len(p.a.Shape), Rows: tile.Rows()}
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
	if convolves {
		for i, suffix := range []string{"_x", "_y"} {
			axis := 1 - i
			tensorMap.Lower[i], tensorMap.Upper[i], tensorMap.Steps[i] = -w.Before[axis], w.After[axis]-w.reach(axis), w.Strides[axis]
			s.index("stride"+suffix, w.Strides[axis])
			s.index("before"+suffix, w.Before[axis])
			s.index("dilation"+suffix, w.Dilations[axis])
		}
		width := p.Anchor.Shape[p.Anchor.Rank()-2]
		s.divisor("width", width)
		s.divisor("height", p.m/p.a.Shape[0]/width)
		s.divisor("taps_x", w.Taps[1])
		s.divisor("channel_tiles", kTiles/w.Taps[0]/w.Taps[1])
	}
	s.buffer("weights", p.b.Buffer, p.b.Offset)
	s.flag("weights_are_ready", p.Buffers[p.b.Buffer].Constant)
	s.field("const char *", "next_weights", 8, make([]byte, 8))
	s.scalar("next_bytes", tensor.Uint32, 0)
	s.index("m", p.m)
	s.index("n", p.n)
	s.index("padded_n", p.b.Shape[1])
	s.index("k_tiles", kTiles)
	s.index("stages", stages)
	s.index("split_k", config.SplitK)
	s.index("log2_split_k", bits.Len(uint(config.SplitK))-1)
	s.index("tiles", rowTiles*columnTiles)
	// Blocks that run together share the larger operand, so that memory yields it once.
	s.flag("rows_first", p.n > p.m)
	if p.n > p.m {
		s.divisor("minor_tiles", rowTiles)
	} else {
		s.divisor("minor_tiles", columnTiles)
	}

	s.line("#define CONVOLVES %t\ntypedef f32 Acc;", convolves)
	s.line("constexpr int GROUPS = %d, M_TILES = %d, BN = %d, REGISTERS = %d;\nconstexpr bool PING_PONG = %t, IS_LARGE = %t;",
		tile.Groups, tile.MTiles, tile.Columns, tile.registers(), tile.PingPong, tile.isLarge())
	s.include("hopper.cuh")
	writeWGMMA(s, tile.Columns, cTypes[p.a.DType])
	p.writeEpilogue(s, 8, true)
	s.include("gemm_sm90.cu")
	s.tensorMap("a", tensorMap, Ref{p.a.Buffer, 2 * p.a.Offset}) // last, so that the parameter ends at its alignment

	kind := ""
	if convolves {
		kind = "conv_"
	}
	kernelName := name(fmt.Sprintf("gemm_sm90_%s%v", kind, tile), p.Expr)
	launch := s.launch(kernelName, plan.LaunchConfig{Grid: [3]int{blocks, 1, config.SplitK}, Block: [3]int{tile.threads()},
		SharedBytes: config.sharedBytes(stages)})
	kernel := launch.Impl.(*Code)
	kernel.Cluster, kernel.MaxSharedBytes = config.SplitK, t.arch.sharedBytes()
	// A layer of few rows leaves memory idle, and its time is mostly the wait for its weights.
	if rowTiles*columnTiles <= 2*t.arch.Multiprocessors {
		kernel.NextWeightsAt = s.places["next_weights"]
	}
	if p.Buffers[p.b.Buffer].Constant {
		kernel.Weights = Span{Ref{p.b.Buffer, 2 * p.b.Offset}, min(2*p.b.Shape.Elements(), mostPrefetchedBytes)}
	}
	return launch
}

// writeWGMMA spells out the instruction that adds 64 x 16 by 16 x columns to the accumulators, each of which it names.
func writeWGMMA(s *writer, columns int, dtype string) {
	var places, accumulators []string
	for i := range columns / 2 {
		places, accumulators = append(places, "%"+strconv.Itoa(i)), append(accumulators, `"+f"(acc[`+strconv.Itoa(i)+"])")
	}
	s.line("DEVICE void wgmma(f32 (&acc)[BN / 2], u64 a, u64 b) {")
	s.line(`  asm volatile("wgmma.mma_async.sync.aligned.m64n%dk16.f32.%s.%[2]s {%s}, %%%d, %%%d, 1, 1, 1, 0, 0;" : %s : "l"(a), "l"(b));`,
		columns, dtype, strings.Join(places, ", "), columns/2, columns/2+1, strings.Join(accumulators, ", "))
	s.line("}")
}
