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

var flashSM90 = family{name: "flash_sm90", ops: []ir.Op{ir.Attention}, needs: wgmma, prepare: prepareFlashSM90, lower: lowerFlashSM90}

// flashTile is a configuration of flash_sm90.cu: its warpgroups of 64 queries, the keys
// that they take at once, and the blocks that share a multiprocessor.
type flashTile struct{ groups, keys, blocks int }

var flashTiles = []flashTile{{1, 64, 3}, {1, 64, 2}, {1, 128, 2}, {2, 64, 1}, {2, 128, 1}, {2, 192, 1}, {3, 64, 1}, {3, 128, 1}, {4, 64, 1}}

func (c flashTile) String() string {
	return fmt.Sprintf("flash_sm90_%dx%dx%d", 64*c.groups, c.keys, c.blocks)
}

// FlashConfigs names the configurations of attention on Hopper, for WithConfig.
func FlashConfigs() (names []string) {
	for _, c := range flashTiles {
		names = append(names, c.String())
	}
	return names
}

func prepareFlashSM90(t *Target, b *ir.Builder, p problem) *ir.Value {
	if !strings.HasPrefix(t.pinned, "flash_sm90") {
		return nil
	}
	return prepareFlashInHalf(b, p, "flash_sm90", 256)
}

func lowerFlashSM90(t *Target, k *backend.Kernel) (lowered, error) {
	f := newFlash(k)
	tiles := slices.DeleteFunc(slices.Clone(flashTiles), func(c flashTile) bool { return !c.fits(t, f) })
	at := max(slices.IndexFunc(tiles, func(c flashTile) bool { return c.String() == t.pinned }), 0)
	return single(t.writeFlashSM90(f, tiles[at]))
}

// fits reports whether the accumulators fit in the registers, and two stages in shared memory.
func (c flashTile) fits(t *Target, f *flash) bool {
	const others = 30
	registers := []int{232, 160, 112}[max(c.groups-2, 0)]
	if c.blocks == 3 {
		registers = 128
	} else if c.blocks == 2 {
		registers = 168
	}
	needed := f.width()/2 + c.keys*3/4 + others
	if f.maskRows == 2 {
		needed += c.keys / 2
	}
	_, stages := c.rings(t, f)
	return needed <= registers && stages >= 2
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
	items := f.batch * f.heads * (ceilDiv(f.queries, tile) + f.texts)
	s.index("items", items)
	s.line("constexpr int DEPTH = %d, WIDTH = %d, GROUPS = %d, KEYS = %d, BLOCKS = %d, Q_SLOTS = %d, STAGES = %d;",
		f.depth(), f.width(), c.groups, c.keys, c.blocks, slots, stages)
	s.include("hopper.cuh")
	writeFlashWGMMA(s, c.keys, f.width(), dtype)
	s.include("flash_sm90.cu")
	// Last, so that the parameter ends at its alignment.
	f.mapRows(s, "q_map", f.q, 64)
	f.mapRows(s, "k_map", f.k, c.keys)
	f.mapRows(s, "v_map", f.v, c.keys)

	// Blocks take the items in turn. Where those differ in length, no block may keep meeting the same slot.
	blocks := min(items, c.blocks*t.arch.Multiprocessors)
	for f.Causal && !f.Packed && blocks < items && !areCoprime(blocks, f.slots(tile)) {
		blocks--
	}
	config := grid(blocks, 128*c.groups+32)
	if c.groups > 1 {
		config.Block[0] += 96
	}
	config.SharedBytes = c.sharedBytes(f, slots, stages)
	return s.launch(c.String(), config)
}

func areCoprime(a, b int) bool {
	for b != 0 {
		a, b = b, a%b
	}
	return a == 1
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
