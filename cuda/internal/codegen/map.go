package codegen

import (
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
)

// minVectorPoints keeps small work on one point a thread: more of the GPU is
// busy, and a short tensor that grows needs no kernel for each alignment.
const minVectorPoints = 1 << 14

// lowerMap writes a kernel for an Expr without rows.
func lowerMap(k *backend.Kernel) backend.Launch {
	const threads = 256
	e, s := k.Expr, newWriter(k)
	points, last, width := e.Space.Elements(), len(e.Space)-1, 1
	// A cache that is joined to a new token grows by whole vectors, so it takes them from the start.
	joins := slices.ContainsFunc(e.Instrs, func(in backend.Instr) bool { return in.Bounds != nil }) && len(e.Space) > 1
	if points >= minVectorPoints || joins {
		width = vectorWidth(e, last)
	}
	if width == 1 && points >= minVectorPoints && e.Space[last] == 3 { // the colours of a pixel
		width = 3
	}
	if across, ok := transposedAxis(e); ok && width > 1 {
		return lowerTranspose(k, across, width)
	}
	w := newExprWriter(s, e, last, width)
	s.line("KERNEL(%d, 1) {\n  pdl_wait();", threads)
	s.line("  idx point = ((idx)blockIdx.x * %d + threadIdx.x) * %d;", threads, width)
	s.line("  if (point >= %s) return;", s.index("points", points))
	w.coordinates = s.coordinates("c", "point", e.Space)
	w.writeAll("point")
	s.line("}")
	return s.launch(name("map", e), grid(ceilDiv(points/width, threads), threads))
}

// transposedAxis returns the axis along which the largest load is dense, if that is long and not the last.
func transposedAxis(e *backend.Expr) (int, bool) {
	largest := largestLoad(e)
	if largest == nil || e.Space.Elements() < minVectorPoints {
		return 0, false
	}
	last, dense := len(e.Space)-1, slices.Index(largest.At.Strides, 1)
	return dense, dense >= 0 && e.Space[dense] >= 16 && largest.At.Strides[last] > 1
}

// lowerTranspose is lowerMap with neighbouring threads along another axis. Their loads are then
// coalesced, and each one's store is still a whole vector.
func lowerTranspose(k *backend.Kernel, across, width int) backend.Launch {
	const threads = 256
	e, s := k.Expr, newWriter(k)
	last := len(e.Space) - 1
	// Up to four neighbours stay along the last axis, to fill whole sectors.
	neighbours := 4
	for e.Space[last]/width%neighbours != 0 {
		neighbours /= 2
	}
	order := append(slices.Delete(ir.AllAxes(len(e.Space)), across, across+1), across, last+1)
	vectors := append(slices.Clone(e.Space), neighbours)
	vectors[last] /= width * neighbours
	w := newExprWriter(s, e, last, width)
	s.line("KERNEL(%d, 1) {\n  pdl_wait();", threads)
	s.line("  idx thread = (idx)blockIdx.x * %d + threadIdx.x;", threads)
	s.line("  if (thread >= %s) return;", s.index("threads", vectors.Elements()))
	w.coordinates = make([]string, len(order))
	for i, coordinate := range s.coordinates("c", "thread", ir.Permute(vectors, order)) {
		w.coordinates[order[i]] = coordinate
	}
	s.line("  %s = (%[1]s * %s + %s) * %d;", w.coordinates[last], s.index("", neighbours), w.coordinates[last+1], width)
	w.coordinates = w.coordinates[:last+1]
	w.writeAll("(" + s.dot(w.coordinates, e.Space.Strides()) + ")")
	s.line("}")
	return s.launch(name("map_transpose", e), grid(ceilDiv(vectors.Elements(), threads), threads))
}
