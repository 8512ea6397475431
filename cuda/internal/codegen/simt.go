package codegen

import (
	"fmt"
	"math"
	"strings"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// simt runs any product or convolution, on the ordinary cores.
var simt = family{name: "simt", ops: []ir.Op{ir.MatMul, ir.Conv}, prepare: prepareSIMT, accepts: always, fuses: fusesByColumns, lower: lowerSIMT}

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
	s.index("m", p.m)
	s.index("n", p.n)
	s.index("k", p.k)
	s.divisor("row_tiles", ceilDiv(p.m, bm))
	s.divisor("column_tiles", ceilDiv(p.n, bn))
	if p.isConv() {
		s.index("batch_rows", 0)
		s.index("batch_columns", p.n)
		p.writePatches(s, width)
		p.writeFilters(s, width)
	} else {
		s.index("batch_rows", p.m)
		s.index("batch_columns", 0)
		last := len(p.a.Shape) - 1
		writeMatrix(s, "A", p.a, last-1, last, width)
		writeMatrix(s, "B", p.b, last, last-1, width)
	}
	p.writeEpilogue(s, width, false)
	s.include("simt.cu")
	return single(s.launch(name("simt_"+p.Anchor.Op.String(), p.Expr), grid(p.batch*ceilDiv(p.m, bm)*ceilDiv(p.n, bn), 256)))
}

// runOf returns width if so many neighbours along an axis are always one aligned access, and else 1.
func runOf(x backend.Operand, axis, width int) int {
	for other, stride := range x.Strides {
		if other != axis && x.Shape[other] > 1 && stride%width != 0 {
			return 1
		}
	}
	if x.Strides[axis] != 1 || x.Shape[axis]%width != 0 || x.Offset%width != 0 {
		return 1
	}
	return width
}

// writeOperand writes the struct through which simt.cu reads an operand. A Line
// is what a row of A, or a column of B, needs to find its run of elements at a given k.
func writeOperand(s *writer, name string, x backend.Operand, alongK bool, run int, members string, line, read func()) {
	s.line("struct %s {\ntypedef %s Element;\nstatic constexpr bool ALONG_K = %t;\nstatic constexpr int RUN = %d;", name, cTypes[x.DType], alongK, run)
	s.line("struct Line { idx %s; };\nstatic METHOD Line line(const Params &p, idx batch, idx i) {", members)
	line()
	s.line("}\nstatic METHOD void read(const Params &p, const Line &line, idx k, Element (&to)[RUN]) {")
	read()
	s.line("}\n};")
}

func loadRun(s *writer, x backend.Operand, offset string) string {
	return fmt.Sprintf("load(to, %s + (line.offset + %s));", s.buffer("", x.Buffer, x.Offset), offset)
}

func writeMatrix(s *writer, name string, x backend.Operand, lineAxis, kAxis, width int) {
	batch := min(lineAxis, kAxis)
	writeOperand(s, name, x, x.Strides[kAxis] == 1, runOf(x, kAxis, width), "offset", func() {
		s.line("  return {%s + i * %s};", s.offset("b", "batch", x.Shape[:batch], x.Strides[:batch]), s.index("", x.Strides[lineAxis]))
	}, func() {
		s.line("  %s", loadRun(s, x, s.dot([]string{"k"}, x.Strides[kAxis:kAxis+1])))
	})
}

func (p gemm) writeFilters(s *writer, width int) {
	w := p.b
	writeOperand(s, "B", w, true, runOf(w, len(w.Shape)-1, width), "offset", func() {
		s.line("  return {(batch * p.n + i) * %s};", s.index("", w.Strides[0]))
	}, func() {
		s.line("  %s", loadRun(s, w, s.offset("k", "k", w.Shape[1:], w.Strides[1:])))
	})
}

// writePatches reads a convolution's input as if each window were laid out as a row.
func (p gemm) writePatches(s *writer, width int) {
	x, attr := p.a, p.conv()
	last := len(x.Shape) - 1
	members := []string{"offset"}
	for axis := 1; axis < last; axis++ {
		members = append(members, fmt.Sprint("corner", axis))
	}
	if p.b.Shape[last]%width != 0 { // a group's channels
		width = 1
	}
	writeOperand(s, "A", x, true, runOf(x, last, width), strings.Join(members, ", "), func() {
		at := s.coordinates("o", "i", p.Anchor.Shape[:last])
		values := []string{fmt.Sprintf("%s * %s + batch * %s", at[0], s.index("", x.Strides[0]), s.index("", p.b.Shape[last]*x.Strides[last]))}
		for axis := 1; axis < last; axis++ {
			values = append(values, fmt.Sprintf("%s * %s - %s", at[axis], s.index("", attr.Strides[axis-1]), s.index("", attr.Before[axis-1])))
		}
		s.line("  return {%s};", strings.Join(values, ", "))
	}, func() {
		at := s.coordinates("k", "k", p.b.Shape[1:])
		var inside []string
		for axis := 1; axis < last; axis++ {
			s.line("  %s = line.corner%d + %[1]s * %[3]s;", at[axis-1], axis, s.index("", attr.Dilations[axis-1]))
			inside = append(inside, fmt.Sprintf("within(%s, %s)", at[axis-1], s.index("", x.Shape[axis])))
		}
		s.line("  if (%s) %s", strings.Join(inside, " && "), loadRun(s, x, s.dot(at, x.Strides[1:])))
	})
}
