package codegen

import (
	"math"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// simt runs any product or convolution, on the ordinary cores.
var simt = family{name: "simt", ops: []ir.Op{ir.MatMul, ir.Conv}, prepare: prepareSIMT, accepts: always, fuses: fusesUngated, lower: lowerSIMT}

func prepareSIMT(_ *Target, b *ir.Builder, p problem) *ir.Value {
	if p.Op != ir.Conv {
		return nil
	}
	return b.Like(p.Value, p.args[0], denseWeights(b, p.args[1]))
}

// accumulatorType returns the dtype that simt.cu adds in. Integers are unsigned there, so that they wrap.
func accumulatorType(dtype tensor.DType) tensor.DType {
	switch {
	case dtype.IsFloat():
		return widened(dtype)
	case dtype.Size() == 8:
		return tensor.Uint64
	default:
		return tensor.Uint32
	}
}

// simtTile returns, of the tiles that give each multiprocessor work, the one with which the busiest ends first.
func (t *Target) simtTile(p gemm) (rows, columns int) {
	rows, columns = 32, 32
	least := math.MaxInt
	// A smaller tile loads more for each product, so its cost is more than its area.
	for _, tile := range []struct{ rows, columns, cost int }{{128, 128, 16}, {128, 64, 9}, {64, 64, 6}} {
		fits := (tile.rows == 64 || accumulatorType(p.Anchor.DType).Size() == 4) && p.m > tile.rows/2 && p.n > tile.columns/2
		blocks := p.batch * ceilDiv(p.m, tile.rows) * ceilDiv(p.n, tile.columns)
		if cost := tile.cost * ceilDiv(blocks, t.arch.Multiprocessors); fits && blocks >= t.arch.Multiprocessors*9/10 && cost < least {
			rows, columns, least = tile.rows, tile.columns, cost
		}
	}
	return rows, columns
}

func lowerSIMT(t *Target, k *backend.Kernel) (lowered, error) {
	p, s := newGemm(k), newWriter(k)
	bm, bn := t.simtTile(p)
	s.line("typedef %s Factor;\ntypedef %s Acc;\nconstexpr int BM = %d, BN = %d;", cTypes[p.Anchor.DType], cTypes[accumulatorType(p.Anchor.DType)], bm, bn)
	width := 1
	if bn > 32 { // small products keep one kernel for all sizes
		width = 4
	}
	s.divisor("row_tiles", ceilDiv(p.m, bm))
	s.divisor("column_tiles", ceilDiv(p.n, bn))
	p.writeOperands(s, width, false)
	p.writeEpilogue(s, width, plainEpilogue)
	s.include("simt.cu")
	return single(s.launch(name("simt_"+p.Anchor.Op.String(), p.Expr), grid(p.batch*ceilDiv(p.m, bm)*ceilDiv(p.n, bn), 256)))
}
