package codegen

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tensord/tensord/cuda/internal/driver"
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var flashSM90 = family{name: "flash_sm90", ops: []ir.Op{ir.Attention}, needs: wgmma, prepare: prepareFlashSM90, lower: lowerFlashSM90,
	configs: namesOf(flashTiles)}

// flashTile is a configuration of flash_sm90.cu: its warpgroups of 64 queries, the keys
// that they take at once, and the blocks that share a multiprocessor.
type flashTile struct {
	groups, keys, blocks int
	// registers are what each thread of a warpgroup has.
	registers int
	// step and wideStep are the nanoseconds that 64 queries take for 64 keys, with
	// heads of 64 and of 128. They come from BenchmarkFlashConfigs on an H100.
	step, wideStep float64
}

var flashTiles = []flashTile{
	{1, 64, 3, 128, 370, 510}, {1, 64, 2, 168, 410, 510}, {1, 128, 2, 168, 356, 510},
	{2, 64, 1, 232, 410, 530}, {2, 128, 1, 232, 352, 410}, {3, 128, 1, 160, 295, 410}, {4, 64, 1, 112, 313, 510},
}

func (c flashTile) String() string {
	return fmt.Sprintf("flash_sm90_%dx%dx%d", 64*c.groups, c.keys, c.blocks)
}

// prepareFlashSM90 leaves a few queries to flash_sm80, whose warps then share the keys.
func prepareFlashSM90(_ *Target, b *ir.Builder, p problem) *ir.Value {
	q, v := p.args[0].Shape, p.args[2].Shape
	if q[2] < 16 && max(q[3], v[3]) <= 128 || max(q[2], v[2]) >= 1<<30 { // TMA's coordinates have 32 bits
		return nil
	}
	return prepareFlashInHalf(b, p, "flash_sm90", 256)
}

func lowerFlashSM90(t *Target, k *backend.Kernel) (lowered, error) {
	f := newFlash(k)
	tiles := slices.DeleteFunc(slices.Clone(flashTiles), func(c flashTile) bool { return !c.fits(t, f) })
	best := cheapest(t, tiles, func(c flashTile) float64 { return c.cost(t, f) })
	return single(withVariants(t.writeFlashSM90(f, best), func() (variants []backend.Launch) {
		for _, c := range tiles {
			variants = append(variants, t.writeFlashSM90(f, c))
		}
		return variants
	}))
}

// fits reports whether the accumulators fit in the registers, and two stages in shared memory.
func (c flashTile) fits(t *Target, f *flash) bool {
	const others = 20
	needed := f.width()/2 + c.keys*3/4 + others
	if f.maskRows == 2 {
		needed += c.keys / 2
	}
	_, stages := c.rings(t, f)
	return needed <= c.registers && stages >= 2
}

// cost estimates the time. A tile's start and end take about as long as one more step, and less while another block works.
func (c flashTile) cost(t *Target, f *flash) float64 {
	tile := 64 * c.groups
	tiles, keys := ceilDiv(f.queries, tile), f.keys
	if f.texts > 1 { // their lengths are data. Most texts are short, and would leave a larger tile's warpgroups idle
		return float64(c.groups*c.keys) / float64(c.blocks)
	}
	steps := float64(ceilDiv(keys, c.keys))
	if before, after := f.Reach(keys); f.Window > 0 && before+after+tile < keys {
		steps = float64(ceilDiv(before+after+64, c.keys))
	} else if f.Causal {
		steps -= float64(max(min(f.queries, keys)-tile, 0)) / float64(2*c.keys)
	}
	rounds := ceilDiv(f.batch*f.heads*tiles, t.arch.Multiprocessors)
	step, ends := c.step, 1.0
	if c.blocks > 1 && rounds > 1 {
		ends = 0.6
	}
	if f.width() > 64 {
		step = c.wideStep
	}
	return float64(rounds*c.groups) * (steps*float64(c.keys)/64 + ends) * step
}

// rings returns the slots for queries, and for keys and values.
func (c flashTile) rings(t *Target, f *flash) (slots, stages int) {
	const maxStages = 4
	room := (t.arch.sharedBytes()+1024)/c.blocks - 1024
	for slots = 2; slots > 0; slots-- {
		for stages = maxStages; stages >= 2; stages-- {
			if c.sharedBytes(f, slots, stages) <= room {
				return slots, stages
			}
		}
	}
	return 0, 0
}

