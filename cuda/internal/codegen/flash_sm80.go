package codegen

import (
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
)

var flashSM80 = family{name: "flash_sm80", ops: []ir.Op{ir.Attention}, needs: mmaSync, prepare: prepareFlashSM80, lower: lowerFlashSM80}

func prepareFlashSM80(_ *Target, b *ir.Builder, p problem) *ir.Value {
	return prepareFlashInHalf(b, p, "flash_sm80", 128)
}

func lowerFlashSM80(t *Target, k *backend.Kernel) (lowered, error) {
	const warps = 4
	f, parts := newFlash(k), 1
	if f.batch*f.heads*ceilDiv(f.queries, 64) <= t.arch.Multiprocessors/2 || f.queries <= 16 {
		parts = warps
	}
	variants := func() []backend.Launch { return []backend.Launch{writeFlashSM80(f, 1), writeFlashSM80(f, warps)} }
	return single(withVariants(writeFlashSM80(f, parts), variants))
}

// writeFlashSM80 has so many warps share the keys of each 16 queries.
func writeFlashSM80(f *flash, parts int) backend.Launch {
	const threads = 128 // as in flash_sm80.cu
	tile := 64 / parts
	depth, width := f.depth(), f.width()
	stageKeys := 64
	if parts > 1 && depth+width <= 128 { // more would not fit in every GPU's shared memory
		stageKeys = 128
	}
	s := f.writer(tile)
	s.line("constexpr int DEPTH = %d, WIDTH = %d, PARTS = %d, KEYS = %d;", depth, width, parts, stageKeys)
	s.include("warp_rows.cuh")
	s.include("flash_sm80.cu")
	config := f.grid(tile, threads)
	config.SharedBytes = 2*tile*(max(depth, width)+8) + 2*stageKeys*(2*(depth+8+width+8)+4)
	return s.launch("flash_sm80", config)
}
