package codegen

import (
	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

var flashSIMT = family{name: "flash_simt", ops: []ir.Op{ir.Attention}, prepare: prepareFlashSIMT, lower: lowerFlashSIMT}

// simtAttention has the sizes of flash_simt.cu.
type simtAttention struct{ depth, width, keys int }

const simtQueries = 64

func newSIMTAttention(depth, width int) simtAttention {
	a := simtAttention{roundUp(depth, 16), roundUp(width, 16), 32}
	if a.depth+a.width > 128 {
		a.keys = 16
	}
	return a
}

func (a simtAttention) sharedBytes() int {
	return 4 * ((simtQueries+a.keys)*(a.depth+4) + a.keys*a.width)
}

// prepareFlashSIMT takes what has keys to skip, or too many scores to store. For the rest, whole products are faster.
func prepareFlashSIMT(t *Target, b *ir.Builder, p problem) *ir.Value {
	const (
		maxWidth        = 256 // the sums must fit in registers
		maxStoredScores = 1 << 27
	)
	attr, a := p.Attr.(ir.AttentionAttr), newSIMTAttention(p.args[0].Shape[3], p.args[2].Shape[3])
	skips := attr.Packed || attr.IsBanded() && p.args[0].Shape[2] >= 16
	scores := p.args[0].Shape[:3].Elements() * p.args[1].Shape[2]
	if !skips && scores <= maxStoredScores || !flashTakes(p) || p.DType == tensor.Float64 || a.width > maxWidth || a.sharedBytes() > t.arch.sharedBytes() {
		return nil
	}
	return p.native(b, "flash_simt", attr, p.args...)
}

func lowerFlashSIMT(_ *Target, k *backend.Kernel) (lowered, error) {
	f := newFlash(k)
	s, a := f.writer(simtQueries), newSIMTAttention(f.q.Shape[3], f.v.Shape[3])
	s.line("constexpr int DEPTH = %d, WIDTH = %d, KEYS = %d;", a.depth, a.width, a.keys)
	s.include("flash_simt.cu")
	config := f.grid(simtQueries, 128)
	config.SharedBytes = a.sharedBytes()
	return single(s.launch("flash_simt", config))
}