func (c flashTile) sharedBytes(f *flash, slots, stages int) int {
	const workAndBarriers = 512
	depth, width := roundUp(f.depth(), 64), roundUp(f.width(), 64)
	return slots*c.groups*64*2*max(depth, width) + stages*c.keys*(2*(depth+width)+4) + workAndBarriers
}

func (t *Target) writeFlashSM90(f *flash, c flashTile) backend.Launch {
	tile, dtype := 64*c.groups, cTypes[f.Anchor.DType]
	s := f.writer(tile)
	slots, stages := c.rings(t, f)
	items, blocks, run := f.batch*f.heads*f.allSlots(tile), c.blocks*t.arch.Multiprocessors, 1
	if all := f.heads * f.slots(tile); f.Packed && all <= 2*blocks {
		blocks = all // too few tiles to even out their lengths, which the GPU does as it starts the blocks
	}
	if f.Causal && !f.Packed && items > blocks {
		run = 2
	}
	s.index("run", run)
	s.line("constexpr int DEPTH = %d, WIDTH = %d, GROUPS = %d, KEYS = %d, BLOCKS = %d, Q_SLOTS = %d, STAGES = %d;",
		f.depth(), f.width(), c.groups, c.keys, c.blocks, slots, stages)
	s.include("hopper.cuh")
	writeFlashWGMMA(s, c.keys, f.width(), dtype)
	s.include("flash_sm90.cu")
	// Last, so that the parameter ends at its alignment.
	f.mapRows(s, "q_map", f.q, 64)
	f.mapRows(s, "k_map", f.k, c.keys)
	f.mapRows(s, "v_map", f.v, c.keys)

	config := grid(min(ceilDiv(items, run), blocks), 128*c.groups+32)
	if c.groups > 1 {
		config.Block[0] += 96
	}
	config.SharedBytes = c.sharedBytes(f, slots, stages)
	if !f.Packed && items <= t.arch.Multiprocessors {
		config.SharedBytes = t.arch.sharedBytesAlone(config.SharedBytes)
	}
	launch := s.launch(c.String(), config)
	launch.Impl.(*Code).MaxSharedBytes = t.arch.sharedBytes()
	return launch
}

// mapRows describes an operand to TMA, as copy_rows reads it.
func (f *flash) mapRows(s *writer, name string, x backend.Operand, rows int) {
	m := driver.TensorMap{IsBF16: x.DType == tensor.BFloat16, Rank: 4, Rows: rows, Tiled: true}
	for i := range 4 {
		m.Sizes[i], m.StrideBytes[i] = x.Shape[3-i], 16
		if m.Sizes[i] > 1 {
			m.StrideBytes[i] = 2 * x.Strides[3-i]
		}
	}
	at := 2 * x.Offset
	if f.Packed {
		m.Sizes[1], m.Sizes[3], m.StrideBytes[3] = rows, x.Shape[2]+1, m.StrideBytes[1]
		at -= rows * m.StrideBytes[1]
	}
	s.tensorMap(name, m, Ref{x.Buffer, at})
}

// writeFlashWGMMA spells out the products of 64 x 16 queries by keys, and of 64 x 16 weights in registers by values.
func writeFlashWGMMA(s *writer, keys, width int, dtype string) {
	write := func(name string, columns int, access, left, operands, inputs string, count int) {
		var places, accumulators []string
		for i := range columns / 2 {
			places = append(places, fmt.Sprint("%", i))
			accumulators = append(accumulators, fmt.Sprintf(`"%sf"(acc[%d][%d])`, access, i/4, i%4))
		}
		var numbers []any
		for i := range count {
			numbers = append(numbers, columns/2+i)
		}
		s.line("DEVICE void %s(f32 (&acc)[%d][4], %s, u64 b) {", name, columns/8, left)
		s.line(`  asm volatile("wgmma.mma_async.sync.aligned.m64n%dk16.f32.%s.%[2]s {%s}, %s;" : %s : %s, "l"(b));`,
			columns, dtype, strings.Join(places, ", "), fmt.Sprintf(operands, numbers...), strings.Join(accumulators, ", "), inputs)
		s.line("}")
	}
	write("score_first", keys, "=", "u64 a", "%%%d, %%%d, 0, 1, 1, 0, 0", `"l"(a)`, 2)
	write("score_more", keys, "+", "u64 a", "%%%d, %%%d, 1, 1, 1, 0, 0", `"l"(a)`, 2)
	write("sum_values", width, "+", "const u32 (&a)[4]", "{%%%d, %%%d, %%%d, %%%d}, %%%d, 1, 1, 1, 1", `"r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])`, 5)
}
