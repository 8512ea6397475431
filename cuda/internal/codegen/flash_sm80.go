package codegen

import (
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var flashSM80 = family{name: "flash_sm80", ops: []ir.Op{ir.Attention}, needs: mmaSync, prepare: prepareFlashSM80, lower: lowerFlashSM80}

func prepareFlashSM80(_ *Target, b *ir.Builder, p problem) *ir.Value {
	return prepareFlashInHalf(b, p, "flash_sm80", 128)
}

func lowerFlashSM80(t *Target, k *backend.Kernel) (lowered, error) {
	const warps = 4
	f, parts := newFlash(k), 1
	if t.sharesKeys(f.q.Shape) {
		parts = warps
	}
	variants := func() []backend.Launch { return []backend.Launch{t.writeFlashSM80(f, 1), t.writeFlashSM80(f, warps)} }
	return single(withVariants(t.writeFlashSM80(f, parts), variants))
}

// sharesKeys reports whether queries of a shape are too few to fill the GPU, unless several warps take the same ones.
func (t *Target) sharesKeys(q tensor.Shape) bool {
	return q[0]*q[1]*ceilDiv(q[2], 64) <= t.arch.Multiprocessors/2 || q[2] <= 16
}

// writeFlashSM80 has so many warps share the keys of each 16 queries.
func (t *Target) writeFlashSM80(f *flash, parts int) backend.Launch {
	const threads = 128 // as in flash_sm80.cu
	tile := 64 / parts
	depth, width := f.depth(), f.width()
	stageKeys := 64
	if parts > 1 && depth+width <= 128 { // more would not fit in every GPU's shared memory
		stageKeys = 128
	}
	s := f.writer(tile)
	s.flag("warms_up", t.arch.Number >= 90 && f.batch*f.heads*f.slots(tile) <= 2*t.arch.Multiprocessors)
	s.line("constexpr int DEPTH = %d, WIDTH = %d, PARTS = %d, KEYS = %d;", depth, width, parts, stageKeys)
	s.include("flash_sm80.cu")
	config := f.grid(tile, threads)
	config.SharedBytes = 2*tile*(max(depth, width)+8) + 2*stageKeys*(2*(depth+8+width+8)+4)
	return s.launch("flash_sm80", config)
}
