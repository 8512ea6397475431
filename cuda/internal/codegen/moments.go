package codegen

import (
	"fmt"
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/ir"
)

// lowerMoments writes the kernel for moments that no epilogue could store.
func lowerMoments(_ *Target, k *backend.Kernel) (lowered, error) {
	const threads = 256
	s, x := newWriter(k), k.Operands[0]
	vectors := x.Shape.Elements() / 8
	s.line("KERNEL(%d, 1) {\n  pdl_wait();\n  idx vector = (idx)blockIdx.x * %[1]d + threadIdx.x;", threads)
	s.line("  bool exists = vector < %s;\n  %s x[8] = {};\n  f32 own[2] = {};", s.index("vectors", vectors), cTypes[x.DType])
	s.line("  if (exists) load(x, %s + vector * 8);\n  EACH(8) add_moments(own, op_cast<f32>(x[j]));", s.buffer("in", x.Buffer, x.Offset))
	s.line("  store_moments(%s + vector / 4 * 2, own, exists);\n}", s.buffer("out", k.Result, 0))
	return single(s.launch("moments", grid(ceilDiv(vectors, threads), threads)))
}

func storesMoments(e *backend.Expr) bool {
	return e != nil && slices.ContainsFunc(e.Stores, func(s backend.Store) bool { return s.Moments })
}

func usesMoments(k *backend.Kernel) bool {
	return k.Anchor != nil && k.Anchor.Op == ir.Moments || storesMoments(k.Expr) ||
		k.Expr != nil && slices.ContainsFunc(k.Expr.Instrs, func(in backend.Instr) bool { return in.Kind == backend.RowStat })
}

// rowStats returns the code for the statistics behind a RowStat, which so many lanes compute together.
func (w *exprWriter) rowStats(in *backend.Instr, lanes int) string {
	return fmt.Sprintf("RowStats<%d, %t, %d>(%s + (%s))", in.Size, in.Centered, lanes, w.buffer("", in.Buffer, in.At.Offset), w.at(in.At))
}

// rowStat returns the one of them that it stands for.
func (w *exprWriter) rowStat(in *backend.Instr, stats string) string {
	if in.IsMean {
		return stats + ".mean"
	}
	return stats + ".inverse_deviation(" + w.ref(in.Args[0]) + ")"
}

// haveSameStats reports whether two RowStats read the same moments in the same way.
func haveSameStats(x, y *backend.Instr) bool {
	return x.Buffer == y.Buffer && x.Centered == y.Centered && x.Size == y.Size && x.At.Offset == y.At.Offset && slices.Equal(x.At.Strides, y.At.Strides)
}
