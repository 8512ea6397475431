package fused

import (
	"slices"

	"github.com/tensord/tensord/internal/backend"
	"github.com/tensord/tensord/internal/cpu/vec"
	"github.com/tensord/tensord/internal/ir"
	"github.com/tensord/tensord/tensor"
)

// Readers counts, by instruction, its uses as an argument or by a store.
func Readers(e *backend.Expr) []int {
	counts := make([]int, len(e.Instrs))
	for _, in := range e.Instrs {
		for _, arg := range in.Args {
			counts[arg]++
		}
	}
	for _, store := range e.Stores {
		counts[store.Instr]++
	}
	return counts
}

// compounded returns e with vec's compound operations in place of pairs of instructions, since each instruction is a pass over a tile.
func compounded(e *backend.Expr) *backend.Expr {
	e = withQuantizing(e)
	readers, given := Readers(e), e
	for i, in := range given.Instrs {
		if in.Kind != backend.Apply || in.DType != tensor.Float32 {
			continue
		}
		for n, arg := range in.Args {
			inner, other := &e.Instrs[arg], in.Args[len(in.Args)-1-n]
			if inner.Kind != backend.Apply || readers[arg] > 1 || inner.PerRow != in.PerRow {
				continue
			}
			switch {
			case in.Op == ir.Mul && inner.Op == ir.Sigmoid && inner.Args[0] == other:
				in.Op, in.Args = vec.SiLU, inner.Args
			case in.Op == ir.Cast && inner.Op == ir.Cast && inner.DType == tensor.Float16 && e.Instrs[inner.Args[0]].DType == in.DType:
				in.Op, in.Args = vec.RoundToFloat16, inner.Args
			case in.Op == ir.Add && inner.Op == ir.Mul:
				in.Op, in.Args = vec.MulAdd, []int{inner.Args[0], inner.Args[1], other}
			default:
				continue
			}
			if e == given {
				e = given.Clone()
			}
			e.Instrs[i] = in
			break
		}
	}
	if e != given {
		Prune(e)
	}
	return e
}

// Prune drops the instructions that no store needs, from an Expr that is the caller's own.
func Prune(e *backend.Expr) {
	readers := Readers(e)
	for i, in := range slices.Backward(e.Instrs) {
		for n := 0; readers[i] == 0 && n < len(in.Args); n++ {
			readers[in.Args[n]]--
		}
	}
	places, kept := make([]int, len(e.Instrs)), e.Instrs[:0]
	for i, in := range e.Instrs {
		if readers[i] == 0 {
			continue
		}
		in.Args = slices.Clone(in.Args)
		for n, arg := range in.Args {
			in.Args[n] = places[arg]
		}
		places[i], kept = len(kept), append(kept, in)
	}
	e.Instrs = kept
	for i := range e.Stores {
		e.Stores[i].Instr = places[e.Stores[i].Instr]
	}
}
