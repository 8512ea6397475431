package codegen

import (
	"fmt"
	"strings"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
)

// writeOperands writes the sizes of a product, and the structs A and B by which a kernel finds
// their elements. Where it can, it reads runs of width along K or, if acrossLines, along the other axis.
func (p gemm) writeOperands(s *writer, width int, acrossLines bool) {
	s.index("m", p.m)
	s.index("n", p.n*p.epilogueColumns()/p.columns())
	s.index("k", p.k)
	if p.isConv() {
		s.index("batch_rows", 0)
		s.index("batch_columns", p.n)
		p.writePatches(s, width)
		p.writeFilters(s, width)
		return
	}
	s.index("batch_rows", p.m)
	s.index("batch_columns", 0)
	last := len(p.a.Shape) - 1
	writeMatrix(s, "A", p.a, last-1, last, width, acrossLines)
	if p.Anchor.Op == ir.Native {
		writePacked(s, p.b)
	} else {
		writeMatrix(s, "B", p.b, last, last-1, width, acrossLines)
	}
}

// writePacked reads what packWeights has made. A line's offset has its row's swizzle in the bits that count vectors.
func writePacked(s *writer, w backend.Operand) {
	writeOperand(s, "B", w, true, 8, "offset", func() {
		s.line("  idx row = i / 32 * 32 + i %% 8 / 2 * 8 + i %% 32 / 8 * 2 + i %% 2;\n  return {row * 64 + row %% 8 * 8};")
	}, func() {
		s.line("  return %s + (present ? (k >> 6) * %s + (line.offset ^ k & 63) : 0);", s.buffer("", w.Buffer, w.Offset), s.index("", w.Strides[0]))
	})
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

// writeOperand writes the struct through which a kernel reads an operand. A Line
// is what a row of A, or a column of B, needs to find its run of elements at a given k.
// Its function address clears present for a run that lies in a convolution's padding.
func writeOperand(s *writer, name string, x backend.Operand, alongK bool, run int, members string, line, address func()) {
	s.line("struct %s {\ntypedef %s Element;\nstatic constexpr bool ALONG_K = %t;\nstatic constexpr int RUN = %d;", name, cTypes[x.DType], alongK, run)
	s.line("struct Line { idx %s; };\nstatic METHOD Line line(const Params &p, idx batch, idx i) {", members)
	line()
	s.line("}\nstatic METHOD const Element *address(const Params &p, const Line &line, idx k, bool &present) {")
	address()
	s.line("}\n};")
}

func returnAddress(s *writer, x backend.Operand, offset string) string {
	return fmt.Sprintf("return %s + (present ? line.offset + %s : 0);", s.pointer("", cTypes[x.DType], Ref{x.Buffer, x.Offset * x.DType.Size()}), offset)
}

func writeMatrix(s *writer, name string, x backend.Operand, lineAxis, kAxis, width int, acrossLines bool) {
	batch, alongK, run := min(lineAxis, kAxis), x.Strides[kAxis] == 1, runOf(x, kAxis, width)
	if !alongK && acrossLines {
		run = runOf(x, lineAxis, width)
	}
	writeOperand(s, name, x, alongK, run, "offset", func() {
		s.line("  return {%s + i * %s};", s.offset("b", "batch", x.Shape[:batch], x.Strides[:batch]), s.index("", x.Strides[lineAxis]))
	}, func() {
		s.line("  %s", returnAddress(s, x, s.dot([]string{"k"}, x.Strides[kAxis:kAxis+1])))
	})
}

func (p gemm) writeFilters(s *writer, width int) {
	w := p.b
	writeOperand(s, "B", w, true, runOf(w, len(w.Shape)-1, width), "offset", func() {
		s.line("  return {(batch * p.n + i) * %s};", s.index("", w.Strides[0]))
	}, func() {
		s.line("  %s", returnAddress(s, w, s.offset("k", "k", w.Shape[1:], w.Strides[1:])))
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
		s.line("  present = present && %s;\n  %s", strings.Join(inside, " && "), returnAddress(s, x, s.dot(at, x.Strides[1:])))
	})
}
