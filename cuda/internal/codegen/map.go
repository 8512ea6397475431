package codegen

import (
	"fmt"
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
	if across, ok := transposedAxis(e, width); ok {
		return lowerTranspose(k, across, width)
	}
	if width == 1 && points >= minVectorPoints {
		return lowerScalars(k)
	}
	w := newExprWriter(s, e, last, width)
	// A few blocks leave room for the next kernel's, which then wait in their places.
	s.line("KERNEL(%d, 1) {\n  if (gridDim.x <= 8) pdl_launch_next();\n  pdl_wait();", threads)
	s.line("  idx point = ((idx)blockIdx.x * %d + threadIdx.x) * %d;", threads, width)
	s.line("  if (point >= %s) return;", s.index("points", points))
	w.coordinates = s.coordinates("c", "point", e.Space)
	w.writeAll("true", "point")
	s.line("}")
	return s.launch(name("map", e), grid(ceilDiv(points/width, threads), threads))
}

// lowerScalars is lowerMap for large work that has no vectors. A thread takes several points, so that their loads overlap.
func lowerScalars(k *backend.Kernel) backend.Launch {
	const threads = 256
	e, s := k.Expr, newWriter(k)
	w := newExprWriter(s, e, len(e.Space)-1, 1)
	s.index("points", e.Space.Elements())
	s.line("KERNEL(%d, 1) {\n  pdl_wait();", threads)
	var coordinates [maxHeldSteps][]string
	for w.step = range maxHeldSteps {
		s.line("  idx point%d = ((idx)blockIdx.x * %d + %[1]d) * %[3]d + threadIdx.x;", w.step, maxHeldSteps, threads)
		w.coordinates = s.coordinates(fmt.Sprintf("c%d_", w.step), fmt.Sprintf("point%d < p.points ? point%[1]d : 0", w.step), e.Space)
		coordinates[w.step] = w.coordinates
		for _, store := range e.Stores {
			w.need(store.Instr)
		}
	}
	for w.step, w.coordinates = range coordinates {
		for _, store := range e.Stores {
			w.write(store, fmt.Sprintf("point%d < p.points", w.step), fmt.Sprint("point", w.step), "1", 1)
		}
	}
	s.line("}")
	return s.launch(name("map", e), grid(ceilDiv(e.Space.Elements(), maxHeldSteps*threads), threads))
}

// neighbours returns how many threads of a transpose lie side by side along the last axis.
func neighbours(e *backend.Expr, width int) int {
	vectors := e.Space[len(e.Space)-1] / width
	return min(vectors&-vectors, 4)
}

// transposedAxis returns the axis along which the largest load is dense, if that is long and not the last.
func transposedAxis(e *backend.Expr, width int) (int, bool) {
	const sectorBytes = 32 // a store of less is slow
	largest, stored := largestLoad(e), e.Instrs[e.Stores[0].Instr].DType
	if largest == nil || e.Space.Elements() < minVectorPoints || neighbours(e, width)*width*stored.Size() < sectorBytes {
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
	neighbours := neighbours(e, width)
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
	w.writeAll("true", "("+s.dot(w.coordinates, e.Space.Strides())+")")
	s.line("}")
	return s.launch(name("map_transpose", e), grid(ceilDiv(vectors.Elements(), threads), threads))
}
