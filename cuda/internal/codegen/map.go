package codegen

import (
	"slices"

	"github.com/tensord/tensord/internal/backend"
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
	w := newExprWriter(s, e, last, width)
	s.line("KERNEL(%d, 1) {\n  pdl_wait();", threads)
	s.line("  idx point = ((idx)blockIdx.x * %d + threadIdx.x) * %d;", threads, width)
	s.line("  if (point >= %s) return;", s.index("points", points))
	w.coordinates = s.coordinates("c", "point", e.Space)
	w.writeAll("point")
	s.line("}")
	return s.launch(name("map", e), grid(ceilDiv(points/width, threads), threads))
}
