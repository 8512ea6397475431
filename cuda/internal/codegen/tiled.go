package codegen

import (
	"fmt"
	"strings"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/tensor"
)

// sumType returns the dtype that tiled.cu adds in. Integers are unsigned there, so that they wrap.
func sumType(dtype tensor.DType) tensor.DType {
	switch {
	case dtype.IsFloat():
		return widened(dtype)
	case dtype.Size() == 8:
		return tensor.Uint64
	default:
		return tensor.Uint32
	}
}

// tileOf returns the largest tile that still gives each multiprocessor work.
func (t *Target) tileOf(p product) (rows, columns int) {
	for _, tile := range [][2]int{{128, 128}, {128, 64}, {64, 64}} {
		fits := tile[0] == 64 || sumType(p.Anchor.DType).Size() == 4
		if fits && p.m > tile[0]/2 && p.n > tile[1]/2 && p.batch*ceilDiv(p.m, tile[0])*ceilDiv(p.n, tile[1]) >= t.multiprocessors*9/10 {
			return tile[0], tile[1]
		}
	}
	return 32, 32
}

func (t *Target) lowerTiled(p product) backend.Launch {
	s := newSource(p.Kernel)
	bm, bn := t.tileOf(p)
	s.line("typedef %s Sum;\nconstexpr int BM = %d, BN = %d;", cTypes[sumType(p.Anchor.DType)], bm, bn)
	s.index("m", p.m)
	s.index("n", p.n)
	s.index("k", p.k)
	s.divisor("row_tiles", ceilDiv(p.m, bm))
	s.divisor("column_tiles", ceilDiv(p.n, bn))
	if p.isConv() {
		s.index("batch_rows", 0)
		s.index("batch_columns", p.n)
		p.writePatches(s)
		p.writeFilters(s)
	} else {
		s.index("batch_rows", p.m)
		s.index("batch_columns", 0)
		last := len(p.a.Shape) - 1
		p.writeMatrix(s, "A", p.a, last-1, last)
		p.writeMatrix(s, "B", p.b, last, last-1)
	}
	width := 1
	if bn > 32 { // small products keep one kernel for all sizes
		width = 4
	}
	p.writeFinish(s, width, false)
	s.include("tiled.cu")
	return s.launch(name("tiled_"+p.Anchor.Op.String(), p.Expr), grid(p.batch*ceilDiv(p.m, bm)*ceilDiv(p.n, bn), 256))
}

// writeOperand writes the struct through which tiled.cu reads an operand. A Line
// is what a row of A, or a column of B, needs to find its element at a depth k.
func (p product) writeOperand(s *source, name string, alongDepth bool, members string, line, at func()) {
	s.line("constexpr bool %s_ALONG_DEPTH = %t;\nstruct %[1]s {\nstruct Line { idx %[3]s; };", name, alongDepth, members)
	s.line("static METHOD Line line(const Params &p, idx batch, idx i) {")
	line()
	s.line("}\nstatic METHOD Sum at(const Params &p, const Line &line, idx k) {")
	at()
	s.line("}\n};")
}

// element returns an operand's element as a Sum.
func (p product) element(s *source, x backend.Operand, offset string) string {
	return fmt.Sprintf("op_cast<Sum>(op_cast<%s>(%s[%s]))", cTypes[p.Anchor.DType], s.buffer("", x.Buffer, x.Offset), offset)
}

func (p product) writeMatrix(s *source, name string, x backend.Operand, lineAxis, depthAxis int) {
	batch := min(lineAxis, depthAxis)
	p.writeOperand(s, name, x.Strides[depthAxis] == 1, "offset", func() {
		s.line("  return {%s + i * %s};", s.offset("b", "batch", x.Shape[:batch], x.Strides[:batch]), s.index("", x.Strides[lineAxis]))
	}, func() {
		s.line("  return %s;", p.element(s, x, "line.offset + "+s.dot([]string{"k"}, x.Strides[depthAxis:depthAxis+1])))
	})
}

func (p product) writeFilters(s *source) {
	w := p.b
	p.writeOperand(s, "B", true, "offset", func() {
		s.line("  return {(batch * p.n + i) * %s};", s.index("", w.Strides[0]))
	}, func() {
		s.line("  return %s;", p.element(s, w, "line.offset + "+s.offset("k", "k", w.Shape[1:], w.Strides[1:])))
	})
}

// writePatches reads a convolution's input as if each window were laid out as a row.
func (p product) writePatches(s *source) {
	x, attr := p.a, p.conv()
	last := len(x.Shape) - 1
	members := []string{"offset"}
	for axis := 1; axis < last; axis++ {
		members = append(members, fmt.Sprint("corner", axis))
	}
	p.writeOperand(s, "A", true, strings.Join(members, ", "), func() {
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
		s.line("  return %s ? %s : (Sum)0;", strings.Join(inside, " && "), p.element(s, x, "line.offset + "+s.dot(at, x.Strides[1:])))
	})
}
