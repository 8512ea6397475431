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

// lowerPacked writes the kernel of a product that pack has made.
func (t *Target) lowerPacked(p product) backend.Launch {
	launch := t.writePacked(p, t.schedule(p))
	if p.m == 1 { // a single row has an epilogue of its own, which no other tile will need
		return launch
	}
	return withSiblings(launch, func() (siblings []backend.Launch) {
		for _, tile := range Tiles {
			siblings = append(siblings, t.writePacked(p, Schedule{Tile: tile, Splits: 1}))
		}
		return siblings
	})
}

func (t *Target) writePacked(p product, schedule Schedule) backend.Launch {
	s, tile, steps := newSource(p.Kernel), schedule.Tile, p.b.Shape[0]
	rowTiles, columnTiles := ceilDiv(p.m, tile.Rows()), ceilDiv(p.n, tile.Columns)
	blocks, stages := t.occupy(schedule, rowTiles*columnTiles, steps)

	w, convolves := p.Anchor.Attr.(ir.NativeAttr).Params.(window)
	tensorMap := driver.TensorMap{IsBF16: p.a.DType == tensor.BFloat16, Rank: len(p.a.Shape), Rows: tile.Rows()}
	// The copy engine counts axes from the innermost, and wants a stride even for an axis of one.
	stride := 8
	for i := range tensorMap.Rank {
		axis := tensorMap.Rank - 1 - i
		if tensorMap.Sizes[i] = p.a.Shape[axis]; i > 0 && p.a.Shape[axis] > 1 {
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
		s.divisor("channel_steps", steps/w.Taps[0]/w.Taps[1])
	}
	s.buffer("weights", p.b.Buffer, p.b.Offset)
	s.flag("weights_are_ready", p.Buffers[p.b.Buffer].Constant)
	s.field("const char *", "next_weights", 8, make([]byte, 8))
	s.scalar("next_bytes", tensor.Uint32, 0)
	s.index("m", p.m)
	s.index("n", p.n)
	s.index("padded_n", p.b.Shape[1])
	s.index("steps", steps)
	s.index("stages", stages)
	s.index("splits", schedule.Splits)
	s.index("split_bits", bits.Len(uint(schedule.Splits))-1)
	s.index("tiles", rowTiles*columnTiles)
	// Blocks that run together share the larger operand, so that memory yields it once.
	s.flag("rows_first", p.n > p.m)
	if p.n > p.m {
		s.divisor("minor_tiles", rowTiles)
	} else {
		s.divisor("minor_tiles", columnTiles)
	}

	s.line("#define CONVOLVES %t\ntypedef f32 Sum;", convolves)
	s.line("constexpr int GROUPS = %d, SLABS = %d, BN = %d, TEAMS = %d, REGISTERS = %d;\nconstexpr bool IS_LARGE = %t;",
		tile.Groups, tile.Slabs, tile.Columns, tile.Teams, tile.registers(), tile.isLarge())
	s.include("hopper.cuh")
	writeMultiplyAdd(s, tile.Columns, cTypes[p.a.DType])
	p.writeFinish(s, 8, true)
	s.include("packed.cu")
	s.tensorMap("a", tensorMap, Ref{p.a.Buffer, 2 * p.a.Offset}) // last, so that the parameter ends at its alignment

	kernelName := name(fmt.Sprintf("packed_%s_%v", p.Anchor.Attr.(ir.NativeAttr).Name, tile), p.Expr)
	launch := s.launch(kernelName, plan.LaunchConfig{Grid: [3]int{blocks, 1, schedule.Splits}, Block: [3]int{tile.threads()},
		SharedBytes: schedule.sharedBytes(stages)})
	kernel := launch.Impl.(*Kernel)
	kernel.Cluster, kernel.MaxSharedBytes = schedule.Splits, hopperSharedBytes
	// A layer of few rows leaves memory idle, and its time is mostly the wait for its weights.
	if rowTiles*columnTiles <= 2*t.multiprocessors {
		kernel.NextWeightsAt = s.places["next_weights"]
	}
	if p.Buffers[p.b.Buffer].Constant {
		kernel.Weights = Span{Ref{p.b.Buffer, 2 * p.b.Offset}, min(2*p.b.Shape.Elements(), mostPrefetchedBytes)}
	}
	return launch
}

// writeMultiplyAdd spells out the instruction that adds 64 x 16 by 16 x columns to the sums, each of which it names.
func writeMultiplyAdd(s *source, columns int, dtype string) {
	var places, sums []string
	for i := range columns / 2 {
		places, sums = append(places, "%"+strconv.Itoa(i)), append(sums, `"+f"(sums[`+strconv.Itoa(i)+"])")
	}
	s.line("DEVICE void multiply_add(f32 (&sums)[BN / 2], u64 a, u64 b) {")
	s.line(`  asm volatile("wgmma.mma_async.sync.aligned.m64n%dk16.f32.%s.%[2]s {%s}, %%%d, %%%d, 1, 1, 1, 0, 0;" : %s : "l"(a), "l"(b));`,
		columns, dtype, strings.Join(places, ", "), columns/2, columns/2+1, strings.Join(sums, ", "))
	s.line("}")
}
